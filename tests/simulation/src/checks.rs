//! Runs the node's protection: gpuvet's engine as its hooks and its watcher do, or the poll.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use gpuvet_engine::pass::{self, Scope, Trigger};
use gpuvet_engine::{Context, proof, state};
use gpuvet_model::config::Level;
use gpuvet_model::health::drain::{self, DrainState};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::repair::{self, Work, gate_test};
use gpuvet_model::load_test::{self, Grade, NO_LIBCUDA, Test};
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::fake::{Crash, Failure};

use crate::Protection;
use crate::agent::Agent;
use crate::agents::RESTART_LASTS;
use crate::event::Event;
use crate::machine::{Fault, GPUS, wall};
use crate::node_objects::Race;
use crate::world::{Outcome, World};

const POLL_EVERY: Duration = Duration::from_mins(5);
const POLLS_REASON: &str = "poll: failed";
/// `probe.at_least_every`
const CHECK_EVERY: Duration = Duration::from_secs(90);
/// The watcher's first pause when it has work that must not wait.
const RETRY_AFTER: Duration = Duration::from_millis(1300);
/// Checks that change nothing come ever less often, so that a year takes minutes. That only ever
/// delays what gpuvet does.
const LONGEST_PAUSE: Duration = Duration::from_hours(6);
const PASSES_PER_CONDITION: u8 = 10;
const TEST_LASTS: Duration = Duration::from_mins(3);

/// Whether a process runs a pass, and so must finish what an earlier one has left.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pass,
    Other,
}

impl World<'_> {
    /// Runs one of gpuvet's processes, which may have a call fail or may die. Returns whether it
    /// had such a mishap, or found the controller away.
    pub fn run_engine(
        &mut self,
        n: usize,
        work: impl FnOnce(&Context),
    ) -> Result<bool, crate::Violation> {
        if self.nodes[n].agent.is_none() {
            return Ok(false);
        }
        let work = |agent: &mut Agent| work(agent.context());
        if !self.is_kubernetes() {
            return self.run_process(n, Kind::Pass, work);
        }
        if !self.agent_runs(n)? {
            return Ok(true);
        }
        let had_mishap = self.run_process(n, Kind::Pass, work)?;
        // The watch has that done after each change to the Node, which is when it matters most.
        if self.rng.u8(..PASSES_PER_CONDITION) == 0 {
            self.write_condition(n)?;
        }
        Ok(had_mishap)
    }

    /// The same with nothing before or after it.
    pub fn run_process(
        &mut self,
        n: usize,
        kind: Kind,
        work: impl FnOnce(&mut Agent),
    ) -> Result<bool, crate::Violation> {
        let mut before = self.state(n);
        let race = self.plan_race(n);
        let has_troubles = self.now < self.scenario.length;
        let failure = self.rng.choice(Failure::ALL).unwrap();
        let calls_before = self.rng.usize(..3);
        let is_planned = has_troubles && self.rng.u32(..self.scenario.steps_per_mishap) == 0;
        if is_planned {
            self.scheduler.fail_call(calls_before, failure);
        }

        let agent = self.nodes[n].agent.as_mut().unwrap();
        if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(|| work(agent))) {
            if !cause.is::<Crash>() {
                panic::resume_unwind(cause);
            }
            agent.stop();
            if self.is_kubernetes() {
                self.restart_agent(n, RESTART_LASTS);
            }
        }

        let (calls, is_spared) = self.scheduler.take_calls();
        let has_failed = is_planned && !is_spared;
        let mut had_mishap = has_failed || (self.scheduler.is_away() && !calls.is_empty());

        self.report.engine_steps += u64::from(kind == Kind::Pass);
        if had_mishap {
            self.report.mishaps += u64::from(kind == Kind::Pass);
            let how = has_failed.then_some((failure, calls_before));
            self.trace(n, || format!("  mishap {how:?} in {calls:?}"));
        }
        if let Some((race, left)) = race
            && self.finish_race(n, race, &left)
        {
            self.expect_change_kept(n, race, &left)?;
            // What was decided before a change that matters is decided again in the next pass.
            had_mishap |= race != Race::Nothing;
            before = left;
        }
        let is_whole = kind == Kind::Pass && !had_mishap && !calls.is_empty();
        self.expect_engine_kept_the_rules(n, &before, had_mishap, is_whole)?;
        Ok(had_mishap)
    }

    pub fn health(&mut self, n: usize) -> Option<NodeHealth> {
        let agent = self.nodes[n].agent.as_mut()?;
        Some(state::load(agent.context()).health)
    }

    /// Whether the node's protection has nothing more to do.
    pub fn is_at_rest(&mut self, n: usize) -> bool {
        if !self.nodes[n].is_active {
            return true;
        }
        self.health(n).is_none_or(|health| {
            *health.drain.state() == DrainState::InService
                && health.ledger.draining().next().is_none()
                && self.nodes[n].obligations.are_met()
        })
    }

    pub fn check_active_nodes_soon(&mut self) {
        for n in 0..self.nodes.len() {
            self.nodes[n].machine.lock().now = self.now;
            self.check_soon(n);
        }
    }

    /// Something has happened to the node, so its checks are no longer skipped.
    pub fn check_soon(&mut self, n: usize) {
        if !self.nodes[n].is_active || self.nodes[n].is_off {
            return;
        }
        self.nodes[n].quiet_checks = 0;
        match self.protection {
            Protection::Gpuvet => self.schedule_check(n),
            Protection::Poll => {
                let period = POLL_EVERY.as_secs();
                let since_last = (self.now.as_secs() + n as u64) % period;
                self.add_check(n, Duration::from_secs(period - since_last));
            }
            Protection::None => {}
        }
    }

    fn schedule_check(&mut self, n: usize) {
        let health = self.health(n).unwrap();
        let config = &self.nodes[n].agent.as_mut().unwrap().context().config;
        let has_work = repair::next_work(&health, config).needs_another_step();
        let is_urgent = drain::is_urgent(&health, wall(self.now))
            || health.drain.state().recount_at().is_some()
            || health.ledger.awaits_probe();

        let quiet_checks = self.nodes[n].quiet_checks;
        let pause = if quiet_checks == 0 && (is_urgent || has_work) {
            RETRY_AFTER
        } else if quiet_checks == 0 {
            // A check is due within one interval, however often something happens.
            let period = CHECK_EVERY.as_secs();
            Duration::from_secs(period - (self.now.as_secs() + n as u64) % period)
        } else if is_urgent {
            RETRY_AFTER * 4_u32.saturating_pow(quiet_checks)
        } else {
            CHECK_EVERY * 3_u32.saturating_pow(quiet_checks - 1)
        };
        self.add_check(n, pause.min(LONGEST_PAUSE));
    }

    fn add_check(&mut self, n: usize, delay: Duration) {
        self.nodes[n].round += 1;
        let round = self.nodes[n].round;
        self.after(delay, n, Event::Check { round });
    }

    pub fn read_log(&mut self, n: usize) -> Outcome {
        let had_mishap = self.run_engine(n, |context| drop(pass::run(context, Trigger::Event)))?;
        if self.is_kubernetes() && !had_mishap {
            self.expect_dead_gpu_cordoned(n)?;
        }
        Ok(())
    }

    pub fn check(&mut self, n: usize) -> Outcome {
        if self.protection == Protection::Poll {
            self.poll(n);
            return Ok(());
        }
        // Slurm's health check and the watcher's own take turns. Only the former reads the host.
        let trigger = match self.nodes[n].quiet_checks % 3 {
            1 => Trigger::Interval,
            _ => Trigger::Watcher(Scope::Job),
        };
        if self.is_kubernetes() && trigger == Trigger::Interval {
            self.read_node(n)?;
        }
        let had_mishap = self.run_engine(n, |context| drop(pass::run(context, trigger)))?;
        self.do_repairers_work(n)?;

        // A retry comes soon, unless the controller is away. Its return has every node checked.
        let node = &mut self.nodes[n];
        if !had_mishap || self.scheduler.is_away() {
            node.quiet_checks = (node.quiet_checks + 1).min(12);
        }
        self.schedule_check(n);
        Ok(())
    }

    /// slurmd runs this before it registers.
    pub fn run_first_health_check(&mut self, n: usize) -> Outcome {
        self.run_engine(n, |context| drop(pass::run(context, Trigger::Interval)))?;
        Ok(())
    }

    fn do_repairers_work(&mut self, n: usize) -> Outcome {
        let health = self.health(n).unwrap();
        let state = self.state(n);
        let node = &mut self.nodes[n];
        match repair::next_work(&health, &node.agent.as_mut().unwrap().context().config) {
            Work::TryCuda => {
                self.run_engine(n, |context| proof::try_cuda(context).unwrap())?;
            }
            Work::LoadTest if !node.is_testing && gate_test::may_run_on(&state) => {
                node.is_testing = true;
                let (boot, began) = (node.boot, wall(self.now));
                self.after(TEST_LASTS, n, Event::TestEnds { boot, began });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn end_test(&mut self, n: usize, began: UnixTime) -> Outcome {
        self.nodes[n].is_testing = false;
        // A test gives way to a job, and to an admin.
        if !gate_test::may_run_on(&self.state(n)) {
            return Ok(());
        }
        let outcomes: Vec<_> = (0..GPUS).map(|gpu| self.test_gpu(n, gpu)).collect();
        if outcomes.iter().all(|outcome| outcome.grade == Grade::Pass) {
            self.nodes[n].obligations.owes_test = false;
            self.nodes[n].obligations.was_repaired = false;
        }
        self.report.load_tests += 1;
        self.trace(n, || {
            let grades: Vec<Grade> = outcomes.iter().map(|outcome| outcome.grade).collect();
            format!("  tested: {grades:?}")
        });
        self.run_engine(n, |context| {
            state::update(context, |health| {
                health.enter_test(Level::Standard, &outcomes, began, &context.now());
                Ok(())
            })
            .unwrap();
            pass::run(context, Trigger::Watcher(Scope::Job));
        })?;
        Ok(())
    }

    fn test_gpu(&self, n: usize, gpu: usize) -> load_test::Outcome {
        let machine = self.nodes[n].machine.lock();
        let fault = machine.fault;
        let (grade, detail) = if machine.lacks_libcuda {
            (Grade::Unknown, NO_LIBCUDA)
        } else if fault.is_some_and(|fault| fault.fails(&[gpu])) {
            (Grade::Unknown, "CUDA_ERROR_UNKNOWN")
        } else if fault.is_some_and(|it| it.kind == Fault::WrongResults && it.gpu == gpu) {
            (Grade::Failed, "wrong results")
        } else {
            (Grade::Pass, "")
        };
        let gpu = (&machine.gpu(gpu).id).into();
        load_test::Outcome::new(Test::Burn, Some(&gpu), grade, detail)
    }

    fn poll(&mut self, n: usize) {
        let has_symptom = {
            let machine = self.nodes[n].machine.lock();
            let fault = machine.fault.filter(|it| it.kind != Fault::WrongResults);
            fault.is_some() || machine.alarm.is_some()
        };
        let state = self.state(n);
        if has_symptom && !state.drained {
            self.drain(n, POLLS_REASON);
        } else if !has_symptom && state.reason == POLLS_REASON && !state.rebooting {
            self.resume(n);
        }
    }
}
