//! Runs a pass over the node, a job's start and end, admins' requests, and the writing of comments.
//!
//! The model decides. This crate gathers what a decision needs, carries it out, and stores it. It
//! reaches the scheduler, the GPUs and the clock only through its [`Services`], so its tests run
//! in one process. Begin with [`pass`].

#![forbid(unsafe_code)]

pub mod admin;
pub mod background;
pub mod cases;
pub mod comments;
mod config_file;
mod context;
pub mod decisions;
pub mod detach;
pub mod expedited_jobs;
pub mod give_back;
pub mod hooks;
pub mod job;
pub mod job_socket;
mod last_good_config;
pub mod live;
pub mod notify;
pub mod outbox;
pub mod pass;
pub mod pause;
pub mod programs;
pub mod proof;
mod refusal;
mod services;
pub mod site_checks;
pub mod state;
pub mod status;
mod stores;
pub mod timings;
pub mod watcher_client;

pub use config_file::{config_for_watcher, load_config};
pub use context::Context;
pub use services::{Clock, Services};
