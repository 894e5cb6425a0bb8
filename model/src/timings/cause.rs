//! Whether a late rank's GPU, or its node's ports, explain it.

use super::hardware::{GpuCondition, Hardware, PortCounts};
use crate::named;
use crate::types::stats::median;

/// A clock below this share of the other GPUs' is slow. Healthy ones differ by a few percent.
const SLOW_CLOCK: f64 = 0.9;
/// A port's count stands out if it is this many times that of the other nodes' ports.
const STANDS_OUT: f64 = 10.0;

named! {
    /// What explains a late rank.
    LateCause {
        /// Its GPU has a fault, is throttled, or has a slow clock.
        Gpu = "gpu",
        /// One of its node's ports stands out among the job's.
        Port = "port",
        /// Both were read, and neither shows anything.
        Neither = "neither",
        /// What was read shows nothing, but not all could be read.
        Unknown = "unknown",
    }
}

/// A counter of a port that can explain a delay.
struct Counter {
    read: fn(&PortCounts) -> Option<u64>,
    /// A smaller count over this many seconds delays nothing.
    least: fn(f64) -> f64,
    describe: fn(u64) -> String,
}

const COUNTERS: [Counter; 4] = [
    Counter {
        read: |counts| counts.port.times_down,
        least: |_| 1.0,
        describe: |count| match count {
            1 => "went down once".into(),
            _ => format!("went down {count} times"),
        },
    },
    Counter {
        read: |counts| counts.port.symbol_errors,
        least: |_| 10.0,
        describe: |count| format!("had {count} symbol errors"),
    },
    Counter {
        read: |counts| counts.port.retries,
        least: |_| 100.0,
        describe: |count| format!("had {count} retries"),
    },
    Counter {
        read: |counts| counts.transmit_waits,
        // A tick is a few nanoseconds, so this is a percent or so of the time.
        least: |seconds| seconds * 2e6,
        describe: |count| format!("was congested, and waited {count} ticks to send"),
    },
];

/// The cause for a rank on this `gpu` of node `own`, and the evidence in words.
pub(super) fn explain(
    gpu: Option<u32>,
    own: &Hardware,
    others: &[&Hardware],
) -> (LateCause, String) {
    let gpu = own.gpus.iter().find(|known| Some(known.index) == gpu);
    if let Some(evidence) = gpu.and_then(|gpu| gpu_trouble(gpu, own, others)) {
        return (LateCause::Gpu, evidence);
    }
    if let Some(evidence) = port_trouble(own, others) {
        return (LateCause::Port, evidence);
    }

    let are_ports_known = own.ports.is_some() && others.iter().any(|node| node.ports.is_some());
    if gpu.is_none() {
        return (LateCause::Unknown, "its GPU has not been read".into());
    }
    if !are_ports_known && !others.is_empty() {
        let evidence = "its GPU looks well, and the ports have not been read";
        return (LateCause::Unknown, evidence.into());
    }
    (LateCause::Neither, String::new())
}

fn gpu_trouble(gpu: &GpuCondition, own: &Hardware, others: &[&Hardware]) -> Option<String> {
    let siblings = own.gpus.iter().filter(|other| other.index != gpu.index);
    let peers = siblings.chain(others.iter().flat_map(|node| &node.gpus));
    let peers = peers.filter(|other| other.model == gpu.model);
    let usual_mhz = median(peers.filter_map(|other| other.sm_mhz.map(f64::from)));

    let mut signs = Vec::new();
    if let Some(slowdown) = &gpu.slowdown {
        signs.push(format!("is throttled by {slowdown}"));
    }
    if let (Some(mhz), Some(usual)) = (gpu.sm_mhz, usual_mhz)
        && f64::from(mhz) < usual * SLOW_CLOCK
    {
        signs.push(format!("runs at {mhz} MHz where the others run at {usual}"));
    }
    if let Some(fault) = &gpu.fault {
        signs.push(format!("has the fault {fault}"));
    }
    (!signs.is_empty()).then(|| format!("GPU{} {}", gpu.index, signs.join(", and ")))
}

/// A port is held against those of its name on the job's other nodes, which do the same work.
fn port_trouble(own: &Hardware, others: &[&Hardware]) -> Option<String> {
    for counts in own.ports.iter().flatten() {
        let name = &counts.port.name;
        let peers = others.iter().flat_map(|node| node.ports.iter().flatten());
        let peers: Vec<&PortCounts> = peers.filter(|peer| peer.port.name == *name).collect();
        let trouble =
            slow_link(counts, &peers).or_else(|| high_count(counts, &peers, own.ports_seconds));
        if let Some(trouble) = trouble {
            return Some(format!("{name} {trouble}"));
        }
    }
    None
}

fn slow_link(counts: &PortCounts, peers: &[&PortCounts]) -> Option<String> {
    let gbps = |counts: &PortCounts| match counts.port.active {
        true => f64::from(counts.port.gbps),
        false => 0.0,
    };
    let usual = median(peers.iter().copied().map(gbps))?;
    if gbps(counts) >= usual {
        return None;
    }
    let state = match counts.port.active {
        true => format!("runs at {} Gb/s", counts.port.gbps),
        false => "is down".into(),
    };
    Some(format!(
        "{state} where the other nodes' run at {usual} Gb/s"
    ))
}

fn high_count(counts: &PortCounts, peers: &[&PortCounts], seconds: f64) -> Option<String> {
    COUNTERS.iter().find_map(|counter| {
        let count = (counter.read)(counts)?;
        let of_peers = peers.iter().copied().filter_map(counter.read);
        let usual = median(of_peers.map(|count| count as f64))?;
        let stands_out = count as f64 >= (counter.least)(seconds).max(usual * STANDS_OUT);
        stands_out.then(|| {
            let what = (counter.describe)(count);
            format!("{what} in the last {seconds:.0} s, against {usual} on the other nodes")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::host::Port;

    fn healthy() -> Hardware {
        let gpu = |index| GpuCondition {
            index,
            sm_mhz: Some(1980),
            ..GpuCondition::default()
        };
        let counts = PortCounts {
            port: Port {
                name: "mlx5_0".into(),
                active: true,
                gbps: 400,
                times_down: Some(0),
                symbol_errors: Some(0),
                retries: Some(20),
            },
            transmit_waits: Some(50_000_000),
        };
        Hardware {
            gpus: vec![gpu(0), gpu(1)],
            ports: Some(vec![counts]),
            ports_seconds: 60.0,
        }
    }

    fn port(node: &mut Hardware) -> &mut PortCounts {
        &mut node.ports.as_mut().unwrap()[0]
    }

    #[test]
    fn only_what_sets_the_ranks_gpu_or_node_apart_explains_it() {
        type Change = fn(&mut Hardware);
        let cases: [(Change, &str); 16] = [
            (|_| {}, "neither: "),
            (|node| node.gpus[0].sm_mhz = Some(900), "neither: "),
            (|node| node.gpus[1].sm_mhz = Some(1900), "neither: "),
            (|node| port(node).port.retries = Some(150), "neither: "),
            (|node| port(node).port.symbol_errors = Some(3), "neither: "),
            (
                |node| node.gpus[1].sm_mhz = Some(1200),
                "gpu: GPU1 runs at 1200 MHz where the others run at 1980",
            ),
            (
                |node| node.gpus[1].slowdown = Some("heat".into()),
                "gpu: GPU1 is throttled by heat",
            ),
            (
                |node| node.gpus[1].fault = Some("PCIe".into()),
                "gpu: GPU1 has the fault PCIe",
            ),
            (
                |node| port(node).port.active = false,
                "port: mlx5_0 is down where the other nodes' run at 400 Gb/s",
            ),
            (
                |node| port(node).port.gbps = 100,
                "port: mlx5_0 runs at 100 Gb/s where the other nodes' run at 400 Gb/s",
            ),
            (
                |node| port(node).port.times_down = Some(1),
                "port: mlx5_0 went down once in the last 60 s, against 0 on the other nodes",
            ),
            (
                |node| port(node).port.symbol_errors = Some(40),
                "port: mlx5_0 had 40 symbol errors in the last 60 s, against 0 on the other nodes",
            ),
            (
                |node| port(node).port.retries = Some(900),
                "port: mlx5_0 had 900 retries in the last 60 s, against 20 on the other nodes",
            ),
            (
                |node| port(node).transmit_waits = Some(900_000_000),
                "port: mlx5_0 was congested, and waited 900000000 ticks to send in the last 60 s, \
                 against 50000000 on the other nodes",
            ),
            (
                |node| node.gpus.clear(),
                "unknown: its GPU has not been read",
            ),
            (
                |node| node.ports = None,
                "unknown: its GPU looks well, and the ports have not been read",
            ),
        ];
        for (change, expected) in cases {
            let mut own = healthy();
            change(&mut own);
            let (cause, evidence) = explain(Some(1), &own, &[&healthy(), &healthy()]);
            assert_eq!(format!("{cause}: {evidence}"), expected);
        }
    }

    #[test]
    fn a_port_that_is_down_on_every_node_explains_nothing() {
        let mut node = healthy();
        port(&mut node).port.active = false;
        assert_eq!(explain(Some(1), &node, &[&node]).0, LateCause::Neither);
    }
}
