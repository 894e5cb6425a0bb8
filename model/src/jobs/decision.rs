//! Decides whether a running job that a fault has hit should stay or move.

use serde::{Deserialize, Serialize};

use super::inputs::hours;
use super::{Costs, Inputs, Rationale};
use crate::config::Permit;
use crate::named;
use crate::readings::job::Harm;

named! {
    /// What can be done with a running job.
    Choice {
        /// Leave it alone.
        CarryOn = "carry_on",
        /// Leave it running, and lower the power limit of its hot GPUs.
        CapPower = "cap_power",
        /// Signal the job if it has a signal, and requeue it after its next checkpoint.
        CheckpointRequeue = "checkpoint_requeue",
        /// Requeue it now.
        Requeue = "requeue",
    }
}

/// What to do with a running job, with all that led there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The best choice.
    pub advised: Choice,
    /// The best of the choices that the site has switched on.
    pub taken: Choice,
    /// The reason for the advice.
    #[serde(rename = "because")]
    pub rationale: Rationale,
    /// What each choice would cost.
    pub costs: Costs,
    /// Everything that the decision depends on.
    pub inputs: Inputs,
}

/// A decision and its outcome, as `gpuvet why` shows them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DecisionRecord {
    /// What was decided.
    pub decision: Decision,
    /// Why it could not be carried out. `None` if it was.
    pub error: Option<String>,
}

impl DecisionRecord {
    /// Whether this is about the same attempt as `earlier`, and differs only in its figures.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let new = &self.decision;
        let old = &earlier.decision;
        let same_attempt = new.inputs.job.start == old.inputs.job.start;
        let same_fault = new.inputs.impact.node == old.inputs.impact.node
            && new.inputs.impact.what == old.inputs.impact.what;
        let same_choices =
            new.advised == old.advised && new.taken == old.taken && new.rationale == old.rationale;
        let same_outcome = self.error.is_some() == earlier.error.is_some();
        same_attempt && same_fault && same_choices && same_outcome
    }
}

/// Decides what to do with a job. The same inputs always give the same decision.
pub fn decide(inputs: Inputs) -> Decision {
    let costs = inputs.costs();
    let (mut choices, rationale) = worthwhile_moves(&inputs, &costs);
    if !inputs.impact.hot.is_empty() && inputs.impact.harm < Harm::Fatal {
        choices.push(Choice::CapPower);
    }

    let advised = choices.first().copied().unwrap_or(Choice::CarryOn);
    let taken = choices
        .into_iter()
        .find(|&choice| is_permitted(choice, &rationale, &inputs))
        .unwrap_or(Choice::CarryOn);
    Decision {
        advised,
        taken,
        rationale,
        costs,
        inputs,
    }
}

fn is_permitted(choice: Choice, rationale: &Rationale, inputs: &Inputs) -> bool {
    let permits = &inputs.permits;
    match choice {
        Choice::CarryOn => true,
        Choice::CapPower => permits.contains(&Permit::CapPower),
        Choice::CheckpointRequeue => permits.contains(&Permit::CheckpointRequeue),
        Choice::Requeue if inputs.is_pod() => permits.contains(&Permit::Evict),
        Choice::Requeue => {
            let checkpoint_saved = *rationale == Rationale::CheckpointSaved;
            permits.contains(&Permit::Requeue)
                || (checkpoint_saved && permits.contains(&Permit::CheckpointRequeue))
        }
    }
}

/// The ways of moving the job that beat leaving it, best first, and the reason.
fn worthwhile_moves(inputs: &Inputs, costs: &Costs) -> (Vec<Choice>, Rationale) {
    use Choice::{CheckpointRequeue, Requeue};

    if let Some(obstacle) = obstacle_to_moving(inputs) {
        return (Vec::new(), obstacle);
    }
    match inputs.impact.harm {
        Harm::Corrupting => moves_of_broken_job(inputs, Rationale::ResultsMayBeWrong),
        Harm::Fatal => moves_of_broken_job(inputs, Rationale::GpuGone),
        Harm::Wounded if inputs.is_dead() => {
            moves_of_broken_job(inputs, Rationale::NoWorkSinceFault)
        }

        Harm::Wounded if inputs.is_pod() && inputs.impact.drains => {
            (vec![Requeue], Rationale::GpuFailed)
        }
        _ if inputs.is_pod() => (Vec::new(), Rationale::GpuStillWorks),

        _ if !inputs.capacity.is_enough() => (Vec::new(), Rationale::NowhereToRestart),
        Harm::Wounded if inputs.has_awaited_checkpoint() => {
            (vec![Requeue], Rationale::CheckpointSaved)
        }
        Harm::Wounded => (vec![CheckpointRequeue], Rationale::CanSaveFirst),
        Harm::Slow => moves_of_slow_job(inputs, costs),
    }
}

/// What rules out a move, however grave the fault is.
fn obstacle_to_moving(inputs: &Inputs) -> Option<Rationale> {
    if inputs.policy.protected {
        Some(Rationale::Protected)
    } else if !inputs.job.requeueable {
        Some(Rationale::NotRequeueable)
    } else if inputs.job.heterogeneous {
        Some(Rationale::Heterogeneous)
    } else if inputs.impact.drains && !inputs.capacity.drained {
        Some(Rationale::NodeNotDrained)
    } else {
        None
    }
}

/// A job that gains nothing by staying goes even if it then has to queue.
///
/// One that is pinned would wait for its node's repair. A site that requeues such jobs gets their
/// GPUs back by that, but to the owner it is no advice.
fn moves_of_broken_job(inputs: &Inputs, why: Rationale) -> (Vec<Choice>, Rationale) {
    if inputs.capacity.pinned && !inputs.permits.contains(&Permit::Requeue) {
        return (Vec::new(), Rationale::Pinned);
    }
    (vec![Choice::Requeue], why)
}

/// A job that is only slowed moves if that saves enough time.
fn moves_of_slow_job(inputs: &Inputs, costs: &Costs) -> (Vec<Choice>, Rationale) {
    let pays = |cost_h: f64| {
        let gain_h = costs.carry_on_h - cost_h;
        gain_h > 0.0 && gain_h >= hours(inputs.least_gain)
    };
    let pays_now = pays(costs.requeue_h);
    let pays_once_saved = pays(costs.checkpoint_requeue_h);
    let within_budget = costs.unsaved_h <= hours(inputs.policy.restart_budget);

    if pays_now && inputs.has_awaited_checkpoint() {
        return (vec![Choice::Requeue], Rationale::CheckpointSaved);
    }
    if pays_now && within_budget && !inputs.writing {
        let mut moves = vec![Choice::Requeue];
        if pays_once_saved {
            moves.push(Choice::CheckpointRequeue);
        }
        return (moves, Rationale::RestartCostsLess);
    }
    if pays_once_saved {
        return (
            vec![Choice::CheckpointRequeue],
            Rationale::RestartPaysOnceSaved,
        );
    }
    (Vec::new(), Rationale::GainTooSmall)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::Choice::*;
    use super::*;
    use crate::testing::{inputs, mark_at};
    use crate::types::id::GpuUuid;
    use crate::types::time::UnixTime;

    const HOUR: u64 = 60;

    fn usr1(inputs: &mut Inputs) {
        inputs.policy.signal = String::from("USR1").try_into().ok();
    }

    #[track_caller]
    fn advised(mut inputs: Inputs, change: impl FnOnce(&mut Inputs)) -> Choice {
        change(&mut inputs);
        let decision = decide(inputs);
        assert_eq!(
            decision.taken, decision.advised,
            "everything is switched on"
        );
        decision.advised
    }

    #[test]
    fn a_pod_goes_only_off_a_failed_gpu_of_a_cordoned_node_and_only_by_evict() {
        let pod = |harm, change: fn(&mut Inputs)| {
            let mut case = inputs(5, 72 * HOUR, 50);
            case.job.pod = Some("ml/train-0".into());
            case.impact.harm = harm;
            change(&mut case);
            decide(case)
        };
        for harm in [Harm::Wounded, Harm::Fatal, Harm::Corrupting] {
            assert_eq!(pod(harm, |_| ()).taken, Requeue);
            let spared: [fn(&mut Inputs); 4] = [
                |it| it.permits.retain(|permit| *permit != Permit::Evict),
                |it| it.capacity.drained = false,
                |it| it.job.requeueable = false,
                |it| it.policy.protected = true,
            ];
            for change in spared {
                let decision = pod(harm, change);
                assert_eq!(decision.taken, CarryOn);
                let answers = decision.answers().map(|(_, answer)| answer).join(" ");
                let words = format!("{} {} {answers}", decision.summary(), decision.notice());
                assert!(
                    !words.contains("requeue") && !words.contains("scontrol"),
                    "{words}"
                );
            }
        }
        assert_eq!(pod(Harm::Slow, |_| ()).advised, CarryOn);
        assert_eq!(
            pod(Harm::Wounded, |it| it.impact.drains = false).advised,
            CarryOn
        );

        let on_slurm = pod(Harm::Fatal, |it| {
            (it.job.pod, it.permits) = (None, vec![Permit::Evict])
        });
        assert_eq!(on_slurm.taken, CarryOn);
    }

    #[test]
    fn three_days_unsaved_and_four_hours_left_at_80_percent_carries_on() {
        let case = inputs(72 * HOUR, 4 * HOUR, 80);
        let costs = decide(case.clone()).costs;
        assert_eq!(
            [costs.carry_on_h, costs.requeue_h].map(|hours| (hours * 16.0).round()),
            [13.0, 1155.0]
        );
        assert_eq!(
            [advised(case.clone(), |_| ()), advised(case, usr1)],
            [CarryOn; 2]
        );
    }

    #[test]
    fn five_minutes_unsaved_and_three_days_left_at_75_percent_requeues() {
        assert_eq!(advised(inputs(5, 72 * HOUR, 75), |_| ()), Requeue);
    }

    #[test]
    fn work_over_the_budget_is_saved_first() {
        let case = inputs(3 * HOUR, 72 * HOUR, 75);
        assert_eq!(advised(case.clone(), |_| ()), CheckpointRequeue);
        assert_eq!(
            advised(case.clone(), |it| it.policy.restart_budget *= 6),
            Requeue
        );
        assert_eq!(
            advised(case.clone(), |it| it.checkpoint = None),
            CarryOn,
            "it may never save one"
        );
        let assumed = |it: &mut Inputs| {
            (it.checkpoint, it.policy.checkpoint_every) = (None, Some(Duration::from_mins(20)))
        };
        assert_eq!(advised(case, assumed), Requeue);
    }

    #[test]
    fn a_checkpoint_that_is_being_written_is_not_cut_off() {
        assert_eq!(
            advised(inputs(0, 72 * HOUR, 75), |it| it.writing = true),
            CheckpointRequeue
        );
    }

    #[test]
    fn a_contained_error_waits_for_the_next_checkpoint_if_the_job_is_alive() {
        let mut case = inputs(5, 72 * HOUR, 100);
        case.impact.harm = Harm::Wounded;
        assert_eq!(advised(case.clone(), |_| ()), CheckpointRequeue);
        assert_eq!(advised(case.clone(), |it| it.impact.alive = false), Requeue);
        case.asked = Some(case.now);
        assert_eq!(advised(case.clone(), |_| ()), CheckpointRequeue);
        case.checkpoint = mark_at(case.now);
        assert_eq!(
            advised(case.clone(), |it| it.writing = true),
            CheckpointRequeue
        );
        assert_eq!(
            advised(case, |it| it.permits = vec![Permit::CheckpointRequeue]),
            Requeue
        );
    }

    #[test]
    fn a_job_whose_gpus_rest_while_it_saves_is_not_taken_for_dead() {
        let mut case = inputs(60, 72 * HOUR, 100);
        let ago = |minutes: u64| UnixTime(case.now.0 - minutes * 60_000);
        let [fault, recently] = [ago(40), ago(29)];
        (case.impact.harm, case.impact.alive, case.impact.since) = (Harm::Wounded, false, fault);
        usr1(&mut case);
        assert_eq!(
            advised(case.clone(), |it| it.writing = true),
            CheckpointRequeue
        );
        assert_eq!(
            advised(case.clone(), |it| it.progress = Some(recently)),
            CheckpointRequeue
        );
        assert_eq!(
            advised(case.clone(), |it| it.asked = Some(recently)),
            CheckpointRequeue
        );
        assert_eq!(advised(case, |it| it.asked = Some(fault)), Requeue);
    }

    #[test]
    fn an_uncontained_error_advises_the_checkpoint_before_it() {
        let mut case = inputs(90, 72 * HOUR, 100);
        (case.impact.harm, case.checkpoint) = (Harm::Corrupting, mark_at(case.now));
        let decision = decide(case.clone());
        assert_eq!((decision.advised, decision.costs.unsaved_h), (Requeue, 1.5));
        assert!(decision.notice().contains(&format!(
            "checkpoint of {}",
            case.checkpoint_before.unwrap().at
        )));
    }

    #[test]
    fn a_lost_gpu_does_not_wait_even_for_room() {
        let lost = |it: &mut Inputs| {
            (it.impact.harm, it.capacity.spare_nodes, it.writing) = (Harm::Fatal, 0, true)
        };
        assert_eq!(advised(inputs(72 * HOUR, 4 * HOUR, 100), lost), Requeue);
    }

    #[test]
    fn a_pinned_job_is_told_how_to_get_off_its_node() {
        for harm in [Harm::Wounded, Harm::Fatal, Harm::Corrupting] {
            let mut case = inputs(60, 4 * HOUR, 100);
            (case.impact.harm, case.impact.alive) = (harm, false);
            case.capacity.pinned = true;

            let requeued = decide(case.clone());
            assert_eq!(requeued.taken, Requeue);
            assert!(requeued.notice().contains(" ReqNodeList=`"), "{harm}");

            case.permits.clear();
            let left = decide(case);
            let notice = left.notice();
            assert_eq!(left.advised, CarryOn, "{notice}");
            assert!(notice.contains("submit it again without"), "{notice}");
            assert!(!notice.contains("requeue"), "{notice}");
        }
    }

    #[test]
    fn a_slow_job_stays_if_it_has_nowhere_to_go() {
        let changes: [fn(&mut Inputs); 4] = [
            |it| it.capacity.spare_nodes = 0,
            |it| it.capacity.nodes_out = 2,
            |it| it.capacity.pinned = true,
            |it| it.capacity.drained = false,
        ];
        assert_eq!(
            changes.map(|change| advised(inputs(5, 72 * HOUR, 75), change)),
            [CarryOn; 4]
        );
    }

    #[test]
    fn what_is_not_switched_on_falls_back_to_the_next_best() {
        let mut case = inputs(5, 72 * HOUR, 75);
        case.impact.hot = vec![GpuUuid::default()];
        for (permits, taken) in [
            (vec![], CarryOn),
            (vec![Permit::CapPower, Permit::Reboot], CapPower),
            (
                vec![Permit::CapPower, Permit::CheckpointRequeue],
                CheckpointRequeue,
            ),
        ] {
            let decision = decide(Inputs {
                permits,
                ..case.clone()
            });
            assert_eq!((decision.advised, decision.taken), (Requeue, taken));
        }
        assert_eq!(advised(case, |it| it.job.requeueable = false), CapPower);
    }

    fn any_inputs() -> impl Strategy<Value = Inputs> {
        let facts = (
            0..6000_u64,
            0..6000_u64,
            0..=100_u32,
            prop::sample::select(Harm::ALL),
            any::<[bool; 4]>(),
        );
        facts.prop_map(
            |(unsaved, left, speed, harm, [alive, writing, asked, signal])| {
                let mut inputs = inputs(unsaved, left, speed);
                (inputs.impact.harm, inputs.impact.alive, inputs.writing) = (harm, alive, writing);
                inputs.asked = asked.then_some(UnixTime(0));
                if signal {
                    usr1(&mut inputs);
                }
                inputs
            },
        )
    }

    proptest! {
        #[test]
        fn a_job_that_cannot_be_requeued_or_is_protected_is_never_stopped(case in any_inputs()) {
            prop_assert_eq!(advised(case.clone(), |it| it.job.requeueable = false), CarryOn);
            prop_assert_eq!(advised(case, |it| it.policy.protected = true), CarryOn);
        }

        #[test]
        fn by_default_it_only_advises(case in any_inputs()) {
            prop_assert_eq!(decide(Inputs { permits: crate::config::Config::default().permitted(), ..case }).taken, CarryOn);
        }

        #[test]
        fn stored_inputs_give_the_same_decision(case in any_inputs()) {
            let decision = decide(case);
            let stored: Decision = serde_json::from_str(&serde_json::to_string(&decision).unwrap()).unwrap();
            prop_assert_eq!(decide(stored.inputs), decision);
        }
    }
}
