//! `make demo`. Everything after a `$` is run, and what follows it is its real output.

use gpuvet_lab::Lab;
use gpuvet_sim::Fault;

pub fn run(lab: &Lab) {
    let show = |command: &str| {
        let output = lab.try_sh(&format!("{command} 2>&1")).stdout;
        println!("\n$ {command}");
        String::from_utf8_lossy(&output).lines().for_each(|line| println!("{}", line.trim_end()));
    };
    let [n1, n2, n3] = ["n1", "n2", "n3"].map(|name| lab.node(name));

    println!("\nRunning `train` on two nodes, one of whose GPUs is throttled, and `notebook`, which mostly idles.");
    n1.load([96; 4]);
    n2.load([96; 4]);
    n2.inject(Fault::Throttle, 1);
    n3.load([12, 0, 0, 0]);
    let train = lab.submit("--job-name=train --nodelist=n[1-2] --gpus-per-node=4", "sleep 10");
    let notebook = lab.submit("--job-name=notebook --nodelist=n3 --gpus=1", "sleep 10");
    lab.comment(&train);
    lab.comment(&notebook);
    n2.inject(Fault::Reset, 1);

    println!("Running `finetune` on n3. Under it, GPU 3 falls off the bus.");
    n3.load([90; 4]);
    let finetune = lab.start_job("--job-name=finetune --nodelist=n3 --gpus=4");
    std::thread::sleep(std::time::Duration::from_secs(5));
    n3.inject(Fault::OffBus, 3);
    n3.wait_for_drain("gpuvet: ");
    lab.finish(&finetune);
    lab.comment(&finetune);

    show("sinfo -R");
    show("sinfo -R -o '%N %E'");
    show("sacct -X -P -o jobname,systemcomment");
    show("cluster on n3 gpuvet check");

    println!("\nRebooting n3, which brings the GPU back.");
    n3.reboot(|_| ());
    n3.wait_for_release();
    show("grep -E '(un)?drained' /lab/log/n3.syslog");
    println!("\nThe cluster is gone again. `make lab` gives you a shell in one.");
}
