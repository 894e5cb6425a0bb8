//! Serves a request that has come from another host.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::messages::admin::{AdminAnswer, AdminRequest};

use super::envelope::{Envelope, Reply, ReplyAddress};
use super::evidence;
use crate::background::scheduler_deadline;
use crate::pass::{self, Scope, Trigger};
use crate::{Context, live};

/// Carries out a request that has come through the scheduler, and replies. After a change it then
/// checks the node, so that the change has its effect at once.
pub fn serve(context: &Context, message: &str) -> Result<()> {
    let Envelope { request, reply_to } = serde_json::from_str(message)?;
    let reply = |answer| match &reply_to {
        Some(address) => send_reply(context, address, answer),
        None => answer.map(drop),
    };
    let request = serde_json::from_value(request);
    let request: AdminRequest = match request.context("its gpuvet does not know the request") {
        Ok(request) => request,
        Err(error) => return reply(Err(error)),
    };

    if let (AdminRequest::Evidence, Some(address)) = (&request, &reply_to) {
        return reply_with_evidence(context, address.within, reply);
    }
    if let (AdminRequest::Job(question), Some(address)) = (&request, &reply_to) {
        let view = live::answer(context, question, address.within);
        return reply(view.map(|view| AdminAnswer::Job(Box::new(view))));
    }
    let changes_node = request.changes_node();
    let replied = reply(super::answer(context, request));
    if changes_node {
        pass::run(context, Trigger::Watcher(Scope::Gpus));
    }
    replied
}

/// A node whose driver hangs is the one that an admin most wants to hear of. So if it cannot be read
/// in time, it tells what its last check found.
fn reply_with_evidence(
    context: &Context,
    within: Duration,
    reply: impl FnOnce(Result<AdminAnswer>) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, gathered) = mpsc::channel();
        scope.spawn(move || sender.send(evidence::gather(context)).is_ok());
        let evidence = match gathered.recv_timeout(within) {
            Ok(evidence) => evidence,
            Err(RecvTimeoutError::Timeout) => Ok(evidence::stored(context)),
            Err(error) => Err(error.into()),
        };
        reply(evidence.map(|evidence| AdminAnswer::Evidence(Box::new(evidence))))
    })
}

fn send_reply(context: &Context, to: &ReplyAddress, answer: Result<AdminAnswer>) -> Result<()> {
    let answer = answer.and_then(|answer| Ok(serde_json::to_value(answer)?));
    let reply = Reply {
        id: to.id,
        node: context.node().into(),
        answer: answer.map_err(|error| format!("{error:#}")),
    };
    let json = serde_json::to_string(&reply)?;
    let mut scheduler = context.scheduler();
    Ok(scheduler
        .transport()?
        .send(&to.node, &to.socket, json, scheduler_deadline())?)
}
