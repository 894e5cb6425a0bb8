//! Notes where a job's processes run and how its GPUs and ports are. After the job, or between its
//! steps, none of that could be read any more.

use anyhow::Result;
use gpuvet_model::readings::Reading;
use gpuvet_model::readings::gpu::{Driver, Gpu};
use gpuvet_model::readings::host::Port;
use gpuvet_model::readings::job::Job;
use gpuvet_model::timings::{GpuCondition, PortCounts};
use gpuvet_node::host::sysfs;

use super::state;
use crate::pass::{self, Scope};
use crate::{Context, live};

/// Looks up the processes that have written the job's records.
pub fn place_processes(context: &Context, job: &Job) -> Result<()> {
    let view = live::node_view(context, job.id);
    state::update(context, job.id, |state| {
        state.tally.place(|pid| view.as_ref().ok()?.placement(pid));
        Ok(())
    })?;
    view.map(drop)
}

/// Reads the node once for all of `jobs`.
pub fn read(context: &Context, jobs: &[Job]) -> Result<()> {
    let began = context.now().monotonic;
    let inspection = pass::inspect(context, Scope::Sensors)?;
    let findings = inspection.health.findings();
    let gpus = match inspection.probe.map(|probe| probe.driver) {
        Some(Driver::Ready(devices)) => devices.gpus,
        _ => Vec::new(),
    };
    let sysfs = inspection.host.sysfs.and_then(Reading::into_value);
    let ports = sysfs.map(|sysfs| with_waits(context, sysfs.ports));

    for job in jobs {
        state::update(context, job.id, |state| {
            state.surveyed = Some(began);
            for gpu in gpus.iter().filter(|gpu| is_used_by(job, gpu)) {
                state.hardware.enter_gpu(GpuCondition::of(gpu, &findings));
            }
            if let Some(ports) = &ports {
                state.ports.enter(began, ports.clone(), &mut state.hardware);
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn is_used_by(job: &Job, gpu: &Gpu) -> bool {
    let is_unused = matches!(&gpu.processes, Reading::Value(all) if all.is_empty());
    job.holds(&gpu.id.uuid) && !is_unused
}

fn with_waits(context: &Context, ports: Vec<Port>) -> Vec<PortCounts> {
    let counts = |port: Port| PortCounts {
        transmit_waits: sysfs::transmit_waits(&context.config.paths.sysfs, &port.name),
        port,
    };
    ports.into_iter().map(counts).collect()
}
