//! `--gpuvet-nccl-timings`, with a stand-in for NCCL Inspector.

use gpuvet_lab::{Hooks, Lab, Node, Spec, wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::{Value, json};

const CONFIG: &str = "tools.nccl_inspector = '/lab/bin/inspected-rank'
    metrics.every = '3s'
    probe.at_least_every = '2s'";
const TWO_NODES: &str = "--nodes=2 --gpus-per-node=4 --ntasks-per-node=4";
const PORT: &str = "class/infiniband/mlx5_0/ports/1";
const HEADING: &str = "gpuvet: COLLECTIVE";
const LATE: &str = "keeps arriving late, so that the others wait 24.0 ms in each AllReduce of \
    256 MiB, and 24% of their time in all";

fn start(nodes: usize) -> Lab {
    let lab = Lab::start(&Spec {
        nodes,
        config: CONFIG,
        ..Spec::default()
    });
    lab.install_inspector();
    for name in &["n1", "n2"][..nodes] {
        lab.node(name).wait_for_spool();
    }
    lab
}

fn set_port(node: &Node, file: &str, value: &str) {
    let file = format!("{PORT}/{file}");
    node.hardware.set_sysfs(&file, value).unwrap();
}

/// Waits until the owner's live view has a late rank with this cause.
fn wait_for_cause(lab: &Lab, job: &str, cause: &str) -> Value {
    wait_for(&format!("a late rank with the cause {cause}"), || {
        let output = lab.as_user(&format!("gpuvet job {job} --json"));
        let live = serde_json::from_str::<Value>(&output).unwrap()["live"].take();
        (live["timings"]["late"]["cause"] == cause).then_some(live)
    })
}

fn wait_until_all_is_gone(node: &Node) {
    wait_until("the files and the reader to go", || {
        let files =
            node.sh("find /run/gpuvet.timings /run/gpuvet/timings -mindepth 1 ! -name 'slot?'");
        files.is_empty() && node.processes("read-timings") == 0
    });
}

#[test]
fn the_late_rank_and_its_cause_are_shown_while_the_job_runs_and_at_its_end() {
    let lab = start(2);
    let nodes = [lab.node("n1"), lab.node("n2")];
    for node in &nodes {
        node.load([95; 4]);
        set_port(node, "state", "4: ACTIVE");
        set_port(node, "rate", "400 Gb/sec (4X NDR)");
        set_port(node, "counters/port_xmit_wait", "7");
    }
    let job = lab.submit(
        &format!("{TWO_NODES} --gpuvet-nccl-timings"),
        "srun true; srun inspected-rank --late 5 --until finish.$SLURM_JOB_ID",
    );
    nodes.iter().for_each(|node| node.put_ranks_on_gpus(4));

    let live = wait_for_cause(&lab, &job, "neither");
    let suspect = ["node", "gpu", "rank", "blame"].map(|key| &live["suspect"][key]);
    assert_eq!(json!(suspect), json!(["n2", 1, 5, "job"]));
    let gather = &live["timings"]["collectives"][1];
    let shape = ["collective", "size_bytes", "between_nodes"].map(|key| &gather[key]);
    assert_eq!(json!(shape), json!(["AllGather", 4 << 20, true]));
    assert_eq!(gather["bus_gb_s"].as_f64().unwrap().round(), 42.0);
    let text = wait_for("the suspect in the text", || {
        let text = lab.as_user(&format!("gpuvet job {job}"));
        let suspect = format!("n2:GPU1 (rank 5): it {LATE}; neither");
        text.contains(&suspect).then_some(text)
    });
    assert!(text.contains("AllGather        4 MiB  network   0.700 ms      41.9"));

    set_port(&nodes[1], "counters/port_xmit_wait", "90000000007");
    let live = wait_for_cause(&lab, &job, "port");
    let evidence = live["timings"]["late"]["evidence"].as_str().unwrap();
    assert!(evidence.starts_with("mlx5_0 was congested"), "{evidence}");
    nodes[1].inject(Fault::Throttle, 1);
    wait_for_cause(&lab, &job, "gpu");

    lab.finish(&job);
    let verdict = format!("gpuvet: Rank 5 on n2:GPU1 {LATE}; its GPU explains that: GPU1 is thr");
    let output = lab.wait_for_output(&job, &verdict);
    assert_eq!(output.matches(HEADING).count(), 1);
    nodes.iter().for_each(wait_until_all_is_gone);

    lab.comment(&job).assert_has("late_rank=5@n2:GPU1:24%:gpu");
    let text = lab.as_user(&format!("gpuvet job {job}"));
    let remark =
        "Late rank: 5 on n2:GPU1. The others last waited 24% of their time for it; its GPU";
    assert!(text.contains(remark), "{text}");
}

#[test]
fn any_kind_of_step_gets_timings_or_is_told_why_not() {
    let lab = start(2);
    let run = |command: &str| lab.as_user(&format!("{command} 2>&1"));
    let option = "--gpuvet-nccl-timings";
    // The first node's last task ends last, so that the summary has all ranks.
    lab.script(
        "ranks",
        "inspected-rank $@; touch done.$SLURM_JOB_ID.$SLURM_PROCID
         until [ $(ls done.$SLURM_JOB_ID.* | wc -l) = 8 ]; do sleep 0.1; done",
    );
    for command in [
        format!("srun {TWO_NODES} {option}"),
        format!("salloc {TWO_NODES} {option} srun"),
        format!("salloc {TWO_NODES} srun {option}"),
    ] {
        let output = run(&format!("{command} ranks --late 6"));
        assert!(output.contains("gpuvet: Rank 6 on n2 keeps"), "{output}");
        assert_eq!(output.matches(HEADING).count(), 1, "{output}");
    }
    let even = run(&format!("srun {TWO_NODES} {option} ranks"));
    assert!(even.contains("gpuvet: No rank keeps arriving"), "{even}");
    let none = run(&format!("srun --gpus=1 {option} true"));
    assert!(none.contains("has recorded no collective"), "{none}");

    assert_eq!(
        run("srun --gpus=1 inspected-rank"),
        "rank 0 runs with no Inspector"
    );
    let own = format!("NCCL_PROFILER_PLUGIN=mine srun {TWO_NODES} {option} env");
    let own = run(&own);
    assert_eq!(own.matches("NCCL_PROFILER_PLUGIN=mine").count(), 8);
    assert_eq!(own.matches("since you have set NCCL_PROFILER").count(), 1);
    assert!(!own.contains("NCCL_INSPECTOR"), "{own}");

    lab.configure("");
    let job = lab.submit(&format!("{TWO_NODES} {option}"), "srun inspected-rank");
    lab.wait_for_state(&job, "COMPLETED");
    let output = lab.wait_for_output(&job, "rank 7 runs with no Inspector");
    let told = "gpuvet: no NCCL timings, since this site has no NCCL Inspector.";
    assert_eq!(output.matches(told).count(), 1, "{output}");
    wait_until("the file system to go", || {
        let n1 = lab.node("n1");
        !n1.sh("ls /run").contains("gpuvet.timings")
    });
}

#[test]
fn a_jobs_files_keep_to_the_quota_and_go_even_with_no_epilog() {
    let lab = start(1);
    let n1 = lab.node("n1");
    lab.sh("rm /opt/gpuvet/sbin/gpuvet-epilog; echo kept >roots");
    let job = lab.start_job_with(
        "--gpus=1 --gpuvet-nccl-timings",
        "(cd $NCCL_INSPECTOR_DUMP_DIR
          ln -s /lab/work/roots link.log; ln -s /lab/work directory.log; mkfifo fifo.log
          mkdir -p $(printf d/%.0s {1..1500})
          fallocate --length 65M d/large
          yes | head --bytes 20M >flood.log)",
    );
    lab.wait_for_output(&job, "No space left on device");
    let directory = format!("/run/gpuvet.timings/{job}/.");
    assert_eq!(n1.sh(&format!("stat -c %U:%a {directory}")), "alice:700");
    wait_until("the flood to be read", || {
        n1.sh(&format!("stat -c %b {directory}/flood.log")) == "0"
    });

    lab.finish(&job);
    n1.wait_for_log("has ended without an epilog");
    wait_until_all_is_gone(&n1);
    assert_eq!(lab.sh("cat roots"), "kept");
}

#[test]
fn a_job_that_fills_its_quota_leaves_another_its_timings() {
    let lab = start(1);
    let full = lab.start_job_with(
        "--gpus=1 --gpuvet-nccl-timings",
        "(cd $NCCL_INSPECTOR_DUMP_DIR; mkdir d; head --bytes 200M /dev/zero >d/large)",
    );
    lab.wait_for_output(&full, "No space left on device");

    let options = "--gpus=2 --ntasks=2 --gpuvet-nccl-timings";
    let output = lab.as_user(&format!("srun {options} inspected-rank 2>&1"));
    assert!(output.contains(HEADING), "{output}");
}

#[test]
fn the_file_systems_go_when_gpuvet_is_removed() {
    let lab = start(1);
    lab.sh("rm /opt/gpuvet/libexec/gpuvet/gpuvet-watcher");
    wait_until("the file systems to go", || {
        !lab.node("n1").sh("ls /run").contains("gpuvet.timings")
    });
}

mod newer_slurm {
    use super::*;

    #[test]
    fn each_attempt_in_a_mount_namespace_gets_its_own_summary_when_it_is_ended() {
        let lab = Lab::start(&Spec {
            nodes: 2,
            config: CONFIG,
            hooks: Hooks::None,
            ..Spec::default()
        });
        lab.sh("cd /etc/slurm
                printf 'PrologFlags=Contain\\nJobContainerType=job_container/tmpfs\\n' >>slurm.conf
                printf 'AutoBasePath=true\\nBasePath=/run/containers\\n' >job_container.conf");
        lab.set_up();
        lab.install_inspector();
        for node in ["n1", "n2"].map(|name| lab.node(name)) {
            node.health_check();
            node.wait_for_spool();
        }

        let job = lab.start_job_with(
            &format!("{TWO_NODES} --gpuvet-nccl-timings --open-mode=append"),
            "srun inspected-rank --late $((6 - ${SLURM_RESTART_COUNT:-0} * 4))",
        );
        lab.sh(&format!("scontrol requeuehold {job}"));
        lab.wait_for_output(&job, "gpuvet: Rank 6 on n2 keeps");
        lab.comment(&job);
        lab.sh(&format!(
            "scontrol release {job}; scontrol update job={job} starttime=now"
        ));
        lab.wait_for_start(&job);
        lab.sh(&format!("scancel {job}"));
        lab.wait_for_output(&job, "gpuvet: Rank 2 on n1 keeps");
    }
}
