//! One job's report: what accounting holds, and while it runs what its nodes say.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use gpuvet_engine::Context;
use gpuvet_model::config::CommentField;
use gpuvet_model::goodput::{JobRow, JobSummary, Member};
use gpuvet_model::live::JobView;
use gpuvet_model::types::text::printable;
use gpuvet_slurm::Commands;
use gpuvet_slurm::commands::QueuedJob;
use serde::Serialize;

use super::history::History;
use super::id::Id;
use super::json::JobOutput;
use super::live::{self, LiveJson, Viewer};
use super::text;
use crate::comment_fields;
use crate::output::{Output, paragraphs};

/// If accounting has not answered by now, the job's nodes are asked meanwhile.
const HEAD_START: Duration = Duration::from_millis(500);
/// If it has not by now, their view is shown without it.
const WORTH_WAITING: Duration = Duration::from_millis(2500);
const NO_ACCOUNTING: &str = "Accounting does not answer, so nothing is known of earlier attempts.";
const RUNNING: &str = "running";
const PENDING: &str = "pending";
const SUSPENDED: &str = "suspended";

/// The command's JSON.
#[derive(Serialize)]
struct WithLive<'a> {
    #[serde(flatten)]
    job: JobOutput<'a>,
    /// Only while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<LiveJson<'a>>,
    /// Why a job that has started, and not ended, has no `live`.
    #[serde(skip_serializing_if = "Option::is_none")]
    why_not_live: Option<String>,
}

/// All that has been read of a job.
pub struct Report<'a> {
    context: &'a Context,
    id: &'a Id,
    fields: Vec<CommentField>,
    /// `None` if accounting does not answer, which only a live view can do without.
    rows: Option<Vec<JobRow>>,
    /// `None` unless the id is of one job, which holds nodes.
    queued: Option<QueuedJob>,
    viewer: Option<Viewer<'a>>,
    /// `None` for a job that has not started, or has ended.
    view: Option<Result<JobView>>,
}

impl<'a> Report<'a> {
    /// Reads accounting, and asks the nodes of a job that runs.
    pub fn read(context: &'a Context, id: &'a Id) -> Result<Self> {
        Self::read_and_ask(context, id, false)
    }

    /// As [`Self::read`], and has the job's NCCL asked too. It fails unless one job runs.
    pub fn with_nccl(context: &'a Context, id: &'a Id) -> Result<Self> {
        let mut report = Self::read_and_ask(context, id, true)?;
        let Some(view) = report.view.take() else {
            bail!("--ask-nccl needs one job that is running, and {id} is not that");
        };
        report.view = Some(Ok(view?));
        Ok(report)
    }

    fn read_and_ask(context: &'a Context, id: &'a Id, ask_nccl: bool) -> Result<Self> {
        let fields = comment_fields::to_read(context);
        let mut history = History::ask(context, &id.selection, fields.clone());
        let mut report = Self {
            context,
            id,
            fields,
            rows: None,
            queued: None,
            viewer: None,
            view: None,
        };

        if !history.comes_within(HEAD_START) {
            let view = report.first_view(&[], ask_nccl).transpose();
            if matches!(view, Some(Ok(_))) && !history.comes_within(WORTH_WAITING) {
                return Ok(Self { view, ..report });
            }
            // Otherwise the rows may tell more: the id to ask for, or that the job has no GPUs.
            report.view = view.filter(Result::is_ok);
        }

        report.rows = Some(history.rows()?);
        let members = report.members();
        if report.view.is_none() && (!report.has_ended() || members.is_empty()) {
            report.view = report.first_view(&members, ask_nccl).transpose();
        }
        if members.is_empty() && report.queued.is_none() {
            bail!("accounting has no job {id} that you may see");
        }
        Ok(report)
    }

    /// Asks the nodes again, the same way. Only if that fails does it ask Slurm's daemons too.
    pub fn refresh(mut self) -> Result<Self> {
        if self.is_live() {
            self.view = self.viewer.as_mut().map(Viewer::view);
            if self.is_live() {
                return Ok(self);
            }
        }
        drop(self.viewer);
        Self::read(self.context, self.id)
    }

    /// Whether a node has said that the job runs there. A dead one stays dead after the job's end.
    pub fn is_live(&self) -> bool {
        matches!(&self.view, Some(Ok(view)) if !view.nodes.is_empty())
    }

    /// Whether it has tried to get a view, with or without success.
    pub fn has_asked_nodes(&self) -> bool {
        self.viewer.is_some()
    }

    /// Whether the job, or all of its tasks or parts, neither waits nor runs.
    pub fn has_ended(&self) -> bool {
        let goes_on = |member: &Member| [RUNNING, PENDING].contains(&member.summary.state());
        self.queued.is_none() && !self.members().iter().any(goes_on)
    }

    /// Whether slurmctld still has it, as after a requeue that accounting takes for an end.
    pub fn is_in_queue(&self) -> bool {
        let commands = Commands::new(&self.context.installation, &self.context.config);
        let queued = commands.queued(&self.id.to_string());
        queued.is_ok_and(|jobs| !jobs.is_empty())
    }

    fn members(&self) -> Vec<Member> {
        let now = self.context.now().wall;
        self.id
            .selection
            .members(self.rows.clone().unwrap_or_default(), now)
    }

    /// Accounting may be some seconds behind, so it is slurmctld that says whether the job runs.
    fn first_view(&mut self, members: &[Member], ask_nccl: bool) -> Result<Option<JobView>> {
        let member = match members {
            [] => None,
            [member] if member.count == 1 => Some(member),
            _ => return Ok(None),
        };
        let shown_as = member.map_or(self.id.to_string(), |member| member.id.clone());
        let commands = Commands::new(&self.context.installation, &self.context.config);
        let mut queued = commands.queued(&shown_as)?.into_iter();
        self.queued = queued.find(|job| job.shown_as == shown_as && job.state != PENDING);
        let Some(job) = &self.queued else {
            return Ok(None);
        };

        ensure!(job.state == RUNNING, "the job is {}", job.state);
        ensure!(
            !job.is_in_prolog,
            "the job's nodes are still in their prologs, which run any preflight"
        );
        let last = member.and_then(|member| member.summary.attempts.last());
        let has_none = last.is_some_and(|last| last.attempt.gpus == Some(0)) && !job.shares_gpus;
        ensure!(!has_none, "the job has no GPUs");

        let viewer = self
            .viewer
            .insert(Viewer::of(self.context, job.clone(), ask_nccl)?);
        viewer.view().map(Some)
    }

    /// The report as text and as JSON.
    pub fn output(&self) -> Result<Output> {
        let mut members = self.members();
        if members.is_empty() {
            members.push(self.not_in_accounting());
        }
        let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));
        let mut job = JobOutput::new(self.id, &members[0], &members, &whole);
        self.correct_state(&mut job);

        let (live, why_not_live) = match &self.view {
            Some(Ok(view)) => (Some(LiveJson::from(view)), None),
            Some(Err(error)) => (None, Some(format!("{error:#}"))),
            None => (None, None),
        };
        let text = paragraphs([
            Some(match &live {
                Some(live) => live::render(live, &text::heading_while_running(&job)),
                None => text::render(&job),
            }),
            live.as_ref().and_then(|_| text::earlier_attempts(&job)),
            live.as_ref().and_then(|_| self.viewer.as_ref()?.caveat()),
            self.rows.is_none().then(|| NO_ACCOUNTING.into()),
            (why_not_live.as_ref()).map(|why| printable(&format!("No live view: {why}."))),
            comment_fields::caveat(&self.fields).filter(|_| whole.tally.hours.observed() > 0.0),
        ]);
        let json = WithLive {
            job,
            live,
            why_not_live,
        };
        Output::new(text, &json, 0)
    }

    fn not_in_accounting(&self) -> Member {
        Member {
            id: self.id.to_string(),
            count: 1,
            is_task: false,
            name: String::new(),
            user: String::new(),
            summary: JobSummary::of(Vec::new(), self.context.now().wall),
        }
    }

    /// Accounting is late to know of a start, and its rows do not tell a suspension.
    fn correct_state(&self, job: &mut JobOutput) {
        let state = match self.queued.as_ref().map(|queued| queued.state.as_str()) {
            Some(RUNNING) if job.state == PENDING => RUNNING,
            Some(SUSPENDED) => SUSPENDED,
            _ => return,
        };
        job.state = state;
        job.advice = format!("The job is {state}, and its figures come when it ends.");
        for attempt in job.attempts.iter_mut().filter(|it| it.state == RUNNING) {
            attempt.state = state;
        }
    }
}
