//! The kinds and sizes of collectives, and what is added up for each.

use serde::{Deserialize, Serialize};

use crate::named;

/// The sizes of the smallest and the largest class. What lies beyond one of them is in it.
const SMALLEST: u64 = 1 << 10;
const LARGEST: u64 = 1 << 40;

named! {
    /// What a collective does, under NCCL's name for that.
    Collective {
        /// Every rank gets the sum.
        AllReduce = "AllReduce",
        /// Every rank gets each one's part.
        AllGather = "AllGather",
        /// The same, with parts of different sizes.
        AllGatherV = "AllGatherV",
        /// Each rank gets a part of the sum.
        ReduceScatter = "ReduceScatter",
        /// Every rank gets one rank's data.
        Broadcast = "Broadcast",
        /// One rank gets the sum.
        Reduce = "Reduce",
        /// Any other name, so that no user's text becomes a label.
        Other = "other",
    }
}

impl Collective {
    /// Whether no rank can finish before the last has begun. The root of a broadcast can.
    pub(super) fn waits_for_all(self) -> bool {
        matches!(
            self,
            Self::AllReduce | Self::AllGather | Self::ReduceScatter
        )
    }

    /// The bytes that one rank's link carries, as nccl-tests counts them for its bus bandwidth.
    pub(super) fn bus_bytes(self, size: u64, ranks: u32) -> Option<f64> {
        let (size, ranks) = (size as f64, f64::from(ranks));
        match self {
            Self::AllReduce => Some(size * 2.0 * (ranks - 1.0) / ranks),
            Self::AllGather | Self::AllGatherV | Self::ReduceScatter => Some(size * (ranks - 1.0)),
            Self::Broadcast | Self::Reduce => Some(size),
            Self::Other => None,
        }
    }
}

/// A class of collectives whose times can be compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    /// What they do.
    pub collective: Collective,
    /// The size of their message, rounded up to a power of two.
    pub size_bytes: u64,
    /// Whether their ranks are on more than one node.
    pub between_nodes: bool,
}

impl Shape {
    pub(super) fn new(collective: Collective, size: u64, nodes: u64) -> Self {
        Self {
            collective,
            size_bytes: size.clamp(SMALLEST, LARGEST).next_power_of_two(),
            between_nodes: nodes > 1,
        }
    }

    /// The size, such as `64 MiB`.
    pub fn size(self) -> String {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB")];
        let fitting = units
            .into_iter()
            .find(|(bits, _)| self.size_bytes >> bits > 0);
        let (bits, unit) = fitting.unwrap_or((10, "KiB"));
        format!("{} {unit}", self.size_bytes >> bits)
    }

    /// `network` or `node`: how far their data goes.
    pub fn scope(self) -> &'static str {
        if self.between_nodes {
            "network"
        } else {
            "node"
        }
    }
}

/// The sums over some ranks' records of one shape.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// What they are of.
    pub shape: Shape,
    /// How many records there were. Each rank of a collective makes one.
    pub records: u64,
    /// Their times.
    pub seconds: f64,
    /// The bytes that the ranks' links carried. `None` for a collective of no known kind.
    pub bus_bytes: Option<f64>,
}

impl Totals {
    /// Adds these to the entry for their shape in `all`.
    pub(super) fn add_to(self, all: &mut Vec<Self>) {
        let Some(sum) = all.iter_mut().find(|sum| sum.shape == self.shape) else {
            return all.push(self);
        };
        sum.records = sum.records.saturating_add(self.records);
        sum.seconds += self.seconds;
        sum.bus_bytes = sum.bus_bytes.zip(self.bus_bytes).map(|(a, b)| a + b);
    }

    /// Puts first those that took the most time.
    pub(super) fn sort_by_time(all: &mut [Self]) {
        all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    }
}
