//! Keeps the Node's report up to date for admins' commands, and takes the notices that they leave.

use std::collections::BTreeSet;
use std::env;
use std::time::Duration;

use anyhow::Result;
use gpuvet_engine::background::{report as log_error, scheduler_deadline};
use gpuvet_engine::{Context, admin};
use gpuvet_kube::NodeHandle;
use gpuvet_kube::kubelet::Kubelet;
use gpuvet_kube::objects::node::Node;
use gpuvet_kube::reports::{notices, report};
use gpuvet_model::messages::AgentPod;
use gpuvet_model::messages::report::{Need, News, NodeReport, Pace};
use gpuvet_os::task::{Next, Task};
use gpuvet_watcher::channels::Channels;

use crate::heartbeat_turn::HeartbeatTurn;
use crate::outage::Outage;

/// The chart sets this.
const POD_NAME: &str = "POD_NAME";
/// A pass that hangs wakes nobody, and that is news too.
const AT_LEAST_EVERY: Duration = Duration::from_mins(2);
/// A cordon and its condition go first, and one report then has all that followed from them.
const AFTER_WAKEUP: Duration = Duration::from_millis(250);

/// The task that each pass and each change of the Node wakes.
pub struct Publisher<'a> {
    context: &'a Context,
    channels: &'a Channels,
    node: NodeHandle,
    turn: &'a HeartbeatTurn,
    pace: Pace,
    /// The notices that have been queued, and may still show on the Node.
    queued: BTreeSet<String>,
    outage: Outage,
}

impl<'a> Publisher<'a> {
    /// A publisher that goes on from the report of the agent before it.
    pub fn new(
        context: &'a Context,
        channels: &'a Channels,
        node: NodeHandle,
        turn: &'a HeartbeatTurn,
    ) -> Self {
        Self {
            context,
            channels,
            node,
            turn,
            pace: Pace::default(),
            queued: BTreeSet::new(),
            outage: Outage::default(),
        }
    }

    fn report(&self) -> Option<NodeReport> {
        let mut report = admin::report(self.context)?;
        let pod = env::var(POD_NAME)
            .ok()
            .zip(self.node.api().namespace().ok());
        report.pod = pod.map(|(name, namespace)| AgentPod { namespace, name });
        if let Err(why) = Kubelet::at(&self.context.config.paths.kubelet).listens() {
            report.trouble.insert(Need::Kubelet, why);
        }
        report.cut_to_size();
        Some(report)
    }

    /// Returns how long it must wait, if there is news that may not be written yet.
    fn publish(&mut self, seen: &Node) -> Result<Option<Duration>> {
        let Some(new) = self.report() else {
            return Ok(None);
        };
        let news_to = |node: &Node| match report::of(node) {
            Ok(published) => News::between(&published, &new),
            Err(_) => Some(News::Fault),
        };
        let news = news_to(seen);
        let has_only_figures = news == Some(News::Figures);
        self.turn
            .replace_report(has_only_figures.then(|| new.clone()));
        let Some(news) = news.filter(|_| !has_only_figures) else {
            return Ok(None);
        };
        let now = self.context.now().monotonic;
        let wait = self.pace.wait(news, now);
        if !wait.is_zero() {
            return Ok(Some(wait));
        }
        // The watch may not have brought the last report back yet.
        if news_to(&*self.node.read(scheduler_deadline())?) > Some(News::Figures) {
            // The heartbeat vouches for the report, so both must take the same right.
            self.node
                .patch_status(&report::patch(&new), scheduler_deadline())?;
            self.pace.record(news, now);
        }
        Ok(None)
    }

    fn take_notices(&mut self, seen: &Node) -> Result<()> {
        for (key, notice) in notices::on(seen) {
            if let Some(notice) = notice
                && self.queued.insert(key.into())
            {
                log_error(admin::answer(self.context, notice).map(drop));
                self.channels.notifier.wakeup().wake();
            }
            self.node
                .patch(&notices::patch_to_remove(key), scheduler_deadline())?;
        }
        Ok(())
    }
}

impl Task for Publisher<'_> {
    fn step(&mut self) -> Result<Next> {
        let Some(seen) = self.node.last_seen() else {
            return Ok(Next::After(AT_LEAST_EVERY));
        };
        let published = self.publish(&seen);
        let taken = self.take_notices(&seen);
        let pause = match taken.and(published) {
            Ok(wait) => {
                self.outage.end("the Node's report is up to date again");
                wait.unwrap_or(AT_LEAST_EVERY)
            }
            Err(error) => self.outage.record(error),
        };
        Ok(Next::After(pause.min(AT_LEAST_EVERY)))
    }

    fn delay_after_wakeup(&self) -> Duration {
        AFTER_WAKEUP
    }
}
