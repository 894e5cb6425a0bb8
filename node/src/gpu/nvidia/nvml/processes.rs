//! The processes on a GPU, and how busy each keeps it.

use std::collections::BTreeMap;

use gpuvet_model::goodput::GpuProcess;
use gpuvet_os::clock;
use nvml_wrapper::Device;

/// Reads one GPU's processes. The driver keeps a buffer of samples, of which it gives the new ones.
pub struct ProcessReader {
    /// The driver's stamp on the newest sample that has been read, in microseconds of Unix time.
    last_seen: u64,
}

impl ProcessReader {
    /// A reader that passes over what the driver has sampled until now.
    pub fn new() -> Self {
        Self {
            last_seen: clock::wall().0 * 1000,
        }
    }

    /// `None` if the driver does not list them.
    pub fn read(&mut self, device: &Device) -> Option<Vec<GpuProcess>> {
        let running = device.running_compute_processes().ok()?;
        let mut percents: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for process in running {
            percents.entry(process.pid).or_default();
        }

        // It samples only the processes that were busy, and fails if it has no new sample.
        let samples = device.process_utilization_stats(self.last_seen);
        let samples = samples.unwrap_or_default();
        let mut has_figures = false;
        // Some drivers fill the rest of the buffer with zeros or garbage.
        for sample in samples.iter().filter(|it| it.pid > 0 && it.sm_util <= 100) {
            has_figures = true;
            self.last_seen = self.last_seen.max(sample.timestamp);
            percents.entry(sample.pid).or_default().push(sample.sm_util);
        }

        let processes = percents.into_iter().map(|(pid, percents)| GpuProcess {
            pid,
            busy_percent: has_figures.then(|| mean(&percents)),
            ..GpuProcess::default()
        });
        Some(processes.collect())
    }
}

/// The processes on a MIG instance, which have no figures. `None` if the driver does not list them.
pub fn list(instance: &Device) -> Option<Vec<GpuProcess>> {
    let running = instance.running_compute_processes().ok()?;
    let processes = running.into_iter().map(|process| GpuProcess {
        pid: process.pid,
        ..GpuProcess::default()
    });
    Some(processes.collect())
}

fn mean(percents: &[u32]) -> u32 {
    percents.iter().sum::<u32>() / percents.len().max(1) as u32
}
