//! How the watcher's threads reach one another, and what they can say.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuvet_engine::comments::merger::MergerMessage;
use gpuvet_model::goodput::Sample;
use gpuvet_model::jobs::{DecisionRecord, JobUpdate};
use gpuvet_model::types::id::GpuUuid;
use gpuvet_os::task::{Inbox, Wakeup};
use gpuvet_os::wait;

/// The pace of the tasks that load the node's health after each hook, of which a stream of short jobs
/// has dozens in a second.
pub const PACE_AFTER_HOOKS: Duration = Duration::from_millis(200);
const METERING_STOPS_WITHIN: Duration = Duration::from_secs(5);

/// The way to each task that others can wake.
#[derive(Default)]
pub struct Channels {
    /// Woken when the kernel log has something for a pass.
    pub log_follower: Wakeup,
    /// Woken after a pass, which may have changed when the next one is due.
    pub checker: Wakeup,
    /// Woken after a pass, which may have found something on a GPU.
    pub leftovers: Wakeup,
    /// Woken by the repairer, while a drain's evidence is yet to be kept.
    pub evidence_keeper: Wakeup,
    /// Woken when a record enters the outbox.
    pub record_sender: Wakeup,
    /// Woken when jobs, records or events may have changed in the store.
    pub standby_updater: Wakeup,
    /// Given other nodes' messages about notices, unread. It is also woken, with no message, when
    /// a notice may have been queued.
    pub notifier: Inbox<String>,
    /// Woken when a post may have been queued or confirmed.
    pub hub_sender: Wakeup,
    /// Woken when a job may have a new checkpoint path.
    pub checkpoint_poller: Wakeup,
    /// Woken by each hook: one for each site check, and one for jobs that a fault has ended.
    after_hooks: Mutex<Vec<Wakeup>>,
    /// Woken after each pass: those of a program that runs more tasks than the watcher's.
    after_passes: Mutex<Vec<Wakeup>>,
    /// It is also woken, with no message, after a pass.
    pub repairer: Inbox<RepairerMessage>,
    /// Told of each record that arrives.
    pub merger: Inbox<MergerMessage>,
    /// Told of samples, and of jobs' starts and ends.
    pub metering: Inbox<MeteringMessage>,
    /// It is also woken, with no message, when a job marks a checkpoint.
    pub job_supervisor: Inbox<SupervisorMessage>,
    /// Given the id of a job whose first node this is, when another of its GPUs is unused.
    pub unused_jobs: Inbox<String>,

    /// The kernel has logged more than a warning since the follower's last pass.
    pub log_may_drain: AtomicBool,
    /// The answer to [`MeteringMessage::Stop`].
    pub metering_has_stopped: AtomicBool,
    /// Held through a GPU reset, which a restart must not cut in two.
    pub restart_lock: Mutex<()>,
}

/// What the repairer is asked for.
pub enum RepairerMessage {
    /// Lower the power limit of these hot GPUs, whose job stays on them.
    CapPower(Vec<GpuUuid>),
}

/// What the metering task is told.
pub enum MeteringMessage {
    /// The stored jobs may have changed.
    JobsChanged,
    /// The sampler has read the GPUs.
    Sample(Sample),
    /// The watcher is about to stop or restart.
    Stop,
}

/// What the job supervisor is told.
pub enum SupervisorMessage {
    /// A pass has run, so the node's faults or jobs may have changed.
    NodeChanged,
    /// Another node says how a job is doing there.
    Update(Box<JobUpdate>),
    /// A job's first node has decided what to do about a fault here.
    Decided(Box<DecisionRecord>),
}

impl Channels {
    /// Tells every task that acts on the node's health that a pass has run, here or in a hook.
    pub fn node_changed(&self) {
        self.checker.wake();
        self.leftovers.wake();
        self.standby_updater.wake();
        self.notifier.wakeup().wake();
        self.hub_sender.wake();
        self.repairer.wakeup().wake();
        self.job_supervisor.send(SupervisorMessage::NodeChanged);
        lock(&self.after_passes).iter().for_each(Wakeup::wake);
    }

    /// A new wake-up, which [`Self::node_changed`] gives.
    pub fn wakeup_after_passes(&self) -> Wakeup {
        subscribe(&self.after_passes)
    }

    /// A new wake-up, which [`Self::hook_has_run`] gives.
    pub fn wakeup_after_hooks(&self) -> Wakeup {
        subscribe(&self.after_hooks)
    }

    /// Tells the tasks for which a hook may have left work in the runtime directory.
    pub fn hook_has_run(&self) {
        lock(&self.after_hooks).iter().for_each(Wakeup::wake);
    }

    /// Has the jobs' totals saved and the driver closed, and waits a few seconds at most for that.
    pub fn stop_metering(&self) {
        self.metering.send(MeteringMessage::Stop);
        wait::until_true(Instant::now() + METERING_STOPS_WITHIN, || {
            self.metering_has_stopped.load(Ordering::Acquire)
        });
    }
}

fn subscribe(wakeups: &Mutex<Vec<Wakeup>>) -> Wakeup {
    let wakeup = Wakeup::default();
    lock(wakeups).push(wakeup.clone());
    wakeup
}

fn lock(wakeups: &Mutex<Vec<Wakeup>>) -> MutexGuard<'_, Vec<Wakeup>> {
    wakeups.lock().unwrap_or_else(PoisonError::into_inner)
}
