//! Grades the built-in tests.

use super::marks::PassMark;
use super::{Evidence, Grade, Measured, Outcome, Test, TestedGpu, counters, heat, peers};
use crate::readings::gpu::Gpu;

/// A test of less than this share of the free memory is no test of it.
const LEAST_COVERED: f64 = 0.85;
const BYTES_PER_GIB: f64 = (1 << 30) as f64;

/// Grades all that was measured. The outcomes are in the order of their tests.
pub fn judge(evidence: &Evidence) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for gpu in evidence.gpus {
        for measured in &gpu.measured {
            let mut graded = grade_measurement(evidence, gpu, measured);
            // A MIG instance has only a share of the speed that every pass mark is for.
            graded.retain(|outcome| !gpu.before.mig || outcome.value.is_none());
            outcomes.extend(graded);
        }
        if was_loaded(gpu) {
            outcomes.push(heat::grade(evidence, gpu));
            outcomes.push(counters::grade_counters(evidence, gpu));
            outcomes.push(counters::grade_xids(evidence, gpu));
        }
    }
    outcomes.extend(disagreements(evidence.gpus));
    outcomes.extend(peers::grade(evidence));
    outcomes.sort_by_key(|outcome| outcome.test);
    outcomes
}

/// False if none of its tests could start.
fn was_loaded(gpu: &TestedGpu) -> bool {
    gpu.measured.iter().any(|measured| match measured {
        Measured::Stopped { grade, .. } => *grade != Grade::Unknown,
        _ => true,
    })
}

fn grade_measurement(evidence: &Evidence, gpu: &TestedGpu, measured: &Measured) -> Vec<Outcome> {
    match *measured {
        Measured::Memory {
            bytes,
            free,
            wrong_bits,
            gb_s,
        } => {
            let siblings = evidence.median_of_siblings(gpu, memory_gb_s);
            vec![
                grade_memory(gpu, bytes, free, wrong_bits),
                grade_speed(evidence, gpu, Test::MemoryBandwidth, gb_s, siblings),
            ]
        }
        Measured::Burn {
            products,
            wrong_bits,
            tflops,
            ..
        } => {
            let siblings = evidence.median_of_siblings(gpu, burn_tflops);
            vec![
                gpu.exactness(Test::Burn, wrong_bits, &format!("{products} products")),
                grade_speed(evidence, gpu, Test::Matmul, tflops, siblings),
            ]
        }
        Measured::Arithmetic {
            results,
            wrong_bits,
            ref why_no_products,
        } => {
            let mut extent = format!("{results} results of the built-in kernel");
            if let Some(why) = why_no_products {
                extent += &format!(" ({why})");
            }
            vec![gpu.exactness(Test::Burn, wrong_bits, &extent)]
        }
        Measured::Host { wrong_bits, .. } if wrong_bits > 0 => {
            vec![gpu.exactness(Test::HostToDevice, wrong_bits, "a copy there and back")]
        }
        // These speeds depend on the host, the slot and the CPU that the copy ran on. The passive
        // checks judge the link.
        Measured::Host {
            to_gb_s, from_gb_s, ..
        } => vec![
            grade_speed(evidence, gpu, Test::HostToDevice, to_gb_s, None).at_worst_a_warning(),
            grade_speed(evidence, gpu, Test::DeviceToHost, from_gb_s, None).at_worst_a_warning(),
        ],
        Measured::Stopped {
            test,
            grade,
            ref why,
        } => {
            vec![grade_stop(evidence, gpu, test, grade, why)]
        }
        Measured::Peer { .. } | Measured::Copy { .. } => Vec::new(),
    }
}

fn memory_gb_s(gpu: &TestedGpu) -> Option<f64> {
    gpu.measured.iter().find_map(|measured| match *measured {
        Measured::Memory { gb_s, .. } => Some(gb_s),
        _ => None,
    })
}

fn burn_tflops(gpu: &TestedGpu) -> Option<f64> {
    gpu.measured.iter().find_map(|measured| match *measured {
        Measured::Burn { tflops, .. } => Some(tflops),
        _ => None,
    })
}

fn grade_memory(gpu: &TestedGpu, bytes: u64, free: u64, wrong_bits: u64) -> Outcome {
    let covered = bytes as f64 / free as f64;
    let gib = bytes as f64 / BYTES_PER_GIB;
    let extent = format!("{gib:.1} GiB, {:.0}% of what was free", covered * 100.0);

    let mut outcome = gpu.exactness(Test::Memory, wrong_bits, &extent);
    if outcome.grade == Grade::Pass && covered < LEAST_COVERED {
        outcome.grade = Grade::Unknown;
    }
    outcome
}

/// Compares a speed with the mark of the GPU's model, with the median of its `siblings`, and with
/// its own first results.
fn grade_speed(
    evidence: &Evidence,
    gpu: &TestedGpu,
    test: Test,
    value: f64,
    siblings: Option<f64>,
) -> Outcome {
    // A site's power cap slows the burn, and must not fail it.
    let power_share = allowed_power_share(&gpu.before);

    let mut marks = Vec::new();
    if evidence.config.diag.model_marks
        && let Some(mark) = PassMark::of_model(gpu.before.pci_device_id, test)
    {
        marks.push(mark.scaled(power_share));
    }
    if let Some(median) = siblings {
        marks.push(PassMark::close_to(median, "its siblings"));
    }

    let name = format!("{} {test} {power_share:.2}", gpu.before.id.uuid.short());
    let outcome = gpu.outcome(test, Grade::Pass, "");
    evidence.baselines.grade(outcome, value, name, marks)
}

/// The GPU's power limit as a share of its default, and at most 1.
fn allowed_power_share(gpu: &Gpu) -> f64 {
    match (gpu.power_limit.value(), gpu.default_power_limit.value()) {
        (Some(limit), Some(default)) => (f64::from(limit.0) / f64::from(default.0)).min(1.0),
        _ => 1.0,
    }
}

/// If every GPU stops, the driver or the test may be at fault. If another finished, this GPU is.
fn grade_stop(
    evidence: &Evidence,
    gpu: &TestedGpu,
    test: Test,
    grade: Grade,
    why: &str,
) -> Outcome {
    let another_finished = evidence.gpus.iter().any(|other| has_finished(other, test));
    if grade == Grade::Unfinished && another_finished {
        gpu.outcome(
            test,
            Grade::Degraded,
            &format!("{why}, while others finished"),
        )
    } else {
        gpu.outcome(test, grade, why)
    }
}

fn has_finished(gpu: &TestedGpu, test: Test) -> bool {
    match test {
        Test::Memory => memory_gb_s(gpu).is_some(),
        Test::Burn => gpu.measured.iter().any(|measured| {
            matches!(
                measured,
                Measured::Burn { .. } | Measured::Arithmetic { .. }
            )
        }),
        _ => false,
    }
}

/// The product that a GPU gave each time in its burn.
struct Product<'a> {
    gpu: &'a TestedGpu,
    size: u32,
    digest: u64,
}

impl<'a> Product<'a> {
    /// `None` if the GPU had no burn, or its products differed among themselves.
    fn of(gpu: &'a TestedGpu) -> Option<Self> {
        // cuBLAS chooses its order of summing by the number of SMs, in which instances differ.
        if gpu.before.mig {
            return None;
        }
        gpu.measured.iter().find_map(|measured| match *measured {
            Measured::Burn {
                size,
                digest,
                wrong_bits: 0,
                ..
            } => Some(Self { gpu, size, digest }),
            _ => None,
        })
    }

    fn should_equal(&self, other: &Self) -> bool {
        self.gpu.before.name == other.gpu.before.name && self.size == other.size
    }
}

/// A GPU that is wrong in the same way each time shows only beside the others.
fn disagreements(gpus: &[TestedGpu]) -> Vec<Outcome> {
    let products: Vec<Product> = gpus.iter().filter_map(Product::of).collect();
    let mut outcomes = Vec::new();
    for product in &products {
        let digests: Vec<u64> = products
            .iter()
            .filter(|other| other.should_equal(product))
            .map(|other| other.digest)
            .collect();
        match majority(&digests) {
            Some(digest) if digest == product.digest => {}
            Some(_) => {
                let detail = "its product differs from the other GPUs'";
                outcomes.push(product.gpu.outcome(Test::Burn, Grade::Failed, detail));
            }
            None => {
                let detail = "GPUs disagree on a product, with no majority";
                outcomes.push(Outcome::new(Test::Burn, None, Grade::Failed, detail));
            }
        }
    }
    outcomes.dedup();
    outcomes
}

/// The digest that more than half of them are, if there is one.
fn majority(digests: &[u64]) -> Option<u64> {
    digests.iter().copied().find(|digest| {
        let votes = digests.iter().filter(|&other| other == digest).count();
        votes * 2 > digests.len()
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Config;
    use crate::health::new_xids;
    use crate::health::node_health::NodeHealth;
    use crate::load_test::HeatSample;
    use crate::readings::Reading;
    use crate::readings::Reading::Value;
    use crate::readings::gpu::{Celsius, LinkErrors, Milliwatts};
    use crate::testing::{Node, h100, xid};
    use crate::types::id::GpuRef;

    pub fn healthy(count: usize) -> Vec<TestedGpu> {
        let subject = |index: usize| {
            let mut measured = vec![
                Measured::Memory {
                    bytes: 78 << 30,
                    free: 79 << 30,
                    wrong_bits: 0,
                    gb_s: 2900.0,
                },
                Measured::Burn {
                    products: 9000,
                    wrong_bits: 0,
                    size: 8192,
                    digest: 7,
                    tflops: 650.0,
                },
                Measured::Host {
                    to_gb_s: 55.0,
                    from_gb_s: 54.0,
                    wrong_bits: 0,
                },
            ];
            let peers = (0..count).filter(|&to| to != index);
            measured.extend(peers.map(|to| Measured::Peer {
                to,
                direct: true,
                gb_s: 390.0,
                wrong_bits: 0,
            }));
            let heat = HeatSample {
                at_s: 0,
                celsius: Some(Celsius(60)),
                sm_clock_mhz: None,
                power_mw: None,
                slowed: Some(false),
            };
            TestedGpu {
                before: h100(index as u32),
                after: Some(h100(index as u32)),
                measured,
                heat: vec![heat; 10],
            }
        };
        (0..count).map(subject).collect()
    }

    pub fn outcomes(gpus: &[TestedGpu], before: &NodeHealth, after: &NodeHealth) -> Vec<Outcome> {
        judge(&Evidence {
            gpus,
            took: Duration::from_mins(2),
            baselines: &before.baselines,
            new_xids: new_xids::between(before, after, gpus),
            config: &Config::default(),
        })
    }

    #[test]
    fn a_test_that_may_have_been_killed_is_not_held_against_its_gpu() {
        let mut gpus = healthy(2);
        gpus[1].measured = vec![Measured::Stopped {
            test: Test::Burn,
            grade: Grade::Unfinished,
            why: "the test program crashed".into(),
        }];
        let health = NodeHealth::default();
        let worst = |gpus: &[TestedGpu]| {
            let outcomes = outcomes(gpus, &health, &health);
            outcomes.iter().map(|outcome| outcome.grade).max()
        };
        assert_eq!(worst(&gpus), Some(Grade::Degraded));
        gpus[1].excuse_unfinished();
        assert_eq!(worst(&gpus), Some(Grade::Unknown));
    }

    fn not_passed(outcomes: &[Outcome]) -> String {
        let brief = |outcome: &Outcome| {
            format!(
                "{} {} {}",
                outcome
                    .gpu
                    .as_ref()
                    .map_or("node".into(), GpuRef::to_string),
                outcome.test,
                outcome.grade
            )
        };
        let mut briefs: Vec<_> = outcomes
            .iter()
            .filter(|outcome| outcome.grade > Grade::Pass)
            .map(brief)
            .collect();
        briefs.dedup();
        briefs.join(", ")
    }

    fn burn(gpu: &mut TestedGpu, wrong_bits: u64, digest: u64, tflops: f64) {
        gpu.measured[1] = Measured::Burn {
            products: 9000,
            wrong_bits,
            size: 8192,
            digest,
            tflops,
        };
    }

    fn hang(gpu: &mut TestedGpu) {
        gpu.measured[1] = Measured::Stopped {
            test: Test::Burn,
            grade: Grade::Unfinished,
            why: "it hung".into(),
        };
    }

    fn slow_links(gpus: &mut [TestedGpu], applies: fn(usize, usize) -> bool) {
        for (from, gpu) in gpus.iter_mut().enumerate() {
            for measured in &mut gpu.measured {
                if let Measured::Peer { to, gb_s, .. } = measured {
                    *gb_s /= if applies(from, *to) { 2.0 } else { 1.0 };
                }
            }
        }
    }

    #[test]
    fn a_bad_gpu_fails_and_its_siblings_pass() {
        type Change = fn(&mut [TestedGpu]);
        let cases: [(usize, Change, &str); 22] = [
            (8, |_| (), ""),
            (
                8,
                |gpus| {
                    gpus[1].measured[2] = Measured::Host {
                        to_gb_s: 25.0,
                        from_gb_s: 25.0,
                        wrong_bits: 0,
                    }
                },
                "",
            ),
            (
                8,
                |gpus| {
                    gpus[1].measured[2] = Measured::Host {
                        to_gb_s: 6.0,
                        from_gb_s: 25.0,
                        wrong_bits: 0,
                    }
                },
                "GPU1 host_to_device warn",
            ),
            (8, |gpus| hang(&mut gpus[1]), "GPU1 burn degraded"),
            (
                2,
                |gpus| gpus.iter_mut().for_each(hang),
                "GPU0 burn unfinished, GPU1 burn unfinished",
            ),
            (
                8,
                |gpus| {
                    gpus[1].measured[0] = Measured::Memory {
                        bytes: 9,
                        free: 9,
                        wrong_bits: 1,
                        gb_s: 2900.0,
                    }
                },
                "GPU1 memory failed",
            ),
            (
                8,
                |gpus| {
                    gpus[1].measured[0] = Measured::Memory {
                        bytes: 1,
                        free: 9,
                        wrong_bits: 0,
                        gb_s: 2900.0,
                    }
                },
                "GPU1 memory unknown",
            ),
            (
                8,
                |gpus| burn(&mut gpus[1], 3, 9, 650.0),
                "GPU1 burn failed",
            ),
            (
                8,
                |gpus| burn(&mut gpus[1], 0, 9, 650.0),
                "GPU1 burn failed",
            ),
            (
                2,
                |gpus| burn(&mut gpus[1], 0, 9, 650.0),
                "node burn failed",
            ),
            (8, |gpus| burn(&mut gpus[1], 0, 7, 600.0), ""),
            (
                8,
                |gpus| burn(&mut gpus[1], 0, 7, 500.0),
                "GPU1 matmul degraded",
            ),
            (1, |gpus| burn(&mut gpus[0], 0, 7, 500.0), ""),
            (
                1,
                |gpus| burn(&mut gpus[0], 0, 7, 325.0),
                "GPU0 matmul degraded",
            ),
            (
                8,
                |gpus| {
                    burn(&mut gpus[0], 0, 7, 325.0);
                    gpus[0].before.power_limit = Value(Milliwatts(350_000));
                },
                "",
            ),
            (
                8,
                |gpus| slow_links(gpus, |from, to| from == 5 || to == 5),
                "GPU5 peer degraded",
            ),
            (
                8,
                |gpus| slow_links(gpus, |from, to| (from, to) == (2, 3)),
                "node peer degraded",
            ),
            (4, |gpus| slow_links(gpus, |_, _| true), ""),
            (
                8,
                |gpus| {
                    gpus[1].heat[8..]
                        .iter_mut()
                        .for_each(|heat| heat.slowed = Some(true))
                },
                "GPU1 heat degraded",
            ),
            (
                8,
                |gpus| gpus[1].heat[9].slowed = Some(true),
                "GPU1 heat warn",
            ),
            (
                8,
                |gpus| gpus[1].heat[9].celsius = Some(Celsius(85)),
                "GPU1 heat degraded",
            ),
            (8, |gpus| gpus[1].heat.clear(), "GPU1 heat unknown"),
        ];
        for (number, (count, change, expected)) in cases.into_iter().enumerate() {
            let mut gpus = healthy(count);
            change(&mut gpus);
            assert_eq!(
                not_passed(&outcomes(
                    &gpus,
                    &NodeHealth::default(),
                    &NodeHealth::default()
                )),
                expected,
                "case {number}"
            );
        }
    }

    #[test]
    fn a_mig_instance_must_be_right_but_need_not_be_fast() {
        let mut gpus = healthy(4);
        gpus[1].before.mig = true;
        burn(&mut gpus[1], 0, 9, 90.0);
        let health = NodeHealth::default();
        assert_eq!(not_passed(&outcomes(&gpus, &health, &health)), "");

        gpus[1].measured.push(Measured::Arithmetic {
            results: 1000,
            wrong_bits: 1,
            why_no_products: None,
        });
        assert_eq!(
            not_passed(&outcomes(&gpus, &health, &health)),
            "GPU1 burn failed"
        );
    }

    #[test]
    fn a_gpu_is_held_to_its_own_first_results() {
        let mut memory = NodeHealth::default();
        let mut gpus = healthy(1);
        for tflops in [
            700.0, 700.0, 690.0, 660.0, 630.0, 600.0, 580.0, 560.0, 540.0,
        ] {
            burn(&mut gpus[0], 0, 7, tflops);
            let outcomes = outcomes(&gpus, &memory, &memory);
            assert_eq!(not_passed(&outcomes).is_empty(), tflops > 552.0, "{tflops}");
            memory.baselines.learn(&outcomes);
        }
    }

    #[test]
    fn counters_and_xids_are_compared_before_and_after() {
        type Change = fn(&mut Gpu, &mut Node);
        let cases: [(Change, &str); 8] = [
            (|_, _| (), ""),
            (
                |gpu, _| gpu.ecc.uncorrectable = Value(1),
                "GPU0 counters failed",
            ),
            (|gpu, _| gpu.ecc.corrected = Value(3), "GPU0 counters warn"),
            (
                |gpu, _| gpu.ecc.corrected = Value(100_000),
                "GPU0 counters degraded",
            ),
            (
                |gpu, _| {
                    gpu.nvlink.errors = Value(LinkErrors {
                        recovery: 10,
                        ..LinkErrors::default()
                    })
                },
                "GPU0 counters degraded",
            ),
            (
                |gpu, _| gpu.ecc.uncorrectable = Reading::Unknown("timeout".into()),
                "GPU0 counters unknown",
            ),
            (|_, node| node.log([xid(0, 13)]), "GPU0 xids warn"),
            (|_, node| node.log([xid(0, 119)]), "GPU0 xids failed"),
        ];
        for (change, expected) in cases {
            let mut node = Node::new();
            let mut gpus = healthy(2);
            node.log([xid(0, 13), xid(1, 48)]);
            node.pass();
            let before = node.health.clone();
            change(gpus[0].after.as_mut().unwrap(), &mut node);
            node.pass();
            assert_eq!(
                not_passed(&outcomes(&gpus, &before, &node.health)),
                expected
            );
        }
    }
}
