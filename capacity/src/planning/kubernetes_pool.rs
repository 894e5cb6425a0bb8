//! The taint, toleration and quota that make Kubernetes keep a pool to its jobs and its size.

use std::collections::BTreeSet;

use gpuvet_model::readings::scheduler::share_of_type;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::history::History;

/// The resource of NVIDIA's device plugin.
pub(crate) const WHOLE_GPU: &str = "nvidia.com/gpu";
/// How its resources for MIG instances begin.
const MIG_INSTANCE: &str = "nvidia.com/mig-";
/// The parts of a GPU that MIG instances are made of.
pub(crate) const SEVENTHS: u64 = 7;
/// The key of the taint and of the nodes' label, as in the manual of Kubernetes.
const KEY: &str = "dedicated";
const EFFECT: &str = "NoSchedule";

/// How the pods of a history ask for GPUs.
#[derive(Debug, Default)]
pub struct GpuRequests {
    /// The resources, of whole GPUs or MIG instances.
    pub(crate) resources: BTreeSet<String>,
    /// Whether some have DRA claims.
    pub(crate) has_claims: bool,
}

/// What an admin has to run and to apply to set a pool up, and what its pods need.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct KubernetesSetup {
    /// The label that makes a node one of the pool's, as `key=value`.
    pub label: String,
    /// The nodes that the commands give that label. With none, that is left to the admin.
    pub nodes: Vec<String>,
    /// The taint of those nodes, as `key=value:effect`.
    pub taint: String,
    /// Shell commands that label and taint the nodes.
    pub kubectl: Vec<String>,
    /// A `List` for `kubectl apply`: a priority class, each namespace's quota on that class, and a
    /// policy that has their GPU pods in the pool take that class.
    pub manifest: Value,
    /// What to add to the spec of a pod: the toleration, the node selector and that class.
    pub pod_spec: Value,
    /// Whether some pods have DRA claims, which no quota can count by their pod's class.
    pub has_claims: bool,
}

/// The sevenths of a GPU that one of this resource is. `None` if it is not known to be any.
pub(crate) fn sevenths_of(resource: &str) -> Option<u64> {
    if resource == WHOLE_GPU {
        return Some(SEVENTHS);
    }
    let profile = resource.strip_prefix(MIG_INSTANCE)?;
    let is_own = is_dns_name(profile) && !profile.ends_with(".shared");
    is_own.then(|| (share_of_type(profile) * SEVENTHS as f64).round() as u64)
}

/// Whether a namespace or a pool can have this name.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_name(name)
}

/// Whether a node can have this name. It is then safe to put into a shell command as it is.
pub fn is_dns_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        let has_plain_ends = part.starts_with(is_plain) && part.ends_with(is_plain);
        has_plain_ends && part.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Sets up a pool of `gpus` on `nodes`, for the namespaces whose jobs are in the history.
pub fn setup(
    pool: &str,
    nodes: Vec<String>,
    gpus: u32,
    requests: &GpuRequests,
    history: &History,
) -> KubernetesSetup {
    let label = format!("{KEY}={pool}");
    let taint = format!("{label}:{EFFECT}");
    let mut kubectl = Vec::new();
    if !nodes.is_empty() {
        kubectl.push(format!("kubectl label nodes {} {label}", nodes.join(" ")));
    }
    kubectl.push(format!(
        "kubectl taint nodes --selector {label} {taint} --overwrite"
    ));

    // A quota cannot tell pods by their tolerations. Without a class to go by, it would also cap
    // the namespace's pods on all other nodes.
    let mut items = vec![json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": pool},
        "value": 0,
    })];
    let namespaces = history.jobs.iter().map(|job| history.name(job.account));
    let namespaces: BTreeSet<_> = namespaces.collect();
    for namespace in &namespaces {
        items.push(json!({
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": pool, "namespace": namespace},
            "spec": {
                "hard": limits(gpus, requests),
                "scopeSelector": {"matchExpressions": [
                    {"scopeName": "PriorityClass", "operator": "In", "values": [pool]},
                ]},
            },
        }));
    }
    items.extend(class_policy(pool, &json!(namespaces)));

    KubernetesSetup {
        label,
        nodes,
        taint,
        kubectl,
        manifest: json!({"apiVersion": "v1", "kind": "List", "items": items}),
        pod_spec: json!({
            "tolerations": [{"key": KEY, "operator": "Equal", "value": pool, "effect": EFFECT}],
            "nodeSelector": {KEY: pool},
            "priorityClassName": pool,
        }),
        has_claims: requests.has_claims,
    }
}

/// Refuses a GPU pod that would get into the pool past its quota. Other namespaces have no quota,
/// and may have the DaemonSets that must tolerate the taint.
fn class_policy(pool: &str, namespaces: &Value) -> [Value; 2] {
    const API_VERSION: &str = "admissionregistration.k8s.io/v1";
    let name = format!("{KEY}-{pool}");
    let expression = [
        format!(r#"object.spec.?priorityClassName.orValue("") == "{pool}" ||"#),
        "!object.spec.?tolerations.orValue([]).exists(it,".into(),
        format!(r#"  it.?key.orValue("") == "{KEY}" && it.?value.orValue("") == "{pool}") ||"#),
        "!(object.spec.containers + object.spec.?initContainers.orValue([])).exists(it,".into(),
        r#"  dyn(it).?resources.?limits.orValue({}).exists(key, key.startsWith("nvidia.com/")))"#
            .into(),
    ];
    let in_namespaces = json!({
        "key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces,
    });
    let new_pods = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"],
    });
    let policy = json!({
        "apiVersion": API_VERSION,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": name},
        "spec": {
            "matchConstraints": {
                "namespaceSelector": {"matchExpressions": [in_namespaces]},
                "resourceRules": [new_pods],
            },
            "validations": [{
                "expression": expression.join("\n"),
                "message": format!("a GPU pod in the pool {pool} needs priorityClassName: {pool}"),
            }],
        },
    });
    let binding = json!({
        "apiVersion": API_VERSION,
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    });
    [policy, binding]
}

/// As many of each resource as the pool's GPUs can be made into.
fn limits(gpus: u32, requests: &GpuRequests) -> Map<String, Value> {
    let resources = requests.resources.iter().map(String::as_str);
    let limits = resources.chain([WHOLE_GPU]).filter_map(|resource| {
        let count = u64::from(gpus) * (SEVENTHS / sevenths_of(resource)?);
        Some((format!("requests.{resource}"), count.to_string().into()))
    });
    limits.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_has_as_many_mig_instances_as_fit() {
        let resources = ["nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"];
        let requests = GpuRequests {
            resources: resources.map(String::from).into(),
            has_claims: false,
        };
        let expected = json!({
            "requests.nvidia.com/gpu": "3",
            "requests.nvidia.com/mig-1g.10gb": "21",
            "requests.nvidia.com/mig-3g.40gb": "6",
        });
        assert_eq!(Value::from(limits(3, &requests)), expected);
        assert_eq!(sevenths_of("nvidia.com/mig-1g.10gb';id'"), None);
    }
}
