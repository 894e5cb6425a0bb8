//! One file or folder for each thread. No task uses another.

pub mod cluster_reader;
pub mod condition_writer;
pub mod health_check;
pub mod node_reader;
pub mod node_watch;
pub mod pod_checker;
pub mod pod_marks;
pub mod pod_progress;
pub mod pod_tracker;
pub mod pod_watch;
pub mod publisher;
