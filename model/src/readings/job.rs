//! One attempt of a job on this node.

use std::time::Duration;

use crate::named;
use serde::{Deserialize, Serialize};

use super::allocation::{Assigned, JobGpus, Portion};
use crate::config::job_options::JobOptions;
use crate::types::hostlist;
use crate::types::id::{BootId, GpuUuid, JobId};
use crate::types::severity::Severity;
use crate::types::time::{Moment, Monotonic, UnixTime};

/// One attempt of a job, as this node's hooks have seen it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Slurm's id of the job.
    pub id: JobId,
    /// Its owner's uid, if the prolog was told.
    #[serde(default)]
    pub user: Option<u32>,
    /// Its owner's gid, if the prolog was told.
    #[serde(default)]
    pub group: Option<u32>,
    /// How often it has been requeued, which tells this attempt from the next.
    #[serde(default)]
    pub restarts: Option<u32>,
    /// What it asked for with `--gpuvet-…`.
    #[serde(default)]
    pub options: JobOptions,
    /// All of the job's nodes, as a range expression.
    pub nodes: String,
    /// Its GPUs on this node.
    pub gpus: JobGpus,
    /// How much it has of each of `gpus`. See [`Self::portion`].
    #[serde(default)]
    pub portions: Vec<Portion>,
    /// When its own time begins: at its prolog, or after its preflight. While that runs, this is
    /// the latest that it can end, so that nothing is measured until then.
    pub started: Moment,
    /// How long its preflight took before that. `None` if it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preflight: Option<Duration>,
    /// How it ended. `None` while it runs.
    pub end: Option<End>,
    /// The worst fault that has hit it here.
    pub fault: Option<JobFault>,
    /// The rank that its latest stall has waited for, as its comment names that. Only its first
    /// node knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hung_rank: Option<String>,
    /// The last of its ranks that kept arriving late, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_rank: Option<String>,
    /// What the scheduler said of its GPUs, for as long as some cannot be told. A slow driver names
    /// them only after the first job has begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unidentified: Option<Assigned>,
    /// Why gpuvet has had it ended, to give back its GPUs. Only its first node knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_back: Option<Unused>,
}

named! {
    /// How a job fails to use a GPU that it holds.
    Unused {
        /// No kernel runs on the GPU.
        Idle = "idle",
        /// A kernel stays on it, and does nothing.
        Hung = "hung",
    }
}

/// The end of an attempt on this node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// When the node learnt of it.
    pub at: Moment,
    /// How far the epilog has come.
    pub stage: EndStage,
    /// The epilog has gone, and the watcher ends its check once the driver has answered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_driver: bool,
}

/// How far a job's epilog has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndStage {
    /// The epilog is running, and may yet find a fault that hit the job.
    Checking,
    /// The epilog has checked the job's GPUs.
    Checked,
    /// No epilog ran, so the job ended at some time before this.
    Missed,
}

/// What a job keeps of a fault that hit it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobFault {
    /// How bad the fault was for the node.
    pub severity: Severity,
    /// `xid79`, or a check's name.
    pub name: String,
    /// The number that `nvidia-smi` gave the GPU. `None` for a fault on no known GPU.
    pub gpu: Option<u32>,
    /// What it did to the job.
    #[serde(default)]
    pub harm: Harm,
    /// When it hit.
    #[serde(default)]
    pub at: UnixTime,
    /// The GPU's lasting name, by which the hub finds the jobs that it has hit.
    #[serde(default)]
    pub uuid: Option<GpuUuid>,
}

impl JobFault {
    /// The fault as a job's comment names it, such as `xid79@gpu01:GPU3`.
    pub fn on(&self, node: &str) -> String {
        match self.gpu {
            Some(index) => format!("{}@{node}:GPU{index}", self.name),
            None => format!("{}@{node}", self.name),
        }
    }
}

named! {
    /// What a fault does to a running job, from least to most.
    #[derive(Default)]
    Harm {
        /// The job goes on, perhaps more slowly.
        #[default]
        Slow = "slow",
        /// The job may or may not survive it.
        Wounded = "wounded",
        /// One of its GPUs is gone.
        Fatal = "fatal",
        /// It may go on with wrong data.
        Corrupting = "corrupting",
    }
}

/// Whether a GPU is, or may be, some job's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// No job has it.
    Free,
    /// Its job has ended, and the epilog is checking it.
    InEpilog,
    /// A running job has it.
    Running,
}

impl Hold {
    /// The firmest hold that any of `jobs` may have on this GPU.
    pub fn of(gpu: &GpuUuid, jobs: &[Job]) -> Self {
        let mut hold = Self::Free;
        for job in jobs.iter().filter(|job| job.may_hold(gpu)) {
            if job.end.is_none() {
                return Self::Running;
            }
            hold = Self::InEpilog;
        }
        hold
    }
}

impl Job {
    /// A job that runs from `started` on, of which only its GPUs are known.
    pub fn new(id: JobId, gpus: JobGpus, started: Moment) -> Self {
        Self {
            id,
            user: None,
            group: None,
            restarts: None,
            options: JobOptions::default(),
            nodes: String::new(),
            gpus,
            portions: Vec::new(),
            started,
            preflight: None,
            end: None,
            fault: None,
            hung_rank: None,
            late_rank: None,
            unidentified: None,
            given_back: None,
        }
    }

    /// Whether it has neither had its epilog nor been ended by a reboot. `boot` is the present one.
    pub fn is_running(&self, boot: &BootId) -> bool {
        self.end.is_none() && self.started.boot == *boot
    }

    /// How much it has of the GPU at this place in `gpus`. Where none is stored, it has all.
    pub fn portion(&self, position: usize) -> &Portion {
        self.portions.get(position).unwrap_or(&Portion::Whole)
    }

    /// Whether it is on a node that hands out parts of its GPUs as `shard` or `mps`.
    pub fn may_share_a_gpu(&self) -> bool {
        self.portions.contains(&Portion::Shareable)
    }

    /// The node at this place in its list.
    pub fn node(&self, place: usize) -> Option<String> {
        hostlist::expand(&self.nodes).ok()?.into_iter().nth(place)
    }

    /// The wall time of a moment, as the clock ran when the job began. So a clock that jumps does
    /// not reorder the job's own events.
    pub fn wall_at(&self, time: Monotonic) -> UnixTime {
        self.started.wall.plus(time.since(self.started.monotonic))
    }

    /// When it got its GPUs, which is before any preflight.
    pub fn held_since(&self) -> UnixTime {
        self.started.wall.minus(self.preflight.unwrap_or_default())
    }

    /// Puts off its own time by the longest that its preflight may take.
    pub fn begin_preflight(&mut self, longest: Duration) {
        self.preflight = Some(longest);
        self.started.wall = self.started.wall.plus(longest);
        self.started.monotonic = self.started.monotonic.plus(longest);
    }

    /// Lets its own time begin now, unless it has begun. Returns whether anything changed.
    pub fn end_preflight(&mut self, now: &Moment) -> bool {
        let unused = self.started.monotonic.since(now.monotonic);
        let Some(longest) = self.preflight else {
            return false;
        };
        if unused.is_zero() || now.boot != self.started.boot {
            return false;
        }
        self.preflight = Some(longest.saturating_sub(unused));
        self.started.clone_from(now);
        true
    }

    /// Whether it certainly has this GPU, as it runs or in its epilog.
    pub fn holds(&self, gpu: &GpuUuid) -> bool {
        self.is_here() && self.gpus.iter().flatten().any(|own| own == gpu)
    }

    /// Whether it has this GPU, or has one that could not be told for certain.
    pub fn may_hold(&self, gpu: &GpuUuid) -> bool {
        self.holds(gpu) || (self.is_here() && self.gpus.contains(&None))
    }

    /// Running, or in its epilog.
    fn is_here(&self) -> bool {
        self.end
            .as_ref()
            .is_none_or(|end| end.stage == EndStage::Checking)
    }

    /// Notes its end, unless that is known already. Returns whether it was still running.
    pub fn end(&mut self, at: &Moment, stage: EndStage) -> bool {
        if self.end.is_some() {
            return false;
        }
        self.end_preflight(at);
        self.end = Some(End {
            at: at.clone(),
            stage,
            awaits_driver: false,
        });
        true
    }

    /// The epilog has finished its check. Returns whether the job was waiting for that.
    pub fn checked(&mut self) -> bool {
        match &mut self.end {
            Some(end) if end.stage == EndStage::Checking => {
                end.stage = EndStage::Checked;
                end.awaits_driver = false;
                true
            }
            _ => false,
        }
    }

    /// The epilog could not finish its check. Returns whether the job was waiting for that.
    pub fn leave_check_to_watcher(&mut self) -> bool {
        let Some(end) = &mut self.end else {
            return false;
        };
        end.awaits_driver = end.stage == EndStage::Checking;
        end.awaits_driver
    }

    /// Whether a later probe may name its GPUs, or end its epilog's check.
    pub fn awaits_driver(&self) -> bool {
        self.unidentified.is_some() || self.end.as_ref().is_some_and(|end| end.awaits_driver)
    }

    /// How much cannot be told of its GPUs and MIG instances. 0 if all are known.
    pub fn unknown_devices(&self) -> usize {
        count_unknown(&self.gpus, &self.portions)
    }

    /// Takes these for its GPUs if more of them are known. Returns whether it has.
    pub fn identify(&mut self, gpus: &JobGpus, portions: &[Portion]) -> bool {
        if gpus.len() != self.gpus.len() || count_unknown(gpus, portions) >= self.unknown_devices()
        {
            return false;
        }
        self.gpus.clone_from(gpus);
        self.portions = portions.into();
        if self.unknown_devices() == 0 {
            self.unidentified = None;
        }
        true
    }

    /// Keeps the first of the worst faults that hit the job. Returns whether anything changed.
    pub fn hit_by(&mut self, fault: JobFault) -> bool {
        let is_worst = self
            .fault
            .as_ref()
            .is_none_or(|old| (fault.harm, fault.severity) > (old.harm, old.severity));
        if !self.is_here() || !is_worst {
            return false;
        }
        self.fault = Some(fault);
        true
    }
}

fn count_unknown(gpus: &JobGpus, portions: &[Portion]) -> usize {
    let weigh = |(position, gpu): (usize, &Option<GpuUuid>)| match (gpu, portions.get(position)) {
        // Neither the GPU is known, nor whether the job has only an instance of it.
        (None, _) => 2,
        (Some(_), Some(Portion::Instance(None))) => 1,
        (Some(_), _) => 0,
    };
    gpus.iter().enumerate().map(weigh).sum()
}
