//! Mistakes in an installation, and the line that mends each.

use serde::Serialize;

use crate::config::{CommentField, Config, Mode, Permit};
use crate::finding::{Check, Finding};
use crate::gres::lines::value;
use crate::gres::{Allocation, Promise};
use crate::id::GpuIdentity;

/// A GPU server may well take this long to boot.
const SLOW_BOOT_SECONDS: u32 = 600;

/// What was found out about the installation. An `Err` is why something could not be had.
pub struct Installation<'a> {
    pub prefix: &'a str,
    pub config: &'a Config,
    pub slurm_conf: &'a [String],
    pub plugstack: &'a [String],
    /// The text of the site's scripts that slurm.conf names under these keys.
    pub scripts: &'a [(&'a str, String)],
    /// `YY.MM` of each.
    pub built_for: Result<String, String>,
    pub slurm_release: Option<String>,
    pub slurmctld: Result<(), String>,
    /// `None` on a node that leaves its comments to a hub.
    pub slurmdbd: Option<Result<(), String>>,
    /// `None` if there is no hub, or this user may not write to it.
    pub hub: Option<Result<(), String>>,
    pub kernel_log: Result<(), String>,
    /// With the fix.
    pub state: Result<(), (String, String)>,
    pub programs: Result<(), String>,
    pub watcher_is_stuck: bool,
    pub findings: &'a [Finding],
    pub site_checks: Result<(), String>,
    pub promise: Result<Option<&'a Promise>, String>,
    pub gpus: &'a [&'a GpuIdentity],
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Diagnosis {
    pub check: &'static str,
    /// `None` if all is well.
    pub problem: Option<Problem>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    /// False for what only limits gpuvet.
    pub grave: bool,
    pub what: String,
    pub fix: String,
}

fn grave(what: impl Into<String>, fix: impl Into<String>) -> Option<Problem> {
    Some(Problem { grave: true, what: what.into(), fix: fix.into() })
}

fn mild(what: impl Into<String>, fix: impl Into<String>) -> Option<Problem> {
    grave(what, fix).map(Problem::mildly)
}

impl Problem {
    fn mildly(self) -> Self {
        Self { grave: false, ..self }
    }
}

impl Installation<'_> {
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        let unless = |outcome: &Result<(), String>, fix: &str| outcome.as_ref().err().and_then(|why| grave(why, fix));
        let paths = &self.config.paths;
        let observing = (self.config.mode == Mode::Observe)
            .then(|| mild("observe mode drains nothing", "gpuvet.toml: mode = \"enforce\""));
        let checks = [
            ("programs", unless(&self.programs, "install gpuvet again")),
            ("release", self.release()),
            ("job hooks", self.job_hooks()),
            ("health check", self.health_check()),
            ("prolog flags", self.prolog_flags()),
            ("prolog timeout", self.prolog_timeout()),
            (
                "requeue",
                self.needs(
                    "SchedulerParameters",
                    "nohold_on_prolog_fail",
                    "a refused batch job is held, and does not run elsewhere",
                ),
            ),
            (
                "slurmctld",
                unless(
                    &self.slurmctld,
                    "start slurmctld, and set SLURMD_NODENAME if this node has another name in Slurm",
                ),
            ),
            ("slurmdbd", self.slurmdbd()),
            (
                "gpu accounting",
                self.needs(
                    "AccountingStorageTRES",
                    "gres/gpu",
                    "sacct does not say which jobs had GPUs, so reports lack them",
                )
                .map(Problem::mildly),
            ),
            (
                "hub",
                self.hub.as_ref().and_then(|hub| {
                    unless(hub, "make hub.node a host's name in Slurm, and there start slurmd and `gpuvet hub`")
                }),
            ),
            ("comment field", self.comment_field()),
            ("gres.conf", self.gres()),
            (
                "kernel log",
                unless(
                    &self.kernel_log,
                    &format!("run as root; in a container, pass in {}", paths.kernel_log.display()),
                ),
            ),
            ("driver", self.driver()),
            ("state", self.state.as_ref().err().and_then(|(why, fix)| grave(why, fix))),
            ("watcher", grave("it does not answer", "pkill -KILL gpuvet-watcher").filter(|_| self.watcher_is_stuck)),
            ("site checks", unless(&self.site_checks, "gpuvet.toml: correct its command, or make that executable")),
            ("actions", self.actions()),
            ("mode", observing.flatten()),
        ];
        let diagnoses = checks.into_iter().map(|(check, problem)| Diagnosis { check, problem });
        diagnoses.filter(|diagnosis| !self.is_untried(diagnosis)).collect()
    }

    /// What was not tried must not read as `ok`.
    fn is_untried(&self, Diagnosis { check, problem }: &Diagnosis) -> bool {
        match *check {
            // The missing program may be the one that asks.
            "slurmctld" => problem.is_some() && self.programs.is_err(),
            "slurmdbd" => problem.is_none() && self.slurmdbd.is_none(),
            "hub" => self.hub.is_none(),
            _ => false,
        }
    }

    /// The whole cluster's. Slurm takes the last of several.
    fn setting(&self, key: &str) -> &str {
        let lines = self.slurm_conf.iter().filter(|line| value(line, "PartitionName").is_none());
        lines.rev().find_map(|line| value(line, key)).unwrap_or_default()
    }

    fn has(&self, key: &str, flag: &str) -> bool {
        self.setting(key).split(',').any(|set| set.eq_ignore_ascii_case(flag))
    }

    fn needs(&self, key: &str, flag: &str, or_else: &str) -> Option<Problem> {
        let line = [self.setting(key), flag].join(",");
        grave(or_else, format!("slurm.conf: {key}={}", line.trim_start_matches(','))).filter(|_| !self.has(key, flag))
    }

    /// Directly, or from a script of the site's.
    fn runs(&self, key: &str, program: &str) -> bool {
        let named = self.slurm_conf.iter().filter_map(|line| value(line, key));
        named
            .chain(self.scripts.iter().filter(|(of, _)| *of == key).map(|(_, text)| text.as_str()))
            .any(|text| text.contains(program))
    }

    fn release(&self) -> Option<Problem> {
        match (&self.built_for, &self.slurm_release) {
            (Err(why), _) => grave(why, "make install"),
            (Ok(_), None) => mild("cannot tell which release Slurm is", "put slurmd on the PATH"),
            (Ok(ours), Some(theirs)) => grave(
                format!("gpuvet was built for Slurm {ours}, and this is {theirs}: slurmd will not load the plugin"),
                format!("make install SLURM_PREFIX=<where Slurm {theirs} is installed>"),
            )
            .filter(|_| ours != theirs),
        }
    }

    fn driver(&self) -> Option<Problem> {
        let trouble = self.findings.iter().find(|finding| finding.check == Check::Driver)?;
        mild(format!("no GPU can be checked: {trouble}"), "gpuvet.toml: correct paths.nvml, or see `gpuvet check`")
    }

    /// What `policy.actions` needs of Slurm.
    fn actions(&self) -> Option<Problem> {
        let wants = |permit| self.config.policy.actions.contains(&permit);
        if wants(Permit::Reboot) && self.setting("RebootProgram").is_empty() {
            grave(
                "policy.actions has reboot, but Slurm cannot reboot a node",
                "slurm.conf: RebootProgram=/usr/sbin/reboot",
            )
        } else if wants(Permit::Reboot) && self.setting("ResumeTimeout").parse().unwrap_or(60) < SLOW_BOOT_SECONDS {
            mild("Slurm sets a node DOWN if its reboot outlasts ResumeTimeout", "slurm.conf: ResumeTimeout=1800")
        } else if (wants(Permit::Requeue) || wants(Permit::CheckpointRequeue)) && self.setting("JobRequeue") == "0" {
            mild("only jobs that are submitted with --requeue can be moved", "slurm.conf: JobRequeue=1")
        } else {
            None
        }
    }

    fn job_hooks(&self) -> Option<Problem> {
        let fix = format!("plugstack.conf: required {}/lib/slurm/gpuvet.so", self.prefix);
        let plugin = self
            .plugstack
            .iter()
            .find(|line| line.split_whitespace().nth(1).is_some_and(|path| path.ends_with("gpuvet.so")));
        match plugin.map(|line| line.trim_start().starts_with("required")) {
            Some(true) => None,
            _ if self.runs("Prolog", "gpuvet-prolog") && self.runs("Epilog", "gpuvet-epilog") => None,
            Some(false) => grave("the plugin is optional, so Slurm ignores it when it refuses a job", fix),
            None => grave("no plugin, and no Prolog= and Epilog=: jobs are neither checked nor measured", fix),
        }
    }

    fn health_check(&self) -> Option<Problem> {
        if !self.runs("HealthCheckProgram", "gpuvet-healthcheck") {
            grave(
                "Slurm does not run the health check",
                format!("slurm.conf: HealthCheckProgram={}/sbin/gpuvet-healthcheck", self.prefix),
            )
        } else if self.setting("HealthCheckInterval").parse::<u32>().unwrap_or(0) == 0 {
            grave("the health check has no interval, so it never runs", "slurm.conf: HealthCheckInterval=60")
        } else if self.has("HealthCheckNodeState", "NONDRAINED_IDLE") {
            grave(
                "the health check skips drained nodes, which then cannot recover after a reboot",
                "slurm.conf: HealthCheckNodeState=ANY",
            )
        } else if ["START_ONLY", "REBOOT_ONLY"].iter().any(|only| self.has("HealthCheckNodeState", only)) {
            grave("the health check does not run at intervals", "slurm.conf: HealthCheckNodeState=ANY")
        } else if self.setting("HealthCheckTimeout").parse().is_ok_and(|seconds: u64| seconds < self.hook_seconds()) {
            grave(
                "Slurm would kill a health check that waits for a slow driver",
                format!("slurm.conf: HealthCheckTimeout={}", self.hook_seconds()),
            )
        } else {
            None
        }
    }

    fn prolog_flags(&self) -> Option<Problem> {
        if self.has("PrologFlags", "RunInJob") {
            let others: Vec<_> =
                self.setting("PrologFlags").split(',').filter(|flag| !flag.eq_ignore_ascii_case("RunInJob")).collect();
            return mild(
                "inside a job's cgroup the prolog cannot probe the GPUs",
                format!("slurm.conf: PrologFlags={}", [&others[..], &["Contain"]].concat().join(",")),
            );
        }
        let implied = ["Contain", "X11"].iter().any(|flag| self.has("PrologFlags", flag));
        self.needs("PrologFlags", "Alloc", "a node may join a job without running the prolog").filter(|_| !implied)
    }

    fn hook_seconds(&self) -> u64 {
        self.config.probe.timeout.as_secs() + 5
    }

    fn prolog_timeout(&self) -> Option<Problem> {
        let needed = self.hook_seconds();
        let key = ["PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout"]
            .into_iter()
            .find(|key| self.setting(key).parse().is_ok_and(|seconds: u64| seconds < needed))?;
        grave(
            "Slurm would kill a hook that waits for a slow driver, and drain the node for it",
            format!("slurm.conf: {key}={needed}"),
        )
    }

    fn slurmdbd(&self) -> Option<Problem> {
        if !self.setting("AccountingStorageType").ends_with("slurmdbd") {
            return grave(
                "without slurmdbd, goodput has nowhere to go",
                "slurm.conf: AccountingStorageType=accounting_storage/slurmdbd",
            );
        }
        let port = Some(self.setting("AccountingStoragePort")).filter(|port| !port.is_empty()).unwrap_or("6819");
        grave(
            self.slurmdbd.as_ref()?.as_ref().err()?,
            format!("start slurmdbd, and let this node reach {}:{port}", self.setting("AccountingStorageHost")),
        )
    }

    fn comment_field(&self) -> Option<Problem> {
        match self.config.goodput.field {
            CommentField::AdminComment if self.runs("EpilogSlurmctld", "jobstats") => grave(
                "jobstats owns AdminComment, so no goodput is written",
                "gpuvet.toml: [goodput] field = \"SystemComment\"",
            ),
            CommentField::SystemComment => None,
            field => mild(
                format!("slurmctld may overwrite {field:?} when it restarts"),
                "gpuvet.toml: [goodput] field = \"SystemComment\"",
            ),
        }
    }

    fn gres(&self) -> Option<Problem> {
        let minors: Vec<String> = self.gpus.iter().filter_map(|gpu| gpu.minor).map(|minor| minor.to_string()).collect();
        let fix = format!(
            "gres.conf: Name=gpu File=/dev/nvidia[{}]",
            if minors.is_empty() { "0-N".into() } else { minors.join(",") }
        );
        match &self.promise {
            Err(why) => grave(why, fix),
            Ok(None) => grave("it does not say which GPUs this node has, so jobs get no goodput", fix)
                .filter(|_| !self.gpus.is_empty()),
            Ok(Some(promise)) => {
                let positions = promise.files.len() + promise.detected;
                let unmapped = (0..positions).find(|position| {
                    let allocation = Allocation { positions: &position.to_string(), ..Allocation::default() };
                    allocation.resolve(Some(promise), self.gpus).0.contains(&None)
                })?;
                grave(
                    format!(
                        "position {unmapped} of Slurm's {positions} is none of the {} GPUs that answer",
                        self.gpus.len()
                    ),
                    fix,
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gres::lines::logical_lines;
    use crate::testing::{h100, promise};

    /// The fixes for the example installation, with `extra` at the end of slurm.conf and then `change`.
    fn fixes(
        extra: &str,
        plugstack: Option<&str>,
        config: &str,
        change: impl for<'a> Fn(&mut Installation<'a>),
    ) -> Vec<String> {
        let accounting = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=db\nAccountingStorageTRES=gres/gpu";
        let (gpu, promised) = (h100(0).id, promise("", "Name=gpu File=/dev/nvidia0"));
        let mut installation = Installation {
            prefix: "/usr/local",
            config: &Config::parse(config).unwrap(),
            slurm_conf: &logical_lines(&format!("{}\n{accounting}\n{extra}", include_str!("../../conf/slurm.conf"))),
            plugstack: &logical_lines(plugstack.unwrap_or(include_str!("../../conf/plugstack.conf"))),
            scripts: &[("HealthCheckProgram", String::new()), ("EpilogSlurmctld", "/usr/local/bin/jobstats -f".into())],
            built_for: Ok("24.11".into()),
            slurm_release: Some("24.11".into()),
            slurmctld: Ok(()),
            slurmdbd: Some(Ok(())),
            hub: None,
            kernel_log: Ok(()),
            state: Ok(()),
            programs: Ok(()),
            watcher_is_stuck: false,
            findings: &[],
            site_checks: Ok(()),
            promise: Ok(promised.as_ref()),
            gpus: &[&gpu],
        };
        change(&mut installation);
        installation.diagnose().into_iter().filter_map(|diagnosis| Some(diagnosis.problem?.fix)).collect()
    }

    #[test]
    fn each_mistake_in_slurm_conf_gets_its_line() {
        for (extra, fix) in [
            ("", None),
            ("PrologFlags=contain", None),
            ("PrologFlags=Serial", Some("PrologFlags=Serial,Alloc")),
            ("PrologFlags=RunInJob", Some("PrologFlags=Contain")),
            ("SchedulerParameters=defer", Some("SchedulerParameters=defer,nohold_on_prolog_fail")),
            ("HealthCheckInterval=0", Some("HealthCheckInterval=60")),
            ("HealthCheckNodeState=CYCLE,NONDRAINED_IDLE", Some("HealthCheckNodeState=ANY")),
            ("HealthCheckNodeState=START_ONLY", Some("HealthCheckNodeState=ANY")),
            ("HealthCheckTimeout=5", Some("HealthCheckTimeout=15")),
            ("PrologEpilogTimeout=5", Some("PrologEpilogTimeout=15")),
            (
                "AccountingStorageType=accounting_storage/none",
                Some("AccountingStorageType=accounting_storage/slurmdbd"),
            ),
        ] {
            assert_eq!(fixes(extra, None, "", |_| ()), Vec::from_iter(fix.map(|line| format!("slurm.conf: {line}"))));
        }
    }

    #[test]
    fn reboots_need_time() {
        let fixes = |line| fixes(&format!("RebootProgram=/x\n{line}"), None, "policy.actions = ['reboot']", |_| ());
        for line in ["", "ResumeTimeout=120", "PartitionName=cloud ResumeTimeout=900"] {
            assert_eq!(fixes(line), ["slurm.conf: ResumeTimeout=1800"]);
        }
        assert!(fixes("ResumeTimeout=900").is_empty());
    }

    #[test]
    fn the_plugin_must_be_required_unless_the_scripts_run() {
        for plugstack in ["", "optional /usr/local/lib/slurm/gpuvet.so"] {
            assert_eq!(
                fixes("", Some(plugstack), "", |_| ()),
                ["plugstack.conf: required /usr/local/lib/slurm/gpuvet.so"]
            );
            assert!(fixes("Prolog=/x/gpuvet-prolog\nEpilog=/x/gpuvet-epilog", Some(plugstack), "", |_| ()).is_empty());
        }
    }

    #[test]
    fn each_other_mistake_gets_its_fix() {
        type Change = for<'a> fn(&mut Installation<'a>);
        let cases: [(&str, Change, &str); 7] = [
            ("policy.actions = ['reboot']", |_| (), "slurm.conf: RebootProgram="),
            ("", |site| site.slurm_release = Some("25.05".into()), "make install SLURM_PREFIX=<where Slurm 25.05"),
            ("", |site| site.slurmdbd = Some(Err("refused".into())), "start slurmdbd, and let this node reach db:6819"),
            ("", |site| site.kernel_log = Err("denied".into()), "run as root; in a container, pass in /dev/kmsg"),
            ("", |site| site.promise = Ok(None), "gres.conf: Name=gpu File=/dev/nvidia[0]"),
            ("", |site| site.gpus = &[], "gres.conf: "),
            ("goodput.field = 'AdminComment'", |_| (), "gpuvet.toml: [goodput] field = \"SystemComment\""),
        ];
        for (config, change, fix) in cases {
            assert!(matches!(&fixes("", None, config, change)[..], [only] if only.starts_with(fix)), "{fix}");
        }
    }
}
