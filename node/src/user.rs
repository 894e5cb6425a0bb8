//! Gives up root, for a helper that touches what a user controls.

use std::error::Error;
use std::ffi::CString;

use nix::unistd::{self, Gid, Uid, User};

/// Stands in for root, as it does on most shared file systems.
const NOBODY: u32 = 65534;

/// Makes this process that user's, for good. For root it becomes `nobody`.
pub fn become_unprivileged(user: u32, group: u32) -> Result<(), Box<dyn Error>> {
    let (user, group) = match user {
        0 => (NOBODY, NOBODY),
        _ => (user, group),
    };
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    match User::from_uid(user) {
        Ok(Some(known)) => unistd::initgroups(&CString::new(known.name)?, group)?,
        // Some sites' compute nodes do not know their users by name.
        Ok(None) | Err(_) => unistd::setgroups(&[])?,
    }
    unistd::setgid(group)?;
    unistd::setuid(user)?;
    Ok(())
}
