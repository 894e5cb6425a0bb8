//! The plugin runs this at the two ends of a step that has `--gpuvet-` options, and at the end of
//! one that has failed. It writes what this prints to the step's output.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use gpuvet_engine::Context;
use gpuvet_engine::job::{crash, note};
use gpuvet_engine::job_socket::{self, JobRequest};
use gpuvet_model::goodput::Comment;
use gpuvet_model::jobs::crash::FailedStep;
use gpuvet_model::types::amount;
use gpuvet_model::types::id::JobId;
use gpuvet_os::logging;
use gpuvet_prolog_epilog::timings;
use gpuvet_slurm::Slurm;
use lexopt::Arg::{Long, Value};
use lexopt::{Parser, ValueExt};
use tracing::error;

const NOT_FOR_PEOPLE: &str = "gpuvet's plugin runs this program; try `gpuvet job`";

/// `[--config FILE] ACTION JOB [--option NAME VALUE]...`. For the two actions that set up timings,
/// the options are some of the step's variables. For a step that has failed, the one option is its
/// number of `nodes`.
#[derive(Default)]
struct Arguments {
    config: Option<PathBuf>,
    action: String,
    job: JobId,
    options: Vec<(String, String)>,
}

fn main() {
    if let Err(error) = run() {
        println!("gpuvet: {error:#}");
    }
}

fn run() -> Result<()> {
    let Ok(arguments) = parse_arguments() else {
        bail!(NOT_FOR_PEOPLE)
    };
    if let Some(step) = failed_step(&arguments) {
        explain_failure(&arguments, step);
        return Ok(());
    }
    let context = Context::discover_or_default::<Slurm>(arguments.config.as_deref())?;
    let job = arguments.job;
    match arguments.action.as_str() {
        "begin" => {
            // The watcher does not know a job without GPUs, which has no use for the options.
            let answer = job_socket::ask(&context, job, JobRequest::Options(arguments.options));
            print!("{}", answer.unwrap_or_default());
        }
        "note" => print!("{}", note::take(&context, job).unwrap_or_default()),
        "summary" => {
            let answer =
                job_socket::ask(&context, job, JobRequest::Summary).context("no summary")?;
            let comment = Comment::parse(&answer).context("no summary")?;
            println!(
                "gpuvet: job {job} on {}: {}",
                context.node(),
                summary(&comment)
            );
        }
        "timings-first-node" => timings::begin(&context, job, &arguments.options, true),
        "timings-other-node" => timings::begin(&context, job, &arguments.options, false),
        "timings-summary" => timings::summary(&context, job),
        _ => bail!(NOT_FOR_PEOPLE),
    }
    Ok(())
}

fn failed_step(arguments: &Arguments) -> Option<FailedStep> {
    let (_, nodes) = arguments.options.iter().find(|(name, _)| name == "nodes")?;
    let nodes = nodes.parse().ok()?;
    match arguments.action.as_str() {
        "script-failed" => Some(FailedStep::Script),
        "first-node-failed" => Some(FailedStep::OnFirstNode(nodes)),
        "other-node-failed" => Some(FailedStep::OnOtherNode(nodes)),
        _ => None,
    }
}

/// The user has not asked for this, so gpuvet's own trouble goes only to the log.
fn explain_failure(arguments: &Arguments, step: FailedStep) {
    // Slurm waits until every copy of a step's pipes is closed, and our children may outlive us.
    close_fds::set_fds_cloexec(3, &[]);
    logging::init();
    match Context::discover::<Slurm>(arguments.config.as_deref()) {
        Ok(context) => print!(
            "{}",
            crash::explain(&context, arguments.job, step).unwrap_or_default()
        ),
        Err(error) => error!("job {}: {error:#}", arguments.job),
    }
}

fn parse_arguments() -> Result<Arguments, lexopt::Error> {
    let mut arguments = Arguments::default();
    let mut parser = Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("config") => arguments.config = Some(parser.value()?.into()),
            Long("option") => {
                let name = parser.value()?.display().to_string();
                let value = parser.value()?.display().to_string();
                arguments.options.push((name, value));
            }
            Value(action) => {
                arguments.action = action.string()?;
                arguments.job = parser.value()?.parse()?;
            }
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(arguments)
}

fn summary(comment: &Comment) -> String {
    let mut parts = vec![
        share("goodput", comment.goodput),
        share("idle", comment.idle),
        share("throttled", comment.throttled),
        share("stalled", comment.stalled),
        format!("{} GPU-hours", amount(comment.gpu_h)),
    ];
    let optional = [
        comment.kwh.map(|kwh| format!("{} kWh", amount(kwh))),
        comment
            .peak_mem_gib
            .map(|gib| format!("peak memory {gib:.1} GiB")),
        comment
            .unused_gpus
            .map(|count| format!("unused GPUs {count}")),
        comment
            .shared
            .map(|share| format!("shared for {share:.0}% of the time")),
        comment
            .checkpoint_s
            .map(|seconds| format!("last checkpoint at {seconds} s")),
        comment.fault.as_ref().map(|fault| format!("fault {fault}")),
    ];
    parts.extend(optional.into_iter().flatten());
    parts.join(", ")
}

fn share(name: &str, percent: Option<f64>) -> String {
    match percent {
        Some(percent) => format!("{name} {percent:.1}%"),
        None => format!("{name} unknown"),
    }
}
