//! `submit_result`, for a turn whose answer has a schema.

use deepcode_worker::BoxFuture;
use serde_json::{Value, json};

use super::CallContext;
use crate::{Effect, Output, Tool, ToolSpec};

pub(super) struct SubmitResult(pub Value);

impl SubmitResult {
    /// Providers take only a plain object as a tool's arguments.
    fn is_wrapped(&self) -> bool {
        let has = |key| self.0.get(key).is_some();
        let mut keys = self.0["properties"].as_object().into_iter().flat_map(|it| it.keys());
        self.0["type"] != "object"
            || !keys.all(|key| crate::model::is_plain_key(key))
            || ["anyOf", "oneOf", "allOf", "enum", "not"].into_iter().any(has)
    }
}

impl Tool for SubmitResult {
    fn spec(&self) -> ToolSpec {
        let (name, description) = ("submit_result", "Hands in the result, once the work is done.");
        let mut schema = self.0.clone();
        if !self.is_wrapped() {
            let (name, description) = (name.into(), description.into());
            return ToolSpec { name, description, parameters: schema };
        }
        move_references(&mut schema);
        let draft = schema.as_object_mut().and_then(|fields| fields.remove("$schema"));
        let mut spec = ToolSpec::new(name, description, json!({ "result": schema }), &["result"]);
        if let Some(draft) = draft {
            spec.parameters["$schema"] = draft;
        }
        spec
    }

    fn effect(&self) -> Effect {
        Effect::Control
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let result = if self.is_wrapped() { &arguments["result"] } else { arguments };
        cx.turn().notes.lock().result = Some(result.clone());
        Box::pin(async { Ok("The result is accepted.".into()) })
    }
}

/// Keeps a schema's references to its own parts true once it stands under `result`.
fn move_references(schema: &mut Value) {
    match schema {
        Value::Array(values) => values.iter_mut().for_each(move_references),
        // With an `$id` it is a document of its own wherever it stands.
        Value::Object(fields) if !fields.get("$id").is_some_and(Value::is_string) => {
            for (key, value) in fields {
                match value.as_str().filter(|_| key == "$ref").and_then(|it| it.strip_prefix('#')) {
                    Some(pointer) if pointer.is_empty() || pointer.starts_with('/') => {
                        *value = format!("#/properties/result{pointer}").into();
                    }
                    _ => move_references(value),
                }
            }
        }
        _ => {}
    }
}
