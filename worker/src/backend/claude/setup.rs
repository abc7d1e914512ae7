//! Where Claude Code finds the user's settings and login, and what it is allowed to write.

use std::ffi::OsString;
use std::path::PathBuf;

use deepcode_types::Decision;
use serde_json::{Map, Value, json};

use super::copies::Copies;
use super::settings::{Settings, lay, may_have_hooks};
use super::{FORCED_VARIABLES, GuardPlaces, other_hooks, prefix};
use crate::backend::home::{self, Home, HomeError};
use crate::backend::{Turn, variables};
use crate::{ExecEnv, Program, SandboxMode};

const STORAGE: &str = "CLAUDE_SECURESTORAGE_CONFIG_DIR";

/// The entries of the user's folder that configure an agent, besides Markdown files.
const SETTINGS: [&str; 10] = [
    "settings.json",
    "remote-settings.json",
    "policy-limits.json",
    ".config.json",
    "agents",
    "commands",
    "hooks",
    "output-styles",
    "rules",
    "skills",
];

const LOGIN_VARIABLES: [&str; 7] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
];

/// The switch for each cloud provider, and the prefixes of the variables that log in to it.
const CLOUDS: [(&str, &[&str]); 6] = [
    ("CLAUDE_CODE_USE_BEDROCK", &["AWS_"]),
    ("CLAUDE_CODE_USE_MANTLE", &["AWS_"]),
    ("CLAUDE_CODE_USE_ANTHROPIC_AWS", &["AWS_", "ANTHROPIC_AWS_"]),
    ("CLAUDE_CODE_USE_VERTEX", &["GOOGLE_APPLICATION_", "GOOGLE_CLOUD_", "CLOUDSDK_"]),
    (
        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
        &["ANTHROPIC_GOOGLE_CLOUD_", "GOOGLE_APPLICATION_", "GOOGLE_CLOUD_", "CLOUDSDK_"],
    ),
    ("CLAUDE_CODE_USE_FOUNDRY", &["ANTHROPIC_FOUNDRY_", "AZURE_"]),
];

/// The user's own Claude Code files. None of them has to exist.
#[derive(Clone)]
pub(super) struct UserFiles {
    pub(super) folder: PathBuf,
    /// `.claude.json`, with the account and the MCP servers.
    profile: PathBuf,
    /// The folder of `.credentials.json` and its locks.
    pub(super) logins: PathBuf,
    /// Names `logins` to Claude Code. It also names the macOS keychain entry, whose default name
    /// is chosen by an empty value and not by the default path.
    pub(super) storage: OsString,
}

impl UserFiles {
    pub(super) fn locate(env: &ExecEnv) -> Self {
        let home = env.home();
        let chosen = variables::path(env, "CLAUDE_CONFIG_DIR");
        let storage = match env.var(STORAGE) {
            Some(_) => variables::path(env, STORAGE),
            None => chosen.clone(),
        };
        Self {
            folder: chosen.clone().unwrap_or_else(|| home.join(".claude")),
            logins: storage.clone().unwrap_or_else(|| home.join(".claude")),
            profile: chosen.unwrap_or(home).join(".claude.json"),
            storage: storage.unwrap_or_default().into(),
        }
    }
}

/// The secrets that the user's login and the user's own MCP servers depend on.
fn secrets(settings: &Settings, env: &ExecEnv) -> Vec<String> {
    let servers = settings.servers.to_string();
    let clouds = CLOUDS.iter().filter(|(switch, _)| settings.is_on(switch, env));
    let prefixes: Vec<_> = clouds.flat_map(|(_, prefixes)| *prefixes).collect();
    variables::secrets(env, |name| {
        LOGIN_VARIABLES.contains(&name)
            || prefixes.iter().any(|prefix| name.starts_with(**prefix))
            || servers.contains(&format!("${{{name}}}"))
            || servers.contains(&format!("${{{name}:-"))
    })
}

/// Gives `program` a private home with the user's account, provider and MCP servers.
pub(super) fn for_login(
    mut program: Program,
    user: &UserFiles,
    env: &ExecEnv,
    path: PathBuf,
) -> Result<(Program, Home), HomeError> {
    let home = Home::create(path)?;
    home.show("", &user.folder, |name| SETTINGS.contains(&name) || name.ends_with(".md"))?;
    program.env.push(("CLAUDE_CONFIG_DIR".into(), home.path.clone().into()));
    // In the sandbox, the default would mean a folder in the program's own home.
    let storage = if copies_login(env) { user.logins.clone().into() } else { user.storage.clone() };
    program.env.push((STORAGE.into(), storage));
    let mut settings = Settings::read(&user.folder, &user.profile, env)?;
    program.keep_env = secrets(&settings, env);
    settings.provide(&mut program, &home, env)?;
    home.give_to(&mut program, env);
    Ok((program, home))
}

/// Whether an agent gets a copy of the login. Otherwise nothing is hidden.
pub(super) fn copies_login(env: &ExecEnv) -> bool {
    env.mode != SandboxMode::DangerFullAccess
}

/// The checkout's rules, which a slot may lack the file for.
pub(super) fn guard_rules(env: &ExecEnv) -> Result<Value, HomeError> {
    let home = env.home();
    // A task that only reads works in the checkout itself.
    let in_place = env.subfolder.as_ref().map(|_| &*env.dir);
    let (checkout, subfolder) = (env.checkout.as_deref().or(in_place), env.subfolder.as_deref());
    let mut guards = GuardPlaces { home: &home, checkout, subfolder }.of_checkout()?;
    guards.extend_from_slice(&env.guards);
    if subfolder.is_some() {
        guards = guards.into_iter().map(|guard| guard.beneath(&env.dir)).collect();
    }
    let [deny, ask] = [Decision::Deny, Decision::Ask].map(|decision| {
        Vec::from_iter(guards.iter().filter(|it| it.decision == decision).map(ToString::to_string))
    });
    Ok(json!({ "deny": deny, "ask": ask }))
}

/// The settings that outrank every file.
fn forced_settings(env: &ExecEnv) -> Result<Value, HomeError> {
    // Settings files can set variables too.
    let (variables, permissions) = (Value::from_iter(FORCED_VARIABLES), guard_rules(env)?);
    let mut forced =
        json!({ "sandbox": { "enabled": false }, "env": variables, "permissions": permissions });
    if let hooks @ Value::Object(_) = super::settings::outer_hooks(env)? {
        forced["hooks"] = hooks;
    }
    Ok(forced)
}

/// Gives `program` a private home with everything that an agent works with.
pub(super) fn for_turn(
    program: Program,
    user: &UserFiles,
    env: &ExecEnv,
    turn: &Turn,
) -> Result<(Program, Home), Box<dyn std::error::Error>> {
    let folder = turn.state_dir.join("claude");
    let (mut program, home) = for_login(program, user, env, folder.join("home"))?;
    let mut forced = forced_settings(env)?;
    let settings = Settings::read(&user.folder, &user.profile, env)?;
    let (theirs, plugins) = (settings.variable(prefix::VARIABLE, env), user.folder.join("plugins"));
    let company = other_hooks::company_settings(&user.folder);
    program.has_guards = program.has_guards
        || may_have_hooks(&company)
        || !other_hooks::in_front_matter(&other_hooks::roots(&user.folder, env)).is_empty();
    program.readable.extend(env.files_named_by(&company["hooks"]));
    if let Some(file) = prefix::provide(&mut program, theirs.as_deref(), folder.join("bin"), env)? {
        forced["env"][prefix::VARIABLE] = file.to_string_lossy().into();
        program.env.push((prefix::VARIABLE.into(), file.into()));
        let copies = Copies::new(&settings.merged, &company, &user.folder, &home.path, env)?;
        env.refuse_unwatched(|| copies.unwatched)?;
        if !copies.hooks.is_null() {
            lay(&mut forced["hooks"], copies.hooks);
        }
    }
    program.argv.push(format!("--settings={forced}").into());
    program.argv.extend(program.has_guards.then(|| "--include-hook-events".into()));
    super::settings::provide_plugins(&mut program, &plugins, env)?;
    home.show("plugins", &plugins, |name| !matches!(name, "store" | "data"))?;

    let conversations = folder.join("projects");
    home::create_private(&conversations)?;
    home.link("projects", &conversations)?;
    program.state.push(conversations);
    home.give_to(&mut program, env);
    if copies_login(env) {
        program.env.push((STORAGE.into(), home.path.clone().into()));
    }

    // Claude Code runs this script ahead of each of the model's commands.
    let mut script = variables::file_text(env, "CLAUDE_ENV_FILE")?;
    script += &variables::unsetting(&program.keep_env);
    let script = home.write("before-commands.sh", &(script + "\n"))?;
    program.env.push(("CLAUDE_ENV_FILE".into(), script.into()));

    if let Some(persona) = &turn.persona {
        let file = home.write("persona.txt", persona)?;
        program.argv.extend(["--append-system-prompt-file".into(), file.into()]);
    }
    let mut servers = Map::new();
    for server in &turn.servers {
        program.readable.extend(env.files_named_by(&server.to_json()));
        let mut entry = server.to_json();
        // Or the model would have to search for the tools before it knew of them.
        entry["alwaysLoad"] = true.into();
        servers.insert(server.name.clone(), entry);
        program.argv.push(format!("--allowedTools=mcp__{}", server.name).into());
    }
    if !servers.is_empty() {
        let config = json!({ "mcpServers": servers }).to_string();
        let file = home.write("servers.json", &config)?;
        program.argv.extend(["--mcp-config".into(), file.into()]);
    }
    Ok((program, home))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_gets_its_keys_and_hosts_only_when_it_is_switched_on() {
        for (switch, key, host) in [
            ("MANTLE", "AWS_BEARER_TOKEN_BEDROCK", "bedrock-mantle.us-east-1.api.aws:443"),
            ("ANTHROPIC_GOOGLE_CLOUD", "CLOUDSDK_AUTH_ACCESS_TOKEN", "claude.googleapis.com:443"),
        ] {
            for value in ["1", "0"] {
                let folder = tempfile::tempdir().unwrap();
                let (root, switch) = (folder.path(), format!("CLAUDE_CODE_USE_{switch}"));
                let set = [("HOME", root.to_str().unwrap()), (&switch, value), (key, "dummy")];
                let inherited = set.map(|(name, value)| (name.into(), value.into())).into();
                let env = ExecEnv { inherited, ..ExecEnv::new("", root, root, root) };
                let user = UserFiles::locate(&env);
                let (program, _) =
                    for_login(Program::default(), &user, &env, root.join("own")).unwrap();
                assert_eq!(program.keep_env.contains(&key.into()), value == "1", "{switch}");
                assert_eq!(program.hosts.contains(&host.parse().unwrap()), value == "1");
            }
        }
    }
}
