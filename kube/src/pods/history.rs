//! A namespace's pods with their attempts, from the pods themselves and from the events that
//! outlast them. It stands in for accounting, for `gpuvet job`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuvet_model::goodput::{Attempt, Comment, Ending, JobRow, JobSummary, Member, Selection};
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use serde::Deserialize;

use super::attempts::{EVENT_ANNOTATION, EVENT_REASON, EndedAttempt, PodAttempt};
use crate::api::{self, Api, Target};
use crate::objects::meta::ObjectMeta;
use crate::objects::pod::{Identity, Pod, Workload};

/// The kubelet and the agent date one end at most this far apart.
const SAME_END: Duration = Duration::from_secs(10);

/// A pod that is there, or that an event tells of.
#[derive(Debug, Clone, PartialEq)]
pub struct KnownPod {
    /// Its name.
    pub name: String,
    /// Empty until it has one.
    pub node: String,
    /// Its uid and owner.
    pub identity: Identity,
    /// Whether it has had a GPU, or asks for one.
    pub has_gpus: bool,
    /// Only an event tells of it.
    pub is_deleted: bool,
    /// Oldest first.
    attempts: Vec<PodAttempt>,
    /// How it has ended, if that was before any attempt.
    ending_in_queue: Option<Ending>,
}

/// What the API server knows of a namespace's pods.
pub struct History {
    /// Oldest first.
    pub pods: Vec<KnownPod>,
    /// Why deleted pods are left out, if they are.
    pub events_error: Option<api::Error>,
    /// How many pods each Job has had, by its uid. Empty if Jobs cannot be read.
    pods_of_jobs: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Job {
    metadata: JobMeta,
    #[serde(default)]
    status: JobStatus,
}

#[derive(Deserialize)]
struct JobMeta {
    uid: String,
}

/// A Job goes on counting a pod that has been deleted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    active: usize,
    succeeded: usize,
    failed: usize,
}

#[derive(Deserialize)]
struct Event {
    metadata: ObjectMeta,
}

impl History {
    /// Reads it with three lists.
    pub fn read(api: &Api, namespace: &str, now: UnixTime, deadline: Instant) -> api::Result<Self> {
        // These come first, so that they count no pod which is too new for the next list.
        let jobs = api.list::<Job>(&Target::all("batch/v1", "jobs").within(namespace), deadline);
        let count = |Job { metadata, status }| {
            (
                metadata.uid,
                status.active + status.succeeded + status.failed,
            )
        };
        let pods = api.list(&Target::all("v1", "pods").within(namespace), deadline)?;
        let events = Target::all("v1", "events").within(namespace);
        let events = events.with("fieldSelector", format!("reason={EVENT_REASON}"));
        let events = api.list::<Event>(&events, deadline);

        let annotations = events.iter().flatten().map(|it| &it.metadata.annotations);
        let ended =
            annotations.filter_map(|it| serde_json::from_str(it.get(EVENT_ANNOTATION)?).ok());
        Ok(Self {
            pods: join(pods, ended.collect(), now),
            events_error: events.err(),
            pods_of_jobs: jobs.into_iter().flatten().map(count).collect(),
        })
    }

    /// How many more than these `pods` the workload has had, at least. `None` if nothing has kept
    /// count of them, as only a Job does.
    pub fn pods_left_out(&self, workload: &Workload, pods: &[&KnownPod]) -> Option<usize> {
        match workload.kind.as_str() {
            "Pod" => Some(0),
            "Job" => {
                let job = pods.last()?.identity.owner.as_ref()?;
                Some(self.pods_of_jobs.get(&job.uid)?.saturating_sub(pods.len()))
            }
            _ => None,
        }
    }

    /// The pods of each workload. Of those that were made again under one name, the latest counts.
    pub fn workloads(&self) -> BTreeMap<&Workload, Vec<&KnownPod>> {
        let mut workloads: BTreeMap<&Workload, Vec<&KnownPod>> = BTreeMap::new();
        for pod in &self.pods {
            let earlier = workloads.entry(&pod.identity.workload).or_default();
            earlier.retain(|other| !pod.supersedes(other));
            earlier.push(pod);
        }
        workloads
    }

    /// The newest workload of this name, or else the pods that an owner of this name has, or else
    /// the pod itself.
    pub fn find(&self, name: &str) -> Option<(Workload, Vec<&KnownPod>)> {
        let workloads = self.workloads();
        let named = workloads
            .iter()
            .filter(|(workload, _)| workload.name == name);
        let newest = named.max_by_key(|(_, pods)| pods.last().map(|pod| pod.identity.created));
        if let Some((&workload, pods)) = newest {
            return Some((workload.clone(), pods.clone()));
        }

        let named_as = |kind: &str| Workload {
            kind: kind.into(),
            name: name.into(),
        };
        let mut owners = self.pods.iter().flat_map(|pod| &pod.identity.owner);
        if let Some(owner) = owners.rfind(|owner| owner.name == name) {
            let its = |pod: &&KnownPod| pod.identity.owner.as_ref() == Some(owner);
            return Some((
                named_as(&owner.kind),
                self.pods.iter().filter(its).collect(),
            ));
        }
        let pod = self.pods.iter().rfind(|pod| pod.name == name)?;
        Some((named_as("Pod"), vec![pod]))
    }
}

fn join(pods: Vec<Pod>, ended: Vec<EndedAttempt>, now: UnixTime) -> Vec<KnownPod> {
    let mut by_uid: BTreeMap<String, KnownPod> = BTreeMap::new();
    for pod in &pods {
        by_uid.insert(pod.metadata.uid.clone(), KnownPod::of(pod));
    }
    for mut ended in ended {
        // An agent that was cut off for all of a pod's life knows only its name.
        if ended.identity.uid.is_empty() {
            ended.identity = Identity::of_unseen(&ended.pod, ended.attempt.start);
        }
        let known = by_uid.entry(ended.identity.uid.clone());
        let known = known.or_insert_with(|| KnownPod {
            name: ended.pod,
            node: ended.node,
            identity: ended.identity,
            has_gpus: true,
            is_deleted: true,
            attempts: Vec::new(),
            ending_in_queue: None,
        });
        if let Some(all) = ended.attempt.put_in(known.attempts.clone()) {
            known.attempts = all;
        }
    }
    for pod in &pods {
        if let Some(known) = by_uid.get_mut(&pod.metadata.uid) {
            known.add_unwritten(pod, now);
        }
    }
    let mut known = Vec::from_iter(by_uid.into_values());
    known.sort_by(|a, b| (a.identity.created, &a.name).cmp(&(b.identity.created, &b.name)));
    known
}

impl KnownPod {
    fn of(pod: &Pod) -> Self {
        let attempts = PodAttempt::all_of(pod);
        Self {
            name: pod.metadata.name.clone(),
            node: pod.spec.node_name.clone(),
            identity: pod.identity(),
            has_gpus: !attempts.is_empty() || pod.requested_gpus() > 0 || pod.has_claims(),
            is_deleted: false,
            attempts,
            ending_in_queue: None,
        }
    }

    /// Adds the time for which no agent has written figures, which counts as not seen.
    fn add_unwritten(&mut self, pod: &Pod, now: UnixTime) {
        let ending = pod.has_finished().then(|| pod.ending());
        let Some(admitted) = pod.admitted() else {
            self.ending_in_queue = ending;
            return;
        };
        let end = match ending {
            Some(_) => pod.finished().unwrap_or(admitted),
            None => now,
        };
        let start = match self.attempts.last_mut() {
            Some(so_far) if so_far.ending.is_none() => return extend(so_far, end, ending),
            Some(last) if end.since(last.end) <= SAME_END || !may_go_on(last) => return,
            Some(last) => last.end,
            None => admitted,
        };
        self.attempts.push(PodAttempt {
            uid: pod.metadata.uid.clone(),
            start,
            end,
            ending,
            gpus: pod.requested_gpus(),
            goodput: String::new(),
        });
    }

    /// Whether `earlier` is of an owner, or is a bare pod, that has been made again since.
    fn supersedes(&self, earlier: &Self) -> bool {
        match (&self.identity.owner, &earlier.identity.owner) {
            // A JobSet makes its Jobs again to restart.
            (Some(new), Some(old)) => new.kind == self.identity.workload.kind && new != old,
            _ => earlier.is_deleted,
        }
    }

    /// The pod as one of the jobs that add up to a whole.
    pub fn member(&self, namespace: &str, now: UnixTime) -> Member {
        let created = self.identity.created;
        let row = |attempt: &PodAttempt| Attempt {
            eligible: created,
            gpus: Some(attempt.gpus).filter(|&count| count > 0 || !self.has_gpus),
            ..attempt.row(namespace, &self.name, &self.node)
        };
        let summary = match self.attempts.is_empty() {
            true => self.wait(now),
            false => None,
        };
        let rows = self.attempts.iter().map(row).collect();
        Member {
            id: self.name.clone(),
            count: 1,
            is_task: false,
            name: String::new(),
            user: String::new(),
            summary: summary.unwrap_or_else(|| JobSummary::of(rows, now)),
        }
    }

    fn wait(&self, now: UnixTime) -> Option<JobSummary> {
        let mut row = JobRow::default();
        row.attempt.ending = self.ending_in_queue;
        row.waiting_since = Some(self.identity.created).filter(|_| self.ending_in_queue.is_none());
        let member = Selection::Whole(JobId(0)).members(vec![row], now).pop()?;
        Some(member.summary)
    }
}

/// Whether the pod can have had another attempt after this one.
fn may_go_on(attempt: &PodAttempt) -> bool {
    matches!(attempt.ending, Some(Ending::NodeFail | Ending::Cancelled))
}

/// Stretches figures so far to `end`. What they do not cover is not seen.
fn extend(so_far: &mut PodAttempt, end: UnixTime, ending: Option<Ending>) {
    let (covered, whole) = (so_far.end.since(so_far.start), end.since(so_far.start));
    let mut comment = Comment::parse(&so_far.goodput);
    if let Some(comment) = comment.as_mut().filter(|_| whole > covered) {
        let part = covered.div_duration_f64(whole);
        comment.seen *= part;
        comment.gpu_h = match part > 0.0 {
            true => comment.gpu_h / part,
            false => f64::from(so_far.gpus) * whole.as_secs_f64() / 3600.0,
        };
        so_far.goodput = comment.to_string();
    }
    (so_far.end, so_far.ending) = (end, ending);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOUR: u64 = 3600;
    const BUSY: &str = "goodput=100.0% idle=0.0% seen=100% gpu_h=2.00 nodes=1/1 gpuvet=1";

    /// It has had two GPUs since hour 1.
    fn pod(name: &str, job_uid: &str, attempts: Value) -> Pod {
        let owner = json!({"kind": "Job", "name": "train", "uid": job_uid, "controller": true});
        let start = UnixTime::from_secs(HOUR).to_string();
        let metadata = json!({
            "name": name, "uid": name, "ownerReferences": [owner], "creationTimestamp": start,
            "annotations": {"gpuvet/attempts": attempts.to_string()},
        });
        let spec = json!({"containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]});
        let status = json!({"phase": "Running", "startTime": start});
        let pod = json!({"metadata": metadata, "spec": spec, "status": status});
        serde_json::from_value(pod).unwrap()
    }

    fn first_hour(uid: &str, ending: Option<Ending>) -> PodAttempt {
        PodAttempt {
            uid: uid.into(),
            start: UnixTime::from_secs(HOUR),
            end: UnixTime::from_secs(2 * HOUR),
            ending,
            gpus: 2,
            goodput: BUSY.into(),
        }
    }

    fn deleted(name: &str, job_uid: &str) -> EndedAttempt {
        EndedAttempt {
            pod: name.into(),
            node: "n1".into(),
            identity: pod(name, job_uid, Value::Null).identity(),
            attempt: first_hour(name, Some(Ending::Requeued)),
        }
    }

    /// The Job's pods, and its hours of goodput and hours not seen, at hour 5.
    fn sum(pods: Vec<Pod>, ended: Vec<EndedAttempt>) -> (usize, f64, f64) {
        let now = UnixTime::from_secs(5 * HOUR);
        let history = History {
            pods: join(pods, ended, now),
            events_error: None,
            pods_of_jobs: BTreeMap::new(),
        };
        let (_, pods) = history.find("train").unwrap();
        let members = Vec::from_iter(pods.iter().map(|pod| pod.member("ml", now)));
        let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));
        let hours = whole.tally.hours;
        (pods.len(), hours.goodput, hours.not_seen)
    }

    #[test]
    fn time_without_figures_is_not_seen() {
        let with = |attempt| vec![pod("b", "1", json!([attempt]))];
        assert_eq!(sum(with(first_hour("b", None)), vec![]), (1, 2.0, 6.0));
        let rebooted = first_hour("b", Some(Ending::NodeFail));
        assert_eq!(sum(with(rebooted), vec![]), (1, 2.0, 6.0));
        let copied = first_hour("another", Some(Ending::Completed));
        assert_eq!(sum(with(copied), vec![]), (1, 0.0, 8.0));
        let garbled = vec![pod("b", "1", "nonsense".into())];
        assert_eq!(sum(garbled, vec![]), (1, 0.0, 8.0));
    }

    #[test]
    fn a_deleted_pod_counts_once_and_only_for_its_own_job() {
        let live = || vec![pod("b", "1", Value::Null)];
        assert_eq!(sum(live(), vec![deleted("a", "1"); 2]), (2, 2.0, 8.0));
        assert_eq!(sum(live(), vec![deleted("a", "earlier")]), (1, 0.0, 8.0));
        assert_eq!(sum(live(), vec![deleted("b", "1")]), (1, 2.0, 0.0));
    }
}
