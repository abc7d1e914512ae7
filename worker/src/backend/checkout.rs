//! Carrying a CLI's settings from the checkout to a slot.

use std::fs;
use std::path::{Path, PathBuf};

use deepcode_text::shell_word;
use serde_json::Value;

use crate::ExecEnv;

pub(super) fn is_tracked(env: &ExecEnv, path: &str) -> bool {
    env.is_tracked.as_ref().is_some_and(|is_tracked| is_tracked(path.as_ref()))
}

/// The CLIs file a linked worktree under the checkout that it was made from.
pub(super) fn main_checkout(checkout: &Path) -> Option<PathBuf> {
    let link = fs::read_to_string(checkout.join(".git")).ok()?;
    let own = checkout.join(link.strip_prefix("gitdir:")?.trim());
    let common = own.join(fs::read_to_string(own.join("commondir")).ok()?.trim());
    Some(common.canonicalize().ok()?.parent()?.into())
}

/// The scripts of ignored hooks are often ignored too, so the slot does not have them.
pub(super) fn point_to_checkout(
    settings: &mut Value,
    (checkout, folder): (&Path, &Path),
    env: &ExecEnv,
) {
    match settings {
        Value::Object(entries) => {
            entries.values_mut().for_each(|it| point_to_checkout(it, (checkout, folder), env))
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|it| point_to_checkout(it, (checkout, folder), env))
        }
        Value::String(command) => {
            let moved = command.split(' ').map(|word| {
                let bare = word.replace(['"', '\''], "");
                let starts = ["$CLAUDE_PROJECT_DIR/", "${CLAUDE_PROJECT_DIR}/", "./"];
                let path =
                    starts.iter().find_map(|start| bare.strip_prefix(start)).unwrap_or(&bare);
                let in_root = folder.join(path);
                let is_missing = path.contains('/')
                    && checkout.join(&in_root).is_file()
                    && !path.starts_with('/')
                    && !is_tracked(env, &in_root.to_string_lossy());
                let is_whole = word.matches(['"', '\'']).count() % 2 == 0;
                match is_missing && is_whole && !path.ends_with(".log") {
                    true => shell_word(&checkout.join(in_root).to_string_lossy()).to_string(),
                    false => word.into(),
                }
            });
            *command = moved.collect::<Vec<_>>().join(" ");
        }
        _ => {}
    }
}
