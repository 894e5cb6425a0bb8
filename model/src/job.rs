//! One attempt of a job on this node.

use serde::{Deserialize, Serialize};

use crate::finding::{Check, Finding, Severity};
use crate::gres::JobGpus;
use crate::id::GpuUuid;
use crate::time::Moment;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: u32,
    #[serde(default)]
    pub user: Option<u32>,
    /// All of the job's nodes, as a range expression.
    pub nodes: String,
    pub gpus: JobGpus,
    pub started: Moment,
    pub end: Option<End>,
    pub fault: Option<JobFault>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Moment,
    pub stage: EndStage,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndStage {
    /// The epilog is running, and may yet find a fault that hit the job.
    Checking,
    Checked,
    /// No epilog ran, so the job ended at some time before this.
    Missed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobFault {
    pub severity: Severity,
    /// `xid79`, or a check's name.
    pub name: String,
    pub gpu: Option<u32>,
}

impl Job {
    pub fn holds(&self, gpu: &GpuUuid) -> bool {
        self.is_here() && self.gpus.iter().flatten().any(|own| own == gpu)
    }

    pub fn may_hold(&self, gpu: &GpuUuid) -> bool {
        self.holds(gpu) || self.is_here() && self.gpus.contains(&None)
    }

    /// Running, or in its epilog.
    fn is_here(&self) -> bool {
        self.end.as_ref().is_none_or(|end| end.stage == EndStage::Checking)
    }

    /// Returns whether the job was still running.
    pub fn end(&mut self, at: &Moment, stage: EndStage) -> bool {
        let running = self.end.is_none();
        self.end.get_or_insert_with(|| End { at: at.clone(), stage });
        running
    }

    /// The epilog has finished its check. Returns whether the job was waiting for that.
    pub fn checked(&mut self) -> bool {
        let checking = self.end.as_mut().filter(|end| end.stage == EndStage::Checking);
        checking.map(|end| end.stage = EndStage::Checked).is_some()
    }

    /// Keeps the first of the worst faults that hit the job. Returns whether anything changed.
    pub fn hit_by(&mut self, finding: &Finding) -> bool {
        if !self.is_here() || self.fault.as_ref().is_some_and(|earlier| earlier.severity >= finding.severity) {
            return false;
        }
        let name = match finding.check {
            Check::Xid => finding.cause.to_lowercase().replace(' ', ""),
            check => check.name().into(),
        };
        self.fault =
            Some(JobFault { severity: finding.severity, name, gpu: finding.gpu.as_ref().and_then(|gpu| gpu.index) });
        true
    }
}
