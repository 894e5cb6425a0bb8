//! The jobs on this node with their running totals, which several threads add to.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_model::goodput::Meter;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::time::Monotonic;
use gpuvet_node::store::JobKey;

/// One attempt of a job, from its prolog until its record is in the outbox.
pub struct Entry {
    /// The job as the hooks have stored it.
    pub job: Job,
    /// Its totals, which are ahead of the stored ones.
    pub meter: Meter,
    /// When the last reading of its checkpoint path began.
    pub path_read: Option<Monotonic>,
    /// Why that reading failed, if it did.
    pub path_error: Option<String>,
    /// A checkpoint is worth saving ahead of the other totals.
    pub has_unsaved_checkpoint: bool,
}

impl Entry {
    fn new(job: Job, meter: Meter) -> Self {
        Self {
            job,
            meter,
            path_read: None,
            path_error: None,
            has_unsaved_checkpoint: false,
        }
    }

    /// Whether the job began since the last reboot. One from before it is over, epilog or not.
    pub fn is_of_this_boot(&self, context: &Context) -> bool {
        self.job.started.boot == context.boot
    }

    /// Whether the job has neither had its epilog nor been ended by a reboot.
    pub fn is_running(&self, context: &Context) -> bool {
        self.job.is_running(&context.boot)
    }
}

/// The entries, behind one lock.
#[derive(Default)]
pub struct JobTable(Mutex<BTreeMap<JobKey, Entry>>);

impl JobTable {
    /// The store may be used under this lock, but this lock must never be taken under the store's.
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<JobKey, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what the hooks have changed in the store.
    pub fn reload(&self, context: &Context) -> Result<()> {
        let mut entries = self.lock();
        let stored = context.store(|store| store.jobs())?;

        // A store that was replaced uses the same keys for other jobs.
        entries.retain(|key, entry| {
            let mut stored = stored.iter();
            stored.any(|(stored_key, job)| stored_key == key && job.started == entry.job.started)
        });
        for (key, job) in stored {
            if let Some(entry) = entries.get_mut(&key) {
                entry.job = job;
            } else {
                let meter = context.store(|store| store.meter(key))?;
                entries.insert(key, Entry::new(job, meter));
            }
        }
        Ok(())
    }
}
