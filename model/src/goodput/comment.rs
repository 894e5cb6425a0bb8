//! The job comment: space-separated `key=value`, from `goodput=` to `gpuvet=1`.

use std::fmt;
use std::ops::Range;

use super::Usage;

const FIRST_KEY: &str = "goodput=";
const LAST_KEY: &str = " gpuvet=";
/// Princeton's jobstats keeps its data in AdminComment, and breaks on any text beside it.
const JOBSTATS: &str = "JS1:";

#[derive(Debug, Clone, PartialEq)]
pub struct Comment {
    pub usage: Usage,
    /// GPU-seconds.
    pub allocated: f64,
    pub worst_throttled: Option<f64>,
    /// Nodes that reported, and nodes in all.
    pub nodes: (u32, u32),
    pub fault: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Update {
    Write(String),
    /// The field already has a comment that covers as much.
    Keep,
    OwnedByJobstats,
}

impl Comment {
    /// What to do with a field that now holds `field`. Other text in it is kept.
    pub fn update(&self, field: &str) -> Update {
        if field.starts_with(JOBSTATS) {
            return Update::OwnedByJobstats;
        }
        let new = self.to_string();
        match find(field) {
            Some(old) if coverage(&field[old.clone()]) >= coverage(&new) => Update::Keep,
            Some(old) => Update::Write(format!("{}{new}{}", &field[..old.start], &field[old.end..])),
            None if field.is_empty() => Update::Write(new),
            None => Update::Write(format!("{field} {new}")),
        }
    }
}

fn find(field: &str) -> Option<Range<usize>> {
    let version = field.rfind(LAST_KEY)? + LAST_KEY.len();
    let digits = field[version..].bytes().take_while(u8::is_ascii_digit).count();
    let start = field[..version].rfind(FIRST_KEY)?;
    (digits > 0 && coverage(&field[start..version]).is_some()).then_some(start..version + digits)
}

/// Nodes that reported, then the share seen.
fn coverage(comment: &str) -> Option<(u32, u32)> {
    let number =
        |key, unit| comment.split(' ').find_map(|pair| pair.strip_prefix(key)?.split_once(unit)?.0.parse().ok());
    Some((number("nodes=", '/')?, number("seen=", '%')?))
}

/// Tenths of a percent; `None` is unknown.
struct Share(Option<u32>);

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(tenths) => write!(f, "{}.{}%", tenths / 10, tenths % 10),
            None => f.write_str("unknown"),
        }
    }
}

/// One decimal, or more where it takes them to show three digits.
fn amount(value: f64) -> String {
    let decimals = 1 + [10.0, 1.0, 0.1, 0.01, 0.001].into_iter().filter(|&step| value > 0.0 && value < step).count();
    format!("{value:.decimals$}")
}

impl fmt::Display for Comment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usage = &self.usage;
        let tenths = |share: f64| (share * 1000.0).round() as u32;
        let idle = (usage.observed > 0.0).then(|| tenths(usage.idle / usage.observed).min(1000));
        let judged = usage.unjudged <= usage.observed / 100.0;
        let throttled = idle.filter(|_| judged).map(|idle| tenths(usage.throttled / usage.observed).min(1000 - idle));
        // Taken as the rest, so that the printed shares add up to 100.0%.
        let goodput = idle.map(|idle| 1000 - idle - throttled.unwrap_or(0));
        write!(f, "{FIRST_KEY}{} idle={} throttled={}", Share(goodput), Share(idle), Share(throttled))?;

        let seen =
            if self.allocated > 0.0 { (usage.observed / self.allocated * 100.0).round().min(100.0) } else { 0.0 };
        let (gpu_hours, (reported, nodes)) = (amount(self.allocated / 3600.0), self.nodes);
        write!(f, " stalled=unknown lost=unknown seen={seen}% gpu_h={gpu_hours} nodes={reported}/{nodes}")?;
        if usage.metered > 0.0 {
            write!(f, " kwh={}", amount(usage.joules / 3.6e6))?;
        }
        if let Some(worst) = self.worst_throttled.map(tenths).filter(|&worst| judged && worst > 0) {
            write!(f, " worst_throttled={}", Share(Some(worst)))?;
        }
        if let Some(fault) = &self.fault {
            write!(f, " fault={fault}")?;
        }
        write!(f, "{LAST_KEY}1")
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    fn comment(reported: u32) -> Comment {
        let usage = Usage { observed: 3e5, idle: 1e5, throttled: 1e5, unjudged: 0.0, metered: 3e5, joules: 1.3752e8 };
        Comment { usage, allocated: 3e5, worst_throttled: Some(0.5), nodes: (reported, 8), fault: None }
    }

    #[test]
    fn the_shares_add_up() {
        assert_eq!(
            comment(8).to_string(),
            "goodput=33.4% idle=33.3% throttled=33.3% stalled=unknown lost=unknown seen=100% gpu_h=83.3 nodes=8/8 \
             kwh=38.2 worst_throttled=50.0% gpuvet=1"
        );
    }

    #[test]
    fn what_was_not_measured_is_never_zero() {
        assert_eq!(
            Comment { usage: Usage::default(), worst_throttled: None, ..comment(8) }.to_string(),
            "goodput=unknown idle=unknown throttled=unknown stalled=unknown lost=unknown seen=0% gpu_h=83.3 nodes=8/8 gpuvet=1"
        );
        let mut blind = comment(8);
        blind.usage.unjudged = 1e5;
        assert!(blind.to_string().starts_with("goodput=66.7% idle=33.3% throttled=unknown "));
    }

    #[test]
    fn only_better_coverage_replaces_a_comment() {
        let field = format!("before {} after", comment(7));
        assert_eq!(comment(6).update(&field), Update::Keep);
        assert_eq!(comment(7).update(&field), Update::Keep);
        assert_eq!(comment(8).update(&field), Update::Write(format!("before {} after", comment(8))));
    }

    #[test]
    fn jobstats_keeps_its_field() {
        assert_eq!(comment(8).update("JS1:H4sIAAAA"), Update::OwnedByJobstats);
    }

    proptest! {
        #[test]
        fn other_text_is_kept(text in "(goodput=|gpuvet=1| |é|[a-z'\\\\]){1,12}") {
            let first = format!("{text} {}", comment(7));
            assert_eq!(comment(7).update(&text), Update::Write(first.clone()));
            assert_eq!(comment(8).update(&first), Update::Write(format!("{text} {}", comment(8))));
        }
    }
}
