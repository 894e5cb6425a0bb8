//! Fills the directory that a cluster sees as `/lab`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use gpuvet_sim::Hardware;

use crate::sandbox::copy_programs;
use crate::{Build, Spec};

/// Each is `NAME.sh` in this crate, and `/lab/bin/NAME` in the cluster.
const SCRIPTS: [&str; 4] = ["cluster", "common", "nvidia-smi", "ask-reboot"];

pub(super) fn lay_out(spec: &Spec, build: &Build, lab: &Path) -> Result<()> {
    fs::set_permissions(lab, Permissions::from_mode(0o755))?;
    for directory in ["bin", "log", "work", "etc/slurm", "etc/gpuvet"] {
        fs::create_dir_all(lab.join(directory))?;
    }

    for (name, content) in spec.files(&build.release) {
        fs::write(lab.join("etc").join(name), content)?;
    }
    if let Some(site) = spec.site {
        site.lay_out(build, lab, spec.extra_slurm_conf)?;
    }

    copy_programs(&build.prefix, &lab.join("prefix"))?;
    for name in ["inject", "fake-rank"] {
        copy_programs(&build.tool(name), &lab.join("bin").join(name))?;
    }
    for name in SCRIPTS {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("{name}.sh"));
        copy_programs(&script, &lab.join("bin").join(name))?;
    }

    shorten_standard_test(lab)?;

    let library = build.tool("libfake_nvml.so");
    for name in spec.node_names() {
        let hardware = lab.join("nodes").join(&name).join("hardware");
        Hardware::create(&hardware, &(spec.machine)(&name), &library)?;
    }
    Ok(())
}

/// Puts `gpuvet-load.sh` in front of the real program. A config file could do the same, but tests
/// need to run without one, and to write their own.
fn shorten_standard_test(lab: &Path) -> Result<()> {
    let installed = lab.join("prefix/libexec/gpuvet/gpuvet-load");
    // A package has its programs elsewhere, and its test sets the duration in the config.
    if !installed.exists() {
        return Ok(());
    }
    fs::rename(&installed, lab.join("bin/gpuvet-load"))?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("gpuvet-load.sh");
    copy_programs(&script, &installed)
}
