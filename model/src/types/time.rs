//! Points in time. The caller reads the clocks.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::id::BootId;

/// The most that munge lets two clocks differ by.
pub const MOST_CLOCK_SKEW: Duration = Duration::from_mins(5);

/// Wall-clock time in milliseconds since 1970. It can jump, so it times only what must outlast a
/// boot or be compared between machines.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct UnixTime(pub u64);

impl UnixTime {
    /// From seconds since 1970, as Slurm gives times.
    pub fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Whole seconds since 1970.
    pub fn as_secs(self) -> u64 {
        self.0 / 1000
    }

    /// Days since 1970, in UTC.
    pub fn day(self) -> u32 {
        (self.as_secs() / 86_400) as u32
    }

    /// The date in UTC, such as `2025-02-18`.
    pub fn date(self) -> String {
        self.to_string()[..10].into()
    }

    /// The date and minute in UTC, such as `2025-02-18 09:30`.
    pub fn minute(self) -> String {
        self.to_string()[..16].replace('T', " ")
    }

    /// The time `span` earlier, but not before 1970.
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis() as u64))
    }

    /// The time that has passed since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// The time `span` later.
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis() as u64))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for UnixTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_9999: u64 = 253_402_300_799;
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(self.as_secs().min(END_OF_9999));
        humantime_serde::re::humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

/// Microseconds on a clock that never jumps. Processes can compare them, but only within one boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Monotonic(pub u64);

impl Monotonic {
    /// The time that has passed since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The time `span` earlier, but not before the clock began.
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros() as u64))
    }

    /// The time `span` later.
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros() as u64))
    }
}

/// An unbroken run of passes that all saw the same thing: the times of its first and last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Streak(Option<(Monotonic, Monotonic)>);

impl Streak {
    /// Two sightings further apart than this say nothing about the time between them.
    const LONGEST_GAP: Duration = Duration::from_mins(10);

    /// Notes whether it is seen at `now`. If it is, returns how long it has lasted.
    pub fn advance(&mut self, seen: bool, now: Monotonic) -> Option<Duration> {
        self.advance_towards(Duration::MAX, seen, now)
    }

    /// The same, but no gap breaks a streak that has already lasted for `limit`. Otherwise a source
    /// that cannot be read for a while would turn a fault that is still there into a warning.
    pub fn advance_towards(
        &mut self,
        limit: Duration,
        seen: bool,
        now: Monotonic,
    ) -> Option<Duration> {
        if !seen {
            self.0 = None;
            return None;
        }

        let began = match self.0 {
            Some((first, last)) if now.since(last) <= Self::LONGEST_GAP => first,
            Some((first, last)) if last.since(first) >= limit => first,
            _ => now,
        };
        self.0 = Some((began, now));
        Some(now.since(began))
    }
}

/// One instant on all of a node's clocks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    /// The boot in which `monotonic` means something.
    pub boot: BootId,
    /// For spans within that boot.
    pub monotonic: Monotonic,
    /// For people, and for spans across boots.
    pub wall: UnixTime,
}

/// A span for people, in the largest unit of which it has at least two: `45 s`, `3 min`, `26 h`.
pub fn describe(span: Duration) -> String {
    match span.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// A span in seconds with a decimal, for a figure that is compared with another: `45 s`, `11.2
/// min`, `26.5 h`, `12.0 days`.
pub fn length(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        ..259_200.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}
