//! What Claude Code's settings ask of the sandbox, and the settings that a slot lacks.

use std::path::Path;

use deepcode_text::shell_word;
use serde_json::{Value, json};

use super::guards::PROJECT_FILES;
use super::prefix;
use crate::backend::checkout::{is_tracked, point_to_checkout};
use crate::backend::home::{self, Home, HomeError};
use crate::backend::protocol::Loose;
use crate::backend::{endpoints, variables};
use crate::network::PROXY_VARIABLES;
use crate::{ExecEnv, Host, Program};

pub(super) struct Settings {
    /// The user's, with the checkout's that git ignores laid over them.
    pub merged: Value,
    is_changed: bool,
    /// The MCP servers: the user's for every project, and for this one.
    pub servers: Value,
    /// `.claude.json`, without what it has on other projects.
    profile: Value,
    /// Whether the slot's own settings have hooks or plugins.
    has_project_hooks: bool,
}

/// Claude Code passes over a file that does not parse, and so do we.
pub(super) fn read_json(path: &Path) -> Result<Value, HomeError> {
    let text = if path.is_file() { home::read_settings(path)? } else { String::new() };
    Ok(serde_json::from_str(&text).unwrap_or_default())
}

pub(super) fn may_have_hooks(settings: &Value) -> bool {
    ["hooks", "enabledPlugins"].iter().any(|key| !settings[key].is_null())
}

impl Settings {
    pub fn read(folder: &Path, profile: &Path, env: &ExecEnv) -> Result<Self, HomeError> {
        let mut profile = read_json(profile)?;
        let local_servers = super::project::move_to_slot(&mut profile, env);
        let (mut merged, mut is_changed, mut has_project_hooks) =
            (read_json(&folder.join("settings.json"))?, false, false);
        for (folder, name) in project_files(env) {
            let name = &*name;
            match &env.checkout {
                // `.worktreeinclude` may have put it in the slot.
                Some(checkout)
                    if !is_tracked(env, name)
                        && read_json(&env.dir.join(name))? != read_json(&checkout.join(name))? =>
                {
                    let mut ignored = read_json(&checkout.join(name))?;
                    // They are passed on in a form that holds in a slot, and the rest only loosens.
                    ignored.as_object_mut().map(|it| it.remove("permissions"));
                    point_to_checkout(&mut ignored, (checkout, folder), env);
                    run_hooks_in(&mut ignored, &env.dir.join(folder), env);
                    is_changed |= ignored.as_object().is_some_and(|it| !it.is_empty());
                    lay(&mut merged, ignored);
                }
                _ => has_project_hooks |= may_have_hooks(&read_json(&env.dir.join(name))?),
            }
        }
        Ok(Self {
            merged,
            is_changed,
            servers: json!([profile["mcpServers"], local_servers]),
            profile,
            has_project_hooks,
        })
    }

    pub fn variable(&self, name: &str, env: &ExecEnv) -> Option<String> {
        let inherited =
            variables::value(env, name).map(|value| value.to_string_lossy().into_owned());
        self.merged["env"][name].as_str().map(String::from).or(inherited)
    }

    pub fn is_on(&self, switch: &str, env: &ExecEnv) -> bool {
        let value = self.variable(switch, env).unwrap_or_default();
        matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on")
    }

    /// Writes the settings to `home`, and gives `program` the files and hosts that they name.
    pub fn provide(
        &mut self,
        program: &mut Program,
        home: &Home,
        env: &ExecEnv,
    ) -> Result<(), HomeError> {
        // The gateway uses the proxy. Claude Code must use the gateway.
        if let Some(Value::Object(set)) = self.merged.get_mut("env") {
            for name in PROXY_VARIABLES.iter().chain(&["no_proxy", "NO_PROXY"]) {
                let value = set.remove(*name);
                self.is_changed |= value.is_some();
                program.env.extend(value.map(|value| (name.into(), value.text().into())));
            }
        }
        if self.profile.is_object() {
            home.write(".claude.json", &self.profile.to_string())?;
        }
        let mut written = self.merged.clone();
        if prefix::put_guards_in_a_shell(&mut written) || self.is_changed {
            home.write("settings.json", &written.to_string())?;
        }
        program.has_guards = self.has_project_hooks || may_have_hooks(&self.merged);
        program.readable.extend(env.files_named_by(&json!([self.merged, self.servers])));
        for name in ["NODE_EXTRA_CA_CERTS", "CLAUDE_CODE_CLIENT_CERT"] {
            program.readable.extend(self.variable(name, env).map(Into::into));
        }
        program.hosts = self.hosts(env);
        Ok(())
    }

    fn hosts(&self, env: &ExecEnv) -> Vec<Host> {
        let variable = |name| self.variable(name, env);
        let mut hosts = endpoints::of_provider("anthropic");
        hosts.extend(endpoints::in_variables(env, &["ANTHROPIC_*", "AWS_ENDPOINT_*"]));
        hosts.extend(endpoints::in_settings(&json!([self.merged["hooks"], self.servers]), env));
        let set = self.merged["env"].as_object().into_iter().flatten();
        hosts.extend(
            set.filter(|(name, _)| name.starts_with("ANTHROPIC_"))
                .filter_map(|(_, it)| Host::of_url(it.text())),
        );
        let on_aws =
            ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS"];
        if on_aws.iter().any(|switch| self.is_on(switch, env)) {
            let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION"));
            hosts.extend(endpoints::of_bedrock(region.as_deref().unwrap_or("us-east-1")));
        }
        if self.is_on("CLAUDE_CODE_USE_VERTEX", env) {
            hosts.extend(endpoints::of_vertex(
                variable("CLOUD_ML_REGION").as_deref().unwrap_or("us-east5"),
            ));
        }
        if self.is_on("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", env) {
            hosts.extend(endpoints::parse(
                "claude.googleapis.com oauth2.googleapis.com sts.googleapis.com",
            ));
        }
        if let Some(resource) = variable("ANTHROPIC_FOUNDRY_RESOURCE") {
            hosts.extend(endpoints::parse(&format!(
                "{resource}.services.ai.azure.com login.microsoftonline.com"
            )));
        }
        hosts
    }
}

/// Gives `program` the plugins that are installed from a local folder, and their MCP servers' hosts.
pub(super) fn provide_plugins(
    program: &mut Program,
    plugins: &Path,
    env: &ExecEnv,
) -> Result<(), HomeError> {
    let (catalogues, installed) = (
        read_json(&plugins.join("known_marketplaces.json"))?,
        read_json(&plugins.join("installed_plugins.json"))?,
    );
    let catalogues = catalogues.as_object().into_iter().flat_map(|all| all.values());
    program
        .readable
        .extend(catalogues.filter_map(|it| it["installLocation"].as_str()).map(Into::into));
    let installed = installed["plugins"].as_object().into_iter().flat_map(|all| all.values());
    for folder in installed.flat_map(Loose::items).filter_map(|it| it["installPath"].as_str()) {
        program.readable.push(folder.into());
        program
            .hosts
            .extend(endpoints::in_settings(&read_json(&Path::new(folder).join(".mcp.json"))?, env));
    }
    Ok(())
}

/// The settings files from the root down to the working folder, each with the folder that it is for.
fn project_files(env: &ExecEnv) -> Vec<(&Path, String)> {
    let files = |folder| {
        PROJECT_FILES.map(|name| (folder, Path::join(folder, name).to_string_lossy().into()))
    };
    env.folders().into_iter().flat_map(files).collect()
}

/// The hooks of the folders above the working one, which Claude Code does not look for.
pub(super) fn outer_hooks(env: &ExecEnv) -> Result<Value, HomeError> {
    let mut hooks = Value::Null;
    for (folder, name) in
        project_files(env).into_iter().filter(|(it, _)| env.dir.join(it) != env.cwd())
    {
        let mut settings = read_json(&env.dir.join(name))?;
        run_hooks_in(&mut settings, &env.dir.join(folder), env);
        lay(&mut hooks, settings.get_mut("hooks").map(Value::take).unwrap_or_default());
    }
    Ok(hooks)
}

/// Has the hooks of `settings` run as if Claude Code had been started in `folder`.
fn run_hooks_in(settings: &mut Value, folder: &Path, env: &ExecEnv) {
    if folder == env.cwd() {
        return;
    }
    let folder = folder.components().as_path().to_string_lossy();
    let events = settings.get_mut("hooks").and_then(Value::as_object_mut).into_iter();
    let groups =
        events.flat_map(|events| events.values_mut()).filter_map(Value::as_array_mut).flatten();
    for hook in groups.filter_map(|group| group.get_mut("hooks")?.as_array_mut()).flatten() {
        if !hook["command"].is_string() {
            continue;
        }
        let command = prefix::as_shell_command(hook);
        hook["command"] = format!(
            "cd {} && export CLAUDE_PROJECT_DIR=\"$PWD\" || exit 2\n{command}",
            shell_word(&folder)
        )
        .into();
        hook.as_object_mut().map(|hook| hook.remove("args"));
    }
}

/// As Claude Code merges its files: tables by key, and lists one after the other.
pub(super) fn lay(beneath: &mut Value, over: Value) {
    match (beneath, over) {
        (Value::Object(beneath), Value::Object(over)) => {
            over.into_iter()
                .for_each(|(key, value)| lay(beneath.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(beneath), Value::Array(over)) => beneath.extend(over),
        (_, Value::Null) => {}
        (beneath, over) => *beneath = over,
    }
}
