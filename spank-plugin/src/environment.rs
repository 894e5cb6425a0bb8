//! The variables that a step's tasks will get.

use crate::Result;

/// A step's environment on one node, before its tasks start. It is the user's input.
pub trait Environment {
    /// `None` if the variable is not set.
    fn get(&self, name: &str) -> Result<Option<String>>;

    /// Sets a variable, in place of any value that it has.
    fn set(&self, name: &str, value: &str) -> Result<()>;

    /// Takes a variable out, if it is set.
    fn unset(&self, name: &str) -> Result<()>;
}
