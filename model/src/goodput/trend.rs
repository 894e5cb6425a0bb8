//! What one GPU has been doing for a job lately.

use std::mem;

use serde::{Deserialize, Serialize};

use super::span::Span;
use super::stall::{PROGRESS_SLACK, Quiet};
use super::{Rate, RecentGpu, Usage};

/// Speed is averaged over about this many seconds.
const RECENT_SECONDS: f64 = 30.0;
/// With fewer busy seconds than this, a GPU's speed cannot be told.
const LEAST_BUSY_FOR_SPEED: f64 = 1e-3;
/// Samples that are closer than this many seconds have no time between them that was not seen.
const LEAST_GAP: f64 = 1e-3;

/// One GPU's present state. Times are seconds since the job began.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trend {
    /// The unbroken run of quiet samples that it is in now.
    pub quiet: Option<Span>,
    /// Whether that run has been long enough for a stall, by the setting of the time.
    pub is_stall: bool,
    /// A step within `quiet`, which shortens it once the GPU has stayed quiet after the step.
    step: Option<f64>,
    /// Its usage, in which each sample fades with age.
    recent: Usage,
    pub watts: Option<u32>,
    /// When its utilisation was last read.
    pub seen: f64,
    /// When it last did work, or later by as long as the job has been stopped since.
    pub worked: Option<f64>,
    /// The seconds for which its kernels have done work, in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_s: Option<f64>,
    /// Whether the job was stopped at the last sample.
    pub was_stopped: bool,
    /// Its last samples. [`Meter::recent`](super::Meter::recent) fills in the rest.
    #[serde(skip)]
    pub lately: RecentGpu,
    /// The run of samples that it is in now, if it was seen to be idle or hung in every one. Unlike
    /// `quiet`, this ends at a stop and at any time that was not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<Span>,
}

impl Trend {
    /// Its recent clock, as a share of what that would be without throttling.
    pub fn speed(&self) -> Option<f64> {
        let busy = self.recent.busy();
        if busy > LEAST_BUSY_FOR_SPEED {
            Some(self.recent.unthrottled() / busy)
        } else {
            None
        }
    }

    /// Passes over a sample in which the job was stopped. That neither ends a hang nor is one.
    pub fn skip(&mut self, span: Span) {
        self.was_stopped = true;
        self.unused = None;
        self.seen = span.end;
        self.worked = self.worked.map(|worked| worked + span.length());
    }

    /// Adds one sample, and returns the stall that it ends, if any.
    pub fn add(&mut self, span: Span, rate: &Rate, latest_step: Option<f64>) -> Option<Span> {
        let fading = RECENT_SECONDS / (RECENT_SECONDS + span.length());
        self.recent = self.recent.scaled(fading) + rate.usage.scaled(span.length());
        self.watts = rate.watts();
        self.lately.add(span.end, rate);
        if rate.usage.observed > 0.0 {
            self.seen = span.end;
        }
        if rate.is_work() {
            self.worked = Some(span.end);
            *self.work_s.get_or_insert(0.0) += rate.usage.busy() * span.length();
        }
        self.unused = self.unused_after(span, rate);

        // After a stop, the sample before is not this job's, and so no measure of change.
        let was_stopped = mem::take(&mut self.was_stopped);
        let is_still = rate.quiet == Quiet::Still || (was_stopped && rate.is_quiet());
        if is_still && let Some(quiet) = self.quiet {
            self.extend_quiet(Span::new(quiet.start, span.end), latest_step);
            return None;
        }

        let ended = self.quiet.take().filter(|_| self.is_stall);
        self.is_stall = false;
        self.step = None;
        if rate.is_quiet() {
            self.quiet = Some(span);
        }
        ended
    }

    fn unused_after(&self, span: Span, rate: &Rate) -> Option<Span> {
        if !rate.is_idle() && rate.quiet != Quiet::Still {
            return None;
        }
        // A first sample may stand for time in which the GPU was not yet read.
        let run = self.unused_until(span.start);
        Some(Span::new(run.map_or(span.end, |run| run.start), span.end))
    }

    /// The run in `unused`, if the samples have shown it to last until this time.
    pub fn unused_until(&self, time: f64) -> Option<Span> {
        self.unused.filter(|run| time < run.end + LEAST_GAP)
    }

    /// A job that reports a step was not hung until then. But a step also follows a hang that has
    /// cleared, so it counts only once the GPU has stayed quiet after it.
    fn extend_quiet(&mut self, mut quiet: Span, latest_step: Option<f64>) {
        if let Some(step) = self.step
            && step <= quiet.end - PROGRESS_SLACK
        {
            quiet.start = step;
            self.is_stall = false;
            self.step = None;
        }
        if self.step.is_none() {
            self.step = latest_step.filter(|&step| step > quiet.start);
        }
        self.quiet = Some(quiet);
    }
}
