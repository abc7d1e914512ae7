//! `[repositories."PATH"]` in the user's own config: what `deepcode allow` has given to one repository.
//!
//! Unlike settings, it is not frozen with a run, so a task that goes on or is retried has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use deepcode_types::Host;
use serde::Serialize;
use toml_edit::{Array, DocumentMut, Item, Table};

use super::read;
use crate::document::{Fault, InputError, Node, Source};

pub(super) const KEY: &str = "repositories";

/// What one repository's tasks have, on top of the settings of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Allowed {
    /// Hosts.
    pub network: Vec<Host>,
    /// Absolute.
    pub readable: Vec<PathBuf>,
    /// Absolute.
    pub writable: Vec<PathBuf>,
}

/// One entry of an [`Allowed`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// A host to reach.
    Network(Host),
    /// A path to read.
    Readable(String),
    /// A path to write, or a socket to use.
    Writable(String),
}

impl Allowed {
    /// The user's `config` need not exist.
    pub fn read(config: &Path, repository: &Path) -> Result<Self, InputError> {
        read::table_entry(config, KEY, repositories, &repository.to_string_lossy())
    }

    /// The text of `config` with `grants` added, and with all else as it was written.
    pub fn add(config: &Path, repository: &Path, grants: &[Grant]) -> Result<String, InputError> {
        // This names any fault in the file, with its place.
        Self::read(config, repository)?;
        let text =
            Source::open_if_present(config)?.map(|it| it.text.to_string()).unwrap_or_default();
        let mut document: DocumentMut = text.parse().map_err(Fault::new)?;
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let all = document.entry(KEY).or_insert(implicit.into());
        let own = all[&*repository.to_string_lossy()].or_insert(toml_edit::table());
        for grant in grants {
            let (key, value) = match grant {
                Grant::Network(host) => ("network", host.to_string()),
                Grant::Readable(path) => ("readable", path.clone()),
                Grant::Writable(path) => ("writable", path.clone()),
            };
            let mut list = match own.get(key) {
                Some(Item::Value(toml_edit::Value::Array(list))) => list.clone(),
                one => Array::from_iter(one.and_then(Item::as_str)),
            };
            if list.iter().all(|item| item.as_str() != Some(&value)) {
                list.push(value);
            }
            own[key] = toml_edit::value(list);
        }
        Ok(document.to_string())
    }
}

pub(super) fn repositories(node: &Node) -> Result<BTreeMap<String, Allowed>, Fault> {
    read::named(node, "a table of repositories", |entry| entry.read(allowed))
}

fn allowed(node: &Node) -> Result<Allowed, Fault> {
    let mut allowed = Allowed::default();
    for entry in node.entries("a table with `network`, `readable` or `writable`")? {
        match &*entry.key {
            "network" => allowed.network = entry.read(read::hosts)?.unwrap_or_default(),
            "readable" => allowed.readable = entry.read(read::readable)?.unwrap_or_default(),
            "writable" => allowed.writable = entry.read(read::folders)?.unwrap_or_default(),
            key => {
                return Err(
                    read::unknown_key(key, &["network", "readable", "writable"]).at(entry.at)
                );
            }
        }
    }
    Ok(allowed)
}
