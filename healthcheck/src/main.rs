//! The `gpuvet` command: arguments in, text or JSON out.

#![forbid(unsafe_code)]

mod check;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpuvet_model::finding::Verdict;

/// Keeps jobs off bad GPUs on a Slurm cluster.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Read this file in place of /etc/gpuvet/gpuvet.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge this node now, and change nothing
    #[command(after_help = "Exit status: 0 ok, 1 warn, 2 drain, 3 unknown or could not run")]
    Check,
}

/// What a command has to say, in the form that was asked for.
struct Output {
    text: String,
    verdict: Verdict,
}

fn main() -> ExitCode {
    let could_not_run = ExitCode::from(Verdict::Unknown.exit_code());
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            // clap's own status for a wrong argument, 2, would read as "drain".
            return if usage.use_stderr() { could_not_run } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match arguments.command {
        Command::Check => check::run(arguments.config.as_deref(), arguments.json),
    };
    let output = outcome.unwrap_or_else(|error| {
        eprintln!("gpuvet: {error:#}");
        let json = serde_json::json!({"verdict": Verdict::Unknown, "findings": [], "error": format!("{error:#}")});
        Output { text: if arguments.json { format!("{json:#}\n") } else { String::new() }, verdict: Verdict::Unknown }
    });
    match io::stdout().write_all(output.text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("gpuvet: cannot write the result: {error}");
            could_not_run
        }
        _ => ExitCode::from(output.verdict.exit_code()),
    }
}
