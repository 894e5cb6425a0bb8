//! Reads an answer that has come through a step. The job's owner can write anything there, also
//! when it is root who asks, so what it may cost goes by the size of the job.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use gpuvet_engine::live::relay::Answer;
use gpuvet_model::live::JobView;
use gpuvet_model::types::hostlist;
use gpuvet_model::types::text::one_line;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// About twice what the fullest node has, and many times what most have.
const BYTES_PER_NODE: usize = 1 << 20;
const MOST_BYTES: usize = 256 << 20;
/// Of objects and lists. Two bytes of JSON can stand for hundreds in memory.
const VALUES_PER_NODE: usize = 1 << 13;
const MOST_VALUES: usize = 1 << 22;

/// An [`Answer`] that takes no memory.
type Outline = Result<NodeCount, IgnoredAny>;

#[derive(Deserialize)]
struct NodeCount {
    #[serde(default)]
    nodes: Vec<IgnoredAny>,
}

/// What an answer about one job may hold.
pub struct Limits {
    nodes: BTreeSet<String>,
}

impl Limits {
    /// For a job on this host list.
    pub fn of(nodes: &str) -> Result<Self> {
        let nodes = hostlist::expand(nodes)?.into_iter().collect();
        Ok(Self { nodes })
    }

    /// The length of the longest answer.
    pub fn bytes(&self) -> usize {
        (self.nodes.len() * BYTES_PER_NODE).min(MOST_BYTES)
    }

    /// The view in an answer, with only the job's nodes, and each of them once.
    pub fn read(&self, json: &[u8]) -> Result<JobView> {
        // serde's errors quote the text.
        let mut view = self
            .parse(json)
            .map_err(|why| anyhow!(one_line(&why.to_string())))?;
        let mut unseen = self.nodes.clone();
        view.nodes.retain(|it| unseen.remove(&it.node));
        view.silent.retain(|it| unseen.remove(&it.node));
        Ok(view)
    }

    fn parse(&self, json: &[u8]) -> Result<JobView> {
        let most_values = (self.nodes.len() * VALUES_PER_NODE).min(MOST_VALUES);
        let values = json.iter().filter(|byte| b"{[".contains(byte)).count();
        let outline: Outline = serde_json::from_slice(json)?;
        let nodes = outline.map_or(0, |view| view.nodes.len());
        // The job may have given up nodes that still answer.
        let most_nodes = self.nodes.len().max(VALUES_PER_NODE);
        ensure!(
            values <= most_values && nodes <= most_nodes,
            "the step's answer is too large for this job"
        );
        serde_json::from_slice::<Answer>(json)?.map_err(|why| anyhow!(why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(nodes: &str, json: &str) -> Result<JobView, String> {
        let view = Limits::of(nodes).unwrap().read(json.as_bytes());
        view.map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_short_text_cannot_stand_for_a_huge_view() {
        for (nodes, start, end) in [
            ("n1", r#"{"Ok":{"nodes":[{"gpus":["#, "]}]}}"),
            ("n[1-1000]", r#"{"Ok":{"nodes":["#, "]}}"),
        ] {
            for value in ["{}", "[]"] {
                let json = format!("{start}{}{end}", vec![value; 10_000].join(","));
                assert!(read(nodes, &json).is_err_and(|why| why.contains("too large")));
            }
        }
    }

    #[test]
    fn only_the_jobs_nodes_are_kept() {
        let json = r#"{"Ok":{"nodes":[{"node":"n1"},{"node":"n1"},{"node":"n9"}],
            "silent":[{"node":"n1"},{"node":"n2"},{"node":"n8"}]}}"#;
        let view = read("n[1-2]", json).unwrap();
        assert_eq!((view.nodes.len(), view.silent.len()), (1, 1));
        assert_eq!([&view.nodes[0].node, &view.silent[0].node], ["n1", "n2"]);
    }

    #[test]
    fn an_error_is_one_short_line() {
        let text = r"\n\u001b[2J".repeat(1000);
        for json in [r#"{"Err":"TEXT"}"#, r#"{"Ok":{"silent":"TEXT"}}"#] {
            let why = read("n1", &json.replace("TEXT", &text)).unwrap_err();
            assert!(why.len() <= 160 && !why.contains(['\n', '\x1b']), "{why}");
        }
    }
}
