//! An MCP server, as one entry of `mcpServers` describes it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const TRANSPORTS: [&str; 4] = ["stdio", "http", "streamable-http", "streamableHttp"];

/// Either `command` or `url` is given. `${NAME}` is filled in only when it is started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub bearer_token_env_var: Option<String>,
    /// Whether a turn fails without it.
    pub required: bool,
    pub startup_timeout_sec: Option<u32>,
    pub tool_timeout_sec: Option<u32>,
    /// Folders that it knows by a variable, such as its plugin's.
    pub folders: Vec<(String, PathBuf)>,
    /// From the settings' `env`, and its plugin's options.
    pub variables: BTreeMap<String, String>,
}

impl Server {
    /// `None` if the entry is switched off.
    pub fn read(entry: &Value) -> Result<Option<Self>, String> {
        if entry["disabled"] == true || entry["enabled"] == false {
            return Ok(None);
        }
        let mut entry = entry.clone();
        let env = entry.get_mut("env").and_then(Value::as_object_mut);
        for value in env.into_iter().flat_map(|env| env.values_mut()) {
            if value.is_number() || value.is_boolean() {
                *value = value.to_string().into();
            }
        }
        let server = Self::deserialize(&entry).map_err(|error| error.to_string())?;
        match entry["type"].as_str() {
            Some(kind) if !TRANSPORTS.contains(&kind) => {
                Err(format!("its type is `{kind}`, and only `stdio` and `http` are supported"))
            }
            _ if server.command.is_some() == server.url.is_some() => {
                Err("it needs either `command` or `url`".into())
            }
            _ => Ok(Some(Self { folders: Vec::new(), variables: BTreeMap::new(), ..server })),
        }
    }

    /// Its variables, command or address, arguments and headers, on one line for display.
    pub fn line(&self) -> String {
        let mut words =
            Vec::from_iter(self.env.iter().map(|(name, value)| format!("{name}={value:?}")));
        words.extend(self.command.iter().chain(&self.url).cloned());
        words.extend(self.args.iter().map(|arg| format!("{arg:?}")));
        words.extend(self.headers.iter().map(|(name, value)| format!("[{name}: {value}]")));
        words.extend(
            self.bearer_token_env_var.iter().map(|it| format!("[Authorization: Bearer ${{{it}}}]")),
        );
        words.join(" ")
    }
}
