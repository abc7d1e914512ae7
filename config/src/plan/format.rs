//! Telling a plan's format from its name or its text.

use std::path::Path;

use deepcode_text::nearest;

use super::draft::{self, Contents};
use super::origin::Origin;
use super::outline::Outline;
use super::trackers::beads;
use super::{markdown, trackers};
use crate::document::{Fault, InputError, Source, Syntax, assignment};
use crate::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Data(Syntax),
    /// Beads' issues, one on each line.
    JsonLines,
    Markdown,
}

impl Format {
    pub(super) fn of_path(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "toml" => Some(Self::Data(Syntax::Toml)),
            "yaml" | "yml" => Some(Self::Data(Syntax::Yaml)),
            "json" | "jsonc" => Some(Self::Data(Syntax::Json)),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "md" | "markdown" => Some(Self::Markdown),
            _ => None,
        }
    }

    /// Goes by looks rather than by what parses: any text is valid Markdown, so a broken plan in another
    /// format would be run as prompts.
    pub(super) fn of_text(text: &str) -> Self {
        if let Some(front) = deepcode_text::FrontMatter::find(text) {
            let holds_tasks = text[front.inside]
                .lines()
                .any(|line| line.starts_with("- ") || line.starts_with("tasks"));
            let has_body = text[front.end..].lines().any(gives_away_markdown);
            return if holds_tasks && !front.is_toml && !has_body {
                Self::Data(Syntax::Yaml)
            } else {
                Self::Markdown
            };
        }
        if beads::is_lines(text) {
            return Self::JsonLines;
        }
        let mut fenced = false;
        let mut lines = text.lines().filter(|line| {
            let line = line.trim();
            let fence = line.starts_with("```") || line.starts_with("~~~");
            fenced ^= fence;
            let is_comment = line.starts_with('#') && !markdown::is_task_heading(line);
            !(fence || fenced || line.is_empty() || line == "---" || is_comment)
        });
        let Some(first) = lines.next() else { return Self::Markdown };
        if let Some(syntax) = first_line(first.trim()) {
            return Self::Data(syntax);
        }
        let (mut syntax, mut previous) = (None, "");
        for line in std::iter::once(first).chain(lines) {
            if gives_away_markdown(line) {
                return Self::Markdown;
            }
            syntax = syntax.or_else(|| later_line(previous, line));
            previous = line;
        }
        syntax.map_or(Self::Markdown, Self::Data)
    }

    /// `name` is what notes call the plan.
    pub(super) fn read(self, text: &str, name: &str, origin: &Origin) -> Result<Contents, Fault> {
        let outline = match self {
            Self::Markdown => return markdown::read(text, name, origin),
            Self::JsonLines => beads::of_lines(text),
            Self::Data(Syntax::Json) => {
                let root = Syntax::Json.parse(text, 0)?;
                match trackers::outline(&root, text, origin) {
                    Some(outline) => outline,
                    None => return Contents::read(&root),
                }
            }
            Self::Data(syntax) => return Contents::read(&syntax.parse(text, 0)?),
        };
        outline?.into_contents(name, origin)
    }

    /// `None` if the text is broken, or does not say which tasks are done.
    pub(super) fn outline(self, text: &str, origin: &Origin) -> Option<Outline> {
        match self {
            Self::Markdown => markdown::outline(text, origin).ok(),
            Self::JsonLines => beads::of_lines(text).ok(),
            Self::Data(Syntax::Json) => {
                trackers::outline(&Syntax::Json.parse(text, 0).ok()?, text, origin)?.ok()
            }
            Self::Data(_) => None,
        }
    }
}

fn gives_away_markdown(line: &str) -> bool {
    markdown::is_checkbox_item(line) || markdown::is_task_heading(line)
}

/// Reads a plan. With no `format`, its text decides.
pub(super) fn read(
    source: &Source,
    format: Option<Format>,
    origin: &Origin,
) -> Result<Contents, InputError> {
    let format = format.unwrap_or_else(|| Format::of_text(&source.text));
    format.read(&source.text, &source.name, origin).map_err(|fault| source.blame(fault))
}

/// The syntax that a file's first line gives away.
fn first_line(line: &str) -> Option<Syntax> {
    if line.starts_with('{') || line.starts_with("//") || line.starts_with("/*") {
        return Some(Syntax::Json);
    }
    if line.starts_with('[') {
        let header = line.trim_start_matches(['[', ' ']).starts_with(char::is_alphabetic);
        let link_or_checkbox =
            line.contains("](") || markdown::is_checkbox_item(&format!("- {line}"));
        return (!link_or_checkbox).then_some(if header { Syntax::Toml } else { Syntax::Json });
    }
    if let Some(item) = line.strip_prefix("- ").map(str::trim_start) {
        let quoted =
            ['"', '\''].into_iter().any(|quote| item.starts_with(quote) && item.ends_with(quote));
        let table = item.starts_with('{') && !item.starts_with("{{");
        return (quoted || table || item.starts_with(['|', '>', '&'])).then_some(Syntax::Yaml);
    }
    match assignment(line)? {
        // `TODO:` above a list is a title.
        (key, Syntax::Yaml) if key.contains(char::is_uppercase) => None,
        (_, syntax) => Some(syntax),
    }
}

/// The syntax that a line further down gives away.
fn later_line(previous: &str, line: &str) -> Option<Syntax> {
    if line.starts_with("[[task") {
        return Some(Syntax::Toml);
    }
    let item = |line| str::trim_start(line).strip_prefix("- ").map(str::trim_start);
    let (key, syntax) = assignment(item(line).unwrap_or(line.trim_start()))?;
    let like_ours = !key.contains(char::is_uppercase)
        && (nearest(key, ["tasks", "prompt", "command"]).is_some()
            || draft::keys().contains(&key)
            || settings::KEYS.contains(&key));
    let second_key = line.starts_with(' ')
        && item(line).is_none()
        && item(previous).and_then(assignment).is_some();
    (like_ours || second_key).then_some(syntax)
}
