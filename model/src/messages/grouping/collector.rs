//! The collector's side: which notices are told together, and when.
//!
//! Only the notices at the start of each node's queue join a group, so each node's are told in
//! their order.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{Answer, NoticeId, Offer, Queued};
use super::retries::Retries;
use super::summary::summarise;
use super::timing::Timing;
use crate::types::id::BootId;
use crate::types::time::Monotonic;

/// A node that comes back within this long learns that its notices were told.
const REMEMBER_TOLD_FOR: Duration = Duration::from_hours(24);
/// A node counts the others that have its fault at its next health check.
const COUNTS_ARRIVE_WITHIN: Duration = Duration::from_hours(1);
/// The trouble may be this host's own, such as a firewall, so the next collector gets its turn.
const FAILURES_BEFORE_REFUSING: u32 = 3;

/// All that a collector has been offered, and has told.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collector {
    queues: BTreeMap<String, Queue>,
    told: Vec<(NoticeId, Monotonic)>,
    /// The last notification on each topic.
    topics: BTreeMap<String, LastTold>,
    /// When a notification last said that a topic's cause is on more nodes than the budget.
    past_budget: BTreeMap<String, Monotonic>,
    /// The nodes that are owed an answer, each with the notices of its that have been told.
    unanswered: BTreeMap<String, Vec<NoticeId>>,
    refused: BTreeSet<String>,
    retries: Retries,
}

#[derive(Debug, Serialize, Deserialize)]
struct Queue {
    heard: Monotonic,
    is_last_resort: bool,
    notices: Vec<Held>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Held {
    notice: Queued,
    arrived: Monotonic,
    /// The boot in which its node last had it.
    boot: BootId,
    /// Its node has lost it in a reboot, as a diskless one does.
    is_lost: bool,
    /// It waits for no others any more.
    is_alone: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct LastTold {
    at: Monotonic,
    /// `None` if the topic has lately been about more than this.
    only_about: Option<String>,
}

/// What the collector's host is to give to the hook.
#[derive(Debug)]
pub struct Notification {
    /// As the hook reads it.
    pub json: String,
    /// `None` for one notice of a node that cannot tell it.
    topic: Option<String>,
    is_past_budget: bool,
    notices: BTreeSet<NoticeId>,
}

/// The notices on one topic that may be told next, first come first.
struct Group<'a> {
    topic: &'a str,
    notices: Vec<&'a Held>,
}

impl Group<'_> {
    /// What all of its notices are about, unless they differ in that.
    fn only_about(&self) -> Option<&str> {
        let mut subjects = self.notices.iter().map(|held| &held.notice.about);
        let first = subjects.next()?;
        subjects.all(|other| other == first).then_some(first)
    }

    fn ids(&self) -> BTreeSet<NoticeId> {
        self.notices.iter().map(|held| held.notice.id).collect()
    }
}

impl Collector {
    /// Takes in an offer. `command` is the hash of this host's own.
    pub fn handle_offer(&mut self, offer: Offer, command: u64, now: Monotonic) {
        if offer.command != command {
            self.refused.insert(offer.node);
            return;
        }
        let before = self.queues.remove(&offer.node);
        let mut before = before.map_or(Vec::new(), |queue| queue.notices);
        let told = self.unanswered.entry(offer.node.clone()).or_default();

        let mut offered = Vec::new();
        for notice in offer.notices {
            let topic = notice.topic.as_ref();
            let is_old_news =
                notice.is_shared_cause && topic.is_some_and(|it| self.past_budget.contains_key(it));
            if is_old_news || self.told.iter().any(|(id, _)| *id == notice.id) {
                told.push(notice.id);
                continue;
            }
            let known = before.iter().position(|held| held.notice.id == notice.id);
            let known = known.map(|place| before.remove(place));
            offered.push(Held {
                arrived: known.as_ref().map_or(now, |held| held.arrived),
                is_alone: known.is_some_and(|held| held.is_alone) || notice.topic.is_none(),
                boot: offer.boot.clone(),
                is_lost: false,
                notice,
            });
        }

        // Within a boot, a notice leaves its node's queue only by being told.
        let mut notices = before;
        notices.retain(|held| held.boot != offer.boot);
        notices.iter_mut().for_each(|held| held.is_lost = true);
        notices.extend(offered);
        let queue = Queue {
            heard: now,
            is_last_resort: offer.is_last_resort,
            notices,
        };
        self.queues.insert(offer.node, queue);
    }

    /// Leaves to their nodes the notices that no other node's has joined in time.
    pub fn hand_back_lone_notices(&mut self, timing: Timing, now: Monotonic) {
        self.forget_the_past(timing, now);
        let mut lone = Vec::new();
        for group in self.groups() {
            if let Some(about) = group.only_about()
                && self.group_due_in(&group, timing, now).is_zero()
            {
                lone.push((group.topic.to_owned(), about.to_owned(), group.ids()));
            }
        }

        for (topic, about, ids) in lone {
            let is_first = self
                .topics
                .get(&topic)
                .is_none_or(|last| last.only_about.as_ref() == Some(&about));
            self.record_topic(topic, is_first.then_some(about), now);

            for (node, queue) in &mut self.queues {
                for held in &mut queue.notices {
                    if ids.contains(&held.notice.id) {
                        held.is_alone = true;
                        self.unanswered.entry(node.clone()).or_default();
                    }
                }
            }
        }
    }

    /// What to run the hook for now. `budget_of` gives the drain budget that a node shares.
    pub fn due(
        &self,
        timing: Timing,
        now: Monotonic,
        budget_of: impl FnOnce(&str) -> Option<usize>,
    ) -> Option<Notification> {
        if !self.retries.due_in(now).is_zero() {
            return None;
        }
        let mut groups = self.groups();
        groups.retain(|group| self.group_due_in(group, timing, now).is_zero());
        if let Some(group) = groups.iter().find(|group| group.only_about().is_none()) {
            let notices: Vec<&str> = group.notices.iter().map(|it| &*it.notice.json).collect();
            let summary = summarise(&notices, budget_of);
            return Some(Notification {
                json: summary.json,
                is_past_budget: summary.is_past_budget,
                topic: Some(group.topic.into()),
                notices: group.ids(),
            });
        }

        let mut queues = self.queues.values();
        let queue = queues.find(|it| it.stand_in_due_in(timing, now) == Some(Duration::ZERO))?;
        let notice = &queue.notices.first()?.notice;
        Some(Notification {
            json: notice.json.clone(),
            topic: None,
            is_past_budget: false,
            notices: [notice.id].into(),
        })
    }

    /// The hook has taken it, or has been given up on.
    pub fn record_told(&mut self, notification: Notification, now: Monotonic) {
        self.retries = Retries::default();
        if let Some(topic) = notification.topic {
            if notification.is_past_budget {
                self.past_budget.insert(topic.clone(), now);
            }
            self.record_topic(topic, None, now);
        }
        for (node, queue) in &mut self.queues {
            let is_told = |held: &mut Held| notification.notices.contains(&held.notice.id);
            for held in queue.notices.extract_if(.., is_told) {
                self.told.push((held.notice.id, now));
                let told = self.unanswered.entry(node.clone()).or_default();
                told.push(held.notice.id);
            }
        }
    }

    /// The hook has failed on it. Returns its tries so far.
    pub fn record_failure(
        &mut self,
        notification: &Notification,
        timing: Timing,
        now: Monotonic,
    ) -> Retries {
        self.retries.record_failure(now);
        if self.retries.failures < FAILURES_BEFORE_REFUSING {
            return self.retries;
        }
        let is_in_it =
            |held: &Held| !held.is_lost && notification.notices.contains(&held.notice.id);
        for (node, queue) in &mut self.queues {
            let can_move_on = !queue.is_last_resort && !queue.is_away(timing, now);
            if can_move_on && queue.notices.iter().any(is_in_it) {
                queue.notices.retain(|held| held.is_lost);
                self.refused.insert(node.clone());
            }
        }
        self.retries
    }

    /// Returns the answers that are owed, by node, and notes them as given. A node that is away
    /// gets none, since a message to it would hold up the others.
    pub fn take_answers(&mut self, timing: Timing, now: Monotonic) -> BTreeMap<String, Answer> {
        let mut answers = BTreeMap::new();
        for (node, told) in mem::take(&mut self.unanswered) {
            let Some(queue) = self.queues.get(&node).filter(|it| !it.is_away(timing, now)) else {
                continue;
            };
            let alone = queue.notices.iter().filter(|held| held.is_alone);
            let yours = alone.map(|held| held.notice.id).collect();
            answers.insert(node, Answer::Held { told, yours });
        }
        for node in mem::take(&mut self.refused) {
            answers.insert(node, Answer::Refused);
        }

        self.queues.retain(|_, queue| !queue.notices.is_empty());
        if self.queues.is_empty() {
            self.retries = Retries::default();
        }
        answers
    }

    /// The time until it has more to do without a message.
    pub fn due_in(&self, timing: Timing, now: Monotonic) -> Option<Duration> {
        let next_try = self.retries.due_in(now);
        let mut waits = Vec::new();
        for group in self.groups() {
            let wait = self.group_due_in(&group, timing, now);
            waits.push(match group.only_about() {
                Some(_) => wait,
                None => wait.max(next_try),
            });
        }
        for queue in self.queues.values() {
            waits.extend(
                queue
                    .stand_in_due_in(timing, now)
                    .map(|it| it.max(next_try)),
            );
        }
        waits.into_iter().min()
    }

    /// Oldest first.
    fn groups(&self) -> Vec<Group<'_>> {
        let mut by_topic: BTreeMap<&str, Vec<&Held>> = BTreeMap::new();
        for queue in self.queues.values() {
            let first = queue.notices.first().filter(|held| !held.is_alone);
            let Some(topic) = first.and_then(|held| held.notice.topic.as_deref()) else {
                continue;
            };
            let notices = queue.notices.iter();
            let alike = notices.take_while(|held| held.notice.topic.as_deref() == Some(topic));
            by_topic.entry(topic).or_default().extend(alike);
        }

        let mut groups = Vec::new();
        for (topic, mut notices) in by_topic {
            notices.sort_by_key(|held| held.arrived);
            groups.push(Group { topic, notices });
        }
        groups.sort_by_key(|group| group.notices.first().map(|held| held.arrived));
        groups
    }

    fn group_due_in(&self, group: &Group, timing: Timing, now: Monotonic) -> Duration {
        let left_of = |wait: Duration, began: Monotonic| wait.saturating_sub(now.since(began));
        let (Some(first), Some(last)) = (group.notices.first(), group.notices.last()) else {
            return Duration::ZERO;
        };
        let gathering = match group.only_about() {
            Some(_) => left_of(timing.alone, first.arrived),
            None => left_of(timing.quiet, last.arrived).min(left_of(timing.longest, first.arrived)),
        };
        // Nodes that follow one by one, as in a rolling repair, would each be told alone.
        match self.topics.get(group.topic) {
            Some(told) if told.only_about.is_none() => {
                gathering.max(left_of(timing.longest, told.at))
            }
            _ => gathering,
        }
    }

    fn record_topic(&mut self, topic: String, only_about: Option<String>, at: Monotonic) {
        self.topics.insert(topic, LastTold { at, only_about });
    }

    fn forget_the_past(&mut self, timing: Timing, now: Monotonic) {
        self.told
            .retain(|(_, at)| now.since(*at) < REMEMBER_TOLD_FOR);
        self.past_budget
            .retain(|_, at| now.since(*at) < COUNTS_ARRIVE_WITHIN);
        let remember_for = timing.longest.saturating_mul(2);
        self.topics
            .retain(|_, last| now.since(last.at) < remember_for);
    }
}

impl Queue {
    fn is_away(&self, timing: Timing, now: Monotonic) -> bool {
        now.since(self.heard) >= timing.patience
    }

    /// The time until the collector tells the first notice in its node's place, if it is that
    /// node's to tell.
    fn stand_in_due_in(&self, timing: Timing, now: Monotonic) -> Option<Duration> {
        let first = self.notices.first().filter(|held| held.is_alone)?;
        if first.is_lost {
            return Some(Duration::ZERO);
        }
        Some(timing.patience.saturating_sub(now.since(self.heard)))
    }
}
