//! Makes a config of the keys that are right, in a file that has mistakes.

use super::statements::{Section, Statement};
use super::{Config, Permit};
use crate::types::spelling::is_like;

/// The sections that are entries of a list.
const LISTS: [&str; 5] = ["expect", "jobs", "objective", OVERRIDE, "site_check"];
const OVERRIDE: &str = "override";
/// The keys without which an entry is not valid.
const REQUIRED: [&str; 3] = ["name", "command", "qos"];
/// The keys that say what an entry is for, and names that admins may give them.
const SELECTORS: [&str; 9] = [
    "nodes",
    "nodelist",
    "hosts",
    "node_states",
    "model",
    "partition",
    "namespace",
    "qos",
    "reservation",
];
/// Stands in for a site check's timeout that cannot be read. The default might cut a sound check
/// short, and so drain the node.
const AMPLE_TIMEOUT: &str = "timeout = '1h'";

/// A valid config file, to which statements are added as long as it stays valid.
#[derive(Default)]
pub struct RightKeys {
    pub text: String,
    /// For each wrong `[[override]]` entry, a valid file that names its Xids or its check.
    pub wrongly_overridden: Vec<String>,
}

impl RightKeys {
    /// Keeps each statement that is right. Of two that set one key, it keeps the first.
    pub fn of(sections: &[Section]) -> Self {
        let is_entry = |section: &&Section| LISTS.contains(&section.name.as_str());
        let mut right = Self::default();
        // As dotted keys they need no headers, so a table that the file has twice loses nothing.
        for table in sections.iter().filter(|section| !is_entry(section)) {
            for Statement(text) in &table.statements {
                match table.name.as_str() {
                    "" => right.add(text),
                    name => right.add(&format!("{name}.{text}")),
                };
            }
        }
        for entry in sections.iter().filter(is_entry) {
            match entry.name.as_str() {
                OVERRIDE => right.add_override(entry),
                _ => right.add_entry(entry),
            }
        }
        right
    }

    /// `policy.actions`, if that is one of them.
    pub fn actions(&self) -> Option<Vec<Permit>> {
        let mut lines = self.text.lines();
        lines.find(|line| line.starts_with("policy.actions"))?;
        let config = Config::parse(&self.text).unwrap_or_default();
        Some(config.policy.actions)
    }

    /// Returns whether the lines were right, and so were added.
    fn add(&mut self, lines: &str) -> bool {
        let longer = format!("{}{lines}\n", self.text);
        let is_right = toml::from_str::<Config>(&longer).is_ok();
        if is_right {
            self.text = longer;
        }
        is_right
    }

    /// An override counts whole or not at all, since any key may have been meant to limit it.
    fn add_override(&mut self, entry: &Section) {
        let mut lines = format!("[[{OVERRIDE}]]");
        for statement in &entry.statements {
            if !statement.key().eq_ignore_ascii_case("mode") {
                lines += &format!("\n{}", statement.0);
            }
        }
        if self.add(&lines) {
            return;
        }
        // Only the statement with the Xids or the check makes a valid entry of this.
        for Statement(text) in &entry.statements {
            let naming = format!("[[{OVERRIDE}]]\nseverity='warn'\n{text}");
            if Config::parse(&naming).is_ok() {
                self.wrongly_overridden.push(naming);
            }
        }
    }

    fn add_entry(&mut self, entry: &Section) {
        let length_before = self.text.len();
        let (required, optional): (Vec<&Statement>, Vec<&Statement>) = entry
            .statements
            .iter()
            .partition(|statement| REQUIRED.contains(&statement.key()));

        let mut start = format!("[[{}]]", entry.name);
        for Statement(text) in required {
            start += &format!("\n{text}");
        }
        if !self.add(&start) {
            return;
        }

        for statement in optional {
            let key = statement.key();
            if self.add(&statement.0) || key.eq_ignore_ascii_case("mode") {
                continue;
            }
            // Without this key, the entry would apply where it was never meant to.
            if SELECTORS.iter().any(|selector| is_like(key, selector)) {
                self.text.truncate(length_before);
                return;
            }
            if is_like(key, "timeout") {
                self.add(AMPLE_TIMEOUT);
            }
        }
    }
}
