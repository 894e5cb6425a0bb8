//! What an admin asks of a node, and what the node answers.
//!
//! An answer is whole: whoever prints it needs neither the node nor its config.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::PauseEnd;
use super::agent_pod::AgentPod;
use super::cases::{CaseAnswer, CaseRequest};
use crate::health::cap::Cap;
use crate::health::explain::Explanation;
use crate::health::new_pause::Delivery;
use crate::health::new_silence::NewSilence;
use crate::health::pause::{Pause, PauseOrder};
use crate::health::silence::{EndedSilence, Silence};
use crate::jobs::crash::{Blame, CrashCause};
use crate::jobs::give_back::NodeUse;
use crate::jobs::{DecisionRecord, RunningJob, preflight};
use crate::live::nccl::{Diagnosis, NoAnswer};
use crate::live::{HangReport, NodeView, Question};
use crate::readings::scheduler::SchedulerNode;
use crate::timings::NodeTimings;
use crate::types::id::JobId;
use crate::types::scheduler_kind::SchedulerKind;
use crate::types::time::UnixTime;

/// A question to a node, or a change to what it remembers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminRequest {
    /// Asks for the evidence and reasoning behind the node's state. It changes nothing.
    Evidence,
    /// Asks for the silences in force. It changes nothing.
    ListSilences,
    /// Keeps some findings from draining the node for a while.
    AddSilence(NewSilence),
    /// Ends a silence.
    RemoveSilence {
        /// Its number on this node.
        id: u32,
    },
    /// Gives the node a silence that the asker has put in the scheduler's copy.
    TakeSilence(Silence),
    /// Ends those of these silences that the node has, which the asker has taken out of that copy.
    EndSilences(Vec<EndedSilence>),
    /// Has the next check take the hardware as it is for what it should be.
    Relearn,
    /// Queues a notice for the site's hook, which the asker may not be able to run.
    Notify {
        /// As the hook reads it.
        json: String,
        /// If it is of a pause that ends by itself, the node is to tell of that too.
        pause_end: Option<PauseEnd>,
    },
    /// Begins, replaces or ends a pause.
    Pause(PauseOrder),
    /// Asks about the evidence that the node keeps for a vendor.
    Cases(CaseRequest),
    /// Asks what a running job is doing there. It changes nothing.
    Job(Question),
    /// Has the node ask a job's NCCL which rank is behind. That runs inside the job.
    AskNccl(JobId),
    /// Has a job's first node keep what NCCL has said, for the live view and the comment.
    KeepHangReport(JobId, Box<HangReport>),
    /// Asks for the node's part of a job's collective timings.
    Timings {
        /// The job.
        job: JobId,
    },
    /// Asks whether this attempt of a job uses its GPUs on the node. It changes nothing.
    GpuUse(Box<RunningJob>),
    /// From a node on which a step of this job has failed: what has hit the job here?
    CrashCause(JobId),
    /// To the job's first node, which lets only one step tell of a crash with this blame.
    ClaimCrashLine(JobId, Blame),
    /// From a job's first node, which waits this long for the node's preflight to end.
    PreflightReport(JobId, Duration),
    /// From that node again: the job's own time begins.
    EndPreflight(JobId),
}

impl AdminRequest {
    /// Whether the node may have to drain, return or tell because of it. Any other request is only worth
    /// sending if its answer can come back.
    pub fn changes_node(&self) -> bool {
        match self {
            Self::TakeSilence(_) | Self::EndSilences(_) => true,
            Self::Evidence | Self::ListSilences | Self::Cases(_) | Self::Job(_) => false,
            Self::AskNccl(_) | Self::KeepHangReport(..) => false,
            Self::GpuUse(_) | Self::Timings { .. } => false,
            Self::AddSilence(_) | Self::RemoveSilence { .. } | Self::Relearn => true,
            Self::Notify { .. } | Self::Pause(_) => true,
            Self::CrashCause(_) | Self::ClaimCrashLine(..) => false,
            Self::PreflightReport(..) | Self::EndPreflight(_) => false,
        }
    }
}

/// What became of a request on each node that it was for.
pub type Outcomes = BTreeMap<String, Outcome>;

/// What became of a request on another node.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// The node has carried it out.
    Answered(AdminAnswer),
    /// The node has heard it, and says why it has not carried it out.
    Refused(String),
    /// The scheduler has delivered it, and no answer can come back to this host.
    Delivered,
    /// Why there is no sign that it has arrived.
    Silent(String),
}

impl From<&Outcome> for Delivery {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Answered(_) => Self::Confirmed,
            Outcome::Delivered => Self::Unconfirmed,
            Outcome::Refused(_) | Outcome::Silent(_) => Self::Failed,
        }
    }
}

/// The answer to a request that has been carried out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminAnswer {
    /// The answer to [`AdminRequest::Evidence`].
    Evidence(Box<NodeEvidence>),
    /// The answer to each request about the node's own silences.
    Silences(SilenceAnswer),
    /// The answer to [`AdminRequest::TakeSilence`].
    SilenceTaken,
    /// The answer to [`AdminRequest::EndSilences`].
    SilencesEnded {
        /// False if a reboot could bring them back, as with a full disk.
        is_on_disk: bool,
    },
    /// The answer to [`AdminRequest::Relearn`].
    Relearned,
    /// The answer to [`AdminRequest::Timings`]. `None` if the job has none there.
    Timings(Option<Box<NodeTimings>>),
    /// The answer to [`AdminRequest::Notify`].
    Queued,
    /// The answer to [`AdminRequest::Pause`].
    OrderTaken,
    /// The answer to [`AdminRequest::Cases`].
    Cases(CaseAnswer),
    /// The answer to [`AdminRequest::Job`].
    Job(Box<NodeView>),
    /// The answer to [`AdminRequest::AskNccl`].
    Nccl(Result<Diagnosis, NoAnswer>),
    /// The answer to [`AdminRequest::KeepHangReport`].
    HangReportKept,
    /// The answer to [`AdminRequest::GpuUse`].
    GpuUse(NodeUse),
    /// The answer to [`AdminRequest::CrashCause`].
    CrashCause(Option<CrashCause>),
    /// Whether the asker of [`AdminRequest::ClaimCrashLine`] was the first.
    Claimed(bool),
    /// The answer to [`AdminRequest::PreflightReport`]. `None` if there was none in time.
    PreflightReport(Option<preflight::Report>),
    /// The answer to [`AdminRequest::EndPreflight`].
    PreflightEnded,
}

/// Why a node is in the state that it is in.
#[derive(Debug, Clone, PartialEq)]
pub struct WhyAnswer {
    /// The node that was asked about.
    pub node: String,
    /// It is the host on which the question was asked.
    pub is_local: bool,
    /// What the scheduler says, or why it could not be asked.
    pub scheduler: Result<SchedulerView, String>,
    /// Its pause, by its own word or else by the scheduler's copy.
    pub pause: Option<Pause>,
    /// What the node says.
    pub evidence: Result<NodeEvidence, NoEvidence>,
    /// `None` unless that is from its last report.
    pub published: Option<Published>,
    /// Whose words to tell it in.
    pub kind: SchedulerKind,
}

/// The report that a node's evidence is from.
#[derive(Debug, Clone, PartialEq)]
pub struct Published {
    /// When it was made.
    pub at: UnixTime,
    /// Why it may be out of date.
    pub doubt: Option<String>,
    /// Some findings did not fit.
    pub is_cut: bool,
    /// The pod of the agent that made it.
    pub pod: Option<AgentPod>,
}

impl WhyAnswer {
    /// Whether the node was asked, and gave no present evidence.
    pub fn is_silent(&self) -> bool {
        let is_outdated = self.published.as_ref().is_some_and(|it| it.doubt.is_some());
        is_outdated || matches!(self.evidence, Err(NoEvidence::Silent(_)))
    }
}

/// Why only the scheduler's view of a node is known.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoEvidence {
    /// This user may not ask other nodes.
    NotAllowed,
    /// The scheduler cannot bring an answer to this host.
    NoWayBack,
    /// The node was asked, and this is why there is no answer.
    Silent(String),
}

/// What the scheduler says of a node.
#[derive(Debug, Clone, PartialEq)]
pub struct SchedulerView {
    /// Its state, reason and comment.
    pub state: SchedulerNode,
    /// The drain budget that it shares.
    pub budget: BudgetSpent,
}

/// How much of a drain budget is spent.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BudgetSpent {
    /// How many nodes may be drained within it.
    pub limit: usize,
    /// The nodes that are.
    pub spent_by: Vec<String>,
}

/// What only the node itself knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeEvidence {
    /// The node could not be read in time, so this is what its last check found.
    #[serde(default)]
    pub is_from_last_check: bool,
    /// No fault is open, and the node has yet to pass its load test.
    #[serde(default)]
    pub owes_test: bool,
    /// The pause in force.
    #[serde(default)]
    pub pause: Option<Pause>,
    /// Its open faults, and then what could not be read.
    pub findings: Vec<Explanation>,
    /// The silences in force.
    pub silences: Vec<Silence>,
    /// The latest decisions about the node and its repairs, oldest first.
    pub decisions: Vec<NodeDecision>,
    /// The power limits that gpuvet has lowered.
    pub caps: Vec<Cap>,
    /// The decisions about running jobs, oldest first.
    pub job_decisions: Vec<DecisionRecord>,
}

/// One thing that gpuvet has decided about a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeDecision {
    /// When it was decided.
    pub at: UnixTime,
    /// The decision, as it was logged.
    pub what: String,
}

/// A node's silences, after any change that was asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SilenceAnswer {
    /// The node that has them.
    pub node: String,
    /// Those in force.
    pub silences: Vec<Silence>,
    /// A silence has been added that covers no finding so far, so it may be on the wrong node.
    pub added_covers_nothing: bool,
    /// Why the scheduler's copy does not have the change yet.
    #[serde(default)]
    pub not_in_scheduler: Option<String>,
}
