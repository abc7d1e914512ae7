//! The user's environment, as a CLI's set-up reads it.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::home::{HomeError, read_settings};
use crate::{ExecEnv, Program, environment};

/// The value of a variable, unless it is empty.
pub(super) fn value<'a>(env: &'a ExecEnv, name: &str) -> Option<&'a OsStr> {
    env.var(name).filter(|value| !value.is_empty())
}

/// The path that a variable names, made absolute, since the CLI runs in another directory.
pub(super) fn path(env: &ExecEnv, name: &str) -> Option<PathBuf> {
    std::path::absolute(value(env, name)?).ok()
}

/// The text of the file that a variable names, which is empty if there is none.
pub(super) fn file_text(env: &ExecEnv, name: &str) -> Result<String, HomeError> {
    path(env, name).map_or(Ok(String::new()), |path| read_settings(&path))
}

/// The inherited variables for which `is_needed` holds, and that no other program here gets.
///
/// These are the ones to pass to a CLI, and to hide from the commands that its model runs.
pub(super) fn secrets(env: &ExecEnv, is_needed: impl Fn(&str) -> bool) -> Vec<String> {
    let public = environment::build(env, &Program::default()).unwrap_or_default();
    let names = env.inherited.iter().filter_map(|(name, _)| name.to_str());
    names.filter(|name| is_needed(name) && public.get(name).is_none()).map(str::to_owned).collect()
}

/// Shell commands that remove these variables, each after a line feed.
pub(super) fn unsetting(names: &[String]) -> String {
    let is_plain = |name: &&String| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    names.iter().filter(is_plain).flat_map(|name| ["\nunset ", name]).collect()
}
