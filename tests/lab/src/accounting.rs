//! Made-up accounting exports.

use std::io::{self, Write};

use gpuvet_model::types::time::UnixTime;
use serde_json::{Value, json};

/// The first line of each export.
pub const HEADER: &str = "JobID|JobName|User|Account|QOS|Partition|State|\
    Submit|Eligible|Start|End|AllocTRES|ReqTRES|NodeList|SystemComment";
/// When the exports begin: Monday 2 March 2026, in seconds since 1970.
const FIRST_DAY: u64 = 1_772_409_600;
const DAY_SECONDS: u64 = 86_400;

/// The time this many seconds into the export, as sacct prints it.
fn stamp(seconds: u64) -> String {
    let time = UnixTime::from_secs(FIRST_DAY + seconds).to_string();
    time.trim_end_matches('Z').into()
}

/// An export of runs on 2 GPUs for 45 minutes, 8 a day, 5 of them between 14:00 and 18:00.
pub fn worked_case(days: u64) -> String {
    const MINUTES_OF_THE_DAY: [u64; 8] = [120, 480, 840, 870, 900, 990, 1050, 1350];
    const QOS_IN_TURN: [&str; 4] = ["release", "nightly", "experimental", "nightly"];
    const TRES: &str = "billing=8,cpu=8,gres/gpu:h100=2,gres/gpu=2,mem=64G,node=1";
    const COMMENT: &str = "goodput=80.0% idle=20.0% seen=100% gpu_h=1.5 nodes=1/1 gpuvet=1";

    let mut export = format!("{HEADER}\n");
    let mut job = 100;
    for day in 0..days {
        for minute in MINUTES_OF_THE_DAY {
            let qos = QOS_IN_TURN[job % QOS_IN_TURN.len()];
            let due = day * DAY_SECONDS + minute * 60;
            let times = [due - 3600, due, due + 120, due + 120 + 45 * 60]
                .map(stamp)
                .join("|");
            export += &format!(
                "{job}|eval-{qos}|ada|evals|{qos}|gpu|COMPLETED|{times}|\
                 {TRES}|{TRES}|n1|{COMMENT}\n"
            );
            job += 1;
        }
    }
    export
}

/// The runs of [`worked_case`] as Jobs of two pods with one GPU each, and then those pods.
pub fn worked_case_on_kubernetes(days: u64) -> (Vec<Value>, Vec<Value>) {
    let (mut jobs, mut pods) = (Vec::new(), Vec::new());
    for row in worked_case(days).lines().skip(1) {
        let cells: Vec<&str> = row.split('|').collect();
        let [uid, name, namespace, class] = [0, 1, 3, 4].map(|column| cells[column]);
        let [created, start, end] = [8, 9, 10].map(|column| format!("{}Z", cells[column]));
        let metadata = json!({
            "name": format!("{name}-{uid}"),
            "namespace": namespace,
            "uid": uid,
            "creationTimestamp": created,
            "labels": {"kind": class},
        });
        let spec = json!({
            "containers": [{"name": "eval", "resources": {"limits": {"nvidia.com/gpu": "1"}}}],
            "nodeSelector": {"nvidia.com/gpu.product": "h100"},
            "priorityClassName": class,
        });
        jobs.push(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"parallelism": 2, "completions": 2, "template": {"spec": spec}},
            "status": {"startTime": start, "completionTime": end, "succeeded": 2},
        }));

        for index in 0..2 {
            let mut own = metadata.clone();
            own["name"] = format!("{name}-{uid}-{index}").into();
            own["uid"] = format!("{uid}-{index}").into();
            own["ownerReferences"] =
                json!([{"kind": "Job", "name": metadata["name"], "uid": uid, "controller": true}]);
            let ended = json!([{"state": {"terminated": {"finishedAt": end}}}]);
            pods.push(json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": own,
                "spec": spec,
                "status": {"phase": "Succeeded", "startTime": start, "containerStatuses": ended},
            }));
        }
    }
    (jobs, pods)
}

/// These objects as `kubectl get -o json` prints them.
pub fn kubectl_list(items: &[Value]) -> String {
    let list = json!({"apiVersion": "v1", "items": items, "kind": "List"});
    format!("{list:#}\n")
}

/// Writes a year of jobs from 500 users on 1,000 nodes, each with a name of its own and a comment.
pub fn busy_year(jobs: u64, to: &mut impl Write) -> io::Result<()> {
    const STATES: [&str; 4] = ["COMPLETED", "COMPLETED", "COMPLETED", "FAILED"];
    let mut random = fastrand::Rng::with_seed(7);
    writeln!(to, "{HEADER}")?;
    for job in 0..jobs {
        let user = random.u32(..500);
        let gpus = 1 << random.u32(..4);
        let idle = random.u32(..60);
        let submit = job * 365 * DAY_SECONDS / jobs;
        let start = submit + random.u64(..3000);
        let end = start + random.u64(60..20_000);
        let state = STATES[random.usize(..STATES.len())];
        let node = random.u32(..1000);

        let team = user % 20;
        let qos = job % 3;
        let goodput = 100 - idle;
        let times = [submit, submit, start, end].map(stamp).join("|");
        let tres = format!("cpu=8,gres/gpu={gpus},mem=64G,node=1");
        writeln!(
            to,
            "{job}|run-{job}|user{user}|team{team}|qos{qos}|gpu|{state}|{times}|{tres}|{tres}|\
             gpu{node:04}|goodput={goodput}.0% idle={idle}.0% throttled=0.0% stalled=0.0% \
             lost=0.0% seen=100% gpu_h=4.0 nodes=1/1 kwh=2.1 peak_mem_gib=60.0 gpuvet=1"
        )?;
    }
    Ok(())
}
