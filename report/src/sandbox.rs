//! The wording for what the sandbox refused, and for how a slot differs from the checkout.

use deepcode_orchestrator::report::Refused;
use deepcode_orchestrator::{Cause, Trial};
use deepcode_text::list;

use crate::text::line;

const SHOWN: usize = 10;

/// A sentence for each, with the command that allows it.
pub fn refusals(all: &[Refused]) -> Vec<String> {
    let sentence = |Refused { denial, allow }: &Refused| {
        let remedy = allow.as_ref().map(|command| format!(" Allow it with `{command}`."));
        line(format!("The sandbox refused {denial}.{}", remedy.unwrap_or_default()))
    };
    let rest = all.len().checked_sub(SHOWN).filter(|more| *more > 0);
    let rest = rest.map(|more| format!("It refused {more} more, which `--json` lists."));
    all.iter().take(SHOWN).map(sentence).chain(rest).collect()
}

pub fn trial(Trial { failure, counts }: &Trial) -> String {
    let counts: Vec<_> = counts.iter().map(|(word, number)| format!("{number} {word}")).collect();
    let verdict = failure.as_ref().map_or("the check passed".into(), ToString::to_string);
    if counts.is_empty() { verdict } else { format!("{verdict} ({})", counts.join(", ")) }
}

/// What differs, and what to do about it.
pub fn cause(cause: &Cause) -> (String, Option<String>) {
    let (detail, remedy) = match cause {
        Cause::Denied(denial) => return (format!("the sandbox refused {denial}"), denial.remedy()),
        Cause::BasicLevel(step) => {
            return ("at the basic level, /tmp is closed and no UDP is sent".into(), step.clone());
        }
        Cause::Withheld(names) => (
            format!("the tests read {}, which a slot does not get", list(names)),
            "add what they need to `pass_env`",
        ),
        Cause::Uncommitted(files) => {
            (format!("a slot lacks your edits to {}", list(files)), "commit them")
        }
        Cause::IgnoredFiles(files) => (
            format!("a slot lacks {}, which git ignores", list(files)),
            "name what the tests need in .worktreeinclude",
        ),
        Cause::NoSetup(folders) => (
            format!("nothing makes {} in a slot", list(folders)),
            "set `setup` to the command that installs packages",
        ),
    };
    (detail, Some(remedy.into()))
}
