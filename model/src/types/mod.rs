//! Names, times and severities, which every other folder uses.

mod amount;
pub mod cause;
pub mod hostlist;
pub mod id;
mod named;
pub mod pause;
pub mod reason_tag;
pub mod scheduler_kind;
pub mod severity;
pub mod spelling;
pub mod stats;
mod table;
pub mod text;
pub mod time;

pub use amount::amount;
pub use table::rows;
