//! Keeps the user's Claude login fresh without letting an agent write to it.
//!
//! An agent gets a copy of the login without its refresh tokens, so it cannot use one up. The
//! renewal is left to a second Claude Code, which runs no model and may write to the user's folder.
//! It takes the same locks as the user's own sessions, and the agent gets the new token.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::HOW_TO_LOG_IN;
use super::setup::{self, UserFiles};
use crate::backend::home::{blocking, read_json};
use crate::backend::probe::{self, Reply};
use crate::backend::protocol::{Loose, time_until};
use crate::{ExecEnv, Program, Stop};

pub(super) struct Login<'a> {
    pub(super) program: &'a Path,
    pub(super) user: UserFiles,
    pub(super) env: &'a ExecEnv,
    pub(super) stop: &'a Stop,
    /// Where the second Claude Code runs. It reads settings there, so no agent may write to it.
    pub(super) folder: PathBuf,
}

impl Login<'_> {
    /// Describes the login, and renews it if it is about to expire.
    pub(super) async fn status(&self) -> Result<String, String> {
        let failed = |cause: &str| format!("`claude auth status` failed: {cause}");
        let reply = self.ask(&["auth", "status"]).await.map_err(|cause| failed(&cause))?;
        let status: Value =
            serde_json::from_str(&reply.stdout).map_err(|_| failed(&reply.stderr))?;
        if status["loggedIn"] != true {
            return Err(format!("not logged in; {HOW_TO_LOG_IN}"));
        }
        Ok(match (status["apiProvider"].text(), status["apiKeySource"].text()) {
            ("firstParty" | "", "") => format!("logged in ({})", status["authMethod"].text()),
            ("firstParty" | "", source) => format!("API key from {source}"),
            (provider, _) => format!("provider {provider}"),
        })
    }

    /// A failure here shows as the agent's own failure to log in.
    pub(super) async fn renew(&self) {
        if let Err(cause) = self.status().await {
            tracing::warn!(cause, "cannot renew the Claude login");
        }
    }

    /// Renews the stored tokens that have expired: the account's, and those of MCP servers.
    pub(super) async fn renew_expired(&self) {
        let stored = read_json(self.user.logins.join(".credentials.json")).await;
        let has_expired = |token: &Value| {
            !token["refreshToken"].text().is_empty()
                && token["expiresAt"].as_u64().is_some_and(|ms| time_until(ms / 1000).is_none())
        };
        if has_expired(&stored["claudeAiOauth"]) {
            self.renew().await;
        }
        let servers = stored["mcpOAuth"].as_object().into_iter().flat_map(|all| all.values());
        let expired: Vec<&Value> = servers.filter(|server| has_expired(server)).collect();
        for server in expired {
            if let Err(cause) = self.ask(&["mcp", "get", "--", server["serverName"].text()]).await {
                tracing::warn!(cause, "cannot renew the login to an MCP server");
            }
        }
    }

    /// Puts the user's access tokens in an agent's private `home`.
    pub(super) async fn hand_over(&self, home: &Path) {
        const FILE: &str = ".credentials.json";
        let mut stored = read_json(self.user.logins.join(FILE)).await;
        if !setup::copies_login(self.env) || !stored.is_object() {
            return;
        }
        remove_refresh_tokens(&mut stored);
        let home = home.to_owned();
        let write = move |_| {
            // By renaming, as the agent may have put a link there.
            let mut file = tempfile::NamedTempFile::new_in(&home)?;
            file.write_all(stored.to_string().as_bytes())?;
            file.persist(home.join(FILE)).map_err(|error| error.error)
        };
        if let Err(cause) = blocking(self.env, write).await {
            tracing::warn!(cause, "cannot give an agent the Claude login");
        }
    }

    async fn ask(&self, args: &[&str]) -> Result<Reply, String> {
        let mut program = Program::new([self.program]);
        program.argv.extend(args.iter().map(Into::into));
        let (user, folder) = (self.user.clone(), self.folder.clone());
        let set_up = move |env| setup::for_login(program, &user, &env, folder);
        let (mut program, home) = blocking(self.env, set_up).await?;
        if tokio::fs::try_exists(&self.user.logins).await.unwrap_or(false) {
            program.state.push(self.user.logins.clone());
        }
        let folder = self.folder.clone();
        // Its own layer, since it must run nothing that an agent has changed.
        let env = ExecEnv { dir: folder.clone(), tmp: folder, layer: None, ..self.env.clone() };
        let reply = probe::ask(&env, program, self.stop).await;
        home.remove().await;
        reply
    }
}

fn remove_refresh_tokens(stored: &mut Value) {
    for (key, value) in stored.as_object_mut().into_iter().flatten() {
        if key == "refreshToken" { *value = Value::Null } else { remove_refresh_tokens(value) }
    }
}
