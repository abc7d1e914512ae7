//! Reading `presets`, `plugins` and `mcp_servers`.

use std::collections::BTreeMap;

use deepcode_secrets::is_secret;
use deepcode_types::{HookEvent, PluginChoice, Preset, STANDARD_TOOLS, Server, is_optional_tool};

use super::read;
use crate::document::{Fault, Node};

const PRESET_KEYS: &[&str] = &[
    "extends",
    "tools",
    "skills",
    "mcp_servers",
    "plugins",
    "hooks",
    "code",
    "prompt",
    "compact_at",
    "keep",
    "largest_result",
    "instructions",
];
const SERVER_KEYS: &[&str] = &[
    "type",
    "command",
    "args",
    "env",
    "url",
    "headers",
    "bearer_token_env_var",
    "required",
    "enabled",
    "startup_timeout_sec",
    "tool_timeout_sec",
];

pub(super) fn presets(node: &Node) -> Result<BTreeMap<String, Preset>, Fault> {
    read::named(node, "a table of presets", |entry| {
        if Preset::BUILT_IN.contains(&&*entry.key) {
            let fault = Fault::new(format!("`{}` is a built-in preset", entry.key)).at(entry.at);
            return Err(fault.hint("give yours another name, and name this one in its `extends`"));
        }
        entry.read(preset)
    })
}

fn preset(node: &Node) -> Result<Preset, Fault> {
    let entries = node.entries("a table with `tools`, `prompt` and the like")?;
    let built_in = |node: &Node| {
        Preset::built_in(node.text()?).ok_or_else(|| node.mismatch("standard, minimal or code"))
    };
    let base = entries.iter().find(|entry| &*entry.key == "extends").map(|it| it.read(built_in));
    let mut preset = base.transpose()?.flatten().unwrap_or_default();
    let words = |node: &Node| node.list(read::word);
    fn set<T>(field: &mut T, given: Option<T>) {
        given.into_iter().for_each(|given| *field = given);
    }
    for entry in entries {
        match &*entry.key {
            "extends" => {}
            "tools" => set(&mut preset.tools, entry.read(|node| node.list(tool))?),
            "skills" => set(&mut preset.skills, entry.read(words)?),
            "mcp_servers" => set(&mut preset.mcp_servers, entry.read(words)?),
            "plugins" => set(&mut preset.plugins, entry.read(words)?),
            "hooks" => set(&mut preset.hooks, entry.read(|node| node.list(event))?),
            "code" => set(&mut preset.code, entry.read(read::boolean)?),
            "prompt" => preset.prompt = entry.read(read::lines)?,
            "compact_at" => set(&mut preset.compact_at, entry.read(percent)?),
            "keep" => set(&mut preset.keep, entry.read(percent)?),
            "largest_result" => set(&mut preset.largest_result, entry.read(bytes)?),
            "instructions" => set(&mut preset.instructions, entry.read(words)?),
            key => return Err(read::unknown_key(key, PRESET_KEYS).at(entry.at)),
        }
    }
    if preset.keep >= preset.compact_at {
        return Err(Fault::new("`keep` must be less than `compact_at`"));
    }
    Ok(preset)
}

fn tool(node: &Node) -> Result<String, Fault> {
    let name = read::word(node)?;
    let is_known =
        name.ends_with('*') || is_optional_tool(&name) || STANDARD_TOOLS.contains(&&*name);
    is_known
        .then_some(name)
        .ok_or_else(|| node.mismatch("a tool, such as `bash` or `mcp__github__*`"))
}

fn event(node: &Node) -> Result<String, Fault> {
    let name = read::word(node)?;
    let is_known =
        name.ends_with('*') || serde_json::from_value::<HookEvent>(name.as_str().into()).is_ok();
    is_known.then_some(name).ok_or_else(|| node.mismatch("an event, such as `PreToolUse`"))
}

fn percent(node: &Node) -> Result<u64, Fault> {
    let percent = read::count(node)?;
    if (1..=95).contains(&percent) { Ok(percent) } else { Err(node.mismatch("1 to 95")) }
}

fn bytes(node: &Node) -> Result<usize, Fault> {
    Some(read::count(node)?).filter(|&it| it >= 2560).ok_or_else(|| node.mismatch("2560 or more"))
}

pub(super) fn plugins(node: &Node) -> Result<BTreeMap<String, PluginChoice>, Fault> {
    let choice = |node: &Node| match read::boolean(node) {
        Ok(false) => Ok(PluginChoice::Disabled),
        Ok(true) => Err(node.mismatch("the plugin's folder, or false")),
        Err(_) => read::folder(node).map(PluginChoice::Folder),
    };
    read::named(node, "a table of plugins", |entry| entry.read(choice))
}

pub(super) fn servers(node: &Node) -> Result<BTreeMap<String, Server>, Fault> {
    read::named(node, "a table of servers", |entry| Ok(entry.read(server)?.flatten()))
}

fn server(node: &Node) -> Result<Option<Server>, Fault> {
    let entries = node.entries("a table with `command` or `url`")?;
    if let Some(entry) = entries.iter().find(|entry| !SERVER_KEYS.contains(&&*entry.key)) {
        return Err(read::unknown_key(&entry.key, SERVER_KEYS).at(entry.at));
    }
    let Some(server) = Server::read(&node.to_json()).map_err(Fault::new)? else { return Ok(None) };
    let named = server.env.iter().chain(&server.headers).map(|(name, value)| (&**name, &**value));
    let words = || server.url.iter().chain(&server.args);
    let parameters =
        words().flat_map(|it| it.split(['?', '&'])).filter_map(|it| it.split_once('='));
    let is_written_out = |(name, value): (&str, &str)| {
        !value.contains("${")
            && (is_secret(name, value) || name.eq_ignore_ascii_case("authorization"))
    };
    if named.chain(parameters).chain(words().map(|it| ("", &**it))).any(is_written_out) {
        let cause = "a secret does not belong here, because settings are stored in each run's log";
        let hint = "export it in your shell, and write \"${NAME}\" in its place";
        return Err(Fault::new(cause).unquoted().hint(hint));
    }
    Ok(Some(server))
}
