//! This machine: its GPUs, its other hardware, its kernel log, and the state that it keeps.
//!
//! Every source is under a path that the caller gives, so that tests can simulate a machine.

pub mod addresses;
pub mod case_store;
pub mod gpu;
pub mod host;
pub mod job_processes;
mod job_tasks;
pub mod kernel_log;
pub mod nccl;
pub mod process;
pub mod store;
pub mod user;
