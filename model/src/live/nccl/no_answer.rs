//! Why NCCL has not said which rank is behind.

use serde::{Deserialize, Serialize};

/// Why it was not asked, or gave no answer that can be used. Each reads on from "because".
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum NoAnswer {
    /// `goodput.ask_nccl` is off.
    #[error("this site has switched that off")]
    SwitchedOff,
    /// One of the job's nodes is in observe mode, or paused.
    #[error("gpuvet only observes on its nodes")]
    Observing,
    /// The job or the site has asked that it be left alone.
    #[error("the job is protected")]
    Protected,
    /// Its GPUs have done next to no work yet.
    #[error("the job may still be starting")]
    NoWorkYet,
    /// The first answer has shown that, so there was no second query.
    #[error("NCCL is still setting up a communicator")]
    SettingUp,
    /// No process of the job listens at NCCL's address.
    #[error("none of the job's processes has NCCL's RAS listening")]
    NoListener,
    /// A connection could reach another job.
    #[error("a process outside the job listens at the same NCCL_RAS_ADDR")]
    SharedListener,
    /// No connection was answered.
    #[error("NCCL's RAS does not answer")]
    Silent,
    /// It has no JSON, and a query for text can crash it.
    #[error("the job's NCCL is older than 2.28.7, and is not safe to ask")]
    TooOld,
    /// The report is past the limit of its size.
    #[error("NCCL's answer is too long")]
    TooLong,
    /// The report is past the limit of its time.
    #[error("NCCL's answer took too long")]
    TooSlow,
    /// What came is not what NCCL sends.
    #[error("the answer is not one of NCCL's")]
    Unreadable,
    /// The two answers have no communicator in common.
    #[error("NCCL's two answers were about different communicators")]
    Unrelated,
    /// gpuvet's own trouble, in its own words.
    #[error("{0}")]
    Failed(String),
}

impl NoAnswer {
    /// Whether no query has run, so that another of the job's nodes may be tried.
    pub fn is_local_to_node(&self) -> bool {
        matches!(self, Self::NoListener | Self::SharedListener | Self::Silent)
    }

    /// Whether the job's owner can have it asked all the same.
    pub(super) fn yields_to_owner(&self) -> bool {
        matches!(self, Self::Observing | Self::Protected | Self::NoWorkYet)
    }
}
