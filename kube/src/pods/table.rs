//! The node's table of pods, which says which pod each of the engine's jobs is.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuvet_model::config::Paths;
use gpuvet_model::goodput::{Attempt, Ending};
use gpuvet_model::types::id::{BootId, JobId};
use gpuvet_model::types::time::{Monotonic, UnixTime};
use gpuvet_os::clock;
use serde::{Deserialize, Serialize};
use tracing::error;

use super::attempts::PodAttempt;
use super::process;
use crate::kubelet::Device;
use crate::objects::pod::Identity;

/// In the state directory, and for the case that its disk fails also in the runtime directory.
const TABLE: &str = "pods.json";
/// In the runtime directory. It has the time until which the table counts as complete.
const COMPLETE_UNTIL: &str = "pods.complete";

/// Where the table is. Any of root's programs may read it, and only the agent writes it.
#[derive(Debug, Clone)]
pub struct PodTable {
    state: PathBuf,
    runtime: PathBuf,
}

/// The pods that have GPUs here, and those that had until lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pods {
    /// Oldest first.
    pub entries: Vec<PodEntry>,
    last_job: JobId,
}

/// One attempt of a pod. Its containers may restart within it, and only a reboot begins another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodEntry {
    /// Its number in the engine.
    pub job: JobId,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid and owner. `None` until the API server has told them.
    pub identity: Option<Identity>,
    /// Its GPUs, as the kubelet names them.
    pub devices: Vec<Device>,
    /// Its part of each GPU. Empty if that is not known.
    pub shares: Vec<f64>,
    /// The boot in which it ran.
    pub boot: BootId,
    /// When it got its GPUs.
    pub start: UnixTime,
    /// When the agent found it.
    pub found: UnixTime,
    /// When it ended. `None` while it runs.
    pub end: Option<UnixTime>,
    /// How it ended. `None` until the API server has told that.
    pub ending: Option<Ending>,
    /// It has been told to end.
    pub is_ending: bool,
    /// The kubelet has listed it ever since it was found.
    pub is_listed: bool,
    /// The comment that has been written for it, once it has ended.
    pub comment: String,
    /// Its owner knows that its eviction has been refused.
    pub was_told_of_refusal: bool,
}

impl PodEntry {
    /// `namespace/name`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// `None` until the API server has told it.
    pub fn uid(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.uid.as_str())
    }

    /// Whether it still has its GPUs.
    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    /// How many GPUs or MIG instances it is on.
    pub fn gpu_count(&self) -> u32 {
        Device::each_physical(&self.devices).len() as u32
    }

    /// The attempt as the API server is to keep it.
    pub fn attempt(&self) -> PodAttempt {
        PodAttempt {
            uid: self.uid().unwrap_or_default().into(),
            start: self.start,
            end: self.end.unwrap_or(self.start),
            ending: self.ending,
            gpus: self.gpu_count(),
            goodput: self.comment.clone(),
        }
    }

    /// The same as a row of accounting, which has no end until it is known how the pod ended.
    pub fn row(&self, node: &str) -> Attempt {
        Attempt {
            job: self.job,
            ..self.attempt().row(&self.namespace, &self.name, node)
        }
    }
}

impl Pods {
    /// The pod that is this job.
    pub fn get(&self, job: JobId) -> Option<&PodEntry> {
        self.entries.iter().find(|entry| entry.job == job)
    }

    /// The same, to change it.
    pub fn get_mut(&mut self, job: JobId) -> Option<&mut PodEntry> {
        self.entries.iter_mut().find(|entry| entry.job == job)
    }

    /// Those that still have their GPUs.
    pub fn running(&self) -> impl Iterator<Item = &PodEntry> {
        self.entries.iter().filter(|entry| entry.is_running())
    }

    /// Adds a pod under a new number. Numbers follow the clock, so that a table which was lost
    /// gives none out again.
    pub fn add(&mut self, mut entry: PodEntry) -> JobId {
        let by_clock = entry.found.as_secs() as u32;
        self.last_job = JobId(by_clock.max(self.last_job.0.wrapping_add(1)));
        entry.job = self.last_job;
        self.entries.push(entry);
        self.last_job
    }
}

impl PodTable {
    /// The table of the node that has these paths.
    pub fn of(paths: &Paths) -> Self {
        Self {
            state: paths.state.clone(),
            runtime: paths.runtime.clone(),
        }
    }

    /// The table as it is now. It is empty if neither copy can be read.
    pub fn read(&self) -> Pods {
        let read = |directory: &PathBuf| {
            let json = fs::read(directory.join(TABLE)).ok()?;
            serde_json::from_slice(&json).ok()
        };
        let copies = [&self.runtime, &self.state];
        copies.into_iter().find_map(read).unwrap_or_default()
    }

    /// Changes the table, while this process's other writers wait.
    pub fn update<T>(&self, change: impl FnOnce(&mut Pods) -> T) -> Result<T> {
        static WRITER: Mutex<()> = Mutex::new(());
        let _only_writer = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.read();
        let mut pods = before.clone();
        let outcome = change(&mut pods);
        if pods == before {
            return Ok(outcome);
        }

        let json = serde_json::to_vec(&pods)?;
        replace(&self.runtime, TABLE, &json)
            .with_context(|| format!("cannot keep the pods in {}", self.runtime.display()))?;
        if let Err(error) = replace(&self.state, TABLE, &json) {
            error!("cannot keep the pods in {}: {error}", self.state.display());
        }
        Ok(outcome)
    }

    /// The running pod that this process is in.
    pub fn job_of_process(&self, pid: u32) -> Option<JobId> {
        let uid = process::pod_uid(pid)?;
        let is_it = |identity: &Identity| identity.uid_on_node() == uid;
        let pods = self.read();
        let mut running = pods.running();
        let entry = running.find(|entry| entry.identity.as_ref().is_some_and(is_it))?;
        Some(entry.job)
    }

    /// Says for how long from now the table counts as having every pod that may have a GPU.
    pub fn vouch_for(&self, time: Duration) -> io::Result<()> {
        gpuvet_os::lock::create_private_directory(&self.runtime)?;
        let until = clock::monotonic().plus(time).0.to_string();
        let draft = self
            .runtime
            .join(COMPLETE_UNTIL)
            .with_added_extension("draft");
        fs::write(&draft, until)?;
        fs::rename(draft, self.runtime.join(COMPLETE_UNTIL))
    }

    /// Whether an agent has run here, and does not vouch for the table now.
    pub fn may_lack_pods(&self) -> bool {
        let Ok(until) = fs::read_to_string(self.runtime.join(COMPLETE_UNTIL)) else {
            return false;
        };
        Monotonic(until.parse().unwrap_or_default()) <= clock::monotonic()
    }
}

fn replace(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    gpuvet_os::lock::create_private_directory(directory)?;
    let draft = directory.join(name).with_added_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, directory.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_outlasts_a_reboot_and_a_broken_disk() {
        let root = tempfile::tempdir().unwrap();
        let table = PodTable {
            state: root.path().join("state"),
            runtime: root.path().join("run"),
        };
        let add = || table.update(|pods| pods.add(PodEntry::default())).unwrap();
        let first = add();
        fs::remove_dir_all(&table.runtime).unwrap();
        let second = add();
        fs::remove_dir_all(&table.state).unwrap();
        fs::write(&table.state, "no directory").unwrap();
        let third = add();

        assert!(first < second && second < third);
        assert_eq!(table.read().entries.len(), 3);
    }

    #[test]
    fn a_table_is_in_doubt_only_once_an_agent_has_stopped_vouching_for_it() {
        let root = tempfile::tempdir().unwrap();
        let table = PodTable {
            state: root.path().into(),
            runtime: root.path().into(),
        };
        assert!(!table.may_lack_pods());
        table.vouch_for(Duration::ZERO).unwrap();
        assert!(table.may_lack_pods());
        table.vouch_for(Duration::from_hours(1)).unwrap();
        assert!(!table.may_lack_pods());
    }
}
