//! What NCCL has said of a job, as its owner, the site's hook and its record get that.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::named;

named! {
    /// What has come of asking NCCL.
    NcclVerdict {
        /// A rank has not launched a collective that others have, and waits for nobody.
        Behind = "behind",
        /// A rank waits for ranks that wait for it.
        Mismatch = "mismatch",
        /// A rank does not answer.
        Unresponsive = "unresponsive",
        /// A rank has not answered for a minute.
        Dead = "dead",
        /// A rank has left a communicator that the others still have.
        Left = "left",
        /// A rank has had an error.
        Error = "error",
        /// All ranks have launched the same collectives, and launch no more.
        NoneBehind = "none_behind",
        /// They still launch collectives.
        Running = "running",
        /// NCCL was not asked, or gave no answer.
        Unknown = "unknown",
    }
}

/// The outcome of one look at a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HangReport {
    /// What NCCL's answers show.
    pub verdict: NcclVerdict,
    /// The rank that the others wait for, if there is one.
    pub hung_rank: Option<HungRank>,
    /// All of that as a sentence, with nothing in it that a user has written.
    pub text: String,
    /// How many seconds ago it was made. `None` if it was made for this very view.
    pub age_s: Option<u32>,
}

/// The rank that a job waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HungRank {
    /// Its number in the job.
    pub rank: u32,
    /// Its node, if that can be told.
    pub node: Option<String>,
    /// The address by which NCCL knows that.
    pub address: Option<IpAddr>,
    /// The number that `nvidia-smi` shows on the host.
    pub gpu: Option<u32>,
    /// Its process on the host, or as the job saw that if it has ended.
    pub pid: Option<u32>,
    /// Of how many more ranks the same is true.
    pub others: usize,
    /// A clause about it, which begins with a small letter and has no full stop.
    pub why: String,
}

impl HungRank {
    /// Its node's name, or else the address.
    pub fn host(&self) -> Option<String> {
        let address = self.address.map(|address| address.to_string());
        self.node.clone().or(address)
    }
}

impl HangReport {
    /// The value of `hung_rank` in the job's comment, such as `5@n2:GPU1:pid394:behind`.
    pub fn for_comment(&self) -> Option<String> {
        let Some(hung) = &self.hung_rank else {
            return (self.verdict == NcclVerdict::NoneBehind).then(|| "none".into());
        };
        let mut text = hung.rank.to_string();
        text.extend(hung.node.as_ref().map(|node| format!("@{node}")));
        text.extend(hung.gpu.map(|gpu| format!(":GPU{gpu}")));
        text.extend(hung.pid.map(|pid| format!(":pid{pid}")));
        text += &format!(":{}", self.verdict);
        if hung.others > 0 {
            text += &format!("+{}", hung.others);
        }
        Some(text)
    }

    /// Such a value as a line for people. Any other text is passed through.
    pub fn describe_comment(value: &str) -> String {
        if value == "none" {
            return "Hung rank: none was behind".into();
        }
        let Some((who, how)) = value.rsplit_once(':') else {
            return format!("Hung rank: {value}");
        };
        let who = who.replace('@', " on ").replace(":pid", ", process ");
        format!("Hung rank: {who} ({})", how.replace('+', ", like another "))
    }
}
