//! The scheduler traits, one to a file.

mod accounting;
mod connection;
mod job_control;
mod node_control;
mod transport;

pub use connection::Client;
