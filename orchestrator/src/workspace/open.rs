//! Taking a task over: a person works in its place, and hands the result in.

use std::sync::Arc;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::RunId;
use deepcode_merge::slot::{Saved, SlotId, SlotKind, SlotOwner};
use deepcode_merge::{Oid, RefName, Repo, read_json, remove_all};
use deepcode_run::request::{HandIn, may_open, standing};
use deepcode_run::{Event, Phase, Progress, RunState, Task, TaskEvent, merge_queue};
use deepcode_worker::{Activity, Denial};

use super::{Handled, Workspace};
use crate::executor::{AttemptSpec, Events, Executor, OpenTask, Written};
use crate::layout::{Layout, SessionId};
use crate::poll::wait_for;
use crate::receipt::saved_event;
use crate::start_point::{Stack, on_target};
use crate::{Error, Refusal, Request, Result, Stop, uncommitted};

/// What became of the task when the person left.
#[must_use]
pub enum Left {
    /// Its work is on its way through the check.
    HandedIn(Handled),
    /// Its work is saved, and waits for them to go on. Other tasks may have work to do.
    Saved(Handled),
    /// The task had moved on, so what they wrote is only saved, as this ref and commit.
    KeptApart(RefName, Oid),
    /// Nothing was handed in.
    AsItWas,
}

/// What a person says of the work when they leave.
#[derive(Clone, Copy, PartialEq)]
pub enum Leaving {
    /// It is only to be saved.
    Unfinished,
    /// It is done if they have changed it. Otherwise they have only looked.
    Done,
    /// It is done, changed or not.
    AsIs,
}

impl Workspace {
    /// Stops a task if it is at work, and calls `work` with a worktree that has its work. What
    /// is done there is checked and landed. `show` is given what `setup` does.
    pub fn open_task(
        &self,
        (run, name): (&RunId, &TaskName),
        with_agent: bool,
        (show, stop): (&(dyn Fn(Activity) + Sync), &Stop),
        work: impl FnOnce(&OpenTask) -> Leaving,
    ) -> Result<Left> {
        self.refuse_nesting()?;
        let state = self.view(run)?.verified()?;
        let (repo, task) = (self.repo_of(&state), find(&state, name)?);
        may_open(&state, task)?;
        let can_talk =
            task.agent.as_ref().is_some_and(|it| matches!(it.as_str(), "claude" | "codex"));
        if with_agent && !(can_talk && task.thread.conversation.is_some()) {
            return Err(Error::NoConversation { task: name.clone() });
        }
        let (id, spec) = (SessionId::of(run, task), &state.spec);
        let already_open = || Error::AlreadyOpen(name.clone());
        let _only_one = repo.try_lock(&id.owner_by_hand())?.ok_or_else(already_open)?;
        let (program, target) = (self.program.clone(), Some(&spec.target));
        let executor = Executor::new(
            Arc::clone(&repo),
            program,
            run,
            &state.settings,
            target,
            spec.own_base(),
        )?;
        if !executor.save_slots_of(&id.owner_by_hand(), &mut Vec::new())? {
            return Err(already_open());
        }
        self.bring_to_rest(run, name, stop)?;
        self.take_in_abandoned(run, name, stop)?;
        let view = self.view(run)?;
        if let Err(error) = self.take_pushed_commits(&view, task.id) {
            show(Activity::Notice { text: format!("Its pull request was not fetched: {error}") });
        }
        uncommitted::refresh(&repo, view.state(), view.is_live())?;

        let state = view.verified()?;
        let task = find(&state, name)?;
        let (spec, owner) = session(&repo, &state, task)?;
        let approved = with_agent.then(|| approved(&repo, &state, task)).transpose()?;
        let (saved, leaving) = (owner.saved.clone(), std::cell::Cell::new(Leaving::Unfinished));
        let record = |Written { events, is_edited, has_work, trouble }| {
            let is_held = matches!(task.phase, Phase::Accepted(_)) || task.own_hold().is_some();
            let is_wanted = leaving.get() == Leaving::AsIs && has_work && !is_held;
            let is_done = leaving.get() != Leaving::Unfinished && trouble.is_none();
            if !is_edited && !is_wanted && trouble.is_none() {
                repo.delete_refs(&repo.refs_under(&saved)?)?;
                return Ok(Left::AsItWas);
            }
            let hand_in = HandIn { task: name.clone(), opened_at: standing(task), events, is_done };
            // A signal has ended the person's work, and must not keep that from being recorded.
            let handled = self.put(run, &Request::HandIn(Box::new(hand_in)), &Stop::new())?.0;
            let is_apart = find(self.view(run)?.state(), name)?.thread.side.contains(&saved);
            trouble.map_or(Ok(()), Err)?;
            Ok(match (is_apart, is_done) {
                (true, _) => Left::KeptApart(saved.clone(), repo.resolve(saved.as_str())?),
                (false, true) => Left::HandedIn(handled),
                (false, false) => Left::Saved(handled),
            })
        };
        executor.by_hand(
            (spec, owner, approved),
            (&Shown(show), stop),
            |open| leaving.set(work(open)),
            record,
        )
    }

    fn bring_to_rest(&self, run: &RunId, name: &TaskName, stop: &Stop) -> Result<()> {
        let mut view = self.view(run)?;
        let task = find(view.state(), name)?;
        if !task.is_on_its_way() && (!task.is_resumable() || task.own_hold().is_some()) {
            return Ok(());
        }
        match self.put(run, &Request::Stop { task: Some(name.clone()) }, stop) {
            // It has come to rest by itself meanwhile.
            Ok(_) | Err(Error::Refused(Refusal::WrongState { .. })) => {}
            Err(error) => return Err(error),
        }
        let is_at_rest = || {
            view.refresh(|_, _| {})?;
            let status = view.state().status(find(view.state(), name)?, true);
            Ok((status.is_at_rest() || !view.is_live()).then_some(()))
        };
        wait_for(stop, is_at_rest)?.ok_or(Error::Stopped)
    }

    /// Records what a person had written when an earlier `open` was killed.
    fn take_in_abandoned(&self, run: &RunId, name: &TaskName, stop: &Stop) -> Result<()> {
        let (view, repo) = (self.view(run)?, &self.repo);
        let task = find(view.state(), name)?;
        let id = SessionId::of(run, task);
        let receipt = view.layout.receipt_by_hand(&id);
        let Some(saved) = read_json::<Saved>(&receipt)? else { return Ok(()) };
        let mut refs = repo.refs_under(&id.refs())?.into_iter();
        if let Some((found, commit)) = refs.find(|(_, commit)| Some(*commit) == saved.commit) {
            let (parent, slot) =
                (repo.parent_of(commit)?, SlotId { kind: SlotKind::Task, number: 1 });
            let (tree, conflicts) = (repo.tree_of(parent)?, Vec::new());
            let prepared = TaskEvent::Prepared { slot, parent, tree, carried: true, conflicts };
            let is_current =
                !saved.in_doubt && found.as_str().starts_with(next_ref(&id, 1).as_str());
            let events =
                vec![prepared, saved_event(repo, &found, &Saved { in_doubt: false, ..saved })?];
            // Otherwise it is kept apart.
            let opened_at = if is_current { standing(task) } else { (u32::MAX, 0) };
            let hand_in = HandIn { task: name.clone(), opened_at, events, is_done: false };
            self.request_until(run, &Request::HandIn(Box::new(hand_in)), stop)?;
        }
        Ok(remove_all(&receipt)?)
    }
}

fn find<'a>(state: &'a RunState, name: &TaskName) -> Result<&'a Task> {
    Ok(state.find(name).ok_or_else(|| Refusal::no_such_task(state, name.as_str()))?)
}

/// The ref of the session after `id`, at a person's `nth` try.
fn next_ref(id: &SessionId, nth: usize) -> RefName {
    let name = SessionId { number: id.number + 1, ..id.clone() }.saved_ref().with_suffix("by-hand");
    if nth == 1 { name } else { name.with_suffix(&nth.to_string()) }
}

/// The task's next slot session, for a person.
fn session(repo: &Repo, state: &RunState, task: &Task) -> Result<(AttemptSpec, SlotOwner)> {
    let mut spec = AttemptSpec::new(state, task, start(repo, state, task)?);
    (spec.thread.progress, spec.is_by_hand) = (Progress::Started, true);
    let id = &spec.id;
    let (taken, layout) = (repo.refs_under(&id.refs())?, Layout::new(&repo.state_dir()));
    let mut names = (1..=taken.len() + 1).map(|nth| next_ref(id, nth));
    let saved = names.find(|name| taken.iter().all(|(other, _)| other != name));
    let owner = SlotOwner {
        run: id.owner_by_hand(),
        saved: saved.unwrap_or_else(|| next_ref(id, 1)),
        message: spec.message(),
        withheld_dir: layout.withheld(id),
        receipt: layout.receipt_by_hand(id),
        allow_secrets: state.settings.checks.allow_secrets.patterns().into(),
    };
    Ok((spec, owner))
}

fn start(repo: &Repo, state: &RunState, task: &Task) -> Result<Oid> {
    if let Some(stack) = Stack::of(state, task) {
        return Ok(stack.head(repo)?.commit);
    }
    let tip = match task.phase {
        // Its work is to be a change to the files, and not part of what they start from.
        Phase::Accepted(commit) => repo.parent_of(commit)?,
        _ => merge_queue::start_point(state, Some(task)),
    };
    on_target(repo, (state.onto, tip), uncommitted::target_tip(repo, &state.id, &state.spec)?)
}

/// The newest commit beneath a task that has no work that is still held.
fn approved(repo: &Repo, state: &RunState, task: &Task) -> Result<Oid> {
    Ok(match Stack::of(state, task) {
        Some(stack) => stack.head(repo)?.commit,
        None => uncommitted::target_tip(repo, &state.id, &state.spec)?.unwrap_or(state.onto),
    })
}

/// The run's log is its coordinator's, so this only passes on what is printed.
struct Shown<'a>(&'a (dyn Fn(Activity) + Sync));

impl Events for Shown<'_> {
    fn record(&self, _: Vec<Event>) -> Result<()> {
        Ok(())
    }

    fn note(&self, _: Event) {}

    fn denied(&self, denial: Denial) {
        self.log(Activity::Notice { text: denial.explained() });
    }

    fn begin_step(&self, tool: &str, summary: &str) {
        self.log(Activity::ToolCall { tool: tool.into(), summary: summary.into() });
    }

    fn log(&self, activity: Activity) {
        self.0(activity);
    }

    fn begin_check(&self, _: &str) {}

    fn end_check(&self) {}
}
