//! What a tool is, and the built-in ones.

mod bash;
pub(crate) mod files;
pub(crate) mod jobs;
mod read;
pub(crate) mod registry;
mod search;
pub(crate) mod spill;
mod walk;
mod write;

use std::sync::Arc;

use deepcode_worker::BoxFuture;
use serde_json::{Value, json};

use crate::{CallContext, ToolSpec};

/// Something that the model can call. Every call reaches it through the one pipeline.
pub trait Tool: Send + Sync {
    /// Frozen for a turn.
    fn spec(&self) -> ToolSpec;

    /// For a [`Subject::Command`], the pipeline finds out for itself whether it only reads.
    fn effect(&self) -> Effect;

    /// What rules are matched against, and what the task's log shows of the call.
    fn subject(&self, arguments: &Value) -> Subject {
        Subject::Text(arguments.to_string())
    }

    /// `arguments` fit the schema. The future is never dropped early, so it has to heed the stop.
    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output>;
}

/// What a call may do, which decides whether it asks and what runs beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes nothing, and runs beside other such calls.
    Read,
    /// It runs alone, asks in `default` mode and is denied in `plan` mode.
    Write,
    /// It hands work to agents whose results are checked before they land. Denied in `plan` mode.
    Delegate,
    /// It acts only on the conversation, or through inner calls. It runs in its turn.
    Control,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// As the model wrote it. The pipeline resolves it, into [`CallContext::path`].
    Path(String),
    /// A shell command, each part of which is judged.
    Command(String),
    Text(String),
}

/// A call's result, or the error that the model is told instead.
pub type Output = Result<String, String>;

/// `read_file`, `write_file`, `edit_file`, `glob`, `grep`, `bash` and `bash_output`.
pub fn standard_tools() -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(read::read_file()),
        Arc::new(write::write_file()),
        Arc::new(write::edit_file()),
        Arc::new(search::glob()),
        Arc::new(search::grep()),
        Arc::new(bash::Bash),
        Arc::new(jobs::BashOutput),
    ]
}

/// A built-in tool that works on one path, and blocks.
struct FileTool {
    spec: ToolSpec,
    effect: Effect,
    /// The name of the argument that holds the path.
    path: &'static str,
    run: fn(&Value, &CallContext) -> Output,
}

impl Tool for FileTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn subject(&self, arguments: &Value) -> Subject {
        Subject::Path(text(arguments, self.path))
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let (run, arguments) = (self.run, arguments.clone());
        Box::pin(cx.blocking(move |cx| run(&arguments, cx)))
    }
}

impl ToolSpec {
    /// A tool that takes these `properties` and no others.
    pub fn new(name: &str, description: &str, properties: Value, required: &[&str]) -> Self {
        let mut parameters = json!({ "type": "object", "properties": properties });
        parameters["required"] = required.into();
        parameters["additionalProperties"] = false.into();
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// An argument that the schema says is a string; empty if it was left out.
pub(crate) fn text(arguments: &Value, name: &str) -> String {
    arguments[name].as_str().unwrap_or_default().to_owned()
}

/// An argument that the schema says is a whole number, which JSON may write as `3.0`.
fn number(arguments: &Value, name: &str) -> Option<usize> {
    arguments[name].as_f64().map(|number| number as usize)
}
