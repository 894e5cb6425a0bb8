//! Chooses the config in force, so that a wrong file never switches protection off.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::right_keys::RightKeys;
use super::statements::{Section, Statement, sections};
use super::{Config, ConfigError, Mode, Permit};
use crate::types::spelling::is_like;

/// The config that gpuvet goes by, and what is wrong with the file.
#[derive(Debug, Clone, PartialEq)]
pub struct InForce {
    /// The file's own config, unless that has a mistake.
    pub config: Config,
    /// The file's first mistake.
    pub mistake: Option<ConfigMistake>,
}

/// What is wrong with the config file, and what gpuvet goes by instead.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigMistake {
    /// The mistake itself.
    pub error: ConfigError,
    /// What stands in for the file.
    pub fallback: Fallback,
    /// The wrong file has set observe mode.
    pub sets_observe_mode: bool,
}

/// What stands in for a wrong config file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fallback {
    /// The file as it was when it last had no mistake.
    LastGood,
    /// The keys of the wrong file that are right, with every action off.
    RightKeys,
}

/// What the config in force is made from. Each `File` is a config file that has no mistake: its
/// text, its TOML tables, or the [`Config`] that it gives.
#[derive(Serialize, Deserialize)]
pub struct Sources<File> {
    file: File,
    /// Each names the Xids or the check of a wrong `[[override]]` entry.
    wrongly_overridden: Vec<File>,
    /// The actions that a wrong file lists, if that key is right. No other is on.
    listed_actions: Option<Vec<Permit>>,
    mistake: Option<ConfigMistake>,
}

impl InForce {
    /// The config of a file that has no mistake.
    pub fn without_mistake(config: Config) -> Self {
        Self {
            config,
            mistake: None,
        }
    }

    /// The config for a file that has `error`. See [`Sources::despite`].
    pub fn despite(error: ConfigError, text: &str, last_good: Option<&str>) -> Self {
        let sources = Sources::despite(error, text, last_good);
        let parse = |text: String| Config::parse(&text).unwrap_or_default();
        sources.map(parse).in_force()
    }
}

impl Sources<String> {
    /// The sources for a file that has no mistake.
    pub fn without_mistake(text: String) -> Self {
        Self {
            file: text,
            wrongly_overridden: Vec::new(),
            listed_actions: None,
            mistake: None,
        }
    }

    /// The sources for a file that has `error`. `text` is as much of it as could be read, and
    /// `last_good` is the text that it had when it last had no mistake, if that is known.
    pub fn despite(error: ConfigError, text: &str, last_good: Option<&str>) -> Self {
        let sections = sections(text);
        let right_keys = RightKeys::of(&sections);
        let listed_actions = right_keys.actions();

        let last_good = last_good.filter(|text| Config::parse(text).is_ok());
        let (file, wrongly_overridden, fallback) = match last_good {
            Some(text) => (text.into(), Vec::new(), Fallback::LastGood),
            None => (
                right_keys.text,
                right_keys.wrongly_overridden,
                Fallback::RightKeys,
            ),
        };
        Self {
            file,
            wrongly_overridden,
            listed_actions,
            mistake: Some(ConfigMistake {
                error,
                fallback,
                sets_observe_mode: statements(&sections).any(Statement::asks_to_observe),
            }),
        }
    }

    /// The same with each file parsed. Its JSON can be read as `Sources<Config>` by a program that
    /// has no code for TOML.
    pub fn into_tables(self) -> Sources<toml::Table> {
        self.map(|text| text.parse().unwrap_or_default())
    }

    fn map<File>(self, read: impl Fn(String) -> File) -> Sources<File> {
        Sources {
            file: read(self.file),
            wrongly_overridden: self.wrongly_overridden.into_iter().map(read).collect(),
            listed_actions: self.listed_actions,
            mistake: self.mistake,
        }
    }
}

impl Sources<Config> {
    /// A wrong file can set observe mode and switch an action off, but never the reverse.
    pub fn in_force(self) -> InForce {
        let mut config = self.file.with_shorthands_expanded();
        let Some(mistake) = self.mistake else {
            return InForce::without_mistake(config);
        };

        for wrong in &self.wrongly_overridden {
            config.overrides.stop_lowering(&wrong.overrides);
        }
        if let Some(listed) = self.listed_actions {
            let actions = &mut config.policy.actions;
            actions.retain(|action| listed.contains(action));
        }
        if mistake.fallback == Fallback::RightKeys {
            config = without_actions(config);
        }
        if mistake.sets_observe_mode {
            config.mode = Mode::Observe;
        }
        InForce {
            config,
            mistake: Some(mistake),
        }
    }
}

impl ConfigMistake {
    /// The mistake in full with its place in `file`, and what follows from it.
    pub fn describe(&self, file: &Path) -> String {
        format!("{}; {}", self.error.in_file(file), self.in_force())
    }

    /// What gpuvet goes by instead, as a clause.
    pub fn in_force(&self) -> String {
        let mode = if self.sets_observe_mode {
            ", in observe mode"
        } else {
            ""
        };
        format!("{}{mode}", self.fallback.describe())
    }
}

impl Fallback {
    /// What is in force, as a clause.
    fn describe(self) -> &'static str {
        match self {
            Self::LastGood => "the last good config is in force",
            Self::RightKeys => "the keys that are right are in force, with no actions",
        }
    }
}

/// The directories that a wrong file seems to give as `paths.state` and `paths.runtime`. The last
/// good config is kept in those, and the mistake may be in those very lines.
pub fn own_directories(text: &str) -> Vec<PathBuf> {
    let sections = sections(text);
    let names_one = |statement: &&Statement| {
        let key = statement.key();
        is_like(key, "state") || is_like(key, "runtime")
    };
    statements(&sections)
        .filter(names_one)
        .map(|statement| PathBuf::from(statement.value()))
        .filter(|path| path.is_absolute())
        .collect()
}

fn statements(sections: &[Section]) -> impl Iterator<Item = &Statement> {
    sections.iter().flat_map(|section| &section.statements)
}

/// The key that is wrong may be the one that was to limit an action, such as `repair.windows`.
fn without_actions(mut config: Config) -> Config {
    config.policy.actions.clear();
    config.idle_tests.percent = 0;
    config.early_warning.reserve = false;
    config.reserve.nodes = None;
    config
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::config::Permit;

    const EXAMPLE: &str = include_str!("../../../conf/gpuvet.toml");
    const CHECK: &str = "[[site_check]]\nname = 'a'\ncommand = [\n  '/a', # why\n  'b',\n]\n";

    /// It also checks that the watcher, which gets the sources as JSON, makes the same of them.
    fn choose(text: &str, last_good: Option<&str>) -> InForce {
        let (in_force, sources) = match Config::parse(text) {
            Ok(config) => (
                InForce::without_mistake(config),
                Sources::without_mistake(text.into()),
            ),
            Err(error) => (
                InForce::despite(error.clone(), text, last_good),
                Sources::despite(error, text, last_good),
            ),
        };
        let json = serde_json::to_string(&sources.into_tables()).unwrap();
        let read: Sources<Config> = serde_json::from_str(&json).unwrap();
        assert_eq!(read.in_force(), in_force);
        in_force
    }

    #[test]
    fn the_watcher_gets_every_key_as_the_hooks_do() {
        let with_optional_keys = EXAMPLE.replace("\n#: ", "\n");
        for text in [
            &with_optional_keys,
            "\u{feff}goodput.usual_power_limit_w = 400",
        ] {
            let in_force = choose(text, None);
            assert_eq!(in_force.mistake, None);
            assert_ne!(in_force.config, Config::default());
        }
    }

    fn right_keys(text: &str) -> Config {
        let in_force = choose(text, None);
        let fallback = in_force.mistake.map(|mistake| mistake.fallback);
        assert_eq!(fallback, Some(Fallback::RightKeys), "{text}");
        in_force.config
    }

    #[test]
    fn the_last_good_config_stands_in_for_a_wrong_one() {
        let good = "budget.percent = 30\npolicy.actions = ['reset']";
        let wrong = "budget.percent = 50\n[thermal]\nslowdwn_for = '1m'";
        let InForce { config, mistake } = choose(wrong, Some(good));

        assert_eq!(config, Config::parse(good).unwrap());
        let mistake = mistake.unwrap();
        assert_eq!(
            (mistake.error.line, mistake.fallback),
            (3, Fallback::LastGood)
        );
    }

    #[test]
    fn a_mistake_of_any_kind_costs_only_its_own_line() {
        let before = "probe.timeout = '3s'\n[thermal]\ndrift_c = 7\n";
        let after = format!("memory_excess_c = 9\n[budget]\npercent = 30\n{CHECK}");
        let expected = Config::parse(&format!("{before}{after}")).unwrap();
        for mistake in [
            "slowdwn_for = '1m'",
            "slowdown_for = 5",
            "slowdown_for = 5m",
            "slowdown_for = \"5m",
            "slowdown_for = ['5m',",
            "slowdown_for: '5m'",
            "slowdown_for =",
            "drift_c = 8",
            "[thermal]",
            "[thermal",
            "[[thermal]]",
            "<<<<<<< HEAD",
            "\0\0\0",
        ] {
            let text = format!("{before}{mistake}\n{after}");
            assert_eq!(right_keys(&text), expected, "{mistake}");
            assert_eq!(right_keys(&text.replace('\n', "\r\n")), expected);
        }
    }

    #[test]
    fn the_keys_of_a_misspelt_table_do_not_fall_to_the_one_before() {
        let config = right_keys("[tools]\n[metrcs]\nevery = '9s'");
        assert_eq!(config, Config::default());
    }

    #[test]
    fn every_key_of_the_example_file_outlasts_a_mistake() {
        let text = EXAMPLE.replace("\n#: ", "\n");
        let expected = without_actions(Config::parse(&text).unwrap());
        assert_eq!(right_keys(&format!("oops\n{text}")), expected);
    }

    #[test]
    fn an_entry_never_applies_more_widely_for_a_mistake() {
        for mistake in [
            "node = 'n1'",
            "nodes = 'n[1-'",
            "nodes = n1",
            "hosts = 'n1'",
        ] {
            let text = format!("[[expect]]\n{mistake}\nports = 8\n{CHECK}{mistake}");
            assert_eq!(right_keys(&text), Config::default(), "{mistake}");
        }
    }

    #[test]
    fn a_site_check_outlasts_a_mistake_in_another_of_its_keys() {
        for (mistake, timeout) in [
            ("colour = 'red'", None),
            ("mode = 'observe'", None),
            ("timout = '10m'", Some(Duration::from_hours(1))),
        ] {
            let config = right_keys(&format!("{CHECK}{mistake}\ndrain_on = [1]"));
            assert_eq!(config.site_check[0].drain_on, [1]);
            assert_eq!(config.site_check[0].timeout, timeout);
        }
    }

    #[test]
    fn observe_mode_is_obeyed_wherever_it_stands() {
        for text in [
            "mode = 'observe'\noops",
            "[thermal]\nmode = \"observe\" # for now",
            "[racks]\nmode = \"observe\"",
            "[reason_tags]\nmode = \"observe\"",
            "[nonsense]\n  mode=\"observe\"",
            "mode = 'enforce'\nmode = 'observe'",
            "mode = 'observe'\nmode = 'enforce'",
            "mode = observe",
            "mode = 'observe.'",
            "# From an old Mac\rmode = 'observe'\r",
            "Mode: \u{201c}Observe\u{201d}",
            "policy.mode = 'observe'",
            "policy = { mode = 'observe' }",
            "[probe]\ntimeout = \"5s\"mode = \"observe\"",
            "[probe]mode = \"observe\"",
            "[policy]\nactions = ['reset',\nmode = 'observe'",
            "\u{feff}mode = 'observe'\r\noops\r\n",
            &format!("{CHECK}mode = 'observe'"),
        ] {
            for last_good in [None, Some("mode = 'enforce'")] {
                let in_force = choose(text, last_good);
                assert_eq!(in_force.config.mode, Mode::Observe, "{text}");
                assert!(in_force.mistake.is_some(), "{text}");
            }
        }
    }

    #[test]
    fn a_mention_of_observe_mode_does_not_set_it() {
        for text in [
            "# mode = 'observe'",
            "mode = 'enforce' # mode = 'observe'",
            "budget.percent = 5 # mode = 'observe'",
            "notify.command = ['/a', '--mode=observe']",
            "[[expect]]\nmodel = 'observe'",
        ] {
            let config = right_keys(&format!("oops\n{text}"));
            assert_eq!(config.mode, Mode::Enforce, "{text}");
        }
    }

    #[test]
    fn a_wrong_file_switches_nothing_on() {
        let wrong = "mode = 'enforce'\nidle_tests.percent = 5\nearly_warning.reserve = true\n\
            reserve.nodes = 'n1'\n[policy]\nactions = ['reboot', 'requeue']\n[repair]\nwindws = []";
        assert_eq!(right_keys(wrong), Config::default());

        let observing = choose(wrong, Some("mode = 'observe'")).config;
        assert_eq!(observing.mode, Mode::Observe);
        let acting = choose(wrong, Some("policy.actions = ['reset', 'requeue']")).config;
        assert_eq!(acting.permitted(), [Permit::Requeue]);
    }

    #[test]
    fn the_state_directory_is_found_though_its_own_line_is_wrong() {
        for text in [
            "[paths]\nstate = '/a/b'\nsysfs = '/c'\noops",
            "[pahts]\nstate = '/a/b'",
            "paths.stat = \"/a/b\"",
            "[paths]\nstate = /a/b # local",
        ] {
            assert_eq!(own_directories(text), [Path::new("/a/b")], "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn no_text_switches_an_action_on(noise in "[\\PC\n\\[\\]=\"'#.]{0,60}") {
            let text = format!("policy.actions = ['reboot']\noops\n{noise}");
            prop_assert!(choose(&text, None).config.permitted().is_empty());
        }
    }
}
