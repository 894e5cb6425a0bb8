//! What a node publishes of itself, where the scheduler carries no messages.
//!
//! Commands read that in place of asking the node. So they need no right but to read nodes, and
//! they work when the node is dead.

mod node_report;
mod pace;
mod reported_node;
#[cfg(test)]
mod tests;

pub use node_report::{LARGEST_REPORT, Need, NodeReport, TakenOrders};
pub use pace::{News, Pace};
pub use reported_node::{Absence, ReportedNode, SILENT_AFTER};
