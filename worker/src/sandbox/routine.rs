//! The paths that shells, git and runtimes try whatever their work is.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::home::in_home;
use super::toolchains::{CACHES, INSTALLED, REGISTRY_SETTINGS, SETTINGS};
use crate::paths::is_within;

const AT_START: &[&str] = &[
    "~/.profile",
    "~/.bashrc",
    "~/.bash_profile",
    "~/.bash_login",
    "~/.bash_logout",
    "~/.zshenv",
    "~/.zprofile",
    "~/.zshrc",
    "~/.zlogin",
    "~/.zlogout",
    "$XDG_CONFIG_HOME/fish",
    "$XDG_DATA_HOME/fish",
    "~/.inputrc",
    "~/.terminfo",
    "~/.curlrc",
    "$XDG_CONFIG_HOME/curlrc",
    "~/.wgetrc",
    "~/.netrc",
    "~/.jq",
    "~/.npm",
    "~/.node_modules",
    "~/.node_libraries",
    "~/.bun",
    "~/.gem",
    "$XDG_DATA_HOME/gem",
    "$XDG_DATA_HOME/uv",
    "$XDG_CONFIG_HOME/git",
    "$XDG_CONFIG_HOME/go",
    "$XDG_CONFIG_HOME/mise",
    "$XDG_STATE_HOME/mise",
    "$XDG_CACHE_HOME/mise",
    "$XDG_CONFIG_HOME/uv",
];

/// They are looked for in each folder above a script or the working folder.
const SEARCHED_FOR: &[&str] = &[
    ".git",
    ".gitignore",
    ".ignore",
    ".editorconfig",
    "__pycache__",
    "pyproject.toml",
    "pyvenv.cfg",
    "uv.toml",
    ".venv",
    ".python-version",
    "node_modules",
    "package.json",
    "tsconfig.json",
    "jsconfig.json",
    "bunfig.toml",
    "deno.json",
    ".npmrc",
    ".nvmrc",
    ".node-version",
    ".ruby-version",
    ".tool-versions",
    "mise.toml",
    ".mise.toml",
];

/// What the C library asks of the machine's services.
const SERVICES: &[&str] =
    &["/run/systemd", "/run/nscd", "/var/run/nscd", "/var/lib/sss", "/dev/log"];
const OF_THE_MACHINE: &[&str] = &["/var/cache", "/var/db", "/sys"];

/// `home` is the user's.
pub fn is_routine(path: &Path, home: &Path) -> bool {
    static IN_HOME: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        in_home(&[AT_START, CACHES, INSTALLED, REGISTRY_SETTINGS, SETTINGS].concat())
    });
    let rest = path.strip_prefix(home).ok();
    rest.is_some_and(|rest| IN_HOME.iter().any(|it| is_within(rest, it)))
        || rest.unwrap_or(path).iter().any(|name| SEARCHED_FOR.iter().any(|it| name == *it))
        || OF_THE_MACHINE.iter().chain(SERVICES).any(|it| is_within(path, it.as_ref()))
}

/// The C library tries these by itself, and does without.
pub fn is_optional_socket(path: &Path) -> bool {
    SERVICES.iter().any(|it| path.starts_with(it))
}
