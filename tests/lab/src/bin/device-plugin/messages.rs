//! The fields that the lab uses of the kubelet's device plugin API, `v1beta1`.

use prost::Message;

#[derive(Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub endpoint: String,
    #[prost(string, tag = "3")]
    pub resource_name: String,
}

#[derive(Message)]
pub struct Options {
    #[prost(bool, tag = "2")]
    pub has_preferences: bool,
}

#[derive(Message, Clone, PartialEq)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

#[derive(Message, PartialEq)]
pub struct Devices {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}

/// The request of `Allocate`, and both the request and the answer of `GetPreferredAllocation`.
#[derive(Message)]
pub struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Claim>,
}

#[derive(Message)]
pub struct Claim {
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
    /// How many of them to prefer.
    #[prost(uint32, tag = "3")]
    pub size: u32,
}

#[derive(Message)]
pub struct Allocations {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Allocation>,
}

#[derive(Message)]
pub struct Allocation {
    #[prost(btree_map = "string, string", tag = "1")]
    pub variables: std::collections::BTreeMap<String, String>,
}
