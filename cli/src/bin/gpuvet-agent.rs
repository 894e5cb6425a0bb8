//! The agent, which `gpuvet kube` becomes. The other commands' code would be its memory.
//!
//! It is in this package so that `cargo install` brings it.

fn main() -> std::process::ExitCode {
    gpuvet_agent::main()
}
