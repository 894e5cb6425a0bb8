//! One open fault.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::awaited::Awaited;
use crate::checks::{Check, Finding, xid};
use crate::types::id::BootId;
use crate::types::severity::{Remedy, Severity};
use crate::types::time::{Moment, UnixTime};

/// The cause that a fault gives while its part is gone.
pub(crate) const GONE: &str = "gone";
/// What then comes before the words of its finding.
pub(crate) const GONE_DETAIL: &str = "since its fault: ";

/// The Xids that a program causes within this time of one another are from one bug.
const ONE_BUG_WITHIN: Duration = Duration::from_secs(1);

/// A finding that has not been closed yet, with what has happened to it since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// What the rule found, with any override, and before any silence or raised remedy.
    /// See [`Self::in_effect`].
    pub finding: Finding,
    /// When gpuvet first found it. See [`Self::first_struck`].
    pub opened: UnixTime,
    /// When gpuvet last found it. See [`Self::last_struck`].
    pub last_seen: UnixTime,
    /// The dates of its first and last line, if it is from the kernel log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) logged: Option<(UnixTime, UnixTime)>,
    /// `None` unless it last struck long before gpuvet came to the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) old: Option<OldFault>,
    /// The Xids of this incident, and how often each was logged.
    pub xids: BTreeMap<u32, u64>,
    /// Each kind of event that the kernel has logged of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) events: Vec<IncidentEvent>,
    /// When a change of the site's verdict last kept it from draining.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lowered_at: Option<UnixTime>,
    /// The node has been drained for it, so a resume is an admin's answer to it.
    #[serde(rename = "shown")]
    pub drained_for: bool,
    /// The drain reason has named it, its GPU or its check.
    #[serde(default, rename = "named")]
    pub(super) named_in_reason: bool,
    /// It is a condition, and the latest pass that ran its check saw it.
    pub present: bool,
    /// The silence that keeps it from draining, in words.
    #[serde(default)]
    pub silenced: Option<String>,
    /// When it last logged a contained memory error, which stops a job though it may drain nothing.
    #[serde(default)]
    pub contained_at: Option<UnixTime>,
    /// The Xid that a program last caused on its GPU, and when gpuvet found that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application_xid: Option<(u32, UnixTime)>,
    /// A load test has run since it last struck.
    #[serde(default)]
    pub tested: bool,
    /// The remedy that the repair ladder has come to, and why.
    #[serde(default)]
    pub(super) raised: Option<(Remedy, String)>,
    /// Its part of the host is no longer listed, or gives no reading.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_gone: bool,
    /// The devices that have not been seen since the reboot that should have mended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) awaited: Option<Awaited>,
    /// A pause has ended since it was last found. It drains only once a check has found it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) awaits_recheck: bool,
    /// Whether its evidence has been kept for the vendor.
    #[serde(default, skip_serializing_if = "Keeping::is_due")]
    pub(super) evidence: Keeping,
    /// The boot in which it last struck.
    pub(super) boot: BootId,
    pub(super) role: Role,
    pub(super) repair: Repair,
}

/// One kind of event in an incident.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct IncidentEvent {
    /// With any override, and without the device, which is the incident's.
    pub finding: Finding,
    pub role: Role,
    /// Each time, it was logged long before gpuvet came to the node.
    pub is_old: bool,
    /// Its GPU has shown since that it is well, so no verdict makes it drain.
    pub is_over: bool,
    /// A silence of its Xid covers it.
    pub is_silenced: bool,
    /// Its first raw line, which the kernel's buffer may have lost by the time of a drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

/// Whether a fault explains others, or is explained by something else.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It is a fault in its own right.
    Cause,
    /// It reports the result of another fault.
    Consequence,
    /// It is a program's own bug.
    Application,
}

/// How far a past event's remedy has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Repair {
    /// No probe has run since the event, so a counter that falls may show a reset from before it.
    TooFresh,
    Awaited,
    /// The fault closes at the next probe that every GPU answers.
    Done,
}

/// How far the keeping of a fault's evidence has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    /// Nothing has been kept.
    #[default]
    Due,
    /// It has begun, and is never begun again: the vendor's script may be what hung the node.
    Begun,
    /// It is over, whatever came of it.
    Done,
}

impl Keeping {
    fn is_due(&self) -> bool {
        *self == Self::Due
    }
}

/// What is known of a fault that may have been dealt with before gpuvet came.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OldFault {
    /// No probe has looked at its GPU yet, and until then it does not drain.
    AwaitsProbe,
    /// Nothing shows that it is over. It drains, unless its GPU passes a load test.
    AwaitsTest,
    /// It is over, and has become a warning.
    Over,
}

impl OldFault {
    /// Only a GPU can show that it is well again, so no other event is ever old.
    fn of(event: &Finding, logged: Logged) -> Option<Self> {
        let is_old_xid = logged.is_old && event.check == Check::Xid && event.severity.drains();
        is_old_xid.then_some(Self::AwaitsProbe)
    }
}

/// When the lines of an event were logged.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Logged<'a> {
    pub first: UnixTime,
    pub last: UnixTime,
    /// Even the last is from long before gpuvet came to the node.
    pub is_old: bool,
    /// The first, as the log had it.
    pub line: Option<&'a str>,
}

/// An Xid, and how often one batch of the log had it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct XidCount {
    pub code: u32,
    pub repeats: u64,
}

/// Orders findings by severity, and then by the work that they need.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Gravity {
    pub severity: Severity,
    pub remedy: Remedy,
}

impl Gravity {
    pub fn of(finding: &Finding) -> Self {
        Self {
            severity: finding.severity,
            remedy: finding.remedy,
        }
    }
}

impl Fault {
    pub(super) fn new(finding: Finding, role: Role, now: &Moment) -> Self {
        Self {
            finding,
            opened: now.wall,
            last_seen: now.wall,
            logged: None,
            old: None,
            xids: BTreeMap::new(),
            events: Vec::new(),
            lowered_at: None,
            drained_for: false,
            named_in_reason: false,
            present: false,
            silenced: None,
            contained_at: None,
            application_xid: None,
            tested: false,
            raised: None,
            is_gone: false,
            awaited: None,
            awaits_recheck: false,
            evidence: Keeping::Due,
            boot: now.boot.clone(),
            role,
            repair: Repair::TooFresh,
        }
    }

    /// The incident that this event of the kernel log begins.
    pub(super) fn logged(event: Finding, role: Role, logged: Logged, now: &Moment) -> Self {
        Self {
            logged: Some((logged.first, logged.last)),
            old: OldFault::of(&event, logged),
            ..Self::new(event, role, now)
        }
    }

    /// What the event that it is named after is to the others.
    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// When it first struck: by the kernel log, or else when gpuvet found it.
    pub fn first_struck(&self) -> UnixTime {
        self.logged.map_or(self.opened, |(first, _)| first)
    }

    /// When it last struck, likewise.
    pub fn last_struck(&self) -> UnixTime {
        self.logged.map_or(self.last_seen, |(_, last)| last)
    }

    /// Whether it is still there, or last struck in this boot, which is the present one.
    pub(crate) fn has_shown_in(&self, boot: &BootId) -> bool {
        self.present || self.boot == *boot
    }

    /// Whether it is from before gpuvet came, and would be over if its GPU passed a load test.
    pub(crate) fn is_old_and_untested(&self) -> bool {
        self.old == Some(OldFault::AwaitsTest)
    }

    /// Makes a warning of an old fault. `sign` reads on from "the GPU".
    pub(super) fn mark_over(&mut self, sign: &str) {
        let date = self.last_struck();
        let words = format!(" at {date}, and the GPU {sign}");
        self.mark_events_over(&words);
        self.finding.detail += &words;
        self.finding.overridden = None;
        self.finding.severity = Severity::Warn;
        self.finding.remedy = Remedy::None;
        self.finding.proved_by = None;
        self.old = Some(OldFault::Over);
        self.raised = None;
        self.drained_for = false;
        self.repair = Repair::Awaited;
    }

    /// Notes the dates of an event that is about to join this incident. An incident that drains
    /// goes by the events that do, and is old only while all of those are.
    pub(super) fn date(&mut self, event: &Finding, logged: Logged) {
        let drained_before = self.finding.severity.drains();
        let drains = event.severity.drains();
        if drained_before && !drains {
            return;
        }

        let last = match self.logged {
            Some((_, last)) if drained_before == drains => last.max(logged.last),
            _ => logged.last,
        };
        self.logged = Some((self.first_struck().min(logged.first), last));
        if drains && (!drained_before || self.old.is_some()) {
            self.old = OldFault::of(event, logged);
        }
    }

    /// The finding, with the remedy that the repair ladder has come to, and saying so if its part
    /// is gone.
    pub fn raised_finding(&self) -> Finding {
        let mut finding = self.finding.clone();
        if self.is_gone {
            finding.detail = format!("{GONE_DETAIL}{} {}", finding.cause, finding.detail);
            finding.cause = GONE.into();
        }
        if let Some((remedy, why)) = &self.raised
            && *remedy > finding.remedy
        {
            finding.raised_from = Some(finding.remedy);
            finding.remedy = *remedy;
            finding.detail += &format!(", {why}");
        }
        finding
    }

    /// The finding as it counts: with its raised remedy, and only a warning while it is silenced.
    pub fn in_effect(&self) -> Finding {
        let mut finding = self.raised_finding();
        if let Some(why) = &self.silenced {
            finding.severity = Severity::Warn;
            finding.detail += &format!(" ({why})");
        } else if self.old == Some(OldFault::AwaitsProbe) {
            finding.severity = Severity::Warn;
        }
        finding
    }

    /// The rule's remedy, or the higher one that the repair ladder has come to.
    pub fn remedy(&self) -> Remedy {
        match self.raised {
            Some((raised, _)) => raised.max(self.finding.remedy),
            None => self.finding.remedy,
        }
    }

    /// Whether a reset of its GPU mends it. That also holds for one that the site has lowered,
    /// which must not drain a mended GPU when the override goes.
    pub(super) fn needs_only_reset(&self) -> bool {
        match self.finding.severity.drains() {
            true => self.remedy() == Remedy::Reset,
            false => self.parts().iter().map(Finding::first_remedy).max() == Some(Remedy::Reset),
        }
    }

    /// Whether it is a past event whose remedy has been carried out.
    pub fn is_repaired(&self) -> bool {
        self.repair == Repair::Done
    }

    /// Whether it takes the node out of service: it is bad enough, and is not silenced.
    pub(super) fn drains(&self) -> bool {
        self.finding.severity.drains()
            && self.silenced.is_none()
            && self.old != Some(OldFault::AwaitsProbe)
            && !self.awaits_recheck
    }

    pub(super) fn is_event(&self) -> bool {
        self.finding.check.spec().is_event
    }

    /// Whether it stays open although its check passes.
    pub(super) fn outlasts_its_symptom(&self) -> bool {
        self.is_event() || self.remedy() == Remedy::Service
    }

    /// The fault has struck again, so neither an earlier resume nor an earlier repair answers it.
    pub(super) fn recur(&mut self, now: &Moment) {
        if self.is_repaired() {
            self.evidence = Keeping::Due;
        }
        self.last_seen = now.wall;
        self.boot.clone_from(&now.boot);
        self.drained_for = false;
        self.tested = false;
        self.awaits_recheck = false;
        self.repair = Repair::TooFresh;
    }

    /// Adds a log event to this incident, which takes its name if it is graver or explains more.
    pub(super) fn absorb(&mut self, event: Finding, role: Role, now: &Moment) {
        let before = Gravity::of(&self.finding);
        let new = Gravity::of(&event);
        let explains_more = role == Role::Cause
            && self.role != Role::Cause
            && new.severity.drains() == before.severity.drains();

        self.escalate(new, now);
        if new > before || explains_more {
            self.role = role;
            self.finding = Finding {
                severity: self.finding.severity,
                remedy: self.finding.remedy,
                proved_by: self.finding.proved_by,
                ..event
            };
        }
    }

    /// Makes the incident at least as grave as an event in it. A mere warning does not make a
    /// fault that drains strike again.
    pub(super) fn escalate(&mut self, event: Gravity, now: &Moment) {
        if event.severity.drains() || !self.finding.severity.drains() {
            self.recur(now);
        }
        self.finding.severity = self.finding.severity.max(event.severity);
        self.finding.remedy = self.finding.remedy.max(event.remedy);
    }

    /// One bug logs several Xids, of which the first says the most.
    pub(super) fn note_application_xid(&mut self, code: u32, now: &Moment) {
        let code = match self.application_xid {
            Some((first, at)) if now.wall.since(at) < ONE_BUG_WITHIN => first,
            _ => code,
        };
        self.application_xid = Some((code, now.wall));
    }

    pub(super) fn count_xid(&mut self, XidCount { code, repeats }: XidCount, now: &Moment) {
        // Codes outside the catalog share one count, which bounds the size of an incident.
        *self.xids.entry(code.min(xid::LAST_COUNTED)).or_default() += repeats;
        if code == xid::CONTAINED {
            self.contained_at = Some(now.wall);
        }
    }
}
