//! The scheduler's calls, made through the helper.

mod expedite;
mod helper;
mod scontrol;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use gpuvet_model::config::CommentField;
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::goodput::{Attempt, JobList, JobRow};
use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::jobs::{HoldRelease, JobImpact, RestartCapacity, RunningJob};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::{JobStatus, SchedulerNode};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{Accounting, Error, JobControl, NodeControl, Result, Transport};
use helper::{Helper, NoAnswer};
use scontrol::Scontrol;
use serde::de::DeserializeOwned;

use crate::protocol::{self, GpuNode, JobQuery, Request};
use crate::{Commands, fanout, node_state};

/// One thread's connection to Slurm. It starts the helper at the first call, and again after a
/// call that failed.
///
/// A helper that was built for another release of Slurm cannot run. Nodes must drain and return
/// all the same, so those calls then go through `scontrol`.
pub struct Client {
    program: PathBuf,
    commands: Commands,
    helper: Option<Helper>,
    fallback_reason: Option<String>,
}

impl Client {
    pub(crate) fn new(program: &Path, commands: Commands) -> Self {
        Self {
            program: program.into(),
            commands,
            helper: None,
            fallback_reason: None,
        }
    }

    /// Checks that the helper can run at all. No daemon is asked.
    pub fn ready(&mut self, deadline: Instant) -> Result<()> {
        self.call(&Request::Ready, deadline)
    }

    /// A user's recent jobs. It is in no trait, so that the watcher does not carry its code.
    pub fn job_list(&mut self, query: JobQuery, deadline: Instant) -> Result<JobList> {
        self.call(&Request::JobList(query), deadline)
    }

    fn call<T: DeserializeOwned>(&mut self, request: &Request, deadline: Instant) -> Result<T> {
        self.ask_helper(request, deadline)?
    }

    fn call_or_scontrol<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        deadline: Instant,
        fallback: impl FnOnce(&Scontrol) -> std::result::Result<T, String>,
    ) -> Result<T> {
        let why = match self.ask_helper(request, deadline) {
            Ok(answer) => return answer,
            Err(NoAnswer::Timeout) => return Err(NoAnswer::Timeout.into()),
            Err(NoAnswer::Stopped(why)) => why,
            Err(why @ NoAnswer::Start { .. }) => why.to_string(),
        };
        match fallback(&Scontrol::new(&self.commands, deadline)) {
            Ok(answer) => {
                self.fallback_reason = Some(why);
                Ok(answer)
            }
            Err(failure) => {
                Err(NoAnswer::Stopped(format!("{why}; and scontrol failed: {failure}")).into())
            }
        }
    }

    /// The inner result is Slurm's answer.
    fn ask_helper<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        deadline: Instant,
    ) -> std::result::Result<Result<T>, NoAnswer> {
        let mut helper = match self.helper.take() {
            Some(helper) => helper,
            None => Helper::start(&self.program, self.commands.slurm_conf())?,
        };
        let printed = helper.ask(request, deadline)?;
        let answer: Result<T> =
            protocol::decode(&printed).map_err(|error| NoAnswer::Stopped(error.to_string()))?;
        // After a failure, its connection to slurmdbd may be broken.
        if answer.is_ok() {
            self.helper = Some(helper);
        }
        Ok(answer)
    }
}

impl NodeControl for Client {
    fn prepare(&mut self) {
        if self.helper.is_none() {
            self.helper = Helper::start(&self.program, self.commands.slurm_conf()).ok();
        }
    }

    fn node(&mut self, name: &str, deadline: Instant) -> Result<SchedulerNode> {
        let request = Request::NodeState { node: name.into() };
        let node = self.call_or_scontrol(&request, deadline, |scontrol| scontrol.node(name))?;
        Ok(node_state::read_reason(node))
    }

    fn nodes(&mut self, deadline: Instant) -> Result<Vec<Peer>> {
        let nodes =
            self.call_or_scontrol(&Request::Nodes, deadline, |scontrol| scontrol.nodes())?;
        let read = |peer: Peer| Peer {
            state: node_state::read_reason(peer.state),
            ..peer
        };
        Ok(nodes.into_iter().map(read).collect())
    }

    fn own_user(&mut self, deadline: Instant) -> Result<u32> {
        self.call_or_scontrol(&Request::SlurmUser, deadline, |scontrol| {
            scontrol.slurm_user()
        })
    }

    fn drain(&mut self, name: &str, reason: &str, deadline: Instant) -> Result<()> {
        let request = Request::Drain {
            node: name.into(),
            reason: reason.into(),
        };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            scontrol.update(name, &["state=drain", &format!("reason=\"{reason}\"")])
        })
    }

    fn release(&mut self, name: &str, deadline: Instant) -> Result<()> {
        let request = Request::Undrain { node: name.into() };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            scontrol.update(name, &["state=undrain"])
        })
    }

    fn resume(&mut self, name: &str, deadline: Instant) -> Result<()> {
        let request = Request::Resume { node: name.into() };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            scontrol.update(name, &["state=resume"])
        })
    }

    fn set_comment(&mut self, nodes: &str, comment: &str, deadline: Instant) -> Result<()> {
        let request = Request::Comment {
            node: nodes.into(),
            comment: comment.into(),
        };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            scontrol.update(nodes, &[&format!("comment={comment}")])
        })
    }

    fn set_extra(&mut self, nodes: &str, extra: &str, deadline: Instant) -> Result<()> {
        let request = Request::Extra {
            node: nodes.into(),
            extra: extra.into(),
        };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            scontrol.update(nodes, &[&format!("extra={extra}")])
        })
    }

    /// libslurm has no public call for this, and `scontrol` does not say how far a request got.
    fn reboot(&mut self, name: &str, deadline: Instant) -> Result<()> {
        Scontrol::new(&self.commands, deadline)
            .reboot(name)
            .map_err(|why| Error::MayHaveHappened(format!("scontrol: {why}")))
    }

    fn budget_usage(&mut self, name: &str, deadline: Instant) -> Result<BudgetUsage> {
        let request = Request::Fleet { node: name.into() };
        self.call_or_scontrol(&request, deadline, |scontrol| {
            Ok(BudgetUsage::around(name, scontrol.nodes()?))
        })
    }

    fn responding_nodes(&mut self, deadline: Instant) -> Result<Vec<String>> {
        self.call(&Request::RespondingNodes, deadline)
    }

    fn gpu_nodes(&mut self, deadline: Instant) -> Result<Vec<NodeSummary>> {
        let nodes: Vec<GpuNode> = self.call(&Request::GpuNodes, deadline)?;
        Ok(nodes.into_iter().map(NodeSummary::from).collect())
    }

    fn controller_start(&mut self, deadline: Instant) -> Result<UnixTime> {
        self.call_or_scontrol(&Request::ControllerStart, deadline, |scontrol| {
            scontrol.controller_start()
        })
    }

    fn maintenance(&mut self, name: &str, deadline: Instant) -> Result<Vec<(UnixTime, UnixTime)>> {
        self.call(&Request::Maintenance { node: name.into() }, deadline)
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }
}

impl JobControl for Client {
    fn running_job(&mut self, job: JobId, deadline: Instant) -> Result<Option<RunningJob>> {
        self.call(&Request::RunningJob { job }, deadline)
    }

    fn job_status(&mut self, job: JobId, deadline: Instant) -> Result<Option<JobStatus>> {
        let request = Request::JobStatus { job };
        self.call_or_scontrol(&request, deadline, |scontrol| scontrol.job_status(job))
    }

    fn gpu_shares(
        &mut self,
        job: JobId,
        node: &str,
        deadline: Instant,
    ) -> Result<Option<Vec<f64>>> {
        let node = node.into();
        self.call(&Request::GpuShares { job, node }, deadline)
    }

    fn restart_capacity(
        &mut self,
        job: &RunningJob,
        impact: &JobImpact,
        deadline: Instant,
    ) -> Result<RestartCapacity> {
        let request = Request::Room {
            job: job.clone(),
            trouble: impact.clone(),
        };
        self.call(&request, deadline)
    }

    fn notify(&mut self, job: JobId, text: &str, deadline: Instant) -> Result<()> {
        let text = text.into();
        self.call(&Request::Tell { job, text }, deadline)
    }

    fn signal(&mut self, job: JobId, signal: Signal, deadline: Instant) -> Result<()> {
        self.call(&Request::Signal { job, signal }, deadline)
    }

    fn requeue(&mut self, job: JobId, hold: bool, deadline: Instant) -> Result<()> {
        self.call(&Request::Requeue { job, hold }, deadline)
    }

    fn cancel(&mut self, job: JobId, deadline: Instant) -> Result<()> {
        self.call(&Request::Cancel { job }, deadline)
    }

    /// Slurm's commands keep their own deadline, and do not say how far a request got.
    fn release_expedited(&mut self, job: JobId, _: Instant) -> Result<HoldRelease> {
        expedite::release(&self.commands, job)
            .map_err(|error| Error::MayHaveHappened(error.to_string()))
    }
}

impl Accounting for Client {
    fn attempts(
        &mut self,
        job: JobId,
        field: CommentField,
        deadline: Instant,
    ) -> Result<Vec<Attempt>> {
        self.call(&Request::Attempts { job, field }, deadline)
    }

    fn history(
        &mut self,
        job: JobId,
        array_task: Option<u32>,
        fields: Vec<CommentField>,
        deadline: Instant,
    ) -> Result<Vec<JobRow>> {
        let request = Request::History {
            job,
            array_task,
            fields,
        };
        self.call(&request, deadline)
    }

    fn unrecorded(
        &mut self,
        nodes: Vec<String>,
        running_since: UnixTime,
        ended_after: UnixTime,
        field: CommentField,
        deadline: Instant,
    ) -> Result<Vec<Attempt>> {
        let request = Request::Unrecorded {
            known: nodes,
            since: running_since,
            from: ended_after,
            field,
        };
        self.call(&request, deadline)
    }

    fn write_comment(
        &mut self,
        attempt: &Attempt,
        field: CommentField,
        text: &str,
        deadline: Instant,
    ) -> Result<()> {
        let request = Request::WriteComment {
            attempt: attempt.clone(),
            field,
            text: text.into(),
        };
        self.call(&request, deadline)
    }
}

impl Transport for Client {
    fn send(
        &mut self,
        nodes: &str,
        socket: &Path,
        message: String,
        deadline: Instant,
    ) -> Result<()> {
        let request = Request::Forward {
            nodes: nodes.into(),
            socket: socket.display().to_string(),
            message,
        };
        self.call(&request, deadline)
    }

    fn send_to_each(
        &mut self,
        nodes: &[&Peer],
        socket: &Path,
        message: String,
        deadline: Instant,
    ) -> Result<BTreeMap<String, String>> {
        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let request = Request::ForwardToEach {
            nodes: names.join(","),
            has_dynamic: nodes.iter().any(|node| node.state.transient),
            socket: socket.display().to_string(),
            message,
            timeout: deadline.saturating_duration_since(Instant::now()),
        };
        let last_chance = deadline + fanout::longest_overrun(nodes.len());
        let by_cause: Vec<(String, String)> = self.call(&request, last_chance)?;

        let mut failures = BTreeMap::new();
        for (why, list) in by_cause {
            let note = |node: &str| drop(failures.insert(node.into(), why.clone()));
            hostlist::for_each(&list, note)
                .map_err(|error| Error::MayHaveHappened(error.to_string()))?;
        }
        Ok(failures)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn ask_through(program: &str, timeout: Duration) -> Error {
        let mut client = Client::new(Path::new(program), Commands::default());
        client.ready(Instant::now() + timeout).unwrap_err()
    }

    #[test]
    fn a_helper_that_never_answers_is_abandoned() {
        let error = ask_through("cat", Duration::from_millis(50));
        assert_eq!(
            error,
            Error::MayHaveHappened("Slurm did not answer in time".into())
        );
    }

    #[test]
    fn a_helper_that_exits_is_quoted() {
        let error = ask_through("uname", Duration::from_mins(1));
        assert_eq!(
            error,
            Error::MayHaveHappened("the Slurm helper stopped: Linux".into())
        );
    }

    #[test]
    fn a_missing_helper_is_named() {
        let error = ask_through("/no/helper", Duration::from_mins(1));
        assert!(matches!(error, Error::NotSent(why) if why.starts_with("cannot run /no/helper: ")));
    }
}
