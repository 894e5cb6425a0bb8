//! How a call to the API server fails.

use std::io::ErrorKind;

use http::StatusCode;
use ureq::Timeout as Step;

/// The result of a call to the API server.
pub type Result<T> = std::result::Result<T, Error>;

/// A call that has failed. Its text names the verb and the resource.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("cannot {call}: {why}")]
pub struct Error {
    /// Such as `patch nodes/status n1`.
    pub(super) call: String,
    pub(super) why: String,
    pub(super) outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    NotSent,
    NoAnswer,
    Answered(StatusCode),
}

impl Outcome {
    pub fn of(error: &ureq::Error) -> Self {
        use ureq::Error::*;
        let is_before_request = match error {
            Io(error) => matches!(
                error.kind(),
                ErrorKind::ConnectionRefused
                    | ErrorKind::HostUnreachable
                    | ErrorKind::NetworkUnreachable
            ),
            Timeout(step) => matches!(step, Step::Resolve | Step::Connect),
            HostNotFound | ConnectionFailed | ConnectProxyFailed(_) => true,
            BadUri(_) | Http(_) | Tls(_) => true,
            _ => false,
        };
        if is_before_request {
            Self::NotSent
        } else {
            Self::NoAnswer
        }
    }
}

impl Error {
    /// The server's status, if it has answered.
    pub fn status(&self) -> Option<StatusCode> {
        match self.outcome {
            Outcome::Answered(status) => Some(status),
            Outcome::NotSent | Outcome::NoAnswer => None,
        }
    }

    /// There is no such object, or no such kind.
    pub fn is_not_found(&self) -> bool {
        self.status() == Some(StatusCode::NOT_FOUND)
    }

    /// The object has changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.status() == Some(StatusCode::CONFLICT)
    }

    /// The caller lacks the right.
    pub fn is_forbidden(&self) -> bool {
        self.status() == Some(StatusCode::FORBIDDEN)
    }

    /// The caller lacks the right to this very verb.
    pub fn is_forbidden_to(&self, verb: &str) -> bool {
        self.is_forbidden() && self.call.split(' ').next() == Some(verb)
    }
}

impl From<Error> for gpuvet_scheduler::Error {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        match error.outcome {
            Outcome::NotSent => Self::NotSent(text),
            Outcome::NoAnswer => Self::MayHaveHappened(text),
            // A write can reach etcd after the server has given up on it.
            Outcome::Answered(status) if status.is_server_error() => Self::MayHaveHappened(text),
            // These say nothing of the call itself, so others would fail too.
            Outcome::Answered(StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS) => {
                Self::NotSent(text)
            }
            Outcome::Answered(_) => Self::Rejected(text),
        }
    }
}
