//! Whether a job could start again elsewhere.

use serde::{Deserialize, Serialize};

use super::JobImpact;
use crate::config::JobClass;
use crate::readings::scheduler::NodeGpus;
use crate::types::hostlist;
use crate::types::id::JobId;
use crate::types::time::UnixTime;

/// A job as slurmctld sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningJob {
    /// The job's own id, also where it is a task of an array.
    pub id: JobId,
    /// The array's id and this task's index. `None` outside an array.
    pub array_task: Option<(JobId, u32)>,
    /// What the site's `[[jobs]]` rules match.
    pub class: JobClass,
    /// When this attempt began.
    pub start: UnixTime,
    /// When its time limit runs out, if it has one.
    pub end: Option<UnixTime>,
    /// How often it has been requeued.
    pub restarts: u32,
    /// False while it is suspended or completing.
    pub running: bool,
    /// Whether it is a batch job that was not given `--no-requeue`.
    pub requeueable: bool,
    /// Whether it is one part of a heterogeneous job.
    pub heterogeneous: bool,
    /// All of its nodes, as a range expression.
    pub nodes: String,
    /// How many nodes that expression names.
    pub node_count: u32,
    /// The nodes that it asked for with `--nodelist`, as a range expression.
    pub required_nodes: String,
    /// Its GPUs on all nodes. `None` unless `gres/gpu` is in `AccountingStorageTRES`.
    pub gpus: Option<u32>,
    /// Whose job it is.
    #[serde(default)]
    pub owner: JobOwner,
    /// When it was last suspended or resumed, if it ever was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<UnixTime>,
    /// Its `namespace/name`, if it is a pod. Its `id` then means nothing to people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Whether it is a pod with no owner, of which nothing makes another after an eviction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare_pod: bool,
}

impl RunningJob {
    /// What people call it: `job 7`, or `pod ml/train-0`.
    pub fn name(&self) -> String {
        match &self.pod {
            Some(pod) => format!("pod {pod}"),
            None => format!("job {}", self.id),
        }
    }

    /// Its id as `squeue` shows it. The number alone of an array's last task means the whole array.
    pub fn exact_id(&self) -> String {
        match self.array_task {
            Some((array, task)) => format!("{array}_{task}"),
            None => self.id.to_string(),
        }
    }
}

/// Whose a job is, and what they have called it. Each is `None` where Slurm does not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobOwner {
    /// The user's name, or else their number.
    pub user: Option<String>,
    /// The account. Where Slurm does not enforce accounts, it is any text of the user's.
    pub account: Option<String>,
    /// The job's name, which is any text of the user's.
    pub name: Option<String>,
}

/// A node as slurmctld sees it, judged as a place to restart one job.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    /// Its name in Slurm.
    pub name: String,
    /// Whether it is drained or down.
    pub out: bool,
    /// Whether it is in the job's partition and reservation, answers, and is not set aside for
    /// anything else.
    pub offered: bool,
    /// Whether gpuvet has drained it while a job still runs there.
    pub troubled: bool,
    /// Whether gpuvet has drained it and a job has just left it, which may be waiting to restart.
    pub left: bool,
    /// Its GPUs.
    pub gpus: NodeGpus,
}

impl Candidate {
    /// Whether this node's job gets a spare node before the job on `other` does. Heat strikes many
    /// nodes at once, and their jobs take the spare ones in the order of the nodes' names.
    fn claims_spare_before(&self, other: &str) -> bool {
        self.left || (self.troubled && self.name.as_str() < other)
    }
}

/// How many nodes a restart of a job would need, and how many it could have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RestartCapacity {
    /// Whether the faulty node takes no new job.
    pub drained: bool,
    /// How many of the job's nodes a restart would have to replace.
    pub nodes_out: u32,
    /// How many other nodes have enough free GPUs of the same type, less those to which other
    /// jobs on faulty nodes have first claim.
    pub spare_nodes: u32,
    /// Whether the job has asked by name for a node that is out.
    pub pinned: bool,
}

impl RestartCapacity {
    /// Counts among `nodes`, which are all of the cluster's.
    pub fn survey(job: &RunningJob, impact: &JobImpact, nodes: &[Candidate]) -> Self {
        let faulty = nodes.iter().find(|node| node.name == impact.node);
        let (mut to_replace, mut alike): (Vec<_>, Vec<_>) = nodes
            .iter()
            .partition(|node| hostlist::contains(&job.nodes, &node.name));
        to_replace.retain(|node| node.out || (impact.drains && node.name == impact.node));
        alike.retain(|node| {
            node.offered && faulty.is_some_and(|faulty| node.gpus.types().eq(faulty.gpus.types()))
        });

        let free = alike
            .iter()
            .filter(|node| !node.out && node.gpus.free() >= impact.gpus)
            .count();
        let claimed = alike
            .iter()
            .filter(|node| node.claims_spare_before(&impact.node))
            .count();
        let pinned = to_replace
            .iter()
            .any(|node| hostlist::contains(&job.required_nodes, &node.name));

        Self {
            drained: faulty.is_some_and(|node| node.out),
            nodes_out: to_replace.len() as u32,
            spare_nodes: free.saturating_sub(claimed) as u32,
            pinned,
        }
    }

    /// Whether every node that is out could be replaced.
    pub fn is_enough(self) -> bool {
        !self.pinned && self.spare_nodes >= self.nodes_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::slow_impact;

    #[test]
    fn only_nodes_that_could_take_its_place_are_spare() {
        let node = |name: &str, gpu_type, in_use| Candidate {
            name: name.into(),
            out: false,
            offered: true,
            gpus: NodeGpus {
                in_use,
                ..NodeGpus::of(gpu_type, 8)
            },
            ..Candidate::default()
        };
        let h100 = |name, used| node(name, "h100", used);
        let nodes = [
            Candidate {
                out: true,
                ..h100("n1", 0)
            },
            h100("n2", 0),
            h100("idle", 0),
            h100("half", 4),
            h100("full", 5),
            node("other", "a100", 0),
            Candidate {
                out: true,
                ..h100("drained", 0)
            },
            Candidate {
                out: true,
                troubled: true,
                ..h100("z: its turn is after ours", 0)
            },
            Candidate {
                out: true,
                troubled: true,
                ..h100("a: before ours", 0)
            },
            Candidate {
                out: true,
                left: true,
                ..h100("z: moved already", 0)
            },
            h100("claimed", 0),
            h100("claimed too", 0),
            Candidate {
                offered: false,
                ..h100("reserved", 0)
            },
        ];
        let survey = |required: &str| {
            let job = RunningJob {
                nodes: "n[1-2]".into(),
                required_nodes: required.into(),
                ..RunningJob::default()
            };
            RestartCapacity::survey(
                &job,
                &JobImpact {
                    gpus: 4,
                    ..slow_impact(75)
                },
                &nodes,
            )
        };
        assert_eq!(
            survey("n2"),
            RestartCapacity {
                drained: true,
                nodes_out: 1,
                spare_nodes: 2,
                pinned: false
            }
        );
        assert!(survey("").is_enough() && !survey("n1").is_enough());
    }
}
