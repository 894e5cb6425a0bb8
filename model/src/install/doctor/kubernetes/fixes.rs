//! What follows when an agent lacks something, and what mends that.

use crate::install::doctor::Problem;
use crate::messages::report::Need;

/// `what` says why it is lacking.
pub(super) fn lacking(need: Need, what: &str) -> Problem {
    match need {
        Need::Config => Problem::grave(
            what,
            "correct `config` in the chart's values, and run `helm upgrade`",
        ),
        Need::KernelLog => Problem::grave(
            format!("no Xid is seen: {what}"),
            "run the agent's pod as privileged, with the host's /dev/kmsg at paths.kernel_log",
        ),
        Need::Driver => Problem::mild(
            format!("no GPU can be checked: {what}"),
            "see `gpuvet why`; if libnvidia-ml.so.1 is not found, add the directory that the \
             driver is installed under to driver.roots in the chart's values",
        ),
        Need::State => Problem::grave(
            what,
            "make room on the disk of hostPaths.state; `gpuvet doctor` in the pod says more",
        ),
        Need::Kubelet => Problem::mild(
            format!("pods get no goodput: {what}"),
            "set hostPaths.kubelet in the chart's values to the kubelet's --root-dir",
        ),
    }
}

/// For the nodes of this list, whose config has them only observe.
pub(super) fn observing(nodes: &str) -> Problem {
    Problem::mild(
        format!("observe mode cordons nothing on {nodes}"),
        "set mode = \"enforce\" in the chart's `config`, and run `helm upgrade`",
    )
}
