//! The verdicts of the run's check on one tree, and what they add up to.

use deepcode_config::plan::TaskName;
use deepcode_merge::Oid;

use crate::event::Millis;
use crate::rejection::CheckFailure;

/// A run of the check that has begun, and not ended.
#[derive(Clone, Debug)]
pub struct RunningCheck {
    pub number: u32,
    pub tree: Oid,
    /// The tasks whose merge it judges; none for the tree beneath them.
    pub tasks: Vec<TaskName>,
    pub since: Millis,
}

/// What is known of the run's check on one tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It has not run, or has failed and then passed.
    Unknown,
    Passed,
    /// Nobody is blamed for this until it has come back.
    FailedOnce,
    Failed,
}

/// Once a tree has failed, the best of three runs decides, so that no lucky pass outweighs that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub passes: u32,
    pub failures: u32,
    newest_failure: Option<CheckFailure>,
}

impl Tally {
    pub fn add(&mut self, failure: Option<&CheckFailure>) {
        match failure {
            None => self.passes += 1,
            Some(failure) => {
                (self.failures, self.newest_failure) = (self.failures + 1, Some(failure.clone()))
            }
        }
    }

    pub fn evidence(&self) -> Evidence {
        match (self.passes, self.failures) {
            (passes, failures) if passes > failures => Evidence::Passed,
            (_, 2..) => Evidence::Failed,
            (0, 1) => Evidence::FailedOnce,
            _ => Evidence::Unknown,
        }
    }

    pub fn failure(&self) -> Option<&CheckFailure> {
        self.newest_failure.as_ref().filter(|_| self.evidence() != Evidence::Passed)
    }
}
