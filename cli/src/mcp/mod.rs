//! Carries a set of tools over MCP on stdio. What the tools are and do is the orchestrator's business.

mod input;

use std::sync::Arc;
use std::time::Duration;

use deepcode_orchestrator::Stop;
use deepcode_orchestrator::delegation::{Tool, ToolError, Toolbox};
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use self::input::Input;
use crate::failure::{Exit, Failure};
use crate::output::tell;

/// How long a call that cannot be cancelled, such as a spawn, may outlast the client.
const GRACE: Duration = Duration::from_secs(30);

struct Server {
    toolbox: Arc<dyn Toolbox>,
    /// Requested once the client has closed our input.
    closed: Stop,
}

/// Serves `toolbox` until the client goes away.
pub fn serve(toolbox: impl Toolbox + 'static) -> Result<Exit, Failure> {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        tell(
            "This is an MCP server, for a client such as Claude Code or Codex to start. Ctrl-D ends it.",
        );
    }
    let failure =
        |error: &dyn std::fmt::Display| Failure::usage(format!("cannot serve MCP: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failure(&error))?;
    let closed = Stop::new();
    let server = Server { toolbox: Arc::new(toolbox), closed: closed.clone() };
    let outcome = runtime.block_on(async {
        match server.serve((Input::new(closed.clone()), tokio::io::stdout())).await {
            Ok(service) => service.waiting().await.map(drop).map_err(|error| failure(&error)),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(failure(&error)),
        }
    });
    // While the input is open, a thread is still blocked on it.
    runtime.shutdown_timeout(if closed.is_requested() { GRACE } else { Duration::ZERO });
    outcome.map(|()| Exit::Success)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("deepcode", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.toolbox.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.toolbox.tools().into_iter().map(describe).collect();
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (toolbox, cancel) = (Arc::clone(&self.toolbox), Stop::new());
        let mut call = deepcode_worker::spawn_blocking({
            let cancel = cancel.clone();
            move || toolbox.call(&request.name, request.arguments.unwrap_or_default(), &cancel)
        });
        let abandoned = async {
            tokio::select! {
                () = context.ct.cancelled() => {}
                () = self.closed.requested() => {}
            }
        };
        let outcome = tokio::select! {
            outcome = &mut call => outcome,
            () = abandoned => {
                cancel.terminate();
                call.await
            }
        };
        match outcome.map_err(|error| ErrorData::internal_error(error.to_string(), None))? {
            Ok(text) => Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into()),
            Err(error @ ToolError::UnknownTool { .. }) => {
                Err(ErrorData::invalid_params(error.to_string(), None))
            }
            // As a result, so that the model reads it and can put it right.
            Err(error) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(error.to_string())]).into())
            }
        }
    }
}

fn describe(tool: Tool) -> model::Tool {
    model::Tool::new(tool.name, tool.description, tool.schema)
        .with_annotations(ToolAnnotations::new().read_only(tool.read_only))
}
