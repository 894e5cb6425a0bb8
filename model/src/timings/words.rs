//! A job's timings, as its owner reads them.

use std::fmt;

use super::cause::LateCause;
use super::job::{CollectiveRow, JobTimings, LateRank};
use super::node::Placement;
use crate::types::amount;

const MOST_ROWS: usize = 8;

const NO_RECORDS: &str = "NCCL Inspector has recorded no collective. It needs NCCL 2.28.3 or \
    later, and in a container its library and its directory must be mounted.";
const NOT_COMPARED: &str =
    "It takes a minute of recent collectives to tell whether a rank is late.";
const NONE_LATE: &str = "No rank keeps arriving late.";
const NEITHER: &str = "neither its GPU nor its node's ports explain that, so look at what it does \
    between collectives, such as loading data";
const SKIPPED: &str = "Records came faster than gpuvet reads them, so these figures are of a part.";

/// The lines of a table of the collectives.
pub fn table(timings: &JobTimings) -> Vec<String> {
    if timings.collectives.is_empty() {
        return Vec::new();
    }
    let heading = ["COLLECTIVE", "SIZE", "OVER", "MEAN", "BUS GB/S", "SHARE"];
    let mut lines = vec![table_line(heading)];
    lines.extend(timings.collectives.iter().take(MOST_ROWS).map(row));
    let left_out = timings.collectives.len().saturating_sub(MOST_ROWS);
    if left_out > 0 {
        lines.push(format!("and {left_out} more, which took less time"));
    }
    if timings.skipped {
        lines.push(SKIPPED.into());
    }
    lines
}

/// Whether a rank keeps arriving late, or why that is not known.
pub fn verdict(timings: &JobTimings) -> String {
    match &timings.late {
        Some(late) => late.to_string(),
        None if timings.collectives.is_empty() => NO_RECORDS.into(),
        None if timings.compared => NONE_LATE.into(),
        None => NOT_COMPARED.into(),
    }
}

fn row(row: &CollectiveRow) -> String {
    table_line([
        row.shape.collective.name(),
        &row.shape.size(),
        row.shape.scope(),
        &time(row.mean_s),
        &row.bus_gb_s.map_or("-".into(), amount),
        &format!("{:.0}%", row.share * 100.0),
    ])
}

fn table_line([collective, size, scope, mean, bandwidth, share]: [&str; 6]) -> String {
    format!("{collective:<13}  {size:>7}  {scope:<7}  {mean:>9}  {bandwidth:>8}  {share:>5}")
}

fn time(seconds: f64) -> String {
    if seconds >= 1.0 {
        format!("{} s", amount(seconds))
    } else {
        format!("{} ms", amount(seconds * 1e3))
    }
}

impl LateRank {
    /// How late it is and what explains that, in words that read on from its name.
    pub fn predicate(&self) -> String {
        let company = match self.others_on_node {
            0 => String::new(),
            others => format!(" (like {others} more on its node)"),
        };
        let evidence = &self.evidence;
        let cause = match self.cause {
            LateCause::Gpu => format!("its GPU explains that: {evidence}"),
            LateCause::Port => format!("a port of its node may explain that: {evidence}"),
            LateCause::Neither => NEITHER.into(),
            LateCause::Unknown => format!("the cause is not known: {evidence}"),
        };
        format!(
            "keeps arriving late{company}, so that the others wait {} in each {} of {}, and \
             {:.0}% of their time in all; {cause}",
            time(self.wait_s),
            self.shape.collective,
            self.shape.size(),
            self.wait_share * 100.0,
        )
    }

    /// The value of `late_rank` in the job's comment, such as `5@n2:GPU1:24%:neither`.
    pub fn for_comment(&self) -> String {
        let Placement { rank, gpu, .. } = self.placement;
        let rank = rank.map_or("?".into(), |rank| rank.to_string());
        let gpu = gpu.map(|gpu| format!(":GPU{gpu}")).unwrap_or_default();
        let percent = self.wait_share * 100.0;
        format!("{rank}@{}{gpu}:{percent:.0}%:{}", self.node, self.cause)
    }

    /// Such a value as a line for people. Any other text is passed through.
    pub fn describe_comment(value: &str) -> String {
        let parts: Vec<&str> = value.rsplitn(3, ':').collect();
        let [cause, share, who] = parts[..] else {
            return format!("Late rank: {value}");
        };
        let cause = match LateCause::from_name(cause) {
            Some(LateCause::Gpu) => "its GPU explains that",
            Some(LateCause::Port) => "a port of its node may explain that",
            Some(LateCause::Neither) => "neither its GPU nor its node's ports explain that",
            Some(LateCause::Unknown) | None => "the cause is not known",
        };
        let who = who.replace('@', " on ");
        format!("Late rank: {who}. The others last waited {share} of their time for it; {cause}")
    }
}

/// As a sentence.
impl fmt::Display for LateRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.placement.rank {
            Some(rank) => write!(f, "Rank {rank} on {}", self.node)?,
            None => write!(f, "A rank on {}", self.node)?,
        }
        if let Some(gpu) = self.placement.gpu {
            write!(f, ":GPU{gpu}")?;
        }
        write!(f, " {}.", self.predicate())
    }
}
