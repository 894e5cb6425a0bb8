//! Carries messages.

use gpuvet_model::health::budget::Peer;
use gpuvet_scheduler::{Result, Transport};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use super::connection::Client;

impl Transport for Client {
    fn send(&mut self, _: &str, _: &Path, _: String, _: Instant) -> Result<()> {
        Err(self.unsupported())
    }

    fn send_to_each(
        &mut self,
        _: &[&Peer],
        _: &Path,
        _: String,
        _: Instant,
    ) -> Result<BTreeMap<String, String>> {
        Err(self.unsupported())
    }
}
