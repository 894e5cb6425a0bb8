//! The nodes that an admin names, in any of the ways that their scheduler has.

use anyhow::{Context as _, Result, ensure};
use gpuvet_engine::Context;
use gpuvet_model::types::hostlist;

/// How `kubectl get nodes -o name` begins each name.
const KIND: &str = "node/";

#[derive(clap::Args)]
pub struct Selector {
    /// On Kubernetes: the nodes with these labels, such as pool=h100
    #[arg(long, short = 'l', value_name = "LABELS", conflicts_with = "list")]
    selector: Option<String>,
}

impl Selector {
    /// The nodes that match, as a list, or else the `list` that the admin has given.
    pub fn or_list(&self, context: &Context, list: Option<&str>) -> Result<Option<String>> {
        let scheduler = context.scheduler();
        let reports = scheduler.reports();
        let Some(selector) = &self.selector else {
            let plain = |list: &str| match reports {
                Some(_) => list.replace(KIND, ""),
                None => list.into(),
            };
            return Ok(list.map(plain));
        };

        // An unset variable must not mean all nodes.
        ensure!(!selector.trim().is_empty(), "--selector is empty");
        let reports = reports.context("--selector is for Kubernetes, whose nodes have labels")?;
        let mut nodes = reports.reported_nodes(Some(selector))?;
        nodes.retain(|node| node.is_guarded());
        ensure!(
            !nodes.is_empty(),
            "no node with GPUs or an agent matches {selector}"
        );
        Ok(Some(hostlist::compress(nodes.iter().map(|it| it.name()))))
    }

    /// Whether the admin has given one.
    pub fn is_given(&self) -> bool {
        self.selector.is_some()
    }
}
