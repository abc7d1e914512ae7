//! Claude Code, driven over `stream-json` in both directions.

mod copies;
mod guards;
mod keychain;
mod login;
mod meter;
mod other_hooks;
mod plugin;
mod policy;
mod prefix;
mod project;
mod requests;
mod session;
mod settings;
mod setup;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::guards::{Guard, GuardPlaces};
use self::login::Login;
use self::policy::ServerPolicy;
use self::session::Session;
use self::setup::UserFiles;
use super::home::blocking;
use super::pump::Pump;
use super::schema::{self, Dialect};
use super::{
    Activity, Backend, BoxFuture, Capabilities, Cli, Health, Interactive, Restriction, Turn,
    TurnEnd, TurnEvent, tools,
};
use crate::{ExecEnv, ProcessError, Program, Stop};

const HOW_TO_LOG_IN: &str = "run `claude auth login`, or set ANTHROPIC_API_KEY";

const FORCED_VARIABLES: [(&str, &str); 7] = [
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    // This starts bubblewrap, which cannot run inside our sandbox.
    ("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB", "0"),
    // This would leave no conversation to continue.
    ("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "0"),
    ("DISABLE_AUTOUPDATER", "1"),
    // The sandbox would refuse these hosts, and name them in every summary.
    ("DISABLE_TELEMETRY", "1"),
    ("DISABLE_ERROR_REPORTING", "1"),
];

#[derive(Clone, Debug)]
pub struct Claude {
    pub program: PathBuf,
}

impl Backend for Claude {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            resume: true,
            steer: true,
            reports_tokens: true,
            reports_cost: true,
            persona: true,
            tools: true,
            servers: true,
        }
    }

    fn validate_tools(&self, names: &[String]) -> Result<(), String> {
        tools::parse(names).map(drop)
    }

    fn turn<'a>(
        &'a self,
        env: &'a ExecEnv,
        mut turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            // Listed by name, so that no update brings a new tool. MCP tools are not affected.
            let allowed = match turn.tools.as_deref().map(tools::parse) {
                None => tools::ALL.to_vec(),
                Some(Ok(allowed)) => allowed,
                Some(Err(reason)) => return Ok(TurnEnd::Failed { reason }),
            };
            let policy = server_policy(env).await;
            if let Some(policy) = policy.as_ref().filter(|_| !turn.servers.is_empty()) {
                turn.servers.clear();
                events(TurnEvent::Activity(Activity::Notice { text: policy.effect() }));
            }
            let program = headless(&self.program, &turn, &allowed, policy.as_ref());
            let user = UserFiles::locate(env);
            let set_up = {
                let (user, turn) = (user.clone(), turn.clone());
                move |env| setup::for_turn(program, &user, &env, &turn)
            };
            let (program, home) = match blocking(env, set_up).await {
                Ok(prepared) => prepared,
                Err(reason) => return Ok(TurnEnd::Failed { reason }),
            };
            let folder = turn.state_dir.join("claude/login");
            let login = Login { program: &self.program, user, env, stop, folder };
            if !stop.is_requested() {
                login.renew_expired().await;
            }
            login.hand_over(&home.path).await;
            login.hand_over_key(&home.path).await;

            let renew = || -> BoxFuture<'_, _> {
                Box::pin(async {
                    login.renew().await;
                    login.hand_over(&home.path).await;
                    None
                })
            };
            let protocol = &mut Session::new(&turn);
            let pump =
                Pump { name: "claude", protocol, mail: &turn.mail, renew_login: Some(&renew) };
            let end = pump.run(env, program, stop, events).await;
            home.remove().await;
            end.map(|end| turn.trim_answer(end))
        })
    }

    fn interactive(&self, env: &ExecEnv, turn: &Turn) -> Option<Interactive> {
        let id = turn.conversation.as_ref()?.id().to_owned();
        let guards = serde_json::json!({ "permissions": setup::guard_rules(env).ok()? });
        let mut argv = vec![
            self.program.clone().into(),
            format!("--resume={id}").into(),
            format!("--settings={guards}").into(),
        ];
        argv.extend(turn.model.iter().map(|model| format!("--model={model}").into()));
        let theirs = UserFiles::locate(env).folder.join("projects");
        Some(Interactive { argv, id, ours: turn.state_dir.join("claude/projects"), theirs })
    }

    fn cli(&self) -> Option<Cli> {
        Some(self.as_cli())
    }

    fn restriction<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Option<Restriction>> {
        Box::pin(async { Some(Restriction::Limits(server_policy(env).await?.effect())) })
    }

    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        Box::pin(async move {
            let (user, folder) = (UserFiles::locate(env), env.tmp.join("claude-login"));
            let login = Login { program: &self.program, user, env, stop: &Stop::new(), folder };
            let cli = self.as_cli();
            let (version, login) = tokio::join!(cli.version(env), login.status());
            Health { version, login }
        })
    }
}

impl Claude {
    fn as_cli(&self) -> Cli {
        Cli {
            program: self.program.clone(),
            // Older ones do not always renew an expired login for an agent.
            oldest: "2.1.301",
            upgrade: "claude update",
            policy_files: &[],
            home_variable: "CLAUDE_CONFIG_DIR",
        }
    }
}

async fn server_policy(env: &ExecEnv) -> Option<ServerPolicy> {
    let folder = UserFiles::locate(env).folder;
    crate::spawn_blocking(move || ServerPolicy::find(&folder)).await.ok()?
}

fn headless(claude: &Path, turn: &Turn, tools: &[&str], policy: Option<&ServerPolicy>) -> Program {
    let mut program = Program::new([claude]);
    let fixed = [
        "--print",
        "--verbose",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--include-partial-messages",
        "--replay-user-messages",
        // Unlike `bypassPermissions`, this pair works as root, and keeps the user's `ask` rules.
        "--permission-mode=acceptEdits",
        "--permission-prompt-tool=stdio",
    ];
    let schema = turn.output_schema.as_ref().and_then(|one| schema::native(one, Dialect::Tool));
    let no_servers = match policy {
        Some(ServerPolicy { is_exclusive: true, .. }) => "--disallowedTools=mcp__*",
        _ => "--strict-mcp-config",
    };
    let chosen = [
        Some(format!("--tools={}", tools.join(","))),
        // The user's own servers would add tools that the list does not name.
        turn.tools.is_some().then(|| no_servers.to_owned()),
        schema.map(|schema| format!("--json-schema={schema}")),
        turn.model.as_ref().map(|model| format!("--model={model}")),
        turn.conversation.as_ref().map(|earlier| format!("--resume={}", earlier.id())),
        // Claude Code refuses a budget of zero.
        turn.max_cost.map(|cost| format!("--max-budget-usd={:.6}", cost.max(1e-6))),
    ];
    program.argv.extend(fixed.map(Into::into));
    program.argv.extend(chosen.into_iter().flatten().map(Into::into));
    program.set_env(FORCED_VARIABLES);
    program
}
