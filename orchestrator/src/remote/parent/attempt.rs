//! One slot session on a worker, as the coordinator follows it. Nothing that the worker says of its
//! work is recorded before it has been found in the commits.

use std::thread::{self, Scope};

use deepcode_merge::slot::Saved;
use deepcode_merge::{Conflict, NotPortable, Oid, RefName, Repo, flush_all};
use deepcode_remote::Outbox;
use deepcode_run::{
    Brief, Ending, FailureKind, Gate, Inbox, Progress, Rejection, StopReason, TaskEvent,
};
use deepcode_worker::Stop;
use itertools::Itertools;
use tokio::sync::watch;

use super::Remote;
use super::job::Job;
use crate::agents::memory;
use crate::executor::{
    AttemptBase, AttemptSpec, Channel, CheckSpec, Events, Finish, Hooked, broken_rule,
};
use crate::layout::Layout;
use crate::receipt::{saved_event, worker_lost};
use crate::remote::bundle::Bundle;
use crate::remote::conversation::{self, Listing};
use crate::remote::error::unexpected;
use crate::remote::protocol::{self, Down, Question, Reply, Up, Work};
use crate::remote::{RemoteError, bounds, project};
use crate::{Error, Result};

pub(super) struct Attempt<'a> {
    remote: &'a Remote,
    pub job: Job<'a>,
    pub spec: AttemptSpec,
    events: &'a dyn Events,
    channel: Channel<'a>,
    layout: Layout,
    /// The commit that all its work must be made on.
    parent: Oid,
    /// An end that is on record already.
    ended: Option<TaskEvent>,
    pub is_set_up: bool,
    pub hooks: Hooks,
}

/// How far the commit hooks are with its work.
pub(super) enum Hooks {
    None,
    Due,
    Passed(Box<Hooked>),
    /// They have ended the slot session.
    Ended(Box<Finish>),
}

impl<'a> Attempt<'a> {
    pub fn new(
        remote: &'a Remote,
        job: Job<'a>,
        (spec, parent): (AttemptSpec, Oid),
        events: &'a dyn Events,
        channel: Channel<'a>,
    ) -> Self {
        let (layout, hooks) = (Layout::new(&remote.repo.state_dir()), Hooks::None);
        let (ended, is_set_up) = Default::default();
        Self { remote, job, spec, events, channel, layout, parent, ended, is_set_up, hooks }
    }

    pub fn run(&mut self, base: AttemptBase, stop: &Stop) -> Result<Finish> {
        // For the checks and hooks that the worker has asked for.
        let asked = stop.child();
        let outcome = thread::scope(|scope| {
            let outcome = self.start(base).and_then(|()| self.follow(scope, &asked));
            asked.terminate();
            outcome
        });
        self.remote.checkpoints.lock().remove(&(self.spec.id.task, self.spec.id.number));
        outcome
    }

    fn repo(&self) -> &'a Repo {
        self.job.repo()
    }

    fn start(&mut self, base: AttemptBase) -> Result<()> {
        // On disk before the worker can send work that has to be found after a crash.
        let placed = TaskEvent::Placed { worker: self.job.worker.clone() };
        self.events.record(vec![self.spec.apply(placed)])?;
        self.events.begin_step("worker", self.job.worker.as_str());
        let (spec, thread) = (&self.spec, self.layout.thread(&self.spec.id));
        let has_hooks = self.job.here.runs_commit_hooks(&spec.settings)?;
        let wants = self.wants(&base)?;
        self.hooks = if has_hooks { Hooks::Due } else { Hooks::None };
        let sent = AttemptSpec {
            base: Some(base),
            settings: bounds::for_worker(&spec.settings),
            checkout: None,
            ..spec.clone()
        };
        let work = Work::Attempt {
            spec: Box::new(sent),
            guards: project::guards(spec)?,
            has_check_elsewhere: self.channel.run_check.is_some(),
            has_hooks,
        };
        let conversation = Listing::of(&thread).read(&thread)?.to_file()?;
        let (outbox, mut inbox) = (self.job.outbox(), self.channel.inbox.clone());
        inbox.mark_unchanged();
        send_inbox(&outbox, &inbox, None);
        self.job.start(work, wants, conversation)?;
        self.job.forward(async move {
            while inbox.changed().await.is_ok() {
                send_inbox(&outbox, &inbox, None);
            }
        });
        Ok(())
    }

    /// The objects that the spec names. Git may have pruned those that have no ref.
    fn wants(&self, base: &AttemptBase) -> Result<Vec<Oid>> {
        let thread = &self.spec.thread;
        let mut named = vec![self.spec.start];
        let mut conflicts: Vec<&Conflict> = match &thread.brief {
            Brief::Repair(fault) | Brief::Retry { fault: Some(fault), .. } => {
                fault.conflicts().iter().collect()
            }
            _ => Vec::new(),
        };
        if let Some(work) = &thread.work {
            named.push(work.saved.commit);
            named.extend((!work.marked.is_empty()).then_some(work.given));
            conflicts.extend(&work.marked);
        }
        if base.earlier_parent.is_some() && thread.progress < Progress::Worked {
            named.push(base.tree);
            conflicts.extend(&base.conflicts);
        }
        named.extend(thread.before_repairs);
        named.extend(thread.in_doubt.iter().flatten().map(|work| work.commit));
        let sides = conflicts.into_iter().flat_map(|it| [it.ours, it.theirs]).flatten();
        named.extend(sides.filter(|it| !it.is_gitlink()).map(|it| it.id));
        let mut wants = Vec::new();
        for id in named.into_iter().unique() {
            wants.extend((id == self.spec.start || self.repo().has_object(id)?).then_some(id));
        }
        Ok(wants)
    }

    fn follow<'s>(&mut self, scope: &'s Scope<'s, '_>, checks: &'s Stop) -> Result<Finish>
    where
        'a: 's,
    {
        loop {
            match self.job.next()? {
                (Up::Note(event), _) => {
                    let event = self.admit(event, &[])?;
                    self.events.note(self.spec.apply(event));
                }
                (Up::Ask(id, Question::Record { events, refs }), _) => {
                    let mut admitted = Vec::new();
                    for event in events {
                        let event = self.admit(event, &refs)?;
                        admitted.push(self.spec.apply(event));
                    }
                    self.events.record(admitted)?;
                    let done = Down::Reply(id, Reply::Done);
                    send_inbox(&self.job.outbox(), &self.channel.inbox, Some(done));
                }
                (Up::Ask(id, Question::Call(call)), _) => {
                    self.job.reply(id, Reply::Answer(self.channel.parent.0(call)?), None);
                }
                (Up::Ask(id, Question::Hooks), _) => self.run_hooks(id, checks)?,
                (Up::Ask(id, Question::Memory(call)), _) => {
                    self.job.reply(id, Reply::Memory(memory(self.repo()).link()(call)), None);
                }
                (Up::Ask(id, Question::Check { commit, about }), _) => {
                    let run_check = self.channel.run_check.ok_or_else(|| unexpected("a check"))?;
                    let (spec, outbox) = (self.check_of(commit, about)?, self.job.outbox());
                    scope.spawn(move || {
                        let checked =
                            run_check(spec, checks).unwrap_or_else(|it| Err(it.to_string()));
                        protocol::send(&outbox, &[Down::Reply(id, Reply::Checked(checked))], None);
                    });
                }
                (Up::Checkpoint(commit), _) if self.spec.thread.session.unsaved => {
                    let id = &self.spec.id;
                    self.save_ref(&id.saved_ref(), commit)?;
                    self.remote.checkpoints.lock().insert((id.task, id.number), commit);
                }
                // It was on its way when the work was saved.
                (Up::Checkpoint(_), _) => {}
                (Up::Conversation, files) => {
                    let thread = self.layout.thread(&self.spec.id);
                    conversation::replace(&thread, &Bundle::from_file(files)?)?;
                }
                (Up::Withheld, files) => {
                    let folder = self.layout.withheld(&self.spec.id);
                    Bundle::from_file(files)?.unpack(&folder)?;
                    flush_all(&folder)?;
                }
                (Up::Finished(finish), _) => return self.conclude(finish),
                (Up::Failed(cause), _) => return Err(RemoteError::WorkerFailed(cause).into()),
                _ => return Err(unexpected("a message that has no place in an attempt")),
            }
        }
    }

    /// The worker waits for this, and so has nothing to say meanwhile.
    fn run_hooks(&mut self, id: u32, stop: &Stop) -> Result<()> {
        let (Hooks::Due, Some(before)) = (&self.hooks, self.finished_work()) else {
            return Err(unexpected("a call for the hooks out of turn"));
        };
        let Channel { inbox, parent, leases, .. } = &self.channel;
        let channel =
            Channel { leases: leases.clone(), ..Channel::new(inbox.clone(), parent.clone()) };
        let outcome =
            match self.job.here.commit_hooks(self.spec.clone(), self.events, channel, stop) {
                Ok((thread, outcome)) => {
                    self.spec.thread = thread;
                    outcome
                }
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error) => Err(Finish::trouble(error)),
            };
        match (outcome, self.spec.thread.work.clone()) {
            (Ok(message), Some(work)) => {
                let (after, hooked) = (work.saved.commit, Box::new(Hooked { work, message }));
                let pack =
                    (after != before).then(|| self.repo().pack(&[after], self.parent, &[before]));
                self.job.reply(id, Reply::Hooked(Some(hooked.clone())), pack.transpose()?);
                self.hooks = Hooks::Passed(hooked);
            }
            (outcome, _) => {
                self.job.reply(id, Reply::Hooked(None), None);
                self.hooks = Hooks::Ended(outcome.err().unwrap_or(Finish::Stopped).into());
            }
        }
        Ok(())
    }

    /// The commit of its work, once that is done and saved.
    fn finished_work(&self) -> Option<Oid> {
        let thread = &self.spec.thread;
        let is_finished = thread.progress >= Progress::Worked && !thread.session.unsaved;
        Some(thread.work.as_ref().filter(|_| is_finished)?.saved.commit)
    }

    /// `event` as it is to be recorded, if it is one that an attempt can give.
    fn admit(&mut self, event: TaskEvent, refs: &[(RefName, Oid)]) -> Result<TaskEvent> {
        use TaskEvent::*;
        match event {
            Prepared { parent, .. } if parent == self.parent => {
                self.is_set_up = true;
                Ok(event)
            }
            Conversed { .. }
            | Equipped { .. }
            | Briefed
            | Spent { .. }
            | Answered { .. }
            | Worked
            | Audited { .. }
            | Reviewed { .. }
            | Delivered { .. }
            | Undeliverable { .. }
            | Redirected => Ok(event),
            Ended { ending: Ending::Failed { reason, .. } } => {
                Ok(self.ended.insert(TaskEvent::failed(self.job.blame(reason))).clone())
            }
            Saved { work, message, withheld, side, conflicts } => {
                let (repo, id) = (self.repo(), &self.spec.id);
                for name in &side {
                    let found = refs.iter().find(|(named, _)| named == name);
                    self.save_ref(
                        name,
                        found.ok_or_else(|| unexpected("a ref with no commit"))?.1,
                    )?;
                }
                work.iter().try_for_each(|work| self.save_ref(&work.name, work.commit))?;
                let checkpoint = self.remote.checkpoints.lock().remove(&(id.task, id.number));
                // The task has taken back all that it had written.
                if let (Some(commit), None) = (checkpoint, &work) {
                    repo.delete_refs(&[(id.saved_ref(), commit)])?;
                }
                let (name, commit) = work.map(|work| (work.name, work.commit)).unzip();
                let found =
                    self::Saved::of(self.parent, repo.tree_of(commit.unwrap_or(self.parent))?);
                let found = self::Saved { commit, message, withheld, side, conflicts, ..found };
                saved_event(repo, &name.unwrap_or_else(|| id.saved_ref()), &found)
            }
            _ => Err(unexpected("an event that no attempt can give")),
        }
    }

    /// Points one of the slot session's own refs at `commit`.
    fn save_ref(&self, name: &RefName, commit: Oid) -> Result<()> {
        if !name.belongs_to(&self.spec.id.saved_ref()) {
            return Err(unexpected("work under a name that is not its own"));
        }
        self.require_own(commit)?;
        Ok(self.repo().save_ref(name, commit)?)
    }

    fn require_own(&self, commit: Oid) -> Result<()> {
        match self.repo().is_whole(commit)? && self.repo().commit(commit)?.parents == [self.parent]
        {
            true => Ok(()),
            false => Err(unexpected("work that is incomplete, or not made on what it was given")),
        }
    }

    fn check_of(&self, commit: Oid, about: String) -> Result<CheckSpec> {
        self.require_own(commit)?;
        let (tree, settings) = (self.repo().tree_of(commit)?, self.spec.settings.clone());
        let commands = Vec::from_iter(settings.checks.check.clone().map(|it| (Gate::RunCheck, it)));
        let target_tip = self.parent;
        Ok(CheckSpec { commit, tree, about, target_tip, commands, task_dir: None, settings })
    }

    fn conclude(&self, finish: Finish) -> Result<Finish> {
        let repo = self.repo();
        let finish = self.ended.clone().map_or(finish, Finish::With);
        let Finish::With(event) = finish else {
            return Ok(match finish {
                Finish::LoginFailed(reason) => Finish::LoginFailed(self.job.blame(reason)),
                other => other,
            });
        };
        Ok(match (event, self.finished_work()) {
            (TaskEvent::Offered { message }, Some(work)) => {
                let message = match &self.hooks {
                    Hooks::None => message,
                    Hooks::Passed(hooked) if hooked.work.saved.commit == work => {
                        hooked.message.clone()
                    }
                    _ => return Err(unexpected("work that the commit hooks have not passed")),
                };
                let (parent, tree) = (self.parent, repo.tree_of(work)?);
                let changes = repo.changes(parent, tree)?;
                // The worker has stored the files without any filter that the task has just named.
                if changes.iter().any(|it| it.path.file_name() == b".gitattributes")
                    && let Some(NotPortable::Filter(name)) = repo.not_portable(tree)?
                {
                    let reason = format!(
                        "its work needs the git filter `{name}`, which workers lack; start it again with `--local`"
                    );
                    return Ok(Finish::failed(reason));
                }
                let fault = broken_rule(repo, &self.spec, (parent, tree), &changes)?;
                fault.map_or(Finish::With(TaskEvent::Offered { message }), Finish::refused)
            }
            (TaskEvent::Refused { fault: Rejection::Check { mut failure, clash } }, _) => {
                failure.ending += &format!(", on {}", self.job.where_it_ran());
                Finish::refused(Rejection::Check { failure, clash })
            }
            (
                TaskEvent::Ended {
                    ending: Ending::Stopped { reason: StopReason::Trouble(cause), .. },
                },
                _,
            ) => Finish::trouble(self.job.blame(cause)),
            (
                TaskEvent::Ended {
                    ending: Ending::Failed { reason, cause: Some(kind @ FailureKind::Setup) },
                },
                _,
            ) => Finish::With(
                kind.because(format!("on the worker {}: {reason}", self.job.where_it_ran())),
            ),

            (
                event @ (TaskEvent::Refused { .. }
                | TaskEvent::Questioned
                | TaskEvent::Ended { ending: Ending::Unchanged | Ending::Failed { .. } }),
                _,
            ) => Finish::With(event),
            _ => return Err(unexpected("an ending that its work does not bear out")),
        })
    }

    /// Ends the slot session with `finish`, without the worker, and on its last checkpoint.
    pub fn give_up(&mut self, error: &Error, finish: Finish) -> Result<Finish> {
        self.events.begin_step("lost", &self.job.blame(error));
        self.events.end_check();
        if let Some(event) = self.ended.take() {
            return Ok(Finish::With(event));
        }
        let events = worker_lost(self.repo(), &self.spec.id, &self.spec.thread)?;
        self.events.record(events.into_iter().map(|event| self.spec.apply(event)).collect())?;
        Ok(finish)
    }
}

/// It cannot change while it is borrowed, so no older inbox is sent after a newer one.
fn send_inbox(outbox: &Outbox, inbox: &watch::Receiver<Inbox>, then: Option<Down>) {
    let now = inbox.borrow();
    let items = Vec::from_iter([Down::Inbox(now.clone())].into_iter().chain(then));
    protocol::send(outbox, &items, None);
}
