//! One compute node of the lab.

use std::path::PathBuf;

use gpuvet_sim::{Fault, Hardware, Machine};
use serde_json::Value;

use crate::sandbox::quoted;
use crate::{Lab, wait_for, wait_until};

/// A script that fills a small disk under the state directory.
///
/// It stops at 32 MB and fails, so that it can never fill a disk of the real machine.
pub const FILL_STATE_DISK: &str =
    "if head --bytes=32M /dev/zero >/var/lib/gpuvet/filler; then exit 1; fi";

/// A node with its own namespaces, slurmd and simulated GPUs.
pub struct Node<'a> {
    /// Its GPUs, kernel log and sysfs.
    pub hardware: Hardware,
    /// Such as `n1`.
    pub name: &'static str,
    lab: &'a Lab,
}

impl<'a> Node<'a> {
    pub(crate) fn new(lab: &'a Lab, name: &'static str) -> Self {
        let directory = lab.path("nodes").join(name).join("hardware");
        Self {
            hardware: Hardware { directory },
            name,
            lab,
        }
    }

    /// Makes a fault or a repair happen to the GPU that has this index in NVML.
    pub fn inject(&self, fault: Fault, gpu: usize) {
        self.hardware.inject(fault, gpu).expect("a fault");
    }

    /// Edits what its NVML reports.
    pub fn change(&self, change: impl FnOnce(&mut Machine)) {
        self.hardware.change(change).expect("the node's GPUs");
    }

    /// Sets each GPU's utilisation, in NVML's order.
    pub fn load(&self, percents: [u32; 4]) {
        self.change(|machine| {
            for (gpu, percent) in machine.gpus.iter_mut().zip(percents) {
                gpu.load(percent);
            }
        });
    }

    /// Runs a script that must succeed as root on this node, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.lab.sh(&format!(
            "cluster on {} bash -euc {}",
            self.name,
            quoted(script)
        ))
    }

    /// Runs the health check as Slurm does, so that a test knows that a pass has been made.
    pub fn health_check(&self) {
        let program = format!("{}/sbin/gpuvet-healthcheck", self.lab.prefix());
        self.sh(&format!("env -i SLURMD_NODENAME={} {program}", self.name));
    }

    /// The path from outside of what this node sees as `/NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        let first_process = self.lab.sh(&format!("cat /run/{}.pid", self.name));
        self.lab
            .inside(&format!("proc/{first_process}/root/{name}"))
    }

    /// How many live processes of gpuvet's have a command line that matches.
    pub fn processes(&self, pattern: &str) -> usize {
        let prefix = self.lab.prefix();
        let ids = self.sh(&format!("pgrep --full '^{prefix}/.*{pattern}' || true"));
        ids.lines().count()
    }

    /// Sends the watcher a signal, such as `KILL`, at a moment when it is not in a pass.
    pub fn signal_watcher(&self, signal: &str) {
        let watcher = self.watcher_pattern();
        self.sh(&format!(
            "flock /run/gpuvet/pass.lock pkill -{signal} -f {watcher}"
        ));
    }

    /// Stops the watcher until it is sent `CONT`, at a moment when it holds no lock but its own.
    ///
    /// It would keep any other from every hook: that of a pass, of a probe, or of the store. Its
    /// threads run on for a moment after the signal, so the locks are counted once all have stopped.
    pub fn stop_watcher(&self) {
        let pattern = self.watcher_pattern();
        self.sh(&format!(
            "until watcher=$(pgrep --oldest --full {pattern}); do sleep 0.05; done
             while kill -STOP $watcher; do
                 while ps -L -o state= -p $watcher | grep -v T >/dev/null; do sleep 0.01; done
                 [ $(cat /proc/$watcher/fdinfo/* | grep -c '^lock:.*WRITE') != 1 ] || exit 0
                 kill -CONT $watcher
                 sleep 0.05
             done
             exit 1"
        ));
    }

    fn watcher_pattern(&self) -> String {
        format!("^{}/libexec/gpuvet/gpuvet-watcher", self.lab.prefix())
    }

    /// Waits until a watcher has started here exactly this many times.
    #[track_caller]
    pub fn wait_for_watcher_starts(&self, count: usize) {
        let line = format!("watching {}", self.name);
        wait_until("a new watcher", || {
            self.syslog().matches(&line).count() == count
        });
    }

    /// Waits until its watcher takes admins' requests, from SlurmUser too.
    #[track_caller]
    pub fn wait_for_admin_socket(&self) {
        self.sh("until find /run/gpuvet.admin -user slurm | grep -q .; do sleep 0.05; done");
    }

    /// All that has been sent to its syslog, over all its boots.
    pub fn syslog(&self) -> String {
        self.lab.log(&format!("{}.syslog", self.name))
    }

    /// Waits until its syslog has this text, which may have been logged at any earlier time.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{} to log `{text}`", self.name), || {
            self.syslog().contains(text)
        });
    }

    /// The reason, if the node is drained.
    pub fn drained(&self) -> Option<String> {
        let reason = self.lab.sh(&format!(
            "sinfo --noheader --Node --nodes={} --states=drain --format=%E",
            self.name
        ));
        (!reason.is_empty()).then_some(reason)
    }

    /// Waits until it is drained with a reason that begins so, and returns the whole reason.
    #[track_caller]
    pub fn wait_for_drain(&self, start: &str) -> String {
        wait_for(&format!("{} to drain for `{start}`", self.name), || {
            self.drained().filter(|reason| reason.starts_with(start))
        })
    }

    /// Waits until it is not drained.
    #[track_caller]
    pub fn wait_for_release(&self) {
        wait_until(&format!("{} to be undrained", self.name), || {
            self.drained().is_none()
        });
    }

    /// Waits until gpuvet trusts slurmctld to have saved the drain. That takes health checks.
    ///
    /// Until then, gpuvet takes a restart of slurmctld for a crash that may have lost the drain.
    #[track_caller]
    pub fn wait_until_slurmctld_has_saved_the_drain(&self) {
        self.health_check();
        wait_until("slurmctld to have saved the drain", || {
            let state = self.sh("cat /run/gpuvet/memory*.json");
            state.contains(r#""unsaved_since":null"#)
        });
    }

    /// The node's comment in Slurm, where gpuvet reports its own failures.
    pub fn comment(&self) -> String {
        self.lab.sh(&format!(
            "scontrol show node {} | sed -n 's/^ *Comment=//p'",
            self.name
        ))
    }

    /// Waits for a comment that begins so. With `""`, waits until there is none.
    #[track_caller]
    pub fn wait_for_comment(&self, start: &str) {
        wait_until(
            &format!("{} to have the comment `{start}`", self.name),
            || {
                let comment = self.comment();
                if start.is_empty() {
                    comment.is_empty()
                } else {
                    comment.starts_with(start)
                }
            },
        );
    }

    /// What `gpuvet doctor` prints here, and then a line `status N`.
    pub fn doctor(&self) -> String {
        self.sh("gpuvet doctor && echo status 0 || echo status $?")
    }

    /// Runs `scontrol update` on it, as an admin would.
    #[track_caller]
    pub fn update(&self, settings: &str) {
        self.lab
            .sh(&format!("scontrol update node={} {settings}", self.name));
    }

    /// The decisions about jobs that `gpuvet why` shows here.
    #[track_caller]
    pub fn decisions(&self) -> Vec<Value> {
        let why: Value = serde_json::from_str(&self.sh("gpuvet why --json")).expect("JSON");
        why["jobs"].as_array().cloned().unwrap_or_default()
    }

    /// Waits for a decision that advises this for the job, and returns it.
    #[track_caller]
    pub fn wait_for_decision(&self, job: &str, advised: &str) -> Value {
        let id: u64 = job.parse().expect("a job's number");
        wait_for(
            &format!("{} to advise {advised} for job {job}", self.name),
            || {
                let mut decisions = self.decisions().into_iter();
                decisions.find(|decision| decision["job"] == id && decision["advised"] == advised)
            },
        )
    }

    /// Cuts its power.
    pub fn halt(&self) {
        self.lab.sh(&format!("cluster halt {}", self.name));
    }

    /// Starts it with a new boot id, an empty kernel log and reset GPUs.
    ///
    /// This does not wait for its slurmd to register.
    pub fn boot(&self) {
        self.lab.sh(&format!("cluster boot {}", self.name));
    }

    /// Waits for Slurm to run the lab's RebootProgram, and then reboots.
    #[track_caller]
    pub fn reboot_when_asked(&self, while_off: impl FnOnce(&mut Machine)) {
        let request = self.lab.path(&format!("work/reboot.{}", self.name));
        wait_until("Slurm to ask for a reboot", || request.exists());
        self.reboot(while_off);
    }

    /// Halts and boots it. In between, `while_off` may change its GPUs as a technician would.
    pub fn reboot(&self, while_off: impl FnOnce(&mut Machine)) {
        self.halt();
        self.change(while_off);
        self.boot();
    }
}
