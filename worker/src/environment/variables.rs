//! A set of variables, and the folders that they name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment(pub BTreeMap<OsString, OsString>);

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub fn set_tmp(&mut self, tmp: &Path) {
        /// The longest path that a Unix socket can have on every platform.
        const LONGEST_SOCKET: usize = 103;
        for name in ["TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR"] {
            self.set(name, tmp);
        }
        // zsh puts its here-documents there, whatever TMPDIR says.
        self.set("TMPPREFIX", tmp.join("zsh"));
        // A daemon that one task starts has that task's sandbox and lifetime, so no other may use it.
        let socket = tmp.join("sccache");
        if socket.as_os_str().len() <= LONGEST_SOCKET {
            self.set("SCCACHE_SERVER_UDS", socket);
        }
    }

    /// Appends to a variable that holds options separated by spaces.
    pub fn add_option(&mut self, name: &str, option: &str) {
        let options = self.0.entry(name.into()).or_default();
        if !options.is_empty() {
            options.push(" ");
        }
        options.push(option);
    }

    /// The absolute entries of a variable such as `PATH`.
    pub fn search_path(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.get(name).unwrap_or_default()).filter(|path| path.is_absolute())
    }

    /// The path that `~/rest` or `$NAME/rest` means; of several joined by `|`, the first that is set.
    ///
    /// Well-known variables have their usual defaults. `$PLATFORM_CACHE` and `$PLATFORM_DATA` are
    /// the XDG folders, or on macOS their counterparts in `~/Library`.
    pub fn expand(&self, pattern: &str) -> Option<PathBuf> {
        pattern.split('|').find_map(|choice| {
            let (head, rest) = choice.split_once('/').unwrap_or((choice, ""));
            let mut path = self.folder(head.strip_prefix('$').unwrap_or("HOME"))?;
            if !rest.is_empty() {
                path.push(rest);
            }
            Some(path)
        })
    }

    fn folder(&self, name: &str) -> Option<PathBuf> {
        let set = match name {
            "GOPATH" => self.search_path(name).next(),
            _ => self.get(name).map(PathBuf::from).filter(|path| path.is_absolute()),
        };
        set.or_else(|| {
            self.expand(match name {
                // Tools then ask the user database, as this does.
                "HOME" => return std::env::home_dir(),
                "XDG_CACHE_HOME" => "~/.cache",
                "XDG_CONFIG_HOME" => "~/.config",
                "XDG_DATA_HOME" => "~/.local/share",
                "XDG_STATE_HOME" => "~/.local/state",
                "PLATFORM_CACHE" if cfg!(target_os = "macos") => "~/Library/Caches",
                "PLATFORM_CACHE" => "$XDG_CACHE_HOME",
                "PLATFORM_DATA" if cfg!(target_os = "macos") => "~/Library",
                "PLATFORM_DATA" => "$XDG_DATA_HOME",
                "CARGO_HOME" => "~/.cargo",
                "GOPATH" => "~/go",
                "GRADLE_USER_HOME" => "~/.gradle",
                _ => return None,
            })
        })
    }
}
