//! Real machines' output, from the directory that `GPUVET_CORPUS` names. It is not part of this repository.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use gpuvet_lab::Standalone;
use gpuvet_model::kernel_log::{Event, Parser};
use gpuvet_sim::{Fault, Machine, capture};
use serde_json::{Value, json};

pub fn corpus(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os("GPUVET_CORPUS").unwrap_or_default()).join(name);
    if !path.exists() {
        assert!(
            env::var("CI").unwrap_or_default().is_empty(),
            "CI must have the corpus, and {} is missing",
            path.display()
        );
        // Straight to standard error, which the test harness does not hide.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: there is no {}", path.display());
    }
    path.exists().then_some(path)
}

#[test]
fn no_real_gpu_drains_until_it_is_broken() {
    let Some(captures) = corpus("nvidia-smi") else { return };
    let captures: Vec<_> = fs::read_dir(captures).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(captures.len() >= 12);
    for path in captures {
        let node = Standalone::new(&capture::parse(&fs::read_to_string(&path).unwrap()).unwrap());
        assert_eq!(node.findings(), "", "{}", path.display());
        node.hardware.inject(Fault::OffBus, 0).unwrap();
        assert_eq!(node.check()["verdict"], "drain", "{}", path.display());
    }
}

#[test]
fn real_boot_logs() {
    for (name, expected) in [
        ("kmsg/gpud-kmsg-healthy.log", ""),
        ("kmsg/gpud-h100-boot-dmesg-decode-iso.log", ""),
        ("kmsg/gpud-dmesg-xid-119.log", "xid failed reset"),
    ] {
        let Some(log) = corpus(name) else { return };
        let node = Standalone::new(&Machine::h100("n1", 2));
        node.write("kmsg", fs::read(log).unwrap());
        assert_eq!(node.findings(), expected, "{name}");
    }
}

/// Covers the cases whose events are all the NVIDIA GPU driver's.
#[test]
fn reported_gpu_faults() {
    let Some(cases) = corpus("kernel-log-cases.jsonl") else { return };
    let of_the_driver = |event: &Value| ["xid", "off_bus", "init_failed"].iter().any(|kind| event["kind"] == *kind);
    let cases: Vec<Value> =
        fs::read_to_string(cases).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let cases: Vec<_> =
        cases.iter().filter(|case| case["expect"]["events"].as_array().unwrap().iter().all(of_the_driver)).collect();
    assert!(cases.len() >= 40);
    for case in cases {
        let (text, mut parser, mut events) = (case["text"].as_str().unwrap(), Parser::default(), Vec::new());
        for event in text.lines().filter_map(|line| parser.line(line)) {
            let event = match event {
                Event::Xid { code, pci, .. } => json!({"kind": "xid", "code": code, "pci": pci}),
                Event::OffBus { pci } => json!({"kind": "off_bus", "code": null, "pci": pci}),
                Event::InitFailed { pci } => json!({"kind": "init_failed", "code": null, "pci": pci}),
                Event::Named { .. } | Event::DriverLoaded => continue,
            };
            events.extend((!events.contains(&event)).then_some(event));
        }
        assert_eq!(Value::from(events), case["expect"]["events"], "{}", case["id"]);

        if let Some(drain) = case["expect"]["drain"].as_bool() {
            let node = Standalone::new(&Machine::h100("n1", 1));
            node.write("kmsg", format!("{text}\n"));
            assert_eq!(node.check()["verdict"] == "drain", drain, "{}", case["id"]);
        }
    }
}
