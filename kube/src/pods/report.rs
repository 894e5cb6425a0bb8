//! Tells a pod and its owner of its goodput and its faults.

use std::time::Instant;

use gpuvet_model::goodput::Comment;
use gpuvet_os::clock;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::attempts::{EVENT_ANNOTATION, EVENT_REASON, EndedAttempt, PodAttempt};
use super::table::PodEntry;
use crate::api::{Api, Patch, Result, Target};
use crate::objects::pod::{ATTEMPTS, GOODPUT, Pod};

/// The kubelet writes a pod's status several times as that ends.
const TRIES: u32 = 5;

/// The way to one pod of this node.
pub struct Reporter<'a> {
    /// The API server.
    pub api: &'a Api,
    /// This node.
    pub node: &'a str,
    /// The pod.
    pub entry: &'a PodEntry,
    /// When to give up.
    pub deadline: Instant,
}

impl Reporter<'_> {
    /// Puts the attempt on the pod, unless that has gone.
    pub fn annotate(&self, attempt: &PodAttempt) -> Result<()> {
        let mut tries = 1;
        loop {
            match self.annotate_once(attempt) {
                Err(error) if error.is_conflict() && tries < TRIES => tries += 1,
                Err(error) if error.is_not_found() => return Ok(()),
                outcome => return outcome,
            }
        }
    }

    fn annotate_once(&self, attempt: &PodAttempt) -> Result<()> {
        let target = Target::pod(&self.entry.namespace, &self.entry.name);
        let pod: Pod = self.api.get(&target, self.deadline)?;
        let all = attempt.put_in(PodAttempt::all_of(&pod));
        let Some(all) = all.filter(|_| pod.metadata.uid == attempt.uid) else {
            return Ok(());
        };
        let annotations = json!({
            GOODPUT: all.last().map(|latest| &latest.goodput),
            ATTEMPTS: json!(all).to_string(),
        });
        let version = pod.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let patched = self.api.patch(&target, Patch::Merge, &patch, self.deadline);
        patched.map(|IgnoredAny| ())
    }

    /// Gives the owner, or a bare pod itself, one event for an attempt that has ended.
    pub fn announce_end(&self, attempt: &PodAttempt) -> Result<()> {
        let entry = self.entry;
        let was_hit = Comment::parse(&attempt.goodput).is_some_and(|it| it.fault.is_some());
        let message = format!("pod {} on {}: {}", entry.name, self.node, attempt.goodput);
        let ended = EndedAttempt {
            pod: entry.name.clone(),
            node: self.node.into(),
            identity: entry.identity.clone().unwrap_or_default(),
            attempt: attempt.clone(),
        };

        let mut event = self.event(self.owner().unwrap_or(self.pod()), EVENT_REASON, &message);
        event["type"] = if was_hit { "Warning" } else { "Normal" }.into();
        event["metadata"] = json!({
            // After a lost answer, the same name makes no second event.
            "name": format!("gpuvet.{}.{:x}", self.node, entry.job.0),
            "annotations": {EVENT_ANNOTATION: json!(ended).to_string()},
        });
        self.create(&event)
    }

    /// Gives the pod a warning, and its owner too, since the pod may soon be gone.
    pub fn warn(&self, reason: &str, message: &str) -> Result<()> {
        self.create(&self.event(self.pod(), reason, message))?;
        let Some(owner) = self.owner() else {
            return Ok(());
        };
        let message = format!("pod {}: {message}", self.entry.name);
        self.create(&self.event(owner, reason, &message))
    }

    fn pod(&self) -> Value {
        let entry = self.entry;
        json!({"apiVersion": "v1", "kind": "Pod", "name": entry.name, "uid": entry.uid()})
    }

    /// A static pod's owner is its node, which is in no namespace.
    fn owner(&self) -> Option<Value> {
        let owner = self.entry.identity.as_ref()?.owner.as_ref()?;
        (owner.kind != "Node").then(|| json!(owner))
    }

    fn event(&self, mut about: Value, reason: &str, message: &str) -> Value {
        about["namespace"] = self.entry.namespace.as_str().into();
        let now = clock::wall().to_string();
        json!({
            "metadata": {"generateName": "gpuvet-"},
            "involvedObject": about,
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "gpuvet", "host": self.node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    }

    /// Nobody is left to tell in a namespace that has been deleted.
    fn create(&self, event: &Value) -> Result<()> {
        let events = Target::all("v1", "events").within(&self.entry.namespace);
        match self.api.create(&events, event, self.deadline) {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            created => created.map(|IgnoredAny| ()),
        }
    }
}
