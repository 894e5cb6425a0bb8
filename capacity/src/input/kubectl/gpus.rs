//! The GPUs that a pod asks for.

use std::collections::BTreeSet;

use serde_json::Value;

use super::objects::{ClaimTemplateSpec, Container, PodSpec};
use crate::planning::kubernetes_pool::{SEVENTHS, WHOLE_GPU, sevenths_of};

/// The classes of NVIDIA's DRA driver.
const GPU_CLASS: &str = "gpu.nvidia.com";
const MIG_CLASS: &str = "mig.nvidia.com";
/// The labels by which pods choose a type of GPU.
const TYPE_LABELS: [&str; 2] = ["nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"];
/// More than any node has of anything.
const MOST_IN_A_CONTAINER: f64 = 65_536.0;
/// The suffixes of a quantity that a count of devices can have.
const SUFFIXES: [(&str, f64); 3] = [("m", 0.001), ("k", 1000.0), ("Ki", 1024.0)];

/// What one pod asks for.
#[derive(Default)]
pub(super) struct Request<'a> {
    /// In sevenths of a GPU, so that MIG instances add up exactly.
    pub sevenths: u64,
    /// The resources that those are.
    pub counted: Vec<&'a str>,
    /// A resource that may be a GPU, or an unknown part of one.
    pub uncounted: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn of(pod: &'a PodSpec) -> Result<Self, String> {
        let containers = pod.containers.iter().chain(&pod.init_containers);
        let names: BTreeSet<&str> = containers.flat_map(resource_names).collect();

        let mut request = Self::default();
        for name in names {
            let Some(sevenths) = sevenths_of(name) else {
                if name.starts_with("nvidia.com/") || name.ends_with("/gpu") {
                    request.uncounted = Some(name);
                }
                continue;
            };
            let count = count_in_pod(pod, name)?;
            if count > 0 {
                request.sevenths += count * sevenths;
                request.counted.push(name);
            }
        }
        Ok(request)
    }

    /// Such as `mig-3g.40gb` or the product that the pod selects, or else `gpu`.
    pub fn gpu_type(&self, pod: &'a PodSpec) -> &'a str {
        if let [only] = self.counted[..]
            && only != WHOLE_GPU
        {
            return only.trim_start_matches("nvidia.com/");
        }
        let mut selected = TYPE_LABELS
            .iter()
            .filter_map(|it| pod.node_selector.get(*it));
        selected.next().map_or("gpu", String::as_str)
    }
}

fn resource_names(container: &Container) -> impl Iterator<Item = &str> {
    let resources = &container.resources;
    let names = resources.limits.keys().chain(resources.requests.keys());
    names.map(String::as_str)
}

/// The most that the pod needs at once, as the scheduler has it. Init containers run one by one,
/// and a sidecar among them goes on beside all that come after it.
fn count_in_pod(pod: &PodSpec, resource: &str) -> Result<u64, String> {
    let mut lasting = 0;
    let mut most = 0;
    for container in &pod.init_containers {
        let count = count_in_container(container, resource)?;
        most = most.max(lasting + count);
        if container.restart_policy == "Always" {
            lasting += count;
        }
    }
    for container in &pod.containers {
        lasting += count_in_container(container, resource)?;
    }
    Ok(most.max(lasting))
}

fn count_in_container(container: &Container, resource: &str) -> Result<u64, String> {
    let resources = &container.resources;
    let limit = resources.limits.get(resource);
    let Some(quantity) = limit.or(resources.requests.get(resource)) else {
        return Ok(0);
    };
    whole_number(quantity).ok_or_else(|| format!("{quantity} is no count of {resource}"))
}

fn whole_number(quantity: &Value) -> Option<u64> {
    let number = match quantity {
        Value::String(text) => parse_quantity(text)?,
        other => other.as_f64()?,
    };
    let is_count = (0.0..=MOST_IN_A_CONTAINER).contains(&number) && number.fract() == 0.0;
    is_count.then_some(number as u64)
}

fn parse_quantity(text: &str) -> Option<f64> {
    for (suffix, factor) in SUFFIXES {
        if let Some(number) = text.strip_suffix(suffix) {
            return Some(number.parse::<f64>().ok()? * factor);
        }
    }
    text.parse().ok()
}

/// The sevenths of a GPU that a claim from this template gets. `None` if only its allocation tells.
pub(super) fn of_claim_template(template: &ClaimTemplateSpec) -> Option<u64> {
    let mut sevenths = 0;
    for request in &template.spec.devices.requests {
        let request = request.exactly.as_deref().unwrap_or(request);
        match request.device_class_name.as_str() {
            GPU_CLASS if request.allocation_mode != "All" => {
                sevenths += u64::from(request.count.unwrap_or(1)) * SEVENTHS;
            }
            // One with no class has a list of choices.
            GPU_CLASS | MIG_CLASS | "" => return None,
            _ => {}
        }
    }
    Some(sevenths)
}
