//! Cordons and uncordons nodes.

use gpuvet_model::health::budget::{BudgetUsage, Peer};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::{NodeControl, Result};
use std::time::Instant;

use super::connection::Client;

impl NodeControl for Client {
    fn node(&mut self, _: &str, _: Instant) -> Result<SchedulerNode> {
        Err(self.unsupported())
    }

    fn nodes(&mut self, _: Instant) -> Result<Vec<Peer>> {
        Err(self.unsupported())
    }

    fn own_user(&mut self, _: Instant) -> Result<u32> {
        Err(self.unsupported())
    }

    fn drain(&mut self, _: &str, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn release(&mut self, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn resume(&mut self, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn set_comment(&mut self, _: &str, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn set_extra(&mut self, _: &str, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn reboot(&mut self, _: &str, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn budget_usage(&mut self, _: &str, _: Instant) -> Result<BudgetUsage> {
        Err(self.unsupported())
    }

    fn responding_nodes(&mut self, _: Instant) -> Result<Vec<String>> {
        Err(self.unsupported())
    }

    fn gpu_nodes(&mut self, _: Instant) -> Result<Vec<NodeSummary>> {
        Err(self.unsupported())
    }

    fn controller_start(&mut self, _: Instant) -> Result<UnixTime> {
        Err(self.unsupported())
    }

    fn maintenance(&mut self, _: &str, _: Instant) -> Result<Vec<(UnixTime, UnixTime)>> {
        Err(self.unsupported())
    }

    fn fallback_reason(&self) -> Option<&str> {
        None
    }
}
