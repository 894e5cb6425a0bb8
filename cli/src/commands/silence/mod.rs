//! `gpuvet silence`.

mod print;

use std::time::Duration;

use anyhow::{Result, bail};
use gpuvet_engine::Context;
use gpuvet_engine::admin::cluster_silence::{self, is_compute_node};
use gpuvet_engine::admin::{author, silence};
use gpuvet_model::checks::Check;
use gpuvet_model::config::overrides::known_xid;
use gpuvet_model::health::new_silence::{LONGEST_NOTE, NewSilence};
use gpuvet_model::health::silence::CLUSTER_IDS;
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::spelling::nearest;

use crate::node_list::Selector;
use crate::output::Output;
use crate::source::parse_any_duration;
pub use print::{SilenceJson, silences_table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Silence an Xid, a check, a GPU, a part, or with none of these the whole node
    Add(Add),
    /// Show the silences in force: on a compute node its own, and elsewhere the cluster's
    List(Nodes),
    /// End a silence, on every node that has it
    Remove {
        /// As `gpuvet silence list` shows it
        id: u32,
        /// Only on these nodes, such as n5 or 'n[001-040]'
        #[arg(long = "nodes", value_name = "LIST")]
        list: Option<String>,
        #[command(flatten)]
        selector: Selector,
    },
}

#[derive(clap::Args)]
pub struct Nodes {
    /// These nodes, such as n5 or 'n[001-040]', in place of this one
    #[arg(long = "nodes", value_name = "LIST")]
    list: Option<String>,
    #[command(flatten)]
    selector: Selector,
    /// Every node of the cluster
    #[arg(long, conflicts_with_all = ["list", "selector"])]
    all_nodes: bool,
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    nodes: Nodes,
    /// How long, such as 2h or 7days
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_any_duration)]
    span: Duration,
    /// Why, for whoever comes after you
    #[arg(long)]
    note: String,
    /// One Xid. On a head node or a laptop, it is for every node unless --nodes says otherwise
    #[arg(long, value_name = "N", value_parser = parse_xid)]
    xid: Option<u32>,
    /// As `gpuvet check` names it
    #[arg(long, value_parser = parse_check)]
    check: Option<Check>,
    /// Its number in nvidia-smi, or the start of its UUID
    #[arg(long)]
    gpu: Option<String>,
    /// A port, disk, sensor or site check, as its finding begins: mlx5_0, NIC, nvme1
    #[arg(long)]
    part: Option<String>,
}

impl Nodes {
    /// Whether the command is for this host alone.
    fn are_this_node(&self, context: &Context) -> bool {
        !self.are_given() && is_compute_node(context)
    }

    fn are_given(&self) -> bool {
        self.list.is_some() || self.selector.is_given() || self.all_nodes
    }

    fn list(&self, context: &Context) -> Result<Option<String>> {
        self.selector.or_list(context, self.list.as_deref())
    }
}

/// Lists or changes the silences of this node, or of others.
pub fn run(context: &Context, command: Command) -> Result<Output> {
    let scheduler = context.installation.scheduler.title();
    match command {
        Command::Add(arguments) => add(context, arguments),
        Command::List(nodes) if nodes.are_this_node(context) => {
            print::output(&silence::list(context)?, scheduler)
        }
        Command::List(nodes) => print::list(&cluster_silence::list(
            context,
            nodes.list(context)?.as_deref(),
        )?),
        Command::Remove { id, list, selector } => {
            let nodes = selector.or_list(context, list.as_deref())?;
            if nodes.is_none() && !CLUSTER_IDS.contains(&id) && is_compute_node(context) {
                return print::output(&silence::remove(context, id)?, scheduler);
            }
            let change = cluster_silence::remove(context, nodes.as_deref(), id)?;
            print::removed(&change, scheduler)
        }
    }
}

fn add(context: &Context, arguments: Add) -> Result<Output> {
    let scheduler = context.installation.scheduler.title();
    let nodes = arguments.nodes;
    let new = NewSilence {
        span: arguments.span,
        note: arguments.note,
        check: arguments.check,
        xid: arguments.xid,
        gpu: arguments.gpu,
        part: arguments.part,
        author: Some(author()),
    };
    if nodes.are_this_node(context) {
        if new.note_length() > LONGEST_NOTE {
            eprintln!("gpuvet: only the first {LONGEST_NOTE} characters of --note are kept");
        }
        return print::output(&silence::add(context, new)?, scheduler);
    }
    // To forget --nodes must not switch off a check, or all of them, in the whole cluster.
    if !nodes.are_given() && new.xid.is_none() {
        let host = context.node();
        let lists = match context.installation.scheduler {
            SchedulerKind::Slurm => "--nodes LIST",
            SchedulerKind::Kubernetes => "--nodes LIST, --selector",
        };
        bail!("{host} is not a compute node, so give {lists} or --all-nodes");
    }
    let change = cluster_silence::add(context, nodes.list(context)?.as_deref(), new)?;
    print::added(&change, scheduler)
}

fn parse_xid(text: &str) -> Result<u32, String> {
    let code = text
        .parse()
        .or(Err("expected an Xid's number, such as 79"))?;
    known_xid(code).map_err(|error| error.to_string())
}

fn parse_check(name: &str) -> Result<Check, String> {
    if let Some(check) = Check::from_name(name) {
        return Ok(check);
    }
    let known = Check::ALL.iter().map(|check| check.name());
    Err(match nearest(name, known) {
        Some(near) => format!("there is no such check; did you mean `{near}`?"),
        None => "there is no such check; `gpuvet check` names each finding's".into(),
    })
}
