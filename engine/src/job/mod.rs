//! A job on this node: its start, its end, and the orders that it is given in between.

pub mod checkpoints;
pub mod crash;
mod end;
pub mod gpu_use;
mod gpus;
pub mod hang_report;
pub mod hookless;
mod late_answer;
pub mod leftovers;
pub mod note;
pub mod orders;
pub mod orphans;
pub mod preflight;
mod ras_address;
mod start;
pub(crate) mod stored;

pub use end::end;
pub use late_answer::apply_late_answer;
pub use start::{Admission, NewJob, start};
