//! The file systems in which jobs' Inspectors write.
//!
//! Inspector appends without limit, and a full `/run` would break the node. So each job has a slot
//! to itself: a tmpfs, whose quota the kernel keeps. The slots are mounted ahead of all jobs,
//! because a job in a mount namespace of its own does not see a later mount.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_os::child::{self, Run};

use crate::Context;

const SLOTS: usize = 8;
const SLOT_OPTIONS: &str = "size=64m,nr_inodes=2048,mode=755,nosuid,nodev,noexec";
/// The slots lie in a tmpfs too, so that one `umount` takes them all.
const TOP_OPTIONS: &str = "size=1m,mode=755,nosuid,nodev,noexec";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Where it is mounted: beside the runtime directory, which is root's alone.
pub fn path(context: &Context) -> PathBuf {
    context.config.paths.runtime.with_added_extension("timings")
}

/// Root's link to a job's directory. Launchers such as `mpirun` hand the first node's variables to
/// all others, so this is the same whichever slot the job has.
pub fn directory(context: &Context, job: JobId) -> PathBuf {
    path(context).join(job.to_string())
}

/// Their names within [`path`].
fn slots() -> impl Iterator<Item = PathBuf> {
    (0..SLOTS).map(|number| format!("slot{number}").into())
}

pub(super) fn is_mounted(context: &Context) -> bool {
    slots().all(|slot| is_mount_point(&path(context).join(slot)))
}

fn is_mount_point(path: &Path) -> bool {
    match (fs::metadata(path), fs::metadata(path.join(".."))) {
        (Ok(own), Ok(parent)) => own.dev() != parent.dev(),
        _ => false,
    }
}

/// Mounts whatever is not mounted yet.
pub(super) fn mount(context: &Context) -> Result<()> {
    let top = path(context);
    mount_tmpfs(&top, TOP_OPTIONS)?;
    slots().try_for_each(|slot| mount_tmpfs(&top.join(slot), SLOT_OPTIONS))
}

fn mount_tmpfs(path: &Path, options: &str) -> Result<()> {
    if is_mount_point(path) {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    let arguments = ["-t", "tmpfs", "-o", options, "gpuvet"];
    run(Command::new("mount").args(arguments).arg(path))
        .with_context(|| format!("cannot mount {}", path.display()))
}

/// Removes the spool, if there is one. A job that still writes there keeps its open files.
pub fn remove(context: &Context) -> Result<()> {
    let top = path(context);
    if is_mount_point(&top) {
        run(Command::new("umount").arg("--lazy").arg(&top))?;
    }
    if top.exists() {
        fs::remove_dir(top)?;
    }
    Ok(())
}

/// Makes a directory that only the job's owner can enter, in a slot that no other job has.
pub(super) fn create_directory(context: &Context, job: &Job) -> Result<()> {
    let user = job.user.context("the job's owner is not known")?;
    let top = path(context);
    let slot = free_slot(&top).with_context(|| format!("{SLOTS} other jobs have them here"))?;

    let link = directory(context, job.id);
    let target = slot.join(job.id.to_string());
    let create = || -> io::Result<()> {
        // The link comes first, since only by that would a half-made directory be removed.
        symlink(&target, &link)?;
        DirBuilder::new().mode(0o700).create(top.join(&target))?;
        chown(&link, Some(user), job.group)
    };
    create().with_context(|| format!("cannot create {}", link.display()))
}

/// The empty slot with the most room. An earlier job's process may still hold a deleted file.
fn free_slot(top: &Path) -> Option<PathBuf> {
    let is_empty = |slot: &PathBuf| {
        fs::read_dir(top.join(slot)).is_ok_and(|mut entries| entries.next().is_none())
    };
    let room = |slot: &PathBuf| rustix::fs::statvfs(top.join(slot)).map_or(0, |it| it.f_bavail);
    slots().filter(is_empty).max_by_key(room)
}

/// `rm` follows no link, and takes a tree that is deeper than a process has descriptors.
pub(super) fn remove_directory(context: &Context, job: JobId) -> Result<()> {
    let link = directory(context, job);
    let Ok(target) = fs::read_link(&link) else {
        return Ok(());
    };
    let directory = path(context).join(target);
    let arguments = ["-rf", "--one-file-system"];
    run(Command::new("rm").args(arguments).arg(&directory))
        .with_context(|| format!("cannot remove {}", directory.display()))?;
    Ok(fs::remove_file(link)?)
}

fn run(command: &mut Command) -> Result<()> {
    let finished = Run::new(TIMEOUT).run(command.env("PATH", "/usr/bin:/bin"));
    child::succeeded(finished).map_err(|why| anyhow!(why))?;
    Ok(())
}
