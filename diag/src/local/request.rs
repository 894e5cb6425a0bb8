//! What a load test is asked to do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpuvet_model::config::Level;
use gpuvet_model::jobs::preflight::TestOrder;

use crate::process;

/// Why a test runs, which decides what it may touch and when it gives way.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    /// Someone wants to know. Nothing is changed.
    Inspect,
    /// An admin wants the result acted on.
    Record,
    /// A drained node has to pass before it returns. The test ends if the node is resumed.
    Gate,
    /// It is an idle node's turn. The test's job cancels itself when real work is waiting.
    Idle,
    /// A job's prolog wants its GPUs tested, and acts on the result itself.
    Preflight {
        /// The job and its GPUs.
        order: &'a TestOrder,
        /// When the load must stop.
        deadline: Instant,
    },
}

impl Purpose<'_> {
    /// Whether the result is stored, and can drain the node.
    pub(super) fn is_recorded(self) -> bool {
        !matches!(self, Self::Inspect | Self::Preflight { .. })
    }

    /// Whether the test is part of someone's job. Then its GPUs are that job's alone, and the
    /// node's others are not its to touch.
    pub(super) fn is_in_an_ordinary_job(self) -> bool {
        match self {
            Self::Inspect => process::own_job().is_some(),
            Self::Preflight { .. } => true,
            Self::Record | Self::Gate | Self::Idle => false,
        }
    }

    /// The time that a preflight has left. `None` for any other test.
    pub(super) fn time_left(self) -> Option<Duration> {
        match self {
            Self::Preflight { deadline, .. } => {
                Some(deadline.saturating_duration_since(Instant::now()))
            }
            _ => None,
        }
    }
}

/// One load test of this node.
pub struct Request<'a> {
    /// How long and how thorough it is.
    pub level: Level,
    /// Why it runs.
    pub purpose: Purpose<'a>,
    /// The level of `dcgmi diag`, where 0 leaves that out. With `None`, the config decides.
    pub dcgm_level: Option<u8>,
    /// Ends the test once it is set. The test sets it too, when it has to give way.
    pub stop: &'a AtomicBool,
    /// Is told what begins, and for how long if that is known.
    pub progress: &'a (dyn Fn(&str, Option<Duration>) + Sync),
}

impl Request<'_> {
    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
