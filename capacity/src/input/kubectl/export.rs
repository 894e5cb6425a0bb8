//! Makes a history of the runs, and says what became of all other objects.

use anyhow::{Result, ensure};

use super::documents::ADVISED_COMMAND;
use super::inventory::Inventory;
use super::runs::{self, Run};
use super::workload::Workload;
use crate::input::dialect::Dialect;
use crate::input::export::Export;
use crate::input::impossible::MOST_GPUS;
use crate::input::job_dates;
use crate::input::job_times::JobTimes;
use crate::input::notes::{NamedRows, note_count};
use crate::input::wild_dates::{Dates, Events};
use crate::names::Escaped;
use crate::planning::history::{History, Job, Phase};
use crate::planning::kubernetes_pool::{GpuRequests, SEVENTHS};

/// The Jobs and pods that get a note. Past `unknown_claims`, an owner's pods count as one.
#[derive(Default)]
struct Counts {
    without_gpus: usize,
    unknown_claims: usize,
    without_labels: usize,
    never_ran: usize,
    lacking_pods: usize,
    impossible: NamedRows,
}

/// Fails if there is no run, and says what there was in their place.
pub(super) fn finish(mut inventory: Inventory, dialect: &Dialect) -> Result<(Export, GpuRequests)> {
    let mut counts = Counts {
        without_gpus: inventory.without_gpus.len() - inventory.uncounted.count(),
        ..Counts::default()
    };
    let mut requests = GpuRequests {
        resources: std::mem::take(&mut inventory.resources),
        has_claims: false,
    };
    let mut workloads = count_claims(&mut inventory, &mut requests, &mut counts);

    let mut history = std::mem::take(&mut inventory.history);
    let mut dates = Dates::new(Events::Jobs, dialect.known_times, &dialect.calendar);
    // A Job comes before its pods.
    workloads.sort_by_key(|workload| (workload.owner, workload.pods.is_none()));
    for of_owner in workloads.chunk_by(|a, b| a.owner == b.owner) {
        add_owner(of_owner, &mut history, &mut dates, &mut counts);
    }
    history.jobs.sort_by_key(|job| (job.eligible, job.id));

    let mut notes = Vec::new();
    let trusted = dates.trusted(&mut notes);
    let wild = job_dates::keep_within(&mut history, &trusted);
    job_dates::arrive_within(&mut history);
    note_count(&mut notes, wild, "runs left out for such a date");
    add_notes(&mut notes, &inventory, &counts, &history);
    ensure!(
        !history.jobs.is_empty(),
        "there is no Job or pod with GPUs ({}). Export them with:\n  {ADVISED_COMMAND}",
        if notes.is_empty() {
            "no objects".into()
        } else {
            notes.join("; ")
        }
    );

    let has_unfinished = history.jobs.iter().any(|job| job.phase != Phase::Ended);
    let export = Export {
        history,
        notes,
        made_at: has_unfinished.then_some(inventory.latest),
    };
    Ok((export, requests))
}

/// Adds the GPUs of DRA claims, whose templates may have come last. Returns what has any GPUs.
fn count_claims(
    inventory: &mut Inventory,
    requests: &mut GpuRequests,
    counts: &mut Counts,
) -> Vec<Workload> {
    let mut workloads: Vec<Workload> = inventory.workloads.drain(..).map(|(_, it)| it).collect();
    workloads.retain_mut(|workload| {
        let mut is_known = true;
        for &template in &workload.claims {
            let sevenths = inventory.templates.get(&(workload.namespace, template));
            let Some(&Some(sevenths)) = sevenths else {
                is_known = false;
                continue;
            };
            workload.sevenths = workload.sevenths.saturating_add(sevenths);
            requests.has_claims |= sevenths > 0 && workload.has_labels;
        }
        if !is_known {
            counts.unknown_claims += 1;
        } else if workload.sevenths == 0 {
            counts.without_gpus += 1;
        }
        workload.sevenths > 0
    });
    workloads
}

fn add_owner(
    workloads: &[Workload],
    history: &mut History,
    dates: &mut Dates,
    counts: &mut Counts,
) {
    let [first, rest @ ..] = workloads else {
        return;
    };
    if !workloads.iter().any(|workload| workload.has_labels) {
        counts.without_labels += 1;
        return;
    }
    let of_owner = match first.pods {
        Some(_) => runs::of_owner(Some(first), rest),
        None => runs::of_owner(None, workloads),
    };
    counts.never_ran += usize::from(of_owner.runs.is_empty());
    counts.lacking_pods += usize::from(of_owner.lacks_pods);

    let namespace = history.name(first.namespace).clone();
    let place = || format!("{namespace}/{}", Escaped(first.name.as_bytes()));
    for run in &of_owner.runs {
        let gpus = run.sevenths.div_ceil(SEVENTHS);
        if gpus > MOST_GPUS.into() {
            counts
                .impossible
                .add(|| format!("{}: {gpus} GPUs", place()));
            continue;
        }
        job_dates::add(dates, None, times(run), &place);
        let mut job = Job {
            id: first.owner,
            eligible: run.eligible,
            start: run.start,
            end: run.end,
            suspended_s: (run.end - run.start).saturating_sub(run.busy_s),
            phase: run.phase,
            ending: run.ending,
            gpus: gpus as u32,
            node_count: 1,
            name: history.job_names.add(first.name.as_bytes()),
            account: first.namespace,
            qos: first.priority_class,
            partition: first.queue,
            gpu_type: first.gpu_type,
            ..Job::default()
        };
        job.set_own_gpus(run.sevenths as f64 / SEVENTHS as f64);
        history.jobs.push(job);
    }
}

fn times(run: &Run) -> JobTimes {
    let has_started = run.phase != Phase::Pending;
    JobTimes {
        eligible: Some(run.eligible),
        start: has_started.then_some(run.start),
        end: has_started.then_some(run.end),
        elapsed: has_started.then_some(run.end - run.start),
        is_from_other_zone: false,
    }
}

fn add_notes(notes: &mut Vec<String>, inventory: &Inventory, counts: &Counts, history: &History) {
    for (rows, what) in [
        (&inventory.unreadable, "objects that cannot be read"),
        (
            &counts.impossible,
            "runs left out because they cannot be true",
        ),
        (
            &inventory.uncounted,
            "Jobs and pods left out because their share of GPUs is not known",
        ),
    ] {
        rows.note(notes, what);
    }

    let count_in = |phase| history.jobs.iter().filter(|job| job.phase == phase).count();
    for (count, what) in [
        (inventory.of_other_kinds, "objects of other kinds"),
        (counts.without_gpus, "Jobs and pods without GPUs"),
        (
            counts.unknown_claims,
            "Jobs and pods with DRA claims that could not be counted (only a claim for a number of \
             whole GPUs can, if you export resourceclaimtemplates too)",
        ),
        (counts.without_labels, "jobs without the labels"),
        (
            counts.never_ran,
            "jobs that were held, or ended before they started",
        ),
        (
            counts.lacking_pods,
            "Jobs without all of their pods, so that any wait of those counts as run time",
        ),
        (
            count_in(Phase::Running),
            "running jobs, counted up to the latest time in their export",
        ),
        (
            count_in(Phase::Pending),
            "pending jobs, each counted once by its wait so far",
        ),
    ] {
        note_count(notes, count, what);
    }
}
