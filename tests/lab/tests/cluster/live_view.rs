//! `gpuvet job` on a job that runs, from a login node that has no slurmd.

use std::fs;

use gpuvet_lab::{Lab, Spec, wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::{Value, json};

use crate::nodes;

const AS_ALICE: &str = "setpriv --reuid=alice --regid=alice --clear-groups";
const AS_SLURM: &str = "setpriv --reuid=slurm --regid=slurm --clear-groups";
const AS_ANOTHER: &str = "setpriv --reuid=4321 --regid=4321 --clear-groups";
/// Each task notes its id on its node, and runs until it is told to end.
const TASK: &str = "echo $$ >pid.$SLURM_PROCID; until [ -e finish ]; do sleep 0.2; done";

/// Asks until `live` is as it should be, and returns all of the JSON.
#[track_caller]
fn wait_for_view(lab: &Lab, command: &str, is_right: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the right answer to `{command}`"), || {
        let report: Value = serde_json::from_str(&lab.sh(&format!("{command} --json"))).unwrap();
        is_right(&report["live"]).then_some(report)
    })
}

/// These keys of each GPU's row.
fn rows(live: &Value, keys: &[&str]) -> Value {
    let gpus = live["gpus"].as_array().into_iter().flatten();
    gpus.map(|gpu| Value::from_iter(keys.iter().map(|&key| gpu[key].clone())))
        .collect()
}

fn own_steps(lab: &Lab, job: &str) -> Vec<String> {
    let steps = lab.sh(&format!("squeue -h --steps --jobs={job} -o '%j %i'"));
    let own = steps.lines().filter(|step| step.starts_with("gpuvet "));
    own.map(String::from).collect()
}

/// Starts a job with a task on each of two GPUs of both nodes. Another job has the first of n2's.
fn start_training(lab: &Lab) -> (String, [u32; 4]) {
    lab.start_job("--gpus=1 --nodelist=n2");
    lab.script("train", TASK);
    let options = "--job-name=pretrain --nodes=2 --ntasks-per-node=2 --gpus-per-node=2";
    let job = lab.submit(options, "srun /lab/bin/train; srun --nodes=2 true");
    let pids = [0, 1, 2, 3].map(|rank| {
        let file = lab.path(&format!("work/pid.{rank}"));
        wait_for("a task", || {
            fs::read_to_string(&file).ok()?.trim().parse().ok()
        })
    });
    lab.node("n1").change(|machine| {
        // Rank 1 has opened rank 0's GPU too, and so has a process of no job's.
        machine.gpus[0].processes = vec![1, pids[1], pids[0]];
        machine.gpus[1].processes = vec![pids[1]];
    });
    lab.node("n2").change(|machine| {
        machine.gpus[1].processes = vec![pids[2]];
        machine.gpus[2].processes = vec![pids[3]];
    });
    for node in ["n1", "n2"] {
        lab.node(node).change(|machine| {
            for gpu in &mut machine.gpus {
                gpu.memory_used_mib = Some(61_000);
            }
        });
    }
    (job, pids)
}

#[test]
fn the_owner_and_admins_see_which_gpu_lags_and_asking_does_the_job_no_harm() {
    let lab = Lab::start(&nodes(2));
    let [n1, n2] = ["n1", "n2"].map(|name| lab.node(name));
    let (job, pids) = start_training(&lab);
    n1.load([95; 4]);
    n2.load([95; 4]);

    // Variables that would break a step, as in a shell that belongs to another job.
    let ask = format!("gpuvet job {job}");
    let owners = format!("{AS_ALICE} env SLURM_JOB_ID=99 SLURM_NTASKS=64 SLURM_GPUS=9 {ask}");
    let expected = json!([
        ["n1", 0, 95, pids[0], 0],
        ["n1", 1, 95, pids[1], 1],
        ["n2", 1, 95, pids[2], 2],
        ["n2", 2, 95, pids[3], 3],
    ]);
    for command in [
        owners.clone(),
        ask.clone(),
        format!("cluster on n2 {AS_ALICE} {ask}"),
        format!("cluster on n2 {AS_SLURM} {ask}"),
    ] {
        let report = wait_for_view(&lab, &command, |live| {
            rows(live, &["node", "gpu", "busy", "pid", "rank"]) == expected
        });
        assert_eq!(report["live"]["suspect"], Value::Null, "{report:#}");
        assert_eq!(report["state"], "running", "{report:#}");
        assert!(report["live"]["goodput"].as_f64() > Some(0.0), "{report:#}");
    }

    // Neither the command nor a node's watcher answers another user.
    let anothers = lab.sh(&format!("{AS_ANOTHER} {ask}"));
    assert!(anothers.ends_with("only the job's owner and admins may see what it is doing."));
    let directly = n1.sh(&format!(
        "echo '{{\"job\":{job}}}' | {AS_ANOTHER} gpuvet relay-views"
    ));
    assert!(directly.ends_with("is not yours\"}"), "{directly}");

    n2.load([0, 95, 40, 0]);
    lab.as_user(&format!("gpuvet job {job} --watch >watched 2>&1 &"));
    let watched = || fs::read_to_string(lab.path("work/watched")).unwrap_or_default();
    wait_until("the first view", || watched().contains("HELD BACK BY"));
    let step = wait_for("one step", || {
        Some(own_steps(&lab, &job)).filter(|steps| steps.len() == 1)
    });
    // All of a job's steps get the signal to save a checkpoint.
    lab.sh("pkill -USR1 --full '^/.*/gpuvet relay-views$'");
    wait_until("the suspect", || {
        watched().contains("The suspect is n2:GPU2 (rank 3): it is 40% busy and the others 95%")
    });
    assert_eq!(own_steps(&lab, &job), step);
    let report = wait_for_view(&lab, &owners, |live| !live["suspect"].is_null());
    let suspect = ["node", "gpu", "rank", "blame"].map(|key| &report["live"]["suspect"][key]);
    assert_eq!(json!(suspect), json!(["n2", 2, 3, "job"]));
    let text = lab.sh(&owners);
    let row = text.lines().last().unwrap_or_default().split_whitespace();
    assert_eq!(
        Vec::from_iter(row)[..8].join(" "),
        format!("n2 2 {} train 3 40% 59.6 GiB", pids[3])
    );

    // The job runs its next step and ends, while it is being watched.
    lab.sh("touch finish");
    lab.comment(&job);
    let ending = lab.sacct(&job, "state,exitcode,derivedexitcode");
    assert_eq!(ending, ["COMPLETED|0:0|0:0"]);
    assert_eq!(lab.output(&job), "");
    wait_until("the watch to end", || {
        watched().contains("completed") && !lab.try_sh("pgrep -f '^gpuvet job'").status.success()
    });
}

#[test]
fn a_job_in_trouble_still_gets_an_answer() {
    let lab = Lab::start(&Spec {
        health_check_seconds: 0,
        ..nodes(2)
    });
    let [n1, n2] = ["n1", "n2"].map(|name| lab.node(name));
    n1.load([95; 4]);
    n2.load([95; 4]);
    let ask = |job: &str| format!("{AS_ALICE} gpuvet job {job}");
    let wait_for_text = |job: &str, text: &str| {
        wait_until(text, || {
            String::from_utf8_lossy(&lab.try_sh(&ask(job)).stdout).contains(text)
        });
    };

    let parts = lab.as_user("sbatch --parsable -w n1 : -w n2 --gpus=1 --wrap 'sleep 600'");
    wait_for_text(&format!("{parts}+0"), "No live view: the job has no GPUs.");
    wait_for_text(
        &format!("{parts}+1"),
        "All is well: the job keeps 1 GPU 95%",
    );
    let array = lab.submit("--array=4-5 --gpus=1", "sleep 600");
    for task in [4, 5] {
        wait_for_text(&format!("{array}_{task}"), "All is well");
    }
    lab.sh(&format!("scontrol suspend {array}_5"));
    wait_for_text(&format!("{array}_5"), "No live view: the job is suspended.");
    let report = wait_for_view(&lab, &ask(&format!("{array}_5")), Value::is_null);
    assert_eq!(report["state"], "suspended", "{report:#}");
    lab.sh(&format!("scancel {parts} {array}"));
    lab.wait_for_epilogs();

    let job = lab.start_job("--nodes=2 --gpus-per-node=1");
    lab.sh("cluster stop slurmdbd");
    wait_for_text(&job, "All is well");
    wait_for_text(&job, "Accounting does not answer");
    lab.sh("cluster start slurmdbd");

    n2.inject(Fault::OffBus, 0);
    wait_for_text(&job, "The suspect is n2:GPU0: it has a fault (GPU0 Xid 79");

    n1.inject(Fault::DriverHang, 0);
    wait_for_view(&lab, &ask(&job), |live| {
        rows(live, &["node", "busy"])[0] == json!(["n1", null])
    });

    n1.halt();
    let report = wait_for_view(&lab, &ask(&job), |live| {
        live["suspect"]["node"] == "n1" && rows(live, &["node"]) == json!([["n2"]])
    });
    assert_eq!(report["live"]["suspect"]["blame"], "machine", "{report:#}");
    n2.halt();
    wait_for_text(&job, "Not seen: n[1-2] (its slurmd does not answer).");

    // The nodes stay dead, and that must not keep a watch going after the job's end.
    lab.as_user(&format!("gpuvet job {job} --watch >watched 2>&1 &"));
    let watched = || fs::read_to_string(lab.path("work/watched")).unwrap_or_default();
    wait_until("the first view", || watched().contains("Not seen"));
    lab.sh(&format!(
        "scancel {job}; scontrol update nodename=n[1-2] state=down reason=power"
    ));
    wait_until("the watch to end", || {
        !lab.try_sh("pgrep -f '^gpuvet job'").status.success()
    });
}
