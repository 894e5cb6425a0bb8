//! `gpuvet mark`, and the Python package.

use std::fs;
use std::os::unix::net::UnixDatagram;

use gpuvet_lab::{Lab, Spec};

#[test]
fn only_the_owner_marks_a_job_and_only_where_it_runs() {
    let lab = Lab::start(&Spec::default());
    let job = lab.start_job("--gpus=1");
    let refusal = |place: &str, uid: u32, arguments: &str| {
        let output = lab.try_sh(&format!(
            "{place} setpriv --reuid={uid} --regid={uid} --clear-groups gpuvet mark {arguments}"
        ));
        assert_eq!(output.status.code(), Some(3), "{output:?}");
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    for (place, uid, arguments, why) in [
        (
            "cluster on n1",
            1001,
            format!("checkpoint --job {job}"),
            "is not yours",
        ),
        (
            "cluster on n1",
            1000,
            "checkpoint --job 999".into(),
            "is not running with a GPU on n1",
        ),
        (
            "cluster on n1",
            1000,
            "checkpoint".into(),
            "from inside a job",
        ),
        (
            "cluster on n1",
            1000,
            format!("step many --job {job}"),
            "invalid value",
        ),
        (
            "",
            1000,
            format!("checkpoint --job {job}"),
            "run this on one of the job's nodes",
        ),
    ] {
        assert!(refusal(place, uid, &arguments).contains(why), "{arguments}");
    }
    lab.finish(&job);
    assert_eq!(lab.comment(&job).get("checkpoint"), None);
}

#[test]
fn a_flood_of_marks_is_thinned_and_fails_no_job() {
    let lab = Lab::start(&Spec {
        config: "# Root's alone, which must not stop a user's mark.",
        ..Spec::default()
    });
    lab.sh("chmod 600 /etc/gpuvet/gpuvet.toml");
    let flood =
        "for step in {1..400}; do gpuvet mark step $step --loss nan; gpuvet mark checkpoint; done";
    let job = lab.submit(
        "--gpus=1",
        &format!("set -e; {flood}; gpuvet mark step 401 --loss -1.5e-3"),
    );
    let comment = lab.comment(&job);
    assert_eq!(lab.sacct(&job, "state"), ["COMPLETED"]);
    let steps: Vec<&str> = comment.get("steps").unwrap().split(',').collect();
    assert_eq!(steps.len(), 6, "{comment:?}");
    assert!(steps[0].ends_with(":1"), "{comment:?}");
    assert!(steps[5].ends_with(":401:-0.0015"), "{comment:?}");
}

#[test]
fn a_mark_that_finds_no_room_is_refused_and_the_next_one_counts() {
    let lab = Lab::start(&crate::without_health_check());
    let n1 = lab.node("n1");
    let job = lab.start_job("--gpus=1");
    let mark = |what| lab.try_sh(&format!("cluster on n1 gpuvet mark {what} --job {job}"));
    assert!(mark("step 1").status.success());
    n1.stop_watcher();
    let flood = UnixDatagram::unbound().unwrap();
    flood.set_nonblocking(true).unwrap();
    flood.connect(n1.path("run/gpuvet.sock")).unwrap();
    while flood.send(b"noise").is_ok() {}
    let refused = mark("step 2");
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("had no room for 4s; mark less often"),
        "{refused:?}"
    );
    n1.sh("pkill -CONT gpuvet-watcher");
    assert!(mark("checkpoint").status.success());
    lab.finish(&job);
    lab.comment(&job).assert_has("checkpoint=mark");
}

/// It marks a checkpoint while no watcher runs, and later its last step and nothing else.
const TRAINING: &str = "
import os, time, gpuvet
def wait_for(name):
    print('waiting for', name, flush=True)
    while not os.path.exists(name):
        time.sleep(0.05)
wait_for('killed')
gpuvet.mark_checkpoint()
time.sleep(3)
wait_for('restarted')
for number in range(1, 2001):
    gpuvet.mark_step(number, 0.5 if number == 2000 else float('nan'))
";

/// As in a container: only the socket's directory is mounted, and the network is another.
const CONTAINED: &str = "
mkdir /tmp/kept
mount --bind /run/gpuvet.jobs /tmp/kept
mount -t tmpfs none /run
mkdir /run/gpuvet.jobs
mount --bind /tmp/kept /run/gpuvet.jobs
export PYTHONPATH=/opt/gpuvet/share/gpuvet/python
gpuvet mark step 0 && python3 train.py && python3 -m gpuvet
";

#[test]
fn python_marks_from_a_container_outlast_the_watcher_at_any_site() {
    let lab = Lab::start(&Spec {
        config: "paths.runtime = '/run/elsewhere'",
        ..crate::without_health_check()
    });
    let n1 = lab.node("n1");
    n1.load([90; 4]);
    lab.sh("chmod 600 /etc/gpuvet/gpuvet.toml");
    fs::write(lab.path("work/train.py"), TRAINING).unwrap();
    lab.script("contained", CONTAINED);
    let script = "gpuvet mark step 0 && unshare --map-root-user --mount --net contained";
    let job = lab.submit("--gpus=1", script);

    lab.wait_for_output(&job, "waiting for killed");
    n1.sh("flock /run/elsewhere/pass.lock pkill -KILL gpuvet-watcher
           flock /run/elsewhere/watcher.lock touch /lab/work/killed");
    lab.wait_for_output(&job, "waiting for restarted");
    let away_until: u64 = lab.sh("date +%s").parse().unwrap();
    n1.health_check();
    n1.sh("until socat -u /dev/null UNIX-CONNECT:/run/elsewhere.sock,type=2; do sleep 0.05; done");
    lab.sh("touch restarted");

    let comment = lab.comment(&job);
    assert_eq!(
        lab.sacct(&job, "state"),
        ["COMPLETED"],
        "{}",
        lab.output(&job)
    );
    comment.assert_has("checkpoint=mark");
    assert!(
        comment.get("steps").unwrap().ends_with(":2000:0.5"),
        "{comment:?}"
    );

    let start = lab.sh(&format!(
        "SLURM_TIME_FORMAT=%s sacct -XPn -j {job} -o start"
    ));
    let marked = start.parse::<u64>().unwrap() + comment.number("checkpoint_s") as u64;
    assert!(marked < away_until, "it keeps its own time: {comment:?}");
}
