//! What one GPU did in each of the last few seconds, which the watcher keeps for a live view.

use serde::{Deserialize, Serialize};

use super::Rate;
use crate::named;
use crate::readings::gpu::ClockReasons;

/// With one tick a second, this many cover over half a minute.
const MOST_TICKS: usize = 32;
/// Other jobs' starts and ends bring extra samples, which must not push the older ones out.
const LEAST_SECONDS_APART: f64 = 0.75;

named! {
    /// What holds a GPU's clock below its usual one.
    Slowdown {
        /// It is too hot.
        Thermal = "thermal",
        /// The power brake, or another slowdown by the hardware.
        PowerBrake = "power_brake",
        /// A power limit below the usual one.
        PowerCap = "power_cap",
    }
}

/// One of a job's GPUs, as the watcher has seen it lately. It is never stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentGpu {
    /// Its number on the node. `None` if it has not been sampled.
    pub index: Option<u32>,
    /// Its PCI device id.
    pub model: u16,
    /// Oldest first.
    pub ticks: Vec<Tick>,
    /// `None` where that is not known to be the job's own.
    pub memory_used_mib: Option<u64>,
    /// The job's part of the power that it draws.
    pub watts: Option<u32>,
    /// Whether it has ever done work for the job.
    pub has_worked: bool,
    /// For how many seconds it has looked hung, if it does now.
    pub quiet_s: Option<u32>,
    /// Whether that has lasted for `goodput.stall_after`.
    pub is_stalled: bool,
    /// Whether all of the job's tasks on the node stand still.
    pub is_stopped: bool,
}

/// One sample in which a GPU's utilisation was read.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    /// In seconds since the job began on the node.
    pub at: f64,
    /// The percentage of the time in which a kernel ran.
    pub busy: u8,
    /// The percentage of the time that throttling cost.
    pub throttled: u8,
    /// The cause of that.
    pub slowdown: Option<Slowdown>,
    /// The clock of its SMs.
    pub mhz: Option<u32>,
    /// Its power limit may explain that clock.
    pub may_be_capped: bool,
    /// Its kernel did nothing but wait.
    pub is_quiet: bool,
}

impl RecentGpu {
    /// Adds the sample that ended `at` seconds into the job.
    pub(super) fn add(&mut self, at: f64, rate: &Rate) {
        self.model = rate.sample.pci_device_id;
        self.memory_used_mib = rate.sample.memory_used_mib;
        self.watts = rate.watts();

        let is_due = (self.ticks.last()).is_none_or(|last| at - last.at >= LEAST_SECONDS_APART);
        if !is_due || rate.usage.observed == 0.0 {
            return;
        }
        if self.ticks.len() == MOST_TICKS {
            self.ticks.remove(0);
        }
        let reasons = rate.sample.clock_reasons;
        self.ticks.push(Tick {
            at,
            busy: percent(rate.usage.busy()),
            throttled: percent(rate.usage.throttled),
            slowdown: slowdown(rate),
            mhz: rate.sample.sm_clock.map(|clock| clock.0),
            may_be_capped: reasons.is_none_or(|it| it.has(ClockReasons::SOFTWARE_POWER_CAP)),
            is_quiet: rate.is_quiet(),
        });
    }
}

fn percent(share: f64) -> u8 {
    (share * 100.0).round() as u8
}

fn slowdown(rate: &Rate) -> Option<Slowdown> {
    if rate.detail.thermal > 0.0 {
        Some(Slowdown::Thermal)
    } else if rate.detail.braked > 0.0 {
        Some(Slowdown::PowerBrake)
    } else if rate.detail.capped > 0.0 {
        Some(Slowdown::PowerCap)
    } else {
        None
    }
}
