//! A job's comment is written once, and whole where that is possible.

use std::time::Duration;

use gpuvet_engine::Clock;
use gpuvet_engine::comments::merger::{self, Merger};
use gpuvet_engine::comments::missing_records::MissingRecords;
use gpuvet_model::goodput::{Attempt, Ending, Record};
use gpuvet_model::types::id::JobId;
use gpuvet_os::task::{Inbox, Task};
use gpuvet_scheduler::fake::{Call, Failure};

use crate::node::{Node, survive_crash};

/// Job 7 runs on n1 and n2 for a minute.
fn run_a_job(node: &Node) {
    node.wait(Duration::from_mins(10));
    let start = node.clock.wall();
    node.wait(Duration::from_mins(1));
    node.scheduler.cluster().attempts.push(Attempt {
        job: JobId(7),
        start,
        end: Some(node.clock.wall()),
        ending: Some(Ending::Completed),
        nodes: "n[1-2]".into(),
        node_count: 2,
        gpus: Some(2),
        ..Attempt::default()
    });
}

fn receive_record(node: &Node, from: &str) {
    let attempt = node.scheduler.cluster().attempts[0].clone();
    let record = Record {
        version: Record::VERSION,
        job: JobId(7),
        node: from.into(),
        nodes: attempt.nodes,
        started: attempt.start,
        ended: attempt.end.unwrap(),
        saw_end: true,
        gpus: Vec::new(),
        checkpoints: Vec::new(),
        steps: Vec::new(),
        fault: None,
        hung_rank: None,
        late_rank: None,
        stops: Default::default(),
        stall_after: None,
        given_back: None,
        preflight_s: None,
    };
    merger::accept(&node.context(), &record, &Inbox::default()).unwrap();
}

/// The first step of a merger that has just started.
fn merge(node: &Node) {
    let context = node.context();
    Merger::new(&context, Inbox::default(), None)
        .step()
        .unwrap();
}

fn comment(node: &Node) -> String {
    node.scheduler.cluster().attempts[0].comment.clone()
}

fn writes(node: &Node) -> usize {
    let cluster = node.scheduler.cluster();
    cluster
        .carried_out
        .iter()
        .filter(|call| **call == Call::WriteComment)
        .count()
}

#[test]
fn a_missing_node_is_waited_for_and_its_late_record_mends_the_comment() {
    let node = Node::new("");
    run_a_job(&node);
    receive_record(&node, "n1");
    merge(&node);
    assert_eq!(comment(&node), "");

    node.wait(node.context().config.goodput.merge_wait);
    merge(&node);
    assert!(comment(&node).contains(" nodes=1/2 "), "{}", comment(&node));

    receive_record(&node, "n2");
    merge(&node);
    assert!(comment(&node).contains(" nodes=2/2 "), "{}", comment(&node));
}

#[test]
fn whichever_call_fails_the_comment_is_written_once() {
    for (place, call) in [Call::Attempts, Call::WriteComment, Call::Send]
        .into_iter()
        .enumerate()
    {
        for failure in Failure::ALL {
            let node = Node::new("");
            run_a_job(&node);
            receive_record(&node, "n1");
            receive_record(&node, "n2");
            node.scheduler.cluster().calls.clear();
            node.scheduler.fail_call(place, failure);

            survive_crash(|| merge(&node));
            assert_eq!(node.scheduler.cluster().calls[place], call);
            merge(&node);
            assert!(
                comment(&node).contains(" nodes=2/2 "),
                "{failure:?} at {call:?}"
            );
            assert_eq!(writes(&node), 1, "{failure:?} at {call:?}");
        }
    }
}

#[test]
fn a_job_is_marked_as_not_seen_only_if_no_record_has_come_since_it_was_found() {
    for (records_come, expected) in [(false, " nodes=0/2 "), (true, " nodes=2/2 ")] {
        let node = Node::new("");
        let context = node.context();
        let mut search = MissingRecords::new(&context, Box::new(|| vec!["n1".into(), "n2".into()]));
        search.step().unwrap();
        run_a_job(&node);
        search.step().unwrap();

        if records_come {
            receive_record(&node, "n1");
            receive_record(&node, "n2");
            merge(&node);
        }
        search.step().unwrap();
        assert!(comment(&node).contains(expected), "{}", comment(&node));
        assert_eq!(writes(&node), 1);
    }
}

/// The comments that a hub has archived.
#[derive(Default)]
struct Archived(std::sync::Mutex<Vec<String>>);

impl merger::JobArchive for Archived {
    fn archive_job(&self, job: &gpuvet_model::messages::FinishedJob) -> anyhow::Result<()> {
        self.0.lock().unwrap().push(job.comment.clone());
        Ok(())
    }

    fn note_slurmdbd(&self, _: Option<String>) {}
}

#[test]
fn the_hub_archives_a_job_that_it_marks_as_not_seen() {
    let node = Node::new("");
    let context = node.context();
    let hub = Archived::default();
    let mut search = MissingRecords::new(&context, Box::new(|| vec!["n1".into()])).on_hub(&hub);
    search.step().unwrap();
    run_a_job(&node);
    search.step().unwrap();
    search.step().unwrap();
    assert_eq!(*hub.0.lock().unwrap(), [comment(&node)]);
}

#[test]
fn a_search_for_missing_records_that_gets_no_reply_is_made_again() {
    let node = Node::new("");
    let context = node.context();
    let mut search = MissingRecords::new(&context, Box::new(|| vec!["n1".into(), "n2".into()]));
    search.step().unwrap();
    run_a_job(&node);

    node.scheduler.fail_call(0, Failure::ReplyLost);
    assert!(search.step().is_err());
    search.step().unwrap();
    search.step().unwrap();
    assert!(comment(&node).contains(" nodes=0/2 "), "{}", comment(&node));
}

#[test]
fn a_job_whose_records_were_lost_as_slurmdbd_went_away_for_days_is_still_marked() {
    let node = Node::new("");
    let context = node.context();
    let mut search = MissingRecords::new(&context, Box::new(|| vec!["n1".into(), "n2".into()]));
    search.step().unwrap();
    run_a_job(&node);

    node.scheduler.cluster().is_away = true;
    node.wait(Duration::from_hours(48));
    assert!(search.step().is_err());
    node.scheduler.cluster().is_away = false;
    search.step().unwrap();
    search.step().unwrap();
    assert!(comment(&node).contains(" nodes=0/2 "), "{}", comment(&node));
}

#[test]
fn a_record_whose_row_has_not_reached_slurmdbd_is_not_taken_for_an_earlier_attempts() {
    let node = Node::new("");
    run_a_job(&node);
    let first = Attempt {
        ending: Some(Ending::Requeued),
        ..node.scheduler.cluster().attempts[0].clone()
    };
    node.wait(Duration::from_mins(3));
    let second = Attempt {
        start: node.clock.wall().minus(Duration::from_mins(1)),
        end: Some(node.clock.wall()),
        ..node.scheduler.cluster().attempts[0].clone()
    };
    node.scheduler.cluster().attempts = vec![second.clone()];
    receive_record(&node, "n1");
    receive_record(&node, "n2");

    node.scheduler.cluster().attempts = vec![first];
    node.wait(node.context().config.goodput.merge_wait);
    merge(&node);
    assert_eq!(comment(&node), "");

    node.scheduler.cluster().attempts.insert(0, second);
    merge(&node);
    assert!(comment(&node).contains(" nodes=2/2 "), "{}", comment(&node));
}
