//! The text about an array's tasks, or a heterogeneous job's parts.

use std::collections::{BTreeMap, HashMap};

use gpuvet_model::goodput::{ArraySummary, OddNode, OddTask};
use gpuvet_model::types::amount;
use gpuvet_model::types::time::length;

use super::json::MemberJson;
use crate::output::table;

const MOST_ROWS: usize = 20;
const MOST_NODES: usize = 5;

/// How many tasks are in each state, what is usual among them, and which stand out. A small array
/// gets a row for every task.
pub fn tasks(tasks: &[MemberJson], array: &ArraySummary) -> Vec<String> {
    let mut summary = vec![states("task", tasks)];
    summary.extend(usual(array));
    summary.extend(verdict(array));
    summary.extend(array.odd_nodes.iter().take(MOST_NODES).map(odd_node));
    let mut paragraphs = vec![summary.join("\n")];

    if tasks.len() <= MOST_ROWS {
        paragraphs.extend(every_member("TASK", tasks));
    }
    paragraphs.extend(odd_tasks(tasks, &array.odd_tasks));
    if array.odd_tasks.len() > MOST_ROWS {
        paragraphs.push(format!("These are {MOST_ROWS}. The JSON has them all."));
    }
    paragraphs.push("Give a task's id to see its attempts.".into());
    paragraphs
}

/// How many parts are in each state, and a row for each.
pub fn parts(parts: &[MemberJson]) -> Vec<String> {
    let mut paragraphs = vec![states("part", parts)];
    paragraphs.extend(every_member("PART", parts));
    paragraphs.push("Give a part's id to see its attempts.".into());
    paragraphs
}

/// Such as `4 tasks: 3 completed, 1 pending.`
pub fn states<'a>(noun: &str, members: impl IntoIterator<Item = &'a MemberJson<'a>>) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for member in members {
        *counts.entry(member.state).or_default() += member.count;
    }
    let total: usize = counts.values().sum();
    let each: Vec<String> = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    format!("{total} {noun}s: {}.", each.join(", "))
}

fn usual(array: &ArraySummary) -> Option<String> {
    let ran = length(array.usual_ran_s? as f64);
    Some(match array.usual_goodput {
        Some(percent) => format!("The usual task ran for {ran}, with {percent:.1}% goodput."),
        None => format!("The usual task ran for {ran}."),
    })
}

/// `None` while there is nothing to compare with.
fn verdict(array: &ArraySummary) -> Option<String> {
    match array.odd_tasks.len() {
        0 if array.usual_ran_s.is_none() => None,
        0 => Some("No task is odd.".into()),
        1 => Some("1 task is odd.".into()),
        count => Some(format!("{count} tasks are odd.")),
    }
}

fn odd_node(odd: &OddNode) -> String {
    let (here, elsewhere) = (odd.here, odd.elsewhere);
    format!(
        "The node {} may be the cause: {} of its {} tasks are odd, and {} of the other {}.",
        odd.node, here.odd, here.tasks, elsewhere.odd, elsewhere.tasks
    )
}

fn every_member(title: &str, members: &[MemberJson]) -> Option<String> {
    table(
        [title, "STATE", "GPU-H", "GOODPUT"],
        members.iter().map(row),
    )
}

fn odd_tasks(tasks: &[MemberJson], odd: &[OddTask]) -> Option<String> {
    let by_id: HashMap<&str, &MemberJson> = tasks.iter().map(|task| (task.job, task)).collect();
    let odd_row = |odd: &OddTask| {
        let [job, state, gpu_h, _] = row(by_id.get(odd.job.as_str())?);
        let reasons: Vec<String> = odd.reasons.iter().map(ToString::to_string).collect();
        Some([job, state, gpu_h, odd.node_list.clone(), reasons.join(", ")])
    };
    let header = ["ODD TASK", "STATE", "GPU-H", "NODES", "WHY"];
    table(header, odd.iter().take(MOST_ROWS).filter_map(odd_row))
}

/// Its id, state, GPU-hours and goodput.
pub fn row(member: &MemberJson) -> [String; 4] {
    let allocated = member.gpu_h.0.hours.allocated();
    let (gpu_h, goodput) = match member.goodput {
        Some(percent) => (amount(allocated), format!("{percent:.1}%")),
        None if allocated > 0.0 => (amount(allocated), "unknown".into()),
        None => ("-".into(), "-".into()),
    };
    [member.job.into(), member.state.into(), gpu_h, goodput]
}
