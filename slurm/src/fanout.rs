//! Sends one message to many nodes, each on a connection of its own.
//!
//! Slurm would pass it down a tree, where a dead node holds up all below it for ten seconds, and the
//! call cannot be given a deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_model::health::selection::NO_SLURMD;
use gpuvet_model::types::hostlist;
use gpuvet_scheduler::{Error, Result};
use rustix::process::{Resource, getrlimit, setrlimit};

/// How many calls run at once, besides those that are stuck.
const AT_ONCE: usize = 64;
/// Calls are stuck if none of them has ended for this long.
const STUCK_AFTER: Duration = Duration::from_millis(200);
/// The least time that the last calls get, where a large cluster has used up the timeout.
const GRACE: Duration = Duration::from_secs(1);

/// How much longer than its timeout [`to_each`] may take for so many nodes.
pub(crate) fn longest_overrun(nodes: usize) -> Duration {
    GRACE + Duration::from_millis(20) * nodes as u32
}

/// Calls `deliver` for each of the comma-separated `nodes`. Returns each cause of failure with the
/// list of its nodes. Every node gets its turn. Calls that are stuck at the timeout are left running.
pub fn to_each(
    nodes: &str,
    deliver: impl Fn(&str) -> Result<()> + Send + Sync + 'static,
    timeout: Duration,
) -> Vec<(String, String)> {
    let mut deadline = Instant::now() + timeout;
    allow_many_connections();
    let deliver = Arc::new(deliver);
    let (report, reports) = mpsc::channel();

    let mut waiting = nodes.split(',').filter(|node| !node.is_empty());
    let mut unfinished: BTreeSet<&str> = waiting.clone().collect();
    let mut failures: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut running = 0;
    while !unfinished.is_empty() && Instant::now() < deadline {
        for node in waiting.by_ref().take(AT_ONCE - running) {
            running += 1;
            deadline = deadline.max(Instant::now() + GRACE);
            let (deliver, from_thread, name) = (deliver.clone(), report.clone(), node.to_owned());
            let call = move || from_thread.send((name.clone(), deliver(&name)));
            if let Err(error) = thread::Builder::new().spawn(call) {
                let why = Error::NotSent(format!("cannot start a thread: {error}"));
                // The receiver is in this function, so it is there.
                let _ = report.send((node.into(), Err(why)));
            }
        }

        let time_left = deadline.saturating_duration_since(Instant::now());
        let Ok((node, outcome)) = reports.recv_timeout(time_left.min(STUCK_AFTER)) else {
            running = 0;
            continue;
        };
        running = running.saturating_sub(1);
        unfinished.remove(node.as_str());
        if let Err(why) = outcome {
            failures.entry(why.to_string()).or_default().push(node);
        }
    }

    for node in unfinished {
        let why = NO_SLURMD.into();
        failures.entry(why).or_default().push(node.into());
    }
    let as_list = |(why, nodes)| (why, hostlist::compress(nodes));
    failures.into_iter().map(as_list).collect()
}

/// Each dead node holds a connection, and a shell's usual limit is 1,024.
fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Without it, the nodes past the limit fail with that error.
    let _ = setrlimit(Resource::Nofile, limit);
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn names(list: &str) -> String {
        hostlist::expand(list).unwrap().join(",")
    }

    #[test]
    fn more_stuck_nodes_than_run_at_once_hold_up_no_other() {
        // The first hundred calls end only once the last node has been reached.
        let barrier = Barrier::new(101);
        let deliver = move |node: &str| {
            if node.starts_with("stuck") || node == "last" {
                barrier.wait();
            }
            match node.starts_with("bad") {
                true => Err(Error::NotSent("no".into())),
                false => Ok(()),
            }
        };
        let nodes = names("stuck[1-100],n[1-200],bad[1-3],last");
        let failures = to_each(&nodes, deliver, Duration::from_mins(1));
        assert_eq!(failures, [("no".into(), "bad[1-3]".into())]);
    }

    #[test]
    fn a_node_that_never_answers_is_named() {
        let deliver = |_: &str| loop {
            thread::park();
        };
        let failures = to_each(&names("n[1-2]"), deliver, STUCK_AFTER);
        assert_eq!(failures, [(NO_SLURMD.into(), "n[1-2]".into())]);
    }
}
