//! Plans, from bytes in a file to tasks or an error.

mod bad_input;
mod delegated;
mod foreach;
mod formats;
mod markdown;
mod settings;

use super::*;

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

fn needs(task: &TaskSpec) -> Vec<&str> {
    task.needs.iter().map(TaskName::as_str).collect()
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
