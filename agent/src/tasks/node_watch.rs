//! Follows the agent's own Node, so that an admin's uncordon, pause or silence counts at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuvet_kube::NodeHandle;
use gpuvet_kube::nodes;
use gpuvet_kube::objects::node::{Node, REASON};
use gpuvet_os::backoff::jittered;
use gpuvet_os::task::{Next, Task, Wakeup};
use tracing::warn;

use crate::outage::Outage;

const PERIOD: Duration = Duration::from_mins(5);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// For a proxy that ends each watch at once.
const PACE: Duration = Duration::from_secs(5);

/// The task that watches the Node, or polls it while it cannot.
pub struct NodeWatch {
    node: NodeHandle,
    health_check: Wakeup,
    /// The tasks that write the condition and the report.
    writers: [Wakeup; 2],
    last: Option<Seen>,
    outage: Outage,
}

/// What a pass has to hear of. A kubelet's heartbeat changes none of it.
#[derive(Debug, Clone, Default, PartialEq)]
struct Seen {
    uid: String,
    is_cordoned: bool,
    has_reason: bool,
    /// The pause and the silences are in one of these.
    extra_and_comment: (String, String),
}

impl Seen {
    fn of(node: &Node) -> Self {
        let state = nodes::state(node);
        Self {
            uid: node.metadata.uid.clone(),
            is_cordoned: state.drained,
            has_reason: node.metadata.annotation(REASON).is_some(),
            extra_and_comment: (state.extra, state.comment),
        }
    }

    fn calls_for_pass(&self, before: &Self) -> bool {
        // A poll can miss the cordon, and see only the reason that it has left.
        let was_out = before.is_cordoned || (self.has_reason && !before.has_reason);
        (was_out && !self.is_cordoned)
            || self.uid != before.uid
            || self.extra_and_comment != before.extra_and_comment
    }
}

impl NodeWatch {
    /// A watch that wakes these tasks.
    pub fn new(node: NodeHandle, health_check: Wakeup, writers: [Wakeup; 2]) -> Self {
        Self {
            last: node.last_seen().as_deref().map(Seen::of),
            node,
            health_check,
            writers,
            outage: Outage::default(),
        }
    }

    fn handle(&mut self, node: Option<&Node>) {
        let before = std::mem::replace(&mut self.last, node.map(Seen::of));
        let Some(seen) = &self.last else {
            return warn!("the Node has been deleted; the checks go on");
        };
        if before.is_none_or(|before| seen.calls_for_pass(&before)) {
            self.health_check.wake();
        } else {
            self.writers.iter().for_each(Wakeup::wake);
        }
    }

    fn poll(&mut self) {
        match self.node.read(Instant::now() + READ_TIMEOUT) {
            Ok(node) => self.handle(Some(&node)),
            // So the first sight of it runs a pass, for what could not be done meanwhile.
            Err(_) => self.last = None,
        }
    }
}

impl Task for NodeWatch {
    fn step(&mut self) -> Result<Next> {
        let mut has_begun = false;
        let watched = self.node.clone().watch(jittered(PERIOD), |node| {
            has_begun = true;
            self.outage.end("watching the Node again");
            self.handle(node);
        });
        // A load balancer may cut an idle watch. If it is more than that, the next one fails.
        let Some(error) = watched.err().filter(|_| !has_begun) else {
            return Ok(Next::Now);
        };
        let pause = (self.outage).record(format!("{error}; the checks go on"));
        self.poll();
        Ok(Next::After(pause))
    }

    fn pace(&self) -> Duration {
        PACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_uncordon_an_order_or_a_new_object_calls_for_a_pass() {
        let seen = |uid: &str, is_cordoned, has_reason, extra: &str| Seen {
            uid: uid.into(),
            is_cordoned,
            has_reason,
            extra_and_comment: (extra.into(), String::new()),
        };
        let (open, ours) = (seen("a", false, false, ""), seen("a", true, true, ""));
        let lifted = seen("a", false, true, "");
        for (before, now, expected) in [
            (&open, &open, false),
            (&open, &ours, false),
            (&ours, &ours, false),
            (&lifted, &open, false),
            (&ours, &lifted, true),
            (&open, &lifted, true),
            (&seen("a", true, false, ""), &open, true),
            (&open, &seen("b", false, false, ""), true),
            (&open, &seen("a", false, false, "{}"), true),
        ] {
            assert_eq!(now.calls_for_pass(before), expected, "{before:?} {now:?}");
        }
    }
}
