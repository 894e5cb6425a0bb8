//! What a Node means to gpuvet, and the patches that change it. Nothing here makes a call.

mod change;
pub mod condition;
mod state;
#[cfg(test)]
mod tests;

pub use change::{CordonedByAnother, NodeChange};
pub use state::{CORDON_MANAGER, driver_is_managed, gpus, peer, state};
