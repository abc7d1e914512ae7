//! Turning the rules by which Gemini CLI would ask a person into refusals.
//!
//! By default it asks about every command and edit, and its requests do not say why. With the user's
//! own `ask_user` rules made `deny` rules, each request that is left may be allowed.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use toml::Table;

use super::gemini_hooks::{self, SYSTEM_SETTINGS};
use crate::backend::home::{self, Home, HomeError};
use crate::backend::protocol::Loose;
use crate::{ExecEnv, Program};

/// In its home, where `~` leads for it. It would split a whole path at any comma.
const FOLDER: &str = "task-policies";
/// What `tools.confirmationRequired` ranks as among the user's rules.
const CONFIRMATION_PRIORITY: i64 = 350;

#[derive(Debug, thiserror::Error)]
pub(super) enum PolicyError {
    #[error(
        "{} has an `ask_user` rule, and Gemini CLI's requests do not show which are for a person; \
         use another agent, or have the rule made a `deny` rule",
        .0.display()
    )]
    AdminAsks(PathBuf),
    #[error(transparent)]
    Unreadable(#[from] HomeError),
}

/// Gives `program` the rules in their changed form. `user` is the folder that holds `.gemini`.
pub(super) fn provide(
    program: &mut Program,
    home: &Home,
    user: &Path,
    env: &ExecEnv,
) -> Result<(), PolicyError> {
    let folder = user.join(".gemini");
    let read = |files: &[PathBuf]| -> Result<Vec<Value>, HomeError> {
        files.iter().map(|file| gemini_hooks::read(file)).collect()
    };
    let own = read(&gemini_hooks::own_files(env, &folder))?;
    let all = [own.clone(), read(&gemini_hooks::project_files(env))?].concat();
    let listed = |settings: &[Value], key: &str| {
        let paths = settings.iter().flat_map(|it| it[key].items()).map(Loose::text);
        Vec::from_iter(
            paths.map(|it| it.strip_prefix("~/").map_or(env.cwd().join(it), |it| user.join(it))),
        )
    };

    // No rule of ours can outrank these.
    let mut admin = listed(&own, "adminPolicyPaths");
    program.readable.extend(admin.iter().filter(|it| !env.can_change(it)).cloned());
    admin.push(Path::new(SYSTEM_SETTINGS).with_file_name("policies"));
    if let Some((file, _)) = policies(&admin)?.into_iter().find(|(_, it)| rules(it).any(asks)) {
        return Err(PolicyError::AdminAsks(file));
    }

    let mut sources = listed(&own, "policyPaths");
    if sources.is_empty() {
        sources.push(folder.join("policies"));
    }
    sources.extend(listed(&all[own.len()..], "policyPaths"));
    let mut given = Vec::from_iter(policies(&sources)?.into_iter().map(|(_, policy)| policy));
    // It reads an extension's rules by itself, and ranks them lower.
    let extensions = gemini_hooks::extensions(env, &folder).into_iter();
    let extensions = policies(&Vec::from_iter(extensions.map(|it| it.join("policies"))))?;
    let asking = extensions.iter().flat_map(|(_, policy)| rules(policy).filter(|it| asks(it)));
    let confirmed = all.iter().flat_map(|it| it["tools"]["confirmationRequired"].items());
    let confirmed = confirmed.filter_map(Value::as_str).map(|tool| {
        let tool = if tool == "ShellTool" { "run_shell_command" } else { tool };
        toml::toml! { toolName = tool decision = "ask_user" priority = CONFIRMATION_PRIORITY }
            .into()
    });
    // One rule that it cannot read would take the rest of its file with it.
    given.extend(asking.cloned().chain(confirmed).map(|rule| toml::toml! { rule = [rule] }));
    if given.is_empty() {
        return Ok(());
    }
    home::create_private(&home.path.join(FOLDER))?;
    for (index, mut policy) in given.into_iter().enumerate() {
        let rules =
            policy.get_mut("rule").and_then(toml::Value::as_array_mut).into_iter().flatten();
        for rule in rules.filter(|rule| asks(rule)).filter_map(toml::Value::as_table_mut) {
            rule.insert("decision".into(), "deny".into());
        }
        home.write(&format!("{FOLDER}/{index:04}.toml"), &policy.to_string())?;
    }
    program.argv.push(format!("--policy=~/{FOLDER}").into());
    Ok(())
}

fn rules(policy: &Table) -> impl Iterator<Item = &toml::Value> {
    policy.get("rule").and_then(toml::Value::as_array).into_iter().flatten()
}

fn asks(rule: &toml::Value) -> bool {
    rule.get("decision").and_then(toml::Value::as_str) == Some("ask_user")
}

/// The policy files at or in `paths`. Gemini CLI passes over one that does not parse, and so do we.
fn policies(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Table)>, HomeError> {
    let mut found = Vec::new();
    for path in paths {
        let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
        let mut files = Vec::from_iter(entries.chain([path.clone()]));
        files.retain(|it| it.extension().is_some_and(|kind| kind == "toml") && it.is_file());
        files.sort_unstable();
        for file in files {
            let Ok(mut policy) = home::read_settings(&file)?.parse::<Table>() else { continue };
            // A project's settings can name any file, and the rest of it is not for the agent.
            policy.retain(|key, _| matches!(key, "rule" | "safety_checker"));
            found.push((file, policy));
        }
    }
    Ok(found)
}
