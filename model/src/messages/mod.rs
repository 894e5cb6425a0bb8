//! What a node tells other programs: the hub, other nodes, the site's hook and an admin's commands.

pub mod admin;
mod agent_pod;
pub mod cases;
mod finished_job;
pub mod grouping;
mod history;
mod installation;
mod notice;
mod outage;
mod pause_end;
pub mod reach;
pub mod report;
mod status;

pub use agent_pod::{AgentPod, METRICS_LEASE};
pub use finished_job::{Cost, FinishedJob};
pub use history::{HistoryEvent, HistoryKind, HubMessage, Place, TestResult};
pub use installation::{DEFAULT_CONFIG, Installation, JOBS_DIRECTORY, prefix_of};
pub use notice::{Notice, NotifyEvent, Party, Restraint, UnusedJob};
pub use outage::Outage;
pub use pause_end::PauseEnd;
pub use status::{DiskStatus, GpuStatus, HostStatus, JobStatus, Status};
