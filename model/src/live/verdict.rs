//! The answer to "is it me or the machine?".

use super::{JobView, JudgedGpu, Suspect, condition, late_rank, summary, suspect};
use crate::timings::JobTimings;

/// What a view of a running job shows.
#[derive(Debug, Clone)]
pub struct Verdict<'a> {
    /// One plain sentence: all is well, or the suspect and why.
    pub sentence: String,
    /// What holds the job up, if any one thing does.
    pub suspect: Option<Suspect>,
    /// Each of its GPUs, node by node.
    pub gpus: Vec<JudgedGpu<'a>>,
    /// Its collectives, if it has asked for their timings.
    pub timings: Option<JobTimings>,
}

/// Judges a running job. Of several suspects it names the one that explains the others best: what
/// has stopped the job comes before what slows it, and the machine before the job's own work.
pub fn judge(job: &JobView) -> Verdict<'_> {
    let gpus = condition::judge_each(job);
    let timings = job.timings();
    let suspect = suspect::dead_node(job)
        .or_else(|| suspect::hung_rank(job))
        .or_else(|| suspect::fault(job))
        .or_else(|| suspect::stopped(&gpus))
        .or_else(|| suspect::absent(&gpus))
        .or_else(|| suspect::slowed(&gpus))
        .or_else(|| suspect::less_work(&gpus))
        .or_else(|| late_rank::suspect(job, timings.as_ref()?.late.as_ref()?));
    let sentence = match &suspect {
        Some(suspect) => suspect.to_string(),
        None => summary::sentence(job, &gpus),
    };
    Verdict {
        sentence,
        suspect,
        gpus,
        timings,
    }
}
