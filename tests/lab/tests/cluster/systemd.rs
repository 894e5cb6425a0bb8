//! A node with systemd, as most are. It needs a cgroup of the machine's, so only `make test-install` runs it.

use gpuvet_lab::{Lab, wait_for};
use gpuvet_sim::Fault;

use crate::without_health_check;

#[test]
#[ignore = "needs cgroup v2, and the root of Slurm 24.11"]
fn the_watcher_is_a_unit_that_logs_to_the_journal() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    let _systemd = n1.start_systemd();
    let main_pid = || n1.sh("systemctl show --value --property=MainPID gpuvet-watcher");
    let journal = |text: &str, count: usize| {
        wait_for(text, || (n1.sh("journalctl --identifier=gpuvet").matches(text).count() == count).then_some(()));
    };
    n1.load([70; 4]);
    let jobs = [(); 4].map(|()| lab.submit("--gpus=1", "sleep 3"));
    jobs.iter().for_each(|job| lab.comment(job).assert_has("goodput=70.0% nodes=1/1"));
    let first = main_pid();
    assert_eq!(n1.sh("pgrep gpuvet-watcher"), first);

    lab.configure("probe.timeout = '9s'");
    n1.health_check();
    journal("watching n1", 2);
    assert_eq!(main_pid(), first, "it restarts in place");

    n1.sh("systemctl kill --signal=KILL gpuvet-watcher");
    wait_for("the unit to go", || (!n1.path("run/systemd/transient/gpuvet-watcher.service").exists()).then_some(()));
    n1.health_check();
    journal("watching n1", 3);

    // A child that is stuck in the driver keeps the unit there.
    let job = lab.start_job("--gpus=1");
    let sampler = wait_for("the sampler", || n1.sh("pgrep -f '^/opt/.*nvml sample' || true").parse::<u32>().ok());
    n1.sh(&format!("kill -STOP {sampler}; kill -KILL {}", main_pid()));
    wait_for("the unit to stop", || (main_pid() == "0").then_some(()));
    n1.health_check();
    journal("watching n1", 4);
    n1.sh(&format!("kill -KILL {sampler}"));
    lab.finish(&job);
    n1.inject(Fault::OffBus, 3);
    journal("drained n1: gpuvet: GPU3 Xid 79", 1);
    assert_eq!(n1.sh("pgrep gpuvet-watcher"), main_pid());
    assert!(!n1.sh("journalctl --identifier=gpuvet").contains("systemd did not start"));

    n1.sh("systemd-analyze verify --man=no --recursive-errors=no /opt/gpuvet/lib/systemd/system/*.service");
}
