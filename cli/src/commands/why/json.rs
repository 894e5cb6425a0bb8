//! The JSON of `gpuvet why`. Its times are dates in RFC 3339.

use std::collections::BTreeMap;

use gpuvet_model::checks::Finding;
use gpuvet_model::health::cap::Cap;
use gpuvet_model::health::explain::Explanation;
use gpuvet_model::jobs::{Decision, DecisionRecord};
use gpuvet_model::messages::admin::{BudgetSpent, NoEvidence, NodeDecision, WhyAnswer};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

use super::groups::Group;
use super::text;
use crate::commands::silence::SilenceJson;
use crate::pause_json::PauseJson;

/// The JSON for a list of nodes.
#[derive(Serialize)]
pub struct ListOutput<'a> {
    nodes: Vec<WhyOutput<'a>>,
    /// The names of the nodes that are alike, with the most urgent group first.
    groups: Vec<Vec<&'a str>>,
    /// The nodes that were asked, and gave no evidence.
    silent: Vec<&'a str>,
}

impl<'a> ListOutput<'a> {
    /// The JSON for these nodes, which are in these groups.
    pub fn new(answers: &'a [WhyAnswer], groups: &[Group<'a>]) -> Self {
        let name = |answer: &'a WhyAnswer| answer.node.as_str();
        let names = |group: &Group<'a>| group.answers.iter().copied().map(name).collect();
        let silent = answers.iter().filter(|answer| answer.is_silent());
        Self {
            nodes: answers.iter().map(Into::into).collect(),
            groups: groups.iter().map(names).collect(),
            silent: silent.map(name).collect(),
        }
    }
}

/// The JSON for one node.
#[derive(Default, Serialize)]
pub struct WhyOutput<'a> {
    node: &'a str,
    /// Null if slurmctld could not be asked, and then `slurm_error` says why.
    slurm: Option<StateJson<'a>>,
    slurm_error: Option<&'a str>,
    budget: Option<&'a BudgetSpent>,
    /// Null unless the node is paused.
    pause: Option<PauseJson<'a>>,
    /// False for another node.
    local: bool,
    /// Null, or why the node's evidence is missing. Then the lists are empty.
    no_evidence: Option<&'a str>,
    /// The node could not be read in time.
    from_last_check: bool,
    /// When the node published the evidence, if it was not asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    reported_at: Option<String>,
    /// Why that may be out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    outdated: Option<&'a str>,
    findings: Vec<FindingJson<'a>>,
    silences: Vec<SilenceJson<'a>>,
    decisions: Vec<NodeDecisionJson<'a>>,
    caps: &'a [Cap],
    /// Oldest first.
    jobs: Vec<JobDecisionJson<'a>>,
}

impl<'a> From<&'a WhyAnswer> for WhyOutput<'a> {
    fn from(answer: &'a WhyAnswer) -> Self {
        let mut output = Self {
            node: &answer.node,
            pause: answer.pause.as_ref().map(Into::into),
            local: answer.is_local,
            no_evidence: answer.evidence.as_ref().err().map(in_words),
            ..Self::default()
        };
        match &answer.scheduler {
            Ok(view) => {
                output.slurm = Some(StateJson::new(&view.state, answer.kind));
                output.budget = Some(&view.budget);
            }
            Err(why) => output.slurm_error = Some(why),
        }
        if let Ok(evidence) = &answer.evidence {
            output.from_last_check = evidence.is_from_last_check;
            let finding = |explanation| FindingJson::new(explanation, answer.kind);
            output.findings = evidence.findings.iter().map(finding).collect();
            output.silences = evidence.silences.iter().map(Into::into).collect();
            output.decisions = evidence.decisions.iter().map(Into::into).collect();
            output.caps = &evidence.caps;
            output.jobs = evidence.job_decisions.iter().map(Into::into).collect();
        }
        if let Some(published) = &answer.published {
            output.from_last_check = true;
            output.reported_at = Some(published.at.to_string());
            output.outdated = published.doubt.as_deref();
        }
        output
    }
}

/// The node's state in its scheduler.
#[derive(Serialize)]
#[serde(untagged)]
enum StateJson<'a> {
    Slurm(&'a SchedulerNode),
    /// Only what a Node says. It does not say whether it is busy, for one.
    Kubernetes {
        drained: bool,
        reason: &'a str,
        reason_time: UnixTime,
        responding: bool,
        rebooting: bool,
        comment: &'a str,
    },
}

impl<'a> StateJson<'a> {
    fn new(state: &'a SchedulerNode, kind: SchedulerKind) -> Self {
        match kind {
            SchedulerKind::Slurm => Self::Slurm(state),
            SchedulerKind::Kubernetes => Self::Kubernetes {
                drained: state.drained,
                reason: &state.reason,
                reason_time: state.reason_time,
                responding: state.responding,
                rebooting: state.rebooting,
                comment: &state.comment,
            },
        }
    }
}

fn in_words(why: &NoEvidence) -> &str {
    match why {
        NoEvidence::NotAllowed => "only root and Slurm's own user may ask other nodes",
        NoEvidence::NoWayBack => "nodes can answer only to a host that runs slurmd",
        NoEvidence::Silent(why) => why,
    }
}

/// A finding's own keys, and beside them those that explain it.
#[derive(Serialize)]
struct FindingJson<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    first_seen: Option<String>,
    last_seen: Option<String>,
    xids: &'a BTreeMap<u32, u64>,
    rule: &'a str,
    /// Each `[[override]]` that has applied, in words.
    overrides: &'a [String],
    action: String,
    next: &'a str,
}

impl<'a> FindingJson<'a> {
    fn new(explanation: &'a Explanation, kind: SchedulerKind) -> Self {
        Self {
            finding: &explanation.finding,
            first_seen: explanation.seen.map(|seen| seen.first.to_string()),
            last_seen: explanation.seen.map(|seen| seen.last.to_string()),
            xids: &explanation.xids,
            rule: &explanation.rule,
            overrides: &explanation.overrides,
            action: text::action(explanation, kind),
            next: &explanation.next,
        }
    }
}

#[derive(Serialize)]
struct NodeDecisionJson<'a> {
    at: String,
    what: &'a str,
}

impl<'a> From<&'a NodeDecision> for NodeDecisionJson<'a> {
    fn from(decision: &'a NodeDecision) -> Self {
        Self {
            at: decision.at.to_string(),
            what: &decision.what,
        }
    }
}

/// A decision about a running job, with all of its inputs.
#[derive(Serialize)]
struct JobDecisionJson<'a> {
    /// Its number, or a pod's `namespace/name`.
    job: serde_json::Value,
    at: String,
    #[serde(flatten)]
    decision: &'a Decision,
    /// The questions behind it by name, each answered in words.
    answers: BTreeMap<&'static str, String>,
    /// Why it could not be carried out.
    error: Option<&'a str>,
}

impl<'a> From<&'a DecisionRecord> for JobDecisionJson<'a> {
    fn from(record: &'a DecisionRecord) -> Self {
        let decision = &record.decision;
        Self {
            job: match &decision.inputs.job.pod {
                Some(pod) => pod.as_str().into(),
                None => decision.inputs.job.id.0.into(),
            },
            at: decision.inputs.now.to_string(),
            decision,
            answers: decision.answers().into(),
            error: record.error.as_deref(),
        }
    }
}
