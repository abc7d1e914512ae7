//! Any agent that speaks the Agent Client Protocol.

mod failure;
mod gemini;
mod gemini_hooks;
mod gemini_policies;
mod opencode;
mod opencode_plugins;
mod session;
#[cfg(test)]
mod tests;
mod transcript;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::session::Session;
use super::home::{Home, blocking};
use super::pump::Pump;
use super::{
    Backend, BoxFuture, Capabilities, Health, McpServer, Turn, TurnEnd, TurnEvent, endpoints, probe,
};
use crate::{ExecEnv, Host, ProcessError, Program, Stop};

#[derive(Clone, Debug, Default)]
pub struct Acp {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, String)>,
    /// The secrets that it may see; `PREFIX_*` is allowed.
    pub keep_env: Vec<String>,
    /// Its own files and folders, which are writable in every mode.
    pub state: Vec<PathBuf>,
    /// Its model's endpoints, besides those that `env` and its own settings name.
    pub hosts: Vec<Host>,
}

/// The agents whose files and quirks we know, by the name of their program.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kind {
    Gemini,
    Opencode,
    #[default]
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

    /// The program, and its private home if it has one. The conversation is kept in the turn's folder.
    async fn prepare(&self, env: &ExecEnv, turn: &Turn) -> Result<(Program, Option<Home>), String> {
        let Self { argv, env: variables, keep_env, state, hosts } = self.clone();
        let mut program =
            Program { argv: argv.clone(), keep_env, state, hosts, ..Program::default() };
        let servers = turn.servers.iter().map(McpServer::to_json).collect();
        program.set_env(variables);
        let (kind, folder) = (self.kind(), turn.state_dir.join(self.name()));
        blocking(env, move |mut env| {
            endpoints::for_custom_agent(&mut program, &argv, &env);
            program.readable.extend(env.files_named_by(&servers));
            // The set-up has to see the agent's own variables as if they had been inherited.
            env.inherited.extend_from_slice(&program.env);
            env.pass_env.extend_from_slice(&program.keep_env);
            let home = match kind {
                Kind::Gemini => Some(gemini::set_up(&mut program, &env, &folder)?),
                Kind::Opencode => Some(opencode::set_up(&mut program, &env, &folder)?),
                Kind::Other => None,
            };
            Ok::<_, Box<dyn std::error::Error>>((program, home))
        })
        .await
    }

    async fn run(
        &self,
        env: &ExecEnv,
        turn: &Turn,
        session: &mut Session,
        stop: &Stop,
        events: &mut (dyn FnMut(TurnEvent) + Send),
    ) -> Result<TurnEnd, ProcessError> {
        let (program, home) = match self.prepare(env, turn).await {
            Ok(prepared) => prepared,
            Err(reason) => return Ok(TurnEnd::Failed { reason }),
        };
        if let (Kind::Opencode, Some(home), Some(id)) = (self.kind(), &home, session.moved()) {
            // The session checks where the conversation is, and gives it up if this fails.
            if let Err(cause) = opencode::move_conversation(&program, env, home, id, stop).await {
                tracing::warn!(cause, "cannot move an opencode conversation");
            }
        }
        let pump =
            Pump { name: self.name(), protocol: session, mail: &turn.mail, renew_login: None };
        let end = pump.run(env, program, stop, events).await;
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
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            let mut session = Session::new(self.kind(), self.name(), &turn, &env.cwd());
            let end = self.run(env, &turn, &mut session, stop, events).await?;
            Ok(turn.trim_answer(end))
        })
    }

    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async move {
            let turn = Turn { state_dir: env.tmp.clone(), ..Turn::default() };
            let mut session = Session::new(self.kind(), self.name(), &turn, &env.cwd());
            session.drop_prompt();
            let (stop, mut ignore) = (Stop::new(), |_| {});
            let opening = self.run(env, &turn, &mut session, &stop, &mut ignore);
            let login = match probe::with_timeout(&Stop::new(), &stop, opening).await {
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
