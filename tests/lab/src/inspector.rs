//! The stand-in for a job that has NCCL Inspector loaded.

use crate::{Build, Lab, Node, wait_for};

impl Lab {
    /// Provides the program `inspected-rank`, for a cluster whose `tools.nccl_inspector` is
    /// `/lab/bin/inspected-rank` too.
    pub fn install_inspector(&self) {
        let program = Build::find().tool("inspected-rank");
        crate::sandbox::copy_programs(&program, &self.path("bin/inspected-rank"))
            .expect("the stand-in");
    }
}

impl Node<'_> {
    /// Waits until gpuvet has mounted the file systems that Inspector writes in.
    #[track_caller]
    pub fn wait_for_spool(&self) {
        self.sh("until mountpoint --quiet /run/gpuvet.timings/slot7; do sleep 0.05; done");
    }

    /// Waits for this many of `inspected-rank`, and has NVML show each on the GPU of its local id.
    #[track_caller]
    pub fn put_ranks_on_gpus(&self, count: usize) {
        let script = "for pid in $(pgrep --exact inspected-rank); do
                          echo $pid $(grep -z ^SLURM_LOCALID= /proc/$pid/environ | tr -cd 0-9)
                      done";
        let ranks = wait_for("the ranks to start", || {
            Some(self.sh(script)).filter(|ranks| ranks.lines().count() == count)
        });
        self.change(|machine| {
            for (pid, gpu) in ranks.lines().filter_map(|line| line.split_once(' ')) {
                let gpu: usize = gpu.parse().expect("a local id");
                machine.gpus[gpu].processes = vec![pid.parse().expect("a pid")];
            }
        });
    }
}
