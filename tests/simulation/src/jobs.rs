//! Slurm's jobs, or pods. The queue is never empty, and a node runs one job at a time.

use std::cell::Cell;
use std::time::Duration;

use gpuvet_engine::job::{self, Admission, NewJob};
use gpuvet_model::readings::scheduler::{JobState, JobStatus, OwnReason};
use gpuvet_model::types::id::JobId;

use crate::event::Event;
use crate::machine::{Fault, GPUS, OpenFault};
use crate::node::Job;
use crate::scheduler::Scheduler;
use crate::world::{Outcome, World};

const USERS: u32 = 20;
/// The user whose script is broken.
const CARELESS_USER: u32 = 1000;
/// How long a job takes to fail on a dead GPU, or by its own mistake.
const TIME_TO_FAIL: Duration = Duration::from_secs(10);
/// One job in so many fails by its own mistake.
const JOBS_PER_MISTAKE: u32 = 10;

impl World<'_> {
    pub fn dispatch_soon(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        if node.is_active && node.job.is_none() && !node.awaits_dispatch {
            node.awaits_dispatch = true;
            let delay = Duration::from_millis(self.rng.u64(100..3000));
            self.after(delay, n, Event::Dispatch);
        }
    }

    pub fn dispatch(&mut self, n: usize) {
        let state = self.state(n);
        let node = &mut self.nodes[n];
        node.awaits_dispatch = false;
        if node.is_active && node.job.is_none() && !state.drained && !state.down {
            let id = self.assign_job(n);
            self.after(Duration::from_millis(200), n, Event::Prolog(id));
        }
    }

    pub fn assign_job(&mut self, n: usize) -> JobId {
        let node = &mut self.nodes[n];
        let is_broken = node.broken_jobs > 0;
        node.broken_jobs -= u32::from(is_broken);
        // No two steps assign a job each, so the step numbers the job.
        let id = JobId(self.report.steps as u32);
        let gpus = if self.rng.bool() {
            (0..GPUS).collect()
        } else {
            vec![self.rng.usize(..GPUS)]
        };
        node.job = Some(Job {
            id,
            user: CARELESS_USER + if is_broken { 0 } else { self.rng.u32(1..USERS) },
            gpus,
            started: Duration::MAX,
            has_failed: is_broken || self.rng.u32(..JOBS_PER_MISTAKE) == 0,
            is_lost: false,
            is_found: false,
        });
        self.change_state(n, |state| state.busy = true);
        id
    }

    pub fn run_prolog(&mut self, n: usize) -> Outcome {
        if self.is_kubernetes() {
            return self.start_pod(n);
        }
        let job = self.nodes[n].job.clone().unwrap();
        let positions: Vec<String> = job.gpus.iter().map(usize::to_string).collect();
        let new = NewJob {
            id: job.id,
            user: Some(job.user),
            nodes: self.nodes[n].name.clone(),
            gpu_positions: positions.join(","),
            visible_devices: positions.join(","),
            ..NewJob::default()
        };
        // As in the hook, a prolog that dies leaves what it had decided.
        let admission = Cell::new(Admission::Start);
        let had_mishap = self.run_engine(n, |context| {
            job::start(context, &new, &|decided| admission.set(decided));
        })?;

        if admission.get() == Admission::Refuse {
            self.trace(n, || format!("  refused {job:?}"));
            self.expect_job_may_be_refused(n, had_mishap)?;
            self.report.jobs_refused += 1;
            self.free_node(n);
            self.after(Duration::from_millis(10), n, Event::PrologFailed);
            return Ok(());
        }
        self.trace(n, || format!("  started {job:?}"));
        self.expect_job_may_start(n, &job, had_mishap)?;
        self.run_job(n);
        Ok(())
    }

    /// Nothing can refuse a pod. So the check at its start must keep the next one off.
    fn start_pod(&mut self, n: usize) -> Outcome {
        let was_withheld = self.state(n).comment.contains("withheld");
        let job = self.nodes[n].job.clone().unwrap();
        self.trace(n, || format!("  started {job:?}"));
        let had_mishap = self.find_pod(n)?;
        if had_mishap || self.nodes[n].agent_is_down || self.state(n).drained {
            self.nodes[n].obligations.forget_jobs();
        } else {
            self.expect_job_may_start(n, &job, false)?;
        }
        // The agent follows only a pod that starts under a fault which it knows of.
        if !was_withheld {
            self.nodes[n].obligations.forget_jobs();
        }
        self.run_job(n);
        Ok(())
    }

    fn run_job(&mut self, n: usize) {
        let mut job = self.nodes[n].job.clone().unwrap();
        job.started = self.now;
        if let Some(fault) = self.nodes[n].machine.lock().fault {
            let is_miscalculated =
                fault.kind == Fault::WrongResults && job.gpus.contains(&fault.gpu);
            job.is_lost = !job.has_failed && (fault.fails(&job.gpus) || is_miscalculated);
            job.has_failed |= fault.fails(&job.gpus);
        }
        self.report.jobs_lost += u64::from(job.is_lost);
        let length = if job.has_failed {
            TIME_TO_FAIL
        } else {
            self.around(self.scenario.job_length)
        };
        self.after(length, n, Event::JobEnds(job.id));
        self.set_status(&job, JobState::Running);
        self.nodes[n].job = Some(job);
    }

    pub fn hit_running_job(&mut self, n: usize, fault: &OpenFault) {
        if let Some(job) = &mut self.nodes[n].job
            && job.started <= self.now
            && !job.has_failed
            && fault.fails(&job.gpus)
        {
            job.has_failed = true;
            self.report.jobs_hit += 1;
            let id = job.id;
            self.after(TIME_TO_FAIL, n, Event::JobEnds(id));
        }
    }

    /// The job that is running ends early, so that the broken ones meet the node as it is now.
    pub fn submit_broken_jobs(&mut self, n: usize, count: u32) {
        self.nodes[n].broken_jobs = count;
        if let Some(job) = self.nodes[n].job.clone()
            && job.started <= self.now
        {
            self.after(TIME_TO_FAIL, n, Event::JobEnds(job.id));
        }
    }

    pub fn end_job(&mut self, n: usize) -> Outcome {
        let job = self.nodes[n].job.clone().unwrap();
        let state = if job.has_failed {
            JobState::Failed
        } else {
            JobState::Completed
        };
        self.set_status(&job, state);
        self.note_job_end(n, &job);
        if self.is_kubernetes() {
            self.end_pod(n, &job)?;
        } else {
            self.run_engine(n, |context| drop(job::end(context, job.id)))?;
        }
        self.free_node(n);
        Ok(())
    }

    fn free_node(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.job = None;
        if let Some(agent) = &mut node.agent {
            agent.retire_jobs();
        }
        self.change_state(n, |state| state.busy = false);
    }

    fn set_status(&self, job: &Job, state: JobState) {
        if let Scheduler::Slurm(slurm) = &self.scheduler
            && self.protection == crate::Protection::Gpuvet
        {
            let ran_for = self.now - job.started;
            let status = JobStatus { state, ran_for };
            slurm.cluster().job_statuses.insert(job.id, status);
        }
    }

    pub fn drain_for_prolog(&mut self, n: usize) {
        if !self.state(n).drained {
            self.drain(n, "Prolog error");
            self.change_state(n, |state| state.own_reason = Some(OwnReason::PrologFailed));
        }
    }
}
