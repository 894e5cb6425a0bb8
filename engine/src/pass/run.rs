//! The steps of a pass, in order.

use std::time::{Duration, Instant};

use gpuvet_model::checks::Check;
use gpuvet_model::health::drain::{self, Occasion};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::readings::expected_gpus::ExpectedGpus;
use gpuvet_model::readings::job::Job;
use gpuvet_model::readings::site_check::SiteRun;
use gpuvet_model::types::time::Moment;
use gpuvet_os::lock;
use gpuvet_scheduler::{Connection, Freshness};
use tracing::{error, warn};

use super::Scope;
use super::act::{Actor, log_failure};
use super::readings::Readings;
use super::record::Recorder;
use crate::state::{self, LoadedState, Turn};
use crate::{Context, decisions};

/// What has set a pass off.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// A prolog or epilog. On a healthy node it sends nothing to the scheduler.
    Job,
    /// The health check. It also looks for a drain of ours that the node has forgotten.
    Interval,
    /// The watcher's own check. No job waits for it, so it can wait for a slow driver.
    Watcher(Scope),
    /// A line in the kernel log, or a drain still to be made. The driver is not asked, since it
    /// may be what has hung.
    Event,
}

/// What a pass has found.
pub struct Pass {
    /// The node's health after it.
    pub health: NodeHealth,
    /// The GPUs that the scheduler hands out here, if its configuration could be read.
    pub expected_gpus: Option<ExpectedGpus>,
    /// False if another pass held the lock throughout, so that this one neither acted nor recorded.
    pub had_turn: bool,
    /// False if an admin's resume may have answered a fault that `health` still has.
    pub knows_of_resumes: bool,
    /// This process is inside a job, and sees only that job's GPUs.
    pub confined: bool,
    asked_scheduler: bool,
}

/// What a pass knows so far. Its fields are those of [`Pass`].
pub(crate) struct Progress<'a> {
    pub health: &'a NodeHealth,
    pub expected_gpus: Option<&'a ExpectedGpus>,
    pub knows_of_resumes: bool,
}

/// Runs a pass. Its own trouble is logged, and is never its caller's.
pub fn run(context: &Context, trigger: Trigger) -> Pass {
    let occasion = match trigger {
        Trigger::Event => Occasion::Event,
        Trigger::Job => Occasion::Job,
        Trigger::Interval | Trigger::Watcher(_) => Occasion::Check,
    };
    run_and_report(context, trigger, occasion, &|_| ())
}

/// As [`run`], for a caller that cannot count on seeing the end. It calls `report` before each
/// step that can be slow.
pub(crate) fn run_and_report(
    context: &Context,
    trigger: Trigger,
    occasion: Occasion,
    report: &dyn Fn(Progress),
) -> Pass {
    let mut steps = Steps::read(context, trigger, report);
    let pass = steps.judge_and_act(occasion);
    if trigger == Trigger::Interval
        && !pass.asked_scheduler
        && steps.finds_work_in_scheduler(&pass.health)
    {
        return steps.judge_and_act(Occasion::Mismatch);
    }
    pass
}

/// As [`run`] for a [`Trigger::Event`], on a connection that the caller has prepared.
pub fn run_for_event(context: &Context, scheduler: Box<dyn Connection>) -> Pass {
    let mut steps = Steps::read(context, Trigger::Event, &|_| ());
    steps.scheduler = scheduler;
    steps.judge_and_act(Occasion::Event)
}

/// A pass for the result of a site check that the watcher has run.
pub fn enter_site_check(context: &Context, name: &str, result: SiteRun) -> Pass {
    let mut steps = Steps::read(context, Trigger::Event, &|_| ());
    steps.readings.host.site.push((name.into(), result));
    steps.judge_and_act(Occasion::Check)
}

struct Steps<'a> {
    context: &'a Context,
    readings: Readings,
    scheduler: Box<dyn Connection>,
    began: Moment,
    /// When the pass must be over.
    deadline: Instant,
    report: &'a dyn Fn(Progress),
}

impl<'a> Steps<'a> {
    /// Reads all but the kernel log, which must be read under the lock.
    fn read(context: &'a Context, trigger: Trigger, report: &'a dyn Fn(Progress)) -> Self {
        let began = context.now();
        let limits = &context.config.probe;
        let mut deadline = context.hook_deadline();
        let runtime = &context.config.paths.runtime;
        if let Err(error) = lock::create_private_directory(runtime) {
            error!("cannot create {}: {error}", runtime.display());
        }

        let freshness = match trigger {
            Trigger::Job | Trigger::Event => Freshness::Cached,
            Trigger::Interval | Trigger::Watcher(_) => Freshness::Current,
        };
        let mut readings = Readings::new(context, freshness);
        readings.a_job_waits = trigger == Trigger::Job;
        match trigger {
            Trigger::Event => {}
            _ if readings.confined => {}
            Trigger::Job => readings.gather(context, runtime, Scope::Job, context.hook_patience()),
            Trigger::Interval => {
                readings.gather(context, runtime, Scope::Node, context.hook_patience())
            }
            Trigger::Watcher(scope) => {
                readings.gather(context, runtime, scope, watchers_patience(context));
                deadline = Instant::now() + limits.timeout;
            }
        }
        Self {
            context,
            readings,
            scheduler: context.scheduler(),
            began,
            deadline,
            report,
        }
    }

    fn judge_and_act(&mut self, occasion: Occasion) -> Pass {
        let context = self.context;
        let turn = Turn::take(context, halfway(self.deadline));
        let mut loaded = state::load(context);
        let recorder = Recorder::new(context, &loaded.health);
        self.judge(&mut loaded);

        let had_turn = match &turn {
            Ok(Some(_)) => true,
            Ok(None) => {
                let scheduler = context.installation.scheduler.title();
                warn!("another check is still waiting for {scheduler}; this one changes nothing");
                false
            }
            // A fault must drain all the same.
            Err(error) => {
                error!("{error:#}; this check can drain the node, but cannot release it");
                true
            }
        };
        let is_exclusive = matches!(turn, Ok(Some(_)));
        let mut knows_of_resumes = is_exclusive;
        if had_turn && occasion != Occasion::Event {
            self.ask_about_recent_jobs(&mut loaded.health);
        }
        let asks = had_turn
            && drain::needs_scheduler(
                &loaded.health,
                occasion,
                context.config.mode,
                context.now().wall,
            );
        self.report(&loaded.health, knows_of_resumes && !asks);

        if had_turn {
            recorder.log_changes(&mut loaded.health);
        }
        if asks {
            let mut actor = Actor {
                context,
                scheduler: &mut *self.scheduler,
                loaded: &mut loaded,
                occasion,
                began: &self.began,
                deadline: self.deadline,
            };
            if let Err(error) = actor.act(&self.readings.node_config, is_exclusive) {
                log_failure(context, &error);
                knows_of_resumes = false;
            }
            self.report(&loaded.health, knows_of_resumes);
        }
        if had_turn {
            recorder.finish(&mut loaded);
        }

        Pass {
            health: loaded.health,
            expected_gpus: self.readings.expected_gpus.clone(),
            had_turn,
            knows_of_resumes,
            confined: self.readings.confined,
            asked_scheduler: asks,
        }
    }

    fn judge(&mut self, loaded: &mut LoadedState) {
        let context = self.context;
        let jobs: anyhow::Result<Vec<Job>> = context
            .store(|store| store.jobs())
            .map(|stored| stored.into_iter().map(|(_, job)| job).collect());
        let mut store_trouble = jobs.as_ref().err().map(ToString::to_string);
        if context.standby_is_in_use()
            && let Err(error) = context.store_on_disk(|store| store.jobs())
        {
            store_trouble = Some(error.to_string());
        }
        self.readings
            .set_unreadable(Check::State, loaded.incomplete.clone().or(store_trouble));

        self.readings
            .read_log(context, loaded.cursor(context), halfway(self.deadline));
        // Just after a boot, nobody has answered any of the log yet.
        let may_be_acknowledged = loaded.is_blank && !context.just_booted();
        if may_be_acknowledged {
            self.readings.forget_log_events();
        }
        self.readings
            .judge(context, jobs.as_deref().ok(), &mut loaded.health);
    }

    /// Only a node whose drain is withheld has any such jobs.
    fn ask_about_recent_jobs(&mut self, health: &mut NodeHealth) {
        let deadline = halfway(self.deadline);
        for job in health.recent_jobs().undecided() {
            let status = match self.scheduler.job_status(job, deadline) {
                Ok(status) => status,
                Err(error) => {
                    let job = self.context.job_name(job);
                    return error!("cannot tell how {job} has ended: {error}");
                }
            };
            if let Some(proof) = health.record_job_status(job, status) {
                return decisions::proved(self.context, health, &proof.to_string());
            }
        }
    }

    /// Whether the scheduler has a drain or a comment of ours that the node has forgotten, or an
    /// order that it has missed, or is to show gpuvet's own trouble. It is asked without the lock,
    /// so that it holds up no prolog.
    fn finds_work_in_scheduler(&mut self, health: &NodeHealth) -> bool {
        let has_own_trouble = !health.installation.is_empty();
        match self
            .scheduler
            .recent_node(self.context.node(), self.deadline)
        {
            Ok(node) => {
                let config = &self.context.config;
                let copy = SchedulerCopy::of(&node);
                let now = self.context.now().wall;
                let change = |copy: &mut _| drain::fill_copy(copy, health, &node, config, now);
                node.bears_our_mark()
                    || (copy.order.as_ref()).is_some_and(|order| health.pauses.is_new(order))
                    || node.own_reason.is_some()
                    || SchedulerCopy::update(&node, change).is_some()
                    || health.has_missed_silences(&copy, now)
                    || has_own_trouble
                    || self.scheduler.fallback_reason().is_some()
            }
            Err(error) => {
                error!("cannot read the node's state: {error}");
                false
            }
        }
    }

    fn report(&self, health: &NodeHealth, knows_of_resumes: bool) {
        let expected_gpus = self.readings.expected_gpus.as_ref();
        (self.report)(Progress {
            health,
            expected_gpus,
            knows_of_resumes,
        });
    }
}

/// The watcher first waits only until a hung driver must drain the node, and then for its answer.
fn watchers_patience(context: &Context) -> Duration {
    let health = state::load(context).health;
    if health.has_driver_fault() || context.just_booted() {
        return context.config.probe.longest_wait();
    }
    context.patience_with_driver(&health)
}

/// A step may take half of the time that is left, so that there is always some for the drain.
fn halfway(deadline: Instant) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / 2
}
