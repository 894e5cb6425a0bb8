//! Jobs whose tasks answer as NCCL's ranks do.

use std::fs;

use gpuvet_sim::Fault;
use serde_json::Value;

use super::Lab;
use crate::{wait_for, wait_until};

/// A running job with a `fake-rank` on each of its GPUs.
pub struct RankedJob {
    /// Its id.
    pub id: String,
    /// By their numbers.
    pub ranks: Vec<PlacedRank>,
}

/// Where one rank runs.
pub struct PlacedRank {
    /// Its node.
    pub node: &'static str,
    /// Its GPU there.
    pub gpu: usize,
    /// Its process there.
    pub pid: u32,
}

impl Lab {
    /// Starts a job with one task for each of `gpus`, which are those that `options` must get it,
    /// and waits until they have done some work. `task` is a command that ends in `fake-rank`'s
    /// options, in which `$RANKS` is its directory.
    #[track_caller]
    pub fn start_ranks(
        &self,
        options: &str,
        task: &str,
        gpus: &[(&'static str, usize)],
    ) -> RankedJob {
        let options = format!("{options} --ntasks={} --overcommit", gpus.len());
        let first = format!("export RANKS=ranks.$SLURM_JOB_ID; srun {task} 2>$RANKS.errors &");
        let id = self.start_job_with(&options, &first);

        let mut ranks = Vec::new();
        for (rank, &(node, gpu)) in gpus.iter().enumerate() {
            let entry = self.path(&format!("work/ranks.{id}/rank.{rank}"));
            let entry = wait_for("a rank to listen", || fs::read(&entry).ok());
            let entry: Value = serde_json::from_slice(&entry).expect("JSON");
            let pid = entry["pid"].as_u64().expect("a pid") as u32;
            self.node(node).change(|machine| {
                machine.gpus[gpu].load(95);
                machine.gpus[gpu].processes = vec![pid];
            });
            ranks.push(PlacedRank { node, gpu, pid });
        }

        wait_until("the job to have worked", || {
            let view = self.live_view(&id, "");
            let mut gpus = view["gpus"].as_array().into_iter().flatten();
            view["gpus"][0].is_object() && gpus.all(|gpu| gpu["busy"].as_f64() > Some(0.0))
        });
        RankedJob { id, ranks }
    }

    /// The key `live` of `gpuvet job` with these flags, as the job's owner gets it.
    #[track_caller]
    pub fn live_view(&self, job: &str, flags: &str) -> Value {
        let json = self.as_user(&format!("gpuvet job {job} --json {flags} || true"));
        serde_json::from_str::<Value>(&json).unwrap_or_default()["live"].take()
    }

    /// Has all of the job's GPUs wait in a collective.
    pub fn hang(&self, job: &RankedJob) {
        for rank in &job.ranks {
            self.node(rank.node).inject(Fault::Hang, rank.gpu);
        }
    }

    /// Ends the job, and takes its processes off its GPUs.
    pub fn finish_ranks(&self, job: &RankedJob) {
        for rank in &job.ranks {
            let node = self.node(rank.node);
            node.change(|machine| machine.gpus[rank.gpu].processes.clear());
        }
        self.finish(&job.id);
    }

    /// How often its ranks have been sent this command.
    pub fn times_sent(&self, job: &RankedJob, command: &str) -> usize {
        let log = self.path(&format!("work/ranks.{}/commands", job.id));
        let commands = fs::read_to_string(log).unwrap_or_default();
        commands.lines().filter(|line| *line == command).count()
    }
}
