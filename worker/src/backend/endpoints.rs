//! The hosts that an agent CLI needs: its model's endpoints and its MCP servers.

use std::ffi::OsString;

use deepcode_secrets::matches;
use serde_json::Value;

use crate::{ExecEnv, Host, Program};

/// By a word in the name of the provider, or of the variable that holds its key.
const PROVIDERS: [(&str, &str); 14] = [
    (
        "anthropic",
        "api.anthropic.com platform.claude.com console.anthropic.com mcp-proxy.anthropic.com",
    ),
    ("openai", "api.openai.com auth.openai.com chatgpt.com"),
    ("gemini", GOOGLE),
    ("google", GOOGLE),
    ("vertex", "aiplatform.googleapis.com oauth2.googleapis.com sts.googleapis.com"),
    ("openrouter", "openrouter.ai"),
    ("deepseek", "api.deepseek.com"),
    ("groq", "api.groq.com"),
    ("mistral", "api.mistral.ai"),
    ("xai", "api.x.ai"),
    ("opencode", "opencode.ai models.dev models.opencode.ai"),
    ("copilot", "api.githubcopilot.com"),
    ("ollama", "localhost:11434"),
    ("lmstudio", "localhost:1234"),
];
const GOOGLE: &str =
    "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com";

pub(super) fn of_provider(name: &str) -> Vec<Host> {
    let lower = name.to_lowercase();
    let known = PROVIDERS.iter().filter(|(word, _)| lower.split(['_', '-']).any(|it| it == *word));
    known.flat_map(|(_, hosts)| parse(hosts)).collect()
}

/// Hosts that are separated by spaces. Those that are not valid are left out.
pub(super) fn parse(hosts: &str) -> Vec<Host> {
    let with_port = |host: Host| host.with_port(host.port().or(Some(443)));
    hosts.split(' ').filter_map(|host| host.parse().ok()).map(with_port).collect()
}

/// Amazon's endpoints for models and logins. Its other hosts, such as storage, belong to anyone.
pub(super) fn of_bedrock(region: &str) -> Vec<Host> {
    let services = ["bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"];
    let mut hosts = services.map(|service| format!("{service}.{region}.amazonaws.com")).join(" ");
    hosts += &format!(
        " sts.amazonaws.com bedrock-mantle.{region}.api.aws aws-external-anthropic.{region}.api.aws"
    );
    parse(&hosts)
}

pub(super) fn of_vertex(region: &str) -> Vec<Host> {
    [of_provider("vertex"), parse(&format!("{region}-aiplatform.googleapis.com"))].concat()
}

fn names_endpoint(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-'], "");
    ["url", "endpoint", "apibase", "urloverride"].iter().any(|ending| key.ends_with(ending))
}

/// The hosts in the values of keys such as `url` and `base_url`, at any depth.
pub(super) fn in_settings(settings: &Value, env: &ExecEnv) -> Vec<Host> {
    let of_entry = |(key, value): (&String, &Value)| match value {
        Value::String(url) if names_endpoint(key) => {
            Vec::from_iter(Host::of_url(&filled(url, env)))
        }
        // An MCP server on stdio is often a bridge to the address that it is given.
        Value::Array(words) if key == "args" => {
            words.iter().filter_map(|it| Host::of_url(it.as_str()?)).collect()
        }
        _ => in_settings(value, env),
    };
    match settings {
        Value::Object(entries) => entries.iter().flat_map(of_entry).collect(),
        Value::Array(items) => items.iter().flat_map(|item| in_settings(item, env)).collect(),
        _ => Vec::new(),
    }
}

/// `url`, where it begins with `${NAME}`, `${NAME:-default}` or `{env:NAME}`, with that filled in.
fn filled(url: &str, env: &ExecEnv) -> String {
    let reference =
        url.strip_prefix("${").or(url.strip_prefix("{env:")).and_then(|it| it.split_once('}'));
    let Some((inside, rest)) = reference else { return url.into() };
    let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
    env.var(name).map_or(default.into(), |value| value.to_string_lossy()).into_owned() + rest
}

/// The hosts in the user's variables that match `patterns` and name an endpoint.
pub(super) fn in_variables(env: &ExecEnv, patterns: &[impl AsRef<str>]) -> Vec<Host> {
    let all = env.inherited.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let named = all.filter(|(name, _)| matches(patterns, name) && names_endpoint(name));
    named.filter_map(|(_, url)| Host::of_url(url)).collect()
}

/// Of an agent that the user has defined, we know its command, its variables and the keys it gets.
pub(super) fn for_custom_agent(program: &mut Program, argv: &[OsString], env: &ExecEnv) {
    let words = argv.iter().chain(program.env.iter().map(|(_, value)| value));
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    for word in &words {
        program.hosts.extend(word.rsplit('=').next().and_then(Host::of_url));
        program.readable.extend(env.files_named_in(word));
    }
    for key in &program.keep_env {
        program.hosts.extend(of_provider(key));
        program
            .hosts
            .extend(in_variables(env, &[format!("{}_*", key.split('_').next().unwrap_or(key))]));
    }
}
