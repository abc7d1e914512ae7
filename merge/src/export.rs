//! Writing some of a commit's folders to disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::{Change, Oid, Repo, RepoPath, Result, normalised};

impl Repo {
    /// Writes what `commit` has in `folders` beneath `dir`, and all that their links lead to.
    pub fn export(&self, commit: Oid, folders: &[&str], dir: &Path) -> Result<()> {
        let (all, mut files) = (self.changes(self.empty_tree(), commit)?, BTreeMap::new());
        let mut wanted = Vec::from_iter(folders.iter().map(|&folder| RepoPath::new(folder)));
        while let Some(folder) = wanted.pop() {
            // A link may stand in for one of the folders above.
            let is_wanted = |it: &&Change| it.path.is_within(&folder) || folder.is_within(&it.path);
            for Change { path, after, .. } in all.iter().filter(is_wanted) {
                let is_new = files.insert(path.clone(), *after).is_none();
                if let Some(link) = after.filter(|it| is_new && !it.is_file() && !it.is_gitlink()) {
                    let target = self.read(link.id)?.1;
                    let target =
                        normalised(&path.as_path().with_file_name(OsStr::from_bytes(&target)));
                    let target = RepoPath::new(target.as_os_str().as_bytes());
                    wanted.extend(
                        Some(target).filter(|it| it.is_plain() && *it != RepoPath::default()),
                    );
                }
            }
        }
        self.write_files(&Vec::from_iter(files), dir)
    }
}
