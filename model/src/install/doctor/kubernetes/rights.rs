//! What the agent must be allowed to do.

use std::fmt;

use crate::install::doctor::Problem;
use crate::install::doctor::report::Tried;

/// A verb on a resource, as RBAC names them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Right {
    /// Such as `patch`.
    pub verb: &'static str,
    /// The API group, which is empty for the core one.
    pub group: &'static str,
    /// Such as `nodes` or `nodes/status`.
    pub resource: &'static str,
}

const RULES: [(&str, &str, &[&str]); 5] = [
    ("", "nodes", &["get", "list", "watch", "patch"]),
    ("", "nodes/status", &["patch"]),
    ("", "events", &["create"]),
    ("", "pods", &["get", "list", "watch", "patch"]),
    ("resource.k8s.io", "resourceslices", &["list"]),
];

impl Right {
    const EVICT: Self = Self {
        verb: "create",
        group: "",
        resource: "pods/eviction",
    };

    /// Those of an agent, which `evicts` pods or does not.
    pub fn needed(evicts: bool) -> Vec<Self> {
        let mut rights = Vec::new();
        for (group, resource, verbs) in RULES {
            rights.extend(verbs.iter().map(|verb| Self {
                verb,
                group,
                resource,
            }));
        }
        rights.extend(evicts.then_some(Self::EVICT));
        rights
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}

/// Judges the rights that the agent is `missing`, if it could be found out which.
pub(super) fn problem(missing: &Result<Vec<Right>, String>) -> Tried {
    let missing = missing.as_ref()?;
    if missing.is_empty() {
        return Ok(None);
    }
    let list = Vec::from_iter(missing.iter().map(Right::to_string)).join(", ");
    Ok(Some(Problem::grave(
        format!("the agent's service account may not {list}"),
        "give its ClusterRole those rights, as `helm upgrade` with the chart does",
    )))
}
