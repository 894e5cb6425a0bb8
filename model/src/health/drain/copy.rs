//! What the scheduler's copy holds of the drain.

use super::questions::{owes_test_or_service, withheld_comment};
use crate::config::Config;
use crate::health::ledger::Fault;
use crate::health::node_health::NodeHealth;
use crate::health::reason::{self, ParsedReason, is_for_hung_driver};
use crate::health::scheduler_copy::{CopiedDrain, SchedulerCopy};
use crate::readings::scheduler::SchedulerNode;
use crate::types::severity::Remedy;
use crate::types::time::UnixTime;

/// Makes the copy say all that the node wants kept in it.
pub fn fill_copy(
    copy: &mut SchedulerCopy,
    health: &NodeHealth,
    node: &SchedulerNode,
    config: &Config,
    now: UnixTime,
) {
    health.pauses.fill_copy(&mut copy.order, now);
    health.copy_silences(copy, now);

    // The reason would do, but `scontrol reboot` can replace it, and `nextstate` wipes it.
    let last_seen = &health.drain.last_seen;
    let is_hung = last_seen.reason.as_deref().is_some_and(is_for_hung_driver);
    let is_needed = health.may_be_diskless() && (is_hung || owes_test_or_service(health, config));
    // An operator replaces a tagged reason, and maybe the machine with its disk.
    let reason = last_seen
        .reason
        .clone()
        .filter(|_| (is_needed || last_seen.was_tagged()) && last_seen.was_shown);
    let withheld = withheld_event(health).filter(|_| health.may_be_diskless());
    let is_withheld = withheld.is_some();
    copy.drain = reason.or(withheld).map(|reason| CopiedDrain {
        reason,
        daemon_started: last_seen.daemon_started,
        is_withheld,
    });

    let has_sites_comment = SchedulerCopy::has_sites_comment(node);
    copy.withheld = withheld_comment(health).filter(|_| has_sites_comment);
}

/// The reason for a withheld fault that a reboot would repair, and of which it would leave no sign.
fn withheld_event(health: &NodeHealth) -> Option<String> {
    health.drain.state.withheld()?;
    let mut faults = health.ledger.draining().map(Fault::in_effect);
    let event = faults.find(|it| it.check.spec().is_event && it.remedy > Remedy::None)?;
    Some(reason::format(&event))
}

/// At the first look of a new state, takes in the drain that an earlier boot has left.
pub(super) fn restore_from_copy(health: &mut NodeHealth, node: &SchedulerNode) {
    let last_seen = &mut health.drain.last_seen;
    if last_seen.first_look.take().is_none() {
        return;
    }
    let Some(drain) = SchedulerCopy::of(node).drain else {
        return;
    };
    if drain.is_withheld {
        last_seen.reason = Some(drain.reason.clone());
    } else {
        last_seen.show(&drain.reason);
    }
    last_seen.daemon_started = drain.daemon_started;
    if !ParsedReason::parse(&drain.reason).is_some_and(|reason| reason.asks_for_test()) {
        health.return_gate.owe_for_unknown_fault();
    }
}
