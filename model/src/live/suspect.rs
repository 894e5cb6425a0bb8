//! The node, GPU or rank that holds a job up. Each function here finds one kind, or nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::condition::{upper_median, words};
use super::{Condition, JobView, JudgedGpu};
use crate::goodput::Slowdown;
use crate::named;
use crate::types::hostlist;
use crate::types::time::length;

/// GPUs stand out from the rest if they are at most one in this many.
const FEW: usize = 4;
/// Under one power limit, healthy GPUs differ in speed by fewer percentage points than this.
const SPREAD_UNDER_A_CAP: u32 = 10;
const TELL_ADMINS: &str = "which is not your job's doing: tell your admins";

named! {
    /// Whose trouble a suspect is.
    Blame {
        /// The hardware's or the node's, and so the admins'.
        Machine = "machine",
        /// The job's own code or input.
        Job = "job",
        /// It could be either.
        Unknown = "unknown",
    }
}

/// What holds a job up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    /// Its node.
    pub node: String,
    /// The number that `nvidia-smi` shows on the host. `None` if it is of no one GPU.
    pub gpu: Option<u32>,
    /// The rank that works there, if that is known.
    pub rank: Option<u32>,
    /// Whose trouble it is.
    pub blame: Blame,
    /// A clause about it, which begins with a small letter and has no full stop.
    pub why: String,
}

impl Suspect {
    /// This GPU, and its rank.
    pub fn at(gpu: &JudgedGpu, blame: Blame, why: String) -> Self {
        Self {
            node: gpu.node.node.clone(),
            gpu: gpu.view.gpu,
            rank: gpu.rank(),
            blame,
            why,
        }
    }
}

/// As a sentence.
impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = place(&self.node, self.gpu, self.rank);
        write!(f, "The suspect is {place}: {}.", self.why)
    }
}

/// Such as `n2:GPU1 (rank 5)`.
pub(super) fn place(node: &str, gpu: Option<u32>, rank: Option<u32>) -> String {
    let mut place = node.to_owned();
    if let Some(gpu) = gpu {
        place += &format!(":GPU{gpu}");
    }
    if let Some(rank) = rank {
        place += &format!(" (rank {rank})");
    }
    place
}

/// A node that the scheduler cannot reach.
pub(super) fn dead_node(job: &JobView) -> Option<Suspect> {
    let mut dead = job.silent.iter().filter(|silent| silent.is_dead);
    let first = dead.next()?;
    let others = match hostlist::compress(dead.map(|silent| &silent.node)) {
        list if list.is_empty() => list,
        list => format!(" (and {list} cannot be reached either)"),
    };
    Some(Suspect {
        node: first.node.clone(),
        gpu: None,
        rank: None,
        blame: Blame::Machine,
        why: format!("{}{others}, {TELL_ADMINS}", first.why),
    })
}

/// The rank that NCCL has named. A fault of its GPU or its node is the better explanation.
pub(super) fn hung_rank(job: &JobView) -> Option<Suspect> {
    let hung = job.hang_report()?.hung_rank.as_ref()?;
    let node = hung.host()?;
    let is_its_own = |it: &Suspect| it.node == node && (it.gpu.is_none() || it.gpu == hung.gpu);
    fault(job).filter(is_its_own).or(Some(Suspect {
        node,
        gpu: hung.gpu,
        rank: Some(hung.rank),
        blame: Blame::Unknown,
        why: hung.why.clone(),
    }))
}

/// An open fault that touches the job.
pub(super) fn fault(job: &JobView) -> Option<Suspect> {
    job.nodes.iter().find_map(|node| {
        let fault = node.fault.as_ref()?;
        Some(Suspect {
            node: node.node.clone(),
            gpu: fault.gpu,
            rank: fault.gpu.and_then(|gpu| node.process_on(gpu)?.rank),
            blame: Blame::Machine,
            why: format!("it has a fault ({}), {TELL_ADMINS}", fault.finding),
        })
    })
}

/// A process that stands still while others run.
pub(super) fn stopped(gpus: &[JudgedGpu]) -> Option<Suspect> {
    let is_stopped = |gpu: &&JudgedGpu| gpu.condition == Condition::Stopped;
    let mut others = gpus.iter().filter(|gpu| !is_stopped(gpu));
    if !others.any(JudgedGpu::takes_part) {
        return None;
    }
    let stopped: Vec<&JudgedGpu> = gpus.iter().filter(is_stopped).collect();
    let first = stopped.first()?;
    let why = format!("a signal has stopped its process{}", more(&stopped));
    Some(Suspect::at(first, Blame::Job, why))
}

/// An idle GPU for which the others have waited for as long as a stall takes.
pub(super) fn absent(gpus: &[JudgedGpu]) -> Option<Suspect> {
    let hung = gpus.iter().filter(|gpu| gpu.condition == Condition::Hung);
    let waited = length(hung.filter_map(|gpu| gpu.view.quiet_s).max()?.into());
    let absent: Vec<&JudgedGpu> = gpus.iter().filter(|gpu| gpu.is_absent()).collect();
    let first = absent.first().filter(|_| stand_out(&absent, gpus))?;
    let why = format!(
        "it is idle{} while the others have waited for {waited}, so see what its process is doing",
        more(&absent)
    );
    Some(Suspect::at(first, Blame::Unknown, why))
}

/// The usual percentage of their speed at which a lowered power limit holds the GPUs, if it holds
/// most of them. That is the site's choice, and the trouble of no one GPU.
pub(super) fn speed_under_common_cap(gpus: &[JudgedGpu]) -> Option<u32> {
    let capped = gpus.iter().filter_map(|gpu| match gpu.condition {
        Condition::Throttled(Slowdown::PowerCap, speed) => Some(speed.into()),
        _ => None,
    });
    let speeds: Vec<u32> = capped.collect();
    let in_use = gpus.iter().filter(|gpu| gpu.takes_part()).count();
    let is_common = speeds.len() > 1 && speeds.len() * 2 > in_use;
    upper_median(speeds).filter(|_| is_common)
}

/// The GPU that the machine slows down the most.
pub(super) fn slowed(gpus: &[JudgedGpu]) -> Option<Suspect> {
    let common = speed_under_common_cap(gpus);
    let is_usual = |speed: u8| common.is_some_and(|it| u32::from(speed) + SPREAD_UNDER_A_CAP > it);
    let speed = |gpu: &JudgedGpu| match gpu.condition {
        Condition::Throttled(Slowdown::PowerCap, speed) if is_usual(speed) => None,
        Condition::Throttled(_, speed) | Condition::LowClock(speed) if gpu.is_lasting => {
            Some(speed)
        }
        _ => None,
    };
    let slow: Vec<&JudgedGpu> = gpus.iter().filter(|gpu| speed(gpu).is_some()).collect();
    let slowest = slow.iter().min_by_key(|gpu| speed(gpu))?;
    let percent = speed(slowest)?;
    let what = match slowest.condition {
        Condition::Throttled(cause, _) => {
            format!("{} holds it to {percent}% of its speed", words(cause))
        }
        _ => format!("its clock is {percent}% of the others'"),
    };
    let why = format!("{what}{}, {TELL_ADMINS}", more(&slow));
    Some(Suspect::at(slowest, Blame::Machine, why))
}

/// The GPU that has had the least work throughout the window, with nothing wrong with it.
pub(super) fn less_work(gpus: &[JudgedGpu]) -> Option<Suspect> {
    let lags = |gpu: &&JudgedGpu| gpu.is_lasting && matches!(gpu.condition, Condition::LessWork(_));
    let lagging: Vec<&JudgedGpu> = gpus.iter().filter(lags).collect();
    let least = lagging.iter().min_by_key(|gpu| gpu.busy())?;
    let Condition::LessWork(usual) = least.condition else {
        return None;
    };
    let why = format!(
        "it is {}% busy{} and the others {usual}%, so look at its own work or input",
        least.busy()?,
        more(&lagging),
    );
    stand_out(&lagging, gpus).then(|| Suspect::at(least, Blame::Job, why))
}

/// Whether `some` are the exception among `all`: a few GPUs, or the whole of one node. Otherwise
/// the job has given its GPUs different roles.
fn stand_out(some: &[&JudgedGpu], all: &[JudgedGpu]) -> bool {
    let in_use = all.iter().filter(|gpu| gpu.takes_part());
    let are_few = some.len() <= (in_use.clone().count() / FEW).max(1);
    let is_on_first_node =
        |gpu: &JudgedGpu| some.first().is_some_and(|it| it.node.node == gpu.node.node);
    let are_one_node = some.iter().all(|gpu| is_on_first_node(gpu))
        && in_use.filter(|gpu| is_on_first_node(gpu)).count() == some.len();
    are_few || are_one_node
}

/// Says that the suspect is one of several, if it is.
pub(super) fn more(alike: &[&JudgedGpu]) -> String {
    match alike.len() {
        0 | 1 => String::new(),
        2 => " (like 1 more GPU)".into(),
        count => format!(" (like {} more GPUs)", count - 1),
    }
}
