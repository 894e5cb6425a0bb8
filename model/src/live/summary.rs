//! The sentence about a job that has no suspect.

use super::period::mean;
use super::suspect::{more, place, speed_under_common_cap};
use super::{Condition, JobView, JudgedGpu, WINDOW_S};
use crate::types::hostlist;
use crate::types::time::length;

/// GPUs that are less busy than this percentage mostly wait for the job to give them work.
const WELL_USED: f64 = 60.0;

/// What the job is doing, and what could not be seen of it.
pub(super) fn sentence(job: &JobView, gpus: &[JudgedGpu]) -> String {
    let unknown = count(gpus, |condition| condition == Condition::Unknown);
    let silent = hostlist::compress(job.silent.iter().map(|silent| &silent.node));
    let is_whole = unknown == 0 && silent.is_empty();

    let mut sentence = if unknown == gpus.len() {
        "There are no recent readings of the job's GPUs".into()
    } else {
        standstill(gpus).unwrap_or_else(|| work(gpus, is_whole))
    };
    if unknown > 0 && unknown < gpus.len() {
        sentence += &format!("; {} could not be read", counted(unknown));
    }
    if !silent.is_empty() {
        sentence += &format!("; nothing is known of {silent}");
    }
    sentence + "."
}

/// `None` unless the job as a whole does no work now.
fn standstill(gpus: &[JudgedGpu]) -> Option<String> {
    let hung = count(gpus, |condition| condition == Condition::Hung);
    let waiting = count(gpus, |condition| condition == Condition::Waiting);
    let absent: Vec<&JudgedGpu> = gpus.iter().filter(|gpu| gpu.is_absent()).collect();
    let is_active = |gpu: &&JudgedGpu| gpu.takes_part() && gpu.busy().is_some();
    let working = gpus.iter().filter(is_active).count() - absent.len();
    let longest_wait = gpus.iter().filter_map(|gpu| gpu.view.quiet_s).max();
    let waited = length(longest_wait.unwrap_or(0).into());

    if count(gpus, |condition| condition == Condition::Stopped) > 0 {
        Some("The job's processes are stopped".into())
    } else if hung > 0 {
        let hung = counted(hung);
        Some(format!(
            "The job looks hung, with {hung} waiting for {waited}, and no GPU stands out"
        ))
    } else if waiting > 0 && waiting * 2 >= working {
        let for_whom = absent.first().map(|gpu| {
            let place = place(&gpu.node.node, gpu.view.gpu, gpu.rank());
            format!(" while {place} is idle{}", more(&absent))
        });
        Some(format!(
            "No suspect yet: {} only waited for the last {waited}{}, as at a start or a checkpoint",
            counted(waiting),
            for_whom.unwrap_or_default()
        ))
    } else if working > 0 {
        None
    } else if gpus.iter().any(|gpu| gpu.view.has_worked) {
        Some("No suspect: all GPUs are idle, so the job computes or waits elsewhere".into())
    } else {
        Some("No suspect: the job has not used a GPU yet".into())
    }
}

/// `is_whole` says that all of the job was seen.
fn work(gpus: &[JudgedGpu], is_whole: bool) -> String {
    let is_in_use = |gpu: &&JudgedGpu| gpu.condition != Condition::Unused;
    let in_use = gpus.iter().filter(is_in_use);
    let busy = mean(in_use.filter_map(|gpu| Some(gpu.busy()?.into()))).unwrap_or(0.0);
    let unused = count(gpus, |condition| condition == Condition::Unused);
    let slowed = count(gpus, |condition| {
        matches!(condition, Condition::Throttled(..) | Condition::LowClock(_))
    });
    let has_less = |gpu: &&JudgedGpu| matches!(gpu.condition, Condition::LessWork(_));
    let with_less_work = gpus.iter().filter(has_less);
    let lasting = with_less_work.clone().filter(|gpu| gpu.is_lasting).count();

    if let Some(speed) = speed_under_common_cap(gpus) {
        format!("No suspect: a lowered power limit holds the GPUs alike to {speed}% of their speed")
    } else if slowed > 0 {
        let slowed = counted(slowed);
        format!("No suspect yet: {slowed} slowed down just now, so ask again in {WINDOW_S} s")
    } else if lasting > 0 {
        let lasting = counted(lasting);
        format!("No suspect: the job gives {lasting} less work than the others")
    } else if with_less_work.count() > 0 {
        format!("No suspect: the work is uneven, but no one GPU has lagged for {WINDOW_S} s")
    } else if unused > 0 {
        let unused = counted(unused);
        format!("No suspect: the job has left {unused} unused, and keeps the rest {busy:.0}% busy")
    } else if busy < WELL_USED {
        format!(
            "No suspect: the job keeps its GPUs only {busy:.0}% busy, \
             so look at data loading and work on the CPU"
        )
    } else if is_whole {
        let all = counted(gpus.len());
        format!("All is well: the job keeps {all} {busy:.0}% busy")
    } else {
        format!("No suspect: the GPUs that were seen are {busy:.0}% busy")
    }
}

fn count(gpus: &[JudgedGpu], test: fn(Condition) -> bool) -> usize {
    gpus.iter().filter(|gpu| test(gpu.condition)).count()
}

fn counted(gpus: usize) -> String {
    match gpus {
        1 => "1 GPU".into(),
        _ => format!("{gpus} GPUs"),
    }
}
