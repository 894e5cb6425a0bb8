//! Writes the figures so far on running pods: on each in turn, and at once after a fault.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_kube::Kubernetes;
use gpuvet_kube::nodes::condition::HEARTBEAT;
use gpuvet_kube::pods::PodEntry;
use gpuvet_kube::pods::attempts::PodAttempt;
use gpuvet_kube::pods::report::Reporter;
use gpuvet_model::goodput::{self, Attempt, MergeSettings};
use gpuvet_model::readings::job::{Job, JobFault};
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::JobKey;
use gpuvet_os::task::{Next, Task};
use gpuvet_scheduler::Error;

use crate::heartbeat_turn::HeartbeatTurn;
use crate::outage::Outage;

const TICK: Duration = Duration::from_secs(2);

/// The task that shows how a pod is doing before it ends.
pub struct PodProgress {
    context: &'static Context,
    kubernetes: &'static Kubernetes,
    turn: &'static HeartbeatTurn,
    shown: BTreeMap<JobId, Shown>,
    last_turn: Instant,
    outage: Outage,
}

/// What a pod was last given, or when it was found.
struct Shown {
    at: Instant,
    fault: Option<JobFault>,
}

impl PodProgress {
    /// A task that has written nothing yet.
    pub fn new(
        context: &'static Context,
        kubernetes: &'static Kubernetes,
        turn: &'static HeartbeatTurn,
    ) -> Self {
        Self {
            context,
            kubernetes,
            turn,
            shown: BTreeMap::new(),
            last_turn: Instant::now(),
            outage: Outage::default(),
        }
    }

    fn write_what_is_due(&mut self, running: &[&PodEntry]) -> Result<()> {
        self.shown
            .retain(|job, _| running.iter().any(|entry| entry.job == *job));
        let in_turn = self.pod_in_turn();
        if running.is_empty() {
            return Ok(());
        }
        for (key, job) in self.context.store(|store| store.jobs())? {
            let Some(entry) = running.iter().find(|entry| entry.job == job.id) else {
                continue;
            };
            let (at, fault) = (Instant::now(), job.fault.clone());
            let shown = self
                .shown
                .entry(job.id)
                .or_insert(Shown { at, fault: None });
            if shown.fault != fault || in_turn == Some(job.id) {
                match self.write(entry, key, &job) {
                    // An admission policy may refuse one pod, which must not hold up the others.
                    Err(error) if is_refusal(&error) => _ = self.outage.record(error),
                    written => written?,
                }
                self.shown.insert(job.id, Shown { at, fault });
            }
        }
        Ok(())
    }

    /// The pod that has waited longest, if the node may write now.
    fn pod_in_turn(&mut self) -> Option<JobId> {
        let every = self.context.config.kubernetes.progress_every;
        let oldest = self.shown.iter().min_by_key(|(_, shown)| shown.at);
        let due = oldest.filter(|(_, shown)| {
            !every.is_zero() && shown.at.max(self.last_turn).elapsed() >= every
        });
        // A site that asks for more than every other heartbeat's turn has chosen more writes.
        if every >= HEARTBEAT * 2 && !self.turn.take(due.is_some()) {
            return None;
        }
        let (&job, _) = due?;
        self.last_turn = Instant::now();
        Some(job)
    }

    fn write(&self, entry: &PodEntry, key: JobKey, job: &Job) -> Result<()> {
        let context = self.context;
        let meter = context.store(|store| store.meter(key))?;
        let record = meter.record(job, context.node());
        let row = Attempt {
            end: Some(record.ended),
            ..entry.row(context.node())
        };
        let settings = MergeSettings::new(&context.config, &row, &[]);
        let so_far = PodAttempt {
            end: record.ended,
            goodput: goodput::merge(&row, &[&record], settings).to_string(),
            ..entry.attempt()
        };
        let reporter = Reporter {
            api: self.kubernetes.api(),
            node: context.node(),
            entry,
            deadline: scheduler_deadline(),
        };
        Ok(reporter.annotate(&so_far).map_err(Error::from)?)
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Rejected(_)))
}

impl Task for PodProgress {
    fn step(&mut self) -> Result<Next> {
        let pods = self.kubernetes.pods().read();
        let named = pods.running().filter(|entry| entry.identity.is_some());
        Ok(Next::After(
            match self.write_what_is_due(&Vec::from_iter(named)) {
                Ok(()) => TICK,
                Err(error) => self.outage.record(error),
            },
        ))
    }
}
