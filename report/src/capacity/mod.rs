//! The pages of the capacity commands, each of which shows its arithmetic.

mod csv;
pub(crate) mod format;
pub mod pool_setup;
pub mod size;
pub mod spares;
pub(crate) mod summary;

pub use self::csv::to_csv;
