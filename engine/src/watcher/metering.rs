//! Meters the jobs on this node, and moves those that have ended to the outbox.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_model::goodput::{Interval, Meter, Sample};
use gpuvet_model::job::{EndStage, Job};
use gpuvet_model::reading::Milliwatts;
use gpuvet_node::store::JobKey;
use gpuvet_node::{host, wait};

use super::sampler::Sampler;
use super::{Bell, report};
use crate::Context;

/// At most this much of a job is not seen if the watcher or the node dies.
const SAVE_EVERY: Duration = Duration::from_secs(15);
/// How long an ended job waits for the sample that covers its last moment.
const LAST_SAMPLE: Duration = Duration::from_secs(3);
const RETRY_STORE: Duration = Duration::from_secs(5);

pub enum Event {
    JobsChanged,
    Sample(Sample),
    Stop(Sender<()>),
}

struct Metering<'a> {
    context: &'a Context,
    jobs: BTreeMap<JobKey, (Job, Meter)>,
    previous: Option<Sample>,
    saved: Instant,
}

pub fn run(context: &Context, events: &Receiver<Event>, samples: &Sender<Event>, courier: &Bell) {
    let mut metering = Metering { context, jobs: BTreeMap::new(), previous: None, saved: Instant::now() };
    let mut sampler = Sampler::new(context, samples.clone());
    let mut store_usable_from = Instant::now();
    report(metering.reload());
    loop {
        if Instant::now() >= store_usable_from {
            let stored = metering.store_progress(courier);
            store_usable_from = Instant::now() + if stored.is_ok() { Duration::ZERO } else { RETRY_STORE };
            report(stored);
        }
        let wanted = metering.needs_samples();
        sampler.steer(wanted);
        let pause = match (wanted && sampler.is_stopping(), sampler.is_alive() || !metering.jobs.is_empty()) {
            (true, _) => Duration::from_millis(50),
            (_, true) => Duration::from_millis(1100),
            _ => Duration::MAX,
        };
        match events.recv_timeout(pause) {
            Ok(Event::JobsChanged) => {
                report(metering.reload());
                sampler.sample_now();
            }
            Ok(Event::Sample(sample)) => {
                sampler.heard();
                metering.count(sample);
            }
            Ok(Event::Stop(done)) => {
                report(metering.save());
                wait::until(Instant::now() + Duration::from_secs(2), || {
                    sampler.steer(false);
                    (!sampler.is_alive()).then_some(())
                });
                let _ = done.send(());
                return;
            }
            Err(_) => {}
        }
    }
}

impl Metering<'_> {
    fn reload(&mut self) -> Result<()> {
        self.jobs = self.context.store(|store| {
            let with_meter = |(key, job): (JobKey, Job)| {
                let known = self.jobs.get(&key).filter(|(known, _)| known.started == job.started);
                Ok((key, (job, known.map_or_else(|| store.meter(key), |(_, meter)| Ok(meter.clone()))?)))
            };
            store.jobs()?.into_iter().map(with_meter).collect()
        })?;
        Ok(())
    }

    fn count(&mut self, sample: Sample) {
        let usual_limit = self
            .context
            .config
            .expected(&self.context.site.node, "")
            .power_limit_w
            .map(|watts| Milliwatts(u32::from(watts) * 1000));
        let interval = Interval::ending_with(&sample, self.previous.as_ref(), usual_limit);
        for (job, meter) in self.jobs.values_mut().filter(|(job, _)| job.started.boot == self.context.boot) {
            meter.count(job, &interval);
        }
        self.previous = Some(sample);
    }

    /// How long ago the job ended, if it has.
    fn over_for(&self, job: &Job) -> Option<Duration> {
        if job.started.boot != self.context.boot {
            return Some(Duration::MAX);
        }
        job.end.as_ref().map(|end| host::monotonic().since(end.at.monotonic))
    }

    fn is_metered(&self, job: &Job, meter: &Meter) -> bool {
        meter.is_complete(job) || self.over_for(job) > Some(LAST_SAMPLE)
    }

    fn needs_samples(&self) -> bool {
        self.jobs.values().any(|(job, meter)| !self.is_metered(job, meter))
    }

    fn store_progress(&mut self, courier: &Bell) -> Result<()> {
        let epilog_limit = self.context.config.probe.timeout + LAST_SAMPLE;
        let finished = self.jobs.iter().filter(|(_, (job, meter))| {
            let epilog_runs = job.end.as_ref().is_some_and(|end| end.stage == EndStage::Checking);
            self.is_metered(job, meter) && (!epilog_runs || self.over_for(job) > Some(epilog_limit))
        });
        let records: Vec<_> =
            finished.map(|(&key, (job, meter))| (key, meter.record(job, &self.context.site.node))).collect();
        for (key, record) in records {
            self.context.store(|store| store.retire_job(key, &record, host::wall()))?;
            self.jobs.remove(&key);
            courier.ring();
        }
        if self.saved.elapsed() >= SAVE_EVERY && !self.jobs.is_empty() { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        self.saved = Instant::now();
        self.context.store(|store| store.save_meters(self.jobs.iter().map(|(&key, (_, meter))| (key, meter))))
    }
}
