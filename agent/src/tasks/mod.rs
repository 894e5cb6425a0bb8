//! One file or folder for each thread. No task uses another.

pub mod condition_writer;
pub mod health_check;
pub mod node_watch;
pub mod publisher;
