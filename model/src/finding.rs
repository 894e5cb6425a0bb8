//! What a check found, how bad it is, and what mends it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::GpuRef;

/// Declares an enum whose variants have one public name, the same in JSON, text and data tables.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// From mildest to worst.
    Severity {
        Warn = "warn",
        Unknown = "unknown",
        Degraded = "degraded",
        Failed = "failed",
    }
}

impl Severity {
    pub fn drains(self) -> bool {
        self >= Self::Degraded
    }
}

named! {
    /// From least to most work.
    Remedy {
        None = "none",
        Reset = "reset",
        Reboot = "reboot",
        Service = "service",
    }
}

named! {
    /// Of two faults that are equally bad, the one whose check comes first here explains the other.
    Check {
        Xid = "xid",
        GpuLost = "gpu_lost",
        GpuCount = "gpu_count",
        Driver = "driver",
        EccUncorrectable = "ecc_uncorrectable",
        RowRemap = "row_remap",
        RetiredPages = "retired_pages",
        SramThreshold = "sram_threshold",
        Fabric = "fabric",
        NvLinkDown = "nvlink_down",
        NvLinkErrors = "nvlink_errors",
        Temperature = "temperature",
        ThermalSlowdown = "thermal_slowdown",
        PowerBrake = "power_brake",
        RecoveryAction = "recovery_action",
        XidRepeats = "xid_repeats",
        EccCorrected = "ecc_corrected",
        EccMode = "ecc_mode",
        Inforom = "inforom",
        NvLinkCrcHourly = "nvlink_crc_hourly",
        PcieLink = "pcie_link",
        PcieReplays = "pcie_replays",
        PowerLimit = "power_limit",
        HotterThanSiblings = "hotter_than_siblings",
        SlowerThanSiblings = "slower_than_siblings",
        ThermalDrift = "thermal_drift",
        Leftovers = "leftovers",
        Sxid = "sxid",
        Aer = "aer",
        Edac = "edac",
        Mce = "mce",
        Nic = "nic",
        Nvme = "nvme",
        FabricManager = "fabric_manager",
        PortState = "port_state",
        PortFlaps = "port_flaps",
        PortErrors = "port_errors",
        AerRate = "aer_rate",
        EdacRate = "edac_rate",
        HostTemperature = "host_temperature",
        Fan = "fan",
        Bmc = "bmc",
        NodePower = "node_power",
        NvmeHealth = "nvme_health",
        Site = "site",
        Flapping = "flapping",
        KernelLog = "kernel_log",
        SlurmConfig = "slurm_config",
        State = "state",
    }
}

impl Check {
    /// Reports that something happened, and not how things stand. So passing later clears nothing.
    pub fn is_event(self) -> bool {
        use Check::*;
        let logged = matches!(self, Xid | XidRepeats | Sxid | Aer | Edac | Mce | Nic | Nvme);
        let counted = matches!(self, EccUncorrectable | EccCorrected | NvLinkErrors | NvLinkCrcHourly | PcieReplays);
        logged || counted || matches!(self, PortFlaps | PortErrors | AerRate | EdacRate | Flapping)
    }

    /// Read from sysfs or a tool, apart from NVML's probe.
    pub fn is_of_the_host(self) -> bool {
        (Self::FabricManager..=Self::Site).contains(&self)
    }
}

named! {
    /// The answer for a whole node.
    Verdict {
        Ok = "ok",
        Warn = "warn",
        Unknown = "unknown",
        Drain = "drain",
    }
}

impl Verdict {
    pub fn of<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        match findings.into_iter().map(|finding| finding.severity).max() {
            None => Self::Ok,
            Some(Severity::Warn) => Self::Warn,
            Some(Severity::Unknown) => Self::Unknown,
            Some(Severity::Degraded | Severity::Failed) => Self::Drain,
        }
    }

    /// As Nagios plugins exit.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Ok => 0,
            Self::Warn => 1,
            Self::Drain => 2,
            Self::Unknown => 3,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// `None` where the finding concerns the node.
    pub gpu: Option<GpuRef>,
    /// The port, disk, sensor or site check, where it is not a GPU.
    #[serde(default)]
    pub part: Option<String>,
    pub severity: Severity,
    pub remedy: Remedy,
    /// A word or two, short enough for `sinfo -R`.
    pub cause: String,
    /// The evidence and the threshold; reads on from the cause.
    pub detail: String,
}

impl Finding {
    pub fn unknown(check: Check, gpu: Option<GpuRef>, why: &str) -> Self {
        Self {
            check,
            gpu,
            part: None,
            severity: Severity::Unknown,
            remedy: Remedy::None,
            cause: check.name().into(),
            detail: format!("not known: {why}"),
        }
    }

    /// Whether this is the answer of the same check for the same device.
    pub fn concerns(&self, check: Check, gpu: Option<&GpuRef>) -> bool {
        self.check == check
            && match (&self.gpu, gpu) {
                (Some(ours), Some(theirs)) => ours.is(theirs),
                (ours, theirs) => ours.is_none() && theirs.is_none(),
            }
    }

    pub fn is_same_matter(&self, other: &Self) -> bool {
        self.concerns(other.check, other.gpu.as_ref()) && self.part == other.part
    }

    /// Whether draining for this counts against the fleet's budget: it may strike many nodes, or may be a false alarm.
    pub fn is_under_budget(&self) -> bool {
        // A bad upgrade also shows as GPUs that all fail to start, or that never join the fabric.
        let software = match self.check {
            Check::Driver => true,
            Check::Xid => self.cause == crate::ledger::INIT_FAILED,
            Check::GpuCount => self.cause.starts_with("0 of "),
            Check::Fabric => self.remedy == Remedy::Reboot,
            _ => false,
        };
        software || self.severity == Severity::Degraded && self.check != Check::Flapping
    }

    /// A needed reboot (as for a lost GPU) and a fabric fault break every GPU job. So may a fault on an unknown GPU.
    pub fn touches_every_gpu(&self) -> bool {
        self.remedy == Remedy::Reboot
            || self.check == Check::Fabric
            || self.gpu.as_ref().is_none_or(|gpu| gpu.uuid.is_none())
    }

    /// The device and the cause: `GPU3 Xid 79`.
    pub fn headline(&self) -> String {
        match (&self.gpu, &self.part) {
            (Some(gpu), _) => format!("{gpu} {}", self.cause),
            (None, Some(part)) => format!("{part} {}", self.cause),
            (None, None) => self.cause.clone(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.headline(), self.detail)
    }
}

/// Someone else's text, made fit for one line of a log or a terminal.
pub fn one_line(text: &str) -> String {
    text.trim().chars().take(160).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
