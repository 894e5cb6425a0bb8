//! `gpuvet.so`, the SPANK plugin. It lives inside Slurm's processes, so all that it does is take
//! options and run programs, each with a deadline.

mod environment;
#[allow(unsafe_code)]
mod ffi;
mod job;
mod option;
mod program;
mod ras_address;
mod step;
mod syslog;

/// An error is gpuvet's own trouble, which is logged and never stops a job.
type Result<T> = std::result::Result<T, String>;

/// What a hook tells Slurm about a job or an option.
enum Answer {
    Accept,
    Refuse,
}
