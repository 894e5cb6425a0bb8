//! The calls to the API server. Each gives up at its deadline.

mod calls;
mod error;
mod items;
mod target;

pub use calls::{Api, Change, Patch};
pub use error::{Error, Result};
pub use target::Target;
