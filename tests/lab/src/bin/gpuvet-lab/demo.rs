//! `make demo`. Everything after a `$` is run, and what follows it is its real output.

use std::process::Output;
use std::thread;
use std::time::Duration;

use gpuvet_lab::Lab;
use gpuvet_sim::{Fault, Silicon};

const HURRIED: &str = "goodput.stall_after = '5s'
    thermal.slowdown_for = '5s'
    probe.at_least_every = '1s'
    policy.actions = ['checkpoint_requeue']";
/// A job that marks its steps, and saves a checkpoint when it is signalled.
const TRAIN: &str = r#"
    step=$((${SLURM_RESTART_COUNT:-0} * 800))
    echo "training on $SLURM_NODELIST"
    trap "gpuvet mark checkpoint && echo saved" USR1
    for _ in 1 2; do
        sleep 3
        gpuvet mark step $((step += 400)) --loss 2.$((9000 - step * 3))
    done"#;

pub fn run(lab: &Lab) {
    run_two_wasteful_jobs(lab);
    lose_a_gpu_under_a_job(lab);
    reboot_and_return(lab);
    find_a_slow_gpu(lab);
    pause_for_an_upgrade(lab);

    println!(
        "\nWaits of minutes are now cut to seconds, \
         and the action \"checkpoint_requeue\" is switched on."
    );
    lab.configure(HURRIED);
    hang_a_job(lab);
    move_a_job_off_a_hot_gpu(lab);

    println!("\nThe hub, on the head node, has heard of all this.");
    show(lab, "gpuvet fleet");
    show(lab, "gpuvet gpu n3:3");
    println!("\nThe cluster is gone again. `make lab` gives you a shell in one.");
}

/// Runs a command, and prints it with its output.
fn show(lab: &Lab, command: &str) {
    print_run(command, &lab.try_sh(&format!("{command} 2>&1")));
}

pub fn print_run(command: &str, output: &Output) {
    println!("\n$ {command}");
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        println!("{}", line.trim_end());
    }
}

fn run_two_wasteful_jobs(lab: &Lab) {
    println!(
        "\nRunning `train` on two nodes, one of whose GPUs is throttled, \
         and `notebook`, which mostly idles."
    );
    let [n1, n2, n3] = ["n1", "n2", "n3"].map(|name| lab.node(name));
    n1.load([96; 4]);
    n2.load([96; 4]);
    n2.inject(Fault::Throttle, 1);
    n3.load([12, 0, 0, 0]);

    let train = lab.submit(
        "--job-name=train --nodelist=n[1-2] --gpus-per-node=4",
        "sleep 10",
    );
    let notebook = lab.submit("--job-name=notebook --nodelist=n3 --gpus=1", "sleep 10");
    lab.comment(&train);
    lab.comment(&notebook);
    n2.inject(Fault::Reset, 1);
}

fn lose_a_gpu_under_a_job(lab: &Lab) {
    println!("Running `finetune` on n3. Under it, GPU 3 falls off the bus.");
    let n3 = lab.node("n3");
    n3.load([90; 4]);
    let job = lab.start_job("--job-name=finetune --nodelist=n3 --gpus=4");
    // The job does some work first, which it then loses.
    thread::sleep(Duration::from_secs(5));
    n3.inject(Fault::OffBus, 3);
    n3.wait_for_drain("gpuvet: ");
    lab.finish(&job);
    lab.comment(&job);

    show(lab, "sinfo -R");
    show(lab, "sinfo -R -o '%N %E'");
    show(lab, "sacct -X -P -o jobname,systemcomment");
    show(lab, "gpuvet why n3");
}

fn reboot_and_return(lab: &Lab) {
    println!(
        "\nRebooting n3, which brings the GPU back. \
         It returns after a load test, here cut from 100 s to 3."
    );
    lab.configure("diag.standard = '3s'");
    let n3 = lab.node("n3");
    n3.reboot(|_| ());
    n3.wait_for_release();
    show(lab, "grep -E 'drained|test' /lab/log/n3.syslog");
}

fn find_a_slow_gpu(lab: &Lab) {
    println!("\nOne GPU of n3 now runs at half speed, which no passive check sees.");
    lab.configure("diag.quick = '3s'");
    let n3 = lab.node("n3");
    n3.change(|machine| machine.gpus[2].silicon = Silicon::HalfSpeed);
    show(lab, "cluster on n3 gpuvet diag");

    n3.change(|machine| machine.gpus[2].silicon = Silicon::Healthy);
    show(lab, "gpuvet drill isolation");
}

fn pause_for_an_upgrade(lab: &Lab) {
    println!("\nPausing gpuvet from the head node, to upgrade the driver.");
    show(
        lab,
        "gpuvet pause --nodes 'n[1-3]' --for 2h --note 'driver 570'",
    );

    println!("\nThe new driver logs Xid 119 on n1 and n2, and neither drains.");
    let upgraded = ["n1", "n2"].map(|name| lab.node(name));
    for node in &upgraded {
        node.inject(Fault::GspTimeout, 0);
        node.wait_for_log("would drain");
    }
    show(lab, "gpuvet why 'n[1-3]'");

    println!("\nRebooting those two into the old driver.");
    for node in &upgraded {
        node.reboot(|_| ());
        lab.sh(&format!("cluster registered {}", node.name));
        node.health_check();
        node.wait_for_admin_socket();
    }
    show(lab, "gpuvet unpause --nodes 'n[1-3]'");
    show(lab, "gpuvet why 'n[1-3]'");
    println!();
}

fn hang_a_job(lab: &Lab) {
    println!(
        "Running `hung` on n1 and n2, with a stand-in for NCCL. \
         After a few seconds all its GPUs wait in a collective: 100% busy at 104 W."
    );
    let gpus = ["n1", "n2"].map(|node| [0, 1, 2, 3].map(|gpu| (node, gpu)));
    let options = "--job-name=hung --nodelist=n[1-2] --gpus-per-node=4 --ntasks-per-node=4";
    let ranks = lab.start_ranks(options, "fake-rank $RANKS --behind 5", gpus.as_flattened());
    let job = &ranks.id;
    lab.hang(&ranks);
    lab.wait_for_output(job, "waits for rank");
    show(lab, &format!("cat slurm-{job}.out"));
    show(lab, &format!("gpuvet job {job}"));

    lab.finish_ranks(&ranks);
    lab.comment(job);
    show(
        lab,
        &format!("sacct -X -P -j {job} -o jobname,systemcomment"),
    );
}

fn move_a_job_off_a_hot_gpu(lab: &Lab) {
    println!(
        "\nRunning `pretrain`, which has 3 days left and saves on a signal. \
         One of its GPUs overheats."
    );
    for name in ["n1", "n2", "n3"] {
        lab.node(name).load([97; 4]);
    }
    let options = "--job-name=pretrain --gpus=4 --time=3-0 --open-mode=append \
        --gpuvet-signal=B:USR1 --gpuvet-restart-budget=0s";
    let job = lab.start_job_with(options, TRAIN);
    lab.node("n1").inject(Fault::Throttle, 2);
    lab.wait_for_start(&job);
    lab.finish(&job);
    lab.comments(&job, 2);

    show(lab, &format!("cat slurm-{job}.out"));
    show(lab, "gpuvet why n1");
    show(lab, &format!("gpuvet job {job}"));
}
