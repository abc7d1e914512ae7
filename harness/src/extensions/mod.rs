//! Finding the hooks, MCP servers, skills and plugins of a user and of a checkout.
//!
//! The user's are read where they are. A checkout's are an [`Offer`] until they are trusted, and
//! then come from the copy in the [`TrustStore`]. Everything here blocks.

mod home;
mod offer;
mod plugin;
mod scripts;
mod trust;
mod variables;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use deepcode_secrets::is_secret;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::home::{Home, SKILL_FOLDERS};
pub use self::offer::Offer;
pub use self::trust::TrustStore;
pub(crate) use self::variables::Variables;
use crate::{Hook, Server, SkillRoot};

const LARGEST_CONFIG: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ExtensionError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is not valid JSON: {cause}", path.display())]
    Json { path: PathBuf, cause: serde_json::Error },
    #[error(transparent)]
    Settings(#[from] deepcode_worker::HomeError),
    #[error("the repository's hooks and plugins have over 5,000 files or 64 MB, too much to copy")]
    TooLarge,
    #[error("the trust that this run started with has been revoked; start a new run")]
    Revoked,
}

impl ExtensionError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

/// What a user, a checkout or a plugin brings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extensions {
    pub hooks: Vec<Hook>,
    pub servers: BTreeMap<String, Server>,
    pub skills: Vec<SkillRoot>,
    pub plugins: BTreeMap<String, Extensions>,
    /// `enabledPlugins`.
    pub switches: BTreeMap<String, bool>,
    /// The settings' `env`, but for secrets.
    pub variables: BTreeMap<String, String>,
    /// The names of those secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// `disabledMcpjsonServers`.
    #[serde(skip)]
    pub declined: Vec<String>,
    /// What was left out, and why.
    #[serde(skip)]
    pub problems: Vec<String>,
}

impl Extensions {
    /// Takes in one of Claude Code's settings files, if it exists, and returns it.
    fn add_settings(&mut self, path: &Path) -> Result<Value, ExtensionError> {
        let settings = read_json(path)?;
        self.add_hooks(&settings["hooks"], path);
        if settings["disableAllHooks"] == true {
            self.hooks.clear();
        }
        for (name, value) in scalars(&settings["env"]) {
            if !is_secret(&name, &value) {
                self.variables.insert(name, value);
            } else if !value.is_empty() {
                self.withheld.push(name);
            }
        }
        self.declined.extend(names(&settings["disabledMcpjsonServers"]));
        let switches = settings["enabledPlugins"].as_object().into_iter().flatten();
        self.switches.extend(switches.filter_map(|(id, on)| Some((id.clone(), on.as_bool()?))));
        Ok(settings)
    }

    fn add_hooks(&mut self, hooks: &Value, file: &Path) {
        for hook in Hook::read_all(hooks) {
            match hook {
                Ok(hook) => self.hooks.push(hook),
                Err(problem) => self.problems.push(format!("{}: {problem}", file.display())),
            }
        }
    }

    fn add_servers(&mut self, servers: &Value, file: &Path) {
        for (name, server) in servers.as_object().into_iter().flatten() {
            match Server::read(server) {
                Ok(server) => self.servers.extend(server.map(|server| (name.clone(), server))),
                Err(cause) => self.problems.push(format!(
                    "{}: the MCP server `{name}` is left out: {cause}",
                    file.display()
                )),
            }
        }
    }

    /// Adds `other`, whose servers and plugins give way to those of the same name.
    fn absorb(&mut self, other: Self) {
        self.hooks.extend(other.hooks);
        self.skills.extend(other.skills);
        self.problems.extend(other.problems);
        for (name, server) in other.servers {
            self.servers.entry(name).or_insert(server);
        }
        for (name, plugin) in other.plugins {
            self.plugins.entry(name).or_insert(plugin);
        }
    }

    /// Makes the plugins that are `wanted` part of the whole, and drops the others.
    pub fn with_plugins(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        let plugins = std::mem::take(&mut self.plugins).into_iter();
        plugins.filter(|(name, _)| wanted(name)).for_each(|(_, plugin)| self.absorb(plugin));
        self
    }

    /// Changes every folder that is named, here and in the plugins.
    fn move_folders(&mut self, to: &dyn Fn(&Path) -> PathBuf) {
        let of_hooks = self.hooks.iter_mut().flat_map(|hook| &mut hook.folders);
        let of_servers = self.servers.values_mut().flat_map(|server| &mut server.folders);
        of_hooks.chain(of_servers).for_each(|(_, folder)| *folder = to(folder));
        for root in &mut self.skills {
            (root.dir, root.within) = (to(&root.dir), root.within.as_deref().map(to));
        }
        self.plugins.values_mut().for_each(|plugin| plugin.move_folders(to));
    }

    fn name_folder(&mut self, variable: &str, folder: &Path) {
        let of_hooks = self.hooks.iter_mut().map(|hook| &mut hook.folders);
        let of_servers = self.servers.values_mut().map(|server| &mut server.folders);
        of_hooks.chain(of_servers).for_each(|it| it.push((variable.into(), folder.into())));
    }

    /// Tells each hook, here and in the plugins, the `names` of the secrets that it does not get.
    fn note_withheld(&mut self, names: &[String]) {
        self.hooks.iter_mut().for_each(|hook| hook.withheld.extend_from_slice(names));
        self.plugins.values_mut().for_each(|plugin| plugin.note_withheld(names));
    }

    /// Gives `variables` to each hook and server, here and in the plugins.
    fn hand_out(&mut self, variables: &BTreeMap<String, String>) {
        let of_hooks = self.hooks.iter_mut().map(|hook| &mut hook.variables);
        let of_servers = self.servers.values_mut().map(|server| &mut server.variables);
        of_hooks.chain(of_servers).for_each(|it| it.extend(variables.clone()));
        self.plugins.values_mut().for_each(|plugin| plugin.hand_out(variables));
    }
}

/// An object's strings, numbers and truth values, as text.
fn scalars(object: &Value) -> impl Iterator<Item = (String, String)> {
    object.as_object().into_iter().flatten().filter_map(|(name, value)| match value {
        Value::String(text) => Some((name.clone(), text.clone())),
        Value::Number(_) | Value::Bool(_) => Some((name.clone(), value.to_string())),
        _ => None,
    })
}

/// An array's elements, or any other value by itself.
pub(crate) fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn names(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from)
}

/// `Null` if the file is missing or blank.
fn read_json(path: &Path) -> Result<Value, ExtensionError> {
    match read_text(path, LARGEST_CONFIG) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Value::Null)
        }
        Err(error) => Err(ExtensionError::io(path)(error)),
        Ok(text) if text.trim().is_empty() => Ok(Value::Null),
        Ok(text) => serde_json::from_str(&text)
            .map_err(|cause| ExtensionError::Json { path: path.into(), cause }),
    }
}

/// Reads a regular file of at most `limit` bytes, without its byte order mark.
pub(crate) fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    } else if metadata.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} KB", limit >> 10)));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).trim_start_matches('\u{feff}').into())
}

/// The folders in `dir`, by name. Hidden ones are passed over.
pub(crate) fn folders_in(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.map(|entry| entry.path()).filter(|it| it.is_dir()).sorted_unstable().collect()
}
