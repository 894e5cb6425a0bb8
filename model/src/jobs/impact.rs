//! Which jobs a fault touches, and what it does to them.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding, Proof, xid};
use crate::config::Config;
use crate::goodput::RecentActivity;
use crate::health::ledger::Fault;
use crate::health::node_health::NodeHealth;
use crate::health::{drain, drill};
use crate::readings::allocation::JobGpus;
use crate::readings::job::{Harm, Job};
use crate::types::id::GpuUuid;
use crate::types::severity::{Remedy, Severity};
use crate::types::time::UnixTime;

/// What the faults of one node do to a job that runs there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobImpact {
    /// The node that has the faults.
    pub node: String,
    /// The headline of the worst finding.
    pub what: String,
    /// Its cause, without the device.
    #[serde(default)]
    pub cause: String,
    /// What that finding does to the job.
    pub harm: Harm,
    /// When the job was hit.
    pub since: UnixTime,
    /// Whether any of the findings takes the node out of service.
    pub drains: bool,
    /// The speed of the job's slowest GPU here, where 100 is unthrottled.
    pub speed_percent: u32,
    /// False only if the job's GPUs were seen to stop with the fault.
    pub alive: bool,
    /// The job's GPUs that are too hot.
    pub hot: Vec<GpuUuid>,
    /// How many GPUs the job has on this node.
    pub gpus: u32,
    /// Whether the fault is made up, for a drill's own job.
    pub drill: bool,
    /// Whether one of the job's own GPUs has failed, and not only something that all of them need.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_gpu_has_failed: bool,
}

/// Whether any job could be refused. If none could, a job's GPUs need not be known.
pub fn may_refuse(health: &NodeHealth, config: &Config) -> bool {
    let has_fault = health.ledger.draining().next().is_some();
    has_fault || drain::was_returned_untested(health, config, false)
}

/// The finding for which a job on `gpus` must not start here, if there is one.
pub fn refusal(
    health: &NodeHealth,
    gpus: &JobGpus,
    config: &Config,
    slurm_answered: bool,
) -> Option<Finding> {
    if gpus.is_empty() {
        return None;
    }
    let is_withheld = health.drain.state().withheld().is_some();
    for fault in health.ledger.draining() {
        let finding = &fault.finding;
        // Only Slurm can tell whether an admin has answered a past event with a resume.
        if !slurm_answered && fault.drained_for && !fault.present {
            continue;
        }
        // Slurm drains a node whose prolog fails, whatever the budget says.
        if is_withheld && finding.is_under_budget() {
            continue;
        }

        let is_unusable = finding.severity == Severity::Failed || health.is_being_reset(finding);
        // A GPU that could not be identified may be the faulty one.
        let has_it = touches(finding, gpus) || gpus.contains(&None);
        if (is_unusable && has_it) || finding.proof().is_some_and(Proof::is_of_whole_node) {
            return Some(finding.clone());
        }
    }

    drain::was_returned_untested(health, config, slurm_answered).then(|| {
        health.ledger.worst().unwrap_or_else(|| {
            let detail = "since its repair";
            Finding::new(
                Check::Diag,
                Severity::Degraded,
                Remedy::None,
                "untested",
                detail,
            )
        })
    })
}

/// Whether the finding is about one of `gpus`, or about something that every GPU needs.
fn touches(finding: &Finding, gpus: &JobGpus) -> bool {
    finding.is_about_one_of(gpus) || (finding.touches_every_gpu() && !gpus.is_empty())
}

/// Whether any open fault could matter to a job. If none could, the jobs need not be looked at.
pub fn may_hit_jobs(health: &NodeHealth) -> bool {
    health.ledger.faults().iter().any(|fault| {
        fault.finding.severity.drains()
            || fault.contained_at.is_some()
            || fault.finding.check == Check::Drill
    })
}

/// The faults that have shown themselves on the job's GPUs since it began.
fn hits<'a>(health: &'a NodeHealth, job: &Job) -> impl Iterator<Item = (&'a Finding, Harm)> {
    health
        .ledger
        .faults()
        .into_iter()
        .filter(|fault| fault.silenced.is_none())
        .filter_map(|fault| Some((&fault.finding, harm(fault, job)?)))
}

/// What a fault does to a job. `None` if it does nothing.
fn harm(fault: &Fault, job: &Job) -> Option<Harm> {
    let finding = &fault.finding;
    if finding.check == Check::Drill {
        let is_drills_job = finding.part == Some(drill::part(job.id));
        return is_drills_job.then_some(Harm::Wounded);
    }

    // The job is told of them. One user's process is no cause to move another's job.
    if finding.check == Check::Leftovers {
        return None;
    }

    let on_own_gpu = finding.is_about_one_of(&job.gpus);
    let has_logged = |code| on_own_gpu && fault.has_full_xid(code);
    let may_have_started_on_it = job.had_no_prolog && finding.severity == Severity::Failed;
    let is_recent = fault.present || fault.last_seen >= job.held_since() || may_have_started_on_it;
    let hits_job = is_recent && finding.severity.drains() && touches(finding, &job.gpus);
    // A driver that has been upgraded under a job leaves it running.
    let breaks_job = hits_job && finding.severity == Severity::Failed && !finding.is_software();
    let lost_own_gpu =
        has_logged(xid::OFF_THE_BUS) || (on_own_gpu && finding.check == Check::GpuLost);
    let had_contained_error =
        has_logged(xid::CONTAINED) && fault.contained_at.is_some_and(|at| at >= job.started.wall);

    if breaks_job && has_logged(xid::UNCONTAINED) {
        Some(Harm::Corrupting)
    } else if breaks_job && lost_own_gpu {
        Some(Harm::Fatal)
    } else if breaks_job || had_contained_error {
        Some(Harm::Wounded)
    } else if hits_job {
        Some(Harm::Slow)
    } else {
        None
    }
}

/// The finding that harms the job most. Of equals, it is the one that the drain reason would name.
pub fn worst_hit<'a>(health: &'a NodeHealth, job: &Job) -> Option<(&'a Finding, Harm)> {
    hits(health, job).min_by_key(|&(_, harm)| Reverse(harm))
}

/// What this node's faults do to a running job. `None` if none touches it.
pub fn impact(
    health: &NodeHealth,
    job: &Job,
    node: &str,
    activity: RecentActivity,
    stall_after: Duration,
) -> Option<JobImpact> {
    let (finding, harm) = worst_hit(health, job)?;
    let what = match &finding.gpu {
        Some(gpu) if harm == Harm::Corrupting => format!("{gpu} Xid {}", xid::UNCONTAINED),
        _ => finding.headline(),
    };
    let since = job.fault.as_ref().map_or(activity.seen, |fault| fault.at);

    Some(JobImpact {
        node: node.into(),
        what,
        cause: finding.cause_on_any_device(),
        harm,
        since,
        drains: hits(health, job).any(|(finding, _)| finding.severity.drains()),
        speed_percent: (activity.speed * 100.0).round() as u32,
        alive: !stopped_with_fault(activity, since, stall_after),
        hot: hot_gpus(health, job),
        gpus: job.gpus.len() as u32,
        drill: finding.check == Check::Drill,
        own_gpu_has_failed: hits(health, job).any(|(finding, harm)| {
            harm > Harm::Slow && finding.severity.drains() && finding.is_about_one_of(&job.gpus)
        }),
    })
}

/// A job that had left its GPUs before the fault, or worked on after it, may be busy with
/// something else. So only one that stopped close to the fault counts.
fn stopped_with_fault(activity: RecentActivity, fault_at: UnixTime, stall_after: Duration) -> bool {
    let Some(last_work) = activity.worked else {
        return false;
    };
    let apart = fault_at.since(last_work).max(last_work.since(fault_at));
    let stopped_for = activity.seen.since(last_work.max(fault_at));
    apart <= stall_after / 5 && stopped_for >= stall_after
}

fn hot_gpus(health: &NodeHealth, job: &Job) -> Vec<GpuUuid> {
    let mut hot: Vec<GpuUuid> = hits(health, job)
        .filter(|(finding, _)| finding.check.spec().is_thermal)
        .filter_map(|(finding, _)| finding.gpu_uuid().cloned())
        .collect();
    hot.sort();
    hot.dedup();
    hot
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::Reading::Value;
    use crate::readings::gpu::{Celsius, Driver, Fabric};
    use crate::testing::{Node, h100, job, xid};

    type Break = fn(&mut Node);

    #[test]
    fn only_jobs_that_a_failure_touches_are_refused() {
        let job = |index| vec![Some(h100(index).id.uuid)];
        let cases: [(Break, [bool; 4]); 5] = [
            (|node| node.log([xid(0, 48)]), [true, false, true, false]),
            (|node| node.log([xid(0, 79)]), [true, true, true, false]),
            (
                |node| node.gpus[0].nvlink.fabric = Value(Fabric::Unhealthy),
                [true, true, true, false],
            ),
            (
                |node| node.gpus[0].thermal.gpu = Value(Celsius(92)),
                [false; 4],
            ),
            (|node| node.log([xid(0, 13)]), [false; 4]),
        ];
        for (fault, refused) in cases {
            let mut node = Node::new();
            fault(&mut node);
            let findings = node.pass();
            let jobs = [job(0), job(1), vec![None], vec![]];
            assert_eq!(
                jobs.map(|gpus| refusal(&node.health, &gpus, &node.config, true).is_some()),
                refused,
                "{findings}"
            );
        }
    }

    #[test]
    fn what_each_fault_does_to_a_job_on_gpu_0() {
        let cases: [(Break, _); 10] = [
            (
                |node| node.gpus[0].thermal.gpu = Value(Celsius(92)),
                Some(Harm::Slow),
            ),
            (|node| node.gpus[1].thermal.gpu = Value(Celsius(92)), None),
            (
                |node| node.driver = Some(Driver::Mismatch),
                Some(Harm::Slow),
            ),
            (|node| node.log([xid(0, 31)]), None),
            (|node| node.log([xid(0, 94)]), Some(Harm::Wounded)),
            (
                |node| node.log([xid(0, 48), xid(0, 94)]),
                Some(Harm::Wounded),
            ),
            (
                |node| node.log([xid(0, 48), xid(0, 95)]),
                Some(Harm::Corrupting),
            ),
            (|node| node.log([xid(0, 79)]), Some(Harm::Fatal)),
            (|node| node.lose(0), Some(Harm::Fatal)),
            (
                |node| node.log([xid(1, 79), xid(1, 95)]),
                Some(Harm::Wounded),
            ),
        ];
        for (number, (fault, expected)) in cases.into_iter().enumerate() {
            let mut node = Node::new();
            node.pass();
            fault(&mut node);
            node.pass();
            assert_eq!(
                worst_hit(&node.health, &job(0.0, 0.0)).map(|(_, harm)| harm),
                expected,
                "case {number}"
            );
        }
    }

    #[test]
    fn an_earlier_jobs_memory_error_is_not_this_ones() {
        let mut node = Node::new();
        node.log([xid(0, 94)]);
        node.pass();
        node.after(100).log([xid(0, 31)]);
        node.pass();
        assert_eq!(worst_hit(&node.health, &job(1050.0, 0.0)), None);
    }

    #[test]
    fn with_no_prolog_a_job_can_start_on_a_gpu_that_has_failed() {
        let mut node = Node::new();
        node.log([xid(0, 48)]);
        node.pass();
        let mut late = job(5000.0, 0.0);
        assert_eq!(worst_hit(&node.health, &late), None);
        late.had_no_prolog = true;
        assert_eq!(worst_hit(&node.health, &late).unwrap().1, Harm::Wounded);
    }

    #[test]
    fn another_gpus_loss_is_no_failure_of_its_own() {
        let activity = RecentActivity {
            speed: 1.0,
            worked: None,
            seen: UnixTime(0),
        };
        for (own_xid, expected) in [(31, false), (94, false), (48, true)] {
            let mut node = Node::new();
            node.log([xid(1, 79), xid(0, own_xid)]);
            node.pass();
            let impact = impact(&node.health, &job(0.0, 0.0), "n1", activity, Duration::ZERO);
            assert_eq!(
                impact.unwrap().own_gpu_has_failed,
                expected,
                "Xid {own_xid}"
            );
        }
    }

    #[test]
    fn a_job_is_dead_only_if_it_was_seen_to_stop_with_the_fault() {
        let mut node = Node::new();
        node.log([xid(0, 48)]);
        node.pass();
        let mut job = Job {
            end: None,
            ..job(0.0, 0.0)
        };
        let (finding, harm) = worst_hit(&node.health, &job).unwrap();
        job.hit_by(finding.to_job_fault(harm, node.now.wall));
        for (worked, seen, alive) in [
            (Some(999), 1300, false),
            (Some(999), 1299, true),
            (Some(1200), 1400, true),
            (Some(5000), 9000, true),
            (Some(100), 9000, true),
            (None, 9000, true),
        ] {
            let activity = RecentActivity {
                speed: 1.0,
                worked: worked.map(UnixTime::from_secs),
                seen: UnixTime::from_secs(seen),
            };
            assert_eq!(
                impact(&node.health, &job, "n1", activity, Duration::from_secs(300))
                    .unwrap()
                    .alive,
                alive
            );
        }
    }
}
