//! Rules for single values, which hold for flags as they do for files.

use std::path::{Path, PathBuf};

use crate::document::{Fault, quoted};
use crate::template::PLACEHOLDER;

/// Each agent has a slot, ten ports and several open files.
const MOST_PLACES: usize = 256;

pub(super) fn word(word: &str) -> Result<&str, Fault> {
    if word.trim().is_empty() {
        Err(Fault::new("it is empty").hint("give a name, or leave it out"))
    } else if word.starts_with('-') || word.contains(char::is_control) {
        Err(Fault::new(format!("{} is not a name", quoted(word)))
            .hint("a name is one line that does not start with `-`"))
    } else {
        Ok(word)
    }
}

pub(super) fn run_command(command: &str) -> Result<&str, Fault> {
    if command.contains('\0') {
        Err(Fault::new("the command holds a NUL character").hint("remove it"))
    } else if command.contains(PLACEHOLDER) {
        Err(Fault::new(format!(
            "`{PLACEHOLDER}` has no value in a command that serves the whole run"
        ))
        .hint("give the task a `check` of its own in a plan, and write \"$DEEPCODE_ITEM\" there"))
    } else {
        Ok(command)
    }
}

pub(super) fn places(places: usize) -> Result<usize, Fault> {
    if (1..=MOST_PLACES).contains(&places) {
        return Ok(places);
    }
    Err(Fault::new(format!("expected a number from 1 to {MOST_PLACES}, found `{places}`")))
}

pub(super) fn variable(name: &str) -> Result<&str, Fault> {
    if name.is_empty()
        || name.contains(|c: char| matches!(c, '=' | '$' | ',' | '\0') || c.is_whitespace())
    {
        // Not quoted, since `NAME=value` may hold a secret.
        return Err(Fault::new("expected the name of one variable")
            .hint("list bare names, such as NPM_TOKEN; their values come from your environment"));
    }
    Ok(name)
}

pub(super) fn expand_home(path: &Path) -> Result<PathBuf, Fault> {
    let Ok(rest) = path.strip_prefix("~") else { return Ok(path.components().collect()) };
    let home = std::env::home_dir().ok_or_else(|| {
        Fault::new("`~` has no meaning without a home folder").hint("write the path in full")
    })?;
    Ok(home.components().chain(rest.components()).collect())
}
