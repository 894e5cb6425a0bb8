//! One file or folder for each thread. No task uses another.

pub mod admin_socket;
pub mod checker;
pub mod checkpoint_poller;
pub mod evidence_keeper;
pub mod hold_releaser;
pub mod hub_sender;
pub mod job_socket;
pub mod job_supervisor;
pub mod leftovers;
pub mod log_follower;
pub mod log_reader;
pub mod metering;
pub mod notice_socket;
pub mod notifier;
pub mod reaper;
pub mod record_sender;
pub mod repairer;
pub mod reporter;
pub mod site_check;
pub mod slow_tools;
pub mod standby_updater;
pub mod timings_reader;
pub mod unused_jobs;
