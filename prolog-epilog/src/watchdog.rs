//! Ends a hook that is stuck, with what it had decided by then.
//!
//! Every wait in a hook has a deadline, but a disk or the journal can still block it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{io, process, thread};

const STUCK_AFTER_DEADLINE: Duration = Duration::from_secs(3);
const STUCK_READING_CONFIG: Duration = Duration::from_secs(10);

/// Whether this process is to refuse its job, however it ends.
static REFUSES_JOB: AtomicBool = AtomicBool::new(false);

pub fn set_refuses_job(refuses: bool) {
    REFUSES_JOB.store(refuses, Ordering::SeqCst);
}

pub fn refuses_job() -> bool {
    REFUSES_JOB.load(Ordering::SeqCst)
}

/// Starts the watchdog. Send it the hook's deadline once the config has been read, and later
/// any that is further off.
pub fn start() -> io::Result<Sender<Instant>> {
    let (sender, receiver) = mpsc::channel::<Instant>();
    thread::Builder::new().spawn(move || {
        let first = receiver.recv_timeout(STUCK_READING_CONFIG);
        let mut deadline = Some(first.unwrap_or_else(|_| Instant::now()));
        while let Some(due) = deadline {
            let stuck_at = due + STUCK_AFTER_DEADLINE;
            thread::sleep(stuck_at.saturating_duration_since(Instant::now()));
            deadline = receiver.try_recv().ok();
        }
        end_process()
    })?;
    Ok(sender)
}

fn end_process() -> ! {
    let (words, status) = if refuses_job() {
        (
            "gpuvet: the check did not finish, but had found a failed GPU; the job is refused\n",
            1,
        )
    } else {
        ("gpuvet: the check did not finish; no job is refused\n", 0)
    };
    // Not through the log, which may be what is stuck.
    let _ = rustix::io::write(io::stderr(), words.as_bytes());
    process::exit(status)
}
