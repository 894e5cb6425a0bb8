//! `gpuvet size`, `report` and `spares` on files, with no Slurm.

mod forgery;
mod kubectl;
mod limits;
mod owners;
mod wild_dates;

use std::io::Write;

use gpuvet_lab::Standalone;
use gpuvet_lab::accounting::{HEADER, worked_case};
use gpuvet_model::types::time::UnixTime;
use gpuvet_sim::Machine;
use serde_json::{Value, json};

use crate::corpus::corpus;

/// A machine with gpuvet and no Slurm.
struct Laptop {
    machine: Standalone,
    zone: &'static str,
}

impl Laptop {
    fn new() -> Self {
        Self::in_zone("UTC")
    }

    fn in_zone(zone: &'static str) -> Self {
        Self {
            machine: Standalone::new(&Machine::default()),
            zone,
        }
    }

    /// Runs gpuvet with `content` in a file named `FILE`. Returns its output, or its error.
    fn run(&self, arguments: &str, content: impl AsRef<[u8]>) -> Result<String, String> {
        self.machine.write("FILE", content);
        let output = self
            .machine
            .command("bin/gpuvet")
            .current_dir(self.machine.path(""))
            .env("TZ", self.zone)
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() {
            Ok(stdout)
        } else {
            Err(stderr)
        }
    }

    #[track_caller]
    fn json(&self, arguments: &str, content: impl AsRef<[u8]>) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"), content).unwrap()).unwrap()
    }

    /// All that `size` and `report` say of an export, but for their notes on the input.
    fn figures(&self, options: &str, content: &[u8]) -> Result<Vec<Value>, String> {
        let mut figures = Vec::new();
        for command in ["size", "report"] {
            let arguments = format!("{command} --json --sacct FILE {options}");
            let output = self.run(arguments.trim_end(), content)?;
            let mut json: Value = serde_json::from_str(&output).unwrap();
            json["notes"].take();
            figures.push(json);
        }
        Ok(figures)
    }
}

/// The value of `key` in each object of a list.
fn each(list: &Value, key: &str) -> Vec<Value> {
    let objects = list.as_array().unwrap();
    objects.iter().map(|object| object[key].clone()).collect()
}

/// Writes each line of an export anew from its cells.
fn each_row(export: &str, write: impl Fn(Vec<&str>) -> String) -> String {
    let rows = export.lines().map(|line| line.split('|').collect());
    rows.map(|row| write(row) + "\n").collect()
}

/// Moves the job's name from the second column to the last.
fn name_last(export: &str) -> String {
    each_row(export, |mut row| {
        row[1..].rotate_left(1);
        row.join("|")
    })
}

/// Encodes text whose characters are all in Latin-1.
fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

#[test]
fn the_worked_case_needs_three_gpus() {
    let laptop = Laptop::new();
    let export = worked_case(14);

    let size = laptop.json("size --sacct FILE --rate 2", &export);
    assert_eq!(size["demand_gpu_h_per_day"], 12.0);
    assert_eq!(size["burst_gpu_h"], 7.5);
    assert_eq!(size["gpus"], 3);
    assert_eq!(size["cost_per_completed_run"], 18.0);

    let text = laptop.run("size --sacct FILE", &export).unwrap();
    assert!(text.contains("3 GPUs run only 1 of the 2-GPU jobs at a time"));

    let nightly = laptop.json("size --sacct FILE --name *nightly", &export);
    assert_eq!(nightly["demand_gpu_h_per_day"], 6.0);
}

#[test]
fn the_report_on_the_worked_case() {
    let laptop = Laptop::new();
    let export = worked_case(14);
    let objective = "[[objective]]\nqos = 'release'\nwait = '1m'\n\
        goodput_percent = 80\navailability_percent = 99";
    laptop.machine.configure(objective);
    let outages = "node,start,end\nn1,2026-03-03 00:00,2026-03-03 12:00\n";
    laptop.machine.write("out.csv", outages);
    let maintenance = "start,end\n2026-03-03 00:00,2026-03-03 10:00\n";
    laptop.machine.write("maint.csv", maintenance);

    let command = "report --sacct FILE --since 2026-03-02 --until 2026-03-16 --gpus 4 --rate 2 \
        --outages out.csv --maintenance maint.csv";
    let report = laptop.json(command, &export);
    let all = &report["groups"][0];
    assert_eq!(all["gpu_h"], 168.0);
    assert_eq!(all["utilisation_percent"], 12.5);
    assert_eq!(all["p90_wait_s"], 120);
    assert_eq!(all["stranded_gpu_h"].as_f64().unwrap().round(), 34.0);

    let costs = each(&report["stranded"], "cost");
    let stranded_cost: f64 = costs.iter().filter_map(Value::as_f64).sum();
    assert_eq!(stranded_cost.round(), 67.0);
    assert_eq!(report["goodput_point_cost_per_year"], 87.6);
    assert_eq!(each(&report["objectives"], "met"), [false, true, true]);

    let html = laptop.run(&format!("{command} --html"), &export).unwrap();
    assert!(html.contains("<h2>Stranded GPU-hours</h2>"));
}

/// The export with semicolons, and with each time written from its month, day and minute.
fn with_dates(export: &str, write: fn(&str, &str, &str) -> String) -> String {
    let rewrite = |cell: &str| {
        if cell.starts_with("2026-") {
            write(&cell[5..7], &cell[8..10], &cell[11..16])
        } else {
            cell.into()
        }
    };
    each_row(export, |row| {
        let cells: Vec<String> = row.into_iter().map(rewrite).collect();
        cells.join(";")
    })
}

/// The export as sacct prints it without `--parsable2`.
fn fixed_width(export: &str) -> String {
    let widths = [12, 20, 9, 10, 12, 10, 10, 19, 19, 19, 19, 60, 60, 15, 70];
    let padded = each_row(export, |row| {
        let cells = row.iter().zip(widths);
        cells
            .map(|(cell, width)| format!("{cell:>width$} "))
            .collect()
    });
    let dashes = widths.map(|width| "-".repeat(width) + " ").concat();
    padded.replacen('\n', &format!("\n{dashes}\n"), 1)
}

/// The rows, each followed by one for its batch step.
fn with_steps(rows: &str) -> String {
    each_row(rows, |row| {
        let step = format!("{}.batch|batch||{}", row[0], row[3..].join("|"));
        format!("{}\n{step}", row.join("|"))
    })
}

/// Requires each spelling of the worked case to give the figures of the clean export.
#[track_caller]
fn assert_same_figures<T: AsRef<[u8]>>(options: &str, spellings: &[(&str, T)]) {
    let laptop = Laptop::new();
    let expected = laptop.figures("", worked_case(14).as_bytes()).unwrap();
    for (name, content) in spellings {
        match laptop.figures(options, content.as_ref()) {
            Ok(found) => assert!(found == expected, "{name}: {}", found[0]),
            Err(error) => panic!("{name}: {error}"),
        }
    }
}

#[test]
fn each_of_saccts_formats_gives_the_same_figures() {
    let clean = worked_case(14);
    let (_, rows) = clean.split_once('\n').unwrap();
    let reversed = each_row(&clean, |mut row| {
        row.reverse();
        row.join("|")
    });
    let spellings = [
        ("-p", clean.replace('\n', "|\n")),
        ("another delimiter", clean.replace('|', "|#")),
        ("tabs", clean.replace('|', "\t")),
        ("bare commas", clean.replace('|', ",")),
        ("fixed width", fixed_width(&clean)),
        ("reversed", reversed),
        ("lower case", format!("{}\n{rows}", HEADER.to_lowercase())),
        ("steps", format!("{HEADER}\n{}", with_steps(rows))),
        ("two exports", clean.repeat(2)),
        ("typed", clean.replace("gres/gpu=2,", "gres/gpumem=80G,")),
    ];
    assert_same_figures("", &spellings);

    let without_header = [("-P", rows.into()), ("-p", rows.replace('\n', "|\n"))];
    let columns = format!("--columns {}", HEADER.replace('|', ","));
    assert_same_figures(&columns, &without_header);
}

#[test]
fn no_job_name_changes_the_figures() {
    let clean = worked_case(14);
    let last = name_last(&clean);
    let fixed = fixed_width(&clean);
    let spellings = [
        ("delimiters", clean.replace("eval-", "a|b||c")),
        ("line breaks", clean.replace("eval-", "a\n\nb|\n")),
        ("a carriage return", clean.replace("eval-", "a\rb|")),
        ("both, last", last.replace("eval-", "a|b\nc|d")),
        ("more lines, last", last.replace("eval-", "a\n\nb|c|d")),
        ("a quote", clean.replace("eval-", "\"a")),
        ("fixed", fixed.replace("eval-nightly", "eval\nnightly")),
    ];
    assert_same_figures("", &spellings);
}

#[test]
fn an_export_from_a_spreadsheet_gives_the_same_figures() {
    let clean = worked_case(14);
    let quoted = each_row(&clean, |row| format!("\"{}\"", row.join("\",\"")));
    let dotted = with_dates(&clean, |month, day, time| {
        format!("{day}.{month}.2026 {time}")
    });
    let titled = format!("\u{feff}GPU jobs;;\n;;\n{dotted};;;\n").replace('\n', "\r\n");
    let month_first = with_dates(&clean, |month, day, time| {
        format!("{month}/{day}/2026 {time}")
    });
    let day_first = with_dates(&clean, |month, day, time| {
        format!("{day}/{month}/26 {time}")
    });
    let spellings = [
        ("quoted commas", quoted),
        ("a title and CRLF", titled),
        ("CR alone", clean.replace('\n', "\r")),
        ("month first", month_first),
        ("day first", day_first),
    ];
    assert_same_figures("", &spellings);
}

#[test]
fn each_encoding_gives_the_same_figures() {
    let clean = worked_case(14);
    let marked = format!("\u{feff}{clean}");
    let utf_16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(clean.as_bytes()).unwrap();
    let spellings = [
        ("Latin-1", latin_1(&clean.replace("eval-", "é"))),
        ("a Latin-1 delimiter", latin_1(&clean.replace('|', "§"))),
        ("UTF-16", utf_16),
        ("two byte order marks", marked.repeat(2).into_bytes()),
        ("gzip", zipped.finish().unwrap()),
    ];
    assert_same_figures("", &spellings);
}

/// A row in the columns of the worked case, for a job that asks for one GPU and is submitted when
/// it becomes eligible.
fn row(id: &str, state: &str, [eligible, start, end]: [&str; 3], allocated: &str) -> String {
    format!(
        "{id}|x|ada|evals|nightly|gpu|{state}|{eligible}|{eligible}|{start}|{end}|\
         {allocated}|gres/gpu=1|n1|\n"
    )
}

#[test]
fn every_row_is_used_or_counted() {
    let ten = "2026-03-02T22:00:00";
    let soon_after = "2026-03-02T22:17:00";
    let half_past = "2026-03-02T22:30:00";
    let eleven = "2026-03-02T23:00:00";
    let one_gpu = "gres/gpu=1";
    let rows = [
        worked_case(1),
        row("7_1", "RUNNING", [ten, soon_after, "Unknown"], one_gpu),
        row("7_[2-9]", "PENDING", [ten, "Unknown", "Unknown"], ""),
        row("8", "CANCELLED by 1000", [ten, "None", soon_after], ""),
        row("9", "REQUEUED", [ten, ten, half_past], one_gpu),
        row("9", "COMPLETED", [half_past, half_past, eleven], one_gpu),
        row("10+0", "COMPLETED", [ten, ten, eleven], "cpu=1"),
    ];

    let size = Laptop::new().json("size --sacct FILE", rows.concat());
    assert_eq!(size["demand_gpu_h_per_day"], 14.0);
    assert_eq!(size["runs"], 11);
    assert_eq!(size["kinds"][1]["reruns_per_day"], 1.0);
    let notes = json!([
        "jobs without GPUs: 1",
        "jobs that were held or not yet due, or ended before they started: 1",
        "running jobs, counted as far as they had got: 1",
        "pending jobs and arrays, each counted once by its wait so far: 1",
    ]);
    assert_eq!(size["notes"], notes);
}

#[test]
fn a_bad_row_is_refused_with_its_line_and_the_cause() {
    let laptop = Laptop::new();
    let clean = worked_case(1);
    // Keeps only the first cells of line 4.
    let cut_off = |cells: usize| {
        each_row(&clean, |mut row| {
            if row[0] == "102" {
                row.truncate(cells);
            }
            row.join("|")
        })
    };
    for (content, expected) in [
        (
            clean.replace("2026-03-02T08:02:00", "soon"),
            "line 3: Start: `soon` is no date",
        ),
        (
            clean.replace("2026-03-02T08:47:00", "2026-03-01T08:47:00"),
            "line 3: it ends before it starts",
        ),
        (
            clean.replace("2026-03-02T08:47:00", "2026-03-02T08:01:00"),
            "line 3: it ends before it starts",
        ),
        (
            clean.replace("2026-03-02T08:47:00", "2026-03-02T08:4"),
            "line 3: End: `2026-03-02T08:4` lacks its time of day",
        ),
        (
            clean.replace("2026-03-02T08:02:00", "2026-03-02"),
            "line 3: Start: `2026-03-02` lacks",
        ),
        (
            "JobID|Submit|Start|Elapsed|AllocTRES\n1|1772366700|1772366700|long|gres/gpu=1\n"
                .into(),
            "line 2: Elapsed: `long`",
        ),
        (
            clean.replacen("gres/gpu=2", "gres/gpu=two", 1),
            "line 2: `gres/gpu=two` is no count",
        ),
        (
            clean.replacen(
                "billing=8,cpu=8,gres/gpu:h100=2,gres/gpu=2,mem=64G,node=1",
                "billing=8+",
                1,
            ),
            "line 2: sacct has cut",
        ),
        (cut_off(2), "line 4: it has 2 fields, and the header 15"),
        (cut_off(12), "line 4: it has 12 fields"),
        (
            name_last(&clean).replace("102|ada|evals|experimental|gpu|COMPLETED|", "102|"),
            "line 4: it has 10 fields",
        ),
        (
            clean.replace("2026-03-02T", "03/02/2026 "),
            "Give --dates day-first or --dates month-first",
        ),
        (
            clean.replace("AllocTRES|ReqTRES", "A|B"),
            "no column AllocTRES. Export it with:\n  SLURM_TIME_FORMAT=%s sacct --allusers",
        ),
        (
            clean
                .replace("gres/gpu", "gres/fpga")
                .replace("gpuvet=1", ""),
            "AccountingStorageTRES",
        ),
        (String::new(), "no header"),
    ] {
        let error = laptop.run("size --sacct FILE", &content).unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
    let lenient = laptop.json("size --sacct FILE --skip-bad-rows", cut_off(2));
    assert_eq!(lenient["runs"], 7);
    assert!(lenient["notes"][0].as_str().unwrap().contains("line 4"));
}

#[test]
fn time_that_an_export_does_not_cover_is_left_out_or_noted() {
    let laptop = Laptop::new();
    let today = "2026-03-16T00:30:00";
    let next_month = "2026-04-16T00:00:00";
    let running = row("8", "RUNNING", [today, today, "Unknown"], "gres/gpu=1");
    let not_due = row("9", "PENDING", [next_month, "Unknown", "Unknown"], "");
    let submitted_today = not_due.replacen(next_month, today, 1);
    let export = [worked_case(14), running, submitted_today].concat();

    let size = laptop.json("size --sacct FILE", export);
    assert_eq!(size["days"], 14.0, "{}", size["notes"]);
    assert_eq!(size["demand_gpu_h_per_day"], 12.0);

    let too_early = laptop.run("report --sacct FILE --since 2026-02-01", worked_case(14));
    assert!(too_early.unwrap().contains("count as quiet"));
}

#[test]
fn what_an_export_does_not_say_is_not_made_up() {
    let laptop = Laptop::new();
    // A spreadsheet has turned step 1.0 into 1.
    let bare = "JobID|User|Submit|Start|Elapsed|AllocTRES\n\
        1|ada|1772366700|1772366700|01:00:00|gres/gpu=1\n\
        1||1772366710|1772366710|00:50:00|gres/gpu=1\n";

    let size = laptop.json("size --sacct FILE", bare);
    assert_eq!(size["durations"][0]["runs"], 1);
    assert_eq!(size["kinds"][0]["reruns_per_day"], Value::Null);

    let report = laptop.json("report --sacct FILE", bare);
    assert_eq!(report["whole_nodes_are_known"], false);

    let by_kind = laptop.run("size --sacct FILE --kind a=b", bare);
    assert!(by_kind.unwrap_err().contains("no column JobName"));
}

#[test]
fn a_name_is_no_formula_in_csv_and_no_command_in_the_pools_lines() {
    let laptop = Laptop::new();
    let export = worked_case(1)
        .replacen("|ada|evals|", "|'=1+1|evals|", 1)
        .replace("|ada|evals|", "|=1+1|$(reboot);@x|");

    for table in ["groups", "days", "stranded"] {
        let command = format!("report --sacct FILE --csv {table}");
        let csv = laptop.run(&command, &export).unwrap();
        for guarded in [",'=1+1,", ",''=1+1,", ";'@x"] {
            assert!(csv.contains(guarded), "{guarded}: {csv}");
        }
    }
    let size = laptop.json("size --sacct FILE", &export);
    assert!(!size["slurm"].to_string().contains("reboot"));
}

/// Central Europe's rule. In 2026, clocks go from 02:00 to 03:00 on 29 March, and from 03:00 back
/// to 02:00 on 25 October.
const CENTRAL_EUROPE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// The output of `sacct --json` for one-GPU jobs, each with its user and its three times.
fn json_export(jobs: &[(&str, [u32; 3])]) -> String {
    let gpu = json!([{"type": "gres", "name": "gpu", "count": 1}]);
    let mut list = Vec::new();
    for (id, (user, [eligible, start, end])) in jobs.iter().enumerate() {
        list.push(json!({
            "job_id": id,
            "user": user,
            "time": {"eligible": eligible, "start": start, "end": end},
            "tres": {"allocated": gpu, "requested": gpu},
        }));
    }
    json!({"jobs": list}).to_string()
}

#[test]
fn waits_and_durations_are_right_across_a_clock_change() {
    let laptop = Laptop::in_zone(CENTRAL_EUROPE);
    let export =
        |times: &str| format!("JobID|Eligible|Start|End|Elapsed|AllocTRES\n1|{times}|gres/gpu=1\n");
    let on = |date: &str, times: [&str; 3], elapsed: &str| {
        let times = times.map(|time| format!("{date}T{time}:00"));
        export(&format!("{}|{elapsed}", times.join("|")))
    };
    let spring = "2026-03-29";
    let autumn = "2026-10-25";

    // Each job waits for 20 minutes and runs for an hour.
    let mut wrong = Vec::new();
    for content in [
        on(spring, ["01:50", "03:10", "04:10"], "01:00:00"),
        on(spring, ["01:10", "01:30", "03:30"], ""),
        on(autumn, ["02:50", "02:10", "03:10"], "01:00:00"),
        on(autumn, ["02:50", "02:10", "03:10"], ""),
        on(autumn, ["02:10", "02:30", "02:30"], "01:00:00"),
        on(autumn, ["02:10", "02:30", "03:30"], "01:00:00"),
        on(autumn, ["01:50", "02:10", "02:10"], "01:00:00"),
        export("2026-10-25T00:50:00Z|2026-10-25T01:10:00Z|2026-10-25T02:10:00Z|"),
        export("1774745400|1774746600|1774750200|"),
        json_export(&[("ada", [1_774_745_400, 1_774_746_600, 1_774_750_200])]),
        json_export(&[("ada", [1_792_889_400, 1_792_890_600, 1_792_894_200])]),
    ] {
        let all = &laptop.json("report --sacct FILE", &content)["groups"][0];
        if all["longest_wait_s"] != 1200 || all["gpu_h"] != 1.0 {
            wrong.push(format!("{content}{all}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn outages_are_as_long_as_they_were_across_a_clock_change() {
    let laptop = Laptop::in_zone(CENTRAL_EUROPE);
    let outages = "node,start,end\n\
        spring,2026-03-29 01:00,2026-03-29 04:00\n\
        autumn,2026-10-25 02:45,2026-10-25 02:15\n";
    laptop.machine.write("out.csv", outages);

    let command = "report --sacct FILE --outages out.csv --until 2026-11-01";
    let report = laptop.json(command, worked_case(1));
    assert_eq!(each(&report["nodes"], "node"), ["autumn", "spring", "n1"]);
    assert_eq!(each(&report["nodes"], "out_h"), [0.5, 2.0, 0.0]);
}

#[test]
fn days_run_from_one_local_midnight_to_the_next() {
    let laptop = Laptop::in_zone(CENTRAL_EUROPE);
    let export = "JobID|Eligible|Start|End|AllocTRES\n\
        1|2026-03-29T00:00:00|2026-03-29T00:00:00|2026-03-29T12:30:00|gres/gpu=1\n\
        2|2026-03-30T00:00:00|2026-03-30T00:00:00|2026-03-30T01:00:00|gres/gpu=1\n";

    // The job runs for 11.5 of that day's 23 hours.
    let one_day = "report --sacct FILE --gpus 1 --since 2026-03-29 --until 2026-03-30";
    let report = laptop.json(one_day, export);
    assert_eq!(report["period"], "2026-03-29 00:00 to 2026-03-30 00:00");
    assert_eq!(report["groups"][0]["utilisation_percent"], 50.0);

    let report = laptop.json("report --sacct FILE", export);
    assert_eq!(
        each(&report["days"], "day")[..2],
        ["2026-03-29", "2026-03-30"]
    );

    let two_weeks = laptop.json("size --sacct FILE --since 2026-03-17", export);
    assert_eq!(two_weeks["days"], 14.0);
    assert_eq!(two_weeks["burst_began"], "2026-03-29 00:00");
    assert_eq!(two_weeks["triggers"][1]["fired"], false);
}

/// In 2026, these clocks go from 02:00 to 03:00 on 8 March, and from 02:00 back to 01:00 on
/// 1 November.
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

/// How many of the notes on the input name `TZ`.
fn notes_on_the_zone(output: &Value) -> usize {
    let notes = output["notes"].as_array().unwrap().iter();
    notes.filter(|note| note.to_string().contains("TZ")).count()
}

#[test]
fn an_export_with_elapsed_gives_the_same_run_times_in_every_time_zone() {
    // Each job of a cluster in Central Europe has its start, end, Elapsed and hours to count.
    let jobs = [
        // Across the cluster's clock changes.
        ("03-29T01:30:00", "03-29T03:30:00", "01:00:00", 1.0),
        ("03-29T01:30", "03-29T03:30", "01:00:36", 1.01),
        ("10-25T01:30:00", "10-25T03:30:00", "03:00:00", 3.0),
        ("10-25T02:45:00", "10-25T02:15:00", "00:30:00", 0.5),
        ("10-25T02:45:00", "10-25T02:15:00", "", 0.5),
        // In and across New York's.
        ("03-08T02:45:00", "03-08T03:15:00", "00:30:00", 0.5),
        ("03-08T02:45:00", "03-08T03:15:00", "", 0.5),
        ("03-08T01:30:00", "03-08T02:30:00", "01:00:00", 1.0),
        ("03-08T01:00:00", "03-08T04:00:00", "03:00:00", 3.0),
        ("11-01T00:30:00", "11-01T02:30:00", "02:00:00", 2.0),
        // A suspended job counts by its Elapsed.
        ("06-01T01:00:00", "06-01T05:00:00", "00:15:00", 0.25),
        ("03-08T01:00:00", "03-08T05:00:00", "00:15:00", 0.25),
        ("11-01T01:30:00", "11-01T05:30:00", "00:15:00", 0.25),
    ];

    let mut wrong = Vec::new();
    for zone in [CENTRAL_EUROPE, NEW_YORK, "UTC"] {
        let laptop = Laptop::in_zone(zone);
        for (start, end, elapsed, hours) in jobs {
            let export = format!(
                "JobID|Eligible|Start|End|Elapsed|AllocTRES\n\
                 1|2026-{start}|2026-{start}|2026-{end}|{elapsed}|gres/gpu=1\n"
            );
            let (Ok(said) | Err(said)) = laptop.run("report --sacct FILE --json", export);
            let report: Value = serde_json::from_str(&said).unwrap_or_default();
            let gpu_h = &report["groups"][0]["gpu_h"];
            if *gpu_h != hours {
                wrong.push(format!("{zone}, {start} to {end}, {elapsed}: {gpu_h}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn one_note_names_tz_only_if_an_export_is_from_another_time_zone() {
    let export = "JobID|Eligible|Start|End|Elapsed|AllocTRES\n\
        1|2026-03-08T02:30:00|2026-03-08T03:10:00|2026-03-08T04:10:00|01:00:00|gres/gpu=1\n\
        2|2026-03-29T01:30:00|2026-03-29T01:30:00|2026-03-29T03:30:00|01:00:00|gres/gpu=1\n\
        3|2026-03-29T01:00:00|2026-03-29T01:00:00|2026-03-29T05:00:00|00:10:00|gres/gpu=1\n";

    for (zone, notes) in [(NEW_YORK, 1), ("UTC", 1), (CENTRAL_EUROPE, 0)] {
        let report = Laptop::in_zone(zone).json("report --sacct FILE", export);
        assert_eq!(notes_on_the_zone(&report), notes, "{zone}");
        assert_eq!(report["groups"][0]["longest_wait_s"], 2400, "{zone}");
    }
}

#[test]
fn outages_from_another_time_zone_are_read_and_noted() {
    let outages = "node,start,end\n\
        n1,2026-03-08 02:45,2026-03-08 03:15\n\
        n2,2026-03-08 01:30,2026-03-08 02:30\n\
        n3,2026-10-25 02:45,2026-10-25 02:15\n";

    for (zone, notes) in [(NEW_YORK, 1), ("UTC", 1), (CENTRAL_EUROPE, 0)] {
        let laptop = Laptop::in_zone(zone);
        let spares = laptop.json("spares --outages FILE", outages);
        assert_eq!(notes_on_the_zone(&spares), notes, "{zone}");

        laptop.machine.write("out.csv", outages);
        let command = "report --sacct FILE --outages out.csv --until 2026-11-01";
        let report = laptop.json(command, worked_case(1));
        let mut nodes = report["nodes"].as_array().unwrap().clone();
        nodes.sort_by_key(|node| node["node"].to_string());
        assert_eq!(each(&nodes.into(), "out_h"), [0.5, 1.0, 0.5], "{zone}");
    }
}

#[test]
fn free_text_is_not_counted_as_a_list_of_nodes() {
    let laptop = Laptop::new();
    let outages = |cell: &str| format!("node,start,end\nlogin,0,10\n\"{cell}\",0,10\n");

    for text in ["rack 4, row b", "n1, rebooted", "n1,(psu?)", "rack [1-4]"] {
        let refusal = laptop.run("spares --outages FILE", outages(text));
        let expected = format!("line 3: `{text}` is no list of nodes");
        assert!(refusal.unwrap_err().contains(&expected), "{text}");
    }

    for (cell, nodes) in [
        ("rack 4", 1),
        ("Total", 0),
        ("ada,bob", 2),
        ("n1, n2.site", 2),
        ("gpu-a[1-2,7] gpu_b1", 4),
    ] {
        let spares = laptop.json("spares --outages FILE", outages(cell));
        assert_eq!(spares["most_out"], nodes + 1, "{cell}");
    }
}

#[test]
fn names_that_differ_only_in_bytes_that_are_not_utf_8_stay_apart() {
    let laptop = Laptop::new();
    let times = [1_772_366_700, 1_772_366_700, 1_772_370_300];
    let users = ["müller", "möller", r"m\xFCller", r"CORP\tom"];
    let printed = [r"CORP\tom", r"m\x5CxFCller", r"m\xF6ller", r"m\xFCller"];

    let mut table = String::from("JobID|User|Eligible|Start|End|AllocTRES\n");
    for (id, user) in users.iter().enumerate() {
        table += &format!("{id}|{user}|1772366700|1772366700|1772370300|gres/gpu=1\n");
    }
    let json = json_export(&users.map(|user| (user, times)));

    for export in [latin_1(&table), latin_1(&json)] {
        let report = laptop.json("report --sacct FILE", &export);
        let mut by_user = report["groups"].as_array().unwrap().clone();
        by_user.retain(|group| group["by"] == "user");
        let by_user = Value::from(by_user);
        assert_eq!(each(&by_user, "name"), printed);
        assert_eq!(each(&by_user, "gpu_h"), [1.0; 4]);

        for format in ["", " --csv", " --html"] {
            let command = format!("report --sacct FILE{format}");
            let output = laptop.run(&command, &export).unwrap();
            assert!(printed.iter().all(|name| output.contains(name)), "{output}");
        }
        for name in printed {
            let size = laptop.json(&format!("size --sacct FILE --user {name}"), &export);
            assert_eq!(size["runs"], 1, "{name}");
        }
    }
}

#[test]
fn nodes_and_gpu_types_in_latin_1_stay_apart() {
    let laptop = Laptop::new();
    let outages = latin_1("node,start,end\nsüd[1-2],0,10\nsöd1,0,10\n");
    assert_eq!(laptop.json("spares --outages FILE", outages)["most_out"], 3);

    let export = latin_1(
        "JobID|Eligible|Start|End|AllocTRES|NodeList\n\
        1|1772366700|1772366700|1772370300|gres/gpu:ä=1|süd1\n\
        2|1772366700|1772366700|1772370300|gres/gpu:ö=1|söd1\n",
    );
    let size = laptop.json("size --sacct FILE", &export);
    assert_eq!(each(&size["durations"], "gpu_type"), [r"\xE4", r"\xF6"]);
    let report = laptop.json("report --sacct FILE", &export);
    assert_eq!(each(&report["nodes"], "node"), [r"s\xF6d1", r"s\xFCd1"]);
}

#[test]
fn a_file_in_which_only_some_lines_end_in_a_carriage_return_is_refused() {
    let clean = name_last(&worked_case(1));
    let (header, body) = clean.split_once('\n').unwrap();
    let content = format!("{header}\n{}", body.replace('\n', "\r"));

    let error = Laptop::new().run("size --sacct FILE", content).unwrap_err();
    assert!(error.contains("carriage return"), "{error}");
}

#[test]
fn a_job_that_asked_for_no_gpu_strands_those_of_its_whole_node() {
    let laptop = Laptop::new();
    let export = |jobs: &[[&str; 3]]| {
        let mut export = String::from("JobID|Eligible|Start|End|User|NodeList|AllocTRES|ReqTRES\n");
        for (id, job) in jobs.iter().enumerate() {
            let job = job.join("|");
            export += &format!("{id}|1772366700|1772366700|1772370300|{job}|cpu=1,node=1\n");
        }
        export
    };
    let stranded = |options: &str, jobs: &[[&str; 3]]| {
        let report = laptop.json(&format!("report --sacct FILE{options}"), export(jobs));
        let rows = report["stranded"].as_array().unwrap().iter();
        let described = rows.map(|row| format!("{} {} {}", row["user"], row["way"], row["gpu_h"]));
        described.collect::<Vec<_>>().join(", ").replace('"', "")
    };
    let sizes = " --node-gpus 4 --node-cpus 36";

    let given_the_gpus = ["ada", "g1", "cpu=36,gres/gpu:a=4,gres/gpu=4,node=1"];
    assert_eq!(stranded("", &[given_the_gpus]), "ada whole_node 4.0");
    assert_eq!(stranded(sizes, &[given_the_gpus]), "ada whole_node 4.0");

    // Where Slurm tracks only types, it does not list a request for a GPU of any type.
    let may_have_asked = ["ada", "g1", "cpu=1,gres/gpu:a=4,node=1"];
    let on_a_gpu_node = ["bob", "g1", "cpu=36,node=1"];
    let on_a_cpu_node = ["eve", "c1", "cpu=36,node=1"];
    let leaves_cpus = ["tom", "g1", "cpu=35,node=1"];
    let jobs = [may_have_asked, on_a_gpu_node, on_a_cpu_node, leaves_cpus];
    assert_eq!(stranded(sizes, &jobs), "bob whole_node 4.0");
}

#[test]
#[ignore = "needs the corpus"]
fn real_exports_are_read() {
    let directory = corpus("sacct");
    let sonar = "--columns JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,\
        AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,\
        ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,\
        Partition,AllocTRES,Priority,JobName";
    let laptop = Laptop::new();
    // The jobs and their GPU-hours, added up from each file's Elapsed column.
    for (file, options, expected) in [
        ("sonar-2024.txt", sonar, "all,,16,0.8352"),
        ("gcm-sacct-multiple-multiline.txt", "", "all,,2,28795.73"),
        ("gcm-sacct-one-multiline.txt", "", "all,,2,28795.73"),
        ("gcm-sacct-output-invalid-utf8.txt", "", "all,,2,2.2233"),
        (
            "gcm-sacct-output-with-invalid-lines.txt",
            "",
            "line 2: it has 93 fields, and the header 109",
        ),
        ("gcm-sacct-output.txt", "", "within their jobs: 68"),
        ("gcm-sacct-running-output.txt", "", "within their jobs: 10"),
    ] {
        let content = std::fs::read(directory.join(file)).unwrap();
        let command = format!("report --csv --sacct FILE {options}");
        let (Ok(said) | Err(said)) = laptop.run(command.trim_end(), content);
        assert!(said.contains(expected), "{file}: {said}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn the_public_trace_needs_31_spares_where_the_formula_says_17() {
    let path = corpus("outages/infinitehbd-fault-trace.json");
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    // Each outage has its node, and its start and end in days.
    let mut outages = Vec::new();
    let mut open: Vec<(&str, f64)> = Vec::new();
    for event in &events {
        let node = event["node_id"].as_str().unwrap();
        let day = event["event_time"].as_f64().unwrap();
        if event["event_type"] == "fault_end"
            && let Some(index) = open.iter().position(|&(other, _)| other == node)
        {
            let (_, start) = open.remove(index);
            outages.push((node, start, day));
        } else {
            open.push((node, day));
        }
    }

    let as_number = |day: f64| day.to_string();
    let as_date = |day: f64| UnixTime(1_700_000_000_000 + (day * 8.64e7) as u64).to_string();
    for write in [as_number, as_date] {
        let mut csv = String::from("node,start,end\n");
        for &(node, start, end) in &outages {
            csv += &format!("{node},{},{}\n", write(start), write(end));
        }
        let spares = Laptop::new().json("spares --outages FILE --nodes 400", csv);
        assert_eq!(spares["spare_nodes"], 31);
        assert_eq!(spares["if_independent"], 17);
    }
}

#[test]
fn a_job_that_changed_size_is_one_job_with_the_hours_of_each_size() {
    let at = |hour| format!("2026-03-05T{hour}:00:00");
    let [start, first, second, end] = [10, 12, 13, 16].map(at);
    let export = [
        "JobID|Eligible|Start|End|State|AllocTRES|SystemComment".into(),
        format!("1|{start}|{start}|{first}|RESIZING|gres/gpu=8|"),
        format!("1|{first}|{start}|{second}|RESIZING|gres/gpu=4|"),
        format!(
            "1|{second}|{start}|{end}|COMPLETED|gres/gpu=2|goodput=50.0% idle=50.0% throttled=0.0% \
             stalled=0.0% lost=0.0% seen=100% gpu_h=26.0 nodes=4/4 gpuvet=1"
        ),
    ];
    let report = Laptop::new().json("report --sacct FILE", export.join("\n"));
    let cluster = &report["groups"][0];
    assert_eq!(cluster["jobs"], 1);
    for key in ["gpu_h", "measured_gpu_h"] {
        let hours = cluster[key].as_f64().unwrap();
        assert!(
            (hours - (8.0 * 2.0 + 4.0 + 2.0 * 3.0)).abs() < 0.001,
            "{cluster}"
        );
    }
}

#[test]
fn jobs_that_are_not_counted_are_told_of() {
    let times = "2026-03-05T10:00:00|2026-03-05T10:00:00|2026-03-05T11:00:00|COMPLETED";
    let header = "JobID|Eligible|Start|End|State|AllocTRES|Comment";
    let first = format!("{header}\n1|{times}|gres/gpu=1|\n2|{times}|gres/shard=2|\n");
    let joined = first.replace('|', "|aGq7TzP0xLmB4w|") + &first.replace('|', "|Zr81KdYv6nHs2c|");

    let notes = Laptop::new().json("report --sacct FILE", joined)["notes"].to_string();
    assert!(notes.contains("share of GPUs is not known"), "{notes}");
    assert!(
        notes.contains("another export") && notes.contains("lines 3 to 6"),
        "{notes}"
    );
}

#[test]
fn a_last_job_that_took_no_time_is_counted() {
    let last = row("9", "COMPLETED", ["2026-03-03T10:00:00"; 3], "gres/gpu=1");
    let jobs = |export: String| {
        let report = Laptop::new().json("report --sacct FILE", export);
        report["groups"][0]["jobs"].as_u64().unwrap()
    };
    assert_eq!(jobs(worked_case(1) + &last), jobs(worked_case(1)) + 1);
}
