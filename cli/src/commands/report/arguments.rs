//! The options of `gpuvet report`.

use std::path::PathBuf;
use std::time::Duration;

use gpuvet_capacity::planning::stranded::NodeSize;

use crate::source::{self, parse_duration, parse_positive};

#[derive(clap::Args)]
pub struct Arguments {
    /// Read this export, or - for standard input, and ask neither Slurm nor the hub
    #[arg(long, value_name = "FILE")]
    pub(super) sacct: Option<PathBuf>,
    /// Only the jobs charged to these accounts, such as physics or 'bio-*,chem'
    #[arg(long, value_name = "PATTERNS")]
    pub(super) account: Option<String>,
    /// Only the jobs of these users
    #[arg(long, value_name = "PATTERNS")]
    pub(super) user: Option<String>,
    /// Write one self-contained HTML page, to FILE or else to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub(super) html: Option<PathBuf>,
    /// Print one table as CSV
    #[arg(long, value_name = "TABLE", num_args = 0..=1, default_missing_value = "groups")]
    #[arg(conflicts_with_all = ["html", "json"])]
    pub(super) csv: Option<Table>,
    /// The cost of one GPU-hour, in place of capacity.gpu_hour_cost
    #[arg(long, value_parser = parse_positive::<1_000_000_000>)]
    pub(super) rate: Option<f64>,
    /// How many GPUs the cluster has, for an export
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) gpus: Option<u32>,
    /// How many GPU nodes the cluster has, for an export
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) nodes: Option<u32>,
    /// The GPUs of each node, to find jobs that block them
    #[arg(long, value_name = "N", requires = "node_cpus")]
    pub(super) node_gpus: Option<u32>,
    /// The CPUs of each node, to go with --node-gpus
    #[arg(long, value_name = "N", requires = "node_gpus")]
    pub(super) node_cpus: Option<u32>,
    /// CSV of node,start,end, in place of Slurm's node events
    #[arg(long, value_name = "FILE")]
    pub(super) outages: Option<PathBuf>,
    /// CSV of start,end and optionally node, in place of Slurm's maintenance reservations
    #[arg(long, value_name = "FILE")]
    pub(super) maintenance: Option<PathBuf>,
    /// Give the checkpoint interval for jobs of so many nodes
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) job_nodes: Vec<u32>,
    /// How long a job takes to save a checkpoint
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    pub(super) checkpoint_takes: Duration,
    #[command(flatten)]
    pub(super) source: source::Arguments,
}

impl Arguments {
    /// Whether it asks Slurm, for lack of a file.
    pub fn asks_slurm(&self) -> bool {
        self.sacct.is_none()
    }

    pub(super) fn node_size(&self) -> Option<NodeSize> {
        Some(NodeSize {
            gpus: self.node_gpus?,
            cpus: self.node_cpus?,
        })
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Table {
    Groups,
    Days,
    Stranded,
    Objectives,
    Nodes,
    Checkpoints,
}
