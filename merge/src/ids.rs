//! Names of objects, refs and paths.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A git object id, SHA-1 or SHA-256.
#[derive(Clone, Copy, Display, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Oid(pub(crate) gix::ObjectId);

impl Oid {
    pub fn from_hex(hex: impl AsRef<[u8]>) -> Option<Self> {
        gix::ObjectId::from_hex(hex.as_ref().trim_ascii()).ok().map(Self)
    }

    /// Enough of the id for a person.
    pub fn short(&self) -> String {
        self.0.to_hex_with_len(8).to_string()
    }
}

impl fmt::Debug for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl Serialize for Oid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Oid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_hex(String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("not an object id"))
    }
}

/// A local branch's short name, such as `main`.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Branch(pub(crate) String);

impl Branch {
    /// Accepts the names that `git branch` does.
    pub fn new(name: &str) -> crate::Result<Self> {
        let name = name.strip_prefix("refs/heads/").unwrap_or(name);
        let full = format!("refs/heads/{name}");
        let valid = !name.starts_with('-')
            && !matches!(name, "HEAD" | "@")
            && gix::validate::reference::name(full.as_str().into()).is_ok();
        if valid { Ok(Self(name.into())) } else { Err(crate::Error::BadBranchName(name.into())) }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The branch `self/name`, with any name made fit for that.
    pub fn child(&self, name: &str) -> Self {
        Self(format!("{}/{}", self.0, encode(name)))
    }

    pub fn to_ref(&self) -> RefName {
        RefName(format!("refs/heads/{}", self.0))
    }
}

/// A full ref name.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RefName(pub(crate) String);

impl RefName {
    const IN_DOUBT: &str = "in-doubt";
    const LATE: &str = "late";

    /// `refs/deepcode/<parts…>`. Whatever git or a shell would read specially is percent-encoded.
    pub fn saved(parts: &[&str]) -> Self {
        let parts: String = parts.iter().map(|part| format!("/{}", encode(part))).collect();
        Self(format!("refs/deepcode{parts}"))
    }

    /// A sibling of this ref, told apart by `suffix`.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self(format!("{}-{}", self.0, encode(suffix)))
    }

    /// The sibling for work that a power cut may have damaged.
    pub fn in_doubt(&self) -> Self {
        self.with_suffix(Self::IN_DOUBT)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.0.ends_with(Self::IN_DOUBT)
    }

    /// The sibling for work that a worker sent after its task had gone on without it.
    pub fn late(&self) -> Self {
        self.with_suffix(Self::LATE)
    }

    pub fn is_late(&self) -> bool {
        self.0.ends_with(Self::LATE)
    }

    /// What follows `prefix`, if this is a valid name that begins so. It may come from another machine.
    pub fn after(&self, prefix: &Self) -> Option<&str> {
        gix::validate::reference::name(self.0.as_str().into()).ok()?;
        self.0.strip_prefix(&prefix.0)
    }

    /// Whether this is an attempt's `saved` ref, or that name with a `-` and a suffix.
    pub fn belongs_to(&self, saved: &Self) -> bool {
        self.after(saved).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Makes `part` one component of a ref, short enough for a file name.
fn encode(part: &str) -> String {
    const LONGEST: usize = 200;
    let mut encoded = String::new();
    for (at, c) in part.char_indices() {
        let harmless_dot = c == '.'
            && at > 0
            && !part[at..].starts_with("..")
            && !matches!(&part[at..], "." | ".lock");
        if encoded.len() > LONGEST {
            return format!("{encoded}%{}", crate::disk::fingerprint(part.as_bytes()));
        } else if c.is_ascii_alphanumeric() || "-_".contains(c) || !c.is_ascii() || harmless_dot {
            encoded.push(c);
        } else {
            encoded.push_str(&format!("%{:02X}", u32::from(c)));
        }
    }
    encoded
}

/// A path from the root of the repository, in git's own bytes.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RepoPath(Vec<u8>);

impl RepoPath {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    /// `file` as a path from `root`, if it is beneath that.
    pub fn beneath(root: &Path, file: &Path) -> Option<Self> {
        Some(Self::new(file.strip_prefix(root).ok()?.as_os_str().as_bytes()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(crate) fn join(&self, name: &[u8]) -> Self {
        let separator: &[u8] = if self.0.is_empty() { b"" } else { b"/" };
        Self([&self.0, separator, name].concat())
    }

    pub fn file_name(&self) -> &[u8] {
        self.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The folders above this path, outermost first, without the root.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().enumerate().filter(|&(_, &byte)| byte == b'/').map(|(at, _)| &self.0[..at])
    }

    /// The same for all spellings that a file system which ignores case takes for one.
    pub(crate) fn folded(&self) -> String {
        String::from_utf8_lossy(&self.0).to_lowercase()
    }

    /// A tree or index from a task may name `..`, which no path of ours must follow.
    pub fn is_plain(&self) -> bool {
        self.as_path().components().all(|part| matches!(part, Component::Normal(_)))
    }

    /// Whether this is `folder` or lies beneath it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.as_path().starts_with(folder.as_path())
    }
}

impl Borrow<[u8]> for RepoPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<Path> for RepoPath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

/// Text as it is; bytes that are not UTF-8 as `\xNN`.
impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .utf8_chunks()
            .try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
    }
}

impl fmt::Debug for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

impl Serialize for RepoPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for RepoPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => Self::new(text),
            Stored::Bytes(bytes) => Self(bytes),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_valid_and_distinct_ref() {
        let (long, longer) = ("?".repeat(100), "?".repeat(101));
        let names = ["a b", "a%20b", "x.lock", "a..b", ".a", "a.", "@{1}", "$(x)", &long, &longer];
        let refs: Vec<_> = names.iter().map(|name| RefName::saved(&[name, "1"])).collect();
        for (at, name) in refs.iter().enumerate() {
            assert!(gix::validate::reference::name(name.as_str().into()).is_ok(), "{name}");
            assert!(name.as_str().len() < 255 && !refs[..at].contains(name), "{name}");
        }
        assert_eq!(RefName::saved(&["r", "文档-v1.2"]).as_str(), "refs/deepcode/r/文档-v1.2");
    }

    #[test]
    fn a_path_that_is_not_utf8_is_stored_exactly() {
        let path = RepoPath::new(*b"caf\xe9/x");
        let stored = serde_json::to_string(&path).unwrap();
        assert_eq!(serde_json::from_str::<RepoPath>(&stored).unwrap(), path);
        assert_eq!(path.to_string(), "caf\\xe9/x");
    }
}
