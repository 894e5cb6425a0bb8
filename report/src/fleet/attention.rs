//! A paragraph for each cause: where and since when, what it waits for, and what to type.

use gpuvet_fleet::analysis::{Concern, Group, Overview};
use gpuvet_model::types::text::printable;

use super::view::{View, under};
use crate::page::{Block, Section};

const MOST_GROUPS: usize = 40;
const MOST_JOBS: usize = 2;
const MOST_COMMANDS: usize = 2;

pub(super) fn section(overview: &Overview, view: &View) -> Section {
    let mut groups = match view.each_node {
        true => overview.attention.iter().map(Group::of).collect(),
        false => Group::all_in(&overview.attention),
    };
    // The header has those.
    groups.retain(|group| group.first().item.concern != Concern::Hub);
    if groups.is_empty() {
        let text = match overview.nodes_silent {
            _ if overview
                .attention
                .iter()
                .any(|it| it.item.concern == Concern::Hub) =>
            {
                "Nothing else is known to need attention."
            }
            _ if overview.unused_jobs.iter().flatten().next().is_some() => {
                "No node needs attention."
            }
            Some(_) => "Nothing needs attention.",
            None => "Nothing needs attention, as far as Slurm knows.",
        };
        return Section::new("", [Block::Text(text.into())]);
    }

    let left_out = view.cut(&mut groups, MOST_GROUPS);
    let mut blocks: Vec<Block> = groups.iter().map(|it| paragraph(it, view)).collect();
    if left_out > 0 {
        let note = format!("{left_out} milder items are shown with --all.");
        blocks.push(Block::Text(note));
    }
    Section::new("Needs attention", blocks)
}

fn paragraph(group: &Group, view: &View) -> Block {
    let mut facts = vec![("what".to_owned(), what(group))];
    facts.extend(under("waits for", waits(group, view)));
    facts.extend(under("next", commands(group, view)));

    let mut lines = vec![heading(group, view)];
    lines.extend(
        facts
            .iter()
            .map(|(name, value)| format!("  {name:9}  {}", printable(value))),
    );
    Block::Lines(lines)
}

fn heading(group: &Group, view: &View) -> String {
    let concern = group.first().item.concern;
    let mut heading = format!("{concern}: {}", view.nodes(&group.nodes()));
    if let Some((first, last)) = group.since() {
        heading += &format!(", since {}", view.past_time(first));
        if last.minute() != first.minute() {
            heading += &format!(", the last since {}", last.minute());
        }
    }
    heading
}

fn what(group: &Group) -> String {
    let first = group.first();
    match (group.is_uniform(), group.nodes().len()) {
        (true, _) => first.what(),
        (false, 1) => format!("{}, and the like", first.what()),
        (false, _) => format!("as on {}: {}", first.item.subject, first.what()),
    }
}

fn waits(group: &Group, view: &View) -> Vec<String> {
    let is_one_node = group.nodes().len() == 1;
    let mut lines = Vec::new();
    for (job, nodes) in group.jobs() {
        lines.push(match is_one_node {
            true => job.text.clone(),
            false => format!("{}, on {}", job.text, view.nodes(&nodes)),
        });
    }
    if let left_out @ 1.. = view.cut(&mut lines, MOST_JOBS) {
        lines.push(format!(
            "{left_out} more jobs that end no later, shown with --all"
        ));
    }
    for wait in group.waits_after_jobs() {
        let then = if lines.is_empty() { "" } else { "then " };
        lines.push(format!("{then}{}", wait.text));
    }
    lines
}

fn commands(group: &Group, view: &View) -> Vec<String> {
    let mut lines = group.commands(!view.all);
    // As a comment, it does no harm if it is pasted with the others.
    if let left_out @ 1.. = view.cut(&mut lines, MOST_COMMANDS) {
        lines.push(format!("# and {left_out} more, shown with --all"));
    }
    lines
}
