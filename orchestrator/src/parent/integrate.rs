//! Merging the offers that are waiting onto the run branch, as one checked batch.

use deepcode_merge::slot::SlotKind;
use deepcode_merge::{Merged, Oid, with_trailers};
use deepcode_worker::Stop;

use super::Context;
use super::checks::{Abort, Round};
use super::sandboxed::{SandboxedSlot, Verdict};
use super::verify::protected;
use crate::event::{Ending, Event, RunEvent, TaskEvent};
use crate::fault::{Rejection, Rule, list};
use crate::locate::{RUN_TRAILER, TASK_TRAILER, UNDO_TRAILER, own_changes};
use crate::plan::TaskName;
use crate::queue::{self, Judgement};
use crate::review;
use crate::state::{Phase, RunState, Task};
use crate::transcript::Recorder;

/// The most changes to check at once. It bounds the merges that a failure makes us do again.
const LARGEST_BATCH: usize = 64;

/// Offers merged one after another. No ref has moved.
struct Line {
    /// The run branch, then one commit for each of `tasks`.
    commits: Vec<Oid>,
    tasks: Vec<Task>,
    /// Offers that added no commit, each with how many commits came before it. What became of
    /// one holds only if all of those are accepted.
    passed_over: Vec<(usize, Task, TaskEvent)>,
}

impl Context {
    pub(super) fn merge_batch(&self, stop: &Stop) -> Round<()> {
        let waiting = || -> (Vec<_>, _) {
            self.journal.read(|state| {
                (queue::batch(state).take(LARGEST_BATCH).cloned().collect(), state.tip)
            })
        };
        let (mut offers, mut tip) = waiting();
        if !self.are_whole(&Vec::from_iter(offers.iter().filter_map(Task::change)))? {
            self.write_off_lost_work()?;
            (offers, tip) = waiting();
        }
        let mut line = self.line_up(offers, tip, stop)?;
        // These need no verdict, so their repairs can start while the check runs.
        let certain = line.passed_over.iter().take_while(|(after, ..)| *after == 0).count();
        let certain: Vec<_> = line.passed_over.drain(..certain).collect();
        self.journal.decide(|state| (settle(state, certain, 0), Vec::new()))?;
        if line.tasks.is_empty() {
            return Ok(());
        }

        let names =
            |count: usize| line.tasks[..count].iter().map(|task| task.name().clone()).collect();
        let (accepted, blamed) = loop {
            let evidence = line.commits.iter().map(|&commit| self.evidence(commit));
            match queue::judge(&evidence.collect::<Round<Vec<_>>>()?) {
                Judgement::Check(at) => self.check(line.commits[at], names(at), stop)?,
                Judgement::Accept(count) => break (count, line.tasks.get(count)),
                Judgement::Gather => break (line.tasks.len(), None),
            }
        };
        if let Some(task) = blamed {
            let fault =
                self.blame(task, line.commits[accepted], line.commits[accepted + 1], stop)?;
            line.passed_over
                .extend(fault.map(|fault| (accepted, task.clone(), TaskEvent::Refused { fault })));
        }
        self.journal.decide(|state| {
            // If the user stopped a task meanwhile, the line is merged afresh.
            let kept = &line.tasks[..accepted];
            if !kept.iter().all(|task| is_still_offered(state, task)) {
                return (Vec::new(), Vec::new());
            }
            let commits =
                kept.iter().map(|task| task.name().clone()).zip(line.commits[1..].iter().copied());
            let gathered = RunEvent::Gathered {
                onto: state.onto,
                tip: line.commits[accepted],
                commits: commits.collect(),
            };
            let mut events = Vec::from_iter((accepted > 0).then(|| gathered.into()));
            events.extend(settle(state, line.passed_over, accepted));
            (events, Vec::new())
        })?;
        Ok(())
    }

    fn line_up(&self, offers: Vec<Task>, tip: Oid, stop: &Stop) -> Round<Line> {
        let mut line = Line { commits: vec![tip], tasks: Vec::new(), passed_over: Vec::new() };
        let mut head = tip;
        for task in offers {
            let merged = match task.undoing {
                true => self.revert(&task, head, stop)?,
                false => self.merge_work(&task, head)?,
            };
            match merged {
                Ok(commit) => {
                    head = commit;
                    line.commits.push(head);
                    line.tasks.push(task);
                }
                Err(instead) => line.passed_over.push((line.tasks.len(), task, instead)),
            }
        }
        Ok(line)
    }

    /// The commit of a task's work on `head`, or what becomes of the task instead.
    fn merge_work(&self, task: &Task, head: Oid) -> Round<Result<Oid, TaskEvent>> {
        let work = task.change().unwrap_or(head);
        let merged = self.repo.merge(self.repo.parent_of(work)?, head, work)?;
        let tree = match self.new_tree(merged, head)? {
            Ok(tree) => tree,
            Err(instead) => return Ok(Err(instead)),
        };
        // Judged again here, as a rename that landed meanwhile can carry an edit to another path.
        let changes = self.repo.changes(head, tree)?;
        let (protect, is_unseen) = self.journal.read(|state| {
            let is_unseen = !review::needs_approval(state, task) && task.approved != task.change();
            (state.settings.protect.clone(), is_unseen)
        });
        let paths = protected(&protect, &changes);
        if !paths.is_empty() {
            return Ok(Err(TaskEvent::Refused {
                fault: Rejection::Rule { rule: Rule::Protected, paths },
            }));
        }
        let mut programs = self.repo.program_paths()?;
        programs.retain(|path| {
            changes.binary_search_by(|change| change.path.cmp(path)).is_ok()
                && !task.spec.claims.contains(&path.to_string())
        });
        if is_unseen && !programs.is_empty() {
            let reason = format!(
                "it changes {}, which your git config has git run or read outside the sandbox",
                list(programs)
            );
            return Ok(Err(TaskEvent::HeldBack { reason }));
        }
        let trailers = [(RUN_TRAILER, self.run.as_str()), (TASK_TRAILER, task.name().as_str())];
        let message = with_trailers(&task.offered_message, &trailers);
        Ok(Ok(self.repo.write_commit(tree, &[head], &message)?))
    }

    /// The tree of a clean merge that adds something to `head`.
    fn new_tree(
        &self,
        Merged { tree, conflicts }: Merged,
        head: Oid,
    ) -> Round<Result<Oid, TaskEvent>> {
        Ok(if !conflicts.is_empty() {
            Err(TaskEvent::Refused { fault: Rejection::Conflict { conflicts } })
        } else if tree == self.repo.tree_of(head)? {
            Err(TaskEvent::Ended { ending: Ending::Unchanged })
        } else {
            Ok(tree)
        })
    }

    /// Takes back what the task itself landed, whatever the user has since amended into it.
    fn revert(&self, task: &Task, head: Oid, stop: &Stop) -> Round<Result<Oid, TaskEvent>> {
        let mut merged = Merged { tree: self.repo.tree_of(head)?, conflicts: Vec::new() };
        let mut so_far = head;
        for commit in own_changes(&self.repo, &self.run, task).into_iter().rev() {
            merged = self.repo.merge(commit, so_far, self.repo.parent_of(commit)?)?;
            if !merged.conflicts.is_empty() {
                break;
            }
            so_far = self.repo.write_commit(merged.tree, &[so_far], "scratch")?;
        }
        let tree = match self.new_tree(merged, head)? {
            Ok(tree) => tree,
            Err(instead) => return Ok(Err(instead)),
        };
        let message = match self.revert_message(task, head, tree, stop)? {
            Ok(message) => message,
            Err(Verdict::Failed(failure)) => {
                return Ok(Err(TaskEvent::Refused {
                    fault: Rejection::Check { failure, clash: None },
                }));
            }
            Err(_) => return Err(Abort::Stopped),
        };
        let trailers = [(RUN_TRAILER, self.run.as_str()), (UNDO_TRAILER, task.name().as_str())];
        Ok(Ok(self.repo.write_commit(tree, &[head], &with_trailers(&message, &trailers))?))
    }

    /// Git's own wording, or if the hooks refuse that, the one of Conventional Commits.
    fn revert_message(
        &self,
        task: &Task,
        head: Oid,
        tree: Oid,
        stop: &Stop,
    ) -> Round<Result<String, Verdict>> {
        let subject = task.offered_message.lines().next().unwrap_or_default();
        let body =
            task.commit().map(|id| format!("\n\nThis reverts commit {id}.")).unwrap_or_default();
        let usual = format!("Revert \"{subject}\"{body}");
        if !self.runs_message_hooks()? {
            return Ok(Ok(usual));
        }
        let mut sandboxed = SandboxedSlot::open(self, SlotKind::Check, None, stop)?;
        let mut log = Recorder::new(&self.journal, task);
        sandboxed.slot.prepare(&self.pool, head, tree)?;
        let message = match sandboxed.setup(Some(&mut log))? {
            Verdict::Passed => match sandboxed.hooked_message(tree, usual, &mut log)? {
                Err(Verdict::Failed(_)) => {
                    sandboxed.hooked_message(tree, format!("revert: {subject}{body}"), &mut log)?
                }
                message => message,
            },
            verdict => Err(verdict),
        };
        sandboxed.close();
        Ok(message)
    }

    /// The fault of a task whose merge onto `good` gave `bad`.
    fn blame(&self, task: &Task, good: Oid, bad: Oid, stop: &Stop) -> Round<Option<Rejection>> {
        let tree = self.repo.tree_of(bad)?;
        let failure = self.journal.read(|state| state.failure_on(tree).cloned());
        let Some(failure) = failure else { return Ok(None) };
        let will_repair = self.journal.read(|state| {
            let fault = Rejection::Check { failure: failure.clone(), clash: None };
            task.has_repairs_left(&state.settings)
                && !task.undoing
                && review::withdraw(state, task, &fault).is_none()
        });
        let mut log = Recorder::new(&self.journal, task);
        log.notice(format!("merged with the other work, {failure}"));
        log.push(deepcode_worker::Activity::Output { text: failure.output.clone() });
        // Finding the sibling takes more checks, which only a repair is worth.
        let clash = if will_repair { self.find_clash(task, good, stop)? } else { None };
        Ok(Some(Rejection::Check { failure, clash }))
    }

    /// Of the commits up to `good` that the task has not seen, the first that its work fails with.
    fn find_clash(&self, task: &Task, good: Oid, stop: &Stop) -> Round<Option<TaskName>> {
        let Some(work) = task.work.as_ref().map(|work| work.saved.commit) else { return Ok(None) };
        let made_on = self.repo.parent_of(work)?;
        let unseen = self.repo.commits_since(&[made_on], good)?;
        let passes_on = |sibling: Oid| {
            let merged = self.repo.merge(made_on, sibling, work)?;
            let commit = self.repo.write_commit(merged.tree, &[sibling], &task.offered_message)?;
            Round::Ok(
                merged.conflicts.is_empty()
                    && self.passes(commit, vec![task.name().clone()], stop)?,
            )
        };
        if unseen.is_empty() || !passes_on(made_on)? {
            return Ok(None);
        }
        let (mut first, mut last) = (0, unseen.len() - 1);
        while first < last {
            let middle = first.midpoint(last);
            if passes_on(unseen[middle])? { first = middle + 1 } else { last = middle }
        }
        Ok(self
            .repo
            .commit(unseen[first])?
            .trailer(TASK_TRAILER)
            .and_then(|name| name.parse().ok()))
    }
}

fn is_still_offered(state: &RunState, seen: &Task) -> bool {
    let task = state.task(seen.id);
    task.phase == Phase::Offered && task.ticket == seen.ticket
}

fn settle(
    state: &RunState,
    passed_over: Vec<(usize, Task, TaskEvent)>,
    accepted: usize,
) -> Vec<Event> {
    let settled = passed_over
        .into_iter()
        .filter(|(after, task, _)| *after <= accepted && is_still_offered(state, task));
    let settle = |(after, task, event): (_, Task, _)| {
        let is_on_unlanded = (after > 0 || !state.accepted.is_empty()) && !task.undoing;
        let events = match &event {
            TaskEvent::Refused { fault } => {
                vec![review::withdraw(state, &task, fault).unwrap_or(event)]
            }
            TaskEvent::Ended { .. } if is_on_unlanded => vec![event, TaskEvent::Duplicated],
            _ => vec![event],
        };
        events.into_iter().map(move |event| task.event(event))
    };
    settled.flat_map(settle).collect()
}
