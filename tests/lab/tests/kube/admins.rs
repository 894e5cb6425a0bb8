//! Admins' commands, from a laptop with a kubeconfig and in an agent's pod.

use std::process::Output;

use gpuvet_lab::kube::{Cluster, Node, Spec};
use gpuvet_lab::{wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::{Value, json};

const CLOUD_NODE: &str = "ip-10-0-1-23.ec2.internal";

/// All that a command has printed, which must not speak of Slurm.
#[track_caller]
fn printed(output: &Output, status: i32) -> String {
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).to_string();
    assert_eq!(output.status.code(), Some(status), "{text}");
    for word in ["slurm", "scontrol", "sinfo", "squeue", "prolog"] {
        assert!(!text.to_lowercase().contains(word), "{text}");
    }
    text
}

#[track_caller]
fn run(lab: &Cluster, arguments: &str) -> String {
    printed(&lab.try_gpuvet(arguments), 0)
}

#[track_caller]
fn json_of(lab: &Cluster, arguments: &str) -> Value {
    run(lab, &format!("--json {arguments}")).parse().unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    println!("{text}");
    for part in parts {
        assert!(text.contains(part), "no `{part}`");
    }
}

/// Runs a command until it prints this, whatever its status, and returns that run.
#[track_caller]
fn wait_to_see(lab: &Cluster, arguments: &str, text: &str) -> Output {
    wait_for(&format!("`gpuvet {arguments}` to say `{text}`"), || {
        let output = lab.try_gpuvet(arguments);
        let has_it = String::from_utf8_lossy(&output.stdout).contains(text);
        has_it.then_some(output)
    })
}

/// On a busy machine an agent can take longer than a command waits.
fn start(nodes: usize, config: &str) -> Cluster {
    let lab = Cluster::start(Spec {
        nodes,
        config: config.into(),
        ..Spec::default()
    });
    lab.sh("echo 'probe.timeout = \"55s\"' >patient.toml");
    wait_to_see(&lab, "doctor", "ok    agents");
    lab
}

#[track_caller]
fn order(lab: &Cluster, arguments: &str) -> String {
    run(lab, &format!("--config patient.toml {arguments}"))
}

/// Adds Nodes that have no agent.
fn add_nodes(lab: &Cluster, names: impl IntoIterator<Item = String>, labels: Value) {
    let node = |name| {
        let metadata = json!({"name": name, "labels": labels});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    };
    let items = Vec::from_iter(names.into_iter().map(node));
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
}

/// Runs gpuvet as an account that may only read nodes, and without the nodes' config.
fn as_viewer(lab: &Cluster, arguments: &str) -> Output {
    lab.try_sh(&format!(
        "[ -e viewer.kubeconfig ] || {{
             kubectl create serviceaccount viewer
             kubectl create clusterrole viewer --verb=get,list --resource=nodes
             kubectl create clusterrolebinding viewer --clusterrole=viewer \
                 --serviceaccount=default:viewer
             until kubectl auth can-i list nodes -A --as=system:serviceaccount:default:viewer; do
                 sleep 0.1
             done
             cluster kubeconfig \"$(kubectl create token viewer)\" >viewer.kubeconfig
         }} >/dev/null
         KUBECONFIG=$PWD/viewer.kubeconfig cluster as_user gpuvet --config=/dev/null {arguments}"
    ))
}

fn orders_on(node: &Node) -> Value {
    node.object()["metadata"]["annotations"]["gpuvet/extra"].clone()
}

#[test]
fn pauses_and_silences_reach_each_agent_and_none_is_lost() {
    let lab = start(
        3,
        "notify.command = ['/bin/sh', '-c', 'cat >>/lab/log/hook.log']",
    );
    let [n1, n2, n3] = [1, 2, 3].map(|number| lab.node(number));
    add_nodes(&lab, ["cpu-1".into()], json!({}));

    // Whoever may not change the nodes changes none.
    let refusal = printed(&as_viewer(&lab, "pause --note no"), 3);
    assert_has(&refusal, &["cannot patch nodes n1", "forbidden"]);
    let refusal = printed(&n1.try_sh("gpuvet pause --note no"), 3);
    assert_has(&refusal, &["may change only its own node"]);
    let refusal = printed(&lab.try_gpuvet("pause --nodes 'n[1-4]' --note no"), 3);
    assert_has(&refusal, &["Kubernetes knows no node n4"]);
    printed(&lab.try_gpuvet("pause -l '' --note no"), 3);
    printed(&lab.try_gpuvet("pause -l pool=none --note no"), 3);
    let refusal = lab.try_gpuvet("pause --kubeconfig viewer.kubeconfig --context lab --note no");
    assert_has(&printed(&refusal, 3), &["default:viewer", "forbidden"]);
    let refusal = printed(&lab.try_gpuvet("pause --context other --note no"), 3);
    assert_has(&refusal, &["no context named \"other\""]);
    let without_kubeconfig = lab.sh("gpuvet silence list 2>&1 || true");
    assert_has(&without_kubeconfig, &["no Slurm and no kubeconfig"]);
    assert_eq!(orders_on(&n1), Value::Null);

    let paused = order(&lab, "pause --for 2h --note 'driver 570'");
    assert_has(
        &paused,
        &["n[1-3]: paused by admin", "3 of 3 nodes have it."],
    );
    n1.inject(Fault::GspTimeout, 3);
    let fleet = printed(&wait_to_see(&lab, "fleet", "faulty_in_service: n1"), 0);
    assert_has(&fleet, &["it is paused", "driver 570"]);
    assert_eq!(n1.drained(), None);

    // An agent that is away does not have the order, and takes it when it is back.
    n3.stop_agent();
    let unpaused = run(&lab, "unpause --nodes node/n3");
    assert_has(&unpaused, &["0 of 1", "n3: its agent has not confirmed it"]);
    n3.start_agent();
    wait_to_see(&lab, "why n3", "unpaused by admin");
    assert_has(&order(&lab, "unpause"), &["3 of 3 nodes have it."]);
    n1.wait_for_drain("gpuvet: GPU3 Xid 119");
    let told = |event: &str| {
        let log = lab.log("hook.log");
        let notices = log.lines().flat_map(serde_json::from_str::<Value>);
        notices.filter(|it| it["event"] == event).count()
    };
    wait_until("the hook to hear of each command", || told("unpause") == 2);
    assert_eq!(told("pause"), 1);

    // Six admins and one in a pod write to the same Nodes at once.
    let silence = "gpuvet --config /lab/work/patient.toml silence add --for 1h";
    let all = lab.sh(&format!(
        "for xid in 13 31 43 45 119 120; do
             cluster as_user {silence} --xid $xid --note known$xid &
         done
         cluster as_agent n2 gpuvet silence add --for 1h --check nvlink_down --note own
         wait"
    ));
    assert_eq!(all.matches("3 of 3 nodes have it.").count(), 6, "{all}");
    wait_to_see(&lab, "why n2", "nvlink_down");
    let listed = json_of(&lab, "silence list");
    let listed = listed["silences"].as_array().unwrap();
    assert_eq!(listed.len(), 7);
    for silence in listed.iter().filter(|it| it["note"] != "own") {
        assert_eq!(silence["nodes"], json!(["n1", "n2", "n3"]));
        assert_eq!(silence["author"], "admin");
    }
    assert_eq!(n2.gpuvet("silence list").lines().count(), 1 + 7);
    n1.wait_for_release();
    wait_until("the end of the pause to be cleared away", || {
        !orders_on(&n3).to_string().contains("ended_by")
    });

    let of_fault = listed.iter().find(|it| it["xid"] == 119).unwrap();
    let removed = order(&lab, &format!("silence remove {}", of_fault["id"]));
    assert_has(&removed, &["3 of 3 nodes have the removal."]);
    n1.wait_for_drain("gpuvet: GPU3 Xid 119");
    let no_gpu = "--config patient.toml silence add --nodes n2 --gpu 9 --for 1h --note no";
    let refusal = printed(&lab.try_gpuvet(no_gpu), 3);
    assert_has(&refusal, &["n2: no GPU9 has answered there"]);

    // More nodes than one page of a list has, by their labels.
    let names = (1..=520).map(|number| format!("gke-pool-{number:04}"));
    let labels = json!({"pool": "big", "nvidia.com/gpu.present": "true"});
    add_nodes(&lab, names, labels);
    let paused = run(&lab, "pause -l pool=big --note 'a=\"b\" | c'");
    let missed = "gke-pool-[0001-0520]: no agent has reported from it";
    assert_has(&paused, &["0 of 520", missed, "Kubernetes keeps it"]);
    let fleet = json_of(&lab, "fleet");
    assert_eq!(fleet["modes"]["paused"], 520);
    assert_eq!(fleet["pauses"][0]["note"], "a=\"b\" | c");
    let untouched = lab.api("/api/v1/nodes/cpu-1");
    assert_eq!(untouched["metadata"]["annotations"], Value::Null);

    // A node that shows no GPUs yet can be given orders, which the commands for all then find.
    run(
        &lab,
        "silence add --nodes cpu-1 --xid 79 --for 1h --note new",
    );
    assert_has(&run(&lab, "silence list"), &["cpu-1"]);
}

#[test]
fn a_node_that_is_deleted_meanwhile_fails_no_order() {
    let lab = start(2, "");
    lab.node(1).stop_agent();
    let paused = lab.sh(
        "(until kubectl get node n1 --output json | grep -q 'gpuvet/extra'; do sleep 0.1; done
          kubectl delete node n1) >/dev/null &
         cluster as_user gpuvet --config /lab/work/patient.toml pause --note scaling",
    );
    assert_has(&paused, &["1 of 2", "n1: it has been deleted"]);
}

#[test]
fn why_and_fleet_need_only_the_right_to_read_and_outlast_the_node() {
    let lab = start(3, "budget = {at_least = 1, percent = 0}");
    let [n1, n2, n3] = [1, 2, 3].map(|number| lab.node(number));
    let fleet = run(&lab, "fleet");
    assert_has(
        &fleet,
        &[
            "3 nodes with 24 GPUs",
            "0 of 1 spent",
            "Nothing needs attention.",
        ],
    );

    n1.inject(Fault::GspTimeout, 3);
    n1.wait_for_drain("gpuvet: GPU3 Xid 119");
    n2.inject(Fault::GspTimeout, 0);
    wait_to_see(&lab, "why n2", "withheld: the drain budget of 1");
    wait_to_see(&lab, "why n1", "cordoned, so that it gets no new pods");
    lab.kubectl("cordon n3");
    add_nodes(
        &lab,
        [CLOUD_NODE.into()],
        json!({"nvidia.com/gpu.present": "true"}),
    );

    let why = printed(&as_viewer(&lab, "why n1"), 0);
    assert_has(
        &why,
        &[
            "n1 is cordoned: gpuvet: GPU3 Xid 119",
            "1 of 1 spent. n1",
            "Xid 119 x1",
        ],
    );
    let fleet = wait_to_see(
        &lab,
        "fleet",
        "kubectl exec -n gpuvet gpuvet-n1 -- gpuvet detach",
    );
    let silent = format!("silent: {CLOUD_NODE}");
    let worst_first = ["faulty_in_service: n2", &silent, "drained: n1", "out: n3"];
    let fleet = printed(&fleet, 0);
    assert_has(&fleet, &["1 drain withheld", "kubectl describe node n3"]);
    let places = worst_first.map(|item| fleet.find(item).expect(item));
    assert!(places.is_sorted());

    let list = printed(&as_viewer(&lab, &format!("why 'n[1-3],{CLOUD_NODE}'")), 0);
    assert_has(
        &list,
        &["n3 is cordoned by kubectl", "no agent has reported"],
    );
    assert_has(&printed(&lab.try_gpuvet("why"), 3), &["say which nodes"]);

    // In the pod, it reads the node afresh, and has the same findings.
    let fresh: Value = printed(&n1.try_sh("gpuvet --json why"), 0).parse().unwrap();
    let reported = json_of(&lab, "why n1");
    assert_eq!(
        (&fresh["local"], &reported["local"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(fresh["findings"], reported["findings"]);
    assert_eq!(reported["kubernetes"]["drained"], true);
    assert_eq!(reported["kubernetes"].get("busy"), None);
    assert_has(&printed(&n1.try_sh("gpuvet rma --list"), 0), &["Xid 119"]);
    assert!(printed(&n3.try_sh("gpuvet metrics"), 0).contains("gpuvet_"));
    printed(
        &n3.try_sh("gpuvet check; gpuvet diag; gpuvet relearn; gpuvet detach -- true"),
        0,
    );

    n1.halt();
    let not_ready = r#"{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}"#;
    lab.kubectl(&format!(
        "patch node n1 --subresource=status --patch='{not_ready}'"
    ));
    let why = run(&lab, "why n1");
    assert_has(
        &why,
        &["may be out of date, since it is not ready", "Xid 119 x1"],
    );

    for command in [
        "setup",
        "hub",
        "tend --once",
        "gpu GPU-12345678",
        "diag --nodes n1,n2",
        "report",
        "spares",
    ] {
        let output = lab.try_gpuvet(command);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), error.lines().count()), (Some(3), 1));
        assert_has(&error, &["works only with Slurm; on Kubernetes, "]);
    }
    assert_has(&printed(&lab.try_gpuvet("relearn"), 3), &["kubectl exec"]);
}

#[test]
fn doctor_names_what_is_missing_from_the_laptop_and_in_the_pod() {
    let lab = start(
        1,
        "metrics.listen = '127.0.0.1:9465'\npolicy.actions = ['evict']",
    );
    let n1 = lab.node(1);
    // The lab's nodes have no kubelet.
    let no_kubelet = "warn  kubelet: pods get no goodput";
    let found = printed(&lab.try_gpuvet("doctor"), 1);
    let fine = [
        "ok    daemonset",
        "ok    rights",
        "ok    admission policy",
        "ok    versions",
    ];
    assert_has(&found, &[&fine[..], &[no_kubelet]].concat());
    let found = printed(&n1.try_sh("gpuvet doctor"), 1);
    assert_has(
        &found,
        &[
            "ok    rights",
            "ok    agent",
            "ok    kernel log",
            no_kubelet,
        ],
    );
    let found = printed(&as_viewer(&lab, "doctor"), 1);
    assert_has(
        &found,
        &["skip  daemonset: cannot list daemonsets", "ok    agents"],
    );

    lab.kubectl("delete rolebinding --namespace gpuvet gpuvet");
    let no_lease = "warn  rights: the agent's service account may not get leases, patch leases";
    wait_to_see(&lab, "doctor", no_lease);
    assert_has(&printed(&n1.try_sh("gpuvet doctor"), 1), &[no_lease]);

    lab.configure("budget.percnt = 5");
    n1.stop_agent();
    n1.start_agent();
    let found = printed(&wait_to_see(&lab, "doctor", "FAIL  config: on n1"), 2);
    assert_has(&found, &["percnt"]);

    let mut role = lab.get("clusterrole gpuvet");
    let rules = role["rules"].as_array_mut().unwrap();
    rules.retain(|rule| rule["resources"][0] != "nodes/status");
    role["metadata"] = json!({"name": "gpuvet"});
    lab.apply(&role);
    lab.kubectl("delete validatingadmissionpolicybinding gpuvet");
    add_nodes(
        &lab,
        [CLOUD_NODE.into()],
        json!({"nvidia.com/gpu.present": "true"}),
    );
    let no_right = "FAIL  rights: the agent's service account may not patch nodes/status";
    let found = printed(&wait_to_see(&lab, "doctor", no_right), 2);
    let no_agent = format!("FAIL  agents: {CLOUD_NODE}: no agent has reported");
    assert_has(&found, &["warn  admission policy", &no_agent]);
    assert_has(&printed(&n1.try_sh("gpuvet doctor"), 2), &[no_right]);

    lab.stop_api_server();
    for command in [
        "doctor",
        "fleet",
        "why n1",
        "pause --note no",
        "silence list",
    ] {
        let error = printed(&lab.try_gpuvet(command), 3);
        assert_has(&error, &["cannot list nodes: https://", "refused"]);
    }
    let found = printed(&n1.try_sh("gpuvet doctor"), 2);
    assert_has(&found, &["FAIL  api server", "ok    driver"]);
    let why = printed(&n1.try_sh("gpuvet why"), 0);
    assert_has(
        &why,
        &[
            "its state in Kubernetes is not known",
            "No check finds anything.",
        ],
    );
}
