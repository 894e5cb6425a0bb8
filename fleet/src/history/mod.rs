//! What the hub keeps of each node and each GPU, and how the nodes' messages change it.

mod found_times;
mod gpu_record;
mod node_event;
mod node_record;
mod observing;
mod of_report;
mod recent_readings;
mod versions;

pub(crate) use gpu_record::has_readings;
pub use gpu_record::{GpuRecord, GpuRecords, LastAnswer, Mark};
pub use node_event::NodeEvent;
pub use node_record::{NodeRecord, NodeRecords, is_out_of_service};
pub use recent_readings::RecentReadings;
pub(crate) use recent_readings::{Day, ErrorKind, Load, Typical};
