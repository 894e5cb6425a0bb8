//! Who may use whom. `docs/architecture.md` says why.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use gpuvet_layout::{Crate, circles};
use toml::Table;

/// Each crate's folder, and the folders of the crates that it may use. Every crate but the
/// bindings may also use `model`, and one that may use `engine` may use what the engine does.
const CRATES: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("fleet", &[]),
    ("capacity", &[]),
    ("os", &[]),
    ("scheduler", &[]),
    ("slurm-sys", &[]),
    ("slurm", &["scheduler", "os"]),
    ("slurm/helper", &["slurm", "scheduler", "os", "slurm-sys"]),
    ("kube", &["scheduler", "os"]),
    ("node", &["os"]),
    ("engine", &["scheduler", "node", "os"]),
    ("diag", &["engine", "slurm"]),
    ("watcher", &["engine", "slurm"]),
    ("report", &["fleet", "capacity"]),
    ("exporter", &["os", "report"]),
    ("hub", &["engine", "exporter", "fleet", "report", "slurm"]),
    (
        "agent",
        &["engine", "exporter", "fleet", "kube", "report", "watcher"],
    ),
    ("prolog-epilog", &["engine", "slurm"]),
    ("healthcheck", &["prolog-epilog", "engine"]),
    (
        "cli",
        &[
            "agent",
            "capacity",
            "diag",
            "engine",
            "fleet",
            "hub",
            "kube",
            "prolog-epilog",
            "report",
            "slurm",
        ],
    ),
    ("spank-plugin", &["slurm-sys"]),
];

/// Each folder of `model/src` uses only those before it.
const MODEL_FOLDERS: &[&str] = &[
    "types",
    "config",
    "readings",
    "checks",
    "load_test",
    "health",
    "timings",
    "goodput",
    "live",
    "jobs",
    "messages",
    "install",
];

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn manifest(folder: &str) -> Table {
    let text = fs::read_to_string(top().join(folder).join("Cargo.toml")).unwrap();
    text.parse().unwrap()
}

fn may_use(user: &str, used: &str) -> bool {
    let (_, allowed) = CRATES.iter().find(|(folder, _)| *folder == user).unwrap();
    if used == "model" {
        return user != "slurm-sys";
    }
    allowed.contains(&used) || (allowed.contains(&"engine") && may_use("engine", used))
}

/// The libraries and programs of the product.
fn crates() -> Vec<Crate> {
    let mut roots = Vec::new();
    for (folder, _) in CRATES {
        let source = top().join(folder).join("src");
        roots.extend([source.join("lib.rs"), source.join("main.rs")]);
        for program in fs::read_dir(source.join("bin")).into_iter().flatten() {
            roots.push(program.unwrap().path().join("main.rs"));
        }
    }
    roots.retain(|root| root.exists());
    roots
        .iter()
        .map(|root| Crate::read(root).unwrap())
        .collect()
}

fn short(file: &Path) -> String {
    file.strip_prefix(top()).unwrap().display().to_string()
}

#[track_caller]
fn assert_none(mistakes: &[String]) {
    assert!(mistakes.is_empty(), "\n{}\n", mistakes.join("\n"));
}

#[test]
fn each_crate_uses_only_those_that_its_row_names() {
    let root = manifest("");
    let workspace = &root["workspace"];
    let mut mistakes = Vec::new();
    for member in workspace["members"].as_array().unwrap() {
        let user = member.as_str().unwrap();
        if user.starts_with("tests/") {
            continue;
        }
        assert!(
            CRATES.iter().any(|(folder, _)| *folder == user),
            "{user} has no row"
        );

        let own = manifest(user);
        let dependencies = own.get("dependencies").and_then(|table| table.as_table());
        for (name, entry) in dependencies.into_iter().flatten() {
            assert!(
                entry.get("workspace").is_some(),
                "{user}: {name} is not the workspace's"
            );
            if let Some(used) = workspace["dependencies"][name].get("path")
                && !may_use(user, used.as_str().unwrap())
            {
                mistakes.push(format!("{user} uses {name}"));
            }
        }
    }
    assert_none(&mistakes);
}

#[test]
fn the_watcher_knows_of_slurm_only_in_main() {
    let watcher = Crate::read(&top().join("watcher/src/lib.rs")).unwrap();
    let mut mistakes = Vec::new();
    for file in watcher.uses().into_keys() {
        if fs::read_to_string(file).unwrap().contains("gpuvet_slurm") {
            mistakes.push(short(file));
        }
    }
    assert_none(&mistakes);
}

#[test]
fn no_task_uses_another() {
    let mut mistakes = Vec::new();
    for root in ["watcher/src/lib.rs", "hub/src/lib.rs", "agent/src/lib.rs"] {
        let root = top().join(root);
        let tasks = root.with_file_name("tasks");
        let task_of = |file: &Path| {
            let name = file.strip_prefix(&tasks).ok()?.iter().next()?;
            (name != "mod.rs").then(|| Path::new(name).with_extension(""))
        };
        for (user, used) in Crate::read(&root).unwrap().uses() {
            for used in used {
                if let (Some(one), Some(other)) = (task_of(user), task_of(used))
                    && one != other
                {
                    mistakes.push(format!("{} uses {}", short(user), short(used)));
                }
            }
        }
    }
    assert_none(&mistakes);
}

#[test]
fn each_folder_of_the_model_uses_only_those_before_it() {
    let source = top().join("model/src");
    let place = |file: &Path| {
        let folder = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let place = MODEL_FOLDERS.iter().position(|known| *known == folder);
        assert!(
            place.is_some() || folder == "lib.rs",
            "{} is in no known folder",
            short(file)
        );
        place
    };
    let mut mistakes = Vec::new();
    for (user, used) in Crate::read(&source.join("lib.rs")).unwrap().uses() {
        for used in used {
            if place(used) > place(user) {
                mistakes.push(format!("{} uses {}", short(user), short(used)));
            }
        }
    }
    assert_none(&mistakes);
}

#[test]
fn no_files_use_one_another_in_a_circle() {
    let mut mistakes = Vec::new();
    for one in crates() {
        for circle in circles(&one.uses()) {
            mistakes.push(Vec::from_iter(circle.into_iter().map(short)).join(" -> "));
        }
    }
    assert_none(&mistakes);
}

#[test]
fn each_impl_block_is_in_its_types_folder() {
    let mut mistakes = Vec::new();
    for one in crates() {
        for (block, home) in one.impl_blocks() {
            if block.parent() != home.parent() {
                mistakes.push(format!(
                    "{} extends a type of {}",
                    short(block),
                    short(home)
                ));
            }
        }
    }
    assert_none(&mistakes);
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_macro_but_not_through_tests() {
    let count_circles = |second: &str| {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        write("lib.rs", "mod a; mod b; pub use a::A;");
        write("a.rs", "use crate::b; pub struct A(b::B);");
        write("b.rs", &format!("pub struct B; {second}"));
        circles(&Crate::read(&folder.path().join("lib.rs")).unwrap().uses()).len()
    };
    assert_eq!(count_circles("use super::A;"), 1);
    assert_eq!(count_circles("fn f() { vec![crate::A]; }"), 1);
    assert_eq!(count_circles("#[cfg(test)] mod tests { use crate::A; }"), 0);
}
