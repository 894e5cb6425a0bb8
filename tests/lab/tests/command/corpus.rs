//! Real machines' output, from the directory that `GPUVET_CORPUS` names.
//!
//! It is not part of this repository, so these tests are ignored unless `make` finds it.
//! `samples.rs` puts the same parsers to files of our own, and always runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use gpuvet_lab::{Standalone, wait_until};
use gpuvet_model::timings::Record;
use gpuvet_sim::{Fault, Machine, capture};
use serde_json::Value;

/// The path of a file or directory of the corpus, which must exist.
#[track_caller]
pub fn corpus(name: &str) -> PathBuf {
    let root = env::var_os("GPUVET_CORPUS").unwrap_or_default();
    assert!(
        !root.is_empty(),
        "set GPUVET_CORPUS to the corpus's directory"
    );

    let path = Path::new(&root).join(name);
    assert!(path.exists(), "the corpus lacks {}", path.display());
    path
}

/// Requires the GPUs of an `nvidia-smi -q -x` capture to pass, and to drain once one is lost.
pub fn assert_healthy_until_broken(path: &Path) {
    let machine = capture::parse(&fs::read_to_string(path).unwrap()).unwrap();
    let node = Standalone::new(&machine);
    assert_eq!(node.findings(), "", "{}", path.display());

    node.hardware.inject(Fault::OffBus, 0).unwrap();
    assert_eq!(node.check()["verdict"], "drain", "{}", path.display());
}

/// Requires `check` and `scan` to judge a kernel log alike, and to see a fault that follows it.
pub fn assert_log_gives(path: &Path, findings: &str) {
    let name = path.display();
    let node = Standalone::new(&Machine::h100("n1", 2));
    let mut log = fs::read(path).unwrap();
    log.push(b'\n');
    node.write("kmsg", log);

    let verdict = if findings.is_empty() { "ok" } else { "drain" };
    assert_eq!(node.findings(), findings, "{name}");
    assert_eq!(node.scan("kmsg")["verdict"], verdict, "{name}");

    node.hardware.xid(0, 48, "DBE").unwrap();
    assert_eq!(node.check()["verdict"], "drain", "{name}");
    assert_eq!(node.scan("kmsg")["verdict"], "drain", "{name}");
}

/// The findings of a node with one disk, on which `tool` prints this file.
pub fn findings_when_printed(tool: &str, path: &Path) -> String {
    let node = Standalone::new(&Machine::h100("n1", 1));
    node.write("sys/class/nvme/nvme0/state", "live");
    node.script(tool, &format!("cat '{}'", path.display()));
    node.findings()
}

#[test]
#[ignore = "needs the corpus"]
fn no_real_gpu_drains_until_it_is_broken() {
    let captures: Vec<_> = fs::read_dir(corpus("nvidia-smi")).unwrap().collect();
    assert!(captures.len() >= 12);
    for capture in captures {
        assert_healthy_until_broken(&capture.unwrap().path());
    }
}

#[test]
#[ignore = "needs the corpus"]
fn real_boot_logs() {
    assert_log_gives(&corpus("kmsg/gpud-kmsg-healthy.log"), "");
    assert_log_gives(&corpus("kmsg/gpud-h100-boot-dmesg-decode-iso.log"), "");
    assert_log_gives(&corpus("kmsg/gpud-dmesg-xid-119.log"), "xid failed reset");
}

#[test]
#[ignore = "needs the corpus"]
fn every_reported_log_gives_its_events_and_verdict() {
    let node = Standalone::new(&Machine::default());
    for case in log_cases("kernel-log-cases.jsonl", 70) {
        assert_scan_gives(&node, &case);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn what_operators_have_met_gives_its_events_and_verdict_on_a_node_too() {
    for case in log_cases("more-kernel-log-cases.jsonl", 14) {
        let node = Standalone::new(&Machine::h100("n1", 2));
        let scanned = assert_scan_gives(&node, &case);

        node.write("kmsg", format!("{}\n", case["text"].as_str().unwrap()));
        let checked = node.check();
        assert_eq!(checked["verdict"], scanned["verdict"], "{}", case["id"]);
    }
}

fn log_cases(file: &str, at_least: usize) -> Vec<Value> {
    let text = fs::read_to_string(corpus(file)).unwrap();
    assert!(text.lines().count() >= at_least);
    let cases = text.lines().map(|line| serde_json::from_str(line).unwrap());
    cases.collect()
}

/// Returns the scan's report.
fn assert_scan_gives(node: &Standalone, case: &Value) -> Value {
    node.write("case.log", case["text"].as_str().unwrap());
    let report = node.scan("case.log");

    assert_eq!(report["events"], case["expect"]["events"], "{}", case["id"]);
    if let Some(drain) = case["expect"]["drain"].as_bool() {
        assert_eq!(report["verdict"] == "drain", drain, "{}", case["id"]);
    }
    report
}

#[test]
#[ignore = "needs the corpus"]
fn no_real_infiniband_tree_drains_until_a_port_goes_down() {
    for (name, port) in [
        ("infiniband/gpud-h100.tar.gz", "mlx5_1"),
        ("infiniband/procfs.tar.gz", "mlx4_0"),
    ] {
        let node = Standalone::new(&Machine::h100("n1", 2));
        node.configure("network.down_for = '100ms'");
        node.write("sys/class/infiniband/.keep", "");
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(corpus(name));
        tar.current_dir(node.path("sys/class/infiniband"));
        assert!(tar.status().unwrap().success());
        node.health_check();
        assert_eq!(node.findings(), "", "{name}");

        let state = format!("class/infiniband/{port}/ports/1/state");
        node.hardware.set_sysfs(&state, "1: DOWN").unwrap();
        node.health_check();
        wait_until("the port's time to be up", || {
            node.findings() == "port_state degraded none"
        });
    }
}

#[test]
#[ignore = "needs the corpus"]
fn no_real_bmc_or_disk_drains() {
    for (tool, file, expected) in [
        ("ipmitool", "ipmi/telegraf-sdr-0.txt", ""),
        ("ipmitool", "ipmi/telegraf-sdr-2.txt", ""),
        ("ipmitool", "ipmi/telegraf-sdr-elist-1.txt", ""),
        ("ipmitool", "ipmi/telegraf-sdr-elist-3.txt", ""),
        ("smartctl", "nvme/gcm-smartctl-cache_good-nvme0.json", ""),
        (
            "smartctl",
            "nvme/gcm-smartctl-cache_slot2_bad_smartdata-nvme3.json",
            "nvme_health warn none",
        ),
    ] {
        assert_eq!(
            findings_when_printed(tool, &corpus(file)),
            expected,
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn real_inspector_records_give_the_bandwidth_that_they_state() {
    let lines = fs::read_to_string(corpus("nccl-ras/inspector-docs.jsonl")).unwrap();
    assert_eq!(lines.lines().count(), 2);
    for line in lines.lines() {
        let totals = Record::parse(line.as_bytes()).unwrap().totals();
        let ours = totals.bus_bytes.unwrap() / totals.seconds / 1e9;
        let stated: Value = serde_json::from_str(line).unwrap();
        let stated = stated["coll_perf"]["coll_busbw_gbs"].as_f64().unwrap();
        assert!((ours - stated).abs() < 1e-5, "{ours} for {line}");
    }
}
