//! The tools of one turn, frozen.

use std::sync::Arc;

use deepcode_schema::{Fault, Schema};
use deepcode_text::clip;
use itertools::Itertools;
use serde_json::Value;

use super::Tool;
use crate::ToolSpec;

pub(crate) struct Registry(Vec<Entry>);

pub(crate) struct Entry {
    pub tool: Arc<dyn Tool>,
    pub spec: ToolSpec,
    /// Otherwise only other tools can call it.
    pub is_offered: bool,
    schema: Schema,
}

impl Registry {
    pub fn new(
        tools: Vec<Arc<dyn Tool>>,
        is_offered: impl Fn(&str) -> bool,
    ) -> Result<Self, String> {
        let mut entries: Vec<Entry> = Vec::new();
        for tool in tools {
            let spec = tool.spec();
            if entries.iter().any(|entry| entry.spec.name == spec.name) {
                return Err(format!("two tools are named `{}`", spec.name));
            }
            let schema = Schema::new(&spec.parameters)
                .map_err(|error| format!("the schema of `{}` is not valid: {error}", spec.name))?;
            entries.push(Entry { tool, is_offered: is_offered(&spec.name), spec, schema });
        }
        Ok(Self(entries))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn find(&self, name: &str, is_inner: bool) -> Result<&Entry, String> {
        let visible = || self.0.iter().filter(|entry| entry.is_offered || is_inner);
        visible().find(|entry| entry.spec.name == name).ok_or_else(|| {
            let (name, names) =
                (clip(name, 80), visible().map(|entry| &entry.spec.name).join(", "));
            format!("Error: unknown tool. There is no tool named {name:?}. The tools are: {names}.")
        })
    }
}

impl Entry {
    pub fn validate(&self, arguments: &Value) -> Result<(), String> {
        let name = &self.spec.name;
        if let Some(Err(error)) = arguments.as_str().map(serde_json::from_str::<Value>) {
            return Err(format!(
                "Error: invalid call. Not run: the arguments of {name} are not valid JSON: {error}."
            ));
        }
        let faults = self.schema.faults(arguments, 5).into_iter().map(|Fault { place, text }| {
            let place = if place.is_empty() { place } else { format!("{place}: ") };
            format!("\n- {place}{}", clip(&text, 300))
        });
        match faults.collect::<String>() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(format!(
                "Error: invalid call. Not run: the arguments do not fit the schema of {name}:{faults}"
            )),
        }
    }
}
