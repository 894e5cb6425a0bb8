//! The watcher's side of the [job socket](gpuvet_engine::job_socket), which any user can reach.

use std::fs::{self, Permissions};
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gpuvet_engine::Context;
use gpuvet_engine::background::report;
use gpuvet_engine::job_socket::{self, JobRequest, LONGEST, Request};
use gpuvet_model::goodput::{self, Checkpoint, Source, Step};
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_node::store::Durability;
use gpuvet_os::socket::our_uid;
use gpuvet_os::task::{Next, Task};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrAny,
    SocketAddrUnix,
};

use crate::channels::Channels;
use crate::job_table::{Entry, JobTable};
use crate::viewers::Viewers;

/// A flood waits in its senders' own calls, and costs the node little.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(1);
/// Users can make the watcher read its store no more often than this.
const BETWEEN_RELOADS: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const ROOT: u32 = 0;

/// The task that answers jobs' requests.
pub struct JobSocket<'a> {
    context: &'a Context,
    channels: &'a Channels,
    job_table: &'a JobTable,
    socket: UnixDatagram,
    last_reload: Option<Instant>,
    viewers: Viewers,
}

struct Datagram {
    bytes: Vec<u8>,
    /// The kernel vouches for it.
    sender_uid: u32,
    sender_address: Option<SocketAddrAny>,
}

impl<'a> JobSocket<'a> {
    /// Binds the socket, in place of any that an earlier watcher left.
    pub fn listen(
        context: &'a Context,
        channels: &'a Channels,
        job_table: &'a JobTable,
    ) -> Result<Self> {
        let mut bound = Err(anyhow!("the socket has no directory"));
        for directory in job_socket::directories(context) {
            bound = bound.or_else(|_| {
                listen_in(&directory, &job_socket::socket(context))
                    .with_context(|| format!("cannot listen in {}", directory.display()))
            });
        }
        let socket = bound?;
        Ok(Self {
            context,
            channels,
            job_table,
            socket,
            last_reload: None,
            viewers: Viewers::default(),
        })
    }

    /// Waits for a datagram. Returns `None` for one that came without its sender's uid.
    fn receive(&self) -> Result<Option<Datagram>> {
        let mut bytes = vec![0; LONGEST];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let received = net::recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
            .context("cannot read a job's request")?;
        bytes.truncate(received.bytes);

        for message in control.drain() {
            if let RecvAncillaryMessage::ScmCredentials(credentials) = message {
                return Ok(Some(Datagram {
                    bytes,
                    sender_uid: credentials.uid.as_raw(),
                    sender_address: received.address,
                }));
            }
        }
        Ok(None)
    }

    /// Carries out a request, and returns the text for its sender, which is often empty.
    fn handle(&mut self, sender: u32, bytes: &[u8]) -> Result<String> {
        let parsed = str::from_utf8(bytes).map(serde_json::from_str);
        let Ok(Ok(Request {
            job,
            ask: request,
            at,
        })) = parsed
        else {
            bail!("that is no request of gpuvet's");
        };
        self.reload_if_unknown(job, sender);

        let mut entries = self.job_table.lock();
        let mut entries = entries.iter_mut();
        let Some((&key, entry)) = entries.find(|(_, entry)| self.is_running_job(entry, job)) else {
            let node = self.context.node();
            bail!("job {job} is not running with a GPU on {node}");
        };
        let may_ask = sender == ROOT || Some(sender) == entry.job.user;
        ensure!(may_ask, "job {job} is not yours");

        // The job's times go by the monotonic clock, so only the mark's age is taken from it.
        let now = self.context.now();
        let age = at.map_or(Duration::ZERO, |at| now.wall.since(at));
        let at = entry.job.wall_at(now.monotonic).minus(age);
        ensure!(
            at >= entry.job.started.wall,
            "that was before job {job} began"
        );
        match request {
            JobRequest::Checkpoint => {
                self.add_checkpoint(entry, at);
                Ok(String::new())
            }
            JobRequest::Step { number, loss } => {
                entry.meter.progress.add_step(Step { at, number, loss });
                Ok(String::new())
            }
            JobRequest::Options(options) => {
                ensure!(sender == ROOT, "options are given to srun");
                self.set_options(&mut entry.job, &options)
            }
            JobRequest::Summary => {
                let record = entry.meter.record(&entry.job, self.context.node());
                Ok(goodput::so_far(&record, &self.context.config).to_string())
            }
            JobRequest::Recent(position) => {
                let recent = entry.meter.recent(position as usize);
                Ok(serde_json::to_string(&recent)?)
            }
            JobRequest::View(request) => {
                let answer = self.viewers.start(self.context, job, sender, request)?;
                Ok(answer.into())
            }
            JobRequest::Save => {
                ensure!(sender == ROOT, "only root may have a job's totals saved");
                let meter = [(key, &entry.meter)];
                self.context
                    .store(|store| store.save_meters(meter.into_iter()))?;
                Ok(String::new())
            }
        }
    }

    fn is_running_job(&self, entry: &Entry, job: JobId) -> bool {
        entry.job.id == job && entry.is_running(self.context)
    }

    /// A job's first request can come sooner than its prolog's message to the watcher.
    fn reload_if_unknown(&mut self, job: JobId, sender: u32) {
        let entries = self.job_table.lock();
        let is_known = entries
            .values()
            .any(|entry| self.is_running_job(entry, job));
        drop(entries);

        let since_reload = self.last_reload.map(|last| last.elapsed());
        let may_reload = sender == ROOT || since_reload.is_none_or(|time| time >= BETWEEN_RELOADS);
        if !is_known && may_reload {
            self.last_reload = Some(Instant::now());
            report(self.job_table.reload(self.context));
        }
    }

    fn add_checkpoint(&self, entry: &mut Entry, at: UnixTime) {
        let checkpoint = Checkpoint {
            at,
            source: Source::Mark,
        };
        let progress = &mut entry.meter.progress;
        progress.add_checkpoint(checkpoint, Duration::ZERO);
        if !entry.has_unsaved_checkpoint {
            entry.has_unsaved_checkpoint = true;
            self.channels.job_supervisor.wakeup().wake();
        }
    }

    /// Applies the options of a step to its job. Returns a note for the user, or nothing.
    fn set_options(&self, job: &mut Job, given: &[(String, String)]) -> Result<String> {
        let mut options = job.options.clone();
        for (name, value) in given {
            options.set(name, value).map_err(anyhow::Error::msg)?;
        }
        // A step's own signal would go to every step, and end those that do not expect it.
        let has_own_signal = options.signal != job.options.signal;
        options.signal = job.options.signal;

        if options != job.options {
            job.options = options;
            self.store_options(job)?;
            self.channels.checkpoint_poller.wake();
        }
        if has_own_signal {
            let note = "gpuvet: --gpuvet-signal is ignored on a step: give it to sbatch or salloc";
            return Ok(note.into());
        }
        Ok(String::new())
    }

    fn store_options(&self, job: &Job) -> Result<()> {
        self.context.store(|store| {
            store.change_jobs(Durability::Cached, |stored| {
                let is_same_attempt = stored.id == job.id && stored.started == job.started;
                if is_same_attempt {
                    stored.options.clone_from(&job.options);
                }
                is_same_attempt
            })
        })
    }
}

impl Task for JobSocket<'_> {
    fn step(&mut self) -> Result<Next> {
        if let Some(datagram) = self.receive()? {
            let answer = self.handle(datagram.sender_uid, &datagram.bytes);
            if let Some(address) = datagram.sender_address {
                // A sender that cannot be answered is its own problem, and must not fill the log.
                let _ = reply(address, &answer.map_err(|error| format!("{error:#}")));
            }
        }
        Ok(Next::After(BETWEEN_REQUESTS))
    }

    fn after_error(&mut self) -> Next {
        Next::After(RETRY)
    }
}

/// Binds the socket in `directory`, and makes `link` lead to it. The directory is never replaced,
/// because running containers have mounted it.
fn listen_in(directory: &Path, link: &Path) -> Result<UnixDatagram> {
    if !directory.exists() {
        fs::create_dir(directory)?;
    }
    let found = fs::symlink_metadata(directory)?;
    ensure!(
        found.is_dir() && found.uid() == our_uid(),
        "it is not a directory of root's"
    );
    fs::set_permissions(directory, Permissions::from_mode(0o755))?;

    let path = directory.join(job_socket::NAME);
    let _ = fs::remove_file(&path);
    let socket = UnixDatagram::bind(&path)?;
    net::sockopt::set_socket_passcred(&socket, true)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;

    // A relative link also works where `/run` is mounted under another name.
    let target = path.strip_prefix(link.with_file_name("")).unwrap_or(&path);
    let _ = fs::remove_file(link);
    symlink(target, link)?;
    Ok(socket)
}

fn reply(to: SocketAddrAny, answer: &Result<String, String>) -> Result<()> {
    let to = SocketAddrUnix::try_from(to)?;
    // A sender with a path could make that a link to any socket, for root to write to.
    ensure!(to.abstract_name().is_some(), "the sender has a path");

    // Each answer has a new socket, since answers that nobody reads would fill one that was kept.
    let socket = UnixDatagram::unbound()?;
    let json = serde_json::to_vec(answer)?;
    net::sendto(socket, &json, SendFlags::DONTWAIT, &to)?;
    Ok(())
}
