//! What the settings in Slurm's files mean for gpuvet.

use std::time::Duration;

use super::{Conf, Span, flags, value};
use crate::config::HOOK_MARGIN_SECONDS;
use crate::types::hostlist;

/// How long Slurm lets a health check run, unless `HealthCheckTimeout` says otherwise.
pub const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_mins(1);
/// Slurm's `BatchStartTimeout` and `MessageTimeout`, where none is set.
const USUAL_TIMEOUT_S: u64 = 10;
/// A prolog begins this soon after its job's start, which Slurm rounds down to a second.
const PROLOG_BEGINS_WITHIN_S: u64 = 2;
/// The comment in slurm.conf that names a site check. It reaches nodes that gpuvet.toml may not.
pub(crate) const SITE_CHECK_COMMENT: &str = "# gpuvet runs the site check ";

/// Gives the text of the scripts that a value in slurm.conf names.
pub type ReadScript<'a> = &'a dyn Fn(&str) -> String;

impl Conf {
    /// Whether the cluster keeps its accounting in slurmdbd.
    pub fn has_slurmdbd(&self) -> bool {
        self.get("AccountingStorageType").ends_with("slurmdbd")
    }

    /// How long a prolog may work, and still be in time for each of Slurm's timeouts.
    ///
    /// Past `PrologEpilogTimeout` Slurm kills it, and drains the node. Past `BatchStartTimeout` and
    /// up to 10 s of `MessageTimeout`, Slurm ends a batch job if its node happens to register.
    pub fn prolog_time(&self) -> Duration {
        let seconds = |key| self.get(key).parse::<u16>().ok().map(u64::from);
        let batch_start = seconds("BatchStartTimeout").unwrap_or(USUAL_TIMEOUT_S);
        let message = seconds("MessageTimeout").unwrap_or(USUAL_TIMEOUT_S);
        let until_missed = batch_start + message.min(USUAL_TIMEOUT_S);
        let mut time = until_missed.saturating_sub(PROLOG_BEGINS_WITHIN_S);
        if let Some(until_killed) = seconds("PrologTimeout").or(seconds("PrologEpilogTimeout")) {
            time = time.min(until_killed.saturating_sub(HOOK_MARGIN_SECONDS));
        }
        Duration::from_secs(time)
    }

    /// Whether Slurm itself runs some jobs again when they fail.
    pub fn requeues_failed_jobs(&self) -> bool {
        self.has("SlurmctldParameters", "enable_expedited_requeue")
            || !self.get("RequeueExit").is_empty()
    }

    /// The node that slurmd would take this host for, by its `NodeHostname` or `NodeAddr`.
    pub fn node_on(&self, is_this_host: impl Fn(&str) -> bool) -> Option<String> {
        self.lines.iter().find_map(|line| {
            let hosts = value(line, "NodeHostname").or(value(line, "NodeAddr"))?;
            let hosts = hostlist::expand(hosts).ok()?;
            let position = hosts.iter().position(|host| is_this_host(host))?;
            let names = hostlist::expand(value(line, "NodeName")?).ok()?;
            names.into_iter().nth(position)
        })
    }

    /// Whether a `NodeName` line has this node. A dynamic node is on none.
    pub fn lists_node(&self, node: &str) -> bool {
        self.lines
            .iter()
            .filter_map(|line| value(line, "NodeName"))
            .any(|nodes| hostlist::contains(nodes, node))
    }

    /// The names of the site checks that `gpuvet setup` has taken over from slurm.conf.
    pub fn site_checks(&self) -> Vec<String> {
        let mut names = Vec::new();
        for file in &self.files {
            for comment in memchr::memmem::find_iter(&file.bytes, SITE_CHECK_COMMENT) {
                let rest = &file.bytes[comment + SITE_CHECK_COMMENT.len()..];
                let end = rest.iter().position(|byte| b", \r\n".contains(byte));
                let name = &rest[..end.unwrap_or(rest.len())];
                names.push(String::from_utf8_lossy(name).into());
            }
        }
        names
    }

    /// Whether the health check runs only on nodes in some states.
    pub(in crate::install) fn health_check_skips_nodes(&self) -> bool {
        flags(self.get("HealthCheckNodeState"))
            .any(|state| !state.eq_ignore_ascii_case("ANY") && !state.eq_ignore_ascii_case("CYCLE"))
    }

    /// The site's own value, where the last line for `key` is gpuvet's and was pasted after it.
    pub(in crate::install) fn overridden(
        &self,
        key: &str,
        is_ours: impl Fn(&str) -> bool,
    ) -> Option<Span> {
        if !is_ours(self.get(key)) {
            return None;
        }
        self.spans(key)
            .filter(|span| !is_ours(self.text(span)))
            .last()
    }

    /// The site's own `PrologFlags` or `SchedulerParameters`, where gpuvet's lines have been pasted
    /// after them. It is "" otherwise, since one such line alone may be the site's own choice.
    pub(in crate::install) fn overridden_flags(&self, key: &str, ours: &str) -> &str {
        let Some(last) = self.spans(key).last() else {
            return "";
        };
        // The line that counts is the second or the third of the example's three.
        let is_pasted = self
            .lines
            .windows(3)
            .take(last.line)
            .skip(last.line.saturating_sub(2))
            .any(is_end_of_example);
        match self.overridden(key, |flags| flags == ours) {
            Some(own) if is_pasted => self.text(&own),
            _ => "",
        }
    }

    /// Whether the program under `key` is `name`, or a script that calls it.
    pub(in crate::install) fn runs(&self, key: &str, name: &str, read: ReadScript) -> bool {
        let leads_to_it = |program: &str| program.contains(name) || calls(&read(program), name);
        match key {
            // Slurm runs every line of these, and only the last of any other key.
            "Prolog" | "Epilog" | "EpilogSlurmctld" => {
                self.spans(key).any(|span| leads_to_it(self.text(&span)))
            }
            _ => leads_to_it(self.get(key)),
        }
    }

    /// The words of the line of plugstack.conf that loads this file. There are at least two.
    pub(in crate::install) fn plugin(&self, file_name: &str) -> Option<Vec<Span>> {
        self.words().find(|words| match words.as_slice() {
            [_, path, ..] => self.text(path).rsplit('/').next() == Some(file_name),
            _ => false,
        })
    }
}

/// Whether these are the last three lines of gpuvet's example slurm.conf.
fn is_end_of_example(lines: &[String]) -> bool {
    let [health_check, prolog, scheduler] = lines else {
        return false;
    };
    let is_health_check = value(health_check, "HealthCheckInterval").is_some()
        || value(health_check, "HealthCheckNodeState").is_some();
    is_health_check
        && value(prolog, "PrologFlags") == Some("Alloc")
        && value(scheduler, "SchedulerParameters") == Some("nohold_on_prolog_fail")
}

/// Whether a script names `program` outside its comments.
fn calls(script: &str, program: &str) -> bool {
    script
        .lines()
        .filter_map(|line| line.split('#').next())
        .any(|code| code.contains(program))
}

#[cfg(test)]
mod tests {
    use crate::testing::conf;

    #[test]
    fn a_prolog_gets_less_time_than_the_first_of_slurms_timeouts() {
        for (text, seconds) in [
            ("", 18),
            ("MessageTimeout=60", 18),
            ("MessageTimeout=5", 13),
            ("BatchStartTimeout=60", 68),
            ("BatchStartTimeout=60\nPrologEpilogTimeout=30", 25),
            (
                "BatchStartTimeout=60\nPrologEpilogTimeout=30\nPrologTimeout=40",
                35,
            ),
            ("PrologEpilogTimeout=3", 0),
        ] {
            let time = conf(&[("slurm.conf", text)]).prolog_time();
            assert_eq!(time.as_secs(), seconds, "{text}");
        }
    }
}
