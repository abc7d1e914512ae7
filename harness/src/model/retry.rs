//! When to try a failed request again.

use std::time::Duration;

use super::{Failure, FailureKind};

/// How long a request is retried before the turn ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// Retries after a cut stream or an error in the server.
    pub faults: u32,
    /// Retries after a rate limit. A swarm keeps this low, and has its agents back off together.
    pub throttles: u32,
    /// The first pause, which then doubles.
    pub pause: Duration,
    /// A server that asks for a longer wait than this ends the turn.
    pub longest: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            faults: 6,
            throttles: 2,
            pause: Duration::from_millis(500),
            longest: Duration::from_secs(60),
        }
    }
}

impl RetryPolicy {
    /// The pause before the next try, after `retries` earlier ones, or `None` to give up.
    pub(crate) fn pause_after(&self, failure: &Failure, retries: u32) -> Option<Duration> {
        let allowed = match failure.kind {
            FailureKind::Transient => self.faults,
            FailureKind::Throttled => self.throttles,
            // More likely a wrong address than a passing fault.
            FailureKind::Unreachable => self.faults.min(3),
            _ => 0,
        };
        let doubled = self.pause.saturating_mul(1 << retries.min(16)).min(self.longest);
        let pause = failure.retry_after.unwrap_or(doubled.mul_f64(0.75 + fastrand::f64() / 4.0));
        (retries < allowed && pause <= self.longest).then_some(pause)
    }
}
