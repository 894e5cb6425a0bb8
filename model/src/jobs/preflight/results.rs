//! What a preflight's test says of each GPU and of the node, and whether the job may start.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding};
use crate::config::{Config, Mode};
use crate::health::node_health::NodeHealth;
use crate::jobs::impact;
use crate::load_test::{Grade, Outcome, Test};
use crate::readings::allocation::JobGpus;
use crate::types::id::GpuUuid;
use crate::types::time::Monotonic;

/// How one GPU came out, from best to worst.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuResult {
    /// Nothing was found that would drain a node.
    Passed,
    /// Why the test did not run, or did not finish.
    Unknown(String),
    /// What it found.
    Failed(String),
}

impl GpuResult {
    /// The result of `gpu` among a test's outcomes.
    pub fn of(gpu: &GpuUuid, outcomes: &[Outcome]) -> Self {
        let own = outcomes.iter().filter_map(|outcome| {
            let tested = outcome.gpu.as_ref()?;
            // A short load may give no reading of the heat, which the passive checks judge too.
            let is_needed = outcome.test != Test::Heat || outcome.grade != Grade::Unknown;
            (is_needed && tested.uuid.as_ref() == Some(gpu)).then_some((tested, outcome))
        });
        let Some((tested, worst)) = own.rev().max_by_key(|(_, outcome)| outcome.grade) else {
            return Self::Unknown("the driver does not list a GPU".into());
        };
        match worst.grade {
            Grade::Pass | Grade::Warn => Self::Passed,
            Grade::Unknown | Grade::Unfinished => Self::Unknown(worst.detail.clone()),
            Grade::Degraded | Grade::Failed => {
                Self::Failed(format!("{tested} test {}: {}", worst.test, worst.detail))
            }
        }
    }
}

/// A GPU's last preflight in this boot, which spares the next jobs their own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestedBefore {
    /// When it ended.
    pub at: Monotonic,
    /// How it came out.
    pub result: GpuResult,
}

impl TestedBefore {
    /// Whether it still counts for `gpu`. A failure does only until its fault has been closed.
    pub fn counts(
        &self,
        gpu: &GpuUuid,
        health: &NodeHealth,
        now: Monotonic,
        reuse: Duration,
    ) -> bool {
        let faults = health.ledger.faults();
        let mut findings = faults.iter().map(|fault| &fault.finding);
        let is_open = findings.any(|it| it.check == Check::Diag && it.gpu_uuid() == Some(gpu));
        let is_answered = matches!(self.result, GpuResult::Failed(_)) && !is_open;
        now.since(self.at) < reuse && !is_answered
    }
}

/// What one node tells the job's first node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The worst result of the job's GPUs there.
    Tested(GpuResult),
    /// They had all passed before, and were not loaded again.
    PassedBefore,
    /// The job has no GPU there.
    NoGpus,
    /// The node's prolog fails, so the job must not start anywhere.
    Refused,
}

impl Report {
    /// The report of a node that has not tested the job's GPUs, for this reason.
    pub fn unknown(why: &str) -> Self {
        Self::Tested(GpuResult::Unknown(why.into()))
    }
}

/// The finding for which a job that asked for a preflight must not start on `gpus`.
///
/// A GPU that is only degraded counts too, but only once its node is drained. Otherwise the refusal
/// would drain the node past the budget, and the job could come back to it for ever.
pub fn refusal(
    health: &NodeHealth,
    gpus: &JobGpus,
    config: &Config,
    slurm_answered: bool,
) -> Option<Finding> {
    if health.mode(config) == Mode::Observe {
        return None;
    }
    let is_drained = slurm_answered && health.drain.state().is_drained();
    impact::refusal(health, gpus, config, slurm_answered).or_else(|| {
        let mut findings = health.ledger.draining().map(|fault| &fault.finding);
        let own = findings.find(|finding| finding.is_about_one_of(gpus));
        own.filter(|_| is_drained).cloned()
    })
}
