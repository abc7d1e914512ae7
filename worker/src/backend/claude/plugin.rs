//! An installed plugin of Claude Code's, and its hooks.

use std::path::{Path, PathBuf};

use deepcode_text::shell_word;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::prefix::as_shell_command;
use super::settings::read_json;
use crate::backend::home::HomeError;
use crate::backend::protocol::Loose;

pub(super) struct Plugin {
    pub root: PathBuf,
    manifest: Value,
    /// What its marketplace says of it, which adds to the manifest.
    entry: Value,
}

impl Plugin {
    /// `id` is `name@marketplace`.
    pub fn find(id: &str, plugins: &Path) -> Result<Option<Self>, HomeError> {
        let Some((name, market)) = id.split_once('@') else { return Ok(None) };
        let market = &read_json(&plugins.join("known_marketplaces.json"))?[market];
        let folder = Path::new(market["installLocation"].text());
        let catalogue = read_json(&folder.join(".claude-plugin/marketplace.json"))?;
        let entry = catalogue["plugins"].items().iter().find(|it| it["name"] == name);
        let entry = entry.cloned().unwrap_or_default();
        // From a marketplace in a local folder, a plugin is loaded where it is.
        let in_place =
            entry["source"].as_str().filter(|_| market["source"]["source"] == "directory");
        let installed = read_json(&plugins.join("installed_plugins.json"))?;
        let installed = installed["plugins"][id][0]["installPath"].as_str().map(PathBuf::from);
        let in_place = in_place.map(|source| folder.join(source).components().collect());
        let Some(root) = in_place.or(installed) else { return Ok(None) };
        let manifest = read_json(&root.join(".claude-plugin/plugin.json"))?;
        Ok(Some(Self { root, manifest, entry }))
    }

    /// Each of its `hooks` objects.
    pub fn hooks(&self) -> Result<Vec<Value>, HomeError> {
        let usual = json!("hooks/hooks.json");
        let sources = [&usual, &self.manifest["hooks"], &self.entry["hooks"]];
        let sources = sources
            .into_iter()
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let mut all = Vec::new();
        for source in sources {
            let document = match source.as_str() {
                Some(file) => read_json(&self.root.join(file))?,
                None => source.clone(),
            };
            let hooks = document.get("hooks").unwrap_or(&document);
            if !all.contains(hooks) {
                all.push(hooks.clone());
            }
        }
        Ok(all)
    }

    /// Its defaults, beneath what the user has `chosen`.
    pub fn options(&self, chosen: &Value) -> Map<String, Value> {
        let declared = self.manifest["userConfig"].as_object().into_iter().flatten();
        let defaults = declared.filter_map(|(key, it)| Some((key, it.get("default")?)));
        let all = defaults.chain(chosen.as_object().into_iter().flatten());
        all.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// A shell command for `hook`, with the variables that Claude Code gives a plugin's own hooks.
    pub fn command(&self, hook: &Value, data: &Path, options: &Map<String, Value>) -> String {
        let folders = [("CLAUDE_PLUGIN_ROOT", &*self.root), ("CLAUDE_PLUGIN_DATA", data)];
        let folders =
            folders.map(|(name, it)| (name.into(), name.into(), it.to_string_lossy().into()));
        let options = options.iter().map(|(key, value)| {
            let name = key.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_uppercase();
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            (format!("CLAUDE_PLUGIN_OPTION_{name}"), format!("user_config.{key}"), value)
        });
        let values: Vec<(String, String, String)> = folders.into_iter().chain(options).collect();
        let fill = |word: &Value| {
            values.iter().fold(word.text().to_owned(), |word, (_, placeholder, value)| {
                word.replace(&format!("${{{placeholder}}}"), value)
            })
        };
        let args = Vec::from_iter(hook["args"].items().iter().map(fill));
        let command = as_shell_command(&json!({ "command": fill(&hook["command"]), "args": args }));
        let mut set = values.iter().map(|(name, _, value)| format!("{name}={}", shell_word(value)));
        format!("export {}; mkdir -p \"$CLAUDE_PLUGIN_DATA\"; {command}", set.join(" "))
    }
}
