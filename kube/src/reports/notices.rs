//! The notice of a pause or its end, which a command leaves on one Node for that agent's hook. Each
//! has an annotation of its own, so none replaces another.

use gpuvet_model::messages::admin::AdminRequest;
use serde_json::{Value, json};

use crate::objects::node::Node;

const PREFIX: &str = "gpuvet/notice-";

/// The merge patch that leaves the notice of the order with this number.
pub(crate) fn patch_to_leave(order: u32, notice: &AdminRequest) -> Value {
    let key = format!("{PREFIX}{order}");
    json!({"metadata": {"annotations": {key: json!(notice).to_string()}}})
}

/// The annotations that wait on this Node, each with its notice. Anything else in one is no notice.
pub fn on(node: &Node) -> Vec<(&str, Option<AdminRequest>)> {
    let mut notices = Vec::new();
    for (key, json) in &node.metadata.annotations {
        if key.starts_with(PREFIX) {
            let request = serde_json::from_str(json).ok();
            let notice = request.filter(|it| matches!(it, AdminRequest::Notify { .. }));
            notices.push((key.as_str(), notice));
        }
    }
    notices
}

/// The merge patch that removes one of those annotations.
pub fn patch_to_remove(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: null}}})
}
