//! Colouring code, as a few classes that the style sheet has for light and dark.

use std::ops::Range;
use std::sync::LazyLock;

use maud::{Markup, html};
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use deepcode_report::text::{block, size};

/// A longer line is seldom for people, and is slow to parse.
const LONGEST_PARSED: usize = 1000;
const LONGEST_SHOWN: usize = 20_000;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The first that fits a scope counts, and the innermost scope that has one.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let all = [
        ("comment", "hc"),
        ("string", "hs"),
        ("markup.raw", "hs"),
        ("constant", "hn"),
        ("keyword.operator", ""),
        ("keyword", "hk"),
        ("storage", "hk"),
        ("variable.language", "hk"),
        ("markup.heading", "hk"),
        ("entity.name.function", "hf"),
        ("variable.function", "hf"),
        ("support.function", "hf"),
        ("support.macro", "hf"),
        ("entity", "ht"),
        ("support", "ht"),
        ("meta.interpolation", ""),
        ("meta.template.expression", ""),
    ];
    all.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

#[derive(Clone, Copy)]
pub struct Language(&'static SyntaxReference);

/// Ranges of a line's bytes, in order, each with its class.
pub type Spans = Vec<(Range<usize>, &'static str)>;

impl Language {
    pub fn of_file(path: &str, first_line: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let named = [name, name.rsplit('.').next()?]
            .into_iter()
            .find_map(|it| SYNTAXES.find_syntax_by_extension(it));
        let first_line = deepcode_text::head(first_line, 200);
        named.or_else(|| SYNTAXES.find_syntax_by_first_line(first_line)).map(Self)
    }

    /// As a code fence names it.
    pub fn named(name: &str) -> Option<Self> {
        (!name.is_empty()).then(|| SYNTAXES.find_syntax_by_token(name))?.map(Self)
    }

    /// Takes lines in order, each with its end.
    pub fn parser(self) -> impl FnMut(&str) -> Spans {
        let (mut state, mut scopes) = (ParseState::new(self.0), ScopeStack::new());
        move |line| {
            let parsed =
                (line.len() <= LONGEST_PARSED).then(|| state.parse_line(line, &SYNTAXES).ok());
            let (steps, mut spans) = (parsed.flatten().unwrap_or_default(), Spans::new());
            for (range, step) in ScopeRangeIterator::new(&steps, line) {
                scopes.apply(step).ok();
                let class = scopes.as_slice().iter().rev().find_map(|&scope| {
                    CLASSES.iter().find(|(start, _)| start.is_prefix_of(scope)).map(|it| it.1)
                });
                match (spans.last_mut(), class) {
                    (_, None | Some("")) => {}
                    (Some((last, its)), Some(class))
                        if last.end == range.start && *its == class =>
                    {
                        last.end = range.end;
                    }
                    (_, Some(class)) => spans.push((range, class)),
                }
            }
            spans
        }
    }
}

/// One line without its end, with `spans` coloured and `changed` marked.
pub fn line(text: &str, spans: &Spans, changed: &[Range<usize>]) -> Markup {
    let whole = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text);
    let text = deepcode_text::head(whole, LONGEST_SHOWN);
    let edges = spans.iter().map(|it| &it.0).chain(changed).flat_map(|it| [it.start, it.end]);
    let mut edges: Vec<_> = edges.filter(|&at| at < text.len()).chain([0, text.len()]).collect();
    edges.sort_unstable();
    edges.dedup();
    html! {
        @for pair in edges.windows(2) {
            @let piece = block(text.get(pair[0]..pair[1]).unwrap_or_default());
            @let class = spans.iter().find(|it| it.0.contains(&pair[0])).map(|it| it.1);
            @if changed.iter().any(|it| it.contains(&pair[0])) { mark class=[class] { (piece) } }
            @else if let Some(class) = class { span class=(class) { (piece) } }
            @else { (piece) }
        }
        @if text.len() < whole.len() {
            small.cut { (size((whole.len() - text.len()) as u64)) " more on this line; deepcode diff shows it" }
        }
    }
}
