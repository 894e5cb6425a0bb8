//! Judges a saved log with the node's own parser and rules, in bounded memory.

mod json;
mod order;
mod recognise;
mod spelling;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashSet;

use aho_corasick::packed::Searcher;
use serde::{Deserializer, Serialize};

use self::order::{LogTime, SORTED_BYTES, Sorter};
use super::ledger::Fault;
use super::node_health::{NodeHealth, Observation};
use crate::checks::kernel_log::{Batch, LogEvent, Parser};
use crate::checks::{Check, Finding};
use crate::config::Config;
use crate::readings::host::Host;
use crate::types::id::PciAddress;
use crate::types::severity::Severity;
use crate::types::time::Moment;

pub use json::begins_a_document;

/// A log that was truncated while open has a long run of NULs before a line.
pub const LINE_ENDS: [u8; 3] = *b"\n\r\0";
const MOST_EVENTS: usize = 10_000;
/// Each of the parser's markers has one of these. They are single words, since a colour code or a
/// no-break space may stand between two. The search is fastest for few, of four bytes or more.
const KEYWORDS: [&str; 15] = [
    "NVRM",
    "nvidia",
    "EDAC",
    "mce:",
    "[Hardware",
    "mlx5_",
    "nvme",
    "MCE:",
    "Memory",
    "Injecting",
    "DPC:",
    "DPC ",
    "aer_",
    "AER:",
    "PCIe",
];

/// Why the findings of a scan may not be all.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    /// Nothing in it looked like a line of a log.
    #[error("it is no log: nothing in it is a line of dmesg, journalctl, syslog or Loki")]
    NoLog,
    /// A recovery may have been taken for the end of a later fault.
    #[error(
        "its lines are out of order, and the drivers' are past the limit of {} MiB for sorting: \
         export it oldest first",
        SORTED_BYTES >> 20
    )]
    OutOfOrder,
}

/// One distinct event of a log, as `gpuvet scan --json` lists it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Sighting {
    /// `xid`, `off_bus`, `init_failed`, `nvlink`, or the name of one of the host's checks.
    pub kind: &'static str,
    /// The number of an Xid or SXid.
    pub code: Option<u32>,
    /// The device that logged it.
    pub pci: Option<PciAddress>,
}

impl Sighting {
    /// `None` for an event that is no error.
    fn of(event: &LogEvent) -> Option<Self> {
        let (kind, code, pci) = match *event {
            LogEvent::DriverLoaded | LogEvent::Named { .. } => return None,
            LogEvent::Xid { code, pci, .. } => ("xid", Some(code), pci),
            LogEvent::OffBus { pci } => ("off_bus", None, pci),
            LogEvent::InitFailed { pci } | LogEvent::ProbeFailed { pci } => {
                ("init_failed", None, pci)
            }
            LogEvent::Host(host) if host.check == Check::NvlinkSetup => ("nvlink", None, None),
            LogEvent::Host(host) if host.check == Check::Sxid => ("sxid", host.unit, host.pci),
            LogEvent::Host(host) => (host.check.name(), None, host.pci),
        };
        Some(Self { kind, code, pci })
    }
}

/// The state of one scan, which is fed the log piece by piece.
pub struct Scan<'a> {
    config: &'a Config,
    /// Finds the lines that are worth parsing. `None` on a processor without the vector
    /// instructions for it.
    markers: Option<Searcher>,
    has_seen_a_log: bool,
    sorter: Sorter,
    parser: Parser,
    batch: Batch,
    health: NodeHealth,
    seen: HashSet<Sighting>,
    events: Vec<Sighting>,
}

impl<'a> Scan<'a> {
    /// A scan that judges by the thresholds of `config`.
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            markers: Searcher::new(KEYWORDS),
            has_seen_a_log: false,
            sorter: Sorter::default(),
            parser: Parser::default(),
            batch: Batch::default(),
            health: NodeHealth::default(),
            seen: HashSet::new(),
            events: Vec::new(),
        }
    }

    /// Takes the next piece of the log, which must be whole lines.
    pub fn feed(&mut self, text: &[u8]) {
        self.feed_dated(text, None);
    }

    /// Takes one JSON document. The entries before an error in it count.
    pub fn feed_json<'de, D: Deserializer<'de>>(&mut self, document: D) -> Result<(), D::Error> {
        json::read(document, &mut |entry| self.take_entry(entry, None))
    }

    /// Why what it has been fed so far cannot be called healthy.
    pub fn doubt(&self) -> Option<Doubt> {
        if !self.has_seen_a_log {
            return Some(Doubt::NoLog);
        }
        self.sorter.has_failed().then_some(Doubt::OutOfOrder)
    }

    /// The distinct events in order, and the findings, worst first.
    pub fn finish(mut self) -> (Vec<Sighting>, Vec<Finding>) {
        self.parse_sorted();
        self.judge_batch();
        let faults = self.health.ledger.faults();
        let mut findings: Vec<Finding> = faults.into_iter().map(final_finding).collect();
        findings.sort_by_key(|finding| Reverse(finding.severity));
        (self.events, findings)
    }

    fn feed_dated(&mut self, mut text: &[u8], time: Option<LogTime>) {
        if !self.has_seen_a_log {
            let mut lines = text.split(|byte| LINE_ENDS.contains(byte));
            self.has_seen_a_log = lines
                .any(|line| !line.is_empty() && recognise::is_log_line(&spelling::plain(line)));
        }

        let [first, second, third] = LINE_ENDS;
        while let Some(marker) = self.next_marker(text) {
            let start = match memchr::memrchr3(first, second, third, &text[..marker]) {
                Some(line_end) => line_end + 1,
                None => 0,
            };
            let end = match memchr::memchr3(first, second, third, &text[marker..]) {
                Some(length) => marker + length,
                None => text.len(),
            };
            self.take_line(&spelling::plain(&text[start..end]), time);
            text = text.get(end + 1..).unwrap_or_default();
        }
    }

    fn take_entry(&mut self, entry: json::Entry, outer_time: Option<LogTime>) {
        self.has_seen_a_log |= entry.has_log_fields;
        if !entry.is_a_programs {
            self.feed_dated(entry.message.as_bytes(), outer_time.or(entry.time));
        }
    }

    /// Takes a line that may be an event, or may wrap one.
    fn take_line(&mut self, line: &str, time: Option<LogTime>) {
        // Every wrapping has a quote or a brace, and most lines have neither.
        if memchr::memchr2(b'"', b'{', line.as_bytes()).is_none() {
            return self.take_unwrapped(line, time);
        }

        let (time, line) = match spelling::split_logcli(line) {
            Some((logged, line)) => (Some(logged), line),
            None => (time, line),
        };
        let unwrapped = json::wrap_member(line).or_else(|| spelling::join_cells(line));
        // A line in Loki is often a whole entry of the journal.
        if let Some(document) = json::in_line(unwrapped.as_deref().unwrap_or(line)) {
            let mut document = serde_json::Deserializer::from_str(document);
            // A line that only begins as JSON does is some program's.
            let _ = json::read(&mut document, &mut |entry| self.take_entry(entry, time));
            return;
        }

        self.take_unwrapped(spelling::logfmt_message(line).unwrap_or(line), time);
    }

    fn take_unwrapped(&mut self, line: &str, time: Option<LogTime>) {
        let Some(time) = time else {
            return self.parse(line);
        };
        self.has_seen_a_log = true;
        self.sorter.push(time, line);
        if self.sorter.is_full() {
            self.parse_sorted();
        }
    }

    fn parse_sorted(&mut self) {
        for (_, line) in self.sorter.take() {
            self.parse(&line);
        }
    }

    fn parse(&mut self, line: &str) {
        let event = self.parser.line(line);
        let event = event.or_else(|| self.parser.line(&spelling::join_cells(line)?));
        if let Some(event) = event {
            self.has_seen_a_log = true;
            self.enter(event);
        }
    }

    /// A place in the next line that may be an event.
    fn next_marker(&self, text: &[u8]) -> Option<usize> {
        match &self.markers {
            Some(markers) => Some(markers.find(text)?.start()),
            None if text.is_empty() => None,
            None => Some(0),
        }
    }

    fn enter(&mut self, event: LogEvent) {
        // Without a probe, nothing shows that the GPU was well once the driver was back.
        if event == LogEvent::DriverLoaded {
            return;
        }
        if let Some(sighting) = Sighting::of(&event)
            && self.events.len() < MOST_EVENTS
            && self.seen.insert(sighting.clone())
        {
            self.events.push(sighting);
        }

        self.batch.push(0, event);
        if self.batch.is_full() || self.batch.is_leaving_out_warnings() {
            self.judge_batch();
        }
    }

    fn judge_batch(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        let seen = Observation {
            node: "",
            now: &Moment::default(),
            cold: false,
            probe: None,
            log: Some(&batch),
            host: &Host::default(),
            jobs: None,
            expected_gpus: None,
            learnt_gpus: None,
            gpus_on_bus: true,
            unreadable: &[],
        };
        self.health.observe(&seen, self.config);
    }
}

/// A fault from which the log shows a recovery is only a warning.
fn final_finding(fault: &Fault) -> Finding {
    let mut finding = fault.finding.clone();
    if fault.is_repaired() {
        finding.severity = Severity::Warn;
        finding.detail += " (recovered since)";
    }
    finding
}
