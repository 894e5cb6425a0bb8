//! Calls to slurmdbd.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::time::Duration;

use gpuvet_model::config::{CommentField, JobClass};
use gpuvet_model::goodput::{Attempt, Comment, Ending, JobRow, join_resized};
use gpuvet_model::readings::scheduler::share_of_type;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{Error, Result};
use slurm_sys as sys;

use super::Slurm;
use super::convert::{c_str, c_string, check, describe, errno, escaped, failure, text, time};
use super::list::List;

/// Slurm gives this resource the same number everywhere.
const NODE_TRES: u32 = 4;
/// Slurm's `NO_VAL64`, which in a query matches any count.
const ANY_COUNT: u64 = u64::MAX - 1;

type Row = sys::slurmdb_job_rec_t;

/// A connection to slurmdbd.
pub struct Database {
    connection: *mut c_void,
    /// The number under which allocations list `gres/gpu`.
    gpu_tres: Option<u32>,
    /// The number of each type of MIG instance that they list, and its part of a GPU.
    instance_tres: Vec<(u32, f64)>,
    /// Rows name their QOS by its number.
    qos_names: Vec<(u32, String)>,
}

impl Database {
    pub fn connect(_: &Slurm) -> Result<Self> {
        let mut any_resource = sys::slurmdb_tres_cond_t {
            count: ANY_COUNT,
            ..Default::default()
        };
        // SAFETY: libslurm is initialised. Each query returns a list of its records, with C
        // strings, for us to own.
        unsafe {
            let connection = sys::slurmdb_connection_get(ptr::null_mut());
            let resources = sys::slurmdb_tres_get(connection, &mut any_resource);
            let Some(resources) = List::<sys::slurmdb_tres_rec_t>::adopt(resources) else {
                return Err(Error::NotSent(describe("cannot reach slurmdbd", errno())));
            };
            let gpu = resources
                .items()
                .into_iter()
                .find(|tres| c_str(tres.type_) == c"gres" && c_str(tres.name) == c"gpu");
            let mut instance_tres = Vec::new();
            for tres in resources.items() {
                let share = text(tres.name).strip_prefix("gpu:").map(share_of_type);
                instance_tres.extend(share.filter(|&share| share < 1.0).map(|it| (tres.id, it)));
            }

            let all_qos = sys::slurmdb_qos_get(connection, ptr::null_mut());
            let all_qos = List::<sys::slurmdb_qos_rec_t>::adopt(all_qos);
            let qos_names = all_qos
                .iter()
                .flat_map(List::items)
                .map(|qos| (qos.id, text(qos.name)));
            Ok(Self {
                connection,
                gpu_tres: gpu.map(|tres| tres.id),
                instance_tres,
                qos_names: qos_names.collect(),
            })
        }
    }

    pub fn attempts(&self, job: JobId, field: CommentField) -> Result<Vec<Attempt>> {
        let mut attempts = Vec::new();
        for row in self.rows(job, None)?.items() {
            // An array's id also matches all of its tasks.
            if row.jobid == job.0 && row.start > 0 {
                attempts.push(self.attempt(*row, field)?);
            }
        }
        Ok(join_resized(attempts))
    }

    /// The rows of a job, with those of its tasks or parts.
    pub fn history(
        &self,
        job: JobId,
        array_task: Option<u32>,
        fields: &[CommentField],
    ) -> Result<Vec<JobRow>> {
        let task = array_task.unwrap_or(sys::GPUVET_NO_VAL);
        let list = of_one_job(job, task, |condition| {
            condition.flags &= !sys::GPUVET_JOBCOND_FLAG_NO_WHOLE_HETJOB;
            self.query(condition)
        })?;
        let rows = list.items();
        // A task that has not started has no row of its own.
        if rows.is_empty() && array_task.is_some() {
            return self.history(job, None, fields);
        }
        rows.into_iter()
            .map(|row| self.job_row(row, fields))
            .collect()
    }

    /// The rows of a user's jobs, but for those that had ended before `since`.
    pub fn of_user(
        &self,
        uid: u32,
        since: UnixTime,
        fields: &[CommentField],
    ) -> Result<Vec<JobRow>> {
        let uid = c_string(&uid.to_string())?;
        let list = of_all_jobs(|condition| {
            // SAFETY: `uid` outlives the list.
            let users = unsafe { List::of(uid.as_ptr()) };
            condition.userid_list = users.as_ptr();
            // With an end as well, slurmdbd would leave out jobs that are held.
            condition.usage_start = since.as_secs().cast_signed();
            self.query(condition)
        })?;
        let rows = list.items().into_iter();
        rows.map(|row| self.job_row(row, fields)).collect()
    }

    /// The rows that have ended since then, on one node or on any.
    pub fn ended_after(
        &self,
        from: UnixTime,
        node: Option<&str>,
        field: CommentField,
    ) -> Result<Vec<Attempt>> {
        let node = node.map(c_string).transpose()?;
        let rows = of_all_jobs(|condition| {
            condition.usage_start = from.as_secs().cast_signed();
            if let Some(node) = &node {
                condition.used_nodes = node.as_ptr().cast_mut();
            }
            self.query(condition)
        })?;
        let ended = rows
            .items()
            .into_iter()
            .filter(|row| row.start > 0 && row.end > 0);
        Ok(ended
            .filter_map(|row| self.attempt(*row, field).ok())
            .collect())
    }

    /// Returns how many rows would change. Follow it with [`Self::commit`] or [`Self::roll_back`].
    pub fn modify(&self, attempt: &Attempt, field: CommentField, value: &str) -> Result<usize> {
        let Some(end) = attempt.end else {
            return Err(Error::Rejected("the attempt has not ended".into()));
        };
        let state = c_string(&attempt.state.to_string())?;
        let value = c_string(value)?;
        let mut change = Row {
            derived_ec: sys::GPUVET_NO_VAL,
            ..Default::default()
        };
        *slot(&mut change, field) = value.as_ptr().cast_mut();

        // To find a task by its place, slurmdbd may read the whole array. But one task has the
        // array's own id, which would match them all.
        let (job, task) = match attempt.array_task {
            Some((array, task)) if array == attempt.job => (array, task),
            _ => (attempt.job, sys::GPUVET_NO_VAL),
        };
        of_one_job(job, task, |condition| {
            // Of a requeued job's rows, this picks the one that ended in that state at that second.
            // SAFETY: `state` outlives the list.
            let states = unsafe { List::of(state.as_ptr()) };
            condition.state_list = states.as_ptr();
            condition.usage_start = end.as_secs().cast_signed();
            condition.usage_end = condition.usage_start;

            // SAFETY: `states` and `value` outlive the call, and the list of changed rows is ours.
            let changed = unsafe {
                List::<c_char>::adopt(sys::slurmdb_job_modify(
                    self.connection,
                    condition,
                    &mut change,
                ))
            };
            match changed {
                Some(rows) => Ok(rows.items().len()),
                None => Err(failure("writing the comment", errno())),
            }
        })
    }

    pub fn commit(&self) -> Result<()> {
        self.end_transaction(true)
    }

    pub fn roll_back(&self) -> Result<()> {
        self.end_transaction(false)
    }

    fn end_transaction(&self, commit: bool) -> Result<()> {
        // SAFETY: the connection is valid.
        let code = unsafe { sys::slurmdb_connection_commit(self.connection, commit) };
        check("committing the comment", code)
    }

    fn rows(&self, job: JobId, array_task: Option<u32>) -> Result<List<'_, Row>> {
        let task = array_task.unwrap_or(sys::GPUVET_NO_VAL);
        of_one_job(job, task, |condition| self.query(condition))
    }

    fn query(&self, condition: &mut sys::slurmdb_job_cond_t) -> Result<List<'_, Row>> {
        // SAFETY: the connection and condition are valid, and the list of jobs is ours.
        let rows = unsafe { List::adopt(sys::slurmdb_jobs_get(self.connection, condition)) };
        rows.ok_or_else(|| failure("reading the job from slurmdbd", errno()))
    }

    /// The row with the first of `fields` that has gpuvet's comment.
    fn job_row(&self, row: &Row, fields: &[CommentField]) -> Result<JobRow> {
        let has_comment = |&field: &CommentField| {
            let attempt = self.attempt(*row, field);
            attempt.is_ok_and(|attempt| Comment::parse(&attempt.comment).is_some())
        };
        let field = fields.iter().copied().find(has_comment);
        // The owner's field can always be read, and without `field` its text counts for nothing.
        let attempt = self.attempt(*row, field.unwrap_or(CommentField::Comment))?;

        let is_eligible = row.eligible > 0 && row.eligible < sys::GPUVET_NO_VAL.into();
        let is_part = row.het_job_id > 0 && row.het_job_offset != sys::GPUVET_NO_VAL;
        Ok(JobRow {
            attempt,
            field,
            submitted: time(row.submit),
            waiting_since: is_eligible.then(|| time(row.eligible)),
            part: is_part.then_some((JobId(row.het_job_id), row.het_job_offset)),
            // SAFETY: this is null or a C string, in a row whose list is alive.
            task_mask: unsafe { text(row.array_task_str) },
        })
    }

    fn attempt(&self, mut row: Row, field: CommentField) -> Result<Attempt> {
        // SAFETY: these are null or C strings, in a row whose list is alive.
        let [name, user] = [row.jobname, row.user].map(|name| escaped(unsafe { c_str(name) }));
        let pointers = [row.partition, row.resv_name, row.nodes, row.tres_alloc_str];
        // SAFETY: so are these.
        let [partition, reservation, nodes, resources] =
            pointers.map(|pointer| unsafe { text(pointer) });
        // SAFETY: so is this.
        let comment = unsafe { c_str(*slot(&mut row, field)) };
        // Writing a repaired copy back would change someone's text. But the owner's must not keep
        // the figures out.
        if field != CommentField::Comment && comment.to_str().is_err() {
            return Err(Error::Rejected(format!(
                "the comment of job {} is not UTF-8",
                row.jobid
            )));
        }
        let comment = comment.to_string_lossy();

        let qos = self.qos_names.iter().find(|(id, _)| *id == row.qosid);
        let qos = qos.map(|(_, name)| name.clone()).unwrap_or_default();
        let is_array_task = row.array_task_id != sys::GPUVET_NO_VAL;
        let has_ended = row.end > 0;
        Ok(Attempt {
            job: JobId(row.jobid),
            array_task: is_array_task.then_some((JobId(row.array_job_id), row.array_task_id)),
            state: row.state,
            name,
            user,
            class: JobClass {
                partition,
                qos,
                reservation,
            },
            ending: has_ended.then(|| ending(row.state)),
            resized: row.state == sys::GPUVET_JOB_RESIZING,
            eligible: time(row.eligible.max(row.submit).min(row.start)),
            start: time(row.start),
            end: has_ended.then(|| time(row.end)),
            suspended: Duration::from_secs(row.suspended.into()),
            nodes,
            // 22.05 may store the count while a short job is already giving up its nodes.
            node_count: row.alloc_nodes.max(allocated(&resources, NODE_TRES)),
            gpus: self.gpu_tres.map(|id| allocated(&resources, id)),
            mean_share: self.mean_share(&resources),
            comment: comment.into(),
        })
    }

    /// `gres/gpu` counts each MIG instance as one.
    fn mean_share(&self, resources: &str) -> Option<f64> {
        let gpus = f64::from(allocated(resources, self.gpu_tres?));
        let mut short_of_whole = 0.0;
        for &(id, share) in &self.instance_tres {
            short_of_whole += f64::from(allocated(resources, id)) * (1.0 - share);
        }
        (0.0 < short_of_whole && short_of_whole < gpus).then(|| 1.0 - short_of_whole / gpus)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // SAFETY: the connection is valid, and this is its last use.
        unsafe { sys::slurmdb_connection_close(&mut self.connection) };
    }
}

/// How much of a resource a job has, by a list such as `1=8,4=2,1001=16`.
fn allocated(resources: &str, id: u32) -> u32 {
    let start = format!("{id}=");
    let count = resources
        .split(',')
        .find_map(|pair| pair.strip_prefix(&start)?.parse().ok());
    count.unwrap_or(0)
}

fn ending(state: u32) -> Ending {
    match state & sys::GPUVET_JOB_STATE_BASE {
        _ if state & sys::GPUVET_JOB_REQUEUE != 0 => Ending::Requeued,
        sys::JOB_COMPLETE => Ending::Completed,
        sys::JOB_CANCELLED => Ending::Cancelled,
        sys::JOB_TIMEOUT | sys::JOB_DEADLINE => Ending::Timeout,
        sys::JOB_NODE_FAIL | sys::JOB_BOOT_FAIL => Ending::NodeFail,
        sys::JOB_PREEMPTED => Ending::Preempted,
        _ => Ending::Failed,
    }
}

fn slot(row: &mut Row, field: CommentField) -> &mut *mut c_char {
    match field {
        CommentField::SystemComment => &mut row.system_comment,
        CommentField::AdminComment => &mut row.admin_comment,
        CommentField::Comment => &mut row.derived_es,
    }
}

/// Lends out a condition that selects every attempt of one job.
fn of_one_job<T>(
    job: JobId,
    array_task: u32,
    query: impl FnOnce(&mut sys::slurmdb_job_cond_t) -> T,
) -> T {
    // SAFETY: this only fills in a struct.
    let selected = unsafe { sys::gpuvet_select_job(job.0, array_task) };
    // SAFETY: `selected` outlives its list.
    let steps = unsafe { List::of(&raw const selected) };
    of_all_jobs(|condition| {
        condition.step_list = steps.as_ptr();
        query(condition)
    })
}

/// The same for every job on this cluster.
fn of_all_jobs<T>(query: impl FnOnce(&mut sys::slurmdb_job_cond_t) -> T) -> T {
    // SAFETY: the cluster's name lasts as long as the process.
    let clusters = unsafe { List::of(sys::gpuvet_cluster_name()) };
    query(&mut sys::slurmdb_job_cond_t {
        cluster_list: clusters.as_ptr(),
        db_flags: sys::GPUVET_SLURMDB_JOB_FLAG_NOTSET,
        flags: sys::GPUVET_JOBCOND_FLAG_DUP
            | sys::GPUVET_JOBCOND_FLAG_NO_STEP
            | sys::GPUVET_JOBCOND_FLAG_NO_TRUNC
            | sys::GPUVET_JOBCOND_FLAG_NO_WHOLE_HETJOB
            | sys::GPUVET_JOBCOND_FLAG_NO_DEFAULT_USAGE,
        ..Default::default()
    })
}
