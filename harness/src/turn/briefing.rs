//! The environment and the project's instructions, as told to the model.
//!
//! They follow the system prompt as messages, so a change costs no cached prefix.

use std::path::Path;

use deepcode_text::clip;
use deepcode_worker::SandboxMode;

use super::TurnContext;
use crate::Mode;

const LONGEST_INSTRUCTIONS: usize = 64 << 10;

/// Where the agent is, and what the project tells agents. It blocks.
pub(super) fn gather(turn: &TurnContext) -> Vec<(String, String)> {
    let mut facts = vec![("environment".to_owned(), environment(turn))];
    facts.extend(instructions(turn).map(|text| ("instructions".to_owned(), text)));
    facts
}

fn environment(turn: &TurnContext) -> String {
    let sandbox = match turn.env.mode {
        SandboxMode::ReadOnly => "only $TMPDIR can be written",
        SandboxMode::WorkspaceWrite => {
            "the working folder, $TMPDIR and package caches can be written"
        }
        SandboxMode::DangerFullAccess => "none",
    };
    let mode = match turn.permissions.strictest_mode() {
        Mode::Plan => "you may read and must change nothing; answer with what you find or propose",
        Mode::Default => "a call that changes something needs approval",
        Mode::FullAuto => "calls run without approval, unless a rule says otherwise",
    };
    let (dir, system, today) =
        (turn.files.cwd().display(), std::env::consts::OS, jiff::ZonedDateTime::now().date());
    format!(
        "Working folder: {dir}\nSystem: {system}\nDate: {today}\nSandbox: {sandbox}\n\
         Permissions: {mode}"
    )
}

/// Those of the root come first, and those of the working folder last.
fn instructions(turn: &TurnContext) -> Option<String> {
    let (root, cwd) = (turn.files.dir(), turn.files.cwd());
    let folders = cwd.ancestors().filter_map(|folder| folder.strip_prefix(root).ok());
    let mut parts: Vec<_> = folders.filter_map(|folder| instructions_in(turn, folder)).collect();
    parts.reverse();
    let room = LONGEST_INSTRUCTIONS.min(turn.window() as usize).checked_div(parts.len())?;
    Some(Vec::from_iter(parts.iter().map(|part| clip(part, room))).join("\n\n"))
}

/// `folder` is relative to the root.
fn instructions_in(turn: &TurnContext, folder: &Path) -> Option<String> {
    let files = &turn.files;
    // A repository must not get a file from elsewhere sent to the provider by linking to it.
    let read = |name: &str| {
        let real = files.locate(&files.dir().join(folder).join(name).to_string_lossy()).ok();
        let real = real.filter(|real| real.starts_with(files.dir()) && !turn.hides(real))?;
        let content = files.read(&real).ok()?;
        let text = String::from_utf8_lossy(&content);
        Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
    };
    let (name, text) =
        turn.policy.instructions.iter().find_map(|name| Some((name, read(name)?)))?;
    // CLAUDE.md takes in another file with a line that is `@` and its path.
    let imports = text.lines().filter_map(|line| line.trim().strip_prefix('@')).take(16);
    let imported: String =
        imports.filter_map(|name| Some(format!("\n\nFrom {name}:\n\n{}", read(name)?))).collect();
    let file = folder.join(name);
    Some(format!(
        "The project's instructions for agents, from {}:\n\n{text}{imported}",
        file.display()
    ))
}
