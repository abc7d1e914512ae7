//! Any other CLI, started from an argument template: a prompt goes in, and an answer comes out.

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;

use deepcode_text::{Excerpt, clip};
use itertools::Itertools;
use tokio::io::AsyncWriteExt;

use super::endpoints;
use super::home::blocking;
use super::limits::{ENTRY, REASON};
use super::lines::{Line, Lines};
use super::pump::DRAIN;
use super::{Activity, Backend, BoxFuture, Capabilities, Health, Turn, TurnEnd, TurnEvent};
use crate::{Ended, ExecEnv, Host, ProcessError, Program, Stop};

const PROMPT: &str = "{{prompt}}";
const MODEL: &str = "{{model}}";
/// Linux refuses an argument of 128 KB.
const LONGEST_ARGUMENT: usize = 127 * 1024;
const LONGEST_LINE: usize = 8 * 1024 * 1024;

/// `{{prompt}}` and `{{model}}` are replaced in `argv`. With no `{{prompt}}`, it goes to stdin.
#[derive(Clone, Debug, Default)]
pub struct Template {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, String)>,
    /// The secrets that it may see; `PREFIX_*` is allowed.
    pub keep_env: Vec<String>,
    /// Its own files and folders, which are writable in every mode.
    pub state: Vec<PathBuf>,
    /// Its model's endpoints, besides those that `env` names.
    pub hosts: Vec<Host>,
}

impl Template {
    fn name(&self) -> String {
        self.argv.first().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn mentions(&self, placeholder: &str) -> bool {
        self.argv.iter().any(|argument| argument.to_str().is_some_and(|a| a.contains(placeholder)))
    }

    fn arguments(&self, turn: &Turn) -> Result<Vec<OsString>, String> {
        let name = self.name();
        let model = match (turn.model.as_deref(), self.mentions(MODEL)) {
            (None, true) => {
                return Err(format!("the command of {name} has {MODEL}, so set `model`"));
            }
            (Some(model), true) if model.starts_with('-') => {
                return Err(format!("`{model}` is no model's name: {name} would read a flag"));
            }
            (Some(_), false) => {
                return Err(format!("{name} cannot be given a model: add {MODEL} to its command"));
            }
            (model, _) => model.unwrap_or_default(),
        };
        // A sign at the start could make it a flag or a file of arguments, and one word a command.
        let is_text = turn.input.starts_with(char::is_alphanumeric)
            && turn.input.trim_end().contains(char::is_whitespace);
        let prompt = [if is_text { "" } else { "Your task:\n\n" }, &turn.input].concat();
        let fill = |argument: &OsString| {
            let Some(text) = argument.to_str() else { return Ok(argument.clone()) };
            // In one pass, so that neither value is searched for the other's placeholder.
            let filled = text.split(PROMPT).map(|part| part.replace(MODEL, model)).join(&prompt);
            if filled.len() > LONGEST_ARGUMENT || filled.contains('\0') {
                return Err(format!(
                    "an argument holds at most {} KB and no NUL, and this prompt does not fit; \
                     take {PROMPT} out of the command of {name}, and it goes to stdin",
                    LONGEST_ARGUMENT / 1024
                ));
            }
            Ok(filled.into())
        };
        self.argv.iter().map(fill).collect()
    }
}

impl Backend for Template {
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
            let mut program = match self.arguments(&turn) {
                Ok(argv) => Program::new(argv),
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            program.set_env(self.env.clone());
            (program.keep_env, program.state) = (self.keep_env.clone(), self.state.clone());
            program.hosts = self.hosts.clone();
            let argv = self.argv.clone();
            let set_up = move |env| {
                endpoints::for_custom_agent(&mut program, &argv, &env);
                Ok::<_, String>(program)
            };
            let program = match blocking(env, set_up).await {
                Ok(program) => program,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            if stop.is_requested() {
                return Ok(TurnEnd::Stopped);
            }
            let mut process = env.spawn(program).await?;
            let stdin = process.stdin.take().filter(|_| !self.mentions(PROMPT));
            let mut feed = pin!(async {
                // A program that does not read its prompt is judged by its exit, like any other.
                if let Some(mut stdin) = stdin {
                    let _ = stdin.write_all(turn.input.as_bytes()).await;
                }
            });
            let mut stdout = Lines::new(process.stdout.take(), LONGEST_LINE);
            let mut stderr = Lines::new(process.stderr.take(), LONGEST_LINE);
            let (mut answer, mut last_output) =
                (Excerpt::new(0, ENTRY), Excerpt::new(0, REASON / 2));
            let mut scanner = process.scanner();
            let mut waiting = pin!(process.wait(stop));
            let (mut fed, mut ended) = (false, None);
            while ended.is_none() || stdout.is_open() || stderr.is_open() {
                let (line, is_answer) = tokio::select! {
                    line = stdout.next(), if stdout.is_open() => (line, true),
                    line = stderr.next(), if stderr.is_open() => (line, false),
                    () = &mut feed, if !fed => {
                        fed = true;
                        continue;
                    }
                    result = &mut waiting, if ended.is_none() => {
                        ended = Some(result?);
                        continue;
                    }
                    () = tokio::time::sleep(DRAIN), if ended.is_some() => break,
                };
                events(TurnEvent::Activity(match line {
                    Some(Line::Text(line)) => {
                        let line = line + "\n";
                        last_output.push(&line);
                        scanner.scan(&line);
                        if is_answer {
                            answer.push(&line);
                        }
                        Activity::Output { text: clip(&line, ENTRY) }
                    }
                    Some(Line::TooLong) => Activity::Notice {
                        text: format!("skipped a line of over {} MB", LONGEST_LINE >> 20),
                    },
                    None => continue,
                }));
            }
            Ok(match ended {
                Some(Ended::Exited(exit)) if exit.success() => {
                    turn.trim_answer(TurnEnd::Done { answer: answer.end().map(str::to_owned) })
                }
                Some(Ended::Exited(exit)) => {
                    let words =
                        last_output.end().map(|text| format!(": {text}")).unwrap_or_default();
                    TurnEnd::Failed { reason: format!("{} ended with {exit}{words}", self.name()) }
                }
                Some(Ended::Stopped) | None => TurnEnd::Stopped,
            })
        })
    }

    fn health<'a>(&'a self, _env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        // An unknown program might take even `--version` for a prompt.
        Box::pin(async { Health { version: None, login: Ok("login not checked".to_owned()) } })
    }
}
