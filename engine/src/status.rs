//! Makes the node's [`Status`], for the hub and the metrics. It changes nothing, and runs no site
//! check.

use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use gpuvet_model::config::Mode;
use gpuvet_model::goodput::{self, Meter};
use gpuvet_model::health::repair::RepairStatus;
use gpuvet_model::messages::{GpuStatus, HostStatus, HubMessage, JobStatus, Status};
use gpuvet_model::readings::Reading;
use gpuvet_model::readings::gpu::{Devices, Driver};
use gpuvet_model::readings::host::Firmware;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::time::Monotonic;
use gpuvet_node::store::database;

use crate::give_back::watched;
use crate::job::gpu_use;
use crate::pass::{Scope, host_readings, inspect};
use crate::{Context, outbox, timings};

/// The last [`SlowReadings`], after the time at which they were read.
const SLOW_READINGS: &str = "slow-readings.json";
/// Twice the time between the watcher's saves of a job's totals.
const OLDEST_TOTALS: Duration = Duration::from_secs(30);

/// What only the vendors' tools can tell.
type SlowReadings = (Firmware, HostStatus);

/// Reads how the node stands now.
pub fn read(context: &Context) -> Result<Status> {
    let now = context.now();
    let (inspection, slow) = thread::scope(|threads| {
        let slow = threads.spawn(|| slow_readings(context));
        (inspect(context, Scope::Sensors), slow.join())
    });
    let inspection = inspection?;
    let (firmware, of_tools) = slow.unwrap_or_else(|_| Ok(SlowReadings::default()))?;

    let devices = match inspection.probe.map(|probe| probe.driver) {
        Some(Driver::Ready(devices)) => devices,
        _ => Devices::default(),
    };
    let sysfs = inspection.host.sysfs.and_then(Reading::into_value);
    let since_checked = inspection.checked.map(|at| now.monotonic.since(at));
    Ok(Status {
        at: now.wall,
        boot: context.boot.clone(),
        checked: since_checked.map(|since| now.wall.minus(since)),
        observing: inspection.health.mode(&context.config) == Mode::Observe,
        pause: inspection.health.pause().cloned(),
        withheld: inspection.health.drain.state().withheld().is_some(),
        would_drain: inspection.health.would_drain().cloned(),
        repair: Some(RepairStatus::of(&inspection.health, &context.config)),
        findings: inspection.health.findings(),
        driver: devices.driver_version,
        firmware,
        gpus: devices.gpus.iter().map(GpuStatus::from).collect(),
        host: of_tools.with_sysfs(sysfs.unwrap_or_default()),
        // A state that cannot be read is among the findings.
        jobs: running_jobs(context).unwrap_or_default(),
    })
}

/// Queues a status for the hub.
pub fn post(context: &Context, status: Status) -> Result<()> {
    outbox::queue(context, &[HubMessage::Status(status)])
}

/// The tools are run only once in `tools.every`.
fn slow_readings(context: &Context) -> io::Result<SlowReadings> {
    let now = context.now().monotonic;
    if let Some((at, readings)) = kept_slow_readings(context)
        && at <= now
        && now.since(at) < context.config.tools.every
    {
        return Ok(readings);
    }
    if !context.can_write_runtime() {
        let private = tempfile::tempdir()?;
        return Ok(host_readings::slow_status(context, private.path()));
    }
    let readings = host_readings::slow_status(context, &context.config.paths.runtime);
    // Without this file, the next status runs the tools again.
    let _ = fs::write(
        context.runtime(SLOW_READINGS),
        serde_json::to_vec(&(now, &readings))?,
    );
    Ok(readings)
}

fn kept_slow_readings(context: &Context) -> Option<(Monotonic, SlowReadings)> {
    let json = fs::read_to_string(context.runtime(SLOW_READINGS)).ok()?;
    serde_json::from_str(&json).ok()
}

fn running_jobs(context: &Context) -> database::Result<Vec<JobStatus>> {
    let Some(store) = context.read_only_store()? else {
        return Ok(Vec::new());
    };
    let mut running = Vec::new();
    for (key, job) in store.jobs()? {
        if job.is_running(&context.boot) {
            let meter = store.meter(key)?;
            let so_far = goodput::so_far(&meter.record(&job, context.node()), &context.config);
            let mut status = JobStatus::new(&job, &meter, &so_far);
            status.timings = timings::state::status(context, &job).map(Box::new);
            add_unused_gpus(context, &mut status, &job, &meter);
            running.push(status);
        }
    }
    Ok(running)
}

fn add_unused_gpus(context: &Context, status: &mut JobStatus, job: &Job, meter: &Meter) {
    let Some(mut gpu_use) = gpu_use::recent(context, job, meter, OLDEST_TOTALS) else {
        return;
    };
    if gpu_use.all_unused_s().is_some() {
        let watched = watched::load(context).into_iter().find(|it| it.is(job));
        let warning = watched.and_then(|it| it.history.warning);
        status.give_back = warning.and_then(|it| it.deadline(&gpu_use, &context.now()));
    }
    if status.give_back.is_none() {
        gpu_use.forget_short_rests(&context.config.goodput);
    }
    status.gpu_use = Some(gpu_use);
}
