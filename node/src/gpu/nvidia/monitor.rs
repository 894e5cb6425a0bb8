//! The parent's side of `gpuvet-nvml monitor`.

use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;
use std::{mem, thread};

use gpuvet_model::readings::gpu::{Devices, Driver};

use super::sampler::{send, spawn_on_socket};
use crate::gpu::driver::Monitor;

/// A child that prints all readings once it has started, and again for each byte of its input.
pub struct MonitorProcess {
    socket: BufReader<UnixStream>,
    /// What has come so far of the next answer.
    line: Vec<u8>,
    is_asked: bool,
}

impl MonitorProcess {
    pub fn start(command: Command) -> io::Result<Self> {
        let (mut child, socket) = spawn_on_socket(command)?;
        thread::Builder::new().spawn(move || child.wait())?;
        Ok(Self {
            socket: BufReader::new(socket),
            line: Vec::new(),
            is_asked: true,
        })
    }
}

impl Monitor for MonitorProcess {
    fn read(&mut self, patience: Duration) -> io::Result<Option<Devices>> {
        if !mem::replace(&mut self.is_asked, true) {
            send(self.socket.get_ref(), b"\n");
        }
        self.socket.get_ref().set_read_timeout(Some(patience))?;
        match self.socket.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            read => read?,
        };
        self.is_asked = false;
        // `from_slice` would give the watcher a second copy of all the code that reads a `Driver`.
        let line = String::from_utf8(mem::take(&mut self.line)).map_err(io::Error::other)?;
        match serde_json::from_str(&line)? {
            Driver::Ready(devices) => Ok(Some(devices)),
            other => Err(io::Error::other(format!("{other:?}"))),
        }
    }
}

impl Drop for MonitorProcess {
    fn drop(&mut self) {
        // The child ends with its input. This fails only if it has gone already.
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
    }
}
