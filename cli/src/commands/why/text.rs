//! The text of `gpuvet why` for one node.

use gpuvet_model::config::Config;
use gpuvet_model::health::cap::Cap;
use gpuvet_model::health::explain::{Explanation, Seen};
use gpuvet_model::health::pause::Pause;
use gpuvet_model::health::{kubernetes_words, reason};
use gpuvet_model::jobs::DecisionRecord;
use gpuvet_model::messages::AgentPod;
use gpuvet_model::messages::admin::{BudgetSpent, NoEvidence, NodeDecision, Published, WhyAnswer};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::severity::Severity;
use gpuvet_model::types::text::{one_line, printable};

use crate::commands::silence::silences_table;
use crate::output::table;

/// How many of the latest decisions about jobs are shown.
const JOB_DECISIONS_SHOWN: usize = 5;
/// The width of the names beside a job decision's answers.
const NAME_WIDTH: usize = 12;

/// Whether the scheduler gives a node jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It does.
    InService,
    /// DOWN or FAIL, and not drained.
    Down,
    /// On anyone's word.
    Drained,
}

impl Standing {
    /// That of one node.
    pub fn of(state: &SchedulerNode) -> Self {
        match (state.drained, state.down) {
            (true, _) => Self::Drained,
            (false, true) => Self::Down,
            (false, false) => Self::InService,
        }
    }

    /// The end of a sentence. On Kubernetes, another's reason says no more than who has cordoned.
    pub fn with_reason(self, reason: &str, kind: SchedulerKind) -> String {
        let (word, reason) = (self.word(kind), printable(reason));
        match kind {
            SchedulerKind::Kubernetes if reason.is_empty() => format!("{word}."),
            SchedulerKind::Kubernetes if reason.starts_with(word) => format!("{reason}."),
            _ => format!("{word}: {reason}"),
        }
    }

    /// As that scheduler's admins say it.
    pub fn word(self, kind: SchedulerKind) -> &'static str {
        match (self, kind) {
            (Self::InService, _) => "in service",
            (Self::Down, SchedulerKind::Slurm) => "down",
            (Self::Down, SchedulerKind::Kubernetes) => "not ready",
            (Self::Drained, SchedulerKind::Slurm) => "drained",
            (Self::Drained, SchedulerKind::Kubernetes) => "cordoned",
        }
    }
}

/// The node's state, and then a paragraph for each finding and each decision about a job.
pub fn render(answer: &WhyAnswer, config: &Config) -> String {
    let mut paragraphs = vec![summary(answer, config)];
    if let Ok(evidence) = &answer.evidence {
        let paragraph = |explanation| finding_paragraph(explanation, answer.kind);
        paragraphs.extend(evidence.findings.iter().map(paragraph));
        paragraphs.extend(job_paragraphs(&evidence.job_decisions));
        paragraphs.extend(silences_table(&evidence.silences));
        paragraphs.extend(decisions_table(&evidence.decisions));
    }
    paragraphs.extend(answer.published.as_ref().map(source_line));
    paragraphs.join("\n\n")
}

/// Says when the node published its evidence, and how to get past the report.
fn source_line(published: &Published) -> String {
    let line = format!("That is from its agent's report of {}.", published.at);
    match published.pod.as_ref().and_then(AgentPod::exec) {
        Some(exec) => format!(
            "{line} To read the node afresh, or run any command there:\n  {exec} gpuvet why"
        ),
        None => format!("{line} To read the node afresh, run `gpuvet why` there."),
    }
}

fn summary(answer: &WhyAnswer, config: &Config) -> String {
    let (node, kind) = (&answer.node, answer.kind);
    let mut lines = Vec::new();
    match &answer.scheduler {
        Ok(view) => {
            lines.push(state_line(node, &view.state, kind));
            if reason::is_ours(&view.state.comment) {
                lines.push(one_line(&view.state.comment));
            }
            lines.push(budget_line(&view.budget));
        }
        Err(why) => lines.push(format!(
            "{node}: its state in {} is not known: {why}",
            kind.title()
        )),
    }
    lines.extend(answer.pause.as_ref().map(pause_line));

    match &answer.evidence {
        Ok(_) => lines.extend(notes(answer)),
        Err(NoEvidence::Silent(why)) if kind == SchedulerKind::Kubernetes => lines.push(format!(
            "That is all that is known, since {why}. `gpuvet doctor` checks the agents."
        )),
        Err(why) => lines.push(how_to_get_evidence(why, node, config)),
    }
    lines.join("\n")
}

/// Says who has paused a node, and why.
pub fn pause_line(pause: &Pause) -> String {
    format!("gpuvet is {pause}")
}

/// What the evidence says besides its findings, silences and decisions.
pub fn notes(answer: &WhyAnswer) -> Vec<String> {
    let mut lines = Vec::new();
    let Ok(evidence) = &answer.evidence else {
        return lines;
    };
    let published = answer.published.as_ref();
    if let Some(doubt) = published.and_then(|it| it.doubt.as_ref()) {
        lines.push(format!("This may be out of date, since {doubt}."));
    }
    let is_cut = published.is_some_and(|it| it.is_cut);
    if is_cut {
        lines.push("It has more findings than fit in its report.".into());
    }
    if evidence.is_from_last_check {
        lines.push("It could not be read in time, so this is from its last check.".into());
    }
    if evidence.findings.is_empty() && !is_cut {
        lines.push("No check finds anything.".into());
    }
    if evidence.owes_test {
        lines.push(format!(
            "It has passed no load test since its fault. Your {} would skip that, so first run \
             `gpuvet diag --level standard`.",
            answer.kind.resume_verb()
        ));
    }
    lines.extend(evidence.caps.iter().map(cap_line));
    lines
}

/// Says why only Slurm's view is shown, and where to ask instead.
pub fn how_to_get_evidence(why: &NoEvidence, node: &str, config: &Config) -> String {
    let advice = match (why, &config.hub.node) {
        (NoEvidence::Silent(why), _) => {
            format!("It gave no answer: {}. To try there,", one_line(why))
        }
        (NoEvidence::NotAllowed, _) => "For the evidence, ask as root, or".into(),
        (NoEvidence::NoWayBack, hub) => {
            let such_as = hub.as_deref().unwrap_or("any compute node");
            format!(
                "Nodes can answer only to a host that runs slurmd. \
                 For the evidence, ask on {such_as}, or"
            )
        }
    };
    format!("That is all that Slurm knows. {advice} run `gpuvet why` on {node}.")
}

fn state_line(node: &str, state: &SchedulerNode, kind: SchedulerKind) -> String {
    match Standing::of(state) {
        Standing::InService => format!("{node} is in service."),
        out => format!("{node} is {}", out.with_reason(&state.reason, kind)),
    }
}

/// How much of the budget is spent, and on which nodes.
pub fn budget_line(BudgetSpent { limit, spent_by }: &BudgetSpent) -> String {
    let mut line = format!("Drain budget: {} of {limit} spent.", spent_by.len());
    if !spent_by.is_empty() {
        line += &format!(" {}", hostlist::compress(spent_by));
    }
    line
}

fn cap_line(Cap { gpu, from, to }: &Cap) -> String {
    let gpu = gpu.short();
    format!("{gpu} is capped from {from} to {to} until its job ends.")
}

fn finding_paragraph(explanation: &Explanation, kind: SchedulerKind) -> String {
    let finding = &explanation.finding;
    let headline = finding.headline();
    let severity = severity_word(finding.severity, finding.is_ignored());
    let mut text = format!("{headline} ({severity}, check {})", finding.check);
    for (name, value) in finding_fields(explanation, kind) {
        text += &format!("\n  {}", field_line(name, &value));
    }
    text
}

/// What a finding's heading says of how bad it is.
pub fn severity_word(severity: Severity, is_ignored: bool) -> &'static str {
    if is_ignored {
        "ignored"
    } else {
        severity.name()
    }
}

/// The lines that explain a finding, each with its name.
pub fn finding_fields(
    explanation: &Explanation,
    kind: SchedulerKind,
) -> Vec<(&'static str, String)> {
    let mut fields = vec![
        ("evidence", evidence_line(explanation)),
        ("rule", explanation.rule.clone()),
    ];
    if !explanation.overrides.is_empty() {
        fields.push(("override", explanation.overrides.join("; ")));
    }
    fields.push(("action", action(explanation, kind)));
    fields.push(("next", explanation.next.clone()));
    fields
}

/// What gpuvet does about a finding.
pub fn action(explanation: &Explanation, kind: SchedulerKind) -> String {
    match kind {
        SchedulerKind::Slurm => explanation.response.to_string(),
        SchedulerKind::Kubernetes => kubernetes_words::response(&explanation.response),
    }
}

/// One of those lines.
pub fn field_line(name: &str, text: &str) -> String {
    format!("{name:<10}{text}")
}

fn evidence_line(explanation: &Explanation) -> String {
    let finding = &explanation.finding;
    let mut facts = vec![format!("{} {}", finding.cause, finding.detail)];
    facts.extend(explanation.seen.map(when_seen));
    for (code, count) in &explanation.xids {
        facts.push(format!("Xid {code} x{count}"));
    }
    if let Some(gpu) = &finding.gpu {
        facts.extend(gpu.uuid.as_ref().map(|uuid| uuid.0.clone()));
        facts.extend(gpu.pci.map(|pci| pci.to_string()));
    }
    facts.join("; ")
}

fn when_seen(Seen { first, last }: Seen) -> String {
    // Times are printed to the second.
    if first.as_secs() == last.as_secs() {
        format!("seen {first}")
    } else {
        format!("seen from {first} to {last}")
    }
}

fn job_paragraphs(records: &[DecisionRecord]) -> Vec<String> {
    let earlier = records.len().saturating_sub(JOB_DECISIONS_SHOWN);
    let mut paragraphs = Vec::new();
    if earlier > 0 {
        paragraphs.push(format!(
            "--json has {earlier} earlier decisions about jobs."
        ));
    }
    paragraphs.extend(records[earlier..].iter().map(job_paragraph));
    paragraphs
}

fn job_paragraph(record: &DecisionRecord) -> String {
    let decision = &record.decision;
    let mut job = printable(&decision.inputs.job.name());
    job[..1].make_ascii_uppercase();
    let at = decision.inputs.now;
    let mut lines = vec![format!("{job}, {at}: {}", printable(&decision.summary()))];
    for (name, answer) in decision.answers() {
        if name == "cost" {
            // Each sum gets its own line, and only the first has the name.
            let mut name = name;
            for sum in answer.split("; ") {
                lines.push(named_line(name, sum));
                name = "";
            }
        } else {
            lines.push(named_line(name, &answer));
        }
    }
    if let Some(error) = &record.error {
        lines.push(named_line("FAILED", &printable(error)));
    }
    lines.join("\n")
}

fn named_line(name: &str, text: &str) -> String {
    format!("  {name:<NAME_WIDTH$}{text}")
}

fn decisions_table(decisions: &[NodeDecision]) -> Option<String> {
    let rows = decisions
        .iter()
        .map(|decision| [decision.at.to_string(), printable(&decision.what)]);
    table(["WHEN", "DECISION"], rows)
}
