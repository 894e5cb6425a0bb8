//! A node's open faults, and what is done about them.

pub mod budget;
pub mod cap;
pub mod cases;
pub mod check_schedule;
pub mod cluster_silences;
pub mod drain;
pub mod drill;
pub mod explain;
pub mod failed_jobs;
pub mod kubernetes_words;
pub mod late_joiner;
pub mod ledger;
pub mod left_by;
pub mod new_pause;
pub mod new_silence;
pub mod new_xids;
pub mod node_health;
pub mod pause;
pub mod reason;
pub mod repair;
pub mod return_gate;
pub mod scan;
pub mod scheduler_copy;
pub mod selection;
pub mod silence;
pub mod site_check;
mod user_limit;
