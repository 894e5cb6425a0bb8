//! Reads whose leftovers a finding or a drain reason is for.

use crate::checks::rules::leftovers::{BY_AN_ENDED_JOB, CAUSE, OF_UID};
use crate::checks::{Check, Finding};
use crate::readings::scheduler::our_words;

/// The uid whose job has left something on a GPU. Unknown users count as one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LeftBy(pub Option<u32>);

impl LeftBy {
    /// `None` unless the finding is for a job's leftovers.
    pub fn in_finding(finding: &Finding) -> Option<Self> {
        Self::in_detail(&finding.detail).filter(|_| finding.check == Check::Leftovers)
    }

    /// `None` unless the drain reason is ours, and for a job's leftovers.
    pub fn in_reason(reason: &str) -> Option<Self> {
        Self::in_text(our_words(reason)?)
    }

    /// The same, for a finding as it is printed.
    pub fn in_text(text: &str) -> Option<Self> {
        let (_index, rest) = text.strip_prefix("GPU")?.split_once(' ')?;
        Self::in_detail(rest.strip_prefix(CAUSE)?.trim_start())
    }

    fn in_detail(detail: &str) -> Option<Self> {
        let detail = detail.strip_prefix(BY_AN_ENDED_JOB)?;
        let Some((_, from_uid)) = detail.split_once(OF_UID) else {
            return Some(Self(None));
        };
        let digits = from_uid.split(|c: char| !c.is_ascii_digit()).next();
        Some(Self(digits.and_then(|digits| digits.parse().ok())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reason_for_leftovers_names_a_user() {
        let left = "gpuvet: GPU0 in use by an ended job: 1 processes, among them 42";
        for (reason, expected) in [
            (format!("{left}, of uid 7 (in budget)"), Some(Some(7))),
            (format!("{left}, of uid 7, of uid 8"), Some(Some(7))),
            (format!("{left} (in budget); next: reset"), Some(None)),
            (format!("gpuvet: scratch failed: {left}, of uid 7"), None),
            (format!("see {left}, of uid 7"), None),
        ] {
            assert_eq!(LeftBy::in_reason(&reason), expected.map(LeftBy), "{reason}");
        }
    }
}
