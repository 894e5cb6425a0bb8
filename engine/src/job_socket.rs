//! How a job talks to its node's watcher: one datagram each way, on the one socket that any user
//! can reach.
//!
//! The kernel vouches for the sender's uid. With no connections, a client that stalls holds nobody
//! up.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use gpuvet_model::messages::{DEFAULT_CONFIG, JOBS_DIRECTORY};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::{clock, lock, wait};
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::watcher_client::message;

/// The socket's name in its [`directories`].
pub const NAME: &str = "socket";
/// The emptyDir volume in which a pod gets a socket of its own.
pub const POD_VOLUME: &str = "gpuvet-marks";
/// The most bytes in a request or an answer.
pub const LONGEST: usize = 8192;
/// The answer to a sender who has enough views under way, and may try again.
pub const BUSY: &str = "busy";
/// For the whole exchange. A job's `gpuvet mark` is promised to end within five seconds.
const TIMEOUT: Duration = Duration::from_secs(4);
/// A watcher is away for a moment when its config changes.
const RESTART: Duration = Duration::from_secs(1);
/// Nearly every answer has come by then.
const USUAL_ANSWER_TIME: Duration = Duration::from_millis(50);
/// It lists the sockets of the reader's own network namespace.
const SOCKET_TABLE: &str = "/proc/self/net/unix";

/// One datagram from a job. The answer is a `Result<String, String>`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The job that the sender claims to be in. The watcher checks that against its uid.
    pub job: JobId,
    /// What it wants.
    pub ask: JobRequest,
    /// When what it marks happened, if that may be earlier than the datagram is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<UnixTime>,
}

/// What a job can tell or ask its node's watcher.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobRequest {
    /// It has just saved its work.
    Checkpoint,
    /// It has finished a training step.
    Step {
        /// The job's own count.
        number: u64,
        /// The loss at that step, if the job gave it.
        loss: Option<f64>,
    },
    /// The names and values of a step's options. Only the plugin, as root, may send them.
    Options(Vec<(String, String)>),
    /// Answered with a comment for this node's share so far.
    Summary,
    /// Answered with a `RecentGpu` as JSON, for the GPU at this place in the job's list.
    Recent(u64),
    /// Has a child make the job's live view. The watcher passes the text on unread, and answers
    /// with nothing or [`BUSY`].
    View(String),
    /// Store its totals now, for a program that is about to read them. Only root may ask.
    Save,
}

/// A link to the socket. It lies beside the runtime directory, which is root's alone.
pub fn socket(context: &Context) -> PathBuf {
    context.config.paths.runtime.with_added_extension("sock")
}

/// Where the socket itself may be, the preferred place first.
///
/// Each watcher makes a new socket, so a container must mount a directory, and this one has nothing
/// private. Jobs may have no config to read, so `paths.runtime` does not move it. Only an
/// installation with a config of its own, which may be one of several on the host, leaves the usual
/// place alone.
pub fn directories(context: &Context) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    if context.installation.config_file() == Path::new(DEFAULT_CONFIG) {
        directories.push(JOBS_DIRECTORY.into());
    }
    directories.push(context.config.paths.runtime.with_added_extension("jobs"));
    directories
}

/// Sends a request, and returns the watcher's answer.
pub fn ask(context: &Context, job: JobId, ask: JobRequest) -> Result<String> {
    let request = Request { job, ask, at: None };
    exchange(&path_from_here(context), &request)?.map_err(|why| anyhow!(why))
}

/// Sends a mark. No answer reaches another network namespace, such as a container's, so there it is
/// enough that the watcher's queue takes the mark.
pub fn mark(context: &Context, job: JobId, ask: JobRequest) -> Result<()> {
    let path = path_from_here(context);
    let deadline = Instant::now() + TIMEOUT;
    let own = post(&path, &Request { job, ask, at: None }, deadline)?;

    let is_answered = wait::readable(&own, Some(USUAL_ANSWER_TIME));
    if !is_answered && is_in_another_network(&path).unwrap_or(false) {
        return Ok(());
    }
    receive(&own, deadline)?.map_err(|why| anyhow!(why))?;
    Ok(())
}

/// Sends a mark from inside a pod, whose socket is its own and says whose the mark is.
pub fn mark_from_pod(ask: JobRequest) -> Result<()> {
    let path = Path::new(JOBS_DIRECTORY).join(NAME);
    ensure!(
        Path::new(JOBS_DIRECTORY).exists(),
        "to send marks, a pod needs an emptyDir volume named {POD_VOLUME} at {JOBS_DIRECTORY}"
    );
    // The agent makes the socket as the pod starts.
    let deadline = Instant::now() + TIMEOUT;
    ensure!(
        wait::until_true(deadline - RESTART, || path.exists()),
        "no gpuvet listens at {}: the volume must be an emptyDir named {POD_VOLUME}, \
         in a pod with a GPU",
        path.display()
    );
    let request = Request {
        job: JobId::default(),
        ask,
        at: None,
    };
    post(&path, &request, deadline)?;
    Ok(())
}

/// Passes a pod's mark on to the watcher, and wants no answer.
pub fn forward(context: &Context, request: &Request) -> Result<()> {
    let bytes = serde_json::to_vec(request)?;
    let deadline = Instant::now() + TIMEOUT;
    send(
        &UnixDatagram::unbound()?,
        &socket(context),
        &bytes,
        deadline,
    )
}

/// A container may have only the directory.
fn path_from_here(context: &Context) -> PathBuf {
    let link = socket(context);
    if link.exists() {
        return link;
    }
    directories(context).swap_remove(0).join(NAME)
}

/// Whether the socket at `path` was made in another network namespace than this process is in.
fn is_in_another_network(path: &Path) -> io::Result<bool> {
    let probe = UnixDatagram::unbound()?;
    probe.connect(path)?;
    let watcher = probe.peer_addr()?;
    let name = watcher.as_pathname().unwrap_or(path).as_os_str().as_bytes();

    let table = fs::read(SOCKET_TABLE)?;
    let mut rows = table.split(|&byte| byte == b'\n');
    Ok(!rows.any(|row| row.ends_with(name)))
}

/// Whether a watcher is running, and does not answer.
pub fn is_stuck(context: &Context) -> bool {
    let is_running = matches!(lock::try_lock(&context.runtime(message::LOCK)), Ok(None));
    let request = Request {
        job: JobId(0),
        ask: JobRequest::Summary,
        at: None,
    };
    is_running && exchange(&socket(context), &request).is_err()
}

/// The inner result is the watcher's answer.
fn exchange(path: &Path, request: &Request) -> Result<Result<String, String>> {
    let deadline = Instant::now() + TIMEOUT;
    receive(&post(path, request, deadline)?, deadline)
}

/// Sends the request, and returns the socket on which its answer comes.
fn post(path: &Path, request: &Request, deadline: Instant) -> Result<UnixDatagram> {
    let name = format!("gpuvet-{}-{}", std::process::id(), clock::monotonic().0);
    let own = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    send(&own, path, &serde_json::to_vec(request)?, deadline)?;
    Ok(own)
}

fn receive(own: &UnixDatagram, deadline: Instant) -> Result<Result<String, String>> {
    let mut answer = [0; LONGEST];
    own.set_read_timeout(Some(time_left(deadline)))?;
    let Ok(length) = own.recv(&mut answer) else {
        bail!("the node's watcher did not answer in {TIMEOUT:?}");
    };
    Ok(serde_json::from_slice(&answer[..length])?)
}

fn send(own: &UnixDatagram, path: &Path, bytes: &[u8], deadline: Instant) -> Result<()> {
    let try_once = || -> io::Result<usize> {
        own.set_write_timeout(Some(time_left(deadline)))?;
        own.send_to(bytes, path)
    };
    let sent = wait::until(Instant::now() + RESTART, || match try_once() {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            None
        }
        outcome => Some(outcome),
    });
    match sent {
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {
            bail!("the node's watcher had no room for {TIMEOUT:?}; mark less often, or try again")
        }
        Some(Err(error)) => bail!("cannot write to {}: {error}", path.display()),
        Some(Ok(_)) => Ok(()),
        None => bail!(
            "no gpuvet listens at {}: run this on one of the job's nodes, as with srun",
            path.display()
        ),
    }
}

/// Never zero, which a socket does not take for a timeout.
fn time_left(deadline: Instant) -> Duration {
    deadline
        .saturating_duration_since(Instant::now())
        .max(Duration::from_millis(1))
}
