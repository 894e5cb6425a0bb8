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
/// Each failed try may have started steps, of which Slurm allows a job only so many. So the pause
/// doubles, up to this.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Shows the report again and again, until the job has ended.
pub fn run(mut report: Report, as_json: bool) -> Result<Output> {
    let separator = match (as_json, io::stdout().is_terminal()) {
        (true, _) => "",
        (false, true) => CLEAR_SCREEN,
        (false, false) => "\n",
    };
    let mut before = separator.trim_start();
    let mut pause = Duration::ZERO;
    loop {
        let output = report.output()?;
        let shown = writeln!(io::stdout(), "{before}{}", output.form(as_json));
        // A reader such as `head` may leave early.
        if shown.is_err() || (report.has_ended() && !report.is_in_queue()) {
            return Ok(Output::none());
        }
        before = separator;
        pause = if report.is_live() {
            REFRESH_EVERY
        } else if report.has_asked_nodes() {
            (pause * 2).clamp(ASK_SLURM_EVERY, LONGEST_PAUSE)
        } else {
            ASK_SLURM_EVERY
        };
        thread::sleep(pause);
        report = report.refresh()?;
    }
}
