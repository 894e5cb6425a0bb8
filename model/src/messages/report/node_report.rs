//! One node's report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding};
use crate::config::{Budget, Config, Mode, Permit};
use crate::health::node_health::NodeHealth;
use crate::health::repair::RepairStatus;
use crate::health::silence::Silence;
use crate::messages::AgentPod;
use crate::messages::admin::NodeEvidence;
use crate::named;
use crate::types::text::one_line;
use crate::types::time::{Moment, UnixTime};

/// In bytes of JSON. The scheduler sends every node's report to whoever lists the nodes.
pub const LARGEST_REPORT: usize = 8 << 10;
const MOST_DECISIONS: usize = 5;
/// A node counts as unchecked once it has missed this many probes, and this much time has passed.
const MISSED_PROBES: u32 = 3;
const UNCHECKED_AFTER: Duration = Duration::from_mins(15);

named! {
    /// What an agent cannot do its work without.
    Need {
        /// A gpuvet.toml with no mistake.
        Config = "config",
        /// The kernel's log.
        KernelLog = "kernel log",
        /// The GPUs' driver.
        Driver = "driver",
        /// Its state directory.
        State = "state",
        /// The kubelet's socket, which says which pod has which GPU.
        Kubelet = "kubelet",
    }
}

impl Need {
    /// The one that this finding shows to be lacking.
    fn lacking_by(finding: &Finding) -> Option<Self> {
        match finding.check {
            Check::Config => Some(Self::Config),
            Check::KernelLog => Some(Self::KernelLog),
            Check::Driver => Some(Self::Driver),
            Check::State => Some(Self::State),
            _ => None,
        }
    }
}

/// The admins' orders that are in force on a node, by their numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TakenOrders {
    /// The order that has paused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<u32>,
    /// Its silences.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub silences: BTreeSet<u32>,
    /// Those of them that name a GPU which has not answered there.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub without_gpu: BTreeSet<u32>,
}

impl TakenOrders {
    fn of(health: &NodeHealth) -> Self {
        let id = |silence: &Silence| silence.id;
        let silences = health.silences.iter();
        let without_gpu = silences.clone().filter(|it| health.lacks_gpu_of(it));
        Self {
            pause: health.pauses.order().map(|order| order.id),
            silences: silences.map(id).collect(),
            without_gpu: without_gpu.map(id).collect(),
        }
    }
}

/// All that `gpuvet why`, `fleet` and `doctor` need of a node. On a healthy one nothing in it
/// changes, so it is written once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    /// The release of gpuvet that made it.
    pub version: String,
    /// When it was made.
    pub at: UnixTime,
    /// `None` for an agent that runs on the host itself.
    pub pod: Option<AgentPod>,
    /// The mode in its config.
    pub mode: Mode,
    /// The budget in its config, which the command's host may lack.
    pub budget: Budget,
    /// It has a `notify.command`.
    pub has_hook: bool,
    /// Its config lets it evict pods, which takes a further right.
    pub evicts: bool,
    /// What it has taken from the scheduler's copy.
    pub orders: TakenOrders,
    /// How it gets back to service after a drain.
    pub repair: RepairStatus,
    /// It should be drained, but the budget is spent.
    pub is_withheld: bool,
    /// Jobs run on it while it has a fault, so a repair has to wait.
    pub waits_for_jobs: bool,
    /// No check has read its GPUs for too long.
    pub is_unchecked: bool,
    /// What it lacks, and why.
    pub trouble: BTreeMap<Need, String>,
    /// What is wrong with it or could not be read, worst first.
    pub findings: Vec<Finding>,
    /// It has no silences, which are in the scheduler's copy, and no decisions about jobs.
    pub evidence: NodeEvidence,
    /// The mildest findings or their evidence did not fit.
    pub is_cut: bool,
}

impl NodeReport {
    /// The report of a node with this health, but for what only its agent knows.
    pub fn new(
        health: &NodeHealth,
        mut evidence: NodeEvidence,
        config: &Config,
        now: &Moment,
    ) -> Self {
        evidence.silences.clear();
        evidence.job_decisions.clear();
        let older = evidence.decisions.len().saturating_sub(MOST_DECISIONS);
        evidence.decisions.drain(..older);

        let findings = health.findings();
        let mut trouble = BTreeMap::new();
        for finding in &findings {
            if let Some(need) = Need::lacking_by(finding) {
                trouble
                    .entry(need)
                    .or_insert_with(|| one_line(&finding.to_string()));
            }
        }

        let patience = UNCHECKED_AFTER.max(config.probe.at_least_every * MISSED_PROBES);
        let last_probe = health.last_probe(&now.boot);
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            at: now.wall,
            pod: None,
            mode: config.mode,
            budget: config.budget.clone(),
            has_hook: !config.notify.command.is_empty(),
            evicts: config.policy.actions.contains(&Permit::Evict),
            orders: TakenOrders::of(health),
            repair: RepairStatus::of(health, config),
            is_withheld: health.drain.state().withheld().is_some(),
            waits_for_jobs: false,
            is_unchecked: last_probe.is_some_and(|at| now.monotonic.since(at) > patience),
            trouble,
            findings,
            evidence,
            is_cut: false,
        }
    }

    /// Leaves out the mildest, until it is within [`LARGEST_REPORT`].
    pub fn cut_to_size(&mut self) {
        let size = |report: &Self| serde_json::to_vec(report).map_or(0, |json| json.len());
        self.evidence
            .findings
            .sort_by_key(|it| std::cmp::Reverse(it.finding.severity));
        while size(self) > LARGEST_REPORT && self.drop_mildest() {
            self.is_cut = true;
        }
    }

    /// The evidence of a finding takes far more room than the finding. Returns false if there is
    /// nothing left to drop.
    fn drop_mildest(&mut self) -> bool {
        let explained = &mut self.evidence.findings;
        if self.findings.len() > explained.len() * 4 {
            return self.findings.pop().is_some();
        }
        explained.pop().is_some() || self.evidence.decisions.pop().is_some()
    }
}
