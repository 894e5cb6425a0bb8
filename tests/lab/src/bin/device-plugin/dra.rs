//! The kubelet's side of a DRA driver that has NVIDIA's name. A test makes the ResourceSlice.
//!
//! It cannot read a claim, so a claim must be named after its device.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use h2::RecvStream;
use http::Request;
use prost::Message;
use tokio::net::{UnixListener, UnixStream};

use crate::grpc::{self, Answer};

const DRIVER: &str = "gpu.nvidia.com";

#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    versions: Vec<String>,
}

#[derive(Message)]
struct Claims {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Claim {
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    name: String,
}

/// The answer to both preparing and unpreparing, by each claim's uid.
#[derive(Message)]
struct Outcomes {
    #[prost(btree_map = "string, message", tag = "1")]
    claims: BTreeMap<String, Devices>,
}

#[derive(Message, PartialEq)]
struct Devices {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

#[derive(Message, PartialEq)]
struct Device {
    #[prost(string, tag = "2")]
    pool: String,
    #[prost(string, tag = "3")]
    name: String,
}

/// Serves in the kubelet's `plugins_registry`, where the kubelet finds the socket by itself.
pub async fn offer(registry: &Path, pool: &'static str) -> Result<()> {
    let listener = UnixListener::bind(registry.join(DRIVER).with_added_extension("sock"))?;
    loop {
        tokio::spawn(serve(listener.accept().await?.0, pool));
    }
}

async fn serve(stream: UnixStream, pool: &'static str) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some(call) = connection.accept().await {
        let (request, responder) = call?;
        tokio::spawn(answer(request, Answer::begin(responder)?, pool));
    }
    Ok(())
}

async fn answer(request: Request<RecvStream>, answer: Answer, pool: &str) -> Result<()> {
    let (head, body) = request.into_parts();
    let prepares = match head.uri.path().rsplit('/').next().unwrap_or_default() {
        "GetInfo" => {
            return answer.end_with(&PluginInfo {
                kind: "DRAPlugin".into(),
                name: DRIVER.into(),
                versions: vec!["v1.DRAPlugin".into()],
            });
        }
        "NotifyRegistrationStatus" => return answer.end_with(&()),
        "NodePrepareResources" => true,
        "NodeUnprepareResources" => false,
        other => bail!("there is no method {other}"),
    };
    let outcome = |Claim { uid, name }| {
        let pool = pool.into();
        let devices = Vec::from_iter(prepares.then_some(Device { pool, name }));
        (uid, Devices { devices })
    };
    let Claims { claims } = grpc::receive(body).await?;
    answer.end_with(&Outcomes {
        claims: claims.into_iter().map(outcome).collect(),
    })
}
