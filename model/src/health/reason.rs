//! The drain reason, such as
//! `gpuvet: GPU3 Xid 79 fell off the bus; next: reboot [GPU-b850f46d 0000:4e:00]`.

use super::left_by::LeftBy;
use crate::checks::rules::presence::HUNG;
use crate::checks::{Check, Finding};
use crate::readings::scheduler::{NEXT, OUR_PREFIX, split_tag};
pub use crate::readings::scheduler::{is_ours, our_words};
use crate::types::id::{GpuIdentity, GpuRef, PciAddress};
use crate::types::reason_tag::VIA;
use crate::types::severity::Remedy;

/// Tells other nodes that this drain counts against the fleet's budget.
const IN_BUDGET: &str = " (in budget)";
const WITHHELD: &str = "drain withheld by the budget: ";
/// Tells other nodes that admins have heard of a cause that many of them share.
const TOLD: &str = " (as on many nodes)";
const UNTESTED: &str = "untested (";
const AFTER_UNTESTED: &str = ") after ";
/// Leaves room for the fault that the test was to follow.
const MOST_UNTESTED_BYTES: usize = 100;
/// What Slurm's event history keeps.
const MAX_BYTES: usize = 255;

/// The reason for a drain. If it is too long, the detail is cut and the remedy is kept.
pub fn format(finding: &Finding) -> String {
    let mut ending = String::new();
    if finding.is_under_budget() {
        ending += IN_BUDGET;
    }
    ending += &format!("{NEXT}{}", finding.remedy);
    if let Some(names) = finding.gpu.as_ref().and_then(lasting_names) {
        ending += &format!(" [{names}]");
    }

    // A site check's own words must not pass for the mark.
    let mut reason = plain(&format!("{OUR_PREFIX}{finding}")).replace(IN_BUDGET, "");
    reason.truncate(MAX_BYTES - ending.len());
    reason + &ending
}

/// The GPU's UUID and address, since its index can change at a reboot.
fn lasting_names(gpu: &GpuRef) -> Option<String> {
    let mut names = Vec::new();
    names.extend(gpu.uuid.as_ref().map(|uuid| uuid.short().to_owned()));
    names.extend(gpu.pci.map(String::from));
    (!names.is_empty()).then(|| plain(&names.join(" ")))
}

/// The node's comment while a drain is withheld. It has no figures, so it need not be written
/// again as they change.
pub fn withheld_comment(finding: &Finding, has_told_of_shared_cause: bool) -> String {
    let ending = if has_told_of_shared_cause { TOLD } else { "" };
    let headline = finding.headline();
    plain(&format!("{OUR_PREFIX}{WITHHELD}{headline}{ending}"))
}

/// Whether this is the comment of a node whose drain is withheld.
pub(super) fn is_withheld_comment(comment: &str) -> bool {
    let ours = comment.strip_prefix(OUR_PREFIX);
    ours.is_some_and(|text| text.starts_with(WITHHELD))
}

/// The headline of the fault in such a comment.
pub fn withheld_headline(comment: &str) -> Option<&str> {
    let headline = comment.strip_prefix(OUR_PREFIX)?.strip_prefix(WITHHELD)?;
    Some(headline.strip_suffix(TOLD).unwrap_or(headline))
}

/// Whether the node with this comment has told admins that many nodes share its fault.
pub(super) fn says_told(comment: &str) -> bool {
    comment.contains(TOLD)
}

/// Whether another node's reason or comment names the cause of this finding, on any device.
pub(super) fn has_same_cause(text: &str, finding: &Finding) -> bool {
    let Some(text) = our_words(text) else {
        return false;
    };
    let text = text.strip_prefix(WITHHELD).unwrap_or(text);
    let begins_with = |text: &str, words: String| {
        let rest = text.strip_prefix(&plain(&words));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };

    let has_device = finding.gpu.is_some() || finding.part.is_some();
    if !has_device || finding.check == Check::Site {
        return begins_with(text, finding.headline());
    }
    text.split_once(' ')
        .is_some_and(|(_device, rest)| begins_with(rest, finding.cause.to_string()))
}

/// The node's comment while something is wrong with gpuvet's installation.
pub fn installation_comment(finding: &Finding) -> String {
    let mut comment = plain(&format!("{OUR_PREFIX}{finding}"));
    comment.truncate(MAX_BYTES);
    comment
}

/// Reasons reach terminals, `|`-separated output and slurmdbd's SQL. Semicolons are kept for
/// [`NEXT`].
fn plain(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || " .,:/()%+-=_<>".contains(c);
    text.chars()
        .map(|c| if is_safe(c) { c } else { '?' })
        .collect()
}

/// Whether the reason is ours, and for this port, disk or site check.
pub fn names_part(reason: &str, part: &str) -> bool {
    our_words(reason).is_some_and(|rest| rest.split(' ').next() == Some(part))
}

/// Whether the reason is ours, and for a driver that does not answer.
pub(super) fn is_for_hung_driver(reason: &str) -> bool {
    ParsedReason::parse(reason).is_some_and(|reason| reason.names(HUNG))
}

/// Whether the reason is ours, and for a drill.
pub fn is_drill(reason: &str) -> bool {
    reason
        .strip_prefix(OUR_PREFIX)
        .is_some_and(|rest| rest.starts_with("DRILL"))
}

/// Whether the reason is ours, and has a site's tag, on which an operator may act.
pub(super) fn is_tagged(reason: &str) -> bool {
    split_tag(reason).is_some_and(|(tag, _)| !tag.is_empty())
}

/// A reason of ours as the scheduler holds it now.
#[derive(Debug, PartialEq)]
pub struct ParsedReason<'a> {
    /// The site's tag at its front, or nothing.
    pub tag: &'a str,
    finding: &'a str,
    /// All that follows [`NEXT`].
    ending: &'a str,
    /// What it says to do next.
    pub remedy: Remedy,
    /// The start of its GPU's UUID and that GPU's address, as far as it gives them.
    lasting_names: &'a str,
    /// What the scheduler or an admin has added at the end.
    pub appended: &'a str,
}

impl<'a> ParsedReason<'a> {
    /// `None` for anyone else's reason, and for ours once an admin has rewritten it.
    pub fn parse(reason: &'a str) -> Option<Self> {
        let (tag, words) = split_tag(reason)?;
        let (finding, ending) = words.split_once(NEXT)?;
        let remedy = *Remedy::ALL
            .iter()
            .find(|remedy| ending.starts_with(remedy.name()))?;
        let rest = &ending[remedy.name().len()..];
        let (lasting_names, appended) = split_lasting_names(rest).unwrap_or(("", rest));
        Some(Self {
            tag,
            finding,
            ending,
            remedy,
            lasting_names,
            appended,
        })
    }

    /// Whether the drain counts against the fleet's budget.
    pub fn is_under_budget(&self) -> bool {
        self.finding.ends_with(IN_BUDGET)
    }

    /// Whether its GPU is not among `gpus`, and another is at that GPU's address.
    pub fn gpu_is_replaced(&self, gpus: &[&GpuIdentity]) -> bool {
        let Some((uuid, address)) = self.lasting_names.split_once(' ') else {
            return false;
        };
        gpus.iter().all(|gpu| gpu.uuid.short() != uuid)
            && gpus.iter().any(|gpu| String::from(gpu.pci) == address)
    }

    /// Its GPU's PCI address, if it gives one.
    pub fn pci(&self) -> Option<PciAddress> {
        let mut names = self.lasting_names.split(' ');
        names.find_map(|name| name.parse().ok())
    }

    /// The start of its GPU's UUID, if it gives one.
    pub(crate) fn short_uuid(&self) -> Option<&'a str> {
        let mut names = self.lasting_names.split(' ');
        names.find(|name| name.starts_with("GPU-"))
    }

    /// Whether the node must pass a load test before this drain ends.
    pub fn asks_for_test(&self) -> bool {
        self.remedy > Remedy::None || self.is_untested()
    }

    /// Whether it says that the fault is mended, and that the load test cannot run.
    pub fn is_untested(&self) -> bool {
        self.finding.starts_with(UNTESTED)
    }

    /// The reason once its fault is mended, and the load test cannot run for this cause. It stays
    /// within the budget if it was.
    pub fn untested(&self, why: &str) -> String {
        let mut why = plain(why).replace(['(', ')'], "");
        why.truncate(MOST_UNTESTED_BYTES);
        let earlier = self.finding.strip_prefix(UNTESTED);
        let earlier = earlier.and_then(|rest| rest.split_once(AFTER_UNTESTED));
        let fault = earlier.map_or(self.finding, |(_, fault)| fault);

        let ending = format!("{}{NEXT}{}", self.budget_mark(), Remedy::None);
        let fault = plain(fault.trim_end_matches(IN_BUDGET));
        let mut reason = format!("{OUR_PREFIX}{UNTESTED}{why}{AFTER_UNTESTED}{fault}");
        reason.truncate(MAX_BYTES - ending.len());
        reason + &ending + self.appended
    }

    /// The reason under another tag, or with an empty one under none. The detail makes the room.
    pub(super) fn with_tag(&self, tag: &str) -> String {
        let via = if tag.is_empty() { "" } else { VIA };
        let mut reason = format!("{tag}{via}{OUR_PREFIX}{}", self.words());
        let ending = format!("{}{NEXT}{}", self.budget_mark(), self.ending);
        let room = MAX_BYTES.saturating_sub(ending.len() - self.appended.len());
        reason.truncate(reason.floor_char_boundary(room));
        reason + &ending
    }

    fn budget_mark(&self) -> &'static str {
        if self.is_under_budget() {
            IN_BUDGET
        } else {
            ""
        }
    }

    /// Whether it is the reason for this finding. A change in the figures alone is no cause to
    /// write to the scheduler again. Nor does a drain that began outside the budget come under it.
    pub fn reports(&self, finding: &Finding) -> bool {
        self.names(&finding.headline())
            && self.remedy == finding.remedy
            && LeftBy::in_text(self.finding) == LeftBy::in_finding(finding)
            && (finding.is_under_budget() || !self.is_under_budget())
    }

    /// The words of its finding.
    pub fn words(&self) -> &'a str {
        self.finding.strip_suffix(IN_BUDGET).unwrap_or(self.finding)
    }

    /// Whether it begins with this headline of a finding.
    pub fn names(&self, headline: &str) -> bool {
        self.finding.starts_with(&plain(&format!("{headline} ")))
    }
}

/// `None` unless `text` begins with a GPU's names in brackets. An admin's note may have brackets too.
fn split_lasting_names(text: &str) -> Option<(&str, &str)> {
    let (names, rest) = text.strip_prefix(" [")?.split_once(']')?;
    let is_name = |name: &str| name.starts_with("GPU-") || name.parse::<PciAddress>().is_ok();
    names.split(' ').all(is_name).then_some((names, rest))
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;
    use crate::testing::off_the_bus;

    #[test]
    fn the_reason_has_the_published_format() {
        assert_eq!(
            format(&off_the_bus(3)),
            "gpuvet: GPU3 Xid 79 fell off the bus; next: reboot [GPU-b850f463 0000:4e:00]"
        );
    }

    #[test]
    fn appended_text_is_told_from_ours() {
        for gpu in [off_the_bus(3).gpu, None] {
            let ours = format(&Finding {
                gpu,
                ..off_the_bus(3)
            });
            for appended in ["", " : Not responding", " [ticket 42]"] {
                assert_eq!(
                    ParsedReason::parse(&format!("{ours}{appended}"))
                        .unwrap()
                        .appended,
                    appended
                );
            }
        }
    }

    #[test]
    fn only_a_tag_that_gpuvet_has_put_there_leaves_the_reason_ours() {
        let ours = format(&off_the_bus(3));
        let tagged = format!("[compute_maintenance] node reboot process via {ours}");
        for appended in ["", " : reboot issued", " [ticket 42]"] {
            let reason = format!("{tagged}{appended}");
            let parsed = ParsedReason::parse(&reason).unwrap();
            assert!(is_ours(&reason) && has_same_cause(&reason, &off_the_bus(1)));
            assert_eq!(parsed.with_tag(""), format!("{ours}{appended}"));
            assert_eq!(parsed.with_tag("[a]"), format!("[a] via {ours}{appended}"));
        }

        for anothers in [
            "[compute_maintenance] node reboot process".into(),
            "[node_problem] gpu_health_check: Xid 79; next: reboot".into(),
            "[node_problem] found via gpuvet: GPU3 is bad".into(),
            format!("[node_problem] {ours}"),
            format!("[ticket 42] {tagged}"),
            format!("keep out via {ours}"),
            format!("slurm-operator: [J] - {tagged}"),
        ] {
            assert!(!is_ours(&anothers), "{anothers}");
        }
    }

    proptest! {
        #[test]
        fn the_longest_tag_takes_only_from_the_detail(detail in "(.| via gpuvet: ){0,400}") {
            let finding = Finding { detail, ..off_the_bus(3) };
            let tag = format!("[{}]", "t".repeat(62));
            let reason = ParsedReason::parse(&format(&finding)).unwrap().with_tag(&tag);
            let parsed = ParsedReason::parse(&reason).unwrap();
            assert!(reason.len() <= 255 && parsed.reports(&finding) && parsed.pci().is_some());
            assert_eq!(parsed.tag, tag);
        }

        #[test]
        fn any_detail_gives_a_short_plain_reason_that_keeps_its_remedy(detail in "(.|\n|; next: service){0,400}") {
            let finding = Finding { detail, ..off_the_bus(3) };
            let reason = format(&finding);
            assert!(reason.len() <= 255);
            assert!(reason.chars().all(|c| c.is_ascii() && !c.is_control() && !"'\"\\|".contains(c)));
            assert!(ParsedReason::parse(&reason).unwrap().reports(&finding));
        }
    }
}
