//! When a node may publish its report again. Each write reaches every watcher of nodes, so what
//! comes and goes must not lead to a stream of them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::node_report::NodeReport;
use crate::checks::Finding;
use crate::types::time::Monotonic;

/// The most that one report has to tell over another, from least to most urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// The same findings, with other readings or times. It is worth no write of its own.
    Figures,
    /// Something that drains nothing has come or gone.
    Warning,
    /// Whether the node is in service, or what it waits for.
    Fault,
    /// What an admin has done, and may be waiting to see.
    Order,
}

impl News {
    /// `None` if the two differ only in their time.
    pub fn between(published: &NodeReport, new: &NodeReport) -> Option<Self> {
        let of_admin = |it: &NodeReport| (it.version.clone(), it.pod.clone(), it.orders.clone());
        let of_faults = |it: &NodeReport| {
            let flags = (it.is_withheld, it.waits_for_jobs, it.evidence.owes_test);
            let config = (it.mode, it.budget.clone(), it.has_hook, it.repair.clone());
            let last_decision = it.evidence.decisions.last().map(|it| it.what.clone());
            let faults = headlines(it, |finding| finding.severity.drains());
            (flags, config, last_decision, faults)
        };
        let of_warnings = |it: &NodeReport| {
            let needs = Vec::from_iter(it.trouble.keys().copied());
            (headlines(it, |_| true), needs, it.is_unchecked)
        };

        if of_admin(published) != of_admin(new) {
            return Some(Self::Order);
        }
        if of_faults(published) != of_faults(new) {
            return Some(Self::Fault);
        }
        if of_warnings(published) != of_warnings(new) {
            return Some(Self::Warning);
        }
        let at_that_time = NodeReport {
            at: published.at,
            ..new.clone()
        };
        (*published != at_that_time).then_some(Self::Figures)
    }

    /// The time between writes in the long run, and how many may come sooner.
    fn allowance(self) -> (Duration, u32) {
        match self {
            Self::Figures | Self::Warning => (Duration::from_mins(5), 3),
            Self::Fault => (Duration::from_mins(2), 20),
            Self::Order => (Duration::ZERO, 0),
        }
    }
}

fn headlines(report: &NodeReport, counts: impl Fn(&Finding) -> bool) -> Vec<String> {
    let findings = report.findings.iter().filter(|finding| counts(finding));
    let headline = |it: &Finding| format!("{} {} {}", it.severity, it.remedy, it.headline());
    findings.map(headline).collect()
}

/// For each kind of news, when the writes so far would have ended at its pace.
#[derive(Debug, Default)]
pub struct Pace(BTreeMap<News, Monotonic>);

impl Pace {
    /// How long such news has to wait.
    pub fn wait(&self, news: News, now: Monotonic) -> Duration {
        let (interval, burst) = news.allowance();
        let ahead = self.0.get(&news).map(|until| until.since(now));
        ahead.unwrap_or_default().saturating_sub(interval * burst)
    }

    /// Counts a write.
    pub fn record(&mut self, news: News, now: Monotonic) {
        let until = self.0.entry(news).or_default();
        *until = now.max(*until).plus(news.allowance().0);
    }
}
