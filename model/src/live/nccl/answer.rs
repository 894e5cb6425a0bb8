//! Reads the JSON with which RAS answers `STATUS`.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer};

use super::NoAnswer;

/// `ncclInProgress`, which is no error.
const IN_PROGRESS: u32 = 7;

/// The kinds of collective that RAS counts, in the order of [`Counts::all`].
pub(super) const COLLECTIVES: [&str; 5] = [
    "Broadcast",
    "Reduce",
    "AllGather",
    "ReduceScatter",
    "AllReduce",
];

/// One report on a whole job.
#[derive(Debug, Clone, Deserialize)]
pub struct Answer {
    pub(super) communicators: Vec<Communicator>,
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct Communicator {
    pub hash: String,
    pub secondary_hash: String,
    pub ranks: Vec<Rank>,
    pub missing_ranks: Vec<Rank>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub(super) struct Rank {
    /// Its number within this communicator.
    pub rank: u32,
    #[serde(deserialize_with = "address")]
    pub host: Option<IpAddr>,
    #[serde(deserialize_with = "unless_negative")]
    pub pid: Option<u32>,
    #[serde(deserialize_with = "unless_negative")]
    pub nvml_dev: Option<u32>,
    pub status: Status,
    /// A missing rank has none.
    pub collective_counts: Option<Counts>,
}

/// Only a missing rank has the last two.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub init_state: u32,
    pub async_error: u32,
    pub destroy_flag: bool,
    pub abort_flag: bool,
    pub unresponsive: bool,
    pub considered_dead: bool,
}

/// How many collectives a rank has launched. They need not have finished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Counts {
    pub broadcast: u64,
    pub reduce: u64,
    pub all_gather: u64,
    pub reduce_scatter: u64,
    pub all_reduce: u64,
}

/// One process on one GPU, which has a rank in each of its communicators. Its numbers are as the
/// job sees them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Worker {
    pub host: Option<IpAddr>,
    pub pid: Option<u32>,
    pub device: Option<u32>,
    /// Tells apart those of which RAS knows no process.
    rank_if_unknown: Option<u32>,
}

impl Answer {
    /// Reads a report.
    pub fn parse(json: &str) -> Result<Self, NoAnswer> {
        // serde's error would quote the user's text.
        serde_json::from_str(&with_missing_commas(json)).map_err(|_| NoAnswer::Unreadable)
    }

    /// Whether a communicator is being made. A query then can crash the job, so none may follow.
    pub fn is_setting_up(&self) -> bool {
        let mut ranks = self.communicators.iter().flat_map(|it| &it.ranks);
        self.communicators.is_empty() || ranks.any(|rank| rank.status.init_state == IN_PROGRESS)
    }
}

impl Communicator {
    pub fn identity(&self) -> (&str, &str) {
        (&self.hash, &self.secondary_hash)
    }

    pub fn members(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().chain(&self.missing_ranks)
    }
}

impl Rank {
    pub fn worker(&self) -> Worker {
        Worker {
            host: self.host,
            pid: self.pid,
            device: self.nvml_dev,
            rank_if_unknown: self.pid.is_none().then_some(self.rank),
        }
    }

    /// Its `ncclResult_t`, if that is an error.
    pub fn error(&self) -> Option<u32> {
        let codes = [self.status.async_error, self.status.init_state];
        codes.into_iter().find(|&it| it != 0 && it != IN_PROGRESS)
    }
}

impl Counts {
    pub fn all(self) -> [u64; 5] {
        [
            self.broadcast,
            self.reduce,
            self.all_gather,
            self.reduce_scatter,
            self.all_reduce,
        ]
    }
}

/// NCCL 2.28.7 and 2.28.9 leave out the comma after a missing rank's `nvml_dev`.
fn with_missing_commas(json: &str) -> String {
    let mut mended = String::with_capacity(json.len());
    let mut lines = json.lines().map(str::trim).peekable();
    while let Some(line) = lines.next() {
        mended.push_str(line);
        let lacks_comma = line.starts_with("\"nvml_dev\"")
            && !line.ends_with(',')
            && lines.peek().is_some_and(|next| next.starts_with('"'));
        mended.push(if lacks_comma { ',' } else { '\n' });
    }
    mended
}

/// RAS writes `unknown` for a process that it has never heard of.
fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<IpAddr>, D::Error> {
    let address = String::deserialize(from)?.parse::<IpAddr>().ok();
    Ok(address.map(|address| address.to_canonical()))
}

/// And -1 for its numbers.
fn unless_negative<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    Ok(u32::try_from(i64::deserialize(from)?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_missing_rank(host: &str, pid: &str, comma: &str) -> Result<Worker, NoAnswer> {
        let json = format!(
            r#"{{"communicators": [{{"hash": "0x1", "secondary_hash": "0x2:0x3", "ranks": [],
            "missing_ranks": [{{"rank": 1, "host": "{host}", "pid": {pid},
            "nvml_dev": 2{comma}
            "status": {{"unresponsive": true, "considered_dead": false}}}}]}}]}}"#
        );
        Ok(Answer::parse(&json)?.communicators[0].missing_ranks[0].worker())
    }

    #[test]
    fn the_comma_that_old_releases_leave_out_changes_nothing() {
        let worker = with_missing_rank("fd00::2", "9", "").unwrap();
        assert_eq!(Ok(worker), with_missing_rank("fd00::2", "9", ","));
        assert_eq!(worker.host, "fd00::2".parse().ok());
        assert_eq!((worker.pid, worker.device), (Some(9), Some(2)));
    }

    #[test]
    fn only_an_address_is_kept_of_a_host() {
        for host in ["unknown", "n1; reboot", r"\u001b[2J"] {
            let worker = with_missing_rank(host, "-1", ",").unwrap();
            assert_eq!((worker.host, worker.pid), (None, None));
        }
    }

    #[test]
    fn what_is_no_report_is_refused() {
        let nested = "[".repeat(100_000);
        for text in [
            "",
            "{}",
            "NCCL version 2.27.5",
            r#"{"communicators": [{"#,
            &nested,
        ] {
            assert_eq!(Answer::parse(text).err(), Some(NoAnswer::Unreadable));
        }
    }
}
