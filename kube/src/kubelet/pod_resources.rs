//! The calls of `v1.PodResourcesLister`, with only the fields that gpuvet reads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result};
use gpuvet_os::socket;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::grpc;
use crate::objects::pod::is_gpu_resource;

const SOCKET: &str = "pod-resources/kubelet.sock";
const GPU_DRIVER: &str = "gpu.nvidia.com";
/// What comes before a replica's number: in NVIDIA's plugin, and in GKE's.
const REPLICA: [&str; 2] = ["::", "/vgpu"];

/// This node's kubelet.
pub struct Kubelet {
    socket: PathBuf,
}

/// A pod that the kubelet has given devices to. The kubelet does not tell its uid.
#[derive(Debug, Clone, PartialEq)]
pub struct Holder {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The GPUs of all its containers, each once. Those of a plain init container are not listed.
    pub gpus: Vec<Device>,
}

/// A GPU or a part of one, as the kubelet names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// A device plugin's id.
    Plugin(String),
    /// A device of NVIDIA's DRA driver, which a ResourceSlice describes.
    Claimed {
        /// The slice's pool.
        pool: String,
        /// Its name in that pool.
        name: String,
    },
}

impl Device {
    /// The device that this is a replica of, or else itself.
    pub fn physical(&self) -> Self {
        let Self::Plugin(id) = self else {
            return self.clone();
        };
        let replica = REPLICA.iter().find_map(|mark| id.split_once(mark));
        Self::Plugin(replica.map_or(id.as_str(), |(physical, _)| physical).into())
    }

    /// The devices behind these, each once.
    pub fn each_physical(devices: &[Self]) -> BTreeSet<Self> {
        devices.iter().map(Self::physical).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
struct ListAnswer {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Clone, PartialEq, Message)]
struct AllocatableAnswer {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<PluginDevices>,
}

#[derive(Clone, PartialEq, Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ContainerResources>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerResources {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<PluginDevices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(Clone, PartialEq, Message)]
struct PluginDevices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct Claim {
    #[prost(message, repeated, tag = "4")]
    devices: Vec<ClaimedDevice>,
}

#[derive(Clone, PartialEq, Message)]
struct ClaimedDevice {
    #[prost(string, tag = "2")]
    driver: String,
    #[prost(string, tag = "3")]
    pool: String,
    #[prost(string, tag = "4")]
    name: String,
}

impl Kubelet {
    /// The kubelet whose directory this is.
    pub fn at(directory: &Path) -> Self {
        Self {
            socket: directory.join(SOCKET),
        }
    }

    /// Whether it listens, or else why not. It is asked nothing.
    pub fn listens(&self) -> Result<(), String> {
        let path = self.socket.display();
        match socket::connect(&self.socket) {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(format!("no kubelet listens on {path}")),
            Err(error) => Err(format!("cannot connect to {path}: {error}")),
        }
    }

    /// The pods that have a GPU, or a claim of any kind. Older kubelets also list finished pods.
    pub fn holders(&self, deadline: Instant) -> Result<Vec<Holder>> {
        let answer: ListAnswer = self.call("List", deadline)?;
        Ok(answer.pods.into_iter().filter_map(holder).collect())
    }

    /// The ids of all GPUs that device plugins offer, in use or not.
    pub fn offered_gpus(&self, deadline: Instant) -> Result<Vec<Device>> {
        let answer: AllocatableAnswer = self.call("GetAllocatableResources", deadline)?;
        Ok(answer.devices.into_iter().flat_map(gpu_ids).collect())
    }

    fn call<T: Message + Default>(&self, method: &str, deadline: Instant) -> Result<T> {
        let method = format!("v1.PodResourcesLister/{method}");
        grpc::call(&self.socket, &method, &(), deadline)
            .with_context(|| format!("cannot ask the kubelet at {}", self.socket.display()))
    }
}

fn holder(pod: PodResources) -> Option<Holder> {
    let mut gpus = Vec::new();
    let mut has_claim = false;
    for container in pod.containers {
        gpus.extend(container.devices.into_iter().flat_map(gpu_ids));
        for claimed in container.claims.into_iter().flat_map(|claim| claim.devices) {
            let ClaimedDevice { driver, pool, name } = claimed;
            has_claim = true;
            if driver == GPU_DRIVER {
                gpus.push(Device::Claimed { pool, name });
            }
        }
    }
    // The kubelet's order changes from one call to the next.
    gpus.sort();
    gpus.dedup();
    (has_claim || !gpus.is_empty()).then_some(Holder {
        namespace: pod.namespace,
        name: pod.name,
        gpus,
    })
}

/// A site can rename the resource, and NVIDIA's network operator has some in `nvidia.com` too.
fn gpu_ids(devices: PluginDevices) -> impl Iterator<Item = Device> {
    let all_are_gpus = is_gpu_resource(&devices.resource);
    let is_gpu =
        move |id: &String| all_are_gpus || id.starts_with("GPU-") || id.starts_with("MIG-");
    devices.ids.into_iter().filter(is_gpu).map(Device::Plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(devices: &[(&str, &str)]) -> ContainerResources {
        let devices = devices.iter().map(|(resource, id)| PluginDevices {
            resource: (*resource).into(),
            ids: vec![(*id).into()],
        });
        ContainerResources {
            devices: devices.collect(),
            claims: Vec::new(),
        }
    }

    fn gpus(containers: Vec<ContainerResources>) -> Option<Vec<Device>> {
        let pod = PodResources {
            containers,
            ..PodResources::default()
        };
        holder(pod).map(|holder| holder.gpus)
    }

    #[test]
    fn a_pod_has_the_gpus_of_all_its_containers_and_no_other_device() {
        let first = container(&[("nvidia.com/gpu", "1"), ("nvidia.com/hostdev", "0")]);
        let second = container(&[("example.com/h100", "GPU-a"), ("nvidia.com/gpu", "1")]);
        let expected = ["1", "GPU-a"].map(|id| Device::Plugin(id.into()));
        assert_eq!(gpus(vec![first, second]), Some(expected.into()));
        assert_eq!(gpus(vec![container(&[("rdma/hca", "0")])]), None);
    }

    #[test]
    fn another_drivers_claim_is_known_to_be_no_gpu() {
        let mut container = container(&[]);
        let device = ClaimedDevice {
            driver: "compute-domain.nvidia.com".into(),
            ..ClaimedDevice::default()
        };
        container.claims.push(Claim {
            devices: vec![device],
        });
        assert_eq!(gpus(vec![container]), Some(Vec::new()));
    }
}
