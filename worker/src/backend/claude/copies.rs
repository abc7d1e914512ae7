//! The guards that Claude Code would start without the [prefix](super::prefix).
//!
//! One with `args` is in a file that we cannot rewrite, and there is no way to switch off one hook.
//! So it runs beside a watched copy that has a shell command, and either can block. A guard that can
//! have no such copy is refused.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::guards::PROJECT_FILES;
use super::other_hooks::{in_front_matter, roots};
use super::plugin::Plugin;
use super::prefix::as_shell_command;
use super::settings::{lay, outer_hooks, read_json};
use crate::ExecEnv;
use crate::backend::home::HomeError;
use crate::backend::protocol::Loose;
use crate::sandbox::GUARD_EVENTS;

/// These kinds read files or ask a server, in a process that also does other work.
const UNWATCHABLE_TYPES: [&str; 2] = ["agent", "mcp_tool"];

pub(super) struct Copies {
    /// As a `hooks` object, or null.
    pub hooks: Value,
    /// The description of a guard that cannot be watched.
    pub unwatched: Option<String>,
}

impl Copies {
    /// `user` is the user's settings, `folder` their folder, and `home` the private home.
    pub fn new(
        user: &Value,
        company: &Value,
        folder: &Path,
        home: &Path,
        env: &ExecEnv,
    ) -> Result<Self, HomeError> {
        let mut this = Self { hooks: Value::Null, unwatched: None };
        this.add(&company["hooks"], "your company's settings", as_shell_command);
        if company["allowManagedHooksOnly"] == true && !this.hooks.is_null() {
            this.unwatched = Some("a hook with `args` in your company's settings".into());
        }
        this.note_type(&user["hooks"], "your settings");
        this.note_type(&outer_hooks(env)?, "the project's settings");
        let mut settings = user.clone();
        for name in PROJECT_FILES {
            let project = read_json(&env.cwd().join(name))?;
            this.add(&project["hooks"], name, as_shell_command);
            lay(&mut settings, project);
        }
        lay(&mut settings, company.clone());

        let mut roots = roots(folder, env);
        let switches = settings["enabledPlugins"].as_object().into_iter().flatten();
        for (id, _) in switches.filter(|(_, is_on)| **is_on != false) {
            let Some(plugin) = Plugin::find(id, &folder.join("plugins"))? else { continue };
            let data = id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
            let data = home.join("plugins/data").join(data);
            let options = plugin.options(&settings["pluginConfigs"][id]["options"]);
            let place = format!("the plugin {id}");
            for hooks in plugin.hooks()? {
                this.add(&hooks, &place, |hook| plugin.command(hook, &data, &options));
                // Its own hooks run under that policy, but our copies do not.
                if company["allowManagedHooksOnly"] == true
                    && company["enabledPlugins"][id] == true
                    && guards(&hooks).any(|(.., guard)| guard["args"].is_array())
                {
                    this.unwatched = Some(format!("a hook with `args` in {place}"));
                }
            }
            roots.push(plugin.root);
        }
        let declared = in_front_matter(&roots).into_iter().find(|(_, hooks)| is_unwatchable(hooks));
        let declared = declared.map(|(file, _)| format!("a hook in {}", file.display()));
        this.unwatched = this.unwatched.or(declared);
        Ok(this)
    }

    fn add(&mut self, hooks: &Value, place: &str, command: impl Fn(&Value) -> String) {
        self.note_type(hooks, place);
        for (event, group, guard) in guards(hooks).filter(|(.., it)| it["args"].is_array()) {
            let (mut group, mut copy) = (group.clone(), guard.clone());
            copy["command"] = command(guard).into();
            copy.as_object_mut().map(|copy| copy.remove("args"));
            group["hooks"] = json!([copy]);
            lay(&mut self.hooks, json!({ event: [group] }));
        }
    }

    fn note_type(&mut self, hooks: &Value, place: &str) {
        let mut types = guards(hooks).map(|(.., guard)| guard["type"].text());
        if let Some(kind) = types.find(|it| UNWATCHABLE_TYPES.contains(it)) {
            self.unwatched = Some(format!("a hook of the type `{kind}` in {place}"));
        }
    }
}

/// Each hook that can block, with its event and its group.
fn guards(hooks: &Value) -> impl Iterator<Item = (&'static str, &Value, &Value)> {
    let groups = GUARD_EVENTS
        .into_iter()
        .flat_map(|event| hooks[event].items().iter().map(move |it| (event, it)));
    let all = groups
        .flat_map(|(event, group)| group["hooks"].items().iter().map(move |it| (event, group, it)));
    all.filter(|(.., guard)| guard["async"] != true)
}

/// Of `hooks` in front matter. They hold only while their file is in use, so a copy cannot stand in.
fn is_unwatchable(yaml: &str) -> bool {
    static KEYS: LazyLock<Regex> = LazyLock::new(|| {
        let types = UNWATCHABLE_TYPES.join("|");
        Regex::new(&format!(r#"[\s{{,"']args["']?\s*:|type["']?\s*:\s*["']?({types})\b"#))
            .expect("a valid pattern")
    });
    GUARD_EVENTS.iter().any(|event| yaml.contains(event)) && KEYS.is_match(yaml)
}
