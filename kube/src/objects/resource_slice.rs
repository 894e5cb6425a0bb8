//! The devices that a DRA driver offers.

use std::time::Instant;

use serde::Deserialize;

use crate::api::{self, Api, Target};

/// Some of a pool's devices.
#[derive(Debug, Deserialize)]
pub struct ResourceSlice {
    spec: Spec,
}

#[derive(Debug, Deserialize)]
struct Spec {
    pool: Pool,
    #[serde(default)]
    devices: Vec<SliceDevice>,
}

#[derive(Debug, Deserialize)]
struct Pool {
    name: String,
    generation: u64,
}

#[derive(Debug, Deserialize)]
struct SliceDevice {
    name: String,
    #[serde(default)]
    attributes: Attributes,
}

#[derive(Debug, Default, Deserialize)]
struct Attributes {
    #[serde(alias = "gpu.nvidia.com/uuid")]
    uuid: Option<Attribute>,
}

#[derive(Debug, Deserialize)]
struct Attribute {
    string: Option<String>,
}

impl ResourceSlice {
    /// The slices of NVIDIA's GPU driver on this node.
    pub fn of_gpus(api: &Api, node: &str, deadline: Instant) -> api::Result<Vec<Self>> {
        let selector = format!("spec.nodeName={node},spec.driver=gpu.nvidia.com");
        let slices = Target::all("resource.k8s.io/v1", "resourceslices");
        api.list(&slices.with("fieldSelector", selector), deadline)
    }

    /// The UUID of a GPU or a MIG instance. Of a pool, only the newest generation counts.
    pub fn uuid<'a>(slices: &'a [Self], pool: &str, device: &str) -> Option<&'a str> {
        let specs = slices.iter().map(|slice| &slice.spec);
        let of_pool = specs.filter(|spec| spec.pool.name == pool);
        let newest = of_pool.clone().map(|spec| spec.pool.generation).max()?;
        let current = of_pool.filter(|spec| spec.pool.generation == newest);
        let mut devices = current.flat_map(|spec| &spec.devices);
        let found = devices.find(|found| found.name == device)?;
        found.attributes.uuid.as_ref()?.string.as_deref()
    }
}
