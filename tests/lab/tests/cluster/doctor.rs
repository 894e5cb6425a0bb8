//! `gpuvet doctor`.

use gpuvet_lab::{Lab, Spec};

#[test]
fn it_passes_the_manuals_installation_and_prints_the_line_that_mends_a_broken_one() {
    let lab = Lab::start(&Spec::default());
    let n1 = lab.node("n1");
    assert!(n1.sh("gpuvet doctor").lines().all(|line| line.starts_with("ok ")));

    // The plugin that slurmd has loaded is replaced, not written to.
    lab.sh(r"cluster stop slurmdbd; cd /etc/slurm; mkdir -p plugstack.conf.d
             sed s/^required/optional/ plugstack.conf >plugstack.conf.d/gpuvet.conf
             echo 'include /etc/slurm/plugstack.conf.d/*.conf' >plugstack.conf
             sed -i s/,nohold_on_prolog_fail// slurm.conf
             echo 'Name=gpu File=/dev/nvidia[0-2,7]' >gres.conf
             LC_ALL=C sed -i 's/\(gpuvet is for Slurm: \)../\1\x15\x08/' /opt/gpuvet/lib/slurm/gpuvet.so");
    lab.configure("paths.kernel_log = '/dev/absent'\n[[site_check]]\nname = 'a'\ncommand = ['/no/check']");
    let report = n1.sh("gpuvet doctor || echo status $?");
    for expected in [
        &format!("built for Slurm 21.08, and this is {}", lab.build.release),
        "the plugin is optional",
        "fix: plugstack.conf: required /opt/gpuvet/lib/slurm/gpuvet.so",
        "bf_interval=1,nohold_on_prolog_fail",
        "let this node reach head:6819",
        "fix: gres.conf: Name=gpu File=/dev/nvidia[0,1,2,3]",
        "cannot read /dev/absent",
        "cannot run /no/check",
        "status 2",
    ] {
        assert!(report.contains(expected), "no `{expected}` in:\n{report}");
    }
}
