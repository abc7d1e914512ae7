//! Where opencode keeps its files, and what it is allowed to write.
//!
//! It finds its folders through the XDG variables, which the model's commands need as they are. So
//! it reads the user's own, and only its database is moved. Its settings, programs and plugins,
//! which the user later runs outside the sandbox, stay read-only.

use std::path::Path;

use serde_json::{Value, json};

use super::opencode_plugins::find_guard;
use crate::backend::home::{self, Home, HomeError};
use crate::backend::protocol::Loose;
use crate::backend::{endpoints, probe, variables};
use crate::{ExecEnv, Program, Stop};

const KEYS: [&str; 11] = [
    "ANTHROPIC_API_KEY",
    "DEEPSEEK_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OPENAI_API_KEY",
    "OPENCODE_API_KEY",
    "OPENCODE_AUTH_CONTENT",
    "OPENROUTER_API_KEY",
    "XAI_API_KEY",
];
const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSIONS: &str = "OPENCODE_PERMISSION";
const DATABASE: &str = "OPENCODE_DB";
const PASSWORD: &str = "OPENCODE_SERVER_PASSWORD";

const FORCED_VARIABLES: [(&str, &str); 3] = [
    ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
    // Only this log shows that a request has failed and is being retried.
    ("OPENCODE_PRINT_LOGS", "1"),
    ("OPENCODE_LOG_LEVEL", "ERROR"),
];

/// It hides the secrets from commands, and allows what opencode asks about by default, so that each
/// request that is left comes from a rule of the user's. The last rule that matches holds, and the
/// wildcards keep ours apart from the user's for the same permission.
const PLUGIN: &str = "export default async () => ({
  'shell.env': async (_, { env }) => { for (const name of HIDDEN) env[name] = undefined; },
  config: async (config) => {
    const usual = { 'external_director?': 'allow', 'doom_loo?': 'allow', 'rea?': 'allow' };
    config.permission = { ...usual, ...config.permission };
    config.experimental = { ...config.experimental, continue_loop_on_deny: true };
  },
});
";

/// The conversation is kept in `folder`.
pub(super) fn set_up(
    program: &mut Program,
    env: &ExecEnv,
    folder: &Path,
) -> Result<Home, Box<dyn std::error::Error>> {
    let xdg = |variable: &str, default: &str| {
        let base = variables::path(env, variable);
        base.unwrap_or_else(|| env.home().join(default)).join("opencode")
    };
    let (config, data) = (xdg("XDG_CONFIG_HOME", ".config"), xdg("XDG_DATA_HOME", ".local/share"));
    let (home, database) = (Home::create(folder.join("home"))?, folder.join("database"));
    let locks = xdg("XDG_STATE_HOME", ".local/state").join("locks");
    let scratch = [database.clone(), data.join("log"), data.join("tool-output"), locks];
    // It does not start unless these exist.
    let needed = [config.clone(), data.join("repos"), xdg("XDG_CACHE_HOME", ".cache").join("bin")];
    scratch.iter().chain(&needed).try_for_each(|path| home::create_private(path))?;
    program.state.extend(scratch);
    program.state.push(home.path.clone());
    // A subscription's token is replaced when it is renewed, so the new one has to be saved.
    let logins = data.join("auth.json");
    let stored: Value = serde_json::from_str(&home::read_settings(&logins)?).unwrap_or_default();
    if stored.as_object().is_some_and(|all| all.values().any(|login| login["type"] == "oauth")) {
        program.state.push(logins);
    } else {
        program.readable.push(logins);
    }
    program.scripts.extend([config.clone(), xdg("XDG_CACHE_HOME", ".cache")]);
    program.readable.extend(variables::path(env, "OPENCODE_CONFIG"));

    let texts = settings_texts(env, &config)?;
    let secrets = secrets(env, &texts.concat());
    let mut providers = [&secrets[..], &["opencode".into()]].concat();
    providers.extend(stored.as_object().into_iter().flat_map(|all| all.keys().cloned()));
    let own = Vec::from_iter(texts.iter().filter_map(|it| home::parse_settings(it, &config).ok()));
    env.refuse_unwatched(|| find_guard(&own, &config, &xdg("XDG_CACHE_HOME", ".cache"), env))?;
    for settings in own {
        program.readable.extend(env.files_named_by(&settings));
        program.hosts.extend(endpoints::in_settings(&settings, env));
        providers.extend(
            settings["provider"].as_object().into_iter().flat_map(|all| all.keys().cloned()),
        );
    }
    program.hosts.extend(providers.iter().flat_map(|name| endpoints::of_provider(name)));
    let mut hidden = secrets.clone();
    hidden.extend([PASSWORD, DATABASE].map(str::to_owned));
    program.keep_env.extend(secrets);
    let plugin =
        home.write("deepcode.js", &PLUGIN.replace("HIDDEN", &json!(hidden).to_string()))?;

    let inline = |name: &str| {
        let text = env.var(name).unwrap_or_default().to_string_lossy();
        home::parse_settings(&text, Path::new(name))
    };
    let (mut settings, mut permissions) = (inline(SETTINGS)?, inline(PERMISSIONS)?);
    let mut plugins = settings["plugin"].items().to_vec();
    plugins.push(plugin.to_string_lossy().into());
    settings["plugin"] = plugins.into();
    // Snapshots are git repositories in the user's folder.
    settings["snapshot"] = false.into();
    permissions["task"] = "deny".into();
    permissions["question"] = "deny".into();

    program.set_env(FORCED_VARIABLES);
    program.env.extend([
        (SETTINGS.into(), settings.to_string().into()),
        (PERMISSIONS.into(), permissions.to_string().into()),
        (DATABASE.into(), database.join("opencode.db").into()),
        // It also serves HTTP on loopback, where any other agent could give it orders.
        (PASSWORD.into(), home::password()?.into()),
    ]);
    Ok(home)
}

fn settings_texts(env: &ExecEnv, config: &Path) -> Result<Vec<String>, HomeError> {
    let inline = env.var(SETTINGS).unwrap_or_default().to_string_lossy().into_owned();
    let files = ["config.json", "opencode.json", "opencode.jsonc"];
    let files = files.map(|name| home::read_settings(&config.join(name)));
    [Ok(inline), variables::file_text(env, "OPENCODE_CONFIG")].into_iter().chain(files).collect()
}

/// The usual keys of model providers, and those that the user's own settings name.
fn secrets(env: &ExecEnv, settings: &str) -> Vec<String> {
    let mut secrets = variables::secrets(env, |name| {
        KEYS.contains(&name) || settings.contains(&format!("{{env:{name}}}"))
    });
    secrets.push(SETTINGS.to_owned());
    secrets
}

/// Moves a conversation to the working directory. Resuming alone leaves it in the old one.
pub(super) async fn move_conversation(
    agent: &Program,
    env: &ExecEnv,
    home: &Home,
    id: &str,
    stop: &Stop,
) -> Result<(), String> {
    let file = home.path.join("conversation.json");
    // Through a file, since a conversation can be of any size.
    let script = r#""$0" export "$1" > "$2" && exec "$0" import "$2""#;
    let mut argv = vec!["/bin/sh".into(), "-c".into(), script.into()];
    argv.extend(agent.argv.iter().take(1).cloned().chain([id.into(), file.into()]));
    let reply = probe::ask(env, Program { argv, ..agent.clone() }, stop).await?;
    if reply.success { Ok(()) } else { Err(reply.stderr) }
}

/// The provider's words, if this line of the log says that one of the agent's requests failed.
pub(super) fn failed_request(line: &str) -> Option<&str> {
    let (fields, cause) = line.split_once(" error.error=")?;
    // The small model only names the conversation.
    (fields.contains(r#"message="stream error""#) && fields.contains("small=false"))
        .then(|| cause.trim_matches('"').trim_start_matches("AI_APICallError: "))
}
