//! The series of jobs with `--gpuvet-nccl-timings`.

use std::fmt;

use gpuvet_model::messages::Status;
use gpuvet_model::timings::{TimingsStatus, Totals};

use super::family::Series;

/// Each job that has timings, after its id.
fn jobs(status: &Status) -> impl Iterator<Item = (String, &TimingsStatus)> {
    let all = status.jobs.iter();
    all.filter_map(|job| Some((job.id.to_string(), job.timings.as_deref()?)))
}

/// Writes what `read` gives for each shape of collective.
pub(super) fn of_shapes(
    node: &str,
    status: &Status,
    series: &mut Series,
    read: fn(&Totals) -> Option<f64>,
) -> fmt::Result {
    for (id, timings) in jobs(status) {
        for totals in &timings.totals {
            let size = totals.shape.size_bytes.to_string();
            let labels = [
                ("node", node),
                ("job_id", &id),
                ("collective", totals.shape.collective.name()),
                ("size_bytes", &size),
                ("over", totals.shape.scope()),
            ];
            series.add_if_known(&labels, read(totals))?;
        }
    }
    Ok(())
}

pub(super) fn gpu_seconds(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    for (id, timings) in jobs(status) {
        for &(gpu, seconds) in &timings.gpu_seconds {
            let gpu = gpu.to_string();
            series.add(&[("node", node), ("job_id", &id), ("gpu", &gpu)], seconds)?;
        }
    }
    Ok(())
}

pub(super) fn late_rank(node: &str, status: &Status, series: &mut Series) -> fmt::Result {
    let text = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
    for (id, timings) in jobs(status) {
        let Some(late) = &timings.late else {
            continue;
        };
        let (gpu, rank) = (text(late.placement.gpu), text(late.placement.rank));
        let labels = [
            ("node", node),
            ("job_id", &id),
            ("late_node", &late.node),
            ("late_gpu", &gpu),
            ("rank", &rank),
            ("cause", late.cause.name()),
        ];
        series.add(&labels, late.wait_share)?;
    }
    Ok(())
}
