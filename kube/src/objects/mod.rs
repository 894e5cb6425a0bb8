//! The API's objects, with only the fields that gpuvet reads.

pub mod event;
pub mod meta;
pub mod node;
