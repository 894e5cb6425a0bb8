//! Tests a job's GPUs on this node, unless they have just been tested.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::Result;
use gpuvet_model::config::{Level, Mode};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::jobs::preflight::{self, GpuResult, Report, Schedule, TestOrder, TestedBefore};
use gpuvet_model::load_test::Outcome;
use gpuvet_model::messages::HistoryEvent;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::GpuUuid;
use gpuvet_model::types::time::{UnixTime, describe};
use gpuvet_os::child::{self, Run};
use tracing::warn;

use crate::background::report;
use crate::{Context, decisions, outbox, pause, programs, state};

/// With less time than this, no GPU is loaded.
const SHORTEST_TEST: Duration = Duration::from_secs(1);
/// A sample speaks for the second before it, so the job's first must not reach back to the load.
const ONE_SAMPLE: Duration = Duration::from_secs(1);
const OUT_OF_TIME: &str = "the test ran out of time";

/// Carries out an order, and gives up after the timeout. The error says why there are no outcomes.
pub type LoadTest<'a> = &'a dyn Fn(&Context, &TestOrder, Duration) -> Result<Vec<Outcome>, String>;

/// The real [`LoadTest`], which has `gpuvet preflight` do the work.
pub fn in_child(
    context: &Context,
    order: &TestOrder,
    timeout: Duration,
) -> Result<Vec<Outcome>, String> {
    let mut command = programs::gpuvet_command(&context.installation);
    // Slurm sets the first kind for the job, and its owner can set the second.
    for (name, _) in env::vars_os() {
        let bytes = name.as_encoded_bytes();
        if bytes.starts_with(b"CUDA_") || bytes.starts_with(b"SPANK_") {
            command.env_remove(name);
        }
    }
    let order = serde_json::to_string(order).map_err(|error| error.to_string())?;
    let finished = Run::new(timeout)
        .input(&order)
        .run(command.arg("preflight"));
    let output = child::succeeded(finished).map_err(|why| why.replace("gpuvet: ", ""))?;
    thread::sleep(ONE_SAMPLE);
    serde_json::from_str(&output).map_err(|error| error.to_string())
}

/// One job's test on this node.
pub(super) struct NodeTest<'a> {
    pub context: &'a Context,
    pub job: &'a Job,
    pub began: Instant,
    pub schedule: Schedule,
}

impl NodeTest<'_> {
    /// Enters what it finds in the node's health, for the next pass to act on.
    pub fn run(&self, health: &NodeHealth, load_test: LoadTest) -> Report {
        let context = self.context;
        let (gpus, left_out) = preflight::choose(self.job, self.shares().as_deref());
        let mut results = Vec::from_iter(left_out.map(|why| GpuResult::Unknown(why.into())));

        let earlier: Option<Vec<GpuResult>> =
            gpus.iter().map(|gpu| self.recall(gpu, health)).collect();
        let is_reused = earlier.is_some();
        if health.mode(&context.config) == Mode::Observe
            || (!is_reused
                && pause::mode_before_acting(context, &mut *context.scheduler()) == Mode::Observe)
        {
            return Report::unknown("gpuvet is paused or only observes there, so it loads no GPU");
        }
        results.extend(earlier.unwrap_or_else(|| self.load(gpus, load_test)));

        match results.into_iter().max() {
            None => Report::NoGpus,
            Some(GpuResult::Passed) if is_reused => Report::PassedBefore,
            Some(worst) => Report::Tested(worst),
        }
    }

    /// The prolog is not told whether a job has all of a GPU that can be shared.
    fn shares(&self) -> Option<Vec<f64>> {
        if !self.job.may_share_a_gpu() {
            return None;
        }
        let mut scheduler = self.context.scheduler();
        let deadline = self.began + self.schedule.load;
        let shares = scheduler.gpu_shares(self.job.id, self.context.node(), deadline);
        shares.ok()?
    }

    fn load(&self, gpus: Vec<GpuUuid>, load_test: LoadTest) -> Vec<GpuResult> {
        let context = self.context;
        let left_of = |span: Duration| span.saturating_sub(self.began.elapsed());
        let order = TestOrder {
            job: self.job.id,
            gpus,
            within: left_of(self.schedule.load),
        };
        if order.within < SHORTEST_TEST {
            self.warn_of_too_little_time();
            return vec![GpuResult::Unknown("no time was left for the test".into())];
        }

        let load_began = context.now().wall;
        let tested = load_test(context, &order, left_of(self.schedule.test));
        let is_out_of_time = left_of(self.schedule.load).is_zero();
        if let Ok(outcomes) = &tested {
            report(self.enter(outcomes, load_began));
        }

        let mut results = Vec::new();
        for gpu in &order.gpus {
            let mut result = match &tested {
                Ok(outcomes) => GpuResult::of(gpu, outcomes),
                Err(why) => GpuResult::Unknown(why.clone()),
            };
            let is_unknown = matches!(result, GpuResult::Unknown(_));
            if is_unknown && is_out_of_time {
                result = GpuResult::Unknown(OUT_OF_TIME.into());
            }
            // A test that could not begin costs the next job little, and may run for it.
            if !is_unknown || is_out_of_time {
                report(self.remember(gpu, &result));
            }
            results.push(result);
        }
        if results.contains(&GpuResult::Unknown(OUT_OF_TIME.into())) {
            self.warn_of_too_little_time();
        }
        results
    }

    fn warn_of_too_little_time(&self) {
        warn!(
            "job {}: its preflight did not fit in {}; see diag.preflight_timeout, \
             and BatchStartTimeout and PrologEpilogTimeout in slurm.conf",
            self.job.id,
            describe(self.schedule.whole)
        );
    }

    fn enter(&self, outcomes: &[Outcome], began: UnixTime) -> Result<()> {
        let context = self.context;
        let summary = gpuvet_model::load_test::summary(outcomes);
        let decision = format!("preflight of job {}: {summary}", self.job.id);
        state::update(context, |health| {
            health.enter_test(Level::Quick, outcomes, began, &context.now());
            decisions::inform(context, health, &decision);
            Ok(())
        })?;
        let events = HistoryEvent::of_test(Level::Quick, outcomes, context.now().wall);
        outbox::post(context, events);
        Ok(())
    }

    /// Each GPU has its own file, since jobs on one node are tested side by side.
    fn file_of(&self, gpu: &GpuUuid) -> PathBuf {
        self.context.runtime(&format!("preflight-{}.json", gpu.0))
    }

    fn remember(&self, gpu: &GpuUuid, result: &GpuResult) -> Result<()> {
        let tested = TestedBefore {
            at: self.context.now().monotonic,
            result: result.clone(),
        };
        Ok(fs::write(self.file_of(gpu), serde_json::to_vec(&tested)?)?)
    }

    fn recall(&self, gpu: &GpuUuid, health: &NodeHealth) -> Option<GpuResult> {
        let json = fs::read(self.file_of(gpu)).ok()?;
        let tested: TestedBefore = serde_json::from_slice(&json).ok()?;
        let now = self.context.now().monotonic;
        let reuse = self.context.config.diag.preflight_reuse;
        tested
            .counts(gpu, health, now, reuse)
            .then_some(tested.result)
    }
}
