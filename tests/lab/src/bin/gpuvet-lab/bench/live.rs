//! How long `gpuvet job` takes on a running job, from a login node.

use std::time::Duration;

use anyhow::{Result, ensure};
use gpuvet_lab::{Lab, Spec};

use super::{median_time, verdict};

const TARGET: Duration = Duration::from_secs(3);
const RUNS: usize = 5;

pub fn against_srun() -> Result<()> {
    let lab = Lab::start(&Spec {
        nodes: 3,
        health_check_seconds: 60,
        ..Spec::default()
    });
    for node in ["n1", "n2", "n3"] {
        lab.node(node).load([95; 4]);
    }
    let job = lab.start_job("--nodes=3 --gpus-per-node=4");
    let as_owner = |words: String| {
        let mut command = lab.command("setpriv");
        command.args(["--reuid=alice", "--regid=alice", "--clear-groups"]);
        median_time(RUNS, command.args(words.split(' ')))
    };
    let view = |expected: &str| {
        let took = as_owner(format!("gpuvet job {job}"))?;
        let text = lab.as_user(&format!("gpuvet job {job}"));
        ensure!(text.starts_with(expected), "{text}");
        Ok(took)
    };

    let bare = as_owner(format!("srun --jobid={job} --overlap -N1 -n1 true"))?;
    let healthy = view("All is well")?;
    lab.node("n1").halt();
    let with_dead_node = view("The suspect is n1")?;
    println!(
        "A live view of 3 nodes: {healthy:.2?}; a bare overlapping srun {bare:.2?}; {:.1} times \
         that; with the first node dead {with_dead_node:.2?} (target {TARGET:?}: {})",
        healthy.div_duration_f64(bare),
        verdict(healthy.max(with_dead_node) < TARGET)
    );
    Ok(())
}
