//! Picks the way to a running job's nodes, and keeps it for the next question.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gpuvet_engine::Context;
use gpuvet_engine::admin::{Cluster, ROOT};
use gpuvet_engine::live::{self, hung_rank, relay};
use gpuvet_model::health::selection::NO_SLURMD;
use gpuvet_model::live::{JobView, Question, SilentNode};
use gpuvet_model::types::hostlist;
use gpuvet_os::socket::our_uid;
use gpuvet_slurm::commands::QueuedJob;

use super::reach::LiveNodes;
use super::step::Step;

/// For one view, however many steps that takes.
const PATIENCE: Duration = Duration::from_secs(20);
/// For a step that has answered before. Its node may have died, or the job have been suspended.
const PATIENCE_WITH_OLD_STEP: Duration = Duration::from_secs(8);
/// A node's watcher may be away, and the node may have none of the job's GPUs.
const MOST_STEPS: usize = 3;

/// Asks about one running job.
pub struct Viewer<'a> {
    context: &'a Context,
    job: QueuedJob,
    question: Question,
    way: Way<'a>,
}

enum Way<'a> {
    /// An admin asks each node, from a host that runs slurmd.
    Cluster(Box<Cluster<'a>>),
    /// The owner is on a node of the job that takes questions, and asks its watcher.
    Watcher,
    /// A step of the job does that, once one has been started.
    Step(Option<Step>),
}

impl<'a> Viewer<'a> {
    /// Fails for a user who may not see the job. That only makes for a clear error: Slurm and each
    /// node check for themselves.
    pub fn of(context: &'a Context, job: QueuedJob, ask_nccl: bool) -> Result<Self> {
        Ok(Self {
            context,
            way: Way::to(context, &job)?,
            question: Question {
                job: job.id,
                ask_nccl,
            },
            job,
        })
    }

    /// What the job is doing now. It fails if nothing at all is known of that.
    pub fn view(&mut self) -> Result<JobView> {
        let deadline = Instant::now() + PATIENCE + hung_rank::time_for(&self.question);
        let Self { job, question, .. } = self;
        let mut view = match &mut self.way {
            Way::Cluster(cluster) => {
                live::gather_from(cluster, &job.nodes, question, live::TIMEOUT)
            }
            Way::Watcher => {
                ask_watcher(self.context, question).or_else(|_| self.ask_in_new_step(deadline))
            }
            Way::Step(Some(step)) => step.ask(question, Instant::now() + PATIENCE_WITH_OLD_STEP),
            Way::Step(None) => self.ask_in_new_step(deadline),
        }?;

        // The nodes go by the list that the job began with, of which it may have given some up.
        let nodes = &self.job.nodes;
        view.silent
            .retain(|silent| hostlist::contains(nodes, &silent.node));
        if view.nodes.is_empty() && !view.silent.iter().any(|silent| silent.is_dead) {
            let first = view.silent.first().context("the job has no nodes")?;
            bail!("{}: {}", first.node, first.why);
        }
        Ok(view)
    }

    /// What to say under a view that has passed through the hands of another user.
    pub fn caveat(&self) -> Option<String> {
        let text = "This view came through a step of the job, so its owner could have changed it. \
                    On a host that runs slurmd, you ask the nodes directly.";
        let is_anothers = matches!(self.way, Way::Step(Some(_))) && our_uid() != self.job.user;
        is_anothers.then(|| text.into())
    }

    fn ask_in_new_step(&mut self, deadline: Instant) -> Result<JobView> {
        let mut live_nodes = LiveNodes::among(self.context, relay::relays(&self.job.nodes)?);
        let mut first_error = None;
        for node in live_nodes.by_ref().take(MOST_STEPS) {
            let mut step = Step::start(self.context, &self.job, &node)?;
            match step.ask(&self.question, deadline) {
                Ok(view) => {
                    self.way = Way::Step(Some(step));
                    return Ok(view);
                }
                Err(error) => first_error = first_error.or(Some(error.context(node))),
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        match first_error {
            Some(error) if live_nodes.dead.is_empty() => Err(error),
            _ => Ok(only_dead(live_nodes.dead)),
        }
    }
}

impl<'a> Way<'a> {
    fn to(context: &'a Context, job: &QueuedJob) -> Result<Self> {
        let user = our_uid();
        if user != job.user || user == ROOT {
            let mut cluster = Cluster::read(context)?;
            ensure!(
                cluster.is_for_admin()?,
                "only the job's owner and admins may see what it is doing"
            );
            if cluster.can_be_answered() {
                return Ok(Self::Cluster(Box::new(cluster)));
            }
            ensure!(
                user == ROOT,
                "Slurm's own user can ask the nodes only from a host that runs slurmd"
            );
        }
        let relays = relay::relays(&job.nodes)?;
        match relays.iter().any(|node| node == context.node()) {
            true => Ok(Self::Watcher),
            false => Ok(Self::Step(None)),
        }
    }
}

fn ask_watcher(context: &Context, question: &Question) -> Result<JobView> {
    let answer: relay::Answer = serde_json::from_str(&relay::ask(context, question)?)?;
    answer.map_err(|why| anyhow!(why))
}

fn only_dead(mut nodes: Vec<String>) -> JobView {
    nodes.sort();
    let dead = |node| SilentNode {
        node,
        why: NO_SLURMD.into(),
        is_dead: true,
    };
    JobView {
        silent: nodes.into_iter().map(dead).collect(),
        ..JobView::default()
    }
}
