//! What nodes and their collector say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::id::BootId;

/// A message on the socket for notices. Old and new programs meet in an upgrade, so the names stay.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeMessage {
    /// To the collector.
    Offer(Offer),
    /// From the collector, to several nodes at once.
    Answers {
        /// The collector's host.
        by: String,
        /// Each by the name of its node.
        answers: BTreeMap<String, Answer>,
    },
}

/// The start of a node's queue. It replaces the node's last offer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    /// The node.
    pub node: String,
    /// Its present boot.
    pub boot: BootId,
    /// A hash of its `notify.command`, which may hold a secret.
    pub command: u64,
    /// It has no other collector left to try.
    pub is_last_resort: bool,
    /// Oldest first.
    pub notices: Vec<Queued>,
}

/// The collector's word to one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It has the node's offer.
    Held {
        /// The notices that it has told, or has given up on.
        told: Vec<NoticeId>,
        /// Those that the node is to tell itself.
        yours: Vec<NoticeId>,
    },
    /// Its own command is another one, or keeps failing.
    Refused,
}

/// Names a notice among those of all nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NoticeId(pub u64);

/// A notice in a node's queue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Queued {
    /// Its name.
    pub id: NoticeId,
    /// What it has in common with those that it may be told with. `None` if it is told alone.
    pub(super) topic: Option<String>,
    /// The nodes that it is about, or else the job. One node's fault can give notices on the first
    /// node of each job.
    #[serde(rename = "hostlist")]
    pub(super) about: String,
    /// It only says that its cause is on more nodes than the budget.
    pub(super) is_shared_cause: bool,
    /// As the hook reads it.
    pub json: String,
}

impl Queued {
    /// Reads a stored notice, which may be an earlier release's.
    pub fn new(id: NoticeId, json: String) -> Self {
        let notice: Value = serde_json::from_str(&json).unwrap_or_default();
        Self {
            id,
            topic: topic(&notice),
            about: about(&notice),
            is_shared_cause: notice["event"] == "shared_cause",
            json,
        }
    }
}

pub(super) fn hostlist_of(notice: &Value) -> &str {
    let hostlist = notice["hostlist"].as_str().or(notice["node"].as_str());
    hostlist.unwrap_or_default()
}

/// An array can have dozens of idle tasks on one node, which are then told together.
fn about(notice: &Value) -> String {
    match notice["event"].as_str() {
        Some("idle_job" | "give_back") => format!("job {}", notice["job"]),
        _ => hostlist_of(notice).into(),
    }
}

/// Whether it is one of the things that a fault leads to before any repair.
pub(super) fn is_about_fault(notice: &Value) -> bool {
    match notice["event"].as_str() {
        Some("drain" | "withheld" | "shared_cause" | "job") => true,
        Some("return") => notice["cause"].is_string(),
        _ => false,
    }
}

fn topic(notice: &Value) -> Option<String> {
    if notice["drill"] == true {
        return None;
    }
    if is_about_fault(notice) {
        return Some(format!("fault {}", notice["cause"]));
    }
    match notice["event"].as_str()? {
        "repair" if notice["error"].is_null() => Some(format!("repair {}", notice["repair"])),
        "repair" => Some(format!("failed repair {}", notice["repair"])),
        "return" => Some(format!("return {}", notice["by"])),
        "hung_job" => Some("hung job".into()),
        // A node's tasks have these in turn, and each change of topic would hold up its queue.
        "idle_job" | "give_back" => Some("unused GPUs".into()),
        _ => None,
    }
}
