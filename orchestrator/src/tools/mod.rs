//! Tools for models: plain blocking functions from JSON to text, which any transport can offer.
//!
//! Every reply is bounded, and says what to do next.

mod arguments;
mod error;
mod task;

use deepcode_run::mail::{Delivery, Receipt};
use deepcode_text::shorten;
use deepcode_worker::Stop;
use serde_json::{Map, Value, json};

pub(crate) use self::arguments::{Arguments, DEFAULT_WAIT, MESSAGE};
pub use self::error::ToolError;
pub use self::task::TaskTools;

/// A tool, as a model is told of it.
#[derive(Clone, Debug)]
pub struct Tool {
    /// What the model calls it by.
    pub name: &'static str,
    /// When and how to use it.
    pub description: &'static str,
    /// The JSON Schema of its arguments.
    pub schema: Map<String, Value>,
    /// It starts, stops and sends nothing.
    pub read_only: bool,
}

/// The result of a call or of a step of one; by default, the text that the model reads.
pub type ToolResult<T = String> = Result<T, ToolError>;

/// A set of tools. Calls may be made from several threads at once.
pub trait Toolbox: Send + Sync {
    /// How the tools go together.
    fn instructions(&self) -> &'static str;

    /// What it offers.
    fn tools(&self) -> Vec<Tool>;

    /// Blocks until the tool is done. `cancel` ends a wait early, and leaves its news for the next one.
    fn call(&self, tool: &str, arguments: Map<String, Value>, cancel: &Stop) -> ToolResult;
}

pub(crate) fn tool(
    name: &'static str,
    description: &'static str,
    required: &[&str],
    properties: Value,
) -> Tool {
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties);
    schema.insert("required".into(), required.into());
    schema.insert("additionalProperties".into(), false.into());
    Tool { name, description, schema, read_only: false }
}

pub(crate) fn typed(kind: &str, description: &str) -> Value {
    json!({"type": kind, "description": description})
}

pub(crate) fn text(description: &str) -> Value {
    typed("string", description)
}

pub(crate) fn receipt(receipt: &Receipt) -> Value {
    let mut shown = json!(receipt);
    if let Delivery::Undeliverable { cause } = &receipt.delivery {
        shown["cause"] = shorten(cause, 300).into();
    }
    shown
}
