//! The page of `gpuvet fleet`: the hub's review, with what the scheduler says at this moment.
//!
//! A review can be a minute old, and a command that was right then may be wrong now. So whether a
//! node is out of service, and what it waits for, is worked out afresh.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use gpuvet_model::checks::Finding;
use gpuvet_model::config::{Config, Mode};
use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::health::reason;
use gpuvet_model::health::repair::RepairPolicy;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::readings::scheduler::{JobOnNodes, ListedJob, Maintenance, OUR_PREFIX};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::time::UnixTime;
use jiff::civil::DateTime;
use serde::Serialize;

use super::attention::{AttentionItem, Concern};
use super::command::Command;
use super::controls::{Controls, Modes};
use super::entry::Entry;
use super::next_step::{Case, person};
use super::node_concerns::{KeptBy, item_in_service, item_out_of_service};
use super::replay::replay;
use super::review::{Review, rank};
use super::unused_jobs::UnusedJob;
use super::wait::Wait;
use super::would_have::WouldHave;
use crate::history::{GpuRecord, NodeEvent, NodeRecord};

/// All that `gpuvet fleet` shows.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Overview {
    /// When the hub made its review, or with no hub when the scheduler was asked.
    pub at: UnixTime,
    /// How many GPU nodes there are.
    pub nodes: u32,
    /// How many GPUs those have.
    pub gpus: u32,
    /// How many are drained or down, for any reason but a drill.
    pub nodes_out: u32,
    /// How many should have reported, and have not. Only a hub knows.
    pub nodes_silent: Option<u32>,
    /// See [`Modes::name`].
    pub mode: Option<&'static str>,
    /// How many nodes are in each mode.
    pub modes: Modes,
    /// `None` if the scheduler has not answered.
    #[serde(flatten)]
    pub controls: Option<Controls>,
    /// Why it has not.
    pub slurm_error: Option<String>,
    /// What needs attention, worst first.
    pub attention: Vec<Entry>,
    /// The jobs that hang, or hold GPUs without using them. Only a hub knows.
    pub unused_jobs: Option<Vec<UnusedJob>>,
    /// `None` without a hub, or if no node has only observed lately.
    pub would_have: Option<WouldHave>,
}

/// What has been read for an [`Overview`].
pub struct Sources<'a> {
    /// With no hub, it has only the time and the counts of nodes and GPUs.
    pub review: Review,
    /// `None` where there is no archive to read.
    pub hub: Option<FromHub>,
    /// Every node, or why the scheduler has not answered.
    pub nodes: Result<&'a [Peer], String>,
    /// The jobs of the nodes that are out of service.
    pub jobs: Vec<JobOnNodes>,
    /// The maintenance reservations.
    pub maintenance: Vec<Maintenance>,
    /// This host's config.
    pub config: &'a Config,
    /// Whose words to use.
    pub scheduler: SchedulerKind,
    /// The present.
    pub now: UnixTime,
    /// The present in this host's time zone.
    pub local_time: DateTime,
}

/// What the archive has besides the review.
#[derive(Default)]
pub struct FromHub {
    /// The records of [`troubled_nodes`].
    pub records: BTreeMap<String, NodeRecord>,
    /// The GPUs that are known as bad.
    pub marked_gpus: Vec<GpuRecord>,
    /// The start of the period to replay, and the events for it.
    pub to_replay: Option<(UnixTime, Vec<NodeEvent>)>,
}

/// Whether a GPU node is drained or down, for any reason but a drill.
pub fn is_out(node: &Peer) -> bool {
    let state = &node.state;
    node.has_gpus && (state.drained || state.down) && !reason::is_drill(&state.reason)
}

/// The nodes whose records an overview needs.
pub fn troubled_nodes<'a>(review: &'a Review, nodes: &'a [Peer]) -> BTreeSet<&'a str> {
    let items = review.attention.iter().filter(|item| is_of_service(item));
    let out = nodes.iter().filter(|node| is_out(node));
    let names = items
        .map(|item| &item.subject)
        .chain(out.map(|node| &node.name));
    names.map(String::as_str).collect()
}

/// Whether any node only observes now, or has had something to tell of that `since` then.
pub fn needs_replay(review: &Review, nodes: &[Peer], since: UnixTime, now: UnixTime) -> bool {
    let is_paused = |node: &Peer| SchedulerCopy::pause_of(&node.state, now).is_some();
    let any_observes = review.configured.iter().any(|it| !it.observe.is_empty());
    any_observes || review.last_observed >= Some(since) || nodes.iter().any(is_paused)
}

fn is_of_service(item: &AttentionItem) -> bool {
    matches!(
        item.concern,
        Concern::FaultyInService | Concern::Drained | Concern::Out
    )
}

impl Overview {
    /// Leaves only what is about these nodes. The counts and the controls stay the cluster's.
    pub fn keep_only(&mut self, nodes: &[String], now: UnixTime) {
        let nodes: BTreeSet<&str> = nodes.iter().map(String::as_str).collect();
        self.attention.retain(|entry| {
            let is_of_one = entry.nodes().iter().any(|node| nodes.contains(node));
            is_of_one || entry.item.concern == Concern::Hub
        });
        if let Some(jobs) = &mut self.unused_jobs {
            jobs.retain(|job| job.nodes.iter().any(|node| nodes.contains(node.as_str())));
        }
        if let Some(mut all) = self.would_have.take() {
            all.episodes.retain(|it| nodes.contains(it.node.as_str()));
            self.would_have = Some(WouldHave::of(all.episodes, all.budget, all.since, now));
        }
    }

    /// Leaves only those of the jobs with unused GPUs that still run, and says whose they are.
    pub fn keep_running_jobs(&mut self, running: &[ListedJob]) {
        if let Some(jobs) = &mut self.unused_jobs {
            jobs.retain_mut(|job| job.match_with(running));
        }
    }
}

impl Sources<'_> {
    /// Puts it all together.
    pub fn overview(&self) -> Overview {
        let (review, config, now) = (&self.review, self.config, self.now);
        let nodes = self.nodes.as_ref().ok().copied();
        let usage = match nodes {
            // No node has this name, so those with GPUs are counted.
            Some(nodes) => BudgetUsage::around("", nodes.to_vec()),
            None => BudgetUsage {
                nodes: review.nodes,
                ..BudgetUsage::default()
            },
        };
        let modes = Modes::of(review, nodes.unwrap_or_default(), config, now);
        let count_out = |nodes: &[Peer]| nodes.iter().filter(|node| is_out(node)).count() as u32;
        let to_replay = self.hub.as_ref().and_then(|hub| hub.to_replay.as_ref());
        let budget = usage.limit(&config.budget);

        Overview {
            at: review.at,
            nodes: review.nodes,
            gpus: review.gpus,
            nodes_out: nodes.map_or(review.nodes_out, count_out),
            nodes_silent: self.hub.as_ref().map(|_| review.nodes_silent),
            mode: modes.name(),
            modes,
            controls: nodes.map(|nodes| Controls::of(nodes, &usage, config, now)),
            slurm_error: self.nodes.as_ref().err().cloned(),
            attention: self.entries(&usage),
            unused_jobs: self.hub.as_ref().map(|_| review.unused_jobs.clone()),
            would_have: to_replay
                .map(|(since, events)| replay(events, budget, config, *since, now)),
        }
    }

    fn entries(&self, usage: &BudgetUsage) -> Vec<Entry> {
        let items = self.review.attention.iter();
        let items = items.filter(|item| self.nodes.is_err() || !is_of_service(item));
        let mut entries: Vec<Entry> = items.map(|item| self.plain_entry(item.clone())).collect();

        let withheld: BTreeMap<_, _> = usage
            .withheld
            .iter()
            .map(|(k, v)| (k, v.as_str()))
            .collect();
        let jobs = self.jobs_by_node();
        let usual_policy = RepairPolicy::of(self.config);
        let unreported = NodeRecord::default();
        let nodes = self.nodes.iter().copied().flatten();
        for node in nodes.filter(|node| node.has_gpus) {
            entries.extend(self.installation_entry(node));
            let record = self.hub.as_ref().and_then(|it| it.records.get(&node.name));
            let withheld = withheld.get(&node.name).copied();
            if record.is_none() && withheld.is_none() && !is_out(node) {
                continue;
            }
            let record = record.unwrap_or(&unreported);
            let pause = SchedulerCopy::pause_of(&node.state, self.now);
            let case = Case {
                state: &node.state,
                record,
                pause: pause.as_ref(),
                observes: match record.status {
                    Some(_) => record.observing.by_config,
                    None => self.hub.is_none() && self.config.mode == Mode::Observe,
                },
                usual_policy: &usual_policy,
                jobs: jobs.get(&node.name).cloned().unwrap_or_default(),
                maintenance: self.maintenance_of(&node.name),
                gpu_is_to_go_back: self.gpu_is_to_go_back(record),
                why: self.why(),
                scheduler: self.scheduler,
                now: self.now,
                local_time: self.local_time,
            };
            entries.extend(service_entry(node, &case, withheld));
        }
        entries.sort_by(|one, other| rank(&one.item).cmp(&rank(&other.item)));
        entries
    }

    /// The entry for an item whose next step does not depend on the scheduler.
    fn plain_entry(&self, item: AttentionItem) -> Entry {
        let command = match (item.concern, &item.gpu) {
            (Concern::Hub | Concern::HotRack | Concern::Drift, _) => None,
            (Concern::Silent, _) => Some(Command::Doctor),
            (Concern::Lemon, _) => Some(Command::FailedJobs),
            (Concern::KnownBad | Concern::EarlyWarning | Concern::Outlier, Some(gpu)) => {
                Some(Command::Gpu(gpu.clone()))
            }
            _ => Some(self.why()),
        };
        let waits = match item.concern {
            Concern::Silent => vec![person("since gpuvet may not be protecting it")],
            Concern::KnownBad => vec![person("to take the GPU out")],
            _ => Vec::new(),
        };
        Entry::new(item, waits, command)
    }

    /// What a node's comment says of gpuvet's own trouble there. A hub has that as a finding.
    fn installation_entry(&self, node: &Peer) -> Option<Entry> {
        let comment = SchedulerCopy::own_text(&node.state.comment);
        if self.hub.is_some() || reason::withheld_headline(comment).is_some() {
            return None;
        }
        let text = comment.strip_prefix(OUR_PREFIX)?;
        let item = AttentionItem::new(Concern::Warning, &node.name, text);
        Some(Entry::new(item, Vec::new(), Some(Command::Doctor)))
    }

    fn why(&self) -> Command {
        match self.hub {
            Some(_) => Command::Why,
            None => Command::WhyOnNode,
        }
    }

    fn jobs_by_node(&self) -> BTreeMap<String, Vec<Wait>> {
        let mut by_node: BTreeMap<String, Vec<Wait>> = BTreeMap::new();
        for job in &self.jobs {
            for node in hostlist::expand(&job.nodes).unwrap_or_default() {
                by_node.entry(node).or_default().push(Wait::for_job(job));
            }
        }
        by_node
    }

    fn maintenance_of(&self, node: &str) -> Vec<(UnixTime, UnixTime)> {
        let all = self.maintenance.iter();
        let its_own = all.filter(|it| hostlist::contains(&it.nodes, node));
        its_own.map(|it| (it.start, it.end)).collect()
    }

    fn gpu_is_to_go_back(&self, record: &NodeRecord) -> bool {
        let uuid = record.fault().and_then(Finding::gpu_uuid);
        let mut marked = self.hub.iter().flat_map(|hub| &hub.marked_gpus);
        let gpu = marked.find(|gpu| Some(&gpu.uuid) == uuid);
        let mark = gpu.and_then(|gpu| gpu.mark.as_ref());
        mark.is_some_and(|mark| !mark.rma && !mark.closed)
    }
}

/// The entry of a node that is out of service, or should be. `withheld` is its comment on that.
fn service_entry(node: &Peer, case: &Case, withheld: Option<&str>) -> Option<Entry> {
    let (name, state, record) = (node.name.as_str(), &node.state, case.record);
    if is_out(node) {
        let reason_time = Some(state.reason_time).filter(|&time| time > UnixTime(0));
        let item = item_out_of_service(
            name,
            record,
            &state.reason,
            record.out_since.or(reason_time),
        );
        let step = match item.concern {
            Concern::Drained => case.drained(),
            _ => case.out(),
        };
        return Some(Entry::new(item, step.waits, Some(step.command)));
    }

    let kept_by = if case.pause.is_some() {
        KeptBy::Pause
    } else if case.observes {
        KeptBy::ObserveMode
    } else if withheld.is_some() {
        KeptBy::Budget
    } else {
        KeptBy::Nothing(case.scheduler)
    };
    // A node that has only just been resumed has yet to learn of that.
    let from_hub = item_in_service(name, record, kept_by).filter(|_| record.out_reason.is_none());
    let item = from_hub.or_else(|| {
        let headline = reason::withheld_headline(SchedulerCopy::own_text(withheld?))?;
        Some(kept_by.item(name, headline))
    })?;
    let step = case.in_service(kept_by);
    Some(Entry::new(item, step.waits, Some(step.command)))
}
