//! Why a decision about a job came out as it did.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The reason for the advice about a job. It is stored and sent as its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Rationale {
    /// The site's policy forbids moving this job.
    Protected,
    /// The job is interactive, or has `--no-requeue`.
    NotRequeueable,
    /// The job is one part of a heterogeneous job.
    Heterogeneous,
    /// The faulty node still takes jobs.
    NodeNotDrained,
    /// An uncontained memory error may have spoilt the job's data.
    ResultsMayBeWrong,
    /// One of the job's GPUs is lost.
    GpuGone,
    /// The job's GPUs stopped working when the fault came.
    NoWorkSinceFault,
    /// Too few nodes are free to restart the job.
    NowhereToRestart,
    /// The job cannot go on, and has asked by name for a node that is out.
    Pinned,
    /// The checkpoint that gpuvet was waiting for is complete.
    CheckpointSaved,
    /// The job has survived the fault so far.
    CanSaveFirst,
    /// Running slowly costs more than restarting now.
    RestartCostsLess,
    /// No restart would gain as much as `policy.least_gain`.
    GainTooSmall,
    /// A restart gains enough, but only after a checkpoint.
    RestartPaysOnceSaved,
    /// A pod's GPU has failed. Its grace period is its time to save a checkpoint.
    GpuFailed,
    /// A pod's GPU works, and no node can tell whether the cluster has room for the pod.
    GpuStillWorks,
    /// A text that another version of gpuvet wrote. It is kept as it is.
    Other(String),
}

impl Rationale {
    const KNOWN: [Self; 16] = [
        Self::Protected,
        Self::NotRequeueable,
        Self::Heterogeneous,
        Self::NodeNotDrained,
        Self::ResultsMayBeWrong,
        Self::GpuGone,
        Self::NoWorkSinceFault,
        Self::NowhereToRestart,
        Self::Pinned,
        Self::CheckpointSaved,
        Self::CanSaveFirst,
        Self::RestartCostsLess,
        Self::GainTooSmall,
        Self::RestartPaysOnceSaved,
        Self::GpuFailed,
        Self::GpuStillWorks,
    ];

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Protected => "the job is protected",
            Self::NotRequeueable => "the job cannot be requeued, so stopping it would end it",
            Self::Heterogeneous => "the parts of a heterogeneous job are not weighed together",
            Self::NodeNotDrained => "the node is not drained, so the job could come back to it",
            Self::ResultsMayBeWrong => "whatever the job computes from now on may be wrong",
            Self::GpuGone => "its GPU is gone, so no checkpoint can come",
            Self::NoWorkSinceFault => "the job has done no work since the fault",
            Self::NowhereToRestart => "there is nowhere to restart it",
            Self::Pinned => "it asks for a node that is out, so there is nowhere to restart it",
            Self::CheckpointSaved => "it has saved the awaited checkpoint",
            Self::CanSaveFirst => "the job is alive, so it can save its work first",
            Self::RestartCostsLess => "a restart costs less than running slowly",
            Self::GainTooSmall => "a restart would not gain enough",
            Self::RestartPaysOnceSaved => "a restart pays once its work is saved",
            Self::GpuFailed => "its GPU has failed",
            Self::GpuStillWorks => "its GPU still works",
            Self::Other(text) => text,
        }
    }
}

impl fmt::Display for Rationale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl From<String> for Rationale {
    fn from(text: String) -> Self {
        let known = Self::KNOWN.into_iter().find(|known| known.text() == text);
        known.unwrap_or(Self::Other(text))
    }
}

impl From<Rationale> for String {
    fn from(rationale: Rationale) -> Self {
        rationale.text().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_text_is_written_back_as_it_was_read() {
        for (json, expected) in [
            (r#""the job is protected""#, Rationale::Protected),
            (r#""it is late""#, Rationale::Other("it is late".into())),
        ] {
            let read: Rationale = serde_json::from_str(json).unwrap();
            assert_eq!(read, expected);
            assert_eq!(serde_json::to_string(&read).unwrap(), json);
        }
    }

    #[test]
    fn no_two_rationales_share_a_text() {
        for rationale in Rationale::KNOWN {
            assert_eq!(Rationale::from(rationale.to_string()), rationale);
        }
    }
}
