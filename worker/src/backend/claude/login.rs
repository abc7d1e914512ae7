//! Keeps the user's Claude login fresh without letting an agent write to it.
//!
//! An agent gets a copy of the login without its refresh tokens, so it cannot use one up. The
//! renewal is left to a second Claude Code, which runs no model and may write to the user's folder.
//! It takes the same locks as the user's own sessions, and the agent gets the new token.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::HOW_TO_LOG_IN;
use super::keychain::{self, Item};
use super::setup::{self, UserFiles};
use crate::backend::home::{blocking, read_json};
use crate::backend::probe::{self, Reply};
use crate::backend::protocol::{Loose, time_until};
use crate::{ExecEnv, Program, Stop};

const FILE: &str = ".credentials.json";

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
        let stored = self.stored().await;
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
        if !setup::copies_login(self.env) {
            return;
        }
        let mut stored = self.stored().await;
        if stored.is_object() {
            remove_refresh_tokens(&mut stored);
            self.write(home, FILE, stored).await;
        }
    }

    /// Puts a key from the keychain where Claude Code keeps it on Linux. The agent must not have
    /// started, as it could put a link to another file there.
    pub(super) async fn hand_over_key(&self, home: &Path) {
        const PROFILE: &str = ".claude.json";
        if setup::copies_login(self.env)
            && let Some(key) = self.in_keychain(Item::ApiKey).await
            && let Value::Object(mut profile) = read_json(home.join(PROFILE)).await
        {
            profile.insert("primaryApiKey".into(), key.into());
            self.write(home, PROFILE, profile.into()).await;
        }
    }

    /// Claude Code falls back on the file where it has no keychain.
    async fn stored(&self) -> Value {
        match self.in_keychain(Item::Tokens).await.and_then(|it| serde_json::from_str(&it).ok()) {
            Some(stored) => stored,
            None => read_json(self.user.logins.join(FILE)).await,
        }
    }

    async fn in_keychain(&self, item: Item) -> Option<String> {
        let account = self.env.var("USER").or(self.env.var("LOGNAME"));
        let account = account.filter(|_| cfg!(target_os = "macos"))?;
        keychain::read(keychain::SECURITY.as_ref(), item, account, &self.user.storage).await
    }

    async fn write(&self, home: &Path, name: &'static str, stored: Value) {
        let home = home.to_owned();
        let write = move |_| {
            // By renaming, as the agent may have put a link there.
            let mut file = tempfile::NamedTempFile::new_in(&home)?;
            file.write_all(stored.to_string().as_bytes())?;
            file.persist(home.join(name)).map_err(|error| error.error)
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
        let env = probe::with_keychain(self.env.clone());
        let (mut program, home) = blocking(&env, set_up).await?;
        if tokio::fs::try_exists(&self.user.logins).await.unwrap_or(false) {
            program.state.push(self.user.logins.clone());
        }
        let folder = self.folder.clone();
        // Its own layer, since it must run nothing that an agent has changed.
        let env = ExecEnv { dir: folder.clone(), subfolder: None, tmp: folder, layer: None, ..env };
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
