//! Exports as people really have them. Every row is used, counted in a note, or the cause of an
//! error that names its line.
//!
//! An [`Input`] gives the bytes of a file. [`sacct`] and [`kubectl`] read jobs from them, and
//! [`outages`] reads times that nodes were out.

mod builder;
mod bytes;
mod comments;
mod dialect;
mod digits;
mod export;
mod file;
mod impossible;
mod job_dates;
mod job_queue;
mod job_row;
mod job_state;
mod job_times;
mod json;
mod json_limits;
pub mod kubectl;
mod node_cell;
mod notes;
pub mod outages;
mod resized;
pub mod sacct;
mod shares;
mod table;
mod time;
mod tres;
mod wall_clock;
mod wild_dates;

pub use dialect::{DateOrder, Dialect, KnownTimes};
pub use export::{Export, Purpose};
pub use file::{Input, decode_text};
pub use shares::{NodeShares, SharedNodes};
pub use time::parse_time;
