//! Node n1 of a fake cluster of six, whose drain budget is two.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::Duration;

use gpuvet_engine::job::{self, Admission, NewJob};
use gpuvet_engine::pass::{self, Pass, Trigger};
use gpuvet_engine::{Clock, Context, Services, state};
use gpuvet_model::checks::Check;
use gpuvet_model::config::{Config, Level};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_model::health::silence::Silence;
use gpuvet_model::install::gres;
use gpuvet_model::load_test::{Grade, Outcome, Test};
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::Reading::Value;
use gpuvet_model::readings::example::h100;
use gpuvet_model::readings::expected_gpus::DeviceFile;
use gpuvet_model::readings::gpu::{Celsius, Driver, Fabric, Gpu, Links, Probe};
use gpuvet_model::readings::job::Job;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::id::JobId;
use gpuvet_node::store::JobKey;
use gpuvet_scheduler::fake::{Crash, FakeScheduler};
use tempfile::TempDir;

use crate::fakes::{FakeClock, FakeDriver};

pub struct Node {
    pub name: &'static str,
    pub scheduler: FakeScheduler,
    pub clock: FakeClock,
    driver: FakeDriver,
    settings: String,
    boots: u32,
    directory: TempDir,
}

impl Node {
    /// A healthy node that has had one health check, with these lines in its config.
    pub fn new(settings: &str) -> Self {
        let clock = FakeClock::new();
        let mut node = Self {
            name: "n1",
            scheduler: FakeScheduler::default(),
            driver: FakeDriver::new(clock.clone()),
            clock,
            settings: settings.into(),
            boots: 0,
            // In memory, so that no test waits for a disk to flush.
            directory: tempfile::tempdir_in("/dev/shm").unwrap(),
        };
        for number in 1..=6 {
            node.scheduler
                .cluster()
                .nodes
                .insert(format!("n{number}"), SchedulerNode::default());
        }
        let gres_conf = ["Name=gpu File=/fake/nvidia[0-3]".to_owned()];
        let expected = gres::expected_gpus("n1", None, &[], &gres_conf, DeviceFile::named).unwrap();
        node.scheduler.cluster().node_config.expected_gpus = Ok(expected);
        // Its state has outlasted a reboot, so it knows that it has a disk.
        for _ in 0..2 {
            node.reboot();
            node.health_check();
        }
        node
    }

    /// Another host of the same cluster, with the same config.
    pub fn peer(&self, name: &'static str) -> Self {
        Self {
            name,
            scheduler: self.scheduler.clone(),
            clock: self.clock.clone(),
            driver: FakeDriver::new(self.clock.clone()),
            ..Self::new(&self.settings)
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn configure(&mut self, settings: &str) {
        self.settings = settings.into();
    }

    /// What a newly started process has.
    pub fn context(&self) -> Context {
        let mut config = Config::parse(&self.settings).unwrap();
        config.paths.runtime = self.path("run");
        config.paths.state = self.path("state");
        config.paths.procfs = self.path("proc");
        config.paths.sysfs = self.path("sys");
        config.paths.kernel_log = self.path("kmsg");
        // With a command, notices are queued. No watcher is there to run it.
        if config.notify.command.is_empty() {
            config.notify.command = vec!["/bin/true".into()];
        }

        Context::new(self.installation(), config, self.services()).unwrap()
    }

    /// Writes the config file: these lines, and then the paths of this node.
    pub fn write_config_file(&self, settings: &str) {
        let mut text = format!("{settings}\n[paths]\n");
        for (key, name) in [
            ("runtime", "run"),
            ("state", "state"),
            ("procfs", "proc"),
            ("sysfs", "sys"),
            ("kernel_log", "kmsg"),
        ] {
            text += &format!("{key} = {:?}\n", self.path(name));
        }
        fs::write(self.path("gpuvet.toml"), text).unwrap();
    }

    /// What a newly started hook has, which reads the config file.
    pub fn context_from_file(&self) -> Context {
        let installation = Installation {
            config: Some(self.path("gpuvet.toml")),
            ..self.installation()
        };
        Context::from_config_file(installation, self.services()).unwrap()
    }

    fn installation(&self) -> Installation {
        Installation {
            node: self.name.into(),
            slurm_conf: None,
            config: None,
            libexec: self.path("libexec"),
            scheduler: Default::default(),
        }
    }

    fn services(&self) -> Services {
        Services {
            scheduler: Box::new(self.scheduler.clone()),
            gpu_driver: Box::new(self.driver.clone()),
            clock: Box::new(self.clock.clone()),
        }
    }

    pub fn wait(&self, span: Duration) {
        self.clock.advance(span);
        self.scheduler.cluster().now = self.clock.wall();
    }

    /// A moment later, one pass in a process of its own.
    pub fn pass(&self, trigger: Trigger) -> Pass {
        self.wait(Duration::from_millis(1));
        pass::run(&self.context(), trigger)
    }

    pub fn health_check(&self) {
        self.pass(Trigger::Interval);
    }

    /// A health check once the node's recount of the budget is due.
    pub fn recount(&self) {
        self.wait(Duration::from_secs(2));
        self.health_check();
    }

    pub fn health(&self) -> NodeHealth {
        state::load(&self.context()).health
    }

    pub fn open_faults(&self) -> Vec<String> {
        let health = self.health();
        health
            .ledger
            .draining()
            .map(|fault| fault.finding.headline())
            .collect()
    }

    /// Takes the texts of the notices that wait for the site's hook.
    pub fn take_notices(&self) -> Vec<String> {
        let context = self.context();
        let mut texts = Vec::new();
        while let Some((key, json)) = context.store(|store| store.oldest_notice()).unwrap() {
            context.store(|store| store.remove_notice(key)).unwrap();
            let notice: serde_json::Value = serde_json::from_str(&json).unwrap();
            texts.push(notice["text"].as_str().unwrap().into());
        }
        texts
    }

    /// Stores a running job that has GPU 0, as a prolog would.
    pub fn add_job(&self, id: JobId) -> JobKey {
        let context = self.context();
        let job = Job {
            id,
            user: None,
            group: None,
            restarts: None,
            options: Default::default(),
            nodes: "n1".into(),
            gpus: vec![Some(h100(0).id.uuid)],
            portions: Vec::new(),
            started: context.now(),
            end: None,
            fault: None,
            hung_rank: None,
            late_rank: None,
            unidentified: None,
            given_back: None,
            preflight: None,
            had_no_prolog: false,
        };
        context.store(|store| store.add_job(&job)).unwrap();
        let stored = context.store(|store| store.jobs()).unwrap();
        stored.into_iter().find(|(_, job)| job.id == id).unwrap().0
    }

    /// A moment later, runs a job's prolog.
    pub fn start_job(&self, id: JobId, user: u32, gpus: &str) -> Admission {
        self.start_job_on("n1", id, user, gpus)
    }

    /// The same, for a job that has all of these nodes.
    pub fn start_job_on(&self, nodes: &str, id: JobId, user: u32, gpus: &str) -> Admission {
        self.wait(Duration::from_millis(1));
        let new = NewJob {
            id,
            user: Some(user),
            nodes: nodes.into(),
            gpu_positions: gpus.into(),
            visible_devices: gpus.into(),
            ..NewJob::default()
        };
        let told = Cell::new(None);
        job::start(&self.context(), &new, &|admission| {
            told.set(Some(admission))
        });
        told.get().unwrap()
    }

    // The hardware.

    /// What probes give in place of the GPUs, if anything.
    pub fn set_driver(&self, trouble: Option<Driver>) {
        *self.driver.trouble.lock().unwrap() = trouble;
    }

    /// A probe that was left behind reads the GPUs now.
    pub fn take_answer(&self) -> Probe {
        self.driver.answer()
    }

    pub fn store_answer(&self, answer: Probe) {
        *self.driver.late_answer.lock().unwrap() = Some(answer);
    }

    pub fn answer_late(&self) {
        self.store_answer(self.take_answer());
    }

    /// How long the last probe's caller would have waited.
    pub fn last_patience(&self) -> Duration {
        *self.driver.last_patience.lock().unwrap()
    }

    pub fn break_cuda(&self) {
        *self.driver.cuda_error.lock().unwrap() = Some("CUDA_ERROR_UNKNOWN".into());
    }

    /// Empties `/run` and the kernel log. The GPUs stay as they are.
    pub fn reboot(&mut self) {
        self.boots += 1;
        let _ = fs::remove_dir_all(self.path("run"));
        fs::create_dir_all(self.path("proc/sys/kernel/random")).unwrap();
        fs::write(
            self.path("proc/sys/kernel/random/boot_id"),
            format!("boot-{}", self.boots),
        )
        .unwrap();
        fs::write(self.path("kmsg"), "").unwrap();
        self.set_uptime(86_400);
    }

    pub fn set_uptime(&self, seconds: u32) {
        fs::write(self.path("proc/uptime"), format!("{seconds} 0")).unwrap();
    }

    pub fn log_xid(&self, gpu: u32, code: u32) {
        let address = String::from(h100(gpu).id.pci);
        self.log(&format!("NVRM: Xid (PCI:{address}): {code}, pid=1, name=x"));
    }

    pub fn log(&self, line: &str) {
        let number = fs::read_to_string(self.path("kmsg"))
            .unwrap()
            .lines()
            .count();
        let mut log = File::options()
            .append(true)
            .open(self.path("kmsg"))
            .unwrap();
        writeln!(log, "3,{number},1,-;{line}").unwrap();
    }

    pub fn change_gpu(&self, gpu: usize, change: impl FnOnce(&mut Gpu)) {
        change(&mut self.driver.gpus()[gpu]);
    }

    /// A failure that lasts until the GPU is mended.
    pub fn break_fabric(&self, gpu: usize) {
        self.change_gpu(gpu, |gpu| gpu.nvlink.fabric = Value(Fabric::Failed(999)));
    }

    /// A degradation that lasts until the GPU is mended.
    pub fn break_link(&self, gpu: usize) {
        self.change_gpu(gpu, |gpu| {
            gpu.nvlink.links = Value(Links { up: 17, total: 18 })
        });
    }

    /// The GPU is too hot for one health check. That fault is within the budget, and outlasts the
    /// heat.
    pub fn overheat_once(&self, gpu: usize) {
        self.change_gpu(gpu, |gpu| gpu.thermal.gpu = Value(Celsius(92)));
        self.health_check();
        self.mend(gpu);
    }

    pub fn mend(&self, gpu: usize) {
        self.change_gpu(gpu, |state| *state = h100(gpu as u32));
    }

    pub fn pass_load_test(&self) {
        self.end_load_test(Grade::Pass);
    }

    pub fn end_load_test(&self, grade: Grade) {
        let context = self.context();
        let now = context.now();
        let outcomes = [Outcome::new(Test::Burn, None, grade, "no CUDA")];
        state::update(&context, |health| {
            health.enter_test(Level::Standard, &outcomes, now.wall, &now);
            Ok(())
        })
        .unwrap();
    }

    // The scheduler and its admin.

    pub fn in_scheduler(&self) -> SchedulerNode {
        self.scheduler.cluster().nodes["n1"].clone()
    }

    pub fn change_in_scheduler(&self, change: impl FnOnce(&mut SchedulerNode)) {
        change(self.scheduler.cluster().nodes.get_mut("n1").unwrap());
    }

    pub fn admin_drains(&self, reason: &str) {
        self.change_in_scheduler(|node| {
            node.drained = true;
            node.reason = reason.into();
        });
    }

    pub fn admin_resumes(&self) {
        self.change_in_scheduler(|node| {
            *node = SchedulerNode {
                slurmd_started: node.slurmd_started,
                extra: node.extra.clone(),
                ..SchedulerNode::default()
            }
        });
    }

    pub fn silence(&self, check: Check, span: Duration) {
        let until = self.clock.wall().plus(span);
        let silence = Silence {
            check: Some(check),
            until,
            note: "known".into(),
            ..Silence::default()
        };
        state::update(&self.context(), |health| Ok(health.add_silence(silence))).unwrap();
    }

    /// Two other nodes turn out to have drained within the budget, ahead of this one.
    pub fn others_spend_the_budget(&self) {
        for name in ["n2", "n3"] {
            let reason = "gpuvet: fan1 stopped (in budget); next: service".into();
            let other = SchedulerNode {
                drained: true,
                reason,
                ..SchedulerNode::default()
            };
            self.scheduler.cluster().nodes.insert(name.into(), other);
        }
    }

    #[track_caller]
    pub fn assert_drained(&self, start_of_reason: &str) {
        let node = self.in_scheduler();
        assert!(
            node.drained && node.reason.starts_with(start_of_reason),
            "{node:?}"
        );
    }

    #[track_caller]
    pub fn assert_in_service(&self) {
        let node = self.in_scheduler();
        assert!(!node.drained, "{}", node.reason);
    }
}

/// Runs `work` as a process that the fake scheduler may kill. Any other panic is passed on.
pub fn survive_crash<T>(work: impl FnOnce() -> T) {
    if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(work))
        && !cause.is::<Crash>()
    {
        panic::resume_unwind(cause);
    }
}
