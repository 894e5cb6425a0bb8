//! `gpuvet doctor`.

use anyhow::Result;
use gpuvet_engine::{Context, doctor};
use gpuvet_model::doctor::Diagnosis;

use crate::output::Output;

pub fn run(context: &Context) -> Result<Output> {
    let checks = doctor::examine(context)?;
    let describe = |Diagnosis { check, problem }: &Diagnosis| match problem {
        None => format!("ok    {check}"),
        Some(problem) => format!(
            "{}  {check}: {}\n      fix: {}",
            if problem.grave { "FAIL" } else { "warn" },
            problem.what,
            problem.fix
        ),
    };
    let status =
        checks.iter().filter_map(|check| check.problem.as_ref()).map(|problem| 1 + u8::from(problem.grave)).max();
    let text = checks.iter().map(describe).collect::<Vec<_>>().join("\n");
    Output::new(text, &serde_json::json!({"checks": checks}), status.unwrap_or(0))
}
