//! The checks in an agent's pod.

use super::fixes;
use super::rights::{self, Right};
use crate::checks::Check;
use crate::config::{Config, Mode};
use crate::install::doctor::{NodeFacts, Problem, Report, node, return_gate};
use crate::messages::report::Need;

/// What was found out beside one agent. An `Err` says why something could not be had.
pub struct AgentFacts<'a> {
    /// The config in force.
    pub config: &'a Config,
    /// What a node needs under any scheduler.
    pub node: NodeFacts<'a>,
    /// Whether the API server tells of this node.
    pub api_server: Result<(), String>,
    /// The rights that the pod's credentials lack.
    pub missing_rights: Result<Vec<Right>, String>,
    /// Whether the kubelet listens on its socket.
    pub kubelet: Result<(), String>,
    /// Whether the agent runs, and answers.
    pub agent_answers: bool,
}

impl AgentFacts<'_> {
    /// Makes every check that applies to this node.
    pub fn diagnose(&self) -> Report {
        let (config, facts) = (self.config, &self.node);
        let mut report = Report::default();

        let fix = "let the pod reach the API server, and give it its node's name in NODE_NAME";
        report.add("api server", Problem::from_error(&self.api_server, fix));
        report.add_tried("rights", rights::problem(&self.missing_rights));
        let stuck = || Problem::grave("it does not answer", "delete its pod, to restart it");
        report.add("agent", (!self.agent_answers).then(stuck));

        let driver = facts.findings.iter().find(|it| it.check == Check::Driver);
        for (need, why_lacking) in [
            (Need::Config, facts.config_mistake.clone()),
            (Need::KernelLog, facts.kernel_log.clone().err()),
            (Need::Driver, driver.map(ToString::to_string)),
            (Need::Kubelet, self.kubelet.clone().err()),
        ] {
            report.add(
                need.name(),
                why_lacking.map(|why| fixes::lacking(need, &why)),
            );
        }
        report.add(Need::State.name(), facts.state.clone().err());

        if let Some(took) = facts.driver_took {
            report.add(
                "persistence mode",
                node::persistence_mode(facts, config, took),
            );
        }
        if let Some(can_run) = &facts.load_test
            && config.diag.gate
        {
            report.add("return gate", return_gate::problem(can_run, config));
        }
        if let Some(problem) = node::evidence(facts, config) {
            report.add("evidence", Some(problem));
        }
        report.add("site checks", node::site_programs(facts));
        let observes = config.mode == Mode::Observe;
        report.add("mode", observes.then(|| fixes::observing(facts.name)));
        report.add("pause", node::pause(facts));
        report
    }
}
