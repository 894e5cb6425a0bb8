//! A job that crashes is told once whose doing that was, also before any watcher has seen it.

use std::time::Duration;

use gpuvet_engine::job;
use gpuvet_engine::job::crash::explain;
use gpuvet_model::jobs::crash::FailedStep;
use gpuvet_model::readings::scheduler::{JobState, JobStatus};
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::fake::Call;

use crate::cluster::{connect, take_controllers_calls};
use crate::node::Node;

const JOB: JobId = JobId(7);

/// Two nodes, on whose GPU 0 a job runs.
fn two_nodes(settings: &str) -> [Node; 2] {
    let n1 = Node::new(settings);
    let n2 = n1.peer("n2");
    connect(&[&n1, &n2]);
    for node in [&n1, &n2] {
        node.start_job_on("n[1-2]", JOB, 1000, "0");
    }
    n1.wait(Duration::from_secs(5));
    set_state(&n1, JobState::Running, 5);
    [n1, n2]
}

fn set_state(node: &Node, state: JobState, ran_s: u64) {
    let ran_for = Duration::from_secs(ran_s);
    let status = JobStatus { state, ran_for };
    node.scheduler.cluster().job_statuses.insert(JOB, status);
}

fn fail(node: &Node, step: FailedStep) -> Option<String> {
    explain(&node.context(), JOB, step)
}

#[test]
fn a_failure_with_no_fault_is_told_nothing() {
    let [n1, n2] = two_nodes("");
    n2.log_xid(1, 31);
    assert_eq!(fail(&n1, FailedStep::Script), None);

    n1.scheduler.cluster().calls.clear();
    assert_eq!(fail(&n2, FailedStep::OnOtherNode(2)), None);
    assert_eq!(n1.scheduler.cluster().calls, []);
}

#[test]
fn whichever_step_fails_first_tells_of_a_fault_and_no_other_does() {
    let steps = [
        (0, FailedStep::Script),
        (0, FailedStep::OnFirstNode(2)),
        (1, FailedStep::OnOtherNode(2)),
    ];
    for (place, step) in steps {
        let nodes = two_nodes("");
        nodes[0].log_xid(0, 31);
        nodes[1].log_xid(0, 79);
        assert_eq!(
            fail(&nodes[place], step).unwrap(),
            "gpuvet: a GPU failed: GPU0 Xid 79 (fell off the bus) on n2. It was not your code. \
             That node is drained. The job is not requeued, so submit it again."
        );
        for (place, step) in steps {
            assert_eq!(fail(&nodes[place], step), None);
        }
    }
}

#[test]
fn a_programs_own_xid_is_told_once_in_each_attempt() {
    let [n1, n2] = two_nodes("");
    for _attempt in 0..2 {
        n1.log_xid(0, 13);
        n2.log_xid(0, 13);
        let line = fail(&n2, FailedStep::OnOtherNode(2)).unwrap();
        assert!(
            line.contains("own code caused a GPU error: GPU0 Xid 13"),
            "{line}"
        );
        assert_eq!(fail(&n1, FailedStep::Script), None);
        n1.assert_in_service();

        for node in [&n1, &n2] {
            job::end(&node.context(), JOB);
            node.start_job_on("n[1-2]", JOB, 1000, "0");
        }
        n1.wait(Duration::from_secs(5));
        assert_eq!(fail(&n1, FailedStep::Script), None);
    }
}

#[test]
fn a_requeued_job_is_told_so_by_its_script_which_outlasts_srun() {
    let [n1, n2] = two_nodes("");
    n2.log_xid(0, 79);
    set_state(&n1, JobState::Other, 0);
    assert_eq!(fail(&n2, FailedStep::OnOtherNode(2)), None);
    let line = fail(&n1, FailedStep::Script).unwrap();
    assert!(line.ends_with("is drained. The job is requeued."), "{line}");
}

#[test]
fn observe_mode_claims_no_drain_and_a_site_can_keep_silent() {
    let [n1, _n2] = two_nodes("mode = 'observe'");
    n1.log_xid(0, 79);
    let line = fail(&n1, FailedStep::Script).unwrap();
    assert!(line.contains("not your code. The job is not"), "{line}");

    let [n1, _n2] = two_nodes("goodput.tell_users = false");
    n1.log_xid(0, 79);
    assert_eq!(fail(&n1, FailedStep::Script), None);
}

#[test]
fn a_job_that_is_cancelled_has_its_nodes_asked_once_and_the_clusters_are_not_listed() {
    let [n1, _n2] = two_nodes("");
    set_state(&n1, JobState::Other, 5);
    take_controllers_calls(&n1);
    assert_eq!(fail(&n1, FailedStep::OnFirstNode(2)), None);
    assert_eq!(n1.scheduler.cluster().calls, [Call::JobStatus]);

    take_controllers_calls(&n1);
    assert_eq!(fail(&n1, FailedStep::Script), None);
    assert_eq!(take_controllers_calls(&n1), [Call::Node, Call::Node]);
}

#[test]
fn a_bug_on_each_node_of_a_large_step_is_left_to_the_first_but_a_fault_is_not() {
    let [n1, n2] = two_nodes("");
    n2.log_xid(0, 13);
    n2.health_check();
    take_controllers_calls(&n1);
    assert_eq!(fail(&n2, FailedStep::OnOtherNode(1000)), None);
    assert_eq!(n1.scheduler.cluster().calls, []);
    let line = fail(&n1, FailedStep::OnFirstNode(1000)).unwrap();
    assert!(line.contains("own code"), "{line}");

    n2.log_xid(0, 79);
    let line = fail(&n2, FailedStep::OnOtherNode(1000)).unwrap();
    assert!(line.contains("a GPU failed"), "{line}");
}
