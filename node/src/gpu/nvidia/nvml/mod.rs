//! Calls to NVML. Any of them can hang beyond killing, so only the helpers run this module.

mod fabric_health;
#[allow(unsafe_code)]
mod ffi;
mod fields;
mod follow_up;
mod limit;
mod memory;
mod mig;
mod nvlink;
mod opener;
mod probe;
mod processes;
mod reader;
mod sampler;
mod start;
mod thermal;

pub(super) use limit::power_limit;
pub(super) use probe::{probe, read_all};
pub(super) use sampler::{Gpm, Sampler};
pub use start::start;
