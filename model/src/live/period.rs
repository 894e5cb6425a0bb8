//! A GPU's last seconds, as a few means. One sample says little, since training goes in steps.

use serde::{Deserialize, Serialize};

use crate::goodput::{Slowdown, Tick};

/// How many periods the window has.
pub(super) const PERIODS: usize = 4;
const PERIOD_S: u32 = 6;
/// How many seconds a live view looks back. Only a GPU that lags for so long is a suspect.
pub const WINDOW_S: u32 = PERIODS as u32 * PERIOD_S;
/// A period needs this many samples. The newest needs only one, so that a new job has figures.
const LEAST_TICKS: usize = 2;
/// A GPU that is less busy may have lowered its clock for want of work.
const LEAST_BUSY_FOR_CLOCK: u8 = 50;

/// Newest first. `None` for a period in which the GPU was not read.
pub(super) type Periods = [Option<Period>; PERIODS];

/// What one GPU did for a few seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    /// The percentage of the time in which a kernel ran.
    pub busy: u8,
    /// The percentage of its speed that throttling took.
    pub slowed: u8,
    /// The latest cause of that.
    pub slowdown: Option<Slowdown>,
    /// Its clock while it was busy.
    pub mhz: Option<u32>,
    /// Its power limit may explain that clock.
    pub may_be_capped: bool,
    /// For most of the time its kernel did nothing but wait.
    pub is_waiting: bool,
}

/// The periods that end `now`, in seconds since the job began.
pub(super) fn periods(ticks: &[Tick], now: f64) -> Periods {
    std::array::from_fn(|place| {
        let is_in_it = |tick: &&Tick| ((now - tick.at) / f64::from(PERIOD_S)) as usize == place;
        let ticks: Vec<&Tick> = ticks.iter().filter(is_in_it).collect();
        let least = if place == 0 { 1 } else { LEAST_TICKS };
        (ticks.len() >= least).then(|| Period::of(&ticks))
    })
}

impl Period {
    fn of(ticks: &[&Tick]) -> Self {
        let busy = mean(ticks.iter().map(|tick| tick.busy.into())).unwrap_or(0.0);
        let throttled = mean(ticks.iter().map(|tick| tick.throttled.into())).unwrap_or(0.0);
        let under_load = ticks.iter().filter(|it| it.busy >= LEAST_BUSY_FOR_CLOCK);
        let mhz = mean(under_load.filter_map(|tick| tick.mhz));
        let quiet = ticks.iter().filter(|tick| tick.is_quiet).count();
        Self {
            busy: busy.round() as u8,
            slowed: (throttled / busy.max(1.0) * 100.0).round() as u8,
            slowdown: ticks.iter().rev().find_map(|tick| tick.slowdown),
            mhz: mhz.map(|mhz| mhz.round() as u32),
            may_be_capped: ticks.iter().any(|tick| tick.may_be_capped),
            is_waiting: quiet * 2 >= ticks.len(),
        }
    }
}

/// `None` if there are no values.
pub(super) fn mean(values: impl Iterator<Item = u32>) -> Option<f64> {
    let add = |(sum, count), value| (sum + f64::from(value), count + 1.0);
    let (sum, count) = values.fold((0.0, 0.0), add);
    (count > 0.0).then(|| sum / count)
}
