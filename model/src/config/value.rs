//! Kinds of value that are checked as they are read, so that an error gets its key's line.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::job_options::LONGEST_PREFLIGHT;
use crate::types::severity::Remedy;
use crate::types::{hostlist, reason_tag};

const SHORTEST: Duration = Duration::from_millis(100);
const MONTH: Duration = Duration::from_hours(24 * 30);
const LONGEST_NAME: usize = 32;

/// Gives back `value` if it is valid, and otherwise an error that states the `rule`.
pub fn require<T, E: de::Error>(is_valid: bool, value: T, rule: &str) -> Result<T, E> {
    if is_valid {
        Ok(value)
    } else {
        Err(E::custom(rule))
    }
}

/// Hooks run in whatever directory Slurm was started from, so a relative path would mean nothing.
pub fn absolute<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::deserialize(from)?;
    require(path.is_absolute(), path, "the path must begin with /")
}

pub fn some_absolute<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    absolute(from).map(Some)
}

pub fn textfile<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    let path = PathBuf::deserialize(from)?;
    let is_valid = path.is_absolute() && path.extension().is_some_and(|ending| ending == "prom");
    let rule = "expected a file's full path, ending in .prom";
    require(is_valid, Some(path), rule)
}

pub fn address<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    let is_valid = text.is_empty() || text.parse::<SocketAddr>().is_ok();
    let rule = "expected an IP address and a port, such as \"0.0.0.0:9465\", or \"\" for none";
    require(is_valid, text, rule)
}

pub fn percent<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let percent = u32::deserialize(from)?;
    require(percent <= 100, percent, "a percentage cannot be over 100")
}

pub fn some_percent<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let percent = f64::deserialize(from)?;
    let is_valid = (0.0..=100.0).contains(&percent);
    require(is_valid, Some(percent), "a percentage is from 0 to 100")
}

pub fn cap_percent<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let percent = u32::deserialize(from)?;
    let is_valid = (30..100).contains(&percent);
    require(is_valid, percent, "a cap must be from 30 to 99 percent")
}

pub fn price<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let price = f64::deserialize(from)?;
    let is_valid = price > 0.0 && price.is_finite();
    require(is_valid, Some(price), "expected a number above 0")
}

pub fn dcgm_levels<'de, D: Deserializer<'de>>(from: D) -> Result<[u8; 3], D::Error> {
    let levels = <[u8; 3]>::deserialize(from)?;
    let is_valid = levels.iter().all(|&level| level <= 4);
    let rule = "DCGM's levels are 1 to 4, and 0 leaves it out";
    require(is_valid, levels, rule)
}

pub fn command<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let words = Vec::<String>::deserialize(from)?;
    let is_valid = words.first().is_some_and(|path| path.starts_with('/'));
    let rule = "expected a program's full path and then its arguments, as a list";
    require(is_valid, words, rule)
}

/// A name that is safe in a drain reason and in a file's name.
pub fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let is_valid = is_plain && (1..=LONGEST_NAME).contains(&name.len());
    let rule = "a name has 1 to 32 letters, digits, - and _";
    require(is_valid, name, rule)
}

pub fn node<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(from)?;
    let is_one_node = hostlist::expand(&name).is_ok_and(|names| names == [name.as_str()]);
    let rule = "expected one node's name, as in slurm.conf";
    require(is_one_node, Some(name), rule)
}

pub fn node_list<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let nodes = String::deserialize(from)?;
    let rule = "expected node names, such as \"gpu[01-16],big1\"";
    require(hostlist::expand(&nodes).is_ok(), Some(nodes), rule)
}

pub fn racks<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let racks = BTreeMap::<String, String>::deserialize(from)?;
    // Below this table, the line that sets observe mode would pass for a rack.
    if racks.get("mode").is_some_and(|value| value == "observe") {
        let rule = "the key `mode` belongs at the top of the file, before any [table]";
        return Err(de::Error::custom(rule));
    }
    let is_valid = racks.values().all(|nodes| hostlist::expand(nodes).is_ok());
    let rule = "expected each rack's nodes, such as a1 = \"gpu[01-16]\"";
    require(is_valid, racks, rule)
}

pub fn reason_tags<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let tags = BTreeMap::<String, String>::deserialize(from)?;
    for (key, tag) in &tags {
        let mistake = if Remedy::from_name(key).is_none() {
            format!("`{key}` is no remedy; expected none, reset, reboot or service")
        } else if !reason_tag::is_valid(tag) {
            format!("`{key}` has no valid tag: {}", reason_tag::RULE)
        } else {
            continue;
        };
        return Err(de::Error::custom(mistake));
    }
    Ok(tags)
}

fn within<'de, D: Deserializer<'de>>(
    from: D,
    least: Duration,
    most: Duration,
    range: &str,
) -> Result<Duration, D::Error> {
    let Ok(span) = humantime_serde::deserialize::<Duration, D>(from) else {
        let rule = "expected a duration with its unit, in quotes, such as \"10s\" or \"2m\"";
        return Err(de::Error::custom(rule));
    };
    let rule = format!("the duration must be from {range}");
    require((least..=most).contains(&span), span, &rule)
}

/// Declares a module for `#[serde(with)]` from the least duration, the most, and both in words.
macro_rules! durations {
    ($($name:ident: $least:expr, $most:expr, $range:literal;)+) => {$(
        pub mod $name {
            use super::*;
            pub use humantime_serde::serialize;

            pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
                within(from, $least, $most, $range)
            }
        }
    )+};
}

durations! {
    span: SHORTEST, MONTH, "100ms to 30 days";
    span_or_zero: Duration::ZERO, MONTH, "0s to 30 days";
    years: Duration::from_hours(24), MONTH * 1218, "1 day to 100 years";
    hook_deadline: SHORTEST, Duration::from_secs(55),
        "100ms to 55s, since Slurm kills a health check at 60s";
    preflight_deadline: Duration::from_secs(10), LONGEST_PREFLIGHT,
        "10s to 4m, since srun waits 5m for its nodes";
}

pub fn some_span<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    span::deserialize(from).map(Some)
}

pub fn some_span_or_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    span_or_zero::deserialize(from).map(Some)
}
