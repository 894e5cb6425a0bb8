//! One cause on several nodes reaches the site's hook once, through real watchers and slurmd.

use gpuvet_lab::{Lab, Spec, wait_for, wait_until};
use gpuvet_sim::Fault;
use serde_json::Value;

const CONFIG: &str = r#"
notify.command = ['/bin/bash', '-c', 'echo "$(hostname) $(cat)" >>/lab/work/heard']
notify.group_wait = '4s'
goodput.stall_after = '4s'
policy.weigh_every = '1s'"#;

/// Waits for the notification that follows `earlier` others. Returns it after the host that told it.
fn next_heard(lab: &Lab, earlier: usize) -> (String, Value) {
    let line = wait_for("the hook", || {
        let lines = lab.sh("cat heard 2>/dev/null || true");
        lines.lines().nth(earlier).map(String::from)
    });
    let (host, json) = line.split_once(' ').unwrap();
    (host.into(), serde_json::from_str(json).unwrap())
}

fn wait_until_true(lab: &Lab, script: &str) {
    wait_until(script, || lab.try_sh(script).status.success());
}

/// Has `collector` read the offers of n2 and n3 together, however slow either is to follow `cause`.
fn offer_together(lab: &Lab, collector: &str, cause: impl FnOnce()) {
    let on_it = match collector {
        "head" => String::new(),
        node => format!("cluster on {node}"),
    };
    wait_until_true(lab, &format!("{on_it} test -S /run/gpuvet/notify.sock"));
    lab.sh(&format!(
        "{on_it} flock /run/gpuvet/notify.lock bash -c \
         'touch /lab/work/held; while [ -e /lab/work/held ]; do sleep 0.1; done' &>/dev/null &"
    ));
    wait_until_true(lab, "test -e held");
    cause();
    for node in ["n2", "n3"] {
        let offered = format!(r#"'"collector":"{collector}"' /run/gpuvet/notify.json"#);
        wait_until_true(lab, &format!("cluster on {node} grep -q {offered}"));
    }
    lab.sh("rm held");
}

#[test]
fn the_hubs_host_tells_of_a_shared_cause_and_a_node_does_once_that_host_is_deaf() {
    let lab = Lab::start(&Spec {
        nodes: 3,
        hub: true,
        config: CONFIG,
        ..Spec::default()
    });
    let [n1, n2, n3] = ["n1", "n2", "n3"].map(|name| lab.node(name));

    offer_together(&lab, "head", || {
        n2.inject(Fault::Ecc, 0);
        n3.inject(Fault::Ecc, 3);
    });
    let (host, drain) = next_heard(&lab, 0);
    assert_eq!(host, "head");
    assert_eq!([&drain["event"], &drain["drained"]], ["drain", "n[2-3]"]);
    assert_eq!(drain["cause"], "Xid 48");

    lab.sh("rm /run/gpuvet/notify.sock");
    offer_together(&lab, "n1", || {
        n2.inject(Fault::Reset, 0);
        n3.inject(Fault::Reset, 3);
    });
    let (host, back) = next_heard(&lab, 1);
    assert_eq!(host, "n1");
    assert_eq!([&back["event"], &back["hostlist"]], ["return", "n[2-3]"]);

    n2.inject(Fault::Hang, 0);
    let options = r#"-w n2 --gpus=1 --account=vision --job-name=$'a"b\n<!channel> \xff'"#;
    let job = lab.start_job(options);
    let (host, hung) = next_heard(&lab, 2);
    assert_eq!(host, "n2");
    assert_eq!([&hung["event"], &hung["hostlist"]], ["hung_job", "n2"]);
    assert_eq!(hung["job"].to_string(), job);
    assert!(
        hung["gpu_hours"].as_f64().unwrap() * 3600.0 >= 4.0,
        "{hung}"
    );
    assert_eq!([&hung["user"], &hung["account"]], ["alice", "vision"]);
    assert_eq!(hung["name"], "a\"b\n<!channel> \u{fffd}");
    assert!(!hung["text"].as_str().unwrap().contains("channel"));

    lab.sh("gpuvet pause --nodes 'n[1-3]' --note 'driver upgrade'");
    assert_eq!(next_heard(&lab, 3).1["note"], "driver upgrade");
    lab.sh("gpuvet unpause --nodes 'n[1-3]'");
    let (_, end) = next_heard(&lab, 4);
    assert_eq!([&end["event"], &end["hostlist"]], ["unpause", "n[1-3]"]);

    lab.sh("gpuvet pause --nodes 'n[2-3]' --for 2s --note brief");
    let (_, end) = next_heard(&lab, 6);
    assert_eq!([&end["event"], &end["hostlist"]], ["unpause", "n[2-3]"]);
    assert!(end["author"].is_null());

    lab.start_job("-w n1 --gpus=4 --account=speech");
    n1.inject(Fault::Ecc, 0);
    let hit = wait_for("the job's event", || {
        let line = lab.sh(r#"grep -m1 '^n1 {"event":"job"' heard || true"#);
        serde_json::from_str::<Value>(line.strip_prefix("n1 ")?).ok()
    });
    assert_eq!([&hit["user"], &hit["account"]], ["alice", "speech"]);
}
