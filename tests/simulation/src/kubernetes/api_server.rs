//! Answers the agents' HTTP requests. It does as it is asked, until the simulation has a call fail,
//! or has an admin get in between a read and a write.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::panic;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpuvet_kube::api::Api;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::fake::{Crash, Failure};
use serde_json::{Value, json};
use ureq::http::{Request, Response, StatusCode};
use ureq::middleware::MiddlewareNext;
use ureq::{Agent, Body, SendBody};

use super::node_object::NodeObject;
use crate::machine::wall;

/// Its clones share one [`Cluster`].
#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<Cluster>>);

#[derive(Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, NodeObject>,
    /// In whole seconds.
    pub now: UnixTime,
    pub is_away: bool,
    /// Each request's method and path.
    pub calls: Vec<String>,
    /// The call that is to fail, by its place in `calls`.
    pub failure: Option<(usize, Failure)>,
    /// What others make of the node, just before its agent's next patch.
    pub meanwhile: Option<SchedulerNode>,
    /// A patch has changed what is not gpuvet's.
    pub has_trespassed: bool,
}

/// A request, in the parts that matter here.
struct Call<'a> {
    /// The node whose agent makes it.
    caller: &'a str,
    method: String,
    path: String,
    query: BTreeMap<String, String>,
    is_strategic: bool,
    body: Value,
}

type Answer = (StatusCode, String);

impl ApiServer {
    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// gpuvet's client for the agent on this node. No request of its reaches a network.
    pub fn client(&self, node: &str) -> Api {
        let (server, node) = (self.clone(), node.to_owned());
        let answer = move |request: Request<SendBody>, _: MiddlewareNext| {
            let (status, text) = server.cluster().receive(&Call::of(&node, request))?;
            Ok(Response::builder()
                .status(status)
                .body(Body::builder().data(text))?)
        };
        let agent = Agent::config_builder()
            .middleware(answer)
            .build()
            .new_agent();
        let server = self.clone();
        Api::simulated(agent, move || server.cluster().now)
    }
}

impl<'a> Call<'a> {
    fn of(caller: &'a str, request: Request<SendBody>) -> Self {
        let (head, body) = request.into_parts();
        let mut json = String::new();
        body.into_reader().read_to_string(&mut json).unwrap();
        let query = head.uri.query().unwrap_or_default();
        let content_type = head.headers.get("content-type");
        Self {
            caller,
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
            is_strategic: content_type.is_some_and(|it| it.to_str().unwrap().contains("strategic")),
            body: serde_json::from_str(&json).unwrap_or_default(),
        }
    }
}

impl Cluster {
    pub fn add_node(&mut self, name: &str) {
        let created = wall(Duration::ZERO).minus(Duration::from_hours(24));
        self.nodes
            .insert(name.into(), NodeObject::new(name, 1, created));
    }

    pub fn node(&mut self, name: &str) -> &mut NodeObject {
        self.nodes.get_mut(name).unwrap()
    }

    fn receive(&mut self, call: &Call) -> Result<Answer, ureq::Error> {
        let place = self.calls.len();
        self.calls.push(format!("{} {}", call.method, call.path));
        let failure = self.failure.take_if(|(at, _)| *at == place);
        let failure = failure.map(|(_, how)| how);
        let no_answer = || io::Error::from(io::ErrorKind::ConnectionReset).into();
        let crash = || panic::resume_unwind(Box::new(Crash));

        if self.is_away || failure == Some(Failure::NotSent) {
            return Err(ureq::Error::ConnectionFailed);
        }
        match failure {
            Some(Failure::RequestLost) => return Err(no_answer()),
            Some(Failure::CrashBefore) => return crash(),
            _ => {}
        }
        let answer = self.answer(call);
        match failure {
            Some(Failure::ReplyLost) => Err(no_answer()),
            Some(Failure::CrashAfter) => crash(),
            _ => Ok(answer),
        }
    }

    fn answer(&mut self, call: &Call) -> Answer {
        let path = Vec::from_iter(call.path.split('/').skip(3));
        match (call.method.as_str(), &path[..]) {
            ("GET", ["nodes"]) if call.query.contains_key("watch") => self.watch(call.caller),
            ("GET", ["nodes"]) => self.list(call),
            ("GET", ["nodes", name]) => (StatusCode::OK, self.node(name).text.clone()),
            ("PATCH", ["nodes", name]) => self.patch(call, name, false),
            ("PATCH", ["nodes", name, "status"]) => self.patch(call, name, true),
            ("POST", ["namespaces", _, "events"]) => (StatusCode::CREATED, "{}".into()),
            unknown => panic!("the simulation has no {unknown:?}"),
        }
    }

    /// A watch ends as soon as it has given what there is. The first begins with the present.
    fn watch(&mut self, name: &str) -> Answer {
        let node = self.node(name);
        if node.unwatched.is_none() {
            node.unwatched = Some(Vec::new());
            node.tell_watch("ADDED");
        }
        let changes = node.unwatched.replace(Vec::new());
        (StatusCode::OK, changes.unwrap_or_default().concat())
    }

    /// A list of cordons misses those that others have made in this second, as it would if all had
    /// listed at once.
    fn list(&self, call: &Call) -> Answer {
        let is_listed = |name: &str, node: &NodeObject| match call.query.get("fieldSelector") {
            None => true,
            Some(selector) => {
                assert_eq!(selector, "spec.unschedulable=true");
                node.is_cordoned() && (node.cordoned_at < self.now || name == call.caller)
            }
        };
        let number = |key, default| {
            call.query
                .get(key)
                .map_or(default, |it| it.parse().unwrap())
        };
        // The cache has no pages.
        let is_cached = call.query.contains_key("resourceVersion");
        let (start, limit) = (number("continue", 0), number("limit", usize::MAX));
        let limit = if is_cached { usize::MAX } else { limit };

        let matches = self
            .nodes
            .iter()
            .filter(|(name, node)| is_listed(name, node));
        let mut rest = matches.map(|(_, node)| node.text.as_str()).skip(start);
        let items = Vec::from_iter(rest.by_ref().take(limit)).join(",");
        let next = rest.next().map(|_| (start + limit).to_string());
        let metadata = json!({"continue": next.unwrap_or_default()});
        (
            StatusCode::OK,
            format!(r#"{{"metadata": {metadata}, "items": [{items}]}}"#),
        )
    }

    fn patch(&mut self, call: &Call, name: &str, is_of_status: bool) -> Answer {
        let now = self.now;
        let node = self.nodes.get_mut(name).unwrap();
        if let Some(wanted) = self.meanwhile.take() {
            node.meddle(now);
            node.bring_to(&wanted, now);
        }
        if node.conflicts_with(&call.body) {
            let refusal = json!({"message": "the object has been modified"});
            return (StatusCode::CONFLICT, refusal.to_string());
        }

        let before = node.others_part();
        let manager = call.query.get("fieldManager").map_or("gpuvet", |it| it);
        if is_of_status {
            node.patch_status(manager, &call.body, call.is_strategic, now);
        } else {
            node.patch(manager, &call.body, now);
        }
        let reason = &call.body["metadata"]["annotations"]["gpuvet/reason"];
        let claims_cordon = reason.is_string() && node.state().is_drained_by_another();
        self.has_trespassed |= name != call.caller || node.others_part() != before || claims_cordon;
        (StatusCode::OK, node.text.clone())
    }
}
