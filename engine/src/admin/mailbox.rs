//! The socket on which a command hears the nodes' replies.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuvet_os::{listener, socket, wait};
use gpuvet_scheduler::Connection;
use tempfile::{Builder, TempDir};

use super::envelope::Reply;
use super::user::ROOT;
use crate::Context;

const SOCKET: &str = "replies.sock";

/// A socket that the scheduler is known to deliver to. It is removed when this is dropped.
pub struct Mailbox {
    listener: UnixListener,
    directory: TempDir,
}

impl Mailbox {
    /// Fails unless a message that this host sends to itself arrives.
    pub fn open(
        context: &Context,
        scheduler: &mut dyn Connection,
        deadline: Instant,
    ) -> Result<Self> {
        // A login may have a /tmp of its own, which the scheduler's daemon does not see.
        let parent = match context.can_write_runtime() {
            true => &context.config.paths.runtime,
            false => Path::new("/dev/shm"),
        };
        let private = Permissions::from_mode(0o700);
        let directory = Builder::new().permissions(private).tempdir_in(parent)?;
        let mailbox = Self {
            listener: socket::listen_privately(&directory.path().join(SOCKET))?,
            directory,
        };

        scheduler
            .transport()?
            .send(context.node(), &mailbox.socket(), "{}".into(), deadline)?;
        let has_arrived = wait::readable(&mailbox.listener, Some(Duration::ZERO));
        ensure!(has_arrived, "a message to this host did not arrive");
        mailbox.listener.accept()?;
        Ok(mailbox)
    }

    /// Its path.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join(SOCKET)
    }

    /// Waits for the next message. `None` if none comes in time, or if it is no node's reply.
    pub fn receive(&self, timeout: Duration) -> Option<Reply> {
        if !wait::readable(&self.listener, Some(timeout)) {
            return None;
        }
        let text = socket::receive_text(listener::accept(&self.listener)?, ROOT)?;
        serde_json::from_str(&text).ok()
    }
}
