//! The helper that calls NVML.
//!
//! It is in this package so that `cargo install` brings all that `gpuvet check` needs.

fn main() -> std::io::Result<std::process::ExitCode> {
    gpuvet_node::gpu::nvidia::helper::nvml_program::main()
}
