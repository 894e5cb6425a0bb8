//! What holds each of a job's GPUs back, by its own readings and against the others'.
//!
//! In synchronous training, a GPU that waits for another spins in a collective and shows as fully
//! busy. So the GPU that is *least* busy is the one whose rank is late, and a GPU that the machine
//! slows down is as busy as any, at a lower clock.

use std::collections::BTreeMap;
use std::fmt;

use super::period::{PERIODS, Period};
use super::{GpuView, JobProcess, JobView, NodeView};
use crate::goodput::Slowdown;

/// A GPU that is less busy than this percentage is idle.
const LEAST_BUSY: u8 = 5;
/// Lowered clocks cost next to nothing on a GPU that is less busy than this.
const LEAST_BUSY_FOR_THROTTLING: u8 = 20;
/// Throttling counts once it takes this percentage of a GPU's speed.
const LEAST_SLOWED: u8 = 10;
/// It must last for this many periods to be more than a passing peak.
const PERIODS_OF_THROTTLING: usize = 2;
/// Healthy GPUs of one model that are below their power limit hold at least this share of the usual
/// clock.
const LOW_CLOCK: f64 = 0.85;
/// A GPU has less work than the others if it is at most this share as busy.
const LESS_BUSY: f64 = 0.7;
/// Unless the usual GPU is this busy, all of them wait for something else.
const LEAST_USUAL_BUSY: u32 = 50;

/// What holds one GPU back now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Condition<'a> {
    /// An open fault, with its cause.
    Fault(&'a str),
    /// A signal has stopped its process.
    Stopped,
    /// It has not been read lately.
    Unknown,
    /// It runs at this percentage of its speed.
    Throttled(Slowdown, u8),
    /// It runs at this percentage of the others' clock, for no reason that the driver gives.
    LowClock(u8),
    /// It has waited for as long as a stall takes.
    Hung,
    /// Its kernel only waits, as for another rank.
    Waiting,
    /// The job has never used it.
    Unused,
    /// It is much less busy than the others, which are this busy.
    LessWork(u8),
    /// It has worked, and does not now.
    Idle,
    /// Nothing holds it back.
    Working,
}

impl Condition<'_> {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fault(_) => "fault",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
            Self::Throttled(slowdown, _) => slowdown.name(),
            Self::LowClock(_) => "clock",
            Self::Hung => "hung",
            Self::Waiting => "waiting",
            Self::Unused => "unused",
            Self::LessWork(_) => "less_work",
            Self::Idle => "idle",
            Self::Working => "working",
        }
    }
}

/// As a cell of a table.
impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fault(cause) => write!(f, "a fault ({cause})"),
            Self::Stopped => f.write_str("a stop signal"),
            Self::Unknown => f.write_str("unknown"),
            Self::Throttled(slowdown, speed) => write!(f, "{}, {speed}% speed", words(slowdown)),
            Self::LowClock(speed) => write!(f, "a low clock, {speed}% speed"),
            Self::Hung => f.write_str("a hang"),
            Self::Waiting => f.write_str("a wait for others"),
            Self::Unused => f.write_str("no work (never used)"),
            Self::LessWork(_) => f.write_str("its own work or input"),
            Self::Idle => f.write_str("no work"),
            Self::Working => f.write_str("-"),
        }
    }
}

/// A slowdown's cause, in an owner's words.
pub(super) fn words(slowdown: Slowdown) -> &'static str {
    match slowdown {
        Slowdown::Thermal => "heat",
        Slowdown::PowerBrake => "the power brake",
        Slowdown::PowerCap => "a lowered power limit",
    }
}

/// One of a job's GPUs, with what holds it back.
#[derive(Debug, Clone, Copy)]
pub struct JudgedGpu<'a> {
    /// Its node.
    pub node: &'a NodeView,
    /// Its readings.
    pub view: &'a GpuView,
    /// The job's process that works on it.
    pub process: Option<&'a JobProcess>,
    /// What holds it back now.
    pub condition: Condition<'a>,
    /// Whether a throttling, a low clock or a lack of work has lasted for too long to be chance.
    pub is_lasting: bool,
}

impl JudgedGpu<'_> {
    /// The percentage of the last few seconds in which a kernel ran.
    pub fn busy(&self) -> Option<u8> {
        Some(self.view.now()?.busy)
    }

    /// The rank of its process.
    pub fn rank(&self) -> Option<u32> {
        self.process?.rank
    }

    /// Whether the job uses it, or at least has a process on it.
    pub(super) fn takes_part(&self) -> bool {
        is_used(self.view) || self.process.is_some()
    }

    /// Whether it takes part in the job, and runs nothing now.
    pub(super) fn is_absent(&self) -> bool {
        self.takes_part() && self.busy().is_some_and(|busy| busy < LEAST_BUSY)
    }
}

/// What the job's GPUs did in one period, as a rule.
#[derive(Default)]
struct Usual {
    busy: u32,
    /// Half of the GPUs or more only waited, as at a barrier.
    is_waiting: bool,
    mhz_by_model: BTreeMap<u16, u32>,
}

impl Usual {
    fn of(used: &[&GpuView], place: usize) -> Self {
        let mut busy = Vec::new();
        let mut waiting = 0;
        let mut clocks: BTreeMap<u16, Vec<u32>> = BTreeMap::new();
        for gpu in used {
            let Some(period) = gpu.periods[place] else {
                continue;
            };
            busy.push(period.busy.into());
            waiting += usize::from(period.is_waiting);
            clocks.entry(gpu.model).or_default().extend(period.mhz);
        }
        let usual_clock = |(model, clocks)| Some((model, upper_median(clocks)?));
        Self {
            is_waiting: waiting * 2 >= busy.len(),
            busy: upper_median(busy).unwrap_or(0),
            mhz_by_model: clocks.into_iter().filter_map(usual_clock).collect(),
        }
    }

    fn has_more_work_than(&self, period: Period) -> bool {
        let is_working = self.busy >= LEAST_USUAL_BUSY && !self.is_waiting;
        is_working && f64::from(period.busy) <= f64::from(self.busy) * LESS_BUSY
    }

    /// The period's clock as a percentage of the usual one, if it is low. The rank with the most
    /// work reaches its power limit while the others wait at full clock, so that does not count.
    fn low_clock(&self, model: u16, period: Period) -> Option<u8> {
        let share = f64::from(period.mhz?) / f64::from(*self.mhz_by_model.get(&model)?);
        (share <= LOW_CLOCK && !period.may_be_capped).then(|| (share * 100.0).round() as u8)
    }
}

/// Of two in the middle, the faster GPU is the one to compare with.
pub(super) fn upper_median(mut values: Vec<u32>) -> Option<u32> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

fn is_used(gpu: &GpuView) -> bool {
    let mut periods = gpu.periods.iter().flatten();
    gpu.has_worked || periods.any(|period| period.busy >= LEAST_BUSY)
}

fn throttling(period: Period) -> Option<Slowdown> {
    let counts = period.slowed >= LEAST_SLOWED && period.busy >= LEAST_BUSY_FOR_THROTTLING;
    period.slowdown.filter(|_| counts)
}

/// Each of the job's GPUs, node by node.
pub(super) fn judge_each(job: &JobView) -> Vec<JudgedGpu<'_>> {
    let all = job.nodes.iter().flat_map(|node| &node.gpus);
    let used: Vec<&GpuView> = all.filter(|gpu| is_used(gpu)).collect();
    let usual: [Usual; PERIODS] = std::array::from_fn(|place| Usual::of(&used, place));

    let mut judged = Vec::new();
    for node in &job.nodes {
        for view in &node.gpus {
            let process = view.gpu.and_then(|gpu| node.process_on(gpu));
            let condition = condition(node, view, process, &usual[0]);
            judged.push(JudgedGpu {
                node,
                view,
                process,
                condition,
                is_lasting: is_lasting(condition, view, &usual),
            });
        }
    }
    judged
}

fn condition<'a>(
    node: &'a NodeView,
    gpu: &GpuView,
    process: Option<&JobProcess>,
    usual: &Usual,
) -> Condition<'a> {
    if let Some(fault) = &node.fault
        && (fault.gpu.is_none() || fault.gpu == gpu.gpu)
    {
        return Condition::Fault(&fault.cause);
    }
    if gpu.is_stopped || process.is_some_and(|process| process.is_stopped) {
        return Condition::Stopped;
    }
    let Some(now) = gpu.now() else {
        return Condition::Unknown;
    };

    if gpu.is_stalled {
        Condition::Hung
    } else if now.is_waiting {
        Condition::Waiting
    } else if !is_used(gpu) {
        Condition::Unused
    } else if let Some(slowdown) = throttling(now) {
        Condition::Throttled(slowdown, 100_u8.saturating_sub(now.slowed))
    } else if usual.has_more_work_than(now) {
        // A GPU that often idles may lower its clock for that.
        Condition::LessWork(usual.busy as u8)
    } else if let Some(speed) = usual.low_clock(gpu.model, now) {
        Condition::LowClock(speed)
    } else if now.busy < LEAST_BUSY {
        Condition::Idle
    } else {
        Condition::Working
    }
}

fn is_lasting(condition: Condition, gpu: &GpuView, usual: &[Usual; PERIODS]) -> bool {
    let holds_for = |count, test: &dyn Fn(Period, &Usual) -> bool| {
        let mut periods = gpu.periods.iter().zip(usual).take(count);
        periods.all(|(period, usual)| period.is_some_and(|period| test(period, usual)))
    };
    match condition {
        Condition::Throttled(..) => holds_for(PERIODS_OF_THROTTLING, &|period, _| {
            throttling(period).is_some()
        }),
        Condition::LowClock(_) => holds_for(PERIODS, &|period, usual| {
            usual.low_clock(gpu.model, period).is_some()
        }),
        Condition::LessWork(_) => {
            holds_for(PERIODS, &|period, usual| usual.has_more_work_than(period))
        }
        _ => false,
    }
}
