//! Reads the node's state in the scheduler, has the model decide, and carries that out.

use std::time::Instant;

use gpuvet_model::config::Mode;
use gpuvet_model::health::budget::BudgetUsage;
use gpuvet_model::health::drain::{
    self, Change, Effect, Missing, Occasion, Transition, View, shared_cause,
};
use gpuvet_model::health::late_joiner;
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::pause::PauseOrder;
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::messages::{NotifyEvent, Party};
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::time::Moment;
use gpuvet_scheduler::{Connection, Error, NodeConfig, Result};
use tracing::{error, info, warn};

use crate::background::report;
use crate::state::{self, LoadedState};
use crate::{Context, decisions, notify, pause, refusal};

pub struct Actor<'a> {
    pub context: &'a Context,
    pub scheduler: &'a mut dyn Connection,
    pub loaded: &'a mut LoadedState,
    pub occasion: Occasion,
    /// When the pass began to read the node.
    pub began: &'a Moment,
    pub deadline: Instant,
}

impl Actor<'_> {
    /// Fails only if nothing could be decided. After that, the first call that fails ends the
    /// work, and the next pass goes on from there.
    pub fn act(&mut self, node_config: &NodeConfig, is_exclusive: bool) -> Result<()> {
        let node = self.read_node()?;
        if let Some(news) = self
            .loaded
            .health
            .note_helper(self.scheduler.fallback_reason())
        {
            error!("{news}");
        }

        let copy = SchedulerCopy::of(&node);
        let now = self.context.now();
        self.loaded.health.restore_silences(&copy, &now);
        if let Some(order) = &copy.order {
            self.take_order(order);
        }
        let usage = self.read_other_copies(&node).unwrap_or_else(|error| {
            // That must not keep the node from its drain.
            error!("cannot tell whether all nodes are paused: {error}");
            None
        });

        let transition = self.decide(&node, node_config, is_exclusive, usage)?;
        self.loaded.health = transition.health;
        if let Err(error) = self.carry_out_all(transition.effects, &node) {
            log_failure(self.context, &error);
        }
        Ok(())
    }

    /// A fault in the log of a node in service is to reach the scheduler as soon as can be.
    fn read_node(&mut self) -> Result<SchedulerNode> {
        let name = self.context.node();
        if self.occasion == Occasion::Event && drain::has_no_drain(&self.loaded.health) {
            return self.scheduler.recent_node(name, self.deadline);
        }
        self.scheduler.node(name, self.deadline)
    }

    fn take_order(&mut self, order: &PauseOrder) {
        if pause::take(self.context, &mut self.loaded.health, order) {
            self.loaded.health.count_as_rechecked(self.began);
        }
    }

    /// Returns the count that they have come with, if the node had to read them.
    fn read_other_copies(&mut self, node: &SchedulerNode) -> Result<Option<BudgetUsage>> {
        let now = self.context.now().wall;
        if !late_joiner::must_read_others(&self.loaded.health, node, now) {
            return Ok(None);
        }
        let usage = self.count_budget(node)?;
        let health = &self.loaded.health;
        if health.pause().is_some() {
            let started = self.scheduler.controller_start(self.deadline)?;
            if let Some(end) = late_joiner::missed_end(health, node, &usage, started, now) {
                self.take_order(&end);
            }
        }
        Ok(Some(usage))
    }

    /// It also takes a pause of all nodes that the count shows, and this node has missed.
    fn count_budget(&mut self, node: &SchedulerNode) -> Result<BudgetUsage> {
        let (name, now) = (self.context.node(), self.context.now().wall);
        let usage = self.scheduler.budget_usage(name, self.deadline)?;
        if let Some(order) = late_joiner::missed_pause(&self.loaded.health, node, &usage, now) {
            self.take_order(order);
        }
        Ok(usage)
    }

    fn carry_out_all(&mut self, effects: Vec<Effect>, node: &SchedulerNode) -> Result<()> {
        for effect in effects {
            self.carry_out(effect)?;
        }
        if !matches!(self.occasion, Occasion::Job | Occasion::GpuJobStart { .. }) {
            self.look_for_shared_cause()?;
        }
        update_comment(
            self.context,
            self.scheduler,
            &self.loaded.health,
            node,
            self.deadline,
        )?;
        let (health, config) = (&self.loaded.health, &self.context.config);
        let context = self.context;
        let change = |copy: &mut SchedulerCopy| {
            let end = copy.order.clone().filter(|order| order.pause.is_none());
            drain::fill_copy(copy, health, node, config, context.now().wall);
            if copy.order.is_none() {
                copy.order = end.filter(|_| pause::may_be_on_disk(context));
            }
        };
        if SchedulerCopy::update(node, change).is_some() {
            state::copy_to_scheduler(self.context, self.scheduler, change, self.deadline)?;
        }
        Ok(())
    }

    fn look_for_shared_cause(&mut self) -> Result<()> {
        let (name, now) = (self.context.node(), self.context.now().wall);
        let config = &self.context.config;
        let health = &self.loaded.health;
        if health.mode(config) == Mode::Observe || !shared_cause::count_is_due(health, now) {
            return Ok(());
        }
        let usage = self.scheduler.budget_usage(name, self.deadline)?;
        let health = &mut self.loaded.health;
        match shared_cause::enter_count(health, name, &usage, &config.budget, now) {
            Some(effect) => self.carry_out(effect),
            None => Ok(()),
        }
    }

    fn decide(
        &mut self,
        node: &SchedulerNode,
        node_config: &NodeConfig,
        is_exclusive: bool,
        budget_usage: Option<BudgetUsage>,
    ) -> Result<Transition> {
        let last_refusal = refusal::last(self.context);
        let mut view = View {
            name: self.context.node(),
            node,
            config: &self.context.config,
            now: &self.context.now(),
            is_exclusive,
            undrains_on_power_down: node_config.undrains_on_power_down,
            first_run: state::first_run(self.context),
            occasion: self.occasion,
            refusal: last_refusal.as_ref(),
            controller_start: None,
            budget_usage,
        };
        loop {
            match drain::transition(&self.loaded.health, &view) {
                Ok(transition) => return Ok(transition),
                Err(Missing::ControllerStart) => {
                    view.controller_start = Some(self.scheduler.controller_start(self.deadline)?)
                }
                Err(Missing::BudgetUsage) => view.budget_usage = Some(self.count_budget(node)?),
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let name = self.context.node();
        match effect {
            Effect::Drain(reason) => {
                self.save_intent();
                let outcome = self.scheduler.drain(name, &reason, self.deadline);
                self.enter_outcome(outcome)?;
            }
            Effect::Release => {
                self.save_intent();
                let outcome = self.scheduler.release(name, self.deadline);
                self.enter_outcome(outcome)?;
            }
            Effect::Resume => {
                self.save_intent();
                let outcome = self.scheduler.resume(name, self.deadline);
                self.enter_outcome(outcome)?;
            }
            Effect::TellOfSharedCause { cause, nodes, text } => {
                decisions::warn(self.context, &mut self.loaded.health, &text);
                let event = NotifyEvent::SharedCause { cause, nodes };
                notify::post(self.context, event, false, &text);
            }
            Effect::RepeatDrain(reason) => self.scheduler.drain(name, &reason, self.deadline)?,
            Effect::Announce {
                change,
                text,
                is_drill,
            } => self.announce(&change, &self.context.reword_decision(text), is_drill),
            Effect::Warn(text) => {
                let text = self.context.reword_decision(text);
                decisions::warn(self.context, &mut self.loaded.health, &text);
            }
            Effect::Inform(text) => decisions::inform(self.context, &mut self.loaded.health, &text),
        }
        Ok(())
    }

    /// Lets the next pass finish the change if this one hears no reply. It waits for no disk, so
    /// that a stalled one cannot keep a faulty node in service.
    fn save_intent(&self) {
        report(self.loaded.save_for_this_boot(self.context));
    }

    fn enter_outcome(&mut self, outcome: Result<()>) -> Result<()> {
        let health = &mut self.loaded.health;
        if let Err(error) = outcome {
            // Otherwise the intent stands, and the next pass sees what became of it.
            if !error.may_have_happened() {
                drain::cancel(health);
            }
            return Err(error);
        }
        match drain::confirm(health, self.context.node(), self.context.now().wall) {
            Some(announcement) => self.carry_out(announcement),
            None => Ok(()),
        }
    }

    /// Unlike a decision, a change is logged even if it is the same as the last.
    fn announce(&mut self, change: &Change, text: &str, is_drill: bool) {
        let health = &mut self.loaded.health;
        health.drain.record_decision(text, self.context.now().wall);
        match change {
            Change::Drained(_) | Change::GivenBack => warn!("{text}"),
            Change::Released | Change::Resumed => info!("{text}"),
        }
        if !matches!(change, Change::Drained(_)) {
            refusal::forget(self.context);
        }
        let event = match change {
            Change::Drained(reason) => NotifyEvent::drain(reason, health),
            Change::Released => NotifyEvent::Return {
                by: Party::Gpuvet,
                cause: None,
            },
            Change::GivenBack => NotifyEvent::Return {
                by: Party::Gpuvet,
                cause: health.ledger.worst().map(|it| it.cause_on_any_device()),
            },
            Change::Resumed => NotifyEvent::Return {
                by: Party::Admin,
                cause: None,
            },
        };
        notify::post(self.context, event, is_drill, text);
    }
}

pub fn log_failure(context: &Context, error: &Error) {
    let scheduler = context.installation.scheduler.title();
    error!("cannot update the node in {scheduler}: {error}");
}

fn update_comment(
    context: &Context,
    scheduler: &mut dyn Connection,
    health: &NodeHealth,
    node: &SchedulerNode,
    deadline: Instant,
) -> Result<()> {
    let mode = health.mode(&context.config);
    let rewrite = |node: &SchedulerNode| drain::comment(health, node, mode);
    let mut comment = SchedulerCopy::rewrite_comment(node, rewrite);
    if comment.is_some() && SchedulerCopy::goes_in_comment(node) {
        // A count of the budget takes long enough for an admin's command to have changed the copy.
        let node = scheduler.node(context.node(), deadline)?;
        comment = SchedulerCopy::rewrite_comment(&node, rewrite);
    }
    match comment {
        Some(comment) => scheduler.set_comment(context.node(), &comment, deadline),
        None => Ok(()),
    }
}
