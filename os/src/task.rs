//! The loop that runs each thread of the watcher and the hub.
//!
//! A [`Task`] does one round of work in `step`, and returns when to run it again. The loop does
//! the waiting and logs the errors. Other threads reach a task through its [`Wakeup`], or through
//! an [`Inbox`] if they have something to tell it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use tracing::error;

use crate::threads;

const USUAL_RETRY: Duration = Duration::from_secs(5);
/// This many steps may come sooner than a task's pace allows.
const BURST: u32 = 8;

/// Work that one thread does again and again.
pub trait Task: Send {
    /// Does one round of work. The loop logs an error, and then asks [`Task::after_error`].
    fn step(&mut self) -> Result<Next>;

    /// When to run again after a step has failed.
    fn after_error(&mut self) -> Next {
        Next::After(USUAL_RETRY)
    }

    /// How long to wait after a wake-up, so that one step deals with a whole burst of messages.
    fn delay_after_wakeup(&self) -> Duration {
        Duration::ZERO
    }

    /// The least time from one step to the next, however often the task is woken. It holds only
    /// after a burst of steps, so it delays nothing on a node that is not busy.
    fn pace(&self) -> Duration {
        Duration::ZERO
    }
}

/// When a task runs its next step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// At once.
    Now,
    /// After this long, or at a wake-up if that comes first.
    After(Duration),
    /// At the next wake-up.
    WhenWoken,
    /// Never. The thread ends.
    Stop,
}

impl Next {
    /// At `time`, or at a wake-up if that comes first.
    pub fn at(time: Instant) -> Self {
        Self::After(time.saturating_duration_since(Instant::now()))
    }
}

/// Runs `task` on a thread of its own. Its first step comes at once.
///
/// A task that nothing wakes takes `&Wakeup::default()`. A panic ends the process, as in
/// [`threads::spawn`].
pub fn spawn(name: &str, mut task: Box<dyn Task>, wakeup: &Wakeup) -> Result<()> {
    let wakeup = wakeup.clone();
    threads::spawn(name, Box::new(move || run(task.as_mut(), &wakeup)))
}

fn run(task: &mut dyn Task, wakeup: &Wakeup) {
    let mut paced_until = Instant::now();
    loop {
        let next = task.step().unwrap_or_else(|error| {
            error!("{error:#}");
            task.after_error()
        });
        // A wake-up must not cut this short.
        thread::sleep(count_step(&mut paced_until, task.pace(), Instant::now()));

        let was_woken = match next {
            Next::Now => false,
            Next::After(pause) => wakeup.wait(pause),
            Next::WhenWoken => wakeup.wait(Duration::MAX),
            Next::Stop => return,
        };
        if was_woken {
            thread::sleep(task.delay_after_wakeup());
        }
    }
}

/// Returns how long to pause after a step. `paced_until` is when the steps so far would have ended,
/// had each been followed by `pace`.
fn count_step(paced_until: &mut Instant, pace: Duration, now: Instant) -> Duration {
    *paced_until = now.max(*paced_until) + pace;
    (*paced_until - now).saturating_sub(pace * BURST)
}

/// Ends a task's wait. Its clones wake the same task.
///
/// A wake-up that comes during a step causes another step, and several count as one.
#[derive(Clone, Default)]
pub struct Wakeup(Arc<Watched<bool>>);

impl Wakeup {
    /// Has the task run a step soon. It never blocks.
    pub fn wake(&self) {
        *self.0.lock() = true;
        self.0.changed.notify_all();
    }

    /// Returns whether a wake-up has come, and uses it. This is for a caller that runs the steps.
    pub fn take(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Returns whether a wake-up came within `timeout`, and uses that wake-up.
    fn wait(&self, timeout: Duration) -> bool {
        let (mut is_woken, _) = self
            .0
            .changed
            .wait_timeout_while(self.0.lock(), timeout, |is_woken| !*is_woken)
            .unwrap_or_else(PoisonError::into_inner);
        mem::take(&mut is_woken)
    }
}

/// The messages that wait for a task. Its clones share them, and each message wakes the task.
///
/// This is far less code for each type of message than `std::sync::mpsc`, and most of the
/// watcher's memory is its code.
pub struct Inbox<M> {
    messages: Arc<Watched<Vec<M>>>,
    wakeup: Wakeup,
}

impl<M> Inbox<M> {
    /// Adds a message. It never blocks.
    pub fn send(&self, message: M) {
        self.messages.lock().push(message);
        self.wakeup.wake();
    }

    /// Adds a message once fewer than `limit` wait, so that a slow task slows its sender down.
    pub fn send_bounded(&self, message: M, limit: usize) {
        self.messages
            .changed
            .wait_while(self.messages.lock(), |waiting| waiting.len() >= limit)
            .unwrap_or_else(PoisonError::into_inner)
            .push(message);
        self.wakeup.wake();
    }

    /// Removes all waiting messages, and returns them oldest first.
    pub fn take(&self) -> Vec<M> {
        let messages = mem::take(&mut *self.messages.lock());
        self.messages.changed.notify_all();
        messages
    }

    /// How many messages wait.
    pub fn waiting(&self) -> usize {
        self.messages.lock().len()
    }

    /// The wake-up to give to [`spawn`]. It also wakes the task with no message.
    pub fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }
}

impl<M> Default for Inbox<M> {
    fn default() -> Self {
        Self {
            messages: Arc::default(),
            wakeup: Wakeup::default(),
        }
    }
}

impl<M> Clone for Inbox<M> {
    fn clone(&self) -> Self {
        Self {
            messages: Arc::clone(&self.messages),
            wakeup: self.wakeup.clone(),
        }
    }
}

/// A value whose changes a thread can wait for.
#[derive(Default)]
struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    /// Fails in its first step, and then collects numbers until it has `wanted` of them.
    struct Collector {
        inbox: Inbox<u32>,
        wanted: usize,
        has_failed: bool,
        batches: Vec<Vec<u32>>,
    }

    impl Task for Collector {
        fn step(&mut self) -> Result<Next> {
            ensure!(self.has_failed, "the first step fails");
            self.batches.push(self.inbox.take());
            if self.batches.concat().len() == self.wanted {
                return Ok(Next::Stop);
            }
            Ok(Next::WhenWoken)
        }

        fn after_error(&mut self) -> Next {
            self.has_failed = true;
            Next::Now
        }
    }

    #[test]
    fn a_task_outlives_an_error_and_gets_every_message_in_order() {
        let inbox = Inbox::default();
        let mut collector = Collector {
            inbox: inbox.clone(),
            wanted: 100,
            has_failed: false,
            batches: Vec::new(),
        };

        thread::scope(|threads| {
            threads.spawn(|| run(&mut collector, inbox.wakeup()));
            for number in 0..100 {
                inbox.send_bounded(number, 4);
            }
        });

        assert_eq!(collector.batches.concat(), Vec::from_iter(0..100));
        assert!(collector.batches.iter().all(|batch| batch.len() <= 4));
    }

    #[test]
    fn a_pace_holds_only_after_a_burst_and_until_a_rest() {
        const PACE: Duration = Duration::from_secs(1);
        let mut now = Instant::now();
        let mut paced_until = now;
        for _ in 0..2 {
            let mut pauses = Vec::new();
            for _ in 0..10 {
                let pause = count_step(&mut paced_until, PACE, now);
                pauses.push(pause.as_secs());
                now += pause;
            }
            assert_eq!(pauses, [0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
            now += PACE * BURST;
        }
    }

    #[test]
    fn wakeups_that_come_before_a_wait_count_as_one() {
        let wakeup = Wakeup::default();
        wakeup.wake();
        wakeup.wake();

        assert!(wakeup.wait(Duration::MAX));
        assert!(!wakeup.wait(Duration::ZERO));
    }
}
