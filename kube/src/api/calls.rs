//! Get, list, watch, create and patch.

use std::io::{BufReader, Read};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuvet_model::types::text::printable;
use gpuvet_model::types::time::UnixTime;
use gpuvet_os::clock;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::{Agent, Body};

use super::error::{Error, Outcome, Result};
use super::items;
use super::target::Target;
use crate::access::{self, Access};

const JSON: &str = "application/json";
const PAGE: u32 = 500;
/// RBAC names the user, the verb, the resource and the namespace.
const LONGEST_MESSAGE: usize = 500;
const LONGEST_REFUSAL: u64 = 1 << 16;
/// The server ends a watch itself. One that goes on this much longer has lost its connection.
const WATCH_OVERDUE: Duration = Duration::from_secs(10);

/// The API server. Threads share it, and with it their connections.
#[derive(Default)]
pub struct Api {
    session: Mutex<Option<Arc<Session>>>,
    simulated_clock: Option<Box<dyn Fn() -> UnixTime + Send + Sync>>,
}

struct Session {
    access: Access,
    agent: Agent,
}

/// How a patch treats lists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Patch {
    /// A list in the patch replaces the object's.
    Merge,
    /// Lists that have a key, such as a node's conditions, are merged by it.
    Strategic,
}

/// What a watch reports.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Change<T> {
    /// The object is new, or the watch is.
    Added(T),
    /// The object as it is now.
    Modified(T),
    /// The object as it was last, or as it was when it stopped matching.
    Deleted(T),
    /// The watch cannot go on. List again.
    Error(Value),
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    metadata: PageMetadata,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(rename = "continue", default)]
    next: String,
    #[serde(rename = "resourceVersion", default)]
    version: String,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

struct Call<'a> {
    verb: &'static str,
    method: Method,
    target: &'a Target,
    body: Option<(&'static str, &'a Value)>,
    deadline: Instant,
}

impl Api {
    /// A client of this server, and not of the one that the environment names.
    pub fn with(access: Access) -> anyhow::Result<Self> {
        let session = Arc::new(Session::new(access)?);
        Ok(Self {
            session: Mutex::new(Some(session)),
            simulated_clock: None,
        })
    }

    /// A client of a simulated cluster, whose `agent` answers each request itself.
    pub fn simulated(agent: Agent, now: impl Fn() -> UnixTime + Send + Sync + 'static) -> Self {
        let access = Access::default();
        Self {
            session: Mutex::new(Some(Arc::new(Session { access, agent }))),
            simulated_clock: Some(Box::new(now)),
        }
    }

    /// The time of day: this host's, or the simulated cluster's.
    pub fn now(&self) -> UnixTime {
        self.simulated_clock
            .as_ref()
            .map_or_else(clock::wall, |now| now())
    }

    /// The server's address. It fails if there are no credentials, and makes no call.
    pub fn server(&self) -> anyhow::Result<String> {
        let session = self.session()?;
        session.access.credential.token()?;
        Ok(session.access.server.clone())
    }

    /// The namespace of the kubeconfig's context, or the pod's.
    pub fn namespace(&self) -> anyhow::Result<String> {
        let namespace = self.session()?.access.namespace.clone();
        Ok(namespace.unwrap_or_else(|| "default".into()))
    }

    /// Reads one object.
    pub fn get<T: DeserializeOwned>(&self, target: &Target, deadline: Instant) -> Result<T> {
        self.answer(&Call::reading("get", target, deadline))
    }

    /// Reads all objects that match. Each is parsed as it arrives, so only what `T` has is held.
    pub fn list<T: DeserializeOwned>(&self, target: &Target, deadline: Instant) -> Result<Vec<T>> {
        self.list_until(target, PAGE, deadline, |_| false)
    }

    /// Reads the objects that match, a `page` of them at a time, until they are `enough`.
    pub fn list_until<T: DeserializeOwned>(
        &self,
        target: &Target,
        page: u32,
        deadline: Instant,
        enough: impl Fn(&[T]) -> bool,
    ) -> Result<Vec<T>> {
        let first = target.clone().with("limit", page.to_string());
        let mut target = first.clone();
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.answer(&Call::reading("list", &target, deadline))?;
            all.extend(page.items.into_iter().flatten());
            if page.metadata.next.is_empty() || enough(&all) {
                return Ok(all);
            }
            target = first.clone().with("continue", page.metadata.next);
        }
    }

    /// Reads all objects that match in one call, and the `resourceVersion` to watch them from.
    pub fn snapshot<T: DeserializeOwned>(
        &self,
        target: &Target,
        deadline: Instant,
    ) -> Result<(Vec<T>, String)> {
        let page: Page<T> = self.answer(&Call::reading("list", target, deadline))?;
        Ok((page.items.unwrap_or_default(), page.metadata.version))
    }

    /// Gives `each` all objects that match, from the server's cache. It holds only one at a time.
    pub fn for_each<T: DeserializeOwned>(
        &self,
        target: &Target,
        deadline: Instant,
        mut each: impl FnMut(T),
    ) -> Result<()> {
        let target = target.clone().cached();
        let call = Call::reading("list", &target, deadline);
        let body = BufReader::new(self.send(&call)?.into_reader());
        items::for_each(body, &mut each).map_err(|error| call.unreadable(&error))
    }

    /// Reads the first `count` objects that match.
    pub fn first<T: DeserializeOwned>(
        &self,
        target: &Target,
        count: u32,
        deadline: Instant,
    ) -> Result<Vec<T>> {
        self.list_until(target, count, deadline, |_| true)
    }

    /// Gives `changed` each object that matches, and then each change, for `period` or until it
    /// breaks off.
    pub fn watch<T: DeserializeOwned>(
        &self,
        target: &Target,
        period: Duration,
        mut changed: impl FnMut(Change<T>) -> ControlFlow<()>,
    ) -> Result<()> {
        let seconds = period.as_secs().max(1).to_string();
        let target = target.clone().with("watch", "1");
        let target = target.with("timeoutSeconds", seconds);
        let call = Call::reading("watch", &target, Instant::now() + period + WATCH_OVERDUE);
        let stream = BufReader::new(self.send(&call)?.into_reader());
        for change in serde_json::Deserializer::from_reader(stream).into_iter() {
            let change = change.map_err(|error| call.unreadable(&error))?;
            if changed(change).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Makes an object, and returns it.
    pub fn create<T: DeserializeOwned>(
        &self,
        target: &Target,
        object: &Value,
        deadline: Instant,
    ) -> Result<T> {
        self.answer(&Call {
            method: Method::POST,
            body: Some((JSON, object)),
            ..Call::reading("create", target, deadline)
        })
    }

    /// Changes an object, and returns it. A patch that has `metadata.resourceVersion` meets a
    /// conflict unless the object is still at that version.
    pub fn patch<T: DeserializeOwned>(
        &self,
        target: &Target,
        kind: Patch,
        patch: &Value,
        deadline: Instant,
    ) -> Result<T> {
        let content_type = match kind {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
        };
        self.answer(&Call {
            method: Method::PATCH,
            body: Some((content_type, patch)),
            ..Call::reading("patch", target, deadline)
        })
    }

    fn answer<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        let body = BufReader::new(self.send(call)?.into_reader());
        serde_json::from_reader(body).map_err(|error| call.unreadable(&error))
    }

    /// A credential that is refused may have been replaced, so it is looked for once more.
    fn send(&self, call: &Call) -> Result<Body> {
        match self.send_once(call) {
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                *self.lock() = None;
                self.send_once(call)
            }
            outcome => outcome,
        }
    }

    fn send_once(&self, call: &Call) -> Result<Body> {
        let not_sent = |error: anyhow::Error| call.failed(Outcome::NotSent, format!("{error:#}"));
        let session = self.session().map_err(not_sent)?;
        let request = session.request(call).map_err(not_sent)?;
        let response = session.agent.run(request).map_err(|error| {
            let why = format!("{}: {error}", session.access.server);
            call.failed(Outcome::of(&error), why)
        })?;

        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let body = response.into_body().into_reader().take(LONGEST_REFUSAL);
        let why = match serde_json::from_reader(BufReader::new(body)) {
            _ if status == StatusCode::UNAUTHORIZED => {
                format!("{} does not accept the credentials", session.access.server)
            }
            Ok(Refusal { message }) => printable(&format!("{message:.LONGEST_MESSAGE$}")),
            Err(_) => format!("{} answers {status}", session.access.server),
        };
        Err(call.failed(Outcome::Answered(status), why))
    }

    fn session(&self) -> anyhow::Result<Arc<Session>> {
        let mut kept = self.lock();
        if let Some(session) = &*kept {
            return Ok(Arc::clone(session));
        }
        let session = Arc::new(Session::new(access::find()?)?);
        *kept = Some(Arc::clone(&session));
        Ok(session)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<Session>>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Session {
    fn new(access: Access) -> anyhow::Result<Self> {
        let agent = access.agent()?;
        Ok(Self { access, agent })
    }

    fn request(&self, call: &Call) -> anyhow::Result<Request<String>> {
        let time_left = call.deadline.saturating_duration_since(Instant::now());
        anyhow::ensure!(!time_left.is_zero(), "no time is left");

        let url = format!("{}{}", self.access.server, call.target.path());
        let mut request = Request::builder().method(&call.method).uri(url);
        if let Some(token) = self.access.credential.token()? {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = match call.body {
            Some((kind, body)) => request.header(CONTENT_TYPE, kind).body(body.to_string())?,
            None => request.body(String::new())?,
        };
        let request = self.agent.configure_request(request);
        Ok(request.timeout_global(Some(time_left)).build())
    }
}

impl<'a> Call<'a> {
    fn reading(verb: &'static str, target: &'a Target, deadline: Instant) -> Self {
        Self {
            verb,
            method: Method::GET,
            target,
            body: None,
            deadline,
        }
    }

    fn failed(&self, outcome: Outcome, why: String) -> Error {
        Error {
            call: format!("{} {}", self.verb, self.target),
            why,
            outcome,
        }
    }

    fn unreadable(&self, error: &serde_json::Error) -> Error {
        self.failed(
            Outcome::NoAnswer,
            format!("cannot read the answer: {error}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn calls_share_one_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            drop(listener);
            for line in BufReader::new(&stream).lines().map_while(|line| line.ok()) {
                if line.is_empty() {
                    let answer = "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n{}\n";
                    (&stream).write_all(answer.as_bytes()).unwrap();
                }
            }
        });
        let access = Access {
            server,
            ..Access::default()
        };
        let api = Api::with(access).unwrap();
        for _ in 0..3 {
            let deadline = Instant::now() + Duration::from_mins(1);
            api.get::<Value>(&Target::node("n1"), deadline).unwrap();
        }
    }
}
