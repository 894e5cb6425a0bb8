//! Finds the sockets at which a job's own processes have RAS listening.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use gpuvet_model::jobs::ras_address::VARIABLE;
use gpuvet_model::live::nccl::NoAnswer;
use gpuvet_model::live::nccl::listener::{self, Listener, Target, USUAL_PORT};

use crate::process::{ProcessHandle, Status};

/// Where a job can be asked.
pub struct Found {
    /// The file of the network namespace that they are in, unless that is ours.
    pub other_namespace: Option<PathBuf>,
    /// At least one. Ranks have several only if each was given its own port.
    pub targets: Vec<Target>,
}

/// One of the job's processes.
struct Holder {
    pid: u32,
    /// The inodes of its sockets.
    sockets: BTreeSet<u64>,
    is_stopped: bool,
}

/// Looks through the sockets of `pids`, which are all of one job's processes.
pub fn find(procfs: &Path, pids: &[u32]) -> Result<Found, NoAnswer> {
    let mut by_namespace: BTreeMap<PathBuf, Vec<Holder>> = BTreeMap::new();
    for &pid in pids {
        // It may have ended.
        if let Ok(namespace) = fs::read_link(procfs.join(format!("{pid}/ns/net"))) {
            let holders = by_namespace.entry(namespace).or_default();
            holders.push(Holder::read(procfs, pid));
        }
    }
    let mut namespaces = Vec::from_iter(by_namespace);
    namespaces.sort_by_key(|(_, holders)| holders.iter().any(|holder| holder.is_stopped));

    let ours = fs::read_link(procfs.join("self/ns/net")).ok();
    let mut why_not = NoAnswer::NoListener;
    for (namespace, holders) in namespaces {
        match targets(procfs, &holders) {
            Ok((pid, targets)) => {
                let file = procfs.join(format!("{pid}/ns/net"));
                return Ok(Found {
                    other_namespace: (Some(namespace) != ours).then_some(file),
                    targets,
                });
            }
            Err(NoAnswer::NoListener) => {}
            Err(why) => why_not = why,
        }
    }
    Err(why_not)
}

/// The targets among processes that share a network namespace, and a process that has one.
fn targets(procfs: &Path, holders: &[Holder]) -> Result<(u32, Vec<Target>), NoAnswer> {
    let mut tables = holders.iter().map(|it| listeners(procfs, it.pid));
    let all = tables.find(|all| !all.is_empty()).unwrap_or_default();
    let own = holders.iter().flat_map(|holder| &holder.sockets);
    let own: BTreeSet<u64> = own.copied().collect();

    let mut found = held_on(&all, holders, |_| USUAL_PORT);
    // Reading a process's variables can block, so that is left for when it is needed.
    if found.is_empty() {
        found = held_on(&all, holders, |holder| holder.chosen_port(procfs));
    }
    let &(pid, _) = found.first().ok_or(NoAnswer::NoListener)?;

    let mut targets = Vec::new();
    for (_, socket) in found {
        let target = socket.target(&all, &own)?;
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    Ok((pid, targets))
}

/// The listeners that each process has on its `port`.
fn held_on(
    all: &[Listener],
    holders: &[Holder],
    port: impl Fn(&Holder) -> u16,
) -> Vec<(u32, Listener)> {
    let mut found = Vec::new();
    for holder in holders {
        let held = all.iter().filter(|it| holder.sockets.contains(&it.inode));
        let on_port = held.filter(|it| it.address.port() == port(holder));
        found.extend(on_port.map(|&socket| (holder.pid, socket)));
    }
    found
}

/// Those of a process's network namespace. The kernel lists them before all connections.
fn listeners(procfs: &Path, pid: u32) -> Vec<Listener> {
    let mut all = Vec::new();
    for table in ["tcp", "tcp6"] {
        // A kernel may lack IPv6.
        if let Ok(file) = File::open(procfs.join(format!("{pid}/net/{table}"))) {
            let rows = BufReader::new(file).lines().map_while(Result::ok).skip(1);
            all.extend(rows.map_while(|row| Listener::parse(&row)));
        }
    }
    all
}

impl Holder {
    fn read(procfs: &Path, pid: u32) -> Self {
        let descriptors = fs::read_dir(procfs.join(format!("{pid}/fd")));
        let inode = |descriptor: fs::DirEntry| {
            let link = fs::read_link(descriptor.path()).ok()?;
            let number = link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?;
            number.parse().ok()
        };
        let descriptors = descriptors.into_iter().flatten().flatten();
        Self {
            pid,
            sockets: descriptors.filter_map(inode).collect(),
            is_stopped: Status::read(procfs, pid).is_some_and(|status| status.is_stopped),
        }
    }

    fn chosen_port(&self, procfs: &Path) -> u16 {
        let handle = ProcessHandle::open(procfs, self.pid);
        listener::port(handle.and_then(|it| it.variable(VARIABLE)).as_deref())
    }
}
