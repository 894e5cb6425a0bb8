//! One module for each command, with its arguments and what it prints.
//!
//! The doc comments on arguments are the text of `--help`.

pub mod check;
pub mod detach;
pub mod diag;
pub mod diag_link;
pub mod doctor;
pub mod drill;
pub mod fleet;
pub mod for_watcher;
pub mod gpu;
pub mod hub;
mod hub_reload;
pub mod job;
pub mod kube;
pub mod manual;
pub mod mark;
pub mod metrics;
pub mod pause;
pub mod preflight;
pub mod relearn;
pub mod report;
pub mod rma;
pub mod scan;
pub mod setup;
pub mod silence;
pub mod size;
pub mod spares;
pub mod tend;
pub mod why;
