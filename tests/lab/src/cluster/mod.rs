//! Starts a cluster, and runs commands in it.

mod files;
mod hub;
mod jobs;
mod ranks;

pub(crate) use files::copy_programs;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::vm::Agent;
use crate::wait::{PATIENCE, wait_until};
use crate::{Build, Node, Spec};

pub use ranks::{PlacedRank, RankedJob};

const PATH: &str =
    "/lab/bin:/opt/gpuvet/bin:/opt/slurm/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NAMESPACES: [&str; 5] = ["--pid", "--mount", "--uts", "--net", "--ipc"];
/// Of each log, when a test has failed.
const LINES_SHOWN: usize = 20;

/// A running cluster, with a head node and the compute nodes `n1`, `n2` and so on.
///
/// It lives until this is dropped, or this process dies. If a test fails, the drop prints the
/// state of the nodes and jobs, and the end of each log.
pub struct Lab {
    /// The Slurm and the gpuvet that it runs.
    pub build: Build,
    /// The parent of all its processes. Closing its input ends them.
    unshare: Child,
    directory: TempDir,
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
        let directory = tempfile::Builder::new()
            .prefix("gpuvet-lab-")
            .tempdir()
            .expect("a temporary directory");
        files::lay_out(spec, &build, directory.path()).expect("the lab's files");

        let unshare = Command::new("unshare")
            .args(NAMESPACES)
            .args(["--fork", "--kill-child"])
            .arg(directory.path().join("bin/cluster"))
            .arg("init")
            .args([&build.root, directory.path()])
            .env_clear()
            .env("PATH", PATH)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare");
        let mut lab = Self {
            build,
            unshare,
            directory,
            hub_config: spec.hub_config(),
            agent: None,
        };

        lab.wait_for_daemons();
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
            unshare,
            directory,
            hub_config: "",
            agent: Some(agent),
        }
    }

    fn wait_for_daemons(&mut self) {
        let output = self.unshare.stdout.take().expect("a pipe");
        let mut line = String::new();
        BufReader::new(output)
            .read_line(&mut line)
            .expect("the lab's output");
        assert_eq!(
            line, "ready\n",
            "the lab did not start; it needs root, with the right to make namespaces"
        );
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
        self.directory.path().join(name)
    }

    /// One of the compute nodes, such as `n1`.
    pub fn node(&self, name: &'static str) -> Node<'_> {
        Node::new(self, name)
    }

    /// The id from outside of the process that is PID 1 in the lab.
    fn first_process(&self) -> String {
        assert!(
            self.agent.is_none(),
            "a guest's files and processes are reached only by a script"
        );
        let path = format!("/proc/{0}/task/{0}/children", self.unshare.id());
        let children = fs::read_to_string(path).expect("the lab's first process");
        children.trim().into()
    }

    /// The path from outside of what the head node sees as `/NAME`.
    pub fn inside(&self, name: &str) -> PathBuf {
        let root = format!("/proc/{}/root", self.first_process());
        Path::new(&root).join(name)
    }

    /// Installs a bash script as `/lab/bin/NAME`, such as a stand-in for a vendor's tool.
    pub fn script(&self, name: &str, body: &str) {
        fs::write(self.path("work/script"), format!("#!/bin/bash\n{body}\n")).expect("a script");
        self.sh(&format!("install script /lab/bin/{name}"));
    }

    /// A program to run as root on the head node, in `/lab/work`.
    pub fn command(&self, program: &str) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter
            .args(["--target", &self.first_process()])
            .args(NAMESPACES)
            .args(["--root", "--wd"])
            .args(["/usr/bin/env", "--chdir=/lab/work", program])
            .env_clear()
            .env("PATH", PATH);
        nsenter
    }

    /// Runs a script with `bash -eu` as root on the head node, in `/lab/work`. It may fail.
    pub fn try_sh(&self, script: &str) -> Output {
        jitter();
        if let Some(agent) = &self.agent {
            return agent.run(script, PATIENCE);
        }

        let limit = PATIENCE.as_secs().to_string();
        self.command("timeout")
            .args([&limit, "bash", "-euc", script])
            .stdin(Stdio::null())
            .output()
            .expect("nsenter")
    }

    /// The same for a script that must succeed. Returns its output, without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        let stdout = trimmed(&output.stdout);
        let stderr = trimmed(&output.stderr);
        assert!(
            output.status.success(),
            "`{script}`: {}\n{stdout}\n{stderr}",
            output.status
        );
        stdout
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
        let bytes = fs::read(self.path("log").join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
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

        let Ok(files) = fs::read_dir(self.path("log")) else {
            return;
        };
        for file in files.flatten() {
            let name = file.file_name().display().to_string();
            let log = self.log(&name);
            let lines: Vec<&str> = log.lines().collect();
            let first_shown = lines.len().saturating_sub(LINES_SHOWN);
            eprintln!("--- {name}\n{}", lines[first_shown..].join("\n"));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            self.explain_failure();
            if env::var_os("GPUVET_KEEP_LAB").is_some() {
                self.directory.disable_cleanup(true);
                eprintln!("The lab's files are in {}", self.directory.path().display());
            }
        }
        // Waiting closes its input. The first process then ends, and the kernel kills the rest.
        let _ = self.unshare.wait();
    }
}

/// With `JITTER=3`, one command in three waits up to 3 s first, as on a busy machine.
fn jitter() {
    let Ok(setting) = env::var("GPUVET_JITTER") else {
        return;
    };
    let seconds = setting
        .parse()
        .expect("JITTER is a whole number of seconds");
    if fastrand::u8(..3) == 0 {
        thread::sleep(Duration::from_secs(seconds).mul_f64(fastrand::f64()));
    }
}

/// The text as one word of a shell.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn trimmed(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().into()
}
