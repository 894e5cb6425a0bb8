//! The nodes that an admin's command is for, and which of them can hear it.

use std::collections::BTreeSet;

use crate::readings::scheduler::{Power, SchedulerNode};
use crate::types::hostlist::{self, BadHostlist};
use crate::types::scheduler_kind::SchedulerKind;

/// Why a message has not reached a node that is dead.
pub const NO_SLURMD: &str = "its slurmd does not answer";

/// A list that names no nodes of this cluster.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadSelection {
    /// It cannot be read.
    #[error(transparent)]
    List(#[from] BadHostlist),
    /// It has no name, as when a shell variable was not set. That must not mean all nodes.
    #[error("the list of nodes is empty")]
    Empty,
    /// It has names that the cluster lacks.
    #[error("{scheduler} knows no node {list}")]
    Unknown {
        /// The scheduler's name.
        scheduler: &'static str,
        /// Those names.
        list: String,
    },
}

/// The names in the list, sorted and each once. With no list, all that are `known`.
pub fn select(
    list: Option<&str>,
    known: &BTreeSet<&str>,
    scheduler: SchedulerKind,
) -> Result<Vec<String>, BadSelection> {
    let Some(list) = list else {
        return Ok(known.iter().map(|&name| name.into()).collect());
    };
    let names = BTreeSet::from_iter(hostlist::expand(list)?);
    if names.is_empty() {
        return Err(BadSelection::Empty);
    }
    let unknown = names.iter().filter(|name| !known.contains(name.as_str()));
    match hostlist::compress(unknown) {
        unknown if unknown.is_empty() => Ok(Vec::from_iter(names)),
        list => Err(BadSelection::Unknown {
            scheduler: scheduler.title(),
            list,
        }),
    }
}

/// Why it is no use waiting for this node. One that is only down, or only late, may well answer.
pub fn why_absent(node: &SchedulerNode) -> Option<&'static str> {
    match node.power {
        Power::Off => Some("it is powered down"),
        Power::Starting => Some("it is powering up"),
        Power::On if node.down && !node.responding => Some("it is down"),
        Power::On => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(list: Option<&str>) -> Result<String, String> {
        let names = select(list, &["n1", "n2", "n3"].into(), SchedulerKind::Slurm);
        names.map(|it| it.join(" ")).map_err(|it| it.to_string())
    }

    #[test]
    fn a_list_gives_each_of_its_nodes_once() {
        assert_eq!(selected(None).unwrap(), "n1 n2 n3");
        for list in ["n[1-2]", "n2,n1,n2", " n1 n2\n"] {
            assert_eq!(selected(Some(list)).unwrap(), "n1 n2");
        }
    }

    #[test]
    fn a_wrong_list_is_named() {
        for (list, error) in [
            ("", "the list of nodes is empty"),
            (" , ", "the list of nodes is empty"),
            ("n[2-9],N1", "Slurm knows no node N1,n[4-9]"),
            ("n[1-", "`n[1-` is not a valid range expression"),
        ] {
            assert_eq!(selected(Some(list)).unwrap_err(), error);
        }
    }
}
