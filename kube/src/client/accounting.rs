//! Writes pods' goodput. The node's table of pods stands in for accounting.

use std::time::Instant;

use gpuvet_model::config::CommentField;
use gpuvet_model::goodput::{Attempt, JobRow};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{Accounting, Error, Result};

use super::connection::Client;
use crate::pods::attempts::PodAttempt;

impl Accounting for Client {
    fn attempts(&mut self, job: JobId, _: CommentField, _: Instant) -> Result<Vec<Attempt>> {
        let pods = self.pods.read();
        Ok(Vec::from_iter(pods.get(job).map(|it| it.row(&self.node))))
    }

    fn history(
        &mut self,
        _: JobId,
        _: Option<u32>,
        _: Vec<CommentField>,
        _: Instant,
    ) -> Result<Vec<JobRow>> {
        let why = "Kubernetes has no job numbers: give `gpuvet job` a name";
        Err(Error::Rejected(why.into()))
    }

    fn unrecorded(
        &mut self,
        _: Vec<String>,
        _: UnixTime,
        _: UnixTime,
        _: CommentField,
        _: Instant,
    ) -> Result<Vec<Attempt>> {
        let mut entries = self.pods.read().entries;
        entries.retain(|entry| entry.ending.is_some() && entry.comment.is_empty());
        Ok(entries.iter().map(|entry| entry.row(&self.node)).collect())
    }

    fn write_comment(
        &mut self,
        row: &Attempt,
        _: CommentField,
        text: &str,
        deadline: Instant,
    ) -> Result<()> {
        let entry = self.pod(row.job)?;
        let attempt = PodAttempt {
            goodput: text.into(),
            ..entry.attempt()
        };
        // Either is of use without the other, and both can be repeated.
        let reporter = self.reporter(&entry, deadline);
        let annotated = reporter.annotate(&attempt);
        reporter.announce_end(&attempt).and(annotated)?;
        self.change_pod(row.job, |entry| entry.comment = text.into())
    }
}
