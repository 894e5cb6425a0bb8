//! From a public site's own configuration, through `gpuvet setup` and `gpuvet doctor`, to the main
//! job.

use gpuvet_lab::manual::Page;
use gpuvet_lab::{Lab, Site, Spec, scenario, wait_until};
use gpuvet_sim::{Fault, Machine};

use crate::doctor::{assert_has, problems};
use crate::with_cuda;

const NO_GPU_ACCOUNTING: &str = "warn  gpu accounting";

/// `expected` are the checks that doctor still has something to say of.
fn works_after_setup(lab: &Lab, expected: &[&str]) {
    let n1 = lab.node("n1");
    assert!(lab.sh("gpuvet setup").starts_with("Nothing to do"));
    let report = n1.doctor();
    assert_eq!(problems(&report), expected, "{report}");
    assert_has(
        &report,
        &[
            "ok    messages",
            "ok    health check ran",
            "ok    gres.conf",
        ],
    );
    scenario::main_job(lab, &["n1", "n2"]);
    assert_has(&n1.doctor(), &["ok    job hooks ran"]);
}

/// Waits until a script of the site's own has run on n1, started by this program.
fn wait_for_own_script(lab: &Lab, script: &str, parent: &str) {
    let ran = || std::fs::read_to_string(lab.path("work/own-scripts")).unwrap_or_default();
    wait_until(script, || ran().contains(&format!("{script} n1 {parent}")));
}

fn slurmctld_has(lab: &Lab, key: &str) -> String {
    lab.sh(&format!("scontrol show config | sed -n 's/^{key} *= //p'"))
}

#[test]
fn deepops() {
    let lab = Lab::start(&Site::Deepops.spec());
    assert_has(
        &lab.node("n1").doctor(),
        &[
            "FAIL  job hooks",
            "FAIL  health check",
            "`gpuvet setup` keeps yours running",
        ],
    );
    assert_has(
        &lab.set_up(),
        &[
            "+name = \"nhc\"",
            "+interval = \"300s\"",
            "+node_states = [\"idle\"]",
        ],
    );
    wait_for_own_script(&lab, "nhc", "gpuvet-watcher");
    works_after_setup(&lab, &[]);
    assert_eq!(slurmctld_has(&lab, "PrologFlags"), "Alloc,Serial");
    for script in ["prolog", "epilog"] {
        wait_for_own_script(&lab, script, "");
    }
}

#[test]
fn parallelcluster() {
    let lab = Lab::start(&Site::Parallelcluster.spec());
    assert_has(
        &lab.set_up(),
        &[
            "+++ /opt/slurm/etc/slurm.conf",
            "AccountingStorageTRES=gres/gpu",
        ],
    );
    works_after_setup(&lab, &[NO_GPU_ACCOUNTING]);
}

#[test]
fn parallelcluster_without_slurmdbd_drains_all_the_same_and_finds_scontrol_for_a_reboot() {
    let extra_slurm_conf = "AccountingStorageType=accounting_storage/none\nHealthCheckInterval=2\n";
    let lab = Lab::start(&Spec {
        extra_slurm_conf,
        config: "policy.actions = ['reboot']",
        ..Site::Parallelcluster.spec()
    });
    let n1 = lab.node("n1");
    let needs = "AccountingStorageType=accounting_storage/slurmdbd";
    assert_has(&lab.set_up(), &["Drains will work", needs]);
    let report = n1.doctor();
    assert_eq!(problems(&report), ["warn  slurmdbd", NO_GPU_ACCOUNTING]);
    assert_has(&report, &[needs, "ok    slurm commands"]);
    lab.as_user("srun --nodes=2 --gpus-per-node=1 true");
    n1.inject(Fault::OffBus, 0);
    n1.wait_for_drain("gpuvet: GPU0 Xid 79");
    n1.reboot_when_asked(|_| ());
    n1.wait_for_release();
}

#[test]
fn slurm_gcp() {
    let lab = Lab::start(&Site::SlurmGcp.spec());
    let refusal = lab.node("n1").sh("gpuvet setup --apply 2>&1 || true");
    assert_has(
        &refusal,
        &[
            "is a configless node's copy",
            "run this on slurmctld's host",
        ],
    );
    assert_has(
        &lab.set_up(),
        &["A tool seems to write /etc/slurm/cloud.conf"],
    );
    works_after_setup(&lab, &[NO_GPU_ACCOUNTING]);
    assert_eq!(
        slurmctld_has(&lab, "SchedulerParameters"),
        "bf_continue,salloc_wait_nodes,ignore_prefer_validation,nohold_on_prolog_fail"
    );
}

#[test]
fn cyclecloud() {
    let lab = Lab::start(&Site::Cyclecloud.spec());
    lab.set_up();
    wait_for_own_script(&lab, "healthagent", "gpuvet-watcher");
    works_after_setup(&lab, &[]);
    assert_eq!(
        slurmctld_has(&lab, "SchedulerParameters"),
        "max_switch_wait=24:00:00,bf_continue,nohold_on_prolog_fail"
    );
}

#[test]
fn a_node_that_gpuvet_toml_did_not_reach_says_that_the_sites_check_has_stopped() {
    let extra_slurm_conf = "HealthCheckProgram=/lab/site/nhc\nHealthCheckInterval=2\n";
    let lab = Lab::start(&Spec {
        extra_slurm_conf,
        ..Site::SlurmGcp.spec()
    });
    let n1 = lab.node("n1");
    n1.sh("mount -t tmpfs own /etc/gpuvet");
    assert_has(
        &lab.set_up(),
        &[
            "Copy /etc/gpuvet/gpuvet.toml to every compute node",
            "Configless Slurm does not send it",
        ],
    );
    n1.wait_for_comment("gpuvet: site check stopped since gpuvet.toml here lacks nhc");
    assert_has(&n1.doctor(), &["FAIL  site checks", "copy gpuvet.toml"]);
    assert_eq!(lab.node("n2").comment(), "");

    n1.sh("umount /etc/gpuvet");
    wait_for_own_script(&lab, "nhc", "gpuvet-watcher");
    n1.wait_for_comment("");

    lab.sh("echo 'mode = \"observe\"' >>/etc/gpuvet/gpuvet.toml");
    n1.wait_for_comment("gpuvet: config wrong at /etc/gpuvet/gpuvet.toml:");
    lab.sh("sed -i -e '$d' -e '1i mode = \"observe\"' /etc/gpuvet/gpuvet.toml");
    n1.wait_for_comment("");
}

#[test]
fn a_node_that_boots_takes_no_job_until_the_sites_check_has_run() {
    let lab = Lab::start(&Spec {
        extra_slurm_conf: "HealthCheckProgram=/lab/bin/own\n",
        ..Site::Deepops.spec()
    });
    lab.script(
        "own",
        "[ ! -e /lab/work/broken ] || { sleep 3; \
         scontrol update node=$SLURMD_NODENAME state=drain reason=own; }",
    );
    lab.set_up();
    let n1 = lab.node("n1");
    n1.halt();
    lab.sh("touch broken; sleep 1");
    n1.boot();
    lab.sh("cluster registered n1");
    assert_eq!(n1.drained().as_deref(), Some("own"));
}

/// The test does to Slurm what Soperator's controller does.
#[test]
fn an_operator_acts_on_the_manuals_tags_and_returns_no_node_untested() {
    const REBOOT: &str = "[compute_maintenance] node reboot process";
    let pages = Page::all();
    let mut recipes = pages.iter().flat_map(|page| page.blocks("toml"));
    let recipe = recipes.find(|toml| toml.contains(REBOOT)).unwrap();
    let config = format!("diag.quick = '1s'\n{recipe}");
    let lab = Lab::start(&Spec {
        extra_slurm_conf: "HealthCheckInterval=2\nReturnToService=2\n",
        ..with_cuda(2, config.leak())
    });
    let (n1, n2) = (lab.node("n1"), lab.node("n2"));
    let anothers = "[node_problem] gpuvet: GPU0 is slow; next: none";
    n2.update(&format!("state=drain reason='{anothers}'"));

    // This drain is within the budget, so its tag comes once it has been counted again.
    n1.inject(Fault::GspTimeout, 2);
    n1.wait_for_drain(&format!("{REBOOT} via gpuvet: GPU2 Xid 119"));
    let fleet = lab.sh("gpuvet fleet");
    assert_has(&fleet, &["GPU2 Xid 119"]);
    assert!(!fleet.contains("via gpuvet"), "{fleet}");

    let repair = |reason: &str, while_off: &dyn Fn(&mut Machine)| {
        n1.update(&format!("state=drain reason='{reason}'"));
        n1.reboot(while_off);
        lab.sh("cluster registered n1");
        n1.health_check();
        let logged_before = n1.syslog().len();
        n1.update("state=undrain");

        let log = || n1.syslog().split_off(logged_before);
        wait_until("gpuvet to release n1", || log().contains("undrained n1"));
        let log = log();
        assert_has(
            &log,
            &["drained n1: gpuvet: GPU2", "yet to pass a load test"],
        );
        assert!(!log.contains("via gpuvet"), "{log}");
    };
    repair(REBOOT, &|_| ());

    n1.inject(Fault::GspTimeout, 2);
    let raised = n1.wait_for_drain("[node_problem] via gpuvet: GPU2 Xid 119");
    assert_has(&raised, &["again after a reboot", "; next: service"]);
    wait_until("Slurm to have a copy of the drain", || {
        let node = lab.sh("scontrol show node n1");
        node.contains(r#"{"reason":"[node_problem] via gpuvet"#)
    });
    repair(
        "[compute_maintenance] node replacement process",
        &|machine| {
            lab.sh("rm -r /lab/nodes/n1/state");
            *machine = Machine::h100("another", 4);
        },
    );
    n2.health_check();
    assert_eq!(n2.drained().as_deref(), Some(anothers));
}

mod newer_slurm {
    use super::*;

    #[test]
    fn soperator() {
        let lab = Lab::start(&Site::Soperator.spec());
        assert_has(
            &lab.set_up(),
            &["Install it under /mnt/jail/opt/gpuvet too"],
        );
        assert_has(
            &lab.node("n1").doctor(),
            &["FAIL  jail", "install gpuvet in the jail too"],
        );
        lab.sh("cp -r /opt/gpuvet/. /lab/jail");
        works_after_setup(&lab, &[]);
        assert_eq!(slurmctld_has(&lab, "PrologFlags"), "Alloc,Contain");
    }

    #[test]
    fn slinky() {
        let lab = Lab::start(&Site::Slinky.spec());
        lab.set_up();
        works_after_setup(&lab, &[]);
        let n1 = lab.node("n1");
        n1.change(|machine| machine.gpus.truncate(3));
        n1.health_check();
        n1.wait_for_drain("gpuvet: 3 of 4 GPUs");
        // Only slurmctld knows these nodes' addresses.
        let from_afar = lab.node("n2").sh("gpuvet why 'n[1-2]'");
        assert_has(
            &from_afar,
            &["3 of 4 GPUs (failed", "No check finds anything"],
        );
    }

    #[test]
    fn a_fault_of_this_boot_is_found_again_after_a_pods_restart() {
        let lab = Lab::start(&Spec {
            extra_slurm_conf: "HealthCheckInterval=2\n",
            ..Site::Slinky.spec()
        });
        lab.set_up();
        let n1 = lab.node("n1");
        n1.inject(Fault::GspTimeout, 2);
        n1.wait_for_drain("gpuvet: GPU2 Xid 119");
        // With a volume for the state, with none, and with none on a read-only root.
        for state in [
            "true",
            "rm -r /lab/nodes/n1/state",
            "rm -r /lab/nodes/n1/state/*; touch /lab/nodes/n1/read-only",
        ] {
            n1.update("state=down reason='Pod is terminating'");
            n1.halt();
            // The machine under the pod goes on, with its boot and its log.
            lab.sh(&format!(
                "{state}; rm /run/n1.pid; sleep 1; cluster boot n1; cluster registered n1"
            ));
            n1.update("state=resume");
            n1.wait_for_drain("gpuvet: GPU2 Xid 119");
        }
        n1.wait_until_slurmctld_has_saved_the_drain();
        n1.update("state=drain reason='ticket 42'");
        lab.sh("cluster restart");
        n1.update("state=resume");
        n1.health_check();
        assert_eq!(n1.drained(), None, "a person's resume holds");
    }
}
