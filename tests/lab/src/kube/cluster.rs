//! Starts a Kubernetes cluster, and runs commands in it.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{fs, thread};

use serde_json::{Value, json};

use super::files;
use super::spec::Spec;
use crate::build::from_make;
use crate::sandbox::{self, Sandbox, jitter, quoted};
use crate::{Build, wait_for, wait_until};

/// The image that every kubelet has: busybox, and the C library that gpuvet needs.
pub const IMAGE: &str = "localhost/base:lab";
const PATH: &str = "/lab/bin:/opt/gpuvet/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NODE_OF_TOKEN: &str = "authentication.kubernetes.io/node-name";
const WRITING_VERBS: [&str; 4] = ["create", "update", "patch", "delete"];

/// A running cluster, with a head that has the control plane, and the nodes `n1`, `n2` and so on.
///
/// Node N has the address 10.0.0.N, and its pods have 10.1.N.0/24. The head reaches them all. It
/// has `kubectl`, `helm`, `curl`, `python3`, `prometheus` and `promtool`, the chart in
/// `/lab/chart`, gpuvet in `/opt/gpuvet`, `/lab/admin.kubeconfig`, and in `/lab/keys` the authority
/// that signs clients' certificates.
///
/// It lives until this is dropped, or this process dies. If a test fails, the drop prints the
/// nodes, the pods, the events and the end of each log.
pub struct Cluster {
    /// The gpuvet that it runs.
    pub build: Build,
    sandbox: Sandbox,
}

impl Cluster {
    /// Starts a cluster, and waits until its kubelets offer their GPUs. The agents have been
    /// started, but may not have done anything yet.
    pub fn start(spec: Spec) -> Self {
        let build = Build::find();
        let directory = sandbox::directory();
        files::lay_out(&spec, &build, directory.path()).expect("the lab's files");

        let programs = [&*build.prefix, &from_make("GPUVET_KUBE")];
        let mut sandbox = Sandbox::start(directory, PATH, &build.root, &programs);
        sandbox.wait_until_ready();
        let cluster = Self { build, sandbox };
        for name in (1..=spec.kubelets).map(|number| format!("n{number}")) {
            let has_gpus = !(spec.machine)(&name).gpus.is_empty();
            cluster.wait_for_kubelet(&name, has_gpus);
        }
        cluster
    }

    fn wait_for_kubelet(&self, name: &str, has_gpus: bool) {
        wait_until(&format!("the kubelet of {name}"), || {
            let status = &self.api(&format!("/api/v1/nodes/{name}"))["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions.any(|one| one["type"] == "Ready" && one["status"] == "True");
            let gpus = status["allocatable"]["nvidia.com/gpu"].as_str();
            is_ready && (gpus.is_some_and(|count| count != "0") || !has_gpus)
        });
    }

    /// The path from outside of what the cluster sees as `/lab/NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(name)
    }

    /// The path from outside of what the head sees as `/NAME`. A thread that enters
    /// `proc/1/ns/net` can call the API server itself.
    pub fn inside(&self, name: &str) -> PathBuf {
        self.sandbox.inside(name)
    }

    /// A program to run as root on the head, in `/lab/work`.
    pub fn command(&self, program: &str) -> Command {
        self.sandbox.command(program)
    }

    /// Runs a script with `bash -eu` as root on the head, in `/lab/work`. It may fail.
    pub fn try_sh(&self, script: &str) -> Output {
        jitter();
        self.sandbox.run(script)
    }

    /// The same for a script that must succeed. Returns its output, without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sandbox::succeeded(script, &self.try_sh(script))
    }

    /// Runs `kubectl` as the admin. A shell reads the arguments.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.sh(&format!("kubectl {arguments}"))
    }

    /// What `kubectl get WHAT` gives, such as for `node n1`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        let text = self.kubectl(&format!("get {what} --output=json"));
        serde_json::from_str(&text).expect("JSON")
    }

    /// Reads a path such as `/api/v1/nodes/n1`. It costs a tenth of [`Self::get`], so poll with it.
    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        let text = self.sh(&format!("cluster call {}", quoted(path)));
        serde_json::from_str(&text).expect("JSON")
    }

    /// Creates or changes an object, or a `List` of them.
    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        let name = format!("manifest-{}.json", fastrand::u64(..));
        fs::write(self.path("work").join(&name), manifest.to_string()).expect("a manifest");
        self.kubectl(&format!(
            "apply --server-side --force-conflicts --validate=false --filename={name}"
        ));
    }

    /// Runs gpuvet as on a laptop: as a user with no GPUs, and the admin's kubeconfig. A shell reads
    /// the arguments. It may fail.
    pub fn try_gpuvet(&self, arguments: &str) -> Output {
        self.try_sh(&format!("cluster as_user gpuvet {arguments}"))
    }

    /// The same where it must succeed. Returns what it printed.
    #[track_caller]
    pub fn gpuvet(&self, arguments: &str) -> String {
        sandbox::succeeded(arguments, &self.try_gpuvet(arguments))
    }

    /// A file of `/lab/log`, such as `n1-kubelet.log`. It is empty until it exists.
    pub fn log(&self, name: &str) -> String {
        self.sandbox.log(name)
    }

    /// Replaces `gpuvet.toml` on all nodes in one step. The agents' rights follow only after
    /// `cluster apply_chart`.
    pub fn configure(&self, config: &str) {
        let draft = self.path("etc/gpuvet/draft");
        fs::write(&draft, config).expect("a draft");
        fs::rename(draft, self.path("etc/gpuvet/gpuvet.toml")).expect("the config");
    }

    /// Kills the API server. etcd keeps its objects.
    pub fn stop_api_server(&self) {
        self.sh("cluster stop_api_server");
    }

    /// Starts it again, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.sh("cluster start_api_server");
    }

    /// The audit log's entries for the calls of this node's agent, with `verb`, `requestURI`,
    /// `responseStatus` and `stageTimestamp`. A watch has one for its start and one for its end.
    pub fn calls_of(&self, node: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.path("audit.jsonl")).unwrap_or_default();
        // The last line may be half written.
        let calls = log.lines().flat_map(serde_json::from_str::<Value>);
        calls
            .filter(|call| call["user"]["extra"][NODE_OF_TOKEN][0] == node)
            .collect()
    }

    /// How many writes this node's agent has tried.
    pub fn writes_of(&self, node: &str) -> usize {
        let is_write = |call: &&Value| WRITING_VERBS.iter().any(|verb| call["verb"] == *verb);
        self.calls_of(node).iter().filter(is_write).count()
    }

    /// A pod in the namespace `default` that runs a script in busybox's `sh`, with `gpuvet` on its
    /// path. It gets the free GPUs with the lowest indexes, named in `NVIDIA_VISIBLE_DEVICES`.
    pub fn gpu_pod(&self, name: &str, gpus: usize, script: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "containers": [{
                    "name": "main",
                    "image": IMAGE,
                    "command": ["sh", "-c", script],
                    "env": [{"name": "PATH", "value": "/opt/gpuvet/bin:/bin"}],
                    "resources": {"limits": {"nvidia.com/gpu": gpus}},
                    "volumeMounts": [{"name": "gpuvet", "mountPath": "/opt/gpuvet"}],
                }],
                "volumes": [{"name": "gpuvet", "hostPath": {"path": "/opt/gpuvet"}}],
            },
        })
    }

    /// Waits until a pod of the namespace `default` is in a phase such as `Running`, and returns it.
    #[track_caller]
    pub fn wait_for_pod(&self, name: &str, phase: &str) -> Value {
        wait_for(&format!("the pod {name} to be {phase}"), || {
            let pod = self.api(&format!("/api/v1/namespaces/default/pods/{name}"));
            (pod["status"]["phase"] == phase).then_some(pod)
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let state = self.try_sh(
                "exec 2>&1
                 kubectl --request-timeout=10s get nodes,pods,events --all-namespaces --output=wide
                 tail --lines=20 /var/nodes/*/log/pods/*/*/*.log 2>/dev/null",
            );
            eprintln!("{}", String::from_utf8_lossy(&state.stdout));
        }
    }
}
