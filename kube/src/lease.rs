//! A Lease that names the one node whose agent does something for the whole cluster.
//!
//! Nobody renews it, since a healthy node is to write nothing but its heartbeat. That heartbeat
//! says whether the holder is still there.

use std::time::Instant;

use gpuvet_model::types::time::UnixTime;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use crate::api::{Api, Patch, Result, Target};
use crate::nodes::condition::agent_is_alive;
use crate::objects::meta::ObjectMeta;
use crate::objects::node::Node;

const API_VERSION: &str = "coordination.k8s.io/v1";

/// One Lease, which need not exist yet.
pub struct Lease<'a> {
    /// The client that makes its calls.
    pub api: &'a Api,
    /// The agents' namespace.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
}

impl Lease<'_> {
    /// Takes it for `own` if no live agent has it. Returns whether `own` has it now.
    pub fn hold(&self, own: &Node, now: UnixTime, deadline: Instant) -> Result<bool> {
        let present: Option<Object> = self.find(&self.target().named(self.name), deadline)?;
        let holder = present.as_ref().map_or("", |it| &it.spec.holder_identity);
        if holder == own.metadata.name {
            return Ok(true);
        }
        // The others would take it back at once.
        if !agent_is_alive(own, now) {
            return Ok(false);
        }
        if !holder.is_empty() {
            let node: Option<Node> = self.find(&Target::node(holder).cached(), deadline)?;
            if node.is_some_and(|node| agent_is_alive(&node, now)) {
                return Ok(false);
            }
        }
        match self.take(present, &own.metadata.name, deadline) {
            Ok(IgnoredAny) => Ok(true),
            Err(error) if error.is_conflict() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Of several that try at once, all but one meet a conflict.
    fn take(&self, present: Option<Object>, node: &str, deadline: Instant) -> Result<IgnoredAny> {
        let spec = json!({"holderIdentity": node});
        let Some(present) = present else {
            let metadata = json!({"name": self.name});
            let lease = json!({
                "apiVersion": API_VERSION, "kind": "Lease", "metadata": metadata, "spec": spec,
            });
            return self.api.create(&self.target(), &lease, deadline);
        };
        let version = present.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        let target = self.target().named(self.name);
        self.api.patch(&target, Patch::Merge, &patch, deadline)
    }

    fn target(&self) -> Target {
        Target::all(API_VERSION, "leases").within(self.namespace)
    }

    fn find<T: DeserializeOwned>(&self, target: &Target, deadline: Instant) -> Result<Option<T>> {
        match self.api.get(target, deadline) {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }
}
