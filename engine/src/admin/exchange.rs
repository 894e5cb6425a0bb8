//! Sends one request to many nodes, and gathers their replies.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_model::health::budget::Peer;
use gpuvet_model::messages::admin::{AdminRequest, Outcome, Outcomes};
use gpuvet_scheduler::Connection;

use super::envelope::{self, Envelope, Reply, ReplyAddress};
use super::mailbox::Mailbox;
use crate::Context;

/// How often to see whether the sending has ended, while no reply comes.
const POLL_EVERY: Duration = Duration::from_millis(10);
/// The wait goes on while replies come at least this often. This host's slurmd takes them one by
/// one, and a node must not pass for silent because thousands were ahead of it.
const STILL_COMING: Duration = Duration::from_secs(1);
/// A live view gives up on a node's slurmd after this share of its time. A node that got the
/// request later could hardly answer in the rest, and a person is waiting.
const FOR_DELIVERY: f64 = 0.75;

/// Why the request has not reached each node that lacks it.
type Undelivered = BTreeMap<String, String>;

/// One request's nodes and time.
pub struct Exchange<'a> {
    pub context: &'a Context,
    /// `None` if no reply can come back.
    pub mailbox: Option<&'a Mailbox>,
    pub nodes: &'a [&'a Peer],
    pub timeout: Duration,
}

impl Exchange<'_> {
    /// Returns once each node has replied or failed, or else after the timeout and the last reply.
    pub fn run(&self, scheduler: &mut dyn Connection, request: &AdminRequest) -> Outcomes {
        if self.nodes.is_empty() {
            return Outcomes::new();
        }
        let deadline = Instant::now() + self.timeout;
        let delivered_by = match request {
            AdminRequest::Job(_) => Instant::now() + self.timeout.mul_f64(FOR_DELIVERY),
            _ => deadline,
        };
        let id = fastrand::u32(..);
        let undelivered = OnceLock::new();
        // The first replies come while the request is still going out.
        let mut replies = thread::scope(|scope| {
            scope.spawn(|| {
                let sent = self.send(scheduler, request, id, delivered_by);
                undelivered.get_or_init(|| sent.unwrap_or_else(|error| self.all_failed(&error)));
            });
            self.gather(id, &undelivered, deadline)
        });

        let mut undelivered = undelivered.into_inner().unwrap_or_default();
        let no_answer = format!("its gpuvet did not answer in {:.0?}", self.timeout);
        let mut outcomes = Outcomes::new();
        for Peer { name, .. } in self.nodes {
            let outcome = match (replies.remove(name), undelivered.remove(name)) {
                (Some(outcome), _) => outcome,
                (None, Some(why)) => Outcome::Silent(why),
                (None, None) if self.mailbox.is_none() => Outcome::Delivered,
                (None, None) => Outcome::Silent(no_answer.clone()),
            };
            outcomes.insert(name.clone(), outcome);
        }
        outcomes
    }

    fn send(
        &self,
        scheduler: &mut dyn Connection,
        request: &AdminRequest,
        id: u32,
        deadline: Instant,
    ) -> Result<Undelivered> {
        let reply_to = self.mailbox.map(|mailbox| ReplyAddress {
            node: self.context.node().into(),
            socket: mailbox.socket(),
            id,
            // The rest is for the way there and back.
            within: self.timeout / 2,
        });
        let socket = envelope::socket_for(self.context, request);
        let request = serde_json::to_value(request)?;
        let message = serde_json::to_string(&Envelope { request, reply_to })?;
        Ok(scheduler
            .transport()?
            .send_to_each(self.nodes, &socket, message, deadline)?)
    }

    fn all_failed(&self, error: &anyhow::Error) -> Undelivered {
        let failure = |node: &&Peer| (node.name.clone(), format!("cannot send it: {error:#}"));
        self.nodes.iter().map(failure).collect()
    }

    fn gather(
        &self,
        id: u32,
        undelivered: &OnceLock<Undelivered>,
        mut deadline: Instant,
    ) -> Outcomes {
        let mut replies = Outcomes::new();
        let Some(mailbox) = self.mailbox else {
            return replies;
        };
        let mut awaited: Vec<&String> = self.nodes.iter().map(|node| &node.name).collect();
        while !awaited.is_empty() && (Instant::now() < deadline || undelivered.get().is_none()) {
            match mailbox.receive(POLL_EVERY) {
                Some(reply) if reply.id == id => {
                    deadline = deadline.max(Instant::now() + STILL_COMING);
                    awaited.retain(|node| **node != reply.node);
                    replies.insert(reply.node.clone(), outcome_in(reply));
                }
                _ => {
                    if let Some(undelivered) = undelivered.get() {
                        awaited.retain(|node| !undelivered.contains_key(*node));
                    }
                }
            }
        }
        replies
    }
}

fn outcome_in(reply: Reply) -> Outcome {
    match reply.answer.map(serde_json::from_value) {
        Ok(Ok(answer)) => Outcome::Answered(answer),
        Ok(Err(error)) => Outcome::Refused(format!("this gpuvet cannot read its answer: {error}")),
        Err(why) => Outcome::Refused(why),
    }
}
