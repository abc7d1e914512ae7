//! A JSON Schema for plans and config files, for editors.
//!
//! Its keys are the loader's own, so none can be missing. A test fails until a new key is described
//! here, and puts an example of each kind of value through the loader.

use Kind::*;
use serde_json::{Map, Value, json};

use super::draft;
use crate::settings;

#[derive(Clone, Copy)]
enum Kind {
    Text,
    /// One text, or a list of them.
    Texts,
    Agent,
    Agents,
    Folder,
    Folders,
    /// Like `Folders`, or beside the checkout.
    Paths,
    Count,
    Places,
    Boolean,
    Duration,
    Cost,
    Tokens,
    Size,
    Sandbox,
    Prices,
    CustomAgents,
    Providers,
    PermissionMode,
    Rules,
    Presets,
    Plugins,
    Servers,
    Schema,
}

const SETTINGS: &[(&str, Kind, &str)] = &[
    ("agent", Agent, "The agent for prompts. Default: the first one installed."),
    ("model", Text, "The model for that agent. Default: the agent's own."),
    ("jobs", Places, "Agents at once in this run; at most `max_agents`."),
    (
        "max_agents",
        Places,
        "Agents at once on the repository. Only your own config raises it above 5.",
    ),
    (
        "check",
        Text,
        "The shell command that the merged tree must pass. Default: the project's tests.",
    ),
    (
        "setup",
        Text,
        "A shell command that readies a worktree. It should be quick when there is nothing to do.",
    ),
    ("base", Text, "The commit to start from."),
    ("into", Text, "The branch to land on, created if need be. Default: the current branch."),
    ("check_jobs", Places, "Checks at once. Default: as many as fit on the machine, up to 5."),
    (
        "speculate",
        Boolean,
        "Start a task once its needs are merged, before their verdict. Default: true.",
    ),
    ("repairs", Count, "How often a conflict or a failed check goes back to the task. Default: 2."),
    ("timeout", Duration, "For one attempt, and for one check. Default: 1h."),
    ("idle_timeout", Duration, "An agent that is silent for this long is ended. Default: 15m."),
    ("protect", Texts, "Globs that no task may change."),
    ("warm", Texts, "Globs of more ignored folders that stay in a worktree between tasks."),
    ("allow_secrets", Texts, "Globs of files that may land with a key or a token in them."),
    ("max_file_size", Size, "A larger file goes back for repair. Default: 50MB."),
    ("reviewer", Agent, "An agent that reads each task's work before it may land."),
    ("sandbox", Sandbox, "What tasks may write to. Default: workspace-write."),
    ("readable", Paths, "More files and folders that tasks may read, such as ../sibling."),
    ("writable", Folders, "More folders that tasks may write to, and sockets that they may use."),
    ("network", Texts, "More hosts that tasks may reach, or \"open\" or \"off\"."),
    ("pass_env", Texts, "Secret-looking variables that tasks may see."),
    ("withhold_env", Texts, "Variables that tasks and checks are meant to go without."),
    ("worktree_root", Folder, "Where worktrees are kept."),
    ("remote", Text, "The NATS server that hands attempts and checks to workers."),
    (
        "runs_on",
        Text,
        "The label of the workers for tasks and the check, or \"local\". Default: any.",
    ),
    ("check_runs_on", Text, "Like `runs_on`, for the check alone."),
    ("send_included", Boolean, "Give workers the files that .worktreeinclude names."),
    ("no_verify", Boolean, "Skip the repository's commit hooks."),
    ("max_cost", Cost, "US dollars for the whole run."),
    ("max_tokens", Tokens, "Tokens for the whole run."),
    ("fallback", Agents, "Agents that take over a task when its own is out of quota."),
    ("prices", Prices, "US dollars per million tokens, by model or agent."),
    ("agents", CustomAgents, "Other agent CLIs. Only your own config can define them."),
    ("providers", Providers, "More model endpoints. Only your own config can define them."),
    ("native_model", Text, "The built-in agent's model, where `model` is another agent's."),
    ("permission_mode", PermissionMode, "What the built-in agent may do without asking."),
    ("rules", Rules, "Rules for the built-in agent's tool calls. The last match wins."),
    ("context", Tokens, "The window of the built-in agent's model."),
    ("preset", Text, "What the built-in agent is made of: standard, minimal, code, or your own."),
    ("presets", Presets, "More presets. Only your own config can define them."),
    ("plugins", Plugins, "Each plugin's folder, or false. Only your own config can define them."),
    ("mcp_servers", Servers, "MCP servers. Only your own config can define them."),
    ("max_steps", Places, "The most steps in one turn of the built-in agent. Default: 500."),
    ("review", Boolean, "Hold the work that passed the check until `deepcode land`."),
    ("push", Boolean, "Push what has landed."),
    ("pr", Boolean, "Push what has landed, and open a pull request for it."),
    ("pr_per_task", Boolean, "Give each task a branch and a pull request of its own."),
    ("uncommitted", Boolean, "Start from the checkout's files, and return uncommitted edits."),
    ("tick", Boolean, "Mark each task as done in the plan's file, in that task's commit."),
    ("fetch", Boolean, "For a scheduled job: start from the upstream's newest commit."),
    ("time_limit", Duration, "For a scheduled job: how long a whole run may take."),
    ("tasks_from", Text, "For a scheduled job: a command that lists its tasks."),
    ("notify", Text, "A command that gets the run's JSON when it ends or needs a person."),
];

const TASK: &[(&str, Kind, &str)] = &[
    ("name", Text, "Default: one made from the prompt or the command."),
    ("prompt", Text, "What the agent is to do."),
    ("command", Text, "A shell command, in place of an agent."),
    ("needs", Texts, "The tasks whose work this one starts from."),
    (
        "foreach",
        Text,
        "A glob: one task for each match, with {{item}} in a prompt or $DEEPCODE_ITEM in a command.",
    ),
    ("dir", Text, "The folder that it starts in, from the repository's root."),
    ("agent", Agent, "This task's agent."),
    ("model", Text, "This task's model."),
    ("paths", Texts, "Globs of what it may change. A change outside them goes back for repair."),
    ("check", Text, "A shell command that runs in its own worktree, before the merge."),
    ("repairs", Count, "How often a conflict or a failed check goes back to it."),
    ("timeout", Duration, "For one attempt."),
    ("message", Text, "Its commit message."),
    ("max_cost", Cost, "US dollars for this task."),
    ("max_tokens", Tokens, "Tokens for this task."),
    ("fallback", Agents, "Agents that take over when its own is out of quota."),
    ("reviewer", Agent, "An agent that reads its work before it may land."),
    ("persona", Text, "Added to the agent's system prompt."),
    ("tools", Texts, "The only tools that the agent may use."),
    ("preset", Text, "What the built-in agent is made of, for this task."),
    ("output_schema", Schema, "A JSON Schema that its answer must fit."),
    ("runs_on", Text, "The label of the workers that may run it, or \"local\"."),
    ("isolate", Boolean, "With false, it only reads the checkout, and merges nothing."),
    ("race", Agents, "Run it on each of these agents; the first to pass its check wins."),
];

impl Kind {
    fn schema(self) -> Value {
        let one_or_more =
            |one: Self| json!({"anyOf": [{"type": "array", "items": one.schema()}, one.schema()]});
        let quantity = |number: &str, examples: Value| json!({"type": ["string", number], "exclusiveMinimum": 0, "examples": examples});
        let named = |each: Value| json!({"type": "object", "additionalProperties": each});
        match self {
            Text => json!({"type": "string"}),
            Texts => one_or_more(Text),
            Agent => {
                json!({"type": "string", "examples": ["claude", "codex", "opencode", "gemini", "native"]})
            }
            Agents => one_or_more(Agent),
            Folder => json!({"type": "string", "pattern": "^[/~]"}),
            Folders => one_or_more(Folder),
            Paths => {
                let path = json!({"type": "string", "pattern": "^([/~]|\\.\\.)"});
                json!({"anyOf": [{"type": "array", "items": path}, path]})
            }
            Count => json!({"type": "integer", "minimum": 0}),
            Places => json!({"type": "integer", "minimum": 1}),
            Boolean => json!({"type": "boolean"}),
            Duration => quantity("number", json!(["90s", "10m", "1h30m"])),
            Cost => quantity("number", json!([2.5, "$2.50"])),
            Tokens => quantity("integer", json!(["200k", "1.5M"])),
            Size => quantity("integer", json!(["50MB", "1GB"])),
            Sandbox => json!({"enum": ["read-only", "workspace-write", "danger-full-access"]}),
            Prices => {
                let price = json!({"type": ["number", "string"], "minimum": 0});
                named(json!({
                    "type": "object",
                    "properties": {"input": price, "cached_input": price, "output": price},
                    "required": ["input", "output"],
                    "additionalProperties": false,
                }))
            }
            CustomAgents => named(json!({"type": "object", "required": ["command"]})),
            Plugins => named(json!({"type": ["string", "boolean"]})),
            Providers | Presets | Servers => named(json!({"type": "object"})),
            PermissionMode => json!({"enum": ["plan", "default", "full-auto"]}),
            Rules => Texts.schema(),
            Schema => json!({"type": ["object", "string"]}),
        }
    }
}

fn properties(keys: &[&str], described: &[(&str, Kind, &str)]) -> Map<String, Value> {
    let property = |key: &&str| {
        let found = described.iter().find(|(name, ..)| name == key);
        let schema = found.map_or(json!({}), |(_, kind, description)| {
            let mut schema = kind.schema();
            schema["description"] = json!(description);
            schema
        });
        ((*key).to_owned(), schema)
    };
    keys.iter().map(property).collect()
}

/// In draft 7, which every editor reads. It knows keys and types; `--dry-run` checks the rest.
pub fn json_schema() -> Value {
    let task = json!({"$ref": "#/definitions/task"});
    let mut top = properties(settings::KEYS, SETTINGS);
    top.insert(
        "tasks".into(),
        json!({"description": "The tasks.", "type": "array", "items": task}),
    );
    top.insert("$schema".into(), Text.schema());
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "deepcode plan",
        "description": "Settings and `tasks`, or only a list of tasks.",
        "type": ["object", "array"],
        "items": task,
        "properties": top,
        "patternProperties": {"^x-": {}},
        "additionalProperties": false,
        "definitions": {
            "task": {
                "description": "A prompt, or a table with `prompt` or `command`.",
                "type": ["object", "string"],
                "properties": properties(&draft::keys(), TASK),
                "additionalProperties": false,
                "if": {"type": "object"},
                "then": {"oneOf": [{"required": ["prompt"]}, {"required": ["command"]}]},
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::super::{Contents, Syntax};
    use super::*;

    fn example(kind: Kind) -> Value {
        match kind {
            Text => json!("word"),
            Texts => json!(["ONE", "TWO"]),
            Agent => json!("codex"),
            Agents => json!(["claude", "codex"]),
            Folder => json!("/a"),
            Folders => json!(["/a", "/b"]),
            Paths => json!(["/a", "../b"]),
            Count => json!(0),
            Places => json!(1),
            Boolean => json!(true),
            Duration => json!("1h30m"),
            Cost => json!("$2.50"),
            Tokens => json!("200k"),
            Size => json!("50MB"),
            Sandbox => json!("read-only"),
            Prices => json!({"codex": {"input": 1, "cached_input": 0.1, "output": 10}}),
            CustomAgents => json!({"mine": {"command": ["mine"]}}),
            Providers => json!({"lab": {"base_url": "https://example.com/v1"}}),
            PermissionMode => json!("plan"),
            Presets => json!({"mine": {"tools": ["bash"]}}),
            Plugins => json!({"kit": "/a", "other": false}),
            Servers => json!({"files": {"command": "serve", "args": ["."]}}),
            Rules => json!(["deny bash(git push *)"]),
            Schema => json!({"type": "object"}),
        }
    }

    /// Whether the schema takes `plan`, and whether the loader does.
    fn verdicts(plan: &Value) -> (bool, bool) {
        let loaded =
            Syntax::Json.parse(&plan.to_string(), 0).and_then(|root| Contents::read(&root));
        (jsonschema::is_valid(&json_schema(), plan), loaded.is_ok())
    }

    #[test]
    fn every_key_is_described_with_a_type_that_the_loader_takes() {
        let setting: fn(&str, Value) -> Value = |key, value| json!({key: value});
        let task: fn(&str, Value) -> Value = |key, value| match key {
            "prompt" | "command" => json!([{key: value}]),
            _ => json!({"tasks": [{"prompt": "p", key: value}]}),
        };
        for (keys, described, plan) in
            [(settings::KEYS, SETTINGS, setting), (&draft::keys(), TASK, task)]
        {
            for key in keys {
                let found = described.iter().find(|(name, ..)| name == key);
                let (_, kind, _) =
                    found.unwrap_or_else(|| panic!("describe `{key}` in {}", file!()));
                assert_eq!(verdicts(&plan(key, example(*kind))), (true, true), "{key}");
                assert_eq!(verdicts(&plan(key, json!([[1]]))), (false, false), "{key}");
            }
        }
    }

    #[test]
    fn the_schema_and_the_loader_agree_on_a_plan_s_shape() {
        for plan in
            [json!(["a"]), json!({"$schema": "s", "x-a": 1, "protect": "a", "tasks": ["a"]})]
        {
            assert_eq!(verdicts(&plan), (true, true), "{plan}");
        }
        for plan in [
            json!("a"),
            json!({"chek": "a"}),
            json!({"jobs": 0}),
            json!([{"name": "a"}]),
            json!([{"prompt": "a", "command": "b"}]),
            json!([{"prompt": "a", "jobs": 1}]),
        ] {
            assert_eq!(verdicts(&plan), (false, false), "{plan}");
        }
    }
}
