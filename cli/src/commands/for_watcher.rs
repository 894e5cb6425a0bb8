//! The hidden commands that the watcher runs, so that their code is not its memory.

use std::io;

use anyhow::Result;
use clap::Subcommand;
use gpuvet_engine::admin::remote;
use gpuvet_engine::live::{relay, stall};
use gpuvet_engine::{Context, cases, config_for_watcher, give_back, notify, timings};
use gpuvet_model::types::id::JobId;
use gpuvet_os::logging;

use crate::output::Output;

#[derive(Subcommand)]
pub enum Command {
    /// Carry out a request from another host, which is on standard input
    #[command(hide = true)]
    Answer,
    /// Review these jobs' unused GPUs, and those of any job that is due
    #[command(hide = true)]
    GiveBack { jobs: Vec<JobId> },
    /// Keep the evidence of each hardware drain that has none yet
    #[command(hide = true)]
    KeepEvidence,
    /// Find the rank that the hung job on standard input waits for, and tell of it
    #[command(hide = true)]
    LookIntoStall,
    /// Do one round of notifications, with a message on each line of standard input
    #[command(hide = true)]
    Notify,
    /// Read what jobs' NCCL Inspectors write, for up to a minute
    #[command(hide = true)]
    ReadTimings,
    /// Give a job's live view to the user whose request is on standard input
    #[command(hide = true)]
    ViewJob { job: JobId, asker: u32 },
    /// Print what the config in force is made from, as JSON
    #[command(hide = true)]
    WatcherConfig,
}

/// Those that work in rounds print the milliseconds until they are to run again.
pub fn run(context: &Context, command: Command) -> Result<Output> {
    // Any user can have views made, and must not be able to fill the log.
    if !matches!(command, Command::ViewJob { .. }) {
        logging::init_in_child();
    }
    let input = || io::read_to_string(io::stdin());
    match command {
        Command::Answer => remote::serve(context, &input()?)?,
        Command::KeepEvidence => cases::keep(context)?,
        Command::LookIntoStall => stall::look_into(context, &serde_json::from_str(&input()?)?)?,
        Command::ReadTimings => timings::reader::run(context)?,
        Command::ViewJob { job, asker } => relay::serve(context, job, asker, &input()?)?,
        Command::GiveBack { jobs } => return Output::next_round(give_back::round(context, &jobs)?),
        Command::Notify => {
            let messages: Vec<String> = input()?.lines().map(String::from).collect();
            return Output::next_round(notify::round(context, &messages)?);
        }
        Command::WatcherConfig => {
            let json = config_for_watcher(context.installation.config.as_deref())?;
            return Output::new(json, &(), 0);
        }
    }
    Ok(Output::none())
}
