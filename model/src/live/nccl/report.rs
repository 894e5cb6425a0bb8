//! Puts what NCCL has said into words.

use super::answer::COLLECTIVES;
use super::{Cause, Culprit, Diagnosis, NoAnswer, place};
use crate::live::{HangReport, HungRank, JobView, NcclVerdict};
use crate::types::id::JobId;

const NONE_BEHIND: &str = "NCCL says that no rank is behind: all have launched the same \
    collectives. So the job waits in one of those, in a send or receive, or in a CUDA graph, and \
    the cause may be the network or a GPU.";
const RUNNING: &str = "NCCL says that the job still launches collectives, so no rank is named.";

/// The report on a job with this `view`.
pub fn report(job: JobId, outcome: Result<Diagnosis, NoAnswer>, view: &JobView) -> HangReport {
    let (verdict, hung_rank, text) = match outcome {
        Ok(Diagnosis::Blamed(culprit)) => {
            let hung = hung_rank(&culprit, view);
            let text = format!("The job waits for {}: {}.", name(&hung), hung.why);
            (verdict(culprit.cause), Some(hung), text)
        }
        Ok(Diagnosis::NoneBehind) => (NcclVerdict::NoneBehind, None, NONE_BEHIND.into()),
        Ok(Diagnosis::Running) => (NcclVerdict::Running, None, RUNNING.into()),
        Err(why) if why.yields_to_owner() => {
            let text = format!(
                "NCCL was not asked which rank is behind, because {why}. \
                 `gpuvet job {job} --ask-nccl` asks it, at a small risk of crashing the job."
            );
            (NcclVerdict::Unknown, None, text)
        }
        Err(why) => {
            let text = format!("NCCL cannot say which rank is behind, because {why}.");
            (NcclVerdict::Unknown, None, text)
        }
    };
    HangReport {
        verdict,
        hung_rank,
        text,
        age_s: None,
    }
}

fn hung_rank(culprit: &Culprit, view: &JobView) -> HungRank {
    let place = place::find(culprit, view);
    HungRank {
        rank: place.rank,
        node: place.node,
        address: culprit.host,
        gpu: place.gpu,
        pid: place.pid,
        others: culprit.others,
        why: why(culprit, place.is_stopped),
    }
}

/// Such as `rank 5 (n2:GPU1, process 394)`.
fn name(hung: &HungRank) -> String {
    let mut place = hung.host().unwrap_or("node unknown".into());
    place.extend(hung.gpu.map(|gpu| format!(":GPU{gpu}")));
    place.extend(hung.pid.map(|pid| format!(", process {pid}")));
    format!("rank {} ({place})", hung.rank)
}

fn verdict(cause: Cause) -> NcclVerdict {
    match cause {
        Cause::Dead => NcclVerdict::Dead,
        Cause::Unresponsive => NcclVerdict::Unresponsive,
        Cause::Error(_) => NcclVerdict::Error,
        Cause::Left => NcclVerdict::Left,
        Cause::Behind { .. } => NcclVerdict::Behind,
        Cause::Mismatch => NcclVerdict::Mismatch,
    }
}

fn why(culprit: &Culprit, is_stopped: bool) -> String {
    let mut why = match culprit.cause {
        Cause::Dead | Cause::Unresponsive if is_stopped => "a signal has stopped it".into(),
        Cause::Dead => "it has ended, or has not answered NCCL for a minute".into(),
        Cause::Unresponsive => "it does not answer NCCL".into(),
        Cause::Error(code) => format!("NCCL reports {} in it", error_name(code)),
        Cause::Left => "it has left a communicator that the other ranks still use".into(),
        Cause::Mismatch => "it has called other collectives than the rest, or in another order, \
                            so they wait for one another"
            .into(),
        Cause::Behind {
            collective,
            launched,
            most,
            ..
        } => format!(
            "it is behind, with {launched} {} calls where others have made {most}",
            COLLECTIVES.get(collective).unwrap_or(&"collective")
        ),
    };
    if culprit.others > 0 {
        why += &format!(
            " (like {} more of the {} ranks)",
            culprit.others, culprit.ranks
        );
    }
    if let Cause::Behind {
        only_ahead: Some(rank),
        ..
    } = culprit.cause
    {
        why += &format!("; only rank {rank} has gone on, so see whether it alone makes that call");
    }
    why
}

/// By its number in `ncclResult_t`.
fn error_name(code: u32) -> String {
    let name = match code {
        1 => "a CUDA error",
        2 => "a system error",
        3 => "an internal error",
        4 => "an invalid argument",
        5 => "invalid usage",
        6 => "an error of the network or a peer",
        8 => "a timeout",
        _ => return format!("error {code}"),
    };
    name.into()
}

#[cfg(test)]
mod tests {
    use super::super::testing::{culprit, view};
    use super::*;

    fn words(outcome: Result<Diagnosis, NoAnswer>) -> (String, Option<String>) {
        let report = report(JobId(7), outcome, &view());
        (report.text.clone(), report.for_comment())
    }

    #[test]
    fn a_rank_is_named_with_its_node_gpu_and_process() {
        let (text, comment) = words(Ok(Diagnosis::Blamed(culprit())));
        assert_eq!(
            text,
            "The job waits for rank 5 (n2:GPU5, process 9105): it is behind, with 6649 AllReduce \
             calls where others have made 6650."
        );
        let comment = comment.unwrap();
        assert_eq!(comment, "5@n2:GPU5:pid9105:behind");
        assert_eq!(
            HangReport::describe_comment(&comment),
            "Hung rank: 5 on n2:GPU5, process 9105 (behind)"
        );
    }

    #[test]
    fn a_rank_that_is_one_of_several_is_never_named_alone() {
        let (text, comment) = words(Ok(Diagnosis::Blamed(Culprit {
            others: 3,
            cause: Cause::Unresponsive,
            ..culprit()
        })));
        assert!(text.ends_with("(like 3 more of the 8 ranks)."), "{text}");
        assert_eq!(comment.unwrap(), "5@n2:GPU5:pid9105:unresponsive+3");
    }

    #[test]
    fn the_rank_is_the_suspect_only_while_the_same_hang_lasts() {
        for (age_s, quiet_s, is_suspect) in [
            (None, None, true),
            (Some(10), Some(310), true),
            (Some(10), Some(5), false),
            (Some(10), None, false),
        ] {
            let mut view = view();
            let report = report(JobId(7), Ok(Diagnosis::Blamed(culprit())), &view);
            view.nodes[0].nccl = Some(HangReport { age_s, ..report });
            view.nodes[1].gpus[0].quiet_s = quiet_s;
            let suspect = crate::live::judge(&view).suspect;
            let place = suspect.map(|it| (it.node, it.gpu, it.rank));
            assert_eq!(place, is_suspect.then(|| ("n2".into(), Some(5), Some(5))));
        }
    }

    #[test]
    fn not_knowing_is_never_recorded_as_no_rank_behind() {
        assert_eq!(words(Ok(Diagnosis::NoneBehind)).1.unwrap(), "none");
        assert_eq!(words(Ok(Diagnosis::Running)).1, None);
        for (why, offers_flag) in [(NoAnswer::Protected, true), (NoAnswer::SwitchedOff, false)] {
            let (text, comment) = words(Err(why));
            assert_eq!(text.contains("gpuvet job 7 --ask-nccl"), offers_flag);
            assert_eq!(comment, None);
        }
    }
}
