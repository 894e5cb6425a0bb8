//! How a job's owner gets its view on one of its nodes.
//!
//! A view does not fit in a datagram, and must not be the watcher's memory. So the watcher only
//! checks who asks, and starts a child. That connects to the asker, and writes the view.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_model::live::{JobView, Question};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_os::wait;
use rustix::net::sockopt::socket_peercred;
use serde::{Deserialize, Serialize};

use super::gather::{TIMEOUT, gather_from};
use super::{hung_rank, node};
use crate::Context;
use crate::admin::{Cluster, ROOT};
use crate::job_socket::{self, BUSY, JobRequest};

/// How long an asker waits for each of its turn, the child, and the view.
pub const PATIENCE: Duration = Duration::from_secs(15);
const MOST_RELAYS: usize = 8;

/// The view, or why there is none.
pub type Answer = Result<JobView, String>;

/// What the watcher passes on unread. Any user may have written it.
#[derive(Serialize, Deserialize)]
struct Request {
    question: Question,
    /// Names the socket on which the asker listens.
    reply_to: u64,
}

fn address(reply_to: u64) -> Result<SocketAddr> {
    let name = format!("gpuvet-live-{reply_to}");
    Ok(SocketAddr::from_abstract_name(name)?)
}

/// The nodes of a job that take its owner's question. They are few, since each can make work for
/// all. They are from all over the list, since neighbours fail together.
pub fn relays(nodes: &str) -> Result<Vec<String>> {
    let nodes = hostlist::expand(nodes)?;
    let apart = nodes.len().div_ceil(MOST_RELAYS).max(1);
    Ok(nodes.into_iter().step_by(apart).collect())
}

/// Asks this node's watcher, as the job's owner or root. Returns an [`Answer`] as JSON.
pub fn ask(context: &Context, question: &Question) -> Result<String> {
    let reply_to = fastrand::u64(..);
    let listener = UnixListener::bind_addr(&address(reply_to)?)?;
    let request = serde_json::to_string(&Request {
        question: question.clone(),
        reply_to,
    })?;
    let taken = wait::until(Instant::now() + PATIENCE, || {
        match job_socket::ask(context, question.job, JobRequest::View(request.clone())) {
            Ok(answer) if answer == BUSY => None,
            outcome => Some(outcome),
        }
    });
    taken.context("too many are asking about the job")??;

    let deadline = Instant::now() + PATIENCE;
    while wait::readable(&listener, Some(deadline.duration_since(Instant::now()))) {
        // Anyone on the node can connect.
        let (mut stream, _) = listener.accept()?;
        if socket_peercred(&stream)?.uid.as_raw() == ROOT {
            stream.set_read_timeout(Some(PATIENCE + hung_rank::time_for(question)))?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer)?;
            return Ok(answer);
        }
    }
    bail!("the node's watcher did not answer in {PATIENCE:?}")
}

/// Answers a request whose sender the watcher has found to be `asker`, who may see `job`.
pub fn serve(context: &Context, job: JobId, asker: u32, request: &str) -> Result<()> {
    let Request {
        mut question,
        reply_to,
    } = serde_json::from_str(request)?;
    question.job = job;

    let mut stream = UnixStream::connect_addr(&address(reply_to)?)?;
    let listener = socket_peercred(&stream)?.uid.as_raw();
    ensure!(listener == asker, "uid {listener} listens for the answer");

    let answer: Answer = view(context, &question).map_err(|error| format!("{error:#}"));
    Ok(stream.write_all(&serde_json::to_vec(&answer)?)?)
}

fn view(context: &Context, question: &Question) -> Result<JobView> {
    let nodes = node::running_job(context, question.job)?.nodes;
    let is_relay = relays(&nodes)?.iter().any(|node| node == context.node());
    ensure!(is_relay, "this node takes no questions about the job");
    gather_from(&mut Cluster::read(context)?, &nodes, question, TIMEOUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_nodes_from_all_over_a_job_take_questions() {
        assert_eq!(relays("n[1-3]").unwrap(), ["n1", "n2", "n3"]);
        assert_eq!(
            hostlist::compress(relays("n[1-1000]").unwrap()),
            "n[1,126,251,376,501,626,751,876]"
        );
    }
}
