//! A paragraph for each job that hangs, or holds GPUs without using them.

use gpuvet_fleet::analysis::{Overview, UnusedJob};
use gpuvet_model::types::text::printable;
use gpuvet_model::types::{amount, stats};

use super::view::{View, count};
use crate::page::{Block, Section};

const MOST_JOBS: usize = 5;

/// `None` if there is no such job.
pub(super) fn section(overview: &Overview, view: &View) -> Option<Section> {
    let all = overview.unused_jobs.as_ref().filter(|it| !it.is_empty())?;
    let gpu_hours = stats::total(all.iter().map(|job| job.unused.gpu_hours));
    let title = format!(
        "Unused GPUs: {}, {} GPU-h so far",
        count(all.len(), "job"),
        amount(gpu_hours)
    );

    let mut shown: Vec<&UnusedJob> = all.iter().collect();
    let left_out = view.cut(&mut shown, MOST_JOBS);
    let mut blocks: Vec<Block> = shown.iter().map(|job| paragraph(job, view)).collect();
    if left_out > 0 {
        let note = format!("{left_out} jobs that have cost less are shown with --all.");
        blocks.push(Block::Text(note));
    }
    Some(Section::new(&title, blocks))
}

fn paragraph(job: &UnusedJob, view: &View) -> Block {
    let mut heading = format!("{}: job {}", job.unused.state, job.id);
    if let (Some(user), Some(partition)) = (&job.user, &job.partition) {
        heading += &format!(" of {user} in {partition}");
    }
    heading += &format!(", on {}", view.nodes(&job.nodes));

    let mut facts = vec![("what", job.unused.to_string())];
    if let Some(deadline) = job.give_back {
        let (done, at) = (deadline.step.done(), deadline.at.minute());
        facts.push(("warned", format!("that it will be {done} at {at} UTC")));
    }
    facts.push(("next", job.next.clone()));

    let mut lines = vec![printable(&heading)];
    lines.extend(
        facts
            .iter()
            .map(|(name, value)| format!("  {name:9}  {value}")),
    );
    Block::Lines(lines)
}
