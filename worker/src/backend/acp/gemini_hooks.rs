//! Finding the tool hooks that Gemini CLI would skip, and the guards that it would run unwatched.
//!
//! Over ACP it runs no tool hook. We cannot run them in its place, since it tells us neither a
//! tool's name nor its input. So a turn that such a hook should guard does not start.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::ExecEnv;
use crate::backend::home::{self, HomeError};
use crate::backend::protocol::Loose;
use crate::backend::variables;
use crate::sandbox::UnwatchedGuard;

pub(super) const SYSTEM_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/GeminiCli/settings.json"
} else {
    "/etc/gemini-cli/settings.json"
};

/// Each event, and what can take the place of its hooks. One after a tool can withhold the result.
const SKIPPED: [(&str, &str); 2] = [
    ("BeforeTool", "make it a `deny` rule in ~/.gemini/policies"),
    ("AfterTool", "move what it does to the check or a git hook"),
];

/// The events that it does fire, and whose hooks can stop it before it acts.
const GUARDS: [&str; 3] = ["BeforeAgent", "BeforeModel", "BeforeToolSelection"];

#[derive(Debug, thiserror::Error)]
pub(super) enum HookError {
    #[error(
        "Gemini CLI runs no {event} hook over ACP, so `{name}` in {} would not guard this task; \
         use another agent, or {instead} and list the hook in `hooksConfig.disabled`",
        file.display()
    )]
    Skipped { event: &'static str, instead: &'static str, name: String, file: PathBuf },
    #[error(transparent)]
    Unreadable(#[from] HomeError),
    #[error(transparent)]
    Unwatched(#[from] UnwatchedGuard),
}

/// The settings of the machine and the user. Of two, the later holds.
pub(super) fn own_files(env: &ExecEnv, folder: &Path) -> [PathBuf; 3] {
    let system = variables::path(env, "GEMINI_CLI_SYSTEM_SETTINGS_PATH");
    let system = system.unwrap_or_else(|| SYSTEM_SETTINGS.into());
    let defaults = variables::path(env, "GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
    let defaults = defaults.unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    [defaults, folder.join("settings.json"), system]
}

/// Fails if a tool hook or a guard is switched on. `folder` is the user's `.gemini`.
pub(super) fn require_none(env: &ExecEnv, folder: &Path) -> Result<(), HookError> {
    let own = own_files(env, folder);
    let switches = own.iter().map(|file| Ok(read(file)?["hooksConfig"].take()));
    let switches = switches.collect::<Result<Vec<_>, HomeError>>()?;

    let extensions = extensions(env, folder).into_iter().map(|root| root.join("hooks/hooks.json"));
    for file in own.into_iter().chain(project_files(env)).chain(extensions) {
        let settings = read(&file)?;
        // A project can switch off its own hooks, and not the user's.
        let switches = || switches.iter().chain([&settings["hooksConfig"]]);
        if switches().filter_map(|it| it["enabled"].as_bool()).next_back() == Some(false) {
            continue;
        }
        let is_on = |name: &&Value| !switches().any(|it| it["disabled"].items().contains(name));
        let first_on = |event: &str| {
            let hooks = settings["hooks"][event].items().iter().flat_map(|it| it["hooks"].items());
            hooks.filter_map(|it| it.get("name").or(it.get("command"))).find(is_on).map(Loose::text)
        };
        for (event, instead) in SKIPPED {
            if let Some(name) = first_on(event) {
                return Err(HookError::Skipped { event, instead, name: name.into(), file });
            }
        }
        let guard = GUARDS.into_iter().find_map(first_on);
        env.refuse_unwatched(|| Some(format!("the hook `{}` in {}", guard?, file.display())))?;
    }
    Ok(())
}

/// The project's settings, from the root to the working folder. The worktree lacks those of the
/// checkout's that git ignores.
pub(super) fn project_files(env: &ExecEnv) -> Vec<PathBuf> {
    let roots = env.checkout.iter().chain([&env.dir]);
    let files = |root: &PathBuf| {
        Vec::from_iter(env.folders().iter().map(|it| root.join(it).join(".gemini/settings.json")))
    };
    roots.flat_map(files).collect()
}

/// The folders of the extensions that are switched on in the project.
pub(super) fn extensions(env: &ExecEnv, folder: &Path) -> Vec<PathBuf> {
    let project = env.checkout.as_deref().unwrap_or(&env.dir);
    // Gemini CLI passes over these files too if they do not parse.
    let read = |file: PathBuf| read(&file).unwrap_or_default();
    let folder = folder.join("extensions");
    let switches = read(folder.join("extension-enablement.json"));
    let applies = |rule: &&str| match rule.trim_start_matches('!') {
        place if place.ends_with('*') => project.starts_with(place.trim_end_matches('*')),
        place => project == Path::new(place),
    };
    let root_if_on = |installed: PathBuf| {
        let origin = read(installed.join(".gemini-extension-install.json"));
        let root =
            if origin["type"] == "link" { origin["source"].text().into() } else { installed };
        let manifest = read(root.join("gemini-extension.json"));
        let rules = switches[manifest["name"].as_str()?]["overrides"].items();
        let last = rules.iter().map(Loose::text).rfind(applies);
        last.is_none_or(|rule| !rule.starts_with('!')).then_some(root)
    };
    fs::read_dir(&folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| root_if_on(it.path()))
        .collect()
}

pub(super) fn read(file: &Path) -> Result<Value, HomeError> {
    // A task can put a pipe in its worktree, and reading that would never end.
    let text = if file.is_file() { home::read_settings(file)? } else { String::new() };
    home::parse_settings(&text, file)
}
