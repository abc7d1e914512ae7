//! What a program may read and write, whatever enforces it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::paths::{is_within, raw, raw_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    Hidden,
    Read,
    /// At the `full` level, writes succeed and go to the layer. At `basic` it is [`Self::Read`].
    Layered,
    Write,
}

/// Holds for a path and all beneath it, but for what a longer rule covers. Symlinks are resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    #[serde(with = "raw")]
    pub path: PathBuf,
    pub right: Right,
    /// What is shown there. It differs from `path` only at the `full` level.
    #[serde(with = "raw")]
    pub source: PathBuf,
}

impl Rule {
    /// Whether the program finds the machine's own files there.
    pub fn shows_itself(&self) -> bool {
        self.right != Right::Hidden && self.source.as_os_str() == self.path.as_os_str()
    }
}

/// A symlink on the way to something that is shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    #[serde(with = "raw")]
    pub path: PathBuf,
    #[serde(with = "raw")]
    pub target: PathBuf,
}

/// A file, or a folder and all beneath it but the exceptions.
#[derive(Clone, Debug, PartialEq)]
pub struct Area<'a> {
    pub root: &'a Path,
    /// Each lies strictly beneath `root`.
    pub except: Vec<&'a Path>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub machine: Machine,
    /// In the order of their paths, so the first is for `/`.
    pub rules: Vec<Rule>,
    pub links: Vec<Link>,
    /// Hidden files, each with the copy that the broker opens in its place.
    pub copies: Vec<Link>,
    /// Other programs' sockets that may be used.
    #[serde(with = "raw_list")]
    pub sockets: Vec<PathBuf>,
    /// Those that may not, and that lie in a folder that is shown.
    #[serde(with = "raw_list")]
    pub closed_sockets: Vec<PathBuf>,
    /// The folders that nothing but this task writes to.
    #[serde(with = "raw_list")]
    pub private: Vec<PathBuf>,
    /// What no setting makes writable.
    #[serde(with = "raw_list")]
    pub protected: Vec<PathBuf>,
    /// The user's real home folder.
    #[serde(with = "raw")]
    pub home: PathBuf,
    #[serde(with = "raw")]
    pub layer: PathBuf,
    /// In the layer and for this program alone, since an overlay cannot share its work folder.
    #[serde(with = "raw")]
    pub scratch: PathBuf,
    /// Empty if the program does not work in a copy of one.
    #[serde(with = "raw")]
    pub checkout: PathBuf,
}

impl Policy {
    pub fn rule(&self, path: &Path) -> Option<&Rule> {
        self.rules.iter().rfind(|rule| is_within(path, &rule.path))
    }

    /// Whether the program can read the machine's own file at `path`.
    pub fn may_read(&self, path: &Path) -> bool {
        self.rule(path).is_some_and(Rule::shows_itself) || is_within(path, &self.layer)
    }

    pub fn may_write(&self, path: &Path) -> bool {
        self.rule(path).is_some_and(|rule| rule.right == Right::Write && rule.shows_itself())
            || self.rules.iter().any(|it| {
                it.right == Right::Write && !it.shows_itself() && is_within(path, &it.source)
            })
    }

    /// The folder that stands in for the user's home.
    pub fn own_home(&self) -> PathBuf {
        self.layer.join(super::home::HOME)
    }

    /// The user's file that `path` stands in for, if it is in the program's own home.
    pub fn as_users(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.own_home()).map_or_else(|_| path.into(), |it| self.home.join(it))
    }

    /// Where the file is that the program knows as `path`.
    pub fn outside(&self, path: &Path) -> PathBuf {
        let Some(rule) = self.rule(path) else { return path.into() };
        let changed = path.strip_prefix(&self.home).map(|rest| self.upper().join(rest));
        match (changed, path.strip_prefix(&rule.path)) {
            (Ok(changed), _) if rule.right == Right::Layered && changed.is_file() => changed,
            (_, Ok(rest)) if rule.source != rule.path => {
                rule.source.components().chain(rest.components()).collect()
            }
            _ => path.into(),
        }
    }

    /// Where the changes to what is [`Right::Layered`] go.
    pub fn upper(&self) -> PathBuf {
        self.layer.join(super::home::UPPER)
    }

    /// All that has at least `right`.
    pub fn areas(&self, right: Right) -> Vec<Area<'_>> {
        let granted = self.rules.iter().enumerate().filter(|(_, rule)| rule.right >= right);
        let area = |(index, rule): (usize, &'_ Rule)| {
            let beneath = self.rules[index + 1..].iter();
            let beneath = beneath.take_while(|other| is_within(&other.path, &rule.path));
            let except = beneath.filter(|other| other.right < right).map(|other| &*other.path);
            Area { root: &self.rules[index].path, except: except.collect() }
        };
        granted.map(area).collect()
    }
}

#[cfg(test)]
impl Policy {
    pub fn of(rules: &[(&str, Right)]) -> Self {
        let rule =
            |&(path, right): &(&str, _)| Rule { path: path.into(), right, source: path.into() };
        let (level, mechanism) = (super::Level::Basic, String::new());
        Self {
            machine: Machine {
                level,
                mechanism,
                to_unlock: None,
                has_broker: false,
                landlock: None,
            },
            rules: rules.iter().map(rule).collect(),
            links: Vec::new(),
            copies: Vec::new(),
            sockets: Vec::new(),
            closed_sockets: Vec::new(),
            private: Vec::new(),
            protected: Vec::new(),
            home: "/me".into(),
            layer: "/layer".into(),
            scratch: PathBuf::new(),
            checkout: PathBuf::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Right::{Hidden, Read, Write};
    use super::*;

    #[test]
    fn the_longest_rule_decides() {
        let policy =
            Policy::of(&[("/", Hidden), ("/a", Write), ("/a/b", Read), ("/a/b/c", Hidden)]);
        let rights = |path: &str| (policy.may_read(path.as_ref()), policy.may_write(path.as_ref()));
        assert_eq!(rights("/a/bc"), (true, true));
        assert_eq!(rights("/a/b/d"), (true, false));
        assert_eq!(rights("/a/b/c/d"), (false, false));
        assert_eq!(rights("/ab"), (false, false));
        let except = ["/a/b", "/a/b/c"].map(Path::new).into();
        assert_eq!(policy.areas(Write), [Area { root: "/a".as_ref(), except }]);
    }
}
