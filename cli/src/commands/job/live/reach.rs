//! Finds a node of the job that is alive. A step on a dead one would hang, and count as failed.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_engine::{Context, admin, live};
use gpuvet_model::health::selection::NO_SLURMD;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_slurm::node_state;

/// If the first node has not answered by now, all the others are tried at once.
const HEAD_START: Duration = Duration::from_millis(250);

struct Probed {
    node: String,
    is_dead: bool,
}

/// The job's nodes whose slurmd answers, beginning with its first if that is quick.
pub struct LiveNodes<'a> {
    context: &'a Context,
    /// Last first.
    untried: Vec<String>,
    awaited: usize,
    sender: Sender<Probed>,
    answers: Receiver<Probed>,
    /// Those that have not answered.
    pub dead: Vec<String>,
}

impl<'a> LiveNodes<'a> {
    /// Tries none yet.
    pub fn among(context: &'a Context, nodes: Vec<String>) -> Self {
        let (sender, answers) = mpsc::channel();
        Self {
            context,
            untried: nodes.into_iter().rev().collect(),
            awaited: 0,
            sender,
            answers,
            dead: Vec::new(),
        }
    }

    /// Has slurmd deliver an empty message. It refuses that for a user, which is answer enough.
    fn try_node(&mut self, node: String) {
        let mut scheduler = self.context.scheduler();
        let socket = admin::socket(self.context);
        let sender = self.sender.clone();
        self.awaited += 1;
        thread::spawn(move || {
            let peer = node_state::peer(node, SchedulerNode::default());
            let deadline = Instant::now() + live::TIMEOUT;
            let failures = (scheduler.transport())
                .and_then(|it| it.send_to_each(&[&peer], &socket, String::new(), deadline));
            let is_dead = failures.is_ok_and(|why| why.values().any(|why| why == NO_SLURMD));
            let node = peer.name;
            sender.send(Probed { node, is_dead }).is_ok()
        });
    }
}

impl Iterator for LiveNodes<'_> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        loop {
            if self.awaited == 0 {
                let node = self.untried.pop()?;
                self.try_node(node);
            }
            let Ok(Probed { node, is_dead }) = self.answers.recv_timeout(HEAD_START) else {
                while let Some(node) = self.untried.pop() {
                    self.try_node(node);
                }
                continue;
            };
            self.awaited -= 1;
            if !is_dead {
                return Some(node);
            }
            self.dead.push(node);
        }
    }
}
