//! Codex, driven through `codex app-server`.

mod config;
mod failure;
mod guards;
mod items;
mod login;
mod policy;
mod session;
mod setup;
#[cfg(test)]
mod tests;
mod thread;

use std::path::PathBuf;

use self::login::{Credential, Login};
use self::session::Session;
use self::setup::UserFiles;
use self::thread::ThreadOptions;
use super::home::{HomeError, blocking};
use super::pump::Pump;
use super::schema::{self, Dialect};
use super::{
    Backend, BoxFuture, Capabilities, Cli, Health, Interactive, McpServer, Restriction, Turn,
    TurnEnd, TurnEvent, variables,
};
use crate::{ExecEnv, ProcessError, Stop};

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
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            let options = match ThreadOptions::of(&turn) {
                Ok(options) => options,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let user = match blocking(env, UserFiles::read).await {
                Ok(user) => user,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let login = Login::new(&self.program, &user, env, stop);
            let (credential, server_tokens) = (login.current().await, login.server_tokens().await);
            let own_login = credential.is_none() && user.config.needs_openai_login();
            let set_up = {
                let (codex, user, folder) =
                    (self.program.clone(), user.clone(), turn.state_dir.join("codex"));
                let servers = turn.servers.iter().map(McpServer::to_json).collect();
                move |env| {
                    let (mut program, home) =
                        setup::app_server(&codex, &user, &env, &folder, own_login, server_tokens)?;
                    program.readable.extend(env.files_named_by(&servers));
                    Ok::<_, HomeError>((program, home))
                }
            };
            let (mut program, home) = match blocking(env, set_up).await {
                Ok(prepared) => prepared,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let folder = turn.state_dir.join("codex/guards");
            if let Err(reason) =
                guards::provide(&mut program, &user.config, folder, env, stop).await
            {
                home.remove().await;
                return Ok(if stop.is_requested() {
                    TurnEnd::Stopped
                } else {
                    TurnEnd::Failed { reason }
                });
            }

            let renew = || -> BoxFuture<'_, _> {
                Box::pin(async { login.renew().await.map(|renewed| renewed.to_json()) })
            };
            // Other providers refuse the field, or hold even tool calls to the schema.
            let schema = turn.output_schema.as_ref().filter(|_| user.config.needs_openai_login());
            let schema = schema.and_then(|schema| schema::native(schema, Dialect::Strict));
            let (remedy, cwd) = (user.how_to_log_in(), env.cwd());
            let protocol = &mut Session::new(&turn, options, schema, &cwd, credential, remedy);
            let pump =
                Pump { name: "codex", protocol, mail: &turn.mail, renew_login: Some(&renew) };
            let end = pump.run(env, program, stop, events).await;
            home.remove().await;
            end.map(|end| turn.trim_answer(end))
        })
    }

    fn interactive(&self, env: &ExecEnv, turn: &Turn) -> Option<Interactive> {
        let id = turn.conversation.as_ref()?.id().to_owned();
        // A shared server would go on with the conversation after it has been taken back.
        let mut argv = vec![self.program.clone().into(), "resume".into(), "--no-daemon".into()];
        // Or it would offer to go back to the slot that the conversation began in.
        argv.extend(["--cd".into(), env.cwd().into()]);
        argv.extend(turn.model.iter().map(|model| format!("--model={model}").into()));
        argv.extend(["--".into(), id.clone().into()]);
        let theirs = UserFiles::read(env.clone()).ok()?.folder.join("sessions");
        Some(Interactive { argv, id, ours: turn.state_dir.join("codex/sessions"), theirs })
    }

    fn cli(&self) -> Option<Cli> {
        Some(self.as_cli())
    }

    fn restriction<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Option<Restriction>> {
        Box::pin(async move {
            let codex = self.program.clone();
            let set_up = move |env: ExecEnv| {
                let (user, folder) = (UserFiles::read(env.clone())?, env.tmp.join("codex-policy"));
                Ok::<_, setup::SetupError>(setup::app_server(
                    &codex, &user, &env, &folder, false, None,
                )?)
            };
            let (mut program, home) = blocking(env, set_up).await.ok()?;
            program.argv.extend(["-c", "features.plugins=false"].map(Into::into));
            let (method, params) = ("configRequirements/read", serde_json::Value::Null);
            let answer = login::ask_once(env, program, &Stop::new(), method, params).await;
            home.remove().await;
            policy::restriction(&answer["requirements"])
        })
    }

    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async move {
            let cli = self.as_cli();
            let (version, login) = tokio::join!(cli.version(env), self.login(env));
            Health { version, login }
        })
    }
}

impl Codex {
    fn as_cli(&self) -> Cli {
        Cli {
            program: self.program.clone(),
            // Older ones refuse settings of ours, or show the provider's key to the model's commands.
            oldest: "0.159.1",
            upgrade: "npm install -g @openai/codex@latest",
            policy_files: policy::FILES,
            home_variable: "CODEX_HOME",
        }
    }

    async fn login(&self, env: &ExecEnv) -> Result<String, String> {
        let user = blocking(env, UserFiles::read).await?;
        let (provider, remedy) = (user.config.provider(), user.how_to_log_in());
        if let Some(name) = user.config.key_variable() {
            return match variables::value(env, name) {
                Some(_) => Ok(format!("provider {provider}, with the key in {name}")),
                None => Err(format!("provider {provider} has no key; {remedy}")),
            };
        }
        match Login::new(&self.program, &user, env, &Stop::new()).current().await {
            Some(stale) if stale.has_expired() => Err(format!("the login has expired; {remedy}")),
            Some(Credential::Subscription { .. }) => Ok("logged in with ChatGPT".to_owned()),
            Some(Credential::ApiKey(_)) => Ok("logged in with an API key".to_owned()),
            None if !user.config.needs_openai_login() => Ok(format!("provider {provider}")),
            None if variables::value(env, "CODEX_ACCESS_TOKEN").is_some()
                || user.folder.join("auth.json").exists() =>
            {
                Ok("logged in".to_owned())
            }
            None => Err(format!("not logged in; {remedy}")),
        }
    }
}
