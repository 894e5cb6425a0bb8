//! The watcher's child that reads the GPUs of running jobs.
//!
//! It is in this package so that it is built for size, as the watcher is.

fn main() -> std::io::Result<std::process::ExitCode> {
    gpuvet_node::gpu::nvidia::helper::sampler_program::main()
}
