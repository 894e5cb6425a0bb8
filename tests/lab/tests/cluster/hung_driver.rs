//! NVML that does not answer holds up nothing, and in the end drains the node.

use gpuvet_lab::{Lab, Spec, wait_until};
use gpuvet_sim::Fault;

#[test]
fn hooks_return_probes_do_not_pile_up_and_lasting_silence_drains() {
    let lab = Lab::start(&Spec {
        config: "probe = { timeout = '2s', silent_after = '1h' }",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    n1.health_check();
    n1.inject(Fault::DriverHang, 0);
    let jobs = [(); 4].map(|()| lab.submit("--gpus=1", "sleep 1"));
    for job in &jobs {
        lab.comment(job).assert_has("goodput=unknown seen=0%");
        assert_eq!(lab.sacct(job, "state"), ["COMPLETED"]);
    }
    assert_eq!(n1.processes("gpuvet-nvml probe"), 1);
    assert!(n1.processes("gpuvet-sampler") <= 1);
    assert_eq!(n1.drained(), None);
    assert!(!n1.syslog().contains("did not finish"));

    lab.configure("probe = { timeout = '2s', silent_after = '3s' }");
    n1.wait_for_drain("gpuvet: driver hung with no answer for ");
    assert!(n1.processes("gpuvet-nvml probe") <= 1);
    n1.inject(Fault::Reset, 0);
    n1.wait_for_release();
    wait_until("the sampler to go", || n1.processes("gpuvet-sampler") == 0);
}

#[test]
fn a_driver_that_is_only_slow_is_judged_by_the_watcher() {
    let lab = Lab::start(&Spec {
        config: "probe = { timeout = '1s', silent_after = '40s' }",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    n1.change(|machine| machine.latency_us = 20_000);
    n1.wait_for_log("driver not known: slow to answer");
    n1.inject(Fault::LinkDown, 0);
    n1.wait_for_drain("gpuvet: GPU0 NVLink");
}

#[test]
fn jobs_are_kept_from_it_long_before_a_reboot_is_due() {
    let lab = Lab::start(&Spec {
        config: "probe = { timeout = '2s', silent_after = '40s', at_least_every = '2s' }",
        ..crate::without_health_check()
    });
    let n1 = lab.node("n1");
    n1.health_check();
    n1.inject(Fault::DriverHang, 0);
    let reason = n1.wait_for_drain("gpuvet: driver hung with no answer for ");
    assert!(reason.ends_with("next: none"), "{reason}");
}
