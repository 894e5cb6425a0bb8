//! Each job's policy: the site's settings for its class, and its own options within them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::job_options::{JobOptions, Signal};
use super::tables::Policy;
use super::value::{some_span, some_span_or_zero};
use crate::named;

const USUAL_UNUSED_AFTER: Duration = Duration::from_hours(1);
const USUAL_UNUSED_GRACE: Duration = Duration::from_mins(30);

/// What `[[jobs]]` entries choose jobs by. Each name is empty where the job has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobClass {
    /// The partition that it runs in, or a pod's namespace.
    pub partition: String,
    /// Its quality of service.
    pub qos: String,
    /// The reservation that it runs in.
    pub reservation: String,
}

/// A `[[jobs]]` entry, which overrides `[policy]` for one class of jobs.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobRule {
    #[serde(alias = "namespace")]
    partition: Option<String>,
    qos: Option<String>,
    reservation: Option<String>,
    #[serde(deserialize_with = "some_span_or_zero")]
    restart_budget: Option<Duration>,
    #[serde(deserialize_with = "some_span_or_zero")]
    restart_takes: Option<Duration>,
    #[serde(deserialize_with = "some_span_or_zero")]
    least_restart_budget: Option<Duration>,
    #[serde(deserialize_with = "some_span_or_zero")]
    most_restart_budget: Option<Duration>,
    users_may_protect: Option<bool>,
    protect: Option<bool>,
    #[serde(deserialize_with = "some_span")]
    checkpoint_every: Option<Duration>,
    signal: Option<Signal>,
    when_unused: Option<WhenUnused>,
    #[serde(deserialize_with = "some_span")]
    unused_after: Option<Duration>,
    #[serde(deserialize_with = "some_span")]
    unused_grace: Option<Duration>,
}

impl JobRule {
    /// The entries that cover this class, as one.
    fn merged(rules: &[Self], class: &JobClass) -> Self {
        let mut rule = Self::default();
        for entry in rules {
            if entry.covers(class) {
                rule.override_with(entry);
            }
        }
        rule
    }

    fn covers(&self, class: &JobClass) -> bool {
        self.partition.as_ref().is_none_or(|name| *name == class.partition)
            && self.reservation.as_ref().is_none_or(|name| *name == class.reservation)
            // slurmdbd keeps these in lower case, however they were typed.
            && self.qos.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&class.qos))
    }

    /// Takes over each setting that `later` has.
    fn override_with(&mut self, later: &Self) {
        self.restart_budget = later.restart_budget.or(self.restart_budget);
        self.restart_takes = later.restart_takes.or(self.restart_takes);
        self.least_restart_budget = later.least_restart_budget.or(self.least_restart_budget);
        self.most_restart_budget = later.most_restart_budget.or(self.most_restart_budget);
        self.users_may_protect = later.users_may_protect.or(self.users_may_protect);
        self.protect = later.protect.or(self.protect);
        self.checkpoint_every = later.checkpoint_every.or(self.checkpoint_every);
        self.signal = later.signal.or(self.signal);
        self.when_unused = later.when_unused.or(self.when_unused);
        self.unused_after = later.unused_after.or(self.unused_after);
        self.unused_grace = later.unused_grace.or(self.unused_grace);
    }
}

named! {
    /// What to do about a job that uses none of its GPUs.
    WhenUnused {
        /// Only tell the admins.
        Report = "report",
        /// Also warn its owner.
        Warn = "warn",
        /// Then requeue it, if it can be requeued.
        Requeue = "requeue",
        /// Then cancel it.
        Cancel = "cancel",
        /// Then requeue it, or cancel it if it cannot be requeued.
        RequeueOrCancel = "requeue_or_cancel",
    }
}

/// What the site wants done about one job, once it uses none of its GPUs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct UnusedPolicy {
    /// How far to go.
    pub action: WhenUnused,
    /// How long its GPUs must be unused before its owner is warned.
    pub after: Duration,
    /// The time from that warning until the job is ended.
    pub grace: Duration,
}

impl UnusedPolicy {
    pub(super) fn new(rules: &[JobRule], class: &JobClass) -> Self {
        let rule = JobRule::merged(rules, class);
        Self {
            action: rule.when_unused.unwrap_or(WhenUnused::Report),
            after: rule.unused_after.unwrap_or(USUAL_UNUSED_AFTER),
            grace: rule.unused_grace.unwrap_or(USUAL_UNUSED_GRACE),
        }
    }

    /// No job's owner is warned sooner than this. `None` if none ever is.
    pub(super) fn soonest_warning(rules: &[JobRule]) -> Option<Duration> {
        let warns = |rule: &JobRule| rule.when_unused > Some(WhenUnused::Report);
        if !rules.iter().any(warns) {
            return None;
        }
        let times = rules.iter().filter_map(|rule| rule.unused_after);
        Some(times.fold(USUAL_UNUSED_AFTER, Duration::min))
    }
}

/// What gpuvet may do to one job when a fault touches it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct JobPolicy {
    /// The most unsaved work that may be thrown away to move the job off a slow GPU.
    #[serde(with = "humantime_serde")]
    pub restart_budget: Duration,
    /// How long the job takes from a requeue until it is working again.
    #[serde(with = "humantime_serde")]
    pub restart_takes: Duration,
    /// The job is never signalled, requeued or cancelled.
    pub protected: bool,
    /// How often the site says that such jobs save a checkpoint.
    #[serde(with = "humantime_serde")]
    pub checkpoint_every: Option<Duration>,
    /// The signal on which the job saves a checkpoint.
    pub signal: Option<Signal>,
}

impl JobPolicy {
    pub(super) fn new(
        site: &Policy,
        rules: &[JobRule],
        class: &JobClass,
        asked: &JobOptions,
    ) -> Self {
        let rule = JobRule::merged(rules, class);
        let least = rule
            .least_restart_budget
            .unwrap_or(site.least_restart_budget);
        let most = rule.most_restart_budget.unwrap_or(site.most_restart_budget);
        let restart_budget = match asked.restart_budget {
            // Two entries may leave `least` above `most`, on which `clamp` would panic.
            Some(budget) => budget.max(least).min(most),
            None => rule.restart_budget.unwrap_or(site.restart_budget),
        };
        let may_protect = rule.users_may_protect.unwrap_or(site.users_may_protect);

        Self {
            restart_budget,
            restart_takes: rule.restart_takes.unwrap_or(site.restart_takes),
            protected: rule.protect == Some(true) || (asked.protect && may_protect),
            checkpoint_every: rule.checkpoint_every,
            signal: asked.signal.or(rule.signal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn rules_go_by_class_and_a_jobs_options_stay_within_them() {
        let config = Config::parse(
            "[[jobs]]\npartition = 'big'\nrestart_budget = '10m'\nleast_restart_budget = '5m'\nmost_restart_budget = '1h'
             [[jobs]]\npartition = 'big'\nqos = 'Low'\nrestart_budget = '2h'\nusers_may_protect = false
             [[jobs]]\nreservation = 'demo'\nprotect = true",
        )
        .unwrap();
        for (class, budget, protect, expected) in [
            (["small", "low", ""], None, false, (30, false)),
            (["small", "low", ""], Some(0), true, (0, true)),
            (["big", "normal", ""], None, false, (10, false)),
            (["big", "normal", ""], Some(0), false, (5, false)),
            (["big", "normal", ""], Some(600), false, (60, false)),
            (["big", "low", ""], None, true, (120, false)),
            (["big", "low", "demo"], None, false, (120, true)),
        ] {
            let [partition, qos, reservation] = class.map(String::from);
            let asked = JobOptions {
                restart_budget: budget.map(Duration::from_mins),
                protect,
                ..JobOptions::default()
            };
            let treatment = config.job_policy(
                &JobClass {
                    partition,
                    qos,
                    reservation,
                },
                &asked,
            );
            assert_eq!(
                (treatment.restart_budget.as_secs() / 60, treatment.protected),
                expected,
                "{class:?}"
            );
        }
    }
}
