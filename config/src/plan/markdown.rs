//! Markdown plans: list items are prompts, and front matter holds the settings.

use std::ops::Range;

use deepcode_text::{FrontMatter, lines_from};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::draft::{Contents, Draft};
use super::{MAX_TASKS, too_many_tasks};
use crate::document::{Fault, Syntax, UNFENCE, assignment};
use crate::settings::{self, read};

pub(super) fn read(text: &str) -> Result<Contents, Fault> {
    let mut contents = Contents::default();
    let front = FrontMatter::find(text);
    if let Some(front) = &front {
        let syntax = if front.is_toml { Syntax::Toml } else { Syntax::Yaml };
        let root = syntax.parse(&text[front.inside.clone()], front.inside.start)?;
        let hint = "put the tasks beneath it, or remove the first `---`";
        for entry in root.entries("settings in the front matter").map_err(|it| it.hint(hint))? {
            if !contents.settings.read(entry)? {
                return Err(read::unknown_key(&entry.key, settings::KEYS).at(entry.at));
            }
        }
    }
    let start = front.as_ref().map_or(0, |front| front.end);
    crate::document::within_values(text.lines().count())?;
    let outline = Outline::scan(text, start)?;
    outline.refuse_ignored_lines(text, start)?;
    if outline.tasks.is_empty() && !outline.ticked && front.is_none() && !text.trim().is_empty() {
        if text.trim_start().starts_with("```") {
            return Err(Fault::new("the plan is inside a code block").hint(UNFENCE));
        }
        let cause = "the plan has no tasks: it is read as Markdown, and has no list items";
        return Err(
            Fault::new(cause).hint("start each task with `- `; for one prompt, use `-p PROMPT`")
        );
    }
    contents.ticked = outline.ticked;
    for item in &outline.tasks {
        contents.drafts.push(Draft::prompt(outline.prompt(text, item), item.start));
    }
    Ok(contents)
}

/// The parts of the body that matter, each list in the order of the file.
#[derive(Default)]
struct Outline {
    /// List items, from their markers.
    tasks: Vec<Range<usize>>,
    /// Fenced code blocks and comments, whose content is not Markdown.
    verbatim: Vec<Range<usize>>,
    ticked: bool,
}

impl Outline {
    fn scan(text: &str, start: usize) -> Result<Self, Fault> {
        let mut outline = Self::default();
        let (mut items, mut quotes) = (0_usize, 0_usize);
        for (event, range) in Parser::new(&text[start..]).into_offset_iter() {
            let range = start + range.start..start + range.end;
            let block = &text[range.clone()];
            match event {
                Event::Start(Tag::BlockQuote(_)) => quotes += 1,
                Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
                Event::Start(Tag::Item) => {
                    items += 1;
                    let marker = range.end - block.trim_start().len();
                    if quotes == 0 && !covers(&outline.tasks, marker) {
                        outline.item(marker..range.end, text, items == 1)?;
                    }
                }
                Event::End(TagEnd::Item) => items -= 1,
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if is_closed(block) => {
                    outline.verbatim.push(range);
                }
                Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                    outline.comments(block, range.start)
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    /// Takes in an item that is not part of a task. A nested one is therefore beneath a ticked item, where
    /// only an unticked box is still to do.
    fn item(&mut self, range: Range<usize>, text: &str, top_level: bool) -> Result<(), Fault> {
        let content = after_marker(&text[range.clone()]).unwrap_or_default().trim_start();
        match checkbox(content) {
            Some((Mark::Ticked, _)) => self.ticked = true,
            Some((Mark::Other, _)) => {
                let fault = Fault::new("this box is neither ticked nor unticked").at(range.start);
                return Err(fault.hint("write `[ ]` to run the task, or `[x]` to skip it"));
            }
            None if !top_level || content.is_empty() => {}
            _ if self.tasks.len() == MAX_TASKS => return Err(too_many_tasks().at(range.start)),
            _ => self.tasks.push(range),
        }
        Ok(())
    }

    fn comments(&mut self, html: &str, start: usize) {
        let mut from = 0;
        while let Some(open) = html[from..].find("<!--").map(|at| from + at) {
            let Some(length) = html[open..].find("-->") else { return };
            from = open + length;
            self.verbatim.push(start + open..start + from);
        }
    }

    /// Refuses a line that looks like a task or a setting, but that Markdown makes neither.
    fn refuse_ignored_lines(&self, text: &str, start: usize) -> Result<(), Fault> {
        for (line_start, line) in lines_from(text, start) {
            let at = line_start + line.len() - line.trim_start().len();
            if line.trim().is_empty() || covers(&self.tasks, at) || covers(&self.verbatim, at) {
                continue;
            }
            let bare = line.trim_start_matches(|c: char| {
                c.is_whitespace() || c.is_ascii_digit() || ">-*+.)•".contains(c)
            });
            let ends_in_task = covers(&self.tasks, line_start + line.trim_end().len() - 1);
            let is_unticked = matches!(checkbox(bare), Some((Mark::Unticked, _)));
            let is_pasted_item = line.starts_with('•')
                || after_marker(line).is_some_and(|rest| rest.starts_with('\u{a0}'));
            let setting = assignment(line).filter(|(key, _)| settings::KEYS.contains(key));
            let fault = if is_unticked && !ends_in_task {
                Fault::new("this unticked box is not an item of the plan's list, so it would not be run")
                    .hint("start the line with `- [ ] ` after a blank line, outside any quote or unclosed code block; or tick it")
            } else if is_pasted_item {
                Fault::new("this line is not a Markdown list item, so it would not be run")
                    .hint("start it with `-` and a plain space, not `•` or a no-break space")
            } else if let Some((key, _)) = setting {
                Fault::new(format!(
                    "the setting `{key}` is outside the front matter, so it would be ignored"
                ))
                .hint("put settings between two `---` lines at the very top of the file")
            } else {
                continue;
            };
            return Err(fault.at(at));
        }
        Ok(())
    }

    /// An item's text, without its marker, its box and the indentation that the list adds.
    fn prompt(&self, text: &str, item: &Range<usize>) -> String {
        let content = after_marker(&text[item.clone()]).unwrap_or_default();
        let gap = content.len() - content.trim_start_matches([' ', '\t']).len();
        let line_start = text[..item.start].rfind('\n').map_or(0, |at| at + 1);
        let marker_end = item.end - content.len();
        let indent = match content[gap..].starts_with('\n') {
            true => width(&text[line_start..marker_end]) + 1,
            false => width(&text[line_start..marker_end + gap]),
        };
        let content = content.trim_start();
        let content = checkbox(content).map_or(content, |(_, rest)| rest.trim_start());

        let mut prompt = String::new();
        for (at, line) in lines_from(&text[..item.end], item.end - content.len()) {
            let is_verbatim = covers(&self.verbatim, at);
            let kept = if is_verbatim { line.trim_end_matches('\n') } else { line.trim_end() };
            prompt.push_str(dedent(kept, indent));
            prompt.push('\n');
        }
        prompt.truncate(prompt.trim_end().len());
        prompt
    }
}

enum Mark {
    Unticked,
    Ticked,
    /// Such as `[-]` or `[/]`, which editors give different meanings.
    Other,
}

/// The box that `text` starts with, and what follows it.
fn checkbox(text: &str) -> Option<(Mark, &str)> {
    let rest = text.strip_prefix('[')?;
    let (end, _) = rest.char_indices().take(4).find(|&(_, c)| c == ']')?;
    let (inside, rest) = (rest[..end].trim(), &rest[end + 1..]);
    let apart = rest.chars().next().is_none_or(char::is_whitespace);
    let mark = match inside {
        // A link, or a type such as `[]byte`.
        _ if rest.starts_with(['(', '[']) || (end == 0 && !apart) => return None,
        "" => Mark::Unticked,
        "x" | "X" => Mark::Ticked,
        _ if apart && inside.chars().count() == 1 && !inside.contains(char::is_alphanumeric) => {
            Mark::Other
        }
        _ => return None,
    };
    Some((mark, rest))
}

pub(super) fn is_checkbox_item(line: &str) -> bool {
    after_marker(line).is_some_and(|content| checkbox(content.trim_start()).is_some())
}

/// What follows the `-`, `*`, `+`, `1.` or `1)` that `item` starts with.
fn after_marker(item: &str) -> Option<&str> {
    item.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(['-', '*', '+', '.', ')'])
}

/// An unclosed fence swallows the rest of the file.
fn is_closed(block: &str) -> bool {
    let fence = block.trim_start().get(..3).unwrap_or_default();
    block.trim_end().split_once('\n').is_some_and(|(_, rest)| rest.ends_with(fence))
}

fn covers(ranges: &[Range<usize>], at: usize) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= at))
        .is_some_and(|range| range.contains(&at))
}

fn advance(column: usize, character: char) -> usize {
    if character == '\t' { (column + 1).next_multiple_of(4) } else { column + 1 }
}

fn width(text: &str) -> usize {
    text.chars().fold(0, advance)
}

fn dedent(line: &str, indent: usize) -> &str {
    let mut column = 0;
    line.trim_start_matches(|character| {
        let inside = column < indent && matches!(character, ' ' | '\t');
        column = advance(column, character);
        inside
    })
}
