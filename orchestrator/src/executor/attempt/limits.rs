//! Running one turn within its time limits.

use std::pin::pin;
use std::time::Duration;

use deepcode_text::format_duration;
use deepcode_worker::{Backend, ExecEnv, ProcessError, Stop, Turn, TurnEnd, TurnEvent};
use tokio::sync::Notify;

use crate::executor::AttemptSpec;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    timeout: Duration,
    time_left: Duration,
    /// `None` for a command, which may well be quiet for as long as it takes.
    idle_timeout: Option<Duration>,
}

/// The limit that ended a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overrun {
    Time,
    Silence(Duration),
}

impl Limits {
    pub fn of(spec: &AttemptSpec, time_left: Duration, is_agent: bool) -> Self {
        let idle_timeout = is_agent.then_some(spec.settings.limits.idle_timeout);
        Self { timeout: spec.timeout.0, time_left, idle_timeout }
    }

    /// Takes `turn`, and ends it through `stop` at a limit or once `until` returns.
    pub async fn run(
        self,
        backend: &dyn Backend,
        env: &ExecEnv,
        turn: Turn,
        stop: &Stop,
        until: impl Future<Output = ()>,
        mut hear: impl FnMut(TurnEvent) + Send,
    ) -> (Result<TurnEnd, ProcessError>, Option<Overrun>) {
        let (alive, mut silent) = (Notify::new(), None);
        let mut on_event = |event| {
            alive.notify_one();
            hear(event);
        };
        let limited = stop.after(self.time_left, async {
            let mut turn = pin!(backend.turn(env, turn, stop, &mut on_event));
            let silence = async {
                let limit = self.idle_timeout?;
                while tokio::time::timeout(limit, alive.notified()).await.is_ok() {}
                Some(Overrun::Silence(limit))
            };
            tokio::select! {
                end = &mut turn => return end,
                Some(overrun) = silence => silent = Some(overrun),
                () = until => {}
            }
            stop.terminate();
            turn.await
        });
        let (end, timed_out) = limited.await;
        (end, timed_out.then_some(Overrun::Time).or(silent))
    }

    pub fn failure(self, overrun: Overrun) -> TurnEnd {
        let reason = match overrun {
            Overrun::Time => format!("timed out after {}", format_duration(self.timeout)),
            Overrun::Silence(time) => {
                format!("the agent was silent for {} (idle_timeout)", format_duration(time))
            }
        };
        TurnEnd::Failed { reason }
    }
}
