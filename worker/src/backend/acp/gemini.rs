//! A private home for Gemini CLI, which shows it the user's settings and login.

use std::path::Path;

use serde_json::{Value, json};

use super::{gemini_hooks, gemini_policies};
use crate::backend::home::{self, Home};
use crate::backend::protocol::Loose;
use crate::backend::{endpoints, variables};
use crate::{ExecEnv, Program};

const KEYS: [&str; 4] = [
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_ACCESS_TOKEN",
];

/// The entries of the user's folder that are Gemini CLI's scratch state, or that we rewrite.
const PRIVATE: [&str; 4] = ["tmp", "history", "projects.json", "settings.json"];

const FORCED_VARIABLES: [(&str, &str); 6] = [
    // It sets this for the model's commands, and we may have been started by one.
    ("GEMINI_CLI", ""),
    // Bash expands this, and runs the script before each command.
    ("BASH_ENV", "${GEMINI_CLI_HOME}/before-commands.sh"),
    // Its own sandbox cannot start inside ours.
    ("GEMINI_SANDBOX", "false"),
    ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ("NO_BROWSER", "true"),
];

/// The conversation is kept in `folder`.
pub(super) fn set_up(
    program: &mut Program,
    env: &ExecEnv,
    folder: &Path,
) -> Result<Home, Box<dyn std::error::Error>> {
    let user = variables::path(env, "GEMINI_CLI_HOME").unwrap_or_else(|| env.home());
    gemini_hooks::require_none(env, &user.join(".gemini"))?;
    let home = Home::create(folder.join("home"))?;
    home.show("", &user, |name| matches!(name, ".agents" | ".env"))?;
    home.show(".gemini", &user.join(".gemini"), |name| !PRIVATE.contains(&name))?;

    gemini_policies::provide(program, &home, &user, env)?;

    // Conversations are filed by project. Whatever the directory, it is given the same name.
    let chats = folder.join("chats");
    home::create_private(&chats)?;
    home::create_private(&home.path.join(".gemini/tmp/task"))?;
    home.link(".gemini/tmp/task/chats", &chats)?;
    let projects = json!({ "projects": { env.cwd().to_string_lossy(): "task" } });
    home.write(".gemini/projects.json", &projects.to_string())?;

    let path = user.join(".gemini/settings.json");
    let text = home::read_settings(&path)?;
    let secrets = variables::secrets(env, |name| {
        KEYS.contains(&name)
            || text.contains(&format!("${name}\""))
            || text.contains(&format!("${{{name}}}"))
    });
    let mut settings = home::parse_settings(&text, &path)?;
    *entry(&mut settings, &["experimental", "enableAgents"]) = false.into();
    // The sandbox would refuse its host, and name that in every summary.
    *entry(&mut settings, &["privacy", "usageStatisticsEnabled"]) = false.into();
    let excluded = entry(&mut settings, &["tools", "exclude"]);
    let mut all = [excluded.items(), &[json!("invoke_agent")]].concat();
    // It reads only the working folder's own file.
    for file in gemini_hooks::project_files(env) {
        all.extend_from_slice(gemini_hooks::read(&file)?["tools"]["exclude"].items());
    }
    *excluded = all.into();
    // A key alone is enough for a new conversation, but not for loading one.
    let has_key = variables::value(env, "GEMINI_API_KEY").is_some();
    if has_key && settings["security"]["auth"]["selectedType"].is_null() {
        *entry(&mut settings, &["security", "auth", "selectedType"]) = "gemini-api-key".into();
    }
    home.write(".gemini/settings.json", &settings.to_string())?;

    // Its own redaction would also hide what the user passes on purpose. The condition spares a
    // shell script that starts Gemini CLI.
    let mut script = variables::file_text(env, "BASH_ENV")?;
    let unset = variables::unsetting(&secrets);
    script += &format!("\nif [ -n \"${{GEMINI_CLI-}}\" ]; then :{unset}\nfi\n");
    home.write("before-commands.sh", &script)?;

    program.set_env(FORCED_VARIABLES);
    program.env.push(("GEMINI_CLI_HOME".into(), home.path.clone().into()));
    program.keep_env.extend(secrets);
    program.state.push(chats);
    home.give_to(program, env);
    program.readable.extend(env.files_named_by(&settings));
    program.has_guards = !settings["hooks"].is_null();
    program.hosts.extend(endpoints::of_provider("gemini"));
    program.hosts.extend(endpoints::in_settings(&settings["mcpServers"], env));
    program.hosts.extend(endpoints::in_variables(env, &["GOOGLE_*", "GEMINI_*", "CODE_ASSIST_*"]));
    if let Some(region) = variables::value(env, "GOOGLE_CLOUD_LOCATION") {
        program.hosts.extend(endpoints::of_vertex(&region.to_string_lossy()));
    }
    Ok(home)
}

/// A nested setting, with objects made on the way.
fn entry<'a>(settings: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(settings, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    })
}
