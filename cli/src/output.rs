//! What a command has to say, for people and as JSON.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gpuvet_model::checks::{Finding, Verdict};
use gpuvet_model::types::text::{is_unprintable, printable};
use serde::Serialize;
use serde_json::json;

const KUBERNETES_KEYS: [(&str, &str); 2] =
    [("slurm", "kubernetes"), ("slurm_error", "kubernetes_error")];

/// A command's result in both forms, of which `--json` picks one.
pub struct Output {
    /// For people. If it is empty, not even a newline is printed.
    pub text: String,
    /// For programs.
    pub json: String,
    /// The exit status.
    pub status: u8,
}

impl Output {
    /// For the watcher: the milliseconds until it is to run this command again, or `idle`.
    pub fn next_round(wait: Option<Duration>) -> Result<Self> {
        let text = match wait {
            // Rounded up, so that the work is due by then.
            Some(wait) => (wait.as_millis() + 1).to_string(),
            None => "idle".into(),
        };
        Self::new(text, &(), 0)
    }

    /// An output whose JSON is `value`, indented.
    pub fn new(text: String, value: &impl Serialize, status: u8) -> Result<Self> {
        Ok(Self {
            text,
            json: serde_json::to_string_pretty(value)?,
            status,
        })
    }

    /// The output of a command that has printed all by itself, in either form.
    pub fn none() -> Self {
        Self {
            text: String::new(),
            json: String::new(),
            status: 0,
        }
    }

    /// Renames the keys that are named after Slurm. Only a key can begin a line of the JSON and end
    /// in a colon, since a string has no line end and no bare quote.
    pub fn with_keys_for_kubernetes(mut self) -> Self {
        let rename = |line: &str| {
            let (key, _) = line.trim_start().strip_prefix('"')?.split_once("\": ")?;
            let (_, new) = KUBERNETES_KEYS.iter().find(|(old, _)| *old == key)?;
            Some(line.replacen(key, new, 1))
        };
        let lines = self.json.lines();
        let lines = lines.map(|line| rename(line).unwrap_or_else(|| line.into()));
        self.json = Vec::from_iter(lines).join("\n");
        self
    }

    /// One of the forms, as it is printed.
    pub fn form(&self, as_json: bool) -> Cow<'_, str> {
        match as_json {
            true => escape_unprintable(&self.json).into(),
            false => self.text.as_str().into(),
        }
    }

    /// Writes one of the forms to standard output, and returns the status to exit with.
    pub fn print(&self, as_json: bool) -> ExitCode {
        let form = self.form(as_json);
        if form.is_empty() {
            return self.status.into();
        }
        match writeln!(io::stdout(), "{form}") {
            // A reader such as `head` may leave early.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                eprintln!("gpuvet: cannot write the result: {error}");
                could_not_run()
            }
            _ => self.status.into(),
        }
    }
}

/// The same JSON, with an escape also for the unprintable characters that JSON allows.
fn escape_unprintable(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Reports a command that failed. Its JSON has the keys that a monitor reads after any check.
pub fn print_error(error: &anyhow::Error, as_json: bool) -> ExitCode {
    let message = format!("{error:#}");
    let lines: Vec<String> = message.lines().map(printable).collect();
    eprintln!("gpuvet: {}", lines.join("\n"));
    let json = json!({
        "verdict": Verdict::Unknown,
        "findings": [],
        "events": [],
        "error": message,
    });
    let output = Output {
        text: String::new(),
        json: format!("{json:#}"),
        status: Verdict::Unknown.exit_code(),
    };
    output.print(as_json)
}

/// The status of any command that fails, which Nagios reads as "unknown".
pub fn could_not_run() -> ExitCode {
    Verdict::Unknown.exit_code().into()
}

/// Aligns the rows under the header. `None` if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    gpuvet_report::page::columns(&header, rows)
}

/// A table with a row for each finding. `None` if there are none.
pub fn findings_table(findings: &[Finding]) -> Option<String> {
    let header = ["SEVERITY", "CHECK", "NEXT", "FINDING"];
    table(header, findings.iter().map(finding_row))
}

fn finding_row(finding: &Finding) -> [String; 4] {
    let mut text = finding.to_string();
    // A saved log knows a GPU only by its address.
    if let Some(gpu) = &finding.gpu
        && gpu.index.is_none()
        && let Some(pci) = gpu.pci
    {
        text += &format!(" [{pci}]");
    }
    if let Some(overridden) = finding.overridden {
        text += &format!(" (by an override; default {})", overridden.default_severity);
    }
    [
        finding.severity.to_string(),
        finding.check.to_string(),
        finding.remedy.to_string(),
        text,
    ]
}

/// Joins the parts that are there, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    let present: Vec<String> = parts.into_iter().flatten().collect();
    present.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_are_renamed_for_kubernetes() {
        let note = "\n\"slurm\": ";
        let value = json!({"slurm": {"slurm_error": "slurm", "notes": ["slurm", note]}});
        let output = Output::new(String::new(), &value, 0).unwrap();
        let renamed: serde_json::Value = output.with_keys_for_kubernetes().json.parse().unwrap();
        let inner = json!({"kubernetes_error": "slurm", "notes": ["slurm", note]});
        assert_eq!(renamed, json!({"kubernetes": inner}));
    }

    #[test]
    fn json_keeps_its_value_and_cannot_act_on_a_terminal() {
        let value = json!({"name": "a\x1b\x7f\u{9b}\u{202e}ü"});
        let json = escape_unprintable(&format!("{value:#}"));
        assert_eq!(json, "{\n  \"name\": \"a\\u001b\\u007f\\u009b\\u202eü\"\n}");
        assert_eq!(json.parse::<serde_json::Value>().unwrap(), value);
    }
}
