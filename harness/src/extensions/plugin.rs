//! A folder in Claude Code's plugin layout.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::variables::option_variable;
use super::{ExtensionError, Extensions, one_or_many, read_json, scalars};
use crate::SkillRoot;

/// Its name, and what it brings. The manifest may be missing, and adds to the usual places.
pub(super) fn read(
    root: &Path,
    name: Option<&str>,
) -> Result<(String, Extensions), ExtensionError> {
    root.read_dir().map_err(ExtensionError::io(root))?;
    let file = root.join(".claude-plugin/plugin.json");
    let (manifest, lists_skills) = match read_json(&file)? {
        Value::Null => {
            let entry = name.and_then(|name| market_entry(root, name)).unwrap_or_default();
            let lists_skills = !entry["skills"].is_null();
            (entry, lists_skills)
        }
        manifest => (manifest, false),
    };
    let folder = root.file_name().unwrap_or_default().to_string_lossy();
    let name = name.or(manifest["name"].as_str()).unwrap_or(&folder).to_owned();
    let mut plugin = Extensions::default();

    for (key, usual) in [("hooks", "hooks/hooks.json"), ("mcpServers", ".mcp.json")] {
        let mut documents = Vec::new();
        for path in places(root, usual, &manifest[key], &mut plugin.problems) {
            documents.push((read_json(&path)?, path));
        }
        let inline = one_or_many(&manifest[key]).iter().filter(|item| item.is_object());
        documents.extend(inline.map(|item| (item.clone(), file.clone())));
        for (document, path) in &documents {
            // Both are published with the wrapping key and without it.
            let content = document.get(key).unwrap_or(document);
            match key {
                "hooks" => plugin.add_hooks(content, path),
                _ => plugin.add_servers(content, path),
            }
        }
    }
    let servers = std::mem::take(&mut plugin.servers).into_iter();
    plugin.servers = servers.map(|(own, it)| (format!("plugin_{name}_{own}"), it)).collect();
    plugin.name_folder("CLAUDE_PLUGIN_ROOT", root);
    let defaults = manifest["userConfig"].as_object().into_iter().flatten();
    let defaults = defaults.map(|(key, it)| (key.clone(), it["default"].clone()));
    plugin.hand_out(&options(&defaults.collect()));
    let usual =
        if root.join("SKILL.md").exists() && !root.join("skills").exists() { "" } else { "skills" };
    let mut folders = places(root, usual, &manifest["skills"], &mut plugin.problems);
    if lists_skills && folders.len() > 1 {
        folders.remove(0);
    }
    let skills = |dir| SkillRoot { dir, within: Some(root.into()), plugin: Some(name.clone()) };
    plugin.skills.extend(folders.into_iter().map(skills));
    Ok((name, plugin))
}

/// Several plugins can share a folder, and only the marketplace says which has what.
fn market_entry(root: &Path, name: &str) -> Option<Value> {
    let market = read_json(&root.join(".claude-plugin/marketplace.json")).ok()?;
    one_or_many(&market["plugins"]).iter().find(|it| it["name"] == name).cloned()
}

/// A plugin's options, as the variables that hold them.
pub(super) fn options(values: &Value) -> BTreeMap<String, String> {
    scalars(values).map(|(key, value)| (option_variable(&key), value)).collect()
}

fn places(root: &Path, usual: &str, named: &Value, problems: &mut Vec<String>) -> Vec<PathBuf> {
    let mut places = vec![root.join(usual)];
    for name in one_or_many(named).iter().filter_map(Value::as_str) {
        let path = Path::new(name.strip_prefix("${CLAUDE_PLUGIN_ROOT}/").unwrap_or(name));
        let place: PathBuf = root.join(path).components().collect();
        if !path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            problems.push(format!("{}: `{name}` is outside the plugin", root.display()));
        } else if !places.contains(&place) {
            places.push(place);
        }
    }
    places
}
