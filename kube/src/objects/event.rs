//! An Event, which `kubectl describe` shows below its object.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use gpuvet_model::types::time::UnixTime;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, Result, Target};

const COMPONENT: &str = "gpuvet";
const LONGEST_MESSAGE: usize = 1024;
/// Leaves room for the hash, within the 253 bytes of a name.
const LONGEST_PREFIX: usize = 200;

/// The object that an event is about.
#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    /// Such as `batch/v1`.
    pub api_version: String,
    /// Such as `Job`.
    pub kind: String,
    /// Empty for a node.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// `kubectl describe` finds its events by this.
    pub uid: String,
}

impl ObjectReference {
    /// A node. Its name stands in for its uid, as in the kubelet's events.
    pub fn node(name: &str) -> Self {
        Self {
            api_version: "v1".into(),
            kind: "Node".into(),
            namespace: String::new(),
            name: name.into(),
            uid: name.into(),
        }
    }
}

/// An event's `type`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum EventType {
    /// Nothing is wrong.
    Normal,
    /// Something is.
    Warning,
}

/// Something that has happened to an object.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// That object.
    pub about: ObjectReference,
    /// Whether it is bad news.
    pub kind: EventType,
    /// One word, for programs.
    pub reason: &'static str,
    /// For people. It is cut at 1 kB.
    pub message: String,
    /// When it happened.
    pub at: UnixTime,
    /// What tells it from others with the same object and reason. An event that is posted again
    /// with the same key, as after a lost reply or a restart, shows once.
    pub key: String,
}

impl Event {
    /// Posts it in the name of the agent on `node`.
    pub fn post(&self, api: &Api, node: &str, deadline: Instant) -> Result<()> {
        self.post_annotated(&Value::Null, api, node, deadline)
    }

    /// The same, with these `annotations` for programs.
    pub fn post_annotated(
        &self,
        annotations: &Value,
        api: &Api,
        node: &str,
        deadline: Instant,
    ) -> Result<()> {
        let events = Target::all("v1", "events").within(self.namespace());
        let mut event = self.to_object(node);
        event["metadata"]["annotations"] = annotations.clone();
        match api.create::<IgnoredAny>(&events, &event, deadline) {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    fn namespace(&self) -> &str {
        match self.about.namespace.as_str() {
            "" => "default",
            namespace => namespace,
        }
    }

    fn name(&self) -> String {
        let mut hash = DefaultHasher::new();
        (&self.about, self.reason, &self.key).hash(&mut hash);
        let prefix = cut(&self.about.name, LONGEST_PREFIX).trim_end_matches(['.', '-']);
        format!("{prefix}.{:016x}", hash.finish())
    }

    fn to_object(&self, node: &str) -> Value {
        let at = self.at.to_string();
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": self.name(), "namespace": self.namespace()},
            "involvedObject": self.about,
            "type": self.kind,
            "reason": self.reason,
            "message": cut(&self.message, LONGEST_MESSAGE),
            "count": 1,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "source": {"component": COMPONENT, "host": node},
            "reportingComponent": COMPONENT,
            "reportingInstance": node,
        })
    }
}

fn cut(text: &str, most_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(most_bytes)]
}
