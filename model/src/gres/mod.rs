//! The GPUs that Slurm believes a node has, and which of them a job got.

pub mod lines;
mod promise;

pub use promise::{DeviceFile, Promise};

use crate::id::{GpuIdentity, GpuUuid};

/// A job's GPUs on this node. `None` stands for one that cannot be told for certain.
pub type JobGpus = Vec<Option<GpuUuid>>;

/// Resolves the prolog's `SLURM_JOB_GPUS` and `CUDA_VISIBLE_DEVICES` against this boot's GPUs, lost ones included.
pub fn job_gpus(positions: &str, visible: &str, promise: Option<&Promise>, known: &[&GpuIdentity]) -> JobGpus {
    if promise.is_some_and(Promise::is_empty) {
        return Vec::new();
    }
    let mut visible = visible.split(',');
    let resolve = |position: &str| match visible.next() {
        Some(uuid) if uuid.starts_with("GPU-") => Some(GpuUuid(uuid.into())),
        Some(instance) if instance.starts_with("MIG-") => None,
        _ => Some(promise?.gpu_at(position.trim().parse().ok()?, known)?.uuid.clone()),
    };
    positions.split(',').filter(|position| !position.is_empty()).map(resolve).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{h100, promise};

    /// The NVML indices of a job's GPUs, on a node whose minors are 2, 0, 3, 1 in NVML's order.
    fn indices(gres: &str, gres_conf: &str, positions: &str, visible: &str) -> Vec<Option<u32>> {
        let gpus: Vec<_> = (0..)
            .zip([2, 0, 3, 1])
            .map(|(index, minor)| GpuIdentity { minor: Some(minor), ..h100(index).id })
            .collect();
        let promise = promise(&format!("NodeName=n[1-2] Gres={gres}"), gres_conf);
        job_gpus(positions, visible, promise.as_ref(), &gpus.iter().collect::<Vec<_>>())
            .iter()
            .map(|uuid| gpus.iter().find(|gpu| Some(&gpu.uuid) == uuid.as_ref()).map(|gpu| gpu.index))
            .collect()
    }

    #[test]
    fn a_position_is_neither_a_minor_nor_an_index() {
        assert_eq!(indices("gpu:3", "Name=gpu File=/dev/nvidia[0,2,3]", "0,1", "0,1"), [Some(1), Some(0)]);
        let reversed = "Name=gpu File=/dev/nvidia3\nName=gpu File=/dev/nvidia1";
        assert_eq!(indices("gpu:2", reversed, "0,1", ""), [Some(2), Some(3)]);
    }

    #[test]
    fn types_come_in_the_order_of_slurm_conf() {
        let types = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
        assert_eq!(indices("gpu:b:2,gpu:a:2", types, "0,2", ""), [Some(0), Some(1)]);
    }

    #[test]
    fn autodetect_has_its_own_order() {
        assert_eq!(indices("gpu:4", "AutoDetect=nvml", "0,3", ""), [Some(0), Some(3)]);
        assert_eq!(indices("gpu:2", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]", "0", ""), [Some(2)]);
        assert_eq!(indices("gpu:4", "AutoDetect=nvidia", "0", ""), [Some(1)]);
    }

    #[test]
    fn a_uuid_from_slurm_wins() {
        assert_eq!(indices("gpu:4", "Name=gpu File=/dev/nvidia[0-3]", "0", &h100(2).id.uuid.0), [Some(2)]);
    }

    #[test]
    fn what_is_ambiguous_is_unknown() {
        assert_eq!(indices("gpu:3", "AutoDetect=nvml", "0", ""), [None], "which three of the four?");
        assert_eq!(indices("gpu:4", "AutoDetect=nvml", "0", "MIG-1234"), [None]);
        assert_eq!(indices("gpu:4", "Name=gpu File=/dev/nvidia[0-3]", "9,x", ""), [None, None]);
    }

    #[test]
    fn no_variable_and_another_vendor_mean_no_gpus() {
        assert_eq!(indices("gpu:4", "AutoDetect=nvml", "", ""), []);
        assert_eq!(indices("gpu:4", "AutoDetect=rsmi", "0", ""), []);
    }
}
