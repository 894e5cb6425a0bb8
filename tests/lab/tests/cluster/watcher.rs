//! The watcher acts between hooks.

use gpuvet_lab::{Lab, Spec, wait_for, wait_until};
use gpuvet_sim::Fault;

use crate::without_health_check;

#[test]
fn a_fatal_xid_drains_the_node_and_leaves_the_job_running() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    let job = lab.start_job("--gpus=4");
    // As on real hardware, where the fault often takes NVML with it.
    n1.inject(Fault::DriverHang, 0);
    n1.inject(Fault::OffBus, 3);
    let uuid = n1.hardware.machine().unwrap().gpus[3].uuid.clone();
    let reason = format!(
        "gpuvet: GPU3 Xid 79 fell off the bus; next: reboot [{} 0000:4e:00]",
        &uuid[..12]
    );
    assert_eq!(n1.wait_for_drain("gpuvet: "), reason);
    assert_eq!(lab.sh("squeue --noheader --format=%T"), "RUNNING");

    n1.inject(Fault::Reset, 0);
    lab.finish(&job);
    lab.comment(&job).assert_has("fault=xid79@n1:GPU3");
    assert_eq!(lab.sacct(&job, "state"), ["COMPLETED"]);
}

#[test]
fn it_goes_on_checking_when_slurm_does_not() {
    let lab = Lab::start(&Spec {
        config: "probe.at_least_every = '1s'",
        ..without_health_check()
    });
    let n1 = lab.node("n1");
    n1.health_check();
    n1.inject(Fault::LinkDown, 0);
    n1.wait_for_drain("gpuvet: GPU0 NVLink");
    n1.inject(Fault::Reset, 0);
    n1.wait_for_release();
}

#[test]
fn it_is_replaced_when_dead_or_outdated_and_misses_nothing_meanwhile() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    n1.health_check();
    n1.wait_for_watcher_starts(1);
    n1.load([80; 4]);
    let job = lab.start_job("--gpus=1");

    lab.sh("cd /opt/gpuvet/libexec/gpuvet; cp gpuvet-watcher new; mv new gpuvet-watcher");
    n1.health_check();
    n1.wait_for_watcher_starts(2);

    n1.sh("pkill -KILL -f ^/opt/gpuvet/libexec/gpuvet/gpuvet-watcher");
    wait_until("the watcher and its sampler to go", || {
        n1.processes("libexec") == 0
    });
    n1.inject(Fault::GspTimeout, 1);
    n1.health_check();
    assert!(n1.drained().unwrap().starts_with("gpuvet: GPU1 Xid 119"));
    n1.wait_for_watcher_starts(3);
    assert_eq!(n1.processes("gpuvet-watcher"), 1);

    lab.finish(&job);
    lab.comment(&job).assert_has("goodput=80.0% nodes=1/1");
}

#[test]
fn in_the_middle_of_an_upgrade_it_waits_for_its_own_gpuvet() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    n1.health_check();
    n1.wait_for_watcher_starts(1);

    lab.sh("cd /opt/gpuvet/bin; mv gpuvet new; cp /usr/bin/false gpuvet
            cd ../libexec/gpuvet; cp gpuvet-watcher new; mv new gpuvet-watcher");
    n1.health_check();
    n1.wait_for_log("the watcher cannot start yet: cannot run /opt/gpuvet/bin/gpuvet");
    lab.sh("cd /opt/gpuvet/bin; mv new gpuvet");
    n1.wait_for_watcher_starts(2);
}

#[test]
fn a_restart_leaves_no_zombie() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    lab.script(
        "ipmitool",
        "echo $$ >/lab/work/asked; until [ -e /lab/work/answer ]; do sleep 0.1; done",
    );
    lab.configure("tools = { every = '200ms', ipmitool = '/lab/bin/ipmitool' }");
    n1.health_check();
    let tool = wait_for("ipmitool", || {
        lab.sh("cat asked 2>/dev/null || true").parse::<u32>().ok()
    });

    lab.configure("tools.every = '1h'");
    n1.health_check();
    n1.wait_for_watcher_starts(2);
    lab.sh("touch answer");
    wait_until("ipmitool to be reaped", || {
        !n1.path(&format!("proc/{tool}")).exists()
    });
}

#[test]
fn nvml_is_held_open_only_while_gpu_jobs_run() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    let samplers = |count| wait_until("the sampler", || n1.processes("gpuvet-sampler") == count);
    let cpu_job = lab.start_job("");
    let gpu_job = lab.start_job("--gpus=1");
    samplers(1);
    lab.finish(&gpu_job);
    samplers(0);
    lab.finish(&cpu_job);
}
