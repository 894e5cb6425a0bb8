//! The cluster, and the loop that takes it from event to event.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use gpuvet_model::readings::scheduler::SchedulerNode;
use tempfile::TempDir;

use crate::agent::Agent;
use crate::event::{Event, Trouble};
use crate::invariants::Violation;
use crate::machine::{Fault, OpenFault, wall};
use crate::node::Node;
use crate::scheduler::Scheduler;
use crate::{Protection, Report, Scenario, troubles};

/// Once troubles and repairs have stopped, every faulty node must be out within this time.
const OUT_WITHIN: Duration = Duration::from_hours(1);
/// Once repairs go on again, every node must be back within this time.
const BACK_WITHIN: Duration = Duration::from_hours(24 * 7);
const STEPS_IN_TRACE: usize = 30;
const CONFIG_MISTAKES: [&str; 2] = ["[thermal]\nslowdwn_for = '1m'\n", "[thermal\n"];

pub type Outcome = Result<(), Violation>;

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub protection: Protection,
    pub scheduler: Scheduler,
    pub nodes: Vec<Node>,
    pub now: Duration,
    pub rng: Rng,
    pub report: Report,
    /// No admin comes before this time.
    pub admins_rest_until: Duration,
    /// By time, and then in the order in which they were added.
    queue: BTreeMap<(Duration, u64), (usize, Event)>,
    events_added: u64,
    directory: TempDir,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, protection: Protection) -> Self {
        // The agent spreads its heartbeats with this one.
        fastrand::seed(scenario.seed);
        let scheduler = Scheduler::new(scenario.scheduler);

        let mut nodes = Vec::new();
        for number in 0..scenario.nodes {
            let node = Node {
                name: format!("n{number:04}"),
                is_diskless: number % 4 == 3,
                ..Node::default()
            };
            node.machine.lock().up_before = Duration::from_hours(24);
            scheduler.add_node(&node.name);
            nodes.push(node);
        }
        Self {
            scenario,
            protection,
            scheduler,
            nodes,
            now: Duration::ZERO,
            rng: Rng::with_seed(!scenario.seed),
            report: Report::default(),
            admins_rest_until: Duration::ZERO,
            queue: BTreeMap::new(),
            events_added: 0,
            // In memory, so that no step waits for a disk to flush.
            directory: tempfile::tempdir_in("/dev/shm").unwrap(),
        }
    }

    pub fn run(mut self) -> Result<Report, Violation> {
        for (at, node, trouble) in troubles::schedule(self.scenario) {
            self.after(at, node, Event::Trouble(trouble));
        }
        let troubles_end = self.scenario.length;
        self.run_until(troubles_end)?;

        self.admins_rest_until = troubles_end + OUT_WITHIN;
        self.run_until(troubles_end + OUT_WITHIN / 2)?;
        let had_room = self.budget_has_room();
        self.check_active_nodes_soon();
        self.run_until(self.admins_rest_until)?;
        self.expect_faulty_nodes_out(had_room)?;

        self.run_until(self.admins_rest_until + BACK_WITHIN)?;
        self.expect_all_nodes_back()?;
        Ok(self.report)
    }

    fn run_until(&mut self, end: Duration) -> Outcome {
        while let Some(entry) = self.queue.first_entry()
            && entry.key().0 < end
        {
            let ((at, _), (node, event)) = entry.remove_entry();
            // No two steps share an instant, since the engine orders probes by their times.
            self.now = at.max(self.now + Duration::from_micros(1));
            if event.needs_controller() && self.scheduler.is_away() {
                self.after(Duration::from_secs(5), node, event);
            } else if !self.is_outdated(node, event) {
                self.step(node, event)?;
            }
        }
        self.now = self.now.max(end);
        Ok(())
    }

    fn is_outdated(&self, n: usize, event: Event) -> bool {
        let node = &self.nodes[n];
        match event {
            Event::Check { .. } | Event::LogLine | Event::TestEnds { .. } if node.agent_is_down => {
                true
            }
            Event::Check { round } => round != node.round || node.is_off || !node.is_active,
            Event::LogLine | Event::AgentStarts => node.is_off,
            Event::TestEnds { boot, .. } => boot != node.boot || node.is_off,
            Event::RebootTimesOut { boot } => boot != node.boot,
            Event::UsersComplain { fault } => fault != node.faults,
            Event::Prolog(id) | Event::JobEnds(id) => {
                node.job.as_ref().is_none_or(|job| job.id != id)
            }
            _ => false,
        }
    }

    fn step(&mut self, n: usize, event: Event) -> Outcome {
        self.report.steps += 1;
        self.nodes[n].machine.lock().now = self.now;
        let second = Duration::from_secs(self.now.as_secs());
        self.scheduler.set_now(wall(second));
        self.trace(n, || format!("{event:?}"));
        let before = self.state(n);
        let lines = self.nodes[n].lines_traced;

        match event {
            Event::Trouble(trouble) => self.begin_trouble(n, trouble)?,
            Event::AlarmEnds => self.end_alarm(n),
            Event::HoldEnds => self.end_hold(n),
            Event::PauseEnds => self.order_pause(n, false)?,
            Event::ConfigIsMended => self.write_config(n, ""),
            Event::LibraryIsBack => self.nodes[n].machine.lock().lacks_libcuda = false,
            Event::ControllerIsBack => {
                self.scheduler.set_away(false);
                self.check_active_nodes_soon();
            }
            Event::Dispatch => self.dispatch(n),
            Event::Prolog(_) => self.run_prolog(n)?,
            Event::JobEnds(_) => self.end_job(n)?,
            Event::PrologFailed => self.drain_for_prolog(n),
            Event::LogLine => self.read_log(n)?,
            Event::Check { .. } => self.check(n)?,
            Event::TestEnds { began, .. } => self.end_test(n, began)?,
            Event::AdminVisits => self.visit(n),
            Event::UsersComplain { .. } => self.hear_complaint(n),
            Event::RebootTimesOut { .. } => self.time_out_reboot(n),
            Event::Booted => self.finish_boot(n)?,
            Event::Registers => self.register(n),
            Event::Watch => self.watch(n)?,
            Event::AgentStarts => self.start_agent(n)?,
        }

        let after = self.state(n);
        let has_changed = (before.drained, before.down, &before.reason, &before.comment)
            != (after.drained, after.down, &after.reason, &after.comment);
        if has_changed {
            self.trace(n, || describe(&after));
        }
        let is_routine = matches!(
            event,
            Event::Check { .. }
                | Event::AdminVisits
                | Event::UsersComplain { .. }
                | Event::Dispatch
                | Event::Watch
        );
        if is_routine && self.nodes[n].lines_traced == lines {
            self.nodes[n].steps.pop_back();
        } else if has_changed || !matches!(event, Event::Check { .. } | Event::Prolog(_)) {
            self.check_soon(n);
        }
        self.follow_up(n, &after);
        Ok(())
    }

    /// Starts whatever the node's new state calls for.
    fn follow_up(&mut self, n: usize, state: &SchedulerNode) {
        self.count_idle_time(n, state);
        self.begin_reboot_if_empty(n);
        let state = &self.state(n);
        if state.drained || state.down {
            self.call_admin(n);
        } else if self.has_no_trouble(n) {
            self.deactivate(n);
        } else {
            self.dispatch_soon(n);
        }
        if self.is_kubernetes() {
            self.watch_soon(n);
        }
    }

    fn begin_trouble(&mut self, n: usize, trouble: Trouble) -> Outcome {
        self.activate(n)?;
        match trouble {
            Trouble::Fault(kind, gpu) => self.strike(n, kind, gpu),
            Trouble::FalseAlarm(alarm, lasts) => {
                if self.nodes[n].machine.lock().alarm.is_none() {
                    self.nodes[n].machine.lock().alarm = Some(alarm);
                    self.after(lasts, n, Event::AlarmEnds);
                }
            }
            Trouble::AdminHolds(lasts) => self.hold(n, lasts),
            Trouble::AdminResumes => self.overrule(n),
            Trouble::RollingReboot => self.ask_for_rolling_reboot(n),
            Trouble::WrongConfig(lasts) => {
                let mistake = self.rng.choice(CONFIG_MISTAKES).unwrap();
                self.write_config(n, mistake);
                self.after(lasts, n, Event::ConfigIsMended);
            }
            Trouble::NoLibcuda(lasts) => {
                self.nodes[n].machine.lock().lacks_libcuda = true;
                self.after(lasts, n, Event::LibraryIsBack);
            }
            Trouble::Pause(lasts) => self.pause(n, lasts)?,
            Trouble::BrokenScript(jobs) => self.submit_broken_jobs(n, jobs),
            Trouble::ControllerAway(lasts) => {
                self.scheduler.set_away(true);
                self.after(lasts, n, Event::ControllerIsBack);
            }
            Trouble::AgentRestarts(lasts) if !self.nodes[n].is_off => self.restart_agent(n, lasts),
            Trouble::NodeIsRecreated
                if self.nodes[n].hold.is_none() && self.nodes[n].reboot.is_none() =>
            {
                self.recreate_node(n)
            }
            Trouble::OthersMeddle => self.with_node_object(n, |it| it.meddle(wall(self.now))),
            Trouble::AgentRestarts(_) | Trouble::NodeIsRecreated => {}
        }
        Ok(())
    }

    fn strike(&mut self, n: usize, kind: Fault, gpu: usize) {
        let node = &mut self.nodes[n];
        if node.is_off || node.machine.lock().fault.is_some() {
            return;
        }
        let since = self.now;
        let fault = OpenFault { kind, gpu, since };
        node.machine.lock().fault = Some(fault);
        node.faults += 1;
        node.obligations.begin_fault();
        self.report.faults += 1;

        if let (Some(agent), Some(code)) = (&mut node.agent, kind.xid()) {
            agent.log_xid(gpu, code);
            self.after(Duration::from_millis(100), n, Event::LogLine);
        }
        self.hit_running_job(n, &fault);
        self.await_complaint(n);
    }

    fn end_alarm(&mut self, n: usize) {
        self.nodes[n].machine.lock().alarm = None;
        self.nodes[n].obligations.forget_jobs();
    }

    fn write_config(&mut self, n: usize, mistake: &str) {
        let node = &mut self.nodes[n];
        node.has_wrong_config = !mistake.is_empty();
        if let Some(agent) = &mut node.agent {
            agent.write_config(mistake);
        }
    }

    /// The node has been running jobs, and is in the middle of one.
    fn activate(&mut self, n: usize) -> Outcome {
        let node = &mut self.nodes[n];
        if node.is_active {
            return Ok(());
        }
        node.is_active = true;
        if self.protection == Protection::Gpuvet && node.agent.is_none() {
            let directory = self.directory.path().join(&node.name);
            let agent = Agent::install(&node.name, directory, &node.machine, &self.scheduler);
            node.agent = Some(agent);
        }
        if node.job.is_none() {
            self.assign_job(n);
            self.run_prolog(n)?;
        }
        Ok(())
    }

    fn has_no_trouble(&mut self, n: usize) -> bool {
        let node = &self.nodes[n];
        let is_sound = {
            let machine = node.machine.lock();
            machine.fault.is_none() && machine.alarm.is_none() && !machine.lacks_libcuda
        };
        let is_left_alone = node.reboot.is_none()
            && !node.is_paused
            && !node.agent_is_down
            && !node.has_wrong_config
            && node.broken_jobs == 0;
        // A job must have started since, so that a node that refuses jobs is noticed.
        let has_taken_a_job = node.obligations.has_run_job_in_peace;
        is_sound && is_left_alone && has_taken_a_job && node.job.is_none() && self.is_at_rest(n)
    }

    fn deactivate(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.is_active = false;
        if let Some(agent) = &mut node.agent {
            agent.stop();
        }
    }

    fn count_idle_time(&mut self, n: usize, state: &SchedulerNode) {
        let node = &mut self.nodes[n];
        if let Some(since) = node.idle_since.take() {
            self.report.healthy_time_lost += self.now - since;
        }
        let is_sound = node.machine.lock().fault.is_none();
        let is_admins_doing = node.hold.is_some() || node.reboot.is_some();
        if state.drained && is_sound && node.job.is_none() && !is_admins_doing {
            node.idle_since = Some(self.now);
        }
    }

    pub fn after(&mut self, delay: Duration, node: usize, event: Event) {
        self.events_added += 1;
        let key = (self.now + delay, self.events_added);
        self.queue.insert(key, (node, event));
    }

    pub fn around(&mut self, mean: Duration) -> Duration {
        troubles::around(mean, &mut self.rng)
    }

    /// The node as the scheduler has it.
    pub fn state(&self, n: usize) -> SchedulerNode {
        self.scheduler.state(&self.nodes[n].name)
    }

    pub fn change_state(&self, n: usize, change: impl FnOnce(&mut SchedulerNode)) {
        self.scheduler.change(&self.nodes[n].name, change);
    }

    /// Someone other than gpuvet drains the node.
    pub fn drain(&self, n: usize, reason: &str) {
        let now = wall(Duration::from_secs(self.now.as_secs()));
        self.change_state(n, |state| {
            state.drained = true;
            state.reason = reason.into();
            state.reason_time = now;
            state.own_reason = None;
        });
    }

    pub fn trace(&mut self, n: usize, text: impl FnOnce() -> String) {
        self.nodes[n].lines_traced += 1;
        if self.protection != Protection::Gpuvet {
            return;
        }
        let steps = &mut self.nodes[n].steps;
        if steps.len() == STEPS_IN_TRACE {
            steps.pop_front();
        }
        steps.push_back(format!("{:12.3} s  {}", self.now.as_secs_f64(), text()));
    }
}

fn describe(state: &SchedulerNode) -> String {
    let drained = if state.drained {
        "drained"
    } else {
        "in service"
    };
    let down = if state.down { ", down" } else { "" };
    format!("  -> {drained}{down}: {} | {}", state.reason, state.comment)
}
