//! A job gets no second checkpoint signal, and a requeue that failed is tried again.

use std::time::Duration;

use gpuvet_engine::job::orders::carry_out;
use gpuvet_engine::job::orphans::end_orphans;
use gpuvet_model::config::Mode;
use gpuvet_model::config::Permit;
use gpuvet_model::config::job_options::{JobOptions, Signal};
use gpuvet_model::jobs::{self, Choice, Decision, Inputs, JobImpact, RestartCapacity, RunningJob};
use gpuvet_model::readings::job::Harm;
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::fake::{Call, Failure};

use crate::node::{Node, survive_crash};

fn decision(node: &Node, taken: Choice) -> Decision {
    let context = node.context();
    let config = &context.config;
    let now = context.now().wall;
    let mut policy = config.job_policy(&Default::default(), &JobOptions::default());
    policy.signal = Some(Signal::BATCH_USR1);
    let impact = JobImpact {
        node: "n1".into(),
        what: "GPU0 hot".into(),
        cause: "hot".into(),
        harm: Harm::Slow,
        since: now,
        drains: true,
        speed_percent: 50,
        alive: true,
        hot: Vec::new(),
        gpus: 1,
        drill: false,
        own_gpu_has_failed: false,
    };
    let mut decision = jobs::decide(Inputs {
        now,
        impact,
        job: running_job(),
        capacity: RestartCapacity::default(),
        policy,
        checkpoint: None,
        checkpoint_before: None,
        writing: false,
        progress: None,
        asked: None,
        least_gain: config.policy.least_gain,
        checkpoint_takes: config.policy.checkpoint_takes,
        permits: vec![Permit::CheckpointRequeue],
    });
    decision.taken = taken;
    decision
}

fn running_job() -> RunningJob {
    RunningJob {
        id: JobId(7),
        running: true,
        ..RunningJob::default()
    }
}

/// Takes the same decision three times, with the first `call` failing. Returns how often that call
/// took effect.
fn times_carried_out(taken: Choice, call: Call, failure: Failure) -> usize {
    let node = Node::new("goodput.tell_users = false");
    node.scheduler.cluster().running_jobs.push(running_job());
    let key = node.add_job(JobId(7));
    let decision = decision(&node, taken);

    node.scheduler.fail_call(0, failure);
    for _ in 0..3 {
        let context = node.context();
        let given = context.store(|store| store.job_orders(key)).unwrap();
        let scheduler = &mut *context.scheduler();
        survive_crash(|| carry_out(&context, scheduler, key, &given, &decision, Mode::Enforce));
    }
    let cluster = node.scheduler.cluster();
    cluster
        .carried_out
        .iter()
        .filter(|done| **done == call)
        .count()
}

#[test]
fn a_signal_is_sent_again_only_if_it_certainly_was_not_sent() {
    for (failure, expected) in [
        (Failure::NotSent, 1),
        (Failure::ReplyLost, 1),
        (Failure::CrashAfter, 1),
        // gpuvet cannot tell these from the two above, and a second signal does more harm than
        // none.
        (Failure::RequestLost, 0),
        (Failure::CrashBefore, 0),
    ] {
        assert_eq!(
            times_carried_out(Choice::CheckpointRequeue, Call::Signal, failure),
            expected,
            "{failure:?}"
        );
    }
}

#[test]
fn a_requeue_that_fails_is_tried_again_and_takes_effect_once() {
    for failure in [
        Failure::NotSent,
        Failure::RequestLost,
        Failure::ReplyLost,
        Failure::CrashAfter,
    ] {
        assert_eq!(
            times_carried_out(Choice::Requeue, Call::Requeue, failure),
            1,
            "{failure:?}"
        );
    }
}

#[test]
fn a_notice_that_fails_does_not_hold_up_the_requeue() {
    for failure in [Failure::NotSent, Failure::RequestLost, Failure::ReplyLost] {
        let node = Node::new("");
        node.scheduler.cluster().running_jobs.push(running_job());
        let key = node.add_job(JobId(7));
        node.scheduler.cluster().calls.clear();
        node.scheduler.fail_call(0, failure);

        let context = node.context();
        let decision = decision(&node, Choice::Requeue);
        carry_out(
            &context,
            &mut *context.scheduler(),
            key,
            &Default::default(),
            &decision,
            Mode::Enforce,
        )
        .unwrap();
        assert_eq!(
            node.scheduler.cluster().calls,
            [Call::Notify, Call::Requeue]
        );
    }
}

#[test]
fn a_job_is_ended_as_an_orphan_only_on_the_schedulers_word() {
    let node = Node::new("");
    node.add_job(JobId(7));
    let context = node.context();
    let has_ended = || {
        survive_crash(|| end_orphans(&context, &mut *context.scheduler(), Duration::ZERO));
        context.store(|store| store.jobs()).unwrap()[0]
            .1
            .end
            .is_some()
    };
    for failure in Failure::ALL {
        node.scheduler.fail_call(0, failure);
        assert!(!has_ended(), "{failure:?}");
    }
    assert!(has_ended());
}
