//! Silences as text and as JSON.

use anyhow::Result;
use gpuvet_engine::admin::cluster_silence::SilenceChange;
use gpuvet_model::checks::Check;
use gpuvet_model::health::cluster_silences::ClusterSilence;
use gpuvet_model::health::silence::Silence;
use gpuvet_model::messages::admin::SilenceAnswer;
use gpuvet_model::messages::reach::Reach;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::text::one_line;
use serde::Serialize;
use serde_json::json;

use crate::output::{Output, table};

const NOTHING: &str = "Nothing is silenced.";
/// The exit status where a node that has missed a change will not find it in the scheduler either.
const NOT_IN_SCHEDULER: u8 = 1;

/// A silence in JSON, with its times as dates. What it is not limited to is null.
#[derive(Serialize)]
pub struct SilenceJson<'a> {
    id: u32,
    /// Only in a list of the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<&'a [String]>,
    check: Option<Check>,
    xid: Option<u32>,
    /// Its UUID, or the name that it was given for a list of nodes.
    gpu: Option<&'a str>,
    part: Option<&'a str>,
    since: Option<String>,
    until: String,
    author: Option<&'a str>,
    note: &'a str,
}

impl<'a> From<&'a Silence> for SilenceJson<'a> {
    fn from(silence: &'a Silence) -> Self {
        let uuid = silence.gpu.as_ref().map(|uuid| uuid.0.as_str());
        Self {
            id: silence.id,
            nodes: None,
            check: silence.check,
            xid: silence.xid,
            gpu: uuid.or(silence.gpu_name.as_deref()),
            part: silence.part.as_deref(),
            since: silence.since.map(|since| since.to_string()),
            until: silence.until.to_string(),
            author: silence.author.as_deref(),
            note: &silence.note,
        }
    }
}

impl<'a> From<&'a ClusterSilence> for SilenceJson<'a> {
    fn from(found: &'a ClusterSilence) -> Self {
        Self {
            nodes: Some(&found.nodes),
            ..Self::from(&found.silence)
        }
    }
}

/// The JSON of a change to other nodes.
#[derive(Serialize)]
struct ChangeOutput<'a> {
    /// What was added or removed.
    changed: Vec<SilenceJson<'a>>,
    /// All that are now in force in the cluster.
    silences: Vec<SilenceJson<'a>>,
    #[serde(flatten)]
    reach: &'a Reach,
    /// Null, or why Slurm does not keep the change for the nodes that missed it.
    slurm_error: Option<&'a str>,
}

/// One node's silences. It warns on standard error of a new one that covers nothing.
pub fn output(answer: &SilenceAnswer, scheduler: &str) -> Result<Output> {
    if answer.added_covers_nothing {
        eprintln!(
            "gpuvet: this silence is for {} only, where it matches no finding so far",
            answer.node
        );
    }
    if let Some(why) = &answer.not_in_scheduler {
        eprintln!(
            "gpuvet: {scheduler}'s copy of the silences is out of date until a health check \
             reaches it, which matters only if this node reboots with no disk: {}",
            one_line(why)
        );
    }
    let text = silences_table(&answer.silences).unwrap_or(NOTHING.into());
    let silences: Vec<_> = answer.silences.iter().map(SilenceJson::from).collect();
    Output::new(text, &json!({"silences": silences}), 0)
}

/// The cluster's silences.
pub fn list(silences: &[ClusterSilence]) -> Result<Output> {
    let text = cluster_table(silences).unwrap_or(NOTHING.into());
    let silences: Vec<_> = silences.iter().map(SilenceJson::from).collect();
    Output::new(text, &json!({"silences": silences}), 0)
}

/// A silence that was given to other nodes, and which of them have heard.
pub fn added(change: &SilenceChange, scheduler: &str) -> Result<Output> {
    changed("Added", "it", change, scheduler)
}

/// A silence that was ended on other nodes, and which of them have heard.
pub fn removed(change: &SilenceChange, scheduler: &str) -> Result<Output> {
    changed("Removed", "the removal", change, scheduler)
}

fn changed(done: &str, what: &str, change: &SilenceChange, scheduler: &str) -> Result<Output> {
    let mut lines = vec![format!("{done}:")];
    lines.extend(cluster_table(&change.changed));
    lines.push(change.reach.describe(what));
    if let Some(why) = &change.not_in_scheduler {
        let why = one_line(why);
        lines.push(format!(
            "{scheduler} does not keep it for all of them: {why}"
        ));
    } else if !change.reach.missed.is_empty() {
        lines.push(format!(
            "{scheduler} keeps it for those, and each reads it at its next health check."
        ));
    }

    let json = ChangeOutput {
        changed: change.changed.iter().map(Into::into).collect(),
        silences: change.in_force.iter().map(Into::into).collect(),
        reach: &change.reach,
        slurm_error: change.not_in_scheduler.as_deref(),
    };
    let status = json.slurm_error.map_or(0, |_| NOT_IN_SCHEDULER);
    Output::new(lines.join("\n"), &json, status)
}

/// `None` if there are none.
pub fn silences_table(silences: &[Silence]) -> Option<String> {
    let header = ["SILENCE", "CHECK", "DEVICE", "UNTIL", "AUTHOR", "NOTE"];
    table(header, silences.iter().map(row))
}

fn cluster_table(silences: &[ClusterSilence]) -> Option<String> {
    let header = [
        "SILENCE", "NODES", "CHECK", "DEVICE", "UNTIL", "AUTHOR", "NOTE",
    ];
    let rows = silences.iter().map(|found| {
        let [id, check, device, until, author, note] = row(&found.silence);
        let nodes = hostlist::compress(&found.nodes);
        [id, nodes, check, device, until, author, note]
    });
    table(header, rows)
}

fn row(silence: &Silence) -> [String; 6] {
    [
        silence.id.to_string(),
        silence.findings(),
        one_line(silence.device().unwrap_or("all")),
        silence.until.to_string(),
        one_line(silence.author.as_deref().unwrap_or("-")),
        one_line(&silence.note),
    ]
}
