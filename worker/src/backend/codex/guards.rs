//! Having Codex run the user's guards, and the checkout's, under the watcher.
//!
//! Codex has no setting for a hook's shell, and approves a hook by its file's path, so a slot's
//! are never approved. Each approved guard is therefore switched off, and given again on the command
//! line. Codex itself is asked which guards those are, and for the hashes that approve the copies.
//! A company's guard cannot be switched off, so it runs beside its copy.

use std::path::{Path, PathBuf};

use deepcode_text::shell_word;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::config::Config;
use super::login::ask_once;
use crate::backend::checkout::{main_checkout, point_to_checkout};
use crate::backend::home::{Home, blocking};
use crate::backend::protocol::Loose;
use crate::sandbox::{GUARD_EVENTS, GUARD_FOLDER, WatchFailure, WatchMode};
use crate::{ExecEnv, Program, Stop};

/// [`GUARD_EVENTS`], as the keys of approvals have them.
const IN_APPROVALS: [&str; 3] = [":pre_tool_use:", ":permission_request:", ":user_prompt_submit:"];

/// Where a company's hooks are, unless they come with the account or from device management.
const COMPANY_FILES: [&str; 2] = ["/etc/codex/hooks.json", "/etc/codex/config.toml"];

/// Adds the guards to `codex`, an app server. `folder` is for the watchers' socket. The error says
/// why the turn must not start.
pub(super) async fn provide(
    codex: &mut Program,
    config: &Config,
    folder: PathBuf,
    env: &ExecEnv,
    stop: &Stop,
) -> Result<(), String> {
    let config = config.to_json();
    let mut approvals = config["hooks"]["state"].as_object().into_iter().flat_map(Map::keys);
    if !approvals.any(|key| IN_APPROVALS.iter().any(|event| key.contains(event)))
        && !company_may_guard().await
    {
        return Ok(());
    }
    let projects = blocking(env, |env| Ok::<_, String>(checkout_folders(&env))).await?;
    let mut guards = list(codex.clone(), &projects, env, stop).await?;
    let is_companys = |it: &Value| it["trustStatus"] == "managed";
    guards
        .retain(|it| it["enabled"] == true && (it["trustStatus"] == "trusted" || is_companys(it)));
    // Without the watcher, only a project's need a copy.
    guards.retain(|it| env.guard_watcher().is_some() || it["source"] == "project");
    let is_no_command = |it: &Value| it["handlerType"] != "command";
    if let Some(guard) = guards.iter().find(|it| it["source"] == "project" && is_no_command(it)) {
        return Err(format!(
            "a hook in {} guards the agent and is no command, so it cannot run in a slot; move it \
             to your own hooks.json",
            guard["sourcePath"].text()
        ));
    }
    guards.retain(|it| it["async"] != true);
    let refuse = |guard: Option<&Value>| {
        let describe = || guard.map(|it| format!("a hook in {}", it["sourcePath"].text()));
        env.refuse_unwatched(describe).map_err(|error| error.to_string())
    };
    refuse(guards.iter().find(|it| is_no_command(it)))?;
    guards.retain(|it| !is_no_command(it));
    if guards.is_empty() {
        return Ok(());
    }

    let off = |guard: &Value| (guard["key"].text().to_owned(), json!({ "enabled": false }));
    let mut state = Map::from_iter(guards.iter().filter(|it| !is_companys(it)).map(off));
    let (program, only_companys) =
        (codex.clone(), guards.first().filter(|_| state.is_empty()).cloned());
    let count;
    (*codex, count) = blocking(env, move |env| add_copies(program, &guards, folder, &env)).await?;
    let mut copies = list(codex.clone(), &[], env, stop).await?;
    copies.retain(|it| it["source"] == "sessionFlags");
    if copies.is_empty() && only_companys.is_some() {
        // The company allows no hooks but its own.
        return refuse(only_companys.as_ref());
    } else if copies.len() != count {
        return Err("Codex does not accept your guards in a slot; see whether the worktree's \
                    .codex/config.toml switches hooks off"
            .into());
    }
    for copy in copies {
        state.insert(copy["key"].text().into(), json!({ "trusted_hash": copy["currentHash"] }));
    }
    set(codex, "hooks.state", &state.into())
}

async fn company_may_guard() -> bool {
    for file in COMPANY_FILES.iter().chain(super::policy::FILES) {
        let text = tokio::fs::read_to_string(file).await.unwrap_or_default();
        if GUARD_EVENTS.iter().any(|event| text.contains(event)) {
            return true;
        }
    }
    false
}

/// The folders of the checkout whose settings Codex would read if it were started there.
fn checkout_folders(env: &ExecEnv) -> Vec<PathBuf> {
    let checkout = env.checkout.as_deref().unwrap_or(&env.dir);
    let roots = main_checkout(checkout).into_iter().chain([checkout.into()]);
    let folders = roots.cartesian_product(env.folders()).map(|(root, folder)| root.join(folder));
    folders.filter(|it| it.join(".codex").is_dir()).map(|it| it.components().collect()).collect()
}

/// The guards that `codex` finds in the working folder and in `projects`.
async fn list(
    mut codex: Program,
    projects: &[PathBuf],
    env: &ExecEnv,
    stop: &Stop,
) -> Result<Vec<Value>, String> {
    codex.readable.extend(projects.iter().map(|it| it.join(".codex")));
    let name = |folder: &Path| folder.to_string_lossy().into_owned();
    let trusted = projects.iter().chain([&env.dir]);
    let trusted = trusted.map(|it| (name(it), json!({ "trust_level": "trusted" })));
    set(&mut codex, "projects", &Value::from_iter(trusted))?;
    let folders = Vec::from_iter(projects.iter().chain([&env.cwd()]).map(|it| name(it)));
    let answer = ask_once(env, codex, stop, "hooks/list", json!({ "cwds": folders })).await;
    let found = answer["data"].as_array().ok_or("Codex did not list the hooks that guard it")?;
    if let Some(error) = found.iter().flat_map(|it| it["errors"].items()).next() {
        return Err(format!("Codex cannot list its hooks: {}", error["message"].text()));
    }
    let hooks = found.iter().flat_map(|it| it["hooks"].items()).filter(|it| event(it).is_some());
    Ok(hooks.unique_by(|it| it["key"].text()).cloned().collect())
}

/// A listed guard's event, as settings name it.
fn event(hook: &Value) -> Option<&'static str> {
    GUARD_EVENTS.into_iter().find(|it| it.eq_ignore_ascii_case(hook["eventName"].text()))
}

/// Also returns how many copies there are.
fn add_copies(
    mut codex: Program,
    guards: &[Value],
    folder: PathBuf,
    env: &ExecEnv,
) -> Result<(Program, usize), Box<dyn std::error::Error>> {
    let folder = Home::create(folder)?;
    if env.guard_watcher().is_some() {
        folder.listen_for_guards(&mut codex)?;
    }
    codex.has_guards = true;
    let mut count = 0;
    for name in GUARD_EVENTS {
        let mut groups = Vec::new();
        for guard in guards.iter().filter(|it| event(it) == Some(name)) {
            let command = command_in_slot(guard, env);
            codex.readable.extend(env.files_named_in(&command));
            let command = plugin_variables(guard) + &watched(command, &folder.path, env);
            let mut hook = json!({ "type": "command", "command": command });
            let kept = ["timeoutSec", "statusMessage", "additionalContextLimit"];
            for key in kept.into_iter().filter(|key| !guard[key].is_null()) {
                hook[key.trim_end_matches("Sec")] = guard[key].clone();
            }
            let mut group = json!({ "hooks": [hook] });
            if let Some(matcher) = guard["matcher"].as_str() {
                group["matcher"] = matcher.into();
            }
            groups.push(group);
        }
        count += groups.len();
        set(&mut codex, &format!("hooks.{name}"), &groups.into())?;
    }
    Ok((codex, count))
}

fn command_in_slot(guard: &Value, env: &ExecEnv) -> String {
    let mut command = guard["command"].clone();
    if let Some(checkout) = env.checkout.as_deref().filter(|_| guard["source"] == "project") {
        let folder = env.subfolder.as_deref().unwrap_or("".as_ref());
        point_to_checkout(&mut command, (checkout, folder), env);
    }
    command.text().into()
}

/// `$0` is the shell that Codex has chosen.
fn watched(command: String, folder: &Path, env: &ExecEnv) -> String {
    let Some(watcher) = env.guard_watcher() else { return command };
    let word = |path: &Path| shell_word(&path.to_string_lossy()).to_string();
    format!(
        "[ -x {watcher} ] || {{ echo {reason} >&2; exit 2; }}; \
         export {GUARD_FOLDER}={folder}; exec {watcher} {mode} \"$0\" -c {command}",
        watcher = word(watcher),
        reason = shell_word(WatchFailure::NotStarted.reason()),
        folder = word(folder),
        mode = WatchMode::Guard.arguments().join(" "),
        command = shell_word(&command)
    )
}

/// Sets what Codex would for a plugin's hook, whose file is in `plugins/cache/MARKET/NAME/VERSION`.
fn plugin_variables(guard: &Value) -> String {
    let Some((name, market)) = guard["pluginId"].text().split_once('@') else {
        return String::new();
    };
    let place = Path::new("cache").join(market).join(name);
    let is_root = |folder: &&Path| folder.parent().is_some_and(|it| it.ends_with(&place));
    let root = Path::new(guard["sourcePath"].text()).ancestors().find(is_root);
    let Some((root, plugins)) = root.and_then(|root| Some((root, root.ancestors().nth(4)?))) else {
        return String::new();
    };
    let data = plugins.join(format!("data/{name}-{market}"));
    let export = |(name, folder): (&str, &Path)| {
        let folder = folder.to_string_lossy();
        format!("export PLUGIN_{name}={0} CLAUDE_PLUGIN_{name}={0}; ", shell_word(&folder))
    };
    [("ROOT", root), ("DATA", &data)].map(export).concat()
}

fn set(codex: &mut Program, key: &str, value: &Value) -> Result<(), String> {
    let value = toml::Value::try_from(value)
        .map_err(|error| format!("cannot give Codex the setting `{key}`: {error}"))?;
    codex.argv.extend(["-c".into(), format!("{key}={value}").into()]);
    Ok(())
}
