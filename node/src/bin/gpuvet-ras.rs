//! Asks NCCL in a job which rank the others wait for, and prints that as JSON.
//!
//! It is a program of its own because it enters the job's network, becomes the job's user, and
//! reads whatever the job sends.

use std::io;
use std::process::ExitCode;

use gpuvet_node::nccl;

fn main() -> ExitCode {
    let outcome = serde_json::from_reader(io::stdin()).map(|request| nccl::serve(&request));
    match outcome.and_then(|outcome| serde_json::to_writer(io::stdout(), &outcome)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuvet-ras is started by gpuvet's watcher: {error}");
            ExitCode::FAILURE
        }
    }
}
