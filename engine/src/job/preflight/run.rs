//! The steps of a preflight, which follow the prolog's own check.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use gpuvet_model::checks::Finding;
use gpuvet_model::config::job_options::PREFLIGHT;
use gpuvet_model::jobs::preflight::{self, Report, Schedule};
use gpuvet_model::readings::job::{Harm, Job};
use gpuvet_model::types::hostlist;
use gpuvet_node::store::Durability;
use tracing::error;

use super::test::{LoadTest, NodeTest};
use super::{first_node, here};
use crate::background::report;
use crate::job::start::{Admission, NewJob};
use crate::job::{note, stored};
use crate::pass::{self, Pass, Trigger};
use crate::watcher_client::launch;
use crate::{Context, refusal};

/// What the job finds in its output if the prolog is ended before it has more to say.
const UNFINISHED: &str = "gpuvet: the preflight did not finish, so it has no result.";
const SWITCHED_OFF: &str = "this site has switched the test off";
const NOTIFY_PATIENCE: Duration = Duration::from_secs(1);

/// One job's preflight on this node.
pub struct Preflight<'a> {
    context: &'a Context,
    new: &'a NewJob,
    began: Instant,
    schedule: Schedule,
    /// What the prolog's own check has to tell the job.
    note: Option<String>,
}

impl<'a> Preflight<'a> {
    /// Keeps the job from being measured for now. `None` if it has asked for no preflight.
    /// `began` is the start of the prolog, which has stored the job since.
    pub fn begin(context: &'a Context, new: &'a NewJob, began: Instant) -> Option<Self> {
        let mut names = new.options.iter().map(|(name, _)| name);
        if !names.any(|name| name.as_bytes() == PREFLIGHT.to_bytes()) {
            return None;
        }
        let settings = &context.config.diag;
        let preflight = Self {
            context,
            new,
            began,
            schedule: Schedule::new(settings.preflight_timeout, context.prolog_time()),
            note: note::waiting(context, new.id),
        };
        if settings.preflight {
            let longest = preflight.schedule.whole.saturating_sub(began.elapsed());
            preflight.change_job(|job| job.begin_preflight(longest));
        }
        preflight.tell(UNFINISHED);
        Some(preflight)
    }

    /// When it will be over, unless something is stuck.
    pub fn deadline(&self) -> Instant {
        self.began + self.schedule.whole
    }

    /// Tests the job's GPUs, and on its first node waits for the others. `checked` is the prolog's
    /// own pass, and `decided` is as for [`crate::job::start`].
    pub fn run(&self, checked: &Pass, load_test: LoadTest, decided: &dyn Fn(Admission)) {
        let (context, id) = (self.context, self.new.id);
        if !context.config.diag.preflight {
            report(here::publish(context, id, &Report::unknown(SWITCHED_OFF)));
            return self.tell(&format!(
                "gpuvet: there was no preflight, since {SWITCHED_OFF}."
            ));
        }
        thread::scope(|scope| {
            let restarts = self.new.restarts;
            let earlier = (self.is_first_node()).then(|| {
                scope.spawn(move || first_node::fault_of_last_attempt(context, id, restarts))
            });

            let own = self.test(checked, load_test, decided);
            report(here::publish(context, id, &own));
            // The other nodes go on waiting for the first, and so does their job's own time.
            let Some(earlier) = earlier.filter(|_| own != Report::Refused) else {
                return;
            };

            let others = stored::other_nodes(context, &self.new.nodes);
            let mut reports = first_node::wait_for(context, id, &others, self.deadline());
            reports.insert(context.node().into(), own);
            self.finish(&reports, earlier.join().ok().flatten());
        });
    }

    fn is_first_node(&self) -> bool {
        let nodes = hostlist::expand(&self.new.nodes).unwrap_or_default();
        nodes
            .first()
            .is_none_or(|first| first == self.context.node())
    }

    fn test(&self, checked: &Pass, load_test: LoadTest, decided: &dyn Fn(Admission)) -> Report {
        let context = self.context;
        let Some(job) = stored::running(context, self.new.id) else {
            return match self.new.gpu_positions.is_empty() {
                true => Report::NoGpus,
                false => Report::unknown("gpuvet has no record of the job's GPUs"),
            };
        };
        let refusal = |pass: &Pass| {
            preflight::refusal(
                &pass.health,
                &job.gpus,
                &context.config,
                pass.knows_of_resumes,
            )
        };
        if let Some(finding) = refusal(checked) {
            return self.refuse(&finding, decided);
        }

        let test = NodeTest {
            context,
            job: &job,
            began: self.began,
            schedule: self.schedule,
        };
        let report = test.run(&checked.health, load_test);
        match refusal(&pass::run(context, Trigger::Event)) {
            Some(finding) => self.refuse(&finding, decided),
            None => report,
        }
    }

    fn refuse(&self, finding: &Finding, decided: &dyn Fn(Admission)) -> Report {
        let (context, id) = (self.context, self.new.id);
        decided(Admission::Refuse);
        refusal::record(context, finding);
        error!("refusing job {id} in its preflight: {finding}");
        let fault = finding.to_job_fault(Harm::Wounded, context.now().wall);
        self.change_job(|job| {
            job.hit_by(fault.clone());
        });

        // Only srun and salloc hear this. A batch job is told by its next attempt.
        let line = preflight::line_of_refusal(finding, context.node());
        let deadline = Instant::now() + NOTIFY_PATIENCE;
        if let Err(why) = context.scheduler().notify(id, &line, deadline) {
            error!("job {id}: {why}");
        }
        Report::Refused
    }

    fn finish(&self, reports: &BTreeMap<String, Report>, earlier_fault: Option<String>) {
        let mut line = preflight::line(reports, self.began.elapsed());
        if let Some(fault) = earlier_fault {
            line += &format!(
                " The job was requeued because its last preflight found a fault ({fault}), \
                 which was not your code."
            );
        }
        self.tell(&line);
        // An attempt that is refused has no time of its own.
        if reports.values().any(|report| *report == Report::Refused) {
            return;
        }
        report(here::end(self.context, self.new.id));
        // If the watcher is away, it reads the store as it starts.
        let _ = launch::wake(self.context);
    }

    /// Only the first node speaks for the job.
    fn tell(&self, line: &str) {
        if !self.is_first_node() {
            return;
        }
        let text = match &self.note {
            Some(note) => format!("{note}\n{line}"),
            None => line.into(),
        };
        note::write(self.context, self.new.id, &text);
    }

    fn change_job(&self, change: impl Fn(&mut Job)) {
        report(self.context.store(|store| {
            store.change_jobs(Durability::Cached, |job| {
                let is_this_attempt = job.id == self.new.id && job.end.is_none();
                if is_this_attempt {
                    change(job);
                }
                is_this_attempt
            })
        }));
    }
}
