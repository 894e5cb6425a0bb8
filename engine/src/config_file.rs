//! Reads `gpuvet.toml`, and finds what stands in for it while it is wrong.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use gpuvet_model::config::{Config, ConfigError, InForce, Paths, Sources};
use gpuvet_model::messages::{DEFAULT_CONFIG, Installation};
use gpuvet_os::child::{self, Run};
use gpuvet_os::{clock, file};

use crate::{last_good_config, programs};

const LARGEST_FILE: u64 = 1 << 20;
/// The config, and gpuvet itself, may be on a slow network file system.
const CHILD_TIMEOUT: Duration = Duration::from_mins(1);

/// A config file as it is on disk.
pub(crate) struct ConfigFile<'a> {
    path: &'a Path,
    /// As much of it as could be read.
    text: String,
    parsed: Result<Config, ConfigError>,
    /// Why it could not be read at all.
    pub read_error: Option<io::ErrorKind>,
}

/// Reads `file`, or else the default one, which need not exist. Any mistake in it is an error.
pub fn load_config(file: Option<&Path>) -> Result<Config> {
    ConfigFile::read(file).strictly()
}

/// The JSON that `gpuvet watcher-config` prints for [`read_through_child`].
pub fn config_for_watcher(file: Option<&Path>) -> Result<String> {
    let ConfigFile {
        path, text, parsed, ..
    } = ConfigFile::read(file);
    let sources = match parsed {
        Ok(_) => Sources::without_mistake(text),
        Err(error) => {
            let last_good = last_good_config::find(path, &text);
            Sources::despite(error, &text, last_good.as_deref())
        }
    };
    Ok(serde_json::to_string(&sources.into_tables())?)
}

/// The config in force, as a child reads it. The code for TOML and its mistakes would be a tenth of
/// the watcher's.
pub(crate) fn read_through_child(installation: &Installation) -> Result<InForce> {
    let mut command = programs::gpuvet_command(installation);
    let finished = Run::new(CHILD_TIMEOUT).run(command.arg("watcher-config"));
    let json = child::succeeded(finished)
        .map_err(anyhow::Error::msg)
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;

    let sources: Sources<Config> = serde_json::from_str(&json)
        .context("gpuvet and gpuvet-watcher are of different versions")?;
    let mut in_force = sources.in_force();
    reset_unusable_paths(&mut in_force.config.paths);
    Ok(in_force)
}

impl<'a> ConfigFile<'a> {
    /// Reads `file`, or else the default one, which need not exist.
    pub fn read(file: Option<&'a Path>) -> Self {
        let path = file.unwrap_or(Path::new(DEFAULT_CONFIG));
        let mut read_error = None;
        let (text, parsed) = match file::read(path, LARGEST_FILE) {
            Ok(bytes) => {
                let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
                let parsed = Config::parse(&text).and_then(with_usable_paths);
                (text.into(), parsed)
            }
            // A link to nothing is a config that was meant to be there.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && file.is_none()
                    && !path.is_symlink() =>
            {
                (String::new(), Ok(Config::default()))
            }
            Err(error) => {
                read_error = Some(error.kind());
                (
                    String::new(),
                    Err(ConfigError::unreadable(&error.to_string())),
                )
            }
        };
        Self {
            path,
            text,
            parsed,
            read_error,
        }
    }

    /// The file's own config, or its mistake.
    pub fn strictly(self) -> Result<Config> {
        self.parsed
            .map_err(|error| anyhow!(error.in_file(self.path)))
    }

    /// The file's own config, or what stands in for it.
    pub fn in_force(self) -> InForce {
        let error = match self.parsed {
            Ok(config) => return InForce::without_mistake(config),
            Err(error) => error,
        };
        let last_good = last_good_config::find(self.path, &self.text);
        let mut in_force = InForce::despite(error, &self.text, last_good.as_deref());
        reset_unusable_paths(&mut in_force.config.paths);
        in_force
    }

    /// As [`Self::in_force`], for a program that acts on the node. It keeps a good file for later.
    pub fn put_in_force(self) -> InForce {
        if let Ok(config) = &self.parsed {
            last_good_config::keep(self.path, &self.text, &config.paths);
        }
        self.in_force()
    }
}

fn with_usable_paths(mut config: Config) -> Result<Config, ConfigError> {
    match reset_unusable_paths(&mut config.paths) {
        Some(why) => Err(ConfigError::of_file(why)),
        None => Ok(config),
    }
}

/// Gives its default to each path without which no node could be drained, if it leads nowhere.
/// Returns what was wrong.
fn reset_unusable_paths(paths: &mut Paths) -> Option<&'static str> {
    let mut mistake = None;
    if paths.slurm_conf.take_if(|path| !path.exists()).is_some() {
        mistake = Some("paths.slurm_conf names no file");
    }
    let usual = Paths::default().procfs;
    if paths.procfs != usual && clock::boot_id(&paths.procfs).is_err() {
        paths.procfs = usual;
        mistake = Some("paths.procfs is not where procfs is mounted");
    }
    mistake
}

#[cfg(test)]
mod tests {
    use gpuvet_model::config::Mode;

    use super::*;

    #[test]
    fn a_file_as_windows_saves_it_is_the_same_config() {
        let text = "# für alle\r\nmode = 'observe'\r\n";
        let marked = format!("\u{feff}{text}");
        let saved: [Vec<u8>; 4] = [
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            encoding_rs::WINDOWS_1252.encode(text).0.into(),
        ];
        for bytes in saved {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(load_config(Some(file.path())).unwrap().mode, Mode::Observe);
        }
    }
}
