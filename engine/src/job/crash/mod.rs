//! Tells a job whose step has failed whether a GPU or its own code was the cause.
//!
//! The plugin holds the step's end while [`explain`] asks the job's nodes, so the output is still
//! open, and no watcher need have seen the fault yet.

mod explain;
pub(crate) mod here;

pub use explain::explain;
