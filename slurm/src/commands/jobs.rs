//! Starts gpuvet's own jobs, and reads the queue.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::install::doctor::RecentJob;
use gpuvet_model::load_test::Pending;
use gpuvet_model::readings::scheduler::{JobOnNodes, ListedJob};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::child::Run;

use super::Commands;

/// The name of the jobs of tests. They run as root, so a user's job of that name is not one.
pub const TEST_JOB: &str = "gpuvet-diag";

/// How the reasons begin for which a pending job would not start on a free node either. A job with
/// any other reason is taken to wait for nodes.
const NOT_FOR_NODES: [&str; 16] = [
    "Assoc",
    "BadConstraints",
    "BeginTime",
    "Dependency",
    "InvalidAccount",
    "InvalidQOS",
    "JobArrayTaskLimit",
    "JobHeld",
    "Licenses",
    "Max",
    "Partition",
    "QOS",
    "ReqNodeNotAvail, Reserved for maint",
    "ReqNodeNotAvail, Unavailable",
    "Reservation",
    "launch failed",
];

/// A job of a test that waits or runs.
pub struct TestJob {
    /// As `squeue` prints it.
    pub id: String,
    /// It has not started.
    pub is_pending: bool,
}

impl Commands {
    /// Runs a job until it ends or `stop` is set, and returns its status and all that it printed.
    pub fn srun(
        &self,
        arguments: &[&str],
        timeout: Duration,
        stop: &AtomicBool,
    ) -> Result<(i32, String)> {
        let mut srun = self.command("srun");
        srun.args(&self.job_options).args(arguments);
        let finished = Run::new(timeout)
            .stop_when(stop)
            .with_errors()
            .run(&mut srun)
            .context("srun")?;
        Ok((finished.status, finished.output))
    }

    /// Submits a shell script, and returns the job's id.
    pub fn submit(&self, options: &[&str], script: &str) -> Result<JobId> {
        let mut arguments = options.to_vec();
        arguments.extend(self.job_options.iter().map(String::as_str));
        arguments.extend([
            "--parsable",
            "--output=/dev/null",
            "--chdir=/",
            "--wrap",
            script,
        ]);
        let printed = self.run("sbatch", &arguments)?;

        // In a federation, the cluster's name follows.
        let id = printed.trim().split(';').next().unwrap_or_default();
        id.parse()
            .ok()
            .with_context(|| format!("sbatch said: {printed}"))
    }

    /// The jobs of tests that wait or run.
    pub fn test_jobs(&self) -> Result<Vec<TestJob>> {
        let printed = self.squeue(&["--user=0", "--name", TEST_JOB, "--format=%i|%t"])?;
        let jobs = rows(&printed).map(|[id, state]| TestJob {
            id: id.into(),
            is_pending: state == "PD",
        });
        Ok(jobs.collect())
    }

    /// The jobs that wait, but for those of tests.
    pub fn pending(&self) -> Result<Vec<Pending>> {
        // No text of a user's is printed, not even the job's name, so none can pass for a row.
        let printed = self.squeue(&["--states=pending", "--format=%i|%U|%P|%r"])?;
        let root_has_any = rows(&printed).any(|[_, user, _, _]| user == "0");
        let tests = if root_has_any {
            self.test_jobs()?
        } else {
            Vec::new()
        };

        let mut pending = Vec::new();
        for [id, _, partitions, reason] in rows(&printed) {
            if tests.iter().all(|test| test.id != id) {
                pending.push(Pending {
                    partitions: partitions.into(),
                    waits_for_nodes: waits_for_nodes(reason),
                });
            }
        }
        Ok(pending)
    }

    /// When each node last saw a test through, whatever it found. One that gave way to a job was
    /// cancelled, and does not count.
    pub fn last_tested(&self, within: Duration) -> Result<BTreeMap<String, UnixTime>> {
        let since = format!("--starttime=now-{}", within.as_secs());
        let printed = self.run(
            "sacct",
            &[
                "--allocations",
                "--user=0",
                "--name",
                TEST_JOB,
                "--state=CD,F,TO,OOM",
                &since,
                "--endtime=now",
                "--noheader",
                "--parsable2",
                "--format=end,nodelist",
            ],
        )?;

        let mut tested = BTreeMap::<String, UnixTime>::new();
        for [end, node] in rows(&printed) {
            if let Ok(end) = end.parse() {
                let last = tested.entry(node.into()).or_default();
                *last = UnixTime::from_secs(end).max(*last);
            }
        }
        Ok(tested)
    }

    /// The jobs that have started on a node, as far as slurmctld remembers.
    pub fn recent_jobs(&self, node: &str) -> Result<Vec<RecentJob>> {
        let printed = self.squeue(&[
            "--states=R,CD,F,TO,OOM",
            "--nodelist",
            node,
            "--format=%i|%S|%t",
        ])?;
        let mut jobs = Vec::new();
        for [id, start, state] in rows(&printed) {
            // A job that is configuring has had no prolog yet.
            if state != "CF"
                && let Ok(start) = start.parse()
            {
                jobs.push(RecentJob {
                    id: id.into(),
                    started: UnixTime::from_secs(start),
                    finished: !["R", "CG"].contains(&state),
                });
            }
        }
        Ok(jobs)
    }

    /// The jobs that hold any node of a list. An empty list costs no call.
    pub fn jobs_on(&self, nodes: &str) -> Result<Vec<JobOnNodes>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let options = [
            "--states=R,S,ST,CF,CG",
            "--format=%A|%e|%l|%N",
            "--nodelist",
            nodes,
        ];
        let printed = self.squeue(&options)?;
        Ok(rows(&printed).filter_map(job_on_nodes).collect())
    }

    /// The jobs that run on any node of a list. An empty list costs no call.
    pub fn running_on(&self, nodes: &str) -> Result<Vec<ListedJob>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let options = ["--states=R", "--format=%A|%i|%S|%u|%P", "--nodelist", nodes];
        let printed = self.squeue(&options)?;
        Ok(rows(&printed).filter_map(listed_job).collect())
    }

    fn squeue(&self, arguments: &[&str]) -> Result<String> {
        self.run("squeue", &[&["--all", "--noheader"], arguments].concat())
    }
}

/// The lines that have `N` cells. The last cell may hold a `|`.
fn rows<const N: usize>(printed: &str) -> impl Iterator<Item = [&str; N]> {
    printed
        .lines()
        .filter_map(|line| Vec::from_iter(line.splitn(N, '|')).try_into().ok())
}

fn job_on_nodes([id, end, limit, nodes]: [&str; 4]) -> Option<JobOnNodes> {
    // Slurm gives a job with no limit an end that is a year away.
    let end = end.parse().ok().filter(|_| limit != "UNLIMITED");
    Some(JobOnNodes {
        id: id.parse().ok()?,
        nodes: nodes.into(),
        ends_by: end.map(UnixTime::from_secs),
    })
}

fn listed_job([id, shown_id, start, user, partition]: [&str; 5]) -> Option<ListedJob> {
    Some(ListedJob {
        id: id.parse().ok()?,
        shown_id: shown_id.into(),
        start: UnixTime::from_secs(start.parse().ok()?),
        user: user.into(),
        partition: partition.into(),
    })
}

fn waits_for_nodes(reason: &str) -> bool {
    let has_other_cause = NOT_FOR_NODES.iter().any(|start| reason.starts_with(start));
    !has_other_cause && !reason.contains("held")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_waits_for_nodes_unless_its_reason_says_otherwise() {
        for reason in [
            "Resources",
            "Priority",
            "None",
            "a reason of a later release",
        ] {
            assert!(waits_for_nodes(reason), "{reason}");
        }
        for reason in [
            "JobHeldUser",
            "Dependency",
            "QOSMaxGRESPerUser",
            "BeginTime",
            "ReqNodeNotAvail, UnavailableNodes:n3",
            "job requeued in held state",
        ] {
            assert!(!waits_for_nodes(reason), "{reason}");
        }
    }
}
