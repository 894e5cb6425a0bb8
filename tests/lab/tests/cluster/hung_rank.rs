//! The rank that a hung job waits for is named, and no job is asked that should be left alone.

use gpuvet_lab::{Lab, RankedJob, Spec, wait_for, wait_until};
use serde_json::{Value, json};

const CONFIG: &str = r#"
goodput.stall_after = '4s'
policy.weigh_every = '1s'
notify.command = ['/bin/bash', '-c', 'cat >>/lab/work/heard']
notify.group_wait = '1s'"#;

fn start_lab(nodes: usize) -> Lab {
    Lab::start(&Spec {
        nodes,
        config: CONFIG,
        ..Spec::default()
    })
}

/// Waits until the job's first node has looked into its stall.
fn kept_report(lab: &Lab, job: &RankedJob) -> Value {
    wait_for("NCCL's part of the live view", || {
        Some(lab.live_view(&job.id, "")["nccl"].take()).filter(Value::is_object)
    })
}

#[track_caller]
fn assert_unknown(report: &Value, reason: &str) {
    assert_eq!(report["verdict"], "unknown", "{report}");
    assert!(report["text"].to_string().contains(reason), "{report}");
}

#[test]
fn a_rank_that_is_behind_is_named_in_the_output_the_view_the_hook_and_the_record() {
    let lab = start_lab(2);
    let gpus = [("n1", 0), ("n1", 1), ("n2", 0), ("n2", 1)];
    let options = "--nodes=2 --gpus-per-node=2 --ntasks-per-node=2";
    let job = lab.start_ranks(options, "fake-rank $RANKS --behind 3", &gpus);
    let (id, pid) = (&job.id, job.ranks[3].pid);
    assert_eq!(lab.times_sent(&job, "CLIENT PROTOCOL 2"), 0);

    lab.hang(&job);
    let sentence = format!("The job waits for rank 3 (n2:GPU1, process {pid}): it is behind");
    lab.wait_for_output(id, &sentence);

    let view = wait_for("a suspect", || {
        Some(lab.live_view(id, "")).filter(|view| view["suspect"].is_object())
    });
    let place = |named: &Value| json!([named["node"], named["gpu"], named["rank"]]);
    assert_eq!(place(&view["suspect"]), json!(["n2", 1, 3]));
    assert_eq!(view["nccl"]["hung_rank"]["pid"], pid);

    let heard: Value = wait_for("the hook", || {
        serde_json::from_str(&lab.sh("cat heard 2>/dev/null || true")).ok()
    });
    assert_eq!([&heard["event"], &heard["nccl"]], ["hung_job", "behind"]);
    assert_eq!(place(&heard["hung_rank"]), json!(["n2", 1, 3]));
    assert!(heard["text"].to_string().contains(&sentence), "{heard}");

    lab.finish_ranks(&job);
    let comment = lab.comment(id);
    comment.assert_has(&format!("hung_rank=3@n2:GPU1:pid{pid}:behind"));
    let text = lab.as_user(&format!("gpuvet job {id}"));
    assert!(text.contains("Hung rank: 3 on n2:GPU1, process"), "{text}");
    assert_eq!(lab.times_sent(&job, "STATUS"), 2);
    assert_eq!(["n1", "n2"].map(|it| lab.node(it).drained()), [None, None]);
    lab.wait_for_epilogs();
    assert_eq!(lab.node("n1").sh("find /run/gpuvet -name 'job-*'"), "");
}

#[test]
fn a_pause_of_any_node_leaves_the_asking_to_the_owner_and_a_stopped_first_rank_is_found() {
    let lab = start_lab(2);
    let options = "--nodes=2 --gpus-per-node=1";
    let task = "fake-rank $RANKS --stopped 0";
    let job = lab.start_ranks(options, task, &[("n1", 0), ("n2", 0)]);
    lab.sh("gpuvet pause --nodes n2 --note upgrade");
    // With its script stopped too, the first node alone would take the job for suspended.
    let signal_script = |signal: &str| {
        let pids = format!(
            "scontrol listpids {}.batch | awk 'NR > 1 {{ print $1 }}'",
            job.id
        );
        lab.node("n1")
            .sh(&format!("kill -{signal} $({pids}) || true"));
    };
    signal_script("STOP");

    lab.hang(&job);
    lab.wait_for_output(&job.id, "looks hung");
    assert_unknown(&kept_report(&lab, &job), "only observes");
    assert_eq!(lab.times_sent(&job, "CLIENT PROTOCOL 2"), 0);

    let report = &lab.live_view(&job.id, "--ask-nccl")["nccl"];
    assert_eq!(report["verdict"], "unresponsive", "{report}");
    assert_eq!(report["hung_rank"]["why"], "a signal has stopped it");
    signal_script("CONT");
    lab.finish_ranks(&job);
    let expected = format!("hung_rank=0@n1:GPU0:pid{}:unresponsive", job.ranks[0].pid);
    lab.comment(&job.id).assert_has(&expected);
}

#[test]
fn jobs_that_share_a_node_each_answer_for_themselves() {
    let lab = start_lab(1);
    let start = |gpu, options: &str, task: &str| {
        lab.start_ranks(&format!("--gpus=1 {options}"), task, &[("n1", gpu)])
    };
    let address_of = |job: &RankedJob| {
        let variables = format!("tr '\\0' '\\n' </proc/{}/environ", job.ranks[0].pid);
        let script = format!("{variables} | sed -n s/^NCCL_RAS_ADDR=//p");
        lab.node("n1").sh(&script)
    };

    // As if it had been submitted from a job that had an address.
    let inherited = "NCCL_RAS_ADDR=127.64.9.9:28028";
    let task = format!("--export=PATH,{inherited},GPUVET_{inherited} fake-rank $RANKS");
    let protected = start(0, "--gpuvet-protect", &task);
    let old = start(1, "", "fake-rank $RANKS --old");
    let own_network = r#"unshare -rn sh -c "ip link set lo up; exec fake-rank $RANKS""#;
    let task = format!("--export=PATH,NCCL_RAS_ADDR=[::1]:29000 {own_network}");
    let contained = start(2, "", &task);
    let jobs = [&protected, &old, &contained];
    let given = format!("127.64.0.{}:28028", old.id);
    assert_eq!(jobs.map(address_of), ["", &given, "[::1]:29000"]);

    jobs.iter().for_each(|job| lab.hang(job));
    lab.wait_for_output(&contained.id, "no rank is behind");
    assert_unknown(&kept_report(&lab, &old), "older than 2.28.7");
    assert_unknown(&kept_report(&lab, &protected), "is protected");
    assert_eq!(jobs.map(|job| lab.times_sent(job, "STATUS")), [0, 0, 2]);
    assert_eq!(lab.times_sent(&protected, "CLIENT PROTOCOL 2"), 0);

    let task = "--export=PATH,NCCL_RAS_ADDR=localhost:28028 fake-rank $RANKS";
    let same_address = start(3, "", task);
    let report = &lab.live_view(&same_address.id, "--ask-nccl")["nccl"];
    assert_unknown(report, "outside the job");
    assert_eq!(lab.times_sent(&protected, "CLIENT PROTOCOL 2"), 0);

    lab.configure(&format!("{CONFIG}\ngoodput.ask_nccl = false"));
    let report = wait_for("the new config", || {
        Some(lab.live_view(&old.id, "--ask-nccl")["nccl"].take()).filter(Value::is_object)
    });
    assert_unknown(&report, "switched that off");
}

#[test]
fn a_job_gets_its_own_address_where_the_runtime_directory_is_moved() {
    let lab = Lab::start(&Spec {
        config: "paths.runtime = '/run/elsewhere'",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    let first = lab.start_job("--gpus=1");
    wait_until("the watcher", || {
        n1.sh("ls /run").contains("elsewhere.sock")
    });

    let address = lab.as_user("srun --gpus=1 printenv NCCL_RAS_ADDR");
    assert!(address.starts_with("127.64.0."), "{address}");
    lab.finish(&first);
    lab.wait_for_epilogs();
    assert_eq!(n1.sh("ls /run/gpuvet.jobs"), "socket");
}
