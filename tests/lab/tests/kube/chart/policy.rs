//! What an agent's token is good for, on a real API server.

use std::fs;

use gpuvet_lab::kube::{Cluster, Spec};
use gpuvet_lab::wait_until;
use serde_json::{Value, json};

const N1: &str = "nodes/n1";
const N1_STATUS: &str = "nodes/n1/status";
const OWN_POD: &str = "namespaces/default/pods/own";
const OTHER_POD: &str = "namespaces/default/pods/other";
const WAITING_POD: &str = "namespaces/default/pods/waiting";
const EVENTS: &str = "namespaces/default/events";
const LEASES: &str = "namespaces/gpuvet/leases";
const NOT_IN_ROLE: &str = "cannot";

/// Makes calls that change nothing, with a token.
struct Caller<'a> {
    lab: &'a Cluster,
    token: String,
}

impl Caller<'_> {
    /// Why the call is refused, if it is.
    fn refusal(&self, method: &str, path: &str, body: &Value) -> Option<String> {
        let kind = match method {
            "PATCH" => "strategic-merge-patch+json",
            _ => "json",
        };
        fs::write(self.lab.path("work/body"), body.to_string()).unwrap();
        let group = match path.ends_with("leases") {
            true => "apis/coordination.k8s.io",
            false => "api",
        };
        let output = self.lab.try_sh(&format!(
            "cluster call '/{group}/v1/{path}?dryRun=All' --oauth2-bearer {} --request {method} \
             --header 'Content-Type: application/{kind}' --data @body",
            self.token
        ));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        (!output.status.success()).then(|| answer["message"].as_str().unwrap().into())
    }

    #[track_caller]
    fn may(&self, method: &str, path: &str, body: Value) {
        assert_eq!(self.refusal(method, path, &body), None, "{path}: {body}");
    }

    #[track_caller]
    fn may_not(&self, method: &str, path: &str, body: Value, why: &str) {
        let refusal = self.refusal(method, path, &body).unwrap_or_default();
        assert!(refusal.contains(why), "{path}: {body}: `{refusal}`");
    }
}

fn metadata(field: &str, value: Value) -> Value {
    json!({"metadata": {field: value}})
}

fn condition(fields: Value) -> Value {
    json!({"status": {"conditions": [fields]}})
}

fn event(kind: &str, name: &str, component: &str, host: &str) -> Value {
    json!({
        "metadata": {"name": "event"},
        "involvedObject": {"kind": kind, "name": name, "namespace": "default"},
        "source": {"component": component, "host": host},
    })
}

fn eviction(name: &str) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "gpuvet"});
    let metadata = json!({"name": name, "labels": labels});
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata})
}

fn add_pods_and_others_marks(lab: &Cluster) {
    for (name, node) in [("own", "n1"), ("other", "n2"), ("waiting", "")] {
        let mut pod = lab.gpu_pod(name, 1, "true");
        pod["spec"]["nodeName"] = node.into();
        pod["metadata"]["annotations"] = json!({"team": "vision"});
        pod["metadata"]["labels"] = json!({"team": "vision"});
        lab.apply(&pod);
    }
    lab.kubectl("annotate node n1 team=vision");
    lab.kubectl("taint node n1 pool=evals:NoSchedule");
}

fn check_metadata(agent: &Caller, path: &str) {
    let annotations = |value| metadata("annotations", value);
    agent.may("PATCH", path, annotations(json!({"gpuvet/a": "b"})));
    for change in [
        json!({"new": "b"}),
        json!({"team": "other"}),
        json!({"team": null}),
        json!({"not.gpuvet/a": "b"}),
        Value::Null,
    ] {
        agent.may_not("PATCH", path, annotations(change), "only annotations");
    }

    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]);
    for change in [
        metadata("labels", json!({"gpuvet/a": "b"})),
        metadata("labels", Value::Null),
        metadata("finalizers", json!(["example.com/keep"])),
        metadata("ownerReferences", owner),
    ] {
        agent.may_not("PATCH", path, change, "no labels, finalizers or owners");
    }
}

fn check_nodes(agent: &Caller) {
    let cordon = |is_on: bool| json!({"spec": {"unschedulable": is_on}});
    let fault = condition(json!({"type": "GpuvetFault", "status": "True"}));
    agent.may("PATCH", N1, cordon(true));
    agent.may("PATCH", N1_STATUS, fault.clone());
    agent.may_not("PATCH", "nodes/n2", cordon(true), "its own node");
    agent.may_not("PATCH", "nodes/n2/status", fault, "its own node");
    check_metadata(agent, N1);
    check_metadata(agent, N1_STATUS);

    for spec in [
        json!({"taints": null}),
        json!({"taints": [{"key": "a", "effect": "NoExecute"}]}),
        json!({"providerID": "other"}),
    ] {
        agent.may_not("PATCH", N1, json!({"spec": spec}), "but the cordon");
    }
    for status in [
        condition(json!({"type": "Ready", "status": "False"})),
        condition(json!({"type": "Ready", "$patch": "delete"})),
        condition(json!({"type": "KernelDeadlock", "status": "True"})),
        json!({"status": {"allocatable": {"nvidia.com/gpu": "0"}}}),
        json!({"status": {"addresses": null}}),
    ] {
        agent.may_not("PATCH", N1_STATUS, status, "but the condition");
    }
    agent.may_not("DELETE", N1, json!({}), NOT_IN_ROLE);

    agent.lab.kubectl("cordon n1");
    agent.may_not("PATCH", N1, cordon(false), "may lift only");
    agent.lab.kubectl("annotate node n1 gpuvet/reason=fault");
    agent.may("PATCH", N1, cordon(false));
}

fn check_pods(agent: &Caller) {
    check_metadata(agent, OWN_POD);
    for pod in [OTHER_POD, WAITING_POD] {
        let goodput = metadata("annotations", json!({"gpuvet/goodput": "a"}));
        agent.may_not("PATCH", pod, goodput, "pods of its own node");
    }
    for spec in [
        json!({"containers": [{"name": "main", "image": "other"}]}),
        json!({"activeDeadlineSeconds": 1}),
    ] {
        agent.may_not("PATCH", OWN_POD, json!({"spec": spec}), "a pod's spec");
    }
    agent.may_not("DELETE", OWN_POD, json!({}), NOT_IN_ROLE);
    agent.may_not("GET", "secrets", json!({}), NOT_IN_ROLE);
}

fn check_events(agent: &Caller) {
    agent.may("POST", EVENTS, event("Node", "n1", "gpuvet", "n1"));
    agent.may("POST", EVENTS, event("Job", "train", "gpuvet", "n1"));
    for (event, why) in [
        (event("Node", "n2", "gpuvet", "n1"), "no other node"),
        (event("Job", "train", "gpuvet", "n2"), "as the source"),
        (event("Node", "n1", "kubelet", "n1"), "as the source"),
    ] {
        agent.may_not("POST", EVENTS, event, why);
    }
}

fn check_evictions(agent: &Caller) {
    let (own, other) = (
        format!("{OWN_POD}/eviction"),
        format!("{OTHER_POD}/eviction"),
    );
    agent.may_not("POST", &own, eviction("own"), NOT_IN_ROLE);

    agent.lab.configure("policy.actions = ['evict']");
    agent.lab.sh("cluster apply_chart");
    wait_until("the right to evict, and its limit", || {
        let refusal = agent.refusal("POST", &other, &eviction("other"));
        refusal.is_some_and(|why| why.contains("pods of its own node"))
    });
    agent.may("POST", &own, eviction("own"));
    let mut unlabelled = eviction("other");
    unlabelled["metadata"]["labels"].take();
    agent.may_not("POST", &other, unlabelled, "must have the label");

    let admin = Caller {
        lab: agent.lab,
        token: "admin".into(),
    };
    admin.may("POST", &other, eviction("other"));
}

fn check_leases(agent: &Caller) {
    let lease = |name| metadata("name", json!(name));
    agent.may_not("POST", LEASES, lease("gpuvet-metrics"), NOT_IN_ROLE);

    agent.lab.configure("metrics.listen = '[::]:9465'");
    agent.lab.sh("cluster apply_chart");
    wait_until("the right to the lease", || {
        let refusal = agent.refusal("POST", LEASES, &lease("gpuvet-metrics"));
        refusal.is_none()
    });
    agent.may_not("POST", LEASES, lease("kube-scheduler"), "no lease but");
}

#[test]
fn an_agent_can_change_only_what_is_gpuvets_on_its_own_node() {
    let lab = Cluster::start(Spec {
        nodes: 2,
        ..Spec::default()
    });
    lab.node(1).stop_agent();
    lab.node(2).stop_agent();
    add_pods_and_others_marks(&lab);

    let agent = Caller {
        lab: &lab,
        token: fs::read_to_string(lab.path("nodes/n1/account/token"))
            .unwrap()
            .trim()
            .into(),
    };
    check_nodes(&agent);
    check_pods(&agent);
    check_events(&agent);
    check_evictions(&agent);
    check_leases(&agent);

    let of_no_node = Caller {
        lab: &lab,
        token: lab.kubectl("create token gpuvet --namespace=gpuvet"),
    };
    let goodput = metadata("annotations", json!({"gpuvet/goodput": "a"}));
    of_no_node.may_not("PATCH", WAITING_POD, goodput, "bound to a node");
}
