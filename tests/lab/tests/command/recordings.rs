//! The file of raw readings that `gpu-check` writes, and the boards that users have sent as one.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use gpuvet_lab::Standalone;
use gpuvet_recording::{FILE_NAME, Function, NOT_IN_THE_TABLE, Recording, UNRECORDED_LOG};
use gpuvet_sim::{DriverState, Fabric, Fault, Gpu, Machine, MigInstance, RetiredPages};
use serde_json::Value;

const PID: u32 = 3_141_592;

/// Runs `gpu-check record` on the node, and returns the file.
fn record(node: &Standalone) -> String {
    // Beside the library, the file would be what that answers from.
    let directory = tempfile::tempdir().unwrap();
    Command::new(node.build.tool("gpu-check"))
        .arg("record")
        .current_dir(&directory)
        .env("LD_LIBRARY_PATH", node.path(""))
        .output()
        .unwrap();
    fs::read_to_string(directory.path().join(FILE_NAME)).unwrap()
}

/// A node whose library knows nothing but the recording.
fn replaying(text: &str) -> Standalone {
    let node = Standalone::new(&Machine::default());
    node.write(FILE_NAME, text);
    for function in Recording::parse(text).unwrap().absent_functions() {
        // This fails for a function that the fake library lacks too.
        let _ = node.hardware.remove_symbols(&[function]);
    }
    node
}

/// GPM needs two samples, and the sampler lists processes only once it has been asked.
fn is_complete(gpus: &[Value]) -> bool {
    gpus.len() == 3
        && gpus.iter().all(|gpu| gpu["activity"].is_object())
        && gpus[0]["processes"][0]["busy_percent"].is_number()
        && gpus[1]["processes"].is_array()
}

/// The first complete sample of the varied machine.
fn sample(node: &Standalone) -> Value {
    fs::create_dir_all(node.path("run")).unwrap();
    let mut sampler = Command::new(node.build.tool("gpuvet-sampler"))
        .args([node.hardware.library(), node.path("run")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // This asks for each GPU's processes too, and for a sample at once.
    sampler.stdin.as_ref().unwrap().write_all(b"p").unwrap();
    let lines = serde_json::Deserializer::from_reader(sampler.stdout.take().unwrap());
    let samples = lines.into_iter::<Value>().take(120);
    let complete = samples
        .map(|sample| sample.unwrap()["gpus"].take())
        .find(|gpus| is_complete(gpus.as_array().unwrap()));
    sampler.wait().unwrap();
    complete.expect("a complete sample")
}

/// Each identifier of the machine, and its pseudonym.
fn identifiers(machine: &Machine) -> Vec<(String, String)> {
    let mut pairs = vec![(PID.to_string(), "10001".into())];
    let mut uuids = 1..;
    for (serial, gpu) in (1..).zip(&machine.gpus) {
        let instances = gpu.instances.iter().map(|instance| &instance.gpu);
        for Gpu { uuid, .. } in [gpu].into_iter().chain(instances) {
            let number = uuids.next().unwrap();
            let pseudonym = format!("{}{number:08x}-0000-0000-0000-000000000000", &uuid[..4]);
            pairs.push((uuid.clone(), pseudonym));
        }
        pairs.push((
            gpu.nameplate.serial.clone().unwrap(),
            format!("{serial:013}"),
        ));
    }
    pairs
}

/// Three GPUs that take the probe down all its paths: a busy Hopper that is a NUMA node, a
/// Blackwell with a link down, and one under MIG.
fn varied_machine() -> Machine {
    let mut machine = Machine::h100("n1", 3);
    for gpu in &mut machine.gpus {
        // It would count on between the recording and the comparison.
        gpu.energy = None;
    }
    let [hopper, blackwell, split] = &mut machine.gpus[..] else {
        unreachable!()
    };
    hopper.load(70);
    hopper.pci.domain = 9;
    hopper.numa_node = Some(2);
    hopper.memory_used_mib = Some(9000);
    hopper.processes = vec![PID];
    hopper.process_percent = [(PID, 70)].into();

    blackwell.device_id = 0x2901;
    blackwell.links[17] = false;
    blackwell.link_errors = [5_000_000_000, 0, 3];
    blackwell.retired_pages = Some(RetiredPages::default());
    blackwell.fabric = Some(Fabric {
        version: 2,
        ..Fabric::HEALTHY
    });

    let instance = Gpu {
        uuid: "MIG-9d1c5a77-aaaa-5bbb-8ccc-0123456789ab".into(),
        mig_slices: Some(3),
        memory_used_mib: Some(40),
        ..hopper.clone()
    };
    split.mig = Some(true);
    split.instances = vec![MigInstance {
        id: 5,
        gpu: instance,
    }];
    machine
}

/// What must be the same on the board and from its recording, with no time in it.
fn readings(node: &Standalone) -> String {
    let report = node.check();
    let findings = node.findings();
    let [verdict, version, gpus] = ["verdict", "driver_version", "gpus"].map(|key| &report[key]);
    format!("{verdict} {findings} {version} {gpus:#} {:#}", sample(node))
}

fn unrecorded_calls(node: &Standalone) -> String {
    fs::read_to_string(node.path(UNRECORDED_LOG)).unwrap_or_default()
}

#[test]
fn a_recording_gives_the_readings_of_its_board_and_none_of_its_identifiers() {
    let machine = varied_machine();
    let board = Standalone::new(&machine);
    let file = record(&board);
    let mut expected = readings(&board);
    assert!(expected.contains("nvlink_down"), "{expected}");

    for (identifier, pseudonym) in identifiers(&machine) {
        assert!(expected.contains(&identifier), "{identifier}");
        assert!(!file.contains(&identifier), "{identifier}");
        expected = expected.replace(&identifier, &pseudonym);
    }
    let replay = replaying(&file);
    assert_eq!(readings(&replay), expected);
    assert_eq!(unrecorded_calls(&replay), "");
}

#[test]
fn a_recording_keeps_errors_and_what_the_library_lacks() {
    let lost = Standalone::new(&Machine::h100("n1", 2));
    lost.hardware.inject(Fault::OffBus, 1).unwrap();
    lost.write("kmsg", "");

    let mut machine = Machine::h100("n1", 1);
    machine.gpus[0].clock_reasons = Some(gpuvet_sim::clock_reason::POWER_BRAKE);
    let old = Standalone::new(&machine);
    let newer = [
        "nvmlDeviceGetCurrentClocksEventReasons",
        "nvmlDeviceGetGpuFabricInfoV",
    ];
    old.hardware.remove_symbols(&newer).unwrap();

    machine.driver = DriverState::Mismatch;
    let mismatched = Standalone::new(&machine);

    for board in [lost, old, mismatched] {
        let replay = replaying(&record(&board));
        assert_ne!(board.findings(), "");
        assert_eq!(replay.findings(), board.findings());
        assert_eq!(unrecorded_calls(&replay), "");
    }
}

/// gpuvet calls no function that its tests do not simulate.
#[test]
fn every_function_of_the_fake_library_is_recorded() {
    let library = gpuvet_lab::Build::find().tool("libfake_nvml.so");
    let mut readelf = Command::new("readelf");
    let output = readelf.args(["--dyn-syms", "--wide"]).arg(library).output();
    let symbols = String::from_utf8(output.unwrap().stdout).unwrap();

    let words = symbols.split_whitespace();
    let mut functions: Vec<&str> = words.filter(|word| word.starts_with("nvml")).collect();
    assert!(functions.contains(&"nvmlDeviceGetUUID"), "{symbols}");
    functions.retain(|name| Function::named(name).is_none() && !NOT_IN_THE_TABLE.contains(name));
    assert!(
        functions.is_empty(),
        "add {functions:?} to tests/recording/src/functions.rs"
    );
}

/// Each recording in `tests/boards`.
fn boards() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../boards");
    let files = fs::read_dir(folder).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == "jsonl"))
        .collect()
}

#[test]
fn each_board_that_was_sent_has_the_findings_beside_it_or_none() {
    let boards = boards();
    assert!(!boards.is_empty());
    for path in boards {
        let node = replaying(&fs::read_to_string(&path).unwrap());
        let expected = fs::read_to_string(path.with_extension("findings")).unwrap_or_default();
        assert_eq!(node.findings(), expected.trim(), "{}", path.display());

        let has_gpus = node.check()["gpus"][0].is_object();
        assert!(has_gpus || !expected.is_empty(), "{}", path.display());
    }
}
