//! A node's record where there is no hub to keep one: what its last report says.

use std::time::Duration;

use gpuvet_model::config::Mode;
use gpuvet_model::health::reason;
use gpuvet_model::messages::Status;
use gpuvet_model::messages::report::{NodeReport, ReportedNode};
use gpuvet_model::types::time::UnixTime;

use super::node_record::NodeRecord;

/// The time of a drain is in whole seconds.
const CLEARLY_LATER: Duration = Duration::from_secs(2);

impl NodeRecord {
    /// The record of this node. It does not count as silent, since its heartbeat tells that.
    pub(crate) fn of_report(node: &ReportedNode, now: UnixTime) -> Self {
        let state = &node.peer.state;
        let mut record = Self::new(now);
        record.gpu_count = node.gpus;
        let is_out = (state.drained || state.down) && !reason::is_drill(&state.reason);
        record.out_reason = is_out.then(|| state.reason.clone());
        let Ok(report) = &node.report else {
            return record;
        };

        record.observing.by_config = report.mode == Mode::Observe;
        for explanation in &report.evidence.findings {
            if let Some(seen) = explanation.seen {
                record.found.add(&explanation.finding, seen.first);
            }
        }
        // An agent that runs tells of each change, so what it has said since the drain still holds.
        let still_holds = node.present_report(now).is_ok() && report.at >= state.reason_time;
        let as_of = match still_holds {
            true => now.max(state.reason_time.plus(CLEARLY_LATER)),
            false => report.at,
        };
        record.status = Some(status(report, as_of));
        record
    }
}

fn status(report: &NodeReport, at: UnixTime) -> Status {
    let pause = report.evidence.pause.clone();
    Status {
        at,
        checked: Some(at),
        observing: report.mode == Mode::Observe || pause.is_some(),
        pause,
        withheld: report.is_withheld,
        repair: Some(report.repair.clone()),
        findings: report.findings.clone(),
        ..Status::default()
    }
}
