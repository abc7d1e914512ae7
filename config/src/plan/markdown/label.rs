//! What a line says of itself: its box, its id, and whether it may run beside its neighbours.

use std::ops::Range;
use std::sync::LazyLock;

use deepcode_text::head;
use regex::Regex;

use super::regex;
use crate::plan::outline::Mark;

pub(super) const TASK_WORDS: &str =
    "task|story|tarea|tarefa|tâche|aufgabe|задача|任务|任務|タスク|작업|태스크";
const PHASE_WORDS: &str = "phase|stage|step|milestone|sprint|wave|chunk|part|fase|etapa|étape|schritt|этап|фаза|шаг|阶段|階段|步骤|フェーズ|ステップ|단계";

static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"[0-9]+(?:\.[0-9]+)*[a-z]?";
    regex(&format!(
        r"^(?:[^\p{{L}}\p{{N}}]|\[[PxX]\]|\(P\))*(?:(?<code>(?:T|TASK|US)[-_]?(?:[A-Z]{{1,4}}-)?[0-9]+(?:[._-]?[0-9A-Za-z]+)*|TXXX)|(?<task>(?i:{TASK_WORDS})[ -]*#?[A-Z]?-?{number})|(?<phase>(?i:{PHASE_WORDS}) *(?:[A-Z]?{number}|[A-Z]))|(?<dotted>[0-9]+(?:\.[0-9]+)+[a-z]?)|(?<number>[0-9]+[a-z]?)[.)])(?:$|[^0-9A-Za-z])"
    ))
});

static PARALLEL: LazyLock<Regex> =
    LazyLock::new(|| regex(r" ?(?:\*\*\[P\]\*\*|`\[P\]`|\[P\]|\(P\))"));

/// Tags such as `[US1]`, and the punctuation between an id and a title.
static TAGS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:[\s.:：)\]*_~—–-]|\[[^\]]{1,12}\](?:[\s*]|$))*"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    None,
    /// `T001`, `US-2`
    Code,
    /// `Task 3`
    Task,
    /// `Phase 2`, `Phase B1`, `Step 4`
    Phase,
    /// `2.1`
    Dotted,
    /// `2.`
    Number,
}

pub(super) struct Label {
    pub(super) kind: Kind,
    pub(super) id: String,
    /// The words after the id.
    pub(super) title: String,
    pub(super) is_parallel: bool,
    pub(super) is_struck_out: bool,
    /// `2.3*`: Kiro's star, written after the number instead of the box.
    pub(super) is_optional: bool,
}

impl Label {
    pub(super) fn of(line: &str) -> Self {
        let kinds = [
            ("code", Kind::Code),
            ("task", Kind::Task),
            ("phase", Kind::Phase),
            ("dotted", Kind::Dotted),
            ("number", Kind::Number),
        ];
        let opening = head(line, 80);
        let found =
            LABEL.is_match(opening).then(|| LABEL.captures(opening)).flatten().and_then(|found| {
                kinds.into_iter().find_map(|(name, kind)| Some((kind, found.name(name)?)))
            });
        let (kind, id, rest) = found
            .map_or((Kind::None, "", line), |(kind, id)| (kind, id.as_str(), &line[id.end()..]));
        let is_optional = kind == Kind::Dotted && line.starts_with(id) && rest.starts_with("* ");
        let rest = without_parallel(rest);
        let title = if kind == Kind::None { rest.trim().into() } else { TAGS.replace(&rest, "") };
        Self {
            kind,
            id: id.into(),
            is_struck_out: line.starts_with("~~")
                || title.ends_with("~~") && rest.trim_start().starts_with("~~"),
            title: title.trim_end_matches(['*', ' ']).into(),
            is_parallel: PARALLEL.is_match(line),
            is_optional,
        }
    }

    pub(super) fn names_task(&self) -> bool {
        matches!(self.kind, Kind::Code | Kind::Task)
    }

    /// By that very word. A step or a numbered heading may well be a part of a task.
    pub(super) fn is_phase(&self) -> bool {
        self.id.to_lowercase().starts_with("phase")
    }

    pub(super) fn names_phase(&self) -> bool {
        matches!(self.kind, Kind::Phase | Kind::Dotted | Kind::Number)
    }
}

/// The same for `T003`, `Task 3` and `3`.
pub(super) fn number_of(id: &str) -> String {
    let digits = id.trim_start_matches(|c: char| !c.is_ascii_digit());
    let zeros = digits.len() - digits.trim_start_matches('0').len();
    let is_zero = !digits[zeros..].starts_with(|c: char| c.is_ascii_digit());
    digits[zeros.saturating_sub(is_zero.into())..].to_lowercase()
}

/// `text` without the first line's `[P]`, which means nothing to an agent or in a commit's subject.
pub(super) fn without_parallel(text: &str) -> String {
    let (first, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
    [&PARALLEL.replace(first, ""), rest].concat()
}

/// Whether the line is a phase or a task in bold, which some plans use as a heading.
pub(super) fn is_bold_heading(line: &str) -> bool {
    let is_named = |label: Label| label.names_task() || label.is_phase();
    line.starts_with("**") && line.trim_end().ends_with("**") && is_named(Label::of(line))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ticked {
    No,
    Yes,
    /// `[-]` or `[~]`, which Kiro writes for work that it has started or queued.
    Started,
    /// Such as `[/]`, which editors give different meanings.
    Other,
}

#[derive(Clone)]
pub(super) struct Checkbox {
    pub(super) ticked: Ticked,
    /// Kiro's `[ ]*`.
    pub(super) is_optional: bool,
    inside: Range<usize>,
    pub(super) end: usize,
}

impl Checkbox {
    /// The box that starts at that offset.
    pub(super) fn at(text: &str, at: usize) -> Option<Self> {
        let rest = text[at..].strip_prefix('[')?;
        let (length, _) =
            rest.char_indices().take(4).take_while(|&(_, c)| c != '\n').find(|&(_, c)| c == ']')?;
        let (inside, rest) = (rest[..length].trim(), &rest[length + 1..]);
        let starred =
            rest.strip_prefix('*').or(rest.strip_prefix("\\*")).filter(|it| it.starts_with(' '));
        let rest = starred.unwrap_or(rest);
        let apart = rest.chars().next().is_none_or(char::is_whitespace);
        let ticked = match inside {
            // A link, or a type such as `[]byte`.
            _ if rest.starts_with(['(', '[']) || (length == 0 && !apart) => return None,
            "" => Ticked::No,
            "x" | "X" | "✓" | "✔" | "✔\u{fe0f}" | "✅" => Ticked::Yes,
            "-" | "~" if apart => Ticked::Started,
            _ if apart
                && inside.chars().count() == 1
                && !inside.contains(char::is_alphanumeric) =>
            {
                Ticked::Other
            }
            _ => return None,
        };
        Some(Self {
            ticked,
            is_optional: starred.is_some(),
            inside: at + 1..at + 1 + length,
            end: text.len() - rest.len(),
        })
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { span: self.inside.clone(), when_done: "x" }
    }
}

pub(in crate::plan) fn is_checkbox_item(line: &str) -> bool {
    after_marker(line).is_some_and(|content| Checkbox::at(content.trim_start(), 0).is_some())
}

/// Whether the line is a heading such as `## Task 1`. With one `#`, it could be a comment.
pub(in crate::plan) fn is_task_heading(line: &str) -> bool {
    line.starts_with("##") && Label::of(line).names_task()
}

/// What follows the `-`, `*`, `+`, `1.` or `1)` that `item` starts with.
pub(super) fn after_marker(item: &str) -> Option<&str> {
    item.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(['-', '*', '+', '.', ')'])
}
