//! Runs the agent on a Kubernetes node: its start, its watch, its condition and its pods.

use std::time::Duration;

use gpuvet_engine::job::hookless;
use gpuvet_engine::pass::{self, Trigger};
use gpuvet_engine::state;
use gpuvet_kube::pods::PodEntry;
use gpuvet_model::goodput::Ending;
use gpuvet_model::readings::job::{self, EndStage};

use crate::checks::Kind;
use crate::event::Event;
use crate::machine::wall;
use crate::node::Job;
use crate::world::{Outcome, World};

/// How long the kubelet takes to start the agent again.
pub const RESTART_LASTS: Duration = Duration::from_secs(10);

impl World<'_> {
    /// The agent's pod ends, and comes back after this long.
    pub fn restart_agent(&mut self, n: usize, lasts: Duration) {
        let node = &mut self.nodes[n];
        if node.agent.is_some() && !node.agent_is_down {
            node.agent_is_down = true;
            node.obligations.forget_jobs();
            self.report.agents_restarted += 1;
            self.after(lasts, n, Event::AgentStarts);
        }
    }

    pub fn start_agent(&mut self, n: usize) -> Outcome {
        let node = &mut self.nodes[n];
        node.agent_is_down = false;
        node.is_testing = false;
        let Some(agent) = &mut node.agent else {
            return Ok(());
        };
        agent.stop();
        self.run_engine(n, |context| drop(pass::run(context, Trigger::Interval)))?;
        match self.nodes[n].job.clone() {
            Some(job) if job.started <= self.now && !job.is_found => self.find_pod(n).map(drop),
            _ => Ok(()),
        }
    }

    /// Returns whether the agent runs. A process that has yet to start does so first.
    pub fn agent_runs(&mut self, n: usize) -> Result<bool, crate::Violation> {
        let node = &mut self.nodes[n];
        if !node.agent_is_down && !node.agent.as_mut().unwrap().process().1.has_started() {
            self.with_node_object(n, |object| object.unwatched = None);
            self.run_process(n, Kind::Other, |agent| {
                let (context, process) = agent.process();
                process.start(context);
            })?;
        }
        Ok(!self.nodes[n].agent_is_down)
    }

    /// The watch lags, so a pass may rest on a Node that has changed.
    pub fn watch_soon(&mut self, n: usize) {
        let has_news =
            |unwatched: &Option<Vec<String>>| unwatched.as_ref().is_none_or(|it| !it.is_empty());
        let node = &self.nodes[n];
        let is_watching =
            node.is_active && node.agent.is_some() && !node.agent_is_down && !node.is_off;
        if is_watching
            && !node.awaits_watch
            && self.with_node_object(n, |it| has_news(&it.unwatched))
        {
            self.nodes[n].awaits_watch = true;
            let delay = Duration::from_millis(self.rng.u64(10..2000));
            self.after(delay, n, Event::Watch);
        }
    }

    pub fn watch(&mut self, n: usize) -> Outcome {
        let node = &mut self.nodes[n];
        node.awaits_watch = false;
        if node.is_off || !node.is_active || !self.agent_runs(n)? {
            return Ok(());
        }
        let mut calls_for_check = false;
        let had_mishap = self.run_process(n, Kind::Other, |agent| {
            calls_for_check = agent.process().1.watch();
        })?;
        if had_mishap {
            // What a broken watch had yet to give is lost.
            self.with_node_object(n, |object| object.unwatched = None);
        }
        if calls_for_check {
            self.run_engine(n, |context| drop(pass::run(context, Trigger::Interval)))?;
            return Ok(());
        }
        self.write_condition(n)
    }

    pub fn read_node(&mut self, n: usize) -> Outcome {
        if self.agent_runs(n)? {
            self.run_process(n, Kind::Other, |agent| agent.process().1.read_node())?;
        }
        Ok(())
    }

    pub fn write_condition(&mut self, n: usize) -> Outcome {
        if !self.agent_runs(n)? {
            return Ok(());
        }
        let is_up_to_date = self.with_node_object(n, |it| it.unwatched == Some(Vec::new()));
        let had_mishap = self.run_process(n, Kind::Other, |agent| {
            let (context, process) = agent.process();
            process.write_condition(context);
        })?;
        if is_up_to_date && !had_mishap {
            self.expect_condition_says_why(n)?;
        }
        Ok(())
    }

    /// The agent finds the pod that has started, and checks the node. Returns whether that had a
    /// mishap.
    pub fn find_pod(&mut self, n: usize) -> Result<bool, crate::Violation> {
        if self.nodes[n].agent.is_none() {
            return Ok(false);
        }
        if !self.agent_runs(n)? {
            return Ok(true);
        }
        let node = &mut self.nodes[n];
        let job = node.job.as_mut().unwrap();
        job.is_found = true;
        let gpus = job
            .gpus
            .iter()
            .map(|&gpu| Some(node.machine.lock().gpu(gpu).id.uuid));
        let gpus = gpus.collect();
        let entry = PodEntry {
            job: job.id,
            start: wall(job.started.min(self.now)),
            ..PodEntry::default()
        };

        let (context, process) = node.agent.as_mut().unwrap().process();
        process
            .pods
            .update(|pods| {
                // The engine asks only about the last few.
                pods.entries.drain(..pods.entries.len().saturating_sub(8));
                pods.entries.push(entry);
            })
            .unwrap();
        let found = job::Job {
            user: Some(job.user),
            nodes: node.name.clone(),
            ..job::Job::new(job.id, gpus, context.now())
        };
        hookless::start(context, found, &state::load(context).health).unwrap();
        self.run_engine(n, hookless::check_after_start)
    }

    /// An agent that is down enters the end when it is back, and has then missed the check.
    pub fn end_pod(&mut self, n: usize, job: &Job) -> Outcome {
        let Some(agent) = self.nodes[n].agent.as_mut().filter(|_| job.is_found) else {
            return Ok(());
        };
        let ending = if job.has_failed {
            Ending::Failed
        } else {
            Ending::Completed
        };
        let (context, process) = agent.process();
        process
            .pods
            .update(|pods| {
                if let Some(entry) = pods.get_mut(job.id) {
                    (entry.end, entry.ending) = (Some(wall(self.now)), Some(ending));
                }
            })
            .unwrap();
        hookless::stop(context, job.id, EndStage::Checking);
        self.run_engine(n, |context| {
            hookless::check_after_end(context, job.id, false)
        })?;
        Ok(())
    }
}
