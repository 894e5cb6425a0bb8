//! Whether gpuvet may ask a job that looks hung, when its owner has not told it to.

use super::NoAnswer;
use crate::config::Mode;

/// What that depends on.
#[derive(Debug, Clone, Copy)]
pub struct Consent {
    /// `goodput.ask_nccl`.
    pub is_switched_on: bool,
    /// Observe, if any of the job's nodes is in that mode or paused.
    pub mode: Mode,
    /// Whether the job is protected, by its own option or by the site's rules.
    pub is_protected: bool,
    /// Whether it has done more work than a start takes, on a node where it looks hung.
    pub has_worked: bool,
}

impl Consent {
    /// Fails with the first thing that stands in the way.
    pub fn check(self) -> Result<(), NoAnswer> {
        if !self.is_switched_on {
            return Err(NoAnswer::SwitchedOff);
        }
        if self.mode == Mode::Observe {
            return Err(NoAnswer::Observing);
        }
        if self.is_protected {
            return Err(NoAnswer::Protected);
        }
        if !self.has_worked {
            return Err(NoAnswer::NoWorkYet);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_objection_leaves_the_job_alone() {
        type Change = fn(&mut Consent);
        let cases: [(Change, _); 5] = [
            (|_| (), Ok(())),
            (|it| it.is_switched_on = false, Err(NoAnswer::SwitchedOff)),
            (|it| it.mode = Mode::Observe, Err(NoAnswer::Observing)),
            (|it| it.is_protected = true, Err(NoAnswer::Protected)),
            (|it| it.has_worked = false, Err(NoAnswer::NoWorkYet)),
        ];
        for (change, expected) in cases {
            let mut consent = Consent {
                is_switched_on: true,
                mode: Mode::Enforce,
                is_protected: false,
                has_worked: true,
            };
            change(&mut consent);
            assert_eq!(consent.check(), expected);
        }
    }
}
