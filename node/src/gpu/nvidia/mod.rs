//! NVIDIA's driver.
//!
//! Any call to NVML can hang beyond killing, so only the programs of [`helper`] load it. The other
//! files here start those as children, which they can abandon.

mod bug_report;
mod driver;
pub mod helper;
mod last_readings;
mod load;
mod module;
mod monitor;
mod numa;
pub mod nvml;
mod prober;
mod protocol;
mod sampler;

pub use bug_report::{BUG_REPORT_FILE, BugReportRun, stop_bug_report};
pub use driver::Nvidia;
pub use last_readings::{LastReading, last_readings};
pub use load::load_command;
pub use protocol::LimitRequest;
