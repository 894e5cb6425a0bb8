//! `gpuvet job --watch`.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::report::Report;
use crate::output::Output;

const REFRESH_EVERY: Duration = Duration::from_secs(3);
/// Without a live view, each refresh asks slurmdbd and slurmctld.
const ASK_SLURM_EVERY: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Shows the report again and again, until the job has ended.
pub fn run(mut report: Report, as_json: bool) -> Result<Output> {
    let separator = match (as_json, io::stdout().is_terminal()) {
        (true, _) => "",
        (false, true) => CLEAR_SCREEN,
        (false, false) => "\n",
    };
    let mut before = separator.trim_start();
    loop {
        let output = report.output()?;
        let shown = writeln!(io::stdout(), "{before}{}", output.form(as_json));
        // A reader such as `head` may leave early.
        if shown.is_err() || report.has_ended() {
            return Ok(Output::none());
        }
        before = separator;
        thread::sleep(match report.is_live() {
            true => REFRESH_EVERY,
            false => ASK_SLURM_EVERY,
        });
        report = report.refresh()?;
    }
}
