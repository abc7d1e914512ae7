//! A slot session in which a person works, in place of the agent.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use deepcode_merge::slot::{Saved, SlotOwner};
use deepcode_merge::{Oid, RepoPath};
use deepcode_run::merge_queue::steers_agents;
use deepcode_run::{Inbox, TaskEvent};
use deepcode_text::list;
use deepcode_worker::{Interactive, Stop, Turn};

use super::Attempt;
use crate::executor::{AttemptSpec, Channel, Events, Executor, Verdict};
use crate::ipc::ParentLink;
use crate::receipt::{not_saved_whole, saved_event};
use crate::{Error, Result, agents};

/// A worktree with a task's work in it, for a person.
pub struct OpenTask {
    /// The folder to start in.
    pub dir: PathBuf,
    /// The files that have conflict markers.
    pub conflicts: Vec<String>,
    /// The command line that continues the task's conversation, if that was asked for.
    pub agent: Option<Vec<OsString>>,
    /// Whatever has this open keeps the worktree from being given to another task.
    pub lease: Arc<File>,
}

/// What came of a person's slot session.
pub(crate) struct Written {
    /// Its `Prepared` and `Saved`.
    pub events: Vec<TaskEvent>,
    /// Whether they wrote anything, and whether the task has any work now.
    pub is_edited: bool,
    pub has_work: bool,
    /// Why some of it could not be saved.
    pub trouble: Option<Error>,
}

/// Prepares a slot, lets `work` happen in it, saves that for `owner`, and has `record` take it in. If
/// the agent is wanted, `approved` has the settings that it may run with.
pub(in crate::executor) fn run<T>(
    executor: &Executor,
    (spec, owner, approved): (AttemptSpec, SlotOwner, Option<Oid>),
    (events, stop): (&dyn Events, &Stop),
    work: impl FnOnce(&OpenTask),
    record: impl FnOnce(Written) -> Result<T>,
) -> Result<T> {
    let (inbox, parent) = (
        tokio::sync::watch::channel(Inbox::default()).1,
        ParentLink(Arc::new(|_| Err(Error::Stopped))),
    );
    let channel = Channel::new(inbox, parent);
    let mut attempt = Attempt::open(executor, spec, events, channel, stop)?;
    let conversation = approved.map(|it| attempt.conversation(it)).transpose()?;
    match attempt.prepare()? {
        Verdict::Passed => {}
        Verdict::Stopped => return Err(Error::Stopped),
        Verdict::Failed(failure) => return Err(Error::SetupFailed(failure.with_output(""))),
    }
    let (repo, prepared) = (&executor.repo, attempt.prepared());
    attempt.sandboxed.slot.occupy(owner.clone())?;
    let env = attempt.sandboxed.env();
    let open = OpenTask {
        dir: Some(attempt.sandboxed.in_task_dir(env.clone()).cwd())
            .filter(|it| it.is_dir())
            .unwrap_or(env.dir),
        conflicts: attempt.base.conflicts.iter().map(|it| it.path.to_string()).collect(),
        agent: conversation.as_ref().map(|it| it.argv.clone()),
        lease: attempt.sandboxed.slot.lock().file(),
    };
    let threads = executor.layout.thread(&attempt.spec.id);
    conversation
        .iter()
        .try_for_each(Interactive::lend)
        .map_err(Error::io("copy the conversation in", &threads))?;
    work(&open);
    drop(open);
    if let Err(error) = conversation.iter().try_for_each(Interactive::take_back) {
        tracing::warn!(%error, "the agent will not know what was said in its conversation");
    }

    let inspector = attempt.sandboxed.inspector();
    let mut saved = attempt.sandboxed.slot.save(&owner, &inspector)?;
    let (is_edited, parent) = (
        saved.commit.is_some() || !saved.side.is_empty() || !saved.withheld.is_empty(),
        attempt.base.parent,
    );
    let has_work = saved.tree != repo.tree_of(parent)?;
    // Work that was left as it is goes on from here too, or it would only conflict again.
    if saved.commit.is_none() && has_work {
        let commit = repo.write_commit(saved.tree, &[parent], &owner.message)?;
        repo.save_ref(&owner.saved, commit)?;
        saved = Saved { commit: Some(commit), ..saved };
    }
    let events = vec![prepared, saved_event(repo, &owner.saved, &saved)?];
    let aside =
        (!saved.unsaved.is_empty()).then(|| attempt.sandboxed.slot.set_aside()).transpose()?;
    let trouble = aside.map(|files| Error::NotSavedWhole(not_saved_whole(&saved, &files)));
    let is_whole = trouble.is_none();
    let outcome = record(Written { events, is_edited, has_work, trouble })?;
    if is_whole {
        attempt.sandboxed.slot.vacate()?;
        attempt.sandboxed.close();
    }
    Ok(outcome)
}

impl Attempt<'_> {
    fn conversation(&mut self, approved: Oid) -> Result<Interactive> {
        let env = self.sandboxed.env();
        let (env, spec, repo) = (self.sandboxed.in_task_dir(env), &self.spec, &self.executor.repo);
        let task = spec.task.name.clone();
        let changes = repo.changes(approved, self.base.tree)?;
        // Instructions run nothing. Hooks and servers do, and the skills in a CLI's folder can have those.
        let is_instructions = |path: &[u8]| {
            path.ends_with(b".md") && !path.split(|&it| it == b'/').any(|it| it.starts_with(b"."))
        };
        let runs = |path: &&RepoPath| steers_agents(path) && !is_instructions(path.as_bytes());
        let settings: Vec<_> = changes.iter().map(|change| &change.path).filter(runs).collect();
        if !settings.is_empty() {
            return Err(Error::SteersAgent { task, paths: list(settings) });
        }
        let turn = Turn {
            conversation: spec.thread.conversation.clone(),
            state_dir: self.executor.layout.thread(&spec.id),
            model: spec.model.clone(),
            ..Turn::default()
        };
        let backend = spec.agent.as_ref().filter(|agent| !agent.is_native());
        let backend =
            backend.map(|agent| agents::backend(Some(agent), &spec.settings)).transpose()?;
        backend.and_then(|it| it.interactive(&env, &turn)).ok_or(Error::NoConversation { task })
    }
}
