//! What can happen to a node.

use std::time::Duration;

use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;

use crate::machine::{FalseAlarm, Fault};

/// One step. An event that names a boot or a round is dropped if that is over.
#[derive(Debug, Clone, Copy)]
pub enum Event {
    Trouble(Trouble),
    AlarmEnds,
    HoldEnds,
    PauseEnds,
    ConfigIsMended,
    LibraryIsBack,
    ControllerIsBack,

    Dispatch,
    /// On Kubernetes the pod just starts.
    Prolog(JobId),
    JobEnds(JobId),
    /// Slurm hears that a prolog has failed.
    PrologFailed,

    LogLine,
    Check {
        round: u64,
    },
    TestEnds {
        boot: u32,
        began: UnixTime,
    },

    AdminVisits,
    UsersComplain {
        fault: u32,
    },

    RebootTimesOut {
        boot: u32,
    },
    Booted,
    Registers,

    /// On Kubernetes, the Node's changes reach its agent.
    Watch,
    AgentStarts,
}

/// What the seed brings.
#[derive(Debug, Clone, Copy)]
pub enum Trouble {
    Fault(Fault, usize),
    FalseAlarm(FalseAlarm, Duration),
    /// An admin drains the node under a reason of their own, or replaces gpuvet's.
    AdminHolds(Duration),
    /// An admin resumes the node without mending it, or resets its GPU while it is withheld.
    AdminResumes,
    /// `scontrol reboot ASAP nextstate=RESUME`
    RollingReboot,
    WrongConfig(Duration),
    /// The load test cannot run.
    NoLibcuda(Duration),
    /// One user submits so many jobs that fail at once.
    BrokenScript(u32),
    ControllerAway(Duration),
    /// `gpuvet pause`, and after this long `gpuvet unpause`.
    Pause(Duration),
    /// On Kubernetes, the agent's pod is away for this long.
    AgentRestarts(Duration),
    /// Its Node is deleted, and its kubelet registers again.
    NodeIsRecreated,
    /// Others change its taints, annotations and conditions.
    OthersMeddle,
}

impl Event {
    /// Whether it must wait while the controller is away.
    pub fn needs_controller(self) -> bool {
        use Trouble::{
            AdminHolds, AdminResumes, NodeIsRecreated, OthersMeddle, Pause, RollingReboot,
        };
        matches!(
            self,
            Self::Trouble(AdminHolds(_) | AdminResumes | RollingReboot | Pause(_))
                | Self::Trouble(NodeIsRecreated | OthersMeddle)
                | Self::Watch
                | Self::PauseEnds
                | Self::HoldEnds
                | Self::Dispatch
                | Self::PrologFailed
                | Self::AdminVisits
                | Self::UsersComplain { .. }
                | Self::Registers
        )
    }
}
