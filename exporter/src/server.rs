//! Answers Prometheus. No request changes anything, and none can hold a thread for long.

use std::fmt::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gpuvet_os::listener;
use gpuvet_os::task::{self, Next, Task, Wakeup};
use gpuvet_report::metrics::CONTENT_TYPE;

use crate::http::{Request, Response, Status};

/// How many clients get metrics at once.
const THREADS: usize = 4;

/// What a server has to give.
pub trait Pages: Sync {
    /// The path of each page.
    const PATHS: &[&str];

    /// Whether there is anything true to say. If not, a scrape fails.
    fn are_ready(&self) -> bool {
        true
    }

    /// Writes the page at one of [`Self::PATHS`].
    fn write(&self, path: &str, to: &mut impl Write) -> fmt::Result;
}

/// Opens the port that the config's `key` names. Returns `None` if that is empty.
pub fn listen(address: &str, key: &str) -> Result<Option<TcpListener>> {
    if address.is_empty() {
        return Ok(None);
    }
    let port = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address} ({key})"))?;
    Ok(Some(port))
}

/// Starts the threads that answer on the port.
pub fn serve(port: TcpListener, pages: &'static impl Pages) -> Result<()> {
    let port = Arc::new(port);
    for _ in 0..THREADS {
        let port = Arc::clone(&port);
        let server = Box::new(Server { pages, port });
        task::spawn("metrics_server", server, &Wakeup::default())?;
    }
    Ok(())
}

/// Answers one request in each step. Several share the port.
struct Server<P: 'static> {
    pages: &'static P,
    port: Arc<TcpListener>,
}

impl<P: Pages> Task for Server<P> {
    fn step(&mut self) -> Result<Next> {
        if let Some(stream) = listener::accept(self.port.as_ref()) {
            // Only a client that has gone or stalled fails this, and none may fill the log.
            self.answer(&stream).ok();
        }
        Ok(Next::Now)
    }
}

impl<P: Pages> Server<P> {
    fn answer(&self, stream: &TcpStream) -> Result<()> {
        let route = self.route(Request::read(stream));
        let status = route.as_ref().err().copied().unwrap_or(Status::Ok);
        let mut response = Response::start(stream, status, CONTENT_TYPE)?;
        match route {
            Ok(path) => self.pages.write(&path, &mut response)?,
            Err(Status::Unavailable) => writeln!(response, "there is no recent reading")?,
            Err(_) => writeln!(response, "GET {}", P::PATHS.join(" or "))?,
        }
        Ok(response.finish()?)
    }

    /// Returns the path of the page that the request gets, or why it gets none.
    fn route(&self, request: Option<Request>) -> Result<String, Status> {
        let request = request.ok_or(Status::BadRequest)?;
        if request.method != "GET" {
            return Err(Status::MethodNotAllowed);
        }
        if !P::PATHS.contains(&request.path.as_str()) {
            return Err(Status::NotFound);
        }
        if !self.pages.are_ready() {
            return Err(Status::Unavailable);
        }
        Ok(request.path)
    }
}
