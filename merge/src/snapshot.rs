//! Reading the checkout's files as a tree, without touching them or its index.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::checkout::Checkout;
use crate::git::{Git, fields};
use crate::objects::Edit;
use crate::slot::add_files;
use crate::{Entry, Error, Oid, Repo, RepoPath, Result, secrets};

/// Which uncommitted files a snapshot takes.
pub struct SnapshotFilter {
    /// In bytes, for a new file.
    pub largest: u64,
    /// Whether a file that looks secret is taken all the same.
    pub allows_secret: Box<dyn Fn(&RepoPath) -> bool + Send + Sync>,
}

/// The checkout's files that git does not ignore, at one moment.
pub struct Snapshot {
    /// The commit that was checked out.
    pub head: Oid,
    pub tree: Oid,
    /// Secrets, large new files, nested repositories, edits in submodules, and what git cannot read.
    /// The tree has them as `head` does.
    pub left_out: Vec<RepoPath>,
}

impl Repo {
    /// A file of an `earlier` snapshot is taken even if git has been told to ignore it since.
    pub fn snapshot(&self, filter: &SnapshotFilter, earlier: Option<Oid>) -> Result<Snapshot> {
        let (checkout, head) = (self.own_checkout()?, self.resolve("HEAD")?);
        let status = "status --porcelain -z -uall --no-renames --ignore-submodules=untracked";
        let listing = self.git.call(status).run()?;
        let (mut gone, mut present, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let known = earlier.map(|it| self.changes(head, it)).transpose()?.unwrap_or_default();
        let known = known.into_iter().filter(|it| it.before.is_none()).map(|it| it.path);
        let listed = fields(&listing).filter_map(|line| line.get(3..)).map(RepoPath::new);
        for path in BTreeSet::from_iter(listed.chain(known)) {
            let file = checkout.root.join(&path);
            match checkout.stat(path.as_bytes()).filter(|_| checkout.file_above(&path).is_none()) {
                _ if path.as_bytes().ends_with(b"/") => left_out.push(path),
                Some(found) if found.is_file() => {
                    let is_large =
                        found.len() > filter.largest && self.entry(head, &path)?.is_none();
                    let stays = is_large
                        || (secrets::is_secret_file(&path, &file)
                            && !(filter.allows_secret)(&path));
                    if stays { &mut left_out } else { &mut present }.push(path);
                }
                Some(found) if found.is_symlink() || file.join(".git").exists() => {
                    present.push(path)
                }
                _ => gone.push((path, None)),
            }
        }
        if gone.is_empty() && present.is_empty() {
            return Ok(Snapshot { head, tree: self.tree_of(head)?, left_out });
        }
        let (scratch, mut unsaved) = (self.scratch_dir()?, Vec::new());
        let git = self.with_index_in(scratch.path());
        git.call("read-tree").args([head]).run()?;
        git.call("update-index -z --index-info").input(self.index_info(&gone)).run()?;
        add_files(&git, &present, &mut unsaved)?;
        let tree = git.call("write-tree --missing-ok").oid()?;
        self.flush_large_files(head, tree)?;
        for path in present.into_iter().filter(|it| checkout.root.join(it).join(".git").exists()) {
            // It is at the same commit, so it was listed for its edits.
            if self.entry(tree, &path)? == self.entry(head, &path)? {
                left_out.push(path);
            }
        }
        left_out.extend(unsaved.into_iter().map(|it| it.path));
        Ok(Snapshot { head, tree, left_out })
    }

    /// What the checkout has now at the paths of `known`, whatever its index says. The entries there
    /// tell git the modes and line ends to expect. Writes no object.
    pub fn entries_on_disk(&self, known: &[Edit]) -> Result<HashMap<RepoPath, Entry>> {
        let (checkout, scratch) = (self.own_checkout()?, self.scratch_dir()?);
        let is_there = |(path, _): &&Edit| {
            checkout.stat(path.as_bytes()).is_some_and(|it| it.is_file() || it.is_symlink())
                && checkout.file_above(path).is_none()
        };
        let present: Vec<_> = known.iter().filter(is_there).cloned().collect();
        let git = self.with_index_in(scratch.path());
        git.call("update-index -z --index-info").input(self.index_info(&present)).run()?;
        let paths = present.iter().map(|(path, _)| path);
        git.call("update-index --add --replace --info-only -z --stdin").paths(paths).run()?;
        Ok(git.index_entries()?.into_iter().collect())
    }

    pub(crate) fn own_checkout(&self) -> Result<Checkout> {
        let root = self.checkout().ok_or(Error::NoCheckout)?.into();
        Ok(Checkout { root, git_dir: self.git_dir.clone() })
    }

    fn with_index_in(&self, folder: &Path) -> Git {
        let plain = ["core.sparseCheckout=false", "core.splitIndex=false", "core.ignoreStat=false"];
        self.git.clone().env("GIT_INDEX_FILE", folder.join("index")).config(plain)
    }
}
