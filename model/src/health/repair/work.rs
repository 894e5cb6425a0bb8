//! What the repairer does next.

use std::fmt;

use super::ladder::MOST_REBOOTS;
use crate::config::{Config, Mode, Permit};
use crate::health::ledger::Fault;
use crate::health::node_health::NodeHealth;
use crate::types::id::GpuRef;
use crate::types::severity::Remedy;

/// What the node's faults call for, as far as the site allows it.
#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    /// Nothing, until the node's health changes.
    Nothing,
    /// See the end of a reset that an earlier watcher began.
    AwaitReset,
    /// Run the return gate's load test, once the node is empty.
    LoadTest,
    /// See whether CUDA starts. If it does not, the node drains although the budget is spent.
    TryCuda,
    /// Make a repair, once the node is empty and it has no [`Obstacle`](super::Obstacle).
    Repair(Repair),
    /// Say why gpuvet makes no repair.
    LeaveToAdmin(NoRepair),
}

impl Work {
    /// Whether to look again after a pause, even if the node's health does not change.
    pub fn needs_another_step(&self) -> bool {
        match self {
            Self::AwaitReset | Self::LoadTest | Self::TryCuda | Self::Repair(_) => true,
            Self::Nothing | Self::LeaveToAdmin(_) => false,
        }
    }
}

/// A repair that gpuvet can make.
#[derive(Debug, Clone, PartialEq)]
pub enum Repair {
    /// Reset this GPU, which has a UUID. GPUs are reset one at a time, so that the node's state is
    /// read afresh before each.
    Reset(GpuRef),
    /// Ask the scheduler to reboot the node.
    Reboot,
}

/// Why a fault that needs a repair is left to an admin.
#[derive(Debug, Clone, PartialEq)]
pub enum NoRepair {
    /// The fault with this headline needs service.
    NeedsService(String),
    /// The fault with this headline has outlasted a reboot.
    RebootDidNotHelp(String),
    /// It needs a reboot, which the site does not allow.
    RebootNotPermitted,
    /// The node has lost its state since the drain, and with it the list of what has been tried.
    StateIsNewerThanDrain,
    /// The node has lost its state in a recent repair, and with it the count of its reboots.
    RebootsAreUncounted,
    /// The node has been rebooted for faults too often.
    TooManyReboots,
}

impl fmt::Display for NoRepair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsService(fault) => write!(
                f,
                "{fault} needs service, which a reset or reboot would only hide"
            ),
            Self::RebootDidNotHelp(fault) => write!(f, "a reboot has not mended {fault}"),
            Self::RebootNotPermitted => {
                f.write_str("it needs a reboot, and policy.actions lacks \"reboot\"")
            }
            Self::StateIsNewerThanDrain => f.write_str(
                "the state is newer than the drain, so a reboot may have been tried already",
            ),
            Self::RebootsAreUncounted => f.write_str(
                "it keeps no state across a reboot, and has had one for a fault within \
                 repair.remember_for",
            ),
            Self::TooManyReboots => write!(
                f,
                "it has had {MOST_REBOOTS} reboots for faults within repair.remember_for"
            ),
        }
    }
}

/// Decides the repairer's next work. A load test goes before a repair, which it may make needless.
pub fn next_work(health: &NodeHealth, config: &Config) -> Work {
    if health.is_resetting() {
        return Work::AwaitReset;
    }
    if health.test_is_due(config) {
        return Work::LoadTest;
    }
    if health.mode(config) == Mode::Enforce && health.awaits_cuda() {
        return Work::TryCuda;
    }
    next_repair(health, config)
}

pub(super) fn next_repair(health: &NodeHealth, config: &Config) -> Work {
    let may_repair = health.mode(config) == Mode::Enforce && config.repairs();
    if !may_repair || !health.drain.state().is_drained() {
        return Work::Nothing;
    }
    // A reset shows in counters that fall, so they must have been read since the fault.
    if health.ledger.awaits_probe() || health.awaits_probe_after_pause() {
        return Work::Nothing;
    }
    let faults: Vec<&Fault> = health.ledger.draining().filter(needs_repair).collect();
    if faults.is_empty() {
        return Work::Nothing;
    }

    if let Some(why) = beyond_repair(health, &faults) {
        return Work::LeaveToAdmin(why);
    }
    if config.permits(Permit::Reset)
        && let Some(gpu) = first_gpu_to_reset(&faults)
    {
        return Work::Repair(Repair::Reset(gpu.clone()));
    }
    if let Some(why) = objection_to_reboot(health, config) {
        return Work::LeaveToAdmin(why);
    }
    // It is asked for once, so that an admin who cancels it is not overruled.
    if health.has_asked_for_reboot() {
        return Work::Nothing;
    }
    Work::Repair(Repair::Reboot)
}

fn needs_repair(fault: &&Fault) -> bool {
    fault.remedy() != Remedy::None && !fault.is_repaired()
}

fn beyond_repair(health: &NodeHealth, faults: &[&Fault]) -> Option<NoRepair> {
    for fault in faults {
        if fault.remedy() == Remedy::Service {
            return Some(NoRepair::NeedsService(fault.finding.headline()));
        }
    }
    for fault in faults {
        if let Some((Remedy::Service, _)) = health.ladder.next_rung(fault) {
            return Some(NoRepair::RebootDidNotHelp(fault.finding.headline()));
        }
    }
    None
}

/// Returns `None` unless resets would mend every one of the faults.
fn first_gpu_to_reset<'a>(faults: &[&'a Fault]) -> Option<&'a GpuRef> {
    let resets_will_do = faults
        .iter()
        .all(|fault| fault.remedy() == Remedy::Reset && fault.finding.gpu_uuid().is_some());
    if !resets_will_do {
        return None;
    }
    let gpus = faults.iter().filter_map(|fault| fault.finding.gpu.as_ref());
    gpus.min_by_key(|gpu| &gpu.uuid)
}

fn objection_to_reboot(health: &NodeHealth, config: &Config) -> Option<NoRepair> {
    if !config.permits(Permit::Reboot) {
        return Some(NoRepair::RebootNotPermitted);
    }
    if !health.drain.predates_drain {
        return Some(NoRepair::StateIsNewerThanDrain);
    }
    if health.drain.lost_repairs_at.is_some() {
        return Some(NoRepair::RebootsAreUncounted);
    }
    if health.ladder.has_had_most_reboots() {
        return Some(NoRepair::TooManyReboots);
    }
    None
}
