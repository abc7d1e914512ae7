//! JSON to a tree. Comments and trailing commas are accepted, as editors' settings files have them.

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, ast};

use super::{Entry, Fault, Node, Value, within_depth, within_values};

pub(super) fn parse(text: &str, start: usize) -> Result<Node, Fault> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    // A comma or a colon goes with each.
    within_values(std::iter::from_fn(|| scanner.scan().ok()?).count() / 2)?;
    // A missing comma between two strings would otherwise turn one prompt into two tasks.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    let parsed = parsed.map_err(|error| {
        Fault::new(format!("invalid JSON: {}", error.kind()))
            .at(start + error.range().start)
            .hint("check the quotes, commas and brackets here and just before")
    })?;
    let Some(value) = parsed.value else { return Ok(Node { at: start, value: Value::Null }) };
    convert(value, start, 0)
}

/// The length of the string, number or word that `text` starts with.
pub(crate) fn token_length(text: &str) -> usize {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    scanner.scan().map_or(0, |_| scanner.token_end())
}

fn convert(value: ast::Value, start: usize, depth: usize) -> Result<Node, Fault> {
    let at = start + value.range().start;
    within_depth(depth, at)?;
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Text(text.value.into()),
        ast::Value::NumberLit(number) => Value::Literal(number.value.into()),
        ast::Value::BooleanLit(flag) => Value::Literal(flag.value.to_string().into()),
        ast::Value::Array(list) => {
            let items = list.elements.into_iter().map(|item| convert(item, start, depth + 1));
            Value::List(items.collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let entries = object.properties.into_iter().map(|property| {
                let node = convert(property.value, start, depth + 1)?;
                let at = start + property.name.range().start;
                Ok(Entry { key: property.name.as_str().into(), at, node })
            });
            Value::table(entries.collect::<Result<_, Fault>>()?)?
        }
    };
    Ok(Node { at, value })
}
