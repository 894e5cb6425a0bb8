//! Jobs that do not use their GPUs are reported, warned and ended, through real Slurm.

use gpuvet_lab::snapshot::assert_shape;
use gpuvet_lab::{Lab, Spec, wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::Value;

const CONFIG: &str = r#"
notify.command = ['/bin/bash', '-c', 'echo "$(cat)" >>/lab/work/heard']
notify.group = false
goodput.idle_after = '2s'
goodput.stall_after = '3s'
policy.weigh_every = '1s'
policy.checkpoint_takes = '1s'
policy.actions = ['give_back']
[[jobs]]
unused_after = '4s'
[[jobs]]
partition = 'gpu'
when_unused = 'requeue_or_cancel'
unused_grace = '2s'
[[jobs]]
partition = 'patient'
when_unused = 'cancel'
unused_grace = '1h'"#;

/// The hook's events of this kind about this job, so far.
fn heard(lab: &Lab, event: &str, job: &str) -> Vec<Value> {
    let lines = lab.sh("cat heard 2>/dev/null || true");
    let all = lines.lines().map(serde_json::from_str::<Value>);
    let job = job.parse::<u64>().ok();
    let is_it = |it: &Value| it["event"] == event && it["job"].as_u64() == job;
    all.flatten().filter(is_it).collect()
}

fn wait_to_hear(lab: &Lab, event: &str, job: &str) -> Vec<Value> {
    wait_for(&format!("{event} for job {job}"), || {
        Some(heard(lab, event, job)).filter(|all| !all.is_empty())
    })
}

#[test]
fn with_no_hub_only_jobs_that_use_no_gpu_are_warned_and_then_ended() {
    let lab = Lab::start(&Spec {
        nodes: 3,
        config: CONFIG,
        ..Spec::default()
    });
    let [n1, n2, n3] = ["n1", "n2", "n3"].map(|name| lab.node(name));
    for node in [&n1, &n2, &n3] {
        node.load([90; 4]);
    }

    // Each job takes the next GPU of its nodes.
    let uses_one_node = lab.start_job("-N2 -w n1,n2 --gpus-per-node=1");
    let hung = lab.start_job("-N2 -w n1,n2 --gpus-per-node=1 --open-mode=append");
    let protected = lab.start_job("-w n2 --gpus=1 --gpuvet-protect");
    // The array's last task has its number, and starts last.
    let array = lab.start_job("-w n1 --gpus=1 --array=0-1 --no-requeue");
    let saving = lab.start_job_with(
        "-w n3 --gpus=1 --gpuvet-checkpoint=saved",
        "while sleep 0.2; do date >saved; done &",
    );
    lab.as_user("salloc -J shell -w n2 --gpus=1 sleep 600 &>salloc.out </dev/null &");
    let terminal = || lab.sh("cat salloc.out 2>/dev/null || true");
    wait_until("the allocation", || terminal().contains("Granted"));

    // It has no task, so its node cannot see this.
    let allocation = lab.sh("squeue --noheader --name=shell --format=%A");
    lab.sh(&format!("scontrol suspend {allocation}"));

    // So the job that is requeued has no second attempt.
    lab.sh("scontrol update partitionname=gpu state=down");
    n1.load([90, 0, 90, 0]);
    n2.load([0; 4]);
    n3.load([0; 4]);
    n2.inject(Fault::Hang, 1);

    let requeue = wait_for("the requeue", || {
        let last = heard(&lab, "give_back", &hung).pop();
        last.filter(|event| event["step"] == "requeue")
    });
    assert_eq!(heard(&lab, "give_back", &hung)[0]["step"], "warn");
    assert_eq!([&requeue["state"], &requeue["user"]], ["hung", "alice"]);
    assert_eq!(requeue["hostlist"], "n[1-2]");
    assert!(requeue["gpu_hours"].as_f64().unwrap() * 3600.0 >= 12.0);
    lab.wait_for_output(
        &hung,
        "this job will be requeued in 2 s, as all 2 of its GPUs",
    );
    lab.comment(&hung).assert_has("given_back=hung");
    let explained = lab.as_user(&format!("gpuvet job {hung}"));
    assert!(
        explained.contains("all of its GPUs stayed hung"),
        "{explained}"
    );

    lab.comment(&format!("{array}_1"))
        .assert_has("given_back=idle");
    lab.wait_for_state(&format!("{array}_1"), "CANCELLED");
    n2.wait_for_log("it is left alone, as it is suspended");
    assert!(!terminal().contains("gpuvet"));
    lab.sh(&format!("scontrol resume {allocation}"));
    wait_until("salloc to be warned and revoked", || {
        let text = terminal();
        text.contains("will be cancelled in 2 s") && text.contains("revoked")
    });

    let report = wait_to_hear(&lab, "idle_job", &uses_one_node).remove(0);
    assert_eq!([&report["unused_gpus"], &report["gpus"]], [1, 2]);
    n2.wait_for_log("it is left alone, as it is protected");
    for job in [&uses_one_node, &protected, &saving] {
        assert_eq!(wait_to_hear(&lab, "idle_job", job).len(), 1);
        assert_eq!(lab.output(job), "");
    }
    for job in [uses_one_node, protected, saving, format!("{array}_0")] {
        assert_eq!(lab.sacct(&job, "state"), ["RUNNING"]);
    }
}

#[test]
fn the_fleet_lists_an_idle_job_and_its_warning_which_a_pause_holds_back() {
    let lab = Lab::start(&Spec {
        nodes: 2,
        hub: true,
        config: CONFIG,
        extra_slurm_conf: "PartitionName=patient Nodes=n[1-2] State=UP",
        ..Spec::default()
    });
    let unused_jobs = || {
        let fleet: Value = serde_json::from_str(&lab.sh("gpuvet fleet --json")).unwrap();
        fleet["unused_jobs"].clone()
    };
    lab.sh("gpuvet pause --nodes n2 --note upgrade");
    let job = lab.start_job("-p patient --nodes=2 --gpus-per-node=2");

    let would = wait_to_hear(&lab, "give_back", &job).remove(0);
    assert_eq!(
        [&would["step"], &would["withheld_by"]],
        ["cancel", "observe"]
    );
    assert_eq!(lab.output(&job), "");

    lab.sh("gpuvet unpause");
    lab.wait_for_output(&job, "this job will be cancelled in 60 min");
    let listed = wait_for("the fleet to know of the warning", || {
        let listed = unused_jobs()[0].clone();
        (listed["give_back"]["step"] == "cancel" && listed["unused_gpus"] == 4).then_some(listed)
    });
    assert_shape("fleet-unused-job", &listed);
    assert_eq!(listed["next"], format!("gpuvet job {job}"));
    let page = lab.sh("gpuvet fleet");
    let heading = format!("idle: job {job} of alice in patient, on n[1-2]");
    assert!(page.contains(&heading), "{page}");
    let metrics = lab.node("n2").sh("gpuvet metrics");
    assert!(
        metrics.contains("gpuvet_job_unused_gpu_seconds{"),
        "{metrics}"
    );

    for node in ["n1", "n2"] {
        lab.node(node).load([90; 4]);
    }
    wait_until("the job to leave the list", || unused_jobs()[0].is_null());
}
