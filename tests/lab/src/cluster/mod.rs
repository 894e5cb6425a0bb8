//! Starts a cluster, and runs commands in it.

mod files;
mod hub;
mod jobs;
mod ranks;

use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::{fs, thread};

use tempfile::TempDir;

use crate::sandbox::{self, Sandbox, jitter, trimmed};
use crate::vm::Agent;
use crate::wait::{PATIENCE, wait_until};
use crate::{Build, Node, Spec};

pub use ranks::{PlacedRank, RankedJob};

const PATH: &str =
    "/lab/bin:/opt/gpuvet/bin:/opt/slurm/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A running cluster, with a head node and the compute nodes `n1`, `n2` and so on.
///
/// It lives until this is dropped, or this process dies. If a test fails, the drop prints the
/// state of the nodes and jobs, and the end of each log.
pub struct Lab {
    /// The Slurm and the gpuvet that it runs.
    pub build: Build,
    sandbox: Sandbox,
    /// The lines that every `gpuvet.toml` of this cluster needs for its hub.
    hub_config: &'static str,
    /// In a virtual machine, what runs the scripts.
    pub(crate) agent: Option<Agent>,
}

impl Lab {
    /// Starts a cluster, and waits until its nodes can take jobs.
    pub fn start(spec: &Spec) -> Self {
        Self::start_from(spec, Build::find())
    }

    /// The same, with another Slurm or gpuvet than the one that `make` has chosen.
    pub fn start_from(spec: &Spec, build: Build) -> Self {
        let directory = sandbox::directory();
        files::lay_out(spec, &build, directory.path()).expect("the lab's files");

        let mut lab = Self {
            sandbox: Sandbox::start(directory, PATH, &build.root, &[]),
            build,
            hub_config: spec.hub_config(),
            agent: None,
        };

        lab.sandbox.wait_until_ready();
        lab.wait_for_nodes(spec.nodes);
        if spec.hub {
            lab.start_hub();
        }
        lab
    }

    /// The lab in a virtual machine, whose QEMU runs under `unshare`.
    pub(crate) fn in_guest(build: Build, unshare: Child, directory: TempDir, agent: Agent) -> Self {
        Self {
            build,
            sandbox: Sandbox::around(unshare, directory, PATH),
            hub_config: "",
            agent: Some(agent),
        }
    }

    fn wait_for_nodes(&self, count: usize) {
        let nodes = format!("n[1-{count}]");
        wait_until("the nodes to be idle", || {
            let states = self.sh(&format!(
                "sinfo --noheader --nodes={nodes} --format='%D %t'"
            ));
            states == format!("{count} idle")
        });
        // Answering a health check makes a node idle, but Slurm gives jobs no GPU devices there
        // until it has registered.
        wait_until("the nodes to register", || {
            let shown = self.sh(&format!("scontrol show nodes {nodes}"));
            !shown.contains("SlurmdStartTime=None")
        });
    }

    /// Where gpuvet's programs are, as the nodes see it.
    pub(crate) fn prefix(&self) -> &'static str {
        if self.agent.is_some() {
            "/usr"
        } else {
            "/opt/gpuvet"
        }
    }

    /// The path from outside of what the cluster sees as `/lab/NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(name)
    }

    /// One of the compute nodes, such as `n1`.
    pub fn node(&self, name: &'static str) -> Node<'_> {
        Node::new(self, name)
    }

    fn namespaces(&self) -> &Sandbox {
        assert!(
            self.agent.is_none(),
            "a guest's files and processes are reached only by a script"
        );
        &self.sandbox
    }

    /// The path from outside of what the head node sees as `/NAME`.
    pub fn inside(&self, name: &str) -> PathBuf {
        self.namespaces().inside(name)
    }

    /// Installs a bash script as `/lab/bin/NAME`, such as a stand-in for a vendor's tool.
    pub fn script(&self, name: &str, body: &str) {
        fs::write(self.path("work/script"), format!("#!/bin/bash\n{body}\n")).expect("a script");
        self.sh(&format!("install script /lab/bin/{name}"));
    }

    /// A program to run as root on the head node, in `/lab/work`.
    pub fn command(&self, program: &str) -> Command {
        self.namespaces().command(program)
    }

    /// Runs a script with `bash -eu` as root on the head node, in `/lab/work`. It may fail.
    pub fn try_sh(&self, script: &str) -> Output {
        jitter();
        if let Some(agent) = &self.agent {
            return agent.run(script, PATIENCE);
        }

        self.sandbox.run(script)
    }

    /// The same for a script that must succeed. Returns its output, without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sandbox::succeeded(script, &self.try_sh(script))
    }

    /// Runs the command of a systemd unit in the background. `unit` is the text of its file.
    pub fn start_service(&self, unit: &str) {
        let command = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart="))
            .expect("ExecStart")
            .replace("/usr/local", "/opt/gpuvet");
        self.sh(&format!("setsid {command} >>/lab/log/services.log 2>&1 &"));
    }

    /// Installs gpuvet as the manual says, and returns what `gpuvet setup` printed.
    #[track_caller]
    pub fn set_up(&self) -> String {
        let printed = self.sh("gpuvet setup --apply");
        self.sh("cluster restart");
        printed
    }

    /// Runs SQL on slurmdbd's own database, and returns the rows with tabs between their columns.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let output = self
            .command("mariadb")
            .args(["--no-defaults", "--skip-ssl", "--socket=/run/mariadb.sock"])
            .args(["-BN", "slurm_acct_db", "-e", statement])
            .output()
            .expect("mariadb");
        assert!(output.status.success(), "{output:?}");
        trimmed(&output.stdout)
    }

    /// A file of `/lab/log`, such as `slurmctld.log`. It is empty until it exists.
    pub fn log(&self, name: &str) -> String {
        self.sandbox.log(name)
    }

    /// Replaces `gpuvet.toml` on all nodes in one step, and keeps the lines for the hub.
    pub fn configure(&self, config: &str) {
        let draft = self.path("etc/gpuvet/draft");
        fs::write(&draft, format!("{}{config}", self.hub_config)).expect("a draft");
        fs::rename(draft, self.path("etc/gpuvet/gpuvet.toml")).expect("the config");
    }

    /// This runs during a panic, so nothing in it may require success.
    fn explain_failure(&self) {
        let state = self.try_sh(
            "exec 2>&1
             timeout 5 sinfo -N -o '%N %T %E'
             timeout 5 sacct -XDP -o jobid,state,start,end,nodelist,systemcomment",
        );
        eprintln!("{}", String::from_utf8_lossy(&state.stdout));
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.explain_failure();
        }
    }
}
