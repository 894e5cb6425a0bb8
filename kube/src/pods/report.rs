//! Tells a pod and its owner of its goodput and its faults.

use std::time::Instant;

use gpuvet_model::goodput::Comment;
use gpuvet_os::clock;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::attempts::{EVENT_ANNOTATION, EVENT_REASON, EndedAttempt, PodAttempt};
use super::table::PodEntry;
use crate::api::{Api, Patch, Result, Target};
use crate::objects::event::{Event, EventType, ObjectReference};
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

        let event = Event {
            about: self.owner().unwrap_or_else(|| self.pod()),
            kind: if was_hit {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason: EVENT_REASON,
            message,
            at: clock::wall(),
            key: self.key(""),
        };
        self.post(&event, &json!({EVENT_ANNOTATION: json!(ended).to_string()}))
    }

    /// Gives the pod a warning, and its owner too, since the pod may soon be gone.
    pub fn warn(&self, reason: &'static str, message: &str) -> Result<()> {
        let mut event = Event {
            about: self.pod(),
            kind: EventType::Warning,
            reason,
            message: message.into(),
            at: clock::wall(),
            key: self.key(message),
        };
        self.post(&event, &Value::Null)?;
        let Some(owner) = self.owner() else {
            return Ok(());
        };
        event.about = owner;
        event.message = format!("pod {}: {message}", self.entry.name);
        self.post(&event, &Value::Null)
    }

    fn key(&self, matter: &str) -> String {
        format!("{} {} {matter}", self.node, self.entry.job)
    }

    fn pod(&self) -> ObjectReference {
        ObjectReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: self.entry.namespace.clone(),
            name: self.entry.name.clone(),
            uid: self.entry.uid().unwrap_or_default().into(),
        }
    }

    /// A static pod's owner is its node, which is in no namespace.
    fn owner(&self) -> Option<ObjectReference> {
        let owner = self.entry.identity.as_ref()?.owner.clone()?;
        (owner.kind != "Node").then(|| ObjectReference {
            api_version: owner.api_version,
            kind: owner.kind,
            namespace: self.entry.namespace.clone(),
            name: owner.name,
            uid: owner.uid,
        })
    }

    /// Nobody is left to tell in a namespace that has been deleted.
    fn post(&self, event: &Event, annotations: &Value) -> Result<()> {
        match event.post_annotated(annotations, self.api, self.node, self.deadline) {
            Err(error) if error.is_not_found() => Ok(()),
            posted => posted,
        }
    }
}
