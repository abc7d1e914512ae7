//! The closing table: what became of each task, and what to do about those that did not land.

use std::collections::BTreeMap;

use console::style;
use deepcode_orchestrator::SavedEdits;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Report, RunStatus, SilentCheck, Status, TaskReport};
use deepcode_run::{BaseTests, CheckFailure, FailureKind, Gate, Hold, ReviewVerdict};
use deepcode_text::{clip, list};
use itertools::Itertools;

use crate::queue::{discarded, resolutions};
use crate::sandbox::refusals;
use crate::text::{self, count, line, quoted, status_style};
use crate::{alike, delivery_notes};

/// Past this many tasks, those that need no attention are only counted.
const ALL_SHOWN: usize = 40;
/// Past this many tasks with one cause, their next command is `retry --failed`.
const MOST_NAMED: usize = 5;
/// The bytes that are shown of the answer of a prompt that changed nothing.
const ANSWER: usize = 2000;

/// The table and the notes. Suggested commands name the run unless it `is_newest`.
pub fn render(report: &Report, is_newest: bool) -> String {
    Summary { report, is_newest }.lines().join("\n")
}

/// What there is to say of the whole run. Lines that a command printed start with `  | `.
pub fn notes(report: &Report) -> Vec<String> {
    Summary { report, is_newest: false }.notes()
}

/// Such as "3 landed, 2 ready for review, 1 conflict".
pub fn tally(report: &Report) -> String {
    tally_of(counts(report), ready_for_review(report))
}

/// [`tally`], from how many tasks are in each state, and how many of the held are `ready` for review.
pub fn tally_of(counts: impl IntoIterator<Item = (Status, usize)>, ready: usize) -> String {
    let parts = counts.into_iter().flat_map(|(state, count)| {
        let ready = if state == Status::Held { ready.min(count) } else { 0 };
        [(ready, "ready for review".into()), (count - ready, state.to_string())]
    });
    parts.filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).join(", ")
}

/// How many tasks wait for the user's approval, with nothing else wrong with their work.
pub fn ready_for_review(report: &Report) -> usize {
    let is_sound = |task: &TaskReport| {
        matches!(
            task.hold.as_ref().or(report.hold.as_ref()),
            Some(Hold::Review | Hold::Blocked { .. })
        )
    };
    report.tasks.iter().filter(|task| is_sound(task) && task.needs_approval).count()
}

/// Whether `retry --failed` takes a task in this state.
pub fn has_failed(state: Status) -> bool {
    matches!(state, Status::Conflict | Status::Rejected | Status::Failed)
}

/// How many tasks are in each state, in the states' order.
pub fn counts(report: &Report) -> impl Iterator<Item = (Status, usize)> {
    report
        .tasks
        .iter()
        .map(|task| task.state)
        .sorted_unstable()
        .dedup_with_count()
        .map(|(n, it)| (it, n))
}

/// The last `lines` of what a failed command printed, if it printed anything.
pub fn failure_output(failure: &CheckFailure, lines: usize) -> Option<String> {
    let output = text::program_output(&failure.output);
    let all: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = all.split_at(all.len().saturating_sub(lines));
    // Test runners end with counts, and name the cause further up.
    let cause = earlier
        .iter()
        .find(|line| ["error", "panicked"].iter().any(|word| line.to_lowercase().contains(word)));
    let last = cause.into_iter().chain((!earlier.is_empty()).then_some(&"…")).chain(last);
    let last: Vec<_> =
        last.map(|line| format!("  | {}", console::truncate_str(line, 200, "…"))).collect();
    (!last.is_empty()).then(|| last.join("\n"))
}

/// A warning that a task's changes to `files` conflict with another's.
pub fn overlap(with: Option<&TaskName>, files: &[String]) -> String {
    let with = with.map_or("work that has landed".into(), ToString::to_string);
    format!("overlaps with {with} in {}", line(files.join(", ")))
}

/// Where the edits that were found in a slot are now.
pub fn saved_edits(SavedEdits { slot, refs, folders }: &SavedEdits) -> String {
    let refs = refs.iter().map(|name| format!("as {name}"));
    let places = refs.chain(folders.iter().map(|it| format!("in {}", it.display()))).join(" and ");
    line(format!("edits found in {} are saved {places}", slot.display()))
}

struct Summary<'a> {
    report: &'a Report,
    is_newest: bool,
}

impl Summary<'_> {
    fn lines(&self) -> Vec<String> {
        let report = self.report;
        let spent = Some(text::total_spending(report.usage, report.unpriced_tokens))
            .filter(|spent| !spent.is_empty());
        let mut lines = vec![format!(
            "Run {} on {}, {}: {} ({}{})",
            report.run,
            line(report.destination()),
            report.state,
            tally(report),
            text::duration(report.seconds),
            spent.map(|spent| format!(", {spent}")).unwrap_or_default(),
        )];
        let shown = report.tasks.iter().filter(|task| match task.state {
            _ if report.tasks.len() <= ALL_SHOWN => true,
            Status::Queued => false,
            state => !state.is_success() || !self.details(task).is_empty(),
        });
        let groups = alike::groups(shown, |task| self.details(task));
        let rows: Vec<_> = groups.iter().map(|group| row(group)).collect();
        lines.extend((!rows.is_empty()).then(String::new));
        for (row, group) in text::table(&rows).into_iter().zip(&groups) {
            lines.push(format!("  {row}"));
            lines.extend(self.entry(group).iter().map(|detail| text::indented(detail, "      ")));
        }
        let mut notes = self.notes();
        // Not among the notes, which a pull request has too: it may quote a webhook's address.
        notes.extend(report.notify_error.iter().map(|error| text::program_output(error)));
        lines.extend((!notes.is_empty()).then(String::new));
        lines.extend(notes);
        lines
    }

    /// What stands beneath the row of tasks that have one cause: who they are, that cause, and the
    /// next command.
    fn entry(&self, group: &[&TaskReport]) -> Vec<String> {
        let Some(first) = group.first() else { return Vec::new() };
        let names = (group.len() > 1).then(|| list(group.iter().map(|task| &task.name)));
        let is_mixed =
            first.state == Status::Skipped && !group.iter().map(|task| &task.reason).all_equal();
        let details = match is_mixed {
            true => vec!["each needs work that was not accepted".into()],
            false => self.details(first),
        };
        let next = self.next(group).map(|next| format!("{} {next}", style("next:").dim()));
        names.into_iter().chain(details).chain(next).collect()
    }

    fn next(&self, group: &[&TaskReport]) -> Option<String> {
        let first = group.first().filter(|task| !task.resumable && !self.fails_as_base(task))?;
        let is_any_held = self.report.tasks.iter().any(|task| task.hold.is_some());
        let verb = if is_any_held { "land or retry" } else { "retry" };
        match first.state {
            Status::Skipped if group.len() > 1 => {
                return Some(format!("{verb} what they need, and they follow"));
            }
            Status::Skipped => return Some(format!("{verb} what it needs, and it follows")),
            state if has_failed(state) || state == Status::Stopped => {}
            _ => return None,
        }
        let names = group.iter().map(|task| quoted(self.task_name(task.name.as_str()))).join(" ");
        let flag = match first.cause {
            Some(FailureKind::Blocked | FailureKind::NoChange) => " -p \"YOUR ANSWER\"",
            Some(FailureKind::Setup) => " --setup CMD",
            None => "",
        };
        if group.len() <= MOST_NAMED || !has_failed(first.state) {
            let look = match first.state {
                _ if group.len() > 1 => None,
                Status::Conflict => Some(format!("deepcode diff {names}")),
                _ => (first.attempts > 0).then(|| format!("deepcode logs {names}")),
            };
            let again = match group.len() == 1 && is_on_its_word(first) && first.takes_mail {
                true => format!("deepcode send {names} \"YOUR ANSWER\""),
                false => format!("deepcode retry {names}{flag}"),
            };
            return Some(look.into_iter().chain([again]).join("\n      "));
        }
        let failed = self.report.tasks.iter().filter(|task| has_failed(task.state)).count();
        let others = match failed - group.len() {
            0 => String::new(),
            others => format!("  # also retries {}", count(others, "other task")),
        };
        Some(format!("{}{flag}{others}", self.command("retry --failed")))
    }

    /// The cause, and whatever else there is to know of one task.
    fn details(&self, task: &TaskReport) -> Vec<String> {
        // What many tasks have in common is said once, below the table.
        let is_shared = task.resumable || task.state == Status::Held;
        let reason = match self.fails_as_base(task) {
            true => Some("its setup failed, as that of the base did"),
            false => task.reason.as_deref().filter(|_| !is_shared),
        };
        let mut details = Vec::from_iter(reason.map(|reason| text::program_output(reason.trim())));
        details.extend(task.worktree.iter().map(|dir| match task.state {
            Status::Running | Status::Checking => line(format!("works in {}", dir.display())),
            _ => line(format!("opened by hand in {}", dir.display())),
        }));
        details.extend(test_changes(task, 8).map(|changes| line(format!("tests: {changes}"))));
        details.extend(task.failure.as_ref().and_then(|failure| failure_output(failure, 6)));
        let approval = task.review.as_ref().filter(|it| it.verdict == ReviewVerdict::Approve);
        details.extend(approval.map(|review| format!("approved by {}", review.agent)));
        let answer = task
            .answer
            .as_deref()
            .filter(|_| task.agent.is_some() && task.state == Status::Unchanged);
        details.extend(
            answer
                .map(|answer| text::program_output(&clip(answer.trim(), ANSWER)))
                .filter(|it| !it.is_empty()),
        );
        if let Some(folder) = &task.withheld_in {
            let (files, folder) =
                (task.withheld.iter().map(line).join(", "), line(folder.display()));
            details.push(format!("withheld as secret: {files}; kept in {folder}"));
            details.push("to let such files land, name them in `allow_secrets`".into());
        }
        let overlaps = task.overlaps.iter().filter(|_| !task.state.is_at_rest());
        details.extend(overlaps.map(|found| overlap(found.with.as_ref(), &found.files)));
        details.extend(task.race.iter().map(|entrant| {
            let saved =
                entrant.saved.as_ref().map(|name| format!(", saved as {name}")).unwrap_or_default();
            format!("{} is {}{saved}", entrant.name, entrant.state)
        }));
        let also = task.also_saved.iter();
        details.extend(also.map(|name| match name.is_in_doubt() {
            true => format!("what it had written when the power was cut is saved as {name}"),
            false if name.is_late() => {
                format!("what a worker had written after it was cut off is saved as {name}")
            }
            false => format!(
                "other work of its, such as a stash or a branch that it left, is saved as {name}"
            ),
        }));
        details
    }

    fn notes(&self) -> Vec<String> {
        let report = self.report;
        let (target, land_all) = (quoted(&report.target), self.command("land"));
        // A plain `land` would also approve the work that the user has not chosen.
        let held = report.tasks.iter().filter(|task| task.state == Status::Held);
        let (unseen, approved): (Vec<_>, Vec<_>) = held.partition(|task| task.needs_approval);
        let land = match unseen.is_empty() || approved.is_empty() {
            true => land_all.clone(),
            false => approved.iter().fold("deepcode land".into(), |command, task| {
                format!("{command} {}", self.task_name(task.name.as_str()))
            }),
        };
        let landed = || report.tasks.iter().filter(|task| task.state == Status::Landed);
        let mut notes = Vec::from_iter(report.left_out.iter().map(line));
        notes.extend(report.saved_edits.iter().map(|edits| format!("The {}.", saved_edits(edits))));
        notes.extend(refusals(&report.refused));
        notes.extend(
            report
                .silent_checks
                .iter()
                .map(|it| format!("It may be hanging: {}.", silent_check(it))),
        );
        if landed().any(|task| !task.checked) {
            notes.push("Work landed unchecked: no check ran on the merged tree. Name your tests with `--check CMD`.".into());
        }
        if report.detached && landed().next().is_some() {
            notes
                .push(format!("HEAD was detached, so the work landed on the run branch {target}."));
        }
        if let Some(before) = report.before.as_ref().filter(|_| landed().next().is_some()) {
            let undo = self.command("undo");
            notes.push(format!("The work was written to your files as uncommitted edits, and `{undo}` takes it back. Your files as they were before are saved in {before}."));
        }
        notes.extend(delivery_notes(report));
        if report.flaky_checks > 0 {
            let failures = count(report.flaky_checks as usize, "failure");
            notes.push(format!(
                "The check is flaky: {failures} did not come back on the same tree."
            ));
        }
        notes.extend(resolutions(report).into_iter().chain(discarded(report)));
        notes.extend(self.shared_reasons(|task| task.state == Status::Held));
        if report.hold.is_none() && report.tasks.iter().any(|task| task.state == Status::Held) {
            notes.push(match report.tasks.iter().any(|it| matches!(it.hold, Some(Hold::Red { .. }))) {
                true => format!("Have the check fixed too with `deepcode retry TASK -p TEXT`, or use `{land} --check CMD`."),
                false => format!("Land it with `{land}`."),
            });
        }
        if let Some(hold) = &report.hold {
            let branch = report.branch.as_ref().map(quoted);
            notes.extend(
                branch.as_ref().map(|branch| format!("Held work is on the branch {branch}.")),
            );
            match hold {
                Hold::Red { failure } => {
                    notes.push(format!("There, {}:", line(failure)));
                    notes.extend(failure_output(failure, 12));
                    if report.red_base.is_some() && report.setup.is_none() {
                        let seen = if report.uncommitted { "no ignored" } else { "only committed" };
                        notes.push(format!("If it passes in your checkout: checks see {seen} files, so install what it needs with `{land} --setup CMD`."));
                    }
                    notes.push(format!("Fix it and run `{land}`, or use `{land} --check CMD` or `{land} --no-check`."));
                }
                Hold::Diverged { .. } if report.uncommitted => notes.push(format!(
                    "Have it repaired with `deepcode retry TASK`, or change those lines back and run `{land}`."
                )),
                Hold::Diverged { .. } => notes.push(format!(
                    "Have it repaired with `deepcode retry TASK`, or run `git rebase {target} {}` and then `{land}`.",
                    branch.unwrap_or_default()
                )),
                Hold::Blocked { .. } => notes.push(format!("Clear the way, then run `{land}`.")),
                Hold::Review => notes.push(format!(
                    "Read it with `deepcode diff {task}`. Then `deepcode land {task}` lands one task, \
                     `deepcode drop {task}` leaves one out, and `{land_all}` lands them all.",
                    task = self.task_name("TASK")
                )),
            }
        }
        if report.state == RunStatus::Stopped {
            notes.extend(self.shared_reasons(|task| task.resumable));
            let flag = match (report.spent, &report.red_base) {
                (Some(limit), _) => format!(" --{} N", limit.replace('_', "-")),
                (_, Some(failure)) if failure.unrunnable || failure.gate == Gate::Setup => {
                    " --setup CMD".into()
                }
                _ => String::new(),
            };
            let also_failed = report.tasks.iter().any(|task| self.fails_as_base(task));
            let resume = self.command(if also_failed { "retry --failed" } else { "resume" });
            notes.push(format!("Go on with `{resume}{flag}`. Finished work is not done again."));
        }
        notes
    }

    /// Whether its `setup` failed just before the same failure on the base stopped the run.
    fn fails_as_base(&self, task: &TaskReport) -> bool {
        task.cause == Some(FailureKind::Setup)
            && self.report.state == RunStatus::Stopped
            && self.report.red_base.as_ref().is_some_and(|failure| failure.gate == Gate::Setup)
    }

    /// Each reason of the tasks that are `meant`, once, with whom it is for.
    fn shared_reasons(&self, meant: fn(&TaskReport) -> bool) -> Vec<String> {
        let mut by_reason: BTreeMap<_, (_, Vec<_>)> = BTreeMap::new();
        for task in self.report.tasks.iter().filter(|task| meant(task)) {
            let reason = task.reason.as_deref().unwrap_or_default();
            let key = (task.state, alike::steady(&task.name, reason));
            by_reason.entry(key).or_insert((reason, Vec::new())).1.push(&task.name);
        }
        let describe = |((state, _), (reason, names)): ((Status, _), (&str, Vec<&TaskName>))| {
            let whom = match names.as_slice() {
                [name] => format!("`{name}` is"),
                names => format!("{} tasks are", names.len()),
            };
            format!("{whom} {state}: {}", text::program_output(reason.trim()))
        };
        by_reason.into_iter().map(describe).collect()
    }

    fn task_name(&self, name: &str) -> String {
        if self.is_newest { name.into() } else { format!("{}/{name}", self.report.run) }
    }

    fn command(&self, verb: &str) -> String {
        if self.is_newest {
            format!("deepcode {verb}")
        } else {
            format!("deepcode {verb} {}", self.report.run)
        }
    }
}

/// Whether it failed by its agent's own account, which an answer may put right.
fn is_on_its_word(task: &TaskReport) -> bool {
    matches!(task.cause, Some(FailureKind::Blocked | FailureKind::NoChange))
}

/// What a task did to the tests that it found, with the first `most` edits.
pub fn test_changes(task: &TaskReport, most: usize) -> Option<String> {
    let shown = task.test_changes.iter().take(most).join("; ");
    let more = task.test_change_count.checked_sub(most).filter(|&more| more > 0);
    let more = more.map(|more| format!("; and {more} more")).unwrap_or_default();
    let result = match task.base_tests {
        Some(BaseTests::Passed) => " (the tests as they were still pass)",
        Some(BaseTests::Failed) => " (the tests as they were now fail)",
        None => "",
    };
    (!shown.is_empty()).then(|| format!("{shown}{more}{result}"))
}

/// A warning that a check may be hanging, and how to see.
pub fn silent_check(SilentCheck { task, seconds }: &SilentCheck) -> String {
    let time = text::duration(*seconds as f64);
    match task {
        Some(task) => format!(
            "the check of {task} has printed nothing for {time}; see `deepcode logs -f {}`",
            quoted(task)
        ),
        None => format!("the check has printed nothing for {time}; see `deepcode logs --check -f`"),
    }
}

/// Such as "2 files +10 -3", "1m05s", "$0.12" and "2 attempts". Each may be empty.
pub fn figures(task: &TaskReport) -> [String; 4] {
    let above = |floor, number, noun| if number > floor { count(number, noun) } else { "".into() };
    let lines = task.lines_added.zip(task.lines_removed).filter(|&lines| lines != (0, 0));
    let lines = lines.map(|(added, removed)| format!(" +{added} -{removed}")).unwrap_or_default();
    [
        above(0, task.file_count, "file") + &lines,
        task.seconds.map(text::duration).unwrap_or_default(),
        text::spending(task.usage),
        above(1, task.attempts as usize, "attempt"),
    ]
}

fn row(group: &[&TaskReport]) -> [String; 8] {
    let state = group.first().map(|task| status_style(task.state).apply_to(task.state).to_string());
    let state = state.unwrap_or_default();
    let [task] = group else {
        let mut row: [String; 8] = Default::default();
        (row[0], row[1]) = (count(group.len(), "task"), state);
        return row;
    };
    let commit = task.commit.map(|commit| commit.short()).unwrap_or_default();
    let agent = text::agent_and_worker(task);
    let [files, time, spent, attempts] = figures(task);
    [task.name.to_string(), state, commit, files, agent, time, spent, attempts]
}
