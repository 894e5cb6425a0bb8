//! A job's first node speaks and acts for it. The other nodes only send updates to that one, so
//! nothing is done twice.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Choice, Decision, Inputs, JobImpact};
use crate::config::job_options::Signal;
use crate::goodput::{Checkpoint, Stall};
use crate::readings::job::Harm;
use crate::types::id::JobId;
use crate::types::stats;
use crate::types::time::{UnixTime, describe};

/// The most notices that one attempt gets, however often the decision changes.
const MOST_NOTICES: usize = 16;

/// What one node tells a job's first node about that job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobUpdate {
    /// The job's id.
    pub job: JobId,
    /// The node that sends the update.
    pub node: String,
    /// The newest checkpoint that this node knows of.
    pub checkpoint: Option<Checkpoint>,
    /// The time of the latest checkpoint or step.
    pub progress: Option<UnixTime>,
    /// The job's GPUs on this node that look hung, if any do.
    pub stall: Option<Stall>,
    /// What this node's faults do to the job, if anything.
    #[serde(rename = "trouble")]
    pub impact: Option<JobImpact>,
    /// How many of its GPUs here have been unused for long enough to look into, if any have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_gpus: Option<u32>,
    /// With a stall, what its idle and hung GPUs here have cost so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_gpu_seconds: Option<f64>,
}

impl JobUpdate {
    /// Whether this differs from `earlier` in more than its figures.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        let impact_changed = match (&self.impact, &earlier.impact) {
            (Some(new), Some(old)) => {
                new.what != old.what
                    || new.harm != old.harm
                    || new.drains != old.drains
                    || new.alive != old.alive
                    || new.own_gpu_has_failed != old.own_gpu_has_failed
                    || new.hot.len() != old.hot.len()
            }
            (new, old) => new.is_some() != old.is_some(),
        };
        impact_changed
            || self.checkpoint != earlier.checkpoint
            || self.stall.is_some() != earlier.stall.is_some()
            || self.unused_gpus != earlier.unused_gpus
    }

    /// What a stall has cost so far, on the nodes that have it.
    pub fn stalled_gpu_hours(updates: &[Self]) -> f64 {
        let seconds = updates.iter().filter_map(|it| it.unused_gpu_seconds);
        stats::total(seconds) / 3600.0
    }

    /// The impact that decides for the whole job. The order of `updates` does not matter.
    pub fn worst_impact(updates: &[Self]) -> Option<&JobImpact> {
        let impacts = updates.iter().filter_map(|update| update.impact.as_ref());
        impacts.min_by_key(|impact| {
            let gravity = (Reverse(impact.harm), impact.alive, impact.speed_percent);
            (gravity, impact.since, &impact.node)
        })
    }
}

/// One thing to do to a job.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Write this notice to its output.
    Tell(String),
    /// Ask it for a checkpoint with this signal.
    Signal(Signal),
    /// Stop it, and put it back in the queue.
    Requeue {
        /// Whether it then waits for its owner to release it.
        hold: bool,
    },
}

/// The orders that a job's first node has given about one attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOrders {
    /// When gpuvet began to wait for a checkpoint. `None` if it is not waiting.
    pub asked: Option<UnixTime>,
    /// Whether the attempt has been requeued, after which it gets no more orders.
    pub requeued: bool,
    /// The summary of each decision that the job has been told of.
    told: Vec<String>,
    told_of_stall: Option<UnixTime>,
}

impl JobOrders {
    /// Returns the orders that carry out a decision, and notes each as given. Store `self` before
    /// giving them, so that a crash cannot give one twice.
    pub fn handle_decision(&mut self, decision: &Decision) -> Vec<Order> {
        let mut orders = Vec::new();
        if self.requeued {
            return orders;
        }

        let summary = decision.summary();
        let may_tell_more = self.told.len() < MOST_NOTICES;
        if matters_to_owner(decision) && may_tell_more && !self.was_told(&summary) {
            self.mark_told(summary);
            orders.push(Order::Tell(decision.notice()));
        }

        let inputs = &decision.inputs;
        if inputs.has_awaited_checkpoint() {
            self.asked = None;
        }
        match decision.taken {
            Choice::Requeue => {
                self.requeued = true;
                let hold = inputs.has_suspect_checkpoint();
                orders.push(Order::Requeue { hold });
            }
            Choice::CheckpointRequeue if self.asked.is_none() => {
                if let Some(signal) = self.await_checkpoint(inputs) {
                    orders.push(Order::Signal(signal));
                }
            }
            Choice::CheckpointRequeue | Choice::CapPower | Choice::CarryOn => {}
        }
        orders
    }

    /// Begins to wait for a checkpoint. Returns the signal that asks for it, if one is to be sent.
    fn await_checkpoint(&mut self, inputs: &Inputs) -> Option<Signal> {
        // A checkpoint that is under way will do, and a signal might spoil it.
        if inputs.writing
            && let Some(under_way) = inputs.checkpoint
        {
            self.asked = Some(under_way.at);
            return None;
        }
        self.asked = Some(inputs.now);
        inputs.policy.signal
    }

    /// Makes an order that failed due again, by going back to what was noted `before` it.
    ///
    /// A requeue is always safe to repeat, since the attempt is first seen to be still running.
    /// A signal is repeated only if it is `certain` not to have arrived.
    pub fn handle_failure(&mut self, order: &Order, before: &Self, certain: bool) {
        if certain || matches!(order, Order::Requeue { .. }) {
            self.asked = before.asked;
            self.requeued = false;
        }
    }

    fn was_told(&self, summary: &str) -> bool {
        self.told.iter().any(|told| told == summary)
    }

    fn mark_told(&mut self, summary: String) {
        self.told.push(summary);
    }

    /// Returns a notice for the job's output, once for each stall, and notes it as given.
    /// `progress` is the latest that any node knows of.
    pub fn handle_stalls(
        &mut self,
        updates: &[JobUpdate],
        progress: Option<UnixTime>,
        stall_after: Duration,
        now: UnixTime,
    ) -> Option<String> {
        let stalls: Vec<(&Stall, &str)> = updates
            .iter()
            .filter_map(|update| Some((update.stall.as_ref()?, update.node.as_str())))
            .collect();
        let &(first, node) = stalls.iter().min_by_key(|(stall, _)| stall.since)?;

        let since = first.since.max(progress.unwrap_or_default());
        let hung_for = now.since(since);
        let was_told = self.told_of_stall.is_some_and(|told| told > since);
        if hung_for < stall_after || was_told {
            return None;
        }

        self.told_of_stall = Some(now);
        let hung_gpus = stalls.iter().map(|(stall, _)| stall.gpus.len()).sum();
        stall_notice(first, node, hung_gpus, hung_for)
    }
}

/// A job that is left alone and runs at full speed has nothing to be told.
fn matters_to_owner(decision: &Decision) -> bool {
    let impact = &decision.inputs.impact;
    decision.advised != Choice::CarryOn || impact.harm > Harm::Slow || impact.speed_percent < 100
}

/// Names the first GPU that hung, and counts the others on all nodes.
fn stall_notice(first: &Stall, node: &str, hung_gpus: usize, hung_for: Duration) -> Option<String> {
    let mut gpus = format!("GPU{} of {node}", first.gpus.first()?);
    if hung_gpus > 1 {
        gpus += &format!(" and {} more", hung_gpus - 1);
    }
    let mut how = describe(hung_for);
    if let Some(watts) = first.watts {
        how += &format!(" at {watts} W");
    }
    Some(format!(
        "gpuvet: this job looks hung. On {gpus}, a kernel has run for {how} without touching \
         memory, as in a collective that waits for a missing rank."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::{Inputs, decide};
    use crate::testing::{inputs, mark_at, slow_impact};

    fn kinds(given: &mut JobOrders, inputs: &Inputs) -> Vec<&'static str> {
        let kind = |order: &Order| match order {
            Order::Tell(_) => "tell",
            Order::Signal(_) => "signal",
            Order::Requeue { hold: false } => "requeue",
            Order::Requeue { hold: true } => "hold",
        };
        given
            .handle_decision(&decide(Inputs {
                asked: given.asked,
                ..inputs.clone()
            }))
            .iter()
            .map(kind)
            .collect()
    }

    #[test]
    fn a_job_is_signalled_once_and_requeued_once_whichever_node_complains() {
        let mut given = JobOrders::default();
        let mut case = inputs(180, 4000, 75);
        case.policy.signal = String::from("USR1").try_into().ok();
        assert_eq!(kinds(&mut given, &case), ["tell", "signal"]);
        case.impact.speed_percent = 70;
        assert!(kinds(&mut given, &case).is_empty());
        case.impact.node = "n2".into();
        assert_eq!(kinds(&mut given, &case), ["tell"]);
        case.checkpoint = mark_at(case.now);
        assert_eq!(kinds(&mut given, &case), ["tell", "requeue"]);
        case.impact.harm = Harm::Fatal;
        assert!(kinds(&mut given, &case).is_empty());
    }

    #[test]
    fn a_job_that_would_restart_from_a_corrupt_checkpoint_is_held() {
        let mut case = inputs(180, 4000, 100);
        case.impact.harm = Harm::Corrupting;
        assert_eq!(kinds(&mut JobOrders::default(), &case), ["tell", "requeue"]);
        case.checkpoint = mark_at(case.now);
        assert_eq!(kinds(&mut JobOrders::default(), &case), ["tell", "hold"]);
    }

    #[test]
    fn the_worst_trouble_decides_in_any_order() {
        let report = |impact| JobUpdate {
            impact: Some(impact),
            ..JobUpdate::default()
        };
        let mut reports = [
            slow_impact(50),
            slow_impact(90),
            JobImpact {
                harm: Harm::Wounded,
                ..slow_impact(100)
            },
        ]
        .map(report);
        assert_eq!(
            JobUpdate::worst_impact(&reports[..2])
                .unwrap()
                .speed_percent,
            50
        );
        reports.reverse();
        assert_eq!(
            JobUpdate::worst_impact(&reports).unwrap().harm,
            Harm::Wounded
        );
    }

    #[test]
    fn each_stall_is_told_once_unless_another_node_has_seen_progress() {
        let mut given = JobOrders::default();
        let at = UnixTime::from_secs;
        let mut told = |since, progress, now| {
            let stall = Some(Stall {
                gpus: vec![2, 3],
                since: at(since),
                watts: Some(104),
                has_worked: true,
            });
            let hung = JobUpdate {
                node: "n2".into(),
                stall,
                ..JobUpdate::default()
            };
            given.handle_stalls(
                &[hung],
                Some(at(progress)),
                Duration::from_secs(300),
                at(now),
            )
        };
        assert_eq!(told(100, 350, 400), None);
        assert!(
            told(100, 350, 650)
                .unwrap()
                .contains("GPU2 of n2 and 1 more, a kernel has run for 5 min at 104 W")
        );
        assert_eq!(told(100, 350, 9000), None);
        assert!(told(9100, 350, 9400).is_some());
    }
}
