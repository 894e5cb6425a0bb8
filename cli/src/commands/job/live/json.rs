//! The key `live` of `gpuvet job`'s JSON, from which its text is made too.

use gpuvet_model::goodput::Tally;
use gpuvet_model::live::{Condition, HangReport, JobView, JudgedGpu, SilentNode, Suspect, judge};
use gpuvet_model::timings::JobTimings;
use serde::{Serialize, Serializer};

/// What a running job is doing now.
#[derive(Serialize)]
pub struct LiveJson<'a> {
    /// One plain sentence: all is well, or the suspect and why.
    pub summary: String,
    /// What holds the job up. Null if no one thing does.
    pub suspect: Option<Suspect>,
    /// What NCCL has said of the job. Null unless it hangs, or `--ask-nccl` was given.
    pub nccl: Option<&'a HangReport>,
    /// The percentage of this attempt's measured time that has been goodput so far.
    pub goodput: Option<f64>,
    /// Where this attempt's GPU-hours have gone so far, on the nodes that have answered.
    pub gpu_h: Tally,
    /// Each GPU of those nodes.
    pub gpus: Vec<GpuJson<'a>>,
    /// The other nodes.
    pub silent: &'a [SilentNode],
    /// Its collectives. Null unless it has `--gpuvet-nccl-timings`.
    pub timings: Option<JobTimings>,
}

/// One of its GPUs. Whatever is not known is null.
#[derive(Serialize)]
pub struct GpuJson<'a> {
    /// The node that has it.
    pub node: &'a str,
    /// The number that `nvidia-smi` shows on the host.
    pub gpu: Option<u32>,
    /// The id, on the host, of the process that works on it.
    pub pid: Option<u32>,
    /// That process's name.
    pub process: Option<&'a str>,
    /// That process's rank.
    pub rank: Option<u32>,
    /// The percentage of the last few seconds in which a kernel ran.
    pub busy: Option<u8>,
    /// The memory that is in use.
    pub memory_used_mib: Option<u64>,
    /// The power that it draws.
    pub power_w: Option<u32>,
    /// What holds it back, or `working`.
    #[serde(serialize_with = "by_name")]
    pub condition: Condition<'a>,
}

impl<'a> From<&'a JobView> for LiveJson<'a> {
    fn from(view: &'a JobView) -> Self {
        let verdict = judge(view);
        let tally = view.tally();
        Self {
            summary: verdict.sentence,
            suspect: verdict.suspect,
            nccl: view.hang_report(),
            goodput: tally.hours.goodput_percent(),
            gpu_h: tally,
            gpus: verdict.gpus.into_iter().map(GpuJson::from).collect(),
            silent: &view.silent,
            timings: verdict.timings,
        }
    }
}

impl<'a> From<JudgedGpu<'a>> for GpuJson<'a> {
    fn from(gpu: JudgedGpu<'a>) -> Self {
        Self {
            node: &gpu.node.node,
            gpu: gpu.view.gpu,
            pid: gpu.process.map(|process| process.pid),
            process: gpu.process.map(|process| process.name.as_str()),
            rank: gpu.rank(),
            busy: gpu.busy(),
            memory_used_mib: gpu.view.memory_used_mib,
            power_w: gpu.view.watts,
            condition: gpu.condition,
        }
    }
}

fn by_name<S: Serializer>(condition: &Condition, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(condition.name())
}
