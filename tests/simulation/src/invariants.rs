//! What must always hold. It is judged from what is really wrong with each node and from the
//! scheduler's state, and never from what gpuvet believes.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::readings::scheduler::{SchedulerNode, is_ours};

use crate::Protection;
use crate::machine::{Fault, OpenFault};
use crate::node::{Job, Node};
use crate::node_objects::Race;
use crate::world::{Outcome, World};

/// A driver that has been silent for less may only be slow.
const HUNG_AFTER: Duration = Duration::from_secs(30);
/// Just after a boot, a silent driver may still be starting.
const BOOTED_AFTER: Duration = Duration::from_mins(5);
/// Nodes that drain together have counted again by then.
const BUDGET_SETTLES_WITHIN: Duration = Duration::from_mins(10);

const OTHER_NODES_IN_TRACE: usize = 2;

/// An invariant that did not hold.
#[derive(Debug, thiserror::Error)]
#[error("Seed {seed} breaks invariant {invariant} on {node}: {what}\n{trace}")]
pub struct Violation {
    /// It replays the run.
    pub seed: u64,
    /// The invariant's number in the manual.
    pub invariant: u8,
    node: String,
    what: &'static str,
    /// The node's latest steps.
    trace: String,
}

/// What gpuvet owes on one node, by what has happened there.
#[derive(Debug, Default)]
pub struct Obligations {
    /// The node was repaired under gpuvet's drain, and has passed no load test since.
    pub owes_test: bool,
    /// A job has run with nothing wrong, and nothing has gone wrong since.
    pub has_run_job_in_peace: bool,
    /// A reboot has lifted a drain, and no job has started since.
    pub was_lifted: bool,
    /// A reset or a reboot has ended a fault, and no load test has run since.
    pub was_repaired: bool,
    /// A person has resumed the node with its present fault, and so takes that on.
    is_overruled: bool,
    /// Since when it has been drained by gpuvet on a count of the budget.
    in_budget_since: Option<Duration>,
    /// The users of the latest jobs in a row that failed at once under a fault, where gpuvet could
    /// follow each from its start. Three of these oblige it to drain the node.
    row_of_failures: Vec<u32>,
    /// One of that row would have run but for its own mistake.
    row_had_sound_gpus: bool,
    /// gpuvet saw the running job start with the present fault, and had no mishap in that.
    can_follow_job: bool,
    /// The users of all jobs that have failed at once since the node last had no symptom. gpuvet
    /// may drain past the budget only if these allow it.
    failed_users: Vec<u32>,
    /// The drain or the return of which the site's hook has yet to hear.
    unannounced: Vec<&'static str>,
}

impl Obligations {
    pub fn are_met(&self) -> bool {
        !self.owes_test && self.unannounced.is_empty()
    }

    pub fn begin_fault(&mut self) {
        self.is_overruled = false;
        self.has_run_job_in_peace = false;
        self.forget_jobs();
    }

    pub fn forget_jobs(&mut self) {
        self.row_of_failures.clear();
        self.can_follow_job = false;
    }

    pub fn reboot(&mut self, is_diskless: bool) {
        self.forget_jobs();
        self.has_run_job_in_peace = false;
        // What the node had yet to send is gone with its memory.
        if is_diskless {
            self.unannounced.clear();
        }
    }
}

fn trace_of(node: &Node) -> String {
    let steps: Vec<&str> = node.steps.iter().map(String::as_str).collect();
    steps.join("\n")
}

fn count_users(users: &[u32]) -> usize {
    users.iter().collect::<BTreeSet<_>>().len()
}

fn is_in_budget(state: &SchedulerNode) -> bool {
    state.is_drained_by_us() && state.reason.contains("(in budget)")
}

impl World<'_> {
    fn expect(&self, holds: bool, n: usize, invariant: u8, what: &'static str) -> Outcome {
        if holds || self.protection != Protection::Gpuvet {
            return Ok(());
        }
        let node = &self.nodes[n];
        let disk = if node.is_diskless { " (diskless)" } else { "" };
        Err(Violation {
            seed: self.scenario.seed,
            invariant,
            node: format!("{}{disk}", node.name),
            what,
            trace: trace_of(node),
        })
    }

    /// The default: a tenth of the nodes, and at least two.
    fn budget(&self) -> usize {
        (self.nodes.len() / 10).max(2)
    }

    pub fn budget_has_room(&self) -> bool {
        self.scheduler.count_drained(is_in_budget) < self.budget()
    }

    /// The node's fault, if anything short of a load test shows it and no person has taken it on.
    fn visible_fault(&self, n: usize) -> Option<OpenFault> {
        let node = &self.nodes[n];
        let machine = node.machine.lock();
        machine.fault.filter(|fault| match fault.kind {
            Fault::WrongResults => false,
            Fault::DriverHung => {
                self.now - fault.since >= HUNG_AFTER && machine.uptime() >= BOOTED_AFTER
            }
            kind => !(kind.is_event() && node.obligations.is_overruled),
        })
    }

    /// Invariants 1, 2 and 3, for a job that the prolog has let start.
    pub fn expect_job_may_start(&mut self, n: usize, job: &Job, had_mishap: bool) -> Outcome {
        if self.protection != Protection::Gpuvet {
            return Ok(());
        }
        // Without the controller, a node cannot know that its pause has ended.
        let seems_paused = had_mishap && self.health(n).is_some_and(|it| it.pause().is_some());
        if self.nodes[n].is_paused || seems_paused {
            self.nodes[n].obligations.forget_jobs();
            return Ok(());
        }
        let fault = self.visible_fault(n);
        let obligations = &self.nodes[n].obligations;
        // Without the controller, gpuvet cannot know whether a person has resumed the node, or
        // whether the budget has room again.
        if let Some(fault) = fault.filter(|fault| fault.fails(&job.gpus) && !had_mishap) {
            self.expect(
                !fault.kind.is_proof(),
                n,
                1,
                "a job started on a GPU proved dead",
            )?;
            let what = "a job started on a failed GPU while the budget had room";
            self.expect(!self.budget_has_room(), n, 1, what)?;
        }
        self.expect(
            !obligations.owes_test,
            n,
            2,
            "a job started before the load test",
        )?;

        if let (Some(_), Some(users)) = (fault, obligations.row_of_failures.last_chunk::<3>()) {
            let could_have_run = obligations.row_had_sound_gpus;
            let is_proved = !could_have_run || count_users(users) > 1;
            let what = "a job started after failed jobs had given proof";
            self.expect(!is_proved || had_mishap, n, 3, what)?;
        }
        let can_follow_job = fault.is_some() && !had_mishap && !self.state(n).drained;
        self.nodes[n].obligations.can_follow_job = can_follow_job;
        self.nodes[n].obligations.was_lifted = false;
        Ok(())
    }

    /// Invariant 7, for a job that the prolog has refused.
    pub fn expect_job_may_be_refused(&self, n: usize, had_mishap: bool) -> Outcome {
        let holds = !self.nodes[n].is_paused || had_mishap;
        self.expect(holds, n, 7, "a paused node refused a job")
    }

    /// A paused node neither follows jobs nor counts the budget again.
    pub fn note_pause_order(&mut self, n: usize) {
        let obligations = &mut self.nodes[n].obligations;
        obligations.forget_jobs();
        obligations.in_budget_since = None;
    }

    pub fn note_job_end(&mut self, n: usize, job: &Job) {
        let node = &mut self.nodes[n];
        let fault = node.machine.lock().fault;
        let has_symptom = fault.is_some() || node.machine.lock().alarm.is_some();
        let obligations = &mut node.obligations;
        obligations.has_run_job_in_peace = !has_symptom;

        let failed_at_once = job.has_failed && self.now - job.started <= Duration::from_mins(1);
        if failed_at_once && obligations.can_follow_job {
            let was_doomed = fault.is_some_and(|fault| fault.fails(&job.gpus));
            obligations.row_had_sound_gpus &= !obligations.row_of_failures.is_empty();
            obligations.row_had_sound_gpus |= !was_doomed;
            obligations.row_of_failures.push(job.user);
        } else {
            obligations.row_of_failures.clear();
        }
        if !has_symptom {
            obligations.failed_users.clear();
        } else if failed_at_once {
            obligations.failed_users.push(job.user);
        }
    }

    pub fn note_repair(&mut self, n: usize) {
        let state = self.state(n);
        let node = &mut self.nodes[n];
        let is_faulty = node.machine.lock().fault.is_some();
        node.obligations.forget_jobs();
        node.obligations.in_budget_since = None;
        node.obligations.was_repaired |= is_faulty;
        node.obligations.owes_test |= is_faulty && state.is_drained_by_us();
    }

    /// A node that has a false alarm too stays withheld, and is tested when that is over.
    pub fn note_repair_in_service(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.obligations.forget_jobs();
        node.obligations.owes_test |= node.machine.lock().alarm.is_none();
        node.obligations.was_repaired = true;
    }

    pub fn note_resume(&mut self, n: usize) {
        let obligations = &mut self.nodes[n].obligations;
        obligations.owes_test = false;
        obligations.was_repaired = false;
        obligations.is_overruled = true;
        obligations.in_budget_since = None;
        obligations.forget_jobs();
    }

    pub fn note_new_node_object(&mut self, n: usize, had_our_cordon: bool) {
        let obligations = &mut self.nodes[n].obligations;
        obligations.was_lifted |= had_our_cordon;
        obligations.in_budget_since = None;
    }

    /// What is neither on a disk nor on the Node, no agent can know.
    pub fn note_new_boot(&mut self, n: usize) {
        let state = self.state(n);
        let copy = SchedulerCopy::of(&state);
        let node = &mut self.nodes[n];
        if node.is_diskless {
            node.is_paused &= copy.order.is_some();
            node.obligations.owes_test &= state.drained || copy.drain.is_some();
        }
    }

    /// Invariant 1 on Kubernetes, after a whole pass for a line of the log.
    pub fn expect_dead_gpu_cordoned(&self, n: usize) -> Outcome {
        let is_dead = self.visible_fault(n).is_some_and(|it| it.kind.is_proof());
        let holds = !is_dead || self.nodes[n].is_paused || self.state(n).drained;
        self.expect(
            holds,
            n,
            1,
            "a node with a dead GPU was not cordoned at once",
        )
    }

    /// Invariant 6 on Kubernetes, after the agent has seen to its condition.
    pub fn expect_condition_says_why(&self, n: usize) -> Outcome {
        let (state, fault) = self.with_node_object(n, |it| (it.state(), it.fault()));
        let holds = !state.is_drained_by_us() || fault == Some(state.reason);
        self.expect(
            holds,
            n,
            6,
            "the condition does not say why the node is cordoned",
        )
    }

    /// Invariant 9, for a change that came between the agent's read and its patch.
    pub fn expect_change_kept(&self, n: usize, race: Race, left: &SchedulerNode) -> Outcome {
        let state = self.state(n);
        let holds = match race {
            Race::Nothing => true,
            Race::Cordon | Race::Uncordon => {
                (state.drained, &state.reason) == (left.drained, &left.reason)
            }
            Race::Pause => SchedulerCopy::of(&state).order == SchedulerCopy::of(left).order,
        };
        self.expect(holds, n, 9, "a concurrent change was lost")
    }

    /// Invariants 3, 4, 6, 7 and 8, after a step of the engine's. A step `is_whole` if it has
    /// reached the controller, and nothing has gone wrong in it.
    pub fn expect_engine_kept_the_rules(
        &mut self,
        n: usize,
        before: &SchedulerNode,
        had_mishap: bool,
        is_whole: bool,
    ) -> Outcome {
        let has_trespassed = self.is_kubernetes() && self.api_server().cluster().has_trespassed;
        let what = "another's cordon, taint, annotation or condition was changed";
        self.expect(!has_trespassed, n, 8, what)?;

        let after = self.state(n);
        let shown = |state: &SchedulerNode| (state.drained, state.down, state.reason.clone());
        let is_unchanged = shown(&after) == shown(before);
        let is_anothers = !before.reason.is_empty() && !is_ours(&before.reason);
        let was_admins = is_anothers && before.own_reason.is_none();
        self.expect(
            !was_admins || is_unchanged,
            n,
            4,
            "an admin's drain was changed",
        )?;

        let node = &self.nodes[n];
        let what = "a paused node was drained or released";
        self.expect(!node.is_paused || is_unchanged, n, 7, what)?;
        let has_fault = node.machine.lock().fault.is_some();
        self.report.paused_with_fault += u64::from(node.is_paused && has_fault);

        self.expect_announcements(n, before, &after, is_whole)?;
        self.expect_proof(n, before, &after)?;
        self.expect_budget(n, before, &after, had_mishap)
    }

    fn expect_announcements(
        &mut self,
        n: usize,
        before: &SchedulerNode,
        after: &SchedulerNode,
        is_whole: bool,
    ) -> Outcome {
        let node = &mut self.nodes[n];
        let unannounced = &mut node.obligations.unannounced;
        match (before.is_drained_by_us(), after.is_drained_by_us()) {
            (false, true) => unannounced.push("drain"),
            (true, false) => unannounced.push("return"),
            _ => {}
        }
        for event in node.agent.as_mut().unwrap().take_notices() {
            if let Some(place) = unannounced.iter().position(|owed| *owed == event) {
                unannounced.remove(place);
            }
            self.report.shared_causes += u64::from(event == "shared_cause");
        }
        let holds = unannounced.is_empty() || !is_whole;
        self.expect(holds, n, 6, "a drain or a release was not announced")
    }

    /// A fault that is no proof may drain past the budget only once three jobs have failed, and on
    /// a node that is usable only if those were of two users.
    fn expect_proof(&mut self, n: usize, before: &SchedulerNode, after: &SchedulerNode) -> Outcome {
        let obligations = &self.nodes[n].obligations;
        // A drain that software has lifted comes back as it was.
        let is_new = !before.drained && !obligations.was_lifted && !obligations.was_repaired;
        let names = |causes: &[&str]| causes.iter().any(|cause| after.reason.contains(cause));
        let is_usable = names(&[" NVLink "]);
        let needs_jobs = is_usable || names(&[" fabric ", " Xid 119 ", " driver hung "]);
        if !is_new || !needs_jobs || !after.is_drained_by_us() || is_in_budget(after) {
            return Ok(());
        }
        let failed = &obligations.failed_users;
        self.expect(
            failed.len() >= 3,
            n,
            3,
            "a node drained past the budget with no proof",
        )?;
        let what = "one user's jobs took a usable node out";
        self.expect(!is_usable || count_users(failed) > 1, n, 3, what)?;
        self.report.proved_by_jobs += 1;
        Ok(())
    }

    fn expect_budget(
        &mut self,
        n: usize,
        before: &SchedulerNode,
        after: &SchedulerNode,
        had_mishap: bool,
    ) -> Outcome {
        let obligations = &mut self.nodes[n].obligations;
        if !is_in_budget(after) {
            obligations.in_budget_since = None;
            return Ok(());
        }
        // A drain for the load test after a repair needs no room.
        let is_for_test = obligations.was_lifted || obligations.was_repaired;
        let is_new = !before.is_drained_by_us() && !is_for_test;
        if is_new || (had_mishap && obligations.in_budget_since.is_some()) {
            obligations.in_budget_since = Some(self.now);
        }
        let is_settled = |since: Duration| self.now - since > BUDGET_SETTLES_WITHIN;
        let settled = self.nodes.iter().filter(|node| {
            let since = node.obligations.in_budget_since;
            since.is_some_and(is_settled) && is_in_budget(&self.scheduler.state(&node.name))
        });
        let settled: Vec<&Node> = settled.collect();
        let what = "more nodes than the budget stay drained without proof";
        let outcome = self.expect(settled.len() <= self.budget(), n, 3, what);
        outcome.map_err(|mut violation| {
            let others = settled.iter().filter(|it| it.name != self.nodes[n].name);
            for other in others.take(OTHER_NODES_IN_TRACE) {
                violation.trace += &format!("\n\nOn {}:\n{}", other.name, trace_of(other));
            }
            violation
        })
    }

    /// The first half of invariant 5. A fault without proof may wait for room in the budget, unless
    /// that also `had_room` half an hour ago.
    pub fn expect_faulty_nodes_out(&self, had_room: bool) -> Outcome {
        let may_withhold = !(had_room && self.budget_has_room());
        for n in 0..self.nodes.len() {
            let state = self.state(n);
            if let Some(fault) = self.visible_fault(n) {
                let is_withheld =
                    may_withhold && !fault.kind.is_proof() && state.comment.contains("withheld");
                let holds = state.drained || state.down || is_withheld;
                self.expect(holds, n, 5, "a faulty node is in service")?;
            }
        }
        Ok(())
    }

    /// The second half.
    pub fn expect_all_nodes_back(&self) -> Outcome {
        for n in 0..self.nodes.len() {
            let state = self.state(n);
            let is_back = !state.drained && !state.down && !self.nodes[n].is_active;
            self.expect(is_back, n, 5, "the node has not come back")?;
        }
        Ok(())
    }
}
