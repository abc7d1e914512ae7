//! Reading the built-in agent's settings.

use deepcode_harness::{Api, Mode, Provider, Providers, Rule, standard_tools};
use deepcode_worker::is_secret;

use crate::delegation::{ControllerTools, TaskTools, Toolbox};
use crate::plan::document::{Fault, Node, nearest};
use crate::settings::{Layer, Settings, read};

const PROVIDER_KEYS: &[&str] = &["api", "base_url", "key_env", "context", "timeout", "body"];
/// Less than this does not hold the tools and one result.
const SMALLEST_WINDOW: u64 = 2000;

pub(crate) fn mode(node: &Node) -> Result<Mode, Fault> {
    let expected = "plan, default or full-auto";
    node.scalar(expected)?.parse().map_err(|_| node.mismatch(expected))
}

pub(crate) fn rules(node: &Node) -> Result<Vec<Rule>, Fault> {
    node.list(|item| {
        let rule = item.text()?.parse().map_err(Fault::new)?;
        validate_rule(&rule)?;
        Ok(rule)
    })
}

/// A rule on a misspelled tool would protect nothing.
fn validate_rule(rule: &Rule) -> Result<(), Fault> {
    let delegation = ControllerTools::new(Default::default(), Default::default(), Layer::default());
    let lent = delegation.tools().into_iter().chain(TaskTools.tools()).map(|tool| tool.name);
    let lent = lent.chain(["get_goal", "update_goal", "submit_result"]);
    let lent = lent.chain(["skill", "memory", "web_fetch", "run_code"]).map(String::from);
    let known: Vec<_> = standard_tools().iter().map(|tool| tool.spec().name).chain(lent).collect();
    if rule.tool().starts_with("mcp_") || known.iter().any(|tool| rule.names(tool)) {
        return Ok(());
    }
    let hint = match nearest(&rule.tool().to_lowercase(), known.iter().map(String::as_str)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("the tools are {}", known.join(", ")),
    };
    Err(Fault::new(format!("the rule `{rule}` names no tool")).hint(hint))
}

pub(crate) fn context(node: &Node) -> Result<u64, Fault> {
    validate_window(read::tokens(node)?)
}

fn validate_window(tokens: u64) -> Result<u64, Fault> {
    if tokens >= SMALLEST_WINDOW {
        return Ok(tokens);
    }
    Err(Fault::new(format!("a context of {tokens} tokens is too small to work in"))
        .hint("give the model's window, such as 64k"))
}

pub(crate) fn steps(node: &Node) -> Result<u32, Fault> {
    Some(read::count(node)?).filter(|&steps| steps > 0).ok_or_else(|| node.mismatch("1 or more"))
}

/// Checks the flags as the readers check a file.
pub(crate) fn validate_flags(flags: &Layer) -> Result<(), Fault> {
    flags.context.map(validate_window).transpose()?;
    flags.rules.iter().flatten().try_for_each(validate_rule)
}

/// What a checkout's file may not say, because it would allow the agent more than `granted` does.
pub(crate) fn validate_untrusted(
    layer: &Layer,
    granted: &Settings,
) -> Result<(), (&'static str, Fault)> {
    // The last rule wins, so even an `ask` could undo the user's own `deny`.
    if layer.rules.iter().flatten().any(|rule| !rule.denies()) {
        Err(("rules", Fault::new("this file can only add `deny` rules")))
    } else if layer.permission_mode > Some(granted.permission_mode.unwrap_or(Mode::Default)) {
        Err(("permission_mode", Fault::new("this file can only narrow `permission_mode`")))
    } else {
        Ok(())
    }
}

pub(crate) fn providers(node: &Node) -> Result<Providers, Fault> {
    let mut providers = Providers::default();
    for entry in node.entries("a table of providers")? {
        if entry.key.is_empty() || entry.key.contains('/') {
            return Err(Fault::new("a provider's name is what comes before the `/` in a model")
                .at(entry.at));
        }
        providers.0.extend(entry.read(provider)?.map(|provider| (entry.key.to_string(), provider)));
    }
    Ok(providers)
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
    let expected = "openai, responses, anthropic, deepseek, openrouter or ollama";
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
    match entries.iter().find(|entry| is_ours(&entry.key)) {
        Some(entry) => {
            Err(Fault::new(format!("the agent sets `{}` itself", entry.key)).at(entry.at))
        }
        None => {
            Ok(entries.iter().map(|entry| (entry.key.to_string(), entry.node.to_json())).collect())
        }
    }
}
