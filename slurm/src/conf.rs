//! Finds and reads slurm.conf and gres.conf on this node. No daemon is asked.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gpuvet_model::gres::lines::{included, logical_lines, value};
use gpuvet_model::gres::{DeviceFile, Promise};
use gpuvet_model::hostlist::BadHostlist;

const NVIDIA_MAJOR: u32 = 195;
const DEEPEST_INCLUDE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{} includes itself", .0.display())]
    IncludeLoop(PathBuf),
    #[error("gres.conf: {0}")]
    Range(#[from] BadHostlist),
}

/// Slurm tells prologs where slurm.conf is, but not health checks.
pub fn find(configured: Option<&Path>) -> Option<PathBuf> {
    let told = configured.map(PathBuf::from).or(env::var_os("SLURM_CONF").map(PathBuf::from));
    let built_against = option_env!("SLURM_ETC").map(Path::new);
    let usual = ["/etc/slurm", "/run/slurm/conf", "/etc/slurm-llnl", "/usr/local/etc"].map(Path::new);
    told.or_else(|| built_against.into_iter().chain(usual).map(|etc| etc.join("slurm.conf")).find(|path| path.exists()))
}

/// The node's name in Slurm. Outside a hook it is taken to be the short host name.
pub fn node_name() -> String {
    env::var("SLURMD_NODENAME").unwrap_or_else(|_| {
        rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
    })
}

/// The logical lines of slurm.conf or plugstack.conf, includes resolved.
pub fn lines(path: &Path) -> Result<Vec<String>, Error> {
    Reader { directory: path.parent().unwrap_or(Path::new("/")), cluster: String::new() }.lines(path, 0)
}

pub fn promise(slurm_conf: &Path, node: &str) -> Result<Option<Promise>, Error> {
    let mut reader = Reader { directory: slurm_conf.parent().unwrap_or(Path::new("/")), cluster: String::new() };
    let slurm_lines = reader.lines(slurm_conf, 0)?;
    let gres_conf = slurm_conf.with_file_name("gres.conf");
    let gres_lines = if gres_conf.exists() { reader.lines(&gres_conf, 0)? } else { Vec::new() };
    Ok(Promise::parse(node, &slurm_lines, &gres_lines, examine)?)
}

/// Whether this process is in a job's device cgroup, where NVML shows only that job's GPUs.
pub fn gpus_are_hidden(promise: &Promise) -> bool {
    let detected = (0..promise.detected).map(|minor| format!("/dev/nvidia{minor}"));
    let mut paths = promise.files.iter().map(|file| file.path.clone()).chain(detected);
    // Unlike open(), this does not wake the driver.
    paths.any(|path| rustix::fs::access(path, rustix::fs::Access::READ_OK) == Err(rustix::io::Errno::PERM))
}

fn examine(path: &str) -> DeviceFile {
    let device = fs::metadata(path).ok().filter(|file| file.file_type().is_char_device()).map(|file| file.rdev());
    match device.filter(|&device| rustix::fs::major(device) == NVIDIA_MAJOR) {
        Some(device) => DeviceFile { minor: Some(rustix::fs::minor(device)), ..DeviceFile::named(path) },
        None => DeviceFile::named(path),
    }
}

/// plugstack.conf may include `directory/*.conf`.
pub fn matching(path: &Path) -> Vec<PathBuf> {
    let Some((start, end)) = path.file_name().and_then(|name| name.to_str()?.split_once('*')) else {
        return vec![path.into()];
    };
    let entries = fs::read_dir(path.with_file_name("")).into_iter().flatten().flatten();
    let named = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end)));
    named.map(|entry| entry.path()).collect()
}

struct Reader<'a> {
    directory: &'a Path,
    /// Stands for `%c` in an included file's name.
    cluster: String,
}

impl Reader<'_> {
    fn lines(&mut self, path: &Path, depth: usize) -> Result<Vec<String>, Error> {
        if depth > DEEPEST_INCLUDE {
            return Err(Error::IncludeLoop(path.into()));
        }
        let bytes = fs::read(path).map_err(|error| Error::Read { path: path.into(), error })?;
        let mut lines = Vec::new();
        for line in logical_lines(&String::from_utf8_lossy(&bytes)) {
            if let Some(name) = included(&line) {
                for file in matching(&self.directory.join(name.replace("%c", &self.cluster))) {
                    lines.extend(self.lines(&file, depth + 1)?);
                }
            } else {
                self.cluster
                    .extend(value(&line, "ClusterName").filter(|_| self.cluster.is_empty()).map(str::to_lowercase));
                lines.push(line);
            }
        }
        Ok(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(files: &[(&str, &str)]) -> Result<Option<usize>, Error> {
        let etc = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(etc.path().join(name), text).unwrap());
        Ok(promise(&etc.path().join("slurm.conf"), "n1")?.map(|promise| promise.count()))
    }

    #[test]
    fn includes_are_followed() {
        let files = [
            ("slurm.conf", "ClusterName=Big\ninclude %c.conf"),
            ("big.conf", "NodeName=n1 Gres=gpu:3"),
            ("gres.conf", "Include gpus.conf"),
            ("gpus.conf", "Name=gpu File=/dev/nvidia[0-7]"),
        ];
        assert_eq!(count(&files).unwrap(), Some(3));
    }

    #[test]
    fn a_broken_include_is_named() {
        assert!(count(&[("slurm.conf", "Include nodes.conf")]).unwrap_err().to_string().contains("nodes.conf"));
        assert!(matches!(count(&[("slurm.conf", "Include slurm.conf")]), Err(Error::IncludeLoop(_))));
    }
}
