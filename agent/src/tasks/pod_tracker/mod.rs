//! Asks the kubelet which pods have GPUs, and keeps the table of pods and the engine's jobs so.

mod jobs;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_engine::job::hookless;
use gpuvet_kube::Kubernetes;
use gpuvet_kube::kubelet::{Holder, Kubelet};
use gpuvet_kube::pods::Pods;
use gpuvet_model::readings::job::EndStage;
use gpuvet_os::task::{Inbox, Next, Task};
use gpuvet_watcher::channels::{Channels, MeteringMessage};
use tracing::{info, warn};

use crate::pods::messages::{MarkingPod, Noticed, PodEvent};
use crate::pods::reconcile::{Coverage, Seen};
use crate::pods::view::SharedView;
use jobs::Jobs;

/// The kubelet has no watch, and answers within a millisecond.
const POLL: Duration = Duration::from_secs(1);
/// The API server tells of a new pod at once.
const POLL_WITHOUT_PODS: Duration = Duration::from_secs(10);
const KUBELET_TIMEOUT: Duration = Duration::from_secs(2);
const VOUCH_FOR: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(100);

/// The task that follows each pod from its start to its end.
pub struct PodTracker {
    context: &'static Context,
    channels: &'static Channels,
    kubernetes: &'static Kubernetes,
    view: &'static SharedView,
    checker: Inbox<PodEvent>,
    marks: Inbox<Vec<MarkingPod>>,
    kubelet: Kubelet,
    jobs: Jobs,
    kubelet_is_away: bool,
    marking: Vec<MarkingPod>,
}

impl PodTracker {
    /// A tracker that goes on from the table of the agent before it.
    pub fn new(
        context: &'static Context,
        channels: &'static Channels,
        kubernetes: &'static Kubernetes,
        view: &'static SharedView,
        checker: Inbox<PodEvent>,
        marks: Inbox<Vec<MarkingPod>>,
    ) -> Self {
        Self {
            context,
            channels,
            kubernetes,
            view,
            checker,
            marks,
            kubelet: Kubelet::at(&context.config.paths.kubelet),
            jobs: Jobs::new(context, kubernetes),
            kubelet_is_away: false,
            marking: Vec::new(),
        }
    }

    fn ask_kubelet(&mut self) -> Option<Vec<Holder>> {
        let holders = self.kubelet.holders(Instant::now() + KUBELET_TIMEOUT);
        match (&holders, self.kubelet_is_away) {
            (Err(error), false) => warn!(
                "{error:#}; the node is guarded all the same, but new pods get no goodput and are \
                 not evicted"
            ),
            (Ok(_), true) => info!("the kubelet answers again"),
            _ => {}
        }
        self.kubelet_is_away = holders.is_err();
        holders.ok()
    }

    /// Returns what has happened, and whether the table now has every pod.
    fn reconcile(&self, holders: Option<&[Holder]>, pods: &mut Pods) -> (Vec<PodEvent>, Coverage) {
        let view = self.view.lock();
        let seen = Seen {
            holders,
            view: &view,
            now: &self.context.now(),
        };
        let events = seen.reconcile(pods);
        let coverage = seen.coverage(pods);
        drop(view);

        // This comes before the table is saved, or the watcher would take the job for an orphan.
        for event in &events {
            if let PodEvent::Ended(job, noticed) = *event {
                let stage = match noticed {
                    Noticed::LateAfterSuccess => EndStage::Missed,
                    Noticed::AtOnce | Noticed::Late => EndStage::Checking,
                };
                hookless::stop(self.context, job, stage);
            }
        }
        (events, coverage)
    }

    fn tell_marks(&mut self, pods: &Pods) {
        let marking = pods.running().filter_map(|entry| {
            let uid = entry.identity.as_ref()?.uid_on_node().into();
            let job = entry.job;
            Some(MarkingPod { job, uid })
        });
        let marking = Vec::from_iter(marking);
        if marking != self.marking {
            self.marking.clone_from(&marking);
            self.marks.send(marking);
        }
    }
}

impl Task for PodTracker {
    fn step(&mut self) -> Result<Next> {
        // Only the API server can tell a finished pod that the kubelet still lists.
        if !self.view.lock().has_been_asked() {
            return Ok(Next::WhenWoken);
        }
        let holders = self.ask_kubelet();
        let table = self.kubernetes.pods();
        let ((events, coverage), pods) =
            table.update(|pods| (self.reconcile(holders.as_deref(), pods), pods.clone()))?;

        let has_changed = self.jobs.follow(&pods, self.view, &self.kubelet);
        if !events.is_empty() || !matches!(has_changed, Ok(false)) {
            self.channels.metering.send(MeteringMessage::JobsChanged);
            self.channels.node_changed();
        }
        events.into_iter().for_each(|it| self.checker.send(it));
        has_changed?;

        self.tell_marks(&pods);
        let vouched = match coverage {
            Coverage::Complete => table.vouch_for(VOUCH_FOR),
            // The last word runs out by itself. So a proxy that cuts a watch stops no load test.
            Coverage::Unconfirmed => Ok(()),
            Coverage::Incomplete => table.vouch_for(Duration::ZERO),
        };
        vouched.context("cannot write to the runtime directory")?;

        let is_idle = coverage == Coverage::Complete && pods.running().next().is_none();
        Ok(Next::After(if is_idle { POLL_WITHOUT_PODS } else { POLL }))
    }

    fn pace(&self) -> Duration {
        PACE
    }
}
