//! A shell command as a task's worker.

use deepcode_text::{Excerpt, with_last_lines};

use super::{Activity, Backend, BoxFuture, Capabilities, Health, Turn, TurnEnd, TurnEvent};
use crate::{Ended, ExecEnv, ProcessError, Program, Stop};

const ANSWER: usize = 4 * 1024;

/// Runs a turn's input with `/bin/sh`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CommandBackend;

impl Backend for CommandBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn turn<'a>(
        &'a self,
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            let mut tail = Excerpt::new(0, ANSWER);
            let mut output = |chunk: &str| {
                tail.push(chunk);
                events(TurnEvent::Activity(Activity::Output { text: chunk.to_owned() }));
            };
            let program = Program::shell(&turn.input);
            Ok(match env.run(program, stop, &mut output).await? {
                Ended::Stopped => TurnEnd::Stopped,
                Ended::Exited(exit) if exit.success() => {
                    TurnEnd::Done { answer: tail.end().map(str::to_owned) }
                }
                Ended::Exited(exit) => {
                    let failure = format!("the command ended with {exit}");
                    let reason = with_last_lines(&failure, tail.end().unwrap_or_default());
                    TurnEnd::Failed { reason }
                }
            })
        })
    }

    fn health<'a>(&'a self, _env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async { Health { version: None, login: Ok("none is needed".to_owned()) } })
    }
}
