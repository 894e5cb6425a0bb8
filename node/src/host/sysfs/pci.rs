//! The GPUs and NICs on the PCI bus, and their places in its tree.

use std::path::{Path, PathBuf};

use gpuvet_model::readings::host::Endpoint;
use gpuvet_model::types::id::PciAddress;

use crate::host::attribute::{Result, Unreadable, file_name, list, text};

pub(super) const NVIDIA: &str = "0x10de";
pub(super) const MELLANOX: &str = "0x15b3";
const DISPLAY_CLASS: &str = "0x03";
const NETWORK_CLASS: &str = "0x02";
/// The device id of the function through which a ConnectX-8 reaches a GPU beside a Grace CPU.
const DATA_DIRECT: &str = "0x2100";

/// What gpuvet wants to know of the bus. The files are the kernel's own copies, so none can block.
#[derive(Default)]
pub(super) struct Bus {
    /// NVIDIA's GPUs and Mellanox's NICs.
    pub(super) devices: Vec<PciDevice>,
    pub(super) has_data_direct: bool,
}

pub(super) struct PciDevice {
    /// Its place in the tree, below the directories of its ports.
    pub(super) directory: PathBuf,
    pub(super) endpoint: Endpoint,
}

/// NVIDIA's GPUs and Mellanox's NICs. This cannot block.
///
/// It is empty unless the whole bus can be read, since a partial list would show a port with
/// nothing below it.
pub fn endpoints(sysfs: &Path) -> Vec<Endpoint> {
    let devices = Bus::read(sysfs).unwrap_or_default().devices;
    devices.into_iter().map(|device| device.endpoint).collect()
}

/// The GPUs that a driver other than NVIDIA's has, or is about to get.
pub fn passed_through(sysfs: &Path) -> Vec<PciAddress> {
    let is_another = |driver: &str| !matches!(driver, "nvidia" | "(null)" | "");
    let has_another = |gpu: &&Path| {
        let bound = gpu.join("driver").read_link().map(|it| file_name(&it));
        let next = text(&gpu.join("driver_override")).ok().flatten();
        bound.is_ok_and(|it| is_another(&it)) || next.is_some_and(|it| is_another(&it))
    };
    let bus = Bus::read(sysfs).unwrap_or_default();
    bus.gpus().filter(has_another).filter_map(slot_of).collect()
}

impl Bus {
    pub(super) fn read(sysfs: &Path) -> Result<Self> {
        let mut bus = Self::default();
        for link in list(&sysfs.join("bus/pci/devices"))? {
            let is_first_function = file_name(&link).ends_with(".0");
            if is_first_function {
                bus.add(&link)?;
            }
        }
        Ok(bus)
    }

    /// The directory of each GPU.
    pub(super) fn gpus(&self) -> impl Iterator<Item = &Path> {
        let gpus = self.devices.iter().filter(|device| device.endpoint.is_gpu);
        gpus.map(|gpu| gpu.directory.as_path())
    }

    fn add(&mut self, link: &Path) -> Result<()> {
        let vendor = text(&link.join("vendor"))?.unwrap_or_default();
        if vendor != NVIDIA && vendor != MELLANOX {
            return Ok(());
        }
        let class = text(&link.join("class"))?.unwrap_or_default();
        let is_gpu = vendor == NVIDIA && class.starts_with(DISPLAY_CLASS);
        let is_nic = vendor == MELLANOX && class.starts_with(NETWORK_CLASS);
        if is_gpu || is_nic {
            self.devices.extend(pci_device(link, is_gpu)?);
        } else if vendor == MELLANOX {
            self.has_data_direct |= text(&link.join("device"))?.as_deref() == Some(DATA_DIRECT);
        }
        Ok(())
    }
}

fn pci_device(link: &Path, is_gpu: bool) -> Result<Option<PciDevice>> {
    let Some(pci) = slot_of(link) else {
        return Ok(None);
    };
    let directory = link
        .canonicalize()
        .map_err(|error| Unreadable::new(link, error))?;
    let above = directory.ancestors().skip(1);
    let above = above
        .filter_map(|port| file_name(port).parse().ok())
        .collect();
    let endpoint = Endpoint { pci, is_gpu, above };
    Ok(Some(PciDevice {
        directory,
        endpoint,
    }))
}

/// `None` for a directory that is not a PCI device's.
pub(super) fn slot_of(directory: &Path) -> Option<PciAddress> {
    file_name(directory).parse().ok()
}

/// The bridges from a device up to its root port, nearest first.
pub(super) fn bridges_above(device: &Path) -> Vec<&Path> {
    let ancestors = device.ancestors().skip(1);
    ancestors
        .take_while(|directory| slot_of(directory).is_some())
        .collect()
}

/// The bridges that data crosses between two devices, without the one at which it turns round.
/// `None` if they share no switch, so that it goes through the CPU.
pub(super) fn bridges_between<'a>(one: &'a Path, other: &'a Path) -> Option<Vec<&'a Path>> {
    let mut above_one = bridges_above(one);
    let mut above_other = bridges_above(other);
    if above_one.last()? != above_other.last()? {
        return None;
    }
    while !above_one.is_empty() && above_one.last() == above_other.last() {
        above_one.pop();
        above_other.pop();
    }
    Some([above_one, above_other].concat())
}
