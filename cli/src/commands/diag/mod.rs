//! `gpuvet diag`.

mod node;
mod pairs;
mod progress;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuvet_diag::cluster::fabric;
use gpuvet_diag::local::{Purpose, Request, load_test};
use gpuvet_engine::Context;
use gpuvet_model::config::Level;

use crate::output::Output;
use crate::signals::stop_on_signal;
use progress::Progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// quick takes under 30 s, standard about 2 minutes, and long half an hour
    #[arg(long, default_value = "quick", value_parser = level_parser())]
    level: Level,
    /// Run `dcgmi diag` at this level; 0 leaves it out
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=4))]
    dcgm: Option<u8>,
    /// Act on the result: drain the node if it fails, and count a pass towards its return
    #[arg(long)]
    record: bool,
    /// On Slurm: test the fabric between these idle nodes, in pairs, and find which are at fault
    #[arg(long, value_name = "LIST", conflicts_with_all = ["level", "dcgm", "record"])]
    nodes: Option<String>,
    /// For gpuvet's own runs.
    #[arg(long, hide = true)]
    purpose: Option<OwnPurpose>,
}

/// Why gpuvet has started a test itself.
#[derive(Clone, Copy, clap::ValueEnum)]
enum OwnPurpose {
    Gate,
    Idle,
}

impl Arguments {
    /// Whether it tests the fabric between nodes, and not this node.
    pub fn is_for_pairs(&self) -> bool {
        self.nodes.is_some()
    }

    fn purpose(&self) -> Purpose<'static> {
        match self.purpose {
            Some(OwnPurpose::Gate) => Purpose::Gate,
            Some(OwnPurpose::Idle) => Purpose::Idle,
            None if self.record => Purpose::Record,
            None => Purpose::Inspect,
        }
    }
}

fn level_parser() -> impl TypedValueParser<Value = Level> {
    let names = Level::ALL.iter().map(|level| level.name());
    PossibleValuesParser::new(names).try_map(|name| Level::from_name(&name).ok_or("no such level"))
}

/// Tests this node, or with `--nodes` the fabric between others.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let stop = stop_on_signal()?;
    let progress = Progress::new();
    if let Some(list) = &arguments.nodes {
        let search = fabric::search(context, list, stop, &|step| progress.begin(step, None))?;
        return pairs::output(&search);
    }

    let request = Request {
        level: arguments.level,
        purpose: arguments.purpose(),
        dcgm_level: arguments.dcgm,
        stop,
        progress: &|step, span| progress.begin(step, span),
    };
    let results = load_test::run(context, &request)?;
    node::output(context.node(), arguments.level, &results)
}
