//! Front matter, which may be ours, another tool's, or both.

use deepcode_text::{FrontMatter, list, nearest};
use itertools::Itertools;

use crate::document::{Entry, Fault, Syntax, assignment, quoted};
use crate::settings::{KEYS, Written, read};

/// The table that holds our settings beside another tool's keys.
const OURS: &str = "deepcode";

/// Keys that other tools write. Some are one letter from ours.
const THEIRS: &str = "title name description summary tags date created updated author authors status \
    type mode phase feature spec owner version reviewed reviewers approved inclusion layout id slug overview todos";

/// Our keys that other tools do not use for something else.
pub(super) const UNMISTAKABLE: [&str; 9] =
    ["check", "check_jobs", "jobs", "max_agents", "max_cost", "repairs", "protect", "into", "tick"];

/// Returns the settings, and notes on what was not taken as one. `is_plain`: the body is a to-do list.
pub(super) fn settings(text: &str, is_plain: bool) -> Result<(Written, Vec<String>), Fault> {
    let (mut written, mut notes) = (Written::default(), Vec::new());
    let Some(front) = FrontMatter::find(text) else { return Ok((written, notes)) };
    let (inside, syntax) =
        (&text[front.inside.clone()], if front.is_toml { Syntax::Toml } else { Syntax::Yaml });
    let keys = || inside.lines().filter_map(assignment).map(|(key, _)| key);
    let is_theirs = |key: &str| THEIRS.split(' ').contains(&&*key.to_lowercase());
    let is_ours = |key: &str| key == OURS || KEYS.contains(&key);
    let root = match syntax.parse(inside, front.inside.start) {
        // Other tools read theirs loosely, or not at all.
        Err(_) if keys().any(is_theirs) && !keys().any(is_ours) => return Ok((written, notes)),
        root => root?,
    };
    let hint = "put the tasks beneath it, or remove the first `---`";
    let entries = root.entries("settings in the front matter").map_err(|it| it.hint(hint))?;
    let is_unknown = |key: &str| {
        !is_ours(key)
            && !key.starts_with("x-")
            && nearest(key, KEYS.iter().copied()).is_none()
            && key != "$schema"
    };
    let has = |is_such: &dyn Fn(&str) -> bool| entries.iter().any(|entry| is_such(&entry.key));
    let is_shared = has(&is_theirs) || has(&is_unknown) && !(is_plain && has(&is_ours));
    let mut read = |entry: &Entry| match written.read(entry)? {
        true => Ok(()),
        false => Err(read::unknown_key(&entry.key, KEYS).at(entry.at)),
    };
    let mut ignored = Vec::new();
    for entry in entries {
        let key = &*entry.key;
        let only_holds_work =
            key == "review" && entry.node.scalar("true").is_ok_and(|it| it == "true");
        let is_misspelt = !is_theirs(key)
            && !is_ours(key)
            && nearest(key, UNMISTAKABLE.into_iter().chain([OURS])).is_some();
        if key == OURS {
            entry.node.entries("settings")?.iter().try_for_each(&mut read)?;
        } else if !is_shared || UNMISTAKABLE.contains(&key) || only_holds_work || is_misspelt {
            read(entry)?;
        } else if is_ours(key) {
            ignored.push(quoted(key));
        }
    }
    if !ignored.is_empty() {
        notes.push(format!(
            "The front matter has another tool's keys, so these are not taken as settings: {}. \
             To use them, put them beneath `{OURS}:`.",
            list(ignored)
        ));
    }
    Ok((written, notes))
}
