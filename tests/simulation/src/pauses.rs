//! `gpuvet pause` and `unpause`. Their order always reaches the scheduler's copy. Slurm sometimes
//! brings it to the node too.

use std::time::Duration;

use gpuvet_engine::admin;
use gpuvet_engine::pass::{self, Scope, Trigger};
use gpuvet_model::health::pause::{Pause, PauseOrder};
use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::messages::admin::AdminRequest;

use crate::event::Event;
use crate::machine::wall;
use crate::world::{Outcome, World};

impl World<'_> {
    pub fn pause(&mut self, n: usize, lasts: Duration) -> Outcome {
        if self.nodes[n].is_paused {
            return Ok(());
        }
        self.end_pause_after(n, lasts);
        self.order_pause(n, true)
    }

    pub fn end_pause_after(&mut self, n: usize, lasts: Duration) {
        let until_troubles_end = self.scenario.length.saturating_sub(self.now);
        self.after(lasts.min(until_troubles_end), n, Event::PauseEnds);
    }

    pub fn pause_order(&mut self, is_paused: bool) -> PauseOrder {
        let pause = Pause {
            note: "upgrade".into(),
            author: "ana".into(),
            since: wall(self.now),
            until: None,
        };
        PauseOrder {
            id: self.rng.u32(..),
            pause: is_paused.then_some(pause),
            ..PauseOrder::default()
        }
    }

    pub fn order_pause(&mut self, n: usize, is_paused: bool) -> Outcome {
        let order = self.pause_order(is_paused);
        self.change_state(n, |state| {
            let update = SchedulerCopy::update(state, |copy| copy.order = Some(order.clone()));
            update.unwrap().apply_to(state);
        });
        self.nodes[n].is_paused = is_paused;
        self.note_pause_order(n);

        if self.is_kubernetes() || self.nodes[n].is_off || self.rng.bool() {
            return Ok(());
        }
        self.trace(n, || "  the message arrives".into());
        self.run_engine(n, |context| {
            admin::answer(context, AdminRequest::Pause(order)).unwrap();
            pass::run(context, Trigger::Watcher(Scope::Gpus));
        })?;
        Ok(())
    }
}
