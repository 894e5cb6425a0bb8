//! Decide and act: asks Slurm how the node stands, and changes that if the policy says so.

use std::time::Instant;

use gpuvet_model::config::Mode;
use gpuvet_model::memory::Memory;
use gpuvet_model::policy::{self, Action, Situation};
use gpuvet_slurm::{Client, Error};
use tracing::{info, warn};

use crate::Context;

pub fn act(context: &Context, memory: &mut Memory, slurm: &mut Client, deadline: Instant) -> Result<(), Error> {
    let name = &context.site.node;
    let node = slurm.node_state(name, deadline)?;
    if let Some(answered) = policy::resumed(memory, &node, || slurm.controller_start(deadline))? {
        let answered: Vec<String> = answered.iter().map(|finding| finding.headline()).collect();
        let what = if answered.is_empty() { "nothing".into() } else { answered.join(", ") };
        record(context, memory, false, format!("{name} was resumed, which acknowledges {what}"));
    }
    if context.config.mode == Mode::Observe {
        policy::observed(memory, &node);
        return Ok(());
    }

    let situation = Situation { name, node: &node, config: &context.config, now: &context.now() };
    let action = policy::decide(memory, &situation, || slurm.fleet(deadline))?;
    match &action {
        Action::Drain(reason) => {
            slurm.drain(name, reason, deadline)?;
            record(context, memory, true, format!("drained {name}: {reason}"));
        }
        Action::Release => {
            slurm.undrain(name, deadline)?;
            record(context, memory, false, format!("undrained {name}: its faults have cleared or are silenced"));
        }
        Action::Withhold(why) => {
            if node.drained {
                slurm.undrain(name, deadline)?;
            }
            record(context, memory, true, format!("withholding the drain of {name}: {why}"));
        }
        Action::Wait(why) => record(context, memory, false, format!("leaving {name} as it is: {why}")),
        Action::Nothing | Action::KeepDrained => {}
    }
    policy::done(memory, &action, context.now().wall);
    policy::comment(memory, &node).map_or(Ok(()), |comment| slurm.set_comment(name, &comment, deadline))
}

/// Keeps a decision for `gpuvet why`, and logs it unless it is the same as the last.
pub fn record(context: &Context, memory: &mut Memory, alarming: bool, decision: String) {
    let is_new = memory.standing.record(&decision, context.now().wall);
    if alarming && (is_new || decision.starts_with("drained")) {
        warn!("{decision}");
    } else if is_new {
        info!("{decision}");
    }
}
