//! During an upgrade, old and new programs talk to each other. `formats/2/messages` has a sample
//! of each thing that they say. Where a message's type is private, the real program is asked.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gpuvet_diag::local::load::{Line, Plan};
use gpuvet_engine::job_socket::{self, JobRequest};
use gpuvet_engine::outbox::{Stored, ToHub};
use gpuvet_lab::manual::Page;
use gpuvet_lab::snapshot::shape;
use gpuvet_lab::{Standalone, wait_for};
use gpuvet_model::goodput::{Attempt, Record, Sample};
use gpuvet_model::health::budget::BudgetUsage;
use gpuvet_model::health::drill::Drill;
use gpuvet_model::jobs::{DecisionRecord, JobUpdate, RestartCapacity, RunningJob};
use gpuvet_model::load_test::Outcome;
use gpuvet_model::messages::Installation;
use gpuvet_model::messages::{HostStatus, HubMessage};
use gpuvet_model::readings::gpu::Probe;
use gpuvet_model::readings::host::{Firmware, Sysfs};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_node::gpu::nvidia::LimitRequest;
use gpuvet_node::gpu::{Depth, PowerLimit};
use gpuvet_sim::{Fault, Machine};
use gpuvet_slurm::protocol::{GpuNode, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::formats::{
    assert_keeps, assert_round_trip, fixture_bytes, fixture_values, restore_node,
};

const WATCHER_SOCKET: &str = "run/watcher.sock";
const JOB_SOCKET: &str = "run.sock";
/// A frame begins with the sender's uid and the length of the JSON, each a big-endian `u32`.
const HEADER: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);

type Answer<T> = Result<T, String>;

fn samples(name: &str) -> Vec<Value> {
    fixture_values(&format!("2/messages/{name}.jsonl"))
}

#[track_caller]
fn assert_samples_round_trip<T: Serialize + DeserializeOwned>(name: &str) {
    for sample in samples(name) {
        assert_round_trip::<T>(&sample);
    }
}

/// Requires `new` to have each key of `old`, with the same type.
#[track_caller]
fn assert_same_keys(new: &Value, old: &Value) {
    assert!(
        shape(new).is_superset(&shape(old)),
        "It was: {old}\nIt is:  {new}"
    );
}

/// One frame for each kind of message to the watcher.
fn stored_frames() -> Vec<Vec<u8>> {
    let mut rest = fixture_bytes("2/messages/watcher.frames");
    let mut frames = Vec::new();
    while !rest.is_empty() {
        let length = u32::from_be_bytes(rest[4..HEADER].try_into().unwrap());
        frames.push(rest.drain(..HEADER + length as usize).collect());
    }
    frames
}

fn message_in(frame: &[u8]) -> Value {
    serde_json::from_slice(&frame[HEADER..]).unwrap()
}

fn stored_message(kind: &str) -> Value {
    let mut messages = stored_frames().into_iter().map(|frame| message_in(&frame));
    messages
        .find(|message| message.get(kind).is_some())
        .unwrap()
}

fn frame_from_root(message: &Value) -> Vec<u8> {
    let json = message.to_string().into_bytes();
    let length = u32::try_from(json.len()).unwrap();
    [&0_u32.to_be_bytes()[..], &length.to_be_bytes(), &json].concat()
}

/// The stored `site` argument, with the paths of this simulated node.
fn site_of(node: &Standalone) -> Value {
    let mut site = samples("site").remove(0);
    site["slurm_conf"] = json!(node.path("slurm.conf"));
    site["config"] = json!(node.path("gpuvet.toml"));
    site["libexec"] = json!(node.build.prefix.join("libexec/gpuvet"));
    site
}

/// A real watcher, on a node with the stored state, in which job 4 is running.
struct Watcher {
    node: Standalone,
    process: Child,
}

impl Watcher {
    fn start() -> Self {
        let node = Standalone::new(&Machine::h100("n1", 4));
        restore_node(&node);

        let process = Command::new(node.build.prefix.join("libexec/gpuvet/gpuvet-watcher"))
            .arg(site_of(&node).to_string())
            .env_clear()
            .stderr(File::create(node.path("warnings")).unwrap())
            .spawn()
            .unwrap();
        let watcher = Self { node, process };

        for socket in [WATCHER_SOCKET, JOB_SOCKET] {
            wait_for(socket, || watcher.node.path(socket).exists().then_some(()));
        }
        watcher
    }

    fn send(&self, frame: &[u8]) {
        let socket = self.node.path(WATCHER_SOCKET);
        let mut stream = wait_for("the watcher", || UnixStream::connect(&socket).ok());
        stream.write_all(frame).unwrap();
    }

    fn first_refusal(&self) -> Option<String> {
        let warnings = fs::read_to_string(self.node.path("warnings")).unwrap();
        let mut lines = warnings.split_inclusive('\n');
        let refusal =
            lines.find(|line| line.contains("ignoring a message") && line.ends_with('\n'));
        refusal.map(String::from)
    }

    fn ask(&self, request: &Value) -> Value {
        // A child that another test is starting can keep the last client's name for a moment.
        static CLIENTS: AtomicU32 = AtomicU32::new(0);
        let number = CLIENTS.fetch_add(1, Ordering::Relaxed);
        let name = format!("{}.{number}", self.node.path("client").display());
        let client =
            UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client
            .send_to(request.to_string().as_bytes(), self.node.path(JOB_SOCKET))
            .unwrap();

        let mut answer = [0; 8192];
        let length = client.recv(&mut answer).unwrap();
        serde_json::from_slice(&answer[..length]).unwrap()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn what_is_sent_to_a_watcher_is_read_whole() {
    assert_samples_round_trip::<Installation>("site");
    assert_round_trip::<Installation>(&stored_message("wake")["wake"]["site"]);
    assert_round_trip::<Record>(&stored_message("record")["record"]);
    assert_round_trip::<JobUpdate>(&stored_message("report")["report"]);
    assert_round_trip::<DecisionRecord>(&stored_message("decided")["decided"]);
    assert_round_trip::<Drill>(&stored_message("drill")["drill"]);
    assert_round_trip::<Vec<Stored>>(&stored_message("stored")["stored"]);

    for request in samples("job-request") {
        assert_round_trip::<JobRequest>(&request["ask"]);
    }
}

#[test]
fn a_watcher_takes_every_stored_frame() {
    let watcher = Watcher::start();
    for frame in stored_frames() {
        let mut message = message_in(&frame);
        if let Some(wake) = message.get_mut("wake") {
            // The stored paths would make it restart as another program.
            wake["site"] = site_of(&watcher.node);
            watcher.send(&frame_from_root(&message));
        } else {
            watcher.send(&frame);
        }
    }

    // Messages are read in order, so if this is the first to be refused, all others were taken.
    watcher.send(&frame_from_root(&json!("no_such_message")));
    let refusal = wait_for("a refusal", || watcher.first_refusal());
    assert!(refusal.contains("no_such_message"), "{refusal}");
}

#[test]
fn a_hook_wakes_a_watcher_with_the_stored_frame() {
    let node = Standalone::new(&Machine::h100("n1", 1));
    fs::create_dir(node.path("run")).unwrap();
    let listener = UnixListener::bind(node.path(WATCHER_SOCKET)).unwrap();
    listener.set_nonblocking(true).unwrap();
    node.health_check();

    let mut frame = Vec::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_end(&mut frame)
        .unwrap();
    let message = message_in(&frame);
    assert_eq!(frame[..HEADER], frame_from_root(&message)[..HEADER]);
    assert_same_keys(&message, &stored_message("wake"));
}

#[test]
fn a_watcher_answers_every_stored_request_of_a_job() {
    let watcher = Watcher::start();
    let [granted, refused] = samples("job-answer").try_into().unwrap();
    for request in samples("job-request") {
        assert_same_keys(&watcher.ask(&request), &granted);
    }
    assert_same_keys(
        &watcher.ask(&json!({"job": 99, "ask": "summary"})),
        &refused,
    );
}

/// The Python package's tests hold it to the same lines.
#[test]
fn a_watcher_takes_the_marks_that_the_manual_shows() {
    let page = Page::read("docs/reference/formats.md");
    let (_, section) = page.text.split_once("## Marks").unwrap();
    let shown: Vec<&str> = section.lines().filter(|it| it.starts_with('{')).collect();
    assert_eq!(shown.len(), 3);

    let watcher = Watcher::start();
    for line in shown {
        let mut mark: Value = serde_json::from_str(line).unwrap();
        assert_round_trip::<job_socket::Request>(&mark);

        mark["at"] = json!(u64::MAX);
        mark["from_a_later_package"] = json!(true);
        assert_eq!(watcher.ask(&mark), json!({"Ok": ""}));
        mark["at"] = json!(0);
        assert_eq!(
            watcher.ask(&mark),
            json!({"Err": "that was before job 4 began"})
        );
    }
}

#[test]
fn a_mark_sends_the_stored_request_and_reads_the_stored_answer() {
    let node = Standalone::new(&Machine::default());
    let watcher = UnixDatagram::bind(node.path(JOB_SOCKET)).unwrap();
    watcher.set_read_timeout(Some(PATIENCE)).unwrap();

    let mut command = node.command("bin/gpuvet");
    command
        .args(["mark", "step", "7", "--loss", "2.5"])
        .env("SLURM_JOB_ID", "4");
    let mut mark = command.spawn().unwrap();

    let mut request = [0; 8192];
    let (length, sender) = watcher.recv_from(&mut request).unwrap();
    let granted = samples("job-answer")[0].to_string();
    watcher.send_to_addr(granted.as_bytes(), &sender).unwrap();

    assert!(mark.wait().unwrap().success());
    let request = serde_json::from_slice(&request[..length]).unwrap();
    assert_keeps(&request, &samples("job-request")[1]);
}

#[test]
fn what_is_sent_to_the_hub_is_read_whole() {
    assert_samples_round_trip::<ToHub<HubMessage>>("to-hub");
}

#[test]
fn what_the_helpers_for_the_hardware_say_is_read_whole() {
    assert_samples_round_trip::<Sample>("sample");
    assert_samples_round_trip::<Sysfs>("sysfs");
    assert_samples_round_trip::<Firmware>("firmware");
    assert_samples_round_trip::<(u64, (Firmware, HostStatus))>("slow-readings");
    assert_samples_round_trip::<LimitRequest>("power-limit-request");
    assert_samples_round_trip::<Answer<PowerLimit>>("power-limit-answer");
    assert_samples_round_trip::<Plan>("load-plan");
    assert_samples_round_trip::<Line>("load-line");

    for answer in samples("probe-answer") {
        assert_round_trip::<Depth>(&answer["depth"]);
        assert_round_trip::<Probe>(&answer["probe"]);
    }
}

#[test]
fn a_probe_leaves_its_files_in_the_stored_form() {
    let node = Standalone::new(&Machine::h100("n1", 1));
    node.check();
    let answer: Value =
        serde_json::from_slice(&fs::read(node.path("run/probe.json")).unwrap()).unwrap();
    for key in samples("probe-answer")[0].as_object().unwrap().keys() {
        assert!(answer.get(key).is_some(), "{key}: {answer}");
    }

    // The lock file says when a probe started, for as long as that has not answered.
    node.configure("probe = { timeout = '1s', silent_after = '4s' }");
    node.hardware.inject(Fault::DriverHang, 0).unwrap();
    node.check();
    let lock = fs::read_to_string(node.path("run/probe.lock")).unwrap();
    let started = serde_json::from_str(lock.lines().next().unwrap()).unwrap();
    assert_same_keys(&started, &samples("probe-started")[0]);
}

#[test]
fn one_end_of_a_link_test_prints_the_stored_form() {
    let mut stored = samples("link-test").remove(0);
    assert_round_trip::<Vec<Outcome>>(&stored["links"]);

    // This node has no ports, and so no results.
    stored["links"] = json!([]);
    let node = Standalone::new(&Machine::default());
    let output = node
        .command("bin/gpuvet")
        .args(["diag-link", "n1"])
        .output()
        .unwrap();
    let printed = output.stdout.strip_prefix(b"gpuvet-result ").unwrap();
    assert_same_keys(&serde_json::from_slice(printed).unwrap(), &stored);
}

#[test]
fn an_old_watcher_can_talk_to_a_new_slurm_helper() {
    assert_samples_round_trip::<Request>("slurm-request");
    assert_samples_round_trip::<Answer<BudgetUsage>>("slurm-fleet");
    assert_samples_round_trip::<Answer<Vec<GpuNode>>>("slurm-gpu-nodes");
    assert_samples_round_trip::<Answer<Option<RunningJob>>>("slurm-running-job");
    assert_samples_round_trip::<Answer<RestartCapacity>>("slurm-room");
    assert_samples_round_trip::<Answer<Vec<Attempt>>>("slurm-attempts");

    // This answer has more fields than the stored one, and an old watcher ignores those.
    let node_state = json!(Answer::Ok(SchedulerNode::default()));
    assert_same_keys(&node_state, &samples("slurm-node-state")[0]);
}
