//! The parts of the reference that come from the code. `make docs` runs these to rewrite them.

use std::collections::BTreeMap;
use std::{fs, mem};

use gpuvet_lab::Standalone;
use gpuvet_lab::manual::{assert_generated, top};
use gpuvet_model::checks::catalog;
use gpuvet_model::config::Config;
use gpuvet_model::messages::Status;
use gpuvet_report::metrics;
use gpuvet_sim::Machine;

/// The options that every command has, as their lines in a help text begin.
const COMMON_OPTIONS: [&str; 4] = ["--config ", "--json ", "-h, --help ", "-V, --version "];

/// One line of a Markdown table.
fn row(cells: &[&str]) -> String {
    let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// The first two lines of a Markdown table.
fn header(titles: &[&str]) -> String {
    format!("{}|{}\n", row(titles), "---|".repeat(titles.len()))
}

#[test]
fn checks() {
    let mut table = header(&["Check", "Signal", "Severity", "Remedy"]);
    for rule in catalog::all_rules(&Config::default()) {
        let check = format!("`{}`", rule.check);
        table += &row(&[&check, &rule.signal, rule.severity, rule.remedy]);
    }
    assert_generated("docs/reference/checks.md", "checks", &table);
}

/// A table of the metric families in Prometheus's text format.
fn metrics_table(exposition: &str) -> String {
    let mut table = header(&["Metric", "Meaning"]);
    for line in exposition.lines() {
        if let Some(family) = line.strip_prefix("# HELP ") {
            let (name, help) = family.split_once(' ').unwrap();
            table += &row(&[&format!("`{name}`"), help]);
        }
    }
    table
}

#[test]
fn metric_families() {
    let page = "docs/reference/metrics.md";

    let of_node = metrics::of_node("n1", &Status::default(), metrics::JobNames::Numbers).unwrap();
    assert_generated(page, "node metrics", &metrics_table(&of_node));

    let mut of_cluster = String::new();
    let cluster = metrics::ClusterMetrics::default();
    metrics::encode(&mut of_cluster, cluster).unwrap();
    assert_generated(page, "cluster metrics", &metrics_table(&of_cluster));

    let mut of_agent = String::new();
    metrics::encode(&mut of_agent, metrics::AgentMetrics::default()).unwrap();
    assert_generated(page, "agent metrics", &metrics_table(&of_agent));
}

/// The short help of an installed program, or of one of its subcommands.
fn help_of(host: &Standalone, program: &str, subcommand: &[&str]) -> String {
    let mut command = host.command(program);
    let output = command.args(subcommand).arg("-h").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The subcommands that a help text lists, without clap's own `help`.
fn subcommands(help: &str) -> Vec<&str> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect()
}

fn is_common_option(line: &str) -> bool {
    let line = line.trim_start();
    COMMON_OPTIONS.iter().any(|option| line.starts_with(option))
}

fn without_common_options(help: &str) -> String {
    let mut paragraphs = Vec::new();
    for paragraph in help.split("\n\n") {
        let mut lines: Vec<&str> = paragraph.lines().collect();
        lines.retain(|line| !is_common_option(line));
        if lines != ["Options:"] {
            paragraphs.push(lines.join("\n"));
        }
    }
    paragraphs.join("\n\n")
}

fn help_section(title: &str, help: &str) -> String {
    let lines: Vec<&str> = help.lines().map(str::trim_end).collect();
    format!("## {title}\n\n```text\n{}\n```\n\n", lines.join("\n"))
}

/// A section for a command of `gpuvet`, and then one for each command below it.
fn command_sections(host: &Standalone, command: &[&str]) -> String {
    let help = help_of(host, "bin/gpuvet", command);
    let mut sections = if command.is_empty() {
        help_section("gpuvet", &help)
    } else {
        let title = format!("gpuvet {}", command.join(" "));
        help_section(&title, &without_common_options(&help))
    };

    for subcommand in subcommands(&help) {
        sections += &command_sections(host, &[command, &[subcommand]].concat());
    }
    sections
}

#[test]
fn commands() {
    let host = Standalone::new(&Machine::default());
    let mut sections = command_sections(&host, &[]);
    sections += &help_section("The hooks", &help_of(&host, "sbin/gpuvet-prolog", &[]));
    assert_generated("docs/reference/commands.md", "commands", &sections);
}

/// The example config as Markdown. Each comment describes the table or the key that follows it.
fn config_tables(example: &str) -> String {
    let columns = header(&["Key", "Default", "Meaning"]);
    let mut tables = format!("## The mode\n\n{columns}");
    let mut comment = Vec::new();

    for line in example.lines() {
        if let Some(words) = line.strip_prefix("# ") {
            comment.push(words);
            continue;
        }

        let description = mem::take(&mut comment);
        let setting = line.trim_start_matches("#: ");
        if setting.starts_with('[') {
            tables += &format!(
                "\n## `{setting}`\n\n{}\n\n{columns}",
                description.join("\n")
            );
        } else if let Some((key, value)) = setting.split_once(" = ") {
            let default = if line.starts_with("#: ") {
                format!("*for example* `{value}`")
            } else {
                format!("`{value}`")
            };
            tables += &row(&[&format!("`{key}`"), &default, &description.join(" ")]);
        }
    }
    tables
}

#[test]
fn config_keys() {
    let example = fs::read_to_string(top().join("conf/gpuvet.toml")).unwrap();
    let tables = config_tables(&example);
    assert_generated("docs/reference/config.md", "config", &tables);
}

/// The rows of a table in `model/data`, each with its cells by the names of their columns.
fn data_rows(file: &str) -> Vec<BTreeMap<String, String>> {
    let text = fs::read_to_string(top().join("model/data").join(file)).unwrap();
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let titles = lines.next().unwrap();

    let mut rows = Vec::new();
    for line in lines {
        let names = titles.split('\t').map(String::from);
        let cells = line.split('\t').map(String::from);
        rows.push(names.zip(cells).collect());
    }
    rows
}

#[test]
fn boards() {
    let pass_marks = data_rows("pass-marks.tsv");
    let mut table = header(&[
        "Board",
        "PCI device",
        "NVLinks",
        "PCIe generation",
        "Idle power (W)",
        "Pass marks",
    ]);

    for board in data_rows("boards.tsv") {
        let device = &board["device"];
        let has_marks = pass_marks.iter().any(|marks| marks["device"] == *device);
        table += &row(&[
            &board["name"],
            &format!("`{device}`"),
            &board["nvlinks"],
            &board["pcie_generation"],
            &board["idle_w"],
            if has_marks { "Yes" } else { "" },
        ]);
    }
    assert_generated("docs/reference/hardware.md", "boards", &table);
}
