//! What a job's owner is told of its preflight.

use std::collections::BTreeMap;
use std::time::Duration;

use super::results::{GpuResult, Report};
use crate::checks::Finding;
use crate::types::hostlist;
use crate::types::time::describe;

/// Of a large job, only this many different results are spelt out.
const MOST_RESULTS: usize = 4;

/// The line for a job that starts, from the report of each of its nodes.
pub fn line(reports: &BTreeMap<String, Report>, took: Duration) -> String {
    let mut nodes_by_report: BTreeMap<&Report, Vec<&str>> = BTreeMap::new();
    for (node, report) in reports {
        nodes_by_report.entry(report).or_default().push(node);
    }
    let mut groups = Vec::from_iter(nodes_by_report);
    groups.sort_by_key(|(report, _)| match report {
        Report::Refused | Report::Tested(GpuResult::Failed(_)) => 0,
        Report::Tested(GpuResult::Unknown(_)) => 1,
        Report::Tested(GpuResult::Passed) | Report::PassedBefore | Report::NoGpus => 2,
    });

    let mut line = format!("gpuvet: the preflight took {}.", describe(took));
    for (report, nodes) in groups.iter().take(MOST_RESULTS) {
        line += &format!(" {}.", sentence(report, &hostlist::compress(nodes)));
    }
    let rest = groups.iter().skip(MOST_RESULTS);
    let unnamed: usize = rest.map(|(_, nodes)| nodes.len()).sum();
    if unnamed > 0 {
        line += &format!(" Nodes with other results: {unnamed}.");
    }
    line
}

fn sentence(report: &Report, nodes: &str) -> String {
    match report {
        Report::Tested(GpuResult::Passed) => format!("The job's GPUs on {nodes} passed"),
        Report::PassedBefore => {
            format!("The job's GPUs on {nodes} passed a recent test, and were not loaded again")
        }
        Report::Tested(GpuResult::Unknown(why)) => format!("No result on {nodes}: {why}"),
        Report::Tested(GpuResult::Failed(what)) => format!(
            "A GPU on {nodes} failed ({what}), but gpuvet may not drain that node, \
             so the job starts all the same"
        ),
        Report::NoGpus => format!("The job has no GPU on {nodes}"),
        Report::Refused => format!("A GPU on {nodes} failed, and Slurm is to end this attempt"),
    }
}

/// The line for a job that `node` refuses.
pub fn line_of_refusal(finding: &Finding, node: &str) -> String {
    format!(
        "gpuvet: the preflight failed on {node}: {finding}. It was not your code. \
         That node is drained, and the job does not start there."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_job_gets_one_short_line_with_the_worst_first() {
        let passed = (1..=500).map(|n| (format!("n{n}"), Report::Tested(GpuResult::Passed)));
        let mut reports: BTreeMap<_, _> = passed.collect();
        let took = Duration::from_secs(20);
        assert_eq!(
            line(&reports, took),
            "gpuvet: the preflight took 20 s. The job's GPUs on n[1-500] passed."
        );

        for n in 1..=100 {
            reports.insert(format!("n{n}"), Report::unknown(&format!("cause {n}")));
        }
        let failed = Report::Tested(GpuResult::Failed("GPU1 slow".into()));
        reports.insert("n400".into(), failed);
        let line = line(&reports, took);
        assert!(
            line.contains("20 s. A GPU on n400 failed (GPU1 slow)"),
            "{line}"
        );
        assert!(line.ends_with("Nodes with other results: 496."), "{line}");
    }
}
