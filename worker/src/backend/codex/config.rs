//! What we need to know of the user's `config.toml`.

use std::path::Path;

use serde_json::json;
use toml::{Table, Value};

use crate::backend::endpoints;
use crate::{ExecEnv, Host};

#[derive(Clone)]
pub(super) struct Config(Table);

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self, toml::de::Error> {
        text.parse().map(Self)
    }

    fn get(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.0.get(*first)?, |value, key| value.get(*key))
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(&self.0).unwrap_or_default()
    }

    /// The endpoints of the provider in use, and the MCP servers.
    pub(super) fn hosts(&self, env: &ExecEnv) -> Vec<Host> {
        let (all, provider) = (self.to_json(), self.provider());
        let urls = json!({ "a_url": all["openai_base_url"], "b_url": all["chatgpt_base_url"] });
        let named = json!([urls, all["model_providers"][provider], all["mcp_servers"]]);
        let mut hosts = endpoints::in_settings(&named, env);
        hosts.extend(endpoints::in_variables(env, &["OPENAI_*", "CODEX_*"]));
        hosts.extend(endpoints::of_provider(if self.needs_openai_login() {
            "openai"
        } else {
            provider
        }));
        if provider.starts_with("amazon-bedrock") {
            let set = all["model_providers"][provider]["aws"]["region"].as_str();
            let region = set.or_else(|| env.var("AWS_REGION")?.to_str());
            hosts.extend(endpoints::of_bedrock(region.unwrap_or("us-east-1")));
        }
        hosts
    }

    pub(super) fn provider(&self) -> &str {
        self.get(&["model_provider"]).and_then(Value::as_str).unwrap_or("openai")
    }

    /// The variable that holds a custom provider's key.
    pub(super) fn key_variable(&self) -> Option<&str> {
        self.get(&["model_providers", self.provider(), "env_key"])?.as_str()
    }

    pub(super) fn needs_openai_login(&self) -> bool {
        let declared = self.get(&["model_providers", self.provider(), "requires_openai_auth"]);
        declared.and_then(Value::as_bool).unwrap_or(self.provider() == "openai")
    }

    /// Whether the login may be in the system's keyring, under a name made from the home's path.
    pub(super) fn uses_keyring(&self) -> bool {
        let store = self.get(&["cli_auth_credentials_store"]).and_then(Value::as_str);
        matches!(store, Some("keyring" | "auto"))
    }

    pub(super) fn sqlite_home(&self) -> Option<&str> {
        self.get(&["sqlite_home"])?.as_str()
    }

    pub(super) fn has_remote_server(&self, name: &str) -> bool {
        self.get(&["mcp_servers", name, "url"]).is_some()
    }

    /// The variables that the provider in use and the MCP servers are configured to read.
    pub(super) fn named_variables(&self) -> Vec<&str> {
        let servers = self.get(&["mcp_servers"]).map(children).unwrap_or_default();
        let readers = servers.into_iter().chain(self.get(&["model_providers", self.provider()]));
        let mut names = Vec::new();
        for reader in readers {
            for key in ["env_key", "bearer_token_env_var", "env_vars", "env_http_headers"] {
                reader.get(key).into_iter().for_each(|value| strings(value, &mut names));
            }
        }
        names
    }

    /// The entries of the home that settings refer to by a relative path.
    pub(super) fn neighbours(&self) -> Vec<&str> {
        let mut all = Vec::new();
        self.0.values().for_each(|value| strings(value, &mut all));
        let paths = all.into_iter().filter(|text| text.contains(['/', '.']));
        paths.filter_map(|path| path.trim_start_matches("./").split('/').next()).collect()
    }

    /// A setting that hides `names` from the model's commands, besides what the user hides.
    pub(super) fn hiding(&self, names: &[&str]) -> (&'static str, Value) {
        // Codex has two forms of this setting, and refuses a mixture.
        if self.get(&["shell_environment_policy", "filters"]).is_some() {
            let filters = names.iter().map(|&name| (name.to_owned(), "exclude".into()));
            return ("shell_environment_policy.filters", Value::Table(filters.collect()));
        }
        let mut all = names.to_vec();
        if let Some(theirs) = self.get(&["shell_environment_policy", "exclude"]) {
            strings(theirs, &mut all);
        }
        ("shell_environment_policy.exclude", all.into())
    }

    /// The file as it has to read in another home.
    ///
    /// Codex runs only the hooks that the user has approved, and knows them by their file's path.
    pub(super) fn moved(&self, from: &Path, to: &Path) -> String {
        let mut table = self.0.clone();
        let approvals = table.get_mut("hooks").and_then(|hooks| hooks.get_mut("state"));
        if let Some(Value::Table(approvals)) = approvals {
            let moved = approvals.iter().filter_map(|(key, approval)| {
                let rest = Path::new(key).strip_prefix(from).ok()?;
                Some((to.join(rest).to_str()?.to_owned(), approval.clone()))
            });
            approvals.extend(moved.collect::<Vec<_>>());
        }
        table.to_string()
    }
}

fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Table(table) => table.values().collect(),
        _ => Vec::new(),
    }
}

/// Collects every string in a value, at any depth.
fn strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value.as_str());
    children(value).into_iter().for_each(|child| strings(child, found));
}
