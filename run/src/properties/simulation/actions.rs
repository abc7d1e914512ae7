//! Carrying out the merge queue's actions on the toy repository, and judging each.

use deepcode_config::plan::TaskName;
use deepcode_merge::{Conflict, Oid};

use super::{Simulation, failure, path};
use crate::event::{Hold, RunEvent, TaskEvent};
use crate::merge_queue::{self, Action};
use crate::rejection::{Gate, Rejection};
use crate::state::{Fact, Line, TaskId};

impl Simulation {
    /// Goes on with the round, or begins one, until a check has run or the round is over.
    pub(super) fn merge(&mut self, flaky: bool) {
        if !std::mem::replace(&mut self.merging, true) {
            self.state.learn(Fact::Begun);
        }
        for _ in 0..1000 {
            let actions = merge_queue::next(&self.state);
            let pauses = matches!(actions[..], [] | [Action::Check(..)]);
            self.merging = !actions.is_empty();
            for action in actions {
                self.carry_out(action, flaky).into_iter().for_each(|fact| self.state.learn(fact));
            }
            if pauses {
                return;
            }
        }
        panic!("the round never ends: {:?}", merge_queue::next(&self.state));
    }

    /// An approval can arrive between the decision to hold and its record.
    fn assert_approval_overtakes(&self, hold: &Hold) {
        let mut state = self.state.clone();
        for (task, _) in self.state.accepted() {
            let Some(change) = task.change() else { continue };
            state.apply(self.now, &task.event(TaskEvent::Approved { change }));
        }
        let is_stale = *hold == Hold::Review && !merge_queue::held(&state, hold.clone()).is_empty();
        assert!(!is_stale, "approved work is held for review");
    }

    fn carry_out(&mut self, action: Action, flaky: bool) -> Option<Fact> {
        match action {
            Action::Record(events) => self.record(events),
            Action::Check(commit, tasks) => self.check(commit, tasks, flaky),
            Action::Hold(hold) => {
                self.assert_approval_overtakes(&hold);
                self.record(merge_queue::held(&self.state, hold));
            }
            Action::Learn(fact) => return Some(fact),
            Action::ReadTree(commit) => return Some(Fact::Tree(commit, commit)),
            Action::Requeue => {
                self.record([RunEvent::Requeued]);
                return Some(Fact::Requeued);
            }
            Action::CatchUp => {
                let (old, onto, repo) = (self.state.onto, self.repo.target, &mut self.repo);
                let replay = |(_, commit)| (commit, Some(repo.merge(old, onto, commit)));
                let rewritten = self.state.accepted().map(replay).collect();
                let tip = self.repo.merge(old, onto, self.state.tip);
                if onto != old {
                    self.record(merge_queue::replayed(&self.state, onto, tip, rewritten));
                }
                return Some(Fact::CaughtUp(Ok(Some(onto))));
            }
            Action::Merge(tip, offers) => {
                let line = Line::build(tip, &offers, |id, head| {
                    let merged = self.merge_work(id, head);
                    let task = self.state.task(id);
                    if merged.is_ok() && !task.landing.undoing {
                        self.assert_needs_are_in(task, head);
                    }
                    Ok::<_, ()>(merged)
                });
                return line.ok().map(Fact::Merged);
            }
            Action::Blame(id, good, _) => {
                let bad = self.merge_work(id, good).unwrap();
                assert!(self.repo.is_green(good) && !self.repo.is_green(bad), "blamed for nothing");
                let made_on = self.state.task(id).change().map(|saved| self.changes[&saved].1);
                let siblings = made_on.into_iter().chain([good]).map(|commit| (commit, None));
                return Some(Fact::Siblings(id, siblings.collect()));
            }
            Action::MergeAlone(id, onto) => {
                return Some(Fact::MergedAlone(id, onto, self.merge_work(id, onto).ok()));
            }
            Action::Land(from, _) if from != Some(self.repo.target) => return Some(Fact::Raced),
            Action::Land(..) if self.obstructed => return Some(Fact::Blocked(String::new())),
            Action::Land(_, tip) => {
                assert!(self.passed.contains(&tip), "the target moved to an unchecked tree");
                let mut new = self.repo.tree(tip).difference(self.repo.tree(self.repo.target));
                let is_seen = new.all(|change| self.approved.contains(change));
                assert!(is_seen || !self.state.settings.checks.review, "unapproved work landed");
                self.repo.target = tip;
                self.record([RunEvent::Landed { tip, checked: true }]);
                return Some(Fact::CaughtUp(Ok(Some(tip))));
            }
        }
        None
    }

    /// A flaky failure happens once to a tree, so it never comes back.
    pub(super) fn check(&mut self, tree: Oid, tasks: Vec<TaskName>, flaky: bool) {
        let passes = self.repo.is_green(tree) && !(flaky && self.flaked.insert(tree));
        self.passed.extend(passes.then_some(tree));
        let failure = (!passes).then(|| failure(Gate::RunCheck));
        self.record([RunEvent::CheckStarted { tree, tasks }, RunEvent::Checked { tree, failure }]);
    }

    /// What git makes of a task's work, or of its revert, on `head`.
    #[expect(clippy::result_large_err, reason = "`Line::build` takes this type")]
    fn merge_work(&mut self, id: TaskId, head: Oid) -> Result<Oid, TaskEvent> {
        let Some(saved) = self.state.task(id).change() else {
            assert!(self.repo.holds(head, id), "undone twice");
            return Ok(self.repo.edit(head, |tree| tree.retain(|change| change.task != Some(id))));
        };
        let (change, made_on) = self.changes[&saved];
        assert!(!self.repo.tree(head).contains(&change), "merged twice: {change:?}");
        let mut unseen = self.repo.tree(head).difference(self.repo.tree(made_on));
        if unseen.any(|other| other.file == change.file) {
            let path = path(change.file.unwrap());
            let conflicts = vec![Conflict { path, ours: None, theirs: None, cause: "".into() }];
            return Err(TaskEvent::Refused { fault: Rejection::Conflict { conflicts } });
        }
        Ok(self.repo.edit(head, |tree| tree.extend([change])))
    }
}
