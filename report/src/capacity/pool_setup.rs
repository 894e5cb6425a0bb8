//! The end of the page of `gpuvet size`: the lines that set the pool up.

use gpuvet_capacity::planning::kubernetes_pool::KubernetesSetup;
use gpuvet_capacity::planning::pool::PoolSetup;
use serde::Serialize;
use serde_json::Value;

use super::format::counted;
use crate::page::{Block, Section};

const TITLE: &str = "To enforce it";

/// The setup for the scheduler that the history is from. In JSON its name is the key.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Setup {
    /// A partition and its QOSs.
    Slurm(PoolSetup),
    /// A taint, its toleration and quotas.
    Kubernetes(KubernetesSetup),
}

impl Setup {
    pub(super) fn sections(&self, gpus: u32) -> Vec<Section> {
        match self {
            Self::Slurm(setup) => vec![Section::new(TITLE, [slurm_lines(setup)])],
            Self::Kubernetes(setup) => vec![
                Section::new(TITLE, [kubectl_lines(setup, gpus)]),
                Section::new(
                    "To run in it, add this to a Job's spec.template.spec",
                    [Block::Lines(yaml(&setup.pod_spec))],
                ),
            ],
        }
    }
}

fn slurm_lines(setup: &PoolSetup) -> Block {
    let warning =
        "# slurm.conf. With limits enforced, only users who are in an account can submit jobs.";
    let mut lines = setup.sacctmgr.clone();
    lines.push(String::new());
    lines.push(warning.into());
    lines.extend_from_slice(&setup.slurm_conf);
    Block::Lines(lines)
}

/// A script that can be pasted with its indentation, which a here-document could not.
fn kubectl_lines(setup: &KubernetesSetup, gpus: u32) -> Block {
    let mut lines = vec![
        "# First have the DaemonSets of GPU nodes, such as the device plugin, tolerate the taint."
            .into(),
    ];
    if setup.nodes.is_empty() {
        let gpus = counted(gpus, "GPU");
        lines.push(format!("# Then pick nodes with {gpus} in all:"));
        lines.push(format!("# kubectl label nodes NODE {}", setup.label));
    }
    lines.extend_from_slice(&setup.kubectl);
    if setup.has_claims {
        lines.push("# The quota does not count DRA claims. Only the nodes limit those.".into());
    }
    lines.push("echo '".into());
    lines.extend(yaml(&setup.manifest));
    lines.push("' | kubectl apply --filename -".into());
    Block::Lines(lines)
}

/// Every string of one line is in quotes, because kubectl takes a bare `no` or `y` for a boolean.
fn yaml(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                if value.is_object() || value[0].is_object() {
                    lines.push(format!("{key}:"));
                    lines.extend(yaml(value).iter().map(|line| format!("  {line}")));
                } else if let Some(text) = value.as_str().filter(|text| text.contains('\n')) {
                    lines.push(format!("{key}: |-"));
                    lines.extend(text.lines().map(|line| format!("  {line}")));
                } else {
                    lines.push(format!("{key}: {value}"));
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                for (index, line) in yaml(item).iter().enumerate() {
                    let mark = if index == 0 { '-' } else { ' ' };
                    lines.push(format!("{mark} {line}"));
                }
            }
        }
        scalar => lines.push(scalar.to_string()),
    }
    lines
}
