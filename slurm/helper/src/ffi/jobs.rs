//! Calls to slurmctld about a running job.

use std::ptr;
use std::time::Duration;

use gpuvet_model::config::JobClass;
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::jobs::{JobOwner, RunningJob};
use gpuvet_model::readings::scheduler::{JobState, JobStatus};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_os::clock;
use gpuvet_scheduler::{Error, Result};
use gpuvet_slurm::gpu_shares::gpu_shares;
use slurm_sys as sys;

use super::Slurm;
use super::convert::{array, c_string, check, errno, text, time};

const SIGKILL: u16 = 9;

impl Slurm {
    /// `None` if the job holds no nodes.
    pub fn running_job(&self, job: JobId) -> Result<Option<RunningJob>> {
        let running = self.read_job(job, |record| {
            // SAFETY: the record is libslurm's, so its strings are null or C strings.
            holds_nodes(record.job_state).then(|| unsafe { copy(job, record) })
        })?;
        Ok(running.flatten())
    }

    /// `None` if slurmctld has forgotten the job.
    pub fn job_status(&self, job: JobId) -> Result<Option<JobStatus>> {
        self.read_job(job, status)
    }

    /// `None` if the job has no GPU on that node, or has ended.
    pub fn gpu_shares(&self, job: JobId, node: &str) -> Result<Option<Vec<f64>>> {
        // SAFETY: the record is libslurm's.
        let detail = self.read_job(job, |record| unsafe { gres_detail(record, node) })?;
        let node_gres = || Some(self.node(node).ok()?.gres);
        Ok(detail
            .flatten()
            .and_then(|detail| gpu_shares(&detail, node_gres)))
    }

    fn read_job<T>(
        &self,
        job: JobId,
        read: impl FnOnce(&sys::slurm_job_info_t) -> T,
    ) -> Result<Option<T>> {
        let mut answer = ptr::null_mut();
        // SAFETY: it only writes `answer`.
        let code = unsafe { sys::gpuvet_load_job(&mut answer, job.0) };
        if code != 0 && [code, errno()].contains(&sys::GPUVET_ESLURM_INVALID_JOB_ID.cast_signed()) {
            return Ok(None);
        }
        check("asking slurmctld for the job", code)?;

        // SAFETY: `answer` holds `record_count` jobs with C strings, and is ours to free.
        unsafe {
            let records = match answer.as_ref() {
                Some(answer) => array(answer.job_array, answer.record_count),
                None => &[],
            };
            // An array's id also matches all of its tasks.
            let own = records
                .iter()
                .find(|&record| sys::gpuvet_job_id(record) == job.0);
            let value = own.map(read);
            sys::slurm_free_job_info_msg(answer);
            Ok(value)
        }
    }

    pub fn notify(&self, job: JobId, message: &str) -> Result<()> {
        let message = c_string(message)?;
        // SAFETY: the message outlives the call, which only reads it.
        let code = unsafe { sys::gpuvet_notify_job(job.0, message.as_ptr().cast_mut()) };
        check("writing to the job", code)
    }

    pub fn signal(&self, job: JobId, signal: Signal) -> Result<()> {
        let flags = if signal.batch {
            sys::GPUVET_KILL_JOB_BATCH
        } else {
            sys::GPUVET_KILL_STEPS_ONLY
        };
        self.kill("signalling the job", job, signal.number, flags as u16)
    }

    /// As with `scancel`, the job gets SIGTERM, and `KillWait` to end in.
    pub fn cancel(&self, job: JobId) -> Result<()> {
        self.kill("cancelling the job", job, SIGKILL, 0)
    }

    fn kill(&self, what: &str, job: JobId, signal: u16, flags: u16) -> Result<()> {
        let running = self
            .running_job(job)
            .map_err(|error| Error::NotSent(error.to_string()))?;
        let Some(running) = running else {
            return Err(Error::Rejected(format!("{what}: it is not running")));
        };
        let id = c_string(&running.exact_id())?;
        // SAFETY: the id outlives the call, which only reads it. A null sibling means this cluster.
        let code = unsafe { sys::slurm_kill_job2(id.as_ptr(), signal, flags, ptr::null()) };
        check(what, code)
    }

    pub fn requeue(&self, job: JobId, hold: bool) -> Result<()> {
        // With this, a job that has finished in the meantime is not run again.
        let mut flags = sys::JOB_RUNNING;
        if hold {
            flags |= sys::GPUVET_JOB_REQUEUE_HOLD;
        }
        // SAFETY: it takes only numbers.
        let code = unsafe { sys::gpuvet_requeue(job.0, flags) };
        check("requeueing the job", code)
    }
}

/// The generic resources that the job has on one node.
///
/// # Safety
/// The record's strings are null or C strings, and it has as many details as it says.
unsafe fn gres_detail(record: &sys::slurm_job_info_t, node: &str) -> Option<String> {
    // SAFETY: as the caller promises.
    unsafe {
        let nodes = hostlist::expand(&text(record.nodes)).ok()?;
        let place = nodes.iter().position(|name| name == node)?;
        let details = array(record.gres_detail_str, record.gres_detail_cnt);
        Some(text(*details.get(place)?))
    }
}

fn holds_nodes(state: u32) -> bool {
    let base = state & sys::GPUVET_JOB_STATE_BASE;
    matches!(base, sys::JOB_RUNNING | sys::JOB_SUSPENDED) || state & sys::GPUVET_JOB_COMPLETING != 0
}

fn status(record: &sys::slurm_job_info_t) -> JobStatus {
    let start = time(record.start_time);
    let until_end = time(record.end_time).since(start);
    let (state, ran_for) = match record.job_state & sys::GPUVET_JOB_STATE_BASE {
        // Its end is when its time limit runs out.
        sys::JOB_RUNNING | sys::JOB_SUSPENDED => (JobState::Running, clock::wall().since(start)),
        sys::JOB_COMPLETE => (JobState::Completed, until_end),
        sys::JOB_FAILED => (JobState::Failed, until_end),
        // It has been requeued, and its times are those of an attempt to come.
        sys::JOB_PENDING => (JobState::Other, Duration::ZERO),
        _ => (JobState::Other, until_end),
    };
    JobStatus { state, ran_for }
}

/// # Safety
/// The record's strings are null or C strings.
unsafe fn copy(id: JobId, record: &sys::slurm_job_info_t) -> RunningJob {
    let pointers = [
        record.partition,
        record.qos,
        record.resv_name,
        record.nodes,
        record.req_nodes,
        record.tres_alloc_str,
    ];
    // SAFETY: as the caller promises.
    let [
        partition,
        qos,
        reservation,
        nodes,
        required_nodes,
        resources,
    ] = pointers.map(|pointer| unsafe { text(pointer) });

    let is_array_task = record.array_task_id != sys::GPUVET_NO_VAL;
    let has_time_limit = record.time_limit != sys::GPUVET_INFINITE;
    let state = record.job_state & (sys::GPUVET_JOB_STATE_BASE | sys::GPUVET_JOB_COMPLETING);
    RunningJob {
        id,
        array_task: is_array_task.then_some((JobId(record.array_job_id), record.array_task_id)),
        class: JobClass {
            partition,
            qos,
            reservation,
        },
        start: time(record.start_time),
        end: has_time_limit.then(|| time(record.end_time)),
        restarts: record.restart_cnt.into(),
        running: state == sys::JOB_RUNNING,
        requeueable: record.requeue != 0 && record.batch_flag != 0,
        heterogeneous: record.het_job_id != 0,
        nodes,
        node_count: record.num_nodes,
        required_nodes,
        gpus: resources
            .split(',')
            .find_map(|resource| resource.strip_prefix("gres/gpu=")?.parse().ok()),
        // SAFETY: as the caller promises.
        owner: unsafe { owner(record) },
        resumed: (record.suspend_time != 0).then(|| time(record.suspend_time)),
        pod: None,
        is_bare_pod: false,
    }
}

/// # Safety
/// The record's strings are null or C strings.
unsafe fn owner(record: &sys::slurm_job_info_t) -> JobOwner {
    // SAFETY: as the caller promises. The user's name is null or a C string too, and is copied
    // before the next call can overwrite it.
    let [user, account, name] = unsafe {
        let user = sys::gpuvet_user_name(record.user_id);
        [user, record.account, record.name].map(|pointer| text(pointer))
    };
    let known = |text: String| (!text.is_empty()).then_some(text);
    JobOwner {
        user: known(user).or_else(|| Some(record.user_id.to_string())),
        account: known(account),
        name: known(name),
    }
}
