//! Offers a node's simulated GPUs to its kubelet, as NVIDIA's device plugin does real ones.
//!
//! Each is an `nvidia.com/gpu` whose id is its UUID. A GPU with MIG instances offers those instead.
//! The one whose index is in the hardware's file `time-sliced` offers two replicas.

mod dra;
mod grpc;
mod messages;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use gpuvet_sim::Hardware;
use h2::RecvStream;
use http::Request;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use grpc::Answer;
use messages::{Allocation, Allocations, Claims, Device, Devices, Options, Registration};

const SOCKET: &str = "gpus.sock";
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Parser)]
struct Arguments {
    /// The directory of the node's simulated hardware
    hardware: PathBuf,
    /// The kubelet's device-plugins directory
    sockets: PathBuf,
    /// Be a DRA driver with this pool instead, in the kubelet's plugins_registry directory
    #[arg(long)]
    dra_pool: Option<String>,
}

fn main() -> Result<()> {
    let Arguments {
        hardware,
        sockets,
        dra_pool,
    } = Arguments::parse();
    let hardware = Hardware {
        directory: hardware,
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        if let Some(pool) = dra_pool {
            return dra::offer(&sockets, pool.leak()).await;
        }
        loop {
            if let Err(error) = offer(&hardware, sockets.clone()).await {
                eprintln!("{error:#}");
            }
            sleep(PAUSE).await;
        }
    })
}

/// Serves until the socket has gone, which is how a kubelet says that it has started anew.
async fn offer(hardware: &Hardware, sockets: PathBuf) -> Result<()> {
    let socket = sockets.join(SOCKET);
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;

    // The kubelet calls back before it answers.
    let own_socket = socket.clone();
    tokio::spawn(async move {
        let registration = Registration {
            version: "v1beta1".into(),
            endpoint: SOCKET.into(),
            resource_name: "nvidia.com/gpu".into(),
        };
        let kubelet = sockets.join("kubelet.sock");
        let method = "v1beta1.Registration/Register";
        if let Err(error) = grpc::call(&kubelet, method, &registration).await {
            eprintln!("cannot register: {error:#}");
            let _ = fs::remove_file(own_socket);
        }
    });

    while socket.exists() {
        if let Ok(accepted) = timeout(PAUSE, listener.accept()).await {
            tokio::spawn(serve(accepted?.0, hardware.clone()));
        }
    }
    Ok(())
}

async fn serve(stream: UnixStream, hardware: Hardware) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some(call) = connection.accept().await {
        let (request, responder) = call?;
        tokio::spawn(answer(request, Answer::begin(responder)?, hardware.clone()));
    }
    Ok(())
}

async fn answer(request: Request<RecvStream>, answer: Answer, hardware: Hardware) -> Result<()> {
    let (head, body) = request.into_parts();
    match head.uri.path().trim_start_matches("/v1beta1.DevicePlugin/") {
        "GetDevicePluginOptions" => answer.end_with(&Options {
            has_preferences: true,
        }),
        "ListAndWatch" => report_devices(answer, &hardware).await,
        "GetPreferredAllocation" => {
            let claims = grpc::receive(body).await?;
            answer.end_with(&lowest_indexes(claims, &devices(&hardware)?))
        }
        "Allocate" => answer.end_with(&allocate(grpc::receive(body).await?)),
        other => bail!("there is no method {other}"),
    }
}

async fn report_devices(mut answer: Answer, hardware: &Hardware) -> Result<()> {
    let mut reported = None;
    loop {
        let present = devices(hardware)?;
        if reported.as_ref() != Some(&present) {
            answer.send(&present)?;
            reported = Some(present);
        }
        sleep(PAUSE).await;
    }
}

fn devices(hardware: &Hardware) -> Result<Devices> {
    let mut devices = Vec::new();
    let time_sliced =
        fs::read_to_string(hardware.directory.join("time-sliced")).unwrap_or_default();
    for (index, gpu) in hardware.machine()?.gpus.into_iter().enumerate() {
        let health = if gpu.lost { "Unhealthy" } else { "Healthy" };
        let mut ids: Vec<_> = gpu.instances.into_iter().map(|mig| mig.gpu.uuid).collect();
        if time_sliced.parse() == Ok(index) {
            ids.extend((0..2).map(|replica| format!("{}::{replica}", gpu.uuid)));
        }
        if ids.is_empty() {
            ids.push(gpu.uuid);
        }
        devices.extend(ids.into_iter().map(|id| Device {
            id,
            health: health.into(),
        }));
    }
    Ok(Devices { devices })
}

/// So that a test knows which GPUs its pod has.
fn lowest_indexes(mut claims: Claims, all: &Devices) -> Claims {
    for claim in &mut claims.containers {
        let index = |id: &String| all.devices.iter().position(|device| device.id == *id);
        claim.ids.sort_by_key(index);
        claim.ids.truncate(claim.size as usize);
    }
    claims
}

fn allocate(claims: Claims) -> Allocations {
    let containers = claims.containers.iter().map(|claim| Allocation {
        variables: [("NVIDIA_VISIBLE_DEVICES".into(), claim.ids.join(","))].into(),
    });
    Allocations {
        containers: containers.collect(),
    }
}
