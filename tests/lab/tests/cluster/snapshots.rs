//! The keys of each `--json` that needs Slurm.

use gpuvet_lab::snapshot::assert_shape;
use gpuvet_lab::{Lab, Spec};
use gpuvet_sim::Fault;
use serde_json::Value;

const CONFIG: &str = "
diag.mpi = 'none'
reserve.nodes = 'n2'
tools.ib_write_bw = '/lab/bin/ib_write_bw'
";
const IB_WRITE_BW: &str = "
echo ' #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]'
echo ' 1048576 9000 0.00 388 0.04'
";

#[track_caller]
fn assert_json(lab: &Lab, snapshot: &str, command: &str) {
    let output = lab.try_sh(&format!("{command} --json"));
    let json: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(json.get("error").is_none(), "{command}: {json}");
    assert_shape(snapshot, &json);
}

#[test]
fn json_of_the_commands_that_ask_slurm() {
    let lab = Lab::start(&Spec {
        nodes: 2,
        config: CONFIG,
        ..Spec::default()
    });
    lab.script("ib_write_bw", IB_WRITE_BW);
    for node in [lab.node("n1"), lab.node("n2")] {
        let port = "class/infiniband/mlx5_0/ports/1";
        node.hardware
            .set_sysfs(&format!("{port}/rate"), "400 Gb/sec (4X NDR)")
            .unwrap();
        node.hardware
            .set_sysfs(&format!("{port}/state"), "4: ACTIVE")
            .unwrap();
        node.wait_for_watcher_starts(1);
    }
    assert_json(&lab, "diag-nodes", "gpuvet diag --nodes 'n[1-2]'");
    lab.wait_for_epilogs();

    let n1 = lab.node("n1");
    n1.load([90; 4]);
    // It runs for long enough to be sampled, so that its figures are known.
    let job = lab.start_job_with("--gpus=1 --nodelist=n1", "sleep 3");
    lab.wait_for_state(&job, "RUNNING");
    let mark = format!("cluster on n1 env SLURM_JOB_ID={job} gpuvet mark step 7 --loss 2.5");
    assert_json(&lab, "mark", &mark);
    lab.finish(&job);
    lab.comment(&job);
    assert_json(&lab, "job", &format!("gpuvet job {job}"));
    assert_json(&lab, "job-list", "gpuvet job --user alice");

    assert_json(&lab, "drill", "gpuvet drill isolation n2");
    assert_json(&lab, "tend", "gpuvet tend --once");

    n1.inject(Fault::Ecc, 2);
    n1.wait_for_drain("gpuvet: GPU2 Xid 48");
    assert_json(&lab, "why-slurm", "gpuvet why n1");

    // A problem gives `doctor` more to say, and `setup` something to change.
    lab.sh("sed -i /^HealthCheckProgram/d /etc/slurm/slurm.conf");
    assert_json(&lab, "doctor", "cluster on n1 gpuvet doctor");
    assert_json(&lab, "setup", "gpuvet setup");
}
