//! `gpuvet check`.

use std::path::Path;

use anyhow::Result;
use comfy_table::{Table, presets};
use gpuvet_engine::{Context, flow};
use gpuvet_model::config::Mode;
use gpuvet_model::finding::{Finding, Verdict};
use gpuvet_model::id::GpuRef;
use gpuvet_model::reading::{Devices, Driver, Gpu, Reading};
use gpuvet_model::reason;
use serde::Serialize;

use crate::Output;

#[derive(Serialize)]
struct Report<'a> {
    verdict: Verdict,
    node: &'a str,
    mode: Mode,
    /// The drain reason that these findings give.
    reason: Option<String>,
    findings: Vec<&'a Finding>,
    driver_version: Option<&'a str>,
    gpus: &'a [Gpu],
}

pub fn run(config: Option<&Path>, json: bool) -> Result<Output> {
    let context = Context::discover(config)?;
    let (probe, memory) = flow::look(&context)?;
    let devices = match probe.map(|probe| probe.driver) {
        Some(Driver::Ready(devices)) => devices,
        _ => Devices::default(),
    };
    let findings = memory.findings();
    let report = Report {
        verdict: Verdict::of(findings.iter().copied()),
        node: &context.site.node,
        mode: context.config.mode,
        reason: memory.ledger.draining().next().map(|fault| reason::format(&fault.finding)),
        findings,
        driver_version: devices.driver_version.as_deref(),
        gpus: &devices.gpus,
    };
    let text = if json { serde_json::to_string_pretty(&report)? } else { report.for_people() };
    Ok(Output { text: text + "\n", verdict: report.verdict })
}

impl Report<'_> {
    fn for_people(&self) -> String {
        let mut summary = format!("{}: {}", self.node, self.verdict.name().to_uppercase());
        summary += &match (self.gpus.len(), self.driver_version) {
            (1, Some(version)) => format!(", 1 GPU, driver {version}"),
            (count, Some(version)) => format!(", {count} GPUs, driver {version}"),
            _ if self.findings.is_empty() => ", no NVIDIA GPUs".into(),
            _ => String::new(),
        };
        if self.mode == Mode::Observe {
            summary += " (observe mode: nothing is drained)";
        }
        let gpus = table(
            ["GPU", "UUID", "PCI", "NAME", "BUSY", "POWER", "TEMP", "MEM TEMP", "UNC ECC", "NVLINKS", "STATE"],
            self.gpus.iter().map(|gpu| self.gpu_row(gpu)),
        );
        let findings = table(
            ["SEVERITY", "CHECK", "NEXT", "FINDING"],
            self.findings.iter().map(|found| {
                [&found.severity as &dyn ToString, &found.check, &found.remedy, found].map(ToString::to_string)
            }),
        );
        [Some(summary), gpus, findings].into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }

    fn gpu_row(&self, gpu: &Gpu) -> [String; 11] {
        let name = GpuRef::from(&gpu.id);
        let worst = self.findings.iter().find(|finding| finding.gpu.as_ref().is_some_and(|faulty| faulty.is(&name)));
        [
            gpu.id.index.to_string(),
            gpu.id.uuid.short().into(),
            gpu.id.pci.to_string(),
            gpu.name.clone(),
            cell(&gpu.busy_percent, |percent| format!("{percent}%")),
            cell(&gpu.power, |power| format!("{} W", power.0 / 1000)),
            cell(&gpu.thermal.gpu, ToString::to_string),
            cell(&gpu.thermal.memory, ToString::to_string),
            cell(&gpu.ecc.uncorrectable, ToString::to_string),
            cell(&gpu.nvlink.links, |links| format!("{}/{}", links.up, links.total)),
            worst.map_or("ok", |finding| finding.severity.name()).into(),
        ]
    }
}

fn cell<T>(reading: &Reading<T>, show: impl Fn(&T) -> String) -> String {
    match reading {
        Reading::Value(value) => show(value),
        Reading::NotApplicable => "n/a".into(),
        Reading::Unknown(_) => "unknown".into(),
    }
}

/// `None` if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    (!table.is_empty()).then(|| table.trim_fmt())
}
