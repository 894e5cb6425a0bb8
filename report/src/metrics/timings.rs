//! The series of jobs with `--gpuvet-nccl-timings`.

use std::fmt;

use gpuvet_model::messages::JobStatus;
use gpuvet_model::timings::Totals;

use super::family::{Labels, Series};

/// Writes what `read` gives for each shape of collective.
pub(super) fn of_shapes(
    job: &JobStatus,
    of_job: Labels,
    series: &mut Series,
    read: fn(&Totals) -> Option<f64>,
) -> fmt::Result {
    for totals in job.timings.iter().flat_map(|timings| &timings.totals) {
        let size = totals.shape.size_bytes.to_string();
        let of_shape = [
            ("collective", totals.shape.collective.name()),
            ("size_bytes", &size),
            ("over", totals.shape.scope()),
        ];
        series.add_if_known(&[of_job, &of_shape].concat(), read(totals))?;
    }
    Ok(())
}

pub(super) fn gpu_seconds(job: &JobStatus, of_job: Labels, series: &mut Series) -> fmt::Result {
    for &(gpu, seconds) in job.timings.iter().flat_map(|timings| &timings.gpu_seconds) {
        series.add(&[of_job, &[("gpu", &gpu.to_string())]].concat(), seconds)?;
    }
    Ok(())
}

pub(super) fn late_rank(job: &JobStatus, of_job: Labels, series: &mut Series) -> fmt::Result {
    let Some(late) = job.timings.as_ref().and_then(|it| it.late.as_ref()) else {
        return Ok(());
    };
    let text = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
    let (gpu, rank) = (text(late.placement.gpu), text(late.placement.rank));
    let of_rank = [
        ("late_node", late.node.as_str()),
        ("late_gpu", &gpu),
        ("rank", &rank),
        ("cause", late.cause.name()),
    ];
    series.add(&[of_job, &of_rank].concat(), late.wait_share)
}
