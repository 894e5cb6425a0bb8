//! The NVIDIA GPUs that Slurm hands out on a node.

use std::collections::BTreeSet;

use crate::types::id::{GpuIdentity, PciAddress};

/// From this release on, a MIG instance has no `Links`, by which Slurm sorts what it detects.
const MIG_LAST_SINCE: [u32; 3] = [23, 2, 7];

/// A `File=` of gres.conf, or the first of a MIG instance's `MultipleFiles=`.
#[derive(Debug, Clone, PartialEq)]
pub struct DeviceFile {
    /// As gres.conf gives it.
    pub path: String,
    /// `N` of the `/dev/nvidiaN` that it is. `None` if it is not an NVIDIA GPU's.
    pub minor: Option<u32>,
    /// For a MIG instance, `N` of its `nvidia-capN`.
    pub capability: Option<u32>,
}

impl DeviceFile {
    /// Goes by the name alone, for a file that cannot be examined.
    pub fn named(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        let number = name.strip_prefix("nvidia");
        Self {
            path: path.into(),
            minor: number.and_then(|number| number.parse().ok()),
            capability: None,
        }
    }
}

/// The order in which Slurm numbers a node's GPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Order {
    /// That of the files in gres.conf.
    #[default]
    Listed,
    /// NVML's, with `AutoDetect=nvml` or `full`.
    Nvml,
    /// That of the minors, with `AutoDetect=nvidia`.
    Minor,
}

/// Where Slurm puts MIG instances among the GPUs that it has detected through NVML.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MigOrder {
    /// Each GPU's instances are in that GPU's place.
    InPlace,
    /// After all whole GPUs, in the order of their device files.
    Last,
}

impl MigOrder {
    /// That of the Slurm whose `--version` has printed this, such as `slurm-wlm 22.05.8`.
    pub fn of_version(printed: &str) -> Option<Self> {
        let version = printed.split_whitespace().last()?;
        let mut numbers = version
            .split(['.', '-'])
            .map(|number| number.parse::<u32>().ok());
        let version = [numbers.next()??, numbers.next()??, numbers.next()??];
        Some(if version < MIG_LAST_SINCE {
            Self::InPlace
        } else {
            Self::Last
        })
    }
}

/// One position in Slurm's list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Position<'a> {
    pub gpu: &'a GpuIdentity,
    /// It is a MIG instance of that GPU.
    pub is_instance: bool,
}

/// What is known where no config promises GPUs, so that a node is held to those that it has had.
///
/// The scheduler then hands out whatever a driver shows it, and that driver may come at any time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LearntGpus {
    /// The GPUs that another driver has, as for a virtual machine.
    pub passed_through: Vec<PciAddress>,
    /// An operator replaces the driver, which can leave gpuvet alone with the old library.
    pub driver_is_managed: bool,
}

/// What slurm.conf and gres.conf give a node. The default is a node without NVIDIA GPUs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ExpectedGpus {
    /// One for each position in Slurm's list. Empty if Slurm detects the GPUs by itself.
    pub files: Vec<DeviceFile>,
    /// The count in slurm.conf, where there are no files. Under MIG it counts instances.
    pub detected: usize,
    /// Neither slurm.conf nor slurmctld has the node. It has yet to register, or runs no jobs.
    pub unlisted: bool,
    /// The node also hands out parts of its GPUs, as `shard` or `mps`.
    pub shares: bool,
    /// It has `AutoDetect=full`, with which the GPUs may be another vendor's.
    pub any_vendor: bool,
    pub(crate) order: Order,
}

impl ExpectedGpus {
    /// The minors of the listed GPUs. A GPU with many MIG instances has one.
    pub fn minors(&self) -> BTreeSet<u32> {
        self.files.iter().filter_map(|file| file.minor).collect()
    }

    /// How many GPUs the driver should have.
    pub fn count(&self) -> usize {
        self.minors().len() + self.detected
    }

    /// Whether Slurm hands out no NVIDIA GPU on this node.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// Whether no job can get the GPU with this minor. It may be a display adapter, or one that an
    /// admin has left out of gres.conf.
    pub fn leaves_out(&self, minor: Option<u32>) -> bool {
        if self.is_empty() {
            return true;
        }
        match minor {
            Some(minor) if !self.files.is_empty() => !self.minors().contains(&minor),
            _ => false,
        }
    }

    /// What is at a position in Slurm's list. `None` unless that is certain.
    pub(super) fn at<'a>(
        &self,
        position: usize,
        known: &[&'a GpuIdentity],
        mig_order: MigOrder,
    ) -> Option<Position<'a>> {
        let mut offered = known.to_vec();
        offered.retain(|gpu| !self.leaves_out(gpu.minor));
        match self.order {
            Order::Listed => {
                let file = self.files.get(position)?;
                let minor = file.minor?;
                let gpu = offered.into_iter().find(|gpu| gpu.minor == Some(minor))?;
                let is_instance = file.capability.is_some();
                return Some(Position { gpu, is_instance });
            }
            // NVML numbers GPUs by address, which holds when a lost GPU shifts the numbers.
            Order::Nvml => offered.sort_by_key(|gpu| gpu.pci),
            Order::Minor => offered.sort_by_key(|gpu| (gpu.minor, gpu.pci)),
        }

        let mut positions = Vec::new();
        for gpu in offered {
            let instances = self.instances_of(gpu);
            let is_instance = instances > 0;
            positions.extend(vec![Position { gpu, is_instance }; instances.max(1)]);
        }
        if positions.len() != self.files.len() + self.detected {
            return None;
        }
        if mig_order == MigOrder::Last {
            // The sort is stable, so the whole GPUs keep their order.
            positions.sort_by_key(|at| at.is_instance.then_some(at.gpu.minor));
        }
        positions.get(position).copied()
    }

    /// How many MIG instances of this GPU a Slurm that detects GPUs hands out.
    fn instances_of(&self, gpu: &GpuIdentity) -> usize {
        if self.order != Order::Nvml {
            return 0;
        }
        if self.files.is_empty() {
            return gpu.instances.len();
        }
        let own = self.files.iter().filter(|file| file.minor == gpu.minor);
        own.filter(|file| file.capability.is_some()).count()
    }

    /// The `nvidia-capN` of the MIG instance at a position, where gres.conf alone sets the order.
    pub(super) fn capability_at(&self, position: usize) -> Option<u32> {
        let file = self.files.get(position)?;
        file.capability.filter(|_| self.order == Order::Listed)
    }
}
