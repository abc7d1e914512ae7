//! The user's own extensions, and how a checkout's are added to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use deepcode_types::{PluginChoice, Rule};
use deepcode_worker::{Guard, GuardPlaces};

use super::scripts::Scripts;
use super::variables::PLUGIN_DATA;
use super::{ExtensionError, Extensions, names, one_or_many, plugin, read_json};
use crate::policy::guards;
use crate::{Prompt, Server, SkillRoot};

/// Where a checkout has its skills.
pub const SKILL_FOLDERS: [&str; 2] = [".claude/skills", ".agents/skills"];

pub struct Home<'a> {
    pub dir: PathBuf,
    /// `CLAUDE_CONFIG_DIR`.
    pub claude_dir: Option<PathBuf>,
    /// Where plugins keep their own files. Claude Code would run what is in its folder for them.
    pub plugin_data: PathBuf,
    pub servers: &'a BTreeMap<String, Server>,
    pub plugins: &'a BTreeMap<String, PluginChoice>,
}

impl Home<'_> {
    fn claude(&self) -> PathBuf {
        self.claude_dir.clone().unwrap_or_else(|| self.dir.join(".claude"))
    }

    /// The user's extensions, then what is `trusted` of the checkout's, and the checkout's skills.
    ///
    /// Settings that cannot be read are an error, as the hooks in them may be guards.
    pub fn gather(
        &self,
        checkout: Option<&Path>,
        mut trusted: Extensions,
    ) -> Result<Extensions, ExtensionError> {
        let mut extensions = Extensions { servers: self.servers.clone(), ..Extensions::default() };
        let settings = extensions.add_settings(&self.claude().join("settings.json"))?;
        extensions.switches.extend(trusted.switches.clone());
        let own = [self.claude().join("skills"), self.dir.join(".agents/skills")];
        extensions.skills.extend(own.map(|dir| SkillRoot { dir, within: None, plugin: None }));
        for checkout in checkout.iter() {
            extensions.skills.extend(SKILL_FOLDERS.map(|dir| SkillRoot {
                dir: checkout.join(dir),
                within: Some(checkout.into()),
                plugin: None,
            }));
        }
        let folders = self.plugins.iter().filter_map(|(name, choice)| match choice {
            PluginChoice::Folder(folder) => Some((name.clone(), folder.clone())),
            PluginChoice::Disabled => None,
        });
        for (name, folder) in folders.chain(self.installed(&mut extensions, checkout)) {
            match plugin::read(&folder, Some(&name)) {
                Ok((name, mut plugin)) => {
                    let configs = settings["pluginConfigs"].as_object().into_iter().flatten();
                    for (_, config) in configs.filter(|(id, _)| plugin_name(id) == name) {
                        plugin.hand_out(&plugin::options(&config["options"]));
                    }
                    extensions.plugins.entry(name).or_insert(plugin);
                }
                Err(error) => {
                    extensions.problems.push(format!("the plugin `{name}` is left out: {error}"))
                }
            }
        }
        keep_out_of_slots(&mut extensions, checkout);
        trusted.servers.retain(|name, _| !extensions.declined.contains(name));
        // A repository's `PATH` must not switch the user's guards off.
        extensions.hand_out(&extensions.variables.clone());
        let mut variables = extensions.variables.clone();
        variables.extend(trusted.variables.clone());
        trusted.hand_out(&variables);
        let withheld = extensions.withheld.clone();
        trusted.note_withheld(&trusted.withheld.clone());
        extensions.absorb(trusted);
        extensions.note_withheld(&withheld);
        if settings["disableAllHooks"] == true {
            extensions.hooks.clear();
            extensions.plugins.values_mut().for_each(|plugin| plugin.hooks.clear());
        }
        let switches = &extensions.switches;
        extensions.plugins.retain(|name, _| match self.plugins.get(name) {
            Some(choice) => *choice != PluginChoice::Disabled,
            None => {
                let mut own = switches.iter().filter(|(id, _)| plugin_name(id) == name).peekable();
                own.peek().is_none() || own.any(|(_, on)| *on)
            }
        });
        for (name, plugin) in &mut extensions.plugins {
            // A manifest can give any name.
            let folder = self.plugin_data.join(name.replace(|c: char| !c.is_alphanumeric(), "-"));
            if !(plugin.hooks.is_empty() && plugin.servers.is_empty()) {
                fs::create_dir_all(&folder).map_err(ExtensionError::io(&folder))?;
                plugin.name_folder(PLUGIN_DATA, &folder);
            }
        }
        Ok(extensions)
    }

    /// The `deny` and `ask` rules of the user, of `checkout` and of its `subfolder`, and `more`. Adds bad
    /// ones to `problems`.
    pub fn guards(
        &self,
        checkout: Option<&Path>,
        subfolder: Option<&Path>,
        more: &[Guard],
        problems: &mut Vec<String>,
    ) -> Result<Vec<Rule>, ExtensionError> {
        let places = GuardPlaces { home: &self.dir, checkout, subfolder };
        let mut rules = Vec::new();
        for guard in places.all(self.claude_dir.as_deref())?.iter().chain(more) {
            match guards::rules(guard) {
                Ok(ours) => rules.extend(ours),
                Err(error) => problems.push(format!("the rule `{guard}` is left out: {error}")),
            }
        }
        Ok(rules)
    }

    /// The files in the `.claude/{folder}` of `checkout`, and then in the user's own.
    pub fn prompts(&self, folder: &str, checkout: Option<&Path>) -> Vec<Prompt> {
        let places = checkout.map(|it| (it.join(".claude"), Some(it.to_owned())));
        let roots = places.into_iter().chain([(self.claude(), None)]);
        let roots: Vec<_> = roots
            .map(|(dir, within)| SkillRoot { dir: dir.join(folder), within, plugin: None })
            .collect();
        roots.iter().flat_map(Prompt::all_in).collect()
    }

    /// Adds the servers of `claude mcp add`. Their file can be large, so this is a step of its own.
    pub fn add_claude_servers(&self, extensions: &mut Extensions, checkout: Option<&Path>) {
        let file = self.claude_dir.as_ref().unwrap_or(&self.dir).join(".claude.json");
        let profile = match read_json(&file) {
            Ok(profile) => profile,
            Err(error) => return extensions.problems.push(error.to_string()),
        };
        let here = &profile["projects"][&*checkout.unwrap_or("".as_ref()).to_string_lossy()];
        let mut theirs = Extensions::default();
        theirs.add_servers(&profile["mcpServers"], &file);
        theirs.add_servers(&here["mcpServers"], &file);
        theirs.hand_out(&extensions.variables);
        keep_out_of_slots(&mut theirs, checkout);
        // One that was added for this project alone beats the repository's.
        let declined: Vec<_> = names(&here["disabledMcpjsonServers"]).collect();
        let gives_way =
            |name: &String| declined.contains(name) || here["mcpServers"].get(name).is_some();
        extensions.servers.retain(|name, _| self.servers.contains_key(name) || !gives_way(name));
        extensions.absorb(theirs);
        for name in names(&here["disabledMcpServers"]).filter(|it| !self.servers.contains_key(it)) {
            extensions.servers.remove(&name);
            for plugin in extensions.plugins.values_mut() {
                plugin.servers.remove(&name.replace(':', "_"));
            }
        }
    }

    /// The plugins that Claude Code has installed and that are switched on.
    fn installed(
        &self,
        extensions: &mut Extensions,
        checkout: Option<&Path>,
    ) -> Vec<(String, PathBuf)> {
        let record = read_json(&self.claude().join("plugins/installed_plugins.json"));
        let record =
            record.map_err(|error| extensions.problems.push(error.to_string())).unwrap_or_default();
        let enabled = extensions.switches.iter().filter(|(_, on)| **on);
        let found = enabled.filter_map(|(id, _)| {
            let mut installs = one_or_many(&record["plugins"][id]).iter();
            let is_for_here = |path: &str| Some(Path::new(path)) == checkout;
            let install = installs.find(|it| it["projectPath"].as_str().is_none_or(is_for_here))?;
            Some((plugin_name(id).to_owned(), install["installPath"].as_str()?.into()))
        });
        found.collect()
    }
}

/// Points the user's commands to the checkout's scripts, which no task can edit.
fn keep_out_of_slots(extensions: &mut Extensions, checkout: Option<&Path>) {
    if let Some(checkout) = checkout {
        Scripts { checkout, found: Default::default() }.pin(extensions);
    }
}

/// Of `name@marketplace`.
fn plugin_name(id: &str) -> &str {
    id.split('@').next().unwrap_or(id)
}
