use std::time::Duration;

use super::*;
use crate::checks::{Check, Finding};
use crate::health::explain::explain;
use crate::health::pause::PauseOrder;
use crate::health::scheduler_copy::SchedulerCopy;
use crate::health::silence::Silence;
use crate::messages::AgentPod;
use crate::messages::admin::{AdminAnswer, AdminRequest, Outcome};
use crate::testing::{Node, pause, xid};
use crate::types::time::Monotonic;

fn checked_node() -> Node {
    let mut node = Node::new();
    node.pass();
    node
}

fn write(node: &mut ReportedNode, change: impl FnOnce(&mut SchedulerCopy)) {
    let update = SchedulerCopy::update(&node.peer.state, change).unwrap();
    update.apply_to(&mut node.peer.state);
}

#[test]
fn a_healthy_node_has_nothing_new_to_tell_and_a_fault_is_urgent() {
    let mut node = checked_node();
    let first = node.report();
    assert!(serde_json::to_string(&first).unwrap().len() < 800);
    node.after(3600).pass();
    assert_eq!(News::between(&first, &node.report()), None);

    node.log([xid(0, 31)]);
    node.pass();
    let warned = node.report();
    assert_eq!(News::between(&first, &warned), Some(News::Warning));
    node.after(1).log([xid(0, 31)]);
    node.pass();
    assert_eq!(News::between(&warned, &node.report()), Some(News::Figures));
    node.log([xid(1, 119)]);
    node.pass();
    assert_eq!(News::between(&warned, &node.report()), Some(News::Fault));
}

#[test]
fn what_flaps_each_second_is_written_every_few_minutes_and_holds_up_nothing_graver() {
    let mut pace = Pace::default();
    let mut writes = 0;
    for second in 0..3600 {
        let now = Monotonic(0).plus(Duration::from_secs(second));
        if pace.wait(News::Warning, now).is_zero() {
            pace.record(News::Warning, now);
            writes += 1;
        }
        assert!(pace.wait(News::Fault, now).is_zero());
    }
    assert_eq!(writes, 12 + 3);
}

#[test]
fn a_flood_of_findings_leaves_a_small_report_that_has_the_worst() {
    let mut node = checked_node();
    node.log([xid(1, 119)]);
    node.pass();
    let unreadable = |number| Finding {
        part: Some(format!("mlx5_{number}")),
        ..Finding::unknown(Check::Site, None, &"x".repeat(150))
    };
    node.health.unknown = (0..200).map(unreadable).collect();
    let mut report = node.report();
    assert_eq!(
        report.evidence.findings,
        explain(&node.health, &node.config)
    );

    report.cut_to_size();
    let json = serde_json::to_string(&report).unwrap();
    assert!(report.is_cut && json.len() <= LARGEST_REPORT);
    assert_eq!(report.findings[0].xid(), Some(119));
    assert_eq!(report.evidence.findings[0].finding.xid(), Some(119));
    assert_eq!(serde_json::from_str::<NodeReport>(&json).unwrap(), report);
}

#[test]
fn an_order_counts_as_taken_only_by_the_word_of_an_agent_that_runs() {
    let mut node = checked_node();
    let now = node.now.wall;
    let order = PauseOrder {
        id: 7,
        pause: Some(pause()),
        ..PauseOrder::default()
    };
    let request = AdminRequest::Pause(order.clone());
    let mut reported = node.reported("n1");
    write(&mut reported, |copy| copy.order = Some(order.clone()));
    assert_eq!(reported.outcome_of(&request, now), None);

    node.health
        .take_pause_order(&order, &node.config, &node.now);
    reported.report = Ok(node.report());
    let taken = Outcome::Answered(AdminAnswer::OrderTaken);
    assert_eq!(reported.outcome_of(&request, now), Some(taken));
    let silent = Outcome::Silent("its agent has fallen silent".into());
    let later = now.plus(Duration::from_mins(16));
    assert_eq!(reported.outcome_of(&request, later), Some(silent));

    // A copy that is lost has not ended the pause.
    write(&mut reported, |copy| copy.order = None);
    assert_eq!(reported.outcome_of(&request, now), None);
}

#[test]
fn a_silence_for_a_gpu_that_is_not_there_is_refused() {
    let mut node = checked_node();
    let silence = Silence {
        id: 100_001,
        gpu_name: Some("GPU9".into()),
        until: node.now.wall.plus(Duration::from_hours(1)),
        ..Silence::default()
    };
    node.health.take_silence(&silence);
    let request = AdminRequest::TakeSilence(silence);
    assert_eq!(
        node.reported("n1").outcome_of(&request, node.now.wall),
        Some(Outcome::Refused("no GPU9 has answered there".into()))
    );
}

#[test]
fn a_node_cannot_put_its_own_words_in_an_admins_command() {
    let exec = |name: &str| {
        let (namespace, name) = ("gpuvet".into(), name.into());
        AgentPod { namespace, name }.exec()
    };
    assert_eq!(
        exec("gpuvet-x7").unwrap(),
        "kubectl exec -n gpuvet gpuvet-x7 --"
    );
    for name in ["", "a; reboot", "$(id)", "--server=x", "a\nb"] {
        assert_eq!(exec(name), None);
    }
}
