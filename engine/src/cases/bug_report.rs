//! Has the vendor's script write its report into a case.

use gpuvet_model::health::cases::BugReport;
use gpuvet_model::health::cases::quota::Quota;
use gpuvet_model::health::ledger::Ledger;
use gpuvet_node::case_store::CaseStore;
use gpuvet_node::gpu::nvidia::{BugReportRun, Nvidia};
use gpuvet_os::child;

use super::room::make_room;
use crate::{Context, state};

const OUT_OF_ROOM: &str = "it outgrew its share of evidence.quota_mib, or of the disk";

/// Runs the script, if there is one, and says what came of it.
pub fn make(
    context: &Context,
    store: &CaseStore,
    ledger: &Ledger,
    case: &str,
    driver_answers: bool,
) -> BugReport {
    let config = &context.config;
    let program = &config.tools.nvidia_bug_report;
    if !child::is_installed(program) {
        return BugReport::Missing(format!("{} is not installed", program.display()));
    }
    let quota = Quota::of(&config.evidence, store.is_in_memory());
    let room = match make_room(store, quota, ledger, case, quota.for_bug_report()) {
        Ok(room) => room,
        Err(error) => return BugReport::Missing(format!("{error:#}")),
    };

    // The script has its report and one temporary file at a time. The kernel holds each to half of
    // the room, and the count of all files catches a script that has more.
    let longest_file = room / 2;
    let most_bytes = store.bytes(case) + room * 3 / 4;
    let is_full = || store.bug_report_bytes(case) >= longest_file;

    let why_safe = if has_jobs(context) {
        Some("a job was running")
    } else {
        (!driver_answers).then_some("the driver did not answer")
    };
    let reason_to_stop = || {
        if state::load(context).health.pause().is_some() {
            return Some("gpuvet was paused".into());
        }
        if is_full() || store.bytes(case) > most_bytes {
            return Some(OUT_OF_ROOM.into());
        }
        (why_safe.is_none() && has_jobs(context)).then(|| "a job has started".into())
    };
    let run = BugReportRun {
        program,
        directory: &store.path(case),
        is_safe: why_safe.is_some(),
        longest_file,
        timeout: config.evidence.timeout,
        reason_to_stop: &reason_to_stop,
    };
    let driver = Nvidia::new(&context.installation.libexec, config, context.boot.clone());
    let outcome = run.run(&driver);

    let has_written = store.bug_report_bytes(case) > 0;
    match outcome {
        _ if is_full() => BugReport::Partial(OUT_OF_ROOM.into()),
        Err(why) if has_written => BugReport::Partial(why),
        Err(why) => BugReport::Missing(why),
        Ok(()) if !has_written => BugReport::Missing("the script wrote none".into()),
        Ok(()) => why_safe.map_or(BugReport::Whole, |why| BugReport::SafeMode(why.into())),
    }
}

/// A store that cannot tell may have some.
fn has_jobs(context: &Context) -> bool {
    let Ok(jobs) = context.store(|store| store.jobs()) else {
        return true;
    };
    let mut jobs = jobs.iter();
    jobs.any(|(_, job)| job.is_running(&context.boot))
}
