//! Bringing a tool's schema within what every provider takes. One that does not would fail each request.

use serde_json::{Map, Value, json};

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Whether Anthropic takes this as the name of an argument.
pub(crate) fn is_plain_key(key: &str) -> bool {
    (1..=64).contains(&key.len())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// An object with every property of the unions at the top of `schema`. It may accept more than that.
pub(crate) fn as_one_object(schema: &Value) -> Map<String, Value> {
    let mut object = flatten(schema, schema, 0);
    for key in ["$ref", "enum", "const", "not"] {
        object.shift_remove(key);
    }
    object.insert("type".into(), "object".into());
    object.entry("properties").or_insert(json!({}));
    object.values_mut().for_each(give_arrays_items);
    object
}

fn flatten(schema: &Value, root: &Value, depth: usize) -> Map<String, Value> {
    // A schema can refer to itself.
    let mut object = schema.as_object().filter(|_| depth < 8).cloned().unwrap_or_default();
    let target = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
    let unions = UNIONS.map(|key| (key == "allOf", object.shift_remove(key).unwrap_or_default()));
    for (is_all, branches) in
        unions.into_iter().chain([(true, Vec::from_iter(target.cloned()).into())])
    {
        let branches = branches.as_array().into_iter().flatten();
        let branches: Vec<_> =
            branches.map(|it| Value::from(flatten(it, root, depth + 1))).collect();
        for branch in &branches {
            for (name, property) in branch["properties"].as_object().into_iter().flatten() {
                add_property(&mut object, name, property, is_all);
            }
            for name in branch["required"].as_array().into_iter().flatten() {
                let requires =
                    |it: &Value| it["required"].as_array().is_some_and(|it| it.contains(name));
                if (is_all || branches.iter().all(requires))
                    && let Value::Array(required) = object.entry("required").or_insert(json!([]))
                    && !required.contains(name)
                {
                    required.push(name.clone());
                }
            }
        }
    }
    object
}

fn add_property(object: &mut Map<String, Value>, name: &str, property: &Value, is_all: bool) {
    let Value::Object(properties) = object.entry("properties").or_insert(json!({})) else { return };
    match properties.get_mut(name) {
        None => drop(properties.insert(name.into(), property.clone())),
        Some(known) if known == property || is_all => {}
        Some(known) => *known = json!({"anyOf": [known.take(), property]}),
    }
}

/// OpenAI and Gemini refuse an array without `items`.
fn give_arrays_items(schema: &mut Value) {
    match schema {
        Value::Array(values) => values.iter_mut().for_each(give_arrays_items),
        Value::Object(fields) => {
            let kinds = fields.get("type").map(crate::extensions::one_or_many).unwrap_or_default();
            if kinds.iter().any(|kind| kind == "array") {
                fields.entry("items").or_insert(json!({}));
            }
            let is_data = |key: &str| matches!(key, "const" | "default" | "enum" | "examples");
            fields
                .iter_mut()
                .filter(|(key, _)| !is_data(key))
                .for_each(|(_, it)| give_arrays_items(it));
        }
        _ => {}
    }
}
