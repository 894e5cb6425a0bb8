//! Reads, watches and changes one Node.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuvet_scheduler::Error;
use serde_json::Value;

use crate::api::{self, Api, Change, Patch, Target};
use crate::nodes::NodeChange;
use crate::objects::node::Node;

/// A Node that is written to this often between a read and a patch is left for the next pass.
const MOST_CONFLICTS: usize = 20;

/// A copy of this process's Node, by whatever call it came. It may be out of date, and even older
/// than the one before it.
pub type LastSeen = Mutex<Option<Arc<Node>>>;

/// The calls about one Node.
#[derive(Clone)]
pub struct NodeHandle {
    api: Arc<Api>,
    name: String,
    last_seen: Arc<LastSeen>,
}

impl NodeHandle {
    pub(crate) fn new(api: &Arc<Api>, name: &str, last_seen: Arc<LastSeen>) -> Self {
        Self {
            api: Arc::clone(api),
            name: name.into(),
            last_seen,
        }
    }

    /// The client that it makes its calls with.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The Node as this process last saw it, which may be out of date.
    pub fn last_seen(&self) -> Option<Arc<Node>> {
        self.lock().clone()
    }

    /// Reads the Node as it is now.
    pub fn read(&self, deadline: Instant) -> api::Result<Arc<Node>> {
        let node = self.api.get(&Target::node(&self.name), deadline);
        if node.as_ref().is_err_and(api::Error::is_not_found) {
            *self.lock() = None;
        }
        Ok(self.remember(node?))
    }

    /// Gives `seen` the Node, and then each new version of it, for `period`. `None` means that it
    /// has been deleted.
    pub fn watch(&self, period: Duration, mut seen: impl FnMut(Option<&Node>)) -> api::Result<()> {
        let only_this = Target::all("v1", "nodes")
            .with("fieldSelector", format!("metadata.name={}", self.name))
            .cached();
        self.api.watch(&only_this, period, |change| {
            match change {
                Change::Added(node) | Change::Modified(node) => seen(Some(&self.remember(node))),
                Change::Deleted(_) => {
                    *self.lock() = None;
                    seen(None);
                }
                Change::Error(_) => return ControlFlow::Break(()),
            }
            ControlFlow::Continue(())
        })
    }

    /// Makes a change that was decided on `read`, unless the Node has changed since in a way that
    /// matters to it. Returns the Node as it is afterwards.
    pub fn change(
        &self,
        change: NodeChange,
        read: &Arc<Node>,
        deadline: Instant,
    ) -> Result<Arc<Node>, Error> {
        let refuse = |why: &str| Error::Rejected(format!("nodes {}: {why}", self.name));
        let target = Target::node(&self.name).with("fieldManager", change.manager());
        let mut node = Arc::clone(read);
        for _ in 0..MOST_CONFLICTS {
            let patch = change.patch(&node, self.api.now());
            let Some(patch) = patch.map_err(|why| refuse(&why.to_string()))? else {
                return Ok(node);
            };
            match self.api.patch(&target, Patch::Merge, &patch, deadline) {
                Err(error) if error.is_conflict() => {}
                changed => return Ok(self.remember(changed?)),
            }
            // Nothing has been written, whatever becomes of this call.
            node = (self.read(deadline)).map_err(|error| Error::NotSent(error.to_string()))?;
            if !change.still_holds(read, &node) {
                return Err(refuse(
                    "someone has just changed it, so it is looked at again",
                ));
            }
        }
        Err(refuse("it changes too often"))
    }

    /// Sends a merge patch, for annotations that need no compare-and-swap.
    pub fn patch(&self, patch: &Value, deadline: Instant) -> api::Result<Arc<Node>> {
        let target = Target::node(&self.name);
        Ok(self.remember(self.api.patch(&target, Patch::Merge, patch, deadline)?))
    }

    /// Sends a strategic merge patch of its status, which may also have annotations.
    pub fn patch_status(&self, patch: &Value, deadline: Instant) -> api::Result<Arc<Node>> {
        let status = Target::node(&self.name).subresource("status");
        let node = self.api.patch(&status, Patch::Strategic, patch, deadline)?;
        Ok(self.remember(node))
    }

    fn remember(&self, node: Node) -> Arc<Node> {
        Arc::clone(self.lock().insert(Arc::new(node)))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<Node>>> {
        let locked = self.last_seen.lock();
        locked.unwrap_or_else(PoisonError::into_inner)
    }
}
