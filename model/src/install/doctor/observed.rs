//! What Slurm has really done, whatever its files say.

use std::time::Duration;

use super::report::Tried;
use super::{Delivery, Facts, Problem, RecentJob};
use crate::install::slurm_conf::has_flag;
use crate::types::time::{MOST_CLOCK_SKEW, UnixTime, describe};

/// What a round of health checks may take, beyond its interval.
const ROUND: Duration = Duration::from_mins(1);
/// The flags that gpuvet adds to slurm.conf, each after its key.
const OUR_FLAGS: [(&str, &str); 3] = [
    ("SchedulerParameters", "nohold_on_prolog_fail"),
    ("PrologFlags", "Alloc"),
    ("HealthCheckNodeState", "CYCLE"),
];
const UNKNOWN_NODE: &str = "slurmctld did not tell of this node";
const RESTART: &str =
    "restart slurmctld and then slurmd, so that they read the files as they are now";

/// Whether slurmctld knows this node, and runs with the settings in slurm.conf.
pub(super) fn slurmctld(facts: &Facts) -> Tried {
    let Err(why) = &facts.node else {
        return Ok(unread_setting(facts));
    };
    if facts.helper.is_err() {
        return Err("the Slurm helper does not run".into());
    }
    let fix = if why.contains("knows no node") || why.contains("Invalid node name") {
        "run this on a compute node, or set SLURMD_NODENAME to this one's name in Slurm"
    } else {
        "start slurmctld"
    };
    Ok(Some(Problem::grave(why, fix)))
}

/// A setting of gpuvet's that is in slurm.conf, and that slurmctld does not have.
fn unread_setting(facts: &Facts) -> Option<Problem> {
    for (key, flag) in OUR_FLAGS {
        if facts.files.slurm_conf.has(key, flag)
            && let Some(running) = facts.running.get(key)
            && !has_flag(running, flag)
        {
            let what = format!("it is running without {flag} in {key}, which slurm.conf has");
            return Some(Problem::grave(what, RESTART));
        }
    }
    None
}

pub(super) fn health_check_ran(facts: &Facts) -> Tried {
    let runs = facts.runs.as_ref()?;
    let node = facts.node.as_ref().map_err(|_| UNKNOWN_NODE)?;
    let conf = facts.files.slurm_conf;
    let interval = Duration::from_secs(conf.get("HealthCheckInterval").parse().unwrap_or(0));
    if interval.is_zero() || !facts.files.runs_health_check() {
        return Err("slurm.conf does not ask for it".into());
    }
    let Some(last) = runs.health_check else {
        return Ok(Some(Problem::grave(
            "Slurm has not run it on this node",
            RESTART,
        )));
    };

    let may_be_skipped = conf.health_check_skips_nodes() || node.invalid;
    let age = runs.now.since(last);
    if may_be_skipped || age <= interval * 2 + ROUND {
        return Ok(None);
    }
    let what = format!(
        "Slurm last ran it {} ago, and should every {}",
        describe(age),
        describe(interval)
    );
    Ok(Some(Problem::grave(what, RESTART)))
}

/// Only what has happened since slurmd started counts, since it reads its files then.
pub(super) fn job_hooks_ran(facts: &Facts) -> Tried {
    let runs = facts.runs.as_ref()?;
    let files = &facts.files;
    if runs.slurmd_has_plugin == Some(false)
        && files.plugstack.plugin("gpuvet.so").is_some()
        && !files.runs_job_scripts()
    {
        return Ok(Some(Problem::grave(
            "slurmd has not loaded the plugin",
            RESTART,
        )));
    }

    let since = facts
        .node
        .as_ref()
        .map_err(|_| UNKNOWN_NODE)?
        .slurmd_started;
    let hook_time = Duration::from_secs(files.config.hook_seconds());
    let jobs = runs.jobs.iter().filter(|job| job.started >= since);
    let past_prolog = jobs
        .clone()
        .filter(|job| job.finished || runs.now.since(job.started) > hook_time);
    let past_epilog = jobs.filter(|job| job.finished);
    let problem = missed_job("prolog", runs.prolog, past_prolog, since)
        .or_else(|| missed_job("epilog", runs.epilog, past_epilog, since));

    let has_run = |last: Option<UnixTime>| last.is_some_and(|last| last >= since);
    if problem.is_none() && !(has_run(runs.prolog) && has_run(runs.epilog)) {
        return Err(format!(
            "no job has finished here since slurmd started; \
             run `srun -w {} true`, and then this again",
            facts.local.name
        ));
    }
    Ok(problem)
}

/// The problem, if a hook's `last_run` was before the latest of the `jobs` that it was due for.
fn missed_job<'a>(
    hook: &str,
    last_run: Option<UnixTime>,
    jobs: impl Iterator<Item = &'a RecentJob>,
    slurmd_started: UnixTime,
) -> Option<Problem> {
    let job = jobs.max_by_key(|job| job.started)?;
    let earliest = slurmd_started.max(job.started.minus(MOST_CLOCK_SKEW));
    if last_run.is_some_and(|last_run| last_run >= earliest) {
        return None;
    }
    Some(Problem::grave(
        format!("job {} ran here without gpuvet's {hook}", job.id),
        format!("run `gpuvet setup`; if that changes nothing, {RESTART}"),
    ))
}

pub(super) fn messages(delivery: &Delivery) -> Tried {
    match delivery {
        Delivery::Untried(why) => Err((*why).into()),
        Delivery::Delivered => Ok(None),
        Delivery::Failed { nodes, why } => Ok(Some(Problem::grave(
            format!(
                "no message reached {nodes}, so a job on several nodes gets only part of its \
                 goodput: {why}"
            ),
            "install gpuvet there and restart slurmd, and let this node reach that slurmd's port",
        ))),
    }
}
