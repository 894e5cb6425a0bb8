//! Gives each pod that has the volume for it a socket of its own, and passes its marks on.
//!
//! The socket says whose a mark is. A sender's pid could not, since it may have ended by the time
//! that its mark is read.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::job_socket::{self, JobRequest, LONGEST, POD_VOLUME, Request};
use gpuvet_model::types::id::JobId;
use gpuvet_os::task::{Inbox, Next, Task};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags};
use tracing::warn;

use crate::pods::messages::MarkingPod;

/// The kubelet makes a pod's volumes a moment after it has given it its GPUs.
const LOOK_FOR_VOLUMES: Duration = Duration::from_millis(500);

/// The task that listens in pods' volumes.
pub struct PodMarks {
    context: &'static Context,
    running: Inbox<Vec<MarkingPod>>,
    /// The pods that have no such volume, or none yet.
    without_socket: Vec<MarkingPod>,
    sockets: Vec<(MarkingPod, UnixDatagram)>,
    next_look: Instant,
}

impl PodMarks {
    /// A task that is sent each new list of the pods that run.
    pub fn new(context: &'static Context, running: Inbox<Vec<MarkingPod>>) -> Self {
        Self {
            context,
            running,
            without_socket: Vec::new(),
            sockets: Vec::new(),
            next_look: Instant::now(),
        }
    }

    fn follow(&mut self, mut running: Vec<MarkingPod>) {
        self.sockets.retain(|(pod, _)| running.contains(pod));
        running.retain(|pod| self.sockets.iter().all(|(known, _)| known != pod));
        self.without_socket = running;
        self.next_look = Instant::now();
    }

    fn look_for_volumes(&mut self) {
        self.next_look = Instant::now() + LOOK_FOR_VOLUMES;
        let pods = self.context.config.paths.kubelet.join("pods");
        for pod in std::mem::take(&mut self.without_socket) {
            let volumes = pods.join(&pod.uid).join("volumes/kubernetes.io~empty-dir");
            match listen_in(&volumes.join(POD_VOLUME)) {
                Ok(socket) => self.sockets.push((pod, socket)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.without_socket.push(pod);
                }
                Err(error) => {
                    let name = self.context.job_name(pod.job);
                    warn!("{name} cannot mark its progress: {error}");
                }
            }
        }
    }

    fn wait_for_marks(&self) {
        let sockets = self.sockets.iter();
        let mut sources = Vec::from_iter(sockets.map(|(_, it)| PollFd::new(it, PollFlags::IN)));
        let _ = poll(
            &mut sources,
            Timespec::try_from(LOOK_FOR_VOLUMES).ok().as_ref(),
        );
    }

    /// Each pod gets one turn, so that a flood from one holds up no other.
    fn forward_marks(&self) -> Result<()> {
        let mut bytes = [0; LONGEST];
        for (pod, socket) in &self.sockets {
            if let Ok(length) = socket.recv(&mut bytes)
                && let Some(mark) = as_mark_of(pod.job, &bytes[..length])
            {
                job_socket::forward(self.context, &mark)?;
            }
        }
        Ok(())
    }
}

impl Task for PodMarks {
    fn step(&mut self) -> Result<Next> {
        if let Some(running) = self.running.take().pop() {
            self.follow(running);
        }
        if Instant::now() >= self.next_look {
            self.look_for_volumes();
        }
        if self.sockets.is_empty() {
            return Ok(match self.without_socket.is_empty() {
                true => Next::WhenWoken,
                false => Next::at(self.next_look),
            });
        }
        self.wait_for_marks();
        self.forward_marks()?;
        Ok(Next::Now)
    }

    /// A flood waits in its sender's own calls.
    fn pace(&self) -> Duration {
        Duration::from_millis(1)
    }
}

/// The watcher takes what this task sends as root's, so nothing but a mark may pass.
fn as_mark_of(job: JobId, datagram: &[u8]) -> Option<Request> {
    let request: Request = serde_json::from_slice(datagram).ok()?;
    let is_mark = matches!(
        request.ask,
        JobRequest::Checkpoint | JobRequest::Step { .. }
    );
    is_mark.then_some(Request { job, ..request })
}

/// The pod can change the volume meanwhile, so no link in it is followed.
fn listen_in(volume: &Path) -> io::Result<UnixDatagram> {
    // A socket's own path must be short.
    let directory = open_path(volume)?;
    let path = path_of(&directory).join(job_socket::NAME);
    let _ = fs::remove_file(&path);
    let socket = UnixDatagram::bind(&path)?;
    socket.set_nonblocking(true)?;

    let file = open_path(&path)?;
    if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::Socket {
        return Err(io::Error::other("it has replaced its socket"));
    }
    fs::set_permissions(path_of(&file), Permissions::from_mode(0o666))?;
    Ok(socket)
}

fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_pod_can_only_mark_and_only_itself() {
        let job_of = |ask: &str| {
            let datagram = format!(r#"{{"job": 8, "ask": {ask}}}"#);
            as_mark_of(JobId(7), datagram.as_bytes()).map(|mark| mark.job)
        };
        assert_eq!(job_of(r#""checkpoint""#), Some(JobId(7)));
        assert_eq!(
            job_of(r#"{"step": {"number": 1, "loss": 2.5}}"#),
            Some(JobId(7))
        );
        for ask in [
            r#""save""#,
            r#"{"options": []}"#,
            r#"{"view": ""}"#,
            "nonsense",
        ] {
            assert_eq!(job_of(ask), None, "{ask}");
        }
    }

    #[test]
    fn a_link_in_the_volume_leaves_its_target_alone() {
        let root = tempfile::tempdir().unwrap();
        let (volume, private) = (
            root.path().join("v".repeat(200)),
            root.path().join("private"),
        );
        fs::create_dir(&volume).unwrap();
        fs::write(&private, "").unwrap();
        fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
        symlink(&private, volume.join("socket")).unwrap();

        listen_in(&volume).unwrap();
        let mode = |path: &Path| fs::symlink_metadata(path).unwrap().permissions().mode();
        assert_eq!(mode(&private), 0o100600);
        assert_eq!(mode(&volume.join("socket")), 0o140666);
    }

    #[test]
    fn neither_a_fifo_nor_a_directory_in_its_place_holds_the_agent_up() {
        let volume = tempfile::tempdir().unwrap();
        let socket = volume.path().join("socket");
        rustix::fs::mkfifoat(rustix::fs::CWD, &socket, Mode::RWXU).unwrap();
        listen_in(volume.path()).unwrap();

        fs::remove_file(&socket).unwrap();
        fs::create_dir(&socket).unwrap();
        let error = listen_in(volume.path()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
    }
}
