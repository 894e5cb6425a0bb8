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

    let reports = nodes.iter().filter_map(|it| Some((it.name(), it.report.as_ref().ok()?)));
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

/// Only its agent knows whether a node still has jobs.
fn peer(node: &ReportedNode) -> Peer {
    let mut peer = node.peer.clone();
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
