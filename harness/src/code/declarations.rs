//! Tools as TypeScript declarations.

use itertools::Itertools;
use serde_json::Value;

use crate::ToolSpec;

/// Deeper types, and recursive ones, are `unknown` from there on.
const DEEPEST: usize = 6;

pub(crate) fn declare(tools: &[ToolSpec]) -> String {
    let mut text = String::from("What run_code can call:\n\ndeclare const tools: {\n");
    for ToolSpec { name, description, parameters } in tools {
        let (about, input) = (comment(description), type_of(parameters, parameters, 0));
        text += &format!("  {about}\n  {}(input: {input}): Promise<string>;\n", key(name));
    }
    text + "};"
}

fn comment(text: &str) -> String {
    format!("/** {} */", text.replace("*/", "*\\/"))
}

fn key(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit());
    if is_plain { name.into() } else { Value::from(name).to_string() }
}

fn type_of(schema: &Value, root: &Value, depth: usize) -> String {
    let inner = |schema: &Value| type_of(schema, root, depth + 1);
    let target = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
    if depth > DEEPEST {
        return "unknown".into();
    } else if let Some(target) = target {
        return inner(target);
    } else if let Some(value) = schema.get("const") {
        return value.to_string();
    } else if let Some(values) = schema["enum"].as_array() {
        return values.iter().join(" | ");
    } else if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return choices.iter().map(inner).join(" | ");
    }
    let one = |kind: &Value| match (kind.as_str(), schema["properties"].as_object()) {
        (Some("integer"), _) => "number".into(),
        (Some(kind @ ("string" | "number" | "boolean" | "null")), _) => kind.into(),
        (Some("array"), _) => format!("Array<{}>", inner(&schema["items"])),
        (_, Some(properties)) => {
            let fields = properties.iter().map(|(name, field)| {
                let mut required = schema["required"].as_array().into_iter().flatten();
                let mark = if required.any(|it| it == name) { "" } else { "?" };
                let about = field["description"].as_str().map(|it| comment(it) + " ");
                format!("{}{}{mark}: {}", about.unwrap_or_default(), key(name), inner(field))
            });
            format!("{{ {} }}", fields.format("; "))
        }
        (Some("object"), None) => "Record<string, unknown>".into(),
        _ => "unknown".into(),
    };
    match schema["type"].as_array() {
        Some(kinds) => kinds.iter().map(one).join(" | "),
        None => one(&schema["type"]),
    }
}
