//! Adds up one node's records for one job, in bounded room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::collective::{Shape, Totals};
use super::hardware::Hardware;
use super::node::{NodeTimings, Placement, ProcessTimings, RecentTimes};
use super::record::Record;

const WINDOW_SECONDS: u64 = 3;
/// A window in which a shape did not run is not counted, so these cover more of a slow job.
const WINDOWS: usize = 20;
/// Fewer cannot show that a rank keeps arriving late.
const FEWEST_WINDOWS: usize = 16;

const MOST_PROCESSES: usize = 64;
const MOST_SERIES: usize = 64;
const MOST_SERIES_SENT: usize = 16;
/// A process that has written nothing for this long, while others have, is of an earlier step.
const PROCESS_ENDS_AFTER: u64 = 30;
/// Likewise for a shape or a communicator that its process no longer uses.
const SERIES_ENDS_AFTER: u64 = 300;

/// All that a node keeps of a job's records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    totals: Vec<Totals>,
    /// By the id that each process has for itself.
    processes: BTreeMap<u32, Process>,
    gpu_seconds: BTreeMap<u32, f64>,
    /// Whether records have gone unread.
    pub has_skipped: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Process {
    /// `None` until it has been looked for among the job's processes.
    placement: Option<Placement>,
    /// The size of its largest communicator, and its rank in that.
    largest: (u32, u32),
    last_written: u64,
    /// Its time in collectives that is in no GPU's sum yet.
    unplaced_seconds: f64,
    series: Vec<Series>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Series {
    communicator: u64,
    rank: u32,
    shape: Shape,
    /// Newest first.
    windows: VecDeque<Window>,
}

/// Its start, its count of records, and their microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Window(u64, u64, u64);

impl Tally {
    /// Enters a record.
    pub fn add(&mut self, record: &Record) {
        let totals = record.totals();
        totals.add_to(&mut self.totals);

        if self.processes.len() >= MOST_PROCESSES && !self.processes.contains_key(&record.pid) {
            let all = self.processes.iter();
            let oldest = all.min_by_key(|(_, process)| process.last_written);
            let oldest = oldest.map(|(&pid, _)| pid);
            self.processes.retain(|&pid, _| Some(pid) != oldest);
        }
        let process = self.processes.entry(record.pid).or_default();
        process.add(record);
        match process.placement.and_then(|placement| placement.gpu) {
            Some(gpu) => *self.gpu_seconds.entry(gpu).or_default() += totals.seconds,
            None => process.unplaced_seconds += totals.seconds,
        }
    }

    /// Whether a process has written records that has not been looked for yet.
    pub fn has_new_process(&self) -> bool {
        let mut all = self.processes.values();
        all.any(|process| process.placement.is_none())
    }

    /// Whether the GPU of a running process is not known.
    pub fn lacks_a_gpu(&self) -> bool {
        let mut running = self.running();
        running.any(|process| process.placement.is_none_or(|known| known.gpu.is_none()))
    }

    /// Has `find` say where each process runs, by the id that it has for itself. One that is not
    /// found, as when it has ended, keeps what was known.
    pub fn place(&mut self, find: impl Fn(u32) -> Option<Placement>) {
        for (&pid, process) in &mut self.processes {
            let placement = find(pid).or(process.placement).unwrap_or_default();
            process.placement = Some(placement);
            if let Some(gpu) = placement.gpu {
                *self.gpu_seconds.entry(gpu).or_default() += process.unplaced_seconds;
                process.unplaced_seconds = 0.0;
            }
        }
    }

    /// Drops the recent times of a job that has stopped running collectives. The sums stay.
    pub fn forget_recent(&mut self) {
        for process in self.processes.values_mut() {
            process.series.clear();
        }
    }

    /// The sums for each shape, those with the most time first.
    pub fn totals(&self) -> Vec<Totals> {
        let mut totals = self.totals.clone();
        Totals::sort_by_time(&mut totals);
        totals
    }

    /// Each GPU's number, and the seconds that its processes have spent in collectives.
    pub fn gpu_seconds(&self) -> Vec<(u32, f64)> {
        self.gpu_seconds.clone().into_iter().collect()
    }

    /// What the node sends to whoever compares it with the job's others.
    pub fn to_send(&self, hardware: Hardware) -> NodeTimings {
        NodeTimings {
            totals: self.totals(),
            processes: self.running().map(Process::to_send).collect(),
            hardware,
            has_skipped: self.has_skipped,
        }
    }

    fn running(&self) -> impl Iterator<Item = &Process> {
        let written = self.processes.values().map(|process| process.last_written);
        let newest = written.max().unwrap_or_default();
        let all = self.processes.values();
        all.filter(move |process| newest - process.last_written < PROCESS_ENDS_AFTER)
    }
}

impl Process {
    fn add(&mut self, record: &Record) {
        self.last_written = record.written;
        if record.ranks > self.largest.0 {
            self.largest = (record.ranks, record.rank);
        }
        if !record.shape.collective.waits_for_all() {
            return;
        }

        if let Some(series) = self.series.iter_mut().find(|series| series.is_of(record)) {
            return series.add(record);
        }
        if self.series.len() >= MOST_SERIES {
            self.series.sort_by_key(|series| Reverse(series.newest()));
            self.series.pop();
        }
        self.series.push(Series::new(record));
    }

    fn to_send(&self) -> ProcessTimings {
        let is_in_use = |series: &&Series| self.last_written < series.newest() + SERIES_ENDS_AFTER;
        let mut series: Vec<&Series> = self.series.iter().filter(is_in_use).collect();
        series.retain(|series| series.windows.len() >= FEWEST_WINDOWS);
        // Not by their times, since all ranks of a communicator must pick the same.
        series.sort_by_key(|series| (Reverse(series.shape.size_bytes), series.shape));
        series.truncate(MOST_SERIES_SENT);

        let mut placement = self.placement.unwrap_or_default();
        placement.rank = placement.rank.or(Some(self.largest.1));
        ProcessTimings {
            placement,
            recent: series.into_iter().map(Series::to_send).collect(),
        }
    }
}

impl Series {
    fn new(record: &Record) -> Self {
        let mut series = Self {
            communicator: record.communicator,
            rank: record.rank,
            shape: record.shape,
            windows: VecDeque::new(),
        };
        series.add(record);
        series
    }

    fn is_of(&self, record: &Record) -> bool {
        (self.communicator, self.rank, self.shape)
            == (record.communicator, record.rank, record.shape)
    }

    fn newest(&self) -> u64 {
        self.windows.front().map_or(0, |window| window.0)
    }

    fn add(&mut self, record: &Record) {
        let start = record.written - record.written % WINDOW_SECONDS;
        match self.windows.front_mut() {
            Some(Window(newest, count, microseconds)) if *newest == start => {
                *count += 1;
                *microseconds = microseconds.saturating_add(record.microseconds);
            }
            _ => {
                self.windows
                    .push_front(Window(start, 1, record.microseconds));
                self.windows.truncate(WINDOWS);
            }
        }
    }

    fn to_send(&self) -> RecentTimes {
        // The newest window is still filling, so the rate is of those before it.
        let oldest = self.windows.back().map_or(0, |window| window.0);
        let seconds = self.newest().abs_diff(oldest).max(WINDOW_SECONDS);
        let count: u64 = self.windows.iter().skip(1).map(|window| window.1).sum();
        let mean = |&Window(_, count, microseconds): &Window| (microseconds / count.max(1)) as u32;
        RecentTimes {
            communicator: self.communicator,
            shape: self.shape,
            per_second: count as f32 / seconds as f32,
            microseconds: self.windows.iter().map(mean).collect(),
        }
    }
}
