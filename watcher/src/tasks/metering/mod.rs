//! Meters the jobs on this node, and moves those that have ended to the outbox.

mod sampler;
mod shares;
mod wanted_gpus;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::background::report;
use gpuvet_engine::{Context, job};
use gpuvet_model::goodput::{Holding, Interval, Owner, Sample};
use gpuvet_model::readings::gpu::Milliwatts;
use gpuvet_model::readings::job::EndStage;
use gpuvet_os::clock;
use gpuvet_os::task::{Next, Task};

use crate::channels::{Channels, MeteringMessage};
use crate::checkpoint_path;
use crate::job_table::{Entry, JobTable};
use sampler::SamplerSupervisor;
use shares::ShareLookup;
use wanted_gpus::GpuIndices;

/// At most this much of a job is not seen if the watcher or the node dies.
const SAVE_EVERY: Duration = Duration::from_secs(15);
/// A young job's totals are saved sooner, so that at most one part in this many is not seen.
const SAVES_PER_AGE: u32 = 4;
const SAVE_CHECKPOINT_AFTER: Duration = Duration::from_secs(2);
/// How long an ended job waits for the sample that covers its last moment.
const WAIT_FOR_LAST_SAMPLE: Duration = Duration::from_secs(3);
/// A record waits this many times `probe.timeout` for a slow driver's answer to its epilog.
const TIMEOUTS_FOR_A_SLOW_DRIVER: u32 = 5;
const RETRY_STORE: Duration = Duration::from_secs(5);
/// A little over the time between samples, so that it passes only when none comes.
const TICK: Duration = Duration::from_millis(1100);
/// A job is waiting for a new sampler, which cannot start until the old one has ended.
const QUICK_TICK: Duration = Duration::from_millis(50);

/// The task that adds each sample to the jobs' meters.
pub struct Metering<'a> {
    context: &'a Context,
    channels: &'a Channels,
    job_table: &'a JobTable,
    sampler: SamplerSupervisor<'a>,
    indices: GpuIndices,
    shares: ShareLookup,
    previous_sample: Option<Sample>,
    last_save: Instant,
    /// After an error, the store is left alone until then.
    store_not_before: Instant,
}

impl<'a> Metering<'a> {
    /// A task that begins with the jobs that are in the store.
    pub fn new(
        context: &'static Context,
        channels: &'a Channels,
        job_table: &'static JobTable,
    ) -> Self {
        channels.metering.send(MeteringMessage::JobsChanged);
        Self {
            context,
            channels,
            job_table,
            sampler: SamplerSupervisor::new(
                Box::new(|gpus, on_sample| context.gpu_driver().sample(gpus, on_sample)),
                context.config.probe.silent_after,
                channels.metering.clone(),
            ),
            indices: GpuIndices::default(),
            shares: ShareLookup::new(context, job_table),
            previous_sample: None,
            last_save: Instant::now(),
            store_not_before: Instant::now(),
        }
    }

    fn reload_jobs(&mut self) {
        report(self.job_table.reload(self.context));
        report(self.apply_late_answer());
        let entries = self.job_table.lock();
        let jobs = entries.values().map(|entry| &entry.job);
        self.indices.refresh(self.context, jobs);
        self.channels.checkpoint_poller.wake();
        self.sampler.sample_now();
    }

    fn apply_late_answer(&self) -> Result<()> {
        let is_awaited = (self.job_table.lock().values()).any(|entry| entry.job.awaits_driver());
        if is_awaited && job::apply_late_answer(self.context)? {
            self.job_table.reload(self.context)?;
            self.channels.node_changed();
        }
        Ok(())
    }

    fn count(&mut self, mut sample: Sample) {
        let context = self.context;
        let on_gpus = sample.gpus.iter_mut().flat_map(|gpu| &mut gpu.processes);
        for process in on_gpus.flatten() {
            if process.owner == Owner::Unknown
                && let Some(job) = context.job_of_process(process.pid)
            {
                process.owner = Owner::Job(job);
            }
        }
        let expected = context.config.expected(context.node(), "");
        let site_limit = expected.power_limit_w;
        let site_limit = site_limit.map(|watts| Milliwatts(u32::from(watts) * 1000));
        let interval = Interval::ending_with(&sample, self.previous_sample.as_ref(), site_limit);
        let stall_after = context.config.goodput.stall_after;

        let mut entries = self.job_table.lock();
        let holdings: Vec<Holding> = entries
            .values()
            .filter(|entry| entry.is_of_this_boot(context))
            .flat_map(|entry| entry.meter.holdings(&entry.job, &interval))
            .collect();
        for entry in entries.values_mut() {
            if entry.is_of_this_boot(context) {
                entry
                    .meter
                    .count(&entry.job, &interval, stall_after, &holdings);
            }
        }
        self.previous_sample = Some(sample);
    }

    fn has_been_over_for(&self, entry: &Entry, time: Duration) -> bool {
        if !entry.is_of_this_boot(self.context) {
            return true;
        }
        let Some(end) = &entry.job.end else {
            return false;
        };
        clock::monotonic().since(end.at.monotonic) > time
    }

    fn needs_samples(&self, entry: &Entry) -> bool {
        !entry.meter.is_complete(&entry.job) && !self.has_been_over_for(entry, WAIT_FOR_LAST_SAMPLE)
    }

    /// A record waits for the last sample, the epilog's check and a last reading of the checkpoint
    /// path, but for none of them for ever.
    fn is_ready_for_record(&self, entry: &Entry) -> bool {
        let may_wait = |limit| !self.has_been_over_for(entry, limit + WAIT_FOR_LAST_SAMPLE);

        let timeout = self.context.config.probe.timeout;
        let waits_for_epilog = match &entry.job.end {
            Some(end) if end.awaits_driver => may_wait(timeout * TIMEOUTS_FOR_A_SLOW_DRIVER),
            Some(end) => end.stage == EndStage::Checking && may_wait(timeout),
            None => false,
        };

        let path_is_unread = checkpoint_path::time_until_due(self.context, entry).is_some();
        let waits_for_path = path_is_unread && may_wait(job::checkpoints::TIMEOUT * 2);

        !self.needs_samples(entry) && !waits_for_epilog && !waits_for_path
    }

    fn store_progress(&mut self) -> Result<()> {
        self.retire_ended_jobs()?;
        if self.save_is_due() {
            self.save()?;
        }
        Ok(())
    }

    fn retire_ended_jobs(&self) -> Result<()> {
        let context = self.context;
        let mut entries = self.job_table.lock();
        while let Some((&key, entry)) = entries
            .iter()
            .find(|(_, entry)| self.is_ready_for_record(entry))
        {
            let record = entry.meter.record(&entry.job, context.node());
            context.store(|store| store.retire_job(key, &record, context.now().wall))?;
            entries.remove(&key);
            self.channels.record_sender.wake();
        }
        Ok(())
    }

    fn save_is_due(&self) -> bool {
        let entries = self.job_table.lock();
        let mut intervals = entries.values().map(save_interval);
        intervals.any(|interval| self.last_save.elapsed() >= interval)
    }

    fn save(&mut self) -> Result<()> {
        self.last_save = Instant::now();
        let mut entries = self.job_table.lock();
        for entry in entries.values_mut() {
            entry.has_unsaved_checkpoint = false;
        }
        let meters = entries.iter().map(|(&key, entry)| (key, &entry.meter));
        self.context
            .store(|store| store.save_meters(meters.clone()))
    }

    fn stop(&mut self) {
        report(self.save());
        self.sampler.stop();
        let has_stopped = &self.channels.metering_has_stopped;
        has_stopped.store(true, Ordering::Release);
    }
}

fn save_interval(entry: &Entry) -> Duration {
    let longest = if entry.has_unsaved_checkpoint {
        SAVE_CHECKPOINT_AFTER
    } else {
        SAVE_EVERY
    };
    let age = clock::monotonic().since(entry.job.started.monotonic);
    longest.min(age / SAVES_PER_AGE)
}

impl Task for Metering<'_> {
    fn step(&mut self) -> Result<Next> {
        for message in self.channels.metering.take() {
            match message {
                MeteringMessage::JobsChanged => self.reload_jobs(),
                MeteringMessage::Sample(sample) => {
                    self.sampler.note_sample();
                    self.count(sample);
                }
                MeteringMessage::Stop => {
                    self.stop();
                    return Ok(Next::Stop);
                }
            }
        }

        if Instant::now() >= self.store_not_before {
            let stored = self.store_progress();
            if stored.is_err() {
                self.store_not_before = Instant::now() + RETRY_STORE;
            }
            // The sampler must be looked after even while the store fails.
            report(stored);
        }

        let entries = self.job_table.lock();
        let has_jobs = !entries.is_empty();
        let sampled = entries.values().filter(|entry| self.needs_samples(entry));
        let mut wanted = self.indices.wanted_by(sampled.map(|entry| &entry.job));
        let may_share = entries.values().any(|entry| entry.job.may_share_a_gpu());
        drop(entries);
        wanted.take_if(|_| self.context.gpu_driver().is_detached());
        self.sampler.supervise(wanted.as_ref(), Instant::now());
        if may_share {
            self.sampler.list_processes();
            self.shares.ask_where_due();
        }

        if wanted.is_some() && self.sampler.is_stopping() {
            Ok(Next::After(QUICK_TICK))
        } else if has_jobs || self.sampler.is_alive() {
            Ok(Next::After(TICK))
        } else {
            Ok(Next::WhenWoken)
        }
    }
}
