//! What the site's hook hears when many nodes have one cause, and when those that tell are away.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, mem};

use gpuvet_engine::admin::{self, remote};
use gpuvet_engine::pass::{self, Trigger};
use gpuvet_engine::{Clock, notify};
use gpuvet_model::goodput::UnusedGpus;
use gpuvet_model::health::new_pause::NewPause;
use gpuvet_model::jobs::give_back::Step;
use gpuvet_model::jobs::{Choice, JobOwner};
use gpuvet_model::messages::{NotifyEvent, UnusedJob};
use gpuvet_model::readings::job::Unused;
use gpuvet_model::readings::scheduler::SchedulerNode;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_scheduler::fake::Call;
use serde_json::Value;

use crate::cluster::{connect_with, take_controllers_calls};
use crate::node::Node;

const HUB: &str = "hub.node = 'head'";

/// Nodes `n001` and on, with this test in the place of their watchers.
struct Site {
    /// It holds the scheduler, the clock and the hook's files, and is not in the cluster.
    outside: Node,
    nodes: BTreeMap<&'static str, Node>,
    network: Arc<Mutex<Network>>,
    next_rounds: BTreeMap<&'static str, UnixTime>,
    /// The hook fails on these.
    firewalled: BTreeSet<&'static str>,
    heard: Vec<Heard>,
    seconds: u64,
}

#[derive(Default)]
struct Network {
    inboxes: BTreeMap<String, Vec<String>>,
    /// These run no round, and a message to them fails.
    down: BTreeSet<&'static str>,
    /// These run no round, and take messages.
    hung: BTreeSet<&'static str>,
    /// These have no hook, and so no socket for an admin's notice.
    hookless: BTreeSet<&'static str>,
}

#[derive(Debug)]
struct Heard {
    /// Where the hook ran.
    on: &'static str,
    at_second: u64,
    json: Value,
}

impl Site {
    fn new(count: usize, settings: &str) -> Self {
        let mut outside = Node::new("");
        let files = outside.path("");
        let hook = format!("cd {} && test ! -e fails && cat >heard", files.display());
        outside.configure(&format!(
            "{settings}\nnotify.command = ['/bin/sh', '-c', '{hook}']"
        ));

        let mut names: Vec<String> = (1..=count).map(|it| format!("n{it:03}")).collect();
        names.extend(settings.contains(HUB).then(|| "head".into()));
        let mut nodes = BTreeMap::new();
        outside.scheduler.cluster().nodes.clear();
        for name in names {
            let state = SchedulerNode {
                // All of the fake's nodes have GPUs, so this keeps it from passing for a GPU node.
                responding: name != "head",
                ..SchedulerNode::default()
            };
            outside
                .scheduler
                .cluster()
                .nodes
                .insert(name.clone(), state);
            let name: &str = name.leak();
            nodes.insert(name, outside.peer(name));
        }

        let network = Arc::new(Mutex::new(Network::default()));
        let shared = network.clone();
        outside.scheduler.cluster().courier = Some(Arc::new(move |node, path, message| {
            let mut network = shared.lock().unwrap();
            let is_for_hook = path.to_string_lossy().ends_with(".notify.admin");
            if network.down.contains(node) || (is_for_hook && network.hookless.contains(node)) {
                return Err("nobody listens".into());
            }
            let inbox = network.inboxes.entry(node.into()).or_default();
            inbox.push(message.into());
            Ok(())
        }));
        Self {
            outside,
            nodes,
            network,
            next_rounds: BTreeMap::new(),
            firewalled: BTreeSet::new(),
            heard: Vec::new(),
            seconds: 0,
        }
    }

    /// Does something on a node, and wakes its notifier as a hook would.
    fn on(&mut self, number: usize, work: impl FnOnce(&Node)) {
        let (name, node) = self.nodes.get_key_value(&*format!("n{number:03}")).unwrap();
        work(node);
        self.next_rounds.insert(name, UnixTime(0));
    }

    fn lose_gpu(&mut self, number: usize) {
        self.on(number, |node| {
            node.log_xid(number as u32 % 4, 79);
            node.health_check();
        });
    }

    fn break_link(&mut self, number: usize) {
        self.on(number, |node| {
            node.break_link(number % 4);
            node.health_check();
        });
    }

    fn take_down(&self, name: &'static str) {
        self.network.lock().unwrap().down.insert(name);
    }

    fn bring_up(&mut self, name: &'static str) {
        self.network.lock().unwrap().down.remove(name);
        self.next_rounds.insert(name, UnixTime(0));
    }

    /// Pauses nodes for `minutes`, or with none unpauses them, from a host that gets no answers.
    fn order(&mut self, list: &str, minutes: Option<u64>) {
        let context = self.outside.context();
        let new = NewPause {
            span: minutes.map(Duration::from_mins),
            note: "driver upgrade".into(),
        };
        let change = match minutes {
            Some(_) => admin::pause(&context, Some(list), &new),
            None => admin::unpause(&context, Some(list)),
        };
        assert_eq!(change.unwrap().not_announced, None);
        let inboxes = mem::take(&mut self.network.lock().unwrap().inboxes);
        for (name, node) in &self.nodes {
            for request in inboxes.get(*name).into_iter().flatten() {
                remote::serve(&node.context(), request).unwrap();
                self.next_rounds.insert(name, UnixTime(0));
            }
        }
        self.run_for(2);
    }

    fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            for name in Vec::from_iter(self.nodes.keys().copied()) {
                self.run_round_if_due(name);
            }
            self.outside.wait(Duration::from_secs(1));
            self.seconds += 1;
        }
    }

    fn run_round_if_due(&mut self, name: &'static str) {
        let mut network = self.network.lock().unwrap();
        if network.down.contains(name) || network.hung.contains(name) {
            return;
        }
        let messages = network.inboxes.remove(name).unwrap_or_default();
        drop(network);
        let now = self.outside.clock.wall();
        if messages.is_empty() && self.next_rounds.get(name).is_none_or(|at| *at > now) {
            return;
        }

        let (fails, heard) = (self.outside.path("fails"), self.outside.path("heard"));
        if self.firewalled.contains(name) {
            fs::write(&fails, "").unwrap();
        }
        let node = &self.nodes[name];
        fs::create_dir_all(node.path("run")).unwrap();
        match notify::round(&node.context(), &messages).unwrap() {
            Some(wait) => self.next_rounds.insert(name, now.plus(wait)),
            None => self.next_rounds.remove(name),
        };
        let _ = fs::remove_file(fails);
        if let Ok(line) = fs::read_to_string(&heard) {
            assert_eq!(line.lines().count(), 1);
            fs::remove_file(heard).unwrap();
            self.heard.push(Heard {
                on: name,
                at_second: self.seconds,
                json: serde_json::from_str(&line).unwrap(),
            });
        }
    }

    /// Each notification so far, such as `drain n[001-002] on n001`.
    fn summary(&self) -> Vec<String> {
        let describe = |Heard { on, json, .. }: &Heard| {
            let [event, hostlist] = ["event", "hostlist"].map(|key| json[key].as_str().unwrap());
            format!("{event} {hostlist} on {on}")
        };
        self.heard.iter().map(describe).collect()
    }

    /// Lets all waits run out, after which no node has anything left to tell.
    #[track_caller]
    fn assert_heard_in_the_end(&mut self, expected: &[&str]) {
        self.run_for(1000);
        assert_eq!(self.summary(), expected);
        let down = self.network.lock().unwrap().down.clone();
        for (name, node) in self.nodes.iter().filter(|(it, _)| !down.contains(*it)) {
            assert_eq!(node.take_notices(), [""; 0], "{name}");
            assert!(!self.next_rounds.contains_key(name), "{name} is not idle");
        }
    }
}

#[test]
fn one_cause_on_200_nodes_is_one_notification_and_so_is_their_return() {
    let mut site = Site::new(200, "diag.gate = false");
    // Slurm spreads its health checks over their interval.
    for number in 1..=200 {
        site.break_link(number);
        site.run_for(u64::from(number % 5 == 0));
    }
    site.run_for(35);

    assert_eq!(site.summary(), ["drain n[001-200] on n001"]);
    let told = &site.heard[0].json;
    assert_eq!(told["count"], 200);
    assert_eq!(told["drained"], "n[001-020]");
    assert_eq!(told["withheld"], "n[021-200]");
    assert_eq!(told["shared_cause"], true);
    let text = told["text"].as_str().unwrap();
    assert!(
        text.starts_with(
            "NVLink is on 200 nodes, n[001-200], more than the drain budget of 20: look for one \
             cause. Drained: n[001-020]. In service, as the budget is spent: n[021-200]. For \
             example: drained n001: gpuvet: GPU1 NVLink"
        ),
        "{text}"
    );
    // It is the first node's own event too, for a hook that knows nothing of groups.
    let first = &told["events"][0];
    for key in [
        "event", "node", "at", "drill", "reason", "remedy", "findings",
    ] {
        assert!(!told[key].is_null() && told[key] == first[key], "{key}");
    }
    assert_eq!(told["events"].as_array().unwrap().len(), 200);

    // Only now does it count the others, which is no news.
    site.on(1, Node::health_check);

    for number in 1..=20 {
        site.on(number, |node| {
            node.mend(number % 4);
            node.health_check();
        });
        site.run_for(2);
    }
    site.assert_heard_in_the_end(&["drain n[001-200] on n001", "return n[001-020] on n001"]);
    let calls = take_controllers_calls(&site.outside);
    assert_eq!(calls.iter().filter(|it| **it == Call::Nodes).count(), 200);
}

#[test]
fn a_hubs_host_groups_drains_on_proof_with_one_call_to_the_controller() {
    let mut site = Site::new(6, HUB);
    (1..=6).for_each(|number| site.lose_gpu(number));
    site.outside.scheduler.cluster().calls.clear();
    site.assert_heard_in_the_end(&["drain n[001-006] on head"]);
    assert_eq!(site.heard[0].json["drained"], "n[001-006]");
    assert_eq!(site.heard[0].json["cause"], "Xid 79");
    assert_eq!(take_controllers_calls(&site.outside), [Call::BudgetUsage]);
}

#[test]
fn nodes_that_drain_and_give_way_to_the_budget_are_in_the_same_notification() {
    let mut site = Site::new(5, "");
    site.outside.scheduler.cluster().counts_race = true;
    site.run_for(1);
    for number in 1..=5 {
        site.on(number, |node| {
            node.break_link(0);
            pass::run(&node.context(), Trigger::Interval);
        });
    }
    site.run_for(2);
    (1..=5).for_each(|number| site.on(number, Node::health_check));

    site.assert_heard_in_the_end(&["drain n[001-005] on n001"]);
    let told = &site.heard[0].json;
    assert_eq!(told["withheld"], "n[003-005]");
    let events = told["events"].as_array().unwrap();
    assert_eq!(
        events.iter().filter(|it| it["event"] == "return").count(),
        3
    );
}

#[test]
fn observe_mode_tells_once_of_what_it_would_drain() {
    let mut site = Site::new(4, "mode = 'observe'");
    for _ in 0..2 {
        (1..=4).for_each(|number| site.break_link(number));
        site.run_for(400);
    }
    site.assert_heard_in_the_end(&["withheld n[001-004] on n001"]);
    assert_eq!(site.heard[0].json["because"], "observe");
}

#[test]
fn a_withheld_drain_is_told_once_however_often_it_is_tried() {
    let mut site = Site::new(2, "budget.at_most = 0");
    for _ in 0..3 {
        site.break_link(2);
        site.run_for(60);
    }
    site.assert_heard_in_the_end(&["withheld n002 on n002"]);
    assert_eq!(site.heard[0].json["because"], "budget");
}

#[test]
fn each_lone_fault_is_told_soon_by_its_own_node() {
    let mut site = Site::new(4, "");
    site.lose_gpu(3);
    site.break_link(4);
    site.run_for(60);
    site.lose_gpu(2);
    site.assert_heard_in_the_end(&[
        "drain n003 on n003",
        "drain n004 on n004",
        "drain n002 on n002",
    ]);
    let times = site.heard.iter().map(|heard| heard.at_second);
    assert_eq!(Vec::from_iter(times), [11, 11, 71]);
    assert!(site.heard[0].json["events"].is_null());
}

#[test]
fn nodes_that_follow_one_by_one_are_told_every_five_minutes() {
    let mut site = Site::new(9, "budget.percent = 100");
    (1..=2).for_each(|number| site.lose_gpu(number));
    for number in 3..=9 {
        site.run_for(50);
        site.lose_gpu(number);
    }
    site.assert_heard_in_the_end(&[
        "drain n[001-002] on n001",
        "drain n[003-008] on n001",
        "drain n009 on n009",
    ]);
}

#[test]
fn a_cause_that_outgrows_the_budget_later_is_told_as_such() {
    let mut site = Site::new(4, "");
    (1..=2).for_each(|number| site.lose_gpu(number));
    site.run_for(60);
    site.lose_gpu(3);
    site.on(1, Node::health_check);

    site.assert_heard_in_the_end(&["drain n[001-002] on n001", "drain n[001,003] on n001"]);
    assert!(site.heard[0].json["shared_cause"].is_null());
    let text = site.heard[1].json["text"].as_str().unwrap();
    assert!(
        text.contains("In all, Xid 79 is on 3 nodes, more than the drain budget of 2"),
        "{text}"
    );
}

#[test]
fn a_nodes_events_keep_their_order_while_the_first_waits_in_a_group() {
    let mut site = Site::new(3, "diag.gate = false");
    (2..=3).for_each(|number| site.break_link(number));
    site.on(3, |node| {
        node.mend(3);
        node.health_check();
    });
    site.assert_heard_in_the_end(&["drain n[002-003] on n001", "return n003 on n003"]);
}

fn hit_job(site: &mut Site, first_node: usize, faulty_node: &str) {
    let event = NotifyEvent::Job {
        job: JobId(first_node as u32),
        owner: JobOwner::default(),
        cause: "Xid 79".into(),
        advised: Choice::Requeue,
        taken: Choice::CarryOn,
    };
    site.on(first_node, |node| {
        notify::post_about(&node.context(), faulty_node, event, false, "hit");
    });
}

#[test]
fn the_jobs_that_a_cause_hits_join_its_notification_only_if_it_is_on_several_nodes() {
    let mut site = Site::new(4, "");
    site.lose_gpu(3);
    hit_job(&mut site, 2, "n003");
    site.assert_heard_in_the_end(&["job n003 on n002", "drain n003 on n003"]);

    let mut site = Site::new(4, "");
    (3..=4).for_each(|number| site.lose_gpu(number));
    hit_job(&mut site, 2, "n003");
    site.assert_heard_in_the_end(&["drain n[003-004] on n001"]);
    let text = site.heard[0].json["text"].as_str().unwrap();
    assert!(text.contains("Jobs hit: 1"), "{text}");
}

/// Each of these tasks on one node is reported as idle, and then has this step taken.
fn give_back(site: &mut Site, number: usize, tasks: Range<usize>, step: Step) {
    site.on(number, |node| {
        let context = node.context();
        for task in tasks {
            let job = || UnusedJob {
                job: JobId(task as u32),
                owner: JobOwner::default(),
                partition: "gpu".into(),
                unused: UnusedGpus {
                    state: Unused::Idle,
                    gpus: 1,
                    unused_gpus: 1,
                    unused_s: 3600,
                    gpu_hours: 1.0,
                },
            };
            let taken = NotifyEvent::GiveBack {
                job: job(),
                step,
                withheld_by: None,
                error: None,
            };
            for event in [NotifyEvent::IdleJob(job()), taken] {
                notify::post_about(&context, node.name, event, false, "idle");
            }
        }
    });
}

#[test]
fn an_array_of_1000_idle_tasks_is_one_notification() {
    let mut site = Site::new(100, "");
    for number in 1..=100 {
        let step = if number == 50 {
            Step::Cancel
        } else {
            Step::Warn
        };
        give_back(&mut site, number, number * 10..number * 10 + 10, step);
    }
    site.assert_heard_in_the_end(&["give_back n[001-100] on n001"]);
    let heard = &site.heard[0].json;
    assert_eq!(heard["step"], "cancel");
    assert_eq!(
        heard["text"],
        "Jobs with unused GPUs: 1000, on n[001-100]. Jobs warned: 990. Jobs cancelled: 10. \
         For example: idle"
    );
}

#[test]
fn one_nodes_idle_tasks_are_told_together_and_hardly_hold_up_its_drain() {
    let mut site = Site::new(3, "");
    give_back(&mut site, 3, 0..8, Step::Warn);
    site.lose_gpu(3);
    site.assert_heard_in_the_end(&["give_back n003 on n001", "drain n003 on n003"]);
    assert!(site.heard[1].at_second < 60, "{:?}", site.heard[1]);
}

/// n003 and n004 have offered their drains to the hub's host.
fn site_with_a_waiting_group() -> Site {
    let mut site = Site::new(4, HUB);
    (3..=4).for_each(|number| site.lose_gpu(number));
    site.run_for(5);
    site
}

#[test]
fn the_next_collector_tells_if_the_first_dies_hangs_or_cannot_reach_the_chat() {
    let troubles: [fn(&mut Site); 3] = [
        |site| site.take_down("head"),
        |site| site.network.lock().unwrap().hung.extend(["head"]),
        |site| site.firewalled.extend(["head"]),
    ];
    for trouble in troubles {
        let mut site = site_with_a_waiting_group();
        trouble(&mut site);
        site.run_for(200);
        assert_eq!(site.summary(), ["drain n[003-004] on n001"]);
    }
}

#[test]
fn a_collector_that_reboots_is_offered_everything_again() {
    let mut site = site_with_a_waiting_group();
    site.nodes.get_mut("head").unwrap().reboot();
    site.assert_heard_in_the_end(&["drain n[003-004] on head"]);
}

#[test]
fn a_collector_with_another_command_is_passed_over() {
    let mut site = Site::new(4, HUB);
    site.nodes.get_mut("head").unwrap().configure(HUB);
    (3..=4).for_each(|number| site.lose_gpu(number));
    site.assert_heard_in_the_end(&["drain n[003-004] on n001"]);
}

#[test]
fn a_chat_that_is_down_for_minutes_still_gets_one_notification() {
    let mut site = site_with_a_waiting_group();
    site.firewalled.extend(site.nodes.keys());
    site.run_for(400);
    site.firewalled.clear();
    site.assert_heard_in_the_end(&["drain n[003-004] on n003"]);
}

#[test]
fn an_event_that_the_hook_never_takes_does_not_hold_up_the_next() {
    let mut site = Site::new(1, "");
    site.firewalled.insert("n001");
    site.break_link(1);
    site.run_for(600);
    site.firewalled.clear();
    site.lose_gpu(1);
    site.assert_heard_in_the_end(&["drain n001 on n001"]);
    assert_eq!(site.heard[0].json["cause"], "Xid 79");
}

#[test]
fn with_no_collector_or_no_grouping_each_node_tells_at_once() {
    let away = Site::new(6, "");
    for name in ["n001", "n002", "n005", "n006"] {
        away.take_down(name);
    }
    for mut site in [away, Site::new(5, "notify.group = false")] {
        (3..=4).for_each(|number| site.lose_gpu(number));
        site.run_for(1);
        assert_eq!(site.summary(), ["drain n003 on n003", "drain n004 on n004"]);
    }
}

#[test]
fn the_collector_tells_for_a_node_that_dies_and_that_node_does_not_tell_again() {
    let mut site = Site::new(3, "");
    site.lose_gpu(3);
    site.run_for(2);
    site.take_down("n003");
    site.run_for(130);
    assert_eq!(site.summary(), ["drain n003 on n001"]);

    site.nodes.get_mut("n003").unwrap().reboot();
    site.bring_up("n003");
    site.assert_heard_in_the_end(&["drain n003 on n001"]);
}

#[test]
fn the_collector_tells_what_a_diskless_node_has_lost_in_a_reboot() {
    let mut site = Site::new(3, "");
    site.lose_gpu(3);
    site.run_for(2);
    let node = site.nodes.get_mut("n003").unwrap();
    fs::remove_dir_all(node.path("state")).unwrap();
    node.reboot();
    hit_job(&mut site, 3, "n003");
    site.assert_heard_in_the_end(&["drain n003 on n001", "job n003 on n003"]);
}

#[test]
fn a_pause_is_one_event_from_a_node_or_else_from_the_host_where_it_was_typed() {
    let mut site = Site::new(3, "");
    site.take_down("n001");
    let context = site.outside.context();
    let new = NewPause {
        span: Some(Duration::from_hours(1)),
        note: "driver upgrade".into(),
    };
    let change = admin::pause(&context, Some("n[001-002]"), &new).unwrap();

    let mut requests = mem::take(&mut site.network.lock().unwrap().inboxes);
    for request in requests.remove("n002").unwrap() {
        site.on(2, |node| remote::serve(&node.context(), &request).unwrap());
    }
    assert!(requests.is_empty(), "{requests:?}");
    site.break_link(2);
    site.run_for(1000);
    assert_eq!(site.summary(), ["pause n[001-002] on n002"]);
    let told = &site.heard[0].json;
    let pause = change.order.pause.unwrap();
    assert_eq!([&told["author"], &told["note"]], [&pause.author, &new.note]);
    assert_eq!(told["until"], pause.until.unwrap().to_string());

    site.take_down("n002");
    site.take_down("n003");
    assert_eq!(admin::unpause(&context, None).unwrap().not_announced, None);
    let heard = fs::read_to_string(site.outside.path("heard")).unwrap();
    let told: Value = serde_json::from_str(&heard).unwrap();
    assert_eq!(
        [&told["event"], &told["author"]],
        ["unpause", &pause.author]
    );

    fs::write(site.outside.path("fails"), "").unwrap();
    let change = admin::pause(&context, None, &new).unwrap();
    assert!(change.not_announced.unwrap().contains("exited with 1"));
}

#[test]
fn a_pause_passes_over_nodes_with_no_hook_though_no_answer_can_come_back() {
    let mut site = Site::new(4, "");
    let hookless = ["n001", "n002", "n004"];
    site.network.lock().unwrap().hookless.extend(hookless);
    site.order("n[001-002]", None);
    site.assert_heard_in_the_end(&["unpause n[001-002] on n003"]);
}

#[test]
fn only_a_node_with_a_hook_has_the_socket_for_an_admins_notice() {
    let node = Node::new("");
    for has_hook in [false, true, true, false] {
        let mut context = node.context();
        if !has_hook {
            context.config.notify.command.clear();
        }
        admin::link_hook_socket(&context).unwrap();
        let target = fs::read_link(node.path("run.notify.admin")).ok();
        assert_eq!(target, has_hook.then(|| admin::socket(&context)));
    }
}

#[test]
fn a_pause_that_runs_out_is_told_once_for_the_nodes_that_still_had_it() {
    let mut site = Site::new(4, "");
    site.order("n[001-004]", Some(5));
    site.order("n001", None);
    site.order("n002", Some(10));
    site.nodes.get_mut("n001").unwrap().reboot();
    site.bring_up("n001");
    // The nodes remove the pause from their copies before the end is told.
    site.run_for(280);
    site.outside.wait(Duration::from_mins(1));
    (1..=4).for_each(|number| site.on(number, Node::health_check));

    site.assert_heard_in_the_end(&[
        "pause n[001-004] on n001",
        "unpause n001 on n001",
        "pause n002 on n002",
        "unpause n[003-004] on n001",
        "unpause n002 on n002",
    ]);
    assert_eq!(site.heard[3].json.get("author"), Some(&Value::Null));
}

#[test]
fn a_pause_that_an_admin_has_ended_does_not_run_out_too() {
    let mut site = Site::new(2, "");
    site.order("n[001-002]", Some(5));
    site.order("n[001-002]", None);
    let expected = ["pause n[001-002] on n001", "unpause n[001-002] on n001"];
    site.assert_heard_in_the_end(&expected);
}

#[test]
fn nodes_that_do_not_answer_for_a_notice_cost_one_deadline_in_all() {
    let n1 = Node::new("probe.timeout = '2s'");
    let [n2, n3] = ["n2", "n3"].map(|name| n1.peer(name));
    let is_no_notice = |request: &str| (!request.contains("pause_end")).then(|| request.into());
    connect_with(&[&n1, &n2, &n3], is_no_notice);
    let mut context = n1.context();
    context.config.notify.command.clear();

    let change = admin::unpause(&context, Some("n[1-3]")).unwrap();
    assert!(change.not_announced.unwrap().contains("did not answer"));
    let messages = &n1.scheduler.cluster().messages;
    let notices = messages.iter().filter(|(_, it)| it.contains("pause_end"));
    assert_eq!(notices.count(), 1);
}
