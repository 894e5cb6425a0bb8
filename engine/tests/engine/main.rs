//! The engine in this process, with a fake scheduler, driver and clock. The store, the locks and
//! the kernel log are real files.

#![allow(clippy::unwrap_used)]

mod admin_requests;
mod admins;
mod budget;
mod cases;
mod cluster;
mod cluster_silences;
mod comments;
mod crashes;
mod expedited_jobs;
mod fakes;
mod give_back;
mod hung_driver;
mod job_orders;
mod job_start;
mod kernel_log;
mod late_records;
mod leftovers;
mod log_end;
mod lost_replies;
mod node;
mod notifications;
mod observe_mode;
mod own_trouble;
mod pause;
mod pause_orders;
mod preflight;
mod proof;
mod reboots;
mod recovery;
mod refusals;
mod replay;
mod silences;
mod site_checks;
mod slow_driver;
mod standby;
mod wrong_config;
