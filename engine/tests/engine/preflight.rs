//! A job that asks for it has its GPUs tested first, and is refused only where its node is drained.

use std::cell::{Cell, RefCell};
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_engine::Context;
use gpuvet_engine::job::preflight::Preflight;
use gpuvet_engine::job::{self, Admission, NewJob, note};
use gpuvet_model::checks::Check;
use gpuvet_model::jobs::preflight::TestOrder;
use gpuvet_model::load_test::{Grade, Outcome, Test};
use gpuvet_model::readings::example::h100;
use gpuvet_model::readings::job::Job;
use gpuvet_model::readings::scheduler::{JobState, JobStatus};
use gpuvet_model::types::id::{GpuRef, JobId};
use gpuvet_scheduler::fake::Call;

use crate::cluster::connect;
use crate::node::Node;

const JOB: JobId = JobId(7);
const TEST_TAKES: Duration = Duration::from_secs(10);

/// What came of one prolog.
#[derive(Debug)]
struct Prolog {
    admission: Admission,
    loaded: Vec<u32>,
    told: String,
}

/// Runs the prolog of a job on GPUs 0 and 1. If they are loaded, GPU 1 gets this grade.
fn prolog_on(nodes: &str, node: &Node, grade: Result<Grade, &str>) -> Prolog {
    node.wait(Duration::from_secs(1));
    let context = node.context();
    let new = NewJob {
        id: JOB,
        nodes: nodes.into(),
        gpu_positions: "0,1".into(),
        visible_devices: "0,1".into(),
        options: vec![("gpuvet-preflight".into(), String::new())],
        ..NewJob::default()
    };
    let loaded = RefCell::new(Vec::new());
    let load_test = |_: &Context, order: &TestOrder, _| {
        node.wait(TEST_TAKES);
        let mut outcomes = Vec::new();
        for index in (0..4).filter(|&index| order.gpus.contains(&h100(index).id.uuid)) {
            loaded.borrow_mut().push(index);
            let grade = if index == 1 { grade? } else { Grade::Pass };
            let gpu = GpuRef::from(&h100(index).id);
            outcomes.push(Outcome::new(Test::Burn, Some(&gpu), grade, "as measured"));
        }
        Ok(outcomes)
    };

    let admission = Cell::new(Admission::Start);
    let decided = |decision| admission.set(decision);
    let began = Instant::now();
    let pass = job::start(&context, &new, &decided);
    let preflight = Preflight::begin(&context, &new, began).unwrap();
    preflight.run(&pass, &load_test, &decided);
    Prolog {
        admission: admission.get(),
        loaded: loaded.take(),
        told: note::take(&context, JOB).unwrap_or_default(),
    }
}

fn prolog(node: &Node, grade: Grade) -> Prolog {
    job::end(&node.context(), JOB);
    prolog_on("n1", node, Ok(grade))
}

fn stored(node: &Node) -> Job {
    let mut jobs = node.context().store(|store| store.jobs()).unwrap();
    jobs.pop().unwrap().1
}

#[track_caller]
fn assert_starts(prolog: &Prolog, loaded: &[u32], told: &str) {
    assert_eq!(prolog.admission, Admission::Start, "{prolog:?}");
    assert_eq!(prolog.loaded, loaded, "{prolog:?}");
    assert!(prolog.told.contains(told), "{prolog:?}");
}

#[test]
fn a_job_without_the_option_has_no_preflight() {
    let node = Node::new("");
    assert!(Preflight::begin(&node.context(), &NewJob::default(), Instant::now()).is_none());
}

#[test]
fn a_pass_counts_for_later_jobs_for_an_hour_and_the_jobs_own_time_begins_after_it() {
    let node = Node::new("");
    assert_starts(&prolog(&node, Grade::Warn), &[0, 1], "GPUs on n1 passed.");
    let job = stored(&node);
    assert_eq!(job.started, node.context().now());
    assert_eq!(job.preflight.unwrap().as_secs(), TEST_TAKES.as_secs());

    assert_starts(&prolog(&node, Grade::Failed), &[], "passed a recent test");
    node.wait(Duration::from_hours(1));
    assert_starts(&prolog(&node, Grade::Pass), &[0, 1], "GPUs on n1 passed.");
    node.assert_in_service();
}

#[test]
fn a_gpu_that_is_wrong_or_slow_drains_its_node_and_the_job_is_refused() {
    for grade in [Grade::Failed, Grade::Degraded] {
        let node = Node::new("");
        assert_eq!(prolog(&node, grade).admission, Admission::Refuse);
        node.assert_drained("gpuvet: GPU1 test burn");
        assert_eq!(stored(&node).fault.unwrap().on("n1"), "diag@n1:GPU1");
        assert!(node.scheduler.cluster().calls.contains(&Call::Notify));

        job::end(&node.context(), JOB);
        assert_eq!(stored(&node).started, node.context().now());
        node.admin_resumes();
        assert_starts(&prolog(&node, Grade::Pass), &[0, 1], "passed.");
    }
}

#[test]
fn past_the_budget_a_slow_gpu_is_tested_once_and_refuses_no_job_but_a_wrong_one_does() {
    let node = Node::new("");
    node.others_spend_the_budget();
    let told = "n1 failed (GPU1 test burn: as measured), but gpuvet may not drain";
    assert_starts(&prolog(&node, Grade::Degraded), &[0, 1], told);
    assert_starts(&prolog(&node, Grade::Pass), &[], told);
    node.assert_in_service();

    node.wait(Duration::from_hours(1));
    assert_eq!(prolog(&node, Grade::Failed).admission, Admission::Refuse);
    node.assert_drained("gpuvet: GPU1 test burn");
}

#[test]
fn a_silence_or_an_override_lets_the_job_start_and_it_is_told() {
    let silenced = Node::new("");
    silenced.silence(Check::Diag, Duration::from_hours(1));
    let overridden = Node::new("[[override]]\ncheck = 'diag'\nseverity = 'warn'");
    for node in [silenced, overridden] {
        assert_starts(
            &prolog(&node, Grade::Failed),
            &[0, 1],
            "starts all the same",
        );
        node.assert_in_service();
    }
}

#[test]
fn nothing_is_loaded_in_observe_mode_or_where_the_site_has_switched_it_off() {
    for (settings, told) in [
        ("mode = 'observe'", "only observes"),
        ("diag.preflight = false", "switched the test off"),
    ] {
        let node = Node::new(settings);
        assert_starts(&prolog(&node, Grade::Failed), &[], told);
        assert_eq!(stored(&node).started, node.context().now());
    }
}

#[test]
fn a_test_with_no_result_is_no_pass_and_drains_nothing() {
    let node = Node::new("");
    let crashed = prolog_on("n1", &node, Err("no libcuda"));
    assert_starts(&crashed, &[0, 1], "No result on n1: no libcuda.");
    for grade in [Grade::Unknown, Grade::Unfinished] {
        assert_starts(
            &prolog(&node, grade),
            &[0, 1],
            "No result on n1: as measured.",
        );
    }
    node.assert_in_service();
}

/// The prologs of a job on two nodes, of which the second begins only when the first asks for it.
fn prologs_of_two(grade_on_n2: Grade) -> ([Node; 2], [Prolog; 2]) {
    let n1 = Node::new("");
    let n2 = n1.peer("n2");
    connect(&[&n1, &n2]);
    let status = JobStatus {
        state: JobState::Other,
        ran_for: Duration::ZERO,
    };
    n1.scheduler.cluster().job_statuses.insert(JOB, status);
    let prologs = thread::scope(|scope| {
        let first = scope.spawn(|| prolog_on("n[1-2]", &n1, Ok(Grade::Pass)));
        while !n1.scheduler.cluster().calls.contains(&Call::Send) && !first.is_finished() {
            thread::yield_now();
        }
        assert!(!first.is_finished());
        let second = prolog_on("n[1-2]", &n2, Ok(grade_on_n2));
        [first.join().unwrap(), second]
    });
    ([n1, n2], prologs)
}

#[test]
fn the_first_node_waits_for_the_others_and_speaks_for_all() {
    let ([_, n2], [first, second]) = prologs_of_two(Grade::Pass);
    assert_starts(&first, &[0, 1], "GPUs on n[1-2] passed.");
    assert_eq!(second.told, "");
    assert_eq!(stored(&n2).started, n2.context().now());
}

#[test]
fn another_nodes_failure_does_not_fail_the_first_nodes_prolog() {
    let ([n1, _], [first, second]) = prologs_of_two(Grade::Failed);
    assert_eq!(
        (first.admission, second.admission),
        (Admission::Start, Admission::Refuse)
    );
    assert!(n1.scheduler.cluster().calls.contains(&Call::JobStatus));
    n1.assert_in_service();
}
