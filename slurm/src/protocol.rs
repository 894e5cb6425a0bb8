//! Between the client and the helper: one line of JSON each way.
//!
//! An answer is a `Result<_, String>`. The line before a failure says what became of the call.

use std::time::Duration;

use gpuvet_model::config::CommentField;
use gpuvet_model::config::job_options::Signal;
use gpuvet_model::goodput::Attempt;
use gpuvet_model::health::pause::Pause;
use gpuvet_model::health::selection::NO_SLURMD;
use gpuvet_model::jobs::{JobImpact, RunningJob};
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::node_state;

/// What the client asks. After an upgrade an old watcher asks a new helper, so the names stay.
#[expect(missing_docs, reason = "the scheduler traits describe each call")]
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks no daemon.
    Ready,
    NodeState {
        node: String,
    },
    Nodes,
    SlurmUser,
    Drain {
        node: String,
        reason: String,
    },
    Undrain {
        node: String,
    },
    Resume {
        node: String,
    },
    Comment {
        node: String,
        comment: String,
    },
    Extra {
        node: String,
        extra: String,
    },
    Fleet {
        node: String,
    },
    RespondingNodes,
    GpuNodes,
    ControllerStart,
    Maintenance {
        node: String,
    },
    RunningJob {
        job: JobId,
    },
    JobStatus {
        job: JobId,
    },
    GpuShares {
        job: JobId,
        node: String,
    },
    Room {
        job: RunningJob,
        trouble: JobImpact,
    },
    Tell {
        job: JobId,
        text: String,
    },
    Signal {
        job: JobId,
        signal: Signal,
    },
    Requeue {
        job: JobId,
        hold: bool,
    },
    Cancel {
        job: JobId,
    },
    History {
        job: JobId,
        array_task: Option<u32>,
        #[serde(default)]
        fields: Vec<CommentField>,
    },
    JobList(JobQuery),
    Attempts {
        job: JobId,
        field: CommentField,
    },
    Unrecorded {
        known: Vec<String>,
        since: UnixTime,
        from: UnixTime,
        field: CommentField,
    },
    WriteComment {
        attempt: Attempt,
        field: CommentField,
        text: String,
    },
    Forward {
        nodes: String,
        socket: String,
        message: String,
    },
    /// Answered with each cause of failure, and the list of the nodes that had it.
    ForwardToEach {
        nodes: String,
        /// Some have addresses that only slurmctld knows.
        has_dynamic: bool,
        socket: String,
        message: String,
        timeout: Duration,
    },
}

/// Which jobs [`Request::JobList`] is for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobQuery {
    /// Their owner.
    pub uid: u32,
    /// Attempts that ended before this are left out.
    pub since: UnixTime,
    /// The time by which running jobs are measured.
    pub now: UnixTime,
    /// The most jobs to list.
    pub limit: usize,
    /// The fields to read figures from, the preferred one first.
    pub fields: Vec<CommentField>,
}

/// One node in the answer to [`Request::GpuNodes`].
#[derive(Debug, Serialize, Deserialize)]
#[expect(
    missing_docs,
    reason = "`NodeSummary` describes the fields that it shares"
)]
pub struct GpuNode {
    pub name: String,
    /// Its `Gres=`.
    pub gres: String,
    /// Its `GresUsed=`.
    pub gres_used: String,
    pub partitions: Vec<String>,
    pub out: bool,
    pub reason: String,
    pub out_since: Option<UnixTime>,
    pub is_off: bool,
    pub idle: bool,
    pub reservations: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

impl From<GpuNode> for NodeSummary {
    fn from(node: GpuNode) -> Self {
        Self {
            gpus: node_state::gpus(&node.gres, &node.gres_used),
            name: node.name,
            partitions: node.partitions,
            out: node.out,
            reason: node.reason,
            out_since: node.out_since,
            is_off: node.is_off,
            idle: node.idle,
            reservations: node.reservations,
            pause: node.pause,
        }
    }
}

const NOT_SENT: &str = "gpuvet: not sent";
const REJECTED: &str = "gpuvet: rejected";
/// Marks an answer among whatever libslurm and the dynamic loader print.
const ANSWER_STARTS: [&str; 2] = ["{\"Ok\":", "{\"Err\":"];

/// What the helper prints for a request, in one write.
pub fn encode(answer: Result<impl Serialize, Error>) -> serde_json::Result<String> {
    let outcome = match &answer {
        Err(Error::NotSent(_)) => NOT_SENT,
        Err(Error::Rejected(_)) => REJECTED,
        Err(Error::MayHaveHappened(_)) | Ok(_) => "",
    };
    let json = serde_json::to_string(&answer.map_err(|error| error.to_string()))?;
    // It starts a line of its own, whatever libslurm has printed.
    Ok(format!("\n{outcome}\n{json}\n"))
}

/// The line with the answer, once the helper has printed all of it.
pub(crate) fn answer_in(printed: &str) -> Option<&str> {
    printed
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .find(|line| ANSWER_STARTS.iter().any(|start| line.starts_with(start)))
}

/// Reads what [`encode`] wrote. The inner result is Slurm's answer.
pub(crate) fn decode<T: DeserializeOwned>(printed: &str) -> serde_json::Result<Result<T, Error>> {
    let answer: Result<T, String> = serde_json::from_str(answer_in(printed).unwrap_or_default())?;
    let says = |outcome| printed.lines().any(|line| line == outcome);
    Ok(answer.map_err(|text| {
        if says(NOT_SENT) {
            Error::NotSent(text)
        } else if says(REJECTED) {
            Error::Rejected(text)
        } else {
            Error::MayHaveHappened(text)
        }
    }))
}

// Slurm's error numbers travel in its protocol, so every release has the same.
const CONNECTION_ERROR: i32 = 1001;
const SLURMCTLD_CONNECTION_ERROR: i32 = 1800;
const SLURMCTLD_BACKOFF: i32 = 1804;
const DB_CONNECTION: i32 = 7000;
/// Lower numbers are the system's, or errors in sending, receiving or unpacking a message.
const FIRST_ANSWER: i32 = 1900;
const SOCKET_TIMEOUT: i32 = 5004;
const SOCKET_CLOSED: i32 = 5005;

/// Says what became of a call, by the error number that libslurm gave.
pub fn failure(number: i32, text: String) -> Error {
    match number {
        CONNECTION_ERROR | SLURMCTLD_CONNECTION_ERROR | SLURMCTLD_BACKOFF | DB_CONNECTION => {
            Error::NotSent(text)
        }
        SOCKET_TIMEOUT | SOCKET_CLOSED => Error::MayHaveHappened(text),
        _ if number < FIRST_ANSWER => Error::MayHaveHappened(text),
        _ => Error::Rejected(text),
    }
}

/// Why a message has not reached a node's socket, by the error number that libslurm gave. `None` if
/// Slurm's own words say it best.
pub fn why_undelivered(number: i32) -> Option<&'static str> {
    // slurmd gives -1 or the system's number, by its release.
    const NO_LISTENER: [i32; 3] = [-1, 2, 111];

    match number {
        CONNECTION_ERROR | SOCKET_TIMEOUT | SOCKET_CLOSED => Some(NO_SLURMD),
        _ if NO_LISTENER.contains(&number) => Some("gpuvet's watcher is not running there"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_read_back_among_libslurms_own_words() {
        let text = || String::from("no\ngpuvet: rejected\n");
        for answer in [
            Ok(7),
            Err(Error::NotSent(text())),
            Err(Error::Rejected(text())),
            Err(Error::MayHaveHappened(text())),
        ] {
            let printed = format!("error: half a line{}", encode(answer.clone()).unwrap());
            assert_eq!(decode::<u32>(&printed).unwrap(), answer);
        }
    }

    #[test]
    fn a_reply_that_never_came_is_no_refusal() {
        // A timeout, a closed socket, slurmctld's receive error, ECONNRESET, and no number.
        for number in [5004, 5005, 1802, 104, 0] {
            assert!(
                failure(number, String::new()).may_have_happened(),
                "{number}"
            );
        }
        assert_eq!(failure(1800, "away".into()), Error::NotSent("away".into()));
        // An invalid job id, and no change in the data.
        for number in [2017, 1900] {
            assert_eq!(failure(number, "no".into()), Error::Rejected("no".into()));
        }
    }
}
