//! How fast the agent cordons, and what it costs a node and the API server.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuvet_kube::access::{Access, Credential};
use gpuvet_kube::api::{Api, Change, Patch, Target};
use gpuvet_lab::kube::{Cluster, Node, Spec};
use gpuvet_lab::wait_until;
use nix::sched::{CloneFlags, setns};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{kib_to_mb, median, time, verdict};

const SERVER: &str = "https://10.96.0.1";
const PATIENCE: Duration = Duration::from_secs(30);

// Patterns for pgrep.
const AGENT: &str = "^[^ ]*gpuvet-agent";
const SAMPLER: &str = "^[^ ]*gpuvet-sampler";
const KUBELET: &str = "^kubelet";

/// A node whose agent has said that it is healthy.
fn start(spec: Spec) -> Cluster {
    let cluster = Cluster::start(spec);
    cluster.node(1).wait_for_log("GpuvetFault is False");
    cluster
}

pub fn cordon_latency() -> Result<()> {
    let cluster = start(Spec::default());
    in_network_of(&cluster, || {
        let cordons = watch_cordons(&cluster)?;
        // Only the second needs the drain budget, and so a list of the nodes.
        for xid in [79, 119] {
            cordon_latency_of(&cluster, &cordons, xid)?;
        }
        Ok(())
    })
}

/// Each time ends when a watch shows the cordon, which is when the scheduler would learn of it.
fn cordon_latency_of(cluster: &Cluster, cordons: &Receiver<Instant>, xid: u32) -> Result<()> {
    const ROUNDS: usize = 50;
    let n1 = cluster.node(1);
    let token = fs::read_to_string(cluster.path("nodes/n1/account/token"))?;
    let (as_agent, as_admin) = (api(cluster, token.trim())?, api(cluster, "admin")?);
    let cordon = json!({
        "metadata": {"annotations": {"gpuvet/reason": "bench"}},
        "spec": {"unschedulable": true},
    });
    let uncordon = json!({
        "metadata": {"annotations": {"gpuvet/reason": null}},
        "spec": {"unschedulable": null},
    });
    let time_a_cordon = |cause: &dyn Fn() -> Result<()>| -> Result<Duration> {
        let started = Instant::now();
        cause()?;
        let took = cordons.recv_timeout(PATIENCE)? - started;
        // These pauses let the agent come to rest.
        thread::sleep(Duration::from_millis(400));
        patch_n1(&as_admin, &uncordon)?;
        thread::sleep(Duration::from_millis(600));
        Ok(took)
    };

    let (mut ours, mut by_curl, mut kept_open) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(time_a_cordon(&|| n1.hardware.xid(0, xid, ""))?);
        by_curl.push(time_a_cordon(&|| curl(cluster, token.trim(), &cordon))?);
        kept_open.push(time_a_cordon(&|| patch_n1(&as_agent, &cordon))?);
    }

    let typical = median(&mut ours);
    let slowest = ours[ROUNDS - 1];
    for (how, mut times) in [("by curl", by_curl), ("on an open connection", kept_open)] {
        let baseline = median(&mut times);
        let ratio = typical.div_duration_f64(baseline);
        println!(
            "Xid {xid} to cordon: {typical:.1?}, at most {slowest:.0?}; \
             one PATCH {how} {baseline:.1?}; {ratio:.2} times that (target 2: {})",
            verdict(ratio <= 2.0)
        );
    }
    Ok(())
}

/// Gives the time of each new cordon of n1, until the cluster ends.
fn watch_cordons(cluster: &Cluster) -> Result<Receiver<Instant>> {
    let api = api(cluster, "admin")?;
    let (sender, receiver) = mpsc::channel();
    let mut was_cordoned = false;
    let changed = move |change: Change<Value>| {
        if let Change::Modified(node) = change {
            let is_cordoned = node["spec"]["unschedulable"] == true;
            if is_cordoned && !was_cordoned && sender.send(Instant::now()).is_err() {
                return ControlFlow::Break(());
            }
            was_cordoned = is_cordoned;
        }
        ControlFlow::Continue(())
    };
    let nodes = Target::all("v1", "nodes");
    thread::spawn(move || api.watch(&nodes, Duration::from_mins(30), changed));
    Ok(receiver)
}

fn patch_n1(api: &Api, patch: &Value) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    api.patch::<IgnoredAny>(&Target::node("n1"), Patch::Merge, patch, deadline)?;
    Ok(())
}

fn curl(cluster: &Cluster, token: &str, patch: &Value) -> Result<()> {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--noproxy", "*", "--oauth2-bearer", token])
        .args(["--request", "PATCH", "--data", &patch.to_string()])
        .args(["--header", "Content-Type: application/merge-patch+json"])
        .arg("--cacert")
        .arg(cluster.path("keys/ca.crt"))
        .arg(format!("{SERVER}/api/v1/nodes/n1"));
    time(&mut curl).map(drop)
}

/// Ten minutes of a healthy node with one pod on all its GPUs, and then a fault in a large cluster.
pub fn footprint() -> Result<()> {
    let cluster = start(Spec {
        kubelets: 1,
        ..Spec::default()
    });
    let n1 = cluster.node(1);
    n1.change(|machine| machine.load_all(90));
    cluster.apply(&cluster.gpu_pod("train", 8, "sleep inf"));
    wait_until("the sampler", || {
        let found = n1.try_sh(&format!("pgrep --full '{SAMPLER}'"));
        found.status.success()
    });
    // The work of the agent's start and the pod's is not counted.
    thread::sleep(Duration::from_secs(10));

    let before = cluster.writes_of("n1");
    thread::sleep(Duration::from_mins(10));
    let writes = cluster.writes_of("n1") - before;
    println!(
        "The agent's writes in ten minutes, with a pod: {writes} (target 2: {})",
        verdict(writes <= 2)
    );
    print_memory_use(&n1, "8 busy GPUs")?;

    in_network_of(&cluster, || add_nodes(&cluster, 5000))?;
    n1.hardware.xid(0, 119, "")?;
    n1.wait_for_drain("gpuvet: ");
    print_memory_use(&n1, "after counting the budget of 5,000 nodes")
}

fn add_nodes(cluster: &Cluster, count: usize) -> Result<()> {
    let (api, nodes) = (api(cluster, "admin")?, Target::all("v1", "nodes"));
    for number in 0..count {
        let node = json!({
            "metadata": {"name": format!("other-{number}")},
            "status": {"capacity": {"nvidia.com/gpu": "8"}},
        });
        api.create::<IgnoredAny>(&nodes, &node, Instant::now() + PATIENCE)?;
    }
    Ok(())
}

fn print_memory_use(node: &Node, when: &str) -> Result<()> {
    let (agent, sampler) = (peak_megabytes(node, AGENT)?, peak_megabytes(node, SAMPLER)?);
    let (both, kubelet) = (agent + sampler, peak_megabytes(node, KUBELET)?);
    println!(
        "Agent and sampler, {when}: at most {both:.1} MB resident ({agent:.1} and {sampler:.1}); \
         the kubelet {kubelet:.0} MB; {:.2} times that (target 20 MB: {})",
        both / kubelet,
        verdict(both < 20.0)
    );
    Ok(())
}

fn peak_megabytes(node: &Node, process: &str) -> Result<f64> {
    let printed = node.sh(&format!(
        "awk '/^VmHWM:/ {{ print $2 }}' /proc/$(pgrep --oldest --full '{process}')/status"
    ));
    ensure!(!printed.is_empty(), "no process matches {process}");
    Ok(kib_to_mb(printed.parse()?))
}

fn api(cluster: &Cluster, token: &str) -> Result<Api> {
    Api::with(Access {
        server: SERVER.into(),
        authority: Some(fs::read(cluster.path("keys/ca.crt"))?),
        credential: Credential {
            token: Some(token.into()),
            ..Credential::default()
        },
        ..Access::default()
    })
}

/// Does `work` on a thread that reaches the API server, as do the threads and programs it starts.
fn in_network_of(cluster: &Cluster, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let network = File::open(cluster.inside("proc/1/ns/net"))?;
    let enter_and_work = || {
        setns(network, CloneFlags::CLONE_NEWNET)?;
        work()
    };
    thread::scope(|scope| scope.spawn(enter_and_work).join().expect("a thread"))
}
