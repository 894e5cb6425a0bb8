//! Answers of NCCL's real RAS, from the corpus.

use std::fs;

use gpuvet_model::live::JobView;
use gpuvet_model::live::nccl::{self, Answer, NoAnswer};
use gpuvet_model::types::id::JobId;

use crate::corpus::corpus;

fn answer(name: &str) -> Result<Answer, NoAnswer> {
    let bytes = fs::read(corpus(&format!("nccl-ras/ras-{name}"))).unwrap();
    Answer::parse(&String::from_utf8_lossy(&bytes))
}

fn comment(earlier: &str, later: &str) -> String {
    let outcome = nccl::diagnose(&answer(earlier).unwrap(), &answer(later).unwrap());
    let report = nccl::report(JobId(7), outcome, &JobView::default());
    report.for_comment().unwrap_or(report.text)
}

#[test]
#[ignore = "needs the corpus"]
fn each_real_answer_names_its_rank() {
    for (name, start, end) in [
        ("2.32.7-healthy.json", "none", "none"),
        ("2.32.7-rank5-behind.json", "5:pid394", ":behind"),
        ("2.28.9-rank5-behind.json", "5:pid", ":behind"),
        ("2.32.7-rank6-stopped.json", "6:pid", ":unresponsive"),
        (
            "2.28.9-rank6-stopped.invalid-json.txt",
            "6:pid9159",
            ":unresponsive",
        ),
        ("2.32.7-rank6-dead.json", "6:pid", ":dead"),
        ("2.32.7-rank2-async-error.json", "2:pid", ":error"),
        (
            "docs-2.29.1-missing-rank.json",
            "1:pid1524345",
            ":unresponsive",
        ),
    ] {
        let found = comment(name, name);
        assert!(found.starts_with(start), "{name}: {found}");
        assert!(found.ends_with(end), "{name}: {found}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_rank_that_has_caught_up_is_not_named() {
    let found = comment("2.32.7-rank5-behind.json", "2.32.7-healthy.json");
    assert!(found.contains("still launches collectives"), "{found}");
}

#[test]
#[ignore = "needs the corpus"]
fn no_report_in_text_is_believed() {
    for name in [
        "2.27.5-rank6-stopped.garbled.txt",
        "2.32.7-rank5-behind.txt",
        "issue1911-2.26.2-majority-behind.txt",
    ] {
        assert_eq!(answer(name).err(), Some(NoAnswer::Unreadable), "{name}");
    }
}
