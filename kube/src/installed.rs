//! What the chart has installed, and what its agents may do, for `gpuvet doctor`.

use std::time::{Duration, Instant};

use gpuvet_model::install::doctor::kubernetes::{DaemonSet, Right};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{Api, Result, Target};

const OURS: &str = "app.kubernetes.io/name=gpuvet";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const AUTHORIZATION: &str = "authorization.k8s.io/v1";
const TIMEOUT: Duration = Duration::from_secs(8);

/// Whose rights are asked about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Whoever makes the call, from this namespace.
    Caller(&'a str),
    /// The service account of this DaemonSet's pods.
    PodsOf(&'a DaemonSet),
}

#[derive(Deserialize)]
struct Review {
    status: Verdict,
}

#[derive(Deserialize)]
struct Verdict {
    allowed: bool,
}

fn deadline() -> Instant {
    Instant::now() + TIMEOUT
}

fn ours<T: DeserializeOwned>(api: &Api, api_version: &str, resource: &str) -> Result<Vec<T>> {
    let target = Target::all(api_version, resource).with("labelSelector", OURS);
    api.list(&target, deadline())
}

/// gpuvet's DaemonSets, in all namespaces.
pub fn daemon_sets(api: &Api) -> Result<Vec<DaemonSet>> {
    let objects: Vec<Value> = ours(api, "apps/v1", "daemonsets")?;
    Ok(objects.iter().map(daemon_set).collect())
}

fn daemon_set(object: &Value) -> DaemonSet {
    let text = |path| object.pointer(path).and_then(Value::as_str);
    let count = |name: &str| object["status"][name].as_u64().unwrap_or(0) as u32;
    let account = text("/spec/template/spec/serviceAccountName");
    let containers = items(&object["spec"]["template"]["spec"]["containers"]);
    let mut ports = containers.flat_map(|container| items(&container["ports"]));
    DaemonSet {
        serves_metrics: ports.any(|port| port["name"] == "metrics"),
        namespace: text("/metadata/namespace").unwrap_or_default().into(),
        name: text("/metadata/name").unwrap_or_default().into(),
        service_account: account.unwrap_or("default").into(),
        desired: count("desiredNumberScheduled"),
        ready: count("numberReady"),
    }
}

/// Those of an array. Anything else has none.
fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Whether gpuvet's admission policy for nodes is bound so that it denies what breaks it. The one
/// for evictions has the same label.
pub fn has_policy(api: &Api) -> Result<bool> {
    let mut policies: Vec<Value> = ours(api, ADMISSION, "validatingadmissionpolicies")?;
    policies.retain(|policy| {
        let rules = items(&policy["spec"]["matchConstraints"]["resourceRules"]);
        let mut resources = rules.flat_map(|rule| items(&rule["resources"]));
        resources.any(|resource| resource == "nodes")
    });
    let bindings: Vec<Value> = ours(api, ADMISSION, "validatingadmissionpolicybindings")?;
    let enforces_one = |binding: &Value| {
        let spec = &binding["spec"];
        let mut actions = items(&spec["validationActions"]);
        let is_its_policy = |policy: &Value| policy["metadata"]["name"] == spec["policyName"];
        actions.any(|action| action == "Deny") && policies.iter().any(is_its_policy)
    };
    Ok(bindings.iter().any(enforces_one))
}

/// Those of `needed` that the subject lacks.
pub fn missing_rights(api: &Api, subject: Subject, needed: &[Right]) -> Result<Vec<Right>> {
    let (kind, namespace, mut spec) = match subject {
        Subject::Caller(namespace) => ("selfsubjectaccessreviews", namespace, json!({})),
        Subject::PodsOf(pods) => {
            let (namespace, account) = (&pods.namespace, &pods.service_account);
            let who = json!({
                "user": format!("system:serviceaccount:{namespace}:{account}"),
                "groups": [
                    "system:authenticated",
                    "system:serviceaccounts",
                    format!("system:serviceaccounts:{namespace}"),
                ],
            });
            ("subjectaccessreviews", namespace.as_str(), who)
        }
    };
    let target = Target::all(AUTHORIZATION, kind);
    let mut missing = Vec::new();
    for &right in needed {
        let (resource, subresource) = right
            .resource
            .split_once('/')
            .unwrap_or((right.resource, ""));
        spec["resourceAttributes"] = json!({
            "verb": right.verb,
            "group": right.group,
            "resource": resource,
            "subresource": subresource,
            "name": right.name,
            "namespace": if right.is_for_lease() { namespace } else { "" },
        });
        let review: Review = api.create(&target, &json!({"spec": spec}), deadline())?;
        if !review.status.allowed {
            missing.push(right);
        }
    }
    Ok(missing)
}
