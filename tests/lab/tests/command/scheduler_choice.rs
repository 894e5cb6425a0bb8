//! Which scheduler a command takes on a host that has a way to Kubernetes.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use gpuvet_lab::Standalone;
use gpuvet_sim::{DriverState, Machine};

const WITHOUT_CLUSTER: &str = "echo 'scontrol: error: fetch_config: DNS SRV lookup failed' >&2";

/// A host whose only `scontrol` is this script. `None` where this machine has a Slurm of its own.
fn host(scontrol: &str, machine: &Machine) -> Option<Standalone> {
    let node = Standalone::new(machine);
    node.script("scontrol", &format!("{scontrol}; exit 1"));
    set_path(&node, "tools", "slurm_commands", &node.path(""));
    let has_own = Path::new("/etc/slurm/slurm.conf").exists();
    (!has_own).then_some(node)
}

fn set_path(node: &Standalone, table: &str, key: &str, path: &Path) {
    let config = fs::read_to_string(node.path("gpuvet.toml")).unwrap();
    let heading = format!("[{table}]\n");
    let with_key = format!("{heading}{key} = {path:?}\n");
    node.write("gpuvet.toml", config.replace(&heading, &with_key));
}

/// The kubeconfig names no server.
fn gpuvet(node: &Standalone) -> Command {
    let mut command = node.command("bin/gpuvet");
    command
        .env_remove("SLURM_CONF")
        .env_remove("SLURMD_NODENAME");
    command.env("KUBECONFIG", "/dev/null");
    command
}

fn takes_slurm(gpuvet: &mut Command) -> bool {
    let Output { stderr, .. } = gpuvet.args(["fleet", "-l", "a=b"]).output().unwrap();
    String::from_utf8_lossy(&stderr).contains("--selector is for Kubernetes")
}

#[test]
fn any_sign_of_slurm_comes_before_a_kubeconfig() {
    let Some(node) = host(WITHOUT_CLUSTER, &Machine::default()) else {
        return;
    };
    assert!(!takes_slurm(&mut gpuvet(&node)));
    assert!(takes_slurm(gpuvet(&node).env("SLURM_JOB_ID", "7")));

    node.script("scontrol", "echo 'Slurmctld(primary) at c is DOWN'; exit 1");
    assert!(takes_slurm(&mut gpuvet(&node)));
    assert!(!takes_slurm(gpuvet(&node).arg("--scheduler=kubernetes")));

    node.script("scontrol", WITHOUT_CLUSTER);
    set_path(&node, "paths", "slurm_conf", &node.path("slurm.conf"));
    assert!(takes_slurm(&mut gpuvet(&node)));
}

#[test]
fn a_host_with_no_agent_needs_its_driver_whatever_kubeconfig_it_has() {
    let machine = Machine {
        driver: DriverState::NotLoaded,
        ..Machine::default()
    };
    let Some(node) = host(WITHOUT_CLUSTER, &machine) else {
        return;
    };
    node.write("sys/bus/pci/devices/0000:4e:00.0/vendor", "0x10de");
    node.write("sys/bus/pci/devices/0000:4e:00.0/class", "0x030200");
    let output = gpuvet(&node).arg("check").output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
}
