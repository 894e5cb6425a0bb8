//! The view of a running job. Nothing here runs in the watcher, or before somebody asks.
//!
//! The owner's step [`relay::ask`]s its node's watcher, whose child runs [`relay::serve`]. That
//! gets a [`node_view`] from each of the job's nodes, with [`gather_from`].

mod gather;
pub mod hung_rank;
mod node;
mod processes;
pub mod relay;
pub mod stall;

pub use gather::{TIMEOUT, gather_from};
pub use node::{answer, node_view};
