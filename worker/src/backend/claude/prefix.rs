//! Having Claude Code start its guards under the watcher, and all else as it would.

use std::path::PathBuf;

use deepcode_text::shell_word;
use serde_json::Value;

use crate::backend::home::{Home, HomeError};
use crate::backend::protocol::Loose;
use crate::sandbox::{GUARD_EVENTS, GUARD_FOLDER, WatchFailure, WatchMode};
use crate::{ExecEnv, Program};

/// Claude Code gives this program the text of each command, hook and MCP server.
pub(super) const VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";

/// Writes that program to `folder`, where the agent cannot change it. `theirs` is the user's own.
pub(super) fn provide(
    program: &mut Program,
    theirs: Option<&str>,
    folder: PathBuf,
    env: &ExecEnv,
) -> Result<Option<PathBuf>, HomeError> {
    let Some(watcher) = env.guard_watcher().filter(|_| program.has_guards) else {
        return Ok(None);
    };
    let watcher = watcher.to_string_lossy();
    let (watcher, mode) = (shell_word(&watcher), WatchMode::IfGuard.arguments().join(" "));
    let run = |shell: &str| match theirs.filter(|it| !it.is_empty()) {
        None => format!("{shell} -c \"$1\""),
        Some(theirs) => {
            let (program, options) = theirs.split_at(theirs.rfind(" -").unwrap_or(theirs.len()));
            format!("{}{options} \"$1\"", shell_word(program))
        }
    };
    let (command, hook) = (run("\"${SHELL:-bash}\""), run("/bin/sh"));
    let reason = shell_word(WatchFailure::NotStarted.reason());
    let guards = GUARD_EVENTS.map(|event| format!(r#"*'"hook_event_name":"{event}"'*"#)).join("|");
    // If an upgrade has removed the watcher, guards block, and other hooks and servers still run.
    let script = format!(
        "#!/bin/sh\n\
         [ -n \"$CLAUDE_PROJECT_DIR\" ] || exec {command}\n\
         [ -x {watcher} ] && exec {watcher} {mode} {hook}\n\
         IFS= read -r first\n\
         case $first in {guards}) echo {reason} >&2; exit 2;; esac\n\
         {{ printf '%s\\n' \"$first\"; cat; }} | {hook}\n"
    );
    let folder = Home::create(folder)?;
    let file = folder.write_program("shell-prefix", &script)?;
    folder.listen_for_guards(program)?;
    program.env.push((GUARD_FOLDER.into(), folder.path.into()));
    // It sets this for hooks and servers only, and we may have been started as one.
    program.set_env([("CLAUDE_PROJECT_DIR", "")]);
    Ok(Some(file))
}

/// Rewrites the guards that have `args`, which Claude Code would start without the prefix. Returns
/// whether there were any.
pub(super) fn put_guards_in_a_shell(settings: &mut Value) -> bool {
    let mut is_changed = false;
    for event in GUARD_EVENTS {
        let groups = settings.pointer_mut(&format!("/hooks/{event}")).and_then(Value::as_array_mut);
        let groups = groups.into_iter().flatten();
        for hook in groups.filter_map(|group| group.get_mut("hooks")?.as_array_mut()).flatten() {
            if hook["args"].is_array() {
                hook["command"] = as_shell_command(hook).into();
                hook.as_object_mut().map(|hook| hook.remove("args"));
                is_changed = true;
            }
        }
    }
    is_changed
}

/// With `args`, no shell reads a hook's command, and only the project's folder is filled in.
pub(super) fn as_shell_command(hook: &Value) -> String {
    let Some(args) = hook["args"].as_array() else { return hook["command"].text().into() };
    let word = |it: &Value| {
        let parts = it.text().split("${CLAUDE_PROJECT_DIR}");
        Vec::from_iter(parts.map(|it| shell_word(it).to_string())).join("\"$CLAUDE_PROJECT_DIR\"")
    };
    Vec::from_iter([&hook["command"]].into_iter().chain(args).map(word)).join(" ")
}
