//! Giving the built-in agent the tools that other agents get over MCP.

use std::sync::Arc;

use deepcode_harness::{CallContext, Effect, Output, Tool, ToolSpec};
use deepcode_worker::BoxFuture;
use serde_json::Value;

use crate::tools::{self, Toolbox};

pub(crate) fn lend(
    toolbox: Arc<dyn Toolbox>,
    effect: impl Fn(&tools::Tool) -> Effect,
) -> Vec<Arc<dyn Tool>> {
    let wrap = |tool| {
        Arc::new(Lent { effect: effect(&tool), tool, toolbox: Arc::clone(&toolbox) })
            as Arc<dyn Tool>
    };
    toolbox.tools().into_iter().map(wrap).collect()
}

struct Lent {
    tool: tools::Tool,
    effect: Effect,
    toolbox: Arc<dyn Toolbox>,
}

impl Tool for Lent {
    fn spec(&self) -> ToolSpec {
        let tools::Tool { name, description, schema, .. } = self.tool.clone();
        ToolSpec { name: name.into(), description: description.into(), parameters: schema.into() }
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let (toolbox, name) = (Arc::clone(&self.toolbox), self.tool.name);
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        Box::pin(cx.blocking(move |cx| {
            toolbox.call(name, arguments, cx.turn().stop()).map_err(|error| error.to_string())
        }))
    }
}
