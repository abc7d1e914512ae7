//! Watched copies of the guards that have `args`, in the files that we cannot rewrite.
//!
//! Claude Code starts such a guard without the [prefix](super::prefix), and has no way to switch off
//! one hook. So it runs beside a copy that has a shell command, and either can block.

use std::path::{Path, PathBuf};

use deepcode_text::shell_word;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::guards::PROJECT_FILES;
use super::prefix::as_shell_command;
use super::settings::{lay, read_json};
use crate::ExecEnv;
use crate::backend::home::HomeError;
use crate::backend::protocol::Loose;
use crate::sandbox::GUARD_EVENTS;

/// As a `hooks` object, or null. `user` is the user's settings, `plugins` their folder of plugins, and
/// `home` the private home.
pub(super) fn of_guards_with_args(
    user: &Value,
    company: &Value,
    plugins: &Path,
    home: &Path,
    env: &ExecEnv,
) -> Result<Value, HomeError> {
    let (mut all, mut settings) = (copy(&company["hooks"], as_shell_command), user.clone());
    for name in PROJECT_FILES {
        let project = read_json(&env.cwd().join(name))?;
        lay(&mut all, copy(&project["hooks"], as_shell_command));
        lay(&mut settings, project);
    }
    let switches = settings["enabledPlugins"].as_object().into_iter().flatten();
    for (id, _) in switches.filter(|(_, is_on)| **is_on != false) {
        let Some(plugin) = Plugin::find(id, plugins)? else { continue };
        let data = id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
        let data = home.join("plugins/data").join(data);
        let options = plugin.options(&settings["pluginConfigs"][id]["options"]);
        for hooks in plugin.hooks()? {
            lay(&mut all, copy(&hooks, |hook| plugin.command(hook, &data, &options)));
        }
    }
    Ok(all)
}

fn copy(hooks: &Value, command: impl Fn(&Value) -> String) -> Value {
    let mut copies = Value::Null;
    for event in GUARD_EVENTS {
        for group in hooks[event].items() {
            let guards = group["hooks"].items().iter();
            for guard in guards.filter(|it| it["args"].is_array() && it["async"] != true) {
                let (mut group, mut copy) = (group.clone(), guard.clone());
                copy["command"] = command(guard).into();
                copy.as_object_mut().map(|copy| copy.remove("args"));
                group["hooks"] = json!([copy]);
                lay(&mut copies, json!({ event: [group] }));
            }
        }
    }
    copies
}

struct Plugin {
    root: PathBuf,
    manifest: Value,
    /// What its marketplace says of it, which adds to the manifest.
    entry: Value,
}

impl Plugin {
    /// `id` is `name@marketplace`.
    fn find(id: &str, plugins: &Path) -> Result<Option<Self>, HomeError> {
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
    fn hooks(&self) -> Result<Vec<Value>, HomeError> {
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
    fn options(&self, chosen: &Value) -> Map<String, Value> {
        let declared = self.manifest["userConfig"].as_object().into_iter().flatten();
        let defaults = declared.filter_map(|(key, it)| Some((key, it.get("default")?)));
        let all = defaults.chain(chosen.as_object().into_iter().flatten());
        all.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// A shell command for `hook`, with the variables that Claude Code gives a plugin's own hooks.
    fn command(&self, hook: &Value, data: &Path, options: &Map<String, Value>) -> String {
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
