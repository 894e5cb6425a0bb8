//! Sorts a pool's runs into kinds, such as release, nightly and experimental, by their urgency.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use gpuvet_model::goodput::Ending;
use indexmap::IndexMap;
use serde::Serialize;

use super::history::{History, Job, NameId};
use super::options::KindRule;
use crate::calendar::UnixSecs;
use crate::names::{Name, Patterns};

/// Words in a QOS's name that hint at its urgency, the most urgent first.
const HINTS: [&str; 5] = [
    "release*,prerelease*,block*,high,highpri*,urgent,express",
    "nightly*",
    "non*",
    "low,lowpri*",
    "exp,experiment*,adhoc,scav*,dev,devel*",
];
/// The rank of a QOS with no hint, and of one whose hint is negated, as in `non-blocking`.
const USUAL_RANK: usize = 2;

/// The daily figures of one kind of run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Kind {
    /// The name that the user gave it, or else its QOS.
    pub name: Name,
    /// Its attempts, failed ones too.
    pub runs_per_day: f64,
    /// Of those: later attempts, and runs of the same user and name after one that did not
    /// complete. `None` if the history does not say how jobs ended.
    pub reruns_per_day: Option<f64>,
    /// What its attempts used.
    pub gpu_h_per_day: f64,
}

/// A history's jobs, sorted into kinds.
pub(super) struct Classified {
    /// The kinds that occur, the most urgent first.
    pub kinds: Vec<Kind>,
    /// For each job, the index of its kind.
    pub ranks: Vec<u32>,
}

/// Identifies a kind. The more urgent sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key<'a> {
    rank: usize,
    name: &'a [u8],
}

#[derive(Default)]
struct Totals {
    runs: u32,
    reruns: u32,
    gpu_h: f64,
}

/// Sorts the jobs by `rules`, or with no rules by their QOS.
pub(super) fn classify(history: &History, rules: &[KindRule], days: f64) -> Classified {
    let mut totals = IndexMap::<Key, Totals, foldhash::fast::RandomState>::default();
    let mut indices_by_qos = HashMap::default();
    let mut unfinished = UnfinishedRuns::default();
    // These count the kinds in the order in which they turn up, until all of them are known.
    let mut ranks = Vec::with_capacity(history.jobs.len());
    for job in &history.jobs {
        let mut index_of = |key| {
            let entry = totals.entry(key);
            let index = entry.index();
            entry.or_default();
            index
        };
        let index = if rules.is_empty() {
            *indices_by_qos
                .entry(job.qos)
                .or_insert_with(|| index_of(key_by_qos(history.name(job.qos))))
        } else {
            index_of(key_by_rules(history, job, rules))
        };
        ranks.push(index as u32);

        let total = &mut totals[index];
        let work = Work::of(job, history);
        total.runs += 1;
        total.gpu_h += job.gpu_h();
        if unfinished.take_one_before(&work, job.eligible) {
            total.reruns += 1;
        }
        if job.ending.is_some_and(|ending| ending != Ending::Completed) {
            unfinished.add(work, job.end);
        }
    }

    let keys_as_found: Vec<Key> = totals.keys().copied().collect();
    totals.sort_keys();
    let final_ranks: Vec<u32> = keys_as_found
        .iter()
        .map(|key| totals.get_index_of(key).unwrap_or_default() as u32)
        .collect();
    for rank in &mut ranks {
        *rank = final_ranks[*rank as usize];
    }

    let has_endings = history.jobs.iter().any(|job| job.ending.is_some());
    let kinds = totals.into_iter().map(|(key, total)| Kind {
        name: key.name.into(),
        runs_per_day: f64::from(total.runs) / days,
        reruns_per_day: has_endings.then_some(f64::from(total.reruns) / days),
        gpu_h_per_day: total.gpu_h / days,
    });
    Classified {
        kinds: kinds.collect(),
        ranks,
    }
}

fn key_by_qos(qos: &Name) -> Key<'_> {
    Key {
        rank: urgency(qos.as_bytes()),
        name: if qos.is_empty() {
            b"all"
        } else {
            qos.as_bytes()
        },
    }
}

fn key_by_rules<'a>(history: &History, job: &Job, rules: &'a [KindRule]) -> Key<'a> {
    let qos = history.name(job.qos).as_bytes();
    let job_name = history.job_names.get(job.name);
    for (rank, rule) in rules.iter().enumerate() {
        if rule.patterns.matches(qos) || rule.patterns.matches(job_name) {
            let name = rule.name.as_bytes();
            return Key { rank, name };
        }
    }
    Key {
        rank: usize::MAX,
        name: b"other",
    }
}

/// Guesses a QOS's rank from the words of its name.
fn urgency(qos: &[u8]) -> usize {
    if has_word(qos, HINTS[USUAL_RANK]) {
        return USUAL_RANK;
    }
    let hinted = HINTS.iter().position(|hints| has_word(qos, hints));
    hinted.unwrap_or(USUAL_RANK)
}

fn has_word(qos: &[u8], patterns: &str) -> bool {
    let patterns = Patterns::new(patterns);
    qos.to_ascii_lowercase()
        .split(|byte| !byte.is_ascii_alphabetic())
        .any(|word| patterns.matches(word))
}

/// What a run has in common with its reruns.
#[derive(PartialEq, Eq, Hash)]
struct Work<'a> {
    /// Its user, or else its account. Kubernetes records only a namespace.
    user: NameId,
    name: &'a [u8],
    /// 0 unless the job has no name, in which case only its own later attempts can repeat it.
    job_id: u64,
}

impl<'a> Work<'a> {
    fn of(job: &Job, history: &'a History) -> Self {
        let name = history.job_names.get(job.name);
        Self {
            user: match job.user {
                NameId::EMPTY => job.account,
                user => user,
            },
            name,
            job_id: if name.is_empty() { job.id } else { 0 },
        }
    }
}

/// When each run ended that did not complete. It is run again at most once, and only after that.
#[derive(Default)]
struct UnfinishedRuns<'a>(HashMap<Work<'a>, BinaryHeap<Reverse<UnixSecs>>>);

impl<'a> UnfinishedRuns<'a> {
    fn add(&mut self, work: Work<'a>, end: UnixSecs) {
        self.0.entry(work).or_default().push(Reverse(end));
    }

    /// Removes a run of this work that had ended by `time`, and returns whether there was one.
    fn take_one_before(&mut self, work: &Work<'a>, time: UnixSecs) -> bool {
        let Some(ends) = self.0.get_mut(work) else {
            return false;
        };
        let has_one = ends.peek().is_some_and(|&Reverse(end)| end <= time);
        if has_one {
            ends.pop();
        }
        has_one
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planning::examples::daily;

    #[test]
    fn only_whole_words_hint_at_urgency() {
        for (qos, rank) in [
            ("release-blocking", 0),
            ("express", 0),
            ("nightly2", 1),
            ("highmem", 2),
            ("nonblocking", 2),
            ("non-blocking", 2),
            ("low_prio", 3),
            ("ml-exp", 4),
        ] {
            assert_eq!(urgency(qos.as_bytes()), rank, "{qos}");
        }
    }

    #[test]
    fn an_array_that_fails_side_by_side_is_no_rerun() {
        let mut history = daily(1, &[0, 0, 0, 60]);
        let name = history.job_names.add(b"sweep");
        for job in &mut history.jobs {
            job.name = name;
            job.ending = Some(Ending::Failed);
        }
        let kinds = classify(&history, &[], 1.0).kinds;
        assert_eq!(kinds[0].reruns_per_day, Some(1.0));
    }

    fn names_and_reruns(classified: &Classified) -> Vec<String> {
        let kinds = classified.kinds.iter();
        kinds
            .map(|kind| format!("{} {}", kind.name, kind.reruns_per_day.unwrap()))
            .collect()
    }

    #[test]
    fn kinds_are_in_the_order_of_urgency_with_their_reruns() {
        let mut history = daily(1, &[0, 60, 120, 180]);
        let runs = [
            ("experimental", "a"),
            ("nightly", "b"),
            ("nightly", "b"),
            ("pre-release", "c"),
        ];
        for (index, (qos, name)) in runs.into_iter().enumerate() {
            history.jobs[index].qos = history.intern(qos.as_bytes());
            history.jobs[index].name = history.job_names.add(name.as_bytes());
        }
        history.jobs[1].ending = Some(Ending::Failed);

        let by_qos = classify(&history, &[], 1.0);
        assert_eq!(
            names_and_reruns(&by_qos),
            ["pre-release 0", "nightly 1", "experimental 0"]
        );
        assert_eq!(by_qos.ranks, [2, 1, 1, 0]);

        let rule = KindRule {
            name: "first".into(),
            patterns: Patterns::new("a,pre*"),
        };
        let by_rule = classify(&history, &[rule], 1.0);
        assert_eq!(names_and_reruns(&by_rule), ["first 0", "other 1"]);
        assert_eq!(by_rule.ranks, [0, 1, 1, 0]);
    }
}
