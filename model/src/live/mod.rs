//! A job while it runs: what its GPUs are doing now, and which of them holds it up.
//!
//! Each node makes a [`NodeView`] when it is asked, and one node gathers them into a [`JobView`].
//! The command that has asked then [`judge`]s that.

mod condition;
mod hang_report;
mod late_rank;
pub mod nccl;
mod period;
mod process;
mod summary;
mod suspect;
#[cfg(test)]
mod tests;
mod verdict;
mod view;

pub use condition::{Condition, JudgedGpu};
pub use hang_report::{HangReport, HungRank, NcclVerdict};
pub use period::{Period, WINDOW_S};
pub use process::{JobProcess, Rank, own_ranks};
pub use suspect::{Blame, Suspect};
pub use verdict::{Verdict, judge};
pub use view::{GpuView, JobView, NodeFault, NodeView, Question, SilentNode};
