//! The Helm chart.

use gpuvet_lab::kube::{Cluster, Spec};

#[test]
fn the_chart_passes_helms_lint() {
    let lab = Cluster::start(Spec::default());
    lab.sh("helm lint --strict /lab/chart");
    let n1 = lab.node(1);
    n1.reboot(|_| ());
    n1.stop_agent();
    n1.start_agent();
    assert!(n1.gpuvet("check").contains("8 GPUs"));
    assert_eq!(n1.drained(), None);
    lab.gpuvet("--version");
    lab.apply(&lab.gpu_pod("a", 1, "true"));
    lab.wait_for_pod("a", "Pending");
}
