//! The user's `notify` command: keeping it for a run, and calling it once for each notice.
//!
//! It is kept beside the run's log and not in it, as it often holds the address of a webhook.

mod hook;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_config::plan::{Globs, TaskName};
use deepcode_config::settings::Settings;
use deepcode_merge::{Repo, read_json, write_json};
use deepcode_worker::{HostCommand, Program};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::hook::Hook;
use crate::layout::Layout;
use crate::{Error, Result, RunId, RunView, Stop, Workspace};

/// How a task's mail begins when it asks for the approval of a tool call.
pub const APPROVAL_REQUEST: &str = "Approval needed";
const TIMEOUT: Duration = Duration::from_mins(2);

/// Why a person is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// Nothing is at work any more.
    Ended,
    /// Work is held while other tasks go on.
    Held,
    /// A task has written to its parent, or its agent says that it is blocked.
    Question,
    /// A tool call waits for approval.
    Approval,
    /// The sandbox does not allow a host.
    Refused,
}

/// One thing to tell a person: the `notice` in the document that `notify` gets.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    /// What kind of thing it is.
    pub reason: Reason,
    /// The tasks that it is about; none if it is about the run.
    pub tasks: Vec<TaskName>,
    /// One line, with no control character.
    pub message: String,
    /// The command that deals with it.
    pub next: Option<String>,
}

impl Notice {
    /// Runs `program` outside the sandbox, with `document` and this notice on its stdin. An error
    /// is a phrase that says how it failed.
    pub fn send(
        &self,
        mut program: Program,
        mut document: Value,
        supervisor: &Path,
        dir: &Path,
        stop: &Stop,
    ) -> Result<(), String> {
        for (name, value) in [
            ("DEEPCODE_NOTICE", &*self.reason.to_string()),
            ("DEEPCODE_MESSAGE", &self.message),
            ("DEEPCODE_RUN", document["run"].as_str().unwrap_or_default()),
        ] {
            program.env.push((name.into(), value.into()));
        }
        document["notice"] = json!(self);
        let host = HostCommand { supervisor, dir, timeout: TIMEOUT, most_bytes: 64 << 20, stop };
        host.run(program, format!("{document}\n").as_bytes()).map(drop)
    }
}

/// A run's `notify`. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    hook: Hook,
    /// The keys of what it has been called for, by any process.
    told: BTreeSet<String>,
    /// How its latest call failed.
    error: Option<String>,
}

fn file(repo: &Repo, run: &RunId) -> PathBuf {
    Layout::new(&repo.state_dir()).run(run).join("notify/state.json")
}

/// Takes `notify` out of `settings`, and keeps tasks from changing the scripts that it runs.
pub(crate) fn take(settings: &mut Settings, repo: &Repo) -> Result<Option<Hook>> {
    let Some(command) = settings.job.notify.take() else { return Ok(None) };
    let hook = Hook::freeze(command, repo)?;
    settings.checks.protect.append(Globs::of_files(hook.scripts.keys()));
    Ok(Some(hook))
}

/// Keeps `hook` for a run that is starting, where only the user can read it.
pub(crate) fn keep(repo: &Repo, run: &RunId, hook: Option<Hook>) -> Result<()> {
    let (Some(hook), file) = (hook, file(repo, run)) else { return Ok(()) };
    let dir = file.parent().unwrap_or(&file);
    fs::create_dir_all(dir)
        .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o700)))
        .map_err(Error::io("create", dir))?;
    Ok(write_json(&file, &Stored { hook, told: BTreeSet::new(), error: None })?)
}

/// The `notify` of `run`. One that cannot be read counts as none, so that the run is not affected.
pub(crate) fn hook_of(repo: &Repo, run: &RunId) -> Option<Hook> {
    Some(read_json::<Stored>(&file(repo, run)).ok()??.hook)
}

/// How the latest call of the `notify` of `run` failed.
pub(crate) fn error_of(repo: &Repo, run: &RunId) -> Option<String> {
    read_json::<Stored>(&file(repo, run)).ok()??.error
}

/// Calls the `notify` of one run.
pub struct Notifier {
    workspace: Workspace,
    run: RunId,
    hook: Hook,
}

impl Workspace {
    /// `None` if `run` has no `notify`.
    pub fn notifier(&self, run: &RunId) -> Option<Notifier> {
        let hook = hook_of(&self.repo, run)?;
        Some(Notifier { workspace: self.clone(), run: run.clone(), hook })
    }
}

impl Notifier {
    /// Marks `keys` as told, and returns those that no process had marked before.
    pub fn claim(&self, mut keys: Vec<String>) -> Result<Vec<String>> {
        self.update(|stored| keys.retain(|key| stored.told.insert(key.clone())))?;
        Ok(keys)
    }

    /// Calls the command with the run as `view` has it. Returns how that failed, if it did.
    pub fn call(&self, view: &RunView, notice: &Notice, stop: &Stop) -> Result<Option<String>> {
        let (repo, document) = (self.workspace.repo_of(view.state()), json!(view.report()?));
        let dir = repo.checkout().unwrap_or(repo.common_dir());
        let sent = match self.hook.program(Some(&repo)) {
            Ok(program) => notice.send(program, document, &self.workspace.program, dir, stop),
            Err(script) => Err(format!(
                "was not run, as its script {} has changed since the run started",
                script.display()
            )),
        };
        let error = sent.err().map(|cause| format!("`notify` {cause}"));
        self.update(|stored| stored.error.clone_from(&error))?;
        Ok(error)
    }

    fn update(&self, change: impl FnOnce(&mut Stored)) -> Result<()> {
        let repo = &self.workspace.repo;
        let (_turn, file) = (repo.lock("notify")?, file(repo, &self.run));
        let Some(mut stored) = read_json::<Stored>(&file)? else { return Ok(()) };
        change(&mut stored);
        Ok(write_json(&file, &stored)?)
    }
}
