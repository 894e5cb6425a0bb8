//! Jobs in the lab, and what accounting says of them.

use std::fs;

use super::Lab;
use crate::sandbox::quoted;
use crate::{Comment, wait_for, wait_until};

/// The end of a script that says that it has started, and runs until [`Lab::finish`].
const UNTIL_TOLD: &str =
    "touch started.$SLURM_JOB_ID; until [ -e finish.$SLURM_JOB_ID ]; do sleep 0.2; done";

impl Lab {
    /// Runs a script that must succeed as the ordinary user `alice`, and returns its output.
    #[track_caller]
    pub fn as_user(&self, script: &str) -> String {
        const AS_ALICE: &str = "setpriv --reuid=alice --regid=alice --clear-groups";
        self.sh(&format!("{AS_ALICE} bash -euc {}", quoted(script)))
    }

    /// Waits until slurmctld knows the association that `sacctmgr` has given to this user.
    ///
    /// `sacctmgr` returns before that. Until then, slurmctld stores the user's jobs with no
    /// association, or refuses them.
    #[track_caller]
    pub fn wait_for_association(&self, user: &str) {
        wait_until(&format!("slurmctld to know {user}"), || {
            let associations = self.sh("scontrol show assoc_mgr flags=assoc");
            associations.contains(&format!("UserName={user}("))
        });
    }

    /// Waits until slurmctld knows a QOS that `sacctmgr` has added.
    #[track_caller]
    pub fn wait_for_qos(&self, name: &str) {
        wait_until(&format!("slurmctld to know the QOS {name}"), || {
            let known = self.sh("scontrol show assoc_mgr flags=qos");
            known.contains(&format!("QOS={name}("))
        });
    }

    /// Submits a batch job as `alice`, and returns its id. The script may have no single quote.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.as_user(&format!(
            "printf '#!/bin/bash\\n%s\\n' '{script}' | sbatch --parsable {options}"
        ))
    }

    /// Submits a batch job that runs until [`Self::finish`], and waits for it to start.
    #[track_caller]
    pub fn start_job(&self, options: &str) -> String {
        self.start_job_with(options, "true")
    }

    /// The same, with `first` at the top of its script.
    #[track_caller]
    pub fn start_job_with(&self, options: &str, first: &str) -> String {
        let job = self.submit(options, &format!("{first}\n{UNTIL_TOLD}"));
        self.wait_for_start(&job);
        job
    }

    /// Waits for the next attempt of a job from [`Self::start_job`].
    #[track_caller]
    pub fn wait_for_start(&self, job: &str) {
        // Removing the file leaves the next attempt to make it again.
        let started = self.path(&format!("work/started.{job}"));
        wait_until(&format!("job {job} to start"), || {
            fs::remove_file(&started).is_ok()
        });
    }

    /// What the job has written so far.
    pub fn output(&self, job: &str) -> String {
        fs::read_to_string(self.path(&format!("work/slurm-{job}.out"))).unwrap_or_default()
    }

    /// Waits until the job's output has this text, and returns all of it.
    #[track_caller]
    pub fn wait_for_output(&self, job: &str, text: &str) -> String {
        wait_for(&format!("job {job} to be told `{text}`"), || {
            let output = self.output(job);
            output.contains(text).then_some(output)
        })
    }

    /// Tells a job from [`Self::start_job`] to end, and does not wait for that.
    pub fn finish(&self, job: &str) {
        self.sh(&format!("touch finish.{job}"));
    }

    /// Waits until every job has ended and its epilogs have run.
    #[track_caller]
    pub fn wait_for_epilogs(&self) {
        wait_until("the epilogs", || self.sh("squeue --noheader").is_empty());
    }

    /// These `sacct` fields with `|` between them, one line for each attempt.
    pub fn sacct(&self, job: &str, fields: &str) -> Vec<String> {
        let rows = self.sh(&format!("sacct -XDPn --jobs={job} --format=jobid,{fields}"));
        // sacct also prints the other tasks of an array, and the other parts of a job.
        let own_id = format!("{job}|");
        rows.lines()
            .filter_map(|row| row.strip_prefix(&own_id))
            .map(String::from)
            .collect()
    }

    /// Waits until accounting has this state for the job's last attempt.
    #[track_caller]
    pub fn wait_for_state(&self, job: &str, state: &str) {
        wait_until(&format!("job {job} to be {state}"), || {
            let states = self.sacct(job, "state");
            states.last().is_some_and(|last| last.starts_with(state))
        });
    }

    /// Waits until exactly this many of the job's attempts have a comment, and returns those.
    #[track_caller]
    pub fn comments(&self, job: &str, attempts: usize) -> Vec<Comment> {
        let written = wait_for(&format!("{attempts} comments for job {job}"), || {
            let mut comments = self.sacct(job, "systemcomment");
            comments.retain(|comment| !comment.is_empty());
            (comments.len() == attempts).then_some(comments)
        });
        written.into_iter().map(Comment).collect()
    }

    /// Waits for the job's only comment.
    #[track_caller]
    pub fn comment(&self, job: &str) -> Comment {
        self.comments(job, 1).remove(0)
    }
}
