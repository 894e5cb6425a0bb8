//! Runs another program with a deadline.
//!
//! With a lock, no second copy is started beside it, however it hangs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use gpuvet_model::readings::host::Finished;
use gpuvet_model::types::text::one_line;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{lock, wait};

/// Slurm gives its hooks no PATH.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// POSIX lets `posix_spawn` report a missing program only by this status, as it does in qemu-user.
const EXEC_FAILED: i32 = 127;
const MOST_OUTPUT: u64 = 1 << 20;
/// How long a program has to end once it is asked to stop. `dcgmi` must tell its daemon, and `srun`
/// its job.
const GRACE: Duration = Duration::from_secs(3);

/// Runs `program` under `lock`, and keeps its output. [`Run`] has the other ways.
pub fn run(
    program: impl AsRef<OsStr>,
    arguments: &[impl AsRef<OsStr>],
    lock: &Path,
    timeout: Duration,
) -> io::Result<Finished> {
    let mut command = Command::new(program);
    command.args(arguments);
    Run::new(timeout).with_lock(lock).run(&mut command)
}

/// The output of a program that must succeed, or one line that says why it did not.
pub fn succeeded(finished: io::Result<Finished>) -> Result<String, String> {
    let Finished { status, output } = finished.map_err(|error| error.to_string())?;
    if status == 0 {
        return Ok(output);
    }
    if output.trim().is_empty() {
        return Err(format!("it exited with {status}"));
    }
    Err(one_line(&output))
}

/// Whether running `program` would find it.
pub fn is_installed(program: &Path) -> bool {
    env::split_paths(&search_path()).any(|directory| directory.join(program).is_file())
}

/// Kills the programs that a [`Run`] with this lock has started, and that still hold it.
pub fn kill_holders_of(lock: &Path) {
    kill_each(lock, holds_as_input);
}

/// Kills every process that has `file` open as this descriptor. Unlike a process group or standard
/// input, a descriptor also passes to what a script puts in the background.
pub fn kill_inheritors_of(file: &Path, descriptor: u8) {
    let link = format!("fd/{descriptor}");
    kill_each(file, |process, file| {
        fs::read_link(process.join(&link)).is_ok_and(|open| open == file)
    });
}

fn kill_each(file: &Path, uses_it: impl Fn(&Path, &Path) -> bool) {
    let (Ok(file), Ok(processes)) = (file.canonicalize(), fs::read_dir("/proc")) else {
        return;
    };
    for process in processes.flatten() {
        let number = process.file_name().to_string_lossy().parse().ok();
        if let Some(pid) = number.and_then(Pid::from_raw)
            && uses_it(&process.path(), &file)
        {
            // Only the program itself leads a group. Either call fails if it has ended.
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// A daemon that a finished run has left may have the same file open, but without the lock.
fn holds_as_input(process: &Path, lock: &Path) -> bool {
    let has_it_open = fs::read_link(process.join("fd/0")).is_ok_and(|input| input == lock);
    let is_locked = |info: String| info.lines().any(|line| line.starts_with("lock:"));
    has_it_open && fs::read_to_string(process.join("fdinfo/0")).is_ok_and(is_locked)
}

/// How to run one program. Past its timeout, its whole process group is killed.
pub struct Run<'a> {
    timeout: Duration,
    lock: Option<&'a Path>,
    input: Option<&'a str>,
    stop: Option<&'a AtomicBool>,
    reason_to_stop: Option<&'a (dyn Fn() -> Option<String> + Sync)>,
    output_file: Option<&'a File>,
    with_errors: bool,
}

impl<'a> Run<'a> {
    /// A run with no lock and no input. The timeout includes any wait for a lock.
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            lock: None,
            input: None,
            stop: None,
            reason_to_stop: None,
            output_file: None,
            with_errors: false,
        }
    }

    /// Waits for this lock, and holds it through the run.
    ///
    /// A program with no [input](Self::input) gets the locked file as its standard input. So even a
    /// copy that cannot be killed keeps the next one out.
    pub fn with_lock(mut self, lock: &'a Path) -> Self {
        self.lock = Some(lock);
        self
    }

    /// Gives the program this text as its standard input.
    pub fn input(mut self, text: &'a str) -> Self {
        self.input = Some(text);
        self
    }

    /// Sends the output to a file. Output that is kept in memory is limited to 1 MiB.
    pub fn output_to(mut self, file: &'a File) -> Self {
        self.output_file = Some(file);
        self
    }

    /// Ends the program once `stop` is set. Such a program gets SIGTERM before it is killed.
    pub fn stop_when(mut self, stop: &'a AtomicBool) -> Self {
        self.stop = Some(stop);
        self
    }

    /// Kills the program as soon as `reason` gives one, which becomes the error. That is first
    /// asked once the lock is held. Such a run also kills what the program leaves in its group.
    pub fn stop_if(mut self, reason: &'a (dyn Fn() -> Option<String> + Sync)) -> Self {
        self.reason_to_stop = Some(reason);
        self
    }

    /// Puts standard error after the output. Otherwise it only stands in for an empty output.
    pub fn with_errors(mut self) -> Self {
        self.with_errors = true;
        self
    }

    /// Runs `command` to its end. The error `NotFound` means that the program is not installed,
    /// `TimedOut` that it has outlasted the timeout, and `ResourceBusy` that an earlier run has.
    pub fn run(self, command: &mut Command) -> io::Result<Finished> {
        let deadline = Instant::now() + self.timeout;
        let lock = self.take_lock(deadline)?;
        self.ensure_no_reason_to_stop()?;
        let captured = Captured::new()?;

        let stdout = self.output_file.unwrap_or(&captured.stdout);
        command
            .env("PATH", search_path())
            .process_group(0)
            .stdout(stdout.try_clone()?)
            .stderr(captured.stderr.try_clone()?)
            .stdin(self.stdin(lock.as_ref())?);
        let spawned = command.spawn();
        // The caller's command would otherwise keep a copy of the lock.
        command.stdin(Stdio::null());

        let mut child = spawned?;
        let status = match self.wait_for_exit(&mut child, deadline, &captured) {
            Ok(status) => status,
            Err(error) => {
                self.kill(child)?;
                return Err(error);
            }
        };
        if self.reason_to_stop.is_some() {
            // This fails if it has left nothing.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        // Whatever the program has left running must not go on holding the lock.
        if let Some(lock) = lock {
            lock.unlock()?;
        }

        let Some(code) = status.code() else {
            return Err(io::Error::other(format!("it ended with {status}")));
        };
        if code == EXEC_FAILED && !is_installed(Path::new(command.get_program())) {
            return Err(Errno::NOENT.into());
        }
        let mut output = read_captured(captured.stdout)?;
        if self.with_errors || output.trim().is_empty() {
            output += &read_captured(captured.stderr)?;
        }
        Ok(Finished {
            status: code,
            output,
        })
    }

    fn take_lock(&self, deadline: Instant) -> io::Result<Option<File>> {
        let Some(path) = self.lock else {
            return Ok(None);
        };
        match lock::lock(path, deadline) {
            Ok(Some(lock)) => Ok(Some(lock)),
            Ok(None) => Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "an earlier run has not ended",
            )),
            // A missing directory must not read as a program that is not installed.
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn stdin(&self, lock: Option<&File>) -> io::Result<File> {
        if let Some(text) = self.input {
            let file = memory_file()?;
            file.write_all_at(text.as_bytes(), 0)?;
            return Ok(file);
        }
        match lock {
            Some(lock) => lock.try_clone(),
            None => memory_file(),
        }
    }

    /// An error leaves the child running.
    fn wait_for_exit(
        &self,
        child: &mut Child,
        deadline: Instant,
        captured: &Captured,
    ) -> io::Result<ExitStatus> {
        let ended = wait::until(deadline, || self.poll(child, captured).transpose());
        ended.unwrap_or_else(|| {
            let why = format!("it did not finish in {:.0?}", self.timeout);
            Err(io::Error::new(io::ErrorKind::TimedOut, why))
        })
    }

    /// Returns `None` while the child is running, and may go on.
    fn poll(&self, child: &mut Child, captured: &Captured) -> io::Result<Option<ExitStatus>> {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if captured.is_too_long() {
            return Err(io::Error::other("it printed over 1 MiB"));
        }
        if self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Err(io::Error::other("it was stopped"));
        }
        self.ensure_no_reason_to_stop()?;
        Ok(None)
    }

    fn ensure_no_reason_to_stop(&self) -> io::Result<()> {
        match self.reason_to_stop.and_then(|reason| reason()) {
            Some(why) => Err(io::Error::other(why)),
            None => Ok(()),
        }
    }

    fn kill(&self, mut child: Child) -> io::Result<()> {
        let group = Pid::from_child(&child);
        if self.stop.is_some() && kill_process_group(group, Signal::TERM).is_ok() {
            wait::until(Instant::now() + GRACE, || child.try_wait().transpose());
        }
        // This fails only if the whole group has ended.
        let _ = kill_process_group(group, Signal::KILL);
        // A child that is stuck in the kernel may never die, so another thread waits for it.
        thread::Builder::new().spawn(move || child.wait())?;
        Ok(())
    }
}

/// A program's output. These are files, since a pipe would stay open in whatever it leaves running.
struct Captured {
    stdout: File,
    stderr: File,
}

impl Captured {
    fn new() -> io::Result<Self> {
        Ok(Self {
            stdout: memory_file()?,
            stderr: memory_file()?,
        })
    }

    fn is_too_long(&self) -> bool {
        let mut files = [&self.stdout, &self.stderr].into_iter();
        files.any(|file| file.metadata().is_ok_and(|file| file.len() > MOST_OUTPUT))
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("output", MemfdFlags::CLOEXEC)?.into())
}

fn read_captured(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// This program's `PATH`, and then the usual directories.
pub fn search_path() -> String {
    match env::var("PATH") {
        Ok(path) => format!("{path}:{USUAL_PATH}"),
        Err(_) => USUAL_PATH.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_mins(1);

    fn sh(script: &str, timeout: Duration) -> io::Result<Finished> {
        let directory = tempfile::tempdir().unwrap();
        let lock = directory.path().join("lock");
        run("sh", &["-c", script], &lock, timeout)
    }

    #[test]
    fn it_gives_the_status_and_the_output_or_else_the_errors() {
        let with_output = sh("echo out; echo noise >&2; exit 2", AMPLE).unwrap();
        assert_eq!(with_output.status, 2);
        assert_eq!(with_output.output, "out\n");

        let without = sh("echo why >&2; exit 1", AMPLE).unwrap();
        assert_eq!(without.status, 1);
        assert_eq!(without.output, "why\n");
    }

    #[test]
    fn it_ends_a_program_that_hangs_or_floods() {
        let hung = sh("sleep 600", Duration::from_millis(50)).unwrap_err();
        assert_eq!(hung.to_string(), "it did not finish in 50ms");

        let flooded = sh("yes", AMPLE).unwrap_err();
        assert_eq!(flooded.to_string(), "it printed over 1 MiB");
    }
}
