//! From the kubelet's names for a pod's devices to the node's GPUs.

use gpuvet_model::readings::allocation::{JobGpus, Portion};
use gpuvet_model::types::id::{GpuIdentity, GpuUuid};

use crate::kubelet::Device;
use crate::objects::resource_slice::ResourceSlice;

/// What the node hands out.
#[derive(Default)]
pub struct Offer<'a> {
    /// This boot's GPUs.
    pub gpus: &'a [&'a GpuIdentity],
    /// All ids of the device plugins.
    pub ids: &'a [Device],
    /// Those of the DRA driver.
    pub slices: &'a [ResourceSlice],
}

/// A pod's GPUs. Each list has one item for each GPU or MIG instance.
#[derive(Debug, Default, PartialEq)]
pub struct PodGpus {
    /// The GPUs themselves.
    pub gpus: JobGpus,
    /// How much it has of each.
    pub portions: Vec<Portion>,
    /// The same as a number, or empty unless that is known of each.
    pub shares: Vec<f64>,
}

impl Offer<'_> {
    /// What a pod with these devices has. `shares_claims` says that others may have its claims.
    pub fn resolve(&self, devices: &[Device], shares_claims: bool) -> PodGpus {
        let mut found = PodGpus::default();
        let mut shares = Vec::new();
        for physical in Device::each_physical(devices) {
            let is_shared = match physical {
                Device::Plugin(_) => !devices.contains(&physical),
                Device::Claimed { .. } => shares_claims,
            };
            let (gpu, instance) = self.find(&physical);
            found.gpus.push(gpu.map(|gpu| gpu.uuid.clone()));
            found.portions.push(match instance {
                Some(instance) => Portion::Instance(instance),
                None if is_shared => Portion::Shareable,
                None => Portion::Whole,
            });
            shares.push(match is_shared {
                true => self.share(&physical, devices),
                false => Some(1.0),
            });
        }
        found.shares = Option::from_iter(shares).unwrap_or_default();
        found
    }

    /// The part of a device's replicas that are among `held`.
    fn share(&self, physical: &Device, held: &[Device]) -> Option<f64> {
        let replicas = |all: &[Device]| all.iter().filter(|it| it.physical() == *physical).count();
        let all = replicas(self.ids);
        (all > 0).then(|| (replicas(held) as f64 / all as f64).min(1.0))
    }

    /// The GPU, and for a MIG instance also that, each if it is known.
    fn find(&self, device: &Device) -> (Option<&GpuIdentity>, Option<Option<GpuUuid>>) {
        let id = match device {
            Device::Plugin(id) => id.as_str(),
            Device::Claimed { pool, name } => {
                ResourceSlice::uuid(self.slices, pool, name).unwrap_or_default()
            }
        };
        let mut gpus = self.gpus.iter().copied();
        let by_id = |gpu: Option<&GpuIdentity>, number: &str| {
            let mut instances = gpu?.instances.iter();
            let (uuid, _) = instances.find(|(_, id)| number.parse() == Ok(*id))?;
            Some(uuid.clone())
        };

        if id.starts_with("MIG-") {
            let gpu = gpus.find(|gpu| gpu.instances.iter().any(|(uuid, _)| uuid.0 == id));
            (gpu, Some(Some(GpuUuid(id.into()))))
        } else if let Some(file) = id.strip_prefix("nvidia") {
            // GKE's plugin goes by device files: `nvidia0`, and `nvidia0/gi3`.
            let (minor, instance) = split(file, "/gi");
            let gpu = gpus.find(|gpu| gpu.minor.is_some() && gpu.minor == minor.parse().ok());
            (gpu, instance.map(|number| by_id(gpu, number)))
        } else {
            // With `deviceIDStrategy: index`, a GPU is `0` and its second instance `0:1`.
            let (name, place) = split(id, ":");
            let gpu = gpus.find(|gpu| gpu.uuid.0 == name || name.parse() == Ok(gpu.index));
            let at =
                |place: &str| Some(gpu?.instances.get(place.parse::<usize>().ok()?)?.0.clone());
            (gpu, place.map(at))
        }
    }
}

fn split<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// GPU 0 is `/dev/nvidia1`. GPU 1 is `/dev/nvidia0`, and has two MIG instances.
    fn resolve(devices: &[Device], shares_claims: bool) -> String {
        let gpu = |index: u32, instances: &[u32]| GpuIdentity {
            index,
            uuid: GpuUuid(format!("GPU-{index}")),
            minor: Some(1 - index),
            instances: Vec::from_iter(
                instances
                    .iter()
                    .map(|&id| (GpuUuid(format!("MIG-{id}")), id)),
            ),
            ..GpuIdentity::default()
        };
        let slice = |generation: u32, uuid: &str| {
            let device = json!({"name": "gpu-0", "attributes": {"uuid": {"string": uuid}}});
            let pool = json!({"name": "n1", "generation": generation});
            serde_json::from_value(json!({"spec": {"pool": pool, "devices": [device]}})).unwrap()
        };
        let offer = Offer {
            gpus: &[&gpu(0, &[]), &gpu(1, &[3, 9])],
            ids: &Vec::from_iter((0..4).map(|replica| Device::Plugin(format!("GPU-0::{replica}")))),
            slices: &[slice(1, "GPU-1"), slice(2, "GPU-0")],
        };
        let found = offer.resolve(devices, shares_claims);
        let words = found
            .gpus
            .iter()
            .zip(&found.portions)
            .map(|(gpu, portion)| {
                let portion = match portion {
                    Portion::Whole => "whole",
                    Portion::Shareable => "shared",
                    Portion::Instance(instance) => {
                        instance.as_ref().map_or("MIG-?", |uuid| &uuid.0)
                    }
                };
                format!("{} {portion}", gpu.as_ref().map_or("?", |uuid| &uuid.0))
            });
        format!("{} {:?}", Vec::from_iter(words).join(", "), found.shares)
    }

    #[test]
    fn each_plugins_ids_lead_to_the_right_gpu() {
        for (ids, expected) in [
            ("GPU-0", "GPU-0 whole [1.0]"),
            ("0", "GPU-0 whole [1.0]"),
            ("nvidia1", "GPU-0 whole [1.0]"),
            ("MIG-3 MIG-9", "GPU-1 MIG-3, GPU-1 MIG-9 [1.0, 1.0]"),
            ("1:1", "GPU-1 MIG-9 [1.0]"),
            ("nvidia0/gi9", "GPU-1 MIG-9 [1.0]"),
            ("nvidia0/gi4", "GPU-1 MIG-? [1.0]"),
            ("GPU-0::1", "GPU-0 shared [0.25]"),
            ("GPU-0::1 GPU-0::3", "GPU-0 shared [0.5]"),
            ("nvidia1/vgpu0", "GPU-0 shared []"),
            ("MIG-3::1", "GPU-1 MIG-3 []"),
            ("GPU-7 nvidiax", "? whole, ? whole [1.0, 1.0]"),
        ] {
            let devices = Vec::from_iter(ids.split(' ').map(|id| Device::Plugin(id.into())));
            assert_eq!(resolve(&devices, false), expected, "{ids}");
        }
    }

    #[test]
    fn a_claimed_device_is_what_the_newest_slice_says() {
        let claimed = |name: &str| Device::Claimed {
            pool: "n1".into(),
            name: name.into(),
        };
        assert_eq!(resolve(&[claimed("gpu-0")], false), "GPU-0 whole [1.0]");
        assert_eq!(resolve(&[claimed("gpu-0")], true), "GPU-0 shared []");
        assert_eq!(resolve(&[claimed("gpu-1")], false), "? whole [1.0]");
    }
}
