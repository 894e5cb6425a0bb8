//! The checks of a whole cluster, from any host with a kubeconfig.

use std::collections::BTreeMap;

use super::fixes;
use super::rights::{self, Right};
use crate::config::Mode;
use crate::health::scheduler_copy::SchedulerCopy;
use crate::install::doctor::report::Tried;
use crate::install::doctor::{Problem, Report};
use crate::messages::AgentPod;
use crate::messages::report::{Absence, Need, NodeReport, ReportedNode};
use crate::types::hostlist;
use crate::types::text::one_line;
use crate::types::time::UnixTime;

const INSTALL: &str = "install gpuvet's Helm chart";
/// A line names no more nodes than this.
const MOST_NAMED: usize = 8;

/// What was found out about the cluster. An `Err` says why something could not be had.
pub struct ClusterFacts<'a> {
    /// Every node that has GPUs or an agent.
    pub nodes: &'a [ReportedNode],
    /// gpuvet's DaemonSets.
    pub daemon_sets: Result<Vec<DaemonSet>, String>,
    /// The rights that their service accounts lack.
    pub missing_rights: Result<Vec<Right>, String>,
    /// Whether gpuvet's admission policy for nodes is there, and bound so that it denies.
    pub has_policy: Result<bool, String>,
    /// The command's own release.
    pub version: &'a str,
    /// The present.
    pub now: UnixTime,
}

/// A DaemonSet that runs the agent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DaemonSet {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The service account of its pods.
    pub service_account: String,
    /// They have a port for the metrics.
    pub serves_metrics: bool,
    /// How many nodes should have one of them.
    pub desired: u32,
    /// How many have one that is ready.
    pub ready: u32,
}

impl DaemonSet {
    /// Whether this pod is one of its own.
    pub fn has(&self, pod: &AgentPod) -> bool {
        let owner = pod.name.rsplit_once('-').map(|(owner, _)| owner);
        pod.namespace == self.namespace && owner == Some(&self.name)
    }
}

impl ClusterFacts<'_> {
    /// Makes every check that applies to this cluster. The API server has listed the nodes.
    pub fn diagnose(&self) -> Report {
        let mut report = Report::default();
        report.add("api server", None);
        report.add_tried("daemonset", self.daemon_set());
        report.add_tried("rights", rights::problem(&self.missing_rights));
        report.add_tried("admission policy", self.policy());
        report.add("agents", self.agents());

        let has_reports = self.reports().next().is_some();
        let mut add = |check, problem| match has_reports {
            true => report.add(check, problem),
            false => report.add_tried(check, Err("no agent reports".into())),
        };
        add("versions", self.versions());
        for &need in Need::ALL {
            add(need.name(), self.lack_of(need));
        }
        add("mode", self.mode());
        report.add("pause", self.pause());
        report
    }

    /// The nodes whose agents run, each with its report.
    fn reports(&self) -> impl Iterator<Item = (&str, &NodeReport)> {
        let nodes = self.nodes.iter();
        nodes.filter_map(|node| Some((node.name(), node.present_report(self.now).ok()?)))
    }

    fn daemon_set(&self) -> Tried {
        let daemon_sets = self.daemon_sets.as_ref()?;
        if daemon_sets.is_empty() {
            if self.reports().any(|(_, report)| report.pod.is_none()) {
                return Err("there is none, and the agents run outside pods".into());
            }
            return Ok(Some(Problem::grave("there is none of gpuvet's", INSTALL)));
        }
        // A large cluster always has a node that is down, with its pod.
        let down = self.nodes.iter().filter(|it| it.peer.state.down).count() as u32;
        let Some(short) = daemon_sets.iter().find(|it| it.ready + down < it.desired) else {
            return Ok(None);
        };
        let (namespace, name) = (&short.namespace, &short.name);
        Ok(Some(Problem::grave(
            format!(
                "{} of the {} pods of {namespace}/{name} are ready",
                short.ready, short.desired
            ),
            format!("see why with `kubectl get pods,events -n {namespace} -o wide`"),
        )))
    }

    fn policy(&self) -> Tried {
        if *self.has_policy.as_ref()? {
            return Ok(None);
        }
        Ok(Some(Problem::mild(
            "none is in force, so the token of any one agent can change every node and pod",
            "install the chart's ValidatingAdmissionPolicy and its binding, with `helm upgrade`",
        )))
    }

    /// A node that is down as a whole is no mistake in the installation.
    fn agents(&self) -> Option<Problem> {
        if self.nodes.is_empty() {
            let fix = "install NVIDIA's device plugin or its DRA driver, and then gpuvet's chart";
            return Some(Problem::grave("no node has GPUs or an agent", fix));
        }
        let mut by_absence: BTreeMap<Absence, Vec<&str>> = BTreeMap::new();
        for node in self.nodes {
            match node.present_report(self.now) {
                Ok(report) if report.is_unchecked => {
                    by_absence
                        .entry(Absence::Silent)
                        .or_default()
                        .push(node.name());
                }
                Ok(_) | Err(Absence::NodeIsDown) => {}
                Err(absence) => by_absence.entry(absence).or_default().push(node.name()),
            }
        }
        let first = by_absence.values().flatten().next()?;
        let line = |(absence, nodes): (&Absence, &Vec<&str>)| format!("{}: {absence}", few(nodes));
        Some(Problem::grave(
            Vec::from_iter(by_absence.iter().map(line)).join("; "),
            format!(
                "read the log of its agent's pod, which `kubectl get pods -A --field-selector \
                 spec.nodeName={first}` lists; with no such pod, widen the chart's nodeSelector"
            ),
        ))
    }

    fn versions(&self) -> Option<Problem> {
        let mut others: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (node, report) in self.reports().filter(|(_, it)| it.version != self.version) {
            others.entry(&report.version).or_default().push(node);
        }
        let line = |(version, nodes): (&&str, &Vec<&str>)| {
            format!("{} on {}", one_line(version), few(nodes))
        };
        let others = Vec::from_iter(others.iter().map(line)).join(", and ");
        (!others.is_empty()).then(|| {
            Problem::mild(
                format!("this command is {}, and the agent {others}", self.version),
                "let the DaemonSet's rollout finish, and use the command of the same release",
            )
        })
    }

    fn lack_of(&self, need: Need) -> Option<Problem> {
        let lacking = || {
            self.reports()
                .filter(|(_, it)| it.trouble.contains_key(&need))
        };
        let (first, report) = lacking().next()?;
        let why = one_line(report.trouble.get(&need)?);
        let what = match &Vec::from_iter(lacking().map(|(node, _)| node))[..] {
            [_] => format!("on {first}, {why}"),
            nodes => format!("on {}, as on {first}, {why}", few(nodes)),
        };
        Some(fixes::lacking(need, &what))
    }

    fn mode(&self) -> Option<Problem> {
        let observing = self.reports().filter(|(_, it)| it.mode == Mode::Observe);
        let nodes = Vec::from_iter(observing.map(|(node, _)| node));
        (!nodes.is_empty()).then(|| fixes::observing(&few(&nodes)))
    }

    fn pause(&self) -> Option<Problem> {
        let pause_of = |node: &ReportedNode| SchedulerCopy::pause_of(&node.peer.state, self.now);
        let pause = self.nodes.iter().find_map(pause_of)?;
        let paused = self.nodes.iter().filter(|node| pause_of(node).is_some());
        let nodes = few(&Vec::from_iter(paused.map(ReportedNode::name)));
        Some(Problem::mild(
            format!("no fault will cordon {nodes}, {pause}"),
            "gpuvet unpause",
        ))
    }
}

/// Such as `n[1-3]`, or the first few `and 200 more`.
fn few(nodes: &[&str]) -> String {
    let (named, others) = nodes.split_at(nodes.len().min(MOST_NAMED));
    match others.len() {
        0 => hostlist::compress(named),
        more => format!("{} and {more} more", hostlist::compress(named)),
    }
}
