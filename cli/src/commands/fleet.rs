//! `gpuvet fleet`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use gpuvet_engine::Context;
use gpuvet_fleet::analysis::{
    FromHub, Overview, Review, Sources, is_out, needs_replay, overview_of_reports, troubled_nodes,
};
use gpuvet_hub::archive::Archive;
use gpuvet_model::health::budget::Peer;
use gpuvet_model::health::selection;
use gpuvet_model::types::hostlist;
use gpuvet_report::fleet::{self, View};
use gpuvet_scheduler::Reports;
use gpuvet_slurm::{Commands, node_state};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::node_list::Selector;
use crate::output::Output;
use crate::source::parse_duration;

/// How far back observe mode is reviewed, unless the admin says.
const USUAL_PERIOD: Duration = Duration::from_hours(14 * 24);

#[derive(clap::Args)]
pub struct Arguments {
    /// Leave nothing out
    #[arg(long)]
    all: bool,
    /// Only these nodes, such as n[001-040], and each apart
    #[arg(long = "nodes", value_name = "LIST")]
    list: Option<String>,
    #[command(flatten)]
    selector: Selector,
    /// On a hub: how far back to list what observe mode would have done [default: 14days]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
}

/// An overview, and the nodes that the admin has named.
type Found = (Overview, Option<Vec<String>>);

/// Shows what needs attention, on all nodes or on those that are named.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let list = (arguments.selector).or_list(context, arguments.list.as_deref())?;
    let (mut overview, selected) = match context.scheduler().reports() {
        Some(reports) => from_reports(context, reports, arguments, list.as_deref())?,
        None => from_hub_and_slurm(context, arguments, list.as_deref())?,
    };
    let now = context.now().wall;
    if let Some(selected) = &selected {
        overview.keep_only(selected, now);
    }
    let view = View {
        all: arguments.all,
        each_node: selected.is_some(),
        past: arguments.since.is_some() || selected.is_some(),
        now,
    };
    Output::new(fleet::page(&overview, &view).text(), &overview, 0)
}

fn from_reports(
    context: &Context,
    reports: &dyn Reports,
    arguments: &Arguments,
    list: Option<&str>,
) -> Result<Found> {
    ensure!(
        arguments.since.is_none(),
        "--since needs a hub's history, and Kubernetes has no hub"
    );
    let nodes = reports.reported_nodes(None)?;
    let peers = Vec::from_iter(nodes.iter().map(|node| node.peer.clone()));
    let selected = select(context, list, Some(&peers))?;
    let overview = overview_of_reports(&nodes, context.now().wall, local_time());
    Ok((overview, selected))
}

fn local_time() -> DateTime {
    TimeZone::system().to_datetime(Timestamp::now())
}

/// The hub's latest review with what Slurm says now, or else whichever of the two there is.
fn from_hub_and_slurm(
    context: &Context,
    arguments: &Arguments,
    list: Option<&str>,
) -> Result<Found> {
    let config = &context.config;
    let now = context.now().wall;
    let deadline = Instant::now() + config.probe.timeout / 2;
    let answer = context.scheduler().nodes(deadline);
    let nodes = answer.as_deref().map_err(ToString::to_string);
    let selected = select(context, list, nodes.as_ref().ok().copied())?;

    let (review, hub) = match (Archive::check_is_here(config), &nodes) {
        (Ok(()), _) => {
            let period = arguments.since.unwrap_or(USUAL_PERIOD);
            let (review, hub) = read_hub(context, nodes.clone().unwrap_or_default(), period)?;
            (review, Some(hub))
        }
        (Err(absence), Ok(nodes)) => (review_without_hub(context, nodes, &absence), None),
        (Err(absence), Err(why)) => {
            return Err(anyhow!("{absence:#}. Nor does Slurm answer: {why}"));
        }
    };

    // Without these, a node is still known to wait for its jobs or its repair.
    let commands = Commands::new(&context.installation, config);
    let out = || nodes.iter().copied().flatten().filter(|node| is_out(node));
    let busy = out().filter(|node| node.state.busy);
    let jobs = commands.jobs_on(&hostlist::compress(busy.map(|node| &node.name)));
    let any_is_drained = out().any(|node| node.state.is_drained_by_us());
    let maintenance = any_is_drained.then(|| commands.maintenance().ok());

    let sources = Sources {
        review,
        hub,
        nodes,
        jobs: jobs.unwrap_or_default(),
        maintenance: maintenance.flatten().unwrap_or_default(),
        config,
        scheduler: context.installation.scheduler,
        now,
        local_time: local_time(),
    };
    let mut overview = sources.overview();
    let unused = overview.unused_jobs.iter().flatten();
    let one_node_of_each = hostlist::compress(unused.filter_map(|job| job.nodes.first()));
    if overview.slurm_error.is_none()
        && let Ok(running) = commands.running_on(&one_node_of_each)
    {
        overview.keep_running_jobs(&running);
    }
    Ok((overview, selected))
}

/// The names in the admin's list. While Slurm does not answer, any name may be a node's.
fn select(
    context: &Context,
    list: Option<&str>,
    nodes: Option<&[Peer]>,
) -> Result<Option<Vec<String>>> {
    let Some(list) = list else {
        return Ok(None);
    };
    let known = match nodes {
        Some(nodes) => nodes.iter().map(|node| node.name.clone()).collect(),
        None => hostlist::expand(list)?,
    };
    let known = known.iter().map(String::as_str).collect();
    Ok(Some(selection::select(
        Some(list),
        &known,
        context.installation.scheduler,
    )?))
}

/// The review says so if it is not up to date.
fn read_hub(context: &Context, nodes: &[Peer], period: Duration) -> Result<(Review, FromHub)> {
    let now = context.now().wall;
    let archive = Archive::open_read_only(&context.config)?;
    let mut review = archive.review()?.unwrap_or_default();
    review.warn_if_outdated(gpuvet_hub::is_running(&context.config)?, now);
    if let Some(mistake) = context.describe_config_mistake() {
        review.warn_of_hub(format!("has a wrong config: {mistake}"));
    }

    let mut hub = FromHub {
        marked_gpus: archive.marked_gpus()?,
        ..FromHub::default()
    };
    for name in troubled_nodes(&review, nodes) {
        hub.records
            .extend(archive.node(name)?.map(|record| (name.into(), record)));
    }
    let since = now.minus(period);
    if needs_replay(&review, nodes, since, now) {
        // Earlier recoveries count toward the limit on flapping.
        let from = since.minus(context.config.flapping.within);
        let events = archive.events_to_replay(from, &review.retired)?;
        // The page must not vouch for a time that the hub knows nothing of.
        let times = events.iter().map(|entry| entry.event.at);
        let first_known = times.chain(review.known_since).min().unwrap_or(since);
        hub.to_replay = Some((since.max(first_known), events));
    }
    Ok((review, hub))
}

/// `absence` says why there is no archive to read. Only at a site with a hub is that a concern.
fn review_without_hub(context: &Context, nodes: &[Peer], absence: &anyhow::Error) -> Review {
    let mut review = Review {
        at: context.now().wall,
        ..Review::default()
    };
    for node in nodes.iter().filter(|node| node.has_gpus) {
        review.nodes += 1;
        review.gpus += node_state::gpus(&node.state.gres, "").boards();
    }
    if context.config.hub.node.is_some() {
        review.warn_of_hub(format!(
            "is out of reach, so this is only what Slurm knows: {absence:#}"
        ));
    }
    review
}
