//! NVML. Any call can hang beyond killing, so only `gpuvet-nvml`, a child that can be abandoned, runs this module.

#[allow(unsafe_code)]
mod ffi;
mod fields;
mod probe;
mod sampler;

use std::path::Path;

use gpuvet_model::reading::Driver;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
pub use probe::probe;
pub use sampler::Sampler;

pub fn start(library: &Path) -> Result<Nvml, Driver> {
    Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| match error {
        NvmlError::LibloadingError(error) => Driver::NoLibrary(error.to_string()),
        NvmlError::LibraryNotFound | NvmlError::FailedToLoadSymbol(_) => Driver::NoLibrary(error.to_string()),
        NvmlError::DriverNotLoaded => Driver::NotLoaded,
        NvmlError::LibRmVersionMismatch => Driver::Mismatch,
        NvmlError::NoPermission | NvmlError::OperatingSystem | NvmlError::InsufficientMemory => {
            Driver::OutOfReach(error.to_string())
        }
        other => Driver::Failing(other.to_string()),
    })
}
