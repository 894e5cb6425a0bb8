//! gpuvet as installed, on a real Slurm. Those in a module `newer_slurm` need a release after
//! 22.05.

#![allow(clippy::unwrap_used)]

// Tests start in the order of their names, and the longest should not be last.
#[path = "soak/mod.rs"]
mod a_soak;
mod admins;
mod budget;
mod capacity;
mod checkpoints;
mod checks;
mod clock;
mod crashes;
mod docs;
mod doctor;
mod drills;
mod driver;
mod evidence;
mod expedite;
mod fabric;
mod fleet;
mod give_back;
mod goodput;
mod goodput_delivery;
mod goodput_job_kinds;
mod goodput_partial_gpus;
mod goodput_suspension;
mod host;
mod hub;
mod hub_away;
mod hung_driver;
mod hung_rank;
mod idle_tests;
mod installation;
mod job_list;
mod job_report;
mod kernel_log;
mod late_rows;
mod leftovers;
mod live_view;
mod marks;
mod metrics;
mod notifications;
mod observe_mode;
mod overrides;
mod own_trouble;
mod packages;
mod pause;
mod power_saving;
mod preflight;
mod privileges;
mod prolog;
mod recipes;
mod recovery;
mod release_upgrade;
mod repairs;
mod return_gate;
mod running_jobs;
mod silences;
mod site_checks;
mod sites;
mod slurm_settings;
mod slurm_upgrade;
mod snapshots;
mod stalls;
mod timings;
mod watcher;
mod why;

use gpuvet_lab::{Lab, Spec};
use gpuvet_sim::Machine;

/// With no health check, whatever happens is the work of the job hooks or the watcher.
fn without_health_check() -> Spec {
    Spec {
        health_check_seconds: 0,
        ..Spec::default()
    }
}

fn nodes(nodes: usize) -> Spec {
    Spec {
        nodes,
        ..Spec::default()
    }
}

/// Load tests can run on these nodes.
fn with_cuda(nodes: usize, config: &'static str) -> Spec {
    Spec {
        nodes,
        machine: |name| Machine {
            cuda: true,
            ..Machine::h100(name, 4)
        },
        config,
        ..Spec::default()
    }
}

/// Not by srun's exit code, which in 22.05 is sometimes 0 for a step that never began.
fn assert_a_gpu_job_is_refused(lab: &Lab) {
    let output = lab.try_sh("srun --gpus=1 touch ran");
    assert!(!lab.path("work/ran").exists(), "{output:?}");
    lab.node("n1").wait_for_log("refusing job");
}
