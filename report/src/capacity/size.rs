//! The page of `gpuvet size`.

use gpuvet_capacity::planning::forecast::{Forecast, WEEKS_NEEDED};
use gpuvet_capacity::planning::options::SizingOptions;
use gpuvet_capacity::planning::replay::Replay;
use gpuvet_capacity::planning::sizing::Sizing;
use gpuvet_model::types::amount;

use super::format::{UNKNOWN, counted, notes_section, or_unknown, percent, seconds};
use super::pool_setup::Setup;
use crate::page::{Block, Page, Section};

/// The replay has a column for so many of the most urgent kinds.
const MOST_KINDS: usize = 5;

/// Says how large the pool must be and why, and how to set it up. `period` is in words.
pub fn page(
    sizing: &Sizing,
    options: &SizingOptions,
    period: &str,
    setup: &Setup,
    notes: &[String],
) -> Page {
    let title = format!(
        "The pool needs {}, going by {} in {}, {period}.",
        counted(sizing.gpus, "GPU"),
        counted(sizing.runs as f64, "run"),
        counted(sizing.days, "day")
    );
    let present_gpus = options.present_gpus.unwrap_or(sizing.gpus);
    let triggers_title = format!("Growth triggers, for {}", counted(present_gpus, "GPU"));

    let mut sections = vec![
        Section::new("Runs", [durations(sizing), kinds(sizing)]),
        Section::new("Arithmetic", [arithmetic(sizing, options)]),
        Section::new(
            "The same arrivals on each size, in priority order",
            replays(sizing),
        ),
        Section::new(&triggers_title, [triggers(sizing)]),
        Section::new("Forecast", [forecast(sizing.forecast.as_ref())]),
    ];
    sections.extend(setup.sections(sizing.gpus));
    sections.extend(notes_section(notes));
    Page { title, sections }
}

fn durations(sizing: &Sizing) -> Block {
    let rows = sizing.durations.iter().map(|of_type| {
        [
            of_type.gpu_type.to_string(),
            of_type.runs.to_string(),
            seconds(of_type.duration.median_s),
            seconds(of_type.duration.p90_s),
        ]
    });
    Block::table(["GPU TYPE", "ENDED", "MEDIAN", "P90"], rows)
}

fn kinds(sizing: &Sizing) -> Block {
    let header = ["KIND", "RUNS A DAY", "OF THEM RERUNS", "GPU-H A DAY"];
    let rows = sizing.kinds.iter().map(|kind| {
        [
            kind.name.to_string(),
            amount(kind.runs_per_day),
            or_unknown(kind.reruns_per_day.map(amount)),
            amount(kind.gpu_h_per_day),
        ]
    });
    Block::table(header, rows)
}

fn arithmetic(sizing: &Sizing, options: &SizingOptions) -> Block {
    let demand = format!(
        "{} GPU-h a day / {} usable hours = {}, rounded up",
        amount(sizing.demand_gpu_h_per_day),
        options.usable_h,
        counted(sizing.gpus_for_demand, "GPU")
    );
    let burst = format!(
        "{} GPU-h arriving from {} / {} h = {}; a usual day's is {} GPU-h",
        amount(sizing.burst_gpu_h),
        sizing.burst_began,
        options.window_h(),
        counted(sizing.gpus_for_burst, "GPU"),
        amount(sizing.usual_burst_gpu_h)
    );
    let pool = format!(
        "the most of {}, {} and the widest job's {}, + {} spare = {}",
        sizing.gpus_for_demand,
        sizing.gpus_for_burst,
        sizing.widest_job,
        sizing.spare,
        counted(sizing.gpus, "GPU")
    );
    Block::Facts(vec![
        ("demand".into(), demand),
        ("burst".into(), burst),
        ("pool".into(), pool),
        ("cost".into(), cost(sizing, options.rate)),
    ])
}

fn cost(sizing: &Sizing, rate: Option<f64>) -> String {
    let (Some(pool_gpu_h), Some(used_gpu_h)) = (
        sizing.pool_gpu_h_per_completed_run,
        sizing.used_gpu_h_per_completed_run,
    ) else {
        return "no run is known to have completed".into();
    };
    let price = match (sizing.cost_per_completed_run, rate) {
        (Some(cost), Some(rate)) => format!(", or {cost:.2} at {rate} each"),
        _ => String::new(),
    };
    format!(
        "{} x {} x 24 h / {} completed = {} GPU-h a run{price}; of that {} were used",
        counted(sizing.gpus, "GPU"),
        counted(sizing.days, "day"),
        sizing.completed,
        amount(pool_gpu_h),
        amount(used_gpu_h)
    )
}

fn replays(sizing: &Sizing) -> Vec<Block> {
    // The waits of an only kind are those of all jobs.
    let kinds_shown = match sizing.kinds.len() {
        1 => 0,
        count => count.min(MOST_KINDS),
    };
    let titles = [
        "GPUS",
        "RUNS AT ONCE",
        "UTILISATION",
        "MEDIAN WAIT",
        "P90",
        "LONGEST",
    ];
    let mut header = Vec::from(titles.map(String::from));
    for kind in &sizing.kinds[..kinds_shown] {
        header.push(format!("P90 {}", kind.name));
    }
    let rows = sizing
        .replay
        .iter()
        .map(|replay| replay_row(replay, kinds_shown))
        .collect();
    let mut blocks = vec![Block::Table { header, rows }];

    let gpus = sizing.gpus;
    let widest = sizing.widest_job;
    if !gpus.is_multiple_of(widest) {
        let at_once = gpus / widest;
        blocks.push(Block::Text(format!(
            "{gpus} GPUs run only {at_once} of the {widest}-GPU jobs at a time; one more takes {}.",
            (at_once + 1) * widest
        )));
    }
    blocks
}

fn replay_row(replay: &Replay, kinds_shown: usize) -> Vec<String> {
    let mut row = vec![
        replay.gpus.to_string(),
        replay.most_at_once.to_string(),
        percent(replay.utilisation_percent),
    ];
    if let Some(wait) = replay.wait {
        row.extend([wait.median_s, wait.p90_s, wait.longest_s].map(seconds));
    }
    for wait in &replay.wait_by_kind[..kinds_shown] {
        row.push(wait.map(|wait| seconds(wait.p90_s)).unwrap_or_default());
    }
    row
}

fn triggers(sizing: &Sizing) -> Block {
    let rows = sizing.triggers.iter().map(|trigger| {
        let state = match trigger.fired {
            Some(true) => "FIRED",
            Some(false) => "not fired",
            None => UNKNOWN,
        };
        let name = trigger.name.replace('_', " ");
        [name, state.into(), trigger.why.clone()]
    });
    Block::table(["TRIGGER", "STATE", "WHY"], rows)
}

fn forecast(forecast: Option<&Forecast>) -> Block {
    let Some(forecast) = forecast else {
        return Block::Text(format!("It takes {WEEKS_NEEDED} whole weeks of history."));
    };

    let demands = forecast.next_gpu_h_per_day.iter().copied();
    let demands: Vec<String> = demands.map(amount).collect();
    let last_gpus = forecast.next_gpus_for_demand.last().copied().unwrap_or(0);
    let outlook = format!(
        "The next weeks, in GPU-h a day: {}. That demand alone takes {} by then.",
        demands.join(", "),
        counted(last_gpus, "GPU")
    );

    let error = forecast.error_percent;
    let naive_error = forecast.same_as_last_week_error_percent;
    let advice = if error > naive_error {
        ", so trust last week more"
    } else {
        ""
    };
    let accuracy = format!(
        "On {} that it had not seen it was {error:.1}% off; \
         \"same as last week\" was {naive_error:.1}% off{advice}.",
        counted(forecast.weeks_tested as f64, "past week")
    );
    Block::Lines(vec![outlook, accuracy])
}
