//! What the agent must be allowed to do.

use std::fmt;

use crate::install::doctor::Problem;
use crate::install::doctor::report::Tried;
use crate::messages::METRICS_LEASE;

/// A verb on a resource, as RBAC names them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Right {
    /// Such as `patch`.
    pub verb: &'static str,
    /// The API group, which is empty for the core one.
    pub group: &'static str,
    /// Such as `nodes` or `nodes/status`.
    pub resource: &'static str,
    /// The one object that it is needed for, or empty for all.
    pub name: &'static str,
}

/// The switches in an agent's config that take further rights.
#[derive(Debug, Clone, Copy, Default)]
pub struct Duties {
    /// `policy.actions` has `evict`.
    pub evicts: bool,
    /// `metrics.listen` is set.
    pub serves_metrics: bool,
}

/// The group, the resource, the name and the verbs.
type Rule = (
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

const COORDINATION: &str = "coordination.k8s.io";
const ALWAYS: [Rule; 5] = [
    ("", "nodes", "", &["get", "list", "watch", "patch"]),
    ("", "nodes/status", "", &["patch"]),
    ("", "events", "", &["create"]),
    ("", "pods", "", &["get", "list", "watch", "patch"]),
    ("resource.k8s.io", "resourceslices", "", &["list"]),
];
const TO_EVICT: Rule = ("", "pods/eviction", "", &["create"]);
const FOR_METRICS: [Rule; 2] = [
    (COORDINATION, "leases", METRICS_LEASE, &["get", "patch"]),
    (COORDINATION, "leases", "", &["create"]),
];

impl Right {
    /// Those of an agent with these duties.
    pub fn needed(duties: Duties) -> Vec<Self> {
        let mut rules = ALWAYS.to_vec();
        if duties.evicts {
            rules.push(TO_EVICT);
        }
        if duties.serves_metrics {
            rules.extend(FOR_METRICS);
        }
        let mut rights = Vec::new();
        for (group, resource, name, verbs) in rules {
            rights.extend(verbs.iter().map(|verb| Self {
                verb,
                group,
                resource,
                name,
            }));
        }
        rights
    }

    /// Whether it is one for the metrics' Lease, which is in the agent's own namespace.
    pub fn is_for_lease(&self) -> bool {
        self.group == COORDINATION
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
    let what = format!("the agent's service account may not {list}");
    if missing.iter().all(Right::is_for_lease) {
        return Ok(Some(Problem::mild(
            format!("{what}, so the metrics lack pending pods, and nodes that are away"),
            "give it those rights in its namespace, as `helm upgrade` with the chart does",
        )));
    }
    let fix = "give its ClusterRole those rights, as `helm upgrade` with the chart does";
    Ok(Some(Problem::grave(what, fix)))
}
