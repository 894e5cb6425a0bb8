use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::config::Config;
use crate::install::SiteFiles;
use crate::readings::scheduler::SchedulerNode;
use crate::testing::{conf, expected_gpus, h100};
use crate::types::time::UnixTime;

type Change = for<'a> fn(&mut Facts<'a>);

fn at(second: u64) -> UnixTime {
    UnixTime::from_secs(second)
}

pub(super) fn healthy_node() -> NodeFacts<'static> {
    NodeFacts {
        name: "n1",
        config_mistake: None,
        pause: None,
        kernel_log: Ok(()),
        state: Ok(()),
        evidence_is_in_memory: Ok(false),
        findings: Vec::new(),
        site_checks: Ok(()),
        load_test: Some(Ok(())),
        without_persistence: Vec::new(),
        driver_took: Some(Duration::from_millis(50)),
    }
}

/// For the example installation, with `extra` at the end of slurm.conf and then `change`.
fn report(extra: &str, plugstack: Option<&str>, config: &str, change: Change) -> Report {
    let accounting = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=db\nAccountingStorageTRES=gres/gpu";
    let slurm_conf = format!(
        "{}\n{accounting}\nEpilogSlurmctld=/stats\n{extra}",
        include_str!("../../../../conf/slurm.conf")
    );
    let gpu = h100(0).id;
    let ran = Some(at(1990));
    let mut facts = Facts {
        local: healthy_node(),
        files: SiteFiles {
            prefix: "/usr/local",
            config: &Config::parse(config).unwrap(),
            slurm_conf: &conf(&[("slurm.conf", &slurm_conf)]),
            plugstack: &conf(&[(
                "plugstack.conf",
                plugstack.unwrap_or(include_str!("../../../../conf/plugstack.conf")),
            )]),
            read_script: &|path| {
                if path == "/stats" {
                    "/usr/local/bin/jobstats -f".into()
                } else {
                    String::new()
                }
            },
            exists: &|_| true,
        },
        running: BTreeMap::new(),
        helper: Ok(()),
        commands: Ok(()),
        node: Ok(SchedulerNode {
            slurmd_started: at(1000),
            ..SchedulerNode::default()
        }),
        nodes: 2000,
        node_names: None,
        slurmdbd: Some(Ok(())),
        purge_txn_after: Some("12 months".into()),
        hub: None,
        runs: Ok(HookRuns {
            now: at(2000),
            health_check: ran,
            prolog: ran,
            epilog: ran,
            slurmd_has_plugin: Some(true),
            jobs: vec![RecentJob {
                id: "7".into(),
                started: at(1900),
                finished: true,
            }],
        }),
        delivery: Delivery::Delivered,
        jail: None,
        programs: Ok(()),
        watcher_is_stuck: false,
        expected_gpus: Ok(expected_gpus("", "Name=gpu File=/dev/nvidia0")),
        gpus: &[&gpu],
    };
    change(&mut facts);
    facts.diagnose()
}

fn fixes(extra: &str, plugstack: Option<&str>, config: &str, change: Change) -> Vec<String> {
    let checks = report(extra, plugstack, config, change).checks;
    checks
        .into_iter()
        .filter_map(|diagnosis| Some(diagnosis.problem?.fix))
        .collect()
}

fn runs<'a>(facts: &'a mut Facts) -> &'a mut HookRuns {
    facts.runs.as_mut().unwrap()
}

#[test]
fn an_override_for_no_node_of_the_cluster_is_named() {
    let problem = |nodes: &str| {
        let config = format!("[[override]]\nxid = [119]\nseverity = 'warn'\nnodes = '{nodes}'");
        let checks = report("", None, &config, |facts| {
            facts.node_names = Some(["n001".into(), "n002".into()].into());
        })
        .checks;
        checks.into_iter().find_map(|it| Some(it.problem?.what))
    };
    assert!(problem("n[1-40]").unwrap().contains("n[1-40]"));
    // The others may be yet to come.
    assert_eq!(problem("n[002-040]"), None);
}

#[test]
fn each_mistake_in_slurm_conf_gets_its_line() {
    let pasted_after = |own| format!("{own}\n{}", include_str!("../../../../conf/slurm.conf"));
    let scripts = "Prolog=/usr/local/sbin/gpuvet-prolog and Epilog=/usr/local/sbin/gpuvet-epilog, which `gpuvet setup` adds";
    for (extra, fix) in [
        ("", None),
        ("PrologFlags=contain", None),
        ("PrologFlags=Serial", Some("PrologFlags=Serial,Alloc")),
        ("PrologFlags=Alloc,Contain,RunInJob", Some(scripts)),
        (
            "PrologFlags=RunInJob\nProlog=/x/gpuvet-prolog\nProlog=/site\nEpilog=/x/gpuvet-epilog",
            None,
        ),
        ("PrologFlags=Alloc,Contain\nPrologFlags=Alloc", None),
        (
            &pasted_after("PrologFlags=Alloc,Contain"),
            Some("PrologFlags=Alloc,Contain"),
        ),
        (
            "SchedulerParameters=defer",
            Some("SchedulerParameters=defer,nohold_on_prolog_fail"),
        ),
        (
            &pasted_after("SchedulerParameters=defer"),
            Some("SchedulerParameters=nohold_on_prolog_fail,defer"),
        ),
        (
            "HealthCheckProgram=/nhc",
            Some(
                "HealthCheckProgram=/usr/local/sbin/gpuvet-healthcheck; `gpuvet setup` keeps yours running too",
            ),
        ),
        ("HealthCheckInterval=0", Some("HealthCheckInterval=60")),
        (
            "HealthCheckNodeState=ANY",
            Some("HealthCheckNodeState=ANY,CYCLE"),
        ),
        (
            "HealthCheckNodeState=CYCLE,NONDRAINED_IDLE",
            Some("HealthCheckNodeState=ANY,CYCLE"),
        ),
        (
            "HealthCheckNodeState=START_ONLY",
            Some("HealthCheckNodeState=ANY,CYCLE"),
        ),
        ("HealthCheckTimeout=5", Some("HealthCheckTimeout=15")),
        ("PrologEpilogTimeout=5", Some("PrologEpilogTimeout=15")),
        (
            "AccountingStorageType=accounting_storage/none",
            Some("AccountingStorageType=accounting_storage/slurmdbd"),
        ),
        (
            "AccountingStorageTRES=license/a",
            Some("AccountingStorageTRES=license/a,gres/gpu"),
        ),
    ] {
        assert_eq!(
            fixes(extra, None, "", |_| ()),
            Vec::from_iter(fix.map(|line| format!("slurm.conf: {line}")))
        );
    }
}

#[test]
fn a_health_check_of_the_sites_that_has_stopped_is_noticed() {
    let kept = "[[site_check]]\nname = 'nhc'\ncommand = ['/nhc']";
    for (extra, fix) in [
        (
            "HealthCheckProgram=/nhc\nHealthCheckProgram=/x/gpuvet-healthcheck",
            "run `gpuvet setup`",
        ),
        (
            "# gpuvet runs the site check nhc, from gpuvet.toml.",
            "copy gpuvet.toml",
        ),
    ] {
        assert!(
            matches!(&fixes(extra, None, "", |_| ())[..], [only] if only.starts_with(fix)),
            "{fix}"
        );
        assert!(fixes(extra, None, kept, |_| ()).is_empty());
    }
}

#[test]
fn reboots_need_time() {
    let fixes = |line| {
        fixes(
            &format!("RebootProgram=/x\n{line}"),
            None,
            "policy.actions = ['reboot']",
            |_| (),
        )
    };
    for line in [
        "",
        "ResumeTimeout=120",
        "PartitionName=cloud ResumeTimeout=900",
    ] {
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
        assert!(
            fixes(
                "Prolog=/x/gpuvet-prolog\nEpilog=/x/gpuvet-epilog",
                Some(plugstack),
                "",
                |_| ()
            )
            .is_empty()
        );
    }
}

#[test]
fn each_other_mistake_gets_its_fix() {
    let cases: [(&str, Change, &str); _] = [
        (
            "policy.actions = ['reboot']",
            |_| (),
            "slurm.conf: RebootProgram=",
        ),
        (
            "",
            |facts| facts.helper = Err("built for Slurm 24.11".into()),
            "install the gpuvet package for this Slurm",
        ),
        (
            "",
            |facts| facts.helper = Err("libslurmfull.so: cannot open".into()),
            "install libslurmfull.so",
        ),
        (
            "",
            |facts| facts.files.exists = &|_| false,
            "make it /usr/local/sbin/gpuvet-healthcheck",
        ),
        (
            "",
            |facts| {
                facts
                    .running
                    .insert("SchedulerParameters".into(), "(null)".into());
            },
            "restart slurmctld",
        ),
        (
            "",
            |facts| facts.node = Err("slurmctld knows no node head".into()),
            "run this on a compute node",
        ),
        (
            "",
            |facts| facts.commands = Err("not found".into()),
            "gpuvet.toml: [tools] slurm_commands",
        ),
        (
            "",
            |facts| facts.slurmdbd = Some(Err("refused".into())),
            "start slurmdbd, and let this node reach db:6819",
        ),
        (
            "",
            |facts| facts.purge_txn_after = Some("NONE".into()),
            "slurmdbd.conf: PurgeTXNAfter=",
        ),
        (
            "",
            |facts| facts.local.kernel_log = Err("denied".into()),
            "run as root; in a container, pass in /dev/kmsg",
        ),
        (
            "",
            |facts| facts.expected_gpus = Ok(None),
            "gres.conf: Name=gpu File=/dev/nvidia[0]",
        ),
        ("", |facts| facts.gpus = &[], "gres.conf: "),
        (
            "",
            |facts| facts.jail = Some(Err("absent".into())),
            "install gpuvet in the jail",
        ),
        (
            "",
            |facts| {
                facts.delivery = Delivery::Failed {
                    nodes: "n2".into(),
                    why: "no".into(),
                }
            },
            "install gpuvet there",
        ),
        (
            "",
            |facts| runs(facts).health_check = None,
            "restart slurmctld",
        ),
        (
            "",
            |facts| runs(facts).health_check = Some(at(1000)),
            "restart slurmctld",
        ),
        (
            "",
            |facts| runs(facts).slurmd_has_plugin = Some(false),
            "restart slurmctld",
        ),
        ("", |facts| runs(facts).prolog = None, "run `gpuvet setup`"),
        (
            "",
            |facts| runs(facts).epilog = Some(at(1500)),
            "run `gpuvet setup`",
        ),
        (
            "goodput.field = 'AdminComment'",
            |_| (),
            "gpuvet.toml: [goodput] field = \"SystemComment\"",
        ),
    ];
    for (config, change, fix) in cases {
        assert!(
            matches!(&fixes("", None, config, change)[..], [only] if only.starts_with(fix)),
            "{fix}"
        );
    }
}

#[test]
fn hooks_that_have_had_no_job_to_run_for_are_neither_passed_nor_failed() {
    assert_eq!(report("", None, "", |_| ()).untried, []);
    let report = report("", None, "", |facts| {
        let jobs = vec![
            RecentJob {
                id: "before slurmd".into(),
                started: at(900),
                finished: true,
            },
            RecentJob {
                id: "in its prolog".into(),
                started: at(1995),
                finished: false,
            },
        ];
        *runs(facts) = HookRuns {
            prolog: None,
            epilog: None,
            jobs,
            ..std::mem::take(runs(facts))
        };
    });
    assert!(
        matches!(&report.untried[..], [Untried { check: "job hooks ran", why }] if why.contains("srun -w n1"))
    );
    assert!(
        report
            .checks
            .iter()
            .all(|diagnosis| diagnosis.problem.is_none() && diagnosis.check != "job hooks ran")
    );
}

#[test]
fn a_return_gate_that_cannot_run_is_told_of_unless_it_is_off() {
    let no_cuda: Change = |facts| facts.local.load_test = Some(Err("CUDA_ERROR_UNKNOWN".into()));
    for (config, expected) in [("", 1), ("diag.gate = false", 0)] {
        assert_eq!(fixes("", None, config, no_cuda).len(), expected, "{config}");
    }
}

#[test]
fn persistence_mode_is_named_where_it_is_off_or_the_driver_is_too_slow_for_a_prolog() {
    let problem = |change: Change| {
        let mut checks = report("", None, "", change).checks.into_iter();
        let diagnosis = checks.find(|diagnosis| diagnosis.check == "persistence mode")?;
        Some(diagnosis.problem.map(|problem| problem.what))
    };
    assert_eq!(problem(|_| ()), Some(None));
    assert_eq!(problem(|facts| facts.local.driver_took = None), None);

    let off = problem(|facts| facts.local.without_persistence = vec![0, 3]);
    assert!(
        off.flatten()
            .unwrap()
            .starts_with("it is off on GPU0, GPU3, so")
    );
    let slow = problem(|facts| facts.local.driver_took = Some(Duration::from_secs(12)));
    assert!(
        slow.flatten()
            .unwrap()
            .starts_with("the driver took 12 s to answer")
    );
}

#[test]
fn evidence_that_would_be_lost_gets_a_warning() {
    let warns = |config, change: Change| {
        let fixes = fixes("", None, config, change);
        fixes.iter().any(|fix| fix.contains("[evidence]"))
    };
    let diskless: Change = |facts| facts.local.evidence_is_in_memory = Ok(true);
    let refused: Change = |facts| facts.local.evidence_is_in_memory = Err("no".into());
    assert!(warns("policy.actions = ['reboot']", diskless));
    assert!(!warns("", diskless));
    assert!(warns("", refused));
    assert!(!warns("evidence.quota_mib = 0", refused));
}
