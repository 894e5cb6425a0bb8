//! The children that make live views for jobs' owners. Any user can ask, so they are few.

use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::job_socket::BUSY;
use gpuvet_engine::live::hung_rank;
use gpuvet_engine::{Context, programs};
use gpuvet_model::types::id::JobId;
use gpuvet_os::child::Run;

/// For each user. One may be a `--watch`.
const AT_ONCE: usize = 2;
/// Each child counts for at least this long, since it makes work for all of the job's nodes.
const LEAST_TIME: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = hung_rank::TIMEOUT.saturating_add(Duration::from_secs(30));

/// The threads that wait for those children, each with the user who has asked.
#[derive(Default)]
pub struct Viewers(Vec<(u32, JoinHandle<()>)>);

impl Viewers {
    /// Has `gpuvet view-job` answer a request, and returns the text for its sender.
    pub fn start(
        &mut self,
        context: &Context,
        job: JobId,
        asker: u32,
        request: String,
    ) -> Result<&'static str> {
        let mut command = programs::gpuvet_command(&context.installation);
        command.args(["view-job".into(), job.to_string(), asker.to_string()]);
        self.run_for(asker, command, request)
    }

    fn run_for(
        &mut self,
        asker: u32,
        mut command: Command,
        request: String,
    ) -> Result<&'static str> {
        self.0.retain(|(_, thread)| !thread.is_finished());
        if self.0.iter().filter(|(user, _)| *user == asker).count() >= AT_ONCE {
            return Ok(BUSY);
        }
        let run = move || {
            let started = Instant::now();
            // The asker hears of a failure, and must not be able to fill the log with them.
            let _ = Run::new(TIMEOUT).input(&request).run(&mut command);
            thread::sleep(LEAST_TIME.saturating_sub(started.elapsed()));
        };
        let thread = thread::Builder::new().name("viewer".into());
        self.0.push((asker, thread.spawn(run)?));
        Ok("")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_whose_children_hang_gets_no_more_and_keeps_nobody_else_out() {
        let mut viewers = Viewers::default();
        let answers = [1000, 1000, 1000, 1001].map(|asker| {
            // It runs for as long as these tests do.
            let mut command = Command::new("tail");
            command.args(["-f", "/dev/null", "--pid", &std::process::id().to_string()]);
            viewers.run_for(asker, command, String::new()).unwrap()
        });
        assert_eq!(answers, ["", "", BUSY, ""]);
    }
}
