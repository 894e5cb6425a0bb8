//! What needs attention now, worst first.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuvet_model::config::Config;
use gpuvet_model::messages::Status;
use gpuvet_model::types::time::{UnixTime, describe};
use serde::{Deserialize, Serialize};

use super::attention::{AttentionItem, Concern};
use super::compared_gpu::ComparedGpu;
use super::grouping::without_figures;
use super::lemons::Lemon;
use super::node_concerns::node_concerns;
use super::outlook::Outlook;
use super::racks::Racks;
use super::unused_jobs::UnusedJob;
use super::{baseline, drift, heat, partitions};
use crate::history::{GpuRecord, NodeRecord, NodeRecords};

/// A hub whose last review is older than this is stuck. A working one saves far more often.
const STUCK_AFTER: Duration = Duration::from_mins(5);

/// The state of the whole fleet at one moment, as the hub sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    /// When the hub made it.
    pub at: UnixTime,
    /// How many GPU nodes Slurm has.
    pub nodes: u32,
    /// How many GPUs those have.
    pub gpus: u32,
    /// How many nodes are drained or down, for any reason but a drill.
    pub nodes_out: u32,
    /// How many nodes should have reported, and have not.
    pub nodes_silent: u32,
    /// What needs attention, worst first.
    pub attention: Vec<AttentionItem>,
    /// The modes that the nodes' configs give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configured: Option<ConfiguredModes>,
    /// When a node in observe mode would last have been drained or returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_observed: Option<UnixTime>,
    /// When the hub first knew of any node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_since: Option<UnixTime>,
    /// The nodes that Slurm has dropped, in the order of their names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
    /// The jobs that hang, or hold GPUs without using them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused_jobs: Vec<UnusedJob>,
}

/// The nodes that are not known to enforce.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfiguredModes {
    /// Those in observe mode.
    pub observe: Vec<String>,
    /// Those that have never reported.
    pub unknown: Vec<String>,
}

impl Review {
    /// Whether two reviews differ in nothing but their time.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let Self {
            at: _,
            nodes,
            gpus,
            nodes_out,
            nodes_silent,
            attention,
            configured,
            last_observed,
            known_since,
            retired,
            unused_jobs,
        } = self;
        *nodes == other.nodes
            && *gpus == other.gpus
            && *nodes_out == other.nodes_out
            && *nodes_silent == other.nodes_silent
            && *attention == other.attention
            && *configured == other.configured
            && *last_observed == other.last_observed
            && *known_since == other.known_since
            && *retired == other.retired
            && *unused_jobs == other.unused_jobs
    }

    /// Dates each item that has no time of its own: as in the `last` review, or else as new.
    pub fn date_items(&mut self, last: &Self) {
        let identity = |item: &AttentionItem| {
            let words = without_figures(&item.text);
            (item.concern, item.subject.clone(), item.gpu.clone(), words)
        };
        // Slurm has the time of a drain.
        let is_undated = |item: &AttentionItem| {
            item.cause.is_none() && ![Concern::Drained, Concern::Out].contains(&item.concern)
        };
        let earlier = last.attention.iter().filter(|item| is_undated(item));
        let earlier: BTreeMap<_, _> = earlier.map(|item| (identity(item), item.since)).collect();
        for item in self.attention.iter_mut().filter(|item| is_undated(item)) {
            let since = earlier.get(&identity(item)).copied().flatten();
            item.since = since.or(Some(self.at));
        }
    }

    /// Puts a warning first if this stored review is not up to date, which its hub cannot say.
    ///
    /// The default review stands for a hub that has never stored one.
    pub fn warn_if_outdated(&mut self, hub_is_running: bool, now: UnixTime) {
        let is_missing = *self == Self::default();
        let age = now.since(self.at);

        let text = if is_missing && hub_is_running {
            "has only just started; ask again in a moment".into()
        } else if is_missing {
            "is not running".into()
        } else if !hub_is_running {
            format!(
                "is not running, so the nodes' reports are {} old",
                describe(age)
            )
        } else if age > STUCK_AFTER {
            format!(
                "is stuck, so the nodes' reports are {} old; see its log",
                describe(age)
            )
        } else {
            return;
        };
        self.warn_of_hub(text);
    }

    /// Puts something that is wrong with the hub itself at the head of the list.
    pub fn warn_of_hub(&mut self, text: String) {
        self.attention.insert(0, hub_item(text));
    }
}

/// All that the hub knows at one moment, from which it makes a [`Review`].
pub struct FleetSnapshot<'a> {
    /// The record of every node, including those that Slurm has dropped.
    pub nodes: &'a NodeRecords,
    /// Why slurmctld does not answer, if it does not.
    pub slurm_error: Option<&'a str>,
    /// Why slurmdbd could not be reached, if the last try failed.
    pub slurmdbd_error: Option<&'a str>,
    /// The GPUs that are known as bad.
    pub marked_gpus: &'a [GpuRecord],
    /// The lemons, which take long to find and so are found apart.
    pub lemons: &'a [Lemon],
    /// Each node's rack.
    pub racks: &'a Racks,
    /// The hub's own config.
    pub config: &'a Config,
    /// The time, by the hub's clock.
    pub now: UnixTime,
}

impl<'a> FleetSnapshot<'a> {
    /// Counts the nodes, and works out what needs attention.
    pub fn review(&self) -> Review {
        let mut review = Review {
            at: self.now,
            attention: self.attention(),
            ..Review::default()
        };
        let silent_after = self.config.hub.silent_after();
        let mut configured = ConfiguredModes::default();
        for (node, record) in self.current_nodes() {
            if record.status.is_none() {
                configured.unknown.push(node.into());
            } else if record.observing.by_config {
                configured.observe.push(node.into());
            }
            review.last_observed = review.last_observed.max(record.observing.changed);
            review.nodes += 1;
            review.gpus += record.gpu_count;
            review.nodes_out += u32::from(record.out_reason.is_some());
            review.nodes_silent += u32::from(record.is_silent(silent_after, self.now));
        }
        review.configured = Some(configured);
        review.known_since = self.nodes.values().map(|it| it.known_since).min();
        let retired = self.nodes.iter().filter(|(_, it)| it.retired.is_some());
        review.retired = retired.map(|(node, _)| node.clone()).collect();
        review.unused_jobs = UnusedJob::all_in(self.recent_statuses(), &self.config.goodput);
        review
    }

    /// A node that is off or silent may long have ended the jobs of its last status.
    fn recent_statuses(&self) -> impl Iterator<Item = (&'a str, &'a Status)> {
        let (silent_after, now) = (self.config.hub.silent_after(), self.now);
        self.current_nodes()
            .filter(move |(_, record)| now.since(record.last_heard) <= silent_after)
            .filter_map(|(node, record)| Some((node, record.status.as_ref()?)))
    }

    fn attention(&self) -> Vec<AttentionItem> {
        let mut items = Vec::new();
        if let Some(why) = self.slurm_error {
            items.push(hub_item(format!("cannot ask Slurm: {why}")));
        }
        if let Some(why) = self.slurmdbd_error {
            items.push(hub_item(format!("cannot write job comments: {why}")));
        }

        for (node, record) in self.current_nodes() {
            items.extend(node_concerns(node, record, self.config, self.now));
        }
        for lemon in self.lemons {
            items.push(AttentionItem::new(Concern::Lemon, &lemon.node, &lemon.text));
        }
        items.extend(self.marked_gpus.iter().filter_map(|gpu| self.bad_gpu(gpu)));

        let gpus = self.compared_gpus();
        items.extend(gpus.iter().filter_map(|gpu| self.early_warning(gpu)));
        items.extend(baseline::outliers(&gpus, self.now));
        items.extend(heat::hot_spots(&gpus, self.racks));
        items.extend(drift::odd_versions(self.statuses()));
        items.extend(partitions::odd_keys(self.statuses()));

        items.sort_by(|one, other| rank(one).cmp(&rank(other)));
        items
    }

    /// Returns the nodes that Slurm still has, in the order of their names.
    fn current_nodes(&self) -> impl Iterator<Item = (&'a str, &'a NodeRecord)> {
        self.nodes
            .iter()
            .filter(|(_, record)| record.retired.is_none())
            .map(|(node, record)| (node.as_str(), &**record))
    }

    fn statuses(&self) -> impl Iterator<Item = (&'a str, &'a Status)> {
        self.current_nodes()
            .filter_map(|(node, record)| Some((node, record.status.as_ref()?)))
    }

    fn compared_gpus(&self) -> Vec<ComparedGpu<'a>> {
        let mut gpus = Vec::new();
        for (node, record) in self.current_nodes() {
            let Some(status) = &record.status else {
                continue;
            };
            for gpu in &status.gpus {
                if let Some(readings) = record.readings.get(&gpu.uuid) {
                    gpus.push(ComparedGpu::new(node, gpu, readings, self.now));
                }
            }
        }
        gpus
    }

    fn early_warning(&self, gpu: &ComparedGpu) -> Option<AttentionItem> {
        let outlook = Outlook::of(
            gpu.readings,
            gpu.status.limit_celsius,
            self.config,
            self.now,
        )?;
        let mut item = gpu.item(Concern::EarlyWarning, &outlook.text);
        item.outlook = Some(outlook);
        Some(item)
    }

    /// Returns an item for a bad GPU that jobs could get. Otherwise its node's drain says it all.
    fn bad_gpu(&self, gpu: &GpuRecord) -> Option<AttentionItem> {
        let place = gpu.place.as_ref()?;
        let mark = gpu.mark.as_ref()?;
        let takes_jobs = self.nodes.get(&place.node)?.out_reason.is_none();
        let needs_attention = mark.untold || (mark.rma && takes_jobs);
        if !needs_attention {
            return None;
        }

        let text = format!("GPU{} is bad since {}", place.index, mark.describe());
        Some(AttentionItem::new(Concern::KnownBad, &place.node, text).with_gpu(Some(&gpu.uuid)))
    }
}

fn hub_item(text: String) -> AttentionItem {
    AttentionItem::new(Concern::Hub, "hub", text)
}

/// Orders items by their concern, early warnings by their date, and the rest by name.
pub(super) fn rank(item: &AttentionItem) -> (Concern, Option<UnixTime>, &str) {
    let due = item.outlook.as_ref().map(|outlook| outlook.due);
    (item.concern, due, &item.subject)
}

#[cfg(test)]
mod tests {
    use gpuvet_model::checks::{Check, Finding};
    use gpuvet_model::load_test::NodeSummary;
    use gpuvet_model::types::severity::Severity;

    use super::*;
    use crate::testing::{Cluster, fault};

    fn drained_for(reason: &str) -> NodeSummary {
        NodeSummary {
            out: true,
            reason: reason.into(),
            ..NodeSummary::default()
        }
    }

    #[test]
    fn the_worst_comes_first_and_silence_is_noticed() {
        let mut cluster = Cluster::new(7);
        cluster.report();

        let finding = fault(Check::Temperature, &cluster.uuid(0, 0));
        cluster.statuses[0].findings = vec![Finding {
            severity: Severity::Warn,
            ..finding.clone()
        }];
        cluster.statuses[1].findings = vec![finding];
        cluster.statuses[1].withheld = true;
        cluster.is_checked = |node| node != 4;
        // n5 and n6 stop reporting.
        cluster.statuses.truncate(5);
        for _ in 0..4 {
            cluster.report();
        }

        let powered_down = NodeSummary {
            is_off: true,
            ..NodeSummary::default()
        };
        let now = cluster.now;
        for (node, in_slurm) in [
            ("n0", drained_for("gpuvet: DRILL only")),
            ("n2", drained_for("gpuvet: GPU0 lost")),
            ("n3", drained_for("new cables")),
            ("n6", powered_down),
        ] {
            cluster.record(node).update_from_slurm(&in_slurm, now);
        }

        cluster.assert_attention(&[
            "faulty_in_service n1 GPU0 broken badly; the drain budget is spent",
            "silent n4 reports, but has not been checked for 20 min",
            "silent n5 has not reported for 20 min",
            "drained n2 GPU0 lost",
            "out n3 new cables",
            "warning n0 GPU0 broken",
        ]);
    }

    #[test]
    fn an_item_keeps_the_time_at_which_it_began() {
        let mut cluster = Cluster::new(3);
        let mut last = Review::default();
        let mut times = Vec::new();
        for round in 0..3 {
            if round == 1 {
                cluster.statuses[0].driver = Some("535".into());
                cluster.statuses[1].findings = vec![fault(Check::Temperature, &cluster.uuid(1, 0))];
            }
            cluster.report();
            times.push(Some(cluster.now));
            let mut review = cluster.review();
            review.date_items(&last);
            last = review;
        }
        let since: Vec<_> = last.attention.iter().map(|item| item.since).collect();
        assert_eq!(since, [times[1], times[1]]);
    }

    #[test]
    fn a_review_that_is_missing_or_old_says_why() {
        let minute = |number: u64| UnixTime::from_secs(number * 60);
        let never = UnixTime(0);
        let stuck = "is stuck, so the nodes' reports are 10 min old; see its log";
        for (at, is_running, expected) in [
            (minute(99), true, None),
            (minute(90), true, Some(stuck)),
            (
                minute(90),
                false,
                Some("is not running, so the nodes' reports are 10 min old"),
            ),
            (
                never,
                true,
                Some("has only just started; ask again in a moment"),
            ),
            (never, false, Some("is not running")),
        ] {
            let mut review = Review {
                at,
                ..Review::default()
            };
            review.warn_if_outdated(is_running, minute(100));
            let warning = review.attention.first().map(|item| item.text.as_str());
            assert_eq!(warning, expected);
        }
    }
}
