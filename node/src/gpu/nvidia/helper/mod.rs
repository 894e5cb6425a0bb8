//! The two programs that load NVML. A parent may give up on either at any time.

mod common;
pub mod nvml_program;
pub mod sampler_program;
