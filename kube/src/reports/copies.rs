//! Changes the pauses and silences of many Nodes, each by compare-and-swap.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_model::health::scheduler_copy::{FieldUpdate, SchedulerCopy};
use gpuvet_model::messages::report::{Absence, ReportedNode};
use gpuvet_os::backoff::jittered;
use gpuvet_scheduler::{CopyChange, Error};
use http::StatusCode;
use serde_json::{Value, json};

use super::report::{self, Reported};
use crate::api::{self, Api, Patch, Target};
use crate::objects::node::{COMMENT, EXTRA};

/// With calls of 100 ms, that is 5,000 nodes in half a minute, and far below a server's limits.
const AT_ONCE: usize = 16;
const TIME_FOR_A_NODE: Duration = Duration::from_secs(20);
const AFTER_CONFLICT: Duration = Duration::from_millis(20);
const AFTER_OVERLOAD: Duration = Duration::from_secs(1);

/// Returns the error of each node that may lack the change.
pub fn update_all(
    api: &Api,
    nodes: Vec<&mut ReportedNode>,
    change: CopyChange,
) -> BTreeMap<String, Error> {
    let workers = AT_ONCE.min(nodes.len());
    let queue = Mutex::new(nodes.into_iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    // A server that has gone must not cost a deadline for each node.
    let outage = OnceLock::new();
    let work = || {
        let mut failures = Vec::new();
        while let Some(node) = next() {
            if let Err(error) = update(api, node, change, &outage) {
                failures.push((node.name().to_owned(), error));
            }
        }
        failures
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..workers).map(|_| scope.spawn(work)));
        let join = |worker: thread::ScopedJoinHandle<_>| {
            (worker.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        workers.into_iter().flat_map(join).collect()
    })
}

fn update(
    api: &Api,
    node: &mut ReportedNode,
    change: CopyChange,
    outage: &OnceLock<Error>,
) -> Result<(), Error> {
    let deadline = Instant::now() + TIME_FOR_A_NODE;
    let name = node.name().to_owned();
    while let Some(update) = SchedulerCopy::update(&node.peer.state, |copy| change(&name, copy)) {
        if let Some(error) = outage.get() {
            return Err(error.clone());
        }
        let pause = match write(api, node, &update, deadline) {
            Ok(true) => break,
            Ok(false) => AFTER_CONFLICT,
            Err(error) if error.is_not_found() => {
                node.report = Err(Absence::Deleted);
                break;
            }
            Err(error) if error.status() == Some(StatusCode::TOO_MANY_REQUESTS) => AFTER_OVERLOAD,
            Err(error) if error.status().is_none() => {
                return Err(outage.get_or_init(|| error.into()).clone());
            }
            Err(error) => return Err(error.into()),
        };
        thread::sleep(jittered(pause));
    }
    Ok(())
}

/// Returns false if another has changed the node first. Either way, `node` is then up to date.
fn write(
    api: &Api,
    node: &mut ReportedNode,
    update: &FieldUpdate,
    deadline: Instant,
) -> api::Result<bool> {
    let mut patch = patch(update);
    patch["metadata"]["resourceVersion"] = node.revision.as_str().into();
    match api.patch(&Target::node(node.name()), Patch::Merge, &patch, deadline) {
        Ok(Reported(written)) => *node = written,
        Err(error) if error.is_conflict() => {
            *node = report::read(api, node.name(), deadline)?;
            return Ok(false);
        }
        Err(error) => return Err(error),
    }
    Ok(true)
}

/// The merge patch, for any version of the Node.
pub fn patch(update: &FieldUpdate) -> Value {
    let (key, text) = match update {
        FieldUpdate::Extra(text) => (EXTRA, text),
        FieldUpdate::Comment(text) => (COMMENT, text),
    };
    json!({"metadata": {"annotations": {key: (!text.is_empty()).then_some(text)}}})
}
