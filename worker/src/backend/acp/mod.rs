//! Any agent that speaks the Agent Client Protocol.

mod failure;
mod gemini;
mod opencode;
mod session;
#[cfg(test)]
mod tests;
mod transcript;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::session::Session;
use super::home::{Home, HomeError, blocking};
use super::pump::Pump;
use super::{Backend, BoxFuture, Capabilities, Health, Turn, TurnEnd, TurnEvent, probe};
use crate::{ExecEnv, ProcessError, Program, Stop};

#[derive(Clone, Debug, Default)]
pub struct Acp {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, String)>,
    /// The secrets that it may see; `PREFIX_*` is allowed.
    pub keep_env: Vec<String>,
    /// Its own files and folders, which are writable in every mode.
    pub state: Vec<PathBuf>,
}

/// The agents whose files and habits we know, by the name of their program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Gemini,
    Opencode,
    Other,
}

impl Acp {
    /// `gemini` or `opencode`, with the bare name of the program in `argv[0]`.
    pub fn preset(name: &str) -> Option<Self> {
        let argv = match name {
            "gemini" => ["gemini", "--acp"],
            "opencode" => ["opencode", "acp"],
            _ => return None,
        };
        Some(Self { argv: argv.map(Into::into).into(), ..Self::default() })
    }

    fn name(&self) -> &str {
        let stem = self.argv.first().and_then(|program| Path::new(program).file_stem());
        stem.and_then(|stem| stem.to_str()).unwrap_or("the agent")
    }

    fn kind(&self) -> Kind {
        match self.name() {
            "gemini" => Kind::Gemini,
            "opencode" => Kind::Opencode,
            _ => Kind::Other,
        }
    }

    /// The program, and its private home if it has one. The conversation is kept in `state_dir`.
    async fn prepare(
        &self,
        exec_env: &ExecEnv,
        state_dir: &Path,
    ) -> Result<(Program, Option<Home>), HomeError> {
        // The set-up has to see the agent's own variables as if they had been inherited.
        let mut exec_env = exec_env.clone();
        let env: Vec<_> =
            self.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        exec_env.inherited.extend_from_slice(&env);
        exec_env.pass_env.extend_from_slice(&self.keep_env);
        let Self { argv, keep_env, state, .. } = self.clone();
        let mut program = Program { argv, env, keep_env, state, ..Program::default() };
        let (kind, folder) = (self.kind(), state_dir.join(self.name()));
        blocking(move || {
            let home = match kind {
                Kind::Gemini => Some(gemini::set_up(&mut program, &exec_env, &folder)?),
                Kind::Opencode => Some(opencode::set_up(&mut program, &exec_env, &folder)?),
                Kind::Other => None,
            };
            Ok((program, home))
        })
        .await
    }

    async fn run(
        &self,
        exec_env: &ExecEnv,
        turn: &Turn,
        session: &mut Session,
        stop: &Stop,
        events: &mut (dyn FnMut(TurnEvent) + Send),
    ) -> Result<TurnEnd, ProcessError> {
        let (program, home) = match self.prepare(exec_env, &turn.state_dir).await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(TurnEnd::Failed { reason: error.to_string() }),
        };
        if let (Kind::Opencode, Some(home), Some(id)) = (self.kind(), &home, session.moved()) {
            // The session checks where the conversation is, and gives it up if this fails.
            if let Err(cause) = opencode::bring_along(&program, exec_env, home, id, stop).await {
                tracing::warn!(cause, "cannot move an opencode conversation");
            }
        }
        let pump =
            Pump { name: self.name(), protocol: session, mail: &turn.mail, renew_login: None };
        let end = pump.run(exec_env, program, stop, events).await;
        if let Some(home) = home {
            home.remove().await;
        }
        end
    }
}

impl Backend for Acp {
    fn capabilities(&self) -> Capabilities {
        // Some agents report a cost, but only at the end, and zero where they know no price.
        Capabilities { resume: true, steer: true, servers: true, ..Capabilities::default() }
    }

    fn turn<'a>(
        &'a self,
        exec_env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            let mut session = Session::new(self.kind(), self.name(), &turn, &exec_env.dir);
            let end = self.run(exec_env, &turn, &mut session, stop, events).await?;
            Ok(turn.trim_answer(end))
        })
    }

    fn health<'a>(&'a self, exec_env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async move {
            let turn = Turn { state_dir: exec_env.tmp.clone(), ..Turn::default() };
            let mut session = Session::new(self.kind(), self.name(), &turn, &exec_env.dir);
            session.drop_prompt();
            let (stop, mut ignore) = (Stop::new(), |_| {});
            let opening = self.run(exec_env, &turn, &mut session, &stop, &mut ignore);
            let login = match probe::patiently(&Stop::new(), &stop, opening).await {
                Ok(TurnEnd::Done { .. }) => Ok("it opens a conversation".to_owned()),
                Ok(
                    TurnEnd::Failed { reason }
                    | TurnEnd::LoginFailed { reason }
                    | TurnEnd::RateLimited { reason, .. }
                    | TurnEnd::OutOfQuota { reason, .. },
                ) => Err(reason),
                Ok(TurnEnd::Stopped | TurnEnd::ConversationLost) => {
                    Err("it does not answer; check that its command starts an ACP server"
                        .to_owned())
                }
                Err(error) => Err(error.to_string()),
            };
            Health { version: session.version, login }
        })
    }
}
