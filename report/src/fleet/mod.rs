//! The page of `gpuvet fleet`.

mod attention;
mod header;
mod unused_jobs;
mod view;
mod would_have;

use gpuvet_fleet::analysis::Overview;

use crate::page::{Block, Page, Section};
pub use view::View;

/// Shows the counts and the controls, what observe mode has found, what needs attention, and the
/// jobs with unused GPUs.
pub fn page(overview: &Overview, view: &View) -> Page {
    let Overview {
        nodes,
        gpus,
        nodes_out,
        ..
    } = overview;
    let noun = if *nodes == 1 { "node" } else { "nodes" };
    let mut title = format!("{nodes} {noun} with {gpus} GPUs: {nodes_out} out of service");
    if let Some(silent) = overview.nodes_silent {
        title += &format!(", {silent} silent");
    }

    let mut sections = vec![Section::new(
        "",
        [Block::Facts(header::facts(overview, view))],
    )];
    sections.extend(would_have::section(overview, view));
    sections.push(attention::section(overview, view));
    sections.extend(unused_jobs::section(overview, view));
    Page { title, sections }
}
