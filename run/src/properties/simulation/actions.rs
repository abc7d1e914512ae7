//! Carrying out the merge queue's actions on the toy repository, and judging each.

use deepcode_merge::{Conflict, Oid};

use super::{Simulation, failure, path};
use crate::event::{Hold, RunEvent, TaskEvent};
use crate::merge_queue::{self, Action};
use crate::rejection::{Gate, Rejection};
use crate::state::{Fact, Merge, Outcome, RunningCheck, TaskId};

impl Simulation {
    /// Goes on with the queue for some `steps`, or until it has to wait.
    pub fn merge(&mut self, steps: usize) {
        if !std::mem::replace(&mut self.merging, true) {
            if self.round_owed && (self.state.holds_work() || !self.state.is_working()) {
                self.round_owed = false;
                self.state.learn(Fact::Begun);
            }
            self.state.learn(Fact::Waited);
        }
        for step in 0..steps {
            let mut actions = merge_queue::next(&self.state, self.now);
            assert!(step < 5000, "the queue never waits: {actions:?}");
            if actions.is_empty() {
                self.merging = false;
                return;
            }
            for action in &actions {
                self.assert_blame_is_just(action);
            }
            self.record(Vec::from_iter(actions.iter_mut().flat_map(Action::take_events)));
            for action in actions {
                self.carry_out(action).into_iter().for_each(|fact| self.state.learn(fact));
            }
            assert!(self.state.checking.len() <= self.check_jobs, "too many checks at once");
        }
    }

    fn assert_blame_is_just(&self, action: &Action) {
        let Action::Tell(id, _) = action else { return };
        let mut aside = self.state.round.line.iter().flat_map(|line| &line.passed_over);
        let outcome = aside.find(|it| it.offer.task == *id).map(|it| &it.outcome);
        let Some(&Outcome::Suspect { good, bad }) = outcome else { panic!("it was no suspect") };
        assert!(self.repo.is_green(good) && !self.repo.is_green(bad), "blamed for nothing");
    }

    /// An approval can arrive between the decision to hold and its record.
    fn assert_approval_overtakes(&self, hold: &Hold) {
        let mut state = self.state.clone();
        for task in self.state.accepted().map(|(task, _)| task).chain(self.state.offers()) {
            let Some(change) = task.change() else { continue };
            state.apply(self.now, &task.event(TaskEvent::Approved { change }));
        }
        let is_stale = *hold == Hold::Review && !merge_queue::held(&state, hold.clone()).is_empty();
        assert!(!is_stale, "approved work is held for review");
    }

    fn carry_out(&mut self, action: Action) -> Option<Fact> {
        match action {
            Action::Record(_) | Action::Check(_) | Action::Cancel(_) | Action::Tell(..) => {}
            Action::ListFiles(_) => panic!("no list is cut here"),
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
            Action::Merge(line, offers) => {
                let line = line.extend(&offers, |id, head| {
                    let merged = self.merge_work(id, head);
                    let task = self.state.task(id);
                    if merged.is_ok() && !task.landing.undoing {
                        self.assert_needs_are_in(task, head);
                    }
                    Ok::<_, ()>(merged.map(|commit| Merge {
                        commit,
                        tree: commit,
                        resolved: Vec::new(),
                    }))
                });
                return line.ok().map(Fact::Merged);
            }
            Action::ListSiblings(id, good, bad) => {
                let made_on = self.state.task(id).change().map(|saved| self.changes[&saved].1);
                let siblings = made_on.into_iter().chain([good]).map(|commit| (commit, None));
                return Some(Fact::Siblings(bad, siblings.collect()));
            }
            Action::MergeAlone(offer, onto) => {
                return Some(Fact::MergedAlone(
                    offer,
                    onto,
                    self.merge_work(offer.task, onto).ok(),
                ));
            }
            Action::End => return Some(Fact::Ended),
            Action::Stack(_) | Action::Branch(..) => unreachable!("no scenario has `pr_per_task`"),
            Action::Land(from, _) if from != Some(self.repo.target) => return Some(Fact::Raced),
            Action::Land(..) if self.obstructed => return Some(Fact::Blocked(String::new())),
            Action::Land(_, tip) => {
                assert!(self.passed.contains(&tip), "the target moved to an unchecked tree");
                let mut new = self.repo.tree(tip).difference(self.repo.tree(self.repo.target));
                let is_seen = new.all(|change| self.approved.contains(change));
                assert!(is_seen || !self.state.settings.checks.review, "unapproved work landed");
                self.repo.target = tip;
                self.record([RunEvent::Landed { tip, checked: true }]);
                return Some(Fact::Landed(tip));
            }
        }
        None
    }

    /// Ends one of the checks. A flaky failure happens once to a tree, so it never comes back.
    pub fn give_verdict(&mut self, index: usize, flaky: bool) {
        let Some(&RunningCheck { number, tree, .. }) =
            self.state.checking.iter().cycle().nth(index)
        else {
            return;
        };
        let passes = self.repo.is_green(tree) && !(flaky && self.flaked.insert(tree));
        self.passed.extend(passes.then_some(tree));
        let failure = (!passes).then(|| failure(Gate::RunCheck));
        self.record([RunEvent::Checked { number, tree, failure }]);
    }

    /// What git makes of a task's work, or of its revert, on `head`.
    #[expect(clippy::result_large_err, reason = "`Line::extend` takes this type")]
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
