//! What commands and agents leave for one another on a Node, in place of messages.

pub(crate) mod copies;
pub mod notices;
pub mod report;
