//! A job that crashes gets one line that says whose doing that was.

use gpuvet_lab::{Lab, Spec};
use gpuvet_sim::Fault;

use crate::without_health_check;

/// Waits until the test has made a file, and then fails.
const CRASH: &str = "touch started.$SLURM_JOB_ID
    until [ -e crash.$SLURM_JOB_ID ]; do sleep 0.05; done; exit 1";

/// Runs a job on two nodes that crashes as n2 has this fault, and returns the job's id.
fn crash(lab: &Lab, script: &str, fault: Option<Fault>) -> String {
    let job = lab.submit("-N2 --gpus-per-node=1 --open-mode=append", script);
    lab.wait_for_start(&job);
    // A batch script does not wait for the other nodes' prologs.
    lab.as_user(&format!("srun --jobid={job} --overlap -N2 true"));
    if let Some(fault) = fault {
        lab.node("n2").inject(fault, 0);
    }
    lab.sh(&format!("touch crash.{job}"));
    job
}

fn lines_with(lab: &Lab, job: &str, words: &str) -> Vec<String> {
    let output = lab.output(job);
    let lines = output.lines().filter(|line| line.contains(words));
    lines.map(String::from).collect()
}

fn two_nodes(config: &'static str) -> Lab {
    let lab = Lab::start(&Spec {
        nodes: 2,
        config,
        ..without_health_check()
    });
    lab.script("crash", CRASH);
    for node in [lab.node("n1"), lab.node("n2")] {
        node.health_check();
        node.wait_for_admin_socket();
    }
    lab
}

#[test]
fn a_crash_is_explained_once_whichever_node_had_the_xid() {
    let lab = two_nodes("");
    let steps = "srun /lab/bin/crash; srun false; exit 1";
    let job = crash(&lab, steps, None);
    lab.wait_for_state(&job, "FAILED");
    assert_eq!(lines_with(&lab, &job, "gpuvet"), [""; 0]);

    let job = crash(&lab, steps, Some(Fault::AppError));
    lab.wait_for_state(&job, "FAILED");
    let told = lines_with(&lab, &job, "gpuvet");
    assert_eq!(told.len(), 1, "{told:?}");
    assert!(
        told[0].contains("own code caused a GPU error: GPU0 Xid 31"),
        "{told:?}"
    );

    // No watcher can tell this job anything, and none of its steps is on the node with the fault.
    lab.wait_for_epilogs();
    lab.node("n1").stop_watcher();
    let job = crash(&lab, "/lab/bin/crash", Some(Fault::OffBus));
    lab.wait_for_state(&job, "FAILED");
    assert_eq!(
        lab.output(&job),
        "gpuvet: a GPU failed: GPU0 Xid 79 (fell off the bus) on n2. It was not your code. \
         That node is drained. The job is not requeued, so submit it again.\n"
    );
}

#[test]
fn a_job_that_gpuvet_requeues_for_a_crash_is_told_that() {
    let lab = two_nodes("policy.actions = ['requeue']");
    let options = "-N2 --gpus-per-node=1 --open-mode=append";
    let job = lab.start_job_with(options, "srun true; srun sleep 600 &");
    lab.node("n2").inject(Fault::OffBus, 0);
    lab.wait_for_output(&job, "It was not your code");
    lab.comment(&job);
    let told = lines_with(&lab, &job, "It was not your code");
    assert_eq!(told.len(), 1, "{told:?}");
    assert!(told[0].ends_with("The job is requeued."), "{told:?}");
}
