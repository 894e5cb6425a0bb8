//! A driver that is slow to start, and one that an admin works on.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use gpuvet_lab::{Standalone, wait_until};
use gpuvet_sim::{DriverState, Fault, Gpu, Machine, MigInstance, Startup};
use serde_json::{Value, json};

fn node(startup: Startup) -> Standalone {
    Standalone::new(&Machine {
        startup,
        cuda: true,
        trace: true,
        ..Machine::h100("n1", 2)
    })
}

fn gpuvet(node: &Standalone, arguments: &[&str]) -> Output {
    node.command("bin/gpuvet").args(arguments).output().unwrap()
}

fn starts_of_nvml(node: &Standalone) -> usize {
    let calls = fs::read_to_string(node.path("calls.log")).unwrap_or_default();
    calls.matches("nvmlInit").count()
}

#[test]
fn a_command_judges_a_driver_that_no_hook_can_wait_for() {
    let in_init = Startup {
        init_ms: 1200,
        ..Startup::default()
    };
    let in_each_gpu = Startup {
        persistence_off: true,
        gpu_ms: 600,
        ..Startup::default()
    };
    for startup in [in_init, in_each_gpu] {
        let node = node(startup);
        node.configure("probe = { timeout = '1s', silent_after = '10m' }");
        node.hardware.inject(Fault::RemapFailure, 1).unwrap();
        // So short a timeout can also pass for the host's sources.
        let report = node.judge(&["check", "--quick"]);
        let reason = report["reason"].as_str().unwrap_or_default();
        assert!(reason.starts_with("gpuvet: GPU1 "), "{report:#}");
        assert_eq!(report["gpus"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_load_test_starts_the_driver_three_times_however_often_it_reads_the_heat() {
    let node = node(Startup::default());
    node.configure("diag.quick = '2s'");
    let report = node.judge(&["diag"]);
    assert_eq!(report["heat"].as_array().unwrap().len(), 2, "{report:#}");
    assert_eq!(starts_of_nvml(&node), 3);
}

#[test]
fn a_module_that_an_admin_has_removed_is_not_loaded_again() {
    let node = node(Startup::default());
    node.write("gres.conf", "Name=gpu File=/dev/nvidia[0-1]");
    assert_eq!(node.findings(), "", "nothing has loaded it yet");
    node.write("proc/driver/nvidia/version", "NVRM version: 570");
    assert_eq!(node.findings(), "");

    fs::remove_file(node.path("proc/driver/nvidia/version")).unwrap();
    assert_eq!(node.findings(), "driver failed reboot");
    assert_eq!(gpuvet(&node, &["diag"]).status.code(), Some(3));
    assert_eq!(starts_of_nvml(&node), 2);

    node.hardware.new_boot().unwrap();
    assert_eq!(node.findings(), "");
}

#[test]
fn while_gpuvet_is_detached_nothing_opens_the_driver_and_its_absence_is_no_fault() {
    let node = node(Startup::default());
    node.write("gres.conf", "Name=gpu File=/dev/nvidia[0-1]");
    assert!(gpuvet(&node, &["detach", "--for=1h"]).status.success());
    let set_driver = |state| node.hardware.change(|machine| machine.driver = state);
    set_driver(DriverState::NotLoaded).unwrap();

    assert_eq!(node.findings(), "driver unknown none");
    assert!(node.check().to_string().contains("`gpuvet attach`"));
    assert_eq!(gpuvet(&node, &["diag"]).status.code(), Some(3));
    let ended = gpuvet(&node, &["detach", "--", "/bin/sh", "-c", "exit 7"]);
    assert_eq!(ended.status.code(), Some(7));
    assert_eq!(
        node.findings(),
        "driver unknown none",
        "the hour is not over"
    );
    assert_eq!(starts_of_nvml(&node), 0);

    set_driver(DriverState::Ready).unwrap();
    assert!(gpuvet(&node, &["attach"]).status.success());
    for span in ["--for=5h", "--for=0s"] {
        assert_eq!(gpuvet(&node, &["detach", span]).status.code(), Some(3));
    }
    assert_eq!(node.findings(), "");

    let overrun = gpuvet(&node, &["detach", "--for=1ms", "--", "/bin/sleep", "0.1"]);
    let complaint = String::from_utf8_lossy(&overrun.stderr);
    assert!(complaint.contains("outlasted --for"), "{overrun:?}");
}

#[test]
fn a_command_that_is_not_there_is_named_and_leaves_gpuvet_attached() {
    let node = node(Startup::default());
    let output = gpuvet(&node, &["detach", "--", "/no/such/program"]);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(complaint.contains("run /no/such/program"), "{output:?}");
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(node.findings(), "");
}

#[test]
fn a_load_test_gives_way_to_an_admin_who_detaches() {
    let node = node(Startup::default());
    node.configure("diag.quick = '1h'");
    let mut diag = node.command("bin/gpuvet");
    let diag = diag.arg("diag").stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the test to begin", || starts_of_nvml(&node) == 2);

    assert!(gpuvet(&node, &["detach"]).status.success());
    let output = diag.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        complaint.contains("stopped, since an admin has detached"),
        "{output:?}"
    );
}

#[test]
fn the_sampler_opens_only_what_it_is_asked_for_and_follows_mig_instances() {
    let node = node(Startup {
        persistence_off: true,
        ..Startup::default()
    });
    let uuid = |index: u32| Gpu::h100("n1", index).uuid;
    let wanted =
        |index: u32| json!({"all": false, "named": [{"uuid": uuid(index), "index": index}]});
    let mut sampler = Command::new(node.build.prefix.join("libexec/gpuvet/gpuvet-sampler"))
        .args([node.hardware.library(), node.path("")])
        .env("GPUVET_SAMPLED_GPUS", wanted(1).to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = sampler.stdin.take().unwrap();
    let mut samples = BufReader::new(sampler.stdout.take().unwrap()).lines();
    let mut wait_for_sample = |line: &str, expected: &[&str]| {
        writeln!(input, "{line}").unwrap();
        wait_until(&format!("a sample of {expected:?}"), || {
            let sample: Value = serde_json::from_str(&samples.next().unwrap().unwrap()).unwrap();
            let gpus = sample["gpus"].as_array().unwrap().iter();
            gpus.map(|gpu| gpu["uuid"].as_str().unwrap())
                .eq(expected.iter().copied())
        });
    };

    wait_for_sample("", &[&uuid(1)]);
    assert_eq!(
        [0, 1].map(|index| node.hardware.is_open(index)),
        [false, true]
    );
    for id in [1, 2] {
        let name = format!("MIG-{id}");
        let gpu = Gpu {
            uuid: name.clone(),
            ..Gpu::h100("n1", 1)
        };
        let cut = |machine: &mut Machine| {
            machine.gpus[1].mig = Some(true);
            machine.gpus[1].instances = vec![MigInstance { id, gpu }];
        };
        node.hardware.change(cut).unwrap();
        wait_for_sample("", &[&name]);
    }
    wait_for_sample(&wanted(0).to_string(), &["MIG-2", &uuid(0)]);

    drop(input);
    assert!(sampler.wait().unwrap().success());
}

#[test]
fn the_sampler_reads_the_decoders_only_where_no_kernel_runs() {
    let mut machine = Machine::h100("n1", 3);
    machine.gpus[1].load(90);
    for gpu in &mut machine.gpus {
        gpu.decoder_percent = 40;
    }
    let gpu = Gpu {
        uuid: "MIG-1".into(),
        ..machine.gpus[2].clone()
    };
    machine.gpus[2].mig = Some(true);
    machine.gpus[2].instances = vec![MigInstance { id: 1, gpu }];
    let node = Standalone::new(&machine);
    let mut sampler = Command::new(node.build.prefix.join("libexec/gpuvet/gpuvet-sampler"))
        .args([node.hardware.library(), node.path("")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    let mut samples = BufReader::new(sampler.stdout.take().unwrap()).lines();
    wait_until("a sample with the decoders' use", || {
        let sample: Value = serde_json::from_str(&samples.next().unwrap().unwrap()).unwrap();
        let video = [0, 1, 2].map(|at| sample["gpus"][at]["video_percent"].as_u64());
        video == [Some(40), None, Some(40)]
    });
    sampler.wait().unwrap();
}
