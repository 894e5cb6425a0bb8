//! Puts nodes' own evidence together with the scheduler's view of them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gpuvet_model::config::Budget;
use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::messages::admin::{
    AdminAnswer, AdminRequest, BudgetSpent, NoEvidence, NodeEvidence, Outcome, Published,
    SchedulerView, WhyAnswer,
};

use super::report::is_beside_agent;
use super::{Cluster, evidence};
use crate::Context;

type Evidence = Result<NodeEvidence, NoEvidence>;

/// Explains each node of the list, or else this one.
pub fn why(context: &Context, list: Option<&str>) -> Result<Vec<WhyAnswer>> {
    let has_reports = context.scheduler().reports().is_some();
    let is_a_node = !has_reports || is_beside_agent(context);
    let Some(list) = list.filter(|list| !is_a_node || *list != context.node()) else {
        ensure!(
            is_a_node,
            "say which nodes, as in `gpuvet why NODE`; `gpuvet fleet` lists those in trouble"
        );
        return Ok(vec![explain_this_node(context)?]);
    };
    let mut cluster = Cluster::read(context)?;
    let names = cluster.select(Some(list))?;
    if has_reports {
        return Ok(from_reports(context, &cluster, &names));
    }
    let mut evidence = ask_for_evidence(&mut cluster, &names)?;

    let mut budgets = Budgets::new(context, &cluster);
    let mut answers = Vec::new();
    for node in cluster.nodes() {
        if let Some(evidence) = evidence.remove(&node.name) {
            let view = Ok(budgets.view_of(node));
            answers.push(answer(context, &node.name, view, evidence));
        }
    }
    Ok(answers)
}

fn from_reports(context: &Context, cluster: &Cluster, names: &[String]) -> Vec<WhyAnswer> {
    let now = context.now().wall;
    let mut budgets = Budgets::new(context, cluster);
    // This host may have no config, so the budget is the one that the nodes go by.
    let any_budget = cluster
        .nodes()
        .iter()
        .find_map(|it| budget_of(cluster, &it.name));
    let mut answers = Vec::new();
    for node in names.iter().filter_map(|name| cluster.reported(name)) {
        let report = node.report.as_ref().ok();
        let budget = budget_of(cluster, node.name()).or(any_budget);
        let view = budgets.view_by(&node.peer, budget.unwrap_or(&context.config.budget));
        let evidence = node.evidence(now);
        let evidence = evidence.map_err(|absence| NoEvidence::Silent(absence.to_string()));
        answers.push(WhyAnswer {
            is_local: false,
            published: report.map(|report| Published {
                at: report.at,
                doubt: node.present_report(now).err().map(|it| it.to_string()),
                is_cut: report.is_cut,
                pod: report.pod.clone(),
            }),
            ..answer(context, node.name(), Ok(view), evidence)
        });
    }
    answers
}

fn budget_of<'a>(cluster: &'a Cluster, name: &str) -> Option<&'a Budget> {
    Some(&cluster.reported(name)?.report.as_ref().ok()?.budget)
}

/// It needs neither the scheduler nor the watcher.
fn explain_this_node(context: &Context) -> Result<WhyAnswer> {
    let name = context.node();
    let view = match Cluster::read(context) {
        Err(error) => Err(format!("{error:#}")),
        Ok(cluster) => match cluster.nodes().iter().find(|node| node.name == name) {
            Some(node) => Ok(Budgets::new(context, &cluster).view_of(node)),
            None if cluster.reports().is_some() => Err(format!("there is no node {name}")),
            None => Err(format!("slurmctld knows no node {name}")),
        },
    };
    Ok(answer(context, name, view, Ok(evidence::gather(context)?)))
}

fn ask_for_evidence(cluster: &mut Cluster, names: &[String]) -> Result<BTreeMap<String, Evidence>> {
    let none = |why: NoEvidence| {
        let without = |name: &String| (name.clone(), Err(why.clone()));
        Ok(names.iter().map(without).collect())
    };
    if !cluster.is_for_admin()? {
        return none(NoEvidence::NotAllowed);
    }
    if !cluster.can_be_answered() {
        return none(NoEvidence::NoWayBack);
    }

    let outcomes = cluster.ask(names, &AdminRequest::Evidence).into_iter();
    let with_evidence = |(name, outcome)| (name, evidence_in(outcome));
    Ok(outcomes.map(with_evidence).collect())
}

fn evidence_in(outcome: Outcome) -> Evidence {
    match outcome {
        Outcome::Answered(AdminAnswer::Evidence(evidence)) => Ok(*evidence),
        Outcome::Answered(_) => Err(NoEvidence::Silent("it answered another question".into())),
        Outcome::Refused(why) | Outcome::Silent(why) => Err(NoEvidence::Silent(why)),
        Outcome::Delivered => Err(NoEvidence::NoWayBack),
    }
}

fn answer(
    context: &Context,
    node: &str,
    scheduler: Result<SchedulerView, String>,
    mut evidence: Evidence,
) -> WhyAnswer {
    if let (Ok(view), Ok(evidence)) = (&scheduler, &mut evidence) {
        for explanation in &mut evidence.findings {
            explanation.response.correct_by(&view.state);
        }
    }
    let own = evidence.as_ref().ok().and_then(|it| it.pause.clone());
    let copied = || SchedulerCopy::pause_of(&scheduler.as_ref().ok()?.state, context.now().wall);
    WhyAnswer {
        node: node.into(),
        pause: own.or_else(copied),
        is_local: node == context.node(),
        scheduler,
        evidence,
        published: None,
        kind: context.installation.scheduler,
    }
}

/// Counts each of the two budgets once, however many nodes share it.
struct Budgets<'a> {
    context: &'a Context,
    nodes: &'a [Peer],
    by_has_gpus: BTreeMap<bool, BudgetUsage>,
}

impl<'a> Budgets<'a> {
    fn new(context: &'a Context, cluster: &'a Cluster) -> Self {
        Self {
            context,
            nodes: cluster.nodes(),
            by_has_gpus: BTreeMap::new(),
        }
    }

    fn view_of(&mut self, node: &Peer) -> SchedulerView {
        self.view_by(node, &self.context.config.budget)
    }

    fn view_by(&mut self, node: &Peer, budget: &Budget) -> SchedulerView {
        let count = || BudgetUsage::around(&node.name, self.nodes.to_vec());
        let usage = self.by_has_gpus.entry(node.has_gpus).or_insert_with(count);
        SchedulerView {
            state: node.state.clone(),
            budget: BudgetSpent {
                limit: usage.limit(budget),
                spent_by: usage.counted_nodes().into_iter().map(Into::into).collect(),
            },
        }
    }
}
