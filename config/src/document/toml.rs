//! TOML to a tree.

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::node::duplicate_key;
use super::{Entry, Fault, Node, Value, within_depth, within_values};

pub(super) fn parse(text: &str, start: usize) -> Result<Node, Fault> {
    let weight = |kind| match kind {
        TokenKind::Whitespace | TokenKind::Newline | TokenKind::Comment | TokenKind::Comma => 0,
        // A table takes several times the memory of a string.
        TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot => 2,
        _ => 1,
    };
    within_values(toml_parser::Source::new(text).lex().map(|token| weight(token.kind())).sum())?;
    let root = DeTable::parse(text).map_err(|error| {
        let span = error.span().filter(|_| error.message() == "duplicate key");
        let key = span.and_then(|span| text.get(span));
        let fault = key.map(duplicate_key).unwrap_or_else(|| {
            Fault::new(format!("invalid TOML: {}", error.message()))
                .hint("text goes in quotes: '…' keeps backslashes, and '''…''' spans lines")
        });
        fault.at(error.span().map(|span| start + span.start))
    })?;
    Ok(Node { at: start, value: table(root.get_ref(), start, 0)? })
}

fn table(table: &DeTable, start: usize, depth: usize) -> Result<Value, Fault> {
    let mut entries = Vec::with_capacity(table.len());
    for (key, value) in table {
        let node = convert(value, start, depth + 1)?;
        let at = start + key.span().start;
        entries.push(Entry { key: key.get_ref().as_ref().into(), at, node });
    }
    // The parser sorts by key, but faults are to be found from the top of the file down.
    entries.sort_by_cached_key(|entry| entry.at);
    Ok(Value::Table(entries.into()))
}

fn convert(value: &Spanned<DeValue>, start: usize, depth: usize) -> Result<Node, Fault> {
    let at = start + value.span().start;
    within_depth(depth, at)?;
    let value = match value.get_ref() {
        DeValue::String(text) => Value::Text(text.as_ref().into()),
        DeValue::Integer(number) => Value::Literal(number.to_string().into()),
        DeValue::Float(number) => Value::Literal(number.as_str().into()),
        DeValue::Boolean(flag) => Value::Literal(flag.to_string().into()),
        DeValue::Datetime(time) => Value::Literal(time.to_string().into()),
        DeValue::Array(items) => Value::List(
            items.iter().map(|item| convert(item, start, depth + 1)).collect::<Result<_, _>>()?,
        ),
        DeValue::Table(entries) => table(entries, start, depth)?,
    };
    Ok(Node { at, value })
}
