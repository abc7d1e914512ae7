//! `[agents.NAME]`: other agent CLIs, as the user defines them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use deepcode_types::Host;
use serde::{Deserialize, Serialize};

use super::{AgentName, read, validate};
use crate::document::{Fault, Node, Value};

const KEYS: &[&str] = &["command", "protocol", "env", "pass_env", "writable", "network"];

/// An agent CLI that the user's own config defines, as `[agents.NAME]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CustomAgent {
    /// The program and its arguments. Never empty.
    pub command: Vec<String>,
    /// `None`: a prompt goes in, and an answer comes out.
    pub protocol: Option<Protocol>,
    /// Holds no secrets, since settings are stored in the event log.
    pub env: BTreeMap<String, String>,
    /// Variables that look secret and are passed to this agent anyway.
    pub pass_env: Vec<String>,
    /// The agent's own state. Absolute.
    pub writable: Vec<PathBuf>,
    /// Its model's endpoints, where its command, `env` and keys do not tell.
    pub network: Vec<Host>,
}

/// How to hold a conversation with an agent that stays running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// The Agent Client Protocol.
    Acp,
}

pub(super) fn agents(node: &Node) -> Result<BTreeMap<AgentName, CustomAgent>, Fault> {
    let entries = node.entries("a table of agents").map_err(|fault| {
        fault.hint("define each as [agents.NAME]; the key that chooses one is `agent`")
    })?;
    let mut agents = BTreeMap::new();
    for entry in entries {
        let name: AgentName = entry.key.parse().map_err(|error| Fault::new(error).at(entry.at))?;
        if matches!(name.as_str(), "claude" | "codex" | "native") {
            let fault = Fault::new(format!("`{name}` is the name of a built-in agent"));
            return Err(fault.at(entry.at).hint("give yours another name"));
        }
        agents.extend(entry.read(agent)?.map(|agent| (name, agent)));
    }
    Ok(agents)
}

fn agent(node: &Node) -> Result<CustomAgent, Fault> {
    let mut agent = CustomAgent::default();
    for entry in node.entries("a table with `command`")? {
        match &*entry.key {
            "command" => agent.command = entry.read(command)?.unwrap_or_default(),
            "protocol" => agent.protocol = entry.read(protocol)?,
            "env" => agent.env = entry.read(environment)?.unwrap_or_default(),
            "pass_env" => agent.pass_env = entry.read(read::variables)?.unwrap_or_default(),
            "writable" => agent.writable = entry.read(read::folders)?.unwrap_or_default(),
            "network" => agent.network = entry.read(read::hosts)?.unwrap_or_default(),
            key => return Err(read::unknown_key(key, KEYS).at(entry.at)),
        }
    }
    if agent.command.first().is_none_or(|program| program.trim().is_empty()) {
        return Err(Fault::new("an agent needs a `command`")
            .hint("list its program and arguments: [\"aider\", \"--message\", \"{{prompt}}\"]"));
    }
    Ok(agent)
}

fn command(node: &Node) -> Result<Vec<String>, Fault> {
    if matches!(&node.value, Value::Text(text) if text.contains(char::is_whitespace)) {
        return Err(node.mismatch("a list of arguments").hint(
            "no shell reads it, so write each word as its own item: [\"agent\", \"--flag\"]",
        ));
    }
    let mut command = node.list(|word| Ok(word.text()?.to_owned()))?;
    if let Some(program) = command.first_mut().filter(|program| program.starts_with("~/")) {
        *program = validate::expand_home(program.as_ref())?.display().to_string();
    }
    Ok(command)
}

fn protocol(node: &Node) -> Result<Protocol, Fault> {
    if node.text()?.trim().eq_ignore_ascii_case("acp") {
        return Ok(Protocol::Acp);
    }
    Err(node.mismatch("`acp`").hint("leave it out for a CLI that takes a prompt and exits"))
}

fn environment(node: &Node) -> Result<BTreeMap<String, String>, Fault> {
    let mut variables = BTreeMap::new();
    for entry in node.entries("a table of variables")? {
        let name = &*entry.key;
        validate::variable(name).map_err(|fault| fault.at(entry.at))?;
        let value = entry.read(|node| match &node.value {
            Value::Literal(value) => Ok(value.to_string()),
            _ => node.text().map(str::to_owned),
        })?;
        let Some(value) = value else { continue };
        if deepcode_secrets::is_secret(name, &value) {
            let cause = format!("`{name}` looks secret, and settings are stored in each run's log");
            let hint = format!("export it in your shell, and write pass_env = [\"{name}\"]");
            return Err(Fault::new(cause).at(entry.at).unquoted().hint(hint));
        }
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}
