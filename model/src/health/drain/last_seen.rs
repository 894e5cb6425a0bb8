//! What the scheduler last showed of the node, from which the next look tells who has changed it.

use serde::{Deserialize, Serialize};

use crate::readings::scheduler::SchedulerNode;
use crate::types::time::UnixTime;

/// What is kept from one look at the scheduler to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LastSeen {
    /// The reason for which gpuvet wants the node out, until the node returns. The scheduler
    /// wipes its own copy when it lifts a drain.
    pub reason: Option<String>,
    /// The node has been drained under that reason, and did not only wait behind another's.
    pub was_shown: bool,
    /// Nobody but the scheduler has replaced the reason since.
    pub is_still_ours: bool,
    /// When the scheduler's daemon on the node started, as of its last registration.
    pub daemon_started: UnixTime,
    /// The node has rebooted, and its registration may lift its drain.
    pub may_return_by_itself: bool,
    /// The scheduler has had the node DOWN ever since it rebooted.
    pub is_down_from_reboot: bool,
    /// Software has lifted the drain of a node that owes a load test or needs service.
    pub lift: Option<Lift>,
    /// The state is new, and the scheduler has not been read since.
    pub first_look: Option<FirstLook>,
}

/// How soon a new state must read the scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FirstLook {
    /// The node has only just booted, and its reboot may have lifted a drain.
    BeforeAnyJob,
    /// When there is cause to.
    Later,
}

/// How far gpuvet has come with a drain that software has lifted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lift {
    /// The node is still in service.
    Noticed,
    /// It is drained again, but jobs may have been sent to it in between.
    Undone,
}

impl LastSeen {
    /// Takes note of the node as it is now.
    pub fn update(&mut self, node: &SchedulerNode) {
        let has_rebooted = self.may_return_by_itself || node.resumes_after_reboot;
        let is_held = node.drained && !node.resumes_after_reboot;
        self.is_down_from_reboot = node.down && (self.is_down_from_reboot || has_rebooted);
        self.may_return_by_itself = has_rebooted && node.down && !is_held;
        self.daemon_started = node.slurmd_started;

        if node.is_drained_by_us() {
            self.show(node.corrected_reason.as_ref().unwrap_or(&node.reason));
        } else if node.drained && node.own_reason.is_none() {
            self.is_still_ours = false;
        }
        if node.drained {
            self.undo_lift();
        }
    }

    /// The node is drained under this reason of ours.
    pub fn show(&mut self, reason: &str) {
        self.reason = Some(reason.into());
        self.was_shown = true;
        self.is_still_ours = true;
        self.undo_lift();
    }

    fn undo_lift(&mut self) {
        if self.lift.is_some() {
            self.lift = Some(Lift::Undone);
        }
    }

    /// The node has returned, or is to stay in service.
    pub fn forget_drain(&mut self) {
        *self = Self {
            daemon_started: self.daemon_started,
            may_return_by_itself: self.may_return_by_itself,
            ..Self::default()
        };
    }

    /// Whether the node has been deleted since, and has registered as a new one.
    pub fn was_deleted(&self, node: &SchedulerNode) -> bool {
        let was_seen = self.daemon_started != UnixTime::default();
        node.registers_afresh && was_seen && node.slurmd_started != self.daemon_started
    }

    /// Whether a drain that is gone may have gone with the registration after a reboot. If the
    /// scheduler has yet to hear from this boot, a person has lifted it.
    pub fn was_lifted_by_reboot(&self, node: &SchedulerNode) -> bool {
        let has_registered = node.slurmd_started != self.daemon_started;
        // A person cannot have answered a reason that they never saw.
        self.may_return_by_itself && (has_registered || !self.was_shown)
    }
}
