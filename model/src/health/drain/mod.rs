//! From the open faults and the node's state in the scheduler to a drain or a release.
//!
//! ```text
//!             ┌──► Draining ───► Drained ───► Releasing ──► InService
//! InService ──┤       ▲             │             └───────► Withheld
//!             └──► Withheld         └── an admin's resume ─► InService
//! ```
//!
//! [`transition`] decides, and returns the [`Effect`]s for the engine to carry out. A drain or a
//! release leaves the state at `Draining` or `Releasing`. The engine saves that, makes the call,
//! and then calls [`confirm`] or [`cancel`]. If the reply is lost or the process dies, the next
//! transition sees from the node which of the two is due.

mod cause_count;
mod copy;
mod counting;
mod effect;
mod last_seen;
mod observations;
mod outcome;
mod questions;
mod record;
mod release;
mod restating;
mod resume;
pub mod shared_cause;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod transition;
mod view;

pub use copy::fill_copy;
pub use effect::{Change, Effect};
pub use outcome::{cancel, confirm};
pub use questions::{
    Occasion, comment, has_no_drain, is_urgent, needs_scheduler, owes_test, was_returned_untested,
};
pub use record::DrainRecord;
pub use release::flapping_fault;
pub use state::{Drain, DrainRequest, DrainState, Return};
pub use transition::{Transition, transition};
pub use view::{Missing, Refusal, View};
