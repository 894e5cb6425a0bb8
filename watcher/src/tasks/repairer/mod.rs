//! Does all that changes the hardware: power caps, GPU resets, reboots, and the load test after
//! them. One thread does it all, so that none of them overlap.

mod caps;
mod gate;
mod reset;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use gpuvet_engine::background::{report, scheduler_deadline};
use gpuvet_engine::decisions;
use gpuvet_engine::job::orphans;
use gpuvet_engine::{Context, cases, notify, pause, proof, state};
use gpuvet_model::config::{Mode, Permit};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::repair::{self, Circumstances, Obstacle, Repair, Work};
use gpuvet_model::messages::NotifyEvent;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::severity::Remedy;
use gpuvet_os::backoff::Backoff;
use gpuvet_os::task::{Next, Task};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::channels::{Channels, MeteringMessage, PACE_AFTER_HOOKS, RepairerMessage};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A prolog holds the GPUs' reservation for a moment, and must not be taken for a load test.
const WAIT_FOR_RESERVATION: Duration = Duration::from_secs(1);

/// The task that carries out what [`repair::next_work`] decides.
pub struct Repairer<'a> {
    context: &'a Context,
    channels: &'a Channels,
    retries: Backoff<()>,
    /// The last step failed, or left work that is waiting for its time.
    is_unfinished: bool,
    /// What was last recorded for `gpuvet why`. The same is not recorded twice in a row.
    last_recorded: String,
}

impl<'a> Repairer<'a> {
    /// A repairer that has yet to look at the node.
    pub fn new(context: &'a Context, channels: &'a Channels) -> Self {
        Self {
            context,
            channels,
            retries: Backoff::new(FIRST_RETRY),
            is_unfinished: true,
            last_recorded: String::new(),
        }
    }

    fn handle_messages(&self) {
        for RepairerMessage::CapPower(gpus) in self.channels.repairer.take() {
            // The job's first node has asked, but each node's own config rules its hardware.
            if self.context.config.permits(Permit::CapPower) && self.is_enforcing() {
                for gpu in &gpus {
                    report(caps::lower(self.context, gpu));
                }
            }
        }
    }

    fn may_act(&self) -> bool {
        pause::may_act(self.context, self.context.scheduler().as_mut())
    }

    fn is_enforcing(&self) -> bool {
        let mut scheduler = self.context.scheduler();
        pause::mode_before_acting(self.context, scheduler.as_mut()) == Mode::Enforce
    }

    fn do_next_work(&mut self) -> Result<()> {
        let context = self.context;
        let loaded = state::load(context);
        let awaits_evidence = cases::schedule::is_due(&loaded, &context.config);
        if awaits_evidence {
            self.channels.evidence_keeper.wake();
        }
        let health = loaded.health;
        let work = repair::next_work(&health, &context.config);
        self.is_unfinished = work.needs_another_step();

        if work.needs_another_step() && context.gpu_driver().is_detached() {
            return self
                .record("repairs and tests wait: gpuvet is detached from the driver".into());
        }
        if work == Work::AwaitReset {
            return reset::finish_inherited(context);
        }
        if work == Work::TryCuda {
            proof::try_cuda(context)?;
            if !state::load(context).health.awaits_proof() {
                self.channels.node_changed();
            }
        }
        if work == Work::Nothing && health.caps().is_empty() {
            self.last_recorded.clear();
            return Ok(());
        }

        let stored_jobs = context.store(|store| store.jobs())?;
        let jobs: Vec<Job> = stored_jobs.into_iter().map(|(_, job)| job).collect();
        let has_unknown_jobs = context.has_unknown_jobs();
        // A lost GPU keeps its cap, and that error must not keep the node from its reboot.
        let lifted = caps::lift_unneeded(context, &health, &jobs);
        match work {
            Work::Nothing | Work::AwaitReset | Work::TryCuda => {}
            Work::LeaveToAdmin(why) => self.record(format!("no repair: {why}"))?,
            // The pass that hears from the driver wakes this task.
            Work::Repair(_) if health.awaits_driver(&context.boot) => {
                self.record("the repair waits: the driver has not answered in this boot".into())?
            }
            Work::LoadTest if has_unknown_jobs => self.wait_for_pods("the load test")?,
            Work::Repair(_) if has_unknown_jobs => self.wait_for_pods("the repair")?,
            Work::LoadTest if !jobs.is_empty() => self.wait_for_jobs("the load test")?,
            Work::Repair(_) if !jobs.is_empty() => self.wait_for_jobs("the repair")?,
            Work::LoadTest if awaits_evidence => self.wait_for_evidence("the load test")?,
            Work::Repair(_) if awaits_evidence => self.wait_for_evidence("the repair")?,
            Work::LoadTest | Work::Repair(_) if !self.may_act() => {}
            Work::LoadTest => gate::test_if_node_is_ready(context, self.channels)?,
            Work::Repair(repair) => self.repair_if_node_is_ready(&health, &repair)?,
        }
        lifted
    }

    /// Records why `work` waits, and ends any stored job that the scheduler has done with. Such a
    /// job had no epilog.
    fn wait_for_jobs(&mut self, work: &str) -> Result<()> {
        let context = self.context;
        let mut scheduler = context.scheduler();
        let node = scheduler.node(context.node(), scheduler_deadline())?;
        if !node.busy {
            let ended = orphans::end_orphans(context, scheduler.as_mut(), orphans::SETTLED_AFTER);
            if let Err(error) = ended {
                let why = format!("a job's end is not on record: {error}");
                return self.record(format!("{work} waits: {why}"));
            }
            self.channels.metering.send(MeteringMessage::JobsChanged);
        }
        self.record(format!("{work} waits: {}", Obstacle::Jobs))
    }

    fn wait_for_pods(&mut self, work: &str) -> Result<()> {
        self.record(format!("{work} waits: {}", Obstacle::UnknownPods))
    }

    fn wait_for_evidence(&mut self, work: &str) -> Result<()> {
        self.record(format!("{work} waits: the evidence is being kept"))
    }

    fn repair_if_node_is_ready(&mut self, health: &NodeHealth, repair: &Repair) -> Result<()> {
        let context = self.context;
        if let Some(obstacle) = self.find_obstacle(health)? {
            return self.record(format!("the repair waits: {obstacle}"));
        }
        let deadline = Instant::now() + WAIT_FOR_RESERVATION;
        let Some(reservation) = context.gpu_driver().reserve_for_repair(deadline)? else {
            return self.record(format!("the repair waits: {}", Obstacle::LoadTest));
        };
        // A repair that the next boot had forgotten would be made again and again.
        state::update_durably(context, |_| Ok(())).context("the repair waits")?;

        match repair {
            Repair::Reset(gpu) => reset::run(context, self.channels, gpu, reservation)?,
            Repair::Reboot => self.ask_for_reboot()?,
        }
        self.channels.node_changed();
        Ok(())
    }

    fn find_obstacle(&self, health: &NodeHealth) -> Result<Option<Obstacle>> {
        let context = self.context;
        let mut scheduler = context.scheduler();
        let now = context.now().wall;
        let timestamp = Timestamp::from_millisecond(now.0 as i64).unwrap_or_default();
        let circumstances = Circumstances {
            maintenance: &scheduler.maintenance(context.node(), scheduler_deadline())?,
            node: &scheduler.node(context.node(), scheduler_deadline())?,
            just_booted: context.just_booted(),
            now,
            local_time: TimeZone::system().to_datetime(timestamp),
        };
        Ok(repair::obstacle(health, &context.config, &circumstances))
    }

    /// The node comes back drained, and stays so until it reads clean and passes the gate.
    fn ask_for_reboot(&mut self) -> Result<()> {
        let context = self.context;
        let node = context.node();
        let rebooter = context.installation.scheduler.rebooter();
        if let Err(error) = context.scheduler().reboot(node, scheduler_deadline()) {
            let text = format!("could not ask {rebooter} to reboot {node}: {error}");
            self.announce_reboot(&text, Some(error.to_string()))?;
            bail!(text);
        }

        state::update(context, |health| {
            health.record_reboot_request();
            Ok(())
        })?;
        self.announce_reboot(&format!("asked {rebooter} to reboot {node}"), None)
    }

    /// A request that keeps failing in the same way is announced once.
    fn announce_reboot(&mut self, text: &str, error: Option<String>) -> Result<()> {
        if self.last_recorded == text {
            return Ok(());
        }
        self.record(text.to_owned())?;

        let event = NotifyEvent::Repair {
            repair: Remedy::Reboot,
            gpu: None,
            error,
        };
        notify::post(self.context, event, false, text);
        self.channels.notifier.wakeup().wake();
        Ok(())
    }

    fn record(&mut self, decision: String) -> Result<()> {
        if self.last_recorded == decision {
            return Ok(());
        }
        state::update(self.context, |health| {
            decisions::inform(self.context, health, &decision);
            Ok(())
        })?;
        self.last_recorded = decision;
        Ok(())
    }

    fn schedule_next_step(&mut self) -> Next {
        let unfinished = self.is_unfinished.then_some(());
        self.retries.take_turn(unfinished, Instant::now());
        self.retries.next_step()
    }
}

impl Task for Repairer<'_> {
    fn step(&mut self) -> Result<Next> {
        self.handle_messages();
        self.do_next_work()?;
        Ok(self.schedule_next_step())
    }

    fn after_error(&mut self) -> Next {
        self.is_unfinished = true;
        self.schedule_next_step()
    }

    fn pace(&self) -> Duration {
        PACE_AFTER_HOOKS
    }
}
