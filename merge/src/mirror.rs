//! A worker's copy of a repository, and what the original has to tell it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::git::Git;
use crate::{Branch, Oid, RefName, Repo, RepoPath, Result, disk};

/// All that a mirror takes of the original's config. None of these names a program or a file.
const SETTINGS: [&str; 4] = ["core.autocrlf", "core.eol", "user.name", "user.email"];
const COMMIT_HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

/// What makes git treat files in a mirror as it does in the original.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Likeness {
    is_sha256: bool,
    shallow: String,
    exclude: String,
    attributes: String,
    settings: Vec<(String, String)>,
}

/// Why a repository's commits are not enough to work in it.
#[derive(Debug, thiserror::Error)]
pub enum NotPortable {
    #[error("it has submodules")]
    Submodules,
    #[error("it is a partial clone")]
    PartialClone,
    #[error("its files pass through the git filter `{0}`")]
    Filter(String),
    #[error("a commit hook is set in git's config")]
    ConfiguredHook,
}

/// Where a repository's hooks are.
pub struct Hooks {
    /// They are all beneath this folder.
    pub root: PathBuf,
    /// Git looks in a subfolder `_`, as husky has it do.
    pub is_nested: bool,
}

impl Hooks {
    /// Where git looks.
    pub fn folder(&self) -> PathBuf {
        if self.is_nested { self.root.join("_") } else { self.root.clone() }
    }
}

impl Repo {
    /// The name of this repository's mirror on a worker. `machine` tells it from others at its path.
    pub fn mirror_name(&self, machine: &str) -> String {
        let name = self.short_name();
        // A mirror cannot follow when its original's history is deepened or cut.
        let kind = format!("{machine}{:?}{}", self.hash, self.own_file("shallow"));
        let [kind, path] = [kind.as_bytes(), self.common_dir.as_os_str().as_encoded_bytes()]
            .map(disk::fingerprint);
        format!("{name}{}{kind}{path}", if name.is_empty() { "" } else { "-" })
    }

    /// What a worker would lack, if it were given `commit`.
    pub fn not_portable(&self, commit: Oid, with_hooks: bool) -> Result<Option<NotPortable>> {
        let config = self.config()?;
        let is_partial = |key: &str| key.ends_with(".promisor") || key.ends_with(".partialclone");
        let is_hook = |(key, value): (&str, &str)| {
            key.starts_with("hook.") && key.ends_with(".event") && COMMIT_HOOKS.contains(&value)
        };
        let modules = self.entry(commit, &RepoPath::new(".gitmodules"))?;
        if modules.is_some_and(|entry| entry.id != self.empty_blob()) {
            return Ok(Some(NotPortable::Submodules));
        } else if config.settings().any(|(key, _)| is_partial(key)) {
            return Ok(Some(NotPortable::PartialClone));
        } else if with_hooks && config.settings().any(is_hook) {
            return Ok(Some(NotPortable::ConfiguredHook));
        }
        let names = config.settings().filter_map(|(key, _)| key.strip_prefix("filter."));
        let filters: BTreeSet<_> = names.filter_map(|it| Some(it.rsplit_once('.')?.0)).collect();
        if filters.is_empty() {
            return Ok(None);
        }
        let call = self.git.call("grep -h -I --no-color --no-line-number -F filter=");
        let tracked = call.args([commit]).args(["--", ":(top,glob)**/.gitattributes"]).ask()?;
        let lines = String::from_utf8_lossy(&tracked.unwrap_or_default()).into_owned()
            + &self.own_file("info/attributes");
        let words = lines.lines().filter(|it| !it.starts_with('#')).flat_map(str::split_whitespace);
        let used =
            words.filter_map(|it| it.strip_prefix("filter=")).find(|it| filters.contains(it));
        Ok(used.map(|name| NotPortable::Filter(name.into())))
    }

    pub fn likeness(&self) -> Result<Likeness> {
        let config = self.config()?;
        let setting = |key: &&str| Some(((*key).to_owned(), config.get(key)?.to_owned()));
        let named = self.git.call("config --type=path --get core.excludesFile").ask()?;
        let named = named.map(|it| PathBuf::from(String::from_utf8_lossy(&it).trim_end()));
        let usual = || {
            let config = std::env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
            let config = config.map(PathBuf::from).or(Some(std::env::home_dir()?.join(".config")));
            Some(config?.join("git/ignore"))
        };
        let ignored = named.or_else(usual).map(|file| text_of(&self.programs_dir().join(file)));
        Ok(Likeness {
            is_sha256: self.hash == gix::hash::Kind::Sha256,
            shallow: self.own_file("shallow"),
            exclude: format!("{}\n{}", ignored.unwrap_or_default(), self.own_file("info/exclude")),
            attributes: self.own_file("info/attributes"),
            settings: SETTINGS.iter().filter_map(setting).collect(),
        })
    }

    pub fn hooks(&self) -> Result<Hooks> {
        let folder = self.hooks_dir()?;
        let outer = folder.parent().filter(|_| folder.ends_with("_"));
        Ok(Hooks { is_nested: outer.is_some(), root: outer.unwrap_or(&folder).into() })
    }

    /// The paths from their root of the files that the commit hooks may need. A folder that is not
    /// git's own may hold anything, so of that only what `commit` has and the hooks themselves count.
    pub fn hook_files(&self, hooks: &Hooks, commit: Oid) -> Result<BTreeSet<PathBuf>> {
        let root = crate::normalised(&hooks.root);
        let folder = crate::normalised(&hooks.folder());
        if !COMMIT_HOOKS.iter().any(|name| folder.join(name).is_file()) {
            return Ok(BTreeSet::new());
        }
        let is_own = hooks.is_nested || root == self.common_dir.join("hooks");
        let is_hook = |name: &str| COMMIT_HOOKS.iter().any(|hook| name.starts_with(hook));
        let own = disk::entries(&folder)
            .filter(|it| is_own || is_hook(&it.file_name().to_string_lossy()));
        let mut files: Vec<_> = own.flat_map(|entry| disk::all_paths(&entry.path())).collect();
        files.extend(COMMIT_HOOKS.map(|name| root.join(name)));
        if let Some(checkout) = self.checkout()
            && root.starts_with(checkout)
            && !root.starts_with(&self.common_dir)
        {
            files.extend(self.files(commit)?.iter().map(|path| checkout.join(path)));
        }
        Ok(files.iter().filter_map(|file| Some(file.strip_prefix(&root).ok()?.into())).collect())
    }

    /// The tags in the history of `commit`, from which builds take their version.
    pub fn tags_beneath(&self, commit: Oid) -> Result<Vec<(RefName, Oid)>> {
        self.list_refs([format!("--merged={commit}"), "refs/tags".into()])
    }

    /// Makes `dir` a repository with no files checked out, or brings one up to date.
    pub fn mirror(dir: &Path, likeness: &Likeness, hooks: &Hooks) -> Result<Self> {
        fs::create_dir_all(dir).to("create", dir)?;
        let (git, own) = (Git::discovering(dir), dir.join(".git"));
        let format = if likeness.is_sha256 { "sha256" } else { "sha1" };
        let init = git.call("init -q --template= --initial-branch=mirror --object-format");
        init.arg(format).run()?;
        let given = |key| likeness.settings.iter().find(|it| it.0 == key).map(|it| it.1.as_str());
        // The worker's own hooks and ignored files are for its user's repositories.
        let ours = [("core.hookspath", "/dev/null"), ("core.excludesfile", "/dev/null")];
        let usual = ["false", "native", "deepcode", "deepcode@localhost"];
        let theirs =
            SETTINGS.into_iter().zip(usual).map(|(key, it)| (key, given(key).unwrap_or(it)));
        let current = crate::config::Config::read(&git)?;
        for (key, value) in theirs.chain(ours).filter(|(key, it)| current.get(key) != Some(it)) {
            git.call("config --").args([key, value]).run()?;
        }
        let Likeness { shallow, exclude, attributes, .. } = likeness;
        disk::write(&own.join("info/exclude"), exclude)?;
        disk::write(&own.join("info/attributes"), attributes)?;
        if !shallow.is_empty() && !own.join("shallow").exists() {
            disk::write(&own.join("shallow"), shallow)?;
        }
        let mut repo = Self::discover(dir)?;
        repo.hooks_dir = hooks.folder().into();
        Ok(repo)
    }

    /// A mirror's branches and tags. It has the whole history of each.
    pub fn mirrored_refs(&self) -> Result<Vec<(RefName, Oid)>> {
        self.list_refs(["refs/heads", "refs/tags"].map(String::from))
    }

    /// Gives a mirror `target` at `tip`, and `tags`. Its other refs go, unless it `is_shared` with
    /// another run and they are not in the way.
    pub fn take_refs(
        &self,
        (target, tip): (&Branch, Oid),
        tags: &[(RefName, Oid)],
        is_shared: bool,
    ) -> Result<()> {
        let is_tag = |name: &RefName| name.after(&RefName("refs/tags/".into())).is_some();
        let tags = tags.iter().filter(|(name, _)| is_tag(name)).cloned();
        let wanted: BTreeSet<_> = tags.chain([(Branch::new(&target.0)?.to_ref(), tip)]).collect();
        let had = BTreeSet::from_iter(self.mirrored_refs()?);
        let names: BTreeSet<_> = wanted.iter().map(|(name, _)| name).collect();
        let holds =
            |a: &RefName, b: &RefName| b.0.strip_prefix(&a.0).is_some_and(|it| it.starts_with('/'));
        let is_in_the_way =
            |old: &RefName| names.iter().any(|new| holds(old, new) || holds(new, old));
        let gone = had.iter().map(|(name, _)| name).filter(|name| !names.contains(name));
        let gone = gone.filter(|name| !is_shared || is_in_the_way(name));
        let moved = wanted.difference(&had).map(|(name, id)| format!("update {name} {id}\n"));
        // Git cannot delete `a` and create `a/b` in one step.
        for script in [gone.map(|name| format!("delete {name}\n")).join(""), moved.collect()] {
            if !script.is_empty() {
                self.git.call("update-ref --stdin").input(script).run()?;
            }
        }
        Ok(())
    }

    /// Packs a mirror's loose objects if there are many. Nothing may be at work in it.
    pub fn compact(&self) -> Result<()> {
        let git = self.git.clone().config(["gc.auto=6700", "gc.autoDetach=false"]);
        git.call("gc --auto --quiet").run().map(drop)
    }

    fn own_file(&self, name: &str) -> String {
        text_of(&self.common_dir.join(name))
    }
}

fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
