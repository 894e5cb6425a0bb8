//! One round of work on notices: this node's own, and those that it collects.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_model::messages::grouping::{
    Collector, Member, NoticeId, NoticeMessage, Offer, Queued, Retries, Timing,
};
use gpuvet_model::types::id::BootId;
use gpuvet_model::types::time::Monotonic;
use gpuvet_node::store::NoticeKey;
use gpuvet_os::lock;
use serde::{Deserialize, Serialize};
use tracing::{error, info};

use super::collectors::Collectors;
use super::{hook, pause_ends};
use crate::Context;
use crate::background::report;

/// In the runtime directory. Only a watcher with a `notify.command` listens, so a sender learns at
/// once that a host cannot tell anything.
pub const SOCKET: &str = "notify.sock";
const LOCK: &str = "notify.lock";
const STATE: &str = "notify.json";
const MOST_OFFERED: u32 = 32;
/// Each node gets the answers to all of them.
const MOST_ANSWERS_IN_A_MESSAGE: usize = 256;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What one round leaves for the next, in the runtime directory. If it is lost, the nodes' next
/// offers make up for it.
#[derive(Default, Serialize, Deserialize)]
struct State {
    boot: BootId,
    member: Member,
    collector: Collector,
    collectors: Collectors,
}

/// Takes in `messages`, which are each a [`NoticeMessage`] as JSON, and runs the hook at most once.
/// Returns the time until the next round, or `None` if only a new notice or message calls for one.
pub fn round(context: &Context, messages: &[String]) -> Result<Option<Duration>> {
    if context.config.notify.command.is_empty() {
        return Ok(None);
    }
    // The round of a watcher that has since restarted may still be running its hook.
    let deadline = Instant::now() + context.config.tools.timeout;
    let lock = lock::lock(&context.runtime(LOCK), deadline)?;
    let _only_round = lock.context("an earlier round has not ended")?;

    let next_pause_end = pause_ends::post_due(context);
    let mut round = Round::load(context)?;
    for message in messages {
        report(round.handle(message));
    }
    round.offer();
    // The hook may take long, and the others need not wait for it.
    round.answer()?;
    round.run_hook()?;
    round.offer();
    round.answer()?;
    Ok(round.due_in().into_iter().chain(next_pause_end).min())
}

struct Round<'a> {
    context: &'a Context,
    timing: Timing,
    state: State,
    /// The start of this node's queue.
    queue: Vec<Queued>,
    /// Where the store has each of those.
    keys: Vec<NoticeKey>,
}

impl<'a> Round<'a> {
    fn load(context: &'a Context) -> Result<Self> {
        let json = fs::read_to_string(context.runtime(STATE)).unwrap_or_default();
        let state = serde_json::from_str::<State>(&json).ok();
        let state = state.filter(|state| state.boot == context.boot);
        let mut round = Self {
            context,
            timing: Timing::of(&context.config),
            state: state.unwrap_or_default(),
            queue: Vec::new(),
            keys: Vec::new(),
        };
        round.state.boot = context.boot.clone();
        round.read_queue()?;
        Ok(round)
    }

    fn now(&self) -> Monotonic {
        self.context.now().monotonic
    }

    fn read_queue(&mut self) -> Result<()> {
        let stored = self.context.store(|it| it.oldest_notices(MOST_OFFERED))?;
        self.keys = stored.iter().map(|(key, _)| *key).collect();
        self.queue.clear();
        for (key, json) in stored {
            let id = NoticeId(hook::hash((key, &json)));
            self.queue.push(Queued::new(id, json));
        }
        Ok(())
    }

    fn remove(&mut self, notices: &[NoticeId]) -> Result<()> {
        for (notice, key) in self.queue.iter().zip(&self.keys) {
            if notices.contains(&notice.id) {
                self.context.store(|store| store.remove_notice(*key))?;
                self.state.member.retries = Retries::default();
            }
        }
        self.read_queue()
    }

    fn handle(&mut self, json: &str) -> Result<()> {
        let now = self.now();
        match serde_json::from_str(json).context("ignoring a message about notices")? {
            NoticeMessage::Offer(offer) => {
                let command = hook::hash(&self.context.config.notify.command);
                self.state.collector.handle_offer(offer, command, now);
            }
            NoticeMessage::Answers { by, mut answers } => {
                if let Some(answer) = answers.remove(self.context.node()) {
                    let told = self.state.member.handle_answer(&by, answer, now);
                    self.state.member.record_told(&told);
                    self.remove(&told)?;
                }
            }
        }
        Ok(())
    }

    /// Offers the queue, if that is due, to the first collector that takes it.
    fn offer(&mut self) {
        if let Some(silent) = self.state.member.silent_collector(self.timing, self.now()) {
            info!("{silent} does not group this node's notifications: it does not answer");
            self.state.member.pass_over(&silent);
        }
        while self.state.member.must_offer(&self.queue, self.now()) {
            let Some(collector) = self.choose_collector() else {
                self.state.member.go_on_alone();
                break;
            };
            let sent = self.send_offer(&collector);
            let now = self.now();
            match sent {
                Ok(()) => self.state.member.record_offer(&collector, &self.queue, now),
                Err(why) => {
                    info!("{collector} does not group this node's notifications: {why}");
                    self.state.member.pass_over(&collector);
                }
            }
        }
        if self.queue.is_empty() {
            self.state.member = Member::default();
        }
    }

    fn choose_collector(&mut self) -> Option<String> {
        let (context, member) = (self.context, &self.state.member);
        if let Some(present) = member.collector() {
            return Some(present.into());
        }
        if !context.config.notify.group {
            return None;
        }
        let collectors = &mut self.state.collectors;
        let first = collectors.first(context, |host| member.may_try(host))?;
        // A cluster of one node has nobody to wait for.
        let is_hub = context.config.hub.node.as_ref() == Some(&first);
        (is_hub || collectors.has_other_than(context.node())).then_some(first)
    }

    fn send_offer(&self, collector: &str) -> Result<()> {
        let context = self.context;
        let offer = NoticeMessage::Offer(Offer {
            node: context.node().into(),
            boot: context.boot.clone(),
            command: hook::hash(&context.config.notify.command),
            is_last_resort: self.state.collectors.is_last(collector),
            notices: self.queue.clone(),
        });
        send(context, collector, &offer)
    }

    /// Runs the hook for this node's oldest notice, or else for what it has collected.
    fn run_hook(&mut self) -> Result<()> {
        if let Some(notice) = self.state.member.due(&self.queue, self.now()).cloned() {
            if let Err(error) = hook::run(self.context, &notice.json) {
                let now = self.now();
                self.state.member.retries.record_failure(now);
                if !log_failure(&error, self.state.member.retries, &notice.json) {
                    return Ok(());
                }
            }
            return self.remove(&[notice.id]);
        }

        let budget_of = |node: &str| drain_budget(self.context, node);
        let Some(notification) = self.state.collector.due(self.timing, self.now(), budget_of)
        else {
            return Ok(());
        };
        let outcome = hook::run(self.context, &notification.json);
        let now = self.now();
        let collector = &mut self.state.collector;
        if let Err(error) = outcome {
            let retries = collector.record_failure(&notification, self.timing, now);
            if !log_failure(&error, retries, &notification.json) {
                return Ok(());
            }
        }
        collector.record_told(notification, now);
        Ok(())
    }

    /// Saves the state, and then sends the answers that are owed. A node that gets none asks again.
    fn answer(&mut self) -> Result<()> {
        let (context, now) = (self.context, self.now());
        self.state
            .collector
            .hand_back_lone_notices(self.timing, now);
        let answers = Vec::from_iter(self.state.collector.take_answers(self.timing, now));
        self.save().context("cannot keep track of notifications")?;

        for batch in answers.chunks(MOST_ANSWERS_IN_A_MESSAGE) {
            let nodes: Vec<&str> = batch.iter().map(|(node, _)| node.as_str()).collect();
            let message = NoticeMessage::Answers {
                by: context.node().into(),
                answers: batch.iter().cloned().collect(),
            };
            report(send(context, &nodes.join(","), &message));
        }
        Ok(())
    }

    fn save(&self) -> Result<()> {
        let path = self.context.runtime(STATE);
        let new = path.with_extension("new");
        fs::write(&new, serde_json::to_string(&self.state)?)?;
        Ok(fs::rename(new, path)?)
    }

    fn due_in(&self) -> Option<Duration> {
        let now = self.now();
        let own = self.state.member.due_in(&self.queue, now);
        let collected = self.state.collector.due_in(self.timing, now);
        own.into_iter().chain(collected).min()
    }
}

/// A notification goes out without it while the scheduler is away.
fn drain_budget(context: &Context, node: &str) -> Option<usize> {
    let deadline = Instant::now() + CALL_TIMEOUT;
    let usage = context.scheduler().budget_usage(node, deadline).ok()?;
    Some(usage.limit(&context.config.budget))
}

fn send(context: &Context, nodes: &str, message: &NoticeMessage) -> Result<()> {
    let json = serde_json::to_string(message)?;
    let socket = context.runtime(SOCKET);
    let deadline = Instant::now() + CALL_TIMEOUT;
    Ok(context
        .scheduler()
        .transport()?
        .send(nodes, &socket, json, deadline)?)
}

/// Returns whether that was the last try.
fn log_failure(error: &anyhow::Error, retries: Retries, json: &str) -> bool {
    if !retries.are_used_up() {
        error!("{error}; trying again");
        return false;
    }
    // A group's events would not fit in a line of the log.
    let mut notification: serde_json::Map<_, _> = serde_json::from_str(json).unwrap_or_default();
    notification.remove("events");
    error!(
        "{error}; giving up on {}",
        serde_json::Value::Object(notification)
    );
    true
}
