//! Asks NCCL's RAS in a job on this node. All of it can block, so it runs only in `gpuvet-ras`.

mod client;
mod sockets;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuvet_model::live::nccl::{Diagnosis, NoAnswer, diagnose};
use gpuvet_model::types::text::one_line;
use gpuvet_os::child::{self, Run};
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::user;
use client::{Client, Limits};

/// The longest that `gpuvet-ras` may take: its greetings, two reports and the pause between them.
pub const TIMEOUT: Duration = Duration::from_secs(70);
/// A job that runs launches collectives within this time.
const BETWEEN_QUERIES: Duration = Duration::from_secs(4);

/// What `gpuvet-ras` reads on its standard input.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Where procfs is mounted.
    pub procfs: PathBuf,
    /// All of the job's processes on this node.
    pub pids: Vec<u32>,
    /// Its owner's uid.
    pub user: u32,
    /// Its owner's gid.
    pub group: u32,
}

/// Has `gpuvet-ras` ask the job, once it has the lock.
pub fn ask(libexec: &Path, lock: &Path, request: &Request) -> Result<Diagnosis, NoAnswer> {
    let mut command = std::process::Command::new(libexec.join("gpuvet-ras"));
    let input = serde_json::to_string(request).map_err(failure)?;
    let run = Run::new(TIMEOUT).with_lock(lock).input(&input);
    let output = child::succeeded(run.run(&mut command)).map_err(failure)?;
    serde_json::from_str(&output).map_err(failure)?
}

/// The work of `gpuvet-ras`. It finds the job's socket as root, and then becomes the job's owner
/// for good, before it sends or reads a byte.
pub fn serve(request: &Request) -> Result<Diagnosis, NoAnswer> {
    let found = sockets::find(&request.procfs, &request.pids)?;
    if let Some(namespace) = &found.other_namespace {
        enter(namespace).map_err(failure)?;
    }
    user::become_unprivileged(request.user, request.group).map_err(failure)?;

    let mut client = Client::new(found.targets, Limits::default());
    let earlier = client.query()?;
    if earlier.is_setting_up() {
        return Err(NoAnswer::SettingUp);
    }
    std::thread::sleep(BETWEEN_QUERIES);
    // A query has run, so no other node may be tried.
    let later = client.query().map_err(|why| match why {
        NoAnswer::Silent => NoAnswer::TooSlow,
        other => other,
    })?;
    diagnose(&earlier, &later)
}

fn enter(namespace: &Path) -> io::Result<()> {
    Ok(setns(File::open(namespace)?, CloneFlags::CLONE_NEWNET)?)
}

fn failure(error: impl ToString) -> NoAnswer {
    NoAnswer::Failed(format!(
        "gpuvet-ras failed: {}",
        one_line(&error.to_string())
    ))
}
