//! Reading the built-in agent's settings.

use std::collections::BTreeMap;

use deepcode_secrets::is_secret;
use deepcode_text::nearest;
use deepcode_types::{Api, Mode, OPTIONAL_TOOLS, Provider, Rule, STANDARD_TOOLS};

use super::read;
use crate::document::{Fault, Node};

/// The built-in agent's tools that no preset chooses: a controller's, a task's and its loop's.
pub const TOOLS: [&str; 14] = [
    "spawn_agent",
    "wait_agent",
    "send_message",
    "interrupt_agent",
    "list_agents",
    "get_result",
    "get_diff",
    "land_task",
    "drop_task",
    "report_progress",
    "ask_parent",
    "get_goal",
    "update_goal",
    "submit_result",
];
const PROVIDER_KEYS: &[&str] = &["api", "base_url", "key_env", "context", "timeout", "body"];
/// Less than this does not hold the tools and one result.
const SMALLEST_WINDOW: u64 = 2000;

pub(super) fn mode(node: &Node) -> Result<Mode, Fault> {
    let expected = "plan, default or full-auto";
    node.scalar(expected)?.parse().map_err(|_| node.mismatch(expected))
}

pub(super) fn rules(node: &Node) -> Result<Vec<Rule>, Fault> {
    node.list(|item| {
        let rule = item.text()?.parse().map_err(Fault::new)?;
        validate_rule(&rule)?;
        Ok(rule)
    })
}

/// A rule on a misspelled tool would protect nothing.
pub(super) fn validate_rule(rule: &Rule) -> Result<(), Fault> {
    let known = [&STANDARD_TOOLS[..], &TOOLS, &OPTIONAL_TOOLS].concat();
    if rule.tool().starts_with("mcp_") || known.iter().any(|tool| rule.names(tool)) {
        return Ok(());
    }
    let hint = match nearest(&rule.tool().to_lowercase(), known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("the tools are {}", known.join(", ")),
    };
    Err(Fault::new(format!("the rule `{rule}` names no tool")).hint(hint))
}

pub(super) fn context(node: &Node) -> Result<u64, Fault> {
    validate_window(read::tokens(node)?)
}

pub(super) fn validate_window(tokens: u64) -> Result<u64, Fault> {
    if tokens >= SMALLEST_WINDOW {
        return Ok(tokens);
    }
    Err(Fault::new(format!("a context of {tokens} tokens is too small to work in"))
        .hint("give the model's window, such as 64k"))
}

pub(super) fn steps(node: &Node) -> Result<u32, Fault> {
    Some(read::count(node)?).filter(|&steps| steps > 0).ok_or_else(|| node.mismatch("1 or more"))
}

pub(super) fn providers(node: &Node) -> Result<BTreeMap<String, Provider>, Fault> {
    read::named(node, "a table of providers", |entry| {
        if entry.key.is_empty() || entry.key.contains('/') {
            return Err(Fault::new("a provider's name is what comes before the `/` in a model")
                .at(entry.at));
        }
        entry.read(provider)
    })
}

fn provider(node: &Node) -> Result<Provider, Fault> {
    let mut provider = Provider::default();
    for entry in node.entries("a table with `base_url`")? {
        match &*entry.key {
            "api" => provider.api = entry.read(api)?,
            "base_url" => provider.base_url = entry.read(address)?,
            "key_env" => provider.key_env = entry.read(variable)?,
            "context" => provider.context = entry.read(context)?,
            "timeout" => provider.timeout = entry.read(read::duration)?,
            "body" => provider.body = entry.read(body)?.unwrap_or_default(),
            key if is_secret(key, "") => return Err(holds_secret().at(entry.at)),
            key => return Err(read::unknown_key(key, PROVIDER_KEYS).at(entry.at)),
        }
    }
    Ok(provider)
}

fn holds_secret() -> Fault {
    Fault::new("a key does not belong here, because settings are stored in each run's log")
        .unquoted()
        .hint("export it in your shell, and name its variable with `key_env`")
}

fn api(node: &Node) -> Result<Api, Fault> {
    let expected = "openai, responses, anthropic, deepseek, openrouter, ollama or gemini";
    serde_json::from_value(node.scalar(expected)?.into()).map_err(|_| node.mismatch(expected))
}

fn address(node: &Node) -> Result<String, Fault> {
    let address = node.text()?.trim();
    let mut parameters = address.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    if is_secret("", address) || parameters.any(|(name, value)| is_secret(name, value)) {
        return Err(holds_secret());
    }
    Ok(address.into())
}

fn variable(node: &Node) -> Result<String, Fault> {
    let name = node.text()?.trim();
    // What is no variable's name is most likely the key itself.
    let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    // A name that looks secret is also kept from checks and from other agents.
    if is_name && is_secret(name, "") {
        return Ok(name.into());
    }
    Err(Fault::new("this is not the name of a variable for a key")
        .unquoted()
        .hint("write a name that ends in _KEY or _TOKEN, and export the key under it"))
}

fn body(node: &Node) -> Result<serde_json::Map<String, serde_json::Value>, Fault> {
    let entries = node.entries("a table of fields")?;
    let is_ours =
        |key: &str| ["model", "messages", "input", "system", "tools", "stream"].contains(&key);
    if let Some(entry) = entries.iter().find(|entry| is_ours(&entry.key)) {
        return Err(Fault::new(format!("the agent sets `{}` itself", entry.key)).at(entry.at));
    }
    Ok(entries.iter().map(|entry| (entry.key.to_string(), entry.node.to_json())).collect())
}
