//! One workload's pods, added up.

use anyhow::{Context as _, Result};
use gpuvet_kube::pods::history::{History, KnownPod};
use gpuvet_model::goodput::{Ending, JobSummary, Member};
use gpuvet_model::types::scheduler_kind::SchedulerKind;
use gpuvet_model::types::text::one_line;
use gpuvet_model::types::time::UnixTime;
use serde::Serialize;

use crate::commands::job::json::{JobOutput, MemberJson};
use crate::commands::job::{members, text};
use crate::output::{Output, paragraphs, table};

const MOST_ROWS: usize = 50;

/// The command's JSON.
#[derive(Serialize)]
struct WorkloadOutput<'a> {
    namespace: &'a str,
    /// Such as `Job` or `Pod`.
    kind: &'a str,
    #[serde(flatten)]
    job: JobOutput<'a>,
    /// Oldest first.
    pods: Vec<PodJson<'a>>,
    /// How many deleted pods no event tells of, at least. Null if that is not known.
    pods_left_out: Option<usize>,
}

#[derive(Serialize)]
struct PodJson<'a> {
    #[serde(flatten)]
    member: MemberJson<'a>,
    /// Null until it has one.
    node: Option<&'a str>,
    /// The last fault that has hit it.
    fault: Option<&'a str>,
    /// Only an event tells of it.
    deleted: bool,
}

/// Shows where the GPU time of the workload or the pod that has this name went.
pub fn show(history: &History, namespace: &str, name: &str, now: UnixTime) -> Result<Output> {
    let (workload, known) = history.find(name).with_context(|| {
        format!("the namespace {namespace} has no pod named {name}, and none of a Job of that name")
    })?;
    let members = Vec::from_iter(known.iter().map(|pod| pod.member(namespace, now)));
    let whole = JobSummary::of_all(members.iter().map(|member| &member.summary));

    let mut job = JobOutput::new(&name, &members[0], &members, &whole);
    job.job = name.into();
    job.parts.clear();
    job.advice = whole.advice_on(SchedulerKind::Kubernetes);
    job.state = state_of_pod(job.state);
    for attempt in &mut job.attempts {
        attempt.state = state_of_pod(attempt.state);
    }
    let pods = Vec::from_iter(known.iter().zip(&members).map(pod_json));

    let pods_left_out = history.pods_left_out(&workload, &known);

    let mut parts = vec![one_line(&format!("{} {namespace}/{name}", workload.kind))];
    parts.extend(text::chart(&job));
    match pods.len() {
        1 => parts.extend(text::attempts(&job)),
        _ => parts.extend(each_pod(&pods)),
    }
    let text = paragraphs([
        Some(parts.join("\n\n")),
        without_figures(&known, &members),
        deleted_pods_caveat(history, pods_left_out),
        Some(job.advice.clone()),
    ]);
    let output = WorkloadOutput {
        namespace,
        kind: &workload.kind,
        job,
        pods,
        pods_left_out,
    };
    Output::new(text, &output, 0)
}

/// A pod that is put back in the queue is evicted.
pub fn state_of_pod(state: &'static str) -> &'static str {
    match state == Ending::Requeued.name() {
        true => "evicted",
        false => state,
    }
}

/// What the figures leave out. `left_out` is a number of pods, where that is known.
pub fn deleted_pods_caveat(history: &History, left_out: Option<usize>) -> Option<String> {
    const RULE: &str = "A deleted pod counts only while its event lasts, by default for an hour.";
    if let Some(error) = &history.events_error {
        return Some(format!("Deleted pods are left out: {error}"));
    }
    match left_out {
        Some(0) => None,
        Some(1) => Some(format!("These figures leave out at least 1 pod. {RULE}")),
        Some(count) => Some(format!(
            "These figures leave out at least {count} pods. {RULE}"
        )),
        None => Some(RULE.into()),
    }
}

fn pod_json<'a>((pod, member): (&&'a KnownPod, &'a Member)) -> PodJson<'a> {
    let attempts = member.summary.attempts.iter();
    let mut faults = attempts.filter_map(|it| it.comment.as_ref()?.fault.as_deref());
    let mut json = MemberJson::from(member);
    json.state = state_of_pod(json.state);
    PodJson {
        member: json,
        node: Some(pod.node.as_str()).filter(|node| !node.is_empty()),
        fault: faults.next_back(),
        deleted: pod.is_deleted,
    }
}

/// Of very many pods, those that a fault has hit come first.
fn each_pod(pods: &[PodJson]) -> Vec<String> {
    let mut shown = Vec::from_iter(pods);
    if shown.len() > MOST_ROWS {
        shown.sort_by_key(|pod| pod.fault.is_none());
    }
    let rows = shown.iter().take(MOST_ROWS).map(|pod| {
        let [name, state, gpu_h, goodput] = members::row(&pod.member);
        let [node, fault] = [pod.node, pod.fault].map(|cell| one_line(cell.unwrap_or("-")));
        [one_line(&name), state, node, gpu_h, goodput, fault]
    });

    let mut parts = vec![members::states("pod", pods.iter().map(|pod| &pod.member))];
    parts.extend(table(
        ["POD", "STATE", "NODE", "GPU-H", "GOODPUT", "FAULT"],
        rows,
    ));
    if pods.len() > MOST_ROWS {
        parts.push(format!("These are {MOST_ROWS}. The JSON has them all."));
    }
    parts.push("Give a pod's name to see its timeline.".into());
    parts
}

/// Says how many of several pods the sum knows nothing of.
fn without_figures(known: &[&KnownPod], members: &[Member]) -> Option<String> {
    let lacks_figures = |(pod, member): &(&&KnownPod, &Member)| {
        let attempts = &member.summary.attempts;
        pod.has_gpus && !attempts.is_empty() && attempts.iter().all(|it| it.comment.is_none())
    };
    let count = known.iter().zip(members).filter(lacks_figures).count();
    let all = known.len();
    (count > 0 && count < all).then(|| format!("No figures for {count} of the {all} pods."))
}
