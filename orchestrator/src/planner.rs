//! From a goal to a plan: an agent reads the repository and proposes tasks.
//!
//! The planner is an ordinary read-only task in a run of its own. What it answers is not trusted:
//! only its `tasks` are taken, so every setting stays the user's.

use deepcode_config::Fault;
use deepcode_config::plan::{InputError, Plan, PlanRequest, PlanSource, TaskName, TaskSpec, Work};
use deepcode_config::settings::{Layer, Settings};
use deepcode_run::RunState;
use deepcode_worker::Usage;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::{Error, Prepared, Request, Result, Workspace};

/// A goal, and the flags for the run that will do it.
pub struct Planner {
    workspace: Workspace,
    text: String,
    flags: Layer,
    settings: Settings,
}

/// A valid plan that a planner wrote.
pub struct Proposal {
    /// The flags that are worth keeping with the plan, as its settings.
    settings: Map<String, Value>,
    tasks: Vec<Value>,
}

impl Planner {
    /// Checks the flags and the machine as the planned run will, so that nothing is spent in vain.
    pub fn new(workspace: &Workspace, text: String, flags: Layer) -> Result<Self> {
        if text.trim().is_empty() {
            let fault = Fault::new("the goal is empty").hint("say what is to be done");
            return Err(InputError::from(fault).into());
        }
        let inline = vec![Work::Prompt("plan".into())];
        let request = PlanRequest { inline, flags: flags.clone(), ..PlanRequest::default() };
        let settings = workspace.prepare(request)?.state().spec.settings.clone();
        Ok(Self { workspace: workspace.clone(), text, flags, settings })
    }

    /// Whether `run` is one that a planner works in.
    pub fn is_planning(run: &RunState) -> bool {
        matches!(run.tasks(), [task] if task.spec.output_schema == Some(schema()))
    }

    /// What the planner of `run` was asked for.
    pub fn goal(run: &RunState) -> Option<&str> {
        let prompt = run.tasks().first().filter(|_| Self::is_planning(run))?.spec.work.text();
        Some(prompt.split_once("<goal>\n")?.1.rsplit_once("\n</goal>")?.0)
    }

    /// The run that carries out `tasks`: what a person has made of the answer of the `planning` run.
    /// They are trusted no more than that answer.
    pub fn prepare_edited(
        workspace: &Workspace,
        planning: &RunState,
        tasks: Vec<Value>,
    ) -> Result<Prepared> {
        let settings = planning.spec.settings.clone();
        let (agent, review) = (settings.workers.agent.clone(), Some(settings.checks.review));
        let flags = Layer { agent, review, ..Layer::default() };
        let planner = Self { workspace: workspace.clone(), text: String::new(), flags, settings };
        planner.prepare(&Proposal { settings: Map::new(), tasks }, planning.usage)
    }

    /// The run in which the planner works. It checks nothing and creates no branch.
    pub fn planning_run(&self) -> Result<Prepared> {
        let task = TaskSpec {
            isolate: false,
            output_schema: Some(schema()),
            ..TaskSpec::new(planner_name(), Work::Prompt(self.prompt()))
        };
        let mut settings = self.settings.clone();
        (settings.checks.check, settings.checks.setup) = (None, None);
        (settings.branches.base, settings.branches.into) = (None, None);
        self.workspace.prepare_plan(Plan::new(settings, vec![task]))
    }

    /// How often an invalid plan goes back to the planner.
    pub fn repairs(&self) -> u32 {
        self.settings.limits.repairs
    }

    /// Validates the planner's output as any plan is.
    pub fn review(&self, output: &Value) -> Result<Proposal> {
        let tasks = output["tasks"].as_array().cloned().unwrap_or_default();
        let proposal = Proposal { settings: lasting(&self.flags), tasks };
        self.workspace.prepare(proposal.request(self.flags.clone()))?;
        Ok(proposal)
    }

    /// What sends a plan back to the planner, if `error` is one that it can fix.
    pub fn objection(error: &Error) -> Option<Request> {
        let hint = match error {
            Error::Input(input) => input.hint().unwrap_or("correct it"),
            Error::Agent(_) => "leave `agent` out, and the user's own is used",
            _ => return None,
        };
        Some(Request::Retry {
            tasks: vec![planner_name()],
            agent: None,
            extra: Some(format!(
                "Your plan was refused: {error} ({hint}). Answer again with the whole plan as JSON."
            )),
            amendment: Default::default(),
        })
    }

    /// The run that carries `proposal` out, with what planning has left of the user's limits.
    pub fn prepare(&self, proposal: &Proposal, spent: Usage) -> Result<Prepared> {
        let max_cost =
            self.settings.limits.max_cost.map(|most| most - spent.cost_usd.unwrap_or(0.0));
        let tokens = spent.input_tokens + spent.output_tokens;
        let max_tokens = self.settings.limits.max_tokens.map(|most| most.saturating_sub(tokens));
        if max_cost.is_some_and(|left| left <= 0.0) || max_tokens == Some(0) {
            let fault = Fault::new("planning has used up the limit on cost or tokens");
            return Err(InputError::from(fault.hint("run the plan with a higher one")).into());
        }
        let flags = Layer { max_cost, max_tokens, ..self.flags.clone() };
        self.workspace.prepare(proposal.request(flags))
    }

    fn prompt(&self) -> String {
        let Self { text, settings, .. } = self;
        let mut prompt = format!(
            "Plan the work for the goal below. Read this repository as far as you need to, and change \
             nothing.\n\n<goal>\n{text}\n</goal>\n\n{METHOD}\n- Up to {} tasks run at once.",
            settings.limits.jobs
        );
        if let Some(check) = settings.checks.check.as_deref().map(str::trim) {
            prompt += &format!(
                "\n- `{check}` must pass after each task is merged, so no task may leave it failing for a later one to fix."
            );
        }
        let protect = &settings.checks.protect;
        if !protect.is_empty() {
            prompt += &format!("\n- No task may change {}.", protect.patterns().join(", "));
        }
        prompt
    }
}

const METHOD: &str = "\
Answer with JSON: {\"tasks\": [{\"name\": …, \"prompt\": …, \"paths\": […], \"needs\": […]}, …]}.
- Each task goes to a coding agent in a git worktree of its own. It sees the committed files and its \
`prompt`, but not the goal, this conversation or the other prompts. So say in each prompt what to \
change, where, what is shared with other tasks (names, signatures), and how to tell that it is done.
- Use as few tasks as the goal calls for; one is fine. Split only where the parts change different files.
- `paths` lists all the files or .gitignore-style globs that the task may change, its tests and lock \
files included. A change outside them is refused.
- `needs` names the tasks whose work must be merged before this one starts. Tasks that change the same \
file go one after the other.
- `check` is an optional shell command that tests this task alone. For a mechanical step, give a shell \
`command` in place of the `prompt`.";

fn planner_name() -> TaskName {
    "planner".parse().expect("a plain word is a valid name")
}

/// Loose about a task's keys, of which the plan's reader gives the better account.
fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {"tasks": {"type": "array", "minItems": 1, "items": {"type": "object"}}},
        "required": ["tasks"],
        "additionalProperties": false,
    })
}

/// The flags that say what the run is and what holds it back, without those that grant it something.
fn lasting(flags: &Layer) -> Map<String, Value> {
    let settings = [
        ("agent", json!(flags.agent)),
        ("model", json!(flags.model)),
        ("fallback", json!(flags.fallback)),
        ("check", json!(flags.check)),
        ("setup", json!(flags.setup)),
        ("base", json!(flags.base)),
        ("into", json!(flags.into)),
        ("protect", json!(flags.protect)),
        ("review", json!(flags.review)),
        ("jobs", json!(flags.jobs)),
        ("repairs", json!(flags.repairs)),
        ("timeout", json!(flags.timeout.map(|time| format!("{}s", time.as_secs_f64())))),
        ("max_cost", json!(flags.max_cost)),
        ("max_tokens", json!(flags.max_tokens)),
    ];
    let given = settings.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_owned(), value)).collect()
}

impl Proposal {
    fn request(&self, flags: Layer) -> PlanRequest {
        let source = Some(PlanSource::Tasks(self.tasks.clone()));
        PlanRequest { source, flags, ..PlanRequest::default() }
    }

    /// The plan as a JSON plan file.
    pub fn to_json(&self) -> Value {
        let mut plan = self.settings.clone();
        plan.insert("tasks".into(), self.tasks.clone().into());
        plan.into()
    }

    /// The plan as a TOML plan file.
    pub fn to_toml(&self) -> String {
        let tasks = self.tasks.iter().filter_map(Value::as_object);
        let tables = tasks.map(|task| format!("[[tasks]]\n{}", assignments(task)));
        let settings = Some(assignments(&self.settings)).filter(|lines| !lines.is_empty());
        settings.into_iter().chain(tables).join("\n")
    }
}

/// One line for each key. The keys have been validated, so none needs quotes.
fn assignments(table: &Map<String, Value>) -> String {
    let mut entries: Vec<_> = table.iter().filter(|(_, value)| !value.is_null()).collect();
    entries.sort_by_cached_key(|(key, _)| {
        (*key != "name", matches!(key.as_str(), "prompt" | "command"))
    });
    let line = |(key, value): (&String, &Value)| {
        // A schema may hold a null, which TOML lacks; as a string of JSON it means the same.
        let plain = toml::Value::try_from(value).ok().filter(|_| !value.is_object());
        let value = plain.unwrap_or_else(|| value.to_string().into());
        format!("{key} = {value}\n")
    };
    entries.into_iter().map(line).collect()
}
