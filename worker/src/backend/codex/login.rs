//! Hands Codex the user's login without letting an agent write to it.
//!
//! Codex saves a renewed token by replacing a file in the user's home. In the sandbox it would use
//! up the refresh token, fail to save the next one, and so log the user out. An agent's Codex
//! therefore gets access tokens only, and asks us when one is refused. The renewal is left to a
//! second Codex, which runs no model, in the user's own home and under the same locks as the
//! user's sessions. That one also reads a keyring, whose entry is named after that home.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::session::{INITIALIZE, initialize, request};
use super::setup::UserFiles;
use crate::backend::home::read_json;
use crate::backend::protocol::{Effect, Effects, Loose, Protocol, time_until};
use crate::backend::pump::Pump;
use crate::backend::{Inbox, TurnEnd, probe, variables};
use crate::{ExecEnv, Program, SandboxMode, Stop};

/// The tokens of MCP servers, where there is no keyring.
pub(super) const SERVER_TOKENS: &str = ".credentials.json";

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Credential {
    ApiKey(String),
    Subscription { token: String, account: String },
}

impl Credential {
    /// As `account/login/start` takes it, and as a request for a new token is answered.
    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::ApiKey(key) => json!({ "type": "apiKey", "apiKey": key }),
            Self::Subscription { token, account } => json!({
                "type": "chatgptAuthTokens",
                "accessToken": token,
                "chatgptAccountId": account,
            }),
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        let Self::Subscription { token, .. } = self else { return false };
        claims(token)["exp"].as_u64().is_some_and(|expiry| time_until(expiry).is_none())
    }

    fn subscription(token: &str, account: Option<&str>) -> Self {
        let claimed = &claims(token)["https://api.openai.com/auth"]["chatgpt_account_id"];
        let account = account.unwrap_or(claimed.text()).to_owned();
        Self::Subscription { token: token.to_owned(), account }
    }
}

fn claims(token: &str) -> Value {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap_or_default());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

pub(super) struct Login<'a> {
    program: &'a Path,
    user: &'a UserFiles,
    env: &'a ExecEnv,
    stop: &'a Stop,
    /// What the agent holds, to tell whether someone else has renewed it since.
    handed: Mutex<Option<Credential>>,
}

impl<'a> Login<'a> {
    pub(super) fn new(
        program: &'a Path,
        user: &'a UserFiles,
        env: &'a ExecEnv,
        stop: &'a Stop,
    ) -> Self {
        Self { program, user, env, stop, handed: Mutex::default() }
    }

    /// The credential to start with. `None` if there is none, or of a kind that Codex reads itself.
    pub(super) async fn current(&self) -> Option<Credential> {
        if !self.user.config.needs_openai_login() {
            return None;
        }
        // Unlike `codex exec`, the app server does not read this variable.
        if let Some(key) = variables::value(self.env, "CODEX_API_KEY") {
            return Some(Credential::ApiKey(key.to_string_lossy().into_owned()));
        }
        let stored = self.stored().await?;
        self.hand_over(&stored);
        if stored.has_expired() { self.renew().await.or(Some(stored)) } else { Some(stored) }
    }

    /// Another credential than the one that the agent holds, if one can be had.
    pub(super) async fn renew(&self) -> Option<Credential> {
        let stored = self.stored().await?;
        if self.hand_over(&stored) {
            return Some(stored);
        }
        // Codex renews an expired token unasked, and would then renew it again.
        let force = !stored.has_expired();
        self.ask("getAuthStatus", json!({ "includeToken": true, "refreshToken": force })).await;
        self.stored().await.filter(|renewed| self.hand_over(renewed))
    }

    /// Notes that the agent gets `credential`, and says whether that is new to it.
    fn hand_over(&self, credential: &Credential) -> bool {
        self.handed.lock().replace(credential.clone()).as_ref() != Some(credential)
    }

    async fn stored(&self) -> Option<Credential> {
        if self.user.config.uses_keyring() {
            let status = self.ask("getAuthStatus", json!({ "includeToken": true })).await;
            let token = status["authToken"].as_str()?;
            return match status["authMethod"].text() {
                "apikey" => Some(Credential::ApiKey(token.to_owned())),
                "chatgpt" => Some(Credential::subscription(token, None)),
                _ => None,
            };
        }
        let file = read_json(self.user.folder.join("auth.json")).await;
        let (tokens, account) = (&file["tokens"], file["tokens"]["account_id"].as_str());
        match (file["auth_mode"].text(), file["OPENAI_API_KEY"].as_str()) {
            ("apikey" | "", Some(key)) => Some(Credential::ApiKey(key.to_owned())),
            _ => Some(Credential::subscription(tokens["access_token"].as_str()?, account)),
        }
    }

    /// The agent's copy of [`SERVER_TOKENS`]: renewed where it had expired, and not renewable.
    pub(super) async fn server_tokens(&self) -> Option<Value> {
        let stored = read_json(self.user.folder.join(SERVER_TOKENS)).await;
        for server in stored.as_object()?.values() {
            let name = server["server_name"].text();
            let expiry = server["expires_at"].as_u64();
            if expiry.is_some_and(|ms| time_until(ms / 1000).is_none())
                && server["refresh_token"].is_string()
                && self.user.config.has_remote_server(name)
            {
                self.ask("mcpServerStatus/list", json!({ "serverName": name })).await;
            }
        }
        let mut stored = read_json(self.user.folder.join(SERVER_TOKENS)).await;
        for server in stored.as_object_mut()?.values_mut().filter_map(Value::as_object_mut) {
            server.remove("refresh_token");
        }
        Some(stored)
    }

    /// The second Codex's answer to one request, which is null if there is none.
    async fn ask(&self, method: &'static str, params: Value) -> Value {
        let folder = &self.user.folder;
        let mut program = Program::new([self.program]);
        program.argv.extend(["app-server", "-c", "features.plugins=false"].map(Into::into));
        program.env.push(("CODEX_HOME".into(), folder.into()));
        program.state.push(folder.clone());
        program.state.extend(self.user.databases.clone());
        program.hosts = self.user.config.hosts(self.env);
        // A keyring is a service on the session's bus.
        let bus = self.env.var("DBUS_SESSION_BUS_ADDRESS").and_then(|it| it.to_str());
        let bus = bus.and_then(|address| address.strip_prefix("unix:path=")?.split(',').next());
        let sockets = bus.map(Into::into).into_iter().collect();
        let mode = match self.env.mode {
            SandboxMode::WorkspaceWrite => SandboxMode::ReadOnly,
            mode => mode,
        };
        // Away from the agent's folder and layer, whose settings and programs it would use.
        let env = ExecEnv { dir: folder.clone(), mode, sockets, ..self.env.for_hooks() };
        let env = if self.user.config.uses_keyring() { probe::with_keychain(env) } else { env };
        ask_once(&env, program, self.stop, method, params).await
    }
}

/// An app server's answer to one request, which is null if there is none.
pub(super) async fn ask_once(
    env: &ExecEnv,
    program: Program,
    caller: &Stop,
    method: &'static str,
    params: Value,
) -> Value {
    let mut protocol = OneRequest { method, params, result: Value::Null };
    let mail = &Inbox::default();
    let pump = Pump { name: "codex", protocol: &mut protocol, mail, renew_login: None };
    let (stop, mut ignore) = (Stop::new(), |_| {});
    let asking = pump.run(env, program, &stop, &mut ignore);
    match probe::with_timeout(caller, &stop, asking).await {
        Ok(TurnEnd::Done { .. }) => {}
        outcome => tracing::warn!(?outcome, method, "Codex gave no answer"),
    }
    protocol.result
}

/// One request to an app server, with no thread.
struct OneRequest {
    method: &'static str,
    params: Value,
    result: Value,
}

impl Protocol for OneRequest {
    fn open(&mut self, out: &mut Effects) {
        initialize(out);
    }

    fn message(&mut self, message: &Value, out: &mut Effects) {
        if message["id"] == INITIALIZE {
            request(self.method, self.params.take(), out);
        } else if message["id"] == self.method {
            self.result = message["result"].clone();
            out.push(Effect::Close);
        }
    }

    fn stop(&mut self, out: &mut Effects) {
        out.push(Effect::Close);
    }

    fn end(&mut self) -> Option<TurnEnd> {
        (!self.result.is_null()).then_some(TurnEnd::Done { answer: None })
    }
}
