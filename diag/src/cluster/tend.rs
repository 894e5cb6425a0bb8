//! `gpuvet tend`: testing idle nodes in turn, and lending out spares.
//!
//! Both need a view of the whole cluster. Each round works from what Slurm says, so it stores
//! nothing and can be stopped at any moment. In observe mode a round only says what it would do.

use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use gpuvet_engine::Context;
use gpuvet_model::config::{Config, Mode};
use gpuvet_model::load_test::reservation::ReservationChange;
use gpuvet_model::load_test::{IdleTestSchedule, NodeSummary};
use gpuvet_model::types::id::JobId;
use gpuvet_os::{lock, logging};
use gpuvet_slurm::Slurm;
use gpuvet_slurm::commands::TEST_JOB;
use tracing::{error, info};

use crate::local::tools;
use crate::{process, slurm};

/// How far back accounting is asked for tests, at the least.
const LEAST_HISTORY: Duration = Duration::from_hours(24);

/// One change that a round makes in Slurm.
enum Action<'a> {
    ChangeReservation(ReservationChange<'a>),
    /// Cancels the jobs of tests that still wait: their nodes have found work since the last round.
    Withdraw(Vec<String>),
    /// Submits a job that tests the node.
    Test(NodeSummary),
}

/// Runs rounds until `stop` is set, each with the config as it is then.
pub fn serve(mut context: Context, stop: &AtomicBool) -> Result<()> {
    let _only_instance = start(&context)?;
    logging::init();

    let mut last_lines = Vec::new();
    loop {
        match round(&context) {
            // In observe mode nothing changes, so round after round would say the same.
            Ok(lines) if context.config.mode == Mode::Observe && lines == last_lines => {}
            Ok(lines) => {
                for line in &lines {
                    info!("{line}");
                }
                last_lines = lines;
            }
            Err(error) => error!("{error:#}"),
        }

        if !process::sleep_unless(stop, context.config.tend.every) {
            return Ok(());
        }
        match Context::load::<Slurm>(context.installation.clone()) {
            Ok(reloaded) => context = reloaded,
            Err(error) => error!("{error:#}"),
        }
    }
}

/// Runs one round, and returns a line for each thing that it did, or would do.
pub fn once(context: &Context) -> Result<Vec<String>> {
    let _only_instance = start(context)?;
    round(context)
}

/// Checks that there is work to do, and returns the lock that keeps a second instance out.
fn start(context: &Context) -> Result<File> {
    process::require_root()?;
    let config = &context.config;
    ensure!(
        config.idle_tests.percent > 0 || config.reserve.nodes.is_some(),
        "there is nothing to do: set idle_tests.percent or reserve.nodes in {}",
        context.installation.config_file().display()
    );

    lock::create_private_directory(&config.paths.runtime)?;
    lock::lock(&context.runtime("tend.lock"), Instant::now())?
        .context("gpuvet tend is running on this host already")
}

fn round(context: &Context) -> Result<Vec<String>> {
    tend_nodes(context, &slurm::gpu_nodes(context)?)
}

fn tend_nodes(context: &Context, nodes: &[NodeSummary]) -> Result<Vec<String>> {
    let actions = plan(context, nodes)?;
    if context.config.mode == Mode::Observe {
        return Ok(actions.iter().map(describe_only).collect());
    }
    actions
        .iter()
        .map(|action| carry_out(context, action))
        .collect()
}

/// Decides what a round should do. It only reads.
fn plan<'a>(context: &Context, nodes: &'a [NodeSummary]) -> Result<Vec<Action<'a>>> {
    let config = &context.config;
    let mut actions = Vec::new();
    if let Some(change) = ReservationChange::needed(nodes, &config.reserve) {
        actions.push(Action::ChangeReservation(change));
        // A spare that has just been lent out is wanted for work, so tests wait for the next round.
        // In observe mode that round would find the same change, and never come to the tests.
        if config.mode == Mode::Enforce {
            return Ok(actions);
        }
    }
    if config.idle_tests.percent > 0 {
        actions.extend(plan_tests(context, nodes)?);
    }
    Ok(actions)
}

fn plan_tests<'a>(context: &Context, nodes: &'a [NodeSummary]) -> Result<Vec<Action<'a>>> {
    let commands = slurm::commands(context);
    let tests = commands.test_jobs()?;
    let waiting: Vec<String> = tests
        .iter()
        .filter(|job| job.is_pending)
        .map(|job| job.id.clone())
        .collect();
    if !waiting.is_empty() {
        return Ok(vec![Action::Withdraw(waiting)]);
    }
    // A full cluster is spared the calls for its queue and its accounting.
    if !nodes.iter().any(|node| node.idle) {
        return Ok(Vec::new());
    }

    let settings = &context.config.idle_tests;
    let history = (settings.every * 4).max(LEAST_HISTORY);
    let schedule = IdleTestSchedule {
        nodes,
        pending: &commands.pending()?,
        running_tests: tests.len(),
        last_tested: &commands.last_tested(history)?,
        spares: &context.config.reserve.reservation,
        now: context.now().wall,
    };
    let due = schedule.next(settings);
    Ok(due.into_iter().cloned().map(Action::Test).collect())
}

/// Says what the change would be.
fn describe_only(action: &Action) -> String {
    let change = match action {
        Action::ChangeReservation(change) => format!("keep these spare nodes in reserve: {change}"),
        Action::Withdraw(jobs) => format!("withdraw {} tests that did not start", jobs.len()),
        Action::Test(node) => format!("test {}", node.name),
    };
    format!("observe mode, would {change}")
}

/// Makes the change, and says what was done.
fn carry_out(context: &Context, action: &Action) -> Result<String> {
    match action {
        Action::ChangeReservation(change) => {
            change_reservation(context, change)?;
            Ok(format!("spare nodes in reserve: {change}"))
        }
        Action::Withdraw(jobs) => {
            let mut arguments = vec!["--state=PENDING"];
            arguments.extend(jobs.iter().map(String::as_str));
            slurm::commands(context).run("scancel", &arguments)?;
            Ok(format!("withdrew {} tests that did not start", jobs.len()))
        }
        // A node that cannot be tested does not hold up the others.
        Action::Test(node) => Ok(match submit_test(context, node) {
            Ok(job) => format!("testing {} in job {job}", node.name),
            Err(error) => format!("cannot test {}: {error}", node.name),
        }),
    }
}

fn change_reservation(context: &Context, change: &ReservationChange) -> Result<()> {
    let name = format!("ReservationName={}", context.config.reserve.reservation);
    let arguments: &[&str] = match change {
        ReservationChange::Create(nodes) => &[
            "create",
            "reservation",
            &name,
            &format!("Nodes={}", nodes.join(",")),
            "StartTime=now",
            "Duration=infinite",
            "Users=root",
            // A spare that is taken back finishes its jobs.
            "Flags=IGNORE_JOBS",
        ],
        ReservationChange::Update(nodes) => {
            &["update", &name, &format!("Nodes={}", nodes.join(","))]
        }
        ReservationChange::Delete => &["delete", &name],
    };
    slurm::commands(context).run("scontrol", arguments)?;
    Ok(())
}

/// Submits a job of the lowest priority that takes the whole node, and returns its id.
fn submit_test(context: &Context, node: &NodeSummary) -> Result<JobId> {
    let minutes = time_limit(&context.config).as_secs().div_ceil(60);
    let mut options = vec![
        format!("--job-name={TEST_JOB}"),
        format!("--nodelist={}", node.name),
        format!("--partition={}", node.partitions.join(",")),
        format!("--gres=gpu:{}", node.gpus.count()),
        "--exclusive".into(),
        "--mem=0".into(),
        "--no-requeue".into(),
        "--nice=2000000000".into(),
        format!("--time={minutes}"),
    ];
    if let Some(reservation) = node.reservations.first() {
        options.push(format!("--reservation={reservation}"));
    }
    let options: Vec<&str> = options.iter().map(String::as_str).collect();

    let gpuvet = slurm::gpuvet_in_script(context)?;
    let level = context.config.idle_tests.level;
    let script = format!("exec {gpuvet} diag --level={level} --purpose=idle");
    slurm::commands(context).submit(&options, &script)
}

/// The longest that an idle test can take.
fn time_limit(config: &Config) -> Duration {
    let level = config.idle_tests.level;
    // The stress and the copies may each overrun.
    let built_in = config.diag.duration(level) + config.diag.overrun * 2;
    let dcgm = tools::dcgm_timeout(config.diag.dcgm_levels[level as usize]).unwrap_or_default();
    built_in + dcgm + tools::TIMEOUT
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use gpuvet_model::messages::Installation;
    use tempfile::TempDir;

    use super::*;
    use gpuvet_model::readings::scheduler::NodeGpus;

    /// Stands in for each of Slurm's commands, and notes those that would change the cluster.
    const FAKE_COMMAND: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/slurm-command");

    /// A site with one working node and one spare, both idle.
    struct Site {
        directory: TempDir,
        context: Context,
        nodes: [NodeSummary; 2],
    }

    impl Site {
        fn new(mode: &str) -> Self {
            let directory = tempfile::tempdir().unwrap();
            for command in ["sacct", "sbatch", "scancel", "scontrol", "squeue"] {
                symlink(FAKE_COMMAND, directory.path().join(command)).unwrap();
            }
            let config_file = directory.path().join("gpuvet.toml");
            let config = format!(
                "mode = '{mode}'\n\
                 idle_tests.percent = 100\n\
                 reserve.nodes = 's1'\n\
                 tools.slurm_commands = '{}'",
                directory.path().display()
            );
            fs::write(&config_file, config).unwrap();

            let installation = Installation {
                node: "n1".into(),
                slurm_conf: None,
                config: Some(config_file),
                libexec: directory.path().into(),
                scheduler: Default::default(),
            };
            Self {
                context: Context::load::<Slurm>(installation).unwrap(),
                nodes: ["n1", "s1"].map(idle_node),
                directory,
            }
        }

        fn reserve_the_spare(&mut self) {
            let name = self.context.config.reserve.reservation.clone();
            self.nodes[1].reservations.push(name);
        }

        fn queue_a_test(&self) {
            fs::write(self.directory.path().join("queue"), "12|PD\n").unwrap();
        }

        fn round(&self) -> Vec<String> {
            tend_nodes(&self.context, &self.nodes).unwrap()
        }

        /// Each call that changed something, with a `|` after each word.
        fn changes(&self) -> String {
            fs::read_to_string(self.directory.path().join("changes")).unwrap_or_default()
        }
    }

    fn idle_node(name: &str) -> NodeSummary {
        NodeSummary {
            name: name.into(),
            gpus: NodeGpus::of("", 8),
            partitions: vec!["gpu".into()],
            idle: true,
            ..NodeSummary::default()
        }
    }

    #[test]
    fn a_round_reserves_spares_or_starts_tests_or_withdraws_them() {
        let mut site = Site::new("enforce");
        assert_eq!(site.round(), ["spare nodes in reserve: s1"]);
        site.reserve_the_spare();
        assert_eq!(site.round(), ["testing n1 in job 7", "testing s1 in job 7"]);
        site.queue_a_test();
        assert_eq!(site.round(), ["withdrew 1 tests that did not start"]);

        let changes = site.changes();
        let calls: Vec<&str> = changes.lines().collect();
        let [create, test, test_of_spare, withdraw] = calls[..] else {
            panic!("{changes}");
        };
        assert!(create.starts_with("scontrol|create|reservation|"));
        assert!(test.contains("|--nodelist=n1|--partition=gpu|--gres=gpu:8|--exclusive|"));
        assert!(test_of_spare.contains("|--reservation=gpuvet-spares|"));
        assert_eq!(withdraw, "scancel|--state=PENDING|12|");
    }

    #[test]
    fn in_observe_mode_a_round_says_what_it_would_do_and_changes_nothing() {
        let site = Site::new("observe");
        let first = site.round();
        site.queue_a_test();
        let second = site.round();

        assert_eq!(site.changes(), "");
        assert_eq!(
            first,
            [
                "observe mode, would keep these spare nodes in reserve: s1",
                "observe mode, would test n1",
                "observe mode, would test s1",
            ]
        );
        assert_eq!(
            second[1..],
            ["observe mode, would withdraw 1 tests that did not start"]
        );
    }
}
