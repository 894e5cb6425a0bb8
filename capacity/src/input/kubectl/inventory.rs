//! The newest copy of each object, from any number of snapshots.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use foldhash::{HashMap, HashSet};
use gpuvet_model::goodput::Ending;
use indexmap::IndexMap;

use super::gpus::{self, Request};
use super::objects::{JobSpec, Kind, Labels, Metadata, PodSpec, Unparsed, parse};
use super::workload::{PodCounts, Progress, QUEUE_LABEL, Workload};
use crate::calendar::{DAY, UnixSecs};
use crate::input::dialect::Dialect;
use crate::input::notes::NamedRows;
use crate::limits::KUBERNETES_OBJECTS;
use crate::names::{Escaped, Patterns};
use crate::planning::history::{History, NameId};
use crate::planning::kubernetes_pool::is_dns_label;

/// Kueue's own priority of a Job.
const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";

/// A label that a Job or one of its pods must have.
#[derive(Debug, Clone)]
pub struct LabelFilter {
    /// Such as `app.kubernetes.io/name`.
    pub key: String,
    /// The values that will do.
    pub values: Patterns,
}

/// Objects that were read from the cluster together. No object says when that was, so the latest
/// time in any of them stands in.
#[derive(Default)]
pub(super) struct Snapshot {
    latest: UnixSecs,
    /// Indices of workloads.
    unfinished: HashSet<usize>,
}

/// Takes objects, and keeps what sizing needs of them.
pub(super) struct Inventory<'a> {
    labels: &'a [LabelFilter],
    skips_bad_objects: bool,
    /// A later time is from a wrong clock.
    latest_possible: UnixSecs,
    /// It has only names so far.
    pub history: History,
    /// By a hash of the uid.
    pub workloads: IndexMap<u64, Workload, foldhash::fast::RandomState>,
    /// The sevenths of a GPU that each claim template gives, by its namespace and name.
    pub templates: HashMap<(NameId, NameId), Option<u64>>,
    /// The names of the GPU resources that were counted.
    pub resources: BTreeSet<String>,
    /// The Jobs and pods with no GPUs that could be counted.
    pub without_gpus: HashSet<u64>,
    /// Those of them that have a resource which may be a GPU.
    pub uncounted: NamedRows,
    pub of_other_kinds: usize,
    pub unreadable: NamedRows,
    /// The time of the last snapshot.
    pub latest: UnixSecs,
}

/// What a Job and a pod have in common.
struct Parts<'a> {
    meta: &'a Metadata,
    pod_labels: &'a Labels,
    pod: &'a PodSpec,
    pods: Option<PodCounts>,
    progress: Progress,
}

impl<'a> Inventory<'a> {
    pub fn new(dialect: &Dialect, labels: &'a [LabelFilter]) -> Self {
        let now = dialect.known_times.map_or(UnixSecs::MAX, |known| known.now);
        Self {
            labels,
            skips_bad_objects: dialect.skip_bad_rows,
            latest_possible: now.saturating_add(DAY),
            history: History::new(dialect.calendar.clone()),
            workloads: IndexMap::default(),
            templates: HashMap::default(),
            resources: BTreeSet::new(),
            without_gpus: HashSet::default(),
            uncounted: NamedRows::default(),
            of_other_kinds: 0,
            unreadable: NamedRows::default(),
            latest: 0,
        }
    }

    /// Takes an object of this snapshot. A watch may say that it has been deleted.
    pub fn add(
        &mut self,
        object: &Unparsed,
        is_deleted: bool,
        snapshot: &mut Snapshot,
    ) -> Result<(), String> {
        let Some(kind) = object.kind() else {
            self.of_other_kinds += 1;
            return Ok(());
        };
        let added = parse("metadata", &object.metadata).and_then(|mut meta: Metadata| {
            if meta.namespace.is_empty() {
                meta.namespace = "default".into();
            }
            let added = self.add_known(kind, &meta, object, is_deleted, snapshot);
            added.map_err(|why| format!("{}: {why}", describe(&meta)))
        });
        match added {
            Err(why) if self.skips_bad_objects => self.unreadable.add(|| why),
            added => added?,
        }
        let count = self.workloads.len() + self.without_gpus.len() + self.templates.len();
        KUBERNETES_OBJECTS.check(count).map_err(|it| it.to_string())
    }

    fn add_known(
        &mut self,
        kind: Kind,
        meta: &Metadata,
        object: &Unparsed,
        is_deleted: bool,
        snapshot: &mut Snapshot,
    ) -> Result<(), String> {
        // It goes into commands.
        if !is_dns_label(&meta.namespace) {
            return Err("no namespace can have that name".into());
        }
        if kind == Kind::ClaimTemplate {
            let key = (self.intern(&meta.namespace), self.intern(&meta.name));
            let sevenths = gpus::of_claim_template(&parse("spec", &object.spec)?);
            self.templates.insert(key, sevenths);
            return Ok(());
        }

        let created = meta.creation_timestamp.0;
        let created = created.ok_or("it has no creationTimestamp, so no cluster has had it")?;
        let (job, pod): (JobSpec, PodSpec);
        let mut parts = if kind == Kind::Job {
            job = parse("spec", &object.spec)?;
            let status = parse("status", &object.status)?;
            Parts {
                meta,
                pod_labels: &job.template.metadata.labels,
                pod: &job.template.spec,
                pods: Some(PodCounts::of(&job, &status)),
                progress: Progress::of_job(created, meta, &job, &status),
            }
        } else {
            pod = parse("spec", &object.spec)?;
            let status = parse("status", &object.status)?;
            Parts {
                meta,
                pod_labels: &meta.labels,
                pod: &pod,
                pods: None,
                progress: Progress::of_pod(created, meta, &pod, &status),
            }
        };

        let progress = &mut parts.progress;
        if progress.latest <= self.latest_possible {
            snapshot.latest = snapshot.latest.max(progress.latest);
        }
        if is_deleted {
            progress.stage = progress.stage.ended(snapshot.latest, Ending::Cancelled);
        }
        self.add_workload(&parts, snapshot)
    }

    fn add_workload(&mut self, parts: &Parts, snapshot: &mut Snapshot) -> Result<(), String> {
        let meta = parts.meta;
        let id = match meta.uid.as_str() {
            "" => hash((&meta.namespace, &meta.name, meta.creation_timestamp.0)),
            uid => hash(uid),
        };
        let request = Request::of(parts.pod)?;
        if request.sevenths == 0 && parts.pod.resource_claims.is_empty() {
            if self.without_gpus.insert(id)
                && let Some(resource) = request.uncounted
            {
                let resource = Escaped(resource.as_bytes());
                self.uncounted
                    .add(|| format!("{}: {resource}", describe(meta)));
            }
            return Ok(());
        }

        let mut workload = self.workload(id, parts, &request);
        if workload.has_labels {
            let counted = request.counted.iter();
            self.resources.extend(counted.map(|name| name.to_string()));
        }
        let is_over = workload.progress.stage.is_over();
        let kept = self.workloads.get(&id);
        workload.seen = kept.map_or(0, |kept| kept.seen);
        if kept.is_none_or(|kept| age(kept) <= age(&workload)) {
            self.workloads.insert(id, workload);
        }
        if !is_over {
            snapshot.unfinished.extend(self.workloads.get_index_of(&id));
        }
        Ok(())
    }

    fn workload(&mut self, id: u64, parts: &Parts, request: &Request) -> Workload {
        let Parts { meta, pod, .. } = *parts;
        let label = |key: &str| meta.labels.get(key).or(parts.pod_labels.get(key));
        let has_labels = self.labels.iter().all(|filter| {
            label(&filter.key).is_some_and(|value| filter.values.matches(value.as_bytes()))
        });
        // The Jobs of one CronJob are runs of their own.
        let mut owners = meta.owner_references.iter();
        let controller = owners.find(|owner| owner.controller && parts.pods.is_none());
        let claims = pod.resource_claims.iter();
        let claims = claims.map(|claim| self.intern(&claim.resource_claim_template_name));
        let claims = claims.collect();

        Workload {
            owner: controller.map_or(id, |owner| hash(owner.uid.as_str())),
            name: controller.map_or(&meta.name, |it| &it.name).as_str().into(),
            namespace: self.intern(&meta.namespace),
            priority_class: self.intern(label(PRIORITY_LABEL).unwrap_or(&pod.priority_class_name)),
            queue: self.intern(label(QUEUE_LABEL).map_or("", String::as_str)),
            gpu_type: self.intern(request.gpu_type(pod)),
            has_labels,
            sevenths: request.sevenths,
            claims,
            pods: parts.pods,
            progress: parts.progress,
            version: meta.resource_version.parse().unwrap_or(0),
            seen: 0,
        }
    }

    /// All of this snapshot's objects have been added.
    pub fn close(&mut self, snapshot: Snapshot) {
        self.latest = self.latest.max(snapshot.latest);
        for index in snapshot.unfinished {
            let workload = &mut self.workloads[index];
            workload.seen = workload.seen.max(snapshot.latest);
        }
    }

    fn intern(&mut self, name: &str) -> NameId {
        self.history.intern(name.as_bytes())
    }
}

/// Orders the copies of one object, whatever the order of the files.
fn age(copy: &Workload) -> impl Ord {
    let progress = copy.progress;
    (progress.stage.is_over(), copy.version, progress.latest)
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn describe(meta: &Metadata) -> String {
    let name = format!("{}/{}", meta.namespace, meta.name);
    Escaped(name.as_bytes()).to_string()
}
