//! The requests that go to slurmdbd.

use gpuvet_model::config::CommentField;
use gpuvet_model::goodput::{self, Attempt, JobList, JobRow};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{Error, Result};
use gpuvet_slurm::protocol::JobQuery;

use crate::ffi::{Database, Slurm};

/// Connects at its first request, so that a drain does not depend on slurmdbd.
pub struct Accounting<'a> {
    slurm: &'a Slurm,
    database: Option<Database>,
}

impl<'a> Accounting<'a> {
    pub fn new(slurm: &'a Slurm) -> Self {
        Self {
            slurm,
            database: None,
        }
    }

    pub fn attempts(&mut self, job: JobId, field: CommentField) -> Result<Vec<Attempt>> {
        self.database()?.attempts(job, field)
    }

    pub fn history(
        &mut self,
        job: JobId,
        array_task: Option<u32>,
        fields: &[CommentField],
    ) -> Result<Vec<JobRow>> {
        self.database()?.history(job, array_task, fields)
    }

    /// The rows are summed up here, so the answer is small however many there are.
    pub fn job_list(&mut self, query: &JobQuery) -> Result<JobList> {
        let database = self.database()?;
        let rows = database.of_user(query.uid, query.since, &query.fields)?;
        Ok(JobList::of(rows, query.limit, query.now))
    }

    pub fn unrecorded(
        &mut self,
        nodes: &[String],
        running_since: UnixTime,
        ended_after: UnixTime,
        field: CommentField,
    ) -> Result<Vec<Attempt>> {
        // A watcher asks for its own node's rows alone. The hub needs all of them anyway.
        let only_node = match nodes {
            [node] => Some(node.as_str()),
            _ => None,
        };
        let rows = self
            .database()?
            .ended_after(ended_after, only_node, field)?;
        Ok(goodput::unrecorded(rows, nodes, running_since, field))
    }

    pub fn write_comment(
        &mut self,
        attempt: &Attempt,
        field: CommentField,
        text: &str,
    ) -> Result<()> {
        let database = self.database()?;
        let job = attempt.job;
        // This ends the transaction of earlier reads. If slurmctld has changed the row since,
        // MariaDB's snapshot isolation would refuse the write, and slurmdbd would exit.
        database.roll_back()?;

        // slurmdbd escapes every string that it receives, so the text goes as it is.
        let rows = database.modify(attempt, field, text)?;
        if rows != 1 {
            database.roll_back()?;
            return Err(Error::Rejected(format!(
                "the comment for job {job} would have changed {rows} rows"
            )));
        }
        database.commit()?;

        if !attempt.reads_back(&database.attempts(job, field)?, text) {
            return Err(Error::Rejected(format!(
                "the comment for job {job} read back differently"
            )));
        }
        Ok(())
    }

    fn database(&mut self) -> Result<&Database> {
        let database = match self.database.take() {
            Some(database) => database,
            None => Database::connect(self.slurm)?,
        };
        Ok(self.database.insert(database))
    }
}
