//! Markdown for a terminal, a line at a time, so that it can be printed as it streams.

use console::{Style, measure_text_width, style};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::wrap::{self, Span};

#[derive(Clone, Default)]
pub struct Markdown {
    /// The fence of the code block that is open.
    fence: Option<String>,
    /// A table is held until its end, as its columns have to line up.
    table: Vec<Vec<String>>,
}

impl Markdown {
    pub fn line(&mut self, line: &str, width: usize) -> Vec<String> {
        let text = line.trim_start();
        let fence: String = text.chars().take_while(|&c| c == '`' || c == '~').collect();
        if let Some(open) = &self.fence {
            let is_end = fence.starts_with(open) && text.trim_end() == fence;
            self.fence.take_if(|_| is_end);
            // It is left for the terminal to wrap, so that it can be copied.
            return Vec::from_iter(
                (!is_end).then(|| style(format!("  {line}")).cyan().to_string()),
            );
        } else if text.starts_with('|') {
            let cells = text.trim_end().trim_matches('|').replace("\\|", "¦");
            self.table.push(cells.split('|').map(|cell| cell.trim().replace('¦', "|")).collect());
            return Vec::new();
        }
        let mut rows = self.finish_table(width);
        if fence.len() >= 3 && !text[fence.len()..].contains('`') {
            self.fence = Some(fence);
        } else {
            rows.extend(prose(line, width));
        }
        rows
    }

    pub fn finish_table(&mut self, width: usize) -> Vec<String> {
        let mut table = std::mem::take(&mut self.table);
        table.retain(|row| {
            !row.iter().all(|cell| cell.contains('-') && cell.chars().all(|c| "-:".contains(c)))
        });
        let cells = |(at, row): (usize, &Vec<String>)| -> Vec<_> {
            row.iter()
                .map(|cell| inline(cell, if at == 0 { Style::new().bold() } else { Style::new() }))
                .collect()
        };
        let table: Vec<_> = table.iter().enumerate().map(cells).collect();
        let wide =
            |cell: &Vec<Span>| cell.iter().map(|span| measure_text_width(&span.1)).sum::<usize>();
        let widest = |column: usize| {
            table.iter().filter_map(|row| row.get(column).map(wide)).max().unwrap_or(0)
        };
        let padded = |(column, cell): (usize, &Vec<Span>)| {
            let gap = " ".repeat(widest(column).min(width / 2).saturating_sub(wide(cell)) + 2);
            cell.iter().cloned().chain([(Style::new(), gap)]).collect::<Vec<_>>()
        };
        let spans = table.iter().map(|row| Vec::from_iter(row.iter().enumerate().flat_map(padded)));
        spans.flat_map(|spans| wrap::rows(&spans, ["", "  "], 2, width)).collect()
    }
}

fn prose(line: &str, width: usize) -> Vec<String> {
    let text = line.trim_start();
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let is_number = first.strip_suffix(['.', ')']).is_some_and(|it| it.parse::<u16>().is_ok());
    let (mark, text, base) = match first {
        "-" | "*" | "+" => ("• ".into(), rest, Style::new()),
        _ if is_number => (format!("{first} "), rest, Style::new()),
        ">" => ("│ ".into(), rest, Style::new().dim()),
        "---" | "***" if rest.is_empty() => {
            return vec![style("─".repeat(width.min(40))).dim().to_string()];
        }
        _ if !first.is_empty() && first.chars().all(|c| c == '#') => {
            (String::new(), rest, Style::new().bold().underlined())
        }
        _ => (String::new(), text, Style::new()),
    };
    let margin = " ".repeat((line.len() - line.trim_start().len()).min(width / 2)) + &mark;
    let indent = measure_text_width(&margin);
    wrap::rows(&inline(text, base), [&margin, &" ".repeat(indent)], indent, width)
}

fn inline(text: &str, base: Style) -> Vec<Span> {
    // After a letter, nothing in it can start a block.
    let text = format!("a {text}");
    let (mut spans, mut styles, mut links) = (Vec::<Span>::new(), vec![base], Vec::new());
    for event in Parser::new_ext(&text, Options::ENABLE_STRIKETHROUGH) {
        let now = styles.last().cloned().unwrap_or_default();
        match event {
            Event::Start(tag) => styles.push(match tag {
                Tag::Strong => now.bold(),
                Tag::Emphasis => now.italic(),
                Tag::Strikethrough => now.strikethrough(),
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    links.push(dest_url);
                    now.underlined()
                }
                _ => now,
            }),
            Event::End(tag) => {
                styles.pop();
                let link = links.pop_if(|_| matches!(tag, TagEnd::Link | TagEnd::Image));
                let link = link.filter(|url| spans.last().is_none_or(|last| last.1 != **url));
                spans.extend(link.map(|url| (Style::new().dim(), format!(" ({url})"))));
            }
            Event::Code(code) => spans.push((now.cyan(), code.to_string())),
            Event::Text(text) | Event::InlineHtml(text) => spans.push((now, text.to_string())),
            _ => {}
        }
    }
    spans.iter_mut().take(1).for_each(|first| drop(first.1.drain(..first.1.len().min(2))));
    // An entity can stand for a control character.
    spans.into_iter().map(|(style, text)| (style, deepcode_report::text::line(text))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_laid_out_and_marks_are_taken_away() {
        let text = "# Title\n- one **two** `three` four\n1. [a](http://a.test) &#27;\n```sh\n# *kept*\n```\n|a|bb|\n|-|-|\n|ccc|d|\nend";
        let mut markdown = Markdown::default();
        let rows = text.lines().flat_map(|line| markdown.line(line, 24));
        let rows: Vec<_> =
            rows.map(|row| console::strip_ansi_codes(&row).trim_end().to_owned()).collect();
        assert_eq!(rows[..2], ["Title", "• one two three four"]);
        assert!(rows[2].starts_with("1. a (http://a.test)") && !rows.concat().contains('\x1b'));
        assert_eq!(rows[rows.len() - 4..], ["  # *kept*", "a    bb", "ccc  d", "end"]);
    }
}
