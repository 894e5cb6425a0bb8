//! What a run has cost the cluster.

use std::fmt::Write;
use std::time::Duration;

/// The totals of one run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// The faults that struck a sound node.
    pub faults: u64,
    /// The jobs that were running when a fault struck. No check can save those.
    pub jobs_hit: u64,
    /// The jobs that started on a bad node, and failed or got wrong results.
    pub jobs_lost: u64,
    /// How long nodes were sound and empty, and drained by their protection.
    pub healthy_time_lost: Duration,
    /// The events that were simulated.
    pub steps: u64,
    /// Those in which the engine ran.
    pub engine_steps: u64,
    /// Those of them in which a call failed or the process died.
    pub mishaps: u64,
    /// The jobs that a prolog refused.
    pub jobs_refused: u64,
    /// The steps of the engine's on a node that was paused and had a fault.
    pub paused_with_fault: u64,
    /// The load tests that ran.
    pub load_tests: u64,
    /// The drains past the budget for which failed jobs were the proof.
    pub proved_by_jobs: u64,
    /// How often admins were told of one cause on many nodes.
    pub shared_causes: u64,
    /// On Kubernetes, the cordons, uncordons and pauses that came between a read and a patch.
    pub races: u64,
    /// The Nodes that were deleted and registered again.
    pub nodes_recreated: u64,
    /// The agents whose pod was stopped, or that died.
    pub agents_restarted: u64,
}

/// The reports side by side, each under its name.
pub fn table(reports: &[(&str, Report)]) -> String {
    let mut table = String::from(
        "| Protection | Faults | Jobs hit as they ran | Jobs lost to bad nodes | Healthy node-hours drained |\n\
         |---|--:|--:|--:|--:|\n",
    );
    for (name, report) in reports {
        let hours = report.healthy_time_lost.as_secs() / 3600;
        let (faults, hit, lost) = (report.faults, report.jobs_hit, report.jobs_lost);
        let _ = writeln!(table, "| {name} | {faults} | {hit} | {lost} | {hours} |");
    }
    table
}
