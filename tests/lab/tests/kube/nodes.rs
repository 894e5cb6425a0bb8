//! Cordons, conditions and events, and the agent that makes them.

use std::time::Instant;

use gpuvet_lab::kube::{Cluster, Node, Spec};
use gpuvet_lab::{wait_for, wait_until};
use gpuvet_sim::{DriverState, Fault, Machine};
use serde_json::{Value, json};

const QUICK_CHECKS: &str = "[probe]\nat_least_every = '3s'\n";

fn condition(node: &Value, kind: &str) -> Value {
    let mut all = node["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    all.find(|it| it["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

/// Waits until `GpuvetFault` has this status and reason, such as `False Healthy`, and returns it.
#[track_caller]
fn wait_for_condition(node: &Node, expected: &str) -> Value {
    let (status, reason) = expected.split_once(' ').unwrap();
    wait_for(&format!("{}'s condition {expected}", node.name), || {
        let fault = condition(&node.object(), "GpuvetFault");
        (fault["status"] == status && fault["reason"] == reason).then_some(fault)
    })
}

/// The messages of the node's events with this reason.
fn events(lab: &Cluster, node: &str, reason: &str) -> Vec<String> {
    let list = lab.api(&format!(
        "/api/v1/events?fieldSelector=involvedObject.name={node},reason={reason}"
    ));
    let message = |event: &Value| event["message"].as_str().unwrap().to_owned();
    let events = list["items"].as_array().unwrap();
    events.iter().map(message).collect()
}

fn calls(lab: &Cluster, node: &str, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<Value> {
    let mut calls = lab.calls_of(node);
    calls.retain(|it| {
        is_wanted(
            it["verb"].as_str().unwrap(),
            it["requestURI"].as_str().unwrap(),
        )
    });
    calls
}

fn restart_agent(node: &Node) {
    let starts = || {
        node.log()
            .matches(&format!("watching {}", node.name))
            .count()
    };
    node.stop_agent();
    let before = starts();
    node.start_agent();
    wait_until("the agent to start", || starts() > before);
}

/// Makes the node's heartbeat overdue, and waits for the next.
fn age_heartbeat(lab: &Cluster, node: &Node) {
    let long_ago = "2020-01-01T00:00:00Z";
    let aged = json!({"type": "GpuvetFault", "lastHeartbeatTime": long_ago});
    let patch = json!({"status": {"conditions": [aged]}});
    lab.kubectl(&format!(
        "patch node {} --subresource=status --patch='{patch}'",
        node.name
    ));
    wait_until("a heartbeat", || {
        condition(&node.object(), "GpuvetFault")["lastHeartbeatTime"] != long_ago
    });
}

/// Deletes the Node, and makes a new one. The agent's token is bound to that.
fn register_again(lab: &Cluster, node: &Node) {
    let name = &node.name;
    lab.kubectl(&format!("delete node {name}"));
    lab.kubectl(&format!(
        "create --raw=/api/v1/nodes --filename=/lab/nodes/{name}/node.json"
    ));
    node.rotate_token();
}

/// Gives the agents only these rights to nodes, and to their status. They may watch nothing.
fn limit_rights(lab: &Cluster, to_nodes: &str, to_status: &str) {
    let rule = |resource: &str, verbs: &str| {
        let verbs: Vec<&str> = verbs.split(' ').collect();
        json!({"apiGroups": [""], "resources": [resource], "verbs": verbs})
    };
    let rules = json!({"rules": [
        rule("nodes", to_nodes),
        rule("nodes/status", to_status),
        rule("events", "create"),
        rule("pods", "get list patch"),
    ]});
    lab.kubectl(&format!("patch clusterrole gpuvet --patch='{rules}'"));
    wait_until("the rights to change", || {
        let who = "--as=system:serviceaccount:gpuvet:gpuvet";
        let asked = lab.try_sh(&format!("kubectl auth can-i watch nodes {who}"));
        asked.stdout.starts_with(b"no")
    });
}

#[test]
fn a_fault_cordons_its_node_until_that_is_mended_and_tested() {
    let began = Instant::now();
    let lab = Cluster::start(Spec {
        nodes: 2,
        config: format!("{QUICK_CHECKS}[policy]\nactions = ['reboot']"),
        ..Spec::default()
    });
    let (n1, n2) = (lab.node(1), lab.node(2));
    // The agent's children open its log anew, as they can a container's.
    lab.sh("chmod 666 /lab/log/n1-agent.log");
    lab.kubectl("taint node n1 team=vision:NoSchedule");
    wait_for_condition(&n1, "False Healthy");
    wait_for_condition(&n2, "False Healthy");
    let before = n1.object();
    restart_agent(&n2);

    n1.inject(Fault::OffBus, 3);
    let reason = n1.wait_for_drain("gpuvet: GPU3 Xid 79 fell off the bus; next: reboot");
    let fault = wait_for_condition(&n1, "True Cordoned");
    assert_eq!(fault["message"], *reason);
    assert!(fault["lastHeartbeatTime"].is_string() && fault["lastTransitionTime"].is_string());
    assert_eq!(events(&lab, "n1", "Cordoned"), [&*reason]);
    let described = lab.kubectl("describe node n1");
    let (_, told) = described.split_once("Events:").unwrap();
    assert!(told.contains(&reason), "{described}");
    let after = n1.object();
    assert_eq!(after["spec"]["taints"], before["spec"]["taints"]);
    assert_eq!(condition(&after, "Ready"), condition(&before, "Ready"));

    n1.wait_for_log("asked kured to reboot n1");
    assert!(n1.path("run/gpuvet/reboot-required").exists());

    // A driver that comes late is no cause for another reboot. The gate then waits for a pod that
    // has a GPU, though no kubelet tells of it.
    n1.reboot(|machine| machine.driver = DriverState::NotLoaded);
    n1.wait_for_log("no driver is loaded");
    let mut pod = lab.gpu_pod("late", 1, "true");
    pod["spec"]["nodeName"] = "n1".into();
    lab.apply(&pod);
    n1.change(|machine| machine.driver = DriverState::Ready);
    n1.wait_for_log("the load test waits: a pod here asks for a GPU");
    let looks = || calls(&lab, "n1", |verb, _| verb == "get").len();
    let at_first = looks();
    wait_until("more looks at the Node", || looks() > at_first + 8);
    assert!(!n1.log().contains("test of n1") && n1.drained().is_some());
    assert_eq!(n1.log().matches("asked kured").count(), 1);
    lab.kubectl("delete pod late --force");
    n1.wait_for_release();
    assert!(n1.log().contains("test of n1"));
    wait_for_condition(&n1, "False Healthy");
    assert!(events(&lab, "n1", "Healthy")[0].starts_with("uncordoned n1"));
    assert!(n1.object()["metadata"]["annotations"]["gpuvet/reason"].is_null());

    // A driver that comes late is no fault, and nor is a GPU that goes to a virtual machine.
    n1.reboot(|machine| machine.driver = DriverState::NotLoaded);
    wait_for_condition(&n1, "Unknown CannotCheck");
    let last = n1.hardware.machine().unwrap().gpus[7].pci;
    let device = format!("bus/pci/devices/{:04x}:{:02x}:00.0", last.domain, last.bus);
    for (file, text) in [
        ("vendor", "0x10de"),
        ("class", "0x030200"),
        ("driver_override", "vfio-pci"),
    ] {
        n1.hardware
            .set_sysfs(&format!("{device}/{file}"), text)
            .unwrap();
    }
    n1.change(|machine| {
        machine.driver = DriverState::Ready;
        machine.gpus.pop();
    });
    wait_for_condition(&n1, "False Healthy");
    assert_eq!(n1.object()["metadata"]["annotations"]["gpuvet/gpus"], "7");
    assert_eq!(events(&lab, "n1", "Cordoned").len(), 1);

    n1.reboot(|machine| drop(machine.gpus.pop()));
    n1.wait_for_drain("gpuvet: 6 of 7 GPUs seen before are present, missing GPU-");
    n1.gpuvet("relearn");
    n1.wait_for_release();
    assert!(!n1.path("run/gpuvet/reboot-required").exists());

    // The first condition and the first report, and then only heartbeats, also across a restart.
    let writes = lab.writes_of("n2") as u64;
    assert!(writes <= 2 + began.elapsed().as_secs() / 300, "{writes}");
    age_heartbeat(&lab, &n2);
    assert!(events(&lab, "n2", "Healthy").is_empty());
    assert!(!(n1.log() + &n2.log()).contains("Slurm"));
}

#[test]
fn an_admins_uncordon_is_a_resume_and_their_cordon_stays_theirs() {
    let lab = Cluster::start(Spec {
        nodes: 4,
        config: "[budget]\nat_least = 4\n[diag]\ngate = false".into(),
        ..Spec::default()
    });
    let [n1, n2, n3, n4] = [1, 2, 3, 4].map(|number| lab.node(number));
    lab.kubectl("cordon n2");
    for node in [&n1, &n2, &n3, &n4] {
        wait_for_condition(node, "False Healthy");
        node.inject(Fault::GspTimeout, 1);
    }
    let fault = wait_for_condition(&n2, "True AlreadyCordoned");
    let reason = n1.wait_for_drain("gpuvet: GPU1 Xid 119");
    assert!(fault["message"].as_str().unwrap().contains("GPU1 Xid 119"));
    n3.wait_for_drain("gpuvet: GPU1 Xid 119");
    n4.wait_for_drain("gpuvet: GPU1 Xid 119");

    // A new Node has lost the cordon, but nobody has answered the fault.
    wait_for_condition(&n1, "True Cordoned");
    register_again(&lab, &n1);
    assert_eq!(n1.wait_for_drain("gpuvet: "), reason);
    assert!(!n1.log().contains("by an admin"));

    wait_for_condition(&n1, "True Cordoned");
    lab.kubectl("uncordon n1");
    wait_for_condition(&n1, "False Healthy");
    let told = events(&lab, "n1", "Healthy");
    assert!(told[0].starts_with("n1 was uncordoned by an admin, which acknowledges GPU1 Xid 119"));
    assert!(n1.object()["metadata"]["annotations"]["gpuvet/reason"].is_null());
    assert_eq!(n1.drained(), None);

    n3.halt();
    lab.sh("kubectl uncordon n3; kubectl cordon n3");
    n3.boot();
    lab.kubectl("annotate --overwrite node n4 gpuvet/reason='ticket 42'");
    n2.reboot(|_| ());
    n4.reboot(|_| ());
    for (node, reason) in [(&n2, ""), (&n3, ""), (&n4, "ticket 42")] {
        wait_for_condition(node, "False Healthy");
        assert_eq!(node.drained().unwrap(), reason);
    }
    assert_eq!(events(&lab, "n2", "Healthy"), ["gpuvet finds no fault"]);
    let is_cordon = |_: &str, uri: &str| uri.contains("gpuvet-cordon");
    assert!(calls(&lab, "n2", is_cordon).is_empty());

    // A node that joins the cluster takes a pause of all nodes from the others.
    n1.stop_agent();
    let pause = json!({"note": "upgrade", "author": "ana", "since": 0, "until": null});
    let extra = json!({"gpuvet": {"order": {"id": 7, "pause": pause, "is_for_all": true}}});
    lab.kubectl(&format!(
        "annotate --overwrite node n2 gpuvet/extra='{extra}'"
    ));
    n2.wait_for_log("paused by ana");
    register_again(&lab, &n1);
    n1.inject(Fault::OffBus, 0);
    n1.start_agent();
    wait_for_condition(&n1, "False Observing");
    assert_eq!(n1.drained(), None);
}

#[test]
fn the_budget_holds_when_all_nodes_fail_at_once() {
    let lab = Cluster::start(Spec {
        nodes: 6,
        machine: |name| Machine::h100(name, 2),
        config: "[notify]\ncommand = ['/bin/sh', '-c', 'cat >>/lab/log/told-$NODE_NAME']".into(),
        ..Spec::default()
    });
    // Of 30 GPU nodes, three may be out. Those without GPUs do not count.
    let other = |number: u32| {
        let resource = if number < 24 { "nvidia.com/gpu" } else { "cpu" };
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": format!("other{number}")},
            "status": {"capacity": {resource: "0"}},
        })
    };
    let others =
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..44).map(other))});
    lab.sh(&format!(
        "kubectl create --validate=false --filename=- <<<'{others}'"
    ));
    let nodes = [1, 2, 3, 4, 5, 6].map(|number| lab.node(number));
    for node in &nodes {
        wait_for_condition(node, "False Healthy");
    }

    for node in &nodes {
        node.inject(Fault::GspTimeout, 0);
    }
    let is_withheld = |node: &&Node| {
        let fault = condition(&node.object(), "GpuvetFault");
        fault["message"].as_str().unwrap().ends_with("is spent") && fault["status"] == "False"
    };
    let withheld = wait_for("three cordons, and three that are withheld", || {
        let withheld = Vec::from_iter(nodes.iter().filter(is_withheld));
        let cordoned = nodes.iter().filter_map(Node::drained).count();
        (withheld.len() == 3 && cordoned == 3).then_some(withheld)
    });
    withheld[0].wait_for_log("the drain budget of 3 of 30 GPU nodes is spent");
    wait_until("the node's own hook to hear of it", || {
        lab.log(&format!("told-{}", withheld[0].name))
            .contains("withheld")
    });

    withheld[1].inject(Fault::OffBus, 1);
    let reason = withheld[1].wait_for_drain("gpuvet: GPU1 Xid 79");
    assert!(!reason.contains("in budget"));
}

#[test]
fn the_agent_catches_up_after_an_outage_and_says_what_it_lacks() {
    let lab = Cluster::start(Spec {
        nodes: 2,
        ..Spec::default()
    });
    let (n1, n2) = (lab.node(1), lab.node(2));
    for (variables, cause) in [
        ("-u NODE_NAME", "NODE_NAME must name this node"),
        ("NODE_NAME=n9", "has no node n9"),
        ("-u KUBERNETES_SERVICE_HOST", "there is no kubeconfig"),
        ("", "another gpuvet watches this node"),
    ] {
        n1.wait_for_log("watching n1");
        let output = n1.try_sh(&format!("env {variables} gpuvet kube"));
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(3) && error.contains(cause),
            "{error}"
        );
    }

    wait_for_condition(&n1, "False Healthy");
    lab.stop_api_server();
    n1.inject(Fault::GspTimeout, 2);
    n1.wait_for_log("cannot update the node in Kubernetes");
    restart_agent(&n1);
    lab.start_api_server();
    n1.rotate_token();
    n1.wait_for_drain("gpuvet: GPU2 Xid 119");
    wait_for_condition(&n1, "True Cordoned");

    // With no watch, the agent's copy of the Node lacks this cordon when the fault comes.
    limit_rights(&lab, "get list patch", "get");
    restart_agent(&n2);
    n2.wait_for_log("cannot watch nodes");
    lab.kubectl("cordon n2");
    n2.inject(Fault::OffBus, 0);
    n2.wait_for_log("cannot patch nodes/status n2");
    assert_eq!(n2.drained().unwrap(), "");
    lab.kubectl("uncordon n2");
    let reason = n2.wait_for_drain("gpuvet: GPU0 Xid 79");

    // The next agent finishes the drain, and tells of it no second time.
    wait_until("an event", || !events(&lab, "n2", "Cordoned").is_empty());
    restart_agent(&n2);
    lab.sh("cluster apply_chart");
    wait_for_condition(&n2, "True Cordoned");
    assert_eq!(events(&lab, "n2", "Cordoned"), [reason]);

    lab.kubectl("uncordon n1");
    wait_for_condition(&n1, "False Healthy");
    lab.configure("mode = 'observe'");
    n1.wait_for_log("has changed; restarting");
    n1.inject(Fault::OffBus, 0);
    wait_for_condition(&n1, "False Observing");
    assert_eq!(n1.drained(), None);

    // As a container's first process, it passes the signal on.
    n1.stop_agent();
    let output = n1.sh("unshare --pid --fork gpuvet kube 2>/run/first.log &
         until grep -q 'watching n1' /run/first.log; do kill -0 $!; sleep 0.1; done
         pkill --parent $!
         wait $!
         cat /run/first.log");
    assert!(output.contains("stopping"), "{output}");
}

#[test]
fn a_mended_node_returns_though_its_agent_may_watch_nothing() {
    let lab = Cluster::start(Spec {
        config: QUICK_CHECKS.into(),
        ..Spec::default()
    });
    let n1 = lab.node(1);
    lab.sh("chmod 666 /lab/log/n1-agent.log");
    limit_rights(&lab, "get list patch", "patch");
    n1.inject(Fault::OffBus, 0);
    n1.wait_for_drain("gpuvet: GPU0 Xid 79");
    n1.reboot(|_| ());
    n1.wait_for_release();
    assert!(n1.log().contains("cannot watch pods") && n1.log().contains("test of n1"));
}

#[test]
fn a_plain_process_with_a_kubeconfig_guards_a_node_that_has_only_a_name() {
    let lab = Cluster::start(Spec {
        agents: false,
        ..Spec::default()
    });
    let n1 = lab.node(1);
    lab.kubectl("delete node n1");
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}));
    let name_server = |name: &str| {
        n1.sh(&format!(
            "sed '/server:/a\\    tls-server-name: {name}' /lab/admin.kubeconfig >/run/kubeconfig"
        ))
    };
    // Nothing listens at the proxy's address.
    let plain = "env --ignore-environment NODE_NAME=n1 KUBECONFIG=/run/kubeconfig \
                 HTTPS_PROXY=127.0.0.1:9 NO_PROXY=10.96.0.0/12 /opt/gpuvet/bin/gpuvet";
    name_server("another");
    let refused = n1.try_sh(&format!("{plain} fleet")).stderr;
    assert!(String::from_utf8_lossy(&refused).contains("not valid for name"));

    name_server("kubernetes");
    n1.sh(&format!(
        "echo '[probe]\nat_least_every = \"3s\"' >/run/own.toml
         setsid --fork {plain} --config /run/own.toml kube </dev/null >/lab/log/n1-agent.log 2>&1"
    ));
    wait_for_condition(&n1, "False Healthy");

    // A warning's new figures take no write of their own, but go with the next heartbeat.
    let report = || n1.object()["metadata"]["annotations"]["gpuvet/report"].to_string();
    n1.hardware.xid(0, 31, "").unwrap();
    let warned = wait_for("a report of the warning", || {
        Some(report()).filter(|it| it.contains("Xid 31"))
    });
    n1.hardware.xid(0, 31, "").unwrap();
    wait_until("the new figures", || {
        age_heartbeat(&lab, &n1);
        report() != warned
    });

    // The log has the lines of the load test, which is another process.
    let healthy = n1.hardware.machine().unwrap();
    n1.change(|machine| drop(machine.gpus.pop()));
    n1.wait_for_drain("gpuvet: ");
    n1.change(|machine| *machine = healthy);
    n1.wait_for_release();
    n1.wait_for_log("uncordoned n1");
    assert!(n1.log().contains("test of n1"));
}
