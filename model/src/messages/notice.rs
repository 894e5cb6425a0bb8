//! What the site's hook program is told.

use serde::Serialize;

use crate::checks::{Check, Finding};
use crate::config::Mode;
use crate::goodput::UnusedGpus;
use crate::health::ledger::Fault;
use crate::health::node_health::NodeHealth;
use crate::health::pause::PauseOrder;
use crate::health::reason;
use crate::jobs::give_back::{Obstacle, Step};
use crate::jobs::{Choice, JobOwner};
use crate::live::{HungRank, NcclVerdict};
use crate::types::id::{GpuRef, GpuUuid, JobId};
use crate::types::severity::Remedy;
use crate::types::text::printable;
use crate::types::time::UnixTime;

/// Something that has happened to a node, of which the site's hook is told.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum NotifyEvent {
    /// The node was drained, or the reason for its drain changed.
    Drain {
        /// The reason, as `sinfo` shows it.
        reason: String,
        /// The cause of the fault that the reason names. `None` if that fault is mended.
        cause: Option<String>,
        /// What would mend the fault that the reason names.
        remedy: Remedy,
        /// Every finding that keeps the node out.
        findings: Vec<Finding>,
        /// The first sign of the fault that the reason names. Only the hub is told.
        #[serde(skip)]
        noticed: Option<UnixTime>,
        /// The GPU of that fault. Only the hub is told.
        #[serde(skip)]
        gpu: Option<GpuUuid>,
    },
    /// A fault calls for a drain, and the node stays in service.
    Withheld {
        /// What keeps gpuvet from draining it.
        because: Restraint,
        /// The reason that the drain would have.
        reason: String,
        /// The cause of the fault that the reason names.
        cause: String,
        /// What would mend that fault.
        remedy: Remedy,
        /// Every finding that calls for the drain.
        findings: Vec<Finding>,
    },
    /// gpuvet has tried a repair.
    Repair {
        /// What it tried.
        repair: Remedy,
        /// The GPU that it reset. `None` for a repair of the whole node.
        gpu: Option<GpuRef>,
        /// Why the repair could not be made. `None` if it was.
        error: Option<String>,
    },
    /// The node is back in service.
    Return {
        /// Who put it back.
        by: Party,
        /// The cause of the fault that it still has, if it returns because the budget is spent.
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
    },
    /// One cause is on more nodes than the drain budget. Only one of them says so.
    SharedCause {
        /// The cause, such as `Xid 119`.
        cause: String,
        /// How many nodes showed it at the time.
        nodes: usize,
    },
    /// gpuvet has decided about a running job that a fault has hit.
    Job {
        /// The job's id.
        job: JobId,
        /// Whose job it is.
        #[serde(flatten)]
        owner: JobOwner,
        /// The cause of the fault.
        cause: String,
        /// The best choice.
        advised: Choice,
        /// The best of the choices that the site has switched on.
        taken: Choice,
    },
    /// A running job's GPUs look hung.
    HungJob {
        /// The job's id.
        job: JobId,
        /// Whose job it is.
        #[serde(flatten)]
        owner: JobOwner,
        /// What has come of asking NCCL.
        nccl: NcclVerdict,
        /// The rank that it waits for, if NCCL has named one.
        hung_rank: Option<HungRank>,
        /// What the hang has cost so far, on the nodes that have it.
        gpu_hours: f64,
    },
    /// A running job has left GPUs idle.
    IdleJob(UnusedJob),
    /// gpuvet has warned or ended a job that uses none of its GPUs, or would have.
    GiveBack {
        /// The job and its GPUs.
        #[serde(flatten)]
        job: UnusedJob,
        /// What gpuvet has done, or would have done in the end.
        step: Step,
        /// Why it has done nothing. `None` if it has taken the step.
        withheld_by: Option<Obstacle>,
        /// Why the step has failed, or may have.
        error: Option<String>,
    },
    /// An admin has run `gpuvet pause`.
    Pause {
        /// Who has.
        author: String,
        /// Why.
        note: String,
        /// When the pause ends by itself, in RFC 3339.
        until: Option<String>,
    },
    /// An admin has run `gpuvet unpause`, or the time of a pause is up.
    Unpause {
        /// Who has. `None` if the time is up.
        author: Option<String>,
    },
}

impl NotifyEvent {
    /// The event for a drain with this reason, of a node in this health.
    pub fn drain(reason: &str, health: &NodeHealth) -> Self {
        let headline = health.ledger.worst();
        let headline = headline.as_ref();
        Self::Drain {
            reason: reason.into(),
            cause: headline.map(Finding::cause_on_any_device),
            remedy: headline.map_or(Remedy::None, |finding| finding.remedy),
            findings: health.ledger.draining().map(Fault::in_effect).collect(),
            noticed: headline.and_then(|finding| first_sign(finding, health)),
            gpu: headline.and_then(Finding::gpu_uuid).cloned(),
        }
    }

    /// The event for a drain that a pass has newly withheld, if it has, with its line for people.
    pub fn withheld(
        before: &NodeHealth,
        after: &NodeHealth,
        mode: Mode,
        node: &str,
    ) -> Option<(Self, String)> {
        let worst = after.ledger.worst()?;
        // Whoever has paused the node expects faults. One that outlasts the pause drains then.
        if worst.check == Check::Drill || after.pause().is_some() {
            return None;
        }
        let mut earlier = before.ledger.draining();
        let was_open = earlier.any(|fault| worst.is_same_matter(&fault.finding));
        let reason = reason::format(&worst);

        let (because, text) = if mode == Mode::Observe {
            if was_open {
                return None;
            }
            let text = format!("observe mode, would drain {node}: {reason}");
            (Restraint::Observe, text)
        } else {
            let why = after.drain.state().withheld()?;
            if was_open && before.drain.state().withheld().is_some() {
                return None;
            }
            let text = format!("{node} stays in service, as {why}: {reason}");
            (Restraint::Budget, text)
        };
        let event = Self::Withheld {
            because,
            reason,
            cause: worst.cause_on_any_device(),
            remedy: worst.remedy,
            findings: after.ledger.draining().map(Fault::in_effect).collect(),
        };
        Some((event, text))
    }

    /// The event for an order to pause or unpause these nodes, with its line for people.
    pub fn pause(hostlist: &str, order: &PauseOrder) -> (Self, String) {
        let Some(pause) = &order.pause else {
            let author = order.ended_by.clone();
            let text = format!("gpuvet on {hostlist}: unpaused by {}", printable(&author));
            let author = Some(author);
            return (Self::Unpause { author }, text);
        };
        let event = Self::Pause {
            author: pause.author.clone(),
            note: pause.note.clone(),
            until: pause.until.map(|until| until.to_string()),
        };
        (event, format!("gpuvet on {hostlist}: {pause}"))
    }
}

fn first_sign(finding: &Finding, health: &NodeHealth) -> Option<UnixTime> {
    let mut faults = health.ledger.draining();
    let fault = faults.find(|fault| finding.is_same_matter(&fault.finding))?;
    Some(fault.opened)
}

/// A running job with unused GPUs.
#[derive(Debug, Serialize)]
pub struct UnusedJob {
    /// The job's id.
    pub job: JobId,
    /// Whose job it is.
    #[serde(flatten)]
    pub owner: JobOwner,
    /// The partition that it runs in.
    pub partition: String,
    /// Those GPUs.
    #[serde(flatten)]
    pub unused: UnusedGpus,
}

/// What keeps gpuvet from draining a faulty node.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Restraint {
    /// The drain budget is spent.
    Budget,
    /// It is in observe mode.
    Observe,
}

/// Who has put a node back in service.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    /// gpuvet released it.
    Gpuvet,
    /// A person resumed it.
    Admin,
}

/// An event as the hook reads it, in JSON.
#[derive(Debug, Serialize)]
pub struct Notice<'a> {
    /// What happened.
    #[serde(flatten)]
    pub event: NotifyEvent,
    /// The node on which it happened.
    pub node: &'a str,
    /// The nodes that it is about, as a range expression.
    pub hostlist: &'a str,
    /// When it happened, in RFC 3339.
    pub at: String,
    /// Whether it is part of a drill, and so no real fault.
    pub drill: bool,
    /// One line for people. Hooks pass it to chats as it is, so it has nothing that a user chose.
    pub text: &'a str,
}
