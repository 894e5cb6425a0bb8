//! Why a job has crashed, as far as its GPUs tell, and the one line that says so to its owner.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::impact::{JobImpact, worst_hit};
use crate::checks::Check;
use crate::checks::xid::{self, XidDetail};
use crate::health::ledger::{Fault, Role};
use crate::health::node_health::NodeHealth;
use crate::named;
use crate::readings::job::{Harm, Job};
use crate::types::time::UnixTime;

/// The other ranks can wait this long for one that has crashed, since PyTorch's timeouts are up to
/// half an hour. A job that ends later has survived the error.
const ENDS_WITHIN: Duration = Duration::from_mins(35);

/// One bug can strike on all nodes of a step at once, and each then turns to the job's first node.
const MOST_NODES_THAT_TELL_OF_CODE: usize = 32;

/// Which part of a job has failed on this node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailedStep {
    /// The batch script.
    Script,
    /// Tasks on the first node of a step that has this many.
    OnFirstNode(usize),
    /// Tasks on any other node of a step that has this many.
    OnOtherNode(usize),
}

/// How far a step that has failed looks for the cause.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Search {
    /// It asks all of the job's nodes.
    AllNodes,
    /// It goes on only if something has hit the job on its own node.
    OwnNode,
    /// It goes on only if its own node has failed.
    OwnHardware,
}

impl FailedStep {
    /// A job may have thousands of small steps, or one on thousands of nodes. Most of those must
    /// fail at no cost to any other node.
    pub fn search(self, job_nodes: usize) -> Search {
        match self {
            Self::Script => Search::AllNodes,
            Self::OnFirstNode(nodes) if nodes > 1 && nodes * 2 > job_nodes => Search::AllNodes,
            Self::OnOtherNode(nodes) if nodes > MOST_NODES_THAT_TELL_OF_CODE => Search::OwnHardware,
            Self::OnFirstNode(_) | Self::OnOtherNode(_) => Search::OwnNode,
        }
    }
}

named! {
    /// Whose doing a crash was. A failed GPU also makes programs cause errors, so it counts more.
    Blame {
        /// The job's own code caused an Xid.
        Code = "code",
        /// The machine failed.
        Machine = "machine",
    }
}

/// What has hit a job on one of its nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CrashCause {
    /// Whose doing it was.
    pub blame: Blame,
    /// What it did to the job.
    pub harm: Harm,
    /// The node that had it.
    pub node: String,
    /// The device and the error, such as `GPU3 Xid 79 (fell off the bus)`.
    pub what: String,
    /// When gpuvet found it.
    pub at: UnixTime,
}

/// What becomes of a job that has crashed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sequel {
    /// It is back in the queue.
    Requeued,
    /// It ends for good.
    NotRequeued,
    /// gpuvet has not requeued it, and the scheduler may or did not say.
    Unknown,
}

impl CrashCause {
    /// What has hit `job` on this node, where `others` run too. `None` if nothing has.
    pub fn find(
        health: &NodeHealth,
        job: &Job,
        others: &[Job],
        node: &str,
        now: UnixTime,
    ) -> Option<Self> {
        let causes = [
            Self::of_fault(health, job, node, now),
            Self::of_own_xid(health, job, others, node),
        ];
        let recent = causes.into_iter().flatten().filter(|it| it.is_recent(now));
        Self::gravest(recent)
    }

    /// What a node told the job's first node while the job ran, if that can have ended it.
    pub fn of_impact(impact: &JobImpact, now: UnixTime) -> Option<Self> {
        let code = impact.cause.strip_prefix("Xid ");
        let cause = Self {
            blame: blame_for(code.and_then(|code| code.parse().ok())),
            harm: impact.harm,
            node: impact.node.clone(),
            what: impact.what.clone(),
            at: impact.since,
        };
        (impact.harm > Harm::Slow && !impact.drill && cause.is_recent(now)).then_some(cause)
    }

    /// The one that explains a crash best. Of equals, it is the first to have struck.
    pub fn gravest(causes: impl IntoIterator<Item = Self>) -> Option<Self> {
        causes.into_iter().max_by(|a, b| {
            let by_gravity = (a.blame, a.harm).cmp(&(b.blame, b.harm));
            by_gravity.then_with(|| (b.at, &b.node).cmp(&(a.at, &a.node)))
        })
    }

    fn is_recent(&self, now: UnixTime) -> bool {
        self.harm == Harm::Fatal || now.since(self.at) <= ENDS_WITHIN
    }

    /// The job keeps its fault, also once an admin has resumed the node.
    fn of_fault(health: &NodeHealth, job: &Job, node: &str, now: UnixTime) -> Option<Self> {
        let mut job = job.clone();
        if let Some((finding, harm)) = worst_hit(health, &job) {
            job.hit_by(finding.to_job_fault(harm, now));
        }
        let fault = job.fault?;
        if fault.harm == Harm::Slow || fault.name == Check::Drill.name() {
            return None;
        }
        let code = fault.name.strip_prefix("xid");
        let code = code.and_then(|code| code.parse().ok());
        let error = code.map_or(fault.name, describe_xid);
        Some(Self {
            blame: blame_for(code),
            harm: fault.harm,
            node: node.into(),
            what: on_gpu(fault.gpu, &error),
            at: fault.at,
        })
    }

    fn of_own_xid(health: &NodeHealth, job: &Job, others: &[Job], node: &str) -> Option<Self> {
        // On a GPU that is shared or has failed, the Xid may not be this job's doing.
        let is_its_doing = |fault: &&Fault| {
            let has_failed =
                fault.role() != Role::Application && fault.finding.default_severity().drains();
            let is_shared = |gpu| others.iter().any(|other| other.may_hold(gpu));
            fault.finding.is_about_one_of(&job.gpus)
                && !fault.finding.gpu_uuid().is_some_and(is_shared)
                && !has_failed
        };
        let faults = health.ledger.faults().into_iter().filter(is_its_doing);
        Self::gravest(faults.filter_map(|fault| {
            let (code, at) = fault.application_xid?;
            (at > job.started.wall).then(|| Self {
                blame: Blame::Code,
                harm: Harm::Wounded,
                node: node.into(),
                what: on_gpu(fault.finding.gpu_index(), &describe_xid(code)),
                at,
            })
        }))
    }

    /// The line for the job's output. `is_drained` is of the node that had the fault.
    pub fn line(&self, sequel: Sequel, is_drained: bool) -> String {
        let Self { what, node, .. } = self;
        if self.blame == Blame::Code {
            let requeued = match sequel {
                Sequel::Requeued => " The job is requeued.",
                Sequel::NotRequeued | Sequel::Unknown => "",
            };
            return format!(
                "gpuvet: this job's own code caused a GPU error: {what} on {node}. \
                 Look for a bug such as a bad memory access, as with compute-sanitizer.{requeued}"
            );
        }

        let part = if what.starts_with("GPU") {
            "GPU"
        } else {
            "node"
        };
        let mut line = format!("gpuvet: a {part} failed: {what} on {node}. It was not your code.");
        if is_drained {
            line += " That node is drained.";
        }
        line += match sequel {
            Sequel::Requeued => " The job is requeued.",
            Sequel::NotRequeued => " The job is not requeued, so submit it again.",
            Sequel::Unknown => " Unless Slurm requeues the job, submit it again.",
        };
        if self.harm == Harm::Corrupting {
            line += &format!(" Checkpoints from after {} may be corrupt.", self.at);
        }
        line
    }
}

/// An Xid that programs cause stays their doing, also at a site that drains a node for it.
fn blame_for(code: Option<u32>) -> Blame {
    match code.and_then(|code| xid::meaning(code, XidDetail::Plain)) {
        Some(meaning) if meaning.application => Blame::Code,
        _ => Blame::Machine,
    }
}

fn describe_xid(code: u32) -> String {
    match xid::meaning(code, XidDetail::Plain) {
        Some(meaning) => format!("Xid {code} ({})", meaning.text),
        None => format!("Xid {code}"),
    }
}

fn on_gpu(index: Option<u32>, error: &str) -> String {
    match index {
        Some(index) => format!("GPU{index} {error}"),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::Reading::Value;
    use crate::readings::gpu::Celsius;
    use crate::testing::{Node, job, slow_impact, xid};

    /// A healthy node, on whose GPU 0 a job has just started.
    fn node_and_job(config: &str) -> (Node, Job) {
        let mut node = Node::new();
        node.configure(config);
        node.pass();
        node.after(10);
        let job = Job {
            end: None,
            ..job(1005.0, 0.0)
        };
        (node, job)
    }

    fn said(node: &Node, job: &Job, others: &[Job]) -> String {
        match CrashCause::find(&node.health, job, others, "n1", node.now.wall) {
            Some(cause) => format!("{} {}", cause.blame, cause.what),
            None => String::new(),
        }
    }

    #[test]
    fn only_what_can_end_a_job_is_blamed_and_a_programs_xid_never_on_the_machine() {
        let drains_13 = "[[override]]\nxid = [13]\nseverity = 'failed'\nremedy = 'reset'";
        type GpusAndXids = &'static [(u32, u32)];
        let cases: [(&str, GpusAndXids, &str); 10] = [
            ("", &[], ""),
            ("", &[(0, 79)], "machine GPU0 Xid 79 (fell off the bus)"),
            ("", &[(0, 94)], "machine GPU0 Xid 94"),
            ("", &[(0, 31), (0, 48)], "machine GPU0 Xid 48"),
            (
                "",
                &[(0, 31), (0, 43)],
                "code GPU0 Xid 31 (GPU memory page fault)",
            ),
            ("", &[(0, 63), (0, 13)], "code GPU0 Xid 13"),
            (drains_13, &[(0, 13)], "code GPU0 Xid 13"),
            ("", &[(0, 63)], ""),
            ("", &[(1, 31)], ""),
            ("", &[(1, 48)], ""),
        ];
        for (config, xids, expected) in cases {
            let (mut node, job) = node_and_job(config);
            node.log(xids.iter().map(|&(gpu, code)| xid(gpu, code)));
            node.pass();
            let said = said(&node, &job, &[]);
            assert!(said.starts_with(expected), "{xids:?}: {said}");
            assert_eq!(said.is_empty(), expected.is_empty(), "{xids:?}: {said}");
        }
    }

    #[test]
    fn only_the_script_and_a_step_on_most_nodes_ask_all_of_them() {
        for (step, job_nodes, expected) in [
            (FailedStep::Script, 1000, Search::AllNodes),
            (FailedStep::OnFirstNode(1000), 1000, Search::AllNodes),
            (FailedStep::OnFirstNode(2), 1000, Search::OwnNode),
            (FailedStep::OnFirstNode(1), 1, Search::OwnNode),
            (FailedStep::OnOtherNode(2), 1000, Search::OwnNode),
            (FailedStep::OnOtherNode(1000), 1000, Search::OwnHardware),
        ] {
            assert_eq!(step.search(job_nodes), expected, "{step:?}");
        }
    }

    #[test]
    fn a_gpu_that_is_only_hot_ends_no_job() {
        let (mut node, job) = node_and_job("");
        node.gpus[0].thermal.gpu = Value(Celsius(92));
        node.pass();
        assert_eq!(said(&node, &job, &[]), "");
        assert_eq!(CrashCause::of_impact(&slow_impact(50), node.now.wall), None);
    }

    #[test]
    fn an_earlier_or_a_neighbouring_jobs_xid_is_not_this_ones() {
        let (mut node, running) = node_and_job("");
        node.log([xid(0, 13)]);
        node.pass();
        assert_eq!(said(&node, &running, std::slice::from_ref(&running)), "");

        let next = Job {
            end: None,
            ..job(1020.0, 0.0)
        };
        node.after(20);
        assert_eq!(said(&node, &next, &[]), "");
        node.log([xid(0, 31)]);
        node.pass();
        assert!(said(&node, &next, &[]).starts_with("code GPU0 Xid 31"));
    }

    #[test]
    fn a_job_that_has_long_survived_an_error_is_not_told_of_it_unless_its_gpu_is_gone() {
        for (code, is_told) in [(31, false), (94, false), (79, true)] {
            let (mut node, mut job) = node_and_job("");
            node.log([xid(0, code)]);
            node.pass();
            if let Some((finding, harm)) = worst_hit(&node.health, &job) {
                job.hit_by(finding.to_job_fault(harm, node.now.wall));
            }
            node.after(3600);
            assert_eq!(!said(&node, &job, &[]).is_empty(), is_told, "Xid {code}");
        }
    }
}
