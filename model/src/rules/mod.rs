//! The rules. Each takes readings and gives one [`Outcome`].

mod ecc;
mod nvlink;
pub mod presence;
mod thermal;

use std::time::Duration;

pub use ecc::{Advice, recovery_action};

use crate::config::Config;
use crate::finding::{Check, Remedy, Severity};
use crate::history::Trend;
use crate::reading::{Devices, Gpu, Reading};

/// For this long after boot, a driver or fabric that is not ready yet is unknown and not faulty.
pub const COLD_START: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Pass,
    NotApplicable,
    Unknown(String),
    Found(Symptom),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Symptom {
    pub severity: Severity,
    pub remedy: Remedy,
    pub cause: String,
    pub detail: String,
}

/// All that a rule may know about one GPU.
pub struct Case<'a> {
    pub gpu: &'a Gpu,
    pub trend: &'a Trend,
    pub node: &'a Devices,
    pub cold: bool,
    pub config: &'a Config,
}

pub type GpuRule = fn(&Case) -> Outcome;

pub const GPU_RULES: &[(Check, GpuRule)] = &[
    (Check::EccUncorrectable, ecc::uncorrectable),
    (Check::RowRemap, ecc::row_remap),
    (Check::RetiredPages, ecc::retired_pages),
    (Check::SramThreshold, ecc::sram_threshold),
    (Check::RecoveryAction, ecc::driver_advice),
    (Check::NvLinkDown, nvlink::links_down),
    (Check::NvLinkErrors, nvlink::error_rates),
    (Check::Fabric, nvlink::fabric),
    (Check::Temperature, thermal::temperature),
    (Check::ThermalSlowdown, thermal::slowdown),
    (Check::PowerBrake, thermal::power_brake),
];

fn found(severity: Severity, remedy: Remedy, cause: &str, detail: impl Into<String>) -> Outcome {
    Outcome::Found(Symptom { severity, remedy, cause: cause.into(), detail: detail.into() })
}

fn warn(cause: &str, detail: impl Into<String>) -> Outcome {
    found(Severity::Warn, Remedy::None, cause, detail)
}

/// Applies `rule` to a reading that has a value.
fn given<T: Copy>(reading: &Reading<T>, rule: impl FnOnce(T) -> Outcome) -> Outcome {
    match reading {
        Reading::Value(value) => rule(*value),
        Reading::NotApplicable => Outcome::NotApplicable,
        Reading::Unknown(why) => Outcome::Unknown(why.clone()),
    }
}
