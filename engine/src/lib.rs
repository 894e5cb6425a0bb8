//! The one flow that every trigger runs (read, judge, decide, act, record), and the watcher.

#![forbid(unsafe_code)]

mod context;
pub mod flow;
pub mod hook;
mod logging;
mod readings;
mod recall;
pub mod watcher;

pub use context::{Context, Site};
