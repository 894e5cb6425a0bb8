//! The state and the counters of InfiniBand and RoCE ports.

use std::path::Path;

use gpuvet_model::readings::host::{Port, Subject};
use gpuvet_model::readings::rdma::PortDetails;

use super::adapters::Adapter;
use super::failures::Failures;
use super::flaps::{Flaps, flaps};
use super::pci::{Bus, bridges_between};
use crate::host::attribute::{Result, label, list, number, required_number};

const RETRY_COUNTERS: [&str; 3] = [
    "hw_counters/local_ack_timeout_err",
    "hw_counters/packet_seq_err",
    "counters/link_error_recovery",
];
const PORT_ACTIVE: u32 = 4;

/// The ports of one adapter, without those whose state cannot be read.
pub(super) fn ports(
    sysfs: &Path,
    adapter: &Adapter,
    bus: &Bus,
    failures: &mut Failures,
) -> Vec<(Port, PortDetails)> {
    let directories = list(&adapter.directory.join("ports"));
    let mut ports = Vec::new();
    for directory in failures.or_note(Subject::PortList, &adapter.name, directories) {
        let name = adapter.port_name(&directory);
        let state = port_state(&directory).map(Some);
        let Some(state) = failures.or_note(Subject::PortState, &name, state) else {
            continue;
        };

        let Flaps {
            count,
            are_of_ipoib,
        } = failures.or_note(Subject::PortFlaps, &name, flaps(sysfs, adapter, &directory));
        let symbol_errors = number(&directory.join("counters/symbol_error"));
        let port = Port {
            name: name.clone(),
            times_down: count,
            symbol_errors: failures.or_note(Subject::PortErrors, &name, symbol_errors),
            retries: failures.or_note(Subject::PortErrors, &name, retries(&directory)),
            ..state
        };
        let details = PortDetails {
            name,
            kind: adapter.kind,
            board: adapter.board.clone(),
            is_infiniband: is_infiniband(&directory),
            is_beside_gpu: is_beside_gpu(adapter, bus),
            flaps_are_of_ipoib: are_of_ipoib,
        };
        ports.push((port, details));
    }
    ports
}

/// The ticks in which the port with this name had data to send and could not, if it counts those.
/// It may block for ever.
pub fn transmit_waits(sysfs: &Path, port: &str) -> Option<u64> {
    let (adapter, port) = port.split_once(':').unwrap_or((port, "1"));
    let counter = format!("class/infiniband/{adapter}/ports/{port}/counters/port_xmit_wait");
    number(&sysfs.join(counter)).ok()?
}

pub(super) fn is_infiniband(port: &Path) -> bool {
    label(&port.join("link_layer")).as_deref() == Some("InfiniBand")
}

pub(super) fn is_active(port: &Path) -> Result<bool> {
    Ok(required_number::<u32>(&port.join("state"))? == PORT_ACTIVE)
}

fn is_beside_gpu(adapter: &Adapter, bus: &Bus) -> bool {
    let Some(nic) = &adapter.device else {
        return false;
    };
    bus.gpus().any(|gpu| bridges_between(gpu, nic).is_some())
}

fn port_state(port: &Path) -> Result<Port> {
    let active = is_active(port)?;
    let gbps = match required_number::<f64>(&port.join("rate")) {
        Ok(gbps) => gbps as u32,
        // Some drivers refuse to give a rate for a port that is down.
        Err(_) if !active => 0,
        Err(error) => return Err(error),
    };
    Ok(Port {
        active,
        gbps,
        ..Port::default()
    })
}

/// A sum that lacked one counter would jump when that came back, so one that fails fails the sum.
fn retries(port: &Path) -> Result<Option<u64>> {
    let mut counts = Vec::new();
    for counter in RETRY_COUNTERS {
        counts.extend(number::<u64>(&port.join(counter))?);
    }
    Ok(counts.into_iter().reduce(u64::saturating_add))
}
