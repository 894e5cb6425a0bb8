//! `gpuvet doctor`.

use gpuvet_lab::{FILL_STATE_DISK, Lab, Spec};
use gpuvet_sim::Fault;

#[test]
fn it_passes_the_manuals_installation_and_prints_the_line_that_mends_a_broken_one() {
    let lab = Lab::start(&Spec::default());
    let n1 = lab.node("n1");
    let report = n1.sh("gpuvet doctor");
    assert!(report.lines().all(|line| line.starts_with("ok ")) && !report.contains("hub"), "{report}");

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

#[test]
fn it_finds_gpuvets_own_trouble() {
    let lab = Lab::start(&crate::without_health_check());
    let n1 = lab.node("n1");
    n1.health_check();
    n1.signal_watcher("STOP");
    n1.inject(Fault::DriverMismatch, 0);
    for (mishap, expected) in [
        ("true", "FAIL  watcher: it does not answer"),
        ("true", "warn  driver: no GPU can be checked"),
        (
            "pkill -KILL gpuvet-watcher; mount -t tmpfs -o size=2m disk /var/lib/gpuvet; seq 5000 >/var/lib/gpuvet/gpuvet.db",
            "fix: move /var/lib/gpuvet/gpuvet.db* aside",
        ),
        (FILL_STATE_DISK, "its disk is full"),
        (
            "rm /opt/gpuvet/libexec/gpuvet/gpuvet-nvml",
            "FAIL  programs: cannot run /opt/gpuvet/libexec/gpuvet/gpuvet-nvml",
        ),
        ("rm /opt/gpuvet/sbin/gpuvet-prolog", "FAIL  programs: cannot run /opt/gpuvet/sbin/gpuvet-prolog"),
    ] {
        let report = n1.sh(&format!("{mishap}; gpuvet doctor || echo status $?"));
        assert!(report.contains(expected) && report.ends_with("status 2"), "{mishap}:\n{report}");
    }
}
