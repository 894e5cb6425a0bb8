//! The admins. They see to a drained node after a while, and sometimes get in gpuvet's way.

use std::time::Duration;

use gpuvet_model::health::reason::ParsedReason;
use gpuvet_model::readings::scheduler::{SchedulerNode, is_ours};
use gpuvet_model::types::severity::Remedy;

use crate::event::Event;
use crate::machine::{Fault, wall};
use crate::node::Reboot;
use crate::world::World;

const COMPLAINT: &str = "users complain";
/// Users notice a node that fails their jobs in this many of an admin's delays, and one that is
/// slow or miscalculates in that many.
const DELAYS_TO_NOTICE: (u32, u32) = (2, 12);

impl World<'_> {
    pub fn call_admin(&mut self, n: usize) {
        if !self.nodes[n].awaits_admin {
            self.nodes[n].awaits_admin = true;
            // Never so soon that gpuvet has had no time for its own load test.
            let delay = Duration::from_mins(10) + self.around(self.scenario.admin_delay);
            self.after(delay, n, Event::AdminVisits);
        }
    }

    /// An admin mends what the reason names. They resume a node only where gpuvet asks for that,
    /// or has no part in it. So a sound node that gpuvet fails to return stays out.
    pub fn visit(&mut self, n: usize) {
        let state = self.state(n);
        let node = &mut self.nodes[n];
        node.awaits_admin = false;
        let is_busy = node.job.is_some() || node.reboot.is_some() || node.hold.is_some();
        let is_news = wall(self.now).since(state.reason_time) < Duration::from_mins(1)
            || node.machine.lock().uptime() < Duration::from_mins(10);
        if is_busy || is_news || self.now < self.admins_rest_until || !(state.drained || state.down)
        {
            return;
        }
        let remedy = ParsedReason::parse(&state.reason).map(|reason| reason.remedy);
        let needs_service = remedy == Some(Remedy::Service) || state.reason == COMPLAINT;
        let fault = node.machine.lock().fault;

        match fault {
            Some(fault) if fault.kind == Fault::WrongResults && needs_service => {
                self.ask_for_repair_by_reboot(n, true);
            }
            Some(fault) if fault.kind != Fault::WrongResults => {
                if fault.kind.needs_reboot() || self.rng.u8(..3) == 0 {
                    self.ask_for_repair_by_reboot(n, false);
                } else {
                    self.trace(n, || format!("  reset GPU{}", fault.gpu));
                    self.note_repair(n);
                    self.nodes[n].machine.lock().reset(fault.gpu);
                }
            }
            _ if needs_service || is_down_by_slurm_alone(&state) => self.resume(n),
            _ => {}
        }
    }

    fn ask_for_repair_by_reboot(&mut self, n: usize, replaces_gpu: bool) {
        let style = self.rng.u8(..3);
        let reboot = Reboot {
            resumes: style == 0,
            is_slow: style == 1 && !self.is_kubernetes(),
            replaces_gpu,
            has_begun: false,
        };
        self.ask_for_reboot(n, reboot);
    }

    pub fn await_complaint(&mut self, n: usize) {
        let Some(fault) = self.nodes[n].machine.lock().fault else {
            return;
        };
        let delays = if fault.fails(&[fault.gpu]) {
            DELAYS_TO_NOTICE.0
        } else {
            DELAYS_TO_NOTICE.1
        };
        let delay = self.around(self.scenario.admin_delay * delays);
        let fault = self.nodes[n].faults;
        self.after(delay, n, Event::UsersComplain { fault });
    }

    pub fn hear_complaint(&mut self, n: usize) {
        let state = self.state(n);
        let is_faulty = self.nodes[n].machine.lock().fault.is_some();
        if is_faulty && !state.drained && !state.down && self.now >= self.admins_rest_until {
            self.drain(n, COMPLAINT);
        }
        self.await_complaint(n);
    }

    pub fn ticket(&self) -> String {
        format!("ticket {}", self.report.steps)
    }

    pub fn hold(&mut self, n: usize, lasts: Duration) {
        let reason = self.ticket();
        let node = &mut self.nodes[n];
        if node.hold.is_none() && node.reboot.is_none() {
            node.hold = Some(reason.clone());
            if !self.is_kubernetes() && self.nodes[n].job.is_none() && self.rng.bool() {
                self.change_state(n, |state| {
                    (state.down, state.reason, state.own_reason) = (true, reason, None);
                });
            } else {
                self.drain(n, &reason);
            }
            self.after(lasts, n, Event::HoldEnds);
        }
    }

    pub fn end_hold(&mut self, n: usize) {
        self.nodes[n].hold = None;
        self.resume(n);
    }

    pub fn overrule(&mut self, n: usize) {
        let node = &self.nodes[n];
        if node.hold.is_some() || node.reboot.is_some() {
            return;
        }
        let state = self.state(n);
        let fault = node.machine.lock().fault;
        if state.drained {
            self.resume(n);
        } else if let Some(fault) = fault.filter(|fault| fault.kind.is_event())
            && state.comment.contains("withheld")
            && self.now - fault.since > Duration::from_mins(1)
        {
            self.trace(n, || format!("  reset GPU{} in service", fault.gpu));
            self.note_repair_in_service(n);
            self.nodes[n].machine.lock().reset(fault.gpu);
        }
    }

    pub fn resume(&mut self, n: usize) {
        self.note_resume(n);
        self.change_state(n, |state| {
            (state.drained, state.down) = (false, false);
            state.own_reason = None;
            state.reason.clear();
        });
    }
}

fn is_down_by_slurm_alone(state: &SchedulerNode) -> bool {
    state.down && !is_ours(&state.reason)
}
