//! Prints when a file under a user's path last changed, or `null`.
//!
//! The watcher runs it as `gpuvet-newest UID GID PATH`. It gives up root before it touches the
//! path, and it is a program of its own because a shared file system can hang.

mod search;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use gpuvet_node::user::become_unprivileged;
use gpuvet_os::clock;
use lexopt::ValueExt;

struct Arguments {
    user: u32,
    group: u32,
    path: PathBuf,
}

impl Arguments {
    fn from_env() -> Result<Self, lexopt::Error> {
        let mut parser = lexopt::Parser::from_env();
        let arguments = Self {
            user: parser.value()?.parse()?,
            group: parser.value()?.parse()?,
            path: parser.value()?.into(),
        };
        match parser.next()? {
            Some(extra) => Err(extra.unexpected()),
            None => Ok(arguments),
        }
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let Ok(Arguments { user, group, path }) = Arguments::from_env() else {
        return Err("gpuvet-newest is started by gpuvet's watcher".into());
    };
    become_unprivileged(user, group)?;

    let newest = search::newest_change(&path, clock::wall())?;
    println!("{}", serde_json::to_string(&newest)?);
    Ok(())
}
