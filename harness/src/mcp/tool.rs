//! A server's tool as one of the agent's.

use std::collections::HashMap;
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
use crate::model::{as_one_object, is_plain_key};
use crate::{CallContext, Effect, Image, Output, Tool, ToolSpec};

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
    /// The server's names for the arguments that the model knows by others.
    own_keys: HashMap<String, String>,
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
        let mut parameters = as_one_object(&(*tool.input_schema).clone().into()).into();
        let own_keys = rename_odd_keys(&mut parameters);
        Schema::new(&parameters)
            .map_err(|error| format!("the schema of `{name}` is not valid: {error}"))?;
        let description =
            head_chars(tool.description.as_deref().unwrap_or(&tool.name), LONGEST_DESCRIPTION);
        Ok(Self {
            link,
            only_reads: tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true)),
            spec: ToolSpec { name, description: description.into(), parameters },
            own_name: tool.name.into(),
            own_keys,
        })
    }

    async fn ask(&self, arguments: &Value, cx: &CallContext) -> Output {
        let failed = |error| format!("The MCP server failed: {error}");
        let arguments = arguments.as_object().into_iter().flatten();
        let arguments =
            arguments.map(|(key, it)| (self.own_keys.get(key).unwrap_or(key).clone(), it.clone()));
        let params =
            CallToolRequestParams::new(self.own_name.clone()).with_arguments(arguments.collect());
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
        let mut text = blocks.map(|it| block(it, cx)).join("\n");
        if let Some(structured) = result.get("structuredContent").filter(|_| text.is_empty()) {
            text = structured.to_string();
        }
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }
}

/// Gives arguments such as `ids[]` names that providers take, and returns the old names by the new.
fn rename_odd_keys(schema: &mut Value) -> HashMap<String, String> {
    let keys = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
    let odd: Vec<_> = keys.filter(|key| !is_plain_key(key)).cloned().collect();
    let rename = |key: String| {
        let plain: String = key.chars().filter(|c| is_plain_key(&c.to_string())).take(50).collect();
        let is_free = !plain.is_empty() && schema["properties"].get(&plain).is_none();
        let new = if is_free { plain } else { format!("{plain}_{}", &digest(&key)[..8]) };
        if let Some(properties) = schema["properties"].as_object_mut() {
            let property = properties.shift_remove(&key).unwrap_or_default();
            properties.insert(new.clone(), property);
        }
        let required =
            schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten();
        required.filter(|name| **name == key).for_each(|name| *name = new.clone().into());
        (new, key)
    };
    odd.into_iter().map(rename).collect()
}

fn block(block: &Value, cx: &CallContext) -> String {
    let data = block["data"].as_str().or(block["resource"]["blob"].as_str());
    if let Some(image) = data.and_then(Image::of_base64) {
        return image
            .map(|image| cx.show(image))
            .map_or_else(|error| format!("[{error}]"), |()| "[image]".into());
    }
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
