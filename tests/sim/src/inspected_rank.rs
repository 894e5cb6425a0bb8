//! Stands in for one rank of a job, with NCCL Inspector loaded.
//!
//! It obeys the variables that NCCL and Inspector do, and writes its file as Inspector 2.30 does.
//! The ranks agree on each step by the clock, and begin as if they had run for a minute already.

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};

const STEP_US: u64 = 100_000;
const STEPS_BEFORE: u64 = 700;
/// Each step's collectives: their names, sizes and microseconds. Only the first follows work.
const COLLECTIVES: [(&str, u64, u64); 2] = [
    ("AllReduce", 256 << 20, 10_000),
    ("AllGather", 4 << 20, 700),
];
const LATE_BY_US: u64 = 24_000;

/// Runs collectives, as one task of a step.
#[derive(Parser)]
struct Arguments {
    /// The rank for which the others wait in each step
    #[arg(long)]
    late: Option<u64>,
    /// Go on until this file exists
    #[arg(long)]
    until: Option<PathBuf>,
    #[arg(long, env = "SLURM_PROCID")]
    rank: u64,
    #[arg(long, env = "SLURM_STEP_NUM_TASKS")]
    ranks: u64,
    #[arg(long, env = "SLURM_STEP_NUM_NODES")]
    nodes: u64,
    #[arg(long, env = "SLURM_STEP_ID")]
    communicator: u64,
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok()
}

/// The directory and the pause between two dumps, if Inspector would write JSON while the job runs.
fn settings() -> Option<(PathBuf, Duration)> {
    let is_loaded = Path::new(&env::var_os("NCCL_PROFILER_PLUGIN")?).is_file();
    let is_on = number("NCCL_INSPECTOR_ENABLE")? != 0
        && number("NCCL_INSPECTOR_DUMP_THREAD_ENABLE") != Some(0)
        && number("NCCL_INSPECTOR_PROM_DUMP").is_none_or(|on| on == 0);
    let pause = number("NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS")?;
    let directory = env::var_os("NCCL_INSPECTOR_DUMP_DIR")?;
    (is_loaded && is_on).then(|| (directory.into(), Duration::from_micros(pause)))
}

fn present_step() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64 / STEP_US)
}

fn records(job: &Arguments, host: &str, step: u64) -> Vec<Value> {
    let mut waited = match job.late {
        Some(late) if late != job.rank => LATE_BY_US,
        _ => 0,
    };
    let mut records = Vec::new();
    for (collective, size, microseconds) in COLLECTIVES {
        records.push(json!({
            "header": {
                "id": format!("{:#x}", 0x7f8c_496a + job.communicator),
                "comm_name": "unknown",
                "rank": job.rank,
                "n_ranks": job.ranks,
                "nnodes": job.nodes,
            },
            "metadata": {
                "inspector_output_format_version": "v4.0",
                "dump_timestamp_us": step * STEP_US,
                "hostname": host,
                "pid": process::id(),
            },
            "coll_perf": {
                "coll": collective,
                "coll_sn": step,
                "coll_msg_size_bytes": size,
                "coll_exec_time_us": microseconds + std::mem::take(&mut waited),
                "coll_timing_source": "kernel_gpu",
            },
        }));
    }
    records
}

fn main() -> Result<()> {
    let job = Arguments::parse();
    let Some((directory, pause)) = settings() else {
        println!("rank {} runs with no Inspector", job.rank);
        return Ok(());
    };
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    let host = host.trim();
    let path = directory.join(format!("{host}-pid{}.log", process::id()));
    let mut file = BufWriter::new(File::create(&path)?);
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;

    let mut written = present_step()? - STEPS_BEFORE;
    loop {
        let present = present_step()?;
        for record in (written..present).flat_map(|step| records(&job, host, step)) {
            // Inspector takes no notice of a write that fails.
            let _ = writeln!(file, "{record}");
        }
        let _ = file.flush();
        written = present;
        if job.until.as_ref().is_none_or(|file| file.exists()) {
            return Ok(());
        }
        thread::sleep(pause);
    }
}
