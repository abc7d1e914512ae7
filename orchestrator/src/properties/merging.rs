//! The simulated parent's rounds of the merge queue, a step at a time.

use deepcode_merge::{Conflict, Oid};

use super::parent::{Simulation, path};
use crate::event::{Hold, RunEvent, TaskEvent};
use crate::fault::{CheckFailure, Gate, Rejection};
use crate::plan::TaskName;
use crate::queue::{self, Evidence, Judgement};
use crate::state::{Phase, Task};

/// The run branch, then one commit for each of `tasks`.
pub struct Line {
    commits: Vec<Oid>,
    tasks: Vec<Task>,
}

pub fn failure(gate: Gate) -> CheckFailure {
    let (command, ending) = ("check".into(), "exit code 1".into());
    CheckFailure { gate, command, ending, unrunnable: false, output: "no".into() }
}

fn names(tasks: &[Task]) -> Vec<TaskName> {
    tasks.iter().map(|task| task.name().clone()).collect()
}

impl Simulation {
    pub fn merge(&mut self, flaky: bool) {
        let Some(line) = self.line.take() else {
            self.catch_up();
            self.line = self.line_up();
            if self.line.is_none() {
                self.land(flaky);
            }
            return;
        };
        let evidence: Vec<_> = line.commits.iter().map(|&id| self.state.evidence(id)).collect();
        let (count, blamed) = match queue::judge(&evidence) {
            Judgement::Check(at) => {
                self.check(line.commits[at], names(&line.tasks[..at]), flaky);
                self.line = Some(line);
                return;
            }
            Judgement::Accept(count) => {
                assert!(self.passed.contains(&line.commits[count]), "accepted with no check");
                (count, line.tasks.get(count))
            }
            Judgement::Gather => {
                assert!(!self.repo.is_green(line.commits[0]), "gathered on a sound run branch");
                (line.tasks.len(), None)
            }
        };
        self.settle(&line, count, blamed);
        self.land(flaky);
    }

    /// A flaky failure happens once to a tree, so it never comes back.
    pub fn check(&mut self, tree: Oid, tasks: Vec<TaskName>, flaky: bool) {
        let passes = self.repo.is_green(tree) && !(flaky && self.flaked.insert(tree));
        self.passed.extend(passes.then_some(tree));
        let failure = (!passes).then(|| failure(Gate::RunCheck));
        self.record([RunEvent::CheckStarted { tree, tasks }, RunEvent::Checked { tree, failure }]);
    }

    fn catch_up(&mut self) {
        let onto = self.repo.target;
        if onto != self.state.onto {
            let tip = self.repo.merge(self.state.onto, onto, self.state.tip);
            let commits = self.state.accepted().map(|(task, _)| (task.name().clone(), tip));
            self.record([RunEvent::Gathered { onto, tip, commits: commits.collect() }]);
        }
    }

    fn line_up(&mut self) -> Option<Line> {
        let mut line = Line { commits: vec![self.state.tip], tasks: Vec::new() };
        for task in queue::batch(&self.state).cloned().collect::<Vec<_>>() {
            let head = line.commits[line.tasks.len()];
            let (change, made_on) = self.changes[&task.id];
            assert_eq!(self.repo.holds(head, task.id), task.undoing, "merged twice: {task:?}");
            let mut unseen = self.repo.tree(head).difference(self.repo.tree(made_on));
            if task.undoing {
                line.commits.push(self.repo.edit(head, |tree| tree.retain(|c| *c != change)));
            } else if !unseen.any(|other| other.file == change.file) {
                self.assert_needs_are_in(&task, head);
                line.commits.push(self.repo.edit(head, |tree| tree.extend([change])));
            } else {
                // A conflict with work that is not accepted yet waits for the next round.
                let path = path(change.file.unwrap());
                let conflicts = vec![Conflict { path, ours: None, theirs: None, cause: "".into() }];
                let refused = TaskEvent::Refused { fault: Rejection::Conflict { conflicts } };
                self.record(line.tasks.is_empty().then(|| task.event(refused)));
                continue;
            }
            line.tasks.push(task);
        }
        (!line.tasks.is_empty()).then_some(line)
    }

    fn settle(&mut self, line: &Line, count: usize, blamed: Option<&Task>) {
        let is_offered = |seen: &Task| {
            let task = self.state.task(seen.id);
            task.phase == Phase::Offered && task.ticket == seen.ticket
        };
        if !line.tasks[..count].iter().all(is_offered) {
            return;
        }
        let refused = blamed.filter(|task| is_offered(task)).map(|task| {
            let (good, bad) = (line.commits[count], line.commits[count + 1]);
            let broke_it = self.repo.is_green(good) && !self.repo.is_green(bad);
            assert!(broke_it, "{} was blamed for nothing", task.name());
            let failure = self.state.failure_on(bad).unwrap().clone();
            task.event(TaskEvent::Refused { fault: Rejection::Check { failure, clash: None } })
        });
        let commits = names(&line.tasks[..count]).into_iter().zip(line.commits[1..].to_vec());
        let (onto, tip) = (self.state.onto, line.commits[count]);
        let gathered = RunEvent::Gathered { onto, tip, commits: commits.collect() };
        self.record((count > 0).then_some(gathered));
        self.record(refused);
    }

    fn land(&mut self, flaky: bool) {
        self.catch_up();
        let tip = self.state.tip;
        let tasks: Vec<_> = self.state.accepted().map(|(task, _)| task.name().clone()).collect();
        if tasks.is_empty() {
            return;
        }
        while matches!(self.state.evidence(tip), Evidence::Unknown | Evidence::FailedOnce) {
            self.check(tip, tasks.clone(), flaky);
        }
        let event = match self.state.failure_on(tip).cloned() {
            Some(failure) => RunEvent::Held { hold: Hold::Red { failure } },
            None if self.obstructed => RunEvent::Held { hold: Hold::Blocked { cause: "".into() } },
            None => {
                assert!(self.passed.contains(&tip), "the target moved to an unchecked tree");
                self.repo.target = tip;
                RunEvent::Landed { tip, checked: true }
            }
        };
        self.record([event]);
    }
}
