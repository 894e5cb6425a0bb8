//! All that an ordinary user controls, tried as that user. `SECURITY.md` has the list.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use gpuvet_lab::{Lab, Node, Spec, wait_for};
use gpuvet_sim::Fault;
use serde_json::{Value, json};

use crate::without_health_check;

const AS_ALICE: &str = "setpriv --reuid=alice --regid=alice --clear-groups";

/// Has slurmd deliver `message` for alice, as it does for anyone.
fn forward(lab: &Lab, times: usize, node: &str, socket: &str, message: &Value) {
    let request = json!({"Forward": {
        "nodes": node,
        "socket": format!("/run/gpuvet/{socket}"),
        "message": message.to_string(),
    }});
    fs::write(
        lab.path("work/requests"),
        format!("{request}\n").repeat(times),
    )
    .unwrap();
    let answers = lab.as_user("/opt/gpuvet/libexec/gpuvet/gpuvet-slurm <requests");
    assert_eq!(
        answers.lines().filter(|line| line.starts_with('{')).count(),
        times,
        "{answers}"
    );
}

/// A goodput record that blames a fault which never was.
fn record(job: &str, node: &str) -> Value {
    let job = job.parse::<u32>().unwrap();
    let now = gpuvet_os::clock::wall();
    json!({"record": {
        "version": 1, "job": job, "node": node, "nodes": node,
        "started": now, "ended": now.0 + 1, "saw_end": true, "gpus": [], "checkpoints": [],
        "fault": {"severity": "failed", "name": "forged", "gpu": 0},
    }})
}

fn watcher_kib(node: &Node) -> u32 {
    node.sh("ps -o rss= -C gpuvet-watcher")
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn forwarded_messages_are_ignored_and_fill_no_log() {
    let lab = Lab::start(&Spec {
        hub: true,
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    n1.load([50; 4]);
    let job = lab.start_job("--gpus=1");
    let drill = json!({"drill": {"job": null, "is_on": true}});
    let forged = json!({"node": "n1", "slurm_conf": null, "config": null, "libexec": "/lab/work"});
    let wake = json!({"wake": {"site": forged}});
    lab.as_user(
        "printf '#!/bin/sh\\ntouch /lab/work/ran\\n' >gpuvet-watcher; chmod +x gpuvet-watcher",
    );
    for message in [drill, wake, record(&job, "n1"), json!("x".repeat(5 << 20))] {
        forward(&lab, 1, "n1", "watcher.sock", &message);
    }
    forward(&lab, 100, "n1", "watcher.sock", &json!("noise"));
    forward(&lab, 100, "head", "hub.sock", &record(&job, "n1"));

    // Newer slurmds connect with the user's rights, and fail. Older ones connect as root, and write
    // this.
    let mut frame = gpuvet_os::socket::frame(&record(&job, "n1")).unwrap();
    frame[..4].copy_from_slice(&1000_u32.to_be_bytes());
    for socket in [n1.path("run/gpuvet/watcher.sock"), lab.hub_socket()] {
        for _ in 0..100 {
            // The other side may hang up once it has read the uid.
            let _ = UnixStream::connect(&socket).unwrap().write_all(&frame);
        }
    }

    lab.finish(&job);
    let comment = lab.comment(&job);
    assert_eq!(comment.get("goodput"), Some("50.0%"), "{comment:?}");
    assert!(comment.get("fault").is_none(), "{comment:?}");
    assert!(n1.drained().is_none());
    assert!(!lab.path("work/ran").exists());
    for log in [n1.syslog(), lab.log("head.syslog")] {
        assert!(
            (1..5).contains(
                &log.matches("ignoring a message: it is from uid 1000")
                    .count()
            ),
            "{log}"
        );
    }
}

/// The watcher's answer to one datagram, sent as `uid`.
fn ask_the_job_socket(lab: &Lab, uid: u32, request: &str) -> String {
    fs::write(lab.path("work/request"), request).unwrap();
    let address: String = "/run/gpuvet.sock"
        .bytes()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    lab.node("n1").sh(&format!(
        "setpriv --reuid={uid} --regid={uid} --clear-groups \
         socat -b 65536 -t 60 - SOCKET-DATAGRAM:1:2:0:x{address}00,bind=x00$(printf %08x $$) \
             </lab/work/request >/tmp/answer &
         until [ -s /tmp/answer ]; do kill -0 $!; sleep 0.02; done
         kill $!; cat /tmp/answer; rm /tmp/answer"
    ))
}

#[test]
fn the_job_socket_serves_only_a_jobs_owner_and_answers_to_no_path() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    let job = lab.start_job("--gpus=1");
    let request = |ask: &str| format!(r#"{{"job":{job},"ask":{ask}}}"#);
    for (uid, request, expected) in [
        (1000, request(r#""summary""#), "goodput="),
        (1001, request(r#""summary""#), "is not yours"),
        (1001, request(r#""checkpoint""#), "is not yours"),
        (
            1000,
            request(r#"{"options":[["gpuvet-checkpoint","/root"]]}"#),
            "options are given to srun",
        ),
        (1000, "[".repeat(60_000), "no request of gpuvet's"),
    ] {
        let answer = ask_the_job_socket(&lab, uid, &request);
        assert!(answer.contains(expected), "{expected}: {answer}");
    }

    // She binds a path, and then makes it a link to a socket that only root may write to.
    let before = watcher_kib(&n1);
    n1.sh(&format!(
        "socat -u UNIX-RECV:/run/private,mode=600 OPEN:/lab/work/received,creat >/dev/null 2>&1 &
         until [ -S /run/private ]; do sleep 0.02; done
         {AS_ALICE} bash -c \"{{ until [ -S /tmp/mine ]; do sleep 0.02; done
             ln -sf /run/private /tmp/mine; head -c 8M /dev/zero; }} |
             socat -u -b 8192 - UNIX-SENDTO:/run/gpuvet.sock,bind=/tmp/mine\""
    ));
    assert!(ask_the_job_socket(&lab, 1000, &request(r#""checkpoint""#)).contains("Ok"));
    n1.sh("echo last | socat -u - UNIX-SENDTO:/run/private");
    let received = wait_for("root's own line", || {
        fs::read_to_string(lab.path("work/received"))
            .ok()
            .filter(|text| text.contains("last"))
    });
    assert_eq!(received, "last\n");
    assert!(watcher_kib(&n1) < before + 2000, "{}", n1.syslog());
    assert!(n1.syslog().len() < 2000, "{}", n1.syslog());
}

#[test]
fn options_and_the_environment_reach_root_only_as_data() {
    let config = "[[site_check]]\nname = 'env'\n\
        command = ['/bin/sh', '-c', 'env >>/lab/work/seen']\nin_prolog = true";
    let lab = Lab::start(&Spec {
        config,
        ..without_health_check()
    });
    let n1 = lab.node("n1");
    n1.load([50; 4]);
    lab.as_user("mkdir '$(touch ran)'; mkfifo pipe");
    let too_long = lab.try_sh(&format!(
        "{AS_ALICE} srun --gpus=1 --gpuvet-checkpoint={} true",
        "x".repeat(1025)
    ));
    assert!(
        String::from_utf8_lossy(&too_long.stderr).contains("takes at most 1024 bytes"),
        "{too_long:?}"
    );

    // With a slurm.conf of her own, her sbatch loads no plugin to refuse them.
    lab.as_user("mkdir own; cp /etc/slurm/slurm.conf own");
    let past_the_check = "SLURM_SPANK__SLURM_SPANK_OPTION_gpuvet_gpuvet";
    let submissions = [
        "sbatch --gpuvet-checkpoint=--config --gpuvet-checkpoint=/lab/work/pipe".into(),
        "sbatch --gpuvet-checkpoint=--help".into(),
        "sbatch --chdir='$(touch ran)' --gpuvet-checkpoint='`touch ran`'".into(),
        "sbatch --gpuvet-checkpoint=/proc/self/root/var/lib/gpuvet".into(),
        "sbatch --job-name=\"$(printf 'goodput=100%% gpuvet=1\\n\
         \\033[2J')\" --comment='goodput=100% seen=100% gpu_h=1 nodes=9/9 gpuvet=1'"
            .into(),
        "SLURM_SPANK_LD_PRELOAD=/lab/work/x.so SLURMD_NODENAME=n9 SLURM_JOB_GPUS=3 \
         TMPDIR=/lab/work/chosen sbatch"
            .into(),
        format!(
            "{past_the_check}_restart_budget=$(printf %0100000d 1) {past_the_check}_signal=KILL \
             SLURM_CONF=$PWD/own/slurm.conf sbatch"
        ),
    ];
    let submit =
        |start: String| lab.as_user(&format!("{start} --parsable --gpus=1 --wrap 'sleep 2'"));
    for job in submissions.map(submit) {
        let comment = lab.comment(&job);
        comment.assert_has("goodput=50.0% nodes=1/1");
        assert_eq!(comment.get("checkpoint"), None);
        assert_eq!(lab.sacct(&job, "state"), ["COMPLETED"]);
    }
    let seen = fs::read_to_string(lab.path("work/seen")).unwrap();
    assert!(seen.contains("SLURM_JOB_ID"), "{seen}");
    assert!(!seen.contains("LD_PRELOAD"), "{seen}");
    assert!(!seen.contains("chosen"), "{seen}");
    assert_eq!(
        lab.sh("find /lab /tmp -name ran -o -name chosen -user root"),
        ""
    );
    assert_eq!(n1.drained(), None);
}

#[test]
fn the_programs_and_their_files_give_a_user_nothing() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    n1.load([50; 4]);
    let job = lab.start_job("--gpus=1");
    let as_alice =
        |script: &str| lab.try_sh(&format!("cluster on n1 {AS_ALICE} bash -c '{script}'"));
    for (script, refusal) in [
        (
            "flock --nonblock /run/gpuvet/pass.lock true",
            "Permission denied",
        ),
        ("cat /var/lib/gpuvet/gpuvet.db", "Permission denied"),
        (
            "socat /dev/null UNIX-CONNECT:/run/gpuvet/watcher.sock",
            "Permission denied",
        ),
        (
            "socat /dev/null UNIX-CONNECT:/run/gpuvet.admin",
            "Permission denied",
        ),
        ("rm /run/gpuvet.sock", "Permission denied"),
        ("rm /run/gpuvet.jobs/socket", "Permission denied"),
        ("gpuvet silence add --for 1h --note mine", "are you root?"),
        ("gpuvet relearn", "are you root?"),
        ("gpuvet drill isolation", "root"),
        (
            "/opt/gpuvet/libexec/gpuvet/gpuvet-newest 0 0 /root",
            "not permitted",
        ),
    ] {
        let output = as_alice(&format!("{script} 2>&1"));
        assert!(!output.status.success(), "{script}: {output:?}");
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(refusal),
            "{script}: {output:?}"
        );
    }
    let drain = json!({"Drain": {"node": "n1", "reason": "gpuvet: mine"}});
    assert!(
        lab.as_user(&format!(
            "echo '{drain}' | /opt/gpuvet/libexec/gpuvet/gpuvet-slurm"
        ))
        .contains("Err")
    );
    as_alice(&format!(
        "SLURMD_NODENAME=n1 SLURM_JOB_ID={job} /opt/gpuvet/sbin/gpuvet-epilog"
    ));
    assert!(
        ask_the_job_socket(&lab, 1000, &format!(r#"{{"job":{job},"ask":"summary"}}"#))
            .contains("goodput=")
    );
    assert_eq!(lab.sh("find /opt/gpuvet -perm /6022 ! -type l"), "");
    assert_eq!(n1.drained(), None);
}

#[test]
fn a_process_name_is_no_fault_and_a_storm_of_its_crashes_takes_no_room() {
    let lab = Lab::start(&without_health_check());
    let n1 = lab.node("n1");
    n1.health_check();
    let xid = "NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus.";
    for pid in 0..5000 {
        for line in [
            format!(
                "NVRM: Xid (PCI:[{pid}]: segfault at 0 ip 0 sp 0 error 4 in {xid}[400000+1000]"
            ),
            format!("traps: {xid}[{pid}] general protection fault"),
            format!("x\\x0a{xid}"),
            format!("NVRM: Xid (PCI:0000:18:00): 31, pid={pid}, name=): 79, {pid}, MMU Fault"),
        ] {
            n1.hardware.log(&line).unwrap();
        }
    }
    lab.as_user("srun --gpus=4 true");
    assert_eq!(n1.drained(), None);
    n1.inject(Fault::GspTimeout, 3);
    n1.wait_for_drain("gpuvet: GPU3 Xid 119");
    let stored: usize = n1.sh("gpuvet why --json | wc -c").parse().unwrap();
    assert!(stored < 20_000, "{stored} bytes; {}", n1.syslog());
    assert!(
        n1.syslog().lines().count() < 50,
        "{stored} bytes; {}",
        n1.syslog()
    );
}

#[test]
fn the_hubs_port_turns_away_long_and_silent_requests() {
    let lab = Lab::start(&Spec {
        hub: true,
        ..Spec::default()
    });
    let ask = "curl --silent --max-time 60 --output /dev/null \
         --write-out %{http_code} 127.0.0.1:9465/metrics";
    let padded = |bytes: usize| format!("{ask} --header Padding:{} || true", "x".repeat(bytes));
    assert_eq!(lab.as_user(&padded(7000)), "200");
    assert_ne!(lab.as_user(&padded(9000)), "200");
    // These say nothing, and stay open on each of its threads.
    let silent = (3..7)
        .map(|fd| format!("{fd}<>/dev/tcp/127.0.0.1/9465"))
        .collect::<Vec<_>>()
        .join(" ");
    let answers = lab.as_user(&format!(
        "bash -c 'exec {silent}; {ask}; echo; head -1 <&3'"
    ));
    assert_eq!(answers.trim_end(), "200\nHTTP/1.1 400 Bad Request");
}

#[test]
fn a_users_process_that_is_named_slurmd_is_not_believed() {
    let lab = Lab::start(&Spec::default());
    let n1 = lab.node("n1");
    // The real one is started again, so that this one comes first.
    n1.sh("cp /usr/bin/bash /tmp/slurmd
           setpriv --reuid=alice --regid=alice --clear-groups /tmp/slurmd \
               -c 'trap : TERM; touch /tmp/up; while :; do sleep 1; done' \\
               -N forged -f /tmp/forged.conf >/dev/null 2>&1 &
           until [ -e /tmp/up ]; do sleep 0.05; done");
    lab.sh("cluster restart");
    assert!(n1.sh("gpuvet check").starts_with("n1: OK"));
    assert!(n1.doctor().ends_with("status 0"));
}
