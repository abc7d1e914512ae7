//! Plans: from a file, stdin or flags to validated tasks and settings.
//!
//! Text becomes a tree (`format`, `document`), the tree becomes drafts (`draft`), and drafts are
//! repeated, named and linked (`expand`, `graph`). A new task key is a field of `TaskSpec` and a row in `draft`.
//! Markdown and other tools' files (`trackers`) become drafts by way of an `outline`, which `tick` edits.

mod draft;
mod expand;
mod foreach;
mod format;
mod graph;
mod markdown;
mod name;
mod origin;
mod outline;
mod output;
mod schema;
mod stored;
mod subject;
mod task;
#[cfg(test)]
mod tests;
mod tick;
mod trackers;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::draft::{Contents, Draft};
use self::format::Format;
use self::origin::Origin;
pub use crate::document::{Excerpt, InputError};
use crate::document::{Fault, Source, Syntax};
pub use crate::globs::{GlobError, Globs};
use crate::settings::{self, Layer, Settings};
pub use name::{NameError, TaskName};
pub use output::check_output;
pub use schema::json_schema;
pub use stored::StoredPlan;
pub use task::{TaskSpec, Work};
pub use tick::Tick;

const MAX_TASKS: usize = 10_000;

/// Where a plan's own tasks and settings are read from.
#[derive(Clone, Debug)]
pub enum PlanSource {
    /// TOML, YAML, JSON or Markdown, by its extension or else by its text.
    File(PathBuf),
    /// Read to its end; the text decides the format.
    Stdin,
    /// Tasks that come without settings, as those of a planner do.
    Tasks(Vec<serde_json::Value>),
}

/// What the command line asks for.
#[derive(Clone, Debug, Default)]
pub struct PlanRequest {
    /// `None`: the only tasks are the `inline` ones.
    pub source: Option<PlanSource>,
    /// `-p` and `--command`, in the order given. They follow the plan's own tasks.
    pub inline: Vec<Work>,
    /// A glob: each inline task, and each that mentions the item, is repeated for every match.
    pub foreach: Option<String>,
    /// Take precedence over the plan and both config files.
    pub flags: Layer,
}

/// Where the request is made.
pub struct PlanContext<'a> {
    /// The folder that may hold `deepcode.toml`.
    pub checkout: Option<&'a Path>,
    /// The user's config file, which need not exist.
    pub user_config: Option<&'a Path>,
    /// The current folder, relative to the checkout.
    pub prefix: &'a Path,
    /// The base's files. Called at most once, and only for `foreach`.
    pub tracked: &'a dyn Fn(&Settings) -> Vec<PathBuf>,
}

/// At least one task, with unique names and `needs` that exist and form no cycle.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The flags, the plan and the config files, laid over the defaults.
    pub settings: Settings,
    /// In the order written, with each `foreach` expanded.
    pub tasks: Vec<TaskSpec>,
    /// How its file was read, and what was left out: a line for each thing to tell the user.
    pub notes: Vec<String>,
}

impl Plan {
    /// A plan that no file was read for.
    pub fn new(settings: Settings, tasks: Vec<TaskSpec>) -> Self {
        Self { settings, tasks, notes: Vec::new() }
    }
}

/// The `dir` of a task that was typed in `prefix`, a folder of the checkout.
pub fn typed_in(prefix: &Path) -> Option<String> {
    let dir = prefix.to_string_lossy();
    Some(dir.trim_end_matches('/').to_owned()).filter(|dir| !dir.is_empty())
}

/// Reads and validates a plan. Blocks on files and stdin.
pub fn load(request: PlanRequest, around: &PlanContext) -> Result<Plan, InputError> {
    let (source, format) = match &request.source {
        Some(PlanSource::File(path)) => (Some(Source::open(path)?), Format::of_path(path)),
        Some(PlanSource::Stdin) => (Some(Source::stdin()?), None),
        Some(PlanSource::Tasks(tasks)) => {
            let text = format!("{:#}", serde_json::Value::from(tasks.as_slice()));
            let source = Source::read("<plan>".into(), text.as_bytes())?;
            (Some(source), Some(Format::Data(Syntax::Json)))
        }
        None => (None, None),
    };
    let origin = match &request.source {
        Some(PlanSource::File(path)) => Origin::of(path, around.checkout),
        _ => Origin::default(),
    };
    let Contents { settings, mut drafts, finished, mut notes, tag } = match &source {
        Some(source) => format::read(source, format, &origin)?,
        None => Contents::default(),
    };
    let plan = source.as_ref().map(|source| (source, settings));
    let settings =
        settings::resolve_with_plan(request.flags, plan, around.checkout, around.user_config)?;

    // A scheduled job's plan may have none, and is refused in other words.
    if drafts.is_empty() && request.inline.is_empty() && settings.job.tasks_from.is_none() {
        return Err(nothing_to_do(source.as_ref(), finished));
    }
    let blame = |fault: Fault| match &source {
        Some(source) if fault.place().is_some() => source.blame(fault),
        _ => fault.into(),
    };
    if settings.branches.tick {
        notes.push(tick::assign(&mut drafts, &Origin { tag, ..origin }).map_err(blame)?);
    }

    // An item is a path from the root, so that is where its task starts.
    let dir = typed_in(around.prefix).filter(|_| request.foreach.is_none());
    for work in request.inline {
        let mut draft = Draft::inline(work);
        draft.spec.dir.clone_from(&dir);
        drafts.push(draft);
    }
    let items = foreach::Items::new(around, || (around.tracked)(&settings));
    let tasks = drafts
        .iter()
        .try_for_each(|draft| validate_agents(draft, &settings))
        .and_then(|()| expand::tasks(drafts, request.foreach.as_deref(), items))
        .map_err(blame)?;
    Ok(Plan { settings, tasks, notes })
}

fn validate_agents(draft: &Draft, settings: &Settings) -> Result<(), Fault> {
    let TaskSpec { agent, fallback, race, reviewer, .. } = &draft.spec;
    let named = [
        ("agent", agent.as_slice()),
        ("fallback", fallback.as_deref().unwrap_or_default()),
        ("race", race),
        ("reviewer", reviewer.as_slice()),
    ];
    named.into_iter().try_for_each(|(key, names)| {
        settings.validate_agents(names).map_err(|fault| fault.at(draft.place(key)))
    })
}

/// One task with the keys of a plan, validated like one. Its `needs` are left for the run to look up.
pub fn task_from_json(task: serde_json::Value) -> Result<TaskSpec, InputError> {
    let draft = Draft::read(&Syntax::Json.parse(&task.to_string(), 0)?)?;
    if draft.foreach.is_some() {
        let fault = Fault::new("`foreach` makes many tasks, and this is one");
        return Err(fault.hint("give each item a task of its own, or use a plan").into());
    }
    let needs: Result<Vec<TaskName>, _> =
        draft.needs.iter().map(|(need, _)| need.parse()).collect();
    let needs = needs.map_err(|error| Fault::new(error).under("needs"))?;
    let needs = needs.into_iter().unique_by(TaskName::folded).collect();
    let task = TaskSpec { needs, ..expand::single(draft)? };
    if task.needs.iter().map(TaskName::folded).contains(&task.name.folded()) {
        let fault = Fault::new(format!("task `{}` needs itself", task.name));
        return Err(fault.hint("remove it from `needs`").into());
    }
    Ok(task)
}

fn nothing_to_do(source: Option<&Source>, finished: Option<Fault>) -> InputError {
    match (source, finished) {
        (None, _) => Fault::new("there are no tasks")
            .hint("name a plan file, or give `-p PROMPT` or `--command CMD`")
            .into(),
        (Some(source), Some(finished)) => source.blame(finished),
        (Some(source), None) => source.blame(
            Fault::new("the plan is empty: it has no tasks")
                .hint("list them under `tasks` (in Markdown, as list items), or give `-p PROMPT`"),
        ),
    }
}

fn too_many_tasks() -> Fault {
    Fault::new("the plan has more than 10,000 tasks").hint("split it into several runs")
}

fn too_large() -> Fault {
    Fault::new("the plan is larger than 16 MB with all its tasks and their `needs` written out")
        .hint("narrow `foreach`, shorten the prompts, or split the plan")
}

/// What is left of the size limit, which holds for the plan with every copy written out.
struct Room(usize);

impl Room {
    fn take(&mut self, bytes: usize) -> Result<(), Fault> {
        self.0 = self.0.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}
