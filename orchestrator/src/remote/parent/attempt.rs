//! One slot session on a worker, as the coordinator follows it. Nothing that the worker says of its
//! work is recorded before it has been found in the commits.

use std::thread::{self, Scope};

use deepcode_merge::slot::Saved;
use deepcode_merge::{Conflict, NotPortable, Oid, RefName, Repo, flush_all};
use deepcode_remote::{Kind, Outbox};
use deepcode_run::{Brief, Ending, FailureKind, Gate, Inbox, Progress, StopReason, TaskEvent};
use deepcode_types::RunsOn;
use deepcode_worker::Stop;
use itertools::Itertools;
use tokio::sync::watch;

use super::job::Job;
use super::{LOST_TOO_OFTEN, MOST_LOSSES, Remote};
use crate::agents::memory;
use crate::executor::{AttemptSpec, Channel, CheckSpec, Events, Executor, Finish, broken_rule};
use crate::layout::Layout;
use crate::receipt::{saved_event, worker_lost};
use crate::remote::bundle::Bundle;
use crate::remote::conversation::{self, Listing};
use crate::remote::error::unexpected;
use crate::remote::native::Role;
use crate::remote::preflight::{needs, refuse_trusted_hooks};
use crate::remote::protocol::{self, Down, Question, Reply, Up, Work};
use crate::remote::{RemoteError, bounds, project};
use crate::{Error, Result};

struct Attempt<'a> {
    remote: &'a Remote,
    job: Job<'a>,
    spec: AttemptSpec,
    events: &'a dyn Events,
    channel: Channel<'a>,
    layout: Layout,
    /// The commit that all its work must be made on.
    parent: Oid,
    /// An end that is on record already.
    ended: Option<TaskEvent>,
    is_set_up: bool,
}

impl Remote {
    /// Like [`Executor::attempt`], on a worker for `place`. `here` is this machine's executor.
    pub fn attempt(
        &self,
        (spec, place): (AttemptSpec, &RunsOn),
        here: &Executor,
        events: &dyn Events,
        channel: Channel,
        stop: &Stop,
    ) -> Result<Finish> {
        let agent = spec.agent.as_ref().filter(|_| spec.thread.progress < Progress::Worked);
        let (model, preset) = (spec.model.as_deref(), spec.task.preset.as_deref());
        let own = agent.map(|agent| Role { agent, model, preset });
        let reviewer = spec.reviewer.as_ref().map(|it| Role::reviewer(it, &spec.settings));
        let agents = Vec::from_iter(own.into_iter().chain(reviewer));
        let mut unable = self.unable.lock().remove(&spec.id.task).unwrap_or_default();
        let needs = needs(Kind::Attempt, place, &agents, &spec.settings);
        let placed = || {
            refuse_trusted_hooks(
                &spec.task.name,
                &agents,
                (spec.checkout.as_deref(), &spec.trust),
            )?;
            let work =
                spec.thread.work.as_ref().filter(|_| spec.thread.progress >= Progress::Worked);
            let parent = work.map_or(Ok(spec.start), |it| self.repo.parent_of(it.saved.commit))?;
            Result::<_>::Ok(
                self.place(&self.narrowed(&needs, &unable), &spec.settings, (here, events), stop)?
                    .zip(Some(parent)),
            )
        };
        let (job, parent) = match placed() {
            Ok(Some(placed)) => placed,
            Ok(None) => return Ok(Finish::Stopped),
            Err(error) => return Ok(Finish::trouble(error)),
        };
        let (layout, id) = (Layout::new(&self.repo.state_dir()), (spec.id.task, spec.id.number));
        let (ended, is_set_up) = Default::default();
        let mut attempt =
            Attempt { remote: self, job, spec, events, channel, layout, parent, ended, is_set_up };
        // For the checks that the worker has asked for.
        let checks = stop.child();
        let outcome = thread::scope(|scope| {
            let outcome = attempt.start().and_then(|()| attempt.follow(scope, &checks));
            checks.terminate();
            outcome
        });
        self.checkpoints.lock().remove(&id);
        if attempt.is_set_up {
            unable.drain(..).for_each(|worker| _ = self.avoid(&needs, &worker));
        }
        let finish = match outcome {
            Ok(finish) => {
                self.losses.lock().remove(&id.0);
                finish
            }
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error @ Error::Remote(RemoteError::LinkLost(_))) => {
                let mut losses = self.losses.lock();
                let count = *losses.entry(id.0).and_modify(|count| *count += 1).or_insert(1);
                drop(losses);
                let too_often = || Finish::trouble(attempt.job.blame(LOST_TOO_OFTEN));
                let finish = if count <= MOST_LOSSES { Finish::Displaced } else { too_often() };
                return attempt.give_up(&error, finish);
            }
            Err(error) => {
                let kept = match attempt.spec.thread.session.unsaved {
                    true => ". `deepcode workers` lists any of its work that is still there",
                    false => "",
                };
                attempt.give_up(&error, Finish::trouble(attempt.job.blame(&error) + kept))?
            }
        };
        // What is wrong with one machine need not stop the task.
        if let Finish::With(TaskEvent::Ended {
            ending: Ending::Failed { reason, cause: Some(FailureKind::Setup) },
        }) = &finish
        {
            unable.push(attempt.job.worker.clone());
            if self.is_served(&self.narrowed(&needs, &unable)) {
                self.unable.lock().insert(id.0, unable);
                events.begin_step("moving", reason);
                return Ok(Finish::Displaced);
            }
        }
        if let Finish::LoginFailed(cause)
        | Finish::With(TaskEvent::Ended {
            ending: Ending::Stopped { reason: StopReason::Trouble(cause), .. },
        }) = &finish
            && self.avoid(&needs, &attempt.job.worker)
        {
            events.begin_step("moving", cause);
            return Ok(Finish::Displaced);
        }
        Ok(finish)
    }
}

impl<'a> Attempt<'a> {
    fn repo(&self) -> &'a Repo {
        self.job.repo()
    }

    fn start(&mut self) -> Result<()> {
        // On disk before the worker can send work that has to be found after a crash.
        let placed = TaskEvent::Placed { worker: self.job.worker.clone() };
        self.events.record(vec![self.spec.apply(placed)])?;
        self.events.begin_step("worker", self.job.worker.as_str());
        let (spec, thread) = (&self.spec, self.layout.thread(&self.spec.id));
        let sent = AttemptSpec {
            settings: bounds::for_worker(&spec.settings),
            checkout: None,
            ..spec.clone()
        };
        let work = Work::Attempt {
            spec: Box::new(sent),
            guards: project::guards(spec)?,
            has_check_elsewhere: self.channel.run_check.is_some(),
        };
        let (wants, conversation) = (self.wants()?, Listing::of(&thread).read(&thread)?.to_file()?);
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
    fn wants(&self) -> Result<Vec<Oid>> {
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
        let (repo, thread) = (self.repo(), &self.spec.thread);
        let finish = self.ended.clone().map_or(finish, Finish::With);
        let Finish::With(event) = finish else {
            return Ok(match finish {
                Finish::LoginFailed(reason) => Finish::LoginFailed(self.job.blame(reason)),
                other => other,
            });
        };
        let work = thread.work.as_ref().filter(|_| thread.progress >= Progress::Worked);
        Ok(match (event, work.filter(|_| !thread.session.unsaved)) {
            (event @ TaskEvent::Offered { .. }, Some(work)) => {
                let (parent, tree) = (self.parent, repo.tree_of(work.saved.commit)?);
                let changes = repo.changes(parent, tree)?;
                // The worker has stored the files without any filter that the task has just named.
                if changes.iter().any(|it| it.path.file_name() == b".gitattributes")
                    && let Some(NotPortable::Filter(name)) = repo.not_portable(tree, false)?
                {
                    let reason = format!(
                        "its work needs the git filter `{name}`, which workers lack; start it again with `--local`"
                    );
                    return Ok(Finish::failed(reason));
                }
                let fault = broken_rule(repo, &self.spec, (parent, tree), &changes)?;
                fault.map_or(Finish::With(event), Finish::refused)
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
    fn give_up(&mut self, error: &Error, finish: Finish) -> Result<Finish> {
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
