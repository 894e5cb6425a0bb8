//! The host, from sysfs and procfs.
//!
//! What a machine does not have is not listed. What it has but would not give is noted in
//! [`Sysfs::unreadable`], and is never taken for zero.

mod adapters;
mod bridges;
mod child_reader;
mod config_space;
mod corrected_errors;
mod fabric_manager;
mod failures;
mod flaps;
mod gpudirect;
mod hwmon;
mod inventory;
mod partitions;
mod pci;
mod ports;
#[cfg(test)]
mod tests;
mod versions;
mod virtual_machine;

use std::path::Path;

use gpuvet_model::readings::Reading;
use gpuvet_model::readings::host::{Subject, Sysfs};
use gpuvet_os::clock;

use adapters::{Adapters, adapters};
use bridges::bridges;
pub use child_reader::ChildReader;
use corrected_errors::{memory_errors, pcie_errors};
use fabric_manager::fabric_manager;
use failures::Failures;
use gpudirect::gpudirect;
use hwmon::{fans, temperatures};
use inventory::inventory;
pub use partitions::partitions;
use pci::Bus;
pub use pci::{endpoints, passed_through};
use ports::ports;
pub use ports::transmit_waits;
pub use versions::firmware;

/// Reads what the checks judge, in this process. It may block for ever.
pub fn read(sysfs: &Path, procfs: &Path) -> Sysfs {
    let taken = clock::monotonic();
    let mut failures = Failures::default();

    let bus = Bus::read(sysfs);
    let inventory = match bus.as_ref().map(|bus| inventory(sysfs, procfs, bus)) {
        Ok(Ok(inventory)) => Reading::Value(inventory),
        Ok(Err(error)) => Reading::Unknown(error.to_string()),
        Err(error) => Reading::Unknown(error.to_string()),
    };
    let bus_error = bus.as_ref().err().map(ToString::to_string);
    let bus = failures.or_note(Subject::PcieErrors, "PCIe", bus);

    let Adapters {
        network,
        management,
    } = adapters(sysfs, &mut failures);
    let mut all_ports = Vec::new();
    let mut in_use = Vec::new();
    for adapter in &network {
        let own_ports = ports(sysfs, adapter, &bus, &mut failures);
        if own_ports.iter().any(|(port, _)| port.active) {
            in_use.push(adapter);
        }
        all_ports.extend(own_ports);
    }
    let (ports, port_details) = all_ports.into_iter().unzip();

    Sysfs {
        taken,
        ports,
        port_details,
        bridges: bridges(sysfs, procfs, &bus, &in_use),
        bus_error,
        gpudirect: match gpudirect(sysfs, procfs, &in_use) {
            Ok(gpudirect) => gpudirect.into(),
            Err(error) => Reading::Unknown(error.to_string()),
        },
        temperatures: temperatures(sysfs, &management, &mut failures),
        fans: fans(sysfs, &mut failures),
        memory_errors: memory_errors(sysfs, &mut failures),
        pcie_errors: pcie_errors(&bus, &mut failures),
        fabric_manager: failures.or_note(Subject::FabricManager, "FM", fabric_manager(procfs)),
        inventory,
        management_ports: management.into_iter().map(|adapter| adapter.name).collect(),
        unreadable: failures.0,
    }
}
