//! What the tasks for pods share.

pub mod messages;
pub mod reconcile;
#[cfg(test)]
mod tests;
pub mod view;
