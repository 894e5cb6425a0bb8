//! Says where a config file is wrong, and what was probably meant.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::statements::Statement;
use crate::types::spelling::nearest;
use crate::types::text::printable;

/// A mistake in a config file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ConfigError {
    /// The line that it is on, from 1. It is 0 for a mistake of the whole file.
    pub line: usize,
    /// What is wrong, and where possible what to write instead.
    pub message: String,
    /// The same in short, for every user to see. It quotes no command, which may hold a secret.
    pub summary: String,
}

const UNREADABLE: &str = "cannot read it: ";

impl ConfigError {
    /// A mistake that is on no one line.
    pub fn of_file(message: &str) -> Self {
        Self {
            line: 0,
            message: message.into(),
            summary: message.into(),
        }
    }

    /// The file cannot be read, for this reason.
    pub fn unreadable(why: &str) -> Self {
        Self::of_file(&format!("{UNREADABLE}{why}"))
    }

    /// The message, after its place in `file`.
    pub fn in_file(&self, file: &Path) -> String {
        match self.message.strip_prefix(UNREADABLE) {
            Some(why) => format!("cannot read {}: {why}", file.display()),
            None => format!("{}: {}", self.place(file), self.message),
        }
    }

    /// The file and the line, as a compiler gives them.
    pub fn place(&self, file: &Path) -> String {
        match self.line {
            0 => file.display().to_string(),
            line => format!("{}:{line}", file.display()),
        }
    }

    /// Bytes that were not UTF-8 do no harm in a comment, but would change a path or a name.
    pub(super) fn ensure_values_are_text(text: &str) -> Result<(), Self> {
        let was_not_utf8 = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        let values = |text| toml::from_str::<toml::Table>(text).unwrap_or_default();
        if was_not_utf8(text) && was_not_utf8(&format!("{:?}", values(text))) {
            return Err(Self::of_file(
                "a value is not UTF-8: save the file as UTF-8",
            ));
        }
        Ok(())
    }

    /// `defaults` is the default config, which shows the table that each key belongs in.
    pub(super) fn explain(text: &str, error: &toml::de::Error, defaults: &toml::Table) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let lines_before = text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count();

        let said = error.message();
        let line = text.lines().nth(lines_before).unwrap_or_default().trim();
        let (message, summary) = match suggestion(said, defaults) {
            Some(message) => {
                let short = message.split(" (valid here").next().unwrap_or_default();
                (message.clone(), short.into())
            }
            None => (format!("{said} (in `{line}`)"), without_value(said, line)),
        };
        Self {
            line: lines_before + 1,
            message: printable(&message),
            summary: printable(&summary.replace(['`', '"'], "").replace(';', ",")),
        }
    }
}

/// The line's key and what serde has `said` of it, without the value that serde quotes.
fn without_value(said: &str, line: &str) -> String {
    let rule = match said.rfind("\", expected ") {
        Some(end_of_value) if said.starts_with("invalid ") => &said[end_of_value + 3..],
        _ => said,
    };
    let statement = Statement(line.into());
    let key = statement.key();
    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && line.starts_with(char::is_alphabetic) {
        return format!("{key}: {rule}");
    }
    rule.into()
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`".
fn suggestion(said: &str, defaults: &toml::Table) -> Option<String> {
    let (complaint, rest) = said.split_once(" `")?;
    let (given, expected) = rest.rsplit_once("`, expected")?;
    let kind = match complaint {
        "unknown field" => match home_of(given, defaults) {
            Some(place) => return Some(format!("the key `{given}` belongs {place}")),
            None => "key",
        },
        "unknown variant" => "value",
        _ => return None,
    };

    let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let hint = match nearest(given, valid.iter().copied()) {
        Some(near) => format!("; did you mean `{near}`?"),
        None => String::new(),
    };
    let all = valid.join(", ");
    Some(format!(
        "unknown {kind} `{given}`{hint} (valid here: {all})"
    ))
}

/// Where a key belongs that is spelt right but stands in the wrong table.
fn home_of(key: &str, defaults: &toml::Table) -> Option<String> {
    let mut homes = Vec::new();
    for (name, value) in defaults {
        match value.as_table() {
            Some(table) if table.contains_key(key) => homes.push(format!("under [{name}]")),
            None if name == key => homes.push("at the top of the file, before any [table]".into()),
            _ => {}
        }
    }

    if homes.is_empty() {
        return None;
    }
    Some(homes.join(" or "))
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn the_summary_names_the_key_and_quotes_no_command() {
        for (text, expected) in [
            (
                "[thermal]\nslowdwn_for = '1m'",
                "unknown key slowdwn_for, did you mean slowdown_for?",
            ),
            (
                "[notify]\ncommand = '/bin/post secret'",
                "command: expected a sequence",
            ),
        ] {
            assert_eq!(Config::parse(text).unwrap_err().summary, expected);
        }
    }

    #[test]
    fn mistakes_get_their_line_and_a_way_out() {
        for (text, line, hint) in [
            (
                "[probe]\n\ntimeuot = \"5s\"",
                3,
                "unknown key `timeuot`; did you mean `timeout`?",
            ),
            (
                "[xid]\ndrain = [13]",
                2,
                "unknown key `drain` (valid here: ",
            ),
            ("mode = 'off'", 1, "unknown value `off` (valid here: "),
            ("[goodputt]", 1, "did you mean `goodput`?"),
            (
                "mode = \"obsreve\"",
                1,
                "unknown value `obsreve`; did you mean `observe`?",
            ),
            (
                "[goodput]\nfield = \"admincomment\"",
                2,
                "did you mean `AdminComment`?",
            ),
            ("timeout = \"5s\"", 1, "or under [probe] or"),
            ("[probe]\nmode = \"observe\"", 2, "belongs at the top"),
            (
                "[probe]\ntimeout = 10",
                2,
                "such as \"10s\" or \"2m\" (in `timeout = 10`)",
            ),
            ("[probe]\ntimeout = \"2m\"", 2, "Slurm kills a health check"),
            ("[probe]\nsilent_after = \"0s\"", 2, "from 100ms"),
            ("[paths]\nstate = \"state\"", 2, "must begin with /"),
            ("[ecc]\nretired_pages = 0", 2, "nonzero"),
            (
                "[policy]\nactions = ['requeu']",
                2,
                "did you mean `requeue`?",
            ),
            ("[policy]\ncap_percent = 0", 2, "from 30 to 99"),
            (
                "[policy]\nleast_restart_budget = '48h'",
                1,
                "cannot be above",
            ),
            ("[repair]\nwindows = ['at night']", 2, "expected a window"),
            ("[[jobs]]\nsignal = 'KILL'", 2, "expected USR1"),
            ("\nmode = observe", 2, "(in `mode = observe`)"),
        ] {
            let error = Config::parse(text).unwrap_err();
            assert_eq!(error.line, line, "{error}");
            assert!(error.message.contains(hint), "{error}");
        }
    }
}
