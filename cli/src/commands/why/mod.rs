//! `gpuvet why`.

mod groups;
mod json;
mod list;
mod text;

use anyhow::Result;
use gpuvet_engine::{Context, admin};

use crate::node_list::Selector;
use crate::output::Output;
use json::{ListOutput, WhyOutput};

/// On a head node, the answer could pass for one about the cluster.
const ONLY_THIS_HOST: &str =
    "\n\nThat is about this host alone. For other nodes, run `gpuvet why LIST` or `gpuvet fleet`.";

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as n5 or 'n[001-040]'. On Slurm they can answer only to a host that runs slurmd, as the
    /// hub's does; elsewhere it shows what Slurm knows. On Kubernetes it shows their last reports
    #[arg(value_name = "NODES")]
    list: Vec<String>,
    #[command(flatten)]
    selector: Selector,
}

/// Explains the nodes, or else this one. The status is 0 whatever their state.
pub fn run(context: &Context, arguments: &Arguments) -> Result<Output> {
    let Arguments { list, selector } = arguments;
    let list = (!list.is_empty()).then(|| list.join(","));
    let nodes = selector.or_list(context, list.as_deref())?;
    let nodes = nodes.as_deref();
    let answers = admin::why(context, nodes)?;
    // A script that gives a list gets one form, however few nodes are in it.
    let is_list = selector.is_given() || nodes.is_some_and(|nodes| nodes.contains(['[', ',']));
    if let ([answer], false) = (&answers[..], is_list) {
        let mut text = text::render(answer, &context.config);
        if nodes.is_none() && (context.is_hub() || answer.scheduler.is_err()) {
            text += ONLY_THIS_HOST;
        }
        return Output::new(text, &WhyOutput::from(answer), 0);
    }
    let groups = groups::of(&answers);
    let text = list::render(&groups, &context.config);
    Output::new(text, &ListOutput::new(&answers, &groups), 0)
}
