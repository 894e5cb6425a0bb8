//! The condition `GpuvetFault`, and the event that tells of each change to it.
//!
//! Both follow from the node's health and its Node. So whatever a crash or an outage has cut
//! short, the agent's next look makes up for.

use std::time::Duration;

use gpuvet_model::checks::{Check, Finding};
use gpuvet_model::config::{Config, Mode};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::reason::{self, ParsedReason};
use gpuvet_model::messages::report::SILENT_AFTER;
use gpuvet_model::types::text::one_line;
use gpuvet_model::types::time::UnixTime;
use serde_json::{Value, json};

use super::state::state;
use crate::objects::event::{Event, EventType, ObjectReference};
use crate::objects::node::{Condition, FAULT, GPUS, Node};

/// The least time between two heartbeats.
pub const HEARTBEAT: Duration = Duration::from_mins(5);

/// The condition's `reason`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    /// gpuvet has cordoned the node.
    Cordoned,
    /// It has a fault, and someone else has cordoned it.
    AlreadyCordoned,
    /// It has a fault, and the cordon has failed.
    CordonFailed,
    /// It has a fault, and the budget has no room, or cannot be counted.
    CordonWithheld,
    /// It has a fault, and gpuvet is paused or in observe mode.
    Observing,
    /// It has a fault that an admin has silenced.
    Silenced,
    /// The driver or the kernel log is out of gpuvet's reach.
    CannotCheck,
    /// It has no fault.
    Healthy,
}

impl Reason {
    /// As the condition and the event spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cordoned => "Cordoned",
            Self::AlreadyCordoned => "AlreadyCordoned",
            Self::CordonFailed => "CordonFailed",
            Self::CordonWithheld => "CordonWithheld",
            Self::Observing => "Observing",
            Self::Silenced => "Silenced",
            Self::CannotCheck => "CannotCheck",
            Self::Healthy => "Healthy",
        }
    }

    /// Other programs take a node out for `True`, so that must obey the budget and a pause too.
    pub fn status(self) -> &'static str {
        match self {
            Self::Cordoned | Self::AlreadyCordoned | Self::CordonFailed => "True",
            Self::CordonWithheld | Self::Observing | Self::Silenced | Self::Healthy => "False",
            Self::CannotCheck => "Unknown",
        }
    }
}

/// What the condition should say.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    /// For programs.
    pub reason: Reason,
    /// For people.
    pub message: String,
}

impl Verdict {
    /// `None` while a check or a change is under way that will settle it.
    pub fn of(health: &NodeHealth, node: &Node, config: &Config) -> Option<Self> {
        let state = state(node);
        let verdict = |reason, message| Some(Self { reason, message });
        if state.is_drained_by_us() {
            return verdict(Reason::Cordoned, state.reason);
        }
        let drain = health.drain.state();
        if drain.is_changing() || (drain.is_drained() && !state.drained) {
            return None;
        }
        let Some(worst) = health.ledger.worst() else {
            return Self::without_fault(health);
        };

        let headline = one_line(&worst.headline());
        if health.mode(config) == Mode::Observe {
            let message = format!("{headline}, but gpuvet is paused or in observe mode");
            verdict(Reason::Observing, message)
        } else if state.drained {
            verdict(Reason::AlreadyCordoned, reason_for(&worst, node))
        } else if !worst.is_under_budget() {
            verdict(Reason::CordonFailed, reason_for(&worst, node))
        } else {
            let why = match drain.withheld() {
                Some(_) => "the drain budget is spent",
                None => "the agent could not count the drain budget or cordon; its log says why",
            };
            let message = format!("{headline}, but {why}");
            verdict(Reason::CordonWithheld, message)
        }
    }

    fn without_fault(health: &NodeHealth) -> Option<Self> {
        let verdict = |reason, message| Some(Self { reason, message });
        if health.awaits_slow_answer() {
            return None;
        }
        let is_blind = |it: &&Finding| {
            matches!(it.check, Check::Driver | Check::KernelLog) && !it.is_ignored()
        };
        if let Some(unknown) = health.unknown.iter().find(is_blind) {
            return verdict(Reason::CannotCheck, one_line(&unknown.to_string()));
        }
        let mut faults = health.ledger.faults().into_iter();
        match faults.find(|it| it.silenced.is_some() && it.finding.severity.drains()) {
            Some(fault) => {
                let headline = one_line(&fault.finding.headline());
                verdict(Reason::Silenced, format!("{headline}, but it is silenced"))
            }
            None => verdict(Reason::Healthy, "gpuvet finds no fault".into()),
        }
    }

    /// Whether the node's condition says something else. Why a check cannot run may have figures,
    /// so a change in that waits for the next heartbeat.
    pub fn is_news_to(&self, node: &Node) -> bool {
        let Some(present) = node.condition(FAULT) else {
            return true;
        };
        present.status != self.reason.status()
            || present.reason != self.reason.name()
            || (present.message != self.message && self.reason != Reason::CannotCheck)
    }

    /// The event that tells of it, if it is news. A new node's being healthy is none.
    pub fn event(&self, health: &NodeHealth, node: &Node, now: UnixTime) -> Option<Event> {
        let before = node.condition(FAULT);
        let is_healthy = self.reason == Reason::Healthy;
        if !self.is_news_to(node) || (is_healthy && before.is_none()) {
            return None;
        }
        let was_ours = before.is_some_and(|it| it.reason == Reason::Cordoned.name());
        let has_returned = is_healthy && was_ours && !node.spec.unschedulable;
        let message = match health.drain.decisions().last() {
            Some((_, decision)) if has_returned => one_line(decision),
            _ => self.message.clone(),
        };
        let is_good = is_healthy || self.reason == Reason::Silenced;
        Some(Event {
            about: ObjectReference::node(&node.metadata.name),
            kind: if is_good {
                EventType::Normal
            } else {
                EventType::Warning
            },
            reason: self.reason.name(),
            key: format!("{} {before:?} {message}", node.metadata.uid),
            message,
            at: now,
        })
    }
}

/// The drain reason for a fault. One that differs only in its figures is left as it is.
fn reason_for(worst: &Finding, node: &Node) -> String {
    let present = node.condition(FAULT).map(|it| it.message.as_str());
    let reports_it = |text: &&str| ParsedReason::parse(text).is_some_and(|it| it.reports(worst));
    present
        .filter(reports_it)
        .map_or_else(|| reason::format(worst), String::from)
}

/// Whether the node is ready, and has an agent that is not silent.
pub fn agent_is_alive(node: &Node, now: UnixTime) -> bool {
    let heartbeat = node.condition(FAULT).and_then(|it| it.last_heartbeat_time);
    heartbeat.is_some_and(|at| now.since(at.0) <= SILENT_AFTER) && state(node).responding
}

/// The time until the next heartbeat, for an agent that has one in each `period`. `None` if the
/// node has no condition.
pub fn time_until_heartbeat(node: &Node, period: Duration, now: UnixTime) -> Option<Duration> {
    let last = node.condition(FAULT)?.last_heartbeat_time;
    let last = last.unwrap_or_default().0;
    // The clock has been set back.
    if last.since(now) > period {
        return Some(Duration::ZERO);
    }
    Some(last.plus(period).since(now))
}

/// The strategic merge patch of `nodes/status`, which leaves every other condition alone. With no
/// verdict, it is only a heartbeat.
pub fn patch(verdict: Option<&Verdict>, node: &Node, gpus: usize, now: UnixTime) -> Value {
    let mut condition = json!({"type": FAULT, "lastHeartbeatTime": now.to_string()});
    if let Some(Verdict { reason, message }) = verdict {
        let is_same = |it: &&Condition| it.status == reason.status();
        let since = node.condition(FAULT).filter(is_same);
        let since = since.and_then(|it| it.last_transition_time);
        condition["status"] = reason.status().into();
        condition["reason"] = reason.name().into();
        condition["message"] = message.as_str().into();
        condition["lastTransitionTime"] = since.map_or(now, |it| it.0).to_string().into();
    }
    json!({
        "metadata": {"annotations": {GPUS: (gpus > 0).then(|| gpus.to_string())}},
        "status": {"conditions": [condition]},
    })
}
