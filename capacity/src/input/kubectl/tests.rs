//! From objects to runs. Times are in minutes.

use std::io::Write;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::names::Patterns;

const BEGINS: u32 = 1_772_409_600;

fn at(minute: u32) -> String {
    let time = Timestamp::from_second((BEGINS + minute * 60).into());
    time.unwrap().to_string()
}

fn with(mut object: Value, changes: Value) -> Value {
    for (path, value) in changes.as_object().unwrap() {
        let place = path
            .split('/')
            .fold(&mut object, |part, key| &mut part[key]);
        *place = value.clone();
    }
    object
}

fn asking(resource: &str, count: Value) -> Value {
    json!({"resources": {"limits": {resource: count, "cpu": "500m"}}})
}

fn gpus(count: u32) -> Value {
    asking("nvidia.com/gpu", count.to_string().into())
}

fn metadata(name: &str, created: u32) -> Value {
    json!({"name": name, "uid": name, "namespace": "evals", "creationTimestamp": at(created)})
}

/// A pod of 2 GPUs that has got as far as it has times. It is the Job `j`'s if its name begins so.
fn pod(name: &str, times: &[u32], phase: &str) -> Value {
    let mut pod = json!({
        "kind": "Pod",
        "metadata": metadata(name, times[0]),
        "spec": {"containers": [gpus(2)]},
        "status": {"phase": phase, "startTime": times.get(1).map(|&start| at(start))},
    });
    if let Some(&end) = times.get(2) {
        pod["status"]["containerStatuses"] =
            json!([{"state": {"terminated": {"finishedAt": at(end)}}}]);
    }
    if name.starts_with("j-") {
        pod["metadata"]["ownerReferences"] = json!([{"name": "j", "uid": "j", "controller": true}]);
    }
    pod
}

/// The Job `j`, made at 0, whose pods have 2 GPUs.
fn job(parallelism: u32, completions: u32, status: Value) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata("j", 0),
        "spec": {
            "parallelism": parallelism,
            "completions": completions,
            "template": {"spec": {"containers": [gpus(2)]}},
        },
        "status": status,
    })
}

fn completed(succeeded: u32, failed: u32, end: u32) -> Value {
    json!({"startTime": at(0), "completionTime": at(end), "succeeded": succeeded, "failed": failed})
}

/// A pod without GPUs, which shows that its snapshot is at least this late.
fn clock(minute: u32) -> Value {
    with(
        pod("clock", &[minute], "Pending"),
        json!({"spec/containers": []}),
    )
}

fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "items": items, "kind": "List"}).to_string()
}

fn try_read(files: &[String], labels: &[LabelFilter]) -> Result<(Export, GpuRequests)> {
    let inputs = files.iter().map(|text| {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes())?;
        Ok(Input::of("file", file))
    });
    read(inputs, &Dialect::default(), labels)
}

/// Each run, as its GPUs, arrival, wait, length and end.
fn runs_in(files: &[String]) -> Vec<String> {
    let (export, _) = try_read(files, &[]).unwrap();
    let runs = export.history.jobs.iter().map(|job| {
        let ending = job.ending.map(|ending| ending.to_string());
        format!(
            "{:.2} at {} waits {} runs {} {}",
            job.own_gpus(),
            (job.eligible - BEGINS) / 60,
            job.wait() / 60,
            job.duration() / 60,
            ending.unwrap_or(format!("{:?}", job.phase))
        )
    });
    runs.collect()
}

fn runs(items: &[Value]) -> Vec<String> {
    runs_in(&[list(items)])
}

fn error(text: String) -> String {
    format!("{:#}", try_read(&[text], &[]).err().unwrap())
}

#[test]
fn a_pods_gpus_are_what_the_scheduler_counts() {
    let sidecar = with(gpus(1), json!({"restartPolicy": "Always"}));
    let slices = asking("nvidia.com/mig-1g.10gb", "3".into());
    let requested = json!({"resources": {"requests": {"nvidia.com/gpu": 3}, "limits": null}});
    for (init, containers, expected) in [
        (json!(null), json!([gpus(1), gpus(2), {}]), "3.00"),
        (json!([gpus(4), gpus(3)]), json!([gpus(2)]), "4.00"),
        (json!([sidecar, gpus(1)]), json!([gpus(2)]), "3.00"),
        (json!([sidecar, gpus(4)]), json!([gpus(2)]), "5.00"),
        (json!([gpus(4), sidecar]), json!([gpus(2)]), "4.00"),
        (json!([]), json!([requested]), "3.00"),
        (json!([]), json!([slices]), "0.43"),
        (json!([]), json!([slices, gpus(1)]), "1.43"),
    ] {
        let spec = json!({"spec": {"initContainers": init, "containers": containers}});
        let run = &runs(&[with(pod("p", &[0, 5, 65], "Succeeded"), spec)])[0];
        assert_eq!(*run, format!("{expected} at 0 waits 5 runs 60 completed"));
    }
}

#[test]
fn a_count_is_a_quantity() {
    let asks = |count: &str| {
        let spec = json!({"spec/containers": [asking("nvidia.com/gpu", count.into())]});
        with(pod("p", &[0, 0, 1], "Succeeded"), spec)
    };
    for (count, gpus) in [("2000m", 2), ("1k", 1000), ("1e1", 10), ("1Ki", 1024)] {
        assert!(runs(&[asks(count)])[0].starts_with(&format!("{gpus}.00 ")));
    }
    for count in ["500m", "-1", "two", "NaN", "1G"] {
        let expected = format!("evals/p: \"{count}\" is no count of nvidia.com/gpu");
        assert!(error(list(&[asks(count)])).contains(&expected));
    }
}

#[test]
fn a_job_its_pods_and_both_are_the_same_run() {
    // Five completions, two at a time, of 2 GPUs for an hour each.
    let job = job(2, 5, completed(5, 0, 180));
    let pods = [0, 0, 60, 60, 120].into_iter().enumerate();
    let pods = pods.map(|(n, at)| pod(&format!("j-{n}"), &[at, at, at + 60], "Succeeded"));
    let pods: Vec<Value> = pods.collect();
    let jobs = list(&[job]);
    for files in [
        vec![jobs.clone()],
        vec![list(&pods)],
        vec![list(&pods), jobs.clone(), list(&pods[1..])],
        vec![jobs + &list(&pods[3..])],
    ] {
        assert_eq!(runs_in(&files), ["4.00 at 0 waits 0 runs 150 completed"]);
    }
}

#[test]
fn pods_tell_a_wait_and_a_retry_from_a_run() {
    let job = job(8, 1, completed(1, 1, 100));
    let failed = pod("j-1", &[1, 20, 30], "Failed");
    let retry = pod("j-2", &[31, 40, 100], "Succeeded");
    let expected = [
        "2.00 at 0 waits 20 runs 10 failed",
        "2.00 at 31 waits 9 runs 60 completed",
    ];
    assert_eq!(runs(&[retry, job.clone(), failed]), expected);

    let (alone, _) = try_read(&[list(&[job])], &[]).unwrap();
    assert_eq!(alone.history.jobs[0].duration(), 6000);
    assert!(alone.notes[0].starts_with("Jobs without all of their pods"));
}

#[test]
fn a_suspension_is_a_wait_only_in_a_queue() {
    let queued = json!({"metadata/labels": {"kueue.x-k8s.io/queue-name": "q"}});
    let suspended = with(job(2, 2, json!({})), json!({"spec/suspend": true}));
    assert!(error(list(std::slice::from_ref(&suspended))).contains("were held"));
    assert_eq!(
        runs(&[with(suspended, queued.clone()), clock(50)]),
        ["4.00 at 0 waits 50 runs 0 Pending"]
    );

    let resumed = json!({
        "status/startTime": at(30),
        "status/conditions": [{"type": "Suspended", "status": "False"}],
    });
    let resumed = with(job(1, 1, completed(1, 0, 90)), resumed);
    let admitted = with(resumed.clone(), queued);
    assert_eq!(runs(&[resumed]), ["2.00 at 30 waits 0 runs 60 completed"]);
    assert_eq!(runs(&[admitted]), ["2.00 at 0 waits 30 runs 60 completed"]);
}

#[test]
fn a_job_alone_runs_once_a_pod_is_ready() {
    let failed = [json!({
        "type": "Failed", "status": "True", "reason": "DeadlineExceeded",
        "lastTransitionTime": at(20),
    })];
    for (status, expected) in [
        (json!({}), "waits 50 runs 0 Pending"),
        (json!({"active": 1, "ready": 0}), "waits 50 runs 0 Pending"),
        (json!({"active": 1, "ready": 1}), "waits 0 runs 50 Running"),
        (
            json!({"failed": 1, "conditions": failed}),
            "waits 0 runs 20 timeout",
        ),
    ] {
        let job = job(1, 1, with(status, json!({"startTime": at(0)})));
        assert_eq!(runs(&[job, clock(50)]), [format!("2.00 at 0 {expected}")]);
    }
}

#[test]
fn snapshots_count_nothing_twice_and_nothing_past_its_last_sight() {
    let early = list(&[
        pod("a", &[0], "Pending"),
        pod("gone", &[1, 1], "Running"),
        pod("never", &[2], "Pending"),
        clock(10),
    ]);
    let late = list(&[pod("a", &[0, 20, 80], "Succeeded"), clock(5000)]);
    let expected = [
        "2.00 at 0 waits 20 runs 60 completed",
        "2.00 at 1 waits 0 runs 9 Running",
        "2.00 at 2 waits 8 runs 0 Pending",
    ];
    assert_eq!(runs_in(&[format!("{early}\n{late}")]), expected);
    assert_eq!(runs_in(&[late, early.clone(), early]), expected);
}

#[test]
fn a_watch_ends_what_is_deleted() {
    let event = |kind, object| json!({"type": kind, "object": object});
    let stopping = json!({
        "metadata/deletionTimestamp": at(21),
        "metadata/deletionGracePeriodSeconds": 60,
    });
    let stream = [
        pod("a", &[0], "Pending"),
        pod("a", &[0, 5], "Running"),
        event("ADDED", pod("b", &[6, 6], "Running")),
        pod("c", &[7, 7], "Running"),
        with(pod("a", &[0, 5], "Running"), stopping),
        event("DELETED", pod("b", &[6, 6], "Running")),
        clock(100),
    ];
    let expected = [
        "2.00 at 0 waits 5 runs 15 cancelled",
        "2.00 at 6 waits 0 runs 14 cancelled",
        "2.00 at 7 waits 0 runs 93 Running",
    ];
    assert_eq!(
        runs_in(&[stream.map(|it| format!("{it:#}\n")).concat()]),
        expected
    );
}

#[test]
fn other_kinds_are_counted_and_a_missing_kind_is_told_from_the_spec() {
    let bare = |object| with(object, json!({"kind": null, "apiVersion": null}));
    let items = [
        json!({"kind": "CronJob", "status": {"active": [{"name": "j"}]}}),
        with(
            job(1, 1, json!({})),
            json!({"apiVersion": "batch.volcano.sh/v1alpha1"}),
        ),
        bare(job(1, 1, completed(1, 0, 60))),
        bare(pod("j-1", &[0, 10, 60], "Succeeded")),
    ];
    assert_eq!(runs(&items), ["2.00 at 0 waits 10 runs 50 completed"]);
    let (export, _) = try_read(&[json!(items).to_string()], &[]).unwrap();
    assert_eq!(export.notes, ["objects of other kinds: 2"]);
}

#[test]
fn claims_count_by_their_templates_and_unknown_gpus_are_told_of() {
    let spec = json!({"containers": [], "resourceClaims": [{"resourceClaimTemplateName": "t"}]});
    let claiming = with(pod("p", &[0, 0, 60], "Succeeded"), json!({"spec": spec}));
    let template = |request: Value| {
        let spec = json!({"spec": {"devices": {"requests": [request]}}});
        json!({"kind": "ResourceClaimTemplate", "metadata": metadata("t", 0), "spec": spec})
    };
    let three = json!({"deviceClassName": "gpu.nvidia.com", "count": 3});
    for request in [three.clone(), json!({"exactly": three})] {
        let items = [claiming.clone(), template(request)];
        assert_eq!(runs(&items), ["3.00 at 0 waits 0 runs 60 completed"]);
        assert!(try_read(&[list(&items)], &[]).unwrap().1.has_claims);
    }

    let all = template(with(three, json!({"allocationMode": "All"})));
    for items in [vec![claiming.clone()], vec![claiming, all]] {
        assert!(error(list(&items)).contains("DRA claims that could not be counted"));
    }
    let shared = json!({"spec/containers": [asking("nvidia.com/gpu.shared", "1".into())]});
    let shared = with(pod("p", &[0, 0, 60], "Succeeded"), shared);
    assert!(error(list(&[shared])).contains("not known (evals/p: nvidia.com/gpu.shared): 1"));
}

#[test]
fn a_label_of_the_job_selects_its_pods() {
    let labelled = json!({"metadata/labels": {"team": "bio"}});
    let items = [
        with(job(1, 1, completed(1, 0, 60)), labelled),
        pod("j-1", &[0, 10, 60], "Succeeded"),
        pod("other", &[0, 10, 60], "Succeeded"),
    ];
    let filter = LabelFilter {
        key: "team".into(),
        values: Patterns::new("chem,b*"),
    };
    let (export, _) = try_read(&[list(&items)], &[filter]).unwrap();
    assert_eq!(export.history.jobs[0].duration(), 3000);
    assert_eq!(export.notes, ["jobs without the labels: 1"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let changed = |changes| list(&[with(pod("p", &[0, 0, 1], "Succeeded"), changes)]);
    for (text, expected) in [
        ("apiVersion: v1".into(), "it is not JSON"),
        (list(&[]), "no Job or pod with GPUs (no objects)"),
        (r#"{"jobs": []}"#.into(), "--sacct"),
        (changed(json!({}))[..90].into(), "EOF while parsing"),
        (
            changed(json!({"status/startTime": "monday"})),
            "evals/p: its status has invalid value: string \"monday\"",
        ),
        (
            changed(json!({"metadata/namespace": "a'; id\n"})),
            "a'; id\\x0A/p: no namespace can have that name",
        ),
        (
            changed(json!({"metadata/creationTimestamp": null})),
            "no creationTimestamp",
        ),
        (
            list(&[job(u32::MAX, u32::MAX, json!({}))]),
            "cannot be true (evals/j: 8589934590 GPUs)",
        ),
    ] {
        let error = error(text);
        assert!(error.contains(expected), "{error}");
    }
}
