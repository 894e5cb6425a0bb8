//! Gathers what `gpuvet doctor` judges.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::hooks::Kind;
use gpuvet_engine::outbox::{self, ToHub};
use gpuvet_engine::watcher_client::message;
use gpuvet_engine::{Context, job_socket};
use gpuvet_model::config::Config;
use gpuvet_model::install::SiteFiles;
use gpuvet_model::install::doctor::{Delivery, Facts, HookRuns, RecentJob, Report};
use gpuvet_model::install::slurm_conf::Conf;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::clock;
use gpuvet_scheduler::{Discover, Freshness};
use gpuvet_slurm::{Commands, Slurm, Slurmd, conf};

use super::node::{LocalNode, check_readable, check_runnable};

/// How long each question to Slurm may take.
const SLURM_TIMEOUT: Duration = Duration::from_secs(15);
/// One other node may have trouble of its own.
const PEERS_TO_TRY: usize = 3;

/// Finds out how this node is installed, and judges that.
pub fn examine(context: &Context) -> Result<Report> {
    let installation = &context.installation;
    let config = &context.config;
    let path = installation
        .slurm_conf
        .as_deref()
        .context("cannot find slurm.conf; name it in gpuvet.toml: [paths] slurm_conf = \"...\"")?;
    let slurm_conf = conf::read(path)?;
    let plugstack = conf::read_plugstack(&slurm_conf)?;
    let prefix = installation.prefix().display().to_string();
    let files = site_files(&prefix, config, &slurm_conf, &plugstack);
    let mut local = LocalNode::read(context)?;

    let slurm = Slurm::new(installation, config);
    let commands = Commands::new(installation, config);
    let node = context.scheduler().node(context.node(), deadline());
    local.anticipate(context, node.as_ref().ok());
    // A slurmctld that has not told of this node is asked nothing more, since each question waits.
    let mut responding = None;
    let mut node_names = None;
    let mut running = BTreeMap::new();
    let mut jobs = Vec::new();
    if node.is_ok() {
        responding = context.scheduler().responding_nodes(deadline()).ok();
        node_names = names_for_overrides(context);
        running = commands.running_config("scontrol");
        // These are read before the hooks' times, so that a job that has just ended is not taken
        // for one that had no epilog.
        jobs = recent_jobs(&commands, context);
    }
    let slurmdbd = ask_slurmdbd(context, &slurm_conf);
    let purge_txn_after = match slurmdbd {
        Some(Ok(())) => commands.running_config("sacctmgr").remove("PurgeTXNAfter"),
        _ => None,
    };

    let facts = Facts {
        files,
        local: local.facts(context),
        runs: hook_runs(context, jobs),
        helper: outcome(slurm.client().ready(deadline())),
        commands: outcome(commands.run("scontrol", &["--version"])),
        node: node.map_err(|error| error.to_string()),
        running,
        nodes: responding.as_ref().map_or(0, Vec::len),
        node_names,
        slurmdbd,
        purge_txn_after,
        hub: ping_hub(context),
        delivery: ping_another_node(context, responding.as_deref()),
        jail: files
            .jail()
            .map(|jail| check_jail(jail, installation.prefix())),
        programs: check_programs(installation.prefix()),
        watcher_is_stuck: job_socket::is_stuck(context),
        expected_gpus: slurm
            .node_config_in(&slurm_conf, Freshness::Cached)
            .expected_gpus,
        gpus: &local.health.inventory(),
    };
    Ok(facts.diagnose())
}

/// The cluster's nodes, if an override has a list to hold against them.
fn names_for_overrides(context: &Context) -> Option<BTreeSet<String>> {
    context.config.overrides.node_lists().next()?;
    let nodes = context.scheduler().nodes(deadline()).ok()?;
    Some(nodes.into_iter().map(|node| node.name).collect())
}

/// These files, with the scripts and programs that they name taken from this host's disk.
pub(super) fn site_files<'a>(
    prefix: &'a str,
    config: &'a Config,
    slurm_conf: &'a Conf,
    plugstack: &'a Conf,
) -> SiteFiles<'a> {
    SiteFiles {
        prefix,
        config,
        slurm_conf,
        plugstack,
        read_script: &conf::read_script,
        exists: &|path| Path::new(path).exists(),
    }
}

fn deadline() -> Instant {
    Instant::now() + SLURM_TIMEOUT
}

/// Only root can look into the runtime directory, or write to a socket there.
fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether something worked, with the error's text if it did not.
fn outcome<T>(result: Result<T, impl ToString>) -> Result<(), String> {
    result.map(drop).map_err(|error| error.to_string())
}

/// The jobs that should have met the hooks that are installed now. Empty if `squeue` fails.
fn recent_jobs(commands: &Commands, context: &Context) -> Vec<RecentJob> {
    let mut jobs = commands.recent_jobs(context.node()).unwrap_or_default();
    // A package keeps the time of its build as a file's mtime.
    let prolog = context.installation.prefix().join("sbin/gpuvet-prolog");
    if let Ok(file) = fs::metadata(prolog) {
        let installed = UnixTime::from_secs(file.ctime().cast_unsigned());
        jobs.retain(|job| job.started > installed);
    }
    jobs
}

fn hook_runs(context: &Context, jobs: Vec<RecentJob>) -> Result<HookRuns, String> {
    if !is_root() {
        return Err("only root can see that".into());
    }
    let last_run = |hook: Kind| clock::modified(&hook.last_run(context));
    Ok(HookRuns {
        now: clock::wall(),
        health_check: last_run(Kind::HealthCheck),
        prolog: last_run(Kind::Prolog),
        epilog: last_run(Kind::Epilog),
        slurmd_has_plugin: Slurmd::find().and_then(|slurmd| slurmd.has_loaded("gpuvet.so")),
        jobs,
    })
}

/// `None` on a node that writes no comments itself.
fn ask_slurmdbd(context: &Context, slurm_conf: &Conf) -> Option<Result<(), String>> {
    let hub = context.config.hub.node.as_deref();
    let leaves_it_to_hub = hub.is_some_and(|hub| hub != context.node());
    if leaves_it_to_hub || !slurm_conf.has_slurmdbd() {
        return None;
    }
    let any_job = JobId(1);
    let field = context.config.goodput.field;
    Some(outcome(context.scheduler().attempts(
        any_job,
        field,
        deadline(),
    )))
}

/// `None` if there is no hub, or this user may not write to it.
fn ping_hub(context: &Context) -> Option<Result<(), String>> {
    let hub = context.config.hub.node.as_ref()?;
    if !is_root() {
        return None;
    }
    let sent = outbox::send(context, &mut *context.scheduler(), hub, &ToHub::<()>::Ping);
    Some(outcome(sent))
}

/// Tries the way that a job's records go from node to node.
fn ping_another_node(context: &Context, responding: Option<&[String]>) -> Delivery {
    let Some(responding) = responding else {
        return Delivery::Untried("slurmctld did not list the nodes");
    };
    if !is_root() {
        return Delivery::Untried("only root can send one");
    }
    let peers: Vec<&str> = responding
        .iter()
        .map(String::as_str)
        .filter(|node| *node != context.node())
        .take(PEERS_TO_TRY)
        .collect();

    let mut last_error = None;
    for peer in &peers {
        match message::ping(context, peer, deadline()) {
            Ok(()) => return Delivery::Delivered,
            Err(error) => last_error = Some(error.to_string()),
        }
    }
    match last_error {
        Some(why) => Delivery::Failed {
            nodes: peers.join(", "),
            why,
        },
        None => Delivery::Untried("no other node is up"),
    }
}

/// Checks that all of gpuvet's programs, and its plugin, are under `prefix`.
pub(super) fn check_programs(prefix: &Path) -> Result<(), String> {
    for hook in ["prolog", "epilog", "healthcheck"] {
        check_runnable(&prefix.join(format!("sbin/gpuvet-{hook}")))?;
    }
    for helper in [
        "load", "newest", "nvml", "ras", "sampler", "slurm", "step", "watcher",
    ] {
        check_runnable(&prefix.join(format!("libexec/gpuvet/gpuvet-{helper}")))?;
    }
    check_readable(&prefix.join("lib/slurm/gpuvet.so"))
}

fn check_jail(jail: &str, prefix: &Path) -> Result<(), String> {
    let relative_prefix = prefix.strip_prefix("/").unwrap_or(prefix);
    check_programs(&Path::new(jail).join(relative_prefix))
}
