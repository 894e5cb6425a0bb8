//! An item that needs attention with its next step, and the groups of those that have one cause.

use gpuvet_model::health::reason::ParsedReason;
use gpuvet_model::messages::AgentPod;
use gpuvet_model::readings::scheduler::OUR_PREFIX;
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

use super::attention::{AttentionItem, Concern};
use super::command::{Command, Tools};
use super::grouping;
use super::wait::{Wait, WaitKind};

const LONGEST_WHY: usize = 80;
const SAMPLE: usize = 5;

/// One item of `gpuvet fleet`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    /// What is wrong, where, and since when.
    #[serde(flatten)]
    pub item: AttentionItem,
    /// What has to happen before the node is as it should be, in order.
    pub waits_for: Vec<Wait>,
    /// The command to type now, if one would help.
    pub next: Option<String>,
    #[serde(skip)]
    command: Option<Command>,
    #[serde(skip)]
    tools: Tools,
}

impl Entry {
    pub(super) fn new(item: AttentionItem, waits_for: Vec<Wait>, command: Option<Command>) -> Self {
        Self {
            next: command
                .as_ref()
                .map(|it| it.line(&[&item.subject], &Tools::Slurm)),
            item,
            waits_for,
            command,
            tools: Tools::Slurm,
        }
    }

    /// Has its command use kubectl, and this pod for what must run on the node.
    pub(super) fn use_kubectl(&mut self, pod: Option<&AgentPod>) {
        self.tools = Tools::Kubectl(pod.cloned());
        let line = |command: &Command| command.line(&[&self.item.subject], &self.tools);
        self.next = self.command.as_ref().map(line);
    }

    /// The nodes that it is about. For a rack or the hub, that is its name.
    pub fn nodes(&self) -> Vec<&str> {
        match &self.item.nodes[..] {
            [] => vec![&self.item.subject],
            nodes => nodes.iter().map(String::as_str).collect(),
        }
    }

    /// What is wrong, without the parts of a drain reason that the next step tells better.
    pub fn what(&self) -> String {
        let reason = format!("{OUR_PREFIX}{}", self.item.text);
        match ParsedReason::parse(&reason).filter(|_| self.item.concern == Concern::Drained) {
            Some(reason) => format!("{}{}", reason.words(), reason.appended),
            None => self.item.text.clone(),
        }
    }

    fn cause(&self) -> String {
        match (&self.item.cause, self.item.concern) {
            (Some(cause), _) => cause.clone(),
            // A figure in these is a ticket or a version.
            (None, Concern::Out | Concern::Drift | Concern::Hub) => self.what(),
            (None, _) => grouping::without_figures(&self.what()),
        }
    }

    fn waits_after_jobs(&self) -> Vec<&Wait> {
        let waits = self.waits_for.iter();
        waits.filter(|wait| wait.kind != WaitKind::Job).collect()
    }
}

/// Entries with one cause and one next step. Only their jobs, GPUs and figures may differ.
pub struct Group<'a>(Vec<&'a Entry>);

impl<'a> Group<'a> {
    /// The groups are in the order of their first entries.
    pub fn all_in(entries: &'a [Entry]) -> Vec<Self> {
        let groups = grouping::in_order(entries, |entry| {
            let command = entry.command.as_ref().map(Command::for_any_gpu);
            let step = (entry.waits_after_jobs(), command);
            (entry.item.concern, entry.cause(), step)
        });
        groups.into_iter().map(Self).collect()
    }

    /// A group of one.
    pub fn of(entry: &'a Entry) -> Self {
        Self(vec![entry])
    }

    /// The entry that stands for the others.
    pub fn first(&self) -> &'a Entry {
        self.0[0]
    }

    /// Whether all have the same words.
    pub fn is_uniform(&self) -> bool {
        let first = self.first().what();
        self.0.iter().all(|entry| entry.what() == first)
    }

    /// Each of their nodes, once.
    pub fn nodes(&self) -> Vec<&'a str> {
        let mut nodes: Vec<&str> = self.0.iter().flat_map(|entry| entry.nodes()).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// When the first and the last of them began.
    pub fn since(&self) -> Option<(UnixTime, UnixTime)> {
        let times = self.0.iter().filter_map(|entry| entry.item.since);
        times.clone().min().zip(times.max())
    }

    /// Each job that they wait for, with its nodes among them. The one that ends last comes first.
    pub fn jobs(&self) -> Vec<(&'a Wait, Vec<&'a str>)> {
        let mut waits = Vec::new();
        for entry in &self.0 {
            let jobs = entry.waits_for.iter().filter(|it| it.kind == WaitKind::Job);
            waits.extend(jobs.map(|wait| (wait, entry.item.subject.as_str())));
        }
        waits.sort_by_key(|(wait, _)| (wait.until.is_some(), std::cmp::Reverse(wait.until)));
        let by_job = grouping::in_order(&waits, |(wait, _)| *wait).into_iter();
        by_job
            .map(|same| (same[0].0, same.iter().map(|(_, node)| *node).collect()))
            .collect()
    }

    /// What each waits for once it has no jobs.
    pub fn waits_after_jobs(&self) -> Vec<&'a Wait> {
        self.first().waits_after_jobs()
    }

    /// The lines to type: one if the command takes a list, and else one for each node or GPU.
    ///
    /// With `may_sample`, a few nodes stand for all in a `gpuvet why` that would be long.
    pub fn commands(&self, may_sample: bool) -> Vec<String> {
        let Entry { command, tools, .. } = self.first();
        if let Some(command) = command.as_ref().filter(|it| it.takes_a_list(tools)) {
            let nodes = self.nodes();
            let line = command.line(&nodes, tools);
            if may_sample && *command == Command::Why && line.len() > LONGEST_WHY {
                return vec![command.line(&nodes[..SAMPLE.min(nodes.len())], tools)];
            }
            return vec![line];
        }
        let mut lines: Vec<String> = self.0.iter().filter_map(|it| it.next.clone()).collect();
        lines.dedup();
        lines
    }
}
