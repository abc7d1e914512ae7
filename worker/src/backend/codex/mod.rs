//! Codex, driven through `codex app-server`.

mod config;
mod failure;
mod items;
mod login;
mod session;
mod setup;
#[cfg(test)]
mod tests;
mod thread;

use std::path::PathBuf;

use self::login::{Credential, Login};
use self::session::Session;
use self::setup::{PrivateHome, UserFiles};
use self::thread::ThreadOptions;
use super::home::blocking;
use super::pump::Pump;
use super::schema::{self, Dialect};
use super::{Backend, BoxFuture, Capabilities, Health, Turn, TurnEnd, TurnEvent, probe, variables};
use crate::{ExecEnv, ProcessError, Program, Stop};

#[derive(Clone, Debug)]
pub struct Codex {
    pub program: PathBuf,
}

impl Backend for Codex {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            resume: true,
            steer: true,
            reports_tokens: true,
            reports_cost: false,
            persona: true,
            tools: true,
            servers: true,
        }
    }

    fn validate_tools(&self, names: &[String]) -> Result<(), String> {
        thread::validate(names).map(drop)
    }

    fn turn<'a>(
        &'a self,
        exec_env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            let wishes = match ThreadOptions::of(&turn) {
                Ok(wishes) => wishes,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let user = match read_user_files(exec_env).await {
                Ok(user) => user,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let login = Login::new(&self.program, &user, exec_env, stop);
            let (credential, server_tokens) = (login.current().await, login.server_tokens().await);
            let setup = {
                let (user, exec_env, folder) =
                    (user.clone(), exec_env.clone(), turn.state_dir.join("codex"));
                let own_login = credential.is_none() && user.config.needs_openai_login();
                blocking(move || {
                    PrivateHome::new(&user, &exec_env, &folder, own_login, server_tokens)
                })
            };
            let setup = match setup.await {
                Ok(setup) => setup,
                Err(error) => return Ok(TurnEnd::Failed { reason: error.to_string() }),
            };

            let renew = || -> BoxFuture<'_, _> {
                Box::pin(async { login.renew().await.map(|renewed| renewed.to_json()) })
            };
            // Other providers refuse the field, or hold even tool calls to the schema.
            let schema = turn.output_schema.as_ref().filter(|_| user.config.needs_openai_login());
            let schema = schema.and_then(|schema| schema::native(schema, Dialect::Strict));
            let mut session = Session::new(
                &turn,
                wishes,
                schema,
                &exec_env.dir,
                credential,
                user.how_to_log_in(),
            );
            let pump = Pump {
                name: "codex",
                protocol: &mut session,
                mail: &turn.mail,
                renew_login: Some(&renew),
            };
            let end = pump.run(exec_env, setup.app_server(&self.program), stop, events).await;
            setup.home.remove().await;
            end.map(|end| turn.trim_answer(end))
        })
    }

    fn health<'a>(&'a self, exec_env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async move {
            let mut version = Program::new([self.program.as_os_str(), "--version".as_ref()]);
            // Even for this, Codex writes to its home.
            version.env.push(("CODEX_HOME".into(), exec_env.tmp.clone().into()));
            let (version, login) =
                tokio::join!(probe::version(exec_env, version), self.login(exec_env));
            Health { version, login }
        })
    }
}

impl Codex {
    async fn login(&self, exec_env: &ExecEnv) -> Result<String, String> {
        let user = read_user_files(exec_env).await?;
        let (provider, remedy) = (user.config.provider(), user.how_to_log_in());
        if let Some(name) = user.config.key_variable() {
            return match variables::value(exec_env, name) {
                Some(_) => Ok(format!("provider {provider}, with the key in {name}")),
                None => Err(format!("provider {provider} has no key; {remedy}")),
            };
        }
        match Login::new(&self.program, &user, exec_env, &Stop::new()).current().await {
            Some(stale) if stale.has_expired() => Err(format!("the login has expired; {remedy}")),
            Some(Credential::Subscription { .. }) => Ok("logged in with ChatGPT".to_owned()),
            Some(Credential::ApiKey(_)) => Ok("logged in with an API key".to_owned()),
            None if !user.config.needs_openai_login() => Ok(format!("provider {provider}")),
            None if variables::value(exec_env, "CODEX_ACCESS_TOKEN").is_some()
                || user.folder.join("auth.json").exists() =>
            {
                Ok("logged in".to_owned())
            }
            None => Err(format!("not logged in; {remedy}")),
        }
    }
}

async fn read_user_files(exec_env: &ExecEnv) -> Result<UserFiles, String> {
    let exec_env = exec_env.clone();
    blocking(move || UserFiles::read(&exec_env)).await.map_err(|error| error.to_string())
}
