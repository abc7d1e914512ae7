//! Tasks as they are written, before they are repeated, named and linked.

use std::rc::Rc;

use deepcode_types::RunsOn;

use super::tick::Key;
use super::{MAX_TASKS, TaskName, TaskSpec, Work, output, too_many_tasks};
use crate::document::{Entry, Fault, Node, Value, quoted};
use crate::settings::{self, AgentName, Written, first_given, read};

const MAX_ENTRANTS: usize = 16;

type Setter = fn(&mut Draft, &Node) -> Result<(), Fault>;

/// Every key of a task.
const KEYS: &[(&str, Setter)] = &[
    ("name", |task, node| set(&mut task.name, name(node))),
    ("prompt", |task, node| set(&mut task.spec.work, prose(node).map(Work::Prompt))),
    ("command", |task, node| set(&mut task.spec.work, read::lines(node).map(Work::Command))),
    ("needs", |task, node| {
        set(&mut task.needs, node.list(|item| Ok((item.text()?.trim().to_owned(), item.at))))
    }),
    ("foreach", |task, node| {
        set(&mut task.foreach, node.text().map(|glob| glob.trim().to_owned()))
    }),
    ("dir", |task, node| set(&mut task.spec.dir, folder(node))),
    ("agent", |task, node| set(&mut task.spec.agent, read::agent(node))),
    ("model", |task, node| set(&mut task.spec.model, read::word(node))),
    ("paths", |task, node| set(&mut task.spec.paths, read::globs(node))),
    ("check", |task, node| set(&mut task.spec.check, read::lines(node).map(unless_blank))),
    ("repairs", |task, node| set(&mut task.spec.repairs, read::count::<u32>(node))),
    ("timeout", |task, node| set(&mut task.spec.timeout, read::duration(node))),
    ("message", |task, node| set(&mut task.spec.message, prose(node).map(unless_blank))),
    ("max_cost", |task, node| set(&mut task.spec.max_cost, read::cost(node))),
    ("max_tokens", |task, node| set(&mut task.spec.max_tokens, read::tokens(node))),
    ("fallback", |task, node| set(&mut task.spec.fallback, read::agents(node))),
    ("reviewer", |task, node| set(&mut task.spec.reviewer, read::agent(node))),
    ("persona", |task, node| set(&mut task.spec.persona, prose(node).map(unless_blank))),
    ("tools", |task, node| set(&mut task.spec.tools, node.list(tool))),
    ("preset", |task, node| set(&mut task.spec.preset, read::word(node))),
    ("output_schema", |task, node| set(&mut task.spec.output_schema, output::schema(node))),
    ("isolate", |task, node| set(&mut task.spec.isolate, read::boolean(node))),
    ("race", |task, node| set(&mut task.spec.race, entrants(node))),
    ("runs_on", |task, node| set(&mut task.spec.runs_on, read::parsed::<RunsOn>(node))),
];

pub(super) fn keys() -> Vec<&'static str> {
    KEYS.iter().map(|(key, _)| *key).collect()
}

fn set<T>(field: &mut impl From<T>, value: Result<T, Fault>) -> Result<(), Fault> {
    *field = value?.into();
    Ok(())
}

fn name(node: &Node) -> Result<TaskName, Fault> {
    let name = node.text()?.trim().parse().and_then(TaskName::within_limit);
    name.map_err(|error| {
        Fault::new(error).hint("choose another name, or leave it out to have one derived")
    })
}

/// `None` for the root.
fn folder(node: &Node) -> Result<Option<String>, Fault> {
    let text = node.text()?.trim();
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if text.starts_with(['/', '~']) || parts.iter().any(|part| matches!(*part, ".." | ".git")) {
        return Err(Fault::new(format!("{} is not a folder of the repository", quoted(text)))
            .hint("give its path from the repository's root, such as `packages/api`"));
    }
    Ok(unless_blank(parts.join("/")))
}

fn tool(node: &Node) -> Result<String, Fault> {
    let tool = read::word(node)?;
    if tool.contains(',') {
        return Err(node.mismatch("one tool").hint("write each as its own item: [\"a\", \"b\"]"));
    }
    Ok(tool)
}

fn entrants(node: &Node) -> Result<Vec<AgentName>, Fault> {
    match read::agents(node)? {
        agents if agents.len() == 1 => Err(Fault::new("a race takes two or more agents")
            .hint("add another, or name this one as `agent`")),
        agents if agents.len() > MAX_ENTRANTS => {
            Err(Fault::new(format!("a race takes at most {MAX_ENTRANTS} agents")))
        }
        agents => Ok(agents),
    }
}

fn prose(node: &Node) -> Result<String, Fault> {
    Ok(read::lines(node)?.trim_end().to_owned())
}

fn unless_blank(text: String) -> Option<String> {
    Some(text).filter(|text| !text.trim().is_empty())
}

/// What a plan file holds.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) settings: Written,
    pub(super) drafts: Vec<Draft>,
    /// What to say if the file has tasks, and none of them is to run.
    pub(super) finished: Option<Fault>,
    pub(super) notes: Vec<String>,
    /// Which of Task Master's lists was read.
    pub(super) tag: Option<String>,
}

impl Contents {
    pub(super) fn read(root: &Node) -> Result<Self, Fault> {
        let mut contents = Self::default();
        if let Value::List(_) = root.value {
            contents.drafts = tasks(root)?;
            return Ok(contents);
        }
        let entries = root.entries("a plan").map_err(|fault| {
            fault.hint("a plan is a list of tasks, or settings and `tasks`; for one prompt, use `-p PROMPT`")
        })?;
        for entry in entries {
            if &*entry.key == "tasks" {
                contents.drafts = tasks(&entry.node)?;
            } else if !contents.settings.read(entry)? {
                return Err(not_a_setting(&entry.key).at(entry.at));
            }
        }
        Ok(contents)
    }
}

fn not_a_setting(key: &str) -> Fault {
    if keys().contains(&key) {
        Fault::new(format!("`{key}` is a key of a task, not a setting of the run"))
            .hint("move it into a task under `tasks` (in TOML, beneath a `[[tasks]]` line)")
    } else {
        read::unknown_key(key, &[&["tasks"], settings::KEYS].concat())
    }
}

fn tasks(node: &Node) -> Result<Vec<Draft>, Fault> {
    match &node.value {
        Value::Null => Ok(Vec::new()),
        Value::Table(_) => Err(node.mismatch("a list of tasks").hint(
            "start each task with `[[tasks]]` in TOML or `- ` in YAML, and give its name as `name`",
        )),
        _ => match node.items().get(MAX_TASKS) {
            Some(extra) => Err(too_many_tasks().at(extra.at)),
            None => node.list(Draft::read),
        },
    }
}

pub(super) struct Draft {
    /// The task, but for its `name`, `needs` and `item`.
    pub(super) spec: TaskSpec,
    pub(super) name: Option<TaskName>,
    /// Each with its offset.
    pub(super) needs: Vec<(String, usize)>,
    pub(super) foreach: Option<String>,
    /// `None` for a task from the command line.
    pub(super) at: Option<usize>,
    /// What its name is made from if it has none, in place of its first words.
    pub(super) stem: Option<String>,
    /// The positions of further drafts that it needs.
    pub(super) after: Vec<usize>,
    /// Follows the prompt as it is.
    pub(super) context: String,
    /// Another tool wrote it, so `{{item}}` is only text.
    pub(super) is_literal: bool,
    /// Where its file can mark it as done.
    pub(super) key: Option<Key>,
    entries: Rc<[Entry]>,
}

impl Draft {
    pub(super) fn inline(work: Work) -> Self {
        let spec = TaskSpec::new(TaskName::placeholder(), work);
        Self {
            spec,
            name: None,
            needs: vec![],
            foreach: None,
            at: None,
            stem: None,
            after: vec![],
            context: String::new(),
            is_literal: false,
            key: None,
            entries: Rc::default(),
        }
    }

    pub(super) fn prompt(prompt: String, at: usize) -> Self {
        Self { at: Some(at), ..Self::inline(Work::Prompt(prompt)) }
    }

    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        let entries = match &node.value {
            Value::Text(_) | Value::Plain(_) => return Ok(Self::prompt(prose(node)?, node.at)),
            Value::Table(entries) => entries,
            _ => {
                let hint = "a task is a prompt, or a table with `prompt` or `command`";
                return Err(node.mismatch("a task").hint(hint));
            }
        };
        let mut draft = Self { entries: entries.clone(), ..Self::prompt(String::new(), node.at) };
        let mut work = Vec::new();
        for entry in entries.iter() {
            let Some((key, set)) = KEYS.iter().find(|(key, _)| *key == &*entry.key) else {
                return Err(not_a_task_key(&entry.key).at(entry.at));
            };
            if entry.read(|node| set(&mut draft, node))?.is_some()
                && matches!(*key, "prompt" | "command")
            {
                work.push(entry.at);
            }
        }
        let task =
            || draft.name.as_ref().map_or("this task".into(), |name| format!("task `{name}`"));
        match work[..] {
            [_] => draft.validate_combination().map(|()| draft),
            [] => Err(Fault::new(format!("{} has neither `prompt` nor `command`", task()))
                .hint("add a `prompt` for an agent, or a `command` for the shell")),
            [.., second] => Err(Fault::new(format!("{} has both `prompt` and `command`", task()))
                .at(second)
                .hint("keep one; a command that tests the agent's work is the task's `check`")),
        }
    }

    /// Refuses a key that another one would leave without effect.
    fn validate_combination(&self) -> Result<(), Fault> {
        let task = &self.spec;
        let for_agents = first_given([
            ("race", !task.race.is_empty()),
            ("persona", task.persona.is_some()),
            ("tools", task.tools.is_some()),
            ("preset", task.preset.is_some()),
        ]);
        let for_changes = first_given([
            ("check", task.check.is_some()),
            ("paths", !task.paths.is_empty()),
            ("message", task.message.is_some()),
            ("reviewer", task.reviewer.is_some()),
        ]);
        let for_one_agent = first_given([
            ("agent", task.agent.is_some()),
            ("model", task.model.is_some()),
            ("fallback", task.fallback.is_some()),
        ]);
        let refuse = |key: &str, cause: &str, hint: &str| {
            Err(Fault::new(format!("`{key}` {cause}")).at(self.place(key)).hint(hint))
        };
        if let (Some(key), Work::Command(_)) = (for_agents, &task.work) {
            let cause = "is for agents, and this task is a command";
            refuse(key, cause, "remove it, or give the task a `prompt` instead")
        } else if let Some(key) = for_changes.filter(|_| !task.isolate) {
            let cause = "is about a task's change, and with `isolate = false` a task only reads";
            refuse(key, cause, "remove it, or remove `isolate`")
        } else if !task.isolate && matches!(task.runs_on, Some(RunsOn::Label(_))) {
            let cause = "names a worker, and with `isolate = false` a task reads the checkout here";
            refuse("runs_on", cause, "remove it, or remove `isolate`")
        } else if let Some(key) = for_one_agent.filter(|_| !task.race.is_empty()) {
            refuse(
                key,
                "cannot go with `race`, which chooses the task's agents",
                "keep one of the two",
            )
        } else {
            Ok(())
        }
    }

    /// Where `key` is written, or else where the task is.
    pub(super) fn place(&self, key: &str) -> Option<usize> {
        self.entries.iter().find(|entry| &*entry.key == key).map(|entry| entry.at).or(self.at)
    }
}

fn not_a_task_key(key: &str) -> Fault {
    if settings::KEYS.contains(&key) {
        Fault::new(format!("`{key}` is a setting of the run, not a key of a task"))
            .hint("move it to the top of the plan (in TOML, above the first `[[tasks]]`)")
    } else if key.contains(' ') && !keys().contains(&&*key.replace(' ', "_")) {
        Fault::new(format!("unknown key {}", quoted(key)))
            .hint("if this is a prompt that holds `: `, put it in quotes")
    } else {
        read::unknown_key(key, &keys())
    }
}
