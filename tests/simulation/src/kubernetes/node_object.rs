//! One Node as the API server keeps it, and what admins and controllers do to it.
//!
//! Nothing here uses gpuvet's own reading of a Node, which is what is being tested.

use std::collections::BTreeMap;

use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::time::UnixTime;
use serde_json::{Value, json};

use crate::machine::GPUS;

const CORDON: &str = "/spec/unschedulable";
const REASON: &str = "/metadata/annotations/gpuvet~1reason";
const KURED: &str = "weave.works/kured-reboot-in-progress";
const FAULT: &str = "GpuvetFault";

pub struct NodeObject {
    json: Value,
    /// The same with its `managedFields`, as it is sent.
    pub text: String,
    /// The last writer of the cordon and of the reason, which is all that gpuvet asks about.
    owners: BTreeMap<&'static str, String>,
    /// When each writer last changed anything.
    written: BTreeMap<String, UnixTime>,
    /// Why an admin has cordoned it. Only the admin knows that, and that the cordon is theirs.
    admins_note: Option<String>,
    /// When the cordon last got a reason or a note.
    reason_time: UnixTime,
    pub cordoned_at: UnixTime,
    is_busy: bool,
    /// Its versions that the agent's watch has yet to get. `None` while there is no watch.
    pub unwatched: Option<Vec<String>>,
}

/// A JSON merge patch, as in RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl NodeObject {
    /// As a kubelet registers it.
    pub fn new(name: &str, version: u64, now: UnixTime) -> Self {
        let json = json!({
            "metadata": {
                "name": name,
                "uid": format!("{name}-{version}"),
                "resourceVersion": version.to_string(),
                "creationTimestamp": now.to_string(),
                "annotations": {},
            },
            "spec": {},
            "status": {
                "capacity": {"nvidia.com/gpu": GPUS.to_string()},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        Self {
            text: json.to_string(),
            json,
            owners: BTreeMap::new(),
            written: BTreeMap::new(),
            admins_note: None,
            reason_time: UnixTime::default(),
            cordoned_at: UnixTime::default(),
            is_busy: false,
            unwatched: None,
        }
    }

    /// It is deleted, and its kubelet registers again.
    pub fn recreate(&mut self, now: UnixTime) {
        let name = text_of(&self.json["metadata"]["name"]);
        self.tell_watch("DELETED");
        *self = Self {
            is_busy: self.is_busy,
            unwatched: self.unwatched.take(),
            ..Self::new(&name, self.version() + 1, now)
        };
        self.tell_watch("ADDED");
    }

    pub fn tell_watch(&mut self, kind: &str) {
        if let Some(changes) = &mut self.unwatched {
            changes.push(format!(r#"{{"type": "{kind}", "object": {}}}"#, self.text));
        }
    }

    fn version(&self) -> u64 {
        let version = text_of(&self.json["metadata"]["resourceVersion"]);
        version.parse().unwrap()
    }

    pub fn is_cordoned(&self) -> bool {
        self.json["spec"]["unschedulable"] == true
    }

    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.json["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions
            .find(|it| it["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    /// The message of gpuvet's condition, if that is true.
    pub fn fault(&self) -> Option<String> {
        let condition = self.condition(FAULT);
        (condition["status"] == "True").then(|| text_of(&condition["message"]))
    }

    /// How the node really stands.
    pub fn state(&self) -> SchedulerNode {
        let annotations = &self.json["metadata"]["annotations"];
        let is_ready = self.condition("Ready")["status"] == "True";
        let reason = match &self.admins_note {
            _ if !self.is_cordoned() => String::new(),
            Some(note) => note.clone(),
            None => text_of(&annotations["gpuvet/reason"]),
        };
        SchedulerNode {
            drained: self.is_cordoned(),
            down: !is_ready,
            responding: is_ready,
            rebooting: !annotations[KURED].is_null(),
            busy: self.is_busy,
            reason,
            reason_time: self.reason_time,
            comment: text_of(&annotations["gpuvet/comment"]),
            extra: text_of(&annotations["gpuvet/extra"]),
            ..SchedulerNode::default()
        }
    }

    /// All of it that is not gpuvet's to change.
    pub fn others_part(&self) -> Value {
        let mut part = self.json.clone();
        part["metadata"]["resourceVersion"].take();
        if let Some(annotations) = part["metadata"]["annotations"].as_object_mut() {
            annotations.retain(|key, _| !key.starts_with("gpuvet/"));
        }
        if let Some(conditions) = part["status"]["conditions"].as_array_mut() {
            conditions.retain(|it| it["type"] != FAULT);
        }
        if self.admins_note.is_none() {
            merge(&mut part, &json!({"spec": {"unschedulable": null}}));
        }
        part
    }

    /// Whether a patch asks for a version that has passed.
    pub fn conflicts_with(&self, patch: &Value) -> bool {
        let wanted = &patch["metadata"]["resourceVersion"];
        !wanted.is_null() && *wanted != self.json["metadata"]["resourceVersion"]
    }

    /// A merge patch of the object itself, which leaves its status alone.
    pub fn patch(&mut self, manager: &str, patch: &Value, now: UnixTime) {
        let mut new = self.json.clone();
        merge(&mut new, patch);
        new["status"] = self.json["status"].clone();
        self.store(new, manager, now);
    }

    /// A patch of `status`, which leaves the spec alone. Only a strategic one keeps the conditions
    /// that it does not name.
    pub fn patch_status(
        &mut self,
        manager: &str,
        patch: &Value,
        is_strategic: bool,
        now: UnixTime,
    ) {
        let mut new = self.json.clone();
        merge(&mut new, patch);
        new["spec"] = self.json["spec"].clone();
        if is_strategic {
            let mut conditions = self.json["status"]["conditions"]
                .as_array()
                .unwrap()
                .clone();
            for change in patch["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
            {
                match conditions
                    .iter_mut()
                    .find(|it| it["type"] == change["type"])
                {
                    Some(condition) => merge(condition, change),
                    None => conditions.push(change.clone()),
                }
            }
            new["status"]["conditions"] = conditions.into();
        }
        self.store(new, manager, now);
    }

    fn store(&mut self, mut new: Value, manager: &str, now: UnixTime) {
        if new == self.json {
            return;
        }
        for field in [CORDON, REASON] {
            if new.pointer(field).is_none() {
                self.owners.remove(field);
            } else if new.pointer(field) != self.json.pointer(field) {
                self.owners.insert(field, manager.into());
                self.reason_time = now;
            }
        }
        if !self.is_cordoned() {
            self.cordoned_at = now;
        }
        self.written.insert(manager.into(), now);
        new["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        self.json = new.clone();

        new["metadata"]["managedFields"] = self.managed_fields();
        self.text = new.to_string();
        self.tell_watch("MODIFIED");
    }

    fn managed_fields(&self) -> Value {
        let mut managers: BTreeMap<&String, Value> = BTreeMap::new();
        for (&field, manager) in &self.owners {
            let owned = match field {
                CORDON => json!({"f:spec": {"f:unschedulable": {}}}),
                _ => json!({"f:metadata": {"f:annotations": {"f:gpuvet/reason": {}}}}),
            };
            merge(managers.entry(manager).or_default(), &owned);
        }
        let entry = |(manager, fields): (&String, Value)| {
            let time = self.written[manager].to_string();
            json!({"manager": manager, "time": time, "fieldsV1": fields})
        };
        managers.into_iter().map(entry).collect()
    }

    /// Makes the writes by which admins and controllers would bring it to this state.
    pub fn bring_to(&mut self, wanted: &SchedulerNode, now: UnixTime) {
        let present = self.state();
        self.is_busy = wanted.busy;
        if (wanted.drained, &wanted.reason) != (present.drained, &present.reason) {
            self.set_admins_cordon(wanted.drained.then_some(&wanted.reason), now);
        }
        if wanted.down != present.down {
            let status = if wanted.down { "Unknown" } else { "True" };
            self.set_condition("Ready", status, now);
        }
        if (wanted.rebooting, &wanted.comment, &wanted.extra)
            != (present.rebooting, &present.comment, &present.extra)
        {
            let or_null = |text: &String| (!text.is_empty()).then(|| text.clone());
            let annotations = json!({
                KURED: wanted.rebooting.then_some("true"),
                "gpuvet/comment": or_null(&wanted.comment),
                "gpuvet/extra": or_null(&wanted.extra),
            });
            self.patch(
                "admin",
                &json!({"metadata": {"annotations": annotations}}),
                now,
            );
        }
    }

    /// `kubectl cordon` does nothing to a node that is cordoned. So to take gpuvet's cordon over,
    /// an admin removes its reason, or uncordons first. `kubectl uncordon` leaves the reason behind.
    fn set_admins_cordon(&mut self, note: Option<&String>, now: UnixTime) {
        let cordon = |is_on: bool| json!({"spec": {"unschedulable": is_on.then_some(true)}});
        if note.is_some() && self.is_cordoned() && self.admins_note.is_none() {
            let takeover = match self.version() % 2 {
                0 => json!({"metadata": {"annotations": {"gpuvet/reason": null}}}),
                _ => cordon(false),
            };
            self.patch("kubectl", &takeover, now);
        }
        self.patch("kubectl", &cordon(note.is_some()), now);
        self.admins_note = note.cloned();
        self.reason_time = now;
    }

    fn set_condition(&mut self, kind: &str, status: &str, now: UnixTime) {
        let patch = json!({"status": {"conditions": [{"type": kind, "status": status}]}});
        self.patch_status("controller", &patch, true, now);
    }

    /// Others give it a taint, an annotation and a condition, none of which keeps pods off.
    pub fn meddle(&mut self, now: UnixTime) {
        let mark = self.version().to_string();
        let taint = json!({"key": "ticket", "value": mark, "effect": "PreferNoSchedule"});
        let patch = json!({
            "metadata": {"annotations": {"example.com/ticket": mark}},
            "spec": {"taints": [taint]},
        });
        self.patch("kubectl", &patch, now);
        self.set_condition("KernelDeadlock", "False", now);
    }
}
