use std::time::Duration;

use gpuvet_model::checks::Check;
use gpuvet_model::health::repair::RepairStatus;
use gpuvet_model::load_test::NodeSummary;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::severity::{Remedy, Severity};
use serde_json::json;

use super::*;
use crate::analysis::Group;
use crate::analysis::command::Tools;
use crate::testing::{Cluster, fault};

const HOUR: Duration = Duration::from_hours(1);

/// A hub's records and the scheduler's nodes, on a Monday at noon.
struct Site {
    cluster: Cluster,
    peers: Vec<Peer>,
    jobs: Vec<JobOnNodes>,
    maintenance: Vec<Maintenance>,
    has_hub: bool,
}

impl Site {
    /// `config` is the nodes' alone.
    fn new(nodes: usize, config: &str) -> Self {
        let mut cluster = Cluster::new(nodes);
        let config = Config::parse(config).unwrap();
        for status in &mut cluster.statuses {
            status.observing = config.mode == Mode::Observe;
            status.repair = Some(RepairStatus::of(&Default::default(), &config));
        }
        cluster.report();
        let peer = |number| Peer {
            name: format!("n{number}"),
            has_gpus: true,
            state: SchedulerNode {
                responding: true,
                ..SchedulerNode::default()
            },
        };
        Self {
            cluster,
            peers: (0..nodes).map(peer).collect(),
            jobs: Vec::new(),
            maintenance: Vec::new(),
            has_hub: true,
        }
    }

    fn fail(&mut self, node: usize, check: Check, remedy: Remedy) -> Finding {
        let mut finding = fault(check, &self.cluster.uuid(node, 0));
        finding.remedy = remedy;
        finding.gpu.as_mut().unwrap().pci = self.cluster.statuses[node].gpus[0].pci;
        self.cluster.statuses[node].findings = vec![finding.clone()];
        self.cluster.report();
        finding
    }

    fn take_out(&mut self, node: usize, reason: &str) {
        let now = self.cluster.now;
        let state = &mut self.peers[node].state;
        (state.drained, state.reason, state.reason_time) = (true, reason.into(), now);
        let summary = NodeSummary {
            out: true,
            reason: reason.into(),
            ..NodeSummary::default()
        };
        let record = self.cluster.record(&format!("n{node}"));
        record.update_from_slurm(&summary, now);
    }

    fn drain_just_now(&mut self, node: usize, remedy: Remedy) {
        let finding = self.fail(node, Check::NvLinkDown, remedy);
        self.take_out(node, &reason::format(&finding));
    }

    /// Two reports later, the evidence has been kept.
    fn drain(&mut self, node: usize, remedy: Remedy) {
        self.drain_just_now(node, remedy);
        self.cluster.report();
        self.cluster.report();
    }

    fn mend(&mut self, node: usize) {
        self.cluster.statuses[node].findings.clear();
        self.cluster.report();
    }

    fn run_job(&mut self, id: u32, nodes: &str, hours: u32) {
        for peer in &mut self.peers {
            peer.state.busy |= hostlist::contains(nodes, &peer.name);
        }
        self.jobs.push(JobOnNodes {
            id: JobId(id),
            nodes: nodes.into(),
            ends_by: (hours > 0).then(|| UnixTime(0).plus(HOUR * hours)),
        });
    }

    fn pause(&mut self, node: usize) {
        let pause = json!({"note": "driver", "author": "ana", "since": 0, "until": null});
        let extra = json!({"gpuvet": {"order": {"id": 1, "pause": pause}}});
        self.peers[node].state.extra = extra.to_string();
    }

    fn overview(&self) -> Overview {
        let mut review = self.cluster.review();
        let record = |name: &str| (name.into(), (*self.cluster.nodes[name]).clone());
        let troubled = troubled_nodes(&review, &self.peers);
        let hub = FromHub {
            records: troubled.into_iter().map(record).collect(),
            marked_gpus: self.cluster.gpus.values().cloned().collect(),
            to_replay: None,
        };
        if !self.has_hub {
            (review.attention, review.configured) = (Vec::new(), None);
        }
        let sources = Sources {
            review,
            hub: self.has_hub.then_some(hub),
            nodes: Ok(&self.peers),
            jobs: self.jobs.clone(),
            maintenance: self.maintenance.clone(),
            config: &self.cluster.config,
            scheduler: SchedulerKind::Slurm,
            now: self.cluster.now,
            local_time: jiff::civil::date(2025, 2, 17).at(12, 0, 0, 0),
        };
        sources.overview()
    }

    /// The kinds of what the only entry waits for, and its command.
    #[track_caller]
    fn step(&self) -> String {
        let entries = self.overview().attention;
        assert_eq!(entries.len(), 1, "{entries:#?}");
        let kinds = entries[0].waits_for.iter().map(|wait| wait.kind.name());
        let next = entries[0].next.as_deref().unwrap_or_default();
        format!("{}: {next}", Vec::from_iter(kinds).join(" "))
    }
}

const RESET: &str = "person: ssh n0 gpuvet detach -- nvidia-smi --gpu-reset -i GPU-00000000-0000";
const AWAITS_EVIDENCE: &str = "evidence person: gpuvet rma --list";

#[test]
fn no_reset_or_reboot_is_given_while_the_evidence_may_be_being_kept() {
    let reboot = "person: scontrol reboot n0";
    for (remedy, afterwards) in [(Remedy::Reset, RESET), (Remedy::Reboot, reboot)] {
        let mut site = Site::new(1, "evidence.timeout = '1h'");
        site.drain_just_now(0, remedy);
        assert_eq!(site.step(), AWAITS_EVIDENCE);
        for (is_keeping, expected) in [(true, AWAITS_EVIDENCE), (false, afterwards)] {
            let repair = site.cluster.statuses[0].repair.as_mut().unwrap();
            repair.is_keeping_evidence = is_keeping;
            site.cluster.report();
            assert_eq!(site.step(), expected);
        }
    }

    let mut site = Site::new(1, "evidence.quota_mib = 0");
    site.drain_just_now(0, Remedy::Reboot);
    assert_eq!(site.step(), reboot);
    // This host's own config keeps evidence.
    site.has_hub = false;
    assert_eq!(site.step(), AWAITS_EVIDENCE);
    site.cluster.now = site.cluster.now.plus(Duration::from_mins(6));
    assert_eq!(site.step(), reboot);
}

#[test]
fn a_node_whose_fault_is_silenced_waits_for_no_load_test() {
    let mut site = Site::new(1, "");
    site.drain(0, Remedy::Reset);
    site.pause(0);
    site.cluster.statuses[0].findings[0].severity = Severity::Warn;
    site.cluster.report();
    let entries = site.overview().attention;
    let kinds = entries[0].waits_for.iter().map(|wait| wait.kind.name());
    assert_eq!(Vec::from_iter(kinds), ["pause", "check"]);
}

#[test]
fn a_repair_waits_for_a_person_unless_the_nodes_own_config_allows_it() {
    let reset = "policy.actions = ['reset']";
    let reboot = "policy.actions = ['reboot']";
    let at_night = format!("{reboot}\nrepair.windows = ['02:00-04:00']");
    let at_noon = format!("{reboot}\nrepair.windows = ['Mon 11:00-13:00']");
    let observing = format!("mode = 'observe'\n{reboot}");
    for (config, remedy, expected) in [
        ("", Remedy::Reset, RESET),
        ("", Remedy::Reboot, "person: scontrol reboot n0"),
        ("", Remedy::None, "check: gpuvet why n0"),
        (reset, Remedy::Reset, "repair: gpuvet why n0"),
        (reset, Remedy::Reboot, "person: scontrol reboot n0"),
        (reboot, Remedy::Reset, "repair: gpuvet why n0"),
        (reboot, Remedy::Service, "person: gpuvet why n0"),
        (&at_night, Remedy::Reboot, "window repair: gpuvet why n0"),
        (&at_noon, Remedy::Reboot, "repair: gpuvet why n0"),
        (&observing, Remedy::Reboot, "person: scontrol reboot n0"),
    ] {
        let mut site = Site::new(1, config);
        site.drain(0, remedy);
        assert_eq!(site.step(), expected, "{config} {remedy}");
    }
}

#[test]
fn only_a_repair_that_can_wait_does_so_for_a_reservation() {
    let mut site = Site::new(1, "policy.actions = ['reboot']");
    site.drain(0, Remedy::Reboot);
    let start = site.cluster.now.plus(HOUR);
    site.maintenance.push(Maintenance {
        nodes: "n[0-3]".into(),
        start,
        end: start.plus(HOUR),
    });
    assert_eq!(site.overview().attention[0].waits_for[0].until, Some(start));

    site.cluster.statuses[0].findings[0].severity = Severity::Failed;
    site.cluster.report();
    assert_eq!(site.step(), "repair: gpuvet why n0");
    let repair = site.cluster.statuses[0].repair.as_mut().unwrap();
    repair.objection = Some("a reboot has not helped".into());
    site.cluster.report();
    assert_eq!(site.step(), "person: gpuvet why n0");
}

#[test]
fn no_gpu_is_to_be_reset_under_a_job() {
    let mut site = Site::new(1, "");
    site.drain(0, Remedy::Reset);
    site.run_job(7, "n0", 5);
    assert_eq!(site.step(), "job person: squeue --all --long --nodelist n0");
    let job = &site.overview().attention[0].waits_for[0];
    assert_eq!(job.text, "job 7, which ends by 1970-01-01 05:00 UTC");
}

#[test]
fn a_node_is_not_to_be_rebooted_twice() {
    let mut site = Site::new(1, "");
    site.drain(0, Remedy::Reboot);
    let since = site.overview().attention[0].item.since;
    site.peers[0].state.rebooting = true;
    assert_eq!(site.step(), "reboot: gpuvet why n0");

    site.peers[0].state.rebooting = false;
    site.peers[0].state.slurmd_started = site.cluster.now.plus(Duration::from_mins(1));
    assert_eq!(site.step(), "check: gpuvet why n0");

    site.mend(0);
    site.peers[0].state.reason_time = site.cluster.now;
    assert_eq!(site.step(), "test: gpuvet why n0");
    assert_eq!(site.overview().attention[0].item.since, since);
    site.pause(0);
    assert_eq!(site.step(), "pause test: gpuvet unpause --nodes n0");
    site.has_hub = false;
    assert_eq!(site.step(), "check: ssh n0 gpuvet why");
    site.cluster.now = site.cluster.now.plus(HOUR);
    assert_eq!(site.step(), "person: scontrol reboot n0");
}

#[test]
fn slurm_overrules_a_review_that_is_out_of_date() {
    let mut site = Site::new(1, "");
    site.drain(0, Remedy::Reboot);
    site.peers[0].state.responding = false;
    assert_eq!(site.step(), "person: scontrol show node n0");
    site.peers[0].state.reason = "mine".into();
    assert_eq!(site.overview().attention[0].item.concern, Concern::Out);

    site.peers[0].state.drained = false;
    let overview = site.overview();
    assert_eq!((overview.nodes_out, overview.attention), (0, Vec::new()));
}

#[test]
fn a_bad_gpu_is_to_be_returned_once() {
    let mut site = Site::new(1, "");
    let finding = site.fail(0, Check::RowRemap, Remedy::Service);
    site.take_out(0, &reason::format(&finding));
    assert_eq!(site.step(), AWAITS_EVIDENCE);
    site.cluster.report();
    assert_eq!(site.step(), "person: gpuvet rma GPU-00000000-0000");

    let (uuid, now) = (site.cluster.uuid(0, 0), site.cluster.now);
    let gpu = site.cluster.gpus.get_mut(&uuid).unwrap();
    gpu.close_case(now);
    assert_eq!(site.step(), "person: gpuvet why n0");
    let gpu = site.cluster.gpus.get_mut(&uuid).unwrap();
    gpu.record_rma(None, None, now);
    assert_eq!(site.step(), "person: gpuvet why n0");
}

#[test]
fn a_faulty_node_in_service_says_what_keeps_it_there() {
    let mut site = Site::new(1, "");
    let finding = site.fail(0, Check::NvLinkDown, Remedy::Reset);
    assert_eq!(site.step(), "check: gpuvet why n0");
    site.peers[0].state.comment = reason::withheld_comment(&finding, true);
    assert_eq!(site.step(), "budget: gpuvet why n0");
    site.has_hub = false;
    let text = &site.overview().attention[0].item.text;
    assert_eq!(text, "GPU0 broken; the drain budget is spent");
    site.has_hub = true;
    site.pause(0);
    assert_eq!(site.step(), "pause: gpuvet why n0");
}

#[test]
fn with_no_hub_the_reason_gives_the_gpu_and_a_comment_shows_a_broken_installation() {
    let mut site = Site::new(1, "");
    site.has_hub = false;
    site.peers[0].state.comment = "gpuvet: config wrong".into();
    assert_eq!(site.step(), ": ssh n0 gpuvet doctor");
    site.peers[0].state.comment = "rack 4".into();
    site.drain(0, Remedy::Reset);
    assert!(site.step().ends_with(" -i 0000:00:00.0"), "{}", site.step());
    assert_eq!(site.overview().nodes_silent, None);
}

#[test]
fn nodes_with_one_cause_are_one_group_with_one_command() {
    for has_hub in [true, false] {
        let mut site = Site::new(9, "");
        site.has_hub = has_hub;
        for node in [0, 1, 2, 5] {
            site.drain(node, Remedy::Reboot);
        }
        site.take_out(6, "ticket 1");
        site.take_out(7, "ticket 2");
        site.take_out(8, "ticket 1");
        site.run_job(1, "n[1-4]", 2);
        site.run_job(2, "n5", 0);
        site.run_job(3, "n0", 9);

        let entries = site.overview().attention;
        let groups = Group::all_in(&entries);
        let nodes = groups.iter().map(|it| hostlist::compress(it.nodes()));
        assert_eq!(Vec::from_iter(nodes), ["n[0-2,5]", "n[6,8]", "n7"]);
        assert_eq!(groups[0].commands(true), ["scontrol reboot 'n[0-2,5]'"]);
        let jobs = groups[0]
            .jobs()
            .into_iter()
            .map(|(_, nodes)| nodes.join(" "));
        assert_eq!(Vec::from_iter(jobs), ["n5", "n0", "n1 n2"]);
    }
}

#[test]
fn the_header_counts_each_node_in_one_mode() {
    let mut site = Site::new(5, "mode = 'observe'");
    assert_eq!(site.overview().mode, Some("observe"));

    site.cluster.statuses[0].observing = false;
    site.cluster.statuses[1].observing = false;
    site.cluster.report();
    site.drain(0, Remedy::Reboot);
    site.pause(1);
    site.pause(2);
    site.peers[2].state.down = true;

    let overview = site.overview();
    let (modes, controls) = (overview.modes, overview.controls.unwrap());
    assert_eq!(overview.mode, Some("mixed"));
    assert_eq!((modes.enforce, modes.paused), (1, 2));
    assert_eq!(modes.observing, ["n3", "n4"]);
    assert_eq!(controls.pauses[0].nodes, ["n1", "n2"]);
    assert_eq!((controls.budget.spent, controls.budget.limit), (1, 2));
}

#[test]
fn no_name_adds_words_to_a_command() {
    let reset = Command::Reset("a;b".into()).line(&["x y"], &Tools::Slurm);
    let words = shlex::split(&reset).unwrap();
    assert_eq!(words[1], "x y");
    let on_node = shlex::split(&words[2..].join(" ")).unwrap();
    assert_eq!(on_node.last().unwrap(), "a;b");
    assert!(words.last().unwrap().contains('\''), "{reset}");
}
