//! `gpuvet size`: how many GPUs a dedicated pool needs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_capacity::calendar::{Period, UnixSecs, WEEK};
use gpuvet_capacity::input::kubectl::{self, ADVISED_COMMAND, LabelFilter};
use gpuvet_capacity::input::sacct::{self, ColumnChoice};
use gpuvet_capacity::input::{Export, Input, Purpose};
use gpuvet_capacity::names::Patterns;
use gpuvet_capacity::planning::history::{History, Job};
use gpuvet_capacity::planning::kubernetes_pool::{self, GpuRequests, is_dns_label, is_dns_name};
use gpuvet_capacity::planning::options::{KindRule, SizingOptions};
use gpuvet_capacity::planning::outages::to_span;
use gpuvet_capacity::planning::pool;
use gpuvet_capacity::planning::sizing::{self, Sizing};
use gpuvet_engine::Context;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_report::capacity::pool_setup::Setup;
use gpuvet_report::capacity::size::page;
use serde::Serialize;

use crate::live_export;
use crate::output::Output;
use crate::source::{self, Source, parse_duration, parse_positive};

/// How far back Slurm is asked by default.
const USUAL_PERIOD_S: u32 = 12 * WEEK;
/// Slurm's name for all of its nodes.
const ALL_NODES: &str = "ALL";

#[derive(clap::Args)]
pub struct Arguments {
    /// As with --sacct or --kubectl, whichever fits the first file
    #[arg(value_name = "FILE", conflicts_with_all = ["sacct", "kubectl"])]
    files: Vec<PathBuf>,
    /// Read this export, or - for standard input, in place of Slurm's last 12 weeks
    #[arg(long, value_name = "FILE")]
    sacct: Option<PathBuf>,
    /// Read Jobs and pods from these files of `kubectl get -o json`, or - for standard input
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["sacct", "user", "columns", "delimiter", "dates"])]
    kubectl: Vec<PathBuf>,
    /// How many hours a day a GPU can really be kept busy
    #[arg(long, value_name = "HOURS", default_value = "20", value_parser = parse_positive::<24>)]
    usable_hours: f64,
    /// The work that arrives in this time should be done in it
    #[arg(long, value_name = "TIME", default_value = "4h", value_parser = parse_duration)]
    window: Duration,
    /// GPUs to add for failures
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(..1_000_000))]
    spare: u32,
    /// The cost of one GPU-hour, in place of capacity.gpu_hour_cost
    #[arg(long, value_parser = parse_positive::<1_000_000_000>)]
    rate: Option<f64>,
    /// A kind of run, by its QOS or job name. Give the most urgent first [default: each QOS]
    #[arg(long, value_name = "NAME=PATTERNS", value_parser = parse_kind)]
    kind: Vec<KindRule>,
    /// Replay on these sizes
    #[arg(long = "try", value_name = "N,…", value_delimiter = ',')]
    sizes: Vec<u32>,
    /// What the pool has today, for the growth triggers
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// A trigger fires when some job waits longer than this on --wait-days in a row
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    long_wait: Duration,
    /// How many days in a row with a long wait fire that trigger
    #[arg(long, value_name = "N", default_value = "3")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..1000))]
    wait_days: u32,
    /// The name of the pool's partition and QOS, or of its taint and quota
    #[arg(long, value_name = "NAME", default_value = "eval", value_parser = parse_plain_name)]
    pool: String,
    /// The pool's nodes
    #[arg(long, value_name = "LIST", default_value = ALL_NODES, value_parser = parse_node_list)]
    pool_nodes: String,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    source: source::Arguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which jobs (each takes patterns such as 'eval-*,bench')")]
struct Filter {
    /// Only jobs with such a name
    #[arg(long, value_name = "PATTERNS")]
    name: Option<String>,
    /// Only these users' jobs
    #[arg(long, value_name = "PATTERNS")]
    user: Option<String>,
    /// Only jobs charged to these accounts, or in these namespaces
    #[arg(long, visible_alias = "namespace", value_name = "PATTERNS")]
    account: Option<String>,
    /// Only Jobs and pods with such a label. Each that you give must fit
    #[arg(long, value_name = "KEY=PATTERNS", value_parser = parse_label)]
    label: Vec<LabelFilter>,
    /// Only jobs with such a QOS or priority class
    #[arg(long, value_name = "PATTERNS")]
    qos: Option<String>,
    /// Only jobs in these partitions, or in these queues of Kueue's
    #[arg(long, value_name = "PATTERNS")]
    partition: Option<String>,
    /// Only jobs on these types of GPU
    #[arg(long, value_name = "PATTERNS")]
    gpu_type: Option<String>,
}

/// Gives one of a job's names.
type NameOf = for<'a> fn(&'a History, &Job) -> &'a [u8];

/// One option of the filter that the user gave.
struct Condition {
    patterns: Patterns,
    /// What an export must have for the condition to be tested.
    column: ColumnChoice,
    name_of: NameOf,
}

impl Filter {
    fn conditions(&self) -> Vec<Condition> {
        let all = [
            Condition::given(&self.name, &["JobName"], |all, job| {
                all.job_names.get(job.name)
            }),
            Condition::given(&self.user, &["User"], |all, job| {
                all.name(job.user).as_bytes()
            }),
            Condition::given(&self.account, &["Account"], |all, job| {
                all.name(job.account).as_bytes()
            }),
            Condition::given(&self.qos, &["QOS"], |all, job| all.name(job.qos).as_bytes()),
            Condition::given(&self.partition, &["Partition"], |all, job| {
                all.name(job.partition).as_bytes()
            }),
            Condition::given(&self.gpu_type, &["AllocTRES", "ReqTRES"], |all, job| {
                all.name(job.gpu_type).as_bytes()
            }),
        ];
        all.into_iter().flatten().collect()
    }
}

impl Condition {
    fn given(option: &Option<String>, column: ColumnChoice, name_of: NameOf) -> Option<Self> {
        Some(Self {
            patterns: Patterns::new(option.as_ref()?),
            column,
            name_of,
        })
    }
}

fn parse_plain_name(text: &str) -> Result<String, &'static str> {
    if !pool::is_plain(text) {
        return Err("a name has only letters, digits, -, _ and .");
    }
    Ok(text.into())
}

fn parse_kind(text: &str) -> Result<KindRule, &'static str> {
    let (name, patterns) = text
        .split_once('=')
        .ok_or("expected a name and its patterns, such as release='rel-*,hotfix'")?;
    Ok(KindRule {
        name: parse_plain_name(name)?,
        patterns: Patterns::new(patterns),
    })
}

fn parse_label(text: &str) -> Result<LabelFilter, &'static str> {
    let parts = text.split_once('=');
    let (key, values) = parts
        .filter(|(key, values)| !key.is_empty() && !key.ends_with('!') && !values.contains('='))
        .ok_or("expected one label and its patterns, such as team='bio-*,chem'")?;
    Ok(LabelFilter {
        key: key.into(),
        values: Patterns::new(values),
    })
}

/// Checks a list of nodes, and puts commas for its spaces, which would end it in slurm.conf.
fn parse_node_list(text: &str) -> Result<String, String> {
    hostlist::expand(text).map_err(|error| error.to_string())?;
    let parts: Vec<&str> = text.split_whitespace().collect();
    Ok(parts.join(","))
}

#[derive(Serialize)]
struct SizeOutput {
    #[serde(flatten)]
    sizing: Sizing,
    period: String,
    #[serde(flatten)]
    setup: Setup,
    notes: Vec<String>,
}

/// Sizes a pool for the jobs in an export of either scheduler's, or in Slurm's database.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let source = Source::new(context, &arguments.source);
    let conditions = arguments.filter.conditions();
    let (mut export, asked, target) = read_history(context, arguments, &source, &conditions)?;
    export.ensure_jobs()?;
    let asked = asked.unwrap_or(export.history.begins..UnixSecs::MAX);

    let whole_input = export.history.span();
    select_jobs(&mut export, &conditions, &source.bounds_or(&asked))?;
    let period = choose_period(&mut export, &source, &whole_input)?;

    let options = sizing_options(context, arguments);
    let sizing = sizing::size(&mut export.history, &period, &options)
        .context("none of these jobs has started yet")?;
    for &gpus in options.candidates.iter().chain(&options.present_gpus) {
        ensure!(
            gpus >= sizing.widest_job,
            "a pool of {gpus} GPUs cannot run the widest job, which has {}",
            sizing.widest_job
        );
    }

    let (name, gpus, history) = (&arguments.pool, sizing.gpus, &export.history);
    let setup = match target {
        Target::Slurm => {
            let nodes = &arguments.pool_nodes;
            Setup::Slurm(pool::setup(name, nodes, gpus, &options.kinds, history))
        }
        Target::Kubernetes { nodes, requests } => Setup::Kubernetes(kubernetes_pool::setup(
            name, nodes, gpus, &requests, history,
        )),
    };
    let period = source.calendar().format_period(&period);
    let text = page(&sizing, &options, &period, &setup, &export.notes).text();
    let output = SizeOutput {
        sizing,
        period,
        setup,
        notes: export.notes,
    };
    Output::new(text, &output, 0)
}

/// The scheduler that the history is from, and that the pool is for.
enum Target {
    Slurm,
    Kubernetes {
        nodes: Vec<String>,
        requests: GpuRequests,
    },
}

/// The period is the one that Slurm was asked about, if it was.
fn read_history(
    context: &Context,
    arguments: &Arguments,
    source: &Source,
    conditions: &[Condition],
) -> Result<(Export, Option<Period>, Target)> {
    let labels = &arguments.filter.label;
    let named = arguments.files.iter().chain(&arguments.kubectl);
    let mut inputs = named.chain(&arguments.sacct).map(|file| Input::open(file));
    let first = inputs.next().transpose()?;
    let is_from_kubernetes = match &first {
        Some(first) if !arguments.files.is_empty() => first.is_from_kubernetes()?,
        _ => !arguments.kubectl.is_empty(),
    };
    if is_from_kubernetes {
        ensure!(
            arguments.filter.user.is_none(),
            "Jobs and pods have no user; pick them with --namespace or --label"
        );
        let nodes = kubernetes_nodes(arguments)?;
        let inputs = first.map(Ok).into_iter().chain(inputs);
        let (export, requests) = kubectl::read(inputs, &source.dialect, labels)?;
        return Ok((export, None, Target::Kubernetes { nodes, requests }));
    }
    ensure!(labels.is_empty(), "--label goes only with --kubectl");
    ensure!(
        arguments.files.len() <= 1,
        "give one export of sacct's, or join them first"
    );
    if let Some(input) = &first {
        let export = from_sacct(input, source, conditions, &arguments.kind)?;
        return Ok((export, None, Target::Slurm));
    }

    ensure!(
        context.installation.scheduler == SchedulerKind::Slurm,
        "Kubernetes has no accounting to ask. Give the Jobs that it still has:\n  \
         {ADVISED_COMMAND} | gpuvet size --kubectl -"
    );
    let asked = period_to_ask_about(source)?;
    let export = live_export::jobs(context, source, &asked, Purpose::Sizing)?;
    Ok((export, Some(asked), Target::Slurm))
}

/// Checks the pool's names, and returns its nodes. A taint on all nodes would stop the cluster, so
/// by default there are none.
fn kubernetes_nodes(arguments: &Arguments) -> Result<Vec<String>> {
    let name = &arguments.pool;
    ensure!(
        is_dns_label(name) && !name.starts_with("system-"),
        "Kubernetes takes no pool named {name}: use up to 63 small letters, digits and -, \
         and do not begin with system-"
    );
    if arguments.pool_nodes == ALL_NODES {
        return Ok(Vec::new());
    }
    let nodes = hostlist::expand(&arguments.pool_nodes)?;
    if let Some(node) = nodes.iter().find(|node| !is_dns_name(node)) {
        bail!("no node of Kubernetes can be named {node}");
    }
    Ok(nodes)
}

fn from_sacct(
    input: &Input,
    source: &Source,
    conditions: &[Condition],
    kinds: &[KindRule],
) -> Result<Export> {
    let mut columns: Vec<ColumnChoice> = conditions.iter().map(|one| one.column).collect();
    if !kinds.is_empty() {
        columns.push(&["JobName", "QOS"]);
    }
    sacct::read(input, &source.dialect, Purpose::Sizing, &columns, None)
}

/// By default it begins at a midnight, so that its first day is whole.
fn period_to_ask_about(source: &Source) -> Result<Period> {
    let mut period = source.recent(USUAL_PERIOD_S)?;
    if source.since.is_none() {
        period.start = source.calendar().day_of(period.start).start;
    }
    Ok(period)
}

/// Keeps the jobs that arrived in the period and meet every condition. It fails if none does.
fn select_jobs(export: &mut Export, conditions: &[Condition], period: &Period) -> Result<()> {
    let history = &mut export.history;
    let all = history.jobs.len();
    history.keep_arrivals_in(period);
    let mut jobs = std::mem::take(&mut history.jobs);
    for condition in conditions {
        jobs.retain(|job| {
            condition
                .patterns
                .matches((condition.name_of)(history, job))
        });
    }
    ensure!(
        !jobs.is_empty(),
        "none of its {all} GPU jobs is in the filter and the period"
    );

    let left_out = all - jobs.len();
    history.jobs = jobs;
    if left_out > 0 {
        let note = format!("jobs that the filter or the period leaves out: {left_out}");
        export.notes.push(note);
    }
    Ok(())
}

/// The period that the user gave, or else the whole days from the first arrival to the last. A
/// last day that was not over is left out.
fn choose_period(export: &mut Export, source: &Source, whole_input: &Period) -> Result<Period> {
    let calendar = source.calendar();
    let jobs = &export.history.jobs;
    let (Some(first), Some(last)) = (jobs.first(), jobs.last()) else {
        bail!("there is no job to size a pool for");
    };
    let whole_days = calendar.day_of(first.eligible).start..calendar.day_of(last.eligible).end;
    let period = source.period_or(&whole_days)?;
    if source.is_bounded() {
        let note = source::note_on_time_beyond(&to_span(&period), &to_span(whole_input));
        export.notes.extend(note);
    }

    let period = sizing::without_unfinished_day(&period, export.made_at, calendar);
    let too_recent = jobs.len() - jobs.partition_point(|job| job.eligible < period.end);
    if too_recent > 0 {
        let note = format!("jobs left out because their day was not over: {too_recent}");
        export.notes.push(note);
    }
    Ok(period)
}

fn sizing_options(context: &Context, arguments: &Arguments) -> SizingOptions {
    SizingOptions {
        usable_h: arguments.usable_hours,
        window: arguments.window,
        spare: arguments.spare,
        rate: arguments.rate.or(context.config.capacity.gpu_hour_cost),
        kinds: arguments.kind.clone(),
        candidates: arguments.sizes.clone(),
        present_gpus: arguments.gpus,
        long_wait: arguments.long_wait,
        long_wait_days: arguments.wait_days,
    }
}
