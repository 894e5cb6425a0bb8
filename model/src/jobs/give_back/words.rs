//! What a job's owner and the admins are told. None of it has any text that a user chose.

use super::case::Case;
use super::history::Order;
use super::verdict::{Obstacle, Spared, Step};
use crate::config::Permit;
use crate::types::time::describe;

impl Order {
    /// The line for the job's output. `None` if its owner is not told.
    pub fn notice(&self, case: &Case) -> Option<String> {
        let id = case.running.exact_id();
        let grace = describe(case.policy().grace);
        let is_pod = case.running.pod.is_some();
        let noun = if is_pod { "pod" } else { "job" };
        let text = match *self {
            Self::Report(_) | Self::Spare(..) | Self::Would(..) => return None,
            Self::Warn(unused, Step::Warn) if is_pod => {
                format!("warning: this pod holds GPUs that it does not use: {unused}.")
            }
            Self::Warn(unused, Step::Warn) => format!(
                "warning: this job holds GPUs that it does not use: {unused}. If it no longer \
                 needs them, end it with: scancel {id}"
            ),
            Self::Warn(unused, step) => format!(
                "warning: this {noun} will be {} in {grace}, as {unused}. To keep it, have a GPU \
                 do work, mark a step or save a checkpoint.",
                step.done_to(case)
            ),
            Self::End(unused, Step::Hold) if !is_pod => format!(
                "this job is being requeued and held, as {unused}. To run it again: scontrol \
                 release {id}"
            ),
            Self::End(unused, step) => {
                format!("this {noun} is being {}, as {unused}.", step.done_to(case))
            }
        };
        Some(format!("gpuvet: {text}"))
    }

    /// The line for the log and the site's hook.
    pub fn summary(&self, case: &Case) -> String {
        let grace = describe(case.policy().grace);
        let text = match *self {
            Self::Report(unused) => unused.to_string(),
            Self::Spare(unused, why) => format!("{unused}; it is left alone, as {}", why.words()),
            Self::Would(unused, Step::Warn, obstacle) => {
                format!(
                    "{unused}; its owner would be warned, but {}",
                    obstacle.words(case)
                )
            }
            Self::Would(unused, step, obstacle) => format!(
                "{unused}; it would be {} {grace} after a warning, but {}",
                step.done_to(case),
                obstacle.words(case)
            ),
            Self::Warn(unused, Step::Warn) => format!("{unused}; its owner has been warned"),
            Self::Warn(unused, step) => format!(
                "{unused}; its owner has been warned that it will be {} in {grace}",
                step.done_to(case)
            ),
            Self::End(unused, step) => format!("{unused}; it is being {}", step.done_to(case)),
        };
        format!("{}: {text}", case.running.name())
    }
}

impl Step {
    /// A pod can be ended in only one way.
    fn done_to(self, case: &Case) -> &'static str {
        match case.running.pod {
            Some(_) => "evicted",
            None => self.done(),
        }
    }

    /// What has been done to a job after this step, such as `cancelled`.
    pub fn done(self) -> &'static str {
        match self {
            Self::Warn => "warned",
            Self::Requeue => "requeued",
            Self::Hold => "requeued and held",
            Self::Cancel => "cancelled",
        }
    }
}

impl Spared {
    fn words(self) -> &'static str {
        match self {
            Self::Protected => "it is protected",
            Self::Suspended => "it is suspended or ending",
            Self::Fault => "a fault has hit it",
            Self::UnreadablePath => "its checkpoint path cannot be read",
        }
    }
}

impl Obstacle {
    fn words(self, case: &Case) -> &'static str {
        match self {
            Self::Observe => "one of its nodes is paused or in observe mode",
            Self::Off if case.missing_permit() == Some(Permit::Evict) => {
                "policy.actions lacks evict"
            }
            Self::Off => "policy.actions lacks give_back",
        }
    }
}
