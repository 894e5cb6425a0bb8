//! Why a repair that is due must wait.

use std::fmt;

use jiff::civil::DateTime;

use super::policy::{BetterTime, RepairPolicy};
use crate::config::Config;
use crate::health::node_health::NodeHealth;
use crate::health::reason::{self, ParsedReason};
use crate::readings::scheduler::SchedulerNode;
use crate::types::severity::Remedy;
use crate::types::time::UnixTime;

/// What decides whether a repair may begin, besides the node's health.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances<'a> {
    /// The scheduler's view of the node.
    pub node: &'a SchedulerNode,
    /// See [`COLD_START`](crate::checks::rules::COLD_START).
    pub just_booted: bool,
    /// The present.
    pub now: UnixTime,
    /// The present in the node's time zone, which `repair.windows` go by.
    pub local_time: DateTime,
    /// The start and end of each maintenance reservation that has this node.
    pub maintenance: &'a [(UnixTime, UnixTime)],
}

/// What a repair waits for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// The node is in service, or someone else has drained it.
    NotOurDrain,
    /// The drain reason asks for service. The reason outlasts a lost state.
    ReasonAsksForService,
    /// Jobs are still running.
    Jobs,
    /// A pod may have a GPU, though the agent has found none that has.
    UnknownPods,
    /// The scheduler is to reboot the node.
    RebootPending,
    /// The drivers may still be starting.
    JustBooted,
    /// A load test has the GPUs. The repairer finds this when it tries to reserve them.
    LoadTest,
    /// The repair can wait for the maintenance reservation that starts at this time.
    Reservation(UnixTime),
    /// The repair can wait for one of `repair.windows`.
    Window,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurDrain => f.write_str("the node is not drained under gpuvet's reason"),
            Self::ReasonAsksForService => f.write_str("the node's reason asks for service"),
            Self::Jobs => f.write_str("the node still has jobs"),
            Self::UnknownPods => {
                f.write_str("a pod here asks for a GPU, or the agent cannot read the node's pods")
            }
            Self::RebootPending => f.write_str("a reboot is pending"),
            Self::JustBooted => f.write_str("the node has only just booted"),
            Self::LoadTest => f.write_str("a load test is running"),
            Self::Reservation(start) => {
                write!(f, "it is held for the maintenance reservation at {start}")
            }
            Self::Window => f.write_str("it is held for one of repair.windows"),
        }
    }
}

/// What keeps a repair that is due from beginning, if anything does.
pub fn obstacle(
    health: &NodeHealth,
    config: &Config,
    circumstances: &Circumstances,
) -> Option<Obstacle> {
    if let Some(obstacle) = obstacle_on_node(circumstances) {
        return Some(obstacle);
    }
    let policy = RepairPolicy::of(config);
    let mut faults = health.ledger.draining();
    if !faults.all(|fault| policy.can_wait(fault.finding.severity)) {
        return None;
    }
    let Circumstances {
        now,
        local_time,
        maintenance,
        ..
    } = *circumstances;
    match policy.better_time(now, local_time, maintenance)? {
        BetterTime::Reservation(start) => Some(Obstacle::Reservation(start)),
        BetterTime::Window => Some(Obstacle::Window),
    }
}

fn obstacle_on_node(circumstances: &Circumstances) -> Option<Obstacle> {
    let node = circumstances.node;
    if !node.drained || !reason::is_ours(&node.reason) {
        return Some(Obstacle::NotOurDrain);
    }
    if ParsedReason::parse(&node.reason).is_some_and(|written| written.remedy == Remedy::Service) {
        return Some(Obstacle::ReasonAsksForService);
    }
    if node.busy {
        return Some(Obstacle::Jobs);
    }
    if node.rebooting {
        return Some(Obstacle::RebootPending);
    }
    if circumstances.just_booted {
        return Some(Obstacle::JustBooted);
    }
    None
}
