//! Trying the user's guards before a turn. Codex cannot be made to run them under the watcher, and
//! does not say why one failed.

use std::path::Path;

use deepcode_types::Denial;
use serde_json::{Value, json};

use crate::backend::protocol::Loose;
use crate::sandbox::{GUARD_EVENTS, Rerun, WatchMode};
use crate::{ExecEnv, Program, Stop};

/// [`GUARD_EVENTS`], as the keys of approvals have them.
const IN_APPROVALS: [&str; 3] = ["pre_tool_use", "permission_request", "user_prompt_submit"];

pub(super) struct Guard {
    event: &'static str,
    command: String,
}

/// The guards in `settings`, from `file`, that the user has approved in `config` and left on.
pub(super) fn approved(settings: &Value, file: &Path, config: &Value) -> Vec<Guard> {
    let mut guards = Vec::new();
    for (event, key) in GUARD_EVENTS.into_iter().zip(IN_APPROVALS) {
        for (at, group) in settings["hooks"][event].items().iter().enumerate() {
            for (index, hook) in group["hooks"].items().iter().enumerate() {
                let state =
                    &config["hooks"]["state"][format!("{}:{key}:{at}:{index}", file.display())];
                let is_on = state["trusted_hash"].is_string() && state["enabled"] != false;
                let command = hook["command"].as_str().filter(|_| is_on);
                guards.extend(command.map(|command| Guard { event, command: command.into() }));
            }
        }
    }
    guards
}

/// Why the turn must not start, if a guard is refused a file when it judges a harmless call.
pub(super) async fn try_out(
    guards: &[Guard],
    codex: &Program,
    env: &ExecEnv,
    stop: &Stop,
) -> Option<String> {
    for Guard { event, command } in guards {
        let input = json!({
            "hook_event_name": event,
            "cwd": env.cwd().to_string_lossy(),
            "prompt": "Hello",
            "tool_name": "Bash",
            "tool_input": { "command": "true" },
        });
        let shell = env.var("SHELL").unwrap_or("/bin/sh".as_ref());
        let argv = vec![shell.into(), "-c".into(), command.into()];
        let (program, input) =
            (Program { argv, hosts: Vec::new(), ..codex.clone() }, input.to_string());
        let refused =
            env.files_refused(program, WatchMode::Guard, Rerun::Hook, input.as_bytes(), stop).await;
        if let Some(denial) = refused.into_iter().find(|it| matches!(it, Denial::Read(_))) {
            let reason = format!(
                "the {event} hook `{command}` could not read all that it needs. {}",
                denial.explained()
            );
            env.denials.note(denial);
            return Some(reason);
        }
    }
    None
}
