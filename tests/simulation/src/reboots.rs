//! Reboots, as Slurm or kured carries them out.

use std::time::Duration;

use crate::agents::RESTART_LASTS;
use crate::event::Event;
use crate::machine::wall;
use crate::node::Reboot;
use crate::world::{Outcome, World};

const BOOT_LASTS: Duration = Duration::from_mins(8);
const RESUME_TIMEOUT: Duration = Duration::from_mins(1);
const ROLLING: &str = "Reboot ASAP";

impl World<'_> {
    pub fn ask_for_rolling_reboot(&mut self, n: usize) {
        let node = &self.nodes[n];
        if node.hold.is_some() || node.reboot.is_some() || self.state(n).down {
            return;
        }
        if !self.state(n).drained {
            self.drain(n, ROLLING);
        }
        let reboot = Reboot {
            resumes: true,
            ..Reboot::default()
        };
        self.ask_for_reboot(n, reboot);
    }

    pub fn ask_for_reboot(&mut self, n: usize, reboot: Reboot) {
        self.nodes[n].reboot = Some(reboot);
        self.change_state(n, |state| state.rebooting = true);
    }

    pub fn begin_reboot_if_empty(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        let Some(reboot) = node.reboot.as_mut().filter(|reboot| !reboot.has_begun) else {
            return;
        };
        if node.job.is_some() {
            return;
        }
        reboot.has_begun = true;
        let (reboot, boot) = (*reboot, node.boot);
        node.is_off = true;
        node.is_testing = false;
        self.trace(n, || format!("  {reboot:?}"));
        self.note_repair(n);
        self.change_state(n, |state| {
            state.down = true;
            state.responding = false;
            state.resumes_after_reboot = reboot.resumes;
        });
        if reboot.is_slow {
            self.after(RESUME_TIMEOUT, n, Event::RebootTimesOut { boot });
        }
        self.after(BOOT_LASTS, n, Event::Booted);
    }

    pub fn time_out_reboot(&mut self, n: usize) {
        self.change_state(n, |state| state.rebooting = false);
    }

    pub fn finish_boot(&mut self, n: usize) -> Outcome {
        let node = &mut self.nodes[n];
        node.is_off = false;
        node.boot += 1;
        node.machine.lock().reboot();
        if node.reboot.is_some_and(|reboot| reboot.replaces_gpu) {
            node.machine.lock().replace_faulty_gpu();
        }
        if let Some(agent) = &mut node.agent {
            agent.boot(node.boot, node.is_diskless);
        }
        node.obligations.reboot(node.is_diskless);
        self.after(Duration::from_secs(1), n, Event::Registers);
        if self.is_kubernetes() {
            self.nodes[n].agent_is_down = true;
            return Ok(());
        }
        self.run_first_health_check(n)
    }

    pub fn register(&mut self, n: usize) {
        let reboot = self.nodes[n].reboot.take();
        if self.is_kubernetes() {
            return self.become_ready(n, reboot.is_some_and(|reboot| reboot.resumes));
        }
        self.nodes[n].obligations.was_lifted = reboot.is_some_and(|reboot| reboot.resumes);
        let now = wall(self.now);
        self.change_state(n, |state| {
            state.slurmd_started = now;
            state.responding = true;
            // A reboot that has timed out leaves the node down.
            state.down = !std::mem::take(&mut state.rebooting);
            if std::mem::take(&mut state.resumes_after_reboot) {
                state.drained = false;
                state.own_reason = None;
                state.reason.clear();
            }
        });
    }

    /// kured lifts only a cordon of its own. In place of `nextstate`, the node comes back as a new
    /// Node. Either way it takes pods before its agent is up.
    fn become_ready(&mut self, n: usize, resumes: bool) {
        self.change_state(n, |state| {
            (state.down, state.rebooting) = (false, false);
            state.drained &= state.reason != ROLLING;
        });
        if resumes && self.state(n).drained {
            self.recreate_node(n);
        }
        self.note_new_boot(n);
        self.after(RESTART_LASTS, n, Event::AgentStarts);
    }
}
