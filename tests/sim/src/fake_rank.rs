//! One rank of a job, as far as NCCL's RAS shows it. `make test-nccl` holds it against the real
//! library.
//!
//! The ranks meet in a directory. Each writes `rank.N` there once it listens, and adds each command
//! that it gets to `commands`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::{env, process, thread};

use anyhow::{Context, Result};
use clap::Parser;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};

const ALL_REDUCES: u64 = 6650;

/// A task of `srun` that answers as NCCL would in a hung job.
#[derive(Parser)]
struct Rank {
    /// Where the ranks meet
    directory: PathBuf,
    /// The rank that has not launched the last AllReduce
    #[arg(long)]
    behind: Option<u32>,
    /// The rank that stops itself with a signal
    #[arg(long)]
    stopped: Option<u32>,
    /// Be a release that has no JSON
    #[arg(long)]
    old: bool,
    #[arg(long, env = "SLURM_PROCID")]
    rank: u32,
    #[arg(long, env = "SLURM_NTASKS")]
    size: u32,
    #[arg(long, env = "SLURM_LOCALID")]
    device: u32,
    #[arg(long, env = "SLURMD_NODENAME")]
    node: String,
}

fn main() -> Result<()> {
    let rank: &Rank = Box::leak(Box::new(Rank::parse()));
    let address = env::var("NCCL_RAS_ADDR").unwrap_or("localhost:28028".into());
    let listener = listen(resolve(&address)?)?;
    rank.register()?;
    if rank.stopped == Some(rank.rank) {
        kill_process(getpid(), Signal::STOP)?;
    }
    loop {
        let (client, _) = listener.accept()?;
        thread::spawn(move || rank.serve(&client));
    }
}

fn resolve(address: &str) -> Result<SocketAddr> {
    address.to_socket_addrs()?.next().context("no address")
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let family = match address.ip() {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = net::socket(family, SocketType::STREAM, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, 128)?;
    Ok(socket.into())
}

impl Rank {
    fn register(&self) -> Result<()> {
        let entry = json!({
            "rank": self.rank,
            "host": resolve(&format!("{}:0", self.node))?.ip(),
            "pid": process::id(),
            "cuda_dev": self.device,
            "nvml_dev": self.device,
        });
        fs::create_dir_all(&self.directory)?;
        let draft = self.directory.join(format!("draft.{}", self.rank));
        fs::write(&draft, entry.to_string())?;
        Ok(fs::rename(draft, self.entry(self.rank))?)
    }

    fn entry(&self, rank: u32) -> PathBuf {
        self.directory.join(format!("rank.{rank}"))
    }

    fn serve(&self, mut client: &TcpStream) -> Result<()> {
        let log = self.directory.join("commands");
        let mut log = File::options().create(true).append(true).open(log)?;
        for command in BufReader::new(client).lines() {
            let command = command?;
            log.write_all(format!("{command}\n").as_bytes())?;
            let reply = match command.as_str() {
                "CLIENT PROTOCOL 2" => "SERVER PROTOCOL 2".into(),
                "TIMEOUT 5" => "OK".into(),
                "SET FORMAT json" if !self.old => "OK".into(),
                "STATUS" => return Ok(writeln!(client, "{:#}", self.report()?)?),
                _ => format!("ERROR: Unknown command {command}"),
            };
            writeln!(client, "{reply}")?;
        }
        Ok(())
    }

    fn report(&self) -> Result<Value> {
        let (mut ranks, mut missing) = (Vec::new(), Vec::new());
        for rank in 0..self.size {
            let mut entry: Value = serde_json::from_slice(&fs::read(self.entry(rank))?)?;
            if self.stopped == Some(rank) {
                entry["status"] = json!({"unresponsive": true, "considered_dead": false});
                missing.push(entry);
                continue;
            }
            entry["status"] = json!({
                "init_state": 0, "async_error": 0,
                "finalize_called": false, "destroy_flag": false, "abort_flag": false,
            });
            entry["collective_counts"] = json!({
                "Broadcast": 0, "Reduce": 0, "AllGather": 0, "ReduceScatter": 0,
                "AllReduce": ALL_REDUCES - u64::from(self.behind == Some(rank)),
            });
            ranks.push(entry);
        }
        Ok(json!({
            "nccl_version": "2.32.7",
            "cuda_runtime_version": 12090,
            "cuda_driver_version": 0,
            "timestamp": "2026-01-01 00:00:00",
            "communicators_count": 1,
            "communicators": [{
                "hash": "0x1000",
                "secondary_hash": "0x1001:0x1002",
                "size": self.size,
                "ranks_count": ranks.len(),
                "missing_ranks_count": missing.len(),
                "ranks": ranks,
                "missing_ranks": missing,
            }],
            "ras": {"collection_time_sec": 0.0, "timeouts_count": 0},
        }))
    }
}
