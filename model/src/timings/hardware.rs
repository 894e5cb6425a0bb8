//! How a node's GPUs and ports were while a job's collectives ran.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::Finding;
use crate::readings::gpu::{ClockReasons, Gpu};
use crate::readings::host::Port;
use crate::types::time::Monotonic;

/// Ports' counts go back between once and twice this far, so that old trouble explains nothing.
const COUNTS_GO_BACK: Duration = Duration::from_mins(10);

/// What may explain why one of a node's ranks is late.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// Each of the job's GPUs, as it was when it last had a process.
    pub gpus: Vec<GpuCondition>,
    /// What each port has counted lately. `None` until the ports have been read twice.
    pub ports: Option<Vec<PortCounts>>,
    /// The time over which they counted.
    pub ports_seconds: f64,
}

impl Hardware {
    /// Replaces what was known of this GPU.
    pub fn enter_gpu(&mut self, gpu: GpuCondition) {
        self.gpus.retain(|known| known.index != gpu.index);
        self.gpus.push(gpu);
    }
}

/// One GPU of the job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuCondition {
    /// The number that `nvidia-smi` gives it.
    pub index: u32,
    /// Its model, since only the clocks of one model can be compared.
    pub model: String,
    /// Its SM clock. `None` if that could not be read, or was lowered for lack of work.
    pub sm_mhz: Option<u32>,
    /// What lowered its clocks, other than its power limit.
    pub slowdown: Option<String>,
    /// The cause of a fault that is open on it.
    pub fault: Option<String>,
}

impl GpuCondition {
    /// The condition of a GPU on a node that has these `findings`.
    pub fn of(gpu: &Gpu, findings: &[Finding]) -> Self {
        let reasons = gpu.clock_reasons.value();
        let is_idle = reasons.is_some_and(|reasons| reasons.has(ClockReasons::IDLE));
        let fault = findings
            .iter()
            .find(|finding| finding.gpu_uuid() == Some(&gpu.id.uuid) && finding.severity.drains());
        Self {
            index: gpu.id.index,
            model: gpu.name.clone(),
            sm_mhz: gpu.sm_clock.value().map(|mhz| mhz.0).filter(|_| !is_idle),
            slowdown: reasons.and_then(slowdown).map(String::from),
            fault: fault.map(|finding| finding.cause.to_string()),
        }
    }
}

fn slowdown(reasons: ClockReasons) -> Option<&'static str> {
    if reasons.thermal() {
        Some("heat")
    } else if reasons.power_brake() {
        Some("a power brake")
    } else {
        reasons.hardware_alone().then_some("a hardware slowdown")
    }
}

/// One port's state and counters. A counter is `None` where the port has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PortCounts {
    /// Its state, and its counts of flaps and errors.
    pub port: Port,
    /// The ticks in which it had data to send, and the other end had no room for that.
    pub transmit_waits: Option<u64>,
}

impl PortCounts {
    /// A counter that has been reset in between is unknown.
    fn since(&self, earlier: &Self) -> Self {
        let rise = |now: Option<u64>, then: Option<u64>| now?.checked_sub(then?);
        Self {
            port: Port {
                times_down: rise(self.port.times_down, earlier.port.times_down),
                symbol_errors: rise(self.port.symbol_errors, earlier.port.symbol_errors),
                retries: rise(self.port.retries, earlier.port.retries),
                ..self.port.clone()
            },
            transmit_waits: rise(self.transmit_waits, earlier.transmit_waits),
        }
    }
}

/// One or two earlier readings of the ports, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PortHistory(Vec<(Monotonic, Vec<PortCounts>)>);

impl PortHistory {
    /// Takes in a reading, and gives `hardware` what the ports have counted since the oldest.
    pub fn enter(&mut self, now: Monotonic, ports: Vec<PortCounts>, hardware: &mut Hardware) {
        if let Some((then, earlier)) = self.0.first() {
            let unknown = PortCounts::default();
            let mut counts = Vec::new();
            for now in &ports {
                let before = earlier.iter().find(|then| then.port.name == now.port.name);
                counts.push(now.since(before.unwrap_or(&unknown)));
            }
            hardware.ports = Some(counts);
            hardware.ports_seconds = now.since(*then).as_secs_f64();
        }

        let newest = self.0.last();
        if newest.is_none_or(|(then, _)| now.since(*then) >= COUNTS_GO_BACK) {
            self.0.push((now, ports));
        }
        if self.0.len() > 2 {
            self.0.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_count_only_what_happened_lately_and_during_the_job() {
        let mut history = PortHistory::default();
        let mut hardware = Hardware::default();
        let mut flaps_at = |minute: u64, total| {
            let mut counts = PortCounts::default();
            counts.port.times_down = Some(total);
            history.enter(Monotonic(minute * 60_000_000), vec![counts], &mut hardware);
            hardware.ports.as_ref()?[0].port.times_down
        };
        assert_eq!(flaps_at(0, 50), None);
        assert_eq!(flaps_at(1, 52), Some(2));
        assert_eq!(flaps_at(10, 52), Some(2));
        assert_eq!(flaps_at(20, 52), Some(2));
        assert_eq!(flaps_at(21, 52), Some(0));
        assert_eq!(flaps_at(22, 0), None);
    }
}
