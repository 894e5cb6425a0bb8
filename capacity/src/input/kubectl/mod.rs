//! Reads runs from the Jobs and pods that `kubectl get -o json` prints.
//!
//! [`documents`] streams the [`objects`], [`inventory`] keeps a small [`workload`] for each that
//! has [`gpus`], [`runs`] joins the pods of one owner, and [`export`] makes a history of that.

mod documents;
mod export;
mod gpus;
mod inventory;
mod objects;
mod runs;
#[cfg(test)]
mod tests;
mod workload;

use anyhow::Result;

use super::dialect::Dialect;
use super::export::Export;
use super::file::Input;
use crate::limits::EXPORT_BYTES;
use crate::planning::kubernetes_pool::GpuRequests;
pub use documents::ADVISED_COMMAND;
use inventory::Inventory;
pub use inventory::LabelFilter;

/// Reads all the files as one history, of which it keeps the runs that have all the `labels`. It
/// fails if there is no such run.
///
/// A run's account is its namespace, its QOS its priority class, and its partition its Kueue queue.
pub fn read(
    inputs: impl IntoIterator<Item = Result<Input>>,
    dialect: &Dialect,
    labels: &[LabelFilter],
) -> Result<(Export, GpuRequests)> {
    let mut inventory = Inventory::new(dialect, labels);
    for input in inputs {
        input?.read_once(EXPORT_BYTES, |text| documents::read(text, &mut inventory))?;
    }
    export::finish(inventory, dialect)
}
