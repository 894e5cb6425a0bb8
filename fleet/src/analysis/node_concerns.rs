//! What one node's own record says needs attention: silence, a drain and findings.

use std::fmt::Display;

use gpuvet_model::checks::{Check, Finding};
use gpuvet_model::config::Config;
use gpuvet_model::health::reason::ParsedReason;
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::messages::Status;
use gpuvet_model::readings::scheduler::our_words;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::severity::Severity;
use gpuvet_model::types::time::{UnixTime, describe};

use super::attention::{AttentionItem, Concern};
use super::grouping::cause_of;
use crate::history::NodeRecord;

/// A node counts as unchecked once it has missed this many probes.
const MISSED_PROBES: u32 = 3;

/// Returns the items about one node that need no comparison with others.
pub(super) fn node_concerns(
    node: &str,
    record: &NodeRecord,
    config: &Config,
    now: UnixTime,
) -> Vec<AttentionItem> {
    let mut items = Vec::from_iter(silence_item(node, record, config, now));
    items.extend(match &record.out_reason {
        Some(reason) => Some(item_out_of_service(node, record, reason, record.out_since)),
        None => item_in_service(node, record, KeptBy::in_record(record)),
    });

    for finding in record.findings() {
        let concern = match finding.severity {
            _ if finding.check == Check::Drill => continue,
            Severity::Unknown => Concern::Unknown,
            Severity::Warn => Concern::Warning,
            Severity::Degraded | Severity::Failed => continue,
        };
        let item = AttentionItem::new(concern, node, finding.to_string());
        items.push(about(finding, record, item));
    }
    items
}

/// The same where no hub keeps a record: from how the scheduler sees the node, and from the status
/// that it has just made, if it has. Silence is left to the caller.
pub fn present_concerns(
    node: &NodeSummary,
    status: Option<&Status>,
    config: &Config,
    now: UnixTime,
) -> Vec<Concern> {
    let mut record = NodeRecord::new(now);
    record.status = status.cloned();
    record.booted = now;
    record.update_from_slurm(node, now);
    let items = node_concerns(&node.name, &record, config, now);
    items.iter().map(|item| item.concern).collect()
}

/// Gives an item the GPU, the cause and the time of its finding.
fn about(finding: &Finding, record: &NodeRecord, item: AttentionItem) -> AttentionItem {
    AttentionItem {
        since: record.found.of(finding),
        cause: Some(cause_of(finding)),
        ..item.with_gpu(finding.gpu_uuid())
    }
}

/// Says how a node is silent, or returns `None` if it reports and is being checked.
fn silence_item(
    node: &str,
    record: &NodeRecord,
    config: &Config,
    now: UnixTime,
) -> Option<AttentionItem> {
    let item = |cause: &str, text, since| AttentionItem {
        since: Some(since),
        cause: Some(cause.into()),
        ..AttentionItem::new(Concern::Silent, node, text)
    };
    let silent_after = config.hub.silent_after();
    if record.is_silent(silent_after, now) {
        let (cause, silence) = match record.status {
            Some(_) => {
                let length = describe(now.since(record.last_heard));
                ("no report", format!("has not reported for {length}"))
            }
            None => ("no report yet", "has never reported".into()),
        };
        let text = format!("{silence}; run `gpuvet doctor` there");
        return Some(item(cause, text, record.last_heard));
    }

    let status = record.status.as_ref()?;
    let last_check = status.checked.unwrap_or(record.booted);
    let unchecked_for = status.at.since(last_check);
    let limit = silent_after.max(config.probe.at_least_every * MISSED_PROBES);
    if unchecked_for <= limit {
        return None;
    }
    let unchecked_for = describe(unchecked_for);
    let text = format!("reports, but has not been checked for {unchecked_for}");
    Some(item("no check", text, last_check))
}

/// Returns the item of a node that has been out of service `since` then, and has this reason.
pub(super) fn item_out_of_service(
    node: &str,
    record: &NodeRecord,
    reason: &str,
    since: Option<UnixTime>,
) -> AttentionItem {
    let fault = record.fault();
    let mut item = match (our_words(reason), fault) {
        (Some(ours), _) => AttentionItem::new(Concern::Drained, node, ours),
        (None, None) => AttentionItem::new(Concern::Out, node, reason),
        (None, Some(fault)) => {
            AttentionItem::new(Concern::Out, node, format!("{reason}; it also has {fault}"))
        }
    };
    if let Some(parsed) = ParsedReason::parse(reason) {
        let mut findings = record.findings().iter();
        let named = findings.find(|finding| parsed.names(&finding.headline()));
        item.cause = named.map(cause_of);
    }
    item.since = since;
    item.with_gpu(fault.and_then(Finding::gpu_uuid))
}

/// Returns the item of a node that is in service, if it has a fault that drains.
pub(super) fn item_in_service(
    node: &str,
    record: &NodeRecord,
    kept_by: KeptBy,
) -> Option<AttentionItem> {
    let fault = record.fault()?;
    if has_yet_to_learn_of_resume(record.status.as_ref()?, record.returned) {
        return None;
    }
    Some(about(fault, record, kept_by.item(node, fault)))
}

/// What keeps a node in service in spite of a fault.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum KeptBy {
    Pause,
    ObserveMode,
    Budget,
    Nothing(SchedulerKind),
}

impl KeptBy {
    fn in_record(record: &NodeRecord) -> Self {
        match &record.status {
            Some(status) if status.pause.is_some() => Self::Pause,
            Some(status) if status.observing => Self::ObserveMode,
            Some(status) if status.withheld => Self::Budget,
            _ => Self::Nothing(SchedulerKind::Slurm),
        }
    }

    pub fn item(self, node: &str, fault: impl Display) -> AttentionItem {
        let why = match self {
            Self::Pause => "it is paused",
            Self::ObserveMode => "it is in observe mode",
            Self::Budget => "the drain budget is spent",
            Self::Nothing(SchedulerKind::Slurm) => "Slurm does not show it drained",
            Self::Nothing(SchedulerKind::Kubernetes) => "it is not cordoned",
        };
        AttentionItem::new(Concern::FaultyInService, node, format!("{fault}; {why}"))
    }
}

/// A node learns of an admin's resume at its next check, and reports the fault until then.
fn has_yet_to_learn_of_resume(status: &Status, returned: UnixTime) -> bool {
    let last_check = status.checked.unwrap_or(status.at);
    !status.withheld && last_check < returned
}
