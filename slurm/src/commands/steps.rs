//! A job in the queue, and a step that overlaps it and takes nothing from it.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gpuvet_model::readings::process::{LIVE_VIEW_TASK, LIVE_VIEW_VARIABLE};
use gpuvet_model::types::id::JobId;
use gpuvet_os::child::{self, Run};
use gpuvet_os::socket::our_uid;

use super::Commands;

const SQUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const FIELDS: &str = "--Format=JobArrayID:|,JobID:|,State:|,UserID:|,GroupID:|,NodeList:|,\
                      Reason:|,tres-per-job:;,tres-per-node:;,tres-per-task:;";
const STEP_OPTIONS: [&str; 10] = [
    "--overlap",
    "--nodes=1",
    "--ntasks=1",
    "--gres=none",
    "--mpi=none",
    "--cpu-bind=none",
    "--immediate=5",
    "--chdir=/",
    "--job-name=gpuvet",
    "--quiet",
];

/// A job as slurmctld has it now.
#[derive(Debug, Clone, PartialEq)]
pub struct QueuedJob {
    /// As `squeue` and `sacct` show it, such as `123`, `123_4` or `123+1`.
    pub shown_as: String,
    /// Its own id.
    pub id: JobId,
    /// Slurm's word in small letters, such as `running` or `suspended`.
    pub state: String,
    /// Its owner's uid.
    pub user: u32,
    /// The gid that it runs with.
    pub group: u32,
    /// Its nodes, as a host list.
    pub nodes: String,
    /// Whether a node is still running its prolog, so that a step would wait.
    pub is_in_prolog: bool,
    /// Whether it has asked for a part of a GPU, which accounting does not count as one.
    pub shares_gpus: bool,
}

impl Commands {
    /// The jobs that have not ended under an id such as `123` or `123_4`.
    pub fn queued(&self, id: &str) -> Result<Vec<QueuedJob>> {
        let mut squeue = self.command("squeue");
        squeue.args(["--all", "--noheader", FIELDS, "--jobs", id]);
        let printed = child::succeeded(Run::new(SQUEUE_TIMEOUT).run(&mut squeue));
        let printed = printed.map_err(|why| anyhow!("squeue: {why}"))?;
        Ok(printed.lines().filter_map(queued_job).collect())
    }

    /// The command that runs `words` in a new step of the job, on one of its nodes.
    ///
    /// Slurm lets only the owner start a step, so root becomes that user. They can then trace
    /// `srun`, which therefore has no terminal. That also keeps Ctrl-C from killing the step.
    pub fn overlapping_step(&self, job: &QueuedJob, node: &str, words: &[String]) -> Command {
        let mut command = self.in_clean_environment("setsid".as_ref());
        command.env("PATH", child::search_path());
        command.env(LIVE_VIEW_VARIABLE, "1");
        if our_uid() != job.user {
            let (user, group) = (job.user.to_string(), job.group.to_string());
            command.args(["setpriv", "--reuid", &user, "--regid", &group]);
            command.arg("--clear-groups");
        }
        command.arg(self.find("srun")).args(STEP_OPTIONS);
        match job.shown_as.split_once('+') {
            Some((first, offset)) => command.args(["--jobid", first, "--het-group", offset]),
            None => command.args(["--jobid", &job.id.to_string()]),
        };
        command.args(["--nodelist", node, "/bin/sh", "-c", &harmless_task(), "sh"]);
        command.args(words);
        command
    }
}

/// A script that runs its arguments. The worst status of any step becomes the job's
/// `DerivedExitCode`, so it outlives the signals that all steps get, and always succeeds.
fn harmless_task() -> String {
    format!(
        "trap '' HUP INT QUIT USR1 USR2 ALRM XCPU; trap : TERM; \
         printf {LIVE_VIEW_TASK} >/proc/$$/comm; \"$@\"; exit 0"
    )
}

fn queued_job(line: &str) -> Option<QueuedJob> {
    let cells: [&str; 8] = Vec::from_iter(line.splitn(8, '|')).try_into().ok()?;
    let [shown_as, id, state, user, group, nodes, reason, resources] = cells;
    Some(QueuedJob {
        shown_as: shown_as.into(),
        id: id.parse().ok()?,
        state: state.to_lowercase(),
        user: user.parse().ok()?,
        group: group.parse().ok()?,
        nodes: nodes.into(),
        is_in_prolog: reason == "Prolog",
        shares_gpus: resources.contains("shard") || resources.contains("mps"),
    })
}
