//! `gpuvet spares`: how many spare nodes would have covered the outages.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use gpuvet_capacity::calendar::DAY;
use gpuvet_capacity::input::Input;
use gpuvet_capacity::input::outages::{self, Listing};
use gpuvet_capacity::planning::outages::{Maintenance, Outages, Span, to_span};
use gpuvet_capacity::planning::spares::{self, Spares};
use gpuvet_engine::Context;
use gpuvet_report::capacity::spares::page;
use serde::Serialize;

use crate::live_export;
use crate::output::Output;
use crate::source::{self, Source};

/// How far back Slurm is asked by default.
const USUAL_PERIOD_S: u32 = 365 * DAY;

#[derive(clap::Args)]
pub struct Arguments {
    /// CSV of node,start,end, or - for standard input, in place of Slurm's node events of the last
    /// year
    #[arg(long, value_name = "FILE")]
    outages: Option<PathBuf>,
    /// For what share of the time the spares must be enough: 99% or 0.99
    #[arg(long, default_value = "99%", value_parser = parse_share)]
    cover: f64,
    /// How many nodes the cluster has, for the comparison with independent failures
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    #[command(flatten)]
    source: source::Arguments,
}

impl Arguments {
    /// Whether it asks Slurm, for lack of a file.
    pub fn asks_slurm(&self) -> bool {
        self.outages.is_none()
    }
}

/// Parses a share from 0 to 1. A number above 1 is a percentage even without its sign.
fn parse_share(text: &str) -> Result<f64, &'static str> {
    const EXPECTED: &str = "expected a share such as 99%, 99.9 or 0.99";
    let number: f64 = text.trim_end_matches('%').parse().map_err(|_| EXPECTED)?;
    let is_percentage = text.ends_with('%') || number > 1.0;
    let share = if is_percentage {
        number / 100.0
    } else {
        number
    };
    if share > 0.0 && share <= 1.0 {
        Ok(share)
    } else {
        Err(EXPECTED)
    }
}

#[derive(Serialize)]
struct SparesOutput {
    #[serde(flatten)]
    spares: Spares,
    notes: Vec<String>,
}

/// The outages that the spares must cover.
struct Observed {
    outages: Outages,
    period: Span,
    /// How many GPU nodes the cluster has, if Slurm was asked.
    nodes: Option<usize>,
    notes: Vec<String>,
}

/// Counts the spares for the outages in a file, or in Slurm's database.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let source = Source::new(context, &arguments.source);
    let observed = match &arguments.outages {
        Some(file) => from_file(file, &source)?,
        None => from_slurm(context, &source)
            .context("without Slurm, give a CSV of node,start,end with --outages FILE")?,
    };
    ensure!(
        !observed.period.is_empty(),
        "the outages cover no time: the period ends where it begins, or before"
    );

    let given_nodes = arguments.nodes.map(|count| count as usize);
    let known_nodes = given_nodes.or(observed.nodes);
    let with_outages = observed.outages.node_count();
    source::ensure_enough_nodes(known_nodes, with_outages)?;
    let nodes = known_nodes.unwrap_or(with_outages);

    let mut notes = observed.notes;
    let open = observed.outages.open_count();
    if open > 0 {
        notes.push(format!(
            "outages that have not ended, counted to the end of the period: {open}"
        ));
    }

    let spares = spares::needed(&observed.outages, &observed.period, nodes, arguments.cover);
    let text = page(&spares, known_nodes.is_some(), &notes).text();
    Output::new(text, &SparesOutput { spares, notes }, 0)
}

fn from_file(file: &Path, source: &Source) -> Result<Observed> {
    let input = Input::open(file)?;
    let table = outages::read(&input, &source.dialect, Listing::OutagesInAnyUnit)?;
    let extent = table
        .outages
        .extent()
        .with_context(|| format!("{} has no outages", file.display()))?;
    ensure!(
        !(table.has_plain_numbers && source.is_bounded()),
        "its times are plain numbers, so --since and --until cannot apply"
    );

    let start = source.since.map_or(extent.start, f64::from);
    let end = source.until.map_or(extent.end, f64::from);
    let period = start..end;
    let mut notes = table.notes;
    notes.extend(source::note_on_time_beyond(&period, &extent));
    Ok(Observed {
        outages: table.outages,
        period,
        nodes: None,
        notes,
    })
}

/// The GPU nodes' outages without maintenance, in which spares would not help.
fn from_slurm(context: &Context, source: &Source) -> Result<Observed> {
    let asked = source.recent(USUAL_PERIOD_S)?;
    let gpu_nodes = live_export::gpu_nodes(context)?;
    let mut events = live_export::outages(context, source, &asked, Listing::Outages)?;
    let reservations = live_export::outages(context, source, &asked, Listing::Maintenance)?;

    // slurmdbd may have purged older events, and that time must not pass for a quiet one.
    let mut period = to_span(&asked);
    if source.since.is_none()
        && let Some(extent) = events.outages.extent()
    {
        period.start = period.start.max(extent.start);
    }

    events
        .outages
        .retain_nodes(|node| gpu_nodes.contains_key(node));
    let maintenance = Maintenance::new(reservations.outages);
    Ok(Observed {
        outages: events.outages.without(&maintenance)?,
        period,
        nodes: Some(gpu_nodes.len()),
        notes: events.notes,
    })
}
