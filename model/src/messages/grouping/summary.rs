//! The one notification for a group of notices.
//!
//! It is one of them with more keys, so a hook that knows nothing of groups can read it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::protocol::{hostlist_of, is_about_fault};
use crate::jobs::give_back::Step;
use crate::types::hostlist;

/// A group's notification.
pub(super) struct Summary {
    pub json: String,
    /// It says that the cause is on more nodes than the budget.
    pub is_past_budget: bool,
}

/// Summarises notices that have one topic and are in their order. `budget_of` gives the drain
/// budget that a node shares, if that can be found out.
pub(super) fn summarise(
    notices: &[&str],
    budget_of: impl FnOnce(&str) -> Option<usize>,
) -> Summary {
    let parsed = notices.iter().map(|json| serde_json::from_str(json));
    let events: Vec<Value> = parsed.filter_map(Result::ok).collect();
    let group = Group::of(&events);
    let example = group.example();
    let mut summary = example.as_object().cloned().unwrap_or_default();

    let mut is_past_budget = false;
    let mut sentences = if is_about_fault(example) {
        let budget = budget_of(word(example, "node"));
        let exceeded = budget.filter(|limit| group.count > *limit && !example["cause"].is_null());
        is_past_budget = exceeded.is_some() || group.shared_cause().is_some();
        summary.insert("drained".into(), json!(list_of(&group.drained)));
        summary.insert("withheld".into(), json!(list_of(&group.withheld)));
        group.describe_fault(exceeded)
    } else {
        vec![group.describe_other()]
    };
    sentences.push(format!("For example: {}", word(example, "text")));

    if is_past_budget {
        summary.insert("shared_cause".into(), json!(true));
    }
    summary.insert("text".into(), json!(sentences.join(". ")));
    summary.insert("hostlist".into(), json!(group.hostlist));
    summary.insert("count".into(), json!(group.count));
    summary.insert("events".into(), json!(events));
    Summary {
        json: Value::Object(summary).to_string(),
        is_past_budget,
    }
}

struct Group<'a> {
    events: &'a [Value],
    /// The nodes that they are about.
    hostlist: String,
    count: usize,
    /// Each node's last word on its drain is in one of these two. One that drained and gave way to
    /// the budget is withheld.
    drained: Vec<&'a Value>,
    withheld: Vec<&'a Value>,
}

impl<'a> Group<'a> {
    fn of(events: &'a [Value]) -> Self {
        let mut nodes = BTreeSet::new();
        let mut last_words = BTreeMap::new();
        for event in events {
            nodes.extend(hostlist::expand(hostlist_of(event)).unwrap_or_default());
            let is_of_drain = matches!(word(event, "event"), "drain" | "withheld" | "return");
            if is_of_drain && is_about_fault(event) {
                last_words.insert(word(event, "node"), event);
            }
        }
        let (drained, withheld) = last_words
            .into_values()
            .partition(|it| it["event"] == "drain");
        Self {
            events,
            hostlist: hostlist::compress(&nodes),
            count: nodes.len(),
            drained,
            withheld,
        }
    }

    /// The event whose keys the summary has.
    fn example(&self) -> &'a Value {
        let of_a_drain = self.drained.first().or(self.withheld.first()).copied();
        let steps = self.events.iter().filter(|it| it["event"] == "give_back");
        let gravest_step = steps.max_by_key(|event| step_taken(event));
        let example = of_a_drain.or(gravest_step).or(self.events.first());
        example.unwrap_or(&Value::Null)
    }

    fn shared_cause(&self) -> Option<&'a Value> {
        self.events.iter().find(|it| it["event"] == "shared_cause")
    }

    fn describe_fault(&self, exceeded_budget: Option<usize>) -> Vec<String> {
        let (count, list) = (self.count, &self.hostlist);
        let mut headline = match self.example()["cause"].as_str() {
            Some(cause) => format!("{cause} is on {count} nodes, {list}"),
            None => format!("{count} nodes have a new reason, {list}"),
        };
        if let Some(limit) = exceeded_budget {
            headline += &format!(", more than the drain budget of {limit}: look for one cause");
        } else if let Some(counted) = self.shared_cause() {
            // That count has the nodes of earlier notifications too.
            headline += &format!(". In all, {}", word(counted, "text"));
        }

        let mut sentences = vec![headline];
        let withheld = self.withheld.iter().copied();
        let (observed, past_budget): (Vec<_>, Vec<_>) =
            withheld.partition(|it| it["because"] == "observe");
        for (label, nodes) in [
            ("Drained", &self.drained),
            ("In service, as the budget is spent", &past_budget),
            ("In service, in observe mode", &observed),
        ] {
            if !nodes.is_empty() {
                sentences.push(format!("{label}: {}", list_of(nodes)));
            }
        }
        let jobs = self.count_jobs();
        if jobs > 0 {
            sentences.push(format!("Jobs hit: {jobs}"));
        }
        sentences
    }

    fn describe_other(&self) -> String {
        let (example, count, list) = (self.example(), self.count, &self.hostlist);
        let repair = word(example, "repair");
        match word(example, "event") {
            "return" => format!("{count} nodes are back in service, {list}"),
            "repair" if example["error"].is_null() => {
                format!("A {repair} on {count} nodes, {list}")
            }
            "repair" => format!("A {repair} has failed on {count} nodes, {list}"),
            "hung_job" => format!("Jobs that look hung: {}, on {list}", self.count_jobs()),
            "idle_job" | "give_back" => self.describe_unused(),
            other => format!("{other} on {count} nodes, {list}"),
        }
    }

    fn describe_unused(&self) -> String {
        let (jobs, list) = (self.count_jobs(), &self.hostlist);
        let mut text = format!("Jobs with unused GPUs: {jobs}, on {list}");
        let mut counts: BTreeMap<StepTaken, usize> = BTreeMap::new();
        for step in self.events.iter().filter_map(step_taken) {
            *counts.entry(step).or_default() += 1;
        }
        for (step, count) in counts {
            text += &match step {
                StepTaken::Withheld => format!(". Steps withheld: {count}"),
                StepTaken::Done(step) => format!(". Jobs {}: {count}", step.done()),
                StepTaken::Failed => format!(". Steps that failed: {count}"),
            };
        }
        text
    }

    fn count_jobs(&self) -> usize {
        let jobs = self.events.iter().filter_map(|event| event["job"].as_u64());
        BTreeSet::from_iter(jobs).len()
    }
}

/// What a `give_back` event says has been done, from the least to the most in need of an admin.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum StepTaken {
    Withheld,
    Done(Step),
    Failed,
}

/// `None` for any other event.
fn step_taken(event: &Value) -> Option<StepTaken> {
    let step = serde_json::from_value(event["step"].clone()).ok()?;
    if !event["error"].is_null() {
        Some(StepTaken::Failed)
    } else if !event["withheld_by"].is_null() {
        Some(StepTaken::Withheld)
    } else {
        Some(StepTaken::Done(step))
    }
}

fn list_of(events: &[&Value]) -> String {
    hostlist::compress(events.iter().map(|event| word(event, "node")))
}

fn word<'a>(event: &'a Value, key: &str) -> &'a str {
    event[key].as_str().unwrap_or_default()
}
