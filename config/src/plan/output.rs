//! `output_schema`: reading a schema, and holding an answer to it.

use deepcode_schema::Schema;
use serde_json::Value;

use crate::document::{self, Fault, Node, Syntax};

const MOST_FAULTS: usize = 5;
const LONGEST_FAULT: usize = 300;
/// Each false start may read far ahead, so their number bounds the cost of a search.
const MOST_FALSE_STARTS: usize = 256;

/// What was read, and from how many bytes.
type Span<T> = (T, usize);

pub(super) fn schema(node: &Node) -> Result<Value, Fault> {
    let schema = match &node.value {
        document::Value::Table(_) => node.to_json(),
        document::Value::Text(text) if text.trim_start().starts_with('{') => {
            // Offsets in the string are not offsets in the file.
            Syntax::Json.parse(text, 0).map_err(Fault::unplaced)?.to_json()
        }
        _ => {
            let hint = "write it in place, such as {\"type\": \"object\"}";
            return Err(node.mismatch("a JSON Schema").hint(hint));
        }
    };
    compile(&schema).map_err(|cause| {
        Fault::new(cause).hint("correct the schema; a `$ref` can only point within it")
    })?;
    Ok(schema)
}

/// Schemas and answers are stored inside events, which are read with a limit on nesting.
const DEEPEST: usize = 64;

fn is_too_deep(value: &Value, room: usize) -> bool {
    let overflows = |inner| room == 0 || is_too_deep(inner, room - 1);
    match value {
        Value::Array(items) => items.iter().any(overflows),
        Value::Object(fields) => fields.values().any(overflows),
        _ => false,
    }
}

fn compile(schema: &Value) -> Result<Schema, String> {
    if is_too_deep(schema, DEEPEST) {
        return Err(format!("the schema is nested more than {DEEPEST} deep"));
    }
    Schema::new(schema).map_err(|fault| format!("not a valid JSON Schema: {}", describe(&fault)))
}

/// The JSON in `answer` that meets `schema`, or else what is wrong, in words for the one who answered.
///
/// The JSON may be the whole answer, or stand among prose, code fences and other output. Of several
/// values, the last one that meets the schema counts.
pub fn check_output(schema: &Value, answer: &str) -> Result<Value, String> {
    let schema = compile(schema)?;
    let (mut values, broken) = candidates(answer);
    if values.iter().any(|(value, _)| is_too_deep(value, DEEPEST)) {
        return Err(format!("the answer is nested more than {DEEPEST} deep"));
    }
    if let Some(index) = values.iter().rposition(|(value, _)| schema.accepts(value)) {
        return Ok(values.swap_remove(index).0);
    }
    // The longest attempt is the one that was meant; a `[1]` in the prose is not.
    match (values.iter().max_by_key(|(_, length)| length), broken) {
        (best, Some((error, read))) if best.is_none_or(|(_, length)| read > *length) => {
            Err(format!("the answer is not valid JSON: {error}"))
        }
        (Some((value, _)), _) => {
            let faults = schema.faults(value, MOST_FAULTS);
            Err(faults.iter().map(describe).collect::<Vec<_>>().join("; "))
        }
        (None, _) => Err("the answer holds no JSON".into()),
    }
}

/// The JSON values in `answer` with their lengths, and the error of the attempt that got furthest.
fn candidates(answer: &str) -> (Vec<Span<Value>>, Option<Span<serde_json::Error>>) {
    if let Ok(whole) = serde_json::from_str(answer) {
        return (vec![(whole, answer.len())], None);
    }
    let (mut values, mut broken) = (Vec::new(), None::<Span<_>>);
    let (mut rest, mut false_starts) = (answer, 0);
    while let Some(start) = rest.find(['{', '[']).filter(|_| false_starts < MOST_FALSE_STARTS) {
        rest = &rest[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
        let skip = match stream.next() {
            Some(Ok(value)) => {
                values.push((value, stream.byte_offset()));
                stream.byte_offset()
            }
            Some(Err(error)) => {
                let lines = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
                let read = lines.map(str::len).sum::<usize>() + error.column();
                let like_json = rest[1..].trim_start().starts_with(['"', '{', '[']);
                false_starts += usize::from(like_json);
                if (like_json || rest.starts_with('{'))
                    && broken.as_ref().is_none_or(|(_, furthest)| read > *furthest)
                {
                    broken = Some((error, read));
                }
                // A piece of a broken value is not the answer.
                like_json.then(|| extent(rest)).flatten().unwrap_or(read.saturating_sub(1)).max(1)
            }
            None => break,
        };
        rest = &rest[rest.ceil_char_boundary(skip)..];
    }
    // A string, number or boolean can only be told from prose by having the last line to itself.
    let mut lines = answer.lines().map(str::trim);
    let last = lines.rfind(|line| !line.is_empty() && !line.starts_with("```")).unwrap_or_default();
    let is_bracketed = |value: &Value| value.is_array() || value.is_object();
    values.extend(
        serde_json::from_str(last).ok().filter(|it| !is_bracketed(it)).map(|it| (it, last.len())),
    );
    (values, broken)
}

/// The length of the bracketed text that `text` starts with, if it is closed.
fn extent(text: &str) -> Option<usize> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted && depth == 1 => return Some(at + 1),
            b'}' | b']' if !quoted => depth -= 1,
            _ => {}
        }
    }
    None
}

fn describe(fault: &deepcode_schema::Fault) -> String {
    let text = &fault.text[..fault.text.floor_char_boundary(LONGEST_FAULT)];
    match fault.place.as_str() {
        "" => text.into(),
        place => format!("at {}: {text}", document::quoted(place)),
    }
}
