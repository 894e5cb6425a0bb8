//! `--gpuvet-preflight` tests a job's GPUs before its script starts.

use gpuvet_lab::{Lab, Spec, wait_until};
use gpuvet_sim::Silicon;

use crate::with_cuda;

/// Leaves a loaded machine time for the test.
fn cluster(nodes: usize, config: &'static str) -> Lab {
    Lab::start(&Spec {
        extra_slurm_conf: "BatchStartTimeout=120",
        ..with_cuda(nodes, config)
    })
}

#[test]
fn a_bad_gpu_on_any_node_moves_the_job_before_its_script_starts() {
    let lab = cluster(3, "diag.quick = '2s'\ndiag.preflight_timeout = '2m'");
    let n2 = lab.node("n2");
    n2.change(|machine| machine.gpus[1].silicon = Silicon::FlipsMemory);
    // With a recent pass, the batch script's own node is ready long before the bad one.
    let told = lab.as_user("srun -w n1 --gpus=4 --gpuvet-preflight true 2>&1");
    assert!(told.ends_with("The job's GPUs on n1 passed."), "{told}");

    lab.node("n3").update("state=drain reason=later");
    let options = "-N2 --gpus-per-node=2 --gpuvet-preflight --open-mode=append";
    let job = lab.submit(options, "echo $SLURM_NODELIST >>ran; srun sleep 2");
    n2.wait_for_drain("gpuvet: GPU1 test memory: ");
    lab.comment(&job).assert_has("fault=diag@n2:GPU1");
    let shown = lab.sh(&format!("gpuvet job {job}"));
    assert!(
        shown.contains("its preflight found a fault (diag@n2:GPU1)"),
        "{shown}"
    );

    lab.node("n3").update("state=resume");
    lab.wait_for_state(&job, "COMPLETED");
    assert_eq!(lab.sh("cat ran"), "n[1,3]");
    assert_eq!(lab.node("n1").drained(), None);
    let output = lab.output(&job);
    assert_eq!(output.lines().count(), 1, "{output}");
    for words in [
        "on n3 passed.",
        "on n1 passed a recent test",
        "(diag@n2:GPU1)",
    ] {
        assert!(output.contains(words), "{output}");
    }
    let comment = &lab.comments(&job, 2)[1];
    comment.assert_has("goodput=0.0% nodes=2/2");
    let elapsed: f64 = lab.sacct(&job, "elapsedraw")[1].parse().unwrap();
    let preflight_s = comment.number("preflight_s");
    assert!((2.0..=elapsed).contains(&preflight_s), "{}", comment.0);
}

#[test]
fn only_the_jobs_own_gpus_count_and_neither_a_hang_nor_a_pause_stops_it() {
    let lab = cluster(1, "diag.quick = '1s'\ndiag.preflight_timeout = '10s'");
    let n1 = lab.node("n1");
    let srun = "srun --gpus=1 --gpuvet-preflight echo ran 2>&1";
    let neighbour = lab.start_job("--gpus=1");
    n1.change(|machine| {
        machine.gpus[0].silicon = Silicon::FlipsMemory;
        machine.gpus[1].silicon = Silicon::Hangs;
    });
    let told = lab.as_user(srun);
    assert!(
        told.contains("No result on n1: ") && told.contains("ran"),
        "{told}"
    );
    assert_eq!(n1.drained(), None);
    wait_until("the test to end", || n1.processes("gpuvet-load") == 0);

    lab.configure("diag.quick = '1s'\ndiag.preflight_timeout = '2m'\ndiag.preflight_reuse = '0s'");
    n1.change(|machine| machine.gpus[1].silicon = Silicon::Healthy);
    let told = lab.as_user(srun);
    assert!(told.contains("GPUs on n1 passed."), "{told}");

    n1.change(|machine| machine.gpus[1].silicon = Silicon::HalfSpeed);
    lab.sh("gpuvet pause --note work");
    let told = lab.as_user(srun);
    assert!(told.contains("is paused") && told.contains("ran"), "{told}");
    lab.sh("gpuvet unpause");

    let told = lab.as_user(&format!("{srun} || true"));
    assert!(
        told.contains("the preflight failed on n1: GPU1 test"),
        "{told}"
    );
    assert!(!told.lines().any(|line| line == "ran"), "{told}");
    n1.wait_for_drain("gpuvet: GPU1 test");
    assert_eq!(lab.output(&neighbour), "");
}

#[test]
fn a_live_views_step_leaves_the_result_to_the_users_own() {
    let lab = cluster(1, "diag.preflight = false");
    let granted = lab.as_user("salloc --no-shell --gpus=1 --gpuvet-preflight 2>&1");
    let job = lab.sh("squeue --noheader --format=%A");
    wait_until(&format!("a live view, after {granted}"), || {
        lab.as_user(&format!("gpuvet job {job} 2>&1 || true"));
        let steps = lab.sh(&format!("sacct -nP -j {job} -o jobname"));
        steps.lines().any(|name| name == "gpuvet")
    });
    let told = lab.as_user(&format!("srun --jobid={job} true 2>&1"));
    assert!(told.contains("there was no preflight"), "{told}");
}

#[test]
fn asking_about_a_job_in_its_preflight_starts_no_step() {
    let lab = cluster(1, "diag.quick = '90s'\ndiag.preflight_timeout = '2m'");
    let job = lab.submit("--gpus=1 --gpuvet-preflight", "true");
    wait_until("the test", || lab.node("n1").processes("gpuvet-load") > 0);
    let shown = lab.as_user(&format!("gpuvet job {job}"));
    assert!(shown.contains("still in their prologs"), "{shown}");
    assert!(!lab.sh("squeue --steps --format=%j").contains("gpuvet"));
}
