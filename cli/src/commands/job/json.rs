//! The JSON of `gpuvet job`, from which its text is made too.

use std::fmt::Display;

use gpuvet_model::goodput::{ArraySummary, AttemptSummary, Comment, JobSummary, Member, Tally};
use serde::{Serialize, Serializer};

/// The command's JSON.
#[derive(Serialize)]
pub struct JobOutput<'a> {
    /// Its id, which for a task of an array is such as `123_4`.
    pub job: String,
    /// `pending`, `running`, `suspended`, or how it ended.
    pub state: &'static str,
    /// Null if accounting does not have it yet.
    pub name: Option<&'a str>,
    /// Null also for a user who has no association, whom accounting does not name.
    pub user: Option<&'a str>,
    /// Where its GPU-hours went.
    pub gpu_h: GpuHours,
    /// The buckets that were not measured, or only in part. Goodput is then an upper bound.
    pub unknown: Vec<&'static str>,
    /// The energy that its GPUs used, if they report it.
    pub kwh: Option<f64>,
    /// The seconds that it has waited and run.
    pub wall_s: u64,
    /// The seconds that it has waited.
    pub queued_s: u64,
    /// The seconds that starting again has cost. Null if a later attempt has no figures.
    pub restart_s: Option<u64>,
    /// The seconds in which it did work that was kept. Null if an attempt has no figures.
    pub effective_s: Option<u64>,
    /// Oldest first, for one task or part after another.
    pub attempts: Vec<AttemptJson<'a>>,
    /// The tasks, if this is a whole array.
    pub tasks: Vec<MemberJson<'a>>,
    /// What is usual among those tasks, and which are odd. Null unless this is a whole array.
    pub array: Option<ArraySummary>,
    /// The parts, if this is a whole heterogeneous job.
    pub parts: Vec<MemberJson<'a>>,
    /// What would help it most.
    pub advice: String,
}

impl<'a> JobOutput<'a> {
    /// The output for `id`, which stands for `members`. They add up to `whole`.
    pub fn new(
        id: &impl Display,
        first: &'a Member,
        members: &'a [Member],
        whole: &JobSummary,
    ) -> Self {
        let mut attempts = Vec::new();
        for member in members {
            let own = member.summary.attempts.iter();
            attempts.extend(own.map(|attempt| AttemptJson::new(&member.id, attempt)));
        }
        let array = ArraySummary::of(members);
        let advice = match &array {
            Some(array) => whole.advice_for_array(array),
            None => whole.advice(),
        };
        let mut output = Self {
            job: first.id.clone(),
            state: whole.state(),
            name: unless_empty(&first.name),
            user: unless_empty(&first.user),
            gpu_h: GpuHours(whole.tally),
            unknown: whole.tally.unknown(),
            kwh: whole.kwh,
            wall_s: whole.wall_s,
            queued_s: whole.queued_s,
            restart_s: whole.restart_s,
            effective_s: whole.effective_s,
            attempts,
            tasks: Vec::new(),
            array,
            parts: Vec::new(),
            advice,
        };

        let is_one_job = members.len() == 1 && first.count == 1;
        if !is_one_job {
            output.job = id.to_string();
            let listed = members.iter().map(MemberJson::from).collect();
            if first.is_task {
                output.tasks = listed;
            } else {
                output.parts = listed;
            }
        }
        output
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// A job's GPU-hours by bucket. With no hours at all, even `not_seen` is null: the job may have a
/// part of a GPU, which Slurm does not count.
#[derive(Clone, Copy)]
pub struct GpuHours(pub Tally);

impl Serialize for GpuHours {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let has_any = self.0.hours.allocated() > 0.0;
        let buckets = self.0.buckets();
        to.collect_map(buckets.map(|(name, hours)| (name, hours.filter(|_| has_any))))
    }
}

/// One task or part, or the tasks that have not started.
#[derive(Serialize)]
pub struct MemberJson<'a> {
    /// Such as `123_4`, `123_[5-9]` or `123+1`.
    pub job: &'a str,
    /// How many tasks that is.
    pub count: usize,
    /// `pending`, `running`, or how it ended.
    pub state: &'static str,
    /// Where its GPU-hours went.
    pub gpu_h: GpuHours,
    /// The percentage of its measured time that was goodput. Null if none was measured.
    pub goodput: Option<f64>,
}

impl<'a> From<&'a Member> for MemberJson<'a> {
    fn from(member: &'a Member) -> Self {
        let tally = member.summary.tally;
        Self {
            job: &member.id,
            count: member.count,
            state: member.summary.state(),
            gpu_h: GpuHours(tally),
            goodput: tally.hours.goodput_percent(),
        }
    }
}

/// One attempt of the job.
#[derive(Serialize)]
pub struct AttemptJson<'a> {
    /// The id of its job, task or part.
    pub job: &'a str,
    /// How it ended, or `running`.
    pub state: &'static str,
    /// In RFC 3339.
    pub start: String,
    /// The seconds that it waited.
    pub queued_s: u64,
    /// The seconds that it ran, or has run so far.
    pub ran_s: u64,
    /// Its nodes, as a host list.
    pub node_list: &'a str,
    /// What its comment says. Null until that has been written.
    pub figures: Option<&'a Comment>,
}

impl<'a> AttemptJson<'a> {
    fn new(job: &'a str, summary: &'a AttemptSummary) -> Self {
        let attempt = &summary.attempt;
        Self {
            job,
            state: summary.state(),
            start: attempt.start.to_string(),
            queued_s: summary.queued_s,
            ran_s: summary.ran_s,
            node_list: &attempt.nodes,
            figures: summary.comment.as_ref(),
        }
    }
}
