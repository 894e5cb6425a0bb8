//! An explanation in Kubernetes's words. It cordons a node, and has no prolog to refuse a pod.

use super::explain::{Explanation, Response};

/// The phrases of the table of checks, and of the next steps, that hold only for Slurm.
const PHRASES: [(&str, &str); 5] = [
    ("resume the node", "uncordon the node"),
    ("needs no resume", "needs no uncordon"),
    ("resume or reboot", "uncordon or reboot"),
    ("that Slurm does not", "that Kubernetes does not"),
    ("gres.conf and slurm.conf give the node", "the node has had"),
];

/// Rewrites the rule and the next step, which have none but gpuvet's own words.
pub fn reword(explanation: &mut Explanation) {
    explanation.rule = reworded(&explanation.rule);
    explanation.next = reworded(&explanation.next);
}

fn reworded(text: &str) -> String {
    let replace = |text: String, &(slurms, ours): &(&str, &str)| text.replace(slurms, ours);
    PHRASES.iter().fold(text.into(), replace)
}

/// A decision about the node's drain. Only its beginning changes, since the rest may be a reason.
pub fn decision(text: &str, node: &str) -> String {
    let beginnings = [
        ("drained NODE", "cordoned NODE"),
        ("undrained NODE", "uncordoned NODE"),
        ("NODE was resumed", "NODE was uncordoned by an admin"),
        ("withholding the drain of", "withholding the cordon of"),
    ];
    for (slurms, ours) in beginnings {
        if let Some(rest) = text.strip_prefix(&slurms.replace("NODE", node)) {
            return ours.replace("NODE", node) + rest;
        }
    }
    text.into()
}

/// What gpuvet does about a finding.
pub fn response(response: &Response) -> String {
    match response {
        Response::Unreadable => "logged; pods start".into(),
        Response::WouldDrain {
            reason,
            needs_budget,
            ..
        } => {
            let condition = match needs_budget {
                true => " if the budget had room",
                false => "",
            };
            format!("nothing, in observe mode; it would cordon with `{reason}`{condition}")
        }
        Response::Withheld(why) => format!("withheld: {why}; pods still start"),
        Response::Unconfirmed => {
            "Kubernetes has not confirmed gpuvet's last change, which the next check settles".into()
        }
        Response::Resumed => "uncordoned by an admin, which the next check takes note of".into(),
        Response::Drained(_) => "cordoned, so that it gets no new pods".into(),
        Response::WillDrain(_) => "the next check cordons the node".into(),
        Response::Silenced(_)
        | Response::Ignored
        | Response::Logged
        | Response::OutForAnotherReason => response.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::{Check, catalog};
    use crate::config::Config;

    #[test]
    fn no_rule_that_can_apply_there_speaks_of_slurm() {
        let mut rules = catalog::all_rules(&Config::default());
        rules.retain(|rule| rule.check != Check::SlurmConfig.name());
        for rule in rules {
            let text = reworded(&format!("{}. {}", rule.signal, rule.next_step)).to_lowercase();
            for word in ["slurm", "gres.conf", "resume", "prolog", "scontrol"] {
                assert!(!text.contains(word), "{}: {text}", rule.check);
            }
        }
    }
}
