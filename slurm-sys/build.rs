//! Slurm's structs change in nearly every release, so the bindings are made from the headers under
//! `SLURM_PREFIX`.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

/// The functions that get bindings, as regular expressions.
const FUNCTIONS: [&str; 10] = [
    "gpuvet_.*",
    "slurm_(init|api_version|strerror|error|spank_log|xstrdup|xfree)",
    "slurm_(load_ctl_conf|free_job_info_msg|kill_job2|forward_data)",
    "slurm_(load_node|load_node_single|free_node_info_msg|init_update_node_msg|update_node)",
    "slurm_(load_partitions|free_partition_info_msg)",
    "slurm_(load_reservations|free_reservation_info_msg)",
    "slurm_list_(create|append|count|destroy|next|iterator_create|iterator_destroy)",
    "slurmdb_connection_(get|commit|close)",
    "slurmdb_(jobs_get|job_modify|tres_get|qos_get)",
    "spank_(option_register|option_getopt|get_item|remote|getenv|setenv|unsetenv)",
];
/// A package may be installed beside a Slurm that was packaged or built in another way.
const OTHER_PREFIXES: [&str; 3] = ["/usr", "/usr/local", "/opt/slurm"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/shim.c");
    println!("cargo::rerun-if-changed=src/shim.h");
    let prefix = setting("SLURM_PREFIX").unwrap_or("/usr".into());
    // The lab builds against a Slurm that is unpacked in a directory, and runs with that directory
    // as its root.
    let sysroot = setting("SLURM_SYSROOT");

    let Some(slurm) = Slurm::find(&prefix, sysroot.as_deref()) else {
        println!(
            "cargo::error=Slurm's headers, libslurm.so or libslurmfull.so are not under {}: \
             install libslurm-dev and slurm-wlm-basic-plugins (or slurm-devel), \
             or set SLURM_PREFIX to where Slurm is installed",
            prefix.display()
        );
        return Ok(());
    };
    println!("cargo::rerun-if-changed={}", slurm.headers.display());
    println!(
        "cargo::rustc-env=SLURM_API={}",
        api_version(&slurm.library)?
    );
    println!("cargo::metadata=plugins={}", slurm.plugins.display());

    let mut rpath = plugin_directories(&prefix);
    for other in OTHER_PREFIXES {
        rpath.extend(plugin_directories(Path::new(other)));
    }
    println!(
        "cargo::metadata=rpath={}",
        env::join_paths(rpath)?.display()
    );

    compile(&slurm.headers)
}

/// The parts of an installed Slurm that the build needs.
struct Slurm {
    headers: PathBuf,
    /// libslurm.so.
    library: PathBuf,
    /// The directory of libslurmfull.so.
    plugins: PathBuf,
}

impl Slurm {
    fn find(prefix: &Path, sysroot: Option<&Path>) -> Option<Self> {
        let root = match sysroot {
            Some(sysroot) => sysroot.join(prefix.strip_prefix("/").unwrap_or(prefix)),
            None => prefix.into(),
        };
        let header = find_file(&[root.join("include/slurm")], "spank.h")?;
        let library = find_file(&library_directories(&root), "libslurm.so")?;
        let full_library = find_file(&plugin_directories(&root), "libslurmfull.so")?;
        Some(Self {
            headers: header.parent()?.into(),
            library,
            plugins: full_library.with_file_name(""),
        })
    }
}

fn find_file(directories: &[PathBuf], name: &str) -> Option<PathBuf> {
    directories
        .iter()
        .map(|directory| directory.join(name))
        .find(|path| path.exists())
}

/// Generates the bindings, and compiles the shim.
fn compile(headers: &Path) -> Result<(), Box<dyn Error>> {
    // Only Slurm's own directory is offered to the compilers, through a link, since the prefix may
    // hold another system's libc headers.
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let link = out.join("slurm");
    if link.is_symlink() {
        std::fs::remove_file(&link)?;
    }
    std::os::unix::fs::symlink(headers.canonicalize()?, &link)?;

    bindgen::builder()
        .header("src/shim.h")
        .clang_arg(format!("-I{}", out.display()))
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_var("GPUVET_.*|SLURM_VERSION_NUMBER")
        .allowlist_type("spank_t|slurmdb_(tres|qos)_rec_t|job_states|node_states")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    cc::Build::new()
        .file("src/shim.c")
        .include(&out)
        .try_compile("gpuvet_slurm_shim")?;
    Ok(())
}

/// A path from the environment. An empty one counts as not set.
fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn library_directories(prefix: &Path) -> [PathBuf; 3] {
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    let multiarch = format!("lib/{architecture}-linux-gnu");
    ["lib64", "lib", &multiarch].map(|name| prefix.join(name))
}

/// Where Slurm's plugins may be. Debian names the directory `slurm-wlm`.
fn plugin_directories(prefix: &Path) -> Vec<PathBuf> {
    library_directories(prefix)
        .iter()
        .flat_map(|path| [path.join("slurm"), path.join("slurm-wlm")])
        .collect()
}

/// The API's major version. No header has it, but the library's name does: `libslurm.so.42.0.0`.
fn api_version(library: &Path) -> Result<u32, Box<dyn Error>> {
    let file = library.canonicalize()?;
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    match name.split('.').nth(2).map(str::parse) {
        Some(Ok(version)) => Ok(version),
        _ => Err(format!("{} has no version in its name", file.display()).into()),
    }
}
