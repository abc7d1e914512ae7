//! Runs a [`Protocol`] against a real process: all the I/O and all the timers of a turn.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use deepcode_text::Excerpt;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::limits::{ENTRY, REASON};
use super::lines::{Line, Lines};
use super::protocol::{Effect, Effects, Protocol};
use super::{Activity, BoxFuture, Inbox, TurnEnd, TurnEvent};
use crate::{Ended, ExecEnv, ProcessError, Program, Stop, WatchFailure};

/// Far above anything that a model can write in one response; only images and floods reach it.
const LONGEST_MESSAGE: usize = 8 * 1024 * 1024;
/// For answering an interrupt, which is when a CLI reports what the turn has cost.
const WIND_DOWN: Duration = Duration::from_secs(2);
/// For saving the conversation and running the user's closing hooks.
const EXIT: Duration = Duration::from_secs(5);
/// For the end of the streams, which a process outside the tree could hold open.
pub(super) const DRAIN: Duration = Duration::from_secs(1);

pub(super) struct Pump<'a> {
    /// The program's name, for messages.
    pub(super) name: &'a str,
    pub(super) protocol: &'a mut dyn Protocol,
    pub(super) mail: &'a Inbox,
    /// Serves [`Effect::RenewLogin`].
    pub(super) renew_login: Option<&'a (dyn Fn() -> BoxFuture<'a, Option<Value>> + Sync)>,
}

impl Pump<'_> {
    pub(super) async fn run(
        self,
        env: &ExecEnv,
        program: Program,
        stop: &Stop,
        events: &mut (dyn FnMut(TurnEvent) + Send),
    ) -> Result<TurnEnd, ProcessError> {
        let Self { name, protocol, mail, renew_login } = self;
        if stop.is_requested() {
            return Ok(TurnEnd::Stopped);
        }
        let (guard_socket, has_copies) = (program.guard_socket.clone(), program.has_guards);
        let mut process = env.spawn(program).await?;
        let (report, mut broken) = tokio::sync::mpsc::unbounded_channel();
        let serving =
            guard_socket.clone().map(|it| tokio::spawn(it.serve(process.scanner(), report)));
        let _serving = serving.map(AbortOnDropHandle::new);
        let mut input = Input::new(process.stdin.take());
        let mut stdout = Lines::new(process.stdout.take(), LONGEST_MESSAGE);
        let mut stderr = Lines::new(process.stderr.take(), ENTRY);
        // The caller's stop goes to the protocol first, and reaches the tree only through this one.
        let (halt, mut scanner) = (Stop::new(), process.scanner());
        let judge = Arc::new(process.scanner());
        // It looks at files.
        let broke_guard = |words: String, exit_code| {
            let judge = Arc::clone(&judge);
            crate::spawn_blocking(move || judge.broke_guard(&words, exit_code))
        };
        let mut waiting = pin!(process.wait(&halt));
        let mut ended = None;
        let mut deadline: Option<Instant> = None;
        let (mut renewal, mut broken_guard) = (None, None);
        let (mut stopping, mut killing) = (false, false);
        let mut last_output = Excerpt::new(0, REASON / 2);
        let mut out = Effects::default();
        let (mut unreported, mut last_call) = (Vec::new(), String::new());

        while let Some(waiting) = mail.try_next() {
            protocol.mail(waiting, &mut out);
        }
        protocol.open(&mut out);
        loop {
            for effect in out.0.drain(..) {
                match effect {
                    Effect::Event(usage @ TurnEvent::Usage(_)) => unreported.push(usage),
                    Effect::Event(event) => {
                        match &event {
                            TurnEvent::Activity(Activity::Output { text }) => {
                                last_output.push(text)
                            }
                            TurnEvent::Activity(Activity::ToolCall { summary, .. }) => {
                                last_call.clone_from(summary)
                            }
                            TurnEvent::Activity(Activity::ToolResult { text, failed }) => {
                                let known = env.denials.all().len();
                                scanner.scan(text);
                                if *failed && env.denials.all().len() == known {
                                    scanner.note_operands(&last_call);
                                }
                            }
                            _ => {}
                        }
                        events(event);
                    }
                    // It may be asking to make the call that the guard let through.
                    Effect::Send(_) if broken_guard.is_some() => {}
                    Effect::Send(message) => input.queue(&message),
                    Effect::WindDown => bring_forward(&mut deadline, WIND_DOWN),
                    Effect::Close => {
                        input.close();
                        bring_forward(&mut deadline, EXIT);
                    }
                    Effect::GuardRan { words, exit_code } => {
                        let reason =
                            broke_guard(words, exit_code).await.map_err(io::Error::other)?;
                        broken_guard = broken_guard.or(reason);
                        broken_guard.iter().for_each(|_| halt.kill());
                    }
                    Effect::GuardTimedOut { is_slowed } => {
                        let needs = guard_socket.as_ref().map(|it| it.unfinished_needs());
                        let judged = broke_guard(needs.unwrap_or_default(), Some(0));
                        broken_guard = broken_guard
                            .or(judged.await.map_err(io::Error::other)?)
                            .or(is_slowed.then(|| WatchFailure::TimedOut.reason().into()));
                        broken_guard.iter().for_each(|_| halt.kill());
                    }
                    Effect::GuardNeedsCopy(guard) => {
                        let refusal = env.refuse_unwatched(|| (!has_copies).then_some(guard)).err();
                        broken_guard = broken_guard.or(refusal.map(|it| it.to_string()));
                        broken_guard.iter().for_each(|_| halt.kill());
                    }
                    Effect::RenewLogin => {
                        renewal = renewal.or_else(|| renew_login.map(|renew| renew()));
                    }
                }
            }
            if !protocol.may_be_answering() {
                unreported.drain(..).for_each(&mut *events);
            }
            if ended.is_some() && !stdout.is_open() && !stderr.is_open() {
                break;
            }
            tokio::select! {
                line = stdout.next(), if stdout.is_open() => match line {
                    Some(line) => receive(name, protocol, line, &mut out),
                    None => out.push(Effect::Close),
                },
                line = stderr.next(), if stderr.is_open() => {
                    if let Some(Line::Text(line)) = line {
                        protocol.log(&line, &mut out);
                    }
                }
                () = input.write() => {}
                Some(reason) = broken.recv() => {
                    broken_guard.get_or_insert(reason);
                    halt.kill();
                }
                next = mail.next(), if !stop.is_requested() => protocol.mail(next, &mut out),
                () = stop.requested(), if !stopping => {
                    stopping = true;
                    protocol.stop(&mut out);
                    out.push(Effect::WindDown);
                }
                () = stop.killed(), if !killing => {
                    killing = true;
                    halt.kill();
                }
                () = or_never(deadline.map(sleep_until)), if !halt.is_requested() => {
                    halt.terminate();
                }
                credential = or_never(renewal.as_mut()) => {
                    renewal = None;
                    protocol.login_renewed(credential, &mut out);
                }
                result = &mut waiting, if ended.is_none() => ended = Some(result),
                () = sleep(DRAIN), if ended.is_some() => break,
            }
        }
        unreported.into_iter().for_each(events);
        // A renewal that is cut short can use up the old token without saving the new one.
        if let Some(renewal) = renewal {
            renewal.await;
        }

        let how = match ended.transpose()? {
            Some(Ended::Exited(exit)) => format!("ended with {exit}"),
            _ => "closed its output".to_owned(),
        };
        if let Some(reason) = broken_guard.or(broken.try_recv().ok()) {
            return Ok(TurnEnd::Failed { reason });
        }
        Ok(protocol.end().unwrap_or_else(|| {
            if stop.is_requested() {
                return TurnEnd::Stopped;
            }
            let words = last_output.end().map(|text| format!(": {text}")).unwrap_or_default();
            TurnEnd::Failed { reason: format!("{name} {how} before its turn was over{words}") }
        }))
    }
}

fn receive(name: &str, protocol: &mut dyn Protocol, line: Line, out: &mut Effects) {
    match line {
        Line::Text(line) => match serde_json::from_str(&line) {
            Ok(message @ Value::Object(_)) => protocol.message(&message, out),
            _ => out.output(&line),
        },
        Line::TooLong => {
            let limit = LONGEST_MESSAGE >> 20;
            out.notice(&format!("skipped a message of over {limit} MB from {name}"));
        }
    }
    if !out.0.iter().any(|effect| matches!(effect, Effect::Event(_))) {
        out.event(TurnEvent::Alive);
    }
}

fn bring_forward(deadline: &mut Option<Instant>, within: Duration) {
    let new = Instant::now() + within;
    *deadline = Some(deadline.map_or(new, |old| old.min(new)));
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// A program's stdin, written bit by bit so that a full pipe never holds up the reading.
struct Input {
    pipe: Option<ChildStdin>,
    unsent: VecDeque<u8>,
    closing: bool,
}

impl Input {
    fn new(pipe: Option<ChildStdin>) -> Self {
        Self { pipe, unsent: VecDeque::new(), closing: false }
    }

    fn queue(&mut self, message: &Value) {
        if self.pipe.is_some() && !self.closing {
            self.unsent.extend(format!("{message}\n").as_bytes());
        }
    }

    /// Closes the pipe once all that is queued has been written.
    fn close(&mut self) {
        self.closing = true;
    }

    /// Writes some of what is queued, and never resolves while there is nothing. Cancel-safe.
    async fn write(&mut self) {
        if self.closing && self.unsent.is_empty() {
            self.pipe = None;
        }
        let Some(pipe) = self.pipe.as_mut().filter(|_| !self.unsent.is_empty()) else {
            return pending().await;
        };
        match pipe.write(self.unsent.as_slices().0).await {
            Ok(written @ 1..) => drop(self.unsent.drain(..written)),
            // The program is on its way out, and its exit will say why.
            _ => self.pipe = None,
        }
    }
}
