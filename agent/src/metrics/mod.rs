//! What the agent gives Prometheus. Two tasks read it, and a scrape gets their last readings, so
//! that no client can make the node or the API server work.

pub mod availability;
pub mod pods;

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpuvet_exporter::Pages;
use gpuvet_report::metrics::{self, AgentMetrics, ClusterReading, NodeMetrics};

/// The last readings.
#[derive(Default)]
pub struct Readings(Mutex<Latest>);

#[derive(Clone, Default)]
struct Latest {
    node: Option<NodeReading>,
    cluster: Option<Arc<ClusterReading>>,
}

/// All that is read on the node itself.
#[derive(Clone)]
pub struct NodeReading {
    pub of_node: NodeMetrics,
    pub of_agent: AgentMetrics,
    /// A scrape after this fails, so that the node's past does not pass for its present.
    pub holds_until: Instant,
}

impl Readings {
    pub fn set_node(&self, reading: NodeReading) {
        self.lock().node = Some(reading);
    }

    pub fn set_cluster(&self, reading: Option<ClusterReading>) {
        self.lock().cluster = reading.map(Arc::new);
    }

    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pages for Readings {
    const PATHS: &[&str] = &["/metrics"];

    fn are_ready(&self) -> bool {
        let holds = |node: &NodeReading| Instant::now() < node.holds_until;
        self.lock().node.as_ref().is_some_and(holds)
    }

    fn write(&self, _: &str, to: &mut impl Write) -> fmt::Result {
        let Latest { node, cluster } = self.lock().clone();
        let node = node.ok_or(fmt::Error)?;
        metrics::encode(to, node.of_node)?;
        metrics::encode(
            to,
            AgentMetrics {
                cluster,
                ..node.of_agent
            },
        )
    }
}
