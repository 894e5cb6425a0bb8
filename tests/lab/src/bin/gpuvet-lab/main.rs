//! The lab, for people. Run it through `make demo`, `make lab` or `make bench`.

mod bench;
mod demo;
mod demo_kube;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use gpuvet_lab::history::History;
use gpuvet_lab::{Lab, Site, Spec, kube};
use gpuvet_model::config::Config;
use gpuvet_sim::Machine;

#[derive(Parser)]
enum Arguments {
    /// Run a few jobs, break a GPU, and show what Slurm says
    Demo,
    /// Open a shell in the cluster
    Shell {
        /// A public site's configuration, with no gpuvet in it yet
        site: Option<Site>,
    },
    /// Run a few pods, break a GPU, and show what Kubernetes says
    DemoKube,
    /// Open a shell in a Kubernetes cluster
    ShellKube,
    /// Write a hub's archive with a made-up month of 24 nodes
    History {
        /// For paths.state
        state: PathBuf,
    },
    /// Compare gpuvet's speed with a baseline
    Bench {
        /// GCM's health_checks program
        gcm: PathBuf,
        /// Only these parts
        only: Vec<String>,
    },
}

const HELP: &str = include_str!("help.txt");
const SITE_HELP: &str = include_str!("site-help.txt");
const KUBE_HELP: &str = include_str!("kube-help.txt");

fn start_site(site: Site) -> Lab {
    let lab = Lab::start(&site.spec());
    println!(
        "A real Slurm {} is running as at {}: 2 nodes, each with 4 SIMULATED GPUs.",
        lab.build.release,
        site.name()
    );
    if site == Site::Soperator {
        println!("Steps run in a jail. To install gpuvet there: cp -r /opt/gpuvet/. /lab/jail");
    }
    lab
}

fn start(health_check_seconds: u32) -> Lab {
    let lab = Lab::start(&Spec {
        nodes: 3,
        machine: training_node,
        health_check_seconds,
        hub: true,
        ..Spec::default()
    });
    println!(
        "A real Slurm {} cluster is running in its own namespaces: \
         3 nodes, each with 4 SIMULATED GPUs.",
        lab.build.release
    );
    lab
}

fn start_kubernetes(config: &str) -> kube::Cluster {
    let cluster = kube::Cluster::start(kube::Spec {
        nodes: 2,
        kubelets: 2,
        config: config.into(),
        machine: training_node,
        ..kube::Spec::default()
    });
    println!(
        "A real Kubernetes cluster is running in its own namespaces: \
         2 nodes, each with 4 SIMULATED GPUs."
    );
    cluster
}

/// Four H100s that can run load tests, and whose memory is as full as in training.
fn training_node(name: &str) -> Machine {
    let mut machine = Machine::h100(name, 4);
    machine.cuda = true;
    for gpu in &mut machine.gpus {
        gpu.memory_used_mib = Some(61_000);
    }
    machine
}

fn write_history(state: PathBuf) -> Result<()> {
    let mut config = Config::default();
    config.paths.state = state;
    let history = History {
        nodes: 24,
        days: 30,
        end: gpuvet_os::clock::wall(),
        job_names: &["pretrain", "finetune", "eval"],
    };
    history.write(&config)
}

fn open_shell(mut bash: Command, help: &str) -> Result<()> {
    println!("{help}");
    bash.arg("--norc").env("PS1", "lab# ");
    if let Some(terminal) = env::var_os("TERM") {
        bash.env("TERM", terminal);
    }
    bash.status()?;
    Ok(())
}

fn main() -> Result<()> {
    match Arguments::parse() {
        Arguments::Demo => demo::run(&start(60)),
        Arguments::Shell { site: None } => open_shell(start(5).command("bash"), HELP)?,
        Arguments::Shell { site: Some(site) } => {
            open_shell(start_site(site).command("bash"), SITE_HELP)?
        }
        Arguments::DemoKube => demo_kube::run(&start_kubernetes(demo_kube::CONFIG)),
        Arguments::ShellKube => {
            let cluster = start_kubernetes("");
            let mut bash = cluster.command("bash");
            bash.env("KUBECONFIG", "/lab/admin.kubeconfig");
            open_shell(bash, KUBE_HELP)?
        }
        Arguments::History { state } => write_history(state)?,
        Arguments::Bench { gcm, only } => bench::run(&gcm, &only)?,
    }
    Ok(())
}
