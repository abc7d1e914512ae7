//! The YAML of front matter as JSON. Every field that is read holds text, so scalars stay text.

use std::collections::HashMap;

use deepcode_text::YamlEvents;
use granit_parser::{Event, ScalarStyle};
use serde_json::{Map, Value};

use crate::extensions::one_or_many;

const DEEPEST: usize = 32;
/// Aliases can stand for far more text than the file has.
const MOST_BYTES: usize = 1 << 20;

pub(super) fn parse(text: &str) -> Result<Value, String> {
    let events = YamlEvents::new(text);
    let mut reader = Reader { events, anchors: HashMap::new(), bytes: 0 };
    Ok(reader.value(0)?.unwrap_or_default())
}

struct Reader<'a> {
    events: YamlEvents<'a>,
    /// Each is kept as JSON text, whose length is the cost of an alias.
    anchors: HashMap<usize, String>,
    bytes: usize,
}

impl Reader<'_> {
    /// `None` at the end of a list, a table or the text.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        let Some(next) = self.events.next() else { return Ok(None) };
        let (event, _) =
            next.map_err(|it| format!("{} in line {}", it.info(), it.marker().line()))?;
        if depth > DEEPEST || self.bytes > MOST_BYTES {
            return Err("it is nested too deeply, or its aliases stand for too much".into());
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
                if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") =>
            {
                Value::Null
            }
            Event::Scalar { value, .. } => Value::from(&*value),
            Event::Alias { anchor_id, .. } => {
                let json = self.anchors.get(&anchor_id).ok_or("an alias stands for itself")?;
                self.bytes += json.len();
                serde_json::from_str(json).map_err(|error| error.to_string())?
            }
            Event::SequenceStart { .. } => std::iter::from_fn(|| self.value(depth + 1).transpose())
                .collect::<Result<_, _>>()?,
            Event::MappingStart { .. } => self.table(depth + 1)?.into(),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                return Ok(None);
            }
            _ => return self.value(depth),
        };
        self.anchors.extend(anchor.map(|anchor| (anchor, value.to_string())));
        Ok(Some(value))
    }

    fn table(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut table = Map::new();
        while let Some(key) = self.value(depth)? {
            let (key, value) = (key.as_str().unwrap_or_default(), self.value(depth)?);
            if table.insert(key.into(), value.unwrap_or_default()).is_some() && !key.is_empty() {
                return Err(format!("it has `{key}` twice"));
            }
        }
        let merged = table.remove("<<").unwrap_or_default();
        for (key, value) in one_or_many(&merged).iter().filter_map(Value::as_object).flatten() {
            table.entry(key).or_insert_with(|| value.clone());
        }
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_stay_text_in_lists_tables_and_aliases() {
        let text = "name: 007 # why\nabout: >\n  a\n  b\nnone:\ntools: &all [Read, 'null']\nneeds:\n  tools: *all";
        let tools = json!(["Read", "null"]);
        let all = json!({
            "name": "007", "about": "a b\n", "none": null, "tools": tools, "needs": { "tools": tools }
        });
        assert_eq!(parse(text), Ok(all));
        let merged = parse("a: &a {x: one, y: two}\nb: {<<: *a, y: own}").unwrap();
        assert_eq!(merged["b"], json!({ "x": "one", "y": "own" }));
        assert_eq!(parse("# nothing\n"), Ok(Value::Null));
    }

    #[test]
    fn what_is_broken_ambiguous_or_without_bound_is_refused() {
        let doubling = (0..60).map(|n| format!("k{0}: &a{0} [*a{n}, *a{n}]\n", n + 1));
        for (text, cause) in [
            ("a: 1\nb: c: d".into(), "line 2"),
            ("a: 1\na: 2".into(), "`a` twice"),
            ("[".repeat(50) + &"]".repeat(50), "too deeply"),
            (format!("k0: &a0 text\n{}", String::from_iter(doubling)), "too much"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
