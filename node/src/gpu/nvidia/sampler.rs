//! The parent's side of `gpuvet-sampler`.

use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::net::SendFlags;

use super::protocol;
use crate::gpu::driver::{OnSample, SampledGpus, Sampler};

/// A child that prints a sample each second and whenever input arrives, until its input ends.
pub struct SamplerProcess {
    child: Child,
    /// The child's input and output.
    socket: UnixStream,
}

impl SamplerProcess {
    /// Starts the child, and a thread that reads its samples for as long as it lives.
    pub fn start(command: Command, on_sample: OnSample) -> io::Result<Self> {
        let (child, socket) = spawn_on_socket(command)?;
        let output = socket.try_clone()?;
        thread::Builder::new()
            .name("samples".into())
            .spawn(move || read_samples(output, on_sample))?;
        Ok(Self { child, socket })
    }
}

/// Starts a child whose input and output are the other end of the socket that is returned.
pub fn spawn_on_socket(mut command: Command) -> io::Result<(Child, UnixStream)> {
    let (socket, childs_end) = UnixStream::pair()?;
    let child = command
        .stdin(OwnedFd::from(childs_end.try_clone()?))
        .stdout(OwnedFd::from(childs_end))
        .stderr(Stdio::null())
        .spawn()?;
    Ok((child, socket))
}

/// It never blocks, and fails only for a child that is stuck or has gone.
pub fn send(socket: &UnixStream, bytes: &[u8]) {
    let _ = rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

fn read_samples(output: UnixStream, mut on_sample: OnSample) {
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        if let Ok(sample) = serde_json::from_str(&line) {
            on_sample(sample);
        }
    }
}

// These calls fail only for a child that is stuck or has gone, which the caller sees anyway.
impl Sampler for SamplerProcess {
    fn add(&self, gpus: &SampledGpus) {
        if let Ok(json) = serde_json::to_string(gpus) {
            send(&self.socket, (json + "\n").as_bytes());
        }
    }

    fn sample_now(&self) {
        send(&self.socket, b"\n");
    }

    fn list_processes(&self) {
        send(&self.socket, &[protocol::LIST_PROCESSES]);
    }

    fn ask_to_stop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn kill(&mut self) {
        let _ = self.child.kill();
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}
