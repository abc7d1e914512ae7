//! Where Claude Code finds the user's settings and login, and what it is allowed to write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::backend::home::{self, Home, HomeError};
use crate::backend::protocol::Loose;
use crate::backend::{Turn, variables};
use crate::{ExecEnv, Keepers, Program};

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
const CLOUDS: [(&str, &[&str]); 4] = [
    ("CLAUDE_CODE_USE_BEDROCK", &["AWS_"]),
    ("CLAUDE_CODE_USE_ANTHROPIC_AWS", &["AWS_", "ANTHROPIC_AWS_"]),
    ("CLAUDE_CODE_USE_VERTEX", &["GOOGLE_APPLICATION_", "GOOGLE_CLOUD_", "CLOUDSDK_"]),
    ("CLAUDE_CODE_USE_FOUNDRY", &["ANTHROPIC_FOUNDRY_", "AZURE_"]),
];

/// The user's own Claude Code files. None of them has to exist.
#[derive(Clone)]
pub(super) struct UserFiles {
    folder: PathBuf,
    /// `.claude.json`, with the account and the MCP servers.
    profile: PathBuf,
    /// The folder of `.credentials.json` and its locks.
    pub(super) logins: PathBuf,
    /// Names `logins` to Claude Code. It also names the macOS keychain entry, whose default name
    /// is chosen by an empty value and not by the default path.
    storage: OsString,
}

impl UserFiles {
    pub(super) fn locate(exec_env: &ExecEnv) -> Self {
        let home = variables::user_home(exec_env);
        let chosen = variables::path(exec_env, "CLAUDE_CONFIG_DIR");
        let storage = match exec_env.var(STORAGE) {
            Some(_) => variables::path(exec_env, STORAGE),
            None => chosen.clone(),
        };
        Self {
            folder: chosen.clone().unwrap_or_else(|| home.join(".claude")),
            logins: storage.clone().unwrap_or_else(|| home.join(".claude")),
            profile: chosen.unwrap_or(home).join(".claude.json"),
            storage: storage.unwrap_or_default().into(),
        }
    }

    /// The secrets that the user's login and the user's own MCP servers depend on.
    fn secrets(&self, exec_env: &ExecEnv) -> Result<Vec<String>, HomeError> {
        // Claude Code passes over a file that does not parse, and so do we.
        let read = |path: &Path| {
            home::read_settings(path).map(|text| serde_json::from_str(&text).unwrap_or(Value::Null))
        };
        let settings = read(&self.folder.join("settings.json"))?;
        let servers = read(&self.profile)?["mcpServers"].to_string();
        let is_on = |switch: &str| {
            let inherited = exec_env.var(switch).unwrap_or_default().to_string_lossy();
            [settings["env"][switch].text(), &inherited]
                .iter()
                .any(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on"))
        };
        let prefixes: Vec<&str> = CLOUDS
            .iter()
            .filter(|(switch, _)| is_on(switch))
            .flat_map(|(_, prefixes)| prefixes.iter().copied())
            .collect();
        Ok(variables::secrets(exec_env, |name| {
            LOGIN_VARIABLES.contains(&name)
                || prefixes.iter().any(|prefix| name.starts_with(prefix))
                || servers.contains(&format!("${{{name}}}"))
                || servers.contains(&format!("${{{name}:-"))
        }))
    }
}

/// A private home, with the variables and the permissions that make Claude Code use it.
pub(super) struct PrivateHome {
    pub(super) home: Home,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    keep_env: Vec<String>,
    state: Vec<PathBuf>,
    records: Option<Keepers>,
}

impl PrivateHome {
    /// Enough to know the user's account, provider and MCP servers.
    pub(super) fn for_login(
        user: &UserFiles,
        exec_env: &ExecEnv,
        path: PathBuf,
    ) -> Result<Self, HomeError> {
        let home = Home::create(path)?;
        home.show("", &user.folder, |name| SETTINGS.contains(&name) || name.ends_with(".md"))?;
        home.copy(".claude.json", &user.profile)?;
        Ok(Self {
            args: Vec::new(),
            env: vec![
                ("CLAUDE_CONFIG_DIR".into(), home.path().into()),
                (STORAGE.into(), user.storage.clone()),
            ],
            keep_env: user.secrets(exec_env)?,
            state: vec![home.path().to_owned()],
            records: None,
            home,
        })
    }

    /// Everything that an agent works with. The conversation is kept in `folder`.
    pub(super) fn for_turn(
        user: &UserFiles,
        exec_env: &ExecEnv,
        folder: &Path,
        turn: &Turn,
    ) -> Result<Self, HomeError> {
        let mut setup = Self::for_login(user, exec_env, folder.join("home"))?;
        let plugins = user.folder.join("plugins");
        setup.home.show("plugins", &plugins, |name| !matches!(name, "store" | "data"))?;

        let conversations = folder.join("projects");
        home::create_private(&conversations)?;
        setup.home.link("projects", &conversations)?;
        setup.state.push(conversations);

        // Serving hooks slows every write a little, so it is done only if there can be any.
        let here = ["settings.json", "settings.local.json"]
            .map(|it| exec_env.dir.join(".claude").join(it));
        let has_hooks = here.into_iter().chain([user.folder.join("settings.json")]).any(|file| {
            let text = if file.is_file() { home::read_settings(&file).ok() } else { None };
            text.is_some_and(|text| {
                text.contains("\"hooks\"") || text.contains("\"enabledPlugins\"")
            })
        });
        setup.records = has_hooks.then_some(Keepers::Hooks);

        // Claude Code runs this script ahead of each of the model's commands.
        let mut script = match variables::path(exec_env, "CLAUDE_ENV_FILE") {
            Some(users_own) => home::read_settings(&users_own)?,
            None => String::new(),
        };
        script += &variables::unsetting(&setup.keep_env);
        let script = setup.home.write("before-commands.sh", &(script + "\n"))?;
        setup.env.push(("CLAUDE_ENV_FILE".into(), script.into()));
        setup.env.push(("CLAUDE_CODE_TMPDIR".into(), exec_env.tmp.clone().into()));

        if let Some(persona) = &turn.persona {
            let file = setup.home.write("persona.txt", persona)?;
            setup.args.extend(["--append-system-prompt-file".into(), file.into()]);
        }
        let mut servers = Map::new();
        for server in &turn.servers {
            let mut entry = server.to_json();
            // Or the model would have to search for the tools before it knew of them.
            entry["alwaysLoad"] = true.into();
            servers.insert(server.name.clone(), entry);
            setup.args.push(format!("--allowedTools=mcp__{}", server.name).into());
        }
        if !servers.is_empty() {
            let config = json!({ "mcpServers": servers }).to_string();
            let file = setup.home.write("servers.json", &config)?;
            setup.args.extend(["--mcp-config".into(), file.into()]);
        }
        Ok(setup)
    }

    pub(super) fn apply(&self, mut program: Program) -> Program {
        program.argv.extend_from_slice(&self.args);
        program.env.extend_from_slice(&self.env);
        program.keep_env.extend_from_slice(&self.keep_env);
        program.state.extend_from_slice(&self.state);
        program.records = self.records;
        program
    }
}
