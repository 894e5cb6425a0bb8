//! The watcher as a unit, with systemd as PID 1.

use gpuvet_lab::vm::{Guest, Vm};
use gpuvet_lab::{Node, wait_for, wait_until};
use gpuvet_sim::Fault;

const UNIT_CGROUP: &str = "0::/system.slice/gpuvet-watcher.service";

/// A guest with no watcher and no health check, so that only a test's own hooks and systemd start
/// one.
fn start() -> Vm {
    let vm = Vm::start(&Guest {
        health_check_seconds: 0,
        ..Guest::default()
    });
    let n1 = vm.lab.node("n1");
    wait_for_watcher(&n1);
    n1.sh("systemctl stop gpuvet-watcher");
    wait_for_unit_to_go(&n1);
    vm
}

fn property(node: &Node, name: &str) -> String {
    node.sh(&format!(
        "systemctl show --value --property={name} gpuvet-watcher"
    ))
}

/// The process id of the only watcher, once it listens. It must be the unit's.
#[track_caller]
fn wait_for_watcher(node: &Node) -> u32 {
    let watcher = wait_for("a watcher", || {
        let watcher: u32 = node
            .sh("pgrep --exact gpuvet-watcher || true")
            .parse()
            .ok()?;
        node.syslog()
            .contains(&format!("gpuvet[{watcher}]: watching n1"))
            .then_some(watcher)
    });
    assert_eq!(node.sh(&format!("cat /proc/{watcher}/cgroup")), UNIT_CGROUP);
    watcher
}

#[track_caller]
fn wait_for_unit_to_go(node: &Node) {
    wait_until("the unit to go", || {
        property(node, "LoadState") == "not-found"
    });
}

#[track_caller]
fn wait_for_sampler(node: &Node) -> u32 {
    wait_for("the sampler", || {
        node.sh("pgrep --full '^/usr/.*gpuvet-sampler' || true")
            .parse()
            .ok()
    })
}

#[track_caller]
fn wait_for_end(node: &Node, process: u32) {
    wait_until("a process to end", || {
        node.sh(&format!("ps -o pid= {process} || true")).is_empty()
    });
}

/// How often the journal has this text, from any program.
fn logged(node: &Node, text: &str) -> usize {
    node.sh("journalctl --sync; journalctl --boot --output=cat")
        .matches(text)
        .count()
}

#[test]
fn the_watcher_is_one_unit_that_logs_each_line_once() {
    let vm = start();
    let lab = &vm.lab;
    let n1 = vm.lab.node("n1");
    n1.load([70; 4]);
    let jobs = [(); 2].map(|()| lab.submit("--gpus=1", "sleep 5"));
    for job in &jobs {
        lab.comment(job).assert_has("goodput=70.0% nodes=1/1");
    }
    let watcher = wait_for_watcher(&n1);

    n1.sh("systemctl restart slurmd");
    lab.configure("probe.timeout = '9s'");
    n1.health_check();
    let started = format!("gpuvet[{watcher}]: watching n1");
    wait_until("a restart in place", || {
        n1.syslog().matches(&started).count() == 2
    });

    n1.inject(Fault::OffBus, 1);
    n1.wait_for_log("drained n1: gpuvet: GPU1 Xid 79");
    assert_eq!(logged(&n1, "drained n1: gpuvet: GPU1 Xid 79"), 1);
    assert_eq!(logged(&n1, "systemd did not start"), 0);
    n1.sh("systemd-analyze verify --man=no \
         --recursive-errors=no /usr/lib/systemd/system/gpuvet-*.service");
}

#[test]
fn an_oom_kill_of_the_sampler_costs_neither_the_watcher_nor_the_jobs_goodput() {
    let vm = start();
    let lab = &vm.lab;
    let n1 = vm.lab.node("n1");
    n1.load([70; 4]);
    let job = lab.start_job("--gpus=1");
    let watcher = wait_for_watcher(&n1);
    let sampler = wait_for_sampler(&n1);
    // One that dies as soon as it starts is not replaced at once.
    let age = || {
        n1.sh(&format!("ps -o etimes= {sampler}"))
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    wait_until("the sampler to have worked for a while", || age() > 10);

    n1.sh(&format!(
        "echo 1000 >/proc/{sampler}/oom_score_adj; echo f >/proc/sysrq-trigger"
    ));
    n1.wait_for_log(&format!("Out of memory: Killed process {sampler}"));
    wait_for_end(&n1, sampler);
    wait_for_sampler(&n1);
    assert_eq!(wait_for_watcher(&n1), watcher);

    lab.finish(&job);
    let comment = lab.comment(&job);
    comment.assert_has("goodput=70.0% nodes=1/1");
    assert!(comment.number("seen") >= 90.0, "{comment:?}");
}

#[test]
fn a_watcher_that_dies_is_restarted_but_not_for_ever_nor_when_it_stops_on_purpose() {
    let vm = start();
    let n1 = vm.lab.node("n1");
    n1.health_check();
    let first = wait_for_watcher(&n1);
    n1.signal_watcher("KILL");
    wait_for_end(&n1, first);
    let second = wait_for_watcher(&n1);

    // With a directory in its socket's place, each new watcher fails at once.
    n1.sh(&format!(
        "kill -STOP {second}; rm /run/gpuvet/watcher.sock; mkdir /run/gpuvet/watcher.sock"
    ));
    n1.sh(&format!("kill -KILL {second}"));
    wait_for_unit_to_go(&n1);
    let failures = logged(&n1, "the watcher stops: cannot listen");
    assert!((1..=5).contains(&failures), "{failures} failures");
    n1.sh("rmdir /run/gpuvet/watcher.sock");
    n1.health_check();
    wait_for_watcher(&n1);

    let restarts = logged(&n1, "gpuvet-watcher.service: Scheduled restart");
    n1.sh("dpkg --remove gpuvet");
    n1.wait_for_log("has been removed; stopping");
    wait_for_unit_to_go(&n1);
    assert_eq!(
        logged(&n1, "gpuvet-watcher.service: Scheduled restart"),
        restarts
    );
}

#[test]
fn a_hook_starts_the_unit_that_a_stuck_child_has_kept() {
    let vm = start();
    let n1 = vm.lab.node("n1");
    vm.lab.start_job("--gpus=1");
    let first = wait_for_watcher(&n1);
    let sampler = wait_for_sampler(&n1);
    n1.sh(&format!(
        "kill -STOP {sampler}; systemctl stop gpuvet-watcher"
    ));
    assert_eq!(property(&n1, "LoadState"), "loaded");

    n1.health_check();
    assert_ne!(wait_for_watcher(&n1), first);
    assert_eq!(logged(&n1, "systemd did not start"), 0);
}

#[test]
fn a_busy_systemd_neither_holds_up_the_hook_nor_loses_the_watcher() {
    let vm = start();
    let lab = &vm.lab;
    let n1 = vm.lab.node("n1");
    // systemd answers nobody while a generator runs.
    lab.script(
        "generator",
        "touch /run/busy; while [ -e /run/busy ]; do sleep 0.5; done",
    );
    n1.sh(
        "install -D -t /etc/systemd/system-generators /lab/bin/generator; \
         systemctl daemon-reload &",
    );
    wait_until("systemd to be busy", || {
        lab.try_sh("test -e /run/busy").status.success()
    });

    // Within the default probe.timeout. Slurm then kills the hook's process group.
    n1.sh(
        "set -m; SLURMD_NODENAME=n1 timeout 10 gpuvet-healthcheck & wait $!; \
         kill -KILL -- -$! || true",
    );
    assert_eq!(n1.processes("gpuvet-watcher"), 0);
    n1.sh("rm /run/busy");
    wait_for_watcher(&n1);
}

#[test]
fn a_systemd_that_has_no_oom_policy_runs_the_watcher_too() {
    let vm = start();
    let lab = &vm.lab;
    let n1 = vm.lab.node("n1");
    // Before version 243, systemd-run refuses that property.
    lab.script(
        "old-systemd-run",
        r#"[[ $* != *OOMPolicy* ]] && exec /usr/local/bin/systemd-run "$@""#,
    );
    n1.sh(
        "mv /usr/bin/systemd-run /usr/local/bin; cp /lab/bin/old-systemd-run /usr/bin/systemd-run",
    );
    n1.health_check();
    wait_for_watcher(&n1);
    assert_eq!(property(&n1, "Restart"), "on-failure");
}
