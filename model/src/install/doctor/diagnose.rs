//! The list of checks.

use super::{Facts, Problem, Report, accounting, node, observed, return_gate, settings};

impl Facts<'_> {
    /// Makes every check that applies to this installation.
    pub fn diagnose(&self) -> Report {
        let files = &self.files;
        let mut report = Report::default();

        report.add("programs", node::programs(self));
        report.add("config", node::config(self));
        report.add("release", node::release(self));
        report.add("slurm commands", node::commands(self));
        report.add("job hooks", settings::job_hooks(files));
        report.add("health check", settings::health_check(files, self.nodes));
        report.add("prolog flags", settings::prolog_flags(files.slurm_conf));
        report.add("prolog timeout", settings::prolog_timeout(files));
        report.add("requeue", settings::requeue(files.slurm_conf));
        if let Some(installed) = &self.jail {
            let fix = "install gpuvet in the jail too, under the same prefix";
            report.add("jail", Problem::from_error(installed, fix));
        }

        report.add_tried("slurmctld", observed::slurmctld(self));
        report.add_tried("health check ran", observed::health_check_ran(self));
        report.add_tried("job hooks ran", observed::job_hooks_ran(self));
        report.add_tried("messages", observed::messages(&self.delivery));

        if let Some(problem) = accounting::no_slurmdbd(files.slurm_conf) {
            report.add("slurmdbd", Some(problem));
        } else if let Some(answer) = &self.slurmdbd {
            report.add_tried("slurmdbd", accounting::slurmdbd_answers(self, answer));
        }
        report.add("gpu accounting", accounting::no_gpu_tres(files.slurm_conf));
        if let Some(purge_after) = &self.purge_txn_after {
            report.add("audit table", accounting::audit_table(purge_after));
        }
        if let Some(answer) = &self.hub {
            let fix =
                "make hub.node a host's name in Slurm, and there start slurmd and `gpuvet hub`";
            report.add("hub", Problem::from_error(answer, fix));
        }
        report.add("comment field", accounting::comment_field(files));

        report.add("gres.conf", node::gres(self));
        report.add("kernel log", node::kernel_log(self));
        report.add("driver", node::driver(self));
        if let Some(took) = self.local.driver_took {
            report.add(
                "persistence mode",
                node::persistence_mode(&self.local, files.config, took),
            );
        }
        if let Some(can_run) = &self.local.load_test
            && files.config.diag.gate
        {
            report.add("return gate", return_gate::problem(can_run, files.config));
        }
        report.add("state", self.local.state.clone().err());
        if let Some(problem) = node::evidence(&self.local, files.config) {
            report.add("evidence", Some(problem));
        }
        report.add("watcher", node::watcher(self));
        report.add("site checks", node::site_checks(self));
        report.add("actions", settings::actions(files));
        if let Some(names) = &self.node_names {
            report.add("overrides", settings::overrides(files.config, names));
        }
        report.add("mode", settings::mode(files.config));
        report.add("pause", node::pause(&self.local));
        report
    }
}
