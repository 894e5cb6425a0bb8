//! Asks the scheduler how much of a GPU each job has, on a node that hands out parts of GPUs.
//!
//! The prolog is not told, and a job could change what its own environment says.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpuvet_engine::Context;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::JobKey;
use tracing::{info, warn};

use crate::job_table::JobTable;

const RETRY: Duration = Duration::from_secs(30);

/// Asks in a thread that lives only for that, so that a slow scheduler holds up no sample.
pub struct ShareLookup {
    context: &'static Context,
    job_table: &'static JobTable,
    asking: Option<JoinHandle<()>>,
    /// The jobs that have been asked about lately, and when.
    asked: Vec<(JobKey, JobId, Instant)>,
}

impl ShareLookup {
    /// A lookup that has asked nothing yet.
    pub fn new(context: &'static Context, job_table: &'static JobTable) -> Self {
        Self {
            context,
            job_table,
            asking: None,
            asked: Vec::new(),
        }
    }

    /// Begins to ask about the running jobs whose shares are not known.
    pub fn ask_where_due(&mut self) {
        self.asking.take_if(|thread| thread.is_finished());
        self.asked.retain(|(_, _, at)| at.elapsed() < RETRY);
        let due = self.due();
        if self.asking.is_some() || due.is_empty() {
            return;
        }

        let now = Instant::now();
        self.asked
            .extend(due.iter().map(|&(key, job)| (key, job, now)));
        let (context, job_table) = (self.context, self.job_table);
        let thread = thread::Builder::new().name("shares".into());
        match thread.spawn(move || ask(context, job_table, &due)) {
            Ok(thread) => self.asking = Some(thread),
            Err(error) => warn!("cannot ask for jobs' shares of their GPUs: {error}"),
        }
    }

    fn due(&self) -> Vec<(JobKey, JobId)> {
        let mut due = Vec::new();
        for (&key, entry) in self.job_table.lock().iter() {
            let id = entry.job.id;
            let was_asked = self
                .asked
                .iter()
                .any(|asked| (asked.0, asked.1) == (key, id));
            if entry.is_running(self.context) && entry.meter.lacks_shares(&entry.job) && !was_asked
            {
                due.push((key, id));
            }
        }
        due
    }
}

fn ask(context: &Context, job_table: &JobTable, jobs: &[(JobKey, JobId)]) {
    let mut scheduler = context.scheduler();
    for &(key, job) in jobs {
        let name = context.job_name(job);
        let shares = match scheduler.gpu_shares(job, context.node(), scheduler_deadline()) {
            Ok(Some(shares)) => shares,
            Ok(None) => continue,
            Err(error) => {
                warn!("{name}: its share of its GPUs is not known yet: {error}");
                continue;
            }
        };
        let mut jobs = job_table.lock();
        let Some(entry) = jobs.get_mut(&key).filter(|entry| entry.job.id == job) else {
            continue;
        };
        if entry.job.gpus.len() != shares.len() {
            warn!("{name}: it has no share for each of its GPUs, but {shares:.3?}");
            continue;
        }
        info!("{name}: its shares of its GPUs are {shares:.3?}");
        entry.meter.set_shares(shares);
    }
}
