//! The times that a node was out of service.

use gpuvet_model::health::reason;
use gpuvet_model::messages::{Cost, HistoryEvent, HistoryKind};
use gpuvet_model::types::id::{GpuUuid, JobId};
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

/// One time that a node was out of service.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Incident {
    /// The node's name in Slurm.
    pub node: String,
    /// The GPU that gpuvet drained the node for, if it was for one.
    pub gpu: Option<GpuUuid>,
    /// The first reason that the node had in Slurm.
    pub reason: String,
    /// When the node left service.
    pub start: UnixTime,
    /// When it came back. It is `None` while the incident lasts.
    pub end: Option<UnixTime>,
    /// Seconds from the fault's first sign to the drain, if gpuvet made that drain.
    pub detection_s: Option<f64>,
    /// Seconds from the start to the end.
    pub recovery_s: Option<f64>,
    /// The GPU-hours for which the node was out within the period.
    pub out_gpu_h: f64,
    /// What the fault cost the jobs that it hit.
    pub jobs_cost: Cost,
    /// The ids of those jobs.
    pub jobs: Vec<JobId>,
}

impl Incident {
    /// Finds the incidents in a node's events, which are oldest first.
    ///
    /// The node tells of its own drains at once, and Slurm shows all drains a little later.
    /// Whichever account comes first starts or ends the incident.
    pub(super) fn all_in(node: &str, events: &[HistoryEvent]) -> Vec<Self> {
        let mut incidents = Vec::new();
        let mut open: Option<Self> = None;
        for event in events {
            match &event.what {
                HistoryKind::Out { reason } => {
                    open.get_or_insert_with(|| Self::new(node, reason, event.at));
                }
                HistoryKind::Drain { reason, noticed } => {
                    let incident = open.get_or_insert_with(|| Self::new(node, reason, event.at));
                    incident.record_drain(event, *noticed);
                }
                HistoryKind::Return | HistoryKind::In => {
                    if let Some(mut incident) = open.take() {
                        incident.end = Some(event.at);
                        incident.recovery_s = Some(event.at.since(incident.start).as_secs_f64());
                        incidents.push(incident);
                    }
                }
                _ => {}
            }
        }
        incidents.extend(open);
        incidents
    }

    fn new(node: &str, reason: &str, start: UnixTime) -> Self {
        Self {
            node: node.into(),
            reason: reason.into(),
            start,
            ..Self::default()
        }
    }

    /// Takes the node's own account of the drain, which is more exact than Slurm's.
    fn record_drain(&mut self, drain: &HistoryEvent, noticed: Option<UnixTime>) {
        if self.detection_s.is_some() || !self.is_ours() {
            return;
        }
        self.start = drain.at;
        self.gpu.clone_from(&drain.gpu);
        self.detection_s = noticed.map(|noticed| drain.at.since(noticed).as_secs_f64());
    }

    /// Whether it was gpuvet that took the node out.
    pub(super) fn is_ours(&self) -> bool {
        reason::is_ours(&self.reason)
    }

    /// Returns the GPU-hours that it cost, both out of service and in jobs.
    pub fn lost_gpu_h(&self) -> f64 {
        self.out_gpu_h + self.jobs_cost.gpu_h
    }

    /// Returns only the finding from a reason of gpuvet's, and any other reason whole.
    pub fn short_reason(&self) -> &str {
        let Some(ours) = reason::our_words(&self.reason) else {
            return &self.reason;
        };
        let (finding, _remedy) = ours.split_once("; next: ").unwrap_or((ours, ""));
        finding.trim_end_matches(" (in budget)")
    }
}
