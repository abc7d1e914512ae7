//! An agent's Markdown as HTML. Its raw HTML stays text, and nothing in it is fetched.

use deepcode_report::text::block;
use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::highlight::{self, Language};

/// The lines of one code block that are coloured.
const MOST_COLOURED: usize = 300;

pub fn render(text: &str) -> Markup {
    let text = block(text);
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut parser = Parser::new_ext(&text, options);
    let ours = |markup: Markup| Event::Html(markup.into_string().into());
    // For each link that is open, whether it has an element.
    let mut links = Vec::new();
    let events = std::iter::from_fn(|| {
        Some(match parser.next()? {
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            Event::SoftBreak => Event::HardBreak,
            // Alignment would be an inline style, which the content policy forbids.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::Start(Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. }) => {
                let is_web = url.starts_with("https://") || url.starts_with("http://");
                links.push(is_web);
                let anchor = html! { @if is_web { a href=(url) title=(url) target="_blank" rel="noopener noreferrer" {} } };
                Event::Html(anchor.into_string().trim_end_matches("</a>").to_owned().into())
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                Event::Html(if links.pop() == Some(true) { "</a>" } else { "" }.into())
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                let texts = parser.by_ref().map_while(|event| match event {
                    Event::Text(text) => Some(text.into_string()),
                    _ => None,
                });
                ours(code(&kind, &texts.collect::<String>()))
            }
            event => event,
        })
    });
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    html! { div.markdown { (PreEscaped(rendered)) } }
}

fn code(kind: &CodeBlockKind, text: &str) -> Markup {
    let mut parser = match kind {
        CodeBlockKind::Fenced(info) => info.split([' ', ',']).next().and_then(Language::named),
        CodeBlockKind::Indented => None,
    }
    .map(Language::parser);
    html! { pre.output { @for (at, line) in text.split_inclusive('\n').enumerate() {
        @let spans = parser.as_mut().filter(|_| at < MOST_COLOURED).map(|parse| parse(line));
        (highlight::line(line, &spans.unwrap_or_default(), &[])) "\n"
    } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_to_the_web_lead_anywhere() {
        let text =
            "[a](javascript:x) [b](#token=1) ![c](https://e.test/\"x) <img src=x>\n\n<script>\n";
        assert_eq!(
            render(text).into_string(),
            "<div class=\"markdown\"><p>a b <a href=\"https://e.test/&quot;x\" title=\"https://e.test/&quot;x\" \
             target=\"_blank\" rel=\"noopener noreferrer\">c</a> &lt;img src=x&gt;</p>\n<p>&lt;script&gt;\n</p>\n</div>"
        );
    }
}
