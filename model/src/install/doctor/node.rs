//! What gpuvet needs of the node itself: its programs, its driver and its files.

use std::time::Duration;

use super::{Facts, NodeFacts, Problem};
use crate::checks::Check;
use crate::config::{Config, Permit};
use crate::readings::allocation::Allocation;
use crate::readings::expected_gpus::{ExpectedGpus, MigOrder};
use crate::types::id::GpuIdentity;
use crate::types::time::describe;

pub(super) fn programs(facts: &Facts) -> Option<Problem> {
    if let Err(why) = &facts.programs {
        return Some(Problem::grave(why, "install gpuvet again"));
    }
    let stale = facts.files.stale_paths().into_iter().next()?;
    let missing = format!("there is no {}", stale.conf.text(&stale.span));
    let mistake = stale.conf.mistake(&stale.span, missing);
    let fix = format!("make it {}, as `gpuvet setup` does", stale.right_path);
    Some(Problem::grave(mistake.to_string(), fix))
}

/// gpuvet goes on without the file, but not as the site has meant it to.
pub(super) fn config(facts: &Facts) -> Option<Problem> {
    let mistake = facts.local.config_mistake.as_ref()?;
    let fix = "correct the file, and try it with `gpuvet check --config FILE`";
    Some(Problem::grave(mistake, fix))
}

/// Whether the helper was built for the Slurm that is here.
pub(super) fn release(facts: &Facts) -> Option<Problem> {
    let why = facts.helper.as_ref().err()?;
    let fix = if why.contains("libslurmfull.so: cannot open") {
        "install libslurmfull.so, which is in slurm-wlm-basic-plugins, slurm-smd or slurm; \
         or make install SLURM_PREFIX=<where it is>"
    } else {
        "install the gpuvet package for this Slurm, \
         or make install SLURM_PREFIX=<where it is installed>"
    };
    let what = format!("{why}; no goodput is written, and drains depend on scontrol");
    Some(Problem::grave(what, fix))
}

pub(super) fn commands(facts: &Facts) -> Option<Problem> {
    let why = facts.commands.as_ref().err()?;
    Some(Problem {
        grave: facts.files.config.policy.actions.contains(&Permit::Reboot),
        what: format!("reboots, tests of idle nodes and reports need them: {why}"),
        fix: "gpuvet.toml: [tools] slurm_commands = \"<the directory of scontrol>\"".into(),
    })
}

pub(super) fn kernel_log(facts: &Facts) -> Option<Problem> {
    let path = facts.files.config.paths.kernel_log.display();
    let fix = format!("run as root; in a container, pass in {path}");
    Problem::from_error(&facts.local.kernel_log, &fix)
}

/// A diskless node that only a person reboots keeps its evidence for long enough.
pub(super) fn evidence(facts: &NodeFacts, config: &Config) -> Option<Problem> {
    let what = match &facts.evidence_is_in_memory {
        _ if config.evidence.quota_mib == 0 => return None,
        Err(why) => format!("none can be kept at a hardware drain: {why}"),
        Ok(true) if config.policy.actions.contains(&Permit::Reboot) => {
            "it is kept in memory, so it is lost when gpuvet reboots the node".into()
        }
        Ok(_) => return None,
    };
    let fix = "gpuvet.toml: [evidence] directory = \"<one that lasts, and is root's alone>\"";
    Some(Problem::mild(what, fix))
}

pub(super) fn driver(facts: &Facts) -> Option<Problem> {
    let finding = facts
        .local
        .findings
        .iter()
        .find(|finding| finding.check == Check::Driver)?;
    Some(Problem::mild(
        format!("no GPU can be checked: {finding}"),
        "see `gpuvet why`; if gpuvet is detached, run `gpuvet attach`; \
         if the library is installed but not found, correct paths.nvml; \
         if the driver is only slow, turn on persistence mode with `nvidia-smi -pm 1`",
    ))
}

/// Without it, the driver initialises each idle GPU anew for every program that asks.
pub(super) fn persistence_mode(
    facts: &NodeFacts,
    config: &Config,
    driver_took: Duration,
) -> Option<Problem> {
    let off = facts.without_persistence.iter();
    let off: Vec<String> = off.map(|index| format!("GPU{index}")).collect();
    let what = if !off.is_empty() {
        format!(
            "it is off on {}, so the driver is slow to start, and a fault may be found only once \
             a job has begun",
            off.join(", ")
        )
    } else if driver_took > config.probe.hook_patience() {
        format!(
            "the driver took {} to answer, as it does with persistence mode off, so a fault is \
             found only once a job has begun",
            describe(driver_took)
        )
    } else {
        return None;
    };
    let fix = "systemctl enable --now nvidia-persistenced; until the next boot, nvidia-smi -pm 1";
    Some(Problem::mild(what, fix))
}

pub(super) fn watcher(facts: &Facts) -> Option<Problem> {
    if !facts.watcher_is_stuck {
        return None;
    }
    Some(Problem::grave(
        "it does not answer",
        "pkill -KILL gpuvet-watcher",
    ))
}

pub(super) fn site_checks(facts: &Facts) -> Option<Problem> {
    let missing = facts.files.missing_site_checks().join(", ");
    if !missing.is_empty() {
        return Some(Problem::grave(
            format!(
                "slurm.conf has handed {missing} over to gpuvet, and gpuvet.toml here lacks it, \
                 so it does not run"
            ),
            "copy gpuvet.toml from the host where `gpuvet setup` ran, \
             or delete that comment from slurm.conf",
        ));
    }
    site_programs(&facts.local)
}

pub(super) fn site_programs(facts: &NodeFacts) -> Option<Problem> {
    let fix = "gpuvet.toml: correct that path, or give the file its rights";
    Problem::from_error(&facts.site_checks, fix)
}

/// Whether each GPU that Slurm can give a job is one of those that answer.
pub(super) fn gres(facts: &Facts) -> Option<Problem> {
    let what = match &facts.expected_gpus {
        Err(why) => why.clone(),
        Ok(None) if facts.gpus.is_empty() => return None,
        Ok(None) => "it does not say which GPUs this node has, so jobs get no goodput".into(),
        Ok(Some(expected)) => {
            let count = expected.files.len() + expected.detected;
            let unmapped =
                (0..count).find(|&position| !is_mapped(position, expected, facts.gpus))?;
            let found = facts.gpus.len();
            format!(
                "position {unmapped} of Slurm's {count} is none of the {found} GPUs that answer"
            )
        }
    };
    Some(Problem::grave(what, gres_line(facts.gpus)))
}

/// Whether a job that Slurm gives the GPU at `position` would be known to have one of `gpus`.
fn is_mapped(position: usize, expected: &ExpectedGpus, gpus: &[&GpuIdentity]) -> bool {
    let allocation = Allocation {
        positions: &position.to_string(),
        // Either order has the same GPUs.
        mig_order: Some(MigOrder::Last),
        ..Allocation::default()
    };
    let (resolved, _) = allocation.resolve(Some(expected), gpus);
    !resolved.contains(&None)
}

fn gres_line(gpus: &[&GpuIdentity]) -> String {
    let minors: Vec<String> = gpus
        .iter()
        .filter_map(|gpu| Some(gpu.minor?.to_string()))
        .collect();
    let range = if minors.is_empty() {
        "0-N".into()
    } else {
        minors.join(",")
    };
    format!("gres.conf: Name=gpu File=/dev/nvidia[{range}]")
}

pub(super) fn pause(facts: &NodeFacts) -> Option<Problem> {
    let pause = facts.pause.as_ref()?;
    Some(Problem::mild(
        format!("nothing is drained here, {pause}"),
        format!("gpuvet unpause --nodes {}", facts.name),
    ))
}
