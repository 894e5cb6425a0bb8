//! `make demo-kube`. Everything after a `$` is run, and what follows it is its real output.

use std::thread;
use std::time::Duration;

use gpuvet_lab::kube::Cluster;
use gpuvet_lab::wait_until;
use gpuvet_sim::Fault;
use serde_json::json;

use crate::demo::print_run;

pub const CONFIG: &str = "diag.standard = '3s'";
const GOODPUT: &str = "kubectl get pods --output custom-columns=\
    POD:.metadata.name,NODE:.spec.nodeName,GOODPUT:.metadata.annotations.gpuvet/goodput";

pub fn run(lab: &Cluster) {
    run_a_job_with_a_slow_gpu(lab);
    lose_a_gpu_under_a_pod(lab);
    reboot_and_return(lab);
    println!("\nThe cluster is gone again. `make lab-kube` gives you a shell in one.");
}

/// Runs a command as on a laptop, and prints it with its output.
fn show(lab: &Cluster, command: &str) {
    let output = lab.try_sh(&format!("exec 2>&1; cluster as_user {command}"));
    print_run(command, &output);
}

/// Waits until so many pods have ended, and have their goodput.
fn wait_for_ends(lab: &Cluster, count: usize) {
    wait_until("the pods' goodput", || {
        let events = lab.api("/api/v1/events?fieldSelector=reason=GpuGoodput");
        events["items"].as_array().map(Vec::len) == Some(count)
    });
}

fn run_a_job_with_a_slow_gpu(lab: &Cluster) {
    println!("\nRunning the Job `train` on both nodes. One of n2's GPUs is throttled.");
    let (n1, n2) = (lab.node(1), lab.node(2));
    n1.load([96; 4]);
    n2.load([96; 4]);
    n2.inject(Fault::Throttle, 1);

    let pod = lab.gpu_pod("train", 4, "sleep 12");
    lab.apply(&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train"},
        "spec": {"completions": 2, "parallelism": 2, "template": {"spec": pod["spec"]}},
    }));
    wait_for_ends(lab, 2);
    n2.inject(Fault::Reset, 1);
    show(lab, "gpuvet job train");
}

fn lose_a_gpu_under_a_pod(lab: &Cluster) {
    println!("\nRunning the pod `finetune` on n1. Under it, GPU 3 falls off the bus.");
    let n1 = lab.node(1);
    n1.load([90; 4]);
    let mut pod = lab.gpu_pod("finetune", 4, "sleep 10; exit 1");
    pod["spec"]["nodeName"] = "n1".into();
    lab.apply(&pod);
    lab.wait_for_pod("finetune", "Running");
    // The pod does some work first, which it then loses.
    thread::sleep(Duration::from_secs(7));
    n1.inject(Fault::OffBus, 3);
    n1.wait_for_drain("gpuvet: ");
    wait_for_ends(lab, 3);

    show(lab, "kubectl get nodes");
    show(
        lab,
        "kubectl describe node n1 | grep -i -e gpuvet -e ^unschedulable",
    );
    show(lab, GOODPUT);
}

fn reboot_and_return(lab: &Cluster) {
    println!(
        "\nRebooting n1, which brings the GPU back. \
         It returns after a load test, here cut from 100 s to 3."
    );
    let n1 = lab.node(1);
    n1.reboot(|_| ());
    n1.wait_for_release();
    wait_until("the event of the return", || {
        let events = lab.api("/api/v1/events?fieldSelector=source=gpuvet,type=Normal");
        events.to_string().contains(r#""kind":"Node""#)
    });
    show(
        lab,
        "kubectl get events --field-selector source=gpuvet,involvedObject.name=n1",
    );
    show(lab, "kubectl get nodes");
}
