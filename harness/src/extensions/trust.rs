//! The offers that the user has accepted. Each is kept whole, under its digest, and runs from there.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::scripts::is_log;
use super::{ExtensionError, Extensions, Offer, read_json};
use crate::digest::digest;

/// One checkout's.
pub struct TrustStore(PathBuf);

impl TrustStore {
    /// `data_dir` has to be out of the agents' reach.
    pub fn new(data_dir: &Path, checkout: &Path) -> Self {
        Self(data_dir.join("trusted").join(&digest(checkout.as_os_str().as_encoded_bytes())[..32]))
    }

    pub fn has(&self, digest: &str) -> bool {
        self.0.join(digest).is_dir()
    }

    pub fn accept(&self, offer: &Offer) -> Result<(), ExtensionError> {
        let digest = offer.digest();
        let publish = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let draft = tempfile::tempdir_in(&self.0)?;
            fs::write(draft.path().join("setup.json"), serde_json::to_vec(&offer.pinned)?)?;
            copy(offer, &draft.path().join("tree"))?;
            fs::rename(draft.path(), self.0.join(&digest))
        };
        publish().or_else(|error| match self.has(&digest) {
            true => Ok(()),
            false => Err(ExtensionError::io(&self.0)(error)),
        })
    }

    pub fn load(&self, digest: &str) -> Result<Extensions, ExtensionError> {
        let (path, tree) =
            (self.0.join(digest).join("setup.json"), self.0.join(digest).join("tree"));
        let document =
            Some(read_json(&path)?).filter(|it| !it.is_null()).ok_or(ExtensionError::Revoked)?;
        let mut extensions: Extensions = serde_json::from_value(document)
            .map_err(|cause| ExtensionError::Json { path, cause })?;
        extensions.move_folders(&|folder| tree.join(folder).components().collect());
        Ok(extensions)
    }

    pub fn revoke(&self) -> Result<(), ExtensionError> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(ExtensionError::io(&self.0)(error))
            }
            _ => Ok(()),
        }
    }
}

/// Writes the offer's files. What lies beside them is linked to the checkout, so that a script
/// still finds its libraries. Logs are not: a script can write only its own.
fn copy(offer: &Offer, tree: &Path) -> io::Result<()> {
    let folders: BTreeSet<_> = offer.files().flat_map(|file| file.ancestors().skip(1)).collect();
    folders.iter().try_for_each(|folder| fs::create_dir_all(tree.join(folder)))?;
    for (file, (content, runs)) in &offer.files {
        fs::write(tree.join(file), content)?;
        let mode = if *runs { 0o700 } else { 0o600 };
        fs::set_permissions(tree.join(file), Permissions::from_mode(mode))?;
    }
    for folder in folders {
        for entry in fs::read_dir(offer.checkout.join(folder))? {
            let (target, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let link = tree.join(folder).join(&name);
            let is_left_out =
                name == ".git" || name == "__pycache__" || is_log(&name.to_string_lossy());
            if !is_left_out && !link.exists() {
                symlink(target, link)?;
            }
        }
    }
    Ok(())
}
