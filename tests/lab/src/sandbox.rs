//! The namespaces and the directory that a cluster lives in, be it Slurm or Kubernetes.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::wait::PATIENCE;

const NAMESPACES: [&str; 5] = ["--pid", "--mount", "--uts", "--net", "--ipc"];
/// Of each log, when a test has failed.
const LINES_SHOWN: usize = 20;

/// It lives until it is dropped, or this process dies. If a test fails, the drop prints the end of
/// each log.
pub(crate) struct Sandbox {
    /// The parent of all its processes. Closing its input ends them.
    unshare: Child,
    /// What they see as `/lab`.
    directory: TempDir,
    /// Their `PATH`.
    search_path: &'static str,
}

impl Sandbox {
    /// Runs the directory's `bin/cluster init ROOT DIRECTORY MORE...` in new namespaces.
    pub fn start(
        directory: TempDir,
        search_path: &'static str,
        root: &Path,
        more: &[&Path],
    ) -> Self {
        let unshare = Command::new("unshare")
            .args(NAMESPACES)
            .args(["--fork", "--kill-child"])
            .arg(directory.path().join("bin/cluster"))
            .arg("init")
            .args([root, directory.path()])
            .args(more)
            .env_clear()
            .env("PATH", search_path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare");
        Self::around(unshare, directory, search_path)
    }

    /// Takes over namespaces that run already.
    pub fn around(unshare: Child, directory: TempDir, search_path: &'static str) -> Self {
        Self {
            unshare,
            directory,
            search_path,
        }
    }

    /// Waits until the script says that its daemons have started.
    pub fn wait_until_ready(&mut self) {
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

    /// The path from outside of `/lab/NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The id from outside of the process that is PID 1 in it.
    pub fn first_process(&self) -> String {
        let path = format!("/proc/{0}/task/{0}/children", self.unshare.id());
        let children = fs::read_to_string(path).expect("the lab's first process");
        children.trim().into()
    }

    /// The path from outside of `/NAME`.
    pub fn inside(&self, name: &str) -> PathBuf {
        let root = format!("/proc/{}/root", self.first_process());
        Path::new(&root).join(name)
    }

    /// A program to run as root in `/lab/work`.
    pub fn command(&self, program: &str) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter
            .args(["--target", &self.first_process()])
            .args(NAMESPACES)
            .args(["--root", "--wd"])
            .args(["/usr/bin/env", "--chdir=/lab/work", program])
            .env_clear()
            .env("PATH", self.search_path);
        nsenter
    }

    /// Runs a script with `bash -eu`, which may fail.
    pub fn run(&self, script: &str) -> Output {
        let limit = PATIENCE.as_secs().to_string();
        self.command("timeout")
            .args([&limit, "bash", "-euc", script])
            .stdin(Stdio::null())
            .output()
            .expect("nsenter")
    }

    /// A file of `/lab/log`. It is empty until it exists.
    pub fn log(&self, name: &str) -> String {
        let bytes = fs::read(self.path("log").join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    fn show_logs(&self) {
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

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_logs();
            if env::var_os("GPUVET_KEEP_LAB").is_some() {
                self.directory.disable_cleanup(true);
                eprintln!("The lab's files are in {}", self.directory.path().display());
            }
        }
        // Waiting closes its input. The first process then ends, and the kernel kills the rest.
        let _ = self.unshare.wait();
    }
}

/// An empty directory for a sandbox.
pub(crate) fn directory() -> TempDir {
    let directory = tempfile::Builder::new().prefix("gpuvet-lab-").tempdir();
    directory.expect("a temporary directory")
}

/// Another process copies them: a file that one of our threads has open for writing cannot be run.
pub(crate) fn copy_programs(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").arg("-r").args([from, to]).status()?;
    ensure!(status.success(), "cannot copy {}", from.display());
    Ok(())
}

/// With `JITTER=3`, one command in three waits up to 3 s first, as on a busy machine.
pub(crate) fn jitter() {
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

/// What a script printed, without the last newline. It must have succeeded.
#[track_caller]
pub(crate) fn succeeded(script: &str, output: &Output) -> String {
    let stdout = trimmed(&output.stdout);
    let stderr = trimmed(&output.stderr);
    assert!(
        output.status.success(),
        "`{script}`: {}\n{stdout}\n{stderr}",
        output.status
    );
    stdout
}

/// The text as one word of a shell.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(crate) fn trimmed(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().into()
}
