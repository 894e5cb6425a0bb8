//! The troubles of a run. They depend only on the scenario, so every protection meets the same.

use std::time::Duration;

use fastrand::Rng;
use gpuvet_model::types::scheduler_kind::SchedulerKind;

use crate::Scenario;
use crate::event::Trouble;
use crate::machine::{FalseAlarm, Fault, GPUS};

/// A span with this mean, as between events that come at random.
pub fn around(mean: Duration, rng: &mut Rng) -> Duration {
    // No span is over five times the mean, so that the time to settle has a bound.
    mean.mul_f64((-(1.0 - rng.f64()).ln()).min(5.0))
}

/// Each trouble, with its time and its node.
pub fn schedule(scenario: &Scenario) -> Vec<(Duration, usize, Trouble)> {
    let rng = &mut Rng::with_seed(scenario.seed);
    let mut troubles = Vec::new();
    for node in 0..scenario.nodes {
        for at in times(scenario.between_troubles, scenario, rng) {
            let trouble = of_one_node(scenario, rng);
            troubles.push((at, node, trouble));
            // Each of these matters only if the node also has a fault.
            if matches!(trouble, Trouble::Fault(..)) && rng.u8(..3) == 0 {
                let soon = at + around(scenario.admin_delay / 4, rng);
                let other = of_people(scenario, rng);
                let first = at.saturating_sub(Duration::from_secs(5));
                troubles.push((if rng.bool() { soon } else { first }, node, other));
            }
        }
    }
    for at in times(scenario.between_storms, scenario, rng) {
        storm(at, scenario, rng, &mut troubles);
    }
    if let Some(between_pauses) = scenario.between_pauses {
        for node in 0..scenario.nodes {
            for at in times(between_pauses, scenario, rng) {
                let lasts = around(scenario.admin_delay, rng);
                troubles.push((at, node, Trouble::Pause(lasts)));
            }
        }
    }
    if scenario.scheduler == SchedulerKind::Kubernetes {
        add_those_of_kubernetes(scenario, rng, &mut troubles);
    }
    troubles.retain(|(at, _, _)| *at < scenario.length);
    troubles
}

/// These matter only to a node that has another trouble, so they come around one in three of those.
fn add_those_of_kubernetes(
    scenario: &Scenario,
    rng: &mut Rng,
    troubles: &mut Vec<(Duration, usize, Trouble)>,
) {
    for (at, node, _) in troubles.clone() {
        let trouble = match rng.u8(..9) {
            0 => Trouble::AgentRestarts(around(Duration::from_secs(30), rng)),
            1 => Trouble::NodeIsRecreated,
            2 => Trouble::OthersMeddle,
            _ => continue,
        };
        let mean = rng
            .choice([Duration::from_secs(2), scenario.admin_delay])
            .unwrap();
        let at = at.saturating_sub(Duration::from_secs(1)) + around(mean, rng);
        troubles.push((at, node, trouble));
    }
}

fn times(mean: Duration, scenario: &Scenario, rng: &mut Rng) -> Vec<Duration> {
    let mut times = Vec::new();
    let mut at = Duration::from_mins(1) + around(mean, rng);
    while at < scenario.length {
        times.push(at);
        at += around(mean, rng);
    }
    times
}

fn of_one_node(scenario: &Scenario, rng: &mut Rng) -> Trouble {
    match rng.u8(..10) {
        0..6 => Trouble::Fault(rng.choice(Fault::ALL).unwrap(), rng.usize(..GPUS)),
        6 => false_alarm(scenario, rng),
        _ => of_people(scenario, rng),
    }
}

fn false_alarm(scenario: &Scenario, rng: &mut Rng) -> Trouble {
    let alarm = rng.choice([FalseAlarm::Fabric, FalseAlarm::Link]).unwrap();
    Trouble::FalseAlarm(alarm, around(scenario.admin_delay, rng))
}

fn of_people(scenario: &Scenario, rng: &mut Rng) -> Trouble {
    let lasts = around(scenario.admin_delay * 2, rng);
    match rng.u8(..7) {
        0 => Trouble::AdminHolds(lasts),
        1 => Trouble::AdminResumes,
        2 => Trouble::RollingReboot,
        3 => Trouble::WrongConfig(lasts),
        4 => Trouble::NoLibcuda(lasts),
        5 => Trouble::BrokenScript(rng.u32(3..7)),
        _ => Trouble::ControllerAway(around(Duration::from_secs(30), rng)),
    }
}

/// One cause on at least half of the nodes, within two seconds.
fn storm(
    at: Duration,
    scenario: &Scenario,
    rng: &mut Rng,
    troubles: &mut Vec<(Duration, usize, Trouble)>,
) {
    let cause = match rng.u8(..4) {
        0 => Trouble::Fault(Fault::DriverMismatch, 0),
        1 => Trouble::Fault(Fault::FirmwareTimeout, 0),
        _ => false_alarm(scenario, rng),
    };
    let mut nodes: Vec<usize> = (0..scenario.nodes).collect();
    rng.shuffle(&mut nodes);
    nodes.truncate(rng.usize(scenario.nodes / 2..=scenario.nodes));
    for node in nodes {
        troubles.push((at + Duration::from_millis(rng.u64(..2000)), node, cause));
        if rng.u8(..3) == 0 {
            let later = at + around(scenario.admin_delay / 4, rng);
            let script = Trouble::BrokenScript(rng.u32(3..7));
            let other = rng.choice([script, script, Trouble::AdminResumes]).unwrap();
            troubles.push((later, node, other));
        }
    }
}
