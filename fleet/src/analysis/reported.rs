//! The page of `gpuvet fleet` with no hub, from what each node has published in the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuvet_model::config::{Budget, Config};
use gpuvet_model::health::budget::Peer;
use gpuvet_model::messages::report::{Absence, ReportedNode};
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::time::UnixTime;
use jiff::civil::DateTime;

use super::attention::{AttentionItem, Concern};
use super::overview::{FromHub, Overview, Sources};
use super::racks::Racks;
use super::review::FleetSnapshot;
use crate::history::{NodeRecord, NodeRecords};

/// The overview of these nodes. It has nothing that takes a history, such as outliers.
pub fn overview_of_reports(
    nodes: &[ReportedNode],
    now: UnixTime,
    local_time: DateTime,
) -> Overview {
    let nodes = Vec::from_iter(nodes.iter().filter(|node| node.is_guarded()));
    let config = Config {
        budget: commonest_budget(&nodes),
        ..Config::default()
    };
    let record = |node: &&ReportedNode| (node.name().into(), NodeRecord::of_report(node, now));
    let records: BTreeMap<String, NodeRecord> = nodes.iter().map(record).collect();
    let share = |(name, record): (&String, &NodeRecord)| (name.clone(), Arc::new(record.clone()));
    let snapshot = FleetSnapshot {
        nodes: &NodeRecords::from_iter(records.iter().map(share)),
        slurm_error: None,
        slurmdbd_error: None,
        marked_gpus: &[],
        lemons: &[],
        racks: &Racks::new(),
        config: &config,
        now,
    };
    let mut review = snapshot.review();
    let silent = Vec::from_iter(nodes.iter().filter_map(|node| silence_item(node, now)));
    review.nodes_silent = silent.len() as u32;
    review.attention.extend(silent);

    let peers = Vec::from_iter(nodes.iter().map(|node| peer(node)));
    let sources = Sources {
        review,
        hub: Some(FromHub {
            records,
            ..FromHub::default()
        }),
        nodes: Ok(&peers),
        jobs: Vec::new(),
        maintenance: Vec::new(),
        config: &config,
        scheduler: SchedulerKind::Kubernetes,
        now,
        local_time,
    };
    let mut overview = sources.overview();
    overview.unused_jobs = None;

    let reports = nodes
        .iter()
        .filter_map(|it| Some((it.name(), it.report.as_ref().ok()?)));
    let pods = BTreeMap::from_iter(reports.map(|(name, report)| (name, report.pod.as_ref())));
    for entry in &mut overview.attention {
        let pod = pods.get(entry.item.subject.as_str()).copied().flatten();
        entry.use_kubectl(pod);
    }
    overview
}

/// This host may have no config, and in a rollout the nodes' differ.
fn commonest_budget(nodes: &[&ReportedNode]) -> Budget {
    let mut counts: Vec<(&Budget, usize)> = Vec::new();
    for report in nodes.iter().flat_map(|node| &node.report) {
        match counts.iter_mut().find(|(it, _)| **it == report.budget) {
            Some((_, count)) => *count += 1,
            None => counts.push((&report.budget, 1)),
        }
    }
    let commonest = counts.into_iter().max_by_key(|&(_, count)| count);
    commonest.map(|(it, _)| it.clone()).unwrap_or_default()
}

/// Kubernetes gives a node that is not ready no reason, and does not say whether it has jobs.
fn peer(node: &ReportedNode) -> Peer {
    let mut peer = node.peer.clone();
    if peer.state.down && !peer.state.drained {
        peer.state.reason = Absence::NodeIsDown.to_string();
    }
    if let Ok(report) = &node.report {
        peer.state.busy = report.waits_for_jobs;
    }
    peer
}

/// A node that is down as a whole is shown as out of service.
fn silence_item(node: &ReportedNode, now: UnixTime) -> Option<AttentionItem> {
    let (text, since) = match node.present_report(now) {
        Ok(report) if report.is_unchecked => {
            ("its agent runs, but checks nothing".into(), Some(report.at))
        }
        Ok(_) | Err(Absence::NodeIsDown) => return None,
        Err(Absence::Silent) => (Absence::Silent.to_string(), node.last_heard()),
        Err(absence) => (absence.to_string(), None),
    };
    Some(AttentionItem {
        since,
        ..AttentionItem::new(Concern::Silent, node.name(), text)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gpuvet_model::checks::{Check, Finding};
    use gpuvet_model::health::reason;
    use gpuvet_model::messages::AgentPod;
    use gpuvet_model::messages::report::NodeReport;
    use gpuvet_model::readings::scheduler::SchedulerNode;
    use gpuvet_model::types::id::GpuUuid;
    use gpuvet_model::types::severity::Remedy;
    use gpuvet_model::types::time::Moment;

    use super::*;
    use crate::testing::fault;

    const NOW: UnixTime = UnixTime(1_800_000_000_000);

    fn healthy(name: &str) -> ReportedNode {
        let now = Moment {
            wall: NOW,
            ..Moment::default()
        };
        let config = Config::parse("budget.at_least = 3").unwrap();
        let mut report = NodeReport::new(&Default::default(), Default::default(), &config, &now);
        report.pod = Some(AgentPod {
            namespace: "gpuvet".into(),
            name: "gpuvet-x7".into(),
        });
        ReportedNode {
            peer: Peer {
                name: name.into(),
                has_gpus: true,
                state: SchedulerNode {
                    responding: true,
                    ..SchedulerNode::default()
                },
            },
            revision: String::new(),
            gpus: 8,
            heartbeat: Some(NOW),
            report: Ok(report),
        }
    }

    fn cordoned(remedy: Remedy, change: fn(&mut NodeReport)) -> ReportedNode {
        let finding = Finding {
            remedy,
            ..fault(Check::Xid, &GpuUuid("GPU-12345678".into()))
        };
        let mut node = healthy("gpu-a.example");
        let state = &mut node.peer.state;
        (state.drained, state.reason, state.reason_time) = (true, reason::format(&finding), NOW);
        let report = node.report.as_mut().unwrap();
        report.findings = vec![finding];
        change(report);
        node
    }

    fn overview(nodes: &[ReportedNode]) -> Overview {
        overview_of_reports(nodes, NOW, DateTime::default())
    }

    #[test]
    fn the_next_command_is_kubectls() {
        let next = |remedy, change| {
            let overview = overview(&[cordoned(remedy, change)]);
            overview.attention[0].next.clone().unwrap()
        };
        let exec = "kubectl exec -n gpuvet gpuvet-x7 -- gpuvet";
        assert_eq!(
            next(Remedy::Reboot, |_| ()),
            "kubectl drain gpu-a.example --ignore-daemonsets && ssh gpu-a.example reboot"
        );
        assert_eq!(
            next(Remedy::Reboot, |it| it.waits_for_jobs = true),
            "kubectl get pods -A --field-selector spec.nodeName=gpu-a.example"
        );
        assert_eq!(
            next(Remedy::Reset, |_| ()),
            format!("{exec} detach -- nvidia-smi --gpu-reset -i GPU-12345678")
        );
        assert_eq!(
            next(Remedy::Reset, |it| it.repair.is_keeping_evidence = true),
            format!("{exec} rma --list")
        );
        let mended_while_observing = |it: &mut NodeReport| {
            it.findings.clear();
            it.mode = gpuvet_model::config::Mode::Observe;
        };
        assert_eq!(
            next(Remedy::Reset, mended_while_observing),
            format!("{exec} diag --level standard && kubectl uncordon gpu-a.example")
        );
    }

    #[test]
    fn a_gpu_node_without_a_running_agent_is_silent_and_other_nodes_are_left_out() {
        let mut nodes = ["well", "stopped", "bare", "cpu"].map(healthy);
        let long_ago = NOW.minus(Duration::from_hours(1));
        nodes[1].heartbeat = Some(long_ago);
        nodes[1].report.as_mut().unwrap().at = long_ago;
        for node in &mut nodes[2..] {
            (node.heartbeat, node.report) = (None, Err(Absence::NeverReported));
        }
        nodes[3].peer.has_gpus = false;

        let overview = overview(&nodes);
        let items = overview.attention.iter().map(|entry| &entry.item);
        assert_eq!(
            Vec::from_iter(items.map(|it| (it.concern, it.subject.as_str(), it.since))),
            [
                (Concern::Silent, "bare", None),
                (Concern::Silent, "stopped", Some(long_ago))
            ]
        );
        assert_eq!((overview.nodes, overview.gpus), (3, 24));
        assert_eq!(overview.controls.unwrap().budget.limit, 3);
    }
}
