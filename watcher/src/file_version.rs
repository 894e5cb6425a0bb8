//! Tells whether a file has been changed or replaced.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gpuvet_engine::watcher_client::launch;
use gpuvet_model::messages::Installation;

/// What a path named at one time. It differs once the file is written, replaced or removed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileVersion {
    /// There is no such file, or it is out of reach.
    Missing,
    /// The file, and the time of its last change.
    Present {
        inode: u64,
        seconds: i64,
        nanoseconds: i64,
    },
}

impl FileVersion {
    /// What `path` names at present.
    pub fn of(path: &Path) -> Self {
        let Ok(file) = fs::metadata(path) else {
            return Self::Missing;
        };
        Self::Present {
            inode: file.ino(),
            seconds: file.mtime(),
            nanoseconds: file.mtime_nsec(),
        }
    }
}

/// The two files that make a watcher what it is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Versions {
    /// `gpuvet-watcher`.
    pub(crate) program: FileVersion,
    /// `gpuvet.toml`.
    pub(crate) config: FileVersion,
}

impl Versions {
    /// What a watcher that started at present would be made of.
    pub fn of(installation: &Installation) -> Self {
        Self {
            program: FileVersion::of(&launch::program(installation)),
            config: FileVersion::of(installation.config_file()),
        }
    }

    /// Whether both have the same program, whatever their configs.
    pub fn has_program_of(&self, other: &Self) -> bool {
        self.program == other.program
    }
}
