//! The variables that switch NCCL Inspector on for a step.

use std::path::Path;

/// The library that NCCL loads as its profiler.
pub const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";
/// Where Inspector writes.
pub const DIRECTORY: &str = "NCCL_INSPECTOR_DUMP_DIR";
/// A batch script has its job's id in this. Its steps then leave the messages to it.
pub const BATCH_JOB: &str = "GPUVET_NCCL_TIMINGS_JOB";
/// What must be known of a step's environment.
pub const READ: [&str; 3] = [PLUGIN, DIRECTORY, BATCH_JOB];

const SETTINGS: [(&str, &str); 6] = [
    ("NCCL_INSPECTOR_ENABLE", "1"),
    ("NCCL_INSPECTOR_DUMP_THREAD_ENABLE", "1"),
    // Up to NCCL 2.29.3 it takes the part below a second for nanoseconds, so less would spin.
    // Before 2.30 it writes only the last collective at a time, so more would miss more.
    ("NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS", "200000"),
    ("NCCL_INSPECTOR_DUMP_VERBOSE", "0"),
    ("NCCL_INSPECTOR_PROM_DUMP", "0"),
    ("NCCL_INSPECTOR_ENABLE_P2P", "0"),
];

/// The variables with which `library` writes to `directory` what gpuvet reads.
pub fn variables(library: &Path, directory: &Path) -> Vec<(String, String)> {
    let mut variables = vec![
        (PLUGIN.into(), library.display().to_string()),
        (DIRECTORY.into(), directory.display().to_string()),
    ];
    variables.extend(SETTINGS.map(|(name, value)| (name.into(), value.into())));
    variables
}

/// The variable by which the user has set up profiling of their own, if they have.
///
/// A step inherits what gpuvet has set for its script, which has a directory under `spool`.
pub fn users_own<'a>(
    value_of: impl Fn(&str) -> Option<&'a str>,
    library: &Path,
    spool: &Path,
) -> Option<&'static str> {
    let path_in = |name| {
        value_of(name)
            .filter(|text| !text.is_empty())
            .map(Path::new)
    };
    if path_in(PLUGIN).is_some_and(|plugin| plugin != library) {
        return Some(PLUGIN);
    }
    if path_in(DIRECTORY).is_some_and(|directory| !directory.starts_with(spool)) {
        return Some(DIRECTORY);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_gpuvet_would_not_have_set_is_the_users_own() {
        for (plugin, directory, expected) in [
            (None, None, None),
            (Some(""), Some(""), None),
            (Some("/site.so"), Some("/spool/7"), None),
            (Some("/mine.so"), Some("/spool/7"), Some(PLUGIN)),
            (Some("none"), None, Some(PLUGIN)),
            (Some("/site.so"), Some("/home/me"), Some(DIRECTORY)),
        ] {
            let value_of = |name: &str| if name == PLUGIN { plugin } else { directory };
            let own = users_own(value_of, Path::new("/site.so"), Path::new("/spool"));
            assert_eq!(own, expected, "{plugin:?} {directory:?}");
        }
    }
}
