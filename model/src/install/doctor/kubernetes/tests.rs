use std::time::Duration;

use super::*;
use crate::config::{Config, Mode};
use crate::install::doctor::Report;
use crate::install::doctor::tests::healthy_node;
use crate::messages::AgentPod;
use crate::messages::report::{Absence, Need, NodeReport, ReportedNode};
use crate::testing::Node;

const ALL_DUTIES: Duties = Duties {
    evicts: true,
    serves_metrics: true,
};

/// Each check that is not `ok`, as `FAIL check: what`.
fn problems(report: &Report) -> String {
    let mut lines = Vec::new();
    for diagnosis in &report.checks {
        if let Some(problem) = &diagnosis.problem {
            let label = if problem.grave { "FAIL" } else { "warn" };
            lines.push(format!("{label} {}: {}", diagnosis.check, problem.what));
        }
    }
    lines.extend(report.untried.iter().map(|it| format!("skip {}", it.check)));
    lines.join("\n")
}

/// Of three healthy nodes under the chart, after these changes.
fn of_cluster(break_nodes: fn(&mut [ReportedNode]), change: fn(&mut ClusterFacts)) -> String {
    let mut node = Node::new();
    node.pass();
    let mut nodes = ["n1", "n2", "n3"].map(|name| node.reported(name));
    for node in &mut nodes {
        let (namespace, name) = ("gpuvet".into(), "gpuvet-x7".into());
        report(node).pod = Some(AgentPod { namespace, name });
    }
    break_nodes(&mut nodes);
    let mut facts = ClusterFacts {
        nodes: &nodes,
        daemon_sets: Ok(vec![DaemonSet {
            namespace: "gpuvet".into(),
            name: "agent".into(),
            desired: 3,
            ready: 3,
            ..DaemonSet::default()
        }]),
        missing_rights: Ok(Vec::new()),
        has_policy: Ok(true),
        version: env!("CARGO_PKG_VERSION"),
        now: node.now.wall,
    };
    change(&mut facts);
    problems(&facts.diagnose())
}

fn report(node: &mut ReportedNode) -> &mut NodeReport {
    node.report.as_mut().unwrap()
}

#[test]
fn what_the_chart_lacks_is_named() {
    let found = |change| of_cluster(|_| (), change);
    assert_eq!(found(|_| ()), "");
    assert_eq!(
        found(|it| it.daemon_sets = Ok(Vec::new())),
        "FAIL daemonset: there is none of gpuvet's"
    );
    assert_eq!(
        found(|it| it.daemon_sets.as_mut().unwrap()[0].ready = 1),
        "FAIL daemonset: 1 of the 3 pods of gpuvet/agent are ready"
    );
    assert_eq!(
        found(|it| it.missing_rights = Ok(Right::needed(ALL_DUTIES)[10..12].into())),
        "FAIL rights: the agent's service account may not list resourceslices, create pods/eviction"
    );
    let no_lease = found(|it| it.missing_rights = Ok(Right::needed(ALL_DUTIES)[12..].into()));
    assert!(no_lease.starts_with("warn rights") && no_lease.contains("create leases, so"));
    assert!(found(|it| it.has_policy = Ok(false)).starts_with("warn admission policy"));
    assert_eq!(
        found(|it| it.has_policy = Err("forbidden".into())),
        "skip admission policy"
    );
    assert!(found(|it| it.nodes = &[]).starts_with("FAIL agents: no node has GPUs"));
}

#[test]
fn each_agents_trouble_is_named_with_its_nodes() {
    let found = |break_nodes| of_cluster(break_nodes, |_| ());
    assert_eq!(
        found(|nodes| nodes[1].report = Err(Absence::NeverReported)),
        "FAIL agents: n2: no agent has reported from it"
    );
    assert!(found(|nodes| report(&mut nodes[2]).version = "0.1".into()).ends_with("0.1 on n3"));
    assert_eq!(
        found(|nodes| report(&mut nodes[0]).mode = Mode::Observe),
        "warn mode: observe mode cordons nothing on n1"
    );
    assert_eq!(
        found(|nodes| for node in &mut nodes[1..] {
            report(node).trouble = [(Need::KernelLog, "denied".into())].into();
        }),
        "FAIL kernel log: no Xid is seen: on n[2-3], as on n2, denied"
    );
}

#[test]
fn old_reports_vouch_for_nothing() {
    let found = of_cluster(|_| (), |it| it.now = it.now.plus(Duration::from_hours(1)));
    assert!(found.starts_with("FAIL agents: n[1-3]: its agent has fallen silent"));
    assert!(found.contains("skip kernel log"));
}

#[test]
fn beside_an_agent_the_node_itself_is_checked() {
    let mut facts = AgentFacts {
        config: &Config::default(),
        node: healthy_node(),
        api_server: Ok(()),
        missing_rights: Ok(Vec::new()),
        kubelet: Ok(()),
        agent_answers: true,
    };
    assert_eq!(problems(&facts.diagnose()), "");
    facts.agent_answers = false;
    facts.kubelet = Err("no socket".into());
    assert_eq!(
        problems(&facts.diagnose()),
        "FAIL agent: it does not answer\nwarn kubelet: pods get no goodput: no socket"
    );
}

#[test]
fn a_node_that_is_down_is_no_mistake_in_the_installation() {
    let halt = |nodes: &mut [ReportedNode]| nodes[0].peer.state.down = true;
    let found = of_cluster(halt, |it| it.daemon_sets.as_mut().unwrap()[0].ready = 2);
    assert_eq!(found, "");
}
