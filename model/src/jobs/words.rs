//! A decision in words: for the admin, and for the job's owner.

use std::time::Duration;

use super::inputs::hours;
use super::{Choice, Decision, Rationale};
use crate::config::Permit;
use crate::readings::job::Harm;
use crate::types::amount;
use crate::types::time::describe;

const BOUND_POD: &str = "a DaemonSet's or a static pod would come back to this node";

impl Decision {
    /// One line with no figures in it, so that it stays the same while only they change.
    pub fn summary(&self) -> String {
        let impact = &self.inputs.impact;
        let mut summary = format!(
            "{} on {}: {}, as {}",
            impact.what,
            impact.node,
            self.describe_choice(self.advised),
            self.because()
        );
        if self.taken != self.advised {
            let action = match self.advised {
                Choice::Requeue if self.inputs.is_pod() => Permit::Evict.name(),
                advised => advised.name(),
            };
            summary += &format!(
                " (only advice, since \"{action}\" is not switched on; what is done: {})",
                self.describe_choice(self.taken)
            );
        }
        summary
    }

    fn describe_choice(&self, choice: Choice) -> &'static str {
        match choice {
            Choice::CarryOn => "carry on",
            Choice::CapPower => "cap the GPU's power and carry on",
            Choice::CheckpointRequeue => "requeue after the next checkpoint",
            Choice::Requeue if self.inputs.is_pod() => "evict now",
            Choice::Requeue => "requeue now",
        }
    }

    fn because(&self) -> &str {
        match self.rationale {
            Rationale::NotRequeueable if self.inputs.is_pod() => BOUND_POD,
            _ => self.rationale.text(),
        }
    }

    /// The four questions behind the decision, each by name and with its answer.
    pub fn answers(&self) -> [(&'static str, String); 4] {
        [
            ("checkpoint", self.checkpoint_answer()),
            ("capacity", self.capacity_answer()),
            ("requeue", self.requeue_answer().into()),
            ("cost", self.cost_answer()),
        ]
    }

    fn checkpoint_answer(&self) -> String {
        let policy = &self.inputs.policy;
        let unsaved = describe_hours(self.costs.unsaved_h);
        let mut answer = if let Some(safe) = self.inputs.safe_checkpoint() {
            format!("{} ({}), so {unsaved} unsaved", safe.at, safe.source)
        } else if let Some(every) = policy.checkpoint_every {
            format!(
                "assumed every {}, so up to {unsaved} unsaved",
                describe(every)
            )
        } else {
            format!("none known, so all {unsaved} unsaved")
        };

        answer += &format!("; restart budget {}", describe(policy.restart_budget));
        if self.inputs.writing {
            answer += "; one is being written";
        }
        answer
    }

    fn capacity_answer(&self) -> String {
        if self.inputs.is_pod() {
            return "left to the scheduler".into();
        }
        let capacity = self.inputs.capacity;
        let mut answer = match self.inputs.job.node_count {
            0 | 1 => "one node".into(),
            count => format!("a gang of {count} nodes"),
        };
        answer += &format!(
            ", {} to replace, {} spare",
            capacity.nodes_out, capacity.spare_nodes
        );
        if capacity.pinned {
            answer += "; it asks by name for a node that is out";
        }
        answer
    }

    fn requeue_answer(&self) -> &'static str {
        if self.inputs.policy.protected {
            "protected"
        } else if self.inputs.job.requeueable {
            "possible"
        } else if self.inputs.is_pod() {
            BOUND_POD
        } else {
            "not possible: it is interactive, or has --no-requeue"
        }
    }

    /// The sum behind each cost. Only a job that is slowed has more than one to compare.
    fn cost_answer(&self) -> String {
        let costs = self.costs;
        let gpus = costs.gpus;
        let restart = describe(self.inputs.policy.restart_takes);
        let requeue_now = format!(
            "{}: {gpus} x ({} + {restart} to restart) = {}",
            self.describe_choice(Choice::Requeue),
            describe_hours(costs.unsaved_h),
            self.as_gpu_hours(costs.requeue_h)
        );
        if self.inputs.impact.harm != Harm::Slow || self.inputs.is_pod() {
            return requeue_now;
        }

        let slower = 100_u32.saturating_sub(self.inputs.impact.speed_percent);
        let carry_on = format!(
            "carry on: {gpus} GPUs x {} left x {slower}% slower = {}",
            describe_hours(costs.left_h),
            self.as_gpu_hours(costs.carry_on_h)
        );
        let requeue_later = format!(
            "after a checkpoint: {gpus} x ({} x {slower}% + {restart}) = {}",
            describe_hours(costs.until_checkpoint_h),
            self.as_gpu_hours(costs.checkpoint_requeue_h)
        );
        let least_gain = self.as_gpu_hours(hours(self.inputs.least_gain));
        format!("{carry_on}; {requeue_now}; {requeue_later}; a move must gain {least_gain}")
    }

    fn as_gpu_hours(&self, job_hours: f64) -> String {
        format!("{} GPU-h", amount(job_hours * f64::from(self.costs.gpus)))
    }

    /// The message for the job's own output.
    pub fn notice(&self) -> String {
        let impact = &self.inputs.impact;
        let mut notice = format!("gpuvet: {} on {}", impact.what, impact.node);
        if impact.speed_percent < 100 {
            notice += &format!(", at {}% speed", impact.speed_percent);
        }

        notice += &format!(". {}", self.next_step());
        // The rationale is that of the advice, and would not explain a wait that was not advised.
        let waits_against_advice =
            self.taken == Choice::CheckpointRequeue && self.advised == Choice::Requeue;
        if !waits_against_advice && !self.inputs.has_suspect_checkpoint() {
            notice += &format!(", as {}", self.because());
        }
        notice += ".";

        if self.taken == Choice::Requeue && self.inputs.capacity.pinned {
            notice += &format!(
                " It waits for the node that it asks for, \
                 unless you run `scontrol update job={} ReqNodeList=`.",
                self.inputs.job.id
            );
        }
        if impact.harm == Harm::Corrupting {
            notice += &self.corruption_warning();
        }
        notice
    }

    /// What happens to the job, or else what its owner should do.
    fn next_step(&self) -> String {
        let job = self.inputs.job.id;
        match (self.taken, self.advised) {
            (Choice::Requeue, _) if self.inputs.is_pod() => "The pod is being evicted".into(),
            (_, Choice::Requeue) if self.inputs.is_pod() => "Advice: delete the pod".into(),
            _ if self.rationale == Rationale::Pinned => format!(
                "Advice: run `scancel {job}`, and submit it again without {} in --nodelist",
                self.inputs.impact.node
            ),
            (Choice::Requeue, _) if self.inputs.has_suspect_checkpoint() => format!(
                "The job is requeued and held: remove its later checkpoints, \
                 then run `scontrol release {job}`"
            ),
            (Choice::Requeue, _) => "The job is requeued".into(),
            (Choice::CheckpointRequeue, _) => {
                "The job will be requeued after its next checkpoint".into()
            }
            (_, Choice::Requeue) => format!("Advice: run `scontrol requeue {job}`"),
            (_, Choice::CheckpointRequeue) => {
                format!("Advice: after a checkpoint, run `scontrol requeue {job}`")
            }
            (Choice::CapPower, _) => "The job goes on with the GPU's power capped".into(),
            (Choice::CarryOn, _) => "The job is left alone".into(),
        }
    }

    fn corruption_warning(&self) -> String {
        match self.inputs.checkpoint_before {
            Some(safe) => format!(
                " Restart from the checkpoint of {}: later ones may be corrupt.",
                safe.at
            ),
            None => format!(
                " Checkpoints from after {} may be corrupt.",
                self.inputs.impact.since
            ),
        }
    }
}

fn describe_hours(hours: f64) -> String {
    if hours >= 2.0 {
        return format!("{hours:.1} h");
    }
    let seconds = (hours * 3600.0).round();
    describe(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}
