//! `make test-nccl`: the lab's stand-in and gpuvet's client, against NCCL's real RAS.

#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use gpuvet_lab::{Build, wait_for, wait_until};
use gpuvet_model::jobs::ras_address;
use gpuvet_model::live::nccl::{Cause, Diagnosis, NoAnswer};
use gpuvet_model::types::id::JobId;
use gpuvet_node::nccl;
use serde_json::Value;
use tempfile::TempDir;

const SIZE: usize = 4;

/// The processes of one job, which end with it.
struct Ranks {
    address: String,
    children: Vec<Child>,
    directory: TempDir,
}

fn real() -> Command {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nccl/rank.py"));
    command.env("NCCL_SOCKET_IFNAME", "lo");
    command
}

fn stand_in() -> Command {
    Command::new(Build::find().tool("fake-rank"))
}

impl Ranks {
    /// They listen where the plugin would have a job listen.
    fn start(program: fn() -> Command, arguments: &[&str]) -> Self {
        let mut ranks = Self {
            address: ras_address::of(JobId(fastrand::u32(..))).to_string(),
            children: Vec::new(),
            directory: TempDir::new().unwrap(),
        };
        for rank in 0..SIZE {
            let mut command = program();
            command.arg(ranks.directory.path()).args(arguments);
            command.env(ras_address::VARIABLE, &ranks.address);
            command.envs(["SLURM_PROCID", "SLURM_LOCALID"].map(|name| (name, rank.to_string())));
            command.env("SLURM_NTASKS", SIZE.to_string());
            command.env("SLURMD_NODENAME", "127.0.0.1");
            ranks.children.push(command.spawn().unwrap());
        }
        for rank in 0..SIZE {
            let entry = ranks.directory.path().join(format!("rank.{rank}"));
            wait_until("a rank to listen", || entry.exists());
        }
        if let ["--stopped", rank] = arguments {
            let status = format!(
                "/proc/{}/status",
                ranks.pids()[rank.parse::<usize>().unwrap()]
            );
            wait_until("the rank to stop", || {
                fs::read_to_string(&status).unwrap().contains("(stopped)")
            });
        }
        ranks
    }

    fn pids(&self) -> Vec<u32> {
        self.children.iter().map(Child::id).collect()
    }

    /// Runs the installed `gpuvet-ras`, for a job that has these processes.
    fn diagnose(&self, pids: &[u32]) -> Result<Diagnosis, NoAnswer> {
        let request = nccl::Request {
            procfs: Path::new("/proc").into(),
            pids: pids.into(),
            user: 0,
            group: 0,
        };
        let libexec = Build::find().prefix.join("libexec/gpuvet");
        nccl::ask(&libexec, &self.directory.path().join("lock"), &request)
    }

    /// The replies to a query and a wrong command, and the report less what differs in each run.
    fn transcript(&self) -> (String, Value) {
        let text = wait_for("a rank that answers", || {
            let mut server = TcpStream::connect(&self.address).unwrap();
            server.set_read_timeout(Some(Duration::from_secs(2))).ok();
            server.write_all(b"CLIENT PROTOCOL 2\n").unwrap();
            server.peek(&mut [0]).ok()?;
            server.set_read_timeout(Some(Duration::from_mins(1))).ok();
            let commands = b"NONSENSE\nSET FORMAT json\nTIMEOUT 5\nSTATUS\n";
            server.write_all(commands).unwrap();
            let mut text = String::new();
            server.read_to_string(&mut text).unwrap();
            Some(text)
        });
        let (replies, report) = text.split_at(text.find('{').unwrap());
        let mut report = report.to_owned();
        for (rank, pid) in self.pids().iter().enumerate() {
            report = report.replace(&format!("\"pid\": {pid},"), &format!("\"pid\": {rank},"));
        }
        let mut report: Value = serde_json::from_str(&report).unwrap();
        for path in [
            "/timestamp",
            "/ras/collection_time_sec",
            "/ras/timeouts_count",
        ] {
            report.pointer_mut(path).unwrap().take();
        }
        (replies.into(), report)
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for child in &mut self.children {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

/// What gpuvet makes of the real library, once the stand-in has been seen to say the same.
fn diagnose_real(arguments: &[&str]) -> (Diagnosis, Vec<u32>) {
    let [real, stand_in] = [real, stand_in].map(|program| Ranks::start(program, arguments));
    assert_eq!(stand_in.transcript(), real.transcript());

    let pids = real.pids();
    assert_eq!(real.diagnose(&pids[1..]), Err(NoAnswer::SharedListener));
    (real.diagnose(&pids).unwrap(), pids)
}

#[test]
fn no_rank_is_behind() {
    assert_eq!(diagnose_real(&[]).0, Diagnosis::NoneBehind);
}

#[test]
fn a_rank_is_behind() {
    let (Diagnosis::Blamed(culprit), pids) = diagnose_real(&["--behind", "2"]) else {
        panic!("no rank is named");
    };
    assert_eq!((culprit.rank, culprit.pid), (2, Some(pids[2])));
    assert!(matches!(
        culprit.cause,
        Cause::Behind { launched: 6649, .. }
    ));
}

#[test]
fn a_rank_is_stopped() {
    let (Diagnosis::Blamed(culprit), pids) = diagnose_real(&["--stopped", "1"]) else {
        panic!("no rank is named");
    };
    assert_eq!((culprit.rank, culprit.pid), (1, Some(pids[1])));
    assert_eq!(culprit.cause, Cause::Unresponsive);
}
