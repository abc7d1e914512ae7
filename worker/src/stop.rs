//! Cancellation that only escalates.

use std::pin::pin;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// A request to end work, first gently and then at once. Clones share one level.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    terminate: CancellationToken,
    kill: CancellationToken,
}

impl Stop {
    pub fn new() -> Self {
        Self::default()
    }

    /// A stop that follows this one, and can also be raised on its own.
    pub fn child(&self) -> Self {
        Self { terminate: self.terminate.child_token(), kill: self.kill.child_token() }
    }

    /// Asks for an end, with time to clean up.
    pub fn terminate(&self) {
        self.terminate.cancel();
    }

    /// Asks for an end with no grace.
    pub fn kill(&self) {
        self.kill.cancel();
        self.terminate.cancel();
    }

    /// Awaits `work`, which heeds this stop, and stops it after `limit`. Says whether it came to that.
    pub async fn after<T>(&self, limit: Duration, work: impl Future<Output = T>) -> (T, bool) {
        let mut work = pin!(work);
        match tokio::time::timeout(limit, &mut work).await {
            Ok(done) => (done, false),
            Err(_) => {
                self.terminate();
                (work.await, true)
            }
        }
    }

    pub fn is_requested(&self) -> bool {
        self.terminate.is_cancelled()
    }

    /// Resolves at either level.
    pub async fn requested(&self) {
        self.terminate.cancelled().await;
    }

    pub async fn killed(&self) {
        self.kill.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn levels_flow_down_and_never_up() {
        let parent = Stop::new();
        let (first, second) = (parent.child(), parent.child());
        first.kill();
        assert!(first.is_requested() && !parent.is_requested() && !second.is_requested());
        parent.terminate();
        assert!(second.is_requested() && !second.kill.is_cancelled());
        parent.kill();
        parent.child().killed().await;
    }
}
