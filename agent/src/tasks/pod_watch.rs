//! Follows this node's pods in the API server.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use gpuvet_engine::background::scheduler_deadline;
use gpuvet_kube::Kubernetes;
use gpuvet_kube::api::{self, Change, Target};
use gpuvet_kube::objects::pod::Pod;
use gpuvet_os::backoff::jittered;
use gpuvet_os::task::{Next, Task, Wakeup};

use crate::outage::Outage;
use crate::pods::view::SharedView;

const PERIOD: Duration = Duration::from_mins(10);
/// For a proxy that ends each watch at once.
const PACE: Duration = Duration::from_secs(5);

/// The task that keeps the view up to date. It reads only the API server's cache.
pub struct PodWatch {
    kubernetes: &'static Kubernetes,
    own_pods: Target,
    view: &'static SharedView,
    tracker: Wakeup,
    outage: Outage,
}

impl PodWatch {
    /// A watch that wakes the `tracker` after each change.
    pub fn new(
        kubernetes: &'static Kubernetes,
        node: &str,
        view: &'static SharedView,
        tracker: Wakeup,
    ) -> Self {
        let selector = format!("spec.nodeName={node}");
        Self {
            kubernetes,
            own_pods: Target::all("v1", "pods").with("fieldSelector", selector),
            view,
            tracker,
            outage: Outage::default(),
        }
    }

    fn list_and_watch(&mut self) -> api::Result<()> {
        let api = self.kubernetes.api();
        let cached = self.own_pods.clone().cached();
        let (pods, version) = api.snapshot::<Pod>(&cached, scheduler_deadline())?;
        self.view.lock().replace(pods);
        self.tracker.wake();

        let since_list = self.own_pods.clone().with("resourceVersion", version);
        api.watch(&since_list, jittered(PERIOD), |change| {
            match change {
                Change::Added(pod) | Change::Modified(pod) => self.view.lock().put(pod),
                Change::Deleted(pod) => self.view.lock().delete(pod),
                Change::Error(_) => return ControlFlow::Break(()),
            }
            self.outage.end("watching the node's pods again");
            self.tracker.wake();
            ControlFlow::Continue(())
        })
    }
}

impl Task for PodWatch {
    fn step(&mut self) -> Result<Next> {
        let Err(error) = self.list_and_watch() else {
            self.outage = Outage::default();
            return Ok(Next::Now);
        };
        if error.is_forbidden_to("watch") {
            // The list has worked, so the next one stands in for the watch.
            let pause = (self.outage).record(format!("{error}; listing them every 10 s"));
            return Ok(Next::After(pause));
        }
        self.view.lock().fall_behind();
        self.tracker.wake();
        let pause = (self.outage).record(format!("{error}; pods' goodput is kept for later"));
        Ok(Next::After(pause))
    }

    fn pace(&self) -> Duration {
        PACE
    }
}
