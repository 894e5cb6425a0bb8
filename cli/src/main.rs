//! The `gpuvet` command. This file parses the arguments, and hands them to the command's own file.

mod allocator;
mod commands;
mod comment_fields;
mod install;
mod live_export;
mod node_list;
mod output;
mod pause_json;
mod scheduler_choice;
mod signals;
mod source;

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use gpuvet_engine::{Context, admin, load_config};
use gpuvet_kube::Kubernetes;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_scheduler::Discover;
use gpuvet_slurm::Slurm;

use commands::{
    check, detach, diag, diag_link, doctor, drill, fleet, for_watcher, gpu, hub, job, kube, manual,
    mark, metrics, pause, preflight, relearn, report, rma, scan, setup, silence, size, spares,
    tend, why,
};
use output::Output;
use scheduler_choice::{Scope, of_this_host};

const WHERE_TO_START: &str = "\
    `gpuvet setup` tells Slurm of gpuvet, `gpuvet check` judges this node, and `gpuvet doctor` \
    checks the installation.\n\n\
    Slurm runs gpuvet-prolog, gpuvet-epilog and gpuvet-healthcheck. On Kubernetes, the chart runs \
    `gpuvet kube`, and fleet, why, pause, silence and doctor need only a kubeconfig. The config is \
    /etc/gpuvet/gpuvet.toml, and the state is in /var/lib/gpuvet. share/doc/gpuvet, beside this \
    program's directory, has the manual, and in conf/gpuvet.toml every key.";
const NAGIOS_STATUS: &str = "Exit status: 0 ok, 1 warn, 2 drain, 3 unknown or could not run";
const SETUP_STATUS: &str = "It finds slurm.conf as Slurm does, and asks no daemon. \
    Exit status: 0, or 3 if it could not run";
const DETACH_STATUS: &str = "Exit status: that of the command, or else 0; 3 if it could not run";
const PAUSE_STATUS: &str = "Run it as root or Slurm's own user, on any host that reaches Slurm, \
    or with a kubeconfig that may patch nodes. Exit status: 0 each node has it or will read it in \
    the scheduler, 1 the scheduler could not keep it, 3 could not run and changed nothing";
const KUBE_STATUS: &str = "It reads NODE_NAME, and KUBECONFIG or the pod's own credentials. \
    It runs until it is stopped. Exit status: 3 if it could not run";
const DOCTOR_STATUS: &str = "Exit status: 0 all is well, 1 something limits gpuvet, \
    2 something breaks it, 3 could not run";

/// Keeps jobs off bad GPUs on a Slurm or Kubernetes cluster.
#[derive(Parser)]
#[command(version, propagate_version = true, after_help = WHERE_TO_START)]
struct Arguments {
    /// Read this file in place of /etc/gpuvet/gpuvet.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    scheduler: scheduler_choice::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge this node now, and change nothing
    #[command(after_help = NAGIOS_STATUS)]
    Check {
        /// Do not run ipmitool or smartctl, or validate the InfoROM
        #[arg(long)]
        quick: bool,
    },
    /// Judge a saved kernel log: raw records, dmesg, journalctl, syslog, Loki or an
    /// nvidia-bug-report, as text or JSON, gzipped or not
    #[command(after_help = NAGIOS_STATUS)]
    Scan {
        /// `-` for standard input
        file: PathBuf,
        /// The node that the log is from, whose overrides apply. The default is this host
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
    /// Show the evidence and reasoning behind the state of this node, or of others
    Why(why::Arguments),
    /// For a prolog: test the GPUs that standard input names
    #[command(hide = true)]
    Preflight,
    /// For `gpuvet job`, in a step: answer each question on standard input with the job's view
    #[command(hide = true)]
    RelayViews,
    /// Show what a running job is doing, or where a job's GPU time went
    Job(job::Arguments),
    /// From inside a job: report a checkpoint or a training step
    Mark(mark::Arguments),
    /// Test this node's GPUs under load, or the fabric between nodes
    #[command(after_help = NAGIOS_STATUS)]
    Diag(diag::Arguments),
    /// One end of a test between two nodes
    #[command(hide = true)]
    DiagLink { server: String },
    /// On Slurm: rehearse a failure, with a made-up fault that touches no hardware and no one's job
    #[command(subcommand)]
    Drill(drill::Command),
    /// On Slurm: test idle nodes in turn, and lend out spare ones. Run it on one host
    Tend {
        /// One round, as from cron
        #[arg(long)]
        once: bool,
    },
    /// Print this node's metrics, in Prometheus text
    Metrics(metrics::Arguments),
    /// On Slurm: keep the fleet's history, write job comments and serve /metrics. Run it on the
    /// host that hub.node names
    Hub(hub::Arguments),
    /// Guard this Kubernetes node, and measure its pods. The chart's DaemonSet runs it
    #[command(after_help = KUBE_STATUS)]
    Kube,
    /// What needs attention in the cluster, worst first, and what to type next
    Fleet(fleet::Arguments),
    /// On the hub: one GPU's life, in every node that it has been in
    Gpu(gpu::Arguments),
    /// Bundle a GPU's evidence for its vendor and record its return, or list the open cases
    Rma(rma::Arguments),
    /// Review a period: use, queue waits, stranded GPUs and reliability, and on the hub incidents
    /// and the worst GPUs
    Report(report::Arguments),
    /// Size a dedicated pool from its jobs' history
    Size(size::Arguments),
    /// Size the reserve of spare nodes from the history of outages
    Spares(spares::Arguments),
    /// Show what this site's slurm.conf and plugstack.conf need for gpuvet, as a diff
    #[command(after_help = SETUP_STATUS)]
    Setup {
        /// Make the changes, and keep a backup of each file
        #[arg(long)]
        apply: bool,
    },
    /// Check the installation, and print the line that mends each mistake
    #[command(after_help = DOCTOR_STATUS)]
    Doctor,
    /// Have all nodes, or some, only observe for a while: no drain, refusal, repair or release
    #[command(after_help = PAUSE_STATUS)]
    Pause(pause::Arguments),
    /// End a pause. A fault that is still there then drains its node
    #[command(after_help = PAUSE_STATUS)]
    Unpause(pause::Nodes),
    /// Keep findings from draining this node, or others, for a while
    #[command(subcommand)]
    Silence(silence::Command),
    /// Forget what this node's links, ports and fans have been like, and on Kubernetes which GPUs it
    /// has had, after changing them on purpose
    Relearn,
    /// Keep gpuvet off this node's driver, to reset a GPU, change MIG mode or unload the module
    #[command(after_help = DETACH_STATUS)]
    Detach(detach::Arguments),
    /// End a `gpuvet detach` early
    Attach,
    /// Write the man pages and shell completions under a directory such as /usr/share
    #[command(hide = true)]
    Manual { share: PathBuf },
    #[command(flatten)]
    ForWatcher(for_watcher::Command),
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => return print_usage(&usage),
    };
    let as_json = arguments.json;
    allocator::report_as_json(as_json);
    match run(arguments) {
        Ok(output) => output.print(as_json),
        Err(error) => output::print_error(&error, as_json),
    }
}

/// Prints the help, the version, or what is wrong with the arguments.
fn print_usage(usage: &clap::Error) -> ExitCode {
    // If it cannot be printed, neither can that error.
    let _ = usage.print();
    if usage.use_stderr() {
        // clap's own status for a wrong argument, 2, would read as "drain".
        return output::could_not_run();
    }
    ExitCode::SUCCESS
}

fn discover_context(arguments: &Arguments) -> Result<Context> {
    let config = arguments.config.as_deref();
    let scheduler = match (&arguments.command, arguments.scheduler.apply()) {
        // Its children and its restarts have only its environment.
        (Command::Kube, _) if arguments.scheduler.name_a_cluster() => {
            bail!("the agent takes no --kubeconfig or --context; set KUBECONFIG")
        }
        (Command::Kube, _) => SchedulerKind::Kubernetes,
        (_, Some(named)) => named,
        // They do the same under either, and a mark must not wait for the choice.
        (Command::Mark(_) | Command::Scan { .. }, None) => SchedulerKind::default(),
        (Command::Check { .. } | Command::Metrics(_), None) => of_this_host(config, Scope::Host),
        (_, None) => of_this_host(config, Scope::Cluster),
    };
    match scheduler {
        SchedulerKind::Slurm => discover_context_of::<Slurm>(arguments),
        SchedulerKind::Kubernetes => discover_context_of::<Kubernetes>(arguments),
    }
}

fn discover_context_of<S: Discover>(arguments: &Arguments) -> Result<Context> {
    let config = arguments.config.as_deref();
    match arguments.command {
        // Its config file may be one that it is about to write.
        Command::Setup { .. } => Context::discover_or_default::<S>(None),
        Command::Job(_) | Command::RelayViews | Command::Mark(_) | Command::Manual { .. } => {
            Context::discover_or_default::<S>(config)
        }
        Command::ForWatcher(_) | Command::Preflight => Context::discover::<S>(config),
        // Its first check logs a mistake in the config.
        Command::Kube if !is_missing(config) => Context::discover::<S>(config),
        Command::Hub(_) | Command::Tend { .. } if !is_missing(config) => {
            Context::discover::<S>(config).inspect(warn_of_config_mistake)
        }
        _ => {
            // This is how an admin tries a new file, so nothing may stand in for that.
            if matches!(arguments.command, Command::Check { .. }) && config.is_some() {
                load_config(config.map(path::absolute).transpose()?.as_deref())?;
            }
            Context::discover_for_command::<S>(config).inspect(warn_of_config_mistake)
        }
    }
}

/// A file that is named and is not there is a mistake on the command line.
fn is_missing(config: Option<&Path>) -> bool {
    config.is_some_and(|file| !file.exists())
}

fn warn_of_config_mistake(context: &Context) {
    if let Some(mistake) = context.describe_config_mistake() {
        eprintln!("gpuvet: {mistake}");
    }
}

/// Fails for a command that cannot do its work on Kubernetes, or not on this host.
fn ensure_works_on_kubernetes(context: &Context, command: &Command) -> Result<()> {
    let (name, instead) = match command {
        Command::Setup { .. } => ("setup", "install the Helm chart, and run `gpuvet doctor`"),
        Command::Hub(_) => ("hub", "`gpuvet fleet` needs no hub"),
        Command::Gpu(_) => ("gpu", "`gpuvet why NODE` shows a GPU's open faults"),
        Command::Tend { .. } => ("tend", "`gpuvet diag` in an agent's pod tests its node"),
        Command::Drill(_) => ("drill", "`make demo-kube` rehearses a fault"),
        Command::Diag(diag) if diag.is_for_pairs() => (
            "diag --nodes",
            "`gpuvet diag` in an agent's pod tests its node",
        ),
        Command::Report(report) if report.asks_slurm() => {
            ("report", "`gpuvet job` and the metrics have the goodput")
        }
        Command::Spares(spares) if spares.asks_slurm() => {
            ("spares", "give a CSV of node,start,end with --outages FILE")
        }
        Command::Relearn | Command::Detach(_) | Command::Attach | Command::Rma(_) => {
            ensure!(
                admin::has_had_agent(context),
                "no agent has run on this host; run this in the pod of the node's agent, with \
                 `kubectl exec`"
            );
            return Ok(());
        }
        _ => return Ok(()),
    };
    bail!("`gpuvet {name}` works only with Slurm; on Kubernetes, {instead}")
}

fn run(arguments: Arguments) -> Result<Output> {
    let context = discover_context(&arguments)?;
    // Their JSON has Slurm's keys.
    let is_for_admins = matches!(
        arguments.command,
        Command::Why(_)
            | Command::Fleet(_)
            | Command::Pause(_)
            | Command::Unpause(_)
            | Command::Silence(_)
    );
    match context.installation.scheduler {
        SchedulerKind::Slurm => {
            if is_for_admins || matches!(arguments.command, Command::Doctor | Command::Job(_)) {
                scheduler_choice::warn_if_there_is_none(&context);
            }
            run_command(context, arguments)
        }
        SchedulerKind::Kubernetes => {
            ensure_works_on_kubernetes(&context, &arguments.command)?;
            let output = run_command(context, arguments)?;
            Ok(match is_for_admins {
                true => output.with_keys_for_kubernetes(),
                false => output,
            })
        }
    }
}

fn run_command(context: Context, arguments: Arguments) -> Result<Output> {
    let as_json = arguments.json;
    match arguments.command {
        Command::Check { quick } => check::run(&context, quick),
        Command::Scan { file, node } => scan::run(context.config, &file, node.as_deref()),
        Command::Why(arguments) => why::run(&context, &arguments),
        Command::Preflight => preflight::run(&context),
        Command::RelayViews => job::relay(&context),
        Command::Job(arguments) => job::run(&context, &arguments, as_json),
        Command::Mark(arguments) => mark::run(&context, arguments),
        Command::Diag(arguments) => diag::run(&context, &arguments),
        Command::DiagLink { server } => diag_link::run(&context, &server),
        Command::Drill(command) => drill::run(&context, &command),
        Command::Tend { once } => tend::run(context, once),
        Command::Metrics(arguments) => metrics::run(&context, &arguments),
        Command::Hub(arguments) => hub::run(context, &arguments),
        Command::Kube => kube::run(context),
        Command::Fleet(arguments) => fleet::run(&context, &arguments),
        Command::Gpu(arguments) => gpu::run(&context, &arguments),
        Command::Rma(arguments) => rma::run(&context, &arguments),
        Command::Report(arguments) => report::run(&context, &arguments, as_json),
        Command::Size(arguments) => size::run(&context, &arguments),
        Command::Spares(arguments) => spares::run(&context, &arguments),
        Command::Manual { share } => manual::run(Arguments::command(), &share),
        Command::Setup { apply } => setup::run(arguments.config.as_deref(), apply),
        Command::Doctor => doctor::run(&context),
        Command::Pause(arguments) => pause::pause(&context, arguments),
        Command::Unpause(nodes) => pause::unpause(&context, &nodes),
        Command::Silence(command) => silence::run(&context, command),
        Command::Detach(arguments) => detach::detach(&context, &arguments),
        Command::Attach => detach::attach(&context),
        Command::Relearn => relearn::run(&context),
        Command::ForWatcher(command) => for_watcher::run(&context, command),
    }
}
