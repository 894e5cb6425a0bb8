//! The scheduler traits, one to a file.

mod accounting;
mod connection;
mod job_control;
mod node_control;
mod node_handle;
mod node_lists;
mod pod_lookup;
mod route;

pub use connection::Client;
pub use node_control::REBOOT_SENTINEL;
pub use node_handle::{LastSeen, NodeHandle};
pub use node_lists::{Census, sample_of_nodes};
