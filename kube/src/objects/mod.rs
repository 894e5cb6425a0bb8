//! The API's objects, with only the fields that gpuvet reads.

pub mod event;
pub mod meta;
pub mod node;
pub mod pod;
pub mod resource_slice;
