//! A server's tool as one of the agent's.

use std::sync::Arc;
use std::time::Duration;

use deepcode_schema::Schema;
use deepcode_text::head_chars;
use deepcode_worker::BoxFuture;
use itertools::Itertools;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, ServerResult};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient};
use serde_json::{Value, json};

use crate::digest::digest;
use crate::{CallContext, Effect, Output, Tool, ToolSpec};

/// What providers accept.
const LONGEST_NAME: usize = 64;
const LONGEST_DESCRIPTION: usize = 2048;

/// What a server's tools share.
pub(super) struct Link {
    pub peer: Peer<RoleClient>,
    pub timeout: Duration,
    pub secrets: Vec<String>,
}

pub(super) fn redact(secrets: &[String], text: String) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "[redacted]"))
}

pub(super) struct Remote {
    link: Arc<Link>,
    own_name: String,
    spec: ToolSpec,
    only_reads: bool,
}

impl Remote {
    pub fn new(server: &str, tool: rmcp::model::Tool, link: Arc<Link>) -> Result<Self, String> {
        let whole = format!("mcp__{server}__{}", tool.name);
        let mut name = whole.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        if name.len() > LONGEST_NAME {
            name = format!("{}_{}", &name[..LONGEST_NAME - 9], &digest(&whole)[..8]);
        }
        let mut parameters = (*tool.input_schema).clone();
        parameters.entry("type").or_insert("object".into());
        parameters.entry("properties").or_insert(json!({}));
        let parameters = Value::Object(parameters);
        Schema::new(&parameters)
            .map_err(|error| format!("the schema of `{name}` is not valid: {error}"))?;
        let description =
            head_chars(tool.description.as_deref().unwrap_or(&tool.name), LONGEST_DESCRIPTION);
        Ok(Self {
            link,
            only_reads: tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true)),
            spec: ToolSpec { name, description: description.into(), parameters },
            own_name: tool.name.into(),
        })
    }

    async fn ask(&self, arguments: &Value, cx: &CallContext) -> Output {
        let failed = |error| format!("The MCP server failed: {error}");
        let params = CallToolRequestParams::new(self.own_name.clone())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        // On a timeout, this also tells the server to give up.
        let options = PeerRequestOptions::with_timeout(self.link.timeout);
        let asking = async {
            self.link.peer.send_cancellable_request(request, options).await?.await_response().await
        };
        let answer = cx.turn().unless_stopped(asking).await.ok_or("The call was interrupted.")?;
        let ServerResult::CallToolResult(result) = answer.map_err(failed)? else {
            return Err("The MCP server answered with something other than a result.".into());
        };
        let result = json!(result);
        let blocks = result["content"].as_array().into_iter().flatten();
        let mut text = blocks.map(block).join("\n");
        if let Some(structured) = result.get("structuredContent").filter(|_| text.is_empty()) {
            text = structured.to_string();
        }
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }
}

fn block(block: &Value) -> String {
    let places = [&block["text"], &block["resource"]["text"], &block["uri"]];
    let text = places.into_iter().find_map(Value::as_str);
    let kind = block["type"].as_str().unwrap_or("content");
    text.map_or_else(|| format!("[{kind} that is not text was left out]"), String::from)
}

impl Tool for Remote {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> Effect {
        if self.only_reads { Effect::Read } else { Effect::Write }
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let redact = |text| redact(&self.link.secrets, text);
        Box::pin(async move { self.ask(arguments, cx).await.map(redact).map_err(redact) })
    }
}
