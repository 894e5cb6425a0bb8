//! Links the libslurm under `SLURM_PREFIX`.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_PREFIX");
    println!("cargo::rerun-if-env-changed=SLURM_RPATH");
    let prefix =
        PathBuf::from(env::var_os("SLURM_PREFIX").filter(|prefix| !prefix.is_empty()).unwrap_or("/usr".into()));
    let multiarch = format!("lib/{}-linux-gnu", env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default());
    let mut directories = ["lib64", "lib", &multiarch].map(|name| prefix.join(name)).into_iter();
    let Some(directory) = directories.find(|directory| directory.join("libslurm.so").exists()) else {
        println!(
            "cargo::error=no libslurm.so under {}: set SLURM_PREFIX to where Slurm is installed",
            prefix.display()
        );
        return;
    };
    // By its path, since -L would offer the linker every other library in that directory too.
    let library = directory.join("libslurm.so");
    println!("cargo::rerun-if-changed={}", library.display());
    println!("cargo::rustc-link-arg={}", library.display());
    println!("cargo::rustc-link-arg=-Wl,--allow-shlib-undefined");

    // Hooks get no LD_LIBRARY_PATH. An empty SLURM_RPATH leaves the search to the loader.
    let elsewhere = (!prefix.as_os_str().eq("/usr")).then(|| directory.display().to_string());
    if let Some(rpath) = env::var("SLURM_RPATH").ok().or(elsewhere).filter(|rpath| !rpath.is_empty()) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{rpath}");
    }
}
