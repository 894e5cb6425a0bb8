//! A healthy node makes one write in five minutes, which its heartbeat shares with its pods and
//! its report.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use gpuvet_model::messages::report::NodeReport;
use gpuvet_os::task::Wakeup;

/// The heartbeat's turn to write, which another task can ask for.
#[derive(Default)]
pub struct HeartbeatTurn {
    is_wanted: AtomicBool,
    is_granted: AtomicBool,
    report: Mutex<Option<NodeReport>>,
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

    /// Sets the report that is to go with the next heartbeat, and returns the one before it.
    pub fn replace_report(&self, report: Option<NodeReport>) -> Option<NodeReport> {
        let mut waiting = self.report.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut waiting, report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_goes_only_to_a_task_that_waits_for_it_and_only_once() {
        let turn = HeartbeatTurn::default();
        assert!(!turn.offer());
        assert!(!turn.take(true));
        assert!(!turn.take(false));
        assert!(!turn.offer());

        assert!(!turn.take(true));
        assert!(turn.offer());
        assert!(turn.take(true));
        assert!(!turn.offer());
    }
}
