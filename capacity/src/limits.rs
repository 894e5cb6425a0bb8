//! How much an input may hold. The manual's page on capacity has the same table.
//!
//! Each limit is above what 10 million jobs bring. Together they keep a small file from taking
//! much time or memory.

use std::fmt;

/// The most that an input may have of something.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limit {
    /// The greatest amount that is allowed.
    pub most: u64,
    /// That amount and what it is of, as the manual has it.
    pub words: &'static str,
}

/// The error for an input that is over a limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OverLimit(pub Limit);

impl Limit {
    const fn new(most: u64, words: &'static str) -> Self {
        Self { most, words }
    }

    /// Fails if the amount is over the limit.
    #[inline]
    pub(crate) fn check(self, amount: impl TryInto<u64>) -> Result<(), OverLimit> {
        match amount.try_into() {
            Ok(amount) if amount <= self.most => Ok(()),
            _ => Err(OverLimit(self)),
        }
    }
}

impl fmt::Display for OverLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "it is over the limit of {}", self.0.words)
    }
}

impl std::error::Error for OverLimit {}

impl From<OverLimit> for std::io::Error {
    fn from(error: OverLimit) -> Self {
        Self::other(error)
    }
}

/// The size of an export of jobs, before and after gunzip.
pub const EXPORT_BYTES: Limit = Limit::new(128 << 30, "128 GiB in an export");
/// The size of a file of outages or of maintenance, before and after gunzip.
pub const OUTAGE_FILE_BYTES: Limit = Limit::new(1 << 30, "1 GiB in a file of outages");
/// How far a gzipped file may grow. Exports grow up to some 100 times, and deflate allows 1,032.
pub const GUNZIP_RATIO: Limit = Limit::new(250, "250 bytes after gunzip for each byte before");
/// So much of any file is unzipped, whatever its ratio.
pub(crate) const UNZIPPED_AT_ANY_RATIO: u64 = 64 << 20;
/// The lines of a table.
pub const LINES: Limit = Limit::new(200_000_000, "200 million lines");
/// The length of a line, and of a row that has several.
pub const LINE_BYTES: Limit = Limit::new(4 << 20, "4 MiB in a line or a row");
/// The cells of a row.
pub const CELLS: Limit = Limit::new(4096, "4,096 cells in a row");
/// The length of a string. With `--batch-script`, one holds a job's script.
pub const JSON_STRING_BYTES: Limit = Limit::new(16 << 20, "16 MiB in a string of JSON");
/// The lists and objects that a value lies within.
pub const JSON_DEPTH: Limit = Limit::new(64, "64 levels of nesting in JSON");
/// The nodes that the different node lists of an export stand for, added up.
pub const LISTED_NODES: Limit = Limit::new(250_000_000, "250 million nodes in all node lists");
/// The outages or windows of a file, of which a row has one for each node that it lists.
pub const NODE_OUTAGES: Limit = Limit::new(5_000_000, "5 million outages of single nodes");
/// The different names of nodes.
pub const NODES: Limit = Limit::new(500_000, "500,000 different nodes");
/// The different objects in all of kubectl's files.
pub const KUBERNETES_OBJECTS: Limit = Limit::new(20_000_000, "20 million different Jobs and pods");

/// Every limit.
pub const ALL: [Limit; 12] = [
    EXPORT_BYTES,
    OUTAGE_FILE_BYTES,
    GUNZIP_RATIO,
    LINES,
    LINE_BYTES,
    CELLS,
    JSON_STRING_BYTES,
    JSON_DEPTH,
    LISTED_NODES,
    NODE_OUTAGES,
    NODES,
    KUBERNETES_OBJECTS,
];
