//! The `--gpuvet-` options that a user gives, on their way to gpuvet's programs.

use std::process::Command;

use gpuvet_model::config::job_options::{LONGEST_VALUE, NCCL_TIMINGS, PREFLIGHT, SUMMARY};

/// One option that a job or a step was given.
#[derive(Clone)]
pub struct GivenOption {
    pub name: String,
    /// Empty for an option that takes none.
    pub value: String,
}

impl GivenOption {
    /// The plugin and the prolog act on the others.
    pub fn is_for_the_watcher(&self) -> bool {
        !self.is_summary() && !self.is_nccl_timings() && !self.is_preflight()
    }

    pub fn is_summary(&self) -> bool {
        self.name.as_bytes() == SUMMARY.to_bytes()
    }

    pub fn is_nccl_timings(&self) -> bool {
        self.name.as_bytes() == NCCL_TIMINGS.to_bytes()
    }

    pub fn is_preflight(&self) -> bool {
        self.name.as_bytes() == PREFLIGHT.to_bytes()
    }
}

/// Adds options to the arguments of one of gpuvet's programs.
pub fn pass_on(options: &[GivenOption], command: &mut Command) {
    for GivenOption { name, value } in options {
        // A huge value could keep the program from starting. It is cut to a length that the
        // program still refuses.
        let end = value.ceil_char_boundary(LONGEST_VALUE + 1);
        command.args(["--option", name, &value[..end]]);
    }
}
