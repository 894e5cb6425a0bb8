//! The manual's recipes for torchrun and Apptainer, as they stand there, with PyTorch on CPUs.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use gpuvet_lab::manual::Page;
use gpuvet_lab::{Build, Lab, Node, wait_until, wait_up_to};
use tempfile::TempDir;

use crate::nodes;
use crate::packages::run;

/// Each rank imports PyTorch.
const PATIENCE: Duration = Duration::from_mins(10);

/// The block in this language that has this text.
fn shown(language: &str, text: &str) -> String {
    let page = Page::read("docs/guide/python.md");
    let blocks = page.blocks(language);
    let block = blocks.into_iter().find(|block| block.contains(text));
    block.unwrap().into()
}

/// Copies a tree by hard links.
fn link(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-alT").args([from, to]));
}

/// A lab with conda-forge's programs in `/usr/local`. It has the same root as an image, unpacked.
fn start(node_count: usize) -> (TempDir, Lab) {
    let programs = env::var_os("GPUVET_RECIPES").unwrap();
    let mut build = Build::find();
    let scratch = tempfile::tempdir_in(&build.directory).unwrap();
    let root = scratch.path().join("root");
    for copy in [&root, &root.join("opt/image")] {
        link(&build.root, copy);
        link(Path::new(&programs), &copy.join("usr/local"));
    }
    build.root = root;

    let lab = Lab::start_from(&nodes(node_count), build);
    // Apptainer mounts the host's own two files, which the lab has had no use for.
    lab.sh("touch /etc/resolv.conf /etc/localtime; ln -s /opt/image pytorch.sif");
    fs::write(lab.path("work/train.py"), shown("python", "import torch")).unwrap();
    (scratch, lab)
}

fn wait_for_output(lab: &Lab, job: &str, text: &str) {
    wait_up_to(PATIENCE, text, || {
        let output = lab.output(job);
        let queue = lab.sh("squeue --noheader");
        assert!(!queue.is_empty(), "the job has ended: {}", lab.output(job));
        output.contains(text).then_some(())
    });
}

/// What the node's watcher has of a running job.
fn comment_so_far(node: &Node, job: &str) -> String {
    let script = format!(
        r#"import socket
own = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
own.bind("")
own.settimeout(30)
own.sendto(b"{{\"job\": {job}, \"ask\": \"summary\"}}", "/run/gpuvet.sock")
print(own.recv(8192))"#
    );
    node.sh(&format!("python3 -c '{script}'"))
}

/// The job trains, saves on gpuvet's signal and goes on, and a new watcher gets its marks.
fn assert_trains_and_marks(lab: &Lab, recipe: &str) {
    let n1 = lab.node("n1");
    n1.load([90; 4]);
    fs::write(lab.path("work/job.sh"), recipe).unwrap();
    let job = lab.as_user("sbatch --parsable --gpus-per-node=2 job.sh");
    wait_for_output(lab, &job, "step 50\n");

    n1.signal_watcher("KILL");
    n1.wait_for_watcher_starts(2);
    lab.sh(&format!("scancel --signal=URG {job}"));
    wait_for_output(lab, &job, "saved\nstep ");
    // The steps that the old watcher had not saved have gone with it, and one comes each second.
    wait_until("a step", || comment_so_far(&n1, &job).contains("steps="));
    lab.sh(&format!("scancel {job}"));

    let comment = lab.comment(&job);
    println!("{comment:?}");
    comment.assert_has("checkpoint=mark");
    let last_step = comment.get("steps").unwrap().rsplit(',').next().unwrap();
    assert_eq!(
        last_step.split(':').count(),
        3,
        "it has a loss: {comment:?}"
    );
}

#[test]
#[ignore = "make test-recipes fetches what this needs"]
fn torchrun() {
    let (_scratch, lab) = start(2);
    assert_trains_and_marks(&lab, &shown("bash", "--rdzv-endpoint"));
}

#[test]
#[ignore = "make test-recipes fetches what this needs"]
fn apptainer() {
    let (_scratch, lab) = start(1);
    assert_trains_and_marks(&lab, &shown("bash", "apptainer exec"));
}

/// The package's own tests have only stand-ins for these.
#[test]
#[ignore = "make test-recipes fetches what this needs"]
fn real_tensors_are_read_only_on_the_cpu() {
    let (_scratch, lab) = start(1);
    let script = "
import numpy, torch
from gpuvet._values import finite, step_number
loss = torch.tensor(1.25, requires_grad=True) * 2
print(*map(finite, [loss, loss.bfloat16(), numpy.float32(2.5), numpy.array(2.5)]))
print(*map(finite, [loss.to('meta'), torch.ones(2), loss / 0]))
print(*map(step_number, [torch.tensor(7), numpy.int64(7)]))";
    let mut python = lab.command("PYTHONPATH=/opt/gpuvet/share/gpuvet/python");
    let printed = python.args(["python", "-c", script]).output().unwrap();
    assert_eq!(
        printed.stdout, b"2.5 2.5 2.5 2.5\nNone None None\n7 7\n",
        "{printed:?}"
    );
}
