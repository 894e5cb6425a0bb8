//! The text about what a running job is doing now.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use gpuvet_model::live::Condition;
use gpuvet_model::timings::{LateRank, words};
use gpuvet_model::types::text::{one_line, printable};
use gpuvet_model::types::{amount, hostlist};

use super::json::{GpuJson, LiveJson};
use crate::output::{paragraphs, table};

/// A larger job is summed up.
const MOST_ROWS: usize = 32;
const MOST_ODD_ROWS: usize = 16;
/// In characters. Only a view that the job's owner has forged has a longer sentence.
const LONGEST_SENTENCE: usize = 1000;

/// The sentence, then the job as a whole, and then its GPUs. `heading` says which job it is.
pub fn render(live: &LiveJson, heading: &str) -> String {
    let is_large = live.gpus.len() > MOST_ROWS;
    let shown = match is_large {
        true => odd_ones(live),
        false => live.gpus.iter().collect(),
    };
    paragraphs([
        Some(safe_line(&live.summary)),
        nccl(live),
        Some(format!("{heading}\n{}", goodput(live))),
        is_large.then(|| sum(&live.gpus, shown.len())),
        gpu_table(&shown),
        collectives(live),
        silent_nodes(live),
    ])
}

fn safe_line(text: &str) -> String {
    printable(&String::from_iter(text.chars().take(LONGEST_SENTENCE)))
}

/// What NCCL has said, unless the first sentence has just said that.
fn nccl(live: &LiveJson) -> Option<String> {
    let report = live.nccl?;
    let suspects_why = live.suspect.as_ref().map(|suspect| &suspect.why);
    let is_said = report
        .hung_rank
        .as_ref()
        .is_some_and(|it| Some(&it.why) == suspects_why);
    (!is_said).then(|| safe_line(&report.text))
}

fn goodput(live: &LiveJson) -> String {
    let Some(goodput) = live.goodput else {
        return "Goodput so far: unknown.".into();
    };
    let (hours, unjudged) = (live.gpu_h.hours, live.gpu_h.unjudged);
    let share = |part: f64, is_unknown| match is_unknown {
        true => "unknown".into(),
        false => format!("{:.1}%", part / hours.observed() * 100.0),
    };
    format!(
        "Goodput so far: {}{goodput:.1}% of {} GPU-h (idle {}, throttled {}, stalled {}).",
        if unjudged.any() { "at most " } else { "" },
        amount(hours.observed()),
        share(hours.idle, false),
        share(hours.throttled, unjudged.throttled),
        share(hours.stalled, unjudged.stalled),
    )
}

/// How many GPUs are in each condition, commonest first.
fn conditions(gpus: &[GpuJson]) -> Vec<(&'static str, usize)> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for gpu in gpus {
        *counts.entry(gpu.condition.name()).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}

/// The suspect, and then those that are not as most are: the rarest and least busy first.
fn odd_ones<'a>(live: &'a LiveJson) -> Vec<&'a GpuJson<'a>> {
    let conditions = conditions(&live.gpus);
    let rarity = |gpu: &GpuJson| {
        let mut names = conditions.iter().map(|&(name, _)| name);
        names.position(|name| name == gpu.condition.name())
    };
    let is_suspect = |gpu: &GpuJson| {
        let suspect = live.suspect.as_ref();
        suspect.is_some_and(|it| it.node == gpu.node && it.gpu == gpu.gpu)
    };
    let is_odd = |gpu: &GpuJson| gpu.condition != Condition::Working && rarity(gpu) > Some(0);

    let mut odd = Vec::from_iter(live.gpus.iter().filter(|it| is_suspect(it) || is_odd(it)));
    odd.sort_by_key(|gpu| (!is_suspect(gpu), Reverse(rarity(gpu)), gpu.busy));
    odd.truncate(MOST_ODD_ROWS);
    odd
}

fn sum(gpus: &[GpuJson], shown: usize) -> String {
    let nodes = gpus.chunk_by(|a, b| a.node == b.node).count();
    let each = conditions(gpus).into_iter();
    let each = each.map(|(name, count)| format!("{count} {}", name.replace('_', " ")));
    let range = |value: fn(&GpuJson) -> Option<u64>, text: fn(u64) -> String| {
        let values = gpus.iter().filter_map(value);
        match (values.clone().min().map(text), values.max().map(text)) {
            (Some(least), Some(most)) if least != most => format!("{least} to {most}"),
            (least, _) => least.unwrap_or("unknown".into()),
        }
    };
    format!(
        "{} GPUs on {nodes} nodes: {}.\nBusy {}, memory {}, power {}.\n{}",
        gpus.len(),
        Vec::from_iter(each).join(", "),
        range(|gpu| gpu.busy.map(u64::from), percent),
        range(|gpu| gpu.memory_used_mib, gibibytes),
        range(|gpu| gpu.power_w.map(u64::from), watts),
        match shown {
            0 => "None stands out. The JSON has them all.",
            _ => "These stand out the most. The JSON has them all.",
        }
    )
}

fn gpu_table(gpus: &[&GpuJson]) -> Option<String> {
    let header = [
        "NODE",
        "GPU",
        "PID",
        "PROCESS",
        "RANK",
        "BUSY",
        "MEMORY",
        "POWER",
        "HELD BACK BY",
    ];
    table(
        header,
        gpus.iter().map(|gpu| row(gpu).map(|it| one_line(&it))),
    )
}

fn row(gpu: &GpuJson) -> [String; 9] {
    [
        gpu.node.into(),
        cell(gpu.gpu),
        cell(gpu.pid),
        cell(gpu.process),
        cell(gpu.rank),
        cell(gpu.busy.map(u64::from).map(percent)),
        cell(gpu.memory_used_mib.map(gibibytes)),
        cell(gpu.power_w.map(u64::from).map(watts)),
        gpu.condition.to_string(),
    ]
}

fn cell(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn percent(percent: u64) -> String {
    format!("{percent}%")
}

fn gibibytes(mebibytes: u64) -> String {
    format!("{:.1} GiB", mebibytes as f64 / 1024.0)
}

fn watts(watts: u64) -> String {
    format!("{watts} W")
}

/// Their table, and whether a rank is late unless the first sentence has said so.
fn collectives(live: &LiveJson) -> Option<String> {
    let timings = live.timings.as_ref()?;
    let mut lines = words::table(timings);
    let is_told = |late: &LateRank| live.summary.contains(&late.predicate());
    if !timings.late.as_ref().is_some_and(is_told) {
        lines.push(safe_line(&words::verdict(timings)));
    }
    Some(lines.join("\n"))
}

/// A line for each cause.
fn silent_nodes(live: &LiveJson) -> Option<String> {
    let mut by_cause: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    for silent in live.silent {
        by_cause.entry(&silent.why).or_default().push(&silent.node);
    }
    let line = |(why, nodes): (&str, Vec<&String>)| {
        let nodes = hostlist::compress(nodes);
        printable(&format!("Not seen: {nodes} ({}).", one_line(why)))
    };
    let lines = Vec::from_iter(by_cause.into_iter().map(line));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use gpuvet_model::live::{GpuView, JobView, NodeFault, NodeView, Period, SilentNode};

    use super::*;

    #[test]
    fn no_text_in_a_view_can_act_on_a_terminal_or_flood_it() {
        let text = "\x1b[2J\n".repeat(100_000);
        let node = NodeView {
            gpus: vec![GpuView::default()],
            fault: Some(NodeFault {
                gpu: None,
                cause: text.clone(),
                finding: text.clone(),
            }),
            ..NodeView::default()
        };
        let silent = SilentNode {
            why: text,
            ..SilentNode::default()
        };
        let view = JobView {
            nodes: vec![node],
            silent: vec![silent],
        };
        let shown = render(&LiveJson::from(&view), "Job 5");
        assert!(shown.len() < 5000 && shown.lines().count() < 12);
        assert!(!shown.contains('\x1b'));
    }

    #[test]
    fn a_large_job_is_summed_up_with_its_odd_gpus() {
        let gpu = |number, busy| GpuView {
            gpu: Some(number),
            periods: [Some(Period {
                busy,
                ..Period::default()
            }); _],
            watts: Some(6 * u32::from(busy)),
            ..GpuView::default()
        };
        let node = |number| NodeView {
            node: format!("n{number}"),
            gpus: (0..8).map(|number| gpu(number, 95)).collect(),
            ..NodeView::default()
        };
        let mut view = JobView {
            nodes: (1..=1000).map(node).collect(),
            ..JobView::default()
        };
        view.nodes[2].gpus[0] = gpu(0, 0);
        view.nodes[700].gpus[3] = gpu(3, 40);
        view.silent.extend([1001, 1002].map(|number| SilentNode {
            node: format!("n{number}"),
            why: "it says \x1b[2J".into(),
            is_dead: false,
        }));

        let text = render(&LiveJson::from(&view), "Job 5");
        assert!(text.starts_with("The suspect is n701:GPU3: "), "{text}");
        let expected = "\
8000 GPUs on 1000 nodes: 7998 working, 1 less work, 1 unused.
Busy 0% to 95%, memory unknown, power 0 W to 570 W.
These stand out the most. The JSON has them all.

NODE  GPU  PID  PROCESS  RANK  BUSY  MEMORY  POWER  HELD BACK BY
n701  3    -    -        -     40%   -       240 W  its own work or input
n3    0    -    -        -     0%    -       0 W    no work (never used)

Not seen: n[1001-1002] (it says \\x1B[2J).";
        assert!(text.ends_with(expected), "{text}");
    }
}
