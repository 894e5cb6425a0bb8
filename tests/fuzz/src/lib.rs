//! Feeds arbitrary bytes to gpuvet's parsers. None may panic, hang or run out of memory.
//!
//! `cases/` has a first input for each parser. An input that breaks one goes there too.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use gpuvet_capacity::input::{Dialect, Input, KnownTimes, Purpose, outages, sacct};
use gpuvet_capacity::planning::options::SizingOptions;
use gpuvet_capacity::planning::outages::Maintenance;
use gpuvet_capacity::planning::stranded::{NodeSize, NodeSizes};
use gpuvet_capacity::planning::summary::{Sources, Summary};
use gpuvet_capacity::planning::{sizing, spares};
use gpuvet_fleet::analysis;
use gpuvet_model::checks::judge_host;
use gpuvet_model::checks::rules::host::HostCase;
use gpuvet_model::config::Config;
use gpuvet_model::config::job_options::{self, JobOptions};
use gpuvet_model::goodput::{Attempt, Comment, JobSummary, Update};
use gpuvet_model::health::reason;
use gpuvet_model::health::scan::Scan;
use gpuvet_model::install::gres;
use gpuvet_model::install::slurm_conf::logical_lines;
use gpuvet_model::live::{JobView, nccl};
use gpuvet_model::readings::Reading;
use gpuvet_model::readings::allocation::Allocation;
use gpuvet_model::readings::expected_gpus::DeviceFile;
use gpuvet_model::readings::host::Host;
use gpuvet_model::timings::{Hardware, JobTimings, Record, Tally, words};
use gpuvet_model::types::hostlist;
use gpuvet_model::types::id::JobId;
use gpuvet_model::types::time::UnixTime;
use gpuvet_model::{load_test, messages};
use rustix::fs::{MemfdFlags, memfd_create};

/// Gives the input to the parser that its first byte picks, and then uses what that has read.
pub fn parse(input: &[u8]) {
    let Some((parser, bytes)) = input.split_first() else {
        return;
    };
    let text = &*String::from_utf8_lossy(bytes);
    match parser {
        b'a' => accounting(bytes),
        b'c' => comment(text),
        b'g' => gres_conf(text),
        b'h' => node_list(text),
        b'i' => inspector_records(bytes),
        b'j' => job_options(text),
        b'k' => kernel_log(bytes),
        b'n' => nccl_answers(text),
        b'o' => outage_list(bytes),
        b't' => drop(Config::parse(text)),
        b'v' => vendor_output(text),
        _ => {}
    }
}

fn inspector_records(bytes: &[u8]) {
    let mut tally = Tally::default();
    for record in bytes.split(|&byte| byte == b'\n').filter_map(Record::parse) {
        tally.add(&record);
    }
    let timings = JobTimings::of([("n1", &tally.to_send(Hardware::default()))]);
    words::table(&timings);
    words::verdict(&timings);
}

/// The bytes as a file in memory.
fn file(bytes: &[u8]) -> Input {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).expect("a file"));
    file.write_all(bytes).expect("enough memory");
    Input::of("input", file)
}

/// How a file is read in the autumn of 2026, with `--skip-bad-rows`.
fn dialect() -> Dialect {
    Dialect {
        skip_bad_rows: true,
        known_times: Some(KnownTimes {
            now: 1_793_000_000,
            since: None,
            until: None,
        }),
        ..Dialect::default()
    }
}

fn accounting(bytes: &[u8]) {
    report(bytes);
    size(bytes);
}

fn report(bytes: &[u8]) {
    let Ok(export) = sacct::read(&file(bytes), &dialect(), Purpose::Report, &[], None) else {
        return;
    };
    let sources = Sources {
        history: &export.history,
        period: export.history.span(),
        node_sizes: NodeSizes {
            usual: Some(NodeSize { gpus: 4, cpus: 8 }),
            ..NodeSizes::default()
        },
        outages: None,
        maintenance: Maintenance::default(),
        gpus: None,
        nodes: None,
        rate: None,
        days_for_all_groups: true,
        job_nodes: Vec::new(),
        saving_takes: Duration::from_mins(5),
        availability_percent: None,
        cluster_since: None,
        owner: None,
    };
    // Refusing it is fine.
    let _ = Summary::new(&sources, &Config::default());
}

fn size(bytes: &[u8]) {
    let Ok(export) = sacct::read(&file(bytes), &dialect(), Purpose::Sizing, &[], None) else {
        return;
    };
    let mut history = export.history;
    let period = history.span();

    let window = Duration::from_hours(4);
    let options = SizingOptions {
        usable_h: 20.0,
        window,
        spare: 1,
        rate: None,
        kinds: Vec::new(),
        candidates: Vec::new(),
        present_gpus: None,
        long_wait: window,
        long_wait_days: 3,
    };
    sizing::size(&mut history, &period, &options);
}

fn outage_list(bytes: &[u8]) {
    let Ok(read) = outages::read(&file(bytes), &dialect(), outages::Listing::OutagesInAnyUnit)
    else {
        return;
    };
    if let Some(period) = read.outages.extent().filter(|period| !period.is_empty()) {
        spares::needed(&read.outages, &period, read.outages.node_count(), 0.99);
    }

    let maintenance = Maintenance::new(read.outages.clone());
    if let Ok(left) = read.outages.without(&maintenance) {
        let extent = left.extent();
        assert!(left.open_count() == 0, "{extent:?}");
    }
}

/// Whatever a field holds, a comment that is written to it can be read back.
fn comment(field: &str) {
    let ours = Comment {
        nodes: (u32::MAX, u32::MAX),
        seen: 100.0,
        ..Comment::default()
    };
    if let Update::Write(text) = ours.update(field) {
        assert_eq!(Comment::parse(&text), Some(ours), "{text}");
    }

    let end = UnixTime(9000);
    let attempt = Attempt {
        comment: field.into(),
        end: Some(end),
        ..Attempt::default()
    };
    JobSummary::of(vec![attempt], end).advice();

    // A drain's reason is another field that anyone may have written.
    reason::ParsedReason::parse(field);
}

fn gres_conf(text: &str) {
    let lines = logical_lines(text);
    let expected = gres::expected_gpus("n1", None, &lines, &lines, DeviceFile::named)
        .ok()
        .flatten();
    let allocation = Allocation {
        mig_order: None,
        positions: text.lines().last().unwrap_or_default(),
        visible: text,
        mig_minors: text,
    };
    allocation.resolve(expected.as_ref(), &[]);
}

/// A list contains each name that it expands to.
fn node_list(list: &str) {
    let names = hostlist::expand(list).unwrap_or_default();
    assert_eq!(hostlist::count(list).unwrap_or(0), names.len());
    for name in names.iter().take(8) {
        assert!(hostlist::contains(list, name), "{name}");
    }
    // This number is too long for any integer type.
    hostlist::contains(list, "n0000000000000000000000000000000000000001");
}

fn job_options(value: &str) {
    let mut given = JobOptions::default();
    for option in &job_options::ALL {
        // Refusing a value is fine.
        let _ = given.set(&option.name.to_string_lossy(), value);
    }
    given.checkpoint_path(JobId(7));
}

/// Whatever a log holds, its findings give reasons that Slurm can store and show.
fn kernel_log(bytes: &[u8]) {
    let config = Config::default();
    let mut scan = Scan::new(&config);
    scan.feed(bytes);
    // Most inputs are no JSON.
    let _ = scan.feed_json(&mut serde_json::Deserializer::from_slice(bytes));
    for finding in scan.finish().1 {
        let reason = reason::format(&finding);
        assert!(
            reason.len() <= 255 && !reason.contains(char::is_control),
            "{reason}"
        );
    }
}

/// Whatever a job answers, none of its text reaches the comment. A NUL parts two answers.
fn nccl_answers(text: &str) {
    nccl::listener::Listener::parse(text);
    let (earlier, later) = text.split_once('\0').unwrap_or((text, text));
    let [Ok(earlier), Ok(later)] = [earlier, later].map(nccl::Answer::parse) else {
        return;
    };
    let outcome = nccl::diagnose(&earlier, &later);
    let report = nccl::report(JobId(7), outcome, &JobView::default());
    let value = report.for_comment().unwrap_or_default();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || ":+".contains(it);
    assert!(value.len() < 64 && value.chars().all(is_plain), "{value}");
}

/// Gives the same text to every parser of another program's output.
fn vendor_output(text: &str) {
    let config = Config::default();
    let baselines = load_test::Baselines::default();
    load_test::judge_dcgm(text, &[]);
    load_test::all_reduce(text);
    load_test::judge_link(text, "mlx5_0", 400);
    load_test::judge_storage(text, 8, &baselines, &config);
    analysis::racks(text, &Default::default());
    messages::HostStatus::from_tools(Some(text), &[("nvme0".into(), Reading::Value(text.into()))]);

    let host = Host {
        bmc_sensors: Some(Reading::Value(text.into())),
        ..Default::default()
    };
    let case = HostCase {
        config: &config,
        expect: Some(&config.expected("n1", "")),
        gpu_model: None,
        cold: false,
        fabric_joined: None,
        faulty_parts: &[],
        now: &Default::default(),
    };
    judge_host(&case, &[], &host, &mut Default::default());
}

#[test]
fn no_case_breaks_its_parser() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/cases");
    let mut parsers = std::collections::BTreeSet::new();
    for case in std::fs::read_dir(directory).unwrap() {
        let input = std::fs::read(case.unwrap().path()).unwrap();
        parse(&input);
        parsers.insert(char::from(input[0]));
    }
    // Each parser has a case, and no case begins with a byte that picks none.
    assert_eq!(String::from_iter(parsers), "acghijknotv");
}
