//! What can be said of the drain without a transition.

use super::DrainState;
use super::last_seen::{FirstLook, Lift};
use crate::checks::Check;
use crate::config::{Config, Mode};
use crate::health::node_health::NodeHealth;
use crate::health::reason::{self, ParsedReason};
use crate::readings::scheduler::{SchedulerNode, is_ours};
use crate::types::severity::{Remedy, Severity};
use crate::types::time::UnixTime;

/// Why a pass runs, which decides how little is cause enough to call the scheduler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A line in the kernel log. These can come in floods.
    Event,
    /// A job's end, or the start of one without GPUs.
    Job,
    /// The start of a job with GPUs.
    GpuJobStart {
        /// The job has no other node.
        is_only_here: bool,
    },
    /// A regular check.
    Check,
    /// The scheduler has been seen to disagree with the node.
    Mismatch,
}

/// Whether there is something to do in the scheduler that should not wait for the next check.
pub fn is_urgent(health: &NodeHealth, now: UnixTime) -> bool {
    let state = health.drain.state();
    let awaits_drain = health.ledger.draining().any(|fault| {
        let is_withheld = state.withheld().is_some() && fault.finding.is_under_budget();
        !fault.drained_for && !is_withheld
    });
    let recount_is_due = state.recount_at().is_some_and(|at| at <= now);
    let must_look = health.drain.last_seen.first_look == Some(FirstLook::BeforeAnyJob);
    awaits_drain || recount_is_due || state.is_changing() || must_look || may_be_lifted(health)
}

/// Whether gpuvet knows of no drain and awaits none. Only then can an old view of the node not be
/// taken for an admin's resume.
pub fn has_no_drain(health: &NodeHealth) -> bool {
    *health.drain.state() == DrainState::InService && health.drain.last_seen.reason.is_none()
}

/// Whether software has lifted the drain, or may do so at any moment.
fn may_be_lifted(health: &NodeHealth) -> bool {
    let last_seen = &health.drain.last_seen;
    let may_return = last_seen.may_return_by_itself && last_seen.reason.is_some();
    may_return || last_seen.lift == Some(Lift::Noticed)
}

/// Whether the node is mended, and only its load test is still to come.
pub fn owes_test(health: &NodeHealth, config: &Config) -> bool {
    health.ledger.worst().is_none() && owes_test_or_service(health, config)
}

/// Whether the drain may end only with a load test or an admin's resume.
pub(super) fn owes_test_or_service(health: &NodeHealth, config: &Config) -> bool {
    let Some(reason) = &health.drain.last_seen.reason else {
        return false;
    };
    let reason = ParsedReason::parse(reason);
    let asks_for_test = reason.as_ref().is_some_and(ParsedReason::asks_for_test);
    let owes_test = health
        .return_gate
        .objection(asks_for_test, config)
        .is_some();

    // Only a node with a record of its drain can know that the service has been done.
    let is_mended = health.drain.state.drain().is_some() && health.ledger.worst().is_none();
    let asks_for_service = reason.is_some_and(|reason| reason.remedy == Remedy::Service);
    owes_test || (asks_for_service && !is_mended)
}

/// Whether a job that arrives now was sent because software returned the node without its test.
/// Where the scheduler has not answered since a reboot, that must be assumed.
pub fn was_returned_untested(health: &NodeHealth, config: &Config, has_answered: bool) -> bool {
    let is_unknown = !has_answered && may_be_lifted(health) && owes_test_or_service(health, config);
    health.drain.last_seen.lift.is_some() || is_unknown
}

/// Whether this pass should read the node's state. On a healthy node none does.
///
/// `mode` is the config's. A paused node with a fault asks too, since its pause may have ended.
pub fn needs_scheduler(health: &NodeHealth, occasion: Occasion, mode: Mode, now: UnixTime) -> bool {
    let state = health.drain.state();
    let urgent = mode == Mode::Enforce && is_urgent(health, now);
    let is_out = state.drain().is_some() || health.drain.last_seen.reason.is_some();
    let worst = health.ledger.worst();
    match occasion {
        Occasion::Event => urgent && health.pause().is_none(),
        Occasion::Mismatch => true,
        Occasion::Job | Occasion::GpuJobStart { .. } => {
            let is_withheld = state.withheld().is_some();
            urgent || is_out || (is_withheld && needs_new_count(health, occasion))
        }
        Occasion::Check => urgent || is_out || *state != DrainState::InService || worst.is_some(),
    }
}

/// Whether a withheld drain must count the budget now. That loads every node, but no job is to get
/// a failed GPU on the word of an old count.
pub(super) fn needs_new_count(health: &NodeHealth, occasion: Occasion) -> bool {
    let Occasion::GpuJobStart { is_only_here } = occasion else {
        return false;
    };
    let has_failed = health
        .ledger
        .worst()
        .is_some_and(|worst| worst.severity == Severity::Failed);
    // All of a large job's nodes would count at once. Where many wait, any room is soon taken.
    has_failed && (is_only_here || !health.drain.many_are_withheld)
}

/// The comment to give the node: a withheld drain, or else what is wrong with gpuvet's
/// installation, which shows in any mode. `None` if it is right already, or is someone else's.
pub fn comment(health: &NodeHealth, node: &SchedulerNode, mode: Mode) -> Option<String> {
    let is_withheld = health.drain.state().withheld().is_some();
    let is_anothers = !node.comment.is_empty() && !is_ours(&node.comment);
    if is_anothers || (is_withheld && mode == Mode::Observe) {
        return None;
    }

    let wanted = if let Some(comment) = withheld_comment(health) {
        comment
    } else if let Some(trouble) = health.installation.first() {
        reason::installation_comment(trouble)
    } else {
        String::new()
    };
    (wanted != node.comment).then_some(wanted)
}

pub(super) fn withheld_comment(health: &NodeHealth) -> Option<String> {
    health.drain.state().withheld()?;
    let worst = health.ledger.worst()?;
    let shared = health.drain.shared_cause.as_ref();
    let has_told = shared.is_some_and(|shared| shared.has_told());
    Some(reason::withheld_comment(&worst, has_told))
}

/// Whether what is happening to the node is a drill's doing.
pub(super) fn is_drill(health: &NodeHealth) -> bool {
    match health.ledger.worst() {
        Some(worst) => worst.check == Check::Drill,
        None => health
            .drain
            .state()
            .drain()
            .is_some_and(|drain| drain.is_drill),
    }
}
