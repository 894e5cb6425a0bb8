//! `--gpuvet-nccl-timings`: sets NCCL Inspector up for a step, and reads what it writes.
//!
//! `gpuvet-step` gives the job a directory in the [`spool`]. While any job has one, the watcher
//! keeps the [`reader`] running, which empties the files into each job's [`state`].

mod compare;
pub mod files;
mod hardware;
pub mod reader;
pub mod spool;
pub mod state;
pub mod step;
