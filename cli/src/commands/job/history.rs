//! Asks accounting for a job's rows in the background, so that a live view need not wait for them.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gpuvet_engine::Context;
use gpuvet_model::config::CommentField;
use gpuvet_model::goodput::{JobRow, Selection};

/// How long accounting has to answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// One question to accounting.
pub struct History {
    asked: Instant,
    coming: Receiver<Result<Vec<JobRow>>>,
    answer: Option<Result<Vec<JobRow>>>,
}

impl History {
    /// Asks, and does not wait.
    pub fn ask(context: &Context, selection: &Selection, fields: Vec<CommentField>) -> Self {
        let (job, array_task) = match *selection {
            Selection::Whole(job) | Selection::Part(job) => (job, None),
            Selection::Task(array, task) => (array, Some(task)),
        };
        let asked = Instant::now();
        let mut scheduler = context.scheduler();
        let (sender, coming) = mpsc::channel();
        thread::spawn(move || {
            let rows = scheduler.history(job, array_task, fields, asked + PATIENCE);
            sender.send(rows.map_err(Into::into)).is_ok()
        });
        Self {
            asked,
            coming,
            answer: None,
        }
    }

    /// Waits until so long after the question. Returns whether the rows have come.
    pub fn comes_within(&mut self, time: Duration) -> bool {
        if self.answer.is_none() {
            let time_left = time.saturating_sub(self.asked.elapsed());
            self.answer = self.coming.recv_timeout(time_left).ok();
        }
        matches!(self.answer, Some(Ok(_)))
    }

    /// Waits for as long as accounting has.
    pub fn rows(self) -> Result<Vec<JobRow>> {
        match self.answer {
            Some(answer) => answer,
            None => self.coming.recv().context("accounting gave no answer")?,
        }
    }
}
