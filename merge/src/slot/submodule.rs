//! Submodules in a slot: populated from the checkout's own, with edits kept and never landed.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::area::Area;
use super::capture::{Captured, Unsaved, add, is_withheld};
use super::{Inspector, Pool, Slot, ask_in, private};
use crate::error::Context;
use crate::git::{fields, split_once};
use crate::objects::Edit;
use crate::{Change, Entry, Error, Oid, Repo, RepoPath, Result, disk};

impl Repo {
    /// The user's clone of the submodule at `path`, if they have initialised it.
    fn submodule(&self, path: &RepoPath) -> Option<Repo> {
        let in_checkout =
            self.checkout().map(|root| root.join(path)).filter(|dir| dir.join(".git").exists());
        let dir = in_checkout.unwrap_or_else(|| self.common_dir.join("modules").join(path));
        let found = dir.is_dir().then(|| Repo::discover(&dir).ok())?;
        found.filter(|found| found.common_dir != self.common_dir)
    }

    /// The submodules that the change from `parent` to `work` edits or adds.
    ///
    /// Those cannot land: the files belong in another repository's history.
    pub fn edited_submodules(
        &self,
        parent: Oid,
        work: Oid,
        changes: &[Change],
    ) -> Result<Vec<RepoPath>> {
        let is_removed_link = |change: &&Change| {
            change.before.is_some_and(Entry::is_gitlink)
                && !change.after.is_some_and(Entry::is_gitlink)
        };
        let removed: Vec<_> =
            changes.iter().filter(is_removed_link).map(|change| &change.path).collect();
        if removed.is_empty() && changes.iter().all(|it| it.path.as_bytes() != b".gitmodules") {
            return Ok(Vec::new());
        }
        let (before, after) = (self.declared_submodules(parent)?, self.declared_submodules(work)?);
        let has_files = |folder: &RepoPath| {
            let mut inside = changes.iter().filter(|change| change.path.is_within(folder));
            inside.any(|change| change.after.is_some_and(|entry| !entry.is_gitlink()))
        };
        let edited = removed.into_iter().filter(|path| after.contains(*path) || has_files(path));
        let added = after.difference(&before).filter(|path| has_files(path));
        Ok(edited.chain(added).cloned().collect())
    }

    fn declared_submodules(&self, commit: Oid) -> Result<HashSet<RepoPath>> {
        let Some(file) = self.entry(commit, &RepoPath::new(".gitmodules"))? else {
            return Ok(HashSet::new());
        };
        let call = self.git.call("config -z --no-includes --blob").args([file.id]);
        let listing = call.args(["--get-regexp", r"^submodule\..*\.path$"]).output()?.stdout;
        let settings = fields(&listing).filter_map(|entry| split_once(entry, b'\n'));
        Ok(settings.map(|(_, path)| RepoPath::new(path)).collect())
    }
}

impl Slot<'_> {
    /// Checks out the submodule at `path` of `outer`. One that the user left empty stays empty.
    pub(super) fn populate(
        &mut self,
        outer: &Area,
        pool: &Pool,
        path: &RepoPath,
        commit: Oid,
        private: &Path,
    ) -> Result<()> {
        let root = outer.root.join(path);
        let Some(module) = outer.repo.submodule(path) else {
            disk::remove_all(&root)?;
            return fs::create_dir(&root).to("create", root);
        };
        if !module.has_object(commit)? {
            return Err(Error::SubmoduleBehind { path: path.clone(), commit });
        }
        if !module.objects_dir.starts_with(&self.repo.common_dir) {
            self.manifest.borrowed.push(module.objects_dir.clone());
        }
        let name = disk::fingerprint(root.as_os_str().as_encoded_bytes());
        let index = self.home.join("indexes").join(name);
        disk::create_parent(&index)?;
        disk::remove_all(&index.with_extension("lock"))?;
        let area = Area::new(&module, &module.git_dir, root, index, false)?;
        let private = private.join("modules").join(path);
        self.lay_out(&area, pool, commit, &private)?;
        private::create(&area, &private, commit, None)
    }

    /// What to change in the captured tree for what the task did inside submodules.
    ///
    /// A move to a commit that upstream has stays a gitlink. Otherwise the files that differ take
    /// the gitlink's place, so that the saved ref holds them.
    pub(super) fn submodule_edits(
        &self,
        area: &Area,
        gitlinks: &[(RepoPath, Oid)],
        inspector: &dyn Inspector,
        captured: &mut Captured,
    ) -> Result<Vec<Edit>> {
        let (mut edits, mut files) = (Vec::new(), Vec::new());
        for (path, recorded) in gitlinks {
            let dir = self.dir.join(path);
            let ask = |words: &str| ask_in(inspector, &dir, &format!("--git-dir=.git {words}"));
            if area.children(path).is_some_and(|children| children.is_empty()) {
                continue;
            }
            // Only that repository could hold such commits, so the slot has to be kept.
            let unlisted = "rev-list -1 --glob=refs/stas[h] --branches --not HEAD --remotes --tags";
            if let Some(own) = ask(unlisted).and_then(Oid::from_hex)
                && !self.repo.submodule(path).map_or(Ok(false), |module| module.has_object(own))?
            {
                let cause = "a stash or branch in the submodule".into();
                captured.unsaved.push(Unsaved { path: path.clone(), cause });
            }
            let head = ask("rev-parse HEAD").and_then(Oid::from_hex);
            let base = head
                .filter(|head| head != recorded && self.is_published(path, *head))
                .unwrap_or(*recorded);
            let diff = "diff -z --name-only --no-renames --no-ext-diff --no-textconv";
            let differing = ask(&format!("{diff} {base} --"))
                .zip(ask("ls-files -z --others --exclude-standard"))
                .map(|(changed, new)| [changed, new].concat());
            if differing.as_ref().is_some_and(Vec::is_empty) {
                if base != *recorded {
                    edits.push((path.clone(), Some(Entry { mode: Entry::GITLINK, id: base })));
                }
                continue;
            }
            edits.push((path.clone(), None));
            // The answer only filters our own walk. With no answer, every file is kept.
            let in_slot = |name: &[u8]| path.join(name.strip_suffix(b"/").unwrap_or(name));
            let differing: Option<HashSet<_>> =
                differing.map(|listing| fields(&listing).map(in_slot).collect());
            let differs = |file: &RepoPath| {
                differing.as_ref().is_none_or(|set| {
                    set.contains(file) || file.parents().any(|dir| set.contains(dir))
                })
            };
            for file in area.files_beneath(path).into_iter().filter(differs) {
                match is_withheld(area, inspector, &file) {
                    true => captured.secrets.push(file),
                    false => files.push(file),
                }
            }
        }
        if !files.is_empty() {
            let scratch = self.repo.scratch_dir()?;
            let git = area.git.clone().env("GIT_INDEX_FILE", scratch.path().join("index"));
            add(&git, &files, &mut captured.unsaved)?;
            edits.extend(git.index_entries()?.into_iter().map(|(path, entry)| (path, Some(entry))));
        }
        Ok(edits)
    }

    /// Whether others could fetch `commit` of the submodule at `path`.
    fn is_published(&self, path: &RepoPath, commit: Oid) -> bool {
        self.repo.submodule(path).is_some_and(|module| {
            let call = module.git.call("for-each-ref --count=1 --contains").args([commit]);
            call.args(["refs/remotes", "refs/tags"]).run().is_ok_and(|found| !found.is_empty())
        })
    }
}
