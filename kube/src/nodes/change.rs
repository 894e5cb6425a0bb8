//! The changes that gpuvet makes to a Node's cordon and annotations.

use gpuvet_model::readings::scheduler::is_ours;
use gpuvet_model::types::time::UnixTime;
use serde_json::{Value, json};

use super::state::{CORDON_MANAGER, reason_of_cordon, state};
use crate::objects::node::{COMMENT, EXTRA, Node, REASON, SINCE};

/// One write to a Node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NodeChange<'a> {
    /// Cordon it with this reason, or give our cordon this reason.
    Drain(&'a str),
    /// Lift our cordon.
    Release,
    /// Replace `gpuvet/comment`. An empty text removes it.
    Comment(&'a str),
    /// Replace `gpuvet/extra`, likewise.
    Extra(&'a str),
    /// Remove the reason of a cordon that someone has lifted, and may have made again.
    RemoveStaleReason,
}

/// The node's cordon is not gpuvet's to change or to lift.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("its cordon is not gpuvet's: {0}")]
pub struct CordonedByAnother(String);

impl NodeChange<'_> {
    /// The merge patch, which applies only to this very version of the node. `None` if there is
    /// nothing to change.
    pub fn patch(self, node: &Node, now: UnixTime) -> Result<Option<Value>, CordonedByAnother> {
        let state = state(node);
        if self.is_of_cordon() && state.is_drained_by_another() {
            return Err(CordonedByAnother(state.reason));
        }
        let no_reason = json!({REASON: null, SINCE: null});
        let or_null = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let annotations = match self {
            Self::Drain(reason) if state.reason != reason => {
                json!({REASON: reason, SINCE: now.to_string()})
            }
            Self::Release if state.drained => no_reason,
            Self::RemoveStaleReason if has_stale_reason(node) => no_reason,
            Self::Comment(text) if state.comment != text => json!({COMMENT: or_null(text)}),
            Self::Extra(text) if state.extra != text => json!({EXTRA: or_null(text)}),
            _ => return Ok(None),
        };

        let version = &node.metadata.resource_version;
        let mut patch =
            json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        match self {
            Self::Drain(_) => patch["spec"] = json!({"unschedulable": true}),
            Self::Release => patch["spec"] = json!({"unschedulable": null}),
            Self::Comment(_) | Self::Extra(_) | Self::RemoveStaleReason => {}
        }
        Ok(Some(patch))
    }

    /// The `fieldManager` under which to send it.
    pub fn manager(self) -> &'static str {
        if self.is_of_cordon() {
            CORDON_MANAGER
        } else {
            "gpuvet"
        }
    }

    /// After a conflict: whether a change that was decided on `read` may be made to `present`.
    pub fn still_holds(self, read: &Node, present: &Node) -> bool {
        let (before, now) = (state(read), state(present));
        let is_same_node = read.metadata.uid == present.metadata.uid;
        match self {
            // A pause or a silence that has come meanwhile must be obeyed.
            Self::Drain(_) | Self::Release => {
                let is_same_cordon = before.drained == now.drained && before.reason == now.reason;
                is_same_node && is_same_cordon && before.extra == now.extra
            }
            Self::Comment(_) => is_same_node && before.comment == now.comment,
            Self::Extra(_) => is_same_node && before.extra == now.extra,
            Self::RemoveStaleReason => true,
        }
    }

    fn is_of_cordon(self) -> bool {
        matches!(self, Self::Drain(_) | Self::Release)
    }
}

/// An admin's own words stay, unless they were for a cordon of gpuvet's that has been lifted.
fn has_stale_reason(node: &Node) -> bool {
    let Some(reason) = node.metadata.annotation(REASON) else {
        return false;
    };
    let was_lifted = !node.spec.unschedulable && node.metadata.annotation(SINCE).is_some();
    was_lifted || (is_ours(reason) && reason_of_cordon(node).is_none())
}
