//! Keeps the Node's condition, its events and what a cordon leaves behind in step with its health.

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_engine::{Context, state};
use gpuvet_kube::nodes::NodeChange;
use gpuvet_kube::nodes::condition::{self, HEARTBEAT, Reason, Verdict};
use gpuvet_kube::objects::event::Event;
use gpuvet_kube::objects::node::Node;
use gpuvet_kube::reports::report;
use gpuvet_kube::{NodeHandle, REBOOT_SENTINEL};
use gpuvet_model::config::Mode;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_os::task::{Next, Task};
use tracing::info;

use crate::heartbeat_turn::HeartbeatTurn;
use crate::outage::Outage;

const MOST_UNSENT_EVENTS: usize = 16;
const LATE: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(500);

/// The task that each pass and each change of the Node wakes.
pub struct ConditionWriter<'a> {
    context: &'a Context,
    node: NodeHandle,
    /// A little over [`HEARTBEAT`], so that agents which start together drift apart.
    period: Duration,
    turn: &'a HeartbeatTurn,
    /// When a pod's figures were written in place of the heartbeat that is due.
    gave_turn: Option<Instant>,
    unsent_events: VecDeque<Event>,
    outage: Outage,
}

/// What the Node lacks.
struct Work {
    health: NodeHealth,
    verdict: Option<Verdict>,
    is_news: bool,
    /// `None` while the Node has no condition.
    until_heartbeat: Option<Duration>,
    has_stale_reason: bool,
}

impl Work {
    fn needs_status(&self) -> bool {
        self.is_news || self.until_heartbeat == Some(Duration::ZERO)
    }
}

impl<'a> ConditionWriter<'a> {
    /// A writer that goes on from the heartbeat of the agent before it.
    pub fn new(context: &'a Context, node: NodeHandle, turn: &'a HeartbeatTurn) -> Self {
        Self {
            context,
            node,
            period: HEARTBEAT + Duration::from_secs(fastrand::u64(2..30)),
            turn,
            gave_turn: None,
            unsent_events: VecDeque::new(),
            outage: Outage::default(),
        }
    }

    fn work_on(&self, node: &Node) -> Work {
        let context = self.context;
        let (health, now) = (state::load(context).health, context.now().wall);
        let is_checked = health.last_probe(&context.boot).is_some();
        let verdict = Verdict::of(&health, node, &context.config);
        let verdict = verdict.filter(|it| is_checked || it.reason != Reason::Healthy);
        let removal = NodeChange::RemoveStaleReason.patch(node, now);
        Work {
            is_news: verdict.as_ref().is_some_and(|it| it.is_news_to(node)),
            until_heartbeat: condition::time_until_heartbeat(node, self.period, now),
            has_stale_reason: verdict.is_some() && matches!(removal, Ok(Some(_))),
            verdict,
            health,
        }
    }

    /// Returns the time until the next heartbeat.
    fn update_node(&mut self) -> Result<Duration> {
        let Some(seen) = self.node.last_seen() else {
            // The watch wakes this task once there is a Node.
            return Ok(self.period);
        };
        let mut work = self.work_on(&seen);
        self.withdraw_reboot(&work);
        if let Some(left) = self.put_off_heartbeat(&work, &seen) {
            return Ok(left);
        }
        if work.needs_status() || work.has_stale_reason {
            // The copy is good enough to tell that there is nothing to write, but not what to.
            let node = self.node.read(scheduler_deadline())?;
            work = self.work_on(&node);
            self.write(&work, node)?;
        }
        let left = work.until_heartbeat.filter(|_| !work.needs_status());
        Ok(left.unwrap_or(self.period))
    }

    /// Every other heartbeat may give its turn to a pod, unless it is late. Returns the time until
    /// the next.
    fn put_off_heartbeat(&mut self, work: &Work, node: &Node) -> Option<Duration> {
        if work.is_news || work.has_stale_reason || !work.needs_status() {
            self.gave_turn = None;
            return None;
        }
        let until_late =
            condition::time_until_heartbeat(node, self.period + LATE, self.context.now().wall);
        if self.gave_turn.is_none() && until_late != Some(Duration::ZERO) && self.turn.offer() {
            self.gave_turn = Some(Instant::now());
        }
        self.period.checked_sub(self.gave_turn?.elapsed())
    }

    /// A right that is missing for one write keeps back no other.
    fn write(&mut self, work: &Work, mut node: Arc<Node>) -> Result<()> {
        let now = self.context.now().wall;
        let verdict = work.verdict.as_ref();
        let mut removed = Ok(());
        if work.has_stale_reason {
            let change = NodeChange::RemoveStaleReason;
            let changed = self.node.change(change, &node, scheduler_deadline());
            removed = changed.map(|changed| node = changed);
        }
        // The event goes first. The condition then says that it has been told, also to the next
        // agent. If this fails, the step tries again and reports it.
        if let Some(event) = verdict.and_then(|it| it.event(&work.health, &node, now)) {
            self.queue(event);
            let _ = self.send_events();
        }
        if work.needs_status() {
            let mut patch = condition::patch(verdict, &node, work.health.known_gpus(), now);
            // After news, a report from before it would be out of date.
            if let Some(figures) = self.turn.replace_report(None).filter(|_| !work.is_news) {
                report::add_to(&mut patch, &figures);
            }
            self.node.patch_status(&patch, scheduler_deadline())?;
        }
        if let Some(Verdict { reason, message }) = verdict.filter(|_| work.is_news) {
            info!(
                "GpuvetFault is {} ({}): {message}",
                reason.status(),
                reason.name()
            );
        }
        Ok(removed?)
    }

    fn queue(&mut self, event: Event) {
        if self.unsent_events.len() == MOST_UNSENT_EVENTS {
            self.unsent_events.pop_front();
        }
        if self.unsent_events.iter().all(|it| it.key != event.key) {
            self.unsent_events.push_back(event);
        }
    }

    fn send_events(&mut self) -> Result<()> {
        while let Some(event) = self.unsent_events.front() {
            event.post(self.node.api(), self.context.node(), scheduler_deadline())?;
            self.unsent_events.pop_front();
        }
        Ok(())
    }

    /// kured must not reboot a node that is back in service, paused, or no longer faulty.
    fn withdraw_reboot(&self, work: &Work) {
        let Some(verdict) = &work.verdict else {
            return;
        };
        let is_wanted = verdict.reason == Reason::Cordoned
            && work.health.ledger.worst().is_some()
            && work.health.mode(&self.context.config) == Mode::Enforce;
        if !is_wanted && fs::remove_file(self.context.runtime(REBOOT_SENTINEL)).is_ok() {
            info!("no longer asking kured to reboot the node");
        }
    }
}

impl Task for ConditionWriter<'_> {
    fn step(&mut self) -> Result<Next> {
        let until_heartbeat = self.update_node();
        let sent = self.send_events();
        let pause = match until_heartbeat.and_then(|pause| sent.map(|()| pause)) {
            Ok(pause) => {
                self.outage.end("the Node's condition is up to date again");
                pause
            }
            Err(error) => self.outage.record(error),
        };
        Ok(Next::After(pause))
    }

    fn pace(&self) -> Duration {
        PACE
    }
}
