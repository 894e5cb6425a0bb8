//! What a user asks for with `--gpuvet-…`.
//!
//! The plugin checks each value at submission, and the node checks it again.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::types::id::JobId;
use humantime_serde::re::humantime;
use serde::{Deserialize, Serialize};

/// The most bytes that an option's value may have.
pub const LONGEST_VALUE: usize = 1024;

/// The highest `diag.preflight_timeout`. The plugin reads no config, and goes by this.
pub const LONGEST_PREFLIGHT: Duration = Duration::from_mins(4);

/// An option as the plugin registers it with Slurm.
pub struct JobOption {
    /// Its name, without the dashes.
    pub name: &'static CStr,
    /// What `--help` calls its value. `None` for a flag.
    pub value: Option<&'static CStr>,
    /// Its line in `--help`.
    pub help: &'static CStr,
}

/// The plugin acts on this option by itself.
pub const SUMMARY: &CStr = c"gpuvet-summary";
/// And on this one.
pub const NCCL_TIMINGS: &CStr = c"gpuvet-nccl-timings";
/// The option that only the prolog acts on.
pub const PREFLIGHT: &CStr = c"gpuvet-preflight";

/// Every option, in the order of `--help`.
pub const ALL: [JobOption; 7] = [
    JobOption {
        name: c"gpuvet-checkpoint",
        value: Some(c"PATH"),
        help: c"The file or directory where the job saves checkpoints; %j is the job's id",
    },
    JobOption {
        name: c"gpuvet-signal",
        value: Some(c"[B:]SIGNAL"),
        help: c"The signal on which the job saves a checkpoint and goes on; B: sends it to the \
                batch script alone",
    },
    JobOption {
        name: c"gpuvet-restart-budget",
        value: Some(c"DURATION"),
        help: c"The most work, such as 15m, that may be thrown away to move the job off a slow GPU",
    },
    JobOption {
        name: PREFLIGHT,
        value: None,
        help: c"Test the job's GPUs under load before it starts, and requeue it if one fails",
    },
    JobOption {
        name: c"gpuvet-protect",
        value: None,
        help: c"Never signal, requeue or cancel this job",
    },
    JobOption {
        name: SUMMARY,
        value: None,
        help: c"Print this node's GPU goodput at the end of the output",
    },
    JobOption {
        name: NCCL_TIMINGS,
        value: None,
        help: c"Time the job's NCCL collectives, and name a rank that keeps arriving late",
    },
];

/// The options that one job was given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOptions {
    /// Where it saves checkpoints, as that was typed. See [`Self::checkpoint_path`].
    pub checkpoint: Option<String>,
    /// The job's working directory.
    pub directory: String,
    /// The signal on which it saves a checkpoint.
    pub signal: Option<Signal>,
    /// The unsaved work that it can spare, before the site's limits are applied.
    pub restart_budget: Option<Duration>,
    /// It asks never to be signalled or requeued.
    pub protect: bool,
}

impl JobOptions {
    /// Checks and stores one option. The error is a sentence for the user.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.len() > LONGEST_VALUE {
            return Err(format!("--{name} takes at most {LONGEST_VALUE} bytes"));
        }

        match name.trim_start_matches("gpuvet-") {
            "checkpoint" => {
                check_path(value).map_err(|rule| format!("--{name} {rule}"))?;
                self.checkpoint = Some(value.into());
            }
            "signal" => {
                let signal = Signal::try_from(value.to_owned());
                self.signal = Some(signal.map_err(|why| format!("--{name}: {why}"))?);
            }
            "restart-budget" => {
                let Ok(budget) = humantime::parse_duration(value) else {
                    return Err(format!("--{name} takes a duration such as 15m or 2h"));
                };
                self.restart_budget = Some(budget);
            }
            "protect" => self.protect = true,
            "summary" | "nccl-timings" | "preflight" => {}
            _ => return Err(format!("there is no option --{name}")),
        }
        Ok(())
    }

    /// The checkpoint's full path, with the job's id filled in. `None` if the job gave none, or
    /// gave a relative one and its working directory is not known.
    pub fn checkpoint_path(&self, job: JobId) -> Option<PathBuf> {
        let pattern = self.checkpoint.as_ref()?;
        let id = job.to_string();
        let pieces: Vec<String> = pattern
            .split("%%")
            .map(|piece| piece.replace("%j", &id))
            .collect();

        let path = Path::new(&self.directory).join(pieces.join("%"));
        path.is_absolute().then_some(path)
    }
}

/// The error reads on from the option's name.
fn check_path(path: &str) -> Result<(), &'static str> {
    if path.is_empty() || path.contains(char::is_control) {
        return Err("takes a path, on one line");
    }
    if path.starts_with('~') {
        return Err("does not expand ~, so give the whole path");
    }
    if path.replace("%%", "").replace("%j", "").contains('%') {
        return Err("knows only %j, the job's own id also in an array, and %% for a percent sign");
    }
    Ok(())
}

/// A signal and its receiver, written as for Slurm's own `--signal`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Signal {
    /// Its number on Linux.
    pub number: u16,
    /// It goes to the batch script alone. Otherwise it goes to the job's steps alone.
    pub batch: bool,
}

impl Signal {
    /// `B:USR1`.
    pub const BATCH_USR1: Self = Self {
        number: 10,
        batch: true,
    };
}

const BATCH: &str = "B:";
const SIGNALS: [(&str, u16); 6] = [
    ("USR1", 10),
    ("USR2", 12),
    ("HUP", 1),
    ("INT", 2),
    ("TERM", 15),
    ("URG", 23),
];

impl TryFrom<String> for Signal {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_uppercase();
        let batch = text.starts_with(BATCH);
        let given = text.strip_prefix(BATCH).unwrap_or(&text);
        let given = given.strip_prefix("SIG").unwrap_or(given);

        for (name, number) in SIGNALS {
            if given == name || given.parse() == Ok(number) {
                return Ok(Self { number, batch });
            }
        }
        Err("expected USR1, USR2, HUP, INT, TERM or URG, with B: before it for the script")
    }
}

impl From<Signal> for String {
    fn from(signal: Signal) -> Self {
        let receiver = if signal.batch { BATCH } else { "" };
        match SIGNALS.iter().find(|(_, number)| *number == signal.number) {
            Some((name, _)) => format!("{receiver}{name}"),
            None => format!("{receiver}{}", signal.number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(name: &str, value: &str) -> Result<JobOptions, String> {
        let mut options = JobOptions::default();
        options
            .set(&format!("gpuvet-{name}"), value)
            .map(|()| options)
    }

    #[test]
    fn a_signal_has_many_spellings() {
        for (text, canonical) in [
            ("USR1", "USR1"),
            ("sigusr2", "USR2"),
            ("B:10", "B:USR1"),
            ("b:SIGTERM", "B:TERM"),
        ] {
            assert_eq!(
                String::from(set("signal", text).unwrap().signal.unwrap()),
                canonical
            );
        }
    }

    #[test]
    fn a_path_is_resolved() {
        for (path, directory, expected) in [
            ("ckpt/%j", "/home/a b", Some("/home/a b/ckpt/7")),
            ("/x/100%%j", "/home", Some("/x/100%j")),
            ("ckpt", "", None),
        ] {
            let options = JobOptions {
                directory: directory.into(),
                ..set("checkpoint", path).unwrap()
            };
            assert_eq!(
                options.checkpoint_path(JobId(7)),
                expected.map(PathBuf::from)
            );
        }
    }

    #[test]
    fn mistakes_name_the_option_and_the_way_out() {
        for (name, value, hint) in [
            ("checkpoint", "", "takes a path"),
            ("checkpoint", "a\nb", "on one line"),
            ("checkpoint", "~/ckpt", "does not expand ~"),
            ("checkpoint", "ck%A_%a", "knows only %j"),
            ("signal", "KILL", "expected USR1"),
            ("restart-budget", "15", "such as 15m"),
        ] {
            let error = set(name, value).unwrap_err();
            assert!(error.contains(hint) && error.contains(name), "{error}");
        }
    }
}
