//! What the manual shows is run.

use std::fs;
use std::process::Command;

use gpuvet_lab::accounting::{kubectl_list, worked_case, worked_case_on_kubernetes};
use gpuvet_lab::manual::{Page, top};
use gpuvet_lab::{Build, Lab, Spec, wait_for};
use gpuvet_model::config::Config;
use gpuvet_sim::Fault;

use crate::with_cuda;

const CONFIG: &str = "diag.quick = '2s'";
const MISTYPED_CONFIG: &str = "mode = 'observe'\n\n[probe]\ntimeuot = '5s'\n";
const KERNEL_LOG: &str = "[9.5] NVRM: Xid (PCI:0000:4e:00): 79, GPU has fallen off the bus.\n";

/// Other tests run the commands that build and install.
const NOT_RUN_HERE: [&str; 3] = ["make", "sudo", "cargo"];

/// The fenced blocks in this language, from all pages. Kubernetes's commands cannot run on Slurm.
fn blocks(language: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    for page in Page::all() {
        let path = page.path.to_string_lossy();
        if language != "toml" && path.contains("/kubernetes") {
            continue;
        }
        blocks.extend(page.blocks(language).into_iter().map(String::from));
    }
    blocks
}

/// What follows a prompt in the `console` blocks, and then each line of the `sh` blocks.
fn shown_commands() -> Vec<String> {
    let mut commands = Vec::new();
    for line in blocks("console").concat().lines() {
        if let Some(command) = line.strip_prefix("$ ").or(line.strip_prefix("# ")) {
            commands.push(command.to_owned());
        }
    }

    let scripts = blocks("sh").concat().replace("\\\n", "");
    commands.extend(scripts.lines().map(String::from));

    commands.retain(|command| !NOT_RUN_HERE.iter().any(|tool| command.starts_with(tool)));
    commands
}

/// A cluster that has the files, the jobs and the failed GPU that the examples name.
fn start_example_cluster() -> Lab {
    let lab = Lab::start(&Spec {
        hub: true,
        ..with_cuda(3, CONFIG)
    });
    fs::write(lab.path("work/evals.txt"), worked_case(14)).unwrap();
    let (jobs, pods) = worked_case_on_kubernetes(14);
    let objects = kubectl_list(&[jobs, pods].concat());
    fs::write(lab.path("work/evals.json"), objects).unwrap();
    fs::write(lab.path("work/new.toml"), MISTYPED_CONFIG).unwrap();
    fs::write(lab.path("work/kern.log"), KERNEL_LOG).unwrap();

    let jobs: Vec<_> = (0..5).map(|_| lab.submit("--gpus=1", "true")).collect();
    for job in &jobs {
        lab.comment(job);
    }
    lab.wait_for_epilogs();

    lab.node("n2").inject(Fault::RemapFailure, 3);
    lab.node("n2").wait_for_drain("gpuvet: GPU3");
    wait_for("the hub to know the GPUs and the fault", || {
        let fleet = lab.sh("gpuvet fleet");
        (fleet.contains("12 GPUs") && fleet.contains("gpuvet rma")).then_some(())
    });
    wait_for("slurmdbd to record the outage", || {
        let events = lab.sh("sacctmgr --noheader --parsable2 show event");
        events.contains("gpuvet: GPU3").then_some(())
    });
    lab
}

/// What to put before a command so that it runs where the manual says to run it.
fn place_of(command: &str) -> &'static str {
    let words: Vec<&str> = command.split(' ').collect();
    match words[..] {
        ["gpuvet", "mark", ..] => "srun --quiet --gpus=1 --nodelist=n3",
        ["gpuvet", "check" | "why" | "diag" | "doctor", ..]
        | ["gpuvet", "metrics" | "relearn" | "silence", ..] => {
            "cluster on n1 env --chdir=/lab/work"
        }
        _ => "",
    }
}

fn assert_runs_as_shown(lab: &Lab, command: &str) {
    let output = lab.try_sh(&format!("{} {command}", place_of(command)));
    let printed = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    let sessions = blocks("console").concat();

    let is_as_shown = if command.contains("new.toml") {
        let (error, _valid_keys) = complaint.split_once(" (valid here").unwrap();
        sessions.contains(error)
    } else if command.contains("kern.log") {
        output.status.code() == Some(2) && sessions.contains(printed.trim())
    } else if command.ends_with("| grep withheld") {
        // No drain is withheld in this cluster, so grep finds nothing.
        complaint.is_empty()
    } else {
        output.status.success()
    };
    assert!(is_as_shown, "{command}: {output:?}");
}

#[test]
fn each_command_runs() {
    let commands = shown_commands();
    assert!(commands.len() > 20, "{commands:?}");

    let lab = start_example_cluster();
    for command in &commands {
        assert_runs_as_shown(&lab, command);
    }
}

#[test]
fn each_config_loads() {
    let examples = blocks("toml");
    assert!(examples.len() > 5);
    for example in examples {
        assert!(Config::parse(&example).is_ok(), "{example}");
    }
}

/// The manual's inline code, and each line of its `sh` blocks.
fn mentions() -> Vec<String> {
    let mut mentions = Vec::new();
    for page in Page::all() {
        let prose = page.prose().replace('\n', " ");
        mentions.extend(prose.split('`').skip(1).step_by(2).map(String::from));
    }

    for line in blocks("sh").concat().lines() {
        mentions.push(line.trim_start_matches("sudo ").to_owned());
    }
    mentions
}

/// Whether a word is a command or a goal, and not an option, a variable or a placeholder.
fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_lowercase()) && !word.contains(['=', '/'])
}

fn is_make_goal(goal: &str) -> bool {
    let makefile = fs::read_to_string(top().join("Makefile")).unwrap();
    let makefile = makefile.replace("\\\n", " ");
    let mut phony = makefile.lines().filter(|line| line.starts_with(".PHONY"));
    phony.any(|line| line.split_whitespace().any(|known| known == goal))
}

/// Whether `gpuvet` has this command, and the command has each option among the arguments.
fn is_gpuvet_command(command: &str, arguments: &[&str]) -> bool {
    let mut gpuvet = Command::new(Build::find().prefix.join("bin/gpuvet"));
    gpuvet.arg(command);
    if let Some(subcommand) = arguments.first()
        && is_name(subcommand)
        && ["mark", "silence", "drill"].contains(&command)
    {
        gpuvet.arg(subcommand);
    }

    let output = gpuvet.arg("--help").output().unwrap();
    let help = String::from_utf8_lossy(&output.stdout);
    let mut options = arguments
        .iter()
        .filter(|word| word.starts_with("--"))
        .filter_map(|option| option.split('=').next());
    output.status.success() && options.all(|option| help.contains(option))
}

#[test]
fn each_command_that_is_mentioned_exists_with_its_options() {
    for mention in mentions() {
        // What follows `--` is another program's.
        let own = mention.split_whitespace().take_while(|word| *word != "--");
        let words: Vec<&str> = own.collect();
        match words[..] {
            ["make", goal, ..] if is_name(goal) => assert!(is_make_goal(goal), "{mention}"),
            ["gpuvet", command, ..] if is_name(command) => {
                assert!(is_gpuvet_command(command, &words[2..]), "{mention}");
            }
            _ => {}
        }
    }
}
