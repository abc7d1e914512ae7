//! Where the commit hooks are, and which files they need on another machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::programs::HOOKS;
use crate::{Oid, Repo, RepoPath, Result, disk, normalised};

pub(crate) const COMMIT_HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

/// How scripts ask where they are.
const OWN_PLACE: [&str; 6] = ["dirname", "${0%", "BASH_SOURCE", "__file__", "__dir", "FindBin"];

/// Where a repository's hooks are.
pub struct Hooks {
    /// They are all beneath this folder.
    pub root: PathBuf,
    /// Git looks in a subfolder `_`, as husky has it do.
    pub is_nested: bool,
}

/// The files that the commit hooks may need.
#[derive(Default)]
pub struct HookFiles {
    /// From the hooks' root.
    pub own: BTreeSet<RepoPath>,
    /// The links there that lead into the checkout, with their targets.
    pub links: Vec<(RepoPath, RepoPath)>,
    /// Those targets, and the tracked files beside them.
    pub linked: BTreeSet<RepoPath>,
}

impl Hooks {
    /// Where git looks.
    pub fn folder(&self) -> PathBuf {
        if self.is_nested { self.root.join("_") } else { self.root.clone() }
    }

    /// The commit hooks, with their links followed.
    pub fn real_paths(&self) -> impl Iterator<Item = PathBuf> {
        let found = COMMIT_HOOKS.map(|name| self.folder().join(name).canonicalize());
        found.into_iter().flatten().filter(|hook| hook.is_file())
    }
}

fn is_named_for_a_commit_hook(name: &str) -> bool {
    COMMIT_HOOKS.iter().any(|hook| name.starts_with(hook))
}

impl Repo {
    pub fn hooks(&self) -> Result<Hooks> {
        let folder = self.hooks_dir()?;
        let outer = folder.parent().filter(|_| folder.ends_with("_"));
        Ok(Hooks { is_nested: outer.is_some(), root: outer.unwrap_or(&folder).into() })
    }

    /// A folder that is not git's own may hold anything, so of that only what `commit` has and the
    /// hooks themselves count.
    pub fn hook_files(&self, hooks: &Hooks, commit: Oid) -> Result<HookFiles> {
        let (root, folder) = (normalised(&hooks.root), normalised(&hooks.folder()));
        let mut found = HookFiles::default();
        if hooks.real_paths().next().is_none() {
            return Ok(found);
        }
        let is_own = hooks.is_nested || root == self.common_dir.join("hooks");
        let own = disk::entries(&folder)
            .filter(|it| is_own || is_named_for_a_commit_hook(&it.file_name().to_string_lossy()));
        let mut files: Vec<_> = own.flat_map(|entry| disk::all_paths(&entry.path())).collect();
        files.extend(COMMIT_HOOKS.map(|name| root.join(name)));
        files.extend(self.tracked_beneath(&root, commit)?);
        let real_hooks = Vec::from_iter(hooks.real_paths());
        for file in BTreeSet::from_iter(files) {
            let Some(path) = RepoPath::beneath(&root, &file) else { continue };
            let real = file.canonicalize().ok().filter(|it| real_hooks.contains(it));
            let real = real.filter(|real| !real.starts_with(&root));
            let Some((target, real)) = real.and_then(|it| Some((self.in_checkout(&it)?, it)))
            else {
                found.own.insert(path);
                continue;
            };
            // As in a sandbox here, which shows a hook its folder unless that is the whole checkout.
            let folder = real.parent().filter(|it| Some(*it) != self.checkout());
            let beside = folder.map(|it| self.tracked_beneath(it, commit)).transpose()?;
            found.linked.extend(beside.iter().flatten().filter_map(|it| self.in_checkout(it)));
            found.linked.insert(target.clone());
            found.links.push((path, target));
        }
        Ok(found)
    }

    /// A commit hook outside the repository that looks for files beside it, which stay behind.
    pub(crate) fn hook_with_neighbours(&self) -> Result<Option<PathBuf>> {
        let hooks = self.hooks()?;
        let folder = hooks.folder().canonicalize().unwrap_or_default();
        let has_neighbours = |hook: &Path| {
            let is_in_place = hook.parent() == Some(&folder);
            let stays = |name: &str| {
                let is_sent = is_in_place && (hooks.is_nested || is_named_for_a_commit_hook(name));
                !is_sent && !HOOKS.split(' ').any(|hook| hook == name)
            };
            let mut others = hook.parent().into_iter().flat_map(disk::entries);
            others.any(|it| it.path() != hook && stays(&it.file_name().to_string_lossy()))
        };
        let asks_its_place = |hook: &Path| {
            let text = fs::read_to_string(hook).unwrap_or_default();
            OWN_PLACE.iter().any(|word| text.contains(word))
        };
        let is_outside = |hook: &PathBuf| {
            !hook.starts_with(&self.common_dir) && self.in_checkout(hook).is_none()
        };
        let mut outside = hooks.real_paths().filter(is_outside);
        Ok(outside.find(|hook| asks_its_place(hook) && has_neighbours(hook)))
    }

    fn in_checkout(&self, file: &Path) -> Option<RepoPath> {
        RepoPath::beneath(self.checkout().filter(|_| !file.starts_with(&self.common_dir))?, file)
    }

    fn tracked_beneath(&self, folder: &Path, commit: Oid) -> Result<Vec<PathBuf>> {
        let is_inside =
            |it: &&Path| folder.starts_with(it) && !folder.starts_with(&self.common_dir);
        let Some(checkout) = self.checkout().filter(is_inside) else { return Ok(Vec::new()) };
        let files = self.files(commit)?.into_iter().map(|path| checkout.join(path));
        Ok(files.filter(|file| file.starts_with(folder)).collect())
    }
}
