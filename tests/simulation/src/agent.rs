//! gpuvet as it is installed on one node: its files, and the engine's context.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use gpuvet_engine::{Context, Services};
use gpuvet_kube::Kubernetes;
use gpuvet_model::config::Config;
use gpuvet_model::goodput::Record;
use gpuvet_model::messages::Installation;
use gpuvet_model::readings::example::h100;
use gpuvet_model::types::scheduler_kind::SchedulerKind;

use crate::kubernetes::Process;
use crate::machine::{GPUS, SharedMachine};
use crate::scheduler::Scheduler;

pub struct Agent {
    name: String,
    directory: PathBuf,
    machine: SharedMachine,
    scheduler: Scheduler,
    /// Kept from step to step, as the watcher keeps its own.
    context: Option<Context>,
    /// On Kubernetes, the rest of the process that has that context.
    process: Option<Process>,
    log_lines: usize,
}

impl Agent {
    pub fn install(
        name: &str,
        directory: PathBuf,
        machine: &SharedMachine,
        scheduler: &Scheduler,
    ) -> Self {
        fs::create_dir_all(directory.join("proc/sys/kernel/random")).unwrap();
        let mut agent = Self {
            name: name.into(),
            directory,
            machine: machine.clone(),
            scheduler: scheduler.clone(),
            context: None,
            process: None,
            log_lines: 0,
        };
        if matches!(scheduler, Scheduler::Kubernetes(_)) {
            agent.put_gpus_on_bus();
        }
        agent.write_config("");
        agent.boot(0, true);
        agent
    }

    /// With no gres.conf, only the bus says that a node whose driver has never answered has GPUs.
    fn put_gpus_on_bus(&self) {
        for gpu in 0..GPUS {
            let address = String::from(h100(gpu as u32).id.pci);
            let device = self
                .directory
                .join(format!("sys/bus/pci/devices/{address}.0"));
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("vendor"), "0x10de").unwrap();
            fs::write(device.join("class"), "0x030200").unwrap();
        }
    }

    /// The default settings, followed by `mistake`.
    pub fn write_config(&mut self, mistake: &str) {
        let top = self.directory.display();
        // With a command, notices are queued. No watcher is there to run it.
        let text = format!(
            "notify.command = ['/bin/true']\n[paths]\nruntime = '{top}/run'\nstate = '{top}/state'\n\
             procfs = '{top}/proc'\nsysfs = '{top}/sys'\nkernel_log = '{top}/kmsg'\n{mistake}"
        );
        fs::write(self.directory.join("gpuvet.toml"), text).unwrap();
        self.stop();
    }

    /// Ends gpuvet's processes. The next step starts a new one.
    pub fn stop(&mut self) {
        self.context = None;
        self.process = None;
    }

    pub fn boot(&mut self, number: u32, is_diskless: bool) {
        self.stop();
        let _ = fs::remove_dir_all(self.directory.join("run"));
        if is_diskless {
            let _ = fs::remove_dir_all(self.directory.join("state"));
        }
        let boot_id = self.directory.join("proc/sys/kernel/random/boot_id");
        fs::write(boot_id, format!("boot-{number}")).unwrap();
        fs::write(self.directory.join("kmsg"), "").unwrap();
        self.log_lines = 0;
    }

    pub fn log_xid(&mut self, gpu: usize, code: u32) {
        let address = String::from(h100(gpu as u32).id.pci);
        let (number, time) = (self.log_lines, self.machine.lock().uptime().as_micros());
        let path = self.directory.join("kmsg");
        let mut log = File::options().append(true).open(path).unwrap();
        writeln!(
            log,
            "3,{number},{time},-;NVRM: Xid (PCI:{address}): {code}, pid=1"
        )
        .unwrap();
        self.log_lines += 1;
    }

    pub fn context(&mut self) -> &Context {
        let uptime = self.machine.lock().uptime().as_secs_f64();
        fs::write(self.directory.join("proc/uptime"), format!("{uptime} 0")).unwrap();

        self.context.get_or_insert_with(|| {
            let mut installation = Installation {
                node: self.name.clone(),
                slurm_conf: None,
                config: Some(self.directory.join("gpuvet.toml")),
                libexec: self.directory.join("libexec"),
                scheduler: Default::default(),
            };
            let scheduler: Box<dyn gpuvet_scheduler::Scheduler> = match &self.scheduler {
                Scheduler::Slurm(slurm) => Box::new(slurm.clone()),
                Scheduler::Kubernetes(server) => {
                    installation.scheduler = SchedulerKind::Kubernetes;
                    let mut config = Config::default();
                    config.paths.runtime = self.directory.join("run");
                    config.paths.state = self.directory.join("state");
                    let api = server.client(&self.name);
                    let kubernetes = Kubernetes::apart(api, &installation, &config);
                    self.process = Some(Process::new(&kubernetes));
                    Box::new(kubernetes)
                }
            };
            let services = Services {
                scheduler,
                gpu_driver: Box::new(self.machine.clone()),
                clock: Box::new(self.machine.clone()),
            };
            Context::from_config_file(installation, services).unwrap()
        })
    }

    pub fn process(&mut self) -> (&Context, &mut Process) {
        self.context();
        (
            self.context.as_ref().unwrap(),
            self.process.as_mut().unwrap(),
        )
    }

    /// Takes the kinds of the events that wait for the site's hook.
    pub fn take_notices(&mut self) -> Vec<String> {
        let context = self.context();
        let mut events = Vec::new();
        while let Some((key, json)) = context.store(|store| store.oldest_notice()).unwrap() {
            context.store(|store| store.remove_notice(key)).unwrap();
            let notice: serde_json::Value = serde_json::from_str(&json).unwrap();
            events.extend(notice["event"].as_str().map(String::from));
        }
        events
    }

    /// Takes the jobs out of the store, as the watcher does once it has made their records.
    pub fn retire_jobs(&mut self) {
        let context = self.context();
        let now = context.now().wall;
        for (key, job) in context.store(|store| store.jobs()).unwrap() {
            let record = Record {
                version: 1,
                job: job.id,
                node: job.nodes.clone(),
                nodes: job.nodes,
                started: job.started.wall,
                ended: now,
                saw_end: true,
                gpus: Vec::new(),
                checkpoints: Vec::new(),
                steps: Vec::new(),
                fault: job.fault,
                hung_rank: None,
                late_rank: None,
                stops: Default::default(),
                stall_after: None,
                given_back: None,
                preflight_s: None,
            };
            context
                .store(|store| {
                    store.retire_job(key, &record, now)?;
                    store.delivered(record.job, record.started)
                })
                .unwrap();
        }
    }
}
