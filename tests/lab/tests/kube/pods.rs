//! Pods on real kubelets: their goodput, their marks, the faults that hit them, and eviction.

use std::fs;

use gpuvet_lab::kube::{Cluster, Node, Spec};
use gpuvet_lab::{Comment, wait_for, wait_until};
use gpuvet_sim::{Fault, Gpu, MigInstance};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/default/pods";
const OFTEN: &str = "kubernetes.progress_every = '1s'\n";

fn with_kubelets(count: usize, config: &str) -> Cluster {
    Cluster::start(Spec {
        nodes: count,
        kubelets: count,
        config: config.into(),
        ..Spec::default()
    })
}

/// A pod that runs `script`, and then waits to be [`finish`]ed.
fn waiting_pod(lab: &Cluster, name: &str, gpus: usize, script: &str) -> Value {
    let wait = "trap 'exit 0' USR1 TERM; touch /dev/shm/waits; while :; do sleep 0.3; done";
    lab.gpu_pod(name, gpus, &format!(": {name}; set -e; {script}; {wait}"))
}

/// Starts it, and waits until the agent has said which GPUs it has.
fn start(lab: &Cluster, pod: &Value, gpus: &str) {
    let name = pod["metadata"]["name"].as_str().unwrap();
    lab.apply(pod);
    lab.wait_for_pod(name, "Running");
    (lab.node(1)).wait_for_log(&format!("pod default/{name} has {gpus}\n"));
}

/// The id of its shell on the node, once that waits.
fn process(node: &Node, name: &str) -> String {
    let find = format!(
        "pid=$(pgrep --oldest --full '^sh -c : {name};'); test -e /proc/$pid/root/dev/shm/waits
         echo $pid"
    );
    wait_for(&format!("{name} to wait"), || {
        let found = node.try_sh(&find);
        let pid = String::from_utf8_lossy(&found.stdout).trim().to_owned();
        found.status.success().then_some(pid)
    })
}

fn finish(node: &Node, name: &str) {
    node.sh(&format!("kill -USR1 {}", process(node, name)));
}

fn controlled_by(kind: &str, mut pod: Value) -> Value {
    let name = pod["metadata"]["name"].clone();
    let labels = json!({"app": name});
    let mut spec = json!({"template": {"metadata": {"labels": labels}}});
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    if kind != "Job" {
        spec["selector"] = json!({"matchLabels": labels});
        pod["spec"]["restartPolicy"] = "Always".into();
    }
    spec["template"]["spec"] = pod["spec"].take();
    json!({"apiVersion": api_version, "kind": kind, "metadata": pod["metadata"], "spec": spec})
}

/// The names of the running pods of what [`controlled_by`] has made, once there are so many.
fn pods_of(lab: &Cluster, owner: &str, count: usize) -> Vec<String> {
    let path = format!("{PODS}?labelSelector=app={owner}&fieldSelector=status.phase=Running");
    wait_for(&format!("the pods of {owner}"), || {
        let pods = lab.api(&path);
        let names = pods["items"].as_array()?.iter();
        let names = names.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
        Some(Vec::from_iter(names)).filter(|names| names.len() == count)
    })
}

fn annotation(lab: &Cluster, pod: &str) -> Option<Comment> {
    let pod = lab.api(&format!("{PODS}/{pod}"));
    let text = pod["metadata"]["annotations"]["gpuvet/goodput"].as_str()?;
    Some(Comment(text.into()))
}

/// Waits until the running pod shows figures that have this text.
fn wait_for_figures(lab: &Cluster, pod: &str, text: &str) -> Comment {
    wait_for(&format!("`{text}` on {pod}"), || {
        annotation(lab, pod).filter(|comment| comment.0.contains(text))
    })
}

/// The messages of the events about an object.
fn events(lab: &Cluster, about: &str, reason: &str) -> Vec<String> {
    let selector = format!("involvedObject.name={about},reason={reason}");
    let events = lab.api(&format!("/api/v1/events?fieldSelector={selector}"));
    let events = events["items"].as_array().unwrap().iter();
    Vec::from_iter(events.map(|event| event["message"].as_str().unwrap().to_owned()))
}

/// The comments that an owner or a bare pod has been given, once there are so many.
fn wait_for_ends(lab: &Cluster, about: &str, count: usize) -> Vec<Comment> {
    let messages = wait_for(&format!("{count} ends of {about}"), || {
        Some(events(lab, about, "GpuGoodput")).filter(|all| all.len() >= count)
    });
    assert_eq!(messages.len(), count, "{messages:?}");
    let comment = |message: &String| Comment(message.split_once(": ").unwrap().1.into());
    messages.iter().map(comment).collect()
}

/// Returns all that the notify command has been given, once that has this text.
fn wait_for_notice(node: &Node, text: &str) -> String {
    let file = node.path("run/notices");
    wait_for(&format!("a notice with `{text}`"), || {
        fs::read_to_string(&file)
            .ok()
            .filter(|all| all.contains(text))
    })
}

/// The pod of each eviction that n1's agent has tried.
fn evictions(lab: &Cluster) -> Vec<Value> {
    let calls = lab.calls_of("n1").into_iter();
    let calls = calls.filter(|call| call["objectRef"]["subresource"] == "eviction");
    Vec::from_iter(calls.map(|call| call["objectRef"]["name"].clone()))
}

fn job_json(lab: &Cluster, arguments: &str) -> Value {
    serde_json::from_str(&lab.gpuvet(&format!("job --json {arguments}"))).unwrap()
}

fn each(list: &Value, key: &str) -> Vec<Value> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}

/// The number that a pod has in the engine is the time in seconds.
#[track_caller]
fn assert_names_no_number(text: &str) {
    for after in ["job ", "Job ", "\"job\":"]
        .iter()
        .flat_map(|it| text.split(it).skip(1))
    {
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        assert!(digits < 9, "{after:.40} in {text}");
    }
}

#[test]
fn a_jobs_pods_get_their_goodput_and_marks_and_add_up() {
    let lab = with_kubelets(2, OFTEN);
    let (n1, n2) = (lab.node(1), lab.node(2));
    n1.load([100; 8]);

    let marks = "gpuvet mark step 1200 --loss 2.31; gpuvet mark checkpoint";
    let mut pod = waiting_pod(&lab, "train", 5, marks);
    let spec = &mut pod["spec"];
    spec["securityContext"] = json!({"runAsUser": 4242});
    let volume = json!({"name": "gpuvet-marks", "emptyDir": {}});
    spec["volumes"].as_array_mut().unwrap().push(volume);
    let mount = json!({"name": "gpuvet-marks", "mountPath": "/run/gpuvet.jobs"});
    let mounts = &mut spec["containers"][0]["volumeMounts"];
    mounts.as_array_mut().unwrap().push(mount);
    let mut job = controlled_by("Job", pod);
    (job["spec"]["parallelism"], job["spec"]["completions"]) = (2.into(), 2.into());
    lab.apply(&job);
    let pods = pods_of(&lab, "train", 2);
    for pod in &pods {
        wait_for_figures(&lab, pod, "checkpoint=mark");
    }

    // Its neighbour's marks are not this one's, and it is told what it lacks to send any.
    let refused = "gpuvet mark checkpoint 2>&1 | grep 'emptyDir volume named gpuvet-marks'";
    let mut neighbour = waiting_pod(&lab, "neighbour", 1, refused);
    neighbour["spec"]["nodeName"] = "n1".into();
    start(&lab, &neighbour, "GPU5");
    wait_for_figures(&lab, "neighbour", "first_work_s=");
    assert_eq!(job_json(&lab, "train")["state"], "running");

    // One pod ends while its agent is away, and the other outlasts that.
    n1.stop_agent();
    finish(&n1, "neighbour");
    lab.wait_for_pod("neighbour", "Succeeded");
    n1.start_agent();
    let neighbour = wait_for_ends(&lab, "neighbour", 1).remove(0);
    assert!(neighbour.number("goodput") > 90.0, "{neighbour:?}");
    assert_eq!(
        (neighbour.get("steps"), neighbour.get("checkpoint")),
        (None, None)
    );

    finish(&n1, "train");
    finish(&n2, "train");
    let mut ends = wait_for_ends(&lab, "train", 2);
    for pod in &pods {
        assert!(ends.contains(&annotation(&lab, pod).unwrap()));
    }
    ends.sort_by(|a, b| a.number("goodput").total_cmp(&b.number("goodput")));
    ends[0].assert_has("goodput=0.0% idle=100.0% unused_gpus=5 checkpoint=mark");
    ends[1].assert_has("goodput=100.0% nodes=1/1 checkpoint=mark");
    assert!(ends[1].get("steps").unwrap().ends_with(":1200:2.31"));
    assert!(lab.kubectl("describe job train").contains(&ends[1].0));

    let report = job_json(&lab, "default/train");
    assert_eq!(
        (&report["kind"], &report["state"]),
        (&json!("Job"), &json!("completed"))
    );
    let buckets = report["gpu_h"].as_object().unwrap().values();
    let sum: f64 = buckets.filter_map(Value::as_f64).sum();
    let expected = ends[0].number("gpu_h") + ends[1].number("gpu_h");
    assert!(expected > 0.0 && (sum - expected).abs() < 1e-6, "{report}");
    let text = lab.gpuvet("job train -n default");
    assert!(text.starts_with("Job default/train\n") && text.contains("2 pods: 2 completed."));
    let one = lab.gpuvet(&format!("job {}", pods[0]));
    assert!(one.contains("step 1200, loss 2.31"), "{one}");
    assert_eq!(
        each(&job_json(&lab, "")["jobs"], "job"),
        ["train", "neighbour"]
    );

    // A deleted pod is gone with its event, and the sum says so.
    assert_eq!(report["pods_left_out"], 0);
    lab.kubectl(&format!("delete pod {}", pods[0]));
    assert_eq!(job_json(&lab, "train")["pods_left_out"], 0);
    lab.kubectl("delete events --field-selector=reason=GpuGoodput");
    for command in ["job train", "job"] {
        let text = lab.gpuvet(command);
        assert!(text.contains("leave out at least 1 pod."), "{text}");
    }

    let missing = lab.try_gpuvet("job kube-system/train");
    assert_eq!(missing.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("has no pod named train"));
    assert_names_no_number(&n1.log());
}

#[test]
fn only_a_pod_on_the_failed_gpu_is_evicted_and_only_when_all_allow_it() {
    let hook = "notify.command = ['/bin/sh', '-c', 'cat >>/run/notices']\nnotify.group = false\n";
    let config = format!("{hook}policy.weigh_every = '1s'\ngoodput.stall_after = '3s'\n");
    let lab = with_kubelets(1, &config);
    let n1 = lab.node(1);
    n1.load([100; 8]);

    let mut job = controlled_by("Job", waiting_pod(&lab, "train", 1, ":"));
    job["spec"]["backoffLimit"] = 0.into();
    lab.apply(&job);
    let victim = pods_of(&lab, "train", 1).remove(0);
    lab.apply(&controlled_by(
        "DaemonSet",
        waiting_pod(&lab, "daemon", 1, ":"),
    ));
    let daemon = pods_of(&lab, "daemon", 1).remove(0);
    let mut protected = waiting_pod(&lab, "protected", 1, ":");
    protected["metadata"]["annotations"] = json!({"gpuvet/protect": "true"});
    start(&lab, &protected, "GPU2");
    start(&lab, &waiting_pod(&lab, "bystander", 1, ":"), "GPU3");
    lab.kubectl("create poddisruptionbudget all --selector=app=train --min-available=1");

    n1.inject(Fault::Hang, 3);
    wait_for_notice(&n1, "pod default/bystander looks hung");
    assert!(events(&lab, "bystander", "GpuTrouble")[0].contains("looks hung"));
    n1.load([100; 8]);

    // By default the pods are only told.
    (0..3).for_each(|gpu| n1.inject(Fault::Ecc, gpu));
    n1.wait_for_drain("gpuvet: GPU");
    wait_for_figures(&lab, &victim, "@n1:GPU0");
    let is_advised = |message: &String| message.contains("Advice: delete the pod");
    wait_until("advice", || {
        events(&lab, "train", "GpuTrouble").iter().any(is_advised)
    });
    n1.wait_for_log("would come back to this node");
    n1.wait_for_log("it is protected");

    // A pod that comes in spite of the cordon starts on a failed GPU.
    finish(&n1, "protected");
    let hit = wait_for_ends(&lab, "protected", 1).remove(0);
    assert!(hit.get("fault").unwrap().ends_with("@n1:GPU2"), "{hit:?}");
    protected["metadata"]["name"] = "late".into();
    protected["spec"]["nodeName"] = "n1".into();
    start(&lab, &protected, "GPU2");
    wait_for_figures(&lab, "late", "fault=xid48@n1:GPU2");

    // This one needs a reboot, and so touches the pods on all other GPUs.
    n1.inject(Fault::OffBus, 7);
    n1.wait_for_log("pod default/bystander: GPU7");

    n1.stop_agent();
    lab.configure(&format!("{config}policy.actions = ['evict']"));
    lab.sh("cluster apply_chart");
    lab.gpuvet("pause --nodes n1 --note test");
    // The agent reads its Node each time that it weighs a pod.
    let is_read = |call: &&Value| call["verb"] == "get" && call["objectRef"]["name"] == "n1";
    let reads = || lab.calls_of("n1").iter().filter(is_read).count();
    let before = reads();
    n1.start_agent();
    wait_until("the pods to be weighed", || reads() > before + 15);
    assert_eq!(evictions(&lab), [""; 0]);
    lab.gpuvet("unpause --nodes n1");

    wait_until("the eviction to be tried again", || {
        evictions(&lab).len() > 1
    });
    assert_eq!(events(&lab, &victim, "GpuEvictionBlocked").len(), 1);
    let log = n1.log();
    assert_eq!(log.matches("disruption budget").count(), 1, "{log}");
    lab.kubectl("delete poddisruptionbudget all");
    let end = wait_for_ends(&lab, "train", 1).remove(0);
    assert!(end.get("fault").unwrap().ends_with("@n1:GPU0"), "{end:?}");

    wait_until("the pod to be gone", || {
        job_json(&lab, "train")["pods"][0]["deleted"] == true
    });
    assert_eq!(job_json(&lab, "train")["state"], "evicted");
    assert!(evictions(&lab).iter().all(|pod| *pod == victim));
    for pod in [&daemon, "late", "bystander"] {
        lab.wait_for_pod(pod, "Running");
    }

    let notices = wait_for_notice(&n1, &format!(r#""job":"default/{victim}""#));
    let (why, told) = (n1.gpuvet("why"), lab.kubectl("events"));
    assert_names_no_number(&[n1.log(), notices, why, told].concat());
}

#[test]
fn no_static_pod_is_evicted_nor_a_bare_one_for_a_requeue_nor_one_whose_fault_is_silenced() {
    let lab = with_kubelets(
        1,
        "policy.actions = ['evict', 'give_back']
         policy.weigh_every = '1s'
         goodput.idle_after = '2s'
         [[jobs]]
         namespace = 'default'
         when_unused = 'requeue'
         unused_after = '2s'
         unused_grace = '1s'",
    );
    let n1 = lab.node(1);
    n1.load([0, 0, 100, 100]);
    let start_job = |name: &str, gpu: &str| {
        let mut job = controlled_by("Job", waiting_pod(&lab, name, 1, ":"));
        job["spec"]["backoffLimit"] = 0.into();
        lab.apply(&job);
        wait_for(&format!("the pod of {name} to have {gpu}"), || {
            let pods = lab.api(&format!("{PODS}?labelSelector=app={name}"));
            let pod = pods["items"][0]["metadata"]["name"].as_str()?.to_owned();
            let line = format!("pod default/{pod} has {gpu}\n");
            n1.log().contains(&line).then_some(pod)
        })
    };

    let manifest = waiting_pod(&lab, "static", 1, ":");
    fs::write(lab.path("work/static.json"), manifest.to_string()).unwrap();
    n1.sh("cp /lab/work/static.json /run/static-pods");
    n1.wait_for_log("pod default/static-n1 has GPU0");
    start(&lab, &waiting_pod(&lab, "notebook", 1, ":"), "GPU1");
    let silenced = start_job("silenced", "GPU2");
    let hit = start_job("hit", "GPU3");
    for pod in ["static-n1", "notebook"] {
        let is_warning = |text: &String| text.contains("holds GPUs that it does not use");
        wait_until(&format!("a warning to {pod}"), || {
            events(&lab, pod, "GpuTrouble").iter().any(is_warning)
        });
    }
    let idle = start_job("idle", "GPU4");
    wait_for_ends(&lab, "idle", 1)[0].assert_has("given_back=idle");

    n1.gpuvet("silence add --gpu 2 --for 1h --note known");
    n1.inject(Fault::Ecc, 2);
    n1.inject(Fault::Ecc, 0);
    n1.wait_for_drain("gpuvet: GPU0");
    n1.wait_for_log("would come back to this node");
    wait_for_figures(&lab, "static-n1", "@n1:GPU0");
    n1.inject(Fault::Ecc, 3);
    wait_for_ends(&lab, "hit", 1);
    assert_eq!(evictions(&lab), [idle, hit]);
    for pod in [&silenced, "notebook", "static-n1"] {
        lab.wait_for_pod(pod, "Running");
    }

    n1.sh("rm /run/static-pods/static.json");
    let end = wait_for_ends(&lab, "static-n1", 1).remove(0);
    assert!(end.get("fault").unwrap().ends_with("@n1:GPU0"), "{end:?}");
}

#[test]
fn a_load_test_gives_way_to_an_init_container_and_a_refused_pod_holds_up_no_other() {
    let lab = with_kubelets(1, &format!("{OFTEN}diag.standard = '10m'"));
    let n1 = lab.node(1);
    let test = "gpuvet diag --level=standard >/lab/work/test.log 2>&1";
    wait_until("a load test", || {
        n1.sh(&format!(
            "pgrep --full '^gpuvet diag' || setsid --fork {test} </dev/null"
        ));
        n1.try_sh("pgrep --exact gpuvet-load").status.success()
    });
    let mut preparing = waiting_pod(&lab, "preparing", 1, ":");
    let spec = &mut preparing["spec"];
    spec["initContainers"] = spec["containers"].take();
    let image = spec["initContainers"][0]["image"].clone();
    spec["containers"] = json!([{"name": "rest", "image": image}]);
    lab.apply(&preparing);
    wait_until("the test to stop", || {
        let said = fs::read_to_string(lab.path("work/test.log")).unwrap();
        said.contains("stopped, since gpuvet can no longer tell which GPUs pods have")
    });

    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"],
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'frozen'"}],
    });
    let binding = json!({"policyName": "site", "validationActions": ["Deny"]});
    for (kind, spec) in [("Policy", policy), ("PolicyBinding", binding)] {
        lab.apply(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("ValidatingAdmission{kind}"),
            "metadata": {"name": "site"},
            "spec": spec,
        }));
    }
    start(&lab, &waiting_pod(&lab, "frozen", 1, ":"), "GPU1");
    n1.wait_for_log("ValidatingAdmissionPolicy 'site'");
    start(&lab, &waiting_pod(&lab, "other", 1, ":"), "GPU2");
    wait_for_figures(&lab, "other", "gpu_h=");
}

#[test]
fn goodput_outlasts_the_api_server_a_deletion_and_a_reboot() {
    let lab = with_kubelets(1, OFTEN);
    let n1 = lab.node(1);
    n1.load([100; 8]);

    let mut pod = waiting_pod(&lab, "again", 1, ":");
    pod["spec"]["nodeName"] = "n1".into();
    start(&lab, &pod, "GPU0");
    wait_for_figures(&lab, "again", "first_work_s=");
    lab.stop_api_server();
    n1.wait_for_log("pods' goodput is kept for later");
    n1.inject(Fault::Ecc, 0);
    n1.wait_for_log("Xid 48");
    finish(&n1, "again");
    lab.start_api_server();
    let first = wait_for_ends(&lab, "again", 1).remove(0);
    first.assert_has("fault=xid48@n1:GPU0");

    // The next pod of that name is deleted, and a third made, while the agent is away.
    lab.kubectl("delete pod again");
    lab.apply(&pod);
    wait_for_figures(&lab, "again", "first_work_s=");
    n1.stop_agent();
    lab.kubectl("delete pod again");
    let mut restarting = pod.clone();
    restarting["spec"]["restartPolicy"] = "Always".into();
    lab.apply(&restarting);
    lab.wait_for_pod("again", "Running");
    n1.load([0; 8]);
    n1.start_agent();
    let ends = wait_for_ends(&lab, "again", 2);
    // What was measured is kept, and the time with no agent is not seen. The new agent's first
    // sample, of the idle GPU, may count for the pod that it then finds gone.
    assert!(
        ends.iter().all(|end| end.number("goodput") > 0.0),
        "{ends:?}"
    );
    assert!(
        ends.iter().any(|end| end.number("seen") < 100.0),
        "{ends:?}"
    );
    wait_for_figures(&lab, "again", "idle=100.0%");

    // A container's restart is no new attempt, and a reboot is.
    finish(&n1, "again");
    wait_until("a restart", || {
        lab.api(&format!("{PODS}/again"))["status"]["containerStatuses"][0]["restartCount"] == 1
    });
    assert_eq!(
        each(&job_json(&lab, "again")["attempts"], "state"),
        ["running"]
    );
    n1.reboot(|_| ());
    wait_for_ends(&lab, "again", 3);
    let report = job_json(&lab, "again");
    assert_eq!(report["attempts"][0]["state"], "node_fail", "{report}");
    assert_eq!(report["attempts"][0]["figures"]["idle"], 100.0);
}

#[test]
fn parts_of_gpus_and_claims_are_measured_and_no_unknown_pod_is_disturbed() {
    let lab = with_kubelets(1, &format!("{OFTEN}probe.leftovers_for = '1s'"));
    let n1 = lab.node(1);
    n1.stop_agent();
    n1.change(|machine| {
        let instance = |id, percent| {
            let mut gpu = Gpu::h100("n1", 1);
            (gpu.uuid, gpu.mig_slices) = (format!("MIG-{id}"), Some(3));
            gpu.load(percent);
            MigInstance { id, gpu }
        };
        machine.gpus[1].instances = vec![instance(1, 100), instance(2, 0)];
        machine.gpus[1].mig = Some(true);
        machine.gpus[7].load(100);
    });
    fs::write(n1.hardware.directory.join("time-sliced"), "0").unwrap();
    n1.sh(
        "setsid device-plugin /run/hardware /var/lib/kubelet/plugins_registry --dra-pool=n1 \
         </dev/null >/lab/log/dra.log 2>&1 &
         until test -S /var/lib/kubelet/plugins_registry/dra@gpus.sock; do sleep 0.1; done",
    );
    wait_until("the replicas", || {
        n1.object()["status"]["allocatable"]["nvidia.com/gpu"] == "10"
    });
    n1.start_agent();

    for (name, gpus) in [("worker", "GPU0"), ("idler", "GPU0"), ("mig", "GPU1")] {
        start(&lab, &waiting_pod(&lab, name, 1, ":"), gpus);
    }
    let worker = process(&n1, "worker").parse().unwrap();
    n1.change(|machine| {
        machine.gpus[0].load(100);
        machine.gpus[0].processes = vec![worker];
    });
    wait_for_figures(&lab, "worker", "first_work_s=");
    wait_for_figures(&lab, "mig", "goodput=100.0%").assert_has("mig=1");
    n1.wait_for_log("pod default/idler: its shares of its GPUs are [0.500]");
    finish(&n1, "idler");
    wait_for_ends(&lab, "idler", 1)[0].assert_has("idle=100.0% shared=100.0%");

    let uuid = n1.hardware.machine().unwrap().gpus[7].uuid.clone();
    let object = |kind: &str, name: &str, spec: Value| {
        let metadata = json!({ "name": name });
        let version = "resource.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let slice = json!({
        "driver": "gpu.nvidia.com",
        "nodeName": "n1",
        "pool": {"name": "n1", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-7", "attributes": {"uuid": {"string": uuid}}}],
    });
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let items = [
        object("DeviceClass", "gpu", json!({})),
        object("ResourceSlice", "n1", slice),
        object(
            "ResourceClaim",
            "gpu-7",
            json!({"devices": {"requests": [request]}}),
        ),
    ];
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    let mut claiming = waiting_pod(&lab, "claiming", 0, ":");
    claiming["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "gpu-7"}]);
    claiming["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "gpu"}]});
    start(&lab, &claiming, "GPU7");
    let claimer = process(&n1, "claiming").parse().unwrap();
    n1.change(|machine| machine.gpus[7].processes = vec![claimer]);
    wait_for_figures(&lab, "claiming", "first_work_s=");

    // Without the socket, the next pod has a GPU that the agent cannot tell.
    let warnings = || n1.log().matches("cannot ask the kubelet").count();
    let earlier = warnings();
    n1.sh("rm /var/lib/kubelet/pod-resources/kubelet.sock");
    wait_until("a warning", || warnings() > earlier);
    let mut unknown = waiting_pod(&lab, "unknown", 3, ":");
    unknown["spec"]["nodeName"] = "n1".into();
    lab.apply(&unknown);
    let stranger = process(&n1, "unknown").parse().unwrap();
    n1.change(|machine| {
        machine.gpus[2].load(100);
        machine.gpus[2].processes = vec![stranger];
        machine.gpus[2].memory_used_mib = Some(40_000);
    });
    finish(&n1, "mig");
    wait_for_ends(&lab, "mig", 1);
    assert!(!n1.log().contains("GPU2 in use"));
    let test = n1.try_sh("gpuvet diag");
    assert!(String::from_utf8_lossy(&test.stderr).contains("cannot tell which GPUs pods have"));

    n1.inject(Fault::OffBus, 5);
    n1.wait_for_drain("gpuvet: GPU5");
    assert_eq!(warnings(), earlier + 1);
}
