//! The two ends of the step that carries questions to one of the job's nodes, and views back. Each
//! is a line. The step ends with its input, however the command that has started it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use gpuvet_engine::live::relay::{self, Answer};
use gpuvet_engine::{Context, programs};
use gpuvet_model::live::{JobView, Question};
use gpuvet_model::types::text::one_line;
use gpuvet_os::wait;
use gpuvet_slurm::Commands;
use gpuvet_slurm::commands::QueuedJob;
use rustix::process::{Pid, Signal, kill_process_group};

use super::untrusted::Limits;
use crate::output::Output;

/// It begins each answer, since a site's TaskProlog may print too.
const MARK: &str = "gpuvet-view ";
const LONGEST_ERRORS: u64 = 4096;
const TIME_TO_END: Duration = Duration::from_millis(500);

/// The step's task: answers each question on standard input.
pub fn relay(context: &Context) -> Result<Output> {
    for line in io::stdin().lines() {
        let answer = match relay::ask(context, &serde_json::from_str(&line?)?) {
            Ok(answer) => answer,
            Err(error) => serde_json::to_string(&Answer::Err(format!("{error:#}")))?,
        };
        writeln!(io::stdout(), "\n{MARK}{answer}")?;
    }
    Ok(Output::none())
}

/// A step that runs [`relay()`].
pub struct Step {
    srun: Child,
    answers: Receiver<Vec<u8>>,
    limits: Limits,
    errors: File,
    /// The last question has had no answer in time.
    is_stuck: bool,
}

impl Step {
    /// Starts it on one of the job's nodes, and does not wait for it.
    pub fn start(context: &Context, job: &QueuedJob, node: &str) -> Result<Self> {
        let mut words = programs::gpuvet_words(&context.installation);
        words.push("relay-views".into());
        let limits = Limits::of(&job.nodes)?;
        let longest = limits.bytes() as u64;
        let errors = tempfile::tempfile()?;
        let mut srun = Commands::new(&context.installation, &context.config)
            .overlapping_step(job, node, &words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?)
            .spawn()
            .context("cannot run srun through setsid")?;

        let output = srun.stdout.take().context("srun has no output")?;
        let (sender, answers) = mpsc::sync_channel(0);
        thread::spawn(move || read_answers(output, longest, &sender));
        Ok(Self {
            srun,
            answers,
            limits,
            errors,
            is_stuck: false,
        })
    }

    /// Asks for the job's view.
    pub fn ask(&mut self, question: &Question, deadline: Instant) -> Result<JobView> {
        let line = serde_json::to_string(question)? + "\n";
        if let Some(input) = &mut self.srun.stdin {
            // If srun has ended, its own words say why.
            let _ = input.write_all(line.as_bytes());
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        let answer = self.answers.recv_timeout(time_left);
        self.is_stuck = answer == Err(RecvTimeoutError::Timeout);
        match answer {
            Ok(json) => self.limits.read(&json),
            Err(RecvTimeoutError::Timeout) => bail!("a step in the job gave no answer in time"),
            Err(RecvTimeoutError::Disconnected) => {
                bail!("a step in the job gave no answer: {}", self.first_error()?)
            }
        }
    }

    fn first_error(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.errors.rewind()?;
        (&self.errors)
            .take(LONGEST_ERRORS)
            .read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(one_line(text.lines().next().unwrap_or("it has ended")))
    }
}

/// srun is left to end by itself, so that the step does not count as failed. But one that is stuck
/// would later kill its step by number, and after a requeue that is the number of another.
impl Drop for Step {
    fn drop(&mut self) {
        drop(self.srun.stdin.take());
        let has_ended = || !matches!(self.srun.try_wait(), Ok(None));
        if !wait::until_true(Instant::now() + TIME_TO_END, has_ended) && self.is_stuck {
            // Its whole group, since srun has a child that kills the step once srun has died.
            let _ = kill_process_group(Pid::from_child(&self.srun), Signal::KILL);
        }
    }
}

/// Returns once the output has ended, or nobody wants it.
fn read_answers(output: ChildStdout, longest: u64, answers: &SyncSender<Vec<u8>>) -> Option<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        let mut limited = output.by_ref().take(longest);
        limited.read_until(b'\n', &mut line).ok()?;
        line.pop_if(|last| *last == b'\n')?;
        if line.starts_with(MARK.as_bytes()) {
            line.drain(..MARK.len());
            answers.send(line).ok()?;
        }
    }
}
