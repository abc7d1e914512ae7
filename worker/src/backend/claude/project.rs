//! What `.claude.json` has on one project, which it knows by its path.

use std::path::Path;

use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::ExecEnv;
use crate::backend::checkout::main_checkout;

/// What a plain `claude mcp add` stores, and which servers the user has switched on and off.
const SERVER_KEYS: [&str; 4] =
    ["mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"];

/// Leaves only the project in `env.dir`, with the checkout's MCP servers. Returns those.
pub(super) fn move_to_slot(profile: &mut Value, env: &ExecEnv) -> Value {
    let Some(Value::Object(projects)) = profile.get_mut("projects") else { return Value::Null };
    let checkout = env.checkout.as_deref().unwrap_or(&env.dir);
    let roots = main_checkout(checkout).into_iter().chain([checkout.into()]);
    let theirs = roots.filter_map(|root| projects.get(&key(&root))).next().cloned();
    let mut ours = projects.remove(&key(&env.dir)).filter(Value::is_object).unwrap_or(json!({}));
    for name in SERVER_KEYS {
        if let Some(value) = theirs.as_ref().and_then(|it| it.get(name)) {
            ours[name] = value.clone();
        }
    }
    let servers = ours["mcpServers"].clone();
    projects.clear();
    projects.insert(key(&env.dir), ours);
    servers
}

/// Claude Code composes the accents that a Mac's disk may keep apart.
fn key(folder: &Path) -> String {
    folder.to_string_lossy().nfc().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_gets_the_servers_of_its_checkout_however_the_accents_are_stored() {
        let env = ExecEnv {
            checkout: Some("/cafe\u{301}".into()),
            ..ExecEnv::new("", "", "/slots/cafe\u{301}", "")
        };
        let mut profile = json!({ "projects": {
            "/caf\u{e9}": { "mcpServers": { "db": {} }, "allowedTools": ["Bash"] },
            "/other": { "mcpServers": { "private": {} } },
        } });
        assert_eq!(move_to_slot(&mut profile, &env), json!({ "db": {} }));
        let left = json!({ "/slots/caf\u{e9}": { "mcpServers": { "db": {} } } });
        assert_eq!(profile["projects"], left);
    }
}
