//! What the supervisor keeps of one running job. All of it can be learnt again after a restart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuvet_model::config::Config;
use gpuvet_model::jobs::JobUpdate;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;

const RETRY: Duration = Duration::from_secs(5);
/// A node with a stall or a fault repeats its update. Once it has missed this many, it is dropped.
const MISSED_UPDATES: u32 = 3;
/// All nodes of a job hang at once, but each tells of that after a sample and a round of its own.
const FOR_OTHER_STALLS: Duration = Duration::from_secs(3);

/// One running job, with the latest update from each node that has sent any.
pub struct WatchedJob {
    /// The job's id.
    pub id: JobId,
    /// The node that decides for the job. `None` if its list of nodes cannot be read.
    pub first_node: Option<String>,
    /// The node that merges its records if the first one dies.
    pub second_node: Option<String>,
    /// An update has said something new, which has not been acted on or passed on yet.
    pub has_news: bool,
    /// A node has said that another of its GPUs is unused, which has not been passed on yet.
    pub has_more_unused: bool,
    /// Its owner has been told that its checkpoint path cannot be read.
    pub was_told_of_path: bool,
    /// Why it could not be attended to last time. The same is not logged twice in a row.
    pub failure: Option<String>,
    /// By the node's name. This node's own is among them.
    updates: BTreeMap<String, Received>,
    last_attended: Instant,
    /// After a failure, the job is left alone until then.
    not_before: Instant,
    /// When the first of the stalls in `updates` came.
    first_stall: Option<Instant>,
}

struct Received {
    update: JobUpdate,
    at: Instant,
}

impl WatchedJob {
    /// A job of which no node has said anything yet.
    pub fn new(job: &Job) -> Self {
        Self {
            id: job.id,
            first_node: job.node(0),
            second_node: job.node(1),
            has_news: false,
            has_more_unused: false,
            was_told_of_path: false,
            failure: None,
            updates: BTreeMap::new(),
            last_attended: Instant::now(),
            not_before: Instant::now(),
            first_stall: None,
        }
    }

    /// The latest update from `node`.
    pub fn update_of(&self, node: &str) -> Option<&JobUpdate> {
        self.updates.get(node).map(|received| &received.update)
    }

    /// Each node's latest update.
    pub fn updates(&self) -> Vec<JobUpdate> {
        let all = self.updates.values();
        all.map(|received| received.update.clone()).collect()
    }

    /// Replaces the earlier update from the same node.
    pub fn add_update(&mut self, update: JobUpdate) {
        let blank = JobUpdate::default();
        let earlier = self.update_of(&update.node).unwrap_or(&blank);
        let has_more_unused = update.unused_gpus > earlier.unused_gpus;
        if update.is_news_after(earlier) {
            self.has_news = true;
        }
        self.has_more_unused |= has_more_unused;
        let at = Instant::now();
        self.updates
            .insert(update.node.clone(), Received { update, at });
        let is_stalled = self.updates.values().any(|it| it.update.stall.is_some());
        self.first_stall = is_stalled.then(|| self.first_stall.unwrap_or(at));
    }

    /// Whether `node` decides for the job, and should first hear which other nodes have stalled.
    /// A fault does not wait.
    pub fn awaits_other_stalls(&self, node: &str) -> bool {
        let decides = self.first_node.as_deref() == Some(node);
        let is_new = (self.first_stall).is_some_and(|at| at.elapsed() < FOR_OTHER_STALLS);
        let has_fault = self.updates.values().any(|it| it.update.impact.is_some());
        decides && self.second_node.is_some() && is_new && !has_fault
    }

    /// Drops the updates that their nodes have stopped repeating.
    pub fn forget_silent_nodes(&mut self, config: &Config) {
        let keep_for = config.policy.weigh_every * MISSED_UPDATES + RETRY;
        self.updates
            .retain(|_, received| received.at.elapsed() < keep_for);
    }

    /// A job is due when it has news, and once in `policy.weigh_every` while it has a stall or a
    /// fault.
    pub fn is_due(&self, config: &Config) -> bool {
        if Instant::now() < self.not_before {
            return false;
        }
        let mut updates = self.updates.values().map(|received| &received.update);
        let has_problem = updates.any(|update| update.stall.is_some() || update.impact.is_some());
        let is_overdue = self.last_attended.elapsed() >= config.policy.weigh_every;
        self.has_news || (has_problem && is_overdue)
    }

    /// Notes that the job was attended to. If that failed, it is due again after a pause.
    pub fn mark_attended(&mut self, failure: Option<String>) {
        self.last_attended = Instant::now();
        self.has_news = failure.is_some();
        if failure.is_some() {
            self.not_before = Instant::now() + RETRY;
        }
        self.failure = failure;
    }
}

#[cfg(test)]
mod tests {
    use gpuvet_model::goodput::Stall;
    use gpuvet_model::types::time::UnixTime;

    use super::*;

    fn on_two_nodes() -> WatchedJob {
        WatchedJob {
            id: JobId(7),
            first_node: Some("n1".into()),
            second_node: Some("n2".into()),
            has_news: false,
            has_more_unused: false,
            was_told_of_path: false,
            failure: None,
            updates: BTreeMap::new(),
            last_attended: Instant::now(),
            not_before: Instant::now(),
            first_stall: None,
        }
    }

    fn stall() -> Stall {
        Stall {
            gpus: vec![0],
            since: UnixTime(0),
            watts: None,
            has_worked: true,
        }
    }

    fn update(node: &str, stall: Option<Stall>) -> JobUpdate {
        JobUpdate {
            node: node.into(),
            stall,
            ..JobUpdate::default()
        }
    }

    #[test]
    fn only_the_first_node_waits_for_other_stalls_and_only_after_the_first() {
        let mut job = on_two_nodes();
        job.add_update(update("n1", None));
        assert!(!job.awaits_other_stalls("n1"));

        job.add_update(update("n2", Some(stall())));
        assert!(job.first_stall.is_some());
        job.first_stall = Some(Instant::now() + Duration::from_hours(1));
        assert!(job.awaits_other_stalls("n1"));
        assert!(!job.awaits_other_stalls("n2"));

        job.first_stall = Some(Instant::now() - FOR_OTHER_STALLS);
        job.add_update(update("n1", Some(stall())));
        assert!(!job.awaits_other_stalls("n1"));
    }
}
