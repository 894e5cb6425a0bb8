//! `gpuvet pause` and `gpuvet unpause`.

use std::time::Duration;

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::admin::{self, PauseChange};
use gpuvet_model::health::new_pause::NewPause;
use gpuvet_model::messages::reach::Reach;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::text::one_line;
use serde::Serialize;

use crate::node_list::Selector;
use crate::output::Output;
use crate::pause_json::PauseJson;
use crate::source::parse_any_duration;

/// The exit status where a node that lacks the order will not find it in the scheduler either.
const NOT_IN_SCHEDULER: u8 = 1;

#[derive(clap::Args)]
pub struct Nodes {
    /// Only these nodes, such as n5 or 'n[001-040]'
    #[arg(long = "nodes", value_name = "LIST")]
    list: Option<String>,
    #[command(flatten)]
    selector: Selector,
}

impl Nodes {
    fn list(&self, context: &Context) -> Result<Option<String>> {
        self.selector.or_list(context, self.list.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    nodes: Nodes,
    /// End by itself after this long, such as 90m or 2days
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_any_duration)]
    span: Option<Duration>,
    /// Why, for whoever comes after you. Any user can read it
    #[arg(long, value_name = "TEXT")]
    note: String,
}

/// The JSON of both commands.
#[derive(Serialize)]
struct PauseOutput<'a> {
    nodes: &'a [String],
    /// Null after `unpause`.
    pause: Option<PauseJson<'a>>,
    #[serde(flatten)]
    reach: &'a Reach,
    /// The paused nodes that the command was not for.
    others_paused: &'a [String],
    /// Null, or why Slurm does not keep the change for the nodes that missed it.
    slurm_error: Option<&'a str>,
}

/// Puts nodes in observe mode.
pub fn pause(context: &Context, arguments: Arguments) -> Result<Output> {
    let Arguments { nodes, span, note } = arguments;
    let new = NewPause { span, note };
    let change = admin::pause(context, nodes.list(context)?.as_deref(), &new)?;
    output(context, &change)
}

/// Puts nodes back in the mode of their config.
pub fn unpause(context: &Context, nodes: &Nodes) -> Result<Output> {
    let change = admin::unpause(context, nodes.list(context)?.as_deref())?;
    output(context, &change)
}

fn output(context: &Context, change: &PauseChange) -> Result<Output> {
    let json = PauseOutput {
        nodes: &change.nodes,
        pause: change.order.pause.as_ref().map(Into::into),
        reach: &change.reach,
        others_paused: &change.others_paused,
        slurm_error: change.not_in_scheduler.as_deref(),
    };
    let status = json.slurm_error.map_or(0, |_| NOT_IN_SCHEDULER);
    Output::new(
        text(change, context.installation.scheduler.title()),
        &json,
        status,
    )
}

fn text(change: &PauseChange, scheduler: &str) -> String {
    let nodes = hostlist::compress(&change.nodes);
    let mut lines = vec![
        match &change.order.pause {
            Some(pause) => format!("{nodes}: {pause}"),
            None => format!("{nodes}: unpaused"),
        },
        change.reach.to_string(),
    ];
    if let Some(why) = &change.not_in_scheduler {
        let why = one_line(why);
        lines.push(format!(
            "{scheduler} does not keep it, so run this again: {why}"
        ));
    } else if !change.reach.missed.is_empty() {
        lines.push(format!(
            "{scheduler} keeps it for those, and each reads it before it next acts."
        ));
    }
    if let Some(why) = &change.not_announced {
        lines.push(format!("No notification was sent: {}", one_line(why)));
    }
    if !change.others_paused.is_empty() {
        let others = hostlist::compress(&change.others_paused);
        lines.push(format!("Still paused from before: {others}"));
    }
    lines.join("\n")
}
