//! The `gpu-check` bundle, on the fake libraries and an H100's `nvidia-smi` output.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpuvet_lab::Standalone;
use gpuvet_recording::{FILE_NAME, Recording};
use gpuvet_sim::{Gpu, capture};

use crate::corpus::corpus;
use crate::samples::sample;

/// Copies the programs that it is given into a directory `bundle`, and runs them there.
const RUN_BUNDLE: &str = r#"export PATH=$PWD:$PATH LD_LIBRARY_PATH=$PWD
    mkdir bundle && cp "$@" bundle && cd bundle && ./gpu-check 3"#;

/// Runs the bundle where `nvidia-smi` prints the capture, and NVML reports it after `change`.
///
/// Returns the first word of each row that differs, and then the verdict. Whatever that is, the
/// raw readings must have been written.
fn gpu_check(capture: &Path, change: fn(&mut Gpu)) -> Vec<String> {
    let xml = fs::read_to_string(capture).unwrap();
    let xml = xml.replace("<gpu_util>0 %", "<gpu_util>60 %");
    let mut machine = capture::parse(&xml).unwrap();
    machine.cuda = true;
    change(&mut machine.gpus[0]);
    let node = Standalone::new(&machine);
    node.write("capture.xml", xml);
    node.script("nvidia-smi", r#"[ "$1" != -q ] || cat ../capture.xml"#);

    let programs = [
        "gpu-check",
        "gpuvet",
        "gpuvet-load",
        "gpuvet-nvml",
        "gpuvet-sampler",
    ];
    let output = Command::new("sh")
        .args(["-c", RUN_BUNDLE, "sh"])
        .args(programs.map(|name| node.build.tool(name)))
        .current_dir(node.path(""))
        .env("SLURM_CONF", node.path("slurm.conf"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert_eq!(
        output.status.success(),
        text.ends_with("PASS\n"),
        "{output:?}"
    );

    let recording = fs::read_to_string(node.path("bundle").join(FILE_NAME)).unwrap();
    let calls = Recording::parse(&recording).unwrap().calls;
    assert_eq!(calls.last().unwrap().function, "nvmlShutdown");

    text.lines()
        .filter(|line| line.ends_with("DIFFERS") || ["PASS", "FAIL"].contains(line))
        .filter_map(|line| line.split_whitespace().next())
        .map(String::from)
        .collect()
}

#[test]
fn it_passes_where_all_agrees() {
    assert_eq!(gpu_check(&sample("nvidia-smi.xml"), |_| ()), ["PASS"]);
}

#[test]
#[ignore = "needs the corpus"]
fn it_passes_on_a_real_capture() {
    let capture = corpus("nvidia-smi/nvidia-h100.xml");
    assert_eq!(gpu_check(&capture, |_| ()), ["PASS"]);
}

#[test]
fn it_names_what_differs() {
    let differing = gpu_check(&sample("nvidia-smi.xml"), |gpu| {
        gpu.minor = Some(77);
        gpu.busy_percent = Some(5);
        gpu.process_percent = [(4242, 5)].into();
        gpu.default_power_limit_mw = Some(100_000);
    });
    assert_eq!(
        differing,
        [
            "minor",
            "utilisation",
            "default",
            "Kernels",
            "Processes",
            "Spinning",
            "FAIL"
        ]
    );
}
