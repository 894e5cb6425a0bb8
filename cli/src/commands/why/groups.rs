//! Sorts nodes into groups of which there is the same to say.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuvet_model::health::explain::Explanation;
use gpuvet_model::health::pause::Pause;
use gpuvet_model::health::reason;
use gpuvet_model::messages::admin::{NoEvidence, WhyAnswer};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::severity::Severity;

use super::text::{self, Standing};
use crate::commands::silence::silences_table;

/// Nodes that are alike. They may differ in which GPU has a finding, in its readings, and in when.
pub struct Group<'a> {
    /// What they have in common.
    pub likeness: Likeness<'a>,
    /// There is at least one.
    pub answers: Vec<&'a WhyAnswer>,
}

/// What nodes must share to be shown together. It sorts the most urgent first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness<'a> {
    /// The worst first.
    pub findings: UrgentFirst<Kind>,
    /// `None` if Slurm could not be asked.
    pub standing: Reverse<Option<Standing>>,
    /// Why they gave no evidence.
    pub no_evidence: Reverse<Option<&'a NoEvidence>>,
    /// The reason, where someone other than gpuvet has taken them out of service.
    pub others_reason: Option<&'a str>,
    /// What the evidence says besides its findings.
    pub notes: Reverse<Vec<String>>,
    /// Their pause.
    pub pause: Option<&'a Pause>,
    /// Their table of silences.
    pub silences: Reverse<Option<String>>,
}

type UrgentFirst<T> = Reverse<Vec<T>>;

/// A finding, whichever device has it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// How bad it is.
    pub severity: Severity,
    /// The site ignores it.
    pub is_ignored: bool,
    /// The check that found it.
    pub check: &'static str,
    /// Such as `Xid 79`.
    pub cause: String,
}

impl Kind {
    /// The kind of one finding.
    pub fn of(explanation: &Explanation) -> Self {
        let finding = &explanation.finding;
        Self {
            severity: finding.severity,
            is_ignored: finding.is_ignored(),
            check: finding.check.name(),
            cause: finding.cause.to_string(),
        }
    }
}

impl Group<'_> {
    /// Its nodes, as a list.
    pub fn list(&self) -> String {
        hostlist::compress(self.answers.iter().map(|answer| &answer.node))
    }
}

/// The groups, with the most urgent first.
pub fn of(answers: &[WhyAnswer]) -> Vec<Group<'_>> {
    let mut groups: BTreeMap<Likeness, Vec<&WhyAnswer>> = BTreeMap::new();
    for answer in answers {
        groups.entry(likeness(answer)).or_default().push(answer);
    }
    let group = |(likeness, answers)| Group { likeness, answers };
    groups.into_iter().map(group).collect()
}

fn likeness(answer: &WhyAnswer) -> Likeness<'_> {
    let state = answer.scheduler.as_ref().ok().map(|view| &view.state);
    let evidence = answer.evidence.as_ref().ok();
    let findings = evidence.iter().flat_map(|evidence| &evidence.findings);
    let kinds: BTreeSet<Kind> = findings.map(Kind::of).collect();
    let out = state.filter(|state| Standing::of(state) != Standing::InService);
    let reason = out.map(|state| state.reason.as_str());
    Likeness {
        findings: Reverse(kinds.into_iter().rev().collect()),
        standing: Reverse(state.map(Standing::of)),
        no_evidence: Reverse(answer.evidence.as_ref().err()),
        others_reason: reason.filter(|reason| !reason::is_ours(reason)),
        notes: Reverse(text::notes(answer)),
        pause: answer.pause.as_ref(),
        silences: Reverse(evidence.and_then(|evidence| silences_table(&evidence.silences))),
    }
}
