//! `gpuvet doctor`.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_model::install::doctor::{Diagnosis, Untried};

use crate::install::{inspect, kubernetes};
use crate::output::Output;

// The exit statuses.
const ALL_IS_WELL: u8 = 0;
const LIMITED: u8 = 1;
const BROKEN: u8 = 2;

/// Checks the installation, and prints a line for each check.
pub fn run(context: &Context) -> Result<Output> {
    let report = match context.scheduler().reports() {
        Some(reports) => kubernetes::examine(context, reports)?,
        None => inspect::examine(context)?,
    };

    let mut lines: Vec<String> = report.checks.iter().map(describe).collect();
    for Untried { check, why } in &report.untried {
        lines.push(format!("skip  {check}: {why}"));
    }
    let worst = report.checks.iter().map(status).max();
    Output::new(lines.join("\n"), &report, worst.unwrap_or(ALL_IS_WELL))
}

fn describe(diagnosis: &Diagnosis) -> String {
    let check = diagnosis.check;
    let Some(problem) = &diagnosis.problem else {
        return format!("ok    {check}");
    };
    let label = if problem.grave { "FAIL" } else { "warn" };
    format!(
        "{label}  {check}: {}\n      fix: {}",
        problem.what, problem.fix
    )
}

fn status(diagnosis: &Diagnosis) -> u8 {
    match &diagnosis.problem {
        None => ALL_IS_WELL,
        Some(problem) if problem.grave => BROKEN,
        Some(_) => LIMITED,
    }
}
