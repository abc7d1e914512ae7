//! A worker's copy of a repository, and what the original has to tell it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::Context;
use crate::git::Git;
use crate::ref_listing::KINDS;
use crate::{Branch, Oid, RefName, Repo, RepoPath, Result, disk};

/// All that a mirror takes of the original's config, with the defaults. None names a program or a file.
const SETTINGS: [(&str, &str); 7] = [
    ("core.autocrlf", "false"),
    ("core.eol", "native"),
    ("core.symlinks", "true"),
    ("core.whitespace", ""),
    ("merge.conflictstyle", "merge"),
    ("user.email", "deepcode@localhost"),
    ("user.name", "deepcode"),
];
const MAIN_BRANCHES: [&str; 4] = ["main", "master", "develop", "trunk"];
/// In a mirror's git folder: the user's own attributes, which any others override.
pub(crate) const USER_ATTRIBUTES: &str = "info/user-attributes";

/// What makes git treat files in a mirror as it does in the original.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Likeness {
    is_sha256: bool,
    shallow: String,
    exclude: Vec<u8>,
    attributes: Vec<u8>,
    user_attributes: Vec<u8>,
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
}

impl Repo {
    /// The name of this repository's mirror on a worker. `machine` tells it from others at its path.
    pub fn mirror_name(&self, machine: &str) -> String {
        let name = self.short_name();
        // A mirror cannot follow when its original's history is deepened or cut.
        let kind = format!("{machine}{:?}{}", self.hash, self.shallow());
        let [kind, path] = [kind.as_bytes(), self.common_dir.as_os_str().as_encoded_bytes()]
            .map(disk::fingerprint);
        format!("{name}{}{kind}{path}", if name.is_empty() { "" } else { "-" })
    }

    /// What a worker would lack, if it were given `commit`.
    pub fn not_portable(&self, commit: Oid) -> Result<Option<NotPortable>> {
        let config = self.config()?;
        let is_partial = |key: &str| key.ends_with(".promisor") || key.ends_with(".partialclone");
        let modules = self.entry(commit, &RepoPath::new(".gitmodules"))?;
        if modules.is_some_and(|entry| entry.id != self.empty_blob()) {
            return Ok(Some(NotPortable::Submodules));
        } else if config.settings().any(|(key, _)| is_partial(key)) {
            return Ok(Some(NotPortable::PartialClone));
        }
        let names = config.settings().filter_map(|(key, _)| key.strip_prefix("filter."));
        let filters: BTreeSet<_> = names.filter_map(|it| Some(it.rsplit_once('.')?.0)).collect();
        if filters.is_empty() {
            return Ok(None);
        }
        let call = self.git.call("grep -h -I --no-color --no-line-number -F filter=");
        let tracked = call.args([commit]).args(["--", ":(top,glob)**/.gitattributes"]).ask()?;
        let files = [
            tracked.unwrap_or_default(),
            self.own_file("info/attributes"),
            self.user_attributes()?,
        ];
        let lines = String::from_utf8_lossy(&files.join(&b'\n')).into_owned();
        let words = lines.lines().filter(|it| !it.starts_with('#')).flat_map(str::split_whitespace);
        let used =
            words.filter_map(|it| it.strip_prefix("filter=")).find(|it| filters.contains(it));
        Ok(used.map(|name| NotPortable::Filter(name.into())))
    }

    pub fn likeness(&self) -> Result<Likeness> {
        let config = self.config()?;
        let setting =
            |(key, usual): (&str, &str)| (key.into(), config.get(key).unwrap_or(usual).into());
        let ignored = self.user_file("core.excludesFile", "git/ignore")?;
        Ok(Likeness {
            is_sha256: self.hash == gix::hash::Kind::Sha256,
            shallow: self.shallow(),
            exclude: [ignored, self.own_file("info/exclude")].join(&b'\n'),
            attributes: self.own_file("info/attributes"),
            user_attributes: self.user_attributes()?,
            settings: SETTINGS.map(setting).into(),
        })
    }

    /// The refs that a mirror needs: the tags in the history of `commit`, from which builds take their
    /// version, and the branches that checks compare with.
    pub fn refs_for_mirror(&self, target: &Branch, commit: Oid) -> Result<Vec<(RefName, Oid)>> {
        let own = MAIN_BRANCHES.map(|name| format!("refs/heads/{name}"));
        let names = MAIN_BRANCHES.into_iter().chain(["HEAD", &target.0]);
        let mut refs = self.list_refs(names.map(|name| format!("refs/remotes/*/{name}")))?;
        // A pattern with no wildcard also lists what is beneath it.
        refs.extend(
            self.list_refs(own.clone())?.into_iter().filter(|(name, _)| own.contains(&name.0)),
        );
        refs.extend(self.list_refs([format!("--merged={commit}"), "refs/tags".into()])?);
        Ok(refs)
    }

    /// Makes `dir` a repository with no files checked out, or brings one up to date.
    pub fn mirror(dir: &Path, likeness: &Likeness) -> Result<Self> {
        fs::create_dir_all(dir).to("create", dir)?;
        let (git, own) = (in_mirror(dir), dir.join(".git"));
        let format = if likeness.is_sha256 { "sha256" } else { "sha1" };
        let init = git.call("init -q --template= --initial-branch=mirror --object-format");
        init.arg(format).run()?;
        let given = |key| likeness.settings.iter().find(|it| it.0 == key).map(|it| it.1.as_str());
        // A task's git reads the worker's own config, which is for its user's repositories.
        let attributes = own.join(USER_ATTRIBUTES);
        let ours = [
            ("core.hookspath", "/dev/null"),
            ("core.excludesfile", "/dev/null"),
            ("core.attributesfile", &attributes.to_string_lossy()),
        ];
        let theirs = SETTINGS.into_iter().map(|(key, usual)| (key, given(key).unwrap_or(usual)));
        let (current, workers) = (Config::read(&git)?, Config::read(&Git::discovering(dir))?);
        let filters = workers.settings().filter(|(key, _)| key.starts_with("filter."));
        let ours = ours.into_iter().chain(filters.map(|(key, _)| (key, "")));
        for (key, value) in theirs.chain(ours).filter(|(key, it)| current.get(key) != Some(it)) {
            git.call("config --").args([key, value]).run()?;
        }
        let Likeness { shallow, exclude, attributes, user_attributes, .. } = likeness;
        disk::write(&own.join(USER_ATTRIBUTES), user_attributes)?;
        disk::write(&own.join("info/exclude"), exclude)?;
        disk::write(&own.join("info/attributes"), attributes)?;
        if !shallow.is_empty() && !own.join("shallow").exists() {
            disk::write(&own.join("shallow"), shallow)?;
        }
        Self::open_mirror(dir)
    }

    /// Opens what [`Self::mirror`] has made.
    pub fn open_mirror(dir: &Path) -> Result<Self> {
        Self::discover_with(dir, in_mirror)
    }

    /// A mirror's branches and tags. It has the whole history of each.
    pub fn mirrored_refs(&self) -> Result<Vec<(RefName, Oid)>> {
        self.list_refs(KINDS.map(String::from))
    }

    /// Gives a mirror `refs`, and `target` at `tip` if that is not among them. Its other refs go, unless
    /// it `is_shared` with another run and they are not in the way.
    pub fn take_refs(
        &self,
        (target, tip): (&Branch, Oid),
        refs: &[(RefName, Oid)],
        is_shared: bool,
    ) -> Result<()> {
        let is_plain = |name: &RefName| {
            KINDS.iter().any(|&kind| name.after(&RefName(format!("{kind}/"))).is_some())
        };
        let refs = refs.iter().filter(|(name, _)| is_plain(name)).cloned();
        let own = (Branch::new(&target.0)?.to_ref(), tip);
        let wanted = BTreeSet::from_iter(refs.chain([own]).unique_by(|(name, _)| name.clone()));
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

    fn own_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.common_dir.join(name)).unwrap_or_default()
    }

    fn shallow(&self) -> String {
        String::from_utf8_lossy(&self.own_file("shallow")).into()
    }

    fn user_attributes(&self) -> Result<Vec<u8>> {
        self.user_file("core.attributesFile", "git/attributes")
    }

    /// What is in the file that `key` names, or else in `usual` of the user's config folder.
    fn user_file(&self, key: &str, usual: &str) -> Result<Vec<u8>> {
        let named = self.git.call("config --type=path --get").arg(key).ask()?;
        let named = named.map(|it| PathBuf::from(OsStr::from_bytes(it.trim_ascii_end())));
        let usual = || {
            let config = std::env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
            let config = config.map(PathBuf::from).or(Some(std::env::home_dir()?.join(".config")));
            Some(config?.join(usual))
        };
        let file = named.or_else(usual).map(|file| self.programs_dir().join(file));
        Ok(file.and_then(|file| fs::read(file).ok()).unwrap_or_default())
    }
}

/// Git with none of the worker's own settings, such as a filter that the original does not have.
fn in_mirror(dir: &Path) -> Git {
    let git = Git::discovering(dir).env("GIT_CONFIG_GLOBAL", "/dev/null");
    git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1")
}
