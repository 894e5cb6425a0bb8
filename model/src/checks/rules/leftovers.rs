//! What holds a GPU besides its jobs, which the next job would find taken.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::{GpuCase, Outcome, degraded, warn};
use crate::checks::history::RuleHistory;
use crate::checks::occupancy::{EndedJob, Leftover, Occupancy};
use crate::readings::job::{Hold, Job};
use crate::readings::process::Process;
use crate::types::id::JobId;
use crate::types::severity::Remedy;

/// Less memory than this is never taken for a leak.
pub const NOTABLE_MIB: u64 = 1024;
/// The usual daemons may hold this much together.
const DAEMONS_MIB: u64 = 4096;
/// A process that keeps a GPU this busy holds it, however little memory it has.
const NOTABLE_BUSY_PERCENT: u32 = 50;
/// With `kill_leftovers`, only a process that outlasts this drains the node.
const KILLED_WITHIN: Duration = Duration::from_secs(30);

/// The cause of each finding of this rule.
pub const CAUSE: &str = "in use";
/// How the detail of a job's leftovers begins.
pub const BY_AN_ENDED_JOB: &str = "by an ended job: ";
/// What comes before their user's number. Other nodes read that from the drain reason, so it stands
/// before the one word that the user chooses.
pub const OF_UID: &str = ", of uid ";

/// One probe of a GPU, with the jobs on its node.
struct Scene<'a> {
    case: &'a GpuCase<'a>,
    jobs: &'a [Job],
    hold: Hold,
    pids: BTreeSet<u32>,
    used_mib: Option<u64>,
}

/// What an ended job has left, as far as one finding can name it.
struct Remains {
    detail: String,
    remedy: Remedy,
    is_due: bool,
    is_excused: bool,
}

/// What an ended job has left drains the node. Anything else that holds the GPU is a warning.
pub fn leftovers(case: &GpuCase, history: &mut RuleHistory) -> Outcome {
    let pids = value_or_return!(case.gpu.processes);
    let Some(jobs) = case.jobs else {
        return Outcome::Unknown("the list of jobs cannot be read".into());
    };
    let scene = Scene {
        case,
        jobs,
        hold: Hold::of(&case.gpu.id.uuid, jobs),
        pids: pids.iter().copied().collect(),
        used_mib: case.gpu.memory_used_mib.value(),
    };

    scene.follow_leftovers(&mut history.occupancy);
    let remains = scene.remains(&history.occupancy);
    if remains.is_none() && scene.hold == Hold::Free {
        scene.note_residents(&mut history.occupancy);
    }
    history.occupancy.unexplained = scene.unexplained(&history.occupancy);

    let outsider = scene.follow_outsider(history, remains.is_some());
    let left = remains.as_ref().map(|remains| remains.detail.clone());
    history.occupancy.holder = left.or(outsider.clone());

    match (judge_remains(case, history, remains), outsider) {
        (Outcome::Pass, Some(outsider)) => warn(CAUSE, outsider),
        (Outcome::Pass, None) if scene.pids.is_empty() && scene.hold != Hold::Running => {
            // Only the memory could show a leak.
            value_or_return!(case.gpu.memory_used_mib);
            Outcome::Pass
        }
        (outcome, _) => outcome,
    }
}

fn judge_remains(case: &GpuCase, history: &mut RuleHistory, remains: Option<Remains>) -> Outcome {
    let limit = case.config.probe.leftovers_for;
    let lasted = history.record_condition("leftovers", remains.is_some(), limit, case.now);
    let overdue = remains.filter(|remains| remains.is_due && lasted >= Some(limit));

    let kills = case.kills_leftovers;
    let is_to_be_killed = overdue
        .as_ref()
        .is_some_and(|remains| kills && remains.remedy == Remedy::None && !remains.is_excused);
    let survived = history.record_condition("kill", is_to_be_killed, KILLED_WITHIN, case.now);

    match overdue {
        None => Outcome::Pass,
        // Other jobs still have their shares of such a GPU.
        Some(remains) if remains.is_excused || case.shared => warn(CAUSE, remains.detail),
        Some(remains) if is_to_be_killed && survived < Some(KILLED_WITHIN) => {
            warn(CAUSE, remains.detail)
        }
        Some(remains) => degraded(remains.remedy, CAUSE, remains.detail),
    }
}

impl Scene<'_> {
    /// `None` for a process that procfs does not show.
    fn process(&self, pid: u32) -> Option<&Process> {
        let mut details = self.case.gpu.process_details.iter();
        details.find(|process| process.pid == pid)
    }

    fn is_daemon(&self, pid: u32) -> bool {
        let process = self.process(pid);
        process.is_some_and(|process| process.is_daemon(self.case.shared))
    }

    /// Enters what a job that has just ended has left, and drops what has gone since.
    fn follow_leftovers(&self, occupancy: &mut Occupancy) {
        let last_job = occupancy.last_job;
        if mem::take(&mut occupancy.awaits_probe)
            && let Some(job) = last_job
        {
            let mut newcomers = &self.pids - &occupancy.resident;
            newcomers.retain(|&pid| self.may_be_left_by(job, pid));
            occupancy.of_the_job = Some(newcomers);
            occupancy.memory_is_excused = false;
        }
        let newcomers = occupancy.of_the_job.as_mut().map(mem::take);
        for pid in newcomers.unwrap_or_default() {
            occupancy.add(self.new_leftover(last_job, pid));
        }
        if self.hold == Hold::Running {
            occupancy.of_the_job = None;
        }

        occupancy.leftovers.retain(|left| self.is_still_there(left));
        forget_restarted_daemons(occupancy, &self.pids);
    }

    fn may_be_left_by(&self, ended: EndedJob, pid: u32) -> bool {
        let Some(process) = self.process(pid) else {
            return self.hold != Hold::Running;
        };
        // The same user's next job may have it, which the end of that job will show.
        let user_still_has_gpu = self.jobs.iter().any(|job| {
            let is_this_users = job.user.is_none_or(|user| user == process.uid);
            job.end.is_none() && is_this_users && job.may_hold(&self.case.gpu.id.uuid)
        });
        ended.user.is_none_or(|user| user == process.uid)
            && !user_still_has_gpu
            && !process.is_in_another_job(Some(ended.id))
            && !process.is_load_test()
            && !self.is_daemon(pid)
    }

    fn new_leftover(&self, job: Option<EndedJob>, pid: u32) -> Leftover {
        let process = self.process(pid);
        let mut leftover = Leftover {
            pid,
            name: process.map(Process::safe_name),
            user: process.map(|process| process.uid),
            ..Leftover::default()
        };
        if let Some(job) = job {
            leftover.user = leftover.user.or(job.user);
            leftover.job = Some(job.id);
            leftover.job_started = job.started;
            leftover.seen = self.case.now.monotonic;
        }
        leftover
    }

    fn is_still_there(&self, leftover: &Leftover) -> bool {
        let is_the_same = self.process(leftover.pid).is_some_and(|process| {
            leftover.user == Some(process.uid) && !process.is_in_another_job(leftover.job)
        });
        self.pids.contains(&leftover.pid) && (leftover.name.is_none() || is_the_same)
    }

    /// Of several users' leftovers, those that can drain the node come first.
    fn remains(&self, occupancy: &Occupancy) -> Option<Remains> {
        let limit = self.case.config.probe.leftovers_for;
        let is_due = |left: &Leftover| self.case.now.monotonic.since(left.seen) >= limit;
        let all = occupancy.leftovers.iter();
        let Some(example) = all
            .clone()
            .min_by_key(|left| (!is_due(left), left.is_excused))
        else {
            return self.leaked_memory(occupancy);
        };

        let count = all.filter(|left| left.user == example.user).count();
        let mut detail = format!(
            "{BY_AN_ENDED_JOB}{count} processes, among them {}{}",
            example.pid,
            owner(example.user, example.job)
        );
        if let Some(name) = &example.name {
            detail += &format!(", named {name}");
        }
        Some(Remains {
            detail,
            remedy: Remedy::None,
            is_due: is_due(example),
            is_excused: example.is_excused,
        })
    }

    /// With no process to end, only a reset frees it.
    fn leaked_memory(&self, occupancy: &Occupancy) -> Option<Remains> {
        let grown_mib = self.used_mib?.saturating_sub(occupancy.resident_mib?);
        if occupancy.of_the_job.is_none() || !self.pids.is_empty() || grown_mib < NOTABLE_MIB {
            return None;
        }
        let job = occupancy.last_job;
        let owner = owner(job.and_then(|job| job.user), job.map(|job| job.id));
        Some(Remains {
            detail: format!("{BY_AN_ENDED_JOB}{grown_mib} MiB, with no process{owner}"),
            remedy: Remedy::Reset,
            is_due: true,
            is_excused: occupancy.memory_is_excused,
        })
    }

    fn note_residents(&self, occupancy: &mut Occupancy) {
        occupancy.resident.clone_from(&self.pids);
        occupancy.resident_mib = self.used_mib.or(occupancy.resident_mib);
        occupancy.of_the_job = None;
    }

    /// The processes that would be leftovers if their job had ended unseen.
    fn unexplained(&self, occupancy: &Occupancy) -> Vec<u32> {
        let is_unexplained = |&pid: &u32| {
            let came_with_job = self.hold == Hold::Running && !occupancy.resident.contains(&pid);
            let is_suspect = match self.process(pid) {
                // A preflight loads a job's GPUs from outside the job.
                Some(process) if process.is_load_test() => false,
                Some(process) => !process.in_job && (came_with_job || process.uid != 0),
                None => came_with_job,
            };
            is_suspect && !self.is_daemon(pid) && !occupancy.is_leftover(pid)
        };
        self.pids.iter().copied().filter(is_unexplained).collect()
    }

    /// What holds the GPU from outside Slurm, in words. Beside a job or its remains, the memory
    /// says nothing of that, so the last answer stands while its processes do.
    fn follow_outsider(&self, history: &mut RuleHistory, has_remains: bool) -> Option<String> {
        if self.hold != Hold::Free || has_remains {
            let occupancy = &mut history.occupancy;
            let mut residents = occupancy.resident.iter();
            if residents.any(|pid| !self.pids.contains(pid)) {
                occupancy.outsider = None;
            }
            return occupancy.outsider.clone();
        }

        // Memory takes a moment to come free after its process has gone. Memory that has never
        // been free may be the driver's own.
        let is_empty = self.used_mib.is_some_and(|mib| mib < NOTABLE_MIB);
        let can_be_empty = history.record_ever("empty", is_empty);
        let outsider = self.describe_outsider();
        let is_nameless = outsider.is_some() && self.pids.is_empty();
        let limit = self.case.config.probe.leftovers_for;
        let lasted = history.record_condition("held", is_nameless, limit, self.case.now);
        let is_certain = !is_nameless || (can_be_empty && lasted >= Some(limit));
        history.occupancy.outsider = outsider.filter(|_| is_certain);
        history.occupancy.outsider.clone()
    }

    fn describe_outsider(&self) -> Option<String> {
        let mut details = self.case.gpu.process_details.iter();
        let is_accounted_for = details.any(|process| process.in_job || process.is_load_test());
        if is_accounted_for || self.case.is_left_out {
            return None;
        }

        let stranger = self.pids.iter().find(|&&pid| !self.is_daemon(pid));
        let has_only_daemons = stranger.is_none() && !self.pids.is_empty();
        let notable_mib = if has_only_daemons {
            DAEMONS_MIB
        } else {
            NOTABLE_MIB
        };
        let busy_percent = self.case.gpu.busy_percent.value();
        let is_kept_busy = stranger.is_some() && busy_percent >= Some(NOTABLE_BUSY_PERCENT);
        if self.used_mib < Some(notable_mib) && !is_kept_busy {
            return None;
        }

        let mut facts = Vec::new();
        facts.extend(self.used_mib.map(|mib| format!("{mib} MiB")));
        facts.extend(busy_percent.map(|percent| format!("{percent}% busy")));
        facts.push(match stranger.or(self.pids.first()) {
            Some(&pid) => self.describe_process(pid),
            None => "with no process".into(),
        });
        Some(format!("outside any job: {}", facts.join(", ")))
    }

    fn describe_process(&self, pid: u32) -> String {
        match self.process(pid) {
            Some(process) => {
                let name = process.safe_name();
                format!("by process {pid}{OF_UID}{}, named {name}", process.uid)
            }
            None => format!("by process {pid}"),
        }
    }
}

/// Where procfs does not show them, a daemon that restarted during the job is known only by this:
/// it has a new id, and its old one is gone.
fn forget_restarted_daemons(occupancy: &mut Occupancy, pids: &BTreeSet<u32>) {
    let restarted = (&occupancy.resident - pids).len();
    let all = occupancy.leftovers.iter();
    if all.filter(|left| left.name.is_none()).count() <= restarted {
        occupancy.leftovers.retain(|left| left.name.is_some());
    }
}

fn owner(user: Option<u32>, job: Option<JobId>) -> String {
    let user = user.map(|uid| format!("{OF_UID}{uid}"));
    let job = job.map(|id| format!(", from job {id}"));
    user.unwrap_or_default() + &job.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::readings::Reading::{Unknown, Value};
    use crate::readings::job::{EndStage, Job};
    use crate::readings::process::Process;
    use crate::testing::{Node, expected_gpus, job};
    use crate::types::id::JobId;

    const ALICE: u32 = 1000;
    const BOB: u32 = 1001;
    const DRAINS: &str = "leftovers degraded none";
    const WARNS: &str = "leftovers warn none";

    fn start_job(node: &mut Node, id: u32, user: u32) {
        node.jobs = vec![Job {
            id: JobId(id),
            user: Some(user),
            started: node.after(1).now.clone(),
            end: None,
            ..job(0.0, 0.0)
        }];
    }

    fn end_job(node: &mut Node) {
        let now = node.after(1).now.clone();
        node.jobs[0].end(&now, EndStage::Checking);
    }

    /// Ends the job with an epilog that probes the GPUs.
    fn run_epilog(node: &mut Node) {
        end_job(node);
        node.pass();
        node.jobs.clear();
    }

    fn process(pid: u32, uid: u32, name: &str) -> Process {
        Process {
            pid,
            uid,
            name: name.into(),
            ..Process::default()
        }
    }

    fn put(node: &mut Node, processes: &[Process], mib: u64) {
        let gpu = &mut node.gpus[0];
        gpu.processes = Value(processes.iter().map(|process| process.pid).collect());
        gpu.process_details = processes.into();
        gpu.memory_used_mib = Value(mib);
    }

    /// A node on which job 7 of Alice's has this process on GPU 0.
    fn with_job(process: Process) -> Node {
        let mut node = Node::new();
        node.pass();
        start_job(&mut node, 7, ALICE);
        put(&mut node, &[process], 9000);
        node
    }

    #[test]
    fn without_procfs_only_what_the_job_brought_and_left_counts() {
        for (after, mib, expected) in [
            (vec![1], 500, ""),
            (vec![2], 500, ""),
            (vec![1, 3], 9000, WARNS),
            (vec![1, 2], 9000, DRAINS),
            (vec![], 9000, "leftovers degraded reset"),
        ] {
            let mut node = Node::new();
            let set = |node: &mut Node, pids: &[u32], mib| {
                node.gpus[0].processes = Value(pids.into());
                node.gpus[0].memory_used_mib = Value(mib);
            };
            set(&mut node, &[1], 500);
            node.pass();
            start_job(&mut node, 7, ALICE);
            set(&mut node, &[1, 2], 9000);
            run_epilog(&mut node);
            assert_eq!(node.after(30).pass(), "");

            set(&mut node, &after, mib);
            assert_eq!(node.after(30).pass(), expected, "{after:?}");
            set(&mut node, &[1], 500);
            assert_eq!(node.pass(), "");
        }
    }

    #[test]
    fn the_reason_names_the_process_and_asks_for_no_repair() {
        let mut node = with_job(process(42, ALICE, "a; next: reset"));
        run_epilog(&mut node);
        assert_eq!(node.after(60).pass(), DRAINS);
        assert_eq!(
            node.reason(),
            "gpuvet: GPU0 in use by an ended job: 1 processes, among them 42, of uid 1000, from \
             job 7, named a__next__reset (in budget); next: none [GPU-b850f460 0000:4b:00]"
        );
    }

    #[test]
    fn what_is_not_the_jobs_own_drains_nothing() {
        let in_another_job = Process {
            in_job: true,
            ..process(42, ALICE, "python")
        };
        for (process, expected) in [
            (process(42, BOB, "python"), WARNS),
            (process(42, 0, "gpuvet-load"), ""),
            (in_another_job, ""),
            (process(42, ALICE, "nv-hostengine"), DRAINS),
        ] {
            let mut node = with_job(process);
            run_epilog(&mut node);
            assert_eq!(node.after(60).pass(), expected);
        }
    }

    #[test]
    fn an_epilog_that_cannot_probe_still_has_its_leftovers_found() {
        let mut node = with_job(process(42, ALICE, "python"));
        end_job(&mut node);
        node.pass_without_probe();
        node.jobs.clear();
        assert_eq!(node.after(90).pass(), "");
        assert_eq!(node.after(60).pass(), DRAINS);
    }

    #[test]
    fn the_next_job_neither_hides_a_leftover_nor_gets_the_blame() {
        let mut node = with_job(process(42, ALICE, "python"));
        run_epilog(&mut node);
        start_job(&mut node, 8, BOB);
        node.pass();
        run_epilog(&mut node);
        assert_eq!(node.after(60).pass(), DRAINS);
        assert!(node.reason().contains("of uid 1000, from job 7"));
    }

    #[test]
    fn with_kill_leftovers_only_a_process_that_survives_drains() {
        let mut node = with_job(process(42, ALICE, "python"));
        node.configure("policy.actions = ['kill_leftovers']");
        run_epilog(&mut node);
        assert!(
            node.health
                .leftovers_to_kill(&node.config, &node.now)
                .is_empty()
        );
        assert_eq!(node.after(90).pass(), WARNS);
        let to_kill = node.health.leftovers_to_kill(&node.config, &node.now);
        assert_eq!(to_kill[0].pid, 42);
        assert_eq!(node.after(30).pass(), DRAINS);

        for config in ["", "mode = 'observe'\npolicy.actions = ['kill_leftovers']"] {
            node.configure(config);
            assert!(
                node.health
                    .leftovers_to_kill(&node.config, &node.now)
                    .is_empty()
            );
        }
    }

    #[test]
    fn anything_but_the_usual_daemons_that_holds_a_gpu_warns() {
        for (uid, name, mib, busy, expected) in [
            (BOB, "miner", 76_800, 100, WARNS),
            (0, "miner", 76_800, 0, WARNS),
            (BOB, "miner", 600, 100, WARNS),
            (0, "Xorg", 76_800, 100, WARNS),
            (BOB, "monitor", 600, 0, ""),
            (0, "Xorg", 4, 60, ""),
            (0, "nv-hostengine", 1500, 0, ""),
        ] {
            let mut node = Node::new();
            put(&mut node, &[process(42, uid, name)], mib);
            node.gpus[0].busy_percent = Value(busy);
            assert_eq!(node.pass(), expected, "{name} with {mib} MiB");
        }
    }

    #[test]
    fn an_outsider_stays_a_warning_under_a_job_and_after_it() {
        let mut node = Node::new();
        put(&mut node, &[process(42, ALICE, "miner")], 76_800);
        node.pass();
        start_job(&mut node, 7, ALICE);
        assert_eq!(node.pass(), WARNS);
        let note = node.health.note_for_job(&node.jobs[0].gpus).unwrap();
        assert!(note.contains("GPU0 is in use outside any job: 76800 MiB"));

        run_epilog(&mut node);
        assert_eq!(node.after(600).pass(), WARNS);
        put(&mut node, &[], 1);
        assert_eq!(node.pass(), "");
    }

    #[test]
    fn memory_with_no_process_warns_once_it_lasts_on_a_gpu_that_has_been_empty() {
        let mut node = Node::new();
        for (mib, expected) in [(9000, ""), (1, ""), (9000, WARNS)] {
            put(&mut node, &[], mib);
            assert_eq!(node.pass(), "");
            assert_eq!(node.after(60).pass(), expected);
        }
    }

    #[test]
    fn a_leftover_does_not_climb_the_repair_ladder() {
        let mut node = with_job(process(42, ALICE, "python"));
        node.configure("policy.actions = ['reset', 'reboot']");
        let gpu = (&node.gpus[0].id).into();
        node.health.record_reset(&gpu, true, &node.now);
        run_epilog(&mut node);
        assert_eq!(node.after(60).pass(), DRAINS);
    }

    #[test]
    fn a_gpu_that_slurm_does_not_hand_out_is_anyones() {
        let mut node = Node::new();
        node.expected_gpus = expected_gpus("", "Name=gpu File=/dev/nvidia[1-3]");
        put(&mut node, &[process(42, BOB, "render")], 76_800);
        assert_eq!(node.pass(), "");
    }

    #[test]
    fn a_job_that_the_store_lost_or_never_had_leaves_nothing() {
        // The second's record stays in its epilog, as on a full disk, while another job begins.
        for has_ended in [false, true] {
            let mut node = Node::new();
            node.pass();
            start_job(&mut node, 7, ALICE);
            if has_ended {
                end_job(&mut node);
                node.pass();
            }
            node.gpus[0].processes = Value(vec![2]);
            node.after(1).pass();
            node.jobs.clear();
            node.after(1).pass();
            assert_eq!(node.after(60).pass(), "");
        }
    }

    #[test]
    fn a_job_that_cannot_be_looked_up_and_a_shared_gpu_drain_nothing() {
        type Setting = fn(&mut Node);
        let cases: [(Setting, &str); 2] = [
            (
                |node| node.store_is_unreadable = true,
                "leftovers unknown none",
            ),
            (
                |node| node.expected_gpus.get_or_insert_default().shares = true,
                WARNS,
            ),
        ];
        for (setting, expected) in cases {
            let mut node = with_job(process(42, ALICE, "python"));
            run_epilog(&mut node);
            setting(&mut node);
            assert_eq!(node.after(60).pass().split(", ").next(), Some(expected));
        }
    }

    #[test]
    fn memory_that_cannot_be_read_is_unknown_and_no_leak() {
        let mut node = Node::new();
        node.pass();
        start_job(&mut node, 7, ALICE);
        node.pass();
        node.gpus[0].memory_used_mib = Unknown("is its memory a NUMA node".into());
        run_epilog(&mut node);
        assert_eq!(node.after(120).pass(), "leftovers unknown none");
    }
}
