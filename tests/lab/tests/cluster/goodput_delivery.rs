//! The comment arrives whatever fails on its way.

use gpuvet_lab::{FILL_STATE_DISK, Lab, Spec, wait_for, wait_until};

use crate::nodes;

fn a_job_loses(dead: &'static str) -> (Lab, String) {
    let lab = Lab::start(&Spec {
        config: "goodput.merge_wait = '10s'",
        extra_slurm_conf: "MessageTimeout=5",
        ..nodes(3)
    });
    for name in ["n1", "n2", "n3"] {
        lab.node(name).load([50; 4]);
    }
    let job = lab.start_job("--nodes=3 --gpus-per-node=2 --no-requeue");
    // Long enough for Slurm, which counts whole seconds, to see that the job ran.
    wait_for("the job to age", || {
        (lab.sacct(&job, "elapsedraw").first()?.parse::<u32>().ok()? >= 3).then_some(())
    });
    lab.node(dead).halt();
    lab.node(dead).update("state=down reason=dead");
    let comment = lab.comment(&job);
    comment.assert_has("goodput=50.0% nodes=2/3 fault=node_fail");
    assert!(comment.number("seen") < 85.0, "{comment:?}");
    (lab, job)
}

#[test]
fn when_the_first_node_dies_the_next_one_merges_and_its_late_record_mends_that() {
    let (lab, job) = a_job_loses("n1");
    lab.node("n2").wait_for_log(&format!("job {job}: goodput="));

    lab.node("n2").reboot(|_| ());
    lab.node("n1").boot();
    wait_until("the first node's record", || {
        lab.comment(&job).get("nodes") == Some("3/3")
    });
    lab.comment(&job).assert_has("goodput=50.0%");
}

#[test]
fn a_node_that_comes_back_completes_the_comment() {
    let (lab, job) = a_job_loses("n3");
    lab.node("n3").boot();
    wait_until("the third node's record", || {
        lab.comment(&job).get("nodes") == Some("3/3")
    });
    assert_eq!(lab.comment(&job).0.matches("goodput=").count(), 1);
}

#[test]
fn with_slurmdbd_down_the_job_ends_and_the_comment_comes_later() {
    let lab = Lab::start(&nodes(2));
    let [n1, n2] = ["n1", "n2"].map(|name| lab.node(name));
    n1.load([40; 4]);
    n2.load([40; 4]);
    lab.sh("cluster stop slurmdbd");
    let job = lab.submit("--nodes=2 --gpus-per-node=1", "sleep 2");
    n1.wait_for_log("its goodput is kept for later: cannot reach slurmdbd");
    lab.wait_for_epilogs();

    // The records are on disk, so even the merger's reboot loses nothing.
    n1.reboot(|_| ());
    lab.sh("cluster start slurmdbd");
    lab.comment(&job).assert_has("goodput=40.0% nodes=2/2");
}

#[test]
fn jobs_that_run_begin_or_end_on_a_full_disk_get_their_comments_before_there_is_room() {
    let lab = Lab::start(&Spec::default());
    let n1 = lab.node("n1");
    n1.load([35; 4]);
    n1.sh("mount -t tmpfs -o size=1m disk /var/lib/gpuvet; pkill -KILL gpuvet-watcher || true");
    let began_before = lab.start_job("--gpus=1");
    n1.sh(FILL_STATE_DISK);
    n1.wait_for_log("checks go on, but a reboot would lose what they find");

    let ends_after = lab.start_job("--gpus=1");
    let within = lab.submit("--gpus=1", "sleep 3");
    lab.comment(&within).assert_has("goodput=35.0% nodes=1/1");
    lab.finish(&began_before);
    lab.comment(&began_before)
        .assert_has("goodput=35.0% nodes=1/1");

    n1.sh("rm /var/lib/gpuvet/filler");
    wait_until("the records to be on disk", || {
        !n1.path("run/gpuvet/standby/in-use").exists()
    });
    lab.finish(&ends_after);
    lab.comment(&ends_after)
        .assert_has("goodput=35.0% nodes=1/1");
}

#[test]
fn a_job_whose_epilog_never_reached_gpuvet_is_closed() {
    let lab = Lab::start(&Spec {
        config: "probe.at_least_every = '500ms'",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    n1.load([35; 4]);
    lab.sh("rm /opt/gpuvet/sbin/gpuvet-epilog");
    let long = lab.start_job("--gpus=1");
    let short = lab.submit("--gpus=1", "sleep 3");
    lab.comment(&short).assert_has("goodput=35.0% nodes=1/1");
    assert!(!n1.syslog().contains(&format!("job {long} has ended")));
    lab.finish(&long);
    lab.comment(&long);
    wait_until("the sampler to stop", || {
        n1.processes("gpuvet-sampler") == 0
    });
}

#[test]
fn a_job_whose_only_record_went_with_the_state_says_so() {
    let lab = Lab::start(&Spec {
        config: "goodput.merge_wait = '500ms'\ngoodput.sweep_every = '1s'",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    let job = lab.start_job("--gpus=2 --no-requeue");
    n1.halt();
    lab.sh("rm -r /lab/nodes/n1/state/*");
    n1.update("state=down reason=dead");
    n1.boot();
    lab.comment(&job)
        .assert_has("goodput=unknown seen=0% nodes=0/1");
}
