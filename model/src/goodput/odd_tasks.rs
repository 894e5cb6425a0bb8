//! The tasks of an array that stand out from the others, and the nodes that ran too many of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::mem::discriminant;

use serde::Serialize;

use super::{Ending, Member};
use crate::types::stats::Spread;
use crate::types::time::length;

/// Fewer tasks than this do not show what is usual.
const FEWEST_PEERS: usize = 3;
/// A sweep's tasks differ by design, so an odd one must also lie this far outside their spread.
const SIGMAS: f64 = 3.5;
const LEAST_GOODPUT_POINTS: f64 = 15.0;
const LEAST_RUN_TIME_FACTOR: f64 = 1.5;
/// Starting up can vary by this much.
const LEAST_RUN_TIME_GAP_S: f64 = 30.0;
/// A node is named only if luck would single one out in fewer arrays than this share.
const MOST_CHANCE: f64 = 0.05;

/// What is usual among an array's tasks, and what is not.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ArraySummary {
    /// The median task's goodput. `None` if too few have one.
    pub usual_goodput: Option<f64>,
    /// The median task's run time. `None` if too few have ended.
    pub usual_ran_s: Option<u64>,
    /// Those with the rarest kind of reason come first, so that many of one kind hide no other.
    pub odd_tasks: Vec<OddTask>,
    /// The one with the most odd tasks comes first.
    pub odd_nodes: Vec<OddNode>,
}

/// A task that stands out.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct OddTask {
    /// Such as `123_4`.
    pub job: String,
    /// The nodes of its first attempt, as a host list.
    pub node_list: String,
    /// At least one.
    pub reasons: Vec<Oddity>,
}

/// A way in which a task stands out.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", content = "value", rename_all = "snake_case")]
pub enum Oddity {
    /// This fault hit one of its attempts.
    Fault(String),
    /// It ended in this way, which its owner did not ask for.
    Ended(Ending),
    /// It has had this many attempts.
    Attempts(usize),
    /// Its goodput is this percentage, which is far from the usual.
    Goodput(f64),
    /// It has run for this many seconds, which is far from the usual.
    RanS(u64),
}

/// A node that ran more of the odd tasks than luck explains.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct OddNode {
    /// Its name.
    pub node: String,
    /// The tasks that first ran there.
    pub here: Share,
    /// All others that have started.
    pub elsewhere: Share,
}

/// How many of some tasks are odd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Share {
    /// The odd ones.
    pub odd: usize,
    /// All of them.
    pub tasks: usize,
}

/// What the tasks are compared with.
struct Usual {
    goodput: Option<Spread>,
    /// Of the run times' logarithms, since half as long is as odd as twice as long.
    log_ran_s: Option<Spread>,
}

impl ArraySummary {
    /// Compares an array's tasks. `None` unless the members are several tasks.
    pub fn of(members: &[Member]) -> Option<Self> {
        let tasks = members.iter().filter(|member| member.is_task);
        if tasks.clone().map(|task| task.count).sum::<usize>() < 2 {
            return None;
        }
        let usual = Usual::among(members);

        let mut odd_tasks = Vec::new();
        let mut everywhere = Share::default();
        let mut by_node: BTreeMap<String, Share> = BTreeMap::new();
        for task in tasks {
            // After a requeue, it is the first attempt's nodes that may have been the cause.
            let Some(first) = task.summary.attempts.first() else {
                continue;
            };
            let reasons = oddities(task, &usual);
            let is_odd = !reasons.is_empty();
            everywhere.count(is_odd);
            for node in first.attempt.node_names() {
                by_node.entry(node).or_default().count(is_odd);
            }
            if is_odd {
                odd_tasks.push(OddTask {
                    job: task.id.clone(),
                    node_list: first.attempt.nodes.clone(),
                    reasons,
                });
            }
        }

        Some(Self {
            usual_goodput: usual.goodput.map(|spread| spread.median),
            usual_ran_s: usual.log_ran_s.map(|it| it.median.exp().round() as u64),
            odd_tasks: rarest_first(odd_tasks),
            odd_nodes: odd_nodes(by_node, everywhere),
        })
    }
}

/// How its last attempt ended. `None` while it runs or waits, and if it never started.
fn ending(task: &Member) -> Option<Ending> {
    let last = task.summary.attempts.last()?;
    let is_over = task.summary.state() == last.state();
    last.attempt.ending.filter(|_| is_over)
}

fn goodput(task: &Member) -> Option<f64> {
    task.summary.tally.hours.goodput_percent()
}

fn log_ran_s(task: &Member) -> f64 {
    (task.ran_s().max(1) as f64).ln()
}

impl Usual {
    /// By the tasks that completed. Of an array that has too few, by those that used all their time.
    fn among(tasks: &[Member]) -> Self {
        let ended_as = |wanted| -> Vec<&Member> {
            let has_ended_so = |task: &&Member| ending(task) == Some(wanted);
            tasks.iter().filter(has_ended_so).collect()
        };
        let mut peers = ended_as(Ending::Completed);
        if peers.len() < FEWEST_PEERS {
            peers = ended_as(Ending::Timeout);
        }

        let spread = |values: Vec<f64>| Spread::of(&values).filter(|it| it.count >= FEWEST_PEERS);
        Self {
            goodput: spread(peers.iter().copied().filter_map(goodput).collect()),
            log_ran_s: spread(peers.iter().copied().map(log_ran_s).collect()),
        }
    }

    fn is_odd_goodput(&self, percent: f64) -> bool {
        self.goodput.is_some_and(|usual| {
            (percent - usual.median).abs() > LEAST_GOODPUT_POINTS.max(SIGMAS * usual.sigma)
        })
    }

    /// Only a task that has completed can have been too quick.
    fn is_odd_run_time(&self, task: &Member) -> bool {
        let Some(usual) = self.log_ran_s else {
            return false;
        };
        let log_ratio = log_ran_s(task) - usual.median;
        let gap_s = task.ran_s() as f64 - usual.median.exp();

        let is_far = log_ratio.abs() > LEAST_RUN_TIME_FACTOR.ln().max(SIGMAS * usual.sigma);
        let is_known = log_ratio > 0.0 || ending(task) == Some(Ending::Completed);
        is_far && is_known && gap_s.abs() > LEAST_RUN_TIME_GAP_S
    }
}

fn oddities(task: &Member, usual: &Usual) -> Vec<Oddity> {
    let attempts = &task.summary.attempts;
    let mut reasons = Vec::new();

    let mut comments = attempts.iter().filter_map(|one| one.comment.as_ref());
    if let Some(fault) = comments.find_map(|comment| comment.fault.clone()) {
        reasons.push(Oddity::Fault(fault));
    }
    match ending(task) {
        // A task that was cut short is explained by that, whatever its goodput.
        None | Some(Ending::Cancelled) => {}
        Some(Ending::Completed) => {
            let odd_goodput = goodput(task).filter(|&percent| usual.is_odd_goodput(percent));
            reasons.extend(odd_goodput.map(Oddity::Goodput));
        }
        Some(other) => reasons.push(Oddity::Ended(other)),
    }
    if attempts.len() > 1 {
        reasons.push(Oddity::Attempts(attempts.len()));
    }
    if usual.is_odd_run_time(task) {
        reasons.push(Oddity::RanS(task.ran_s()));
    }
    reasons
}

fn rarest_first(mut tasks: Vec<OddTask>) -> Vec<OddTask> {
    let mut counts: HashMap<_, usize> = HashMap::new();
    for reason in tasks.iter().flat_map(|task| &task.reasons) {
        *counts.entry(discriminant(reason)).or_default() += 1;
    }
    let count = |reason: &Oddity| counts[&discriminant(reason)];
    tasks.sort_by_cached_key(|task| task.reasons.iter().map(count).min());
    tasks
}

fn odd_nodes(by_node: BTreeMap<String, Share>, everywhere: Share) -> Vec<OddNode> {
    let most_chance = MOST_CHANCE / by_node.len() as f64;
    let mut nodes = Vec::new();
    for (node, here) in by_node {
        let elsewhere = Share {
            odd: everywhere.odd.saturating_sub(here.odd),
            tasks: everywhere.tasks.saturating_sub(here.tasks),
        };
        let is_twice_as_often = here.odd * elsewhere.tasks >= 2 * elsewhere.odd * here.tasks;
        if here.odd >= 2 && is_twice_as_often && chance(here, elsewhere) <= most_chance {
            nodes.push(OddNode {
                node,
                here,
                elsewhere,
            });
        }
    }
    nodes.sort_by_key(|node| Reverse(node.here.odd));
    nodes
}

/// How likely a node is to get at least this many odd tasks by luck: Fisher's exact test.
fn chance(here: Share, elsewhere: Share) -> f64 {
    let odd = here.odd + elsewhere.odd;
    let others = here.tasks + elsewhere.tasks - odd;
    let ways = log_choose(odd, here.odd) + log_choose(others, here.tasks - here.odd);
    let mut exactly = (ways - log_choose(odd + others, here.tasks)).exp();

    let mut at_least = exactly;
    for taken in here.odd..odd.min(here.tasks) {
        let others_left = others + taken + 1 - here.tasks;
        exactly *= ((odd - taken) * (here.tasks - taken)) as f64;
        exactly /= ((taken + 1) * others_left) as f64;
        at_least += exactly;
    }
    at_least
}

/// The logarithm of the number of ways to pick `picked` of `all`.
fn log_choose(all: usize, picked: usize) -> f64 {
    let factor = |index: usize| ((all - index) as f64 / (index + 1) as f64).ln();
    (0..picked).map(factor).sum()
}

impl Share {
    fn count(&mut self, is_odd: bool) {
        self.odd += usize::from(is_odd);
        self.tasks += 1;
    }
}

/// A few words, such as `goodput 12.0%`.
impl fmt::Display for Oddity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => write!(f, "fault {fault}"),
            Self::Ended(ending) => write!(f, "{ending}"),
            Self::Attempts(count) => write!(f, "{count} attempts"),
            Self::Goodput(percent) => write!(f, "goodput {percent:.1}%"),
            Self::RanS(seconds) => write!(f, "ran {}", length(*seconds as f64)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goodput::job_rows::tests::{task, waiting};
    use crate::goodput::{JobRow, JobSummary, Selection};
    use crate::types::id::JobId;
    use crate::types::time::UnixTime;

    const NOW: UnixTime = UnixTime(10_000_000);

    /// Tasks with this goodput and run time, on four nodes in turn.
    fn array(tasks: impl IntoIterator<Item = (u32, u64)>) -> Vec<JobRow> {
        let row = |(index, (goodput, ran_s)): (u32, (u32, u64))| {
            let mut row = task(11 + index, index, goodput);
            row.attempt.end = Some(UnixTime::from_secs(100 + ran_s));
            row.attempt.nodes = format!("n{}", index % 4);
            row
        };
        (0..).zip(tasks).map(row).collect()
    }

    fn summary(rows: Vec<JobRow>) -> ArraySummary {
        ArraySummary::of(&Selection::Whole(JobId(10)).members(rows, NOW)).unwrap()
    }

    fn odd(rows: Vec<JobRow>) -> Vec<String> {
        let line = |task: &OddTask| {
            let reasons: Vec<String> = task.reasons.iter().map(Oddity::to_string).collect();
            format!("{}: {}", task.job, reasons.join(", "))
        };
        summary(rows).odd_tasks.iter().map(line).collect()
    }

    #[test]
    fn the_advice_says_that_nothing_is_to_change_only_if_no_task_is_odd() {
        let advice = |last_ran_s| {
            let rows = array([600, 600, 600, 600, last_ran_s].map(|ran_s| (95, ran_s)));
            let tasks = Selection::Whole(JobId(10)).members(rows.clone(), NOW);
            let whole = JobSummary::of_all(tasks.iter().map(|task| &task.summary));
            whole.advice_for_array(&summary(rows))
        };
        assert!(
            advice(600).ends_with("nothing to change."),
            "{}",
            advice(600)
        );
        assert!(advice(2400).ends_with("what is odd."), "{}", advice(2400));
    }

    #[test]
    fn each_kind_of_odd_task_is_named_with_its_reason() {
        let usual = (0..20).map(|index| (88 + index % 5, 600 + u64::from(index)));
        let mut rows = array([(40, 600), (90, 2400), (90, 20)].into_iter().chain(usual));
        rows[3].attempt.ending = Some(Ending::Failed);
        rows[3].attempt.end = Some(UnixTime::from_secs(101));
        rows[4].attempt.ending = Some(Ending::Cancelled);
        rows[4].attempt.end = Some(UnixTime::from_secs(101));
        (rows[5].attempt.ending, rows[5].attempt.end) = (None, None);
        (rows[6].attempt.ending, rows[6].attempt.end) = (None, None);
        rows[6].attempt.start = UnixTime::from_secs(9_999);

        let mut hit = rows[7].clone();
        hit.attempt.ending = Some(Ending::Requeued);
        hit.attempt.start = UnixTime::from_secs(10);
        hit.attempt.end = Some(UnixTime::from_secs(20));
        let comment = &mut hit.attempt.comment;
        *comment = comment.replace("gpuvet=1", "fault=xid79@n3:GPU0 gpuvet=1");
        rows.extend([hit, waiting(10, None)]);

        let expected = [
            "10_0: goodput 40.0%",
            "10_3: failed",
            "10_7: fault xid79@n3:GPU0, 2 attempts",
            "10_1: ran 40.0 min",
            "10_2: ran 20 s",
            "10_5: ran 2.8 h",
        ];
        assert_eq!(odd(rows.clone()), expected);
        let summary = summary(rows);
        assert_eq!(summary.usual_goodput, Some(90.0));
        assert_eq!(summary.usual_ran_s, Some(612));
    }

    #[test]
    fn waste_that_all_share_a_wide_sweep_and_a_few_seconds_are_not_odd() {
        let sweep = (0..60).map(|index| (30 + index, 60 << (index % 7)));
        for rows in [
            array([(5, 600); 30]),
            array(sweep),
            array([(90, 1), (90, 1), (90, 1), (90, 9)]),
            array([(90, 60), (10, 6000)]),
        ] {
            assert_eq!(odd(rows), [""; 0]);
        }
    }

    fn nodes_named(tasks: usize, fails: impl Fn(usize) -> bool) -> Vec<OddNode> {
        let mut rows = array(vec![(90, 600); tasks]);
        for index in (0..tasks).filter(|&index| fails(index)) {
            rows[index].attempt.ending = Some(Ending::Failed);
        }
        summary(rows).odd_nodes
    }

    #[test]
    fn a_node_is_named_only_if_luck_does_not_explain_it() {
        let n2 = OddNode {
            node: "n2".into(),
            here: Share { odd: 3, tasks: 3 },
            elsewhere: Share { odd: 0, tasks: 9 },
        };
        assert_eq!(nodes_named(12, |index| index % 4 == 2), [n2]);
        assert_eq!(nodes_named(4000, |index| index % 40 == 2).len(), 1);

        assert_eq!(nodes_named(100, |index| index == 2 || index == 6), []);
        assert_eq!(nodes_named(100, |index| index % 3 == 0), []);
        assert_eq!(nodes_named(100, |_| true), []);
    }

    #[test]
    fn the_chance_is_that_of_fishers_tea_tasting() {
        let share = |odd| Share { odd, tasks: 4 };
        assert!((chance(share(4), share(0)) - 1.0 / 70.0).abs() < 1e-12);
        assert!((chance(share(3), share(1)) - 17.0 / 70.0).abs() < 1e-12);
    }

    #[test]
    fn one_job_is_no_array() {
        let members = Selection::Task(JobId(10), 0).members(array([(90, 60); 4]), NOW);
        assert_eq!(ArraySummary::of(&members), None);
    }
}
