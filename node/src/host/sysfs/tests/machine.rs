//! The made-up host.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use gpuvet_model::config::Config;
use gpuvet_model::health::node_health::{NodeHealth, Observation};
use gpuvet_model::readings::Reading;
use gpuvet_model::readings::example::h100;
use gpuvet_model::readings::gpu::{Devices, Driver, Gpu, Probe};
use gpuvet_model::readings::host::Host;
use gpuvet_model::types::time::Moment;
use tempfile::TempDir;

use crate::host::sysfs::{partitions, read};

const HEALTHY: [(&str, &str); 15] = [
    ("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
    (
        "class/infiniband/mlx5_0/ports/1/rate",
        "400 Gb/sec (4X NDR)",
    ),
    ("class/infiniband/mlx5_0/ports/1/counters/link_downed", "0"),
    (
        "class/infiniband/mlx5_0/ports/1/counters/symbol_error",
        "N/A (no PMA)",
    ),
    ("class/infiniband/mlx5_1/ports/1/state", "1: DOWN"),
    ("class/hwmon/hwmon0/name", "coretemp"),
    ("class/hwmon/hwmon0/temp1_input", "50000"),
    ("class/hwmon/hwmon0/fan1_input", "4000"),
    ("devices/system/edac/mc/mc0/ce_count", "0"),
    ("devices/system/edac/mc/uevent", ""),
    ("bus/pci/devices/0000:18:00.0/vendor", "0x10de"),
    ("bus/pci/devices/0000:18:00.0/class", "0x030200"),
    ("driver/nvidia-nvswitch/devices/0000:83:00.0", ""),
    ("812/comm", "nv-fabricmanage"),
    ("cpuinfo", ""),
];

/// One directory that stands for both sysfs and procfs, and the node that judges it.
pub struct Machine {
    pub root: TempDir,
    pub health: NodeHealth,
    pub config: Config,
    /// What the driver reports.
    pub gpus: Vec<Gpu>,
    pub cold: bool,
    now: Moment,
}

impl Machine {
    /// It has one GPU, no files, and has never been checked.
    pub fn new() -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            health: NodeHealth::default(),
            config: Config::default(),
            gpus: vec![h100(0)],
            cold: false,
            now: Moment::default(),
        }
    }

    pub fn healthy() -> Self {
        let mut machine = Self::new();
        for (file, text) in HEALTHY {
            machine.write(file, text);
        }
        assert_eq!(machine.findings(), [""; 0]);
        machine
    }

    /// It has never been checked, and has this many like ports.
    pub fn with_ports(count: usize) -> Self {
        let machine = Self::new();
        for number in 0..count {
            machine.add_port(&format!("mlx5_{number}"));
        }
        machine
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        let path = self.root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(self.root.path().join(target), path).unwrap();
    }

    /// Writes a file below an adapter's directory.
    pub fn set(&self, adapter: &str, file: &str, text: &str) {
        self.write(&format!("class/infiniband/{adapter}/{file}"), text);
    }

    /// Adds a ConnectX-7 with an active InfiniBand port.
    pub fn add_port(&self, adapter: &str) {
        self.set(adapter, "board_id", "MT_0000000838");
        self.set(adapter, "ports/1/state", "4: ACTIVE");
        self.set(adapter, "ports/1/rate", "400 Gb/sec (4X NDR)");
        self.set(adapter, "ports/1/link_layer", "InfiniBand");
    }

    /// Puts a device on the bus, at this path in the tree.
    pub fn add_device(&self, path: &str, vendor: &str, class: &str) {
        self.write(&format!("{path}/vendor"), vendor);
        self.write(&format!("{path}/class"), class);
        let (_, address) = path.rsplit_once('/').unwrap();
        self.link(&format!("bus/pci/devices/{address}"), path);
    }

    pub fn add_gpu(&self, path: &str) {
        self.add_device(path, "0x10de", "0x030200");
    }

    /// Gives an adapter its place on the bus.
    pub fn plug_in(&self, adapter: &str, path: &str) {
        self.add_device(path, "0x15b3", "0x020700");
        self.link(&format!("class/infiniband/{adapter}/device"), path);
    }

    /// Puts a link to itself in the place of `name`, which not even root can read.
    pub fn make_unreadable(&self, name: &str) {
        let path = self.root.path().join(name);
        if path.is_dir() {
            fs::remove_dir_all(&path).unwrap();
        } else if path.exists() {
            fs::remove_file(&path).unwrap();
        }
        self.link(name, name);
    }

    /// The findings five minutes on, each as `check severity: text`.
    pub fn findings(&mut self) -> Vec<String> {
        self.now.monotonic.0 += Duration::from_mins(5).as_micros() as u64;
        let root = self.root.path();
        let host = Host {
            sysfs: Some(Reading::Value(read(root, root))),
            partitions: Some(Reading::Value(partitions(root))),
            ..Host::default()
        };
        let probe = Probe {
            taken: self.now.monotonic,
            driver: Driver::Ready(Devices {
                gpus: self.gpus.clone(),
                ..Devices::default()
            }),
        };
        let observation = Observation {
            node: "n1",
            now: &self.now,
            cold: self.cold,
            probe: Some(&probe),
            log: None,
            host: &host,
            jobs: Some(&[]),
            expected_gpus: None,
            learnt_gpus: None,
            gpus_on_bus: !self.gpus.is_empty(),
            unreadable: &[],
        };
        self.health.observe(&observation, &self.config);

        let findings = self.health.findings().into_iter();
        findings
            .map(|finding| format!("{} {}: {finding}", finding.check, finding.severity))
            .collect()
    }

    /// Requires one finding for each of `expected`, which has all the pieces between its `*`.
    #[track_caller]
    pub fn assert_finds(&mut self, expected: &[&str]) {
        let findings = self.findings();
        let matches = |(finding, pattern): (&String, &&str)| {
            pattern.split('*').all(|piece| finding.contains(piece))
        };
        assert!(
            findings.len() == expected.len() && findings.iter().zip(expected).all(matches),
            "found {findings:#?}, expected {expected:#?}"
        );
    }
}
