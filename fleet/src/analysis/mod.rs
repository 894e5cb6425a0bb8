//! What only a view of all nodes can tell.
//!
//! A [`Review`] says what needs attention now, and an [`Overview`] adds what to do about it. A
//! [`Period`] sums up a span of time, and a [`GpuHistory`] follows one GPU through every node that
//! it has been in.

mod attention;
mod baseline;
mod cases;
mod command;
mod compared_gpu;
mod controls;
mod drift;
mod entry;
mod gpu_history;
mod gpu_time;
mod grouping;
mod heat;
mod incident;
mod lemons;
mod maintenance;
mod next_step;
mod node_concerns;
mod outlook;
mod overview;
mod partitions;
mod period;
mod racks;
mod replay;
mod reported;
mod review;
mod running_jobs;
mod timeline;
mod unused_jobs;
mod wait;
mod worst_gpus;
mod would_have;

pub use attention::{AttentionItem, Concern};
pub use cases::{BadGpu, CaseState, CasesByNode, ListedCase, list_cases};
pub use controls::{Budget, Controls, Modes, OnNodes};
pub use entry::{Entry, Group};
pub use gpu_history::{GpuHistory, HitJob, Placement};
pub use gpu_time::{Accounting, HoursSpent, Interval, JobHours};
pub use incident::Incident;
pub use lemons::{Lemon, LemonFinder};
pub use maintenance::due_for_maintenance;
pub use node_concerns::present_concerns;
pub use outlook::{Outlook, Signal};
pub use overview::{FromHub, Overview, Sources, is_out, needs_replay, troubled_nodes};
pub use period::{Period, PeriodBuilder};
pub use racks::{Racks, racks};
pub use replay::replay;
pub use reported::overview_of_reports;
pub use review::{ConfiguredModes, FleetSnapshot, Review};
pub use timeline::{Span, SpanKind, Timeline};
pub use unused_jobs::UnusedJob;
pub use wait::{Wait, WaitKind};
pub use worst_gpus::GpuTally;
pub use would_have::{Episode, Outcome, WouldHave};
