//! How a task ends on its agent's word: it is blocked, or it has changed nothing.

use deepcode_config::plan::check_output;
use deepcode_run::{Ending, FailureKind, Rejection, TaskEvent};
use deepcode_text::clip;

use super::Attempt;
use crate::Result;
use crate::executor::{AttemptSpec, Finish};

/// The bytes of an agent's words that a reason quotes. Its answer has them all.
const QUOTED: usize = 2000;

impl Attempt<'_> {
    /// How a task that has nothing to merge ends, or goes on to be asked why.
    pub(super) fn answered(&mut self) -> Result<Finish> {
        let AttemptSpec { thread, agent, has_landed, .. } = &self.spec;
        if let Some(work) = thread.in_doubt.iter().flatten().last().filter(|_| agent.is_some()) {
            let saved = &work.name;
            return Ok(Finish::failed(format!(
                "it did not redo the work that a power cut left in doubt, which is saved as {saved}"
            )));
        }
        let has_written = *has_landed || thread.work.is_some() || !thread.withheld.is_empty();
        if let Some(finish) = self.blocked() {
            return Ok(finish);
        } else if self.spec.asks_for_change() && !has_written {
            let Some(first) = thread.questioned.clone() else {
                return Ok(Finish::With(TaskEvent::Questioned));
            };
            let reply = thread.answer.clone().unwrap_or_default();
            if !says_nothing_was_needed(&reply) {
                let reason = match words(&first, &reply) {
                    words if words.is_empty() => "it changed nothing, and did not say why".into(),
                    words => format!("it changed nothing, and said: {words}"),
                };
                return Ok(Finish::With(FailureKind::NoChange.because(reason)));
            } else if !first.trim().is_empty() {
                // That is its answer to the task, which its dependents are given.
                self.record(TaskEvent::Answered { answer: Some(first), output: None })?;
            }
        }
        let unchanged = Finish::With(TaskEvent::Ended { ending: Ending::Unchanged });
        Ok(self.misfit().map_or(unchanged, Finish::refused))
    }

    /// How a task ends whose agent says that it cannot finish, whatever it has written.
    pub(super) fn blocked(&self) -> Option<Finish> {
        let thread = &self.spec.thread;
        let cause = blocked_by(thread.answer.as_deref().filter(|_| self.spec.asks_for_change())?)?;
        let words = words(thread.questioned.as_deref().unwrap_or_default(), cause);
        Some(Finish::With(FailureKind::Blocked.because(format!("it is blocked: {words}"))))
    }

    /// How the answer fails its schema, if it does.
    pub(super) fn misfit(&self) -> Option<Rejection> {
        let AttemptSpec { task, thread, .. } = &self.spec;
        let schema = task.output_schema.as_ref().filter(|_| thread.output.is_none())?;
        let cause = check_output(schema, thread.answer.as_deref().unwrap_or_default()).err()?;
        Some(Rejection::Output { cause })
    }
}

/// What an agent answered at first, and when it was asked why it had changed nothing.
fn words(first: &str, reply: &str) -> String {
    let mut parts = vec![first.trim(), reply.trim()];
    parts.dedup();
    parts.retain(|part| !part.is_empty());
    Vec::from_iter(parts.into_iter().map(|part| clip(part, QUOTED))).join("\n")
}

/// What Markdown may put around the first words of a line.
const MARKUP: [char; 7] = ['*', '_', '#', '`', '-', ' ', '\t'];

/// What follows `BLOCKED` at the start of a line, outside code.
fn blocked_by(answer: &str) -> Option<&str> {
    let mut in_code = false;
    deepcode_text::lines_from(answer, 0).find_map(|(at, line)| {
        in_code ^= line.trim_start().starts_with("```");
        let bare = line.trim_start_matches(MARKUP);
        let bare = bare.strip_prefix("Status:").unwrap_or(bare).trim_start_matches(MARKUP);
        let start = at + line.len() - bare.len();
        // Further down, a report of finished work may list a state of that name.
        let words: &[_] = match at {
            0 => &["BLOCKED", "Blocked:"],
            _ if line.starts_with("- ") || line.starts_with("* ") => &[],
            _ => &["BLOCKED"],
        };
        let rest = words.iter().find_map(|word| answer[start..].strip_prefix(word))?;
        let is_marker = !in_code && !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        is_marker.then(|| rest.trim_start_matches(|c| MARKUP.contains(&c) || ":-—.\n".contains(c)))
    })
}

fn says_nothing_was_needed(reply: &str) -> bool {
    const FILLERS: &str = "was were is are code further more additional be to so";
    const PHRASES: &str = "nothing needed,nothing needs,nothing required,nothing necessary,nothing do,\
        nothing change,no change needed,no changes needed,no change required,no changes required,\
        no change necessary,no changes necessary,no edits needed";
    let is_claim = |clause: &str| {
        let words = clause.split(|c: char| !c.is_alphanumeric());
        let words =
            words.filter(|word| !word.is_empty() && !FILLERS.split(' ').any(|it| it == *word));
        let start = Vec::from_iter(words.take(4)).join(" ") + " ";
        PHRASES.split(',').any(|phrase| start.starts_with(&format!("{phrase} ")))
    };
    reply.to_lowercase().split(['.', '\n', '!', ':', ';', '—']).any(|sentence| {
        let is_hedged = ["?", " until ", " unless ", " yet"].iter().any(|it| sentence.contains(it));
        !is_hedged && sentence.split(',').any(is_claim)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::executor::attempt::prompt::QUESTION;

    #[test]
    fn only_a_plain_statement_says_that_nothing_was_needed() {
        for reply in [
            "Nothing was needed.",
            "**Nothing was needed**: the flag exists.",
            "I checked again. No code changes are required, as it is done.",
            "It is there already, so no changes were needed.",
            "NOTHING_NEEDED",
            "Nothing to do",
        ] {
            assert!(says_nothing_was_needed(reply), "{reply}");
        }
        for reply in [
            "",
            "Done.",
            "I cannot say that nothing was needed.",
            "Nothing was needed?",
            "Nothing to do until you give me the key.",
            "Nothing was changed, as I lack the password.",
            QUESTION,
        ] {
            assert!(!says_nothing_was_needed(reply), "{reply}");
        }
    }

    #[test]
    fn blocked_counts_at_the_start_of_a_line_outside_code() {
        for answer in [
            "BLOCKED: no key",
            "I tried.\n\n**BLOCKED:** no key",
            "Blocked: no key",
            "`BLOCKED:` no key",
            "Status: BLOCKED: no key",
        ] {
            assert_eq!(blocked_by(answer), Some("no key"), "{answer}");
        }
        for answer in [
            "I added a BLOCKED state.",
            "```\nBLOCKED: x\n```",
            "BLOCKED_HOSTS is new",
            "The states:\n* BLOCKED - it waits",
            QUESTION,
        ] {
            assert_eq!(blocked_by(answer), None, "{answer}");
        }
    }
}
