//! The options that the capacity commands share: which period, and how to read a file.

use std::time::Duration;

use anyhow::{Result, ensure};
use gpuvet_capacity::calendar::{Calendar, DAY, Period, UnixSecs};
use gpuvet_capacity::input::{DateOrder, Dialect, KnownTimes, SharedNodes, parse_time};
use gpuvet_capacity::planning::outages::Span;
use gpuvet_engine::Context;
use gpuvet_model::config::CommentField;
use gpuvet_model::types::time::length;

/// The longest duration that an option takes.
const LONGEST_DURATION_S: u64 = 366 * DAY as u64;
const EXPECTED_DURATION: &str = "expected a duration with its unit, such as 30m or 4h";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Input")]
pub struct Arguments {
    /// A local date such as 2026-03-01, or a time ago such as 30days
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    since: Option<When>,
    /// The end, written like --since; a date means the start of that day
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    until: Option<When>,
    /// The columns of a file that has no header
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Vec<String>,
    /// What separates the cells, where the file does not show that
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    delimiter: Option<String>,
    /// What 01/02/2026 means, where the file does not settle that
    #[arg(long)]
    dates: Option<Dates>,
    /// Count rows that cannot be read, and go on
    #[arg(long)]
    skip_bad_rows: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dates {
    DayFirst,
    MonthFirst,
}

/// A moment, as `--since` and `--until` give it.
#[derive(Clone, Copy)]
pub enum When {
    At(UnixSecs),
    Ago(Duration),
}

impl When {
    /// Reads a local date, or a time ago.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(time) = parse_time(text, &Calendar::system()) {
            return Ok(Self::At(time));
        }
        if let Ok(duration) = humantime::parse_duration(text) {
            return Ok(Self::Ago(duration));
        }
        Err("expected a date such as 2026-03-01 or 2026-03-01T08:00, or a time ago such as 30days")
    }

    /// The moment that it means at `now`.
    pub fn instant(self, now: UnixSecs) -> UnixSecs {
        match self {
            Self::At(time) => time,
            Self::Ago(duration) => now.saturating_sub(saturate(duration.as_secs())),
        }
    }
}

/// What the shared options mean at the moment of one command.
pub struct Source {
    /// When the command began.
    pub now: UnixSecs,
    /// `--since`, if it was given.
    pub since: Option<UnixSecs>,
    /// `--until`, if it was given.
    pub until: Option<UnixSecs>,
    /// How to read the command's main file. It has this machine's calendar.
    pub dialect: Dialect,
}

impl Source {
    /// Reads the clock and the time zone, and applies them to the options.
    pub fn new(context: &Context, arguments: &Arguments) -> Self {
        let now = saturate(context.now().wall.as_secs());
        // A header that was copied from sacct's output has `|` between its names.
        let columns = arguments.columns.iter().flat_map(|names| names.split('|'));
        let date_order = arguments.dates.map(|dates| match dates {
            Dates::DayFirst => DateOrder::DayFirst,
            Dates::MonthFirst => DateOrder::MonthFirst,
        });
        let since = arguments.since.map(|when| when.instant(now));
        let until = arguments.until.map(|when| when.instant(now));
        Self {
            now,
            since,
            until,
            dialect: Dialect {
                shared_nodes: SharedNodes::new(),
                columns: columns.map(String::from).collect(),
                delimiter: arguments.delimiter.clone(),
                date_order,
                skip_bad_rows: arguments.skip_bad_rows,
                calendar: Calendar::system(),
                known_times: Some(KnownTimes { now, since, until }),
                reads_users_comment: context.config.goodput.field == CommentField::Comment,
            },
        }
    }

    /// The calendar of this machine's time zone.
    pub fn calendar(&self) -> &Calendar {
        &self.dialect.calendar
    }

    /// Whether the user gave a start or an end.
    pub fn is_bounded(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// The period that the user gave, with the start or the end of `default` for one left out.
    pub fn bounds_or(&self, default: &Period) -> Period {
        self.since.unwrap_or(default.start)..self.until.unwrap_or(default.end)
    }

    /// Like [`Self::bounds_or`], but an empty period is an error.
    pub fn period_or(&self, default: &Period) -> Result<Period> {
        self.unless_empty(self.bounds_or(default))
    }

    /// The period to ask Slurm about. It ends now at the latest, and without `--since` it is
    /// `usual_s` seconds long.
    pub fn recent(&self, usual_s: u32) -> Result<Period> {
        let after_now = self.now.saturating_add(1);
        let end = self.until.unwrap_or(after_now).min(after_now);
        let start = self.since.unwrap_or(end.saturating_sub(usual_s));
        self.unless_empty(start..end)
    }

    fn unless_empty(&self, period: Period) -> Result<Period> {
        ensure!(
            !period.is_empty(),
            "the period is empty: it would run from {}",
            self.calendar().format_period(&period)
        );
        Ok(period)
    }
}

/// Seconds in the type that the calendar takes.
pub fn saturate(seconds: u64) -> u32 {
    seconds.try_into().unwrap_or(u32::MAX)
}

/// A note if more than a day of the period lies outside the `input`. Such time may have been
/// quiet, or may only be missing from the file.
pub fn note_on_time_beyond(period: &Span, input: &Span) -> Option<String> {
    let before_s = (input.start - period.start).max(0.0);
    let after_s = (period.end - input.end).max(0.0);
    if before_s + after_s <= f64::from(DAY) {
        return None;
    }
    Some(format!(
        "{} of the period lie before or after all of the input, and count as quiet",
        length(before_s + after_s)
    ))
}

/// Fails if `--nodes` gave fewer nodes than have had an outage.
pub fn ensure_enough_nodes(nodes: Option<usize>, with_outages: usize) -> Result<()> {
    ensure!(
        nodes.is_none_or(|nodes| nodes >= with_outages),
        "--nodes is too low: {with_outages} nodes have outages"
    );
    Ok(())
}

/// Parses a number above 0 and up to `MOST`.
pub fn parse_positive<const MOST: u32>(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(number) if number > 0.0 && number <= f64::from(MOST) => Ok(number),
        _ => Err(format!(
            "expected a number above 0 and up to {MOST}, such as 2.5"
        )),
    }
}

/// Parses a duration whose limits the command has to check.
pub fn parse_any_duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| EXPECTED_DURATION)
}

/// Parses a duration of at least a second and at most a year.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(duration) if (1..=LONGEST_DURATION_S).contains(&duration.as_secs()) => Ok(duration),
        _ => Err(EXPECTED_DURATION),
    }
}
