//! Holds a node to the GPUs that it has had, where no config promises any.

use super::{NodeHealth, Observation};
use crate::checks::rules::{Outcome, presence};
use crate::readings::gpu::Devices;
use crate::types::id::GpuUuid;

impl NodeHealth {
    /// How many GPUs the node has been seen to have, in any boot.
    pub fn known_gpus(&self) -> usize {
        self.slots.len()
    }

    /// Has the next probe take the GPUs that answer it for all that the node should have.
    pub fn forget_known_gpus(&mut self) {
        self.slots.clear();
    }

    /// Stops expecting the GPUs that another driver has now, and notes whether any are left.
    pub(super) fn review_known_gpus(&mut self, seen: &Observation) {
        let Some(learnt) = seen.learnt_gpus else {
            return;
        };
        self.slots
            .retain(|(pci, _)| !learnt.passed_through.contains(pci));
        let is_any = |it: &Devices| it.gpus.len() + it.unreadable.len() > 0;
        let is_in_sight = seen.devices().map_or(seen.gpus_on_bus, is_any);
        self.return_gate.has_no_gpus = self.slots.is_empty() && !is_in_sight;
    }

    /// How many GPUs should have answered. Call this before their slots are recorded.
    pub(super) fn expected_of_known(&self, devices: &Devices) -> usize {
        let is_known = self.slots.iter().any(|(_, it)| has_answered(devices, it));
        // A cloud moves a disk to another machine, which may be a smaller one.
        let is_other_machine = !is_known && !devices.gpus.is_empty();
        if is_other_machine {
            return 0;
        }
        self.slots.len()
    }

    /// Judges the number of GPUs, once their slots are recorded.
    pub(super) fn judge_known_gpus(&mut self, devices: &Devices, expected: usize) -> Outcome {
        // Those that have not answered come first. A new GPU makes up for one, at any address.
        let kept = expected.max(devices.gpus.len());
        self.slots.drain(..self.slots.len().saturating_sub(kept));

        let mut missing = Vec::new();
        for (pci, uuid) in &self.slots {
            if !has_answered(devices, uuid) {
                missing.push(presence::name_in_slot(uuid, *pci));
            }
        }
        let present = devices.gpus.len() + devices.unreadable.len();
        presence::shortfall(present, expected, "seen before", &missing)
    }
}

fn has_answered(devices: &Devices, uuid: &GpuUuid) -> bool {
    devices.gpus.iter().any(|gpu| gpu.id.uuid == *uuid)
}

#[cfg(test)]
mod tests {
    use crate::readings::expected_gpus::LearntGpus;
    use crate::readings::gpu::Driver;
    use crate::testing::{Node, h100};

    fn rebooted_node() -> Node {
        let mut node = Node::new();
        node.expected_gpus = None;
        node.learnt_gpus = Some(LearntGpus::default());
        assert_eq!(node.pass(), "");
        node.reboot();
        node
    }

    #[test]
    fn a_gpu_that_is_missing_after_a_reboot_is_a_fault_until_it_is_back_or_forgotten() {
        for is_back in [true, false] {
            let mut node = rebooted_node();
            node.gpus[0].mig = true;
            let gone = node.gpus.remove(3);
            assert_eq!(node.pass(), "gpu_count failed reboot");
            assert_eq!(
                node.reason(),
                "gpuvet: 3 of 4 GPUs seen before are present, missing GPU-b850f463 at 0000:4e:00; \
                 next: reboot"
            );
            node.reboot();
            assert_eq!(node.pass(), "gpu_count failed reboot");

            if is_back {
                node.gpus.push(gone);
            } else {
                node.health.forget_known_gpus();
            }
            assert_eq!(node.after(1).pass(), "");
        }
    }

    #[test]
    fn a_change_on_purpose_is_no_fault() {
        let changes: [fn(&mut Node); 4] = [
            |node| node.gpus[3].id = h100(9).id,
            |node| node.gpus[3].id.pci = h100(9).id.pci,
            |node| node.gpus = vec![h100(8), h100(9)],
            |node| {
                let pci = node.gpus.remove(3).id.pci;
                node.learnt_gpus.as_mut().unwrap().passed_through = vec![pci];
            },
        ];
        for change in changes {
            let mut node = rebooted_node();
            change(&mut node);
            assert_eq!(node.pass(), "");
            assert_eq!(node.after(1).pass(), "");
            assert_eq!(node.health.known_gpus(), node.gpus.len());
        }
    }

    #[test]
    fn a_driver_that_comes_late_or_is_replaced_is_no_fault() {
        let (unknown, failed) = ("driver unknown none", "driver failed reboot");
        for (driver, driver_is_managed, expected) in [
            (Driver::NotLoaded, false, unknown),
            (Driver::NoLibrary("no such file".into()), false, unknown),
            (Driver::Mismatch, true, unknown),
            (Driver::Mismatch, false, failed),
        ] {
            let mut node = rebooted_node();
            node.cold = false;
            node.learnt_gpus.as_mut().unwrap().driver_is_managed = driver_is_managed;
            node.driver = Some(driver);
            assert_eq!(node.pass(), expected);
        }
    }

    #[test]
    fn a_node_that_has_never_had_a_gpu_needs_no_driver_and_no_test() {
        let mut node = Node::new();
        node.expected_gpus = None;
        node.learnt_gpus = Some(LearntGpus::default());
        node.driver = Some(Driver::NoLibrary("no such file".into()));
        assert_eq!(node.pass(), "");
        assert!(node.health.return_gate.has_no_gpus);
    }
}
