//! What an agent is told: its task, and what went wrong with its work.

use deepcode_merge::Conflict;
use deepcode_run::mail::Mail;
use deepcode_run::{Brief, Gate, Progress, Rejection, Rule, Thread};
use deepcode_text::list;

use super::Attempt;
use crate::Result;
use crate::executor::AttemptSpec;
use crate::locate::TASK_TRAILER;

/// For an agent that has changed nothing.
pub(super) const QUESTION: &str = "You have changed no file. Was nothing needed, or are you stuck? \
    If the task is already done, or asked only for an answer, begin your reply with the words \
    \"Nothing was needed\" and say why. If you could not do it, or have a question, begin with \
    \"BLOCKED:\" and say what you need. If you can still do it, do it now.";

/// Why a turn is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnReason {
    /// The slot session has begun.
    Opening,
    /// Mail has come since the last turn, in the same slot.
    Mail,
}

/// The input for an agent's turn. One that `continues` its conversation knows the task already.
pub(super) fn for_agent(
    attempt: &Attempt,
    continues: Option<TurnReason>,
    feedback: Option<String>,
    mail: &[Mail],
) -> String {
    let AttemptSpec { task, thread, has_landed, .. } = &attempt.spec;
    let root = attempt.sandboxed.dir();
    let dir = task.dir.as_ref().map_or(root.into(), |dir| root.join(dir));
    let dir = dir.display();
    let has_work = attempt.base.earlier_parent.is_some();
    let briefed = thread.progress >= Progress::Briefed;
    let mut parts = Vec::new();
    match continues {
        None => {
            parts.push(task.work.text().into());
            parts.extend(thread.extras.iter().cloned());
            parts.extend(answers_of_needs(attempt));
            parts.extend(has_work.then(|| {
                "Earlier work on this task is in the files, uncommitted. Build on it.".into()
            }));
            parts.extend(feedback);
            parts.extend(lost_edits(thread).filter(|_| has_work || thread.in_doubt.is_some()));
            parts.push(ground_rules(attempt));
            if let Some(answer) = &thread.questioned {
                parts.push(format!("You have looked at this task before, and answered:\n{answer}"));
                parts.push(QUESTION.into());
            }
        }
        Some(TurnReason::Mail) if briefed => {}
        Some(_) if thread.questioned.is_some() && !has_work && lost_edits(thread).is_none() => {
            parts.push(format!("You are now in {dir}. Use no path from another directory."));
            parts.push(QUESTION.into());
        }
        Some(_) => {
            if let Some(told) = lost_edits(thread) {
                // The end of its conversation may be lost as well.
                parts.push(format!("{told}\n\nYour task is:"));
                parts.push(task.work.text().into());
                parts.extend(thread.extras.iter().cloned());
            }
            if (briefed || feedback.is_none()) && !mail.iter().any(Mail::wakes) {
                parts.push(
                    "Your turn was cut short. Carry on with the task from wherever you had got to."
                        .into(),
                );
            }
            if briefed {
                // Claude Code records a tool call that was cut off as one that the user refused.
                parts.push(
                    "A tool call that was cut off was not refused: run it again if you need it."
                        .into(),
                );
            }
            parts.extend(feedback.filter(|_| !briefed || !attempt.base.conflicts.is_empty()));
            let work = match (has_work, !has_landed) {
                (true, _) => "has your changes so far, uncommitted",
                (false, true) => "has no changes of yours yet",
                (false, false) => "has your earlier work, committed, and all that has landed since",
            };
            if task.isolate {
                parts.push(format!(
                    "You are now in {dir}, which {work}. Use no path from another directory."
                ));
            }
            if let Brief::Retry { extra, .. } = &thread.brief {
                parts.extend(extra.clone().filter(|_| !briefed));
            }
        }
    }
    parts.extend(mail.iter().map(Mail::render));
    if let Some(schema) = task.output_schema.as_ref().filter(|_| thread.wants_output()) {
        parts.push(format!(
            "Your final answer must be only a JSON value that fits this JSON Schema:\n{schema}"
        ));
    }
    parts.join("\n\n")
}

/// What an agent has to write again.
fn lost_edits(thread: &Thread) -> Option<String> {
    const WORKER_LOST: &str = "The machine that you worked on was lost. The files may lack your \
        last edits, or have some that you do not remember, so look at them before you go on.";
    after_power_cut(thread).or_else(|| thread.may_lack_edits.then(|| WORKER_LOST.into()))
}

fn after_power_cut(thread: &Thread) -> Option<String> {
    let mut text = String::from(
        "The machine lost power while you worked. Your edits in that turn may not have reached the \
         disk whole, so none of them is in the files now. Redo them.",
    );
    for work in thread.in_doubt.as_ref()? {
        let files: Vec<_> = work.files.iter().map(|path| format!("- {path}")).collect();
        text.push_str(&format!(
            "\n\n`git show {}` has what was found of them. Any file there may be empty, cut short or \
             out of date, and others may be missing, so read each before you use it:\n{}",
            work.commit,
            files.join("\n")
        ));
    }
    Some(text)
}

fn ground_rules(attempt: &Attempt) -> String {
    let (spec, settings) = (&attempt.spec.task, &attempt.sandboxed.settings);
    if !spec.isolate {
        return "You work unattended, and can read this checkout but not change it. Your answer is the result.".into();
    }
    let mut rules = vec![
        "You work unattended in a git worktree of your own, beside other agents. Whatever you leave \
         in its files is merged for you: you need not commit, and must not push."
            .to_owned(),
    ];
    if let Some(dir) = &spec.dir {
        rules.push(format!(
            "You start in its folder {dir}. Paths in these rules are from its root."
        ));
    }
    if !spec.paths.is_empty() {
        rules.push(format!("Change only these paths: {}.", spec.paths.patterns().join(", ")));
    }
    if !settings.checks.protect.is_empty() {
        let paths = settings.checks.protect.patterns().join(", ");
        rules.push(format!("Do not change these paths: {paths}."));
    }
    let at_root = if spec.dir.is_some() { " in the root" } else { "" };
    for (check, place) in [(&spec.check, ""), (&settings.checks.check, at_root)] {
        let Some(check) = check.as_ref().map(|check| check.trim().replace('\n', "; ")) else {
            continue;
        };
        rules.push(format!("Your work is accepted only if `{check}` passes{place}."));
    }
    if attempt.spec.asks_for_change() {
        rules.push(
            "Do not get there by removing, skipping or weakening tests. If you cannot do the task, \
             or need an answer first, begin your final answer with \"BLOCKED:\" and say what you \
             need. That is a good outcome: a person reads it, and your work so far is kept."
                .into(),
        );
    }
    rules.join("\n")
}

fn answers_of_needs(attempt: &Attempt) -> Vec<String> {
    /// Shared between them, so that a task with hundreds of needs still fits in a context.
    const ROOM: usize = 64 << 10;
    let needs = &attempt.spec.needs;
    let answers = needs.iter().filter_map(|(name, answer, _)| {
        let answer = answer.as_deref().map(str::trim).filter(|answer| !answer.is_empty())?;
        let shown = deepcode_text::head(answer, ROOM / needs.len());
        let cut = if shown.len() < answer.len() { " […]" } else { "" };
        Some(format!("The task \"{name}\", which this one builds on, answered:\n{shown}{cut}"))
    });
    answers.collect()
}

/// What went wrong, for the agent's prompt and for `DEEPCODE_FEEDBACK`.
pub(super) fn feedback(attempt: &Attempt) -> Result<Option<String>> {
    let conflicts = &attempt.base.conflicts;
    let thread = &attempt.spec.thread;
    // An agent with no conversation has to be told again in a repair.
    let is_news = thread.brief == Brief::Wake || thread.conversation.is_none();
    let mut parts = Vec::from_iter(thread.revision.clone().filter(|_| is_news));
    let fault = match &thread.brief {
        Brief::Fresh | Brief::Wake => None,
        Brief::Repair(fault) | Brief::Retry { fault: Some(fault), .. } => Some(fault),
        Brief::Retry { reason, fault: None, .. } => {
            let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            parts.push(format!(
                "Your last attempt at this task did not land{reason}. Finish the task."
            ));
            None
        }
    };
    if let Some(fault) = fault {
        let subject = if matches!(fault, Rejection::Check { .. }) { "" } else { "it " };
        parts.push(format!("Your work has not landed: {subject}{fault}."));
        parts.extend(advice(fault));
        if fault.is_about_message() && conflicts.is_empty() {
            parts.push(format!("The refused message was:\n{}", attempt.spec.message()));
            return Ok(Some(parts.join("\n\n")));
        }
    }
    if !conflicts.is_empty() {
        parts.push(describe_conflicts(attempt, conflicts)?);
    } else if attempt.base.earlier_parent.is_some()
        && fault.is_some_and(|fault| !fault.conflicts().is_empty())
    {
        parts.push("It now merges without a conflict. Check that it is still right.".into());
    }
    if parts.is_empty() {
        return Ok(None);
    }
    parts.extend(landed_meanwhile(attempt)?);
    Ok(Some(parts.join("\n\n")))
}

fn advice(fault: &Rejection) -> Option<String> {
    match fault {
        Rejection::Conflict { .. } | Rejection::Markers { .. } | Rejection::Output { .. } => None,
        Rejection::Rule { rule: Rule::Submodule, .. } => {
            Some("Leave submodules as they were.".into())
        }
        Rejection::Rule { rule: Rule::Generated | Rule::TooLarge, .. } => {
            Some("Delete that, or add it to .gitignore.".into())
        }
        Rejection::Tokens { .. } => Some(
            "Take the secret out, and have the code read it from the environment. In a test or an \
             example, use a placeholder that is plainly not real."
                .into(),
        ),
        Rejection::Review { review } => Some(format!("Its comments were:\n\n{}", review.comments)),
        Rejection::Weakened { weakening } => {
            let edits: Vec<_> =
                weakening.edits.iter().map(|edit| format!("- You {edit}")).collect();
            let output = weakening.failure.as_ref().map(|failure| failure.output.trim_end());
            Some(format!(
                "{}\n\nUndo that, and make the code pass the tests as they were. If the task itself \
                 calls for those edits, leave them and say why: a person then decides.{}",
                edits.join("\n"),
                output
                    .map(|it| format!(" Without them, the output was:\n\n{it}"))
                    .unwrap_or_default()
            ))
        }
        Rejection::Rule { paths, .. } => {
            let paths: Vec<_> = paths.iter().take(200).map(|path| format!("- {path}")).collect();
            Some(format!(
                "Put these back as they are in HEAD, removing any that are new:\n{}",
                paths.join("\n")
            ))
        }
        Rejection::Check { failure, clash } => {
            let ask = match (failure.gate, clash) {
                (Gate::PrepareCommitMsg | Gate::CommitMsg, _) => {
                    "Change no file. Answer with only a new commit message.".into()
                }
                (_, Some(sibling)) => {
                    format!(
                        "It passes without the task \"{sibling}\", which has landed. Make your work fit with that."
                    )
                }
                _ => "Fix the cause, without weakening the check. Work that now edits what an existing test expects is held for a person.".into(),
            };
            Some(format!("{ask} The output was:\n\n{}", failure.output.trim_end()))
        }
    }
}

fn describe_conflicts(attempt: &Attempt, conflicts: &[Conflict]) -> Result<String> {
    let mut text = String::from(
        "These files have conflict markers: first what landed, then your version. Resolve each so \
         that both changes keep their intent, and remove every marker. Where a file could not be \
         merged, it now only says where both versions are.\n",
    );
    for conflict in conflicts.iter().take(200) {
        text.push_str(&format!("\n- {}: {}", conflict.path, conflict.cause));
    }
    Ok(text + &attempt.executor.repo.describe_hunks(conflicts)?)
}

fn landed_meanwhile(attempt: &Attempt) -> Result<Option<String>> {
    const SHOWN: usize = 20;
    let repo = &attempt.executor.repo;
    let Some(saved) = &attempt.spec.thread.saved else { return Ok(None) };
    let commits = repo.commits_since(&[repo.parent_of(saved.commit)?], attempt.base.parent)?;
    let mut lines = Vec::new();
    for &id in commits.iter().rev().take(SHOWN) {
        let commit = repo.commit(id)?;
        let by =
            commit.trailer(TASK_TRAILER).map_or(String::new(), |it| format!(" (task \"{it}\")"));
        let changes =
            repo.changes(commit.parents.first().copied().unwrap_or(repo.empty_tree()), id)?;
        let files = list(changes.iter().map(|change| &change.path));
        lines.push(format!("- {} {}{by}: {files}", id.short(), commit.subject()));
    }
    lines.extend((commits.len() > SHOWN).then(|| format!("- and {} more", commits.len() - SHOWN)));
    Ok((!lines.is_empty())
        .then(|| format!("What landed while you worked, newest first:\n{}", lines.join("\n"))))
}
