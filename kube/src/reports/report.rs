//! The annotation with an agent's report.

use std::time::Instant;

use gpuvet_model::messages::report::{Absence, NodeReport, ReportedNode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, Result, Target};
use crate::nodes;
use crate::objects::node::{FAULT, Node};

const REPORT: &str = "gpuvet/report";

/// A Node, of which only this much is kept, since a command may list thousands.
#[derive(Deserialize)]
#[serde(from = "Node")]
pub(crate) struct Reported(pub ReportedNode);

impl From<Node> for Reported {
    fn from(node: Node) -> Self {
        let mut peer = nodes::peer(&node);
        // To an admin, a node that is not ready is out of service.
        peer.state.down = !peer.state.responding;
        let heartbeat = node.condition(FAULT).and_then(|it| it.last_heartbeat_time);
        Self(ReportedNode {
            peer,
            gpus: nodes::gpus(&node).unwrap_or(0),
            heartbeat: heartbeat.map(|time| time.0),
            report: of(&node),
            revision: node.metadata.resource_version,
        })
    }
}

/// The report that this Node has.
pub fn of(node: &Node) -> std::result::Result<NodeReport, Absence> {
    let json = node.metadata.annotation(REPORT);
    serde_json::from_str(json.ok_or(Absence::NeverReported)?).or(Err(Absence::Unreadable))
}

/// The patch that gives a Node this report. No other writes the annotation.
pub fn patch(report: &NodeReport) -> Value {
    let mut patch = json!({});
    add_to(&mut patch, report);
    patch
}

/// Has another patch of the Node, or of its status, give it this report too.
pub fn add_to(patch: &mut Value, report: &NodeReport) {
    patch["metadata"]["annotations"][REPORT] = json!(report).to_string().into();
}

pub(crate) fn read(api: &Api, name: &str, deadline: Instant) -> Result<ReportedNode> {
    let Reported(node) = api.get(&Target::node(name), deadline)?;
    Ok(node)
}
