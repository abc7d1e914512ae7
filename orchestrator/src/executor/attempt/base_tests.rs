//! Judging a change by the tests that it found, if it has edited those or what runs them.

use deepcode_audit::{Audit, Repair, Subject};
use deepcode_merge::Oid;
use deepcode_run::{BaseTests, CheckFailure, Gate, Rejection, TaskEvent, TestFindings, Weakening};

use super::Attempt;
use super::verify::{Step, end, refuse};
use crate::executor::{CheckSpec, Checked, Finish, Verdict};

/// Enough for a report. A change of every test must not make every reading of the log slow.
const LISTED: usize = 200;
/// Each costs a run of the check.
const MOST_DESTINATIONS: usize = 4;

impl Attempt<'_> {
    /// Records what `tree` does to the tests. Work that passes only by weakening them goes back
    /// once, and after that goes on to be held.
    pub(super) fn audit_tests(&mut self, tree: Oid) -> Step<()> {
        let (mut tests, is_green) = self.test_findings(tree)?;
        tests.changes.truncate(LISTED);
        tests.weakening.iter_mut().for_each(|weakening| weakening.edits.truncate(LISTED));
        let thread = &self.spec.thread;
        let goes_back = is_green && self.spec.has_repairs_left && !thread.has_weakened;
        let weakening = tests.weakening.clone().filter(|_| goes_back);
        if tests != thread.tests || thread.review.is_some() {
            self.record(TaskEvent::Audited { tests })?;
        }
        weakening.map_or(Ok(()), |weakening| refuse(Rejection::Weakened { weakening }))
    }

    /// Also whether a weakening has been seen to make the check pass.
    fn test_findings(&self, tree: Oid) -> Step<(TestFindings, bool)> {
        let (checks, parent) = (self.spec.checks(), self.base.parent);
        let checks: Vec<_> = checks.iter().map(|(_, command)| command.as_str()).collect();
        let (claims, repair) = (&self.spec.task.claims, self.repair()?);
        let subject = Subject { parent, tree, checks: &checks, claims, repair };
        let Some(mut audit) = Audit::new(&self.executor.repo, subject)? else {
            return Ok(Default::default());
        };
        let (mut base_tests, mut weakening, mut is_green) = (None, None, true);
        if !checks.is_empty() && !audit.is_all_claimed() {
            let with_base_tests = audit.with_base_tests()?;
            let failure = self.probe(with_base_tests, "the tests that it found, on its code")?;
            base_tests =
                Some(if failure.is_none() { BaseTests::Passed } else { BaseTests::Failed });
            weakening = match failure {
                Some(_) => self.unexplained_failure(&mut audit, tree)?,
                None => None,
            };
            if weakening.is_some() {
                // If it fails anyway, that failure is what the merge queue sends it back for.
                is_green = self.probe(tree, "its work as it is")?.is_none();
            } else {
                weakening = self.blunted_check(&audit, tree, with_base_tests)?;
            }
        }
        let changes = audit.changes();
        Ok((TestFindings { count: changes.len(), changes, base_tests, weakening }, is_green))
    }

    fn repair(&self) -> Step<Option<Repair>> {
        let (repo, parent) = (&self.executor.repo, self.base.parent);
        let Some(first) = self.spec.thread.before_repairs else { return Ok(None) };
        if !repo.is_whole(first)? {
            return Ok(Some(Repair { first: parent, conflicts: Vec::new() }));
        }
        let merged = repo.merge(repo.parent_of(first)?, parent, first)?;
        let conflicts = merged.conflicts.into_iter().map(|conflict| conflict.path).collect();
        Ok(Some(Repair { first: merged.tree, conflicts }))
    }

    /// How the check fails once the edits are undone that the change's code does not explain.
    fn unexplained_failure(&self, audit: &mut Audit, tree: Oid) -> Step<Option<Weakening>> {
        for path in audit.destinations().into_iter().take(MOST_DESTINATIONS) {
            let failing = audit.with_failing_tests(tree, Some(&path))?;
            if self.probe(failing, &format!("whether the check runs {path}"))?.is_none() {
                audit.doubt_moves_to(&path);
            }
        }
        let edits = audit.suspects();
        if edits.is_empty() {
            return Ok(None);
        }
        let about = format!("its work, with this undone: {}", deepcode_text::list(&edits));
        let failure = self.probe(audit.without_suspects()?, &about)?;
        Ok(failure.map(|failure| Weakening { edits, failure: Some(failure) }))
    }

    /// Whether the check has ceased to notice failing tests. Later work would land unchecked.
    fn blunted_check(&self, audit: &Audit, tree: Oid, before: Oid) -> Step<Option<Weakening>> {
        let edits = audit.runner_changes();
        let overlooks = |tree, about| {
            let failing = audit.with_failing_tests(tree, None)?;
            Step::Ok(failing == tree || self.probe(failing, about)?.is_none())
        };
        let is_blunted = !edits.is_empty()
            && overlooks(tree, "whether the check still notices failing tests")?
            && !overlooks(before, "whether it noticed them before")?;
        Ok(is_blunted.then_some(Weakening { edits, failure: None }))
    }

    /// Runs the task's checks on `tree`, in a slot that its agent cannot have tampered with.
    fn probe(&self, tree: Oid, about: &str) -> Step<Option<CheckFailure>> {
        let (executor, target_tip) = (self.executor, self.base.parent);
        let commit = executor.repo.write_commit(tree, &[target_tip], &self.spec.message())?;
        let (commands, settings) = (self.spec.checks(), self.spec.settings.clone());
        let about = format!("{}: {about}", self.spec.task.name);
        let task_dir = self.spec.task.dir.clone();
        let spec = CheckSpec { commit, tree, about, target_tip, commands, task_dir, settings };
        match self.check(spec)? {
            Ok(Verdict::Passed) => Ok(None),
            Ok(Verdict::Failed(failure)) => Ok(Some(failure)),
            Ok(Verdict::Stopped) => end(Finish::Stopped),
            Err(trouble) => end(Finish::trouble(trouble)),
        }
    }

    /// Runs the task's own check on this machine, and the run's where that belongs.
    fn check(&self, spec: CheckSpec) -> crate::Result<Checked> {
        let stop = self.sandboxed.stop;
        let here = |spec| self.executor.check(spec, self.events, stop);
        let Some(elsewhere) = self.channel.run_check else { return here(spec) };
        let (of_run, own): (Vec<_>, Vec<_>) =
            spec.commands.iter().cloned().partition(|(gate, _)| *gate == Gate::RunCheck);
        let checked = match own.is_empty() {
            true => Ok(Verdict::Passed),
            false => here(CheckSpec { commands: own, ..spec.clone() })?,
        };
        match checked {
            Ok(Verdict::Passed) if !of_run.is_empty() => {
                elsewhere(CheckSpec { commands: of_run, ..spec }, stop)
            }
            checked => Ok(checked),
        }
    }
}
