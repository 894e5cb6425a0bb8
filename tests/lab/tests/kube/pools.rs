//! The pool that `gpuvet size` prints, on the real scheduler.

use std::fs;

use gpuvet_lab::accounting::{kubectl_list, worked_case_on_kubernetes};
use gpuvet_lab::kube::{Cluster, Spec};
use gpuvet_lab::{wait_for, wait_until};
use serde_json::{Value, json};

const TITLE_OF_POD_SPEC: &str = "To run in it, add this to a Job's spec.template.spec";

/// The lines under a heading, as they were printed.
fn section(page: &str, title: &str) -> String {
    let lines = page.lines().skip_while(|line| *line != title).skip(1);
    let lines = lines.take_while(|line| line.starts_with("  "));
    lines.map(|line| format!("{line}\n")).collect()
}

/// Submits a Job in `evals`, with these lines of YAML pasted into its pods' spec.
fn submit(lab: &Cluster, name: &str, (pods, gpus): (usize, usize), script: &str, pasted: &str) {
    let pod = lab.gpu_pod(name, gpus, script);
    let own = pod["spec"].as_object().unwrap().iter();
    let own: String = own.map(|(key, it)| format!("  {key}: {it}\n")).collect();
    let spec = (own + pasted).replace('\n', "\n    ");
    let job = format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}, namespace: evals}}\n\
         spec:\n  parallelism: {pods}\n  template:\n    spec:\n    {spec}"
    );
    fs::write(lab.path("work/job.yaml"), job).unwrap();
    lab.kubectl("apply --filename job.yaml");
}

fn pods_of(lab: &Cluster, job: &str) -> Vec<Value> {
    let path = format!("/api/v1/namespaces/evals/pods?labelSelector=job-name%3D{job}");
    lab.api(&path)["items"].as_array().unwrap().clone()
}

#[track_caller]
fn wait_for_pod_of(lab: &Cluster, job: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("a pod of {job} that {what}"), || {
        pods_of(lab, job).into_iter().find(&test)
    })
}

fn size(lab: &Cluster, arguments: &str) -> Value {
    serde_json::from_str(&lab.gpuvet(&format!("size --json --kubectl {arguments}"))).unwrap()
}

#[test]
fn only_tolerating_jobs_land_in_the_printed_pool_and_its_quota_holds() {
    let lab = Cluster::start(Spec {
        nodes: 2,
        kubelets: 1,
        agents: false,
        ..Spec::default()
    });
    let history = kubectl_list(&worked_case_on_kubernetes(14).0);
    fs::write(lab.path("work/history.json"), history).unwrap();
    // YAML would take this name for a boolean.
    let arguments = "history.json --pool on --pool-nodes n1";
    let page = lab.gpuvet(&format!("size --kubectl {arguments}"));
    assert!(page.starts_with("The pool needs 3 GPUs"), "{page}");
    lab.kubectl("create namespace evals");
    lab.sh(&section(&page, "To enforce it"));
    wait_until("the quota to be in force", || {
        let quota = lab.api("/api/v1/namespaces/evals/resourcequotas/on");
        quota["status"]["used"].is_object()
    });

    let manifest = &size(&lab, arguments)["kubernetes"]["manifest"];
    fs::write(lab.path("work/pool.json"), manifest.to_string()).unwrap();
    let applied = lab.kubectl("apply --filename pool.json");
    assert!(!applied.contains(" created"), "{applied}");
    assert!(applied.contains("resourcequota/on unchanged"), "{applied}");

    // Without the class, the quota would not count this pod.
    let mut classless = lab.gpu_pod("classless", 1, "true");
    classless["metadata"]["namespace"] = "evals".into();
    classless["spec"]["tolerations"] = json!([{"key": "dedicated", "value": "on"}]);
    fs::write(lab.path("work/classless.json"), classless.to_string()).unwrap();
    wait_until("the policy to refuse a pod without the class", || {
        let tried = lab.try_sh("kubectl create --dry-run=server --filename classless.json");
        String::from_utf8_lossy(&tried.stderr).contains("needs priorityClassName: on")
    });
    classless["spec"]["containers"][0]["resources"].take();
    fs::write(lab.path("work/classless.json"), classless.to_string()).unwrap();
    lab.kubectl("create --dry-run=server --filename classless.json");

    lab.kubectl("get pods -A -o json --watch --output-watch-events >watch.json 2>/dev/null &");

    // While both nodes are free, only the node selector sends this to n1.
    let in_pool = section(&page, TITLE_OF_POD_SPEC);
    submit(&lab, "first", (1, 2), "sleep 1000", &in_pool);
    let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
    let first = wait_for_pod_of(&lab, "first", "runs", is_running);
    assert_eq!(first["spec"]["nodeName"], "n1");

    // n1 has room for one of these, and the quota would not have let in any.
    submit(&lab, "other", (2, 5), "true", "");
    let is_placed = |pod: &Value| pod["spec"]["nodeName"].is_string();
    let placed = wait_for_pod_of(&lab, "other", "has a node", is_placed);
    assert_eq!(placed["spec"]["nodeName"], "n2");
    wait_for_pod_of(&lab, "other", "the taint keeps out", |pod| {
        let why = pod["status"]["conditions"][0]["message"].as_str();
        why.is_some_and(|why| why.contains("untolerated taint"))
    });

    submit(&lab, "second", (1, 2), "sleep 2", &in_pool);
    wait_until("the quota to refuse a third and fourth GPU", || {
        let events = lab.api("/api/v1/namespaces/evals/events").to_string();
        events.contains("exceeded quota: on, requested: requests.nvidia.com/gpu=2")
    });
    assert_eq!(pods_of(&lab, "second"), [] as [Value; 0]);
    let snapshot = "get jobs,pods --all-namespaces --output json >>snapshots.json";
    lab.kubectl(snapshot);

    lab.kubectl(r#"patch --namespace evals job first -p '{"spec":{"activeDeadlineSeconds":1}}'"#);
    lab.kubectl("wait --namespace evals --for condition=Complete --timeout 5m job/second");
    let second = &pods_of(&lab, "second")[0];
    assert_eq!(second["spec"]["nodeName"], "n1");
    lab.kubectl(snapshot);
    gives_the_runs_that_there_were(&lab, second);
}

/// Has `size` read what the real kubectl and API server print.
fn gives_the_runs_that_there_were(lab: &Cluster, second: &Value) {
    let all = size(lab, "snapshots.json");
    let counts = ["runs", "completed", "widest_job"].map(|key| &all[key]);
    assert_eq!(counts, [2, 1, 2], "{all:#}");
    let pending = json!("pending jobs, each counted once by its wait so far: 1");
    assert!(all["notes"].as_array().unwrap().contains(&pending));

    let status = &second["status"];
    let ended = &status["containerStatuses"][0]["state"]["terminated"]["finishedAt"];
    let [start, end] = [&status["startTime"], ended].map(|time| {
        let seconds = lab.sh(&format!("date +%s --date {time}"));
        seconds.parse::<u64>().unwrap()
    });
    lab.kubectl("get --raw /api/v1/pods >pod-list.json");
    lab.kubectl("get --raw /apis/batch/v1/jobs >job-list.json");
    wait_until("the watch to have the end of the second Job", || {
        let size = lab.try_gpuvet("size --json --kubectl watch.json --name second");
        serde_json::from_slice(&size.stdout).is_ok_and(|size: Value| size["completed"] == 1)
    });
    for files in [
        "snapshots.json",
        "pod-list.json job-list.json",
        "watch.json",
    ] {
        let size = size(lab, &format!("{files} --label job-name=second"));
        assert_eq!(size["durations"][0]["median_s"], end - start, "{files}");
        assert_eq!([&size["runs"], &size["widest_job"]], [1, 2], "{files}");
    }
}
