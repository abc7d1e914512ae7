//! Making one request: the record of it, its retries, and what is reported on the way.

use std::time::{Duration, Instant};

use deepcode_worker::{TurnEnd, TurnEvent};

use super::{Loop, failed};
use crate::model::Delta;
use crate::thread::SideRequest;
use crate::{Event, Failure, FailureKind, Purpose, Reply, Seen};

impl Loop {
    /// The outer error ends the turn. The inner one is a failure that retries did not fix.
    pub(super) async fn request(
        &mut self,
        purpose: Purpose,
    ) -> Result<Result<Reply, Failure>, TurnEnd> {
        self.record(Event::Requested { purpose });
        self.settle().await?;
        let (turn, items) = (&self.turn, &self.history.items);
        // The logged one: an equal frame may have its keys in another order.
        let frame = self.history.frame.as_ref().expect("a turn starts with a frame");
        let side_request = match purpose {
            Purpose::Step => None,
            Purpose::Summary { upto, room } => {
                Some(SideRequest::summary(frame, &items[..upto], room))
            }
        };
        let request =
            side_request.as_ref().map_or(self.history.request(frame), SideRequest::request);
        let mut last_sign = Instant::now();
        let mut on_delta = |delta: Delta<'_>| {
            match delta {
                Delta::Text(text) => turn.see(Seen::Text(text)),
                Delta::Reasoning(text) => turn.see(Seen::Reasoning(text)),
                Delta::Spent(usage) => turn.emit(TurnEvent::Usage(usage)),
                Delta::Alive => {}
            }
            if last_sign.elapsed() > Duration::from_millis(250) {
                last_sign = Instant::now();
                turn.emit(TurnEvent::Alive);
            }
        };
        let mut retries = 0;
        loop {
            turn.see(Seen::Request(request));
            let replying = turn.unless_stopped(self.model.reply(request, &mut on_delta));
            let outcome = replying.await.ok_or(TurnEnd::Stopped)?;
            let outcome =
                outcome.map_err(|it| Failure { reason: turn.secrets.redact(it.reason), ..it });
            turn.see(Seen::StreamEnded(outcome.as_ref().err()));
            let Err(failure) = &outcome else { return Ok(outcome) };
            let Some(pause) = self.retries.pause_after(failure, retries) else {
                return Ok(outcome);
            };
            turn.notice(&format!("{failure}; trying again in {:.1}s", pause.as_secs_f64()));
            let waiting = turn.unless_stopped(tokio::time::sleep(pause));
            turn.alive_during(waiting).await.ok_or(TurnEnd::Stopped)?;
            retries += 1;
        }
    }
}

impl From<Failure> for TurnEnd {
    fn from(Failure { kind, reason, retry_after }: Failure) -> Self {
        match kind {
            FailureKind::Throttled => Self::RateLimited { retry_after, reason },
            FailureKind::OutOfQuota => Self::OutOfQuota { resets_after: retry_after, reason },
            FailureKind::BadKey => Self::LoginFailed { reason },
            FailureKind::TooLong => {
                failed(format!("the conversation cannot be made to fit the window: {reason}"))
            }
            _ => failed(reason),
        }
    }
}
