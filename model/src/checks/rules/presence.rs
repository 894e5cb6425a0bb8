//! Whether the driver and the GPUs are there at all.

use std::time::Duration;

use super::{Outcome, failed};
use crate::config::Probing;
use crate::readings::expected_gpus::{ExpectedGpus, LearntGpus};
use crate::readings::gpu::{Devices, Driver, Trouble};
use crate::types::cause::Cause;
use crate::types::id::{GpuIdentity, GpuUuid, PciAddress};
use crate::types::severity::Remedy::{self, Reboot, Reset};
use crate::types::time::describe;

/// The cause of a driver that does not answer.
pub(crate) const HUNG: &str = "driver hung";

/// All that the driver's rule may know.
pub(crate) struct DriverCase<'a> {
    pub driver: &'a Driver,
    pub expected_gpus: Option<&'a ExpectedGpus>,
    pub learnt_gpus: Option<&'a LearntGpus>,
    /// Any sign of an NVIDIA GPU: on the PCI bus, or in an earlier probe.
    pub gpus_seen: bool,
    pub cold: bool,
    /// How long NVML has been refusing to start.
    pub failing_for: Duration,
    /// How long the driver may fail or hang before that is a fault.
    pub silent_after: Duration,
    /// See [`patience`].
    pub patience: Duration,
}

/// How long a driver may go without an answer before jobs are kept from it. That is well short of
/// `silent_after`, since the drain asks for no repair and ends with the driver's next answer.
pub(crate) fn patience(limits: &Probing, slowest_answer: Duration) -> Duration {
    let usual = limits.timeout.max(limits.silent_after / 4);
    usual.max(slowest_answer * 2).min(limits.silent_after)
}

impl DriverCase<'_> {
    /// CPU nodes often share an image with GPU nodes.
    fn needs_no_driver(&self) -> bool {
        match self.expected_gpus {
            Some(expected) => expected.is_empty(),
            None => {
                matches!(self.driver, Driver::NoLibrary(_) | Driver::NotLoaded) && !self.gpus_seen
            }
        }
    }

    /// A fault, unless the driver may still be starting after boot.
    fn fault_once_booted(&self, cause: &str, detail: &str) -> Outcome {
        if self.cold {
            return Outcome::Unknown(format!(
                "{cause} {detail}, but the node has only just booted"
            ));
        }
        failed(Reboot, cause, detail)
    }

    /// A fault only where the scheduler would hand out GPUs all the same.
    fn absent(&self, detail: &str) -> Outcome {
        if self.learnt_gpus.is_some() {
            return Outcome::Unknown(format!("no driver {detail}"));
        }
        self.fault_once_booted("no driver", detail)
    }

    /// The same, for what a healthy driver also does for a moment.
    fn fault_once_lasting(&self, cause: &str, detail: &str, lasted: Duration) -> Outcome {
        if !self.cold && lasted < self.silent_after {
            let limit = describe(self.silent_after);
            return Outcome::Unknown(format!("{cause} {detail}, limit {limit}"));
        }
        self.fault_once_booted(cause, detail)
    }
}

/// Judges the driver's answer to a probe.
pub(crate) fn driver(case: &DriverCase) -> Outcome {
    match case.driver {
        Driver::Ready(_) => Outcome::Pass,
        _ if case.needs_no_driver() => Outcome::NotApplicable,
        Driver::OutOfReach(why) => Outcome::Unknown(why.clone()),
        Driver::Mismatch if case.learnt_gpus.is_some_and(|it| it.driver_is_managed) => {
            Outcome::Unknown("gpuvet has another version's library, so restart its pod".into())
        }
        Driver::Mismatch => {
            let detail = "of NVML library and kernel module versions";
            failed(Reboot, "drv mismatch", detail)
        }
        Driver::NoLibrary(why) => case.absent(&format!("library: {why}")),
        Driver::NotLoaded => case.absent("is loaded"),
        Driver::Failing(why) => {
            let detail = format!("for {}: {why}", describe(case.failing_for));
            case.fault_once_lasting("driver error", &detail, case.failing_for)
        }
        Driver::Silent(lasted) if *lasted < case.patience => {
            let (lasted, limit) = (describe(*lasted), describe(case.patience));
            Outcome::Unknown(format!("slow to answer, {lasted} so far, limit {limit}"))
        }
        Driver::Silent(lasted) => {
            let detail = format!("with no answer for {}", describe(*lasted));
            if !case.cold && *lasted < case.silent_after {
                return failed(Remedy::None, HUNG, detail);
            }
            case.fault_once_lasting(HUNG, &detail, *lasted)
        }
    }
}

/// Judges a GPU that the driver counts but cannot read.
pub(crate) fn unreadable(trouble: &Trouble) -> Outcome {
    match trouble {
        Trouble::Lost => failed(Reboot, "lost", "to the driver"),
        Trouble::ResetRequired => failed(Reset, "stuck", "until it is reset"),
        Trouble::Other(why) => Outcome::Unknown(why.clone()),
    }
}

/// Judges the number of GPUs. `vanished` are those that answered earlier in this boot.
///
/// An [`unreadable`] GPU counts as present here, so that one fault is reported once.
pub(crate) fn count(
    devices: &Devices,
    expected_gpus: &ExpectedGpus,
    vanished: &[&GpuIdentity],
) -> Outcome {
    let counts_mig_instances =
        expected_gpus.files.is_empty() && devices.gpus.iter().any(|gpu| gpu.mig);
    if counts_mig_instances {
        return Outcome::NotApplicable;
    }

    let offered = devices
        .gpus
        .iter()
        .filter(|gpu| !expected_gpus.leaves_out(gpu.id.minor));
    let present = offered.count() + devices.unreadable.len();
    let missing = name_missing(devices, expected_gpus, vanished);
    shortfall(present, expected_gpus.count(), "in gres.conf", &missing)
}

/// Judges `present` GPUs against the `expected` ones, which are known from `source`.
pub(crate) fn shortfall(
    present: usize,
    expected: usize,
    source: &str,
    missing: &[String],
) -> Outcome {
    if present >= expected {
        return Outcome::Pass;
    }
    let mut detail = format!("{source} are present");
    if !missing.is_empty() {
        detail += &format!(", missing {}", missing.join(", "));
    }
    failed(Reboot, Cause::GpuCount { present, expected }, detail)
}

/// How a reason names a GPU that has gone.
pub(crate) fn name_in_slot(uuid: &GpuUuid, pci: PciAddress) -> String {
    format!("{} at {pci}", uuid.short())
}

/// By UUID and address where the GPU has been seen, and otherwise by its device file.
fn name_missing(
    devices: &Devices,
    expected_gpus: &ExpectedGpus,
    vanished: &[&GpuIdentity],
) -> Vec<String> {
    if !vanished.is_empty() {
        return vanished
            .iter()
            .map(|gpu| name_in_slot(&gpu.uuid, gpu.pci))
            .collect();
    }

    let mut minors = expected_gpus.minors();
    minors.retain(|&minor| devices.gpus.iter().all(|gpu| gpu.id.minor != Some(minor)));
    minors
        .iter()
        .map(|minor| format!("/dev/nvidia{minor}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Node, expected_gpus};

    #[test]
    fn driver_cases() {
        let seconds = Duration::from_secs;
        let absent = || Driver::NoLibrary("not found".into());
        for (driver, gres, cold, expected) in [
            (absent(), Some("gpu:4"), false, "driver failed reboot"),
            (absent(), Some("gpu:4"), true, "driver unknown none"),
            (absent(), Some(""), false, ""),
            (absent(), None, false, ""),
            (
                Driver::NotLoaded,
                Some("gpu:4"),
                false,
                "driver failed reboot",
            ),
            (
                Driver::Mismatch,
                Some("gpu:4"),
                true,
                "driver failed reboot",
            ),
            (Driver::Mismatch, Some(""), false, ""),
            (
                Driver::Silent(seconds(29)),
                Some("gpu:4"),
                false,
                "driver unknown none",
            ),
            (
                Driver::Silent(seconds(119)),
                Some("gpu:4"),
                false,
                "driver failed none",
            ),
            (
                Driver::Silent(seconds(120)),
                Some("gpu:4"),
                false,
                "driver failed reboot",
            ),
            (
                Driver::Silent(seconds(200)),
                Some("gpu:4"),
                true,
                "driver unknown none",
            ),
            (
                Driver::OutOfReach("no permission".into()),
                Some("gpu:4"),
                false,
                "driver unknown none",
            ),
        ] {
            let mut node = Node::new();
            node.expected_gpus = gres.and_then(|gres| {
                expected_gpus(&format!("NodeName=n1 Gres={gres}"), "AutoDetect=nvml")
            });
            node.driver = Some(driver.clone());
            node.cold = cold;
            assert_eq!(node.pass(), expected, "{driver:?} {gres:?} cold={cold}");
        }
    }

    #[test]
    fn an_error_at_start_drains_only_once_it_lasts() {
        let mut node = Node::new();
        node.driver = Some(Driver::Failing("unknown error".into()));
        assert_eq!(node.pass(), "driver unknown none");
        assert_eq!(node.after(120).pass(), "driver failed reboot");
    }

    #[test]
    fn a_missing_gpu_is_named() {
        let mut node = Node::new();
        node.pass();
        node.gpus.remove(3);
        assert_eq!(node.pass(), "gpu_count failed reboot");
        assert_eq!(
            node.reason(),
            "gpuvet: 3 of 4 GPUs in gres.conf are present, missing GPU-b850f463 at 0000:4e:00; next: reboot"
        );
    }

    #[test]
    fn a_gpu_outside_gres_conf_does_not_stand_in_for_a_missing_one() {
        let mut node = Node::new();
        node.expected_gpus = expected_gpus("", "Name=gpu File=/dev/nvidia[0,2,3]");
        node.gpus.remove(2);
        assert_eq!(node.pass(), "gpu_count failed reboot");
    }

    #[test]
    fn a_lost_gpu_is_one_finding_with_its_old_name() {
        let mut node = Node::new();
        node.pass();
        node.lose(3);
        assert_eq!(node.pass(), "gpu_lost failed reboot");
        assert_eq!(
            node.reason(),
            "gpuvet: GPU3 lost to the driver; next: reboot [GPU-b850f463 0000:4e:00]"
        );
    }

    #[test]
    fn mig_instances_are_not_missing_gpus() {
        let mut node = Node::new();
        node.expected_gpus = expected_gpus("NodeName=n1 Gres=gpu:1g.10gb:28", "AutoDetect=nvml");
        for gpu in &mut node.gpus {
            gpu.mig = true;
        }
        assert_eq!(node.pass(), "");
    }
}
