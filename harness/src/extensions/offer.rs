//! A snapshot of the hooks, servers and plugins that a checkout asks the user to trust.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::scripts::{self, NOT_SOURCES, Scripts};
use super::{ExtensionError, Extensions, folders_in, plugin, read_json};
use crate::digest::digest;

const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 64 << 20;

/// Read once, so that what is shown is what is trusted.
pub struct Offer {
    pub(super) checkout: PathBuf,
    /// As it is written, to be shown.
    pub written: Extensions,
    /// With its commands pointed to the copies, and its folders relative to them.
    pub(super) pinned: Extensions,
    /// Each file's content, and whether it can be run.
    pub(super) files: BTreeMap<PathBuf, (Vec<u8>, bool)>,
}

impl Offer {
    /// `None` if the checkout offers nothing that needs trust.
    pub fn read(checkout: &Path) -> Result<Option<Self>, ExtensionError> {
        let mut written = Extensions::default();
        for name in [".claude/settings.json", ".claude/settings.local.json"] {
            written.add_settings(&checkout.join(name))?;
        }
        let file = checkout.join(".mcp.json");
        let document = read_json(&file)?;
        written.add_servers(document.get("mcpServers").unwrap_or(&document), &file);
        let mut covered = BTreeSet::new();
        let places = [".claude/plugins", ".agents/plugins"];
        for root in places.iter().flat_map(|it| folders_in(&checkout.join(it))) {
            let (name, plugin) = plugin::read(&root, None)?;
            written.plugins.insert(name, plugin);
            covered.insert(root);
        }
        let declined = std::mem::take(&mut written.declined);
        written.servers.retain(|name, _| !declined.contains(name));
        let (variables, withheld) = (written.variables.clone(), written.withheld.clone());
        if written == (Extensions { variables, withheld, ..Extensions::default() }) {
            return Ok(None);
        }

        let (mut pinned, mut scripts) =
            (written.clone(), Scripts { checkout, found: BTreeSet::new() });
        scripts.pin(&mut pinned);
        pinned.move_folders(&|it| it.strip_prefix(checkout).unwrap_or(it).into());
        covered.extend(scripts.found.iter().map(|script| checkout.join(script)));
        covered.extend((!written.hooks.is_empty()).then(|| checkout.join(scripts::HOOKS)));
        let files = read_files(checkout, &covered)?;
        Ok(Some(Self { checkout: checkout.into(), written, pinned, files }))
    }

    /// The files whose content is part of the offer.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Changes with any command, address, variable or file.
    pub fn digest(&self) -> String {
        let files = self.files.iter().map(|(path, (content, runs))| {
            (digest(path.as_os_str().as_encoded_bytes()), digest(content), runs)
        });
        let whole = (&self.pinned, files.collect::<Vec<_>>());
        digest(serde_json::to_vec(&whole).unwrap_or_else(|_| format!("{whole:?}").into()))
    }
}

fn read_files(
    checkout: &Path,
    covered: &BTreeSet<PathBuf>,
) -> Result<BTreeMap<PathBuf, (Vec<u8>, bool)>, ExtensionError> {
    let real_checkout = checkout.canonicalize().map_err(ExtensionError::io(checkout))?;
    // A link must not get a credential copied to where the sandbox can read it.
    let is_inside =
        move |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(&real_checkout));
    let (mut files, mut bytes) = (BTreeMap::new(), 0);
    for root in covered.iter().filter(|root| is_inside(root)) {
        let is_inside = is_inside.clone();
        let mut walk = ignore::WalkBuilder::new(root);
        walk.standard_filters(false).follow_links(true).filter_entry(move |entry| {
            let name = entry.file_name().to_string_lossy();
            let is_output = scripts::is_log(&name) || NOT_SOURCES.contains(&&*name);
            !is_output && is_inside(entry.path())
        });
        for entry in walk.build().flatten() {
            let path = entry.path();
            let metadata = path.metadata().map_err(ExtensionError::io(path))?;
            if metadata.is_file() {
                bytes += metadata.len();
                if bytes > MOST_BYTES || files.len() >= MOST_FILES {
                    return Err(ExtensionError::TooLarge);
                }
                let content = fs::read(path).map_err(ExtensionError::io(path))?;
                let runs = metadata.permissions().mode() & 0o111 != 0;
                files.insert(path.strip_prefix(checkout).unwrap_or(path).into(), (content, runs));
            }
        }
    }
    Ok(files)
}
