//! The file system in which jobs' Inspectors write.
//!
//! Inspector appends without limit, and a full `/run` would break the node. So this is a tmpfs of
//! its own, whose quota the kernel keeps. It is mounted ahead of all jobs, because a job in a mount
//! namespace of its own does not see a later mount.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_os::child::{self, Run};

use crate::Context;

const MOUNT_OPTIONS: &str = "size=128m,nr_inodes=4096,mode=755,nosuid,nodev,noexec";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Where it is mounted: beside the runtime directory, which is root's alone.
pub fn path(context: &Context) -> PathBuf {
    context.config.paths.runtime.with_added_extension("timings")
}

/// A job's directory. Only root can put another in its place.
pub fn directory(context: &Context, job: JobId) -> PathBuf {
    path(context).join(job.to_string())
}

pub(super) fn is_mounted(context: &Context) -> bool {
    let path = path(context);
    match (fs::metadata(&path), fs::metadata(path.join(".."))) {
        (Ok(own), Ok(parent)) => own.dev() != parent.dev(),
        _ => false,
    }
}

pub(super) fn mount(context: &Context) -> Result<()> {
    let path = path(context);
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(&path)?;
    let arguments = ["-t", "tmpfs", "-o", MOUNT_OPTIONS, "gpuvet"];
    run(Command::new("mount").args(arguments).arg(&path))
        .with_context(|| format!("cannot mount {}", path.display()))
}

pub(super) fn unmount(context: &Context) -> Result<()> {
    let path = path(context);
    run(Command::new("umount").arg("--lazy").arg(&path))?;
    Ok(fs::remove_dir(path)?)
}

/// Makes a directory that only the job's owner can enter.
pub(super) fn create_directory(context: &Context, job: &Job) -> Result<()> {
    let user = job.user.context("the job's owner is not known")?;
    let directory = directory(context, job.id);
    let create = || -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&directory)?;
        chown(&directory, Some(user), job.group)
    };
    create().with_context(|| format!("cannot create {}", directory.display()))
}

/// `rm` follows no link, and takes a tree that is deeper than a process has descriptors.
pub(super) fn remove_directory(context: &Context, job: JobId) -> Result<()> {
    let directory = directory(context, job);
    if !directory.exists() {
        return Ok(());
    }
    let arguments = ["-rf", "--one-file-system"];
    run(Command::new("rm").args(arguments).arg(&directory))
        .with_context(|| format!("cannot remove {}", directory.display()))
}

fn run(command: &mut Command) -> Result<()> {
    let finished = Run::new(TIMEOUT).run(command.env("PATH", "/usr/bin:/bin"));
    child::succeeded(finished).map_err(|why| anyhow!(why))?;
    Ok(())
}
