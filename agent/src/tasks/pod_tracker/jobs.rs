//! Keeps a job in the engine's store for each running pod of the table.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_engine::job::hookless;
use gpuvet_engine::{Context, state};
use gpuvet_kube::Kubernetes;
use gpuvet_kube::kubelet::{Device, Kubelet};
use gpuvet_kube::objects::pod::Pod;
use gpuvet_kube::objects::resource_slice::ResourceSlice;
use gpuvet_kube::pods::{Offer, PodEntry, PodGpus, Pods};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::readings::job::Job;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::Durability;
use gpuvet_os::backoff::Backoff;
use tracing::info;

use crate::outage::Outage;
use crate::pods::view::SharedView;

/// A pod is not measured while this runs, so what is slow is left for a later try.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// No container can run as a uid that has this bit.
const NO_REAL_USER: u32 = 1 << 31;

/// The engine's side of the pods.
pub struct Jobs {
    context: &'static Context,
    kubernetes: &'static Kubernetes,
    /// The jobs with a GPU that could not be told, as before the node's first probe.
    unidentified: Backoff<JobId>,
    lookups: Outage,
}

impl Jobs {
    pub fn new(context: &'static Context, kubernetes: &'static Kubernetes) -> Self {
        Self {
            context,
            kubernetes,
            unidentified: Backoff::new(FIRST_RETRY),
            lookups: Outage::default(),
        }
    }

    /// Returns whether any stored job has changed.
    pub fn follow(&mut self, pods: &Pods, view: &SharedView, kubelet: &Kubelet) -> Result<bool> {
        if pods.running().next().is_none() {
            return Ok(false);
        }
        let stored = self.context.store(|store| store.jobs())?;
        let stored: Vec<Job> = stored.into_iter().map(|(_, job)| job).collect();
        let unidentified = stored.iter().filter(|job| job.unknown_devices() > 0);
        let due = (self.unidentified).take_due(unidentified.map(|job| job.id), Instant::now());

        let mut has_changed = false;
        for entry in pods.running() {
            let pod = entry.uid().and_then(|uid| view.lock().find(uid).cloned());
            let pod = pod.as_ref();
            let Some(before) = stored.iter().find(|job| job.id == entry.job) else {
                self.start(entry, pod, kubelet)?;
                has_changed = true;
                continue;
            };

            let mut job = before.clone();
            job.options.protect = pod.map_or(job.options.protect, Pod::asks_for_protection);
            if due.contains(&job.id) {
                let health = state::load(self.context).health;
                let found = self.find_gpus(entry, pod, kubelet, &health);
                job.identify(&found.gpus, &found.portions);
            }
            if job != *before {
                self.update(&job)?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    fn start(&mut self, entry: &PodEntry, pod: Option<&Pod>, kubelet: &Kubelet) -> Result<()> {
        let context = self.context;
        let health = state::load(context).health;
        let found = self.find_gpus(entry, pod, kubelet, &health);
        self.kubernetes.pods().update(|pods| {
            let entry = pods.get_mut(entry.job);
            entry.map(|entry| entry.shares = found.shares)
        })?;

        let mut job = Job {
            user: Some(user_of(&entry.namespace)),
            nodes: context.node().into(),
            portions: found.portions,
            ..Job::new(entry.job, found.gpus, context.now())
        };
        job.options.protect = pod.is_some_and(Pod::asks_for_protection);
        info!("pod {} has {}", entry.full_name(), describe(&job, &health));
        hookless::start(context, job, &health)
    }

    /// Changes only what is the tracker's, since a pass may have noted a fault meanwhile.
    fn update(&self, job: &Job) -> Result<()> {
        self.context.store(|store| {
            store.change_jobs(Durability::Flushed, |stored| {
                if stored.id == job.id {
                    stored.options.protect = job.options.protect;
                    stored.identify(&job.gpus, &job.portions);
                }
                stored.id == job.id
            })
        })
    }

    fn find_gpus(
        &mut self,
        entry: &PodEntry,
        pod: Option<&Pod>,
        kubelet: &Kubelet,
        health: &NodeHealth,
    ) -> PodGpus {
        let deadline = Instant::now() + LOOKUP_TIMEOUT;
        let (mut ids, mut slices) = (Vec::new(), Vec::new());
        if entry.devices.iter().any(|it| it.physical() != *it) {
            ids = self.or_nothing(kubelet.offered_gpus(deadline));
        }
        if (entry.devices.iter()).any(|it| matches!(it, Device::Claimed { .. })) {
            let api = self.kubernetes.api();
            let listed = ResourceSlice::of_gpus(api, self.context.node(), deadline);
            slices = self.or_nothing(listed.map_err(Into::into));
        }
        let offer = Offer {
            gpus: &health.inventory(),
            ids: &ids,
            slices: &slices,
        };
        offer.resolve(&entry.devices, pod.is_some_and(Pod::may_share_claims))
    }

    fn or_nothing<T>(&mut self, answer: Result<Vec<T>>) -> Vec<T> {
        answer.unwrap_or_else(|error| {
            self.lookups.record(error);
            Vec::new()
        })
    }
}

/// Where a rule wants jobs of several users, each namespace is one.
fn user_of(namespace: &str) -> u32 {
    let mut hash = DefaultHasher::new();
    namespace.hash(&mut hash);
    hash.finish() as u32 | NO_REAL_USER
}

/// Such as `GPU0, GPU1`.
fn describe(job: &Job, health: &NodeHealth) -> String {
    let inventory = health.inventory();
    let names = job.gpus.iter().map(|uuid| {
        match inventory
            .iter()
            .find(|gpu| Some(&gpu.uuid) == uuid.as_ref())
        {
            Some(gpu) => format!("GPU{}", gpu.index),
            None => "a GPU that is not known yet".into(),
        }
    });
    Vec::from_iter(names).join(", ")
}
