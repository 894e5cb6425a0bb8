//! An admin's word that some findings are to drain nothing for a while.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::checks::{Check, Finding};
use crate::types::hostlist;
use crate::types::id::{GpuRef, GpuUuid};
use crate::types::time::UnixTime;

/// The numbers of silences that were made for a list of nodes. A node numbers its own from 1.
pub const CLUSTER_IDS: Range<u32> = 100_000..1_000_000;
/// Each node's copy has the list, so a long one would cost the square of the nodes.
const LONGEST_LIST: usize = 160;

/// Covers the findings that match all that it names. With no check, GPU or part, it covers the
/// node.
///
/// One that was made for a list of nodes is equal, number and all, in the scheduler's copy of each.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// The number by which an admin removes it. See [`CLUSTER_IDS`].
    pub id: u32,
    /// Only this check's findings.
    pub check: Option<Check>,
    /// Only this Xid, also where it repeats. Then `check` is set too, so that a release which
    /// knows no such key does not take the silence for one of the whole node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
    /// Only this GPU's.
    pub gpu: Option<GpuUuid>,
    /// The GPU as an admin on another host named it: `GPU3`, or the start of its UUID.
    /// Each node fills in `gpu` for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_name: Option<String>,
    /// Only those of this port, disk, sensor or site check.
    pub part: Option<String>,
    /// The list of nodes that it was made for, unless that is long. See [`Self::may_be_on`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_for: Option<String>,
    /// When it was made, if that was recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<UnixTime>,
    /// When it ends.
    pub until: UnixTime,
    /// Why the admin made it.
    pub note: String,
    /// Who made it, if that was recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

/// The record that a silence has been removed, for a node that may still have it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EndedSilence {
    /// The silence's number.
    pub id: u32,
    /// When it would have ended, after which the record is of no use.
    pub until: UnixTime,
}

impl EndedSilence {
    /// Whether it is the record of this silence.
    pub fn is_of(self, silence: &Silence) -> bool {
        self == silence.ended()
    }
}

impl Silence {
    /// The record of its removal.
    pub fn ended(&self) -> EndedSilence {
        EndedSilence {
            id: self.id,
            until: self.until,
        }
    }

    /// Notes which nodes it is for.
    pub fn make_for(&mut self, nodes: &[String]) {
        self.made_for = Some(hostlist::compress(nodes)).filter(|list| list.len() <= LONGEST_LIST);
    }

    /// Whether this node may have it although its copy does not, since that may have been lost.
    pub fn may_be_on(&self, node: &str) -> bool {
        let made_for = self.made_for.as_ref();
        self.is_for_cluster() && made_for.is_none_or(|list| hostlist::contains(list, node))
    }

    /// What the scheduler's copy has of it, which is the same for all of its nodes.
    pub(super) fn as_copied(&self) -> Self {
        Self {
            gpu: self.gpu.clone().filter(|_| self.gpu_name.is_none()),
            ..self.clone()
        }
    }

    /// Whether `gpu_name` fits this GPU.
    pub(super) fn names(&self, gpu: &GpuRef) -> bool {
        self.gpu_name
            .as_ref()
            .is_some_and(|name| is_named(gpu, name))
    }

    /// Whether it is for this GPU or for all. A GPU that has not answered in this boot can only be
    /// known by its name.
    fn is_for(&self, gpu: Option<&GpuRef>) -> bool {
        match (&self.gpu, &self.gpu_name) {
            (Some(uuid), _) => gpu.is_some_and(|gpu| gpu.uuid.as_ref() == Some(uuid)),
            (None, Some(_)) => gpu.is_some_and(|gpu| self.names(gpu)),
            (None, None) => true,
        }
    }

    /// Whether it was made for a list of nodes, and so has the same number on each.
    pub fn is_for_cluster(&self) -> bool {
        CLUSTER_IDS.contains(&self.id)
    }

    /// What it covers, in a few words: `Xid 79`, `nvlink_down on GPU-acb5d96b` or `all`.
    pub fn subject(&self) -> String {
        match self.device() {
            Some(device) => format!("{} on {device}", self.findings()),
            None => self.findings(),
        }
    }

    /// The findings that it is for: `Xid 79`, a check's name, or `all`.
    pub fn findings(&self) -> String {
        match (self.check, self.xid) {
            (Some(Check::XidRepeats), Some(code)) => format!("Xid {code} repeats"),
            (_, Some(code)) => format!("Xid {code}"),
            (check, None) => check.map_or("all", Check::name).into(),
        }
    }

    /// The one GPU or part that it is for, if any.
    pub fn device(&self) -> Option<&str> {
        let gpu = self.gpu.as_ref().map(GpuUuid::short);
        self.gpu_name.as_deref().or(gpu).or(self.part.as_deref())
    }

    /// Why a node that lacks its GPU refuses it.
    pub fn refusal(&self) -> String {
        format!("no {} has answered there", self.device().unwrap_or("GPU"))
    }

    /// Its number and its note, for the findings that it covers.
    pub fn describe(&self) -> String {
        format!("silence {}: {}", self.id, self.note)
    }

    /// Whether the finding is one of those that it is for.
    pub fn covers(&self, finding: &Finding) -> bool {
        let is_its_repeats = self.xid.is_some() && finding.check == Check::XidRepeats;
        (is_its_repeats || self.check.is_none_or(|check| check == finding.check))
            && (self.xid.is_none() || self.xid == finding.xid())
            && self.is_for(finding.gpu.as_ref())
            && (self.part.is_none() || self.part == finding.part)
    }

    /// Whether both come from one command. A node's own may get another number when it is restored.
    pub fn is_same(&self, other: &Self) -> bool {
        if self.is_for_cluster() || other.is_for_cluster() {
            return self.ended().is_of(other);
        }
        let renumbered = Self {
            id: self.id,
            ..other.clone()
        };
        *self == renumbered
    }
}

/// Whether `name` is the GPU's number in nvidia-smi, or the start of its UUID.
pub(super) fn is_named(gpu: &GpuRef, name: &str) -> bool {
    if name.starts_with("GPU-") {
        return gpu.uuid.as_ref().is_some_and(|it| it.0.starts_with(name));
    }
    gpu.index.is_some() && gpu.index == gpu_number(name)
}

/// The 3 of `3` or `GPU3`.
pub(super) fn gpu_number(name: &str) -> Option<u32> {
    name.trim_start_matches("GPU").parse().ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::{Node, h100, xid};

    #[test]
    fn it_covers_what_it_names_until_it_expires() {
        for (check, gpu, expected) in [
            (None, None, "xid warn reset"),
            (Some(Check::Xid), Some(0), "xid warn reset"),
            (Some(Check::Fabric), None, "xid failed reset"),
            (None, Some(1), "xid failed reset"),
        ] {
            let mut node = Node::new();
            let until = node.now.wall.plus(Duration::from_hours(1));
            let gpu = gpu.map(|index| h100(index).id.uuid);
            node.health.add_silence(Silence {
                check,
                gpu,
                until,
                ..Silence::default()
            });
            node.log([xid(0, 119)]);
            assert_eq!(node.pass(), expected);
            assert_eq!(node.after(3600).pass(), "xid failed reset");
        }
    }
}
