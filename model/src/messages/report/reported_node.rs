//! A node as a command finds it in the scheduler: its state, its report and its heartbeat.

use std::fmt;
use std::time::Duration;

use super::node_report::{NodeReport, TakenOrders};
use crate::health::budget::Peer;
use crate::health::scheduler_copy::SchedulerCopy;
use crate::health::silence::Silence;
use crate::messages::admin::{AdminAnswer, AdminRequest, NodeEvidence, Outcome};
use crate::types::time::UnixTime;

/// An agent whose last heartbeat is older has gone. Heartbeats can be 11 minutes apart, and clocks
/// differ.
pub const SILENT_AFTER: Duration = Duration::from_mins(15);

/// One node, with all that its agent has published.
#[derive(Debug, Clone, PartialEq)]
pub struct ReportedNode {
    /// Its name and its state.
    pub peer: Peer,
    /// The scheduler's word for this very state, by which a write finds out that it has changed.
    pub revision: String,
    /// How many GPUs it has.
    pub gpus: u32,
    /// When its agent last said that it runs.
    pub heartbeat: Option<UnixTime>,
    /// Its report, or why there is none to go by.
    pub report: Result<NodeReport, Absence>,
}

/// Why a node's agent does not vouch for it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// There is no report.
    NeverReported,
    /// The report is damaged, or from a release that this one cannot read.
    Unreadable,
    /// The scheduler has lost touch with the whole node.
    NodeIsDown,
    /// Its heartbeat has stopped.
    Silent,
    /// The scheduler has had it while the command ran, and no longer does.
    Deleted,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverReported => "no agent has reported from it",
            Self::Unreadable => "this release of gpuvet cannot read its agent's report",
            Self::NodeIsDown => "it is not ready",
            Self::Silent => "its agent has fallen silent",
            Self::Deleted => "it has been deleted",
        })
    }
}

impl ReportedNode {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.peer.name
    }

    /// Whether it has GPUs or an agent. Other nodes are none of gpuvet's business.
    pub fn is_guarded(&self) -> bool {
        self.peer.has_gpus || self.last_heard().is_some()
    }

    /// Whether its copy has a pause or a silence in force. An admin may give one to any node, such
    /// as one whose agent has yet to start.
    pub fn has_orders(&self, now: UnixTime) -> bool {
        let state = &self.peer.state;
        let silences = SchedulerCopy::of(state).silences;
        SchedulerCopy::pause_of(state, now).is_some() || silences.iter().any(|it| it.until > now)
    }

    /// When its agent last gave any sign.
    pub fn last_heard(&self) -> Option<UnixTime> {
        let reported = self.report.as_ref().ok().map(|report| report.at);
        self.heartbeat.max(reported)
    }

    /// Its report, if its agent still stands by that.
    pub fn present_report(&self, now: UnixTime) -> Result<&NodeReport, Absence> {
        let state = &self.peer.state;
        if state.down && !state.responding {
            return Err(Absence::NodeIsDown);
        }
        let report = self.report.as_ref().map_err(Clone::clone)?;
        match self.last_heard() {
            Some(at) if now.since(at) <= SILENT_AFTER => Ok(report),
            _ => Err(Absence::Silent),
        }
    }

    /// What has become of a request that has been written to its copy. `None` while it may yet
    /// take it.
    pub fn outcome_of(&self, request: &AdminRequest, now: UnixTime) -> Option<Outcome> {
        let orders = match self.present_report(now) {
            Ok(report) => &report.orders,
            Err(absence) => return Some(Outcome::Silent(absence.to_string())),
        };
        let answer = match request {
            AdminRequest::TakeSilence(silence) if orders.without_gpu.contains(&silence.id) => {
                return Some(Outcome::Refused(silence.refusal()));
            }
            AdminRequest::TakeSilence(_) => AdminAnswer::SilenceTaken,
            AdminRequest::EndSilences(_) => AdminAnswer::SilencesEnded { is_on_disk: false },
            AdminRequest::Pause(_) => AdminAnswer::OrderTaken,
            _ => return Some(Outcome::Silent("it answers only in its agent's pod".into())),
        };
        let has_caught_up = self.has_only(orders, now);
        has_caught_up.then_some(Outcome::Answered(answer))
    }

    /// Whether these are the very orders in its copy. Another admin's may have come after ours.
    fn has_only(&self, orders: &TakenOrders, now: UnixTime) -> bool {
        let copy = SchedulerCopy::of(&self.peer.state);
        let pause = copy.order.filter(|it| it.pause_in_force(now).is_some());
        let is_taken = |it: &Silence| it.until <= now || orders.silences.contains(&it.id);
        let mut ended = copy.ended_silences.iter();
        orders.pause == pause.map(|order| order.id)
            && copy.silences.iter().all(is_taken)
            && !ended.any(|it| it.until > now && orders.silences.contains(&it.id))
    }

    /// The evidence in its last report, with the silences that it had taken then.
    pub fn evidence(&self, now: UnixTime) -> Result<NodeEvidence, Absence> {
        let report = self.report.as_ref().map_err(Clone::clone)?;
        let mut silences = SchedulerCopy::of(&self.peer.state).silences;
        silences.retain(|it| it.until > now && report.orders.silences.contains(&it.id));
        Ok(NodeEvidence {
            silences,
            pause: (report.evidence.pause.clone()).filter(|pause| pause.is_in_force(now)),
            ..report.evidence.clone()
        })
    }
}
