//! `gpuvet.toml`. `conf/gpuvet.toml` explains each key.

mod error;
mod in_force;
pub mod job_options;
mod jobs;
pub mod overrides;
mod right_keys;
mod site;
mod statements;
mod tables;
mod value;
mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use job_options::JobOptions;

pub use error::ConfigError;
pub use in_force::{ConfigMistake, Fallback, InForce, Sources, own_directories};
pub use jobs::{JobClass, JobPolicy, JobRule, UnusedPolicy, WhenUnused};
pub use overrides::{Overrides, SiteVerdict};
pub use site::{CheckedState, Expect, Objective, SiteCheck};
pub use tables::*;
pub use window::Window;

/// What a hook may take beyond `probe.timeout`, to save its state and end.
pub(crate) const HOOK_MARGIN_SECONDS: u64 = 5;

/// The whole config file, with a default for each key that it leaves out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Whether gpuvet acts on what it finds. A pause overrides it, so whatever acts on a node goes
    /// by `NodeHealth::mode`.
    pub mode: Mode,
    /// Where gpuvet finds things, and where it keeps its own files.
    pub paths: Paths,
    /// How long gpuvet waits for the driver, and how often it asks.
    pub probe: Probing,
    /// How gpuvet measures jobs.
    pub goodput: Goodput,
    /// Limits for GPU memory.
    pub ecc: EccLimits,
    /// Limits for NVLink errors, summed over a GPU's links.
    pub nvlink: NvLinkLimits,
    /// Limits for GPU heat.
    pub thermal: ThermalLimits,
    /// Limits for Xids that are harmless one at a time.
    pub xid: XidLimits,
    /// Limits for PCIe links.
    pub pcie: PcieLimits,
    /// Limits for InfiniBand and RoCE ports.
    pub network: NetworkLimits,
    /// Limits for the rest of the node.
    pub host: HostLimits,
    /// Other programs that gpuvet runs.
    pub tools: Tools,
    /// How many nodes gpuvet may drain at once for degraded findings and driver trouble.
    pub budget: Budget,
    /// A node that keeps draining and recovering stays out until an admin resumes it.
    pub flapping: Flapping,
    /// What gpuvet may do to running jobs and faulty nodes.
    #[serde(deserialize_with = "tables::policy")]
    pub policy: Policy,
    /// How gpuvet resets and reboots, if policy.actions allows that.
    pub repair: Repairs,
    /// What a node keeps for the vendor at a hardware drain.
    pub evidence: Evidence,
    /// How gpuvet tells admins of each drain, repair, return and decision about a job.
    pub notify: Notify,
    /// Load tests.
    pub diag: Diag,
    /// Tests of idle nodes, which `gpuvet tend` submits.
    pub idle_tests: IdleTests,
    /// Spare nodes.
    pub reserve: Reserve,
    /// `gpuvet tend` itself, which runs on one host.
    pub tend: Tend,
    /// The hub.
    pub hub: Hub,
    /// The hub's warnings of GPUs that are heading for a limit.
    pub early_warning: EarlyWarning,
    /// Metrics for node_exporter's textfile collector.
    pub metrics: Metrics,
    /// What only the agent on a Kubernetes node goes by.
    pub kubernetes: Kubernetes,
    /// What `gpuvet report` and `gpuvet size` assume.
    pub capacity: Capacity,
    /// What `gpuvet report` holds each QOS to.
    #[serde(skip_serializing)]
    pub objective: Vec<Objective>,
    /// Each rack's nodes, as a range expression.
    #[serde(
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "value::racks"
    )]
    pub racks: BTreeMap<String, String>,
    /// Policies for classes of jobs. See [`Self::job_policy`].
    #[serde(skip_serializing)]
    pub jobs: Vec<JobRule>,
    /// What nodes should have. See [`Self::expected`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<Expect>,
    /// The site's own verdicts for Xids and checks.
    #[serde(rename = "override", skip_serializing)]
    pub overrides: Overrides,
    /// The site's own checks.
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "site::site_checks"
    )]
    pub site_check: Vec<SiteCheck>,
    /// Those that [`Self::keep_site_checks_of`] has taken out of `site_check`.
    #[serde(skip)]
    pub site_checks_of_other_nodes: Vec<SiteCheck>,
}

impl Config {
    /// Reads the text of a config file. A key that it leaves out has its default.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let config: Self = toml::from_str(text).map_err(|error| {
            let defaults = toml::Table::try_from(Self::default()).unwrap_or_default();
            ConfigError::explain(text, &error, &defaults)
        })?;
        ConfigError::ensure_values_are_text(text)?;
        Ok(config.with_shorthands_expanded())
    }

    fn with_shorthands_expanded(mut self) -> Self {
        // As the first entry, it gives way to any other that sets a limit.
        if let Some(watts) = self.goodput.usual_power_limit_w.take() {
            self.expect.insert(0, Expect::power_limit(watts));
        }
        self
    }

    /// Leaves in `site_check` only those that run on this node. `has_gpus` is asked only of the
    /// hub's host.
    pub fn keep_site_checks_of(&mut self, node: &str, has_gpus: impl FnOnce() -> bool) {
        if self.site_check.is_empty() {
            return;
        }
        let is_only_the_hub = self.hub.node.as_deref() == Some(node) && !has_gpus();
        let is_for_others = |check: &mut SiteCheck| !check.is_for(node, is_only_the_hub);
        let others = self.site_check.extract_if(.., is_for_others);
        self.site_checks_of_other_nodes.extend(others);
    }

    /// Every site check in the file, whichever nodes it is for.
    pub fn all_site_checks(&self) -> impl Iterator<Item = &SiteCheck> {
        self.site_check
            .iter()
            .chain(&self.site_checks_of_other_nodes)
    }

    /// What a node should have whose GPUs are called `gpu_name`. Of the `[[expect]]` entries that
    /// match, later ones win. With an empty name, only entries that give no model match.
    pub fn expected(&self, node: &str, gpu_name: &str) -> Expect {
        let mut expected = Expect::default();
        for entry in &self.expect {
            if entry.covers_node(node) && entry.covers_model(gpu_name) {
                expected.override_with(entry);
            }
        }
        expected
    }

    /// Whether what this node's ports should have depends on the model of its GPUs.
    pub fn expects_ports_by_model(&self, node: &str) -> bool {
        self.expect
            .iter()
            .any(|entry| entry.sets_ports_by_model() && entry.covers_node(node))
    }

    /// The policy for a job of this class that has `asked` for these options. Of the `[[jobs]]`
    /// entries that match, later ones win.
    pub fn job_policy(&self, class: &JobClass, asked: &JobOptions) -> JobPolicy {
        JobPolicy::new(&self.policy, &self.jobs, class, asked)
    }

    /// What to do about a job of this class once it uses none of its GPUs.
    pub fn unused_policy(&self, class: &JobClass) -> UnusedPolicy {
        UnusedPolicy::new(&self.jobs, class)
    }

    /// How long a GPU must be unused before its job's first node looks into that. `None` if there
    /// is neither a hook to tell nor an owner to warn.
    pub fn review_unused_after(&self) -> Option<Duration> {
        let idle_after = self.goodput.idle_after;
        match UnusedPolicy::soonest_warning(&self.jobs) {
            Some(warning) => Some(warning.min(idle_after)),
            None if self.notify.command.is_empty() => None,
            None => Some(idle_after),
        }
    }

    /// Whether gpuvet may take this action. In observe mode it may take none.
    pub fn permits(&self, permit: Permit) -> bool {
        self.mode == Mode::Enforce && self.policy.actions.contains(&permit)
    }

    /// Every action that gpuvet may take.
    pub fn permitted(&self) -> Vec<Permit> {
        Permit::ALL
            .iter()
            .copied()
            .filter(|&permit| self.permits(permit))
            .collect()
    }

    /// Whether gpuvet may reset a GPU or reboot a node.
    pub fn repairs(&self) -> bool {
        self.permits(Permit::Reset) || self.permits(Permit::Reboot)
    }

    /// How many seconds Slurm must let a hook run.
    pub fn hook_seconds(&self) -> u64 {
        self.probe.timeout.as_secs() + HOOK_MARGIN_SECONDS
    }
}

/// Whether gpuvet acts on what it finds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Drain nodes and refuse jobs.
    #[default]
    Enforce,
    /// Decide and record, but change no node and refuse no job.
    Observe,
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../conf/gpuvet.toml");

    #[test]
    fn the_example_file_shows_every_key_with_its_default() {
        assert_eq!(Config::parse(EXAMPLE).unwrap(), Config::default());
        let example: toml::Table = EXAMPLE.parse().unwrap();
        let defaults = toml::Table::try_from(Config::default()).unwrap();
        for (name, section) in defaults
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_table()?)))
        {
            assert!(
                section.keys().eq(example[name].as_table().unwrap().keys()),
                "[{name}]"
            );
        }
    }

    #[test]
    fn the_optional_keys_in_the_example_file_are_real() {
        let config = Config::parse(&EXAMPLE.replace("\n#: ", "\n")).unwrap();
        assert!(config.paths.slurm_conf.is_some());
        assert!(config.host.power_w.is_some() && config.budget.at_most.is_some());
        assert_eq!(config.expect.len(), 1);
        assert_eq!(config.site_check.len(), 1);
        assert_eq!(config.jobs.len(), 1);
        assert_ne!(config.overrides, Overrides::default());
        assert!(!config.notify.command.is_empty());
    }

    #[test]
    fn a_site_check_runs_on_its_nodes_or_else_on_all_but_a_hub_without_gpus() {
        for (nodes, node, has_gpus, runs) in [
            ("", "n1", true, true),
            ("", "cpu1", false, true),
            ("", "head", false, false),
            ("", "head", true, true),
            ("nodes = 'head'", "head", false, true),
            ("nodes = 'n[1-2]'", "n2", true, true),
            ("nodes = 'n[1-2]'", "n3", true, false),
        ] {
            let text = "hub.node = 'head'\n[[site_check]]\nname = 'a'\ncommand = ['/a']";
            let mut config = Config::parse(&format!("{text}\n{nodes}")).unwrap();
            config.keep_site_checks_of(node, || has_gpus);
            assert_eq!(config.site_check.len(), usize::from(runs), "{nodes} {node}");
            assert_eq!(config.all_site_checks().count(), 1);
        }
    }

    #[test]
    fn a_file_saved_on_windows_means_the_same() {
        let text = "\u{feff}mode = \"observe\"\r\n[probe]\r\ntimeout = \"1500ms\"\r\n";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.mode, Mode::Observe);
        assert_eq!(config.probe.timeout, Duration::from_millis(1500));

        let error = Config::parse(&text.replace("timeout", "timeuot")).unwrap_err();
        assert_eq!(error.line, 3);
    }

    #[test]
    fn the_usual_power_limit_is_a_first_expect_entry() {
        let later = "[[expect]]\nnodes = 'n2'\npower_limit_w = 600";
        let short = Config::parse(&format!("goodput.usual_power_limit_w = 400\n{later}")).unwrap();
        let long = Config::parse(&format!("[[expect]]\npower_limit_w = 400\n{later}")).unwrap();

        assert_eq!(short, long);
        assert_eq!(short.expected("n1", "").power_limit_w, Some(400));
        assert_eq!(short.expected("n2", "").power_limit_w, Some(600));
    }
}
