//! The headings and list items of a Markdown text.

use std::ops::Range;

use deepcode_text::{head, lines_from};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::label::{Checkbox, after_marker, is_bold_heading};
use super::mask;
use crate::document::{Fault, within_values};

/// Each list is in the order of the file. Nothing in a quote is in any.
#[derive(Default)]
pub(super) struct Blocks<'a> {
    pub(super) text: &'a str,
    /// Where the body starts.
    pub(super) start: usize,
    pub(super) headings: Vec<Heading<'a>>,
    pub(super) items: Vec<ListItem>,
    /// Fenced code blocks and comments, whose content is not Markdown.
    pub(super) verbatim: Vec<Range<usize>>,
    pub(super) comments: Vec<Range<usize>>,
}

pub(super) struct Heading<'a> {
    pub(super) level: usize,
    pub(super) at: usize,
    /// Its first line without the `#`, and the offset of that.
    pub(super) title: &'a str,
    pub(super) title_at: usize,
    pub(super) parent: Option<usize>,
}

pub(super) struct ListItem {
    /// From its marker.
    pub(super) range: Range<usize>,
    pub(super) parent: Option<usize>,
    /// The same for the items of one list.
    pub(super) list: usize,
    /// The last one above it.
    pub(super) heading: Option<usize>,
    pub(super) checkbox: Option<Checkbox>,
    /// Where its words start.
    pub(super) words: usize,
}

impl<'a> Blocks<'a> {
    pub(super) fn scan(text: &'a str, start: usize) -> Result<Self, Fault> {
        within_values(text.lines().count())?;
        let mut blocks = Self { text, start, ..Self::default() };
        let (mut items, mut lists, mut quotes) = (Vec::new(), Vec::new(), 0_usize);
        let masked = mask::blocks_only(&text[start..])?;
        for (event, range) in Parser::new(&masked).into_offset_iter() {
            let range = start + range.start..start + range.end;
            let block = &text[range.clone()];
            let is_top = items.is_empty();
            match event {
                Event::Start(Tag::BlockQuote(_)) => quotes += 1,
                Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if is_closed(block) => {
                    blocks.verbatim.push(range);
                }
                Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => blocks.find_comments(range),
                _ if quotes > 0 => {}
                Event::Start(Tag::List(_)) => lists.push(range.start),
                Event::End(TagEnd::List(_)) => drop(lists.pop()),
                Event::Start(Tag::Item) => {
                    let list = lists.last().copied().unwrap_or_default();
                    blocks.item(
                        range.end - block.trim_start().len()..range.end,
                        items.last().copied(),
                        list,
                    );
                    items.push(blocks.items.len() - 1);
                }
                Event::End(TagEnd::Item) => drop(items.pop()),
                // A paragraph with a rule straight after it is seldom meant as a heading.
                Event::Start(Tag::Heading { level, .. })
                    if is_top && (block.starts_with('#') || !block.starts_with('*')) =>
                {
                    blocks.heading(level as usize, range);
                }
                Event::Start(Tag::Paragraph) if is_top && is_bold_heading(first_line(block)) => {
                    blocks.heading(7, range);
                }
                _ => {}
            }
        }
        Ok(blocks)
    }

    fn item(&mut self, range: Range<usize>, parent: Option<usize>, list: usize) {
        let content = after_marker(&self.text[range.clone()]).unwrap_or_default().trim_start();
        let at = range.end - content.len();
        let checkbox = Checkbox::at(&self.text[..range.end], at);
        let after = checkbox.as_ref().map_or(at, |it| it.end);
        let words = range.end - self.text[after..range.end].trim_start().len();
        let heading = self.headings.len().checked_sub(1);
        self.items.push(ListItem { range, parent, list, heading, checkbox, words });
    }

    fn heading(&mut self, level: usize, range: Range<usize>) {
        let line = first_line(&self.text[range.clone()]);
        let title = line.trim_start_matches('#').trim_start();
        let last = self.headings.len().checked_sub(1);
        let parent = self.upwards(last).find(|&at| self.headings[at].level < level);
        let title_at = range.start + line.len() - title.len();
        self.headings.push(Heading {
            level,
            at: range.start,
            title: head(title, 500).trim_end(),
            title_at,
            parent,
        });
    }

    fn find_comments(&mut self, range: Range<usize>) {
        let (html, mut from) = (&self.text[range.clone()], 0);
        while let Some(open) = html[from..].find("<!--").map(|at| from + at) {
            let Some(length) = html[open..].find("-->") else { return };
            from = open + length + "-->".len();
            self.verbatim.push(range.start + open..range.start + from);
            self.comments.push(range.start + open..range.start + from);
        }
    }

    /// `heading`, and those that it is beneath.
    pub(super) fn upwards(&self, heading: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(heading, |&at| self.headings[at].parent)
    }

    /// Where the next heading starts, of whatever level.
    pub(super) fn end_of(&self, heading: usize) -> usize {
        self.headings.get(heading + 1).map_or(self.text.len(), |next| next.at)
    }

    pub(super) fn is_numbered(&self, item: &ListItem) -> bool {
        self.text[item.range.start..].starts_with(|c: char| c.is_ascii_digit())
    }

    /// The start of an item's first line, after its box.
    pub(super) fn line_of(&self, item: &ListItem) -> &'a str {
        first_line(head(&self.text[item.words..item.range.end], 2000)).trim_end()
    }

    /// The lines of `range` that are not code or comments, each with its offset.
    pub(super) fn prose(&self, range: Range<usize>) -> impl Iterator<Item = (usize, &'a str)> {
        let indent = |line: &str| line.len() - line.trim_start().len();
        lines_from(&self.text[..range.end], range.start)
            .filter(move |(at, line)| !covers(&self.verbatim, at + indent(line)))
    }

    /// An item's text, without its marker, its box, the indentation that the list adds, and `others`.
    pub(super) fn text_of(&self, item: &ListItem, others: &[Range<usize>]) -> String {
        let (text, range) = (self.text, &item.range);
        let content = after_marker(&text[range.clone()]).unwrap_or_default();
        let gap = content.len() - content.trim_start_matches([' ', '\t']).len();
        let line_start = text[..range.start].rfind('\n').map_or(0, |at| at + 1);
        let marker_end = range.end - content.len();
        let indent = match content[gap..].starts_with('\n') {
            true => width(&text[line_start..marker_end]) + 1,
            false => width(&text[line_start..marker_end + gap]),
        };
        let mut own = String::new();
        for piece in gaps(item.words..range.end, others) {
            for (at, line) in lines_from(&text[..piece.end], piece.start) {
                let is_verbatim = covers(&self.verbatim, at);
                let kept = if is_verbatim { line.trim_end_matches('\n') } else { line.trim_end() };
                own.extend([dedent(kept, indent), "\n"]);
            }
            own.truncate(own.trim_end().len());
            own.push('\n');
        }
        own.truncate(own.trim_end().len());
        own
    }
}

fn first_line(text: &str) -> &str {
    text.split('\n').next().unwrap_or_default()
}

/// An unclosed fence swallows the rest of the file.
fn is_closed(block: &str) -> bool {
    let fence = block.trim_start().get(..3).unwrap_or_default();
    block.trim_end().split_once('\n').is_some_and(|(_, rest)| rest.ends_with(fence))
}

/// `ranges` are in order, and do not overlap.
pub(super) fn covers(ranges: &[Range<usize>], at: usize) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= at))
        .is_some_and(|range| range.contains(&at))
}

/// The parts of `whole` that none of `ranges` covers.
pub(super) fn gaps(whole: Range<usize>, ranges: &[Range<usize>]) -> Vec<Range<usize>> {
    let first = ranges.partition_point(|range| range.end <= whole.start);
    let (mut gaps, mut from) = (Vec::new(), whole.start);
    for range in ranges[first..].iter().take_while(|range| range.start < whole.end) {
        gaps.push(from..range.start);
        from = from.max(range.end);
    }
    gaps.push(from..whole.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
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
