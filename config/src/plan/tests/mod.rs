//! Plans, from bytes in a file to tasks or an error.

mod bad_input;
mod delegated;
mod foreach;
mod formats;
mod markdown;
mod markdown_tools;
mod settings;
mod tick;
mod trackers;

use super::*;

const SPEC_KIT: &str = include_str!("../../../../fixtures/plans/spec-kit.md");
const KIRO: &str = include_str!("../../../../fixtures/plans/kiro.md");
const OPENSPEC: &str = include_str!("../../../../fixtures/plans/openspec.md");
const HEADINGS: &str = include_str!("../../../../fixtures/plans/headings.md");
const TASK_MASTER: &str = include_str!("../../../../fixtures/plans/task-master.json");
const RALPH: &str = include_str!("../../../../fixtures/plans/ralph.json");
const BEADS: &str = include_str!("../../../../fixtures/plans/beads.jsonl");

const TRACKED: &[&str] = &[
    ".gitignore",
    "README.md",
    "-rf.txt",
    "app/[id]/{a,b} $(x)*.txt",
    "crates/a/src/lib.rs",
    "crates/b/src/lib.rs",
    "crates/notes.md",
    "src/.hidden/x.rs",
    "src/api.rs",
    "src/db/mod.rs",
    "src/main.rs",
];

fn load_in(prefix: &str, request: PlanRequest) -> Result<Plan, InputError> {
    let tracked = |_: &crate::settings::Settings| TRACKED.iter().map(PathBuf::from).collect();
    load(
        request,
        &PlanContext {
            checkout: None,
            user_config: None,
            prefix: Path::new(prefix),
            tracked: &tracked,
        },
    )
}

fn around(checkout: Option<&Path>) -> PlanContext<'_> {
    PlanContext { checkout, user_config: None, prefix: Path::new(""), tracked: &|_| Vec::new() }
}

fn load_with(
    name: &str,
    content: impl AsRef<[u8]>,
    request: PlanRequest,
) -> Result<Plan, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    load_in("", PlanRequest { source: Some(PlanSource::File(path)), ..request })
}

fn load_file(name: &str, content: impl AsRef<[u8]>) -> Result<Plan, InputError> {
    load_with(name, content, PlanRequest::default())
}

#[track_caller]
fn tasks(name: &str, content: &str) -> Vec<TaskSpec> {
    load_file(name, content).unwrap().tasks
}

fn names(tasks: &[TaskSpec]) -> Vec<&str> {
    tasks.iter().map(|task| task.name.as_str()).collect()
}

fn texts(tasks: &[TaskSpec]) -> Vec<&str> {
    tasks.iter().map(|task| task.work.text()).collect()
}

/// The prompts without the plan's context.
fn own_texts(tasks: &[TaskSpec]) -> Vec<&str> {
    texts(tasks).into_iter().filter_map(|text| text.split("\n\nThat is your task").next()).collect()
}

fn needs(task: &TaskSpec) -> Vec<&str> {
    task.needs.iter().map(TaskName::as_str).collect()
}

/// Each task's id, and after `<` the ids of its needs.
fn graph(tasks: &[TaskSpec]) -> String {
    fn id(name: &TaskName) -> &str {
        let name = name.as_str();
        let digit = name.find(|c: char| c.is_ascii_digit()).unwrap_or_default();
        &name[..name[digit..].find('-').map_or(name.len(), |end| digit + end)]
    }
    let task = |task: &TaskSpec| match &task.needs[..] {
        [] => id(&task.name).to_owned(),
        needs => format!("{}<{}", id(&task.name), needs.iter().map(id).join(",")),
    };
    tasks.iter().map(task).join(" ")
}

/// Asserts that `text` has each of `parts`, and none of `others`.
#[track_caller]
fn assert_has(text: &str, parts: &[&str], others: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
    assert!(!others.iter().any(|part| text.contains(part)), "expected no {others:?} in: {text}");
}

fn prompt(text: &str) -> Work {
    Work::Prompt(text.into())
}

/// Asserts that `error; hint` holds each of `parts`.
#[track_caller]
fn assert_refused(result: Result<Plan, InputError>, parts: &[&str]) {
    let error = result.map(|plan| plan.tasks.len()).expect_err(parts[0]);
    let said = format!("{error}; {}", error.hint().unwrap_or_default());
    assert!(parts.iter().all(|part| said.contains(part)), "expected {parts:?} in: {said}");
}
