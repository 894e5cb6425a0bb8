//! The text of `gpuvet why` for a list of nodes.

use std::collections::{BTreeMap, BTreeSet};

use gpuvet_model::config::Config;
use gpuvet_model::health::reason;
use gpuvet_model::messages::admin::{NoEvidence, WhyAnswer};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::text::one_line;

use super::groups::{Group, Kind};
use super::text::{self, Standing};

/// How many different lines a group shows under one name, such as `evidence`.
const LINES_SHOWN: usize = 10;

/// A summary, and then each group under a line that names its nodes.
pub fn render(groups: &[Group], config: &Config) -> String {
    let answers: Vec<&WhyAnswer> = groups.iter().flat_map(|it| &it.answers).copied().collect();
    let mut paragraphs = vec![summary(&answers)];
    paragraphs.extend(groups.iter().map(group_paragraph));

    // These hold for all nodes, so they are said once.
    let mut causes = answers.iter().filter_map(|it| it.evidence.as_ref().err());
    let unasked = causes.find(|why| !matches!(why, NoEvidence::Silent(_)));
    paragraphs.extend(unasked.map(|why| text::how_to_get_evidence(why, "each node", config)));
    if answers.iter().any(|answer| has_decisions(answer)) {
        paragraphs.push("For a node's past decisions, ask about it alone, or use --json.".into());
    }
    paragraphs.join("\n\n")
}

fn has_decisions(answer: &WhyAnswer) -> bool {
    let evidence = answer.evidence.as_ref();
    evidence.is_ok_and(|it| !it.decisions.is_empty() || !it.job_decisions.is_empty())
}

/// The nodes by their standing, the silent ones, and each budget that they share.
fn summary(answers: &[&WhyAnswer]) -> String {
    let views = || answers.iter().filter_map(|it| it.scheduler.as_ref().ok());
    let mut by_standing: BTreeMap<Standing, usize> = BTreeMap::new();
    for view in views() {
        *by_standing.entry(Standing::of(&view.state)).or_default() += 1;
    }
    let counts = by_standing.iter().rev();
    let kind = answers.first().map(|it| it.kind).unwrap_or_default();
    let counted = |(standing, count): (&Standing, _)| format!("{count} {}", standing.word(kind));
    let counts: Vec<String> = counts.map(counted).collect();
    let noun = if answers.len() == 1 { "node" } else { "nodes" };
    let mut lines = vec![format!("{} {noun}: {}.", answers.len(), counts.join(", "))];

    let silent = answers.iter().filter(|answer| answer.is_silent());
    let silent = hostlist::compress(silent.map(|answer| &answer.node));
    if !silent.is_empty() {
        lines.push(format!("No answer from {silent}."));
    }
    let budgets: BTreeSet<String> = views().map(|it| text::budget_line(&it.budget)).collect();
    lines.extend(budgets);
    lines.join("\n")
}

fn group_paragraph(group: &Group) -> String {
    let likeness = &group.likeness;
    let mut lines = Vec::from_iter(likeness.pause.map(text::pause_line));
    // Findings say all that gpuvet's reason or comment would.
    if likeness.findings.0.is_empty() {
        lines.extend(what_scheduler_holds(group));
    }
    if let Some(NoEvidence::Silent(why)) = likeness.no_evidence.0 {
        lines.push(format!("No answer: {}.", one_line(why)));
    }
    lines.extend(likeness.notes.0.iter().cloned());
    for kind in &likeness.findings.0 {
        lines.extend(finding_lines(group, kind));
    }
    lines.extend(
        likeness
            .silences
            .0
            .iter()
            .flat_map(|it| it.lines())
            .map(String::from),
    );

    let indented: String = lines.iter().map(|line| format!("\n  {line}")).collect();
    heading(group) + &indented
}

fn heading(group: &Group) -> String {
    let nodes = group.list();
    let kind = group.answers[0].kind;
    let Some(standing) = group.likeness.standing.0 else {
        return format!("{nodes}: its state in {} is not known.", kind.title());
    };
    let subject = match group.answers.len() {
        1 => format!("{nodes} is"),
        count => format!("{nodes} ({count} nodes) are"),
    };
    match group.likeness.others_reason {
        Some(reason) => format!("{subject} {}", standing.with_reason(reason, kind)),
        None => format!("{subject} {}.", standing.word(kind)),
    }
}

/// The reasons and comments that gpuvet has written in the scheduler.
fn what_scheduler_holds(group: &Group) -> Vec<String> {
    let mut fields = Fields::default();
    for answer in &group.answers {
        let Ok(view) = &answer.scheduler else {
            continue;
        };
        let state = &view.state;
        for (name, text) in [("reason", &state.reason), ("comment", &state.comment)] {
            if reason::is_ours(text) {
                fields.add(name, one_line(text), &answer.node);
            }
        }
    }
    fields.lines(group.answers.len())
}

fn finding_lines(group: &Group, kind: &Kind) -> Vec<String> {
    let mut fields = Fields::default();
    for answer in &group.answers {
        let findings = answer.evidence.iter().flat_map(|it| &it.findings);
        for explanation in findings.filter(|explanation| Kind::of(explanation) == *kind) {
            let finding = &explanation.finding;
            let gpu = finding.gpu.as_ref().map(ToString::to_string);
            let device = gpu.or_else(|| finding.part.clone());
            for (name, mut text) in text::finding_fields(explanation, answer.kind) {
                if let ("evidence", Some(device)) = (name, &device) {
                    text = format!("{device} {text}");
                }
                fields.add(name, text, &answer.node);
            }
        }
    }

    let Kind {
        severity,
        is_ignored,
        check,
        cause,
    } = kind;
    let severity = text::severity_word(*severity, *is_ignored);
    let mut lines = vec![format!("{cause} ({severity}, check {check})")];
    let details = fields.lines(group.answers.len());
    lines.extend(details.iter().map(|line| format!("  {line}")));
    lines
}

/// Named lines, such as `evidence`, in which a group's nodes may differ.
#[derive(Default)]
struct Fields<'a>(Vec<(&'static str, NodesByText<'a>)>);

type NodesByText<'a> = BTreeMap<String, BTreeSet<&'a str>>;

impl<'a> Fields<'a> {
    fn add(&mut self, name: &'static str, text: String, node: &'a str) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, texts)) => drop(texts.entry(text).or_default().insert(node)),
            None => self.0.push((name, [(text, [node].into())].into())),
        }
    }

    /// Each text once, after its nodes unless it holds for the whole group.
    fn lines(self, group_size: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for (mut name, texts) in self.0 {
            let mut texts = Vec::from_iter(texts);
            texts.sort_by(|(_, a), (_, b)| a.cmp(b));
            let left_out = texts.split_off(texts.len().min(LINES_SHOWN));
            for (text, nodes) in texts {
                let text = match nodes.len() == group_size {
                    true => text,
                    false => format!("{}: {text}", hostlist::compress(nodes)),
                };
                lines.push(text::field_line(name, &text));
                name = "";
            }
            if !left_out.is_empty() {
                let nodes = hostlist::compress(left_out.iter().flat_map(|(_, nodes)| nodes));
                let more = format!("{nodes}: {} more, which --json has", left_out.len());
                lines.push(text::field_line("", &more));
            }
        }
        lines
    }
}
