//! What a job's first node has said about one attempt, so that it says nothing twice.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::verdict::{Obstacle, Spared, Step, Verdict, Warning, decide};
use crate::goodput::{GpuUse, UnusedGpus};
use crate::readings::job::Unused;
use crate::types::time::Monotonic;

/// One thing to do about a job with unused GPUs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    /// Tell the site's hook of its idle GPUs.
    Report(UnusedGpus),
    /// Log why it is left alone.
    Spare(UnusedGpus, Spared),
    /// Tell the hook and the log which last step gpuvet would take.
    Would(UnusedGpus, Step, Obstacle),
    /// Warn its owner of this last step, and then call [`History::record_warning`].
    Warn(UnusedGpus, Step),
    /// End it. Store the history first.
    End(UnusedGpus, Step),
}

/// The outcome of one look at a job.
#[derive(Debug, Clone, PartialEq)]
pub struct Review {
    /// What to do now, in order.
    pub orders: Vec<Order>,
    /// When to look again. `None` if that can wait until another of its GPUs is unused.
    pub again_in: Option<Duration>,
}

/// How many of a job's GPUs a report was about.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Extent {
    Part,
    All,
}

/// What has been said about one attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The warning that stands, as of the last review.
    pub warning: Option<Warning>,
    reported: Option<Extent>,
    spared: Option<Spared>,
    has_said_would: bool,
}

impl History {
    /// Returns what the case calls for, and notes all of that as done, but for a warning.
    pub fn review(&mut self, case: &Case) -> Review {
        let verdict = decide(case, self.warning.as_ref());
        // An order to end the job uses up its warning. So if the order fails, it is given again
        // only after a new warning, and a whole new grace.
        if !matches!(verdict, Verdict::Warned(_) | Verdict::Unknown) {
            self.warning = None;
        }

        let orders = [self.take_report(case), self.take_order(case, verdict)];
        let waits = [self.report_due_in(case), verdict_due_in(case, verdict)];
        Review {
            orders: orders.into_iter().flatten().collect(),
            again_in: waits.into_iter().flatten().min(),
        }
    }

    /// The scheduler had taken the warning `at` that time, from which its grace counts.
    pub fn record_warning(&mut self, case: &Case, last_step: Step, at: Monotonic) {
        self.warning = Some(Warning {
            at,
            last_step,
            grace: case.policy().grace,
            resumed: case.running.resumed,
        });
    }

    /// Whether a review could lead to anything, where `own` is the first node's use. So a large job
    /// that leaves some GPUs idle costs no more calls once it has been reported.
    pub fn needs_review(&self, own: &GpuUse) -> bool {
        self.reported.is_none() || self.warning.is_some() || own.all_unused_s().is_some()
    }

    /// A job is reported once for some of its GPUs, and once for all. A hang has its own event.
    fn take_report(&mut self, case: &Case) -> Option<Order> {
        let unused = case.worth_reporting()?;
        let extent = match unused.are_all() {
            true => Extent::All,
            false => Extent::Part,
        };
        let is_exempt = case.is_gpuvets_own() || !case.running.running;
        if is_exempt || unused.state == Unused::Hung || self.reported >= Some(extent) {
            return None;
        }
        self.reported = Some(extent);
        Some(Order::Report(unused))
    }

    fn take_order(&mut self, case: &Case, verdict: Verdict) -> Option<Order> {
        let unused = UnusedGpus::for_at_least(&case.gpu_uses(), 0.0)?;
        match verdict {
            Verdict::Spare(why) if self.spared != Some(why) => {
                self.spared = Some(why);
                Some(Order::Spare(unused, why))
            }
            Verdict::Would(step, obstacle) if !self.has_said_would => {
                self.has_said_would = true;
                Some(Order::Would(unused, step, obstacle))
            }
            Verdict::Warn(step) => Some(Order::Warn(unused, step)),
            Verdict::End(step) => Some(Order::End(unused, step)),
            _ => None,
        }
    }

    /// A node speaks of each unused GPU only once, and that may be before it is worth a report.
    fn report_due_in(&self, case: &Case) -> Option<Duration> {
        if self.reported == Some(Extent::All) {
            return None;
        }
        let spoken_of = case.config.review_unused_after()?;
        let idle_after = case.config.goodput.idle_after;
        let gpus = case.answers().flat_map(|node| &node.gpu_use.unused);
        let times = gpus.filter_map(|gpu| Duration::try_from_secs_f64(gpu.seconds).ok());
        let longest = times.filter(|time| (spoken_of..idle_after).contains(time));
        Some(idle_after - longest.max()?)
    }
}

fn verdict_due_in(case: &Case, verdict: Verdict) -> Option<Duration> {
    let policy = case.policy();
    let soon = case.config.policy.weigh_every;
    match verdict {
        Verdict::Leave | Verdict::Spare(Spared::Protected) => None,
        // A new config restarts the watcher, which then has every such job looked at again.
        Verdict::Would(_, Obstacle::Off) | Verdict::Warn(Step::Warn) => None,
        Verdict::Spare(_) | Verdict::Would(_, Obstacle::Observe) => Some(policy.after.max(soon)),
        Verdict::Unknown | Verdict::End(_) => Some(soon),
        Verdict::Warn(_) => Some(policy.grace),
        Verdict::TooEarly(left) => Some(left),
        Verdict::Warned(left) => left,
    }
}
