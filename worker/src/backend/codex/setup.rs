//! Where Codex finds the user's settings and login, and what it is allowed to write.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::config::Config;
use super::login::SERVER_TOKENS;
use crate::backend::home::{self, Home, HomeError};
use crate::backend::variables;
use crate::{ExecEnv, Program};

/// The entries of the user's folder that configure an agent, besides Markdown files.
const SETTINGS: [&str; 7] = [
    ".env",
    "agents",
    "hooks",
    "hooks.json",
    "managed_config.toml",
    "models_cache.json",
    "prompts",
];

/// The entries that are never shown as they are, even where a setting mentions them.
const SPECIAL: [&str; 11] = [
    "config.toml",
    "auth.json",
    SERVER_TOKENS,
    "installation_id",
    "log",
    "plugins",
    "rules",
    "sessions",
    "skills",
    "tmp",
    ".tmp",
];

const SWITCHED_OFF: [&str; 8] = [
    // The sandbox would refuse its host, and name that in every summary.
    "analytics.enabled",
    "agents.enabled",
    "features.multi_agent_v2",
    // These two start turns and agents of their own.
    "features.goals",
    "features.memories",
    // With this, a message abandons a running command, or a response whose tokens go uncounted.
    "features.instant_interrupt",
    "features.unbounded_connection_retries",
    "check_for_update_on_startup",
];

/// Only this log says how long the service asked Codex to wait.
const LOGGING: [(&str, &str); 2] =
    [("RUST_LOG", "error,codex_core::responses_retry=warn"), ("LOG_FORMAT", "json")];

#[derive(Debug, thiserror::Error)]
pub(super) enum SetupError {
    #[error(transparent)]
    Home(#[from] HomeError),
    // The parser's own message quotes the line, which may hold a key.
    #[error("{}:{line}: {cause}", path.display())]
    Config { path: PathBuf, line: usize, cause: String },
}

/// The user's own Codex files. None of them has to exist.
#[derive(Clone)]
pub(super) struct UserFiles {
    pub(super) folder: PathBuf,
    /// The folder of Codex's databases, if the user has moved them.
    pub(super) databases: Option<PathBuf>,
    pub(super) config: Config,
}

impl UserFiles {
    pub(super) fn read(env: ExecEnv) -> Result<Self, SetupError> {
        let folder = match variables::path(&env, "CODEX_HOME") {
            Some(chosen) => chosen.canonicalize().unwrap_or(chosen),
            None => env.home().join(".codex"),
        };
        let config = read_config(folder.join("config.toml"))?;
        let databases = config.sqlite_home().map(|path| folder.join(path));
        let databases = databases.or_else(|| variables::path(&env, "CODEX_SQLITE_HOME"));
        Ok(Self { folder, databases: databases.filter(|path| path.exists()), config })
    }

    pub(super) fn how_to_log_in(&self) -> String {
        match self.config.key_variable() {
            Some(name) => format!("set {name} to a valid key"),
            None => "run `codex login`, or set CODEX_API_KEY".to_owned(),
        }
    }
}

/// The app server, with a private home and the variables, overrides and permissions to use it.
///
/// The conversation is kept in `folder`. With `own_login`, Codex is shown `auth.json`.
pub(super) fn app_server(
    codex: &Path,
    user: &UserFiles,
    env: &ExecEnv,
    folder: &Path,
    own_login: bool,
    server_tokens: Option<serde_json::Value>,
) -> Result<(Program, Home), HomeError> {
    let home = Home::create(folder.join("home"))?;
    let conversations = folder.join("sessions");
    populate(&home, &user.folder, &user.config, &conversations)?;
    if own_login {
        home.copy("auth.json", &user.folder.join("auth.json"))?;
    }
    if let Some(tokens) = server_tokens {
        home.write(SERVER_TOKENS, &tokens.to_string())?;
    }

    let mut program = Program::new([codex.as_os_str(), "app-server".as_ref()]);
    program.keep_env = secrets(&user.config, env);
    let mut overrides = overrides(&user.config, env, &home.path, &program.keep_env);
    let store = if own_login { "file" } else { "ephemeral" };
    overrides.push(("cli_auth_credentials_store".to_owned(), store.into()));
    for (key, value) in overrides {
        program.argv.extend(["-c".into(), format!("{key}={value}").into()]);
    }
    program.env.push(("CODEX_HOME".into(), home.path.clone().into()));
    program.set_env(LOGGING);
    program.state.push(conversations);
    program.readable.push(user.folder.join(".tmp"));
    home.give_to(&mut program, env);
    program.hosts = user.config.hosts(env);
    let hooks = serde_json::from_str(&home::read_settings(&user.folder.join("hooks.json"))?);
    let named =
        serde_json::json!([user.config.to_json(), hooks.unwrap_or(serde_json::Value::Null)]);
    program.readable.extend(env.files_named_by(&named));
    program.has_guards = !named[1].is_null() || !named[0]["hooks"].is_null();
    Ok((program, home))
}

fn read_config(path: PathBuf) -> Result<Config, SetupError> {
    let text = home::read_settings(&path)?;
    Config::parse(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        SetupError::Config { path, line, cause: error.message().to_owned() }
    })
}

fn populate(home: &Home, user: &Path, config: &Config, sessions: &Path) -> Result<(), HomeError> {
    let neighbours = config.neighbours();
    home.show("", user, |name| {
        (SETTINGS.contains(&name) || name.ends_with(".md") || neighbours.contains(&name))
            && !SPECIAL.contains(&name)
    })?;
    home.show("plugins", &user.join("plugins"), |name| name != "data")?;
    home.show("rules", &user.join("rules"), |_| true)?;
    // Codex unpacks its built-in skills here whenever they are of another version.
    home.show("skills", &user.join("skills"), |name| name != ".system")?;
    home.copy("installation_id", &user.join("installation_id"))?;
    // Linked even where it is missing, or every turn would download the plugin catalogue.
    home.link(".tmp", &user.join(".tmp"))?;
    let real_path = home.path.canonicalize().unwrap_or_else(|_| home.path.clone());
    home.write("config.toml", &config.moved(user, &real_path))?;
    home::create_private(sessions)?;
    home.link("sessions", sessions)
}

/// The secrets that the user's login and the user's own MCP servers depend on.
fn secrets(config: &Config, env: &ExecEnv) -> Vec<String> {
    let named = config.named_variables();
    let on_bedrock = config.provider().starts_with("amazon-bedrock");
    variables::secrets(env, |name| {
        name == "CODEX_ACCESS_TOKEN"
            || named.contains(&name)
            || (on_bedrock && name.starts_with("AWS_"))
    })
}

fn overrides(config: &Config, env: &ExecEnv, home: &Path, kept: &[String]) -> Vec<(String, Value)> {
    let path = |path: &Path| path.to_string_lossy().into_owned();
    let mut all = Vec::from(SWITCHED_OFF.map(|key| (key.to_owned(), Value::from(false))));
    all.push(("sqlite_home".to_owned(), path(home).into()));
    all.push(("log_dir".to_owned(), path(&home.join("log")).into()));

    // Codex would write this into `config.toml` for a new thread, and omit it for a resumed one.
    let trusted = Table::from_iter([("trust_level".to_owned(), "trusted".into())]);
    let projects = Table::from_iter([(path(&env.dir), trusted.into())]);
    all.push(("projects".to_owned(), projects.into()));

    let mut hidden: Vec<&str> = kept.iter().map(String::as_str).collect();
    // The model's commands get the user's logging variables back.
    for (name, _) in LOGGING {
        hidden.push(name);
        if let Some(value) = env.var(name).and_then(|value| value.to_str()) {
            all.push((format!("shell_environment_policy.set.{name}"), value.into()));
        }
    }
    let (key, value) = config.hiding(&hidden);
    all.push((key.to_owned(), value));
    all
}
