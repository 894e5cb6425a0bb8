//! A healthy node makes one write in five minutes, which its heartbeat shares with its pods.

use std::sync::atomic::{AtomicBool, Ordering};

use gpuvet_os::task::Wakeup;

/// The heartbeat's turn to write, which another task can ask for.
#[derive(Default)]
pub struct HeartbeatTurn {
    is_wanted: AtomicBool,
    is_granted: AtomicBool,
    /// It wakes the task that has asked.
    pub wakeup: Wakeup,
}

impl HeartbeatTurn {
    /// Returns whether the turn has come. If not, it is asked for as long as it `is_wanted`.
    pub fn take(&self, is_wanted: bool) -> bool {
        let is_granted = self.is_granted.swap(false, Ordering::Relaxed);
        (self.is_wanted).store(is_wanted && !is_granted, Ordering::Relaxed);
        is_granted
    }

    /// For a heartbeat that is due. Returns whether its turn has gone to the other task.
    pub fn offer(&self) -> bool {
        let is_wanted = self.is_wanted.swap(false, Ordering::Relaxed);
        if is_wanted {
            self.is_granted.store(true, Ordering::Relaxed);
            self.wakeup.wake();
        }
        is_wanted
    }
}
