//! Writes pods' goodput.

use gpuvet_model::config::CommentField;
use gpuvet_model::goodput::{Attempt, JobRow};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{Accounting, Result};
use std::time::Instant;

use super::connection::Client;

impl Accounting for Client {
    fn attempts(&mut self, _: JobId, _: CommentField, _: Instant) -> Result<Vec<Attempt>> {
        Err(self.unsupported())
    }

    fn history(
        &mut self,
        _: JobId,
        _: Option<u32>,
        _: Vec<CommentField>,
        _: Instant,
    ) -> Result<Vec<JobRow>> {
        Err(self.unsupported())
    }

    fn unrecorded(
        &mut self,
        _: Vec<String>,
        _: UnixTime,
        _: UnixTime,
        _: CommentField,
        _: Instant,
    ) -> Result<Vec<Attempt>> {
        Err(self.unsupported())
    }

    fn write_comment(&mut self, _: &Attempt, _: CommentField, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }
}
