//! One simulated GPU.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::machine::DRIVER_VERSION;
use crate::now_ms;

const IDLE_MHZ: u32 = 345;
const IDLE_MW: u32 = 69_000;
const IDLE_CELSIUS: i32 = 29;

/// The bits of [`Gpu::clock_reasons`], as NVML numbers them.
pub mod clock_reason {
    /// Nothing runs.
    pub const IDLE: u64 = 0x1;
    /// The GPU is at its power limit.
    pub const SW_POWER_CAP: u64 = 0x4;
    /// The hardware has cut the clock. One of the last two bits says why.
    pub const HW_SLOWDOWN: u64 = 0x8;
    /// The driver has lowered the clock for heat.
    pub const SW_THERMAL: u64 = 0x20;
    /// The hardware has cut the clock for heat.
    pub const HW_THERMAL: u64 = 0x40;
    /// The power supply has asked for the cut.
    pub const POWER_BRAKE: u64 = 0x80;
}

/// What the fake NVML reports of a GPU. For a field that is `None`, it says "not supported".
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Gpu {
    /// The model, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// With its prefix, `GPU-` or `MIG-`.
    pub uuid: String,
    /// Its serial number and firmware.
    pub nameplate: Nameplate,
    /// The slot that it is in.
    pub pci: PciAddress,
    /// The PCI device id, which tells the model and its generation.
    pub device_id: u32,
    /// The number in `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// Whether it has fallen off the bus, so that every call on it fails.
    pub lost: bool,
    /// What it does in a load test.
    pub silicon: Silicon,
    /// Whether MIG is switched on.
    pub mig: Option<bool>,
    /// The share of the time in which a kernel runs.
    pub busy_percent: Option<u32>,
    /// The share of the time in which its memory is read or written.
    pub memory_percent: u32,
    /// The share of the time in which its video decoder works. It has no encoder, like an H100.
    #[serde(default)]
    pub decoder_percent: u32,
    /// `None` where the GPU has no GPM.
    pub activity: Option<Activity>,
    /// Empty unless MIG is on.
    pub instances: Vec<MigInstance>,
    /// The present clock of its SMs.
    pub sm_mhz: Option<u32>,
    /// The highest clock of its SMs.
    pub max_sm_mhz: Option<u32>,
    /// Why the clock is below that, as bits of [`clock_reason`].
    pub clock_reasons: Option<u64>,
    /// What it draws.
    pub power_mw: Option<u32>,
    /// The limit in force, which a caller of NVML may set.
    pub power_limit_mw: Option<u32>,
    /// The limit that it came with, which is also the highest that can be set.
    pub default_power_limit_mw: Option<u32>,
    /// See [`Self::energy_mj`] for the present value.
    pub energy: Option<EnergyCounter>,
    /// Of the chip, in degrees Celsius like all that follow.
    pub temperature: Option<i32>,
    /// Of its memory.
    pub memory_temperature: Option<i32>,
    /// Where the driver slows it down, as GPUs before Ada give that.
    pub max_temperature: Option<i32>,
    /// Where the hardware slows it down, as GPUs before Ada give that.
    pub slowdown_temperature: Option<i32>,
    /// The limit for its memory.
    pub max_memory_temperature: Option<i32>,
    /// The limits as Ada and later GPUs give them.
    pub margins: Option<Margins>,
    /// Corrected ECC errors since the last reset.
    pub corrected: Option<u64>,
    /// Uncorrectable ECC errors since the last reset.
    pub uncorrectable: Option<u64>,
    /// Those from before the last reset, which only the aggregate count includes.
    pub lifetime_uncorrectable: u64,
    /// How Ampere and later GPUs replace bad memory.
    pub remapped_rows: Option<RemappedRows>,
    /// How earlier GPUs do that.
    pub retired_pages: Option<RetiredPages>,
    /// Whether its SRAM has had so many errors that NVIDIA takes it back.
    pub sram_threshold_exceeded: Option<bool>,
    /// What the driver asks for, by NVML's numbers: 0 is nothing, 1 a reset and 2 a reboot.
    pub recovery_action: Option<u32>,
    /// Whether each NVLink is up.
    pub links: Vec<bool>,
    /// CRC errors, replays and recoveries, all on the last link.
    pub link_errors: [u64; 3],
    /// `None` where there is no NVSwitch to register with.
    pub fabric: Option<Fabric>,
    /// Set where the kernel uses the GPU's memory as a NUMA node, as on Grace Hopper.
    pub numa_node: Option<u32>,
    /// Whether it has been passed through to a virtual machine.
    #[serde(default)]
    pub passed_through: bool,
    /// Whether ECC is switched on.
    pub ecc_enabled: Option<bool>,
    /// What its PCIe link has trained to.
    pub pcie_link: Option<PcieLink>,
    /// Packets that its PCIe link has sent again.
    pub pcie_replays: Option<u32>,
    /// Whether its InfoROM fails the checksum.
    pub inforom_corrupt: Option<bool>,
    /// The ids of the processes that compute on it.
    pub processes: Vec<u32>,
    /// The share of the time in which each process has a kernel running, by its id. One that is
    /// not here is idle.
    #[serde(default)]
    pub process_percent: BTreeMap<u32, u32>,
    /// For a MIG instance, how many of its GPU's seven compute slices it has.
    #[serde(default)]
    pub mig_slices: Option<u32>,
    /// How much of its memory is allocated.
    pub memory_used_mib: Option<u64>,
}

/// What identifies a board and its firmware.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Nameplate {
    /// The number that a vendor asks for in an RMA.
    pub serial: Option<String>,
    /// The board's part number.
    pub part_number: Option<String>,
    /// The version of the video BIOS.
    pub vbios: Option<String>,
    /// The version of the GSP's firmware.
    pub gsp: Option<String>,
    /// The version of the InfoROM's image.
    pub inforom: Option<String>,
}

/// A PCI address, whose function is always 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PciAddress {
    /// The first part of `0000:18:00.0`.
    pub domain: u32,
    /// The second part.
    pub bus: u32,
    /// The third part.
    pub device: u32,
}

/// A PCIe link's speed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PcieLink {
    /// 5 for Gen5.
    pub generation: u32,
    /// 16 for x16.
    pub lanes: u32,
}

/// One part of a GPU under MIG.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MigInstance {
    /// Its GPU instance id.
    pub id: u32,
    /// What calls on its handle report.
    pub gpu: Gpu,
}

/// The energy counter at one moment, from which it grows with the power drawn.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct EnergyCounter {
    /// Its value then.
    pub millijoules: u64,
    /// That moment, as Unix time.
    pub at_ms: u64,
}

/// Temperature limits that are given as distances from one temperature.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Margins {
    /// The temperature at which the margin is 0.
    pub zero_at: i32,
    /// The margin at which the driver slows the GPU down.
    pub limit: i32,
    /// The margin at which the hardware does.
    pub slowdown: i32,
}

/// What a GPU does under CUDA, which no passive check can see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Silicon {
    /// It computes rightly, at full speed
    #[default]
    Healthy,
    /// One bit of its memory is stuck
    FlipsMemory,
    /// One product or calculation in twenty has a wrong bit
    FlipsProducts,
    /// Every product and calculation has the same wrong bit
    Miscalculates,
    /// Only its tensor cores are faulty, and get one product in twenty wrong
    FlipsTensorProducts,
    /// All its work takes twice as long
    HalfSpeed,
    /// It heats up and slows down under the burn
    Overheats,
    /// Its work never ends
    Hangs,
}

/// What GPU Performance Monitoring (GPM) measures.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Activity {
    /// How busy the SMs are, in percent.
    pub sm: f64,
    /// How busy the tensor cores are, in percent.
    pub tensor: f64,
    /// How much of the memory's bandwidth is used, in percent.
    pub dram: f64,
    /// The NVLink traffic in each direction.
    pub nvlink_mib_s: f64,
}

/// Rows of memory that have been replaced by spare ones.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RemappedRows {
    /// Rows that were replaced for corrected errors.
    pub corrected: u32,
    /// Rows that were replaced for uncorrectable errors.
    pub uncorrectable: u32,
    /// Whether a remap waits for the next reset.
    pub pending: bool,
    /// Whether a remap has ever failed.
    pub failed: bool,
}

/// Pages of memory that have been taken out of use.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RetiredPages {
    /// Pages that were retired for repeated single-bit errors.
    pub single_bit: u32,
    /// Pages that were retired for a double-bit error.
    pub double_bit: u32,
    /// Whether a retirement waits for the next reset.
    pub pending: bool,
}

/// A GPU's registration with the NVLink fabric.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Fabric {
    /// Whether the registration has ended.
    pub completed: bool,
    /// How it ended, as one of NVML's return codes.
    pub status: u32,
    /// Whether a route to another GPU is broken.
    pub unhealthy_route: bool,
    /// Whether the fabric gives it less than its full bandwidth.
    pub degraded_bandwidth: bool,
    /// The version of `nvmlGpuFabricInfo` that the driver knows.
    pub version: u32,
}

impl Fabric {
    /// Registered, with nothing wrong.
    pub const HEALTHY: Self = Self {
        completed: true,
        status: 0,
        unhealthy_route: false,
        degraded_bandwidth: false,
        version: 3,
    };
    /// The registration ended with `NVML_ERROR_UNKNOWN`.
    pub const FAILED: Self = Self {
        status: 999,
        ..Self::HEALTHY
    };
}

impl EnergyCounter {
    /// The value of a GPU that has run for about a day.
    pub(crate) const AFTER_A_DAY_MJ: u64 = 1 << 36;

    pub(crate) fn now(millijoules: u64) -> Self {
        Self {
            millijoules,
            at_ms: now_ms(),
        }
    }
}

impl Gpu {
    /// An idle and healthy H100 SXM. The machine's name and the index decide its UUID.
    pub fn h100(machine: &str, index: u32) -> Self {
        let number = serial_number(machine, index);
        Self {
            name: "NVIDIA H100 80GB HBM3".into(),
            uuid: format!("GPU-{number:08x}-0000-4000-8000-{index:012x}"),
            nameplate: Nameplate {
                serial: Some(format!("165{number:010}")),
                part_number: Some("692-2G520-0200-000".into()),
                vbios: Some("96.00.99.00.01".into()),
                gsp: Some(DRIVER_VERSION.into()),
                inforom: Some("G520.0200.00.05".into()),
            },
            pci: PciAddress {
                bus: 0x18 + 0x12 * index,
                ..PciAddress::default()
            },
            device_id: 0x2330,
            minor: Some(index),
            mig: Some(false),
            busy_percent: Some(0),
            activity: Some(Activity::default()),
            sm_mhz: Some(IDLE_MHZ),
            max_sm_mhz: Some(1980),
            clock_reasons: Some(clock_reason::IDLE),
            power_mw: Some(IDLE_MW),
            power_limit_mw: Some(700_000),
            default_power_limit_mw: Some(700_000),
            energy: Some(EnergyCounter::now(EnergyCounter::AFTER_A_DAY_MJ)),
            temperature: Some(IDLE_CELSIUS),
            memory_temperature: Some(35),
            margins: Some(Margins {
                zero_at: 87,
                limit: 0,
                slowdown: -2,
            }),
            corrected: Some(0),
            uncorrectable: Some(0),
            remapped_rows: Some(RemappedRows::default()),
            sram_threshold_exceeded: Some(false),
            recovery_action: Some(0),
            links: vec![true; 18],
            ecc_enabled: Some(true),
            pcie_link: Some(PcieLink {
                generation: 5,
                lanes: 16,
            }),
            pcie_replays: Some(0),
            inforom_corrupt: Some(false),
            memory_used_mib: Some(1),
            fabric: Some(Fabric::HEALTHY),
            ..Self::default()
        }
    }

    /// What the energy counter reads at this moment.
    pub fn energy_mj(&self) -> Option<u64> {
        let counter = self.energy?;
        let elapsed_ms = now_ms().saturating_sub(counter.at_ms);
        Some(counter.millijoules + u64::from(self.power_mw?) * elapsed_ms / 1000)
    }

    /// Sets the utilisation, with the power, clock and heat that go with it.
    pub fn load(&mut self, percent: u32) {
        // The energy so far was used at the old power.
        self.energy = self.energy_mj().map(EnergyCounter::now);

        self.busy_percent = Some(percent);
        self.memory_percent = percent / 2;
        if let Some(activity) = &mut self.activity {
            let busy = f64::from(percent);
            *activity = Activity {
                sm: busy * 0.9,
                tensor: busy * 0.6,
                dram: busy * 0.4,
                nvlink_mib_s: busy * 500.0,
            };
        }

        self.power_mw = Some(IDLE_MW + 6_000 * percent);
        self.temperature = Some(IDLE_CELSIUS + percent.cast_signed() * 2 / 5);
        if percent == 0 {
            self.sm_mhz = Some(IDLE_MHZ);
            self.clock_reasons = Some(clock_reason::IDLE);
        } else {
            self.sm_mhz = self.max_sm_mhz;
            self.clock_reasons = Some(0);
        }
    }

    /// Makes it look like a collective that waits for a rank which never comes.
    pub fn hang(&mut self) {
        self.load(100);
        self.power_mw = Some(104_000);
        self.memory_percent = 0;
        if let Some(activity) = &mut self.activity {
            *activity = Activity {
                sm: 18.0,
                ..Activity::default()
            };
        }
    }

    /// Clears what a GPU reset clears.
    pub fn reset(&mut self) {
        set_if_supported(&mut self.energy, EnergyCounter::now(0));
        set_if_supported(&mut self.corrected, 0);
        set_if_supported(&mut self.uncorrectable, 0);
        set_if_supported(&mut self.recovery_action, 0);
        if let Some(rows) = &mut self.remapped_rows {
            rows.pending = false;
        }
        if let Some(pages) = &mut self.retired_pages {
            pages.pending = false;
        }
        self.links.fill(true);
        self.link_errors = [0; 3];
    }

    /// This GPU, moved to where `other` is. The address and the minor belong to the slot.
    pub(crate) fn in_slot_of(self, other: &Self) -> Self {
        Self {
            pci: other.pci,
            minor: other.minor,
            ..self
        }
    }
}

/// Changes a reading, unless the GPU does not have it.
pub(crate) fn set_if_supported<T>(reading: &mut Option<T>, value: T) {
    if reading.is_some() {
        *reading = Some(value);
    }
}

/// A hash that is the same in every run, since tests expect certain UUIDs.
fn serial_number(machine: &str, index: u32) -> u32 {
    let mut hash: u32 = 0x5eed;
    for part in machine.bytes().map(u32::from).chain([index]) {
        hash = (hash ^ part).wrapping_mul(0x9e37_79b1).rotate_left(13);
    }
    hash
}
