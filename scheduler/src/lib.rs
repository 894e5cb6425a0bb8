//! What gpuvet needs of a scheduler.
//!
//! The engine knows only these traits. Each program's `main` picks the implementation.

#![forbid(unsafe_code)]

mod connection;
mod error;
pub mod fake;
mod reports;
mod scheduler;

pub use connection::{Accounting, Connection, JobControl, NodeControl, Route, Transport};
pub use error::{Error, Result};
pub use reports::{CopyChange, Reports};
pub use scheduler::{Discover, Freshness, LocalNode, NodeConfig, Scheduler};
