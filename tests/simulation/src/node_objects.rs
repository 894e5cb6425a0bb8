//! What others do to a Node on Kubernetes, also in the middle of its agent's step.

use gpuvet_model::health::scheduler_copy::SchedulerCopy;
use gpuvet_model::readings::scheduler::SchedulerNode;

use crate::event::Event;
use crate::kubernetes::{ApiServer, NodeObject};
use crate::machine::wall;
use crate::scheduler::Scheduler;
use crate::world::World;

/// One write of the agent's in so many has someone else's come just before it.
const WRITES_PER_RACE: u32 = 6;

/// What that someone does, besides tainting the node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Race {
    Nothing,
    Cordon,
    Uncordon,
    Pause,
}

impl World<'_> {
    pub fn is_kubernetes(&self) -> bool {
        matches!(self.scheduler, Scheduler::Kubernetes(_))
    }

    pub fn api_server(&self) -> &ApiServer {
        match &self.scheduler {
            Scheduler::Kubernetes(server) => server,
            Scheduler::Slurm(_) => panic!("Slurm has no API server"),
        }
    }

    pub fn with_node_object<T>(&self, n: usize, work: impl FnOnce(&mut NodeObject) -> T) -> T {
        work(self.api_server().cluster().node(&self.nodes[n].name))
    }

    /// The Node is deleted, and comes back with no cordon and no annotation.
    pub fn recreate_node(&mut self, n: usize) {
        let was_ours = self.state(n).is_drained_by_us();
        self.with_node_object(n, |object| object.recreate(wall(self.now)));
        self.note_new_node_object(n, was_ours);
        self.report.nodes_recreated += 1;

        // An order that the agent has yet to take goes with the Node. Admins unpause it again.
        let is_paused = self.health(n).is_some_and(|it| it.pause().is_some());
        if is_paused && !self.nodes[n].is_paused {
            self.end_pause_after(n, self.scenario.admin_delay);
        }
        self.nodes[n].is_paused = is_paused;
    }

    /// Sometimes has another's change wait for the agent's next patch. Returns that change, and the
    /// state that it leaves.
    pub fn plan_race(&mut self, n: usize) -> Option<(Race, SchedulerNode)> {
        let has_troubles = self.now < self.scenario.length;
        if !self.is_kubernetes() || !has_troubles || self.rng.u32(..WRITES_PER_RACE) != 0 {
            return None;
        }
        let mut wanted = self.state(n);
        let node = &self.nodes[n];
        let is_free = node.hold.is_none() && node.reboot.is_none();
        let may_pause = !node.is_paused && self.scenario.between_pauses.is_some();
        let race = match self.rng.u8(..6) {
            0 if is_free => {
                wanted.drained = true;
                wanted.reason = self.ticket();
                Race::Cordon
            }
            1 if is_free && wanted.drained => {
                wanted.drained = false;
                wanted.reason.clear();
                Race::Uncordon
            }
            2 if may_pause => {
                let order = self.pause_order(true);
                let update =
                    SchedulerCopy::update(&wanted, |copy| copy.order = Some(order.clone()));
                update.unwrap().apply_to(&mut wanted);
                Race::Pause
            }
            _ => Race::Nothing,
        };
        self.api_server().cluster().meanwhile = Some(wanted.clone());
        Some((race, wanted))
    }

    /// Enters the change, if the agent has made a patch for it to come before. Returns whether so.
    pub fn finish_race(&mut self, n: usize, race: Race, left: &SchedulerNode) -> bool {
        if self.api_server().cluster().meanwhile.take().is_some() {
            return false;
        }
        self.trace(n, || format!("  just before its patch: {race:?}"));
        self.report.races += u64::from(race != Race::Nothing);
        let lasts = self.around(self.scenario.admin_delay);
        match race {
            Race::Nothing => {}
            Race::Cordon => {
                self.nodes[n].hold = Some(left.reason.clone());
                self.after(lasts, n, Event::HoldEnds);
            }
            Race::Uncordon => self.note_resume(n),
            Race::Pause => {
                self.nodes[n].is_paused = true;
                self.note_pause_order(n);
                self.end_pause_after(n, lasts);
            }
        }
        true
    }
}
