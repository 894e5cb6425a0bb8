//! The kernel log: its records, the events in them, and the place up to which it has been judged.

mod batch;
mod parser;
mod record;

pub use batch::{Batch, Cursor, Entry};
pub use parser::Parser;
pub use record::Record;

use crate::id::{GpuUuid, PciAddress};

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Xid {
        code: u32,
        pci: Option<PciAddress>,
        detail: XidDetail,
    },
    OffBus {
        pci: Option<PciAddress>,
    },
    InitFailed {
        pci: Option<PciAddress>,
    },
    /// The driver names a GPU before its first Xid, which helps when the GPU is gone.
    Named {
        pci: PciAddress,
        uuid: GpuUuid,
    },
    DriverLoaded,
}

impl Event {
    /// Whether faults logged before this event may be over.
    pub fn is_recovery(&self) -> bool {
        matches!(self, Self::DriverLoaded | Self::Xid { detail: XidDetail::RecoveryAction(0), .. })
    }
}

/// What the rest of an Xid line adds to its code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum XidDetail {
    Plain,
    Harmless,
    NeedsReset,
    RecoveryAction(u32),
}
