//! Asking a provider, through genai.

use std::sync::Arc;
use std::time::Duration;

use deepcode_worker::Usage;
use futures::StreamExt;
use genai::chat::{ChatOptions, ChatStream, ChatStreamEvent, ContentPart, StopReason, StreamEnd};
use genai::resolver::AuthData;
use genai::{ModelIden, ServiceTarget};
use serde_json::{Value, json};

use super::encode::Overlay;
use super::frames::{FrameExtras, Frames};
use super::{
    Api, Call, Delta, Endpoint, Failure, FailureKind, Finish, Part, Reply, Request, Thought, encode,
};
use crate::thread::Item;

/// No model writes this much, so a server that does is stuck.
const LARGEST_STREAM: usize = 128 << 20;

pub(crate) struct Client {
    endpoint: Endpoint,
    http: reqwest::Client,
    genai: genai::Client,
    overlay: Overlay,
}

pub(crate) fn install_tls() {
    #[allow(deprecated, reason = "its successor takes minutes to compile")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is one already.
    provider.install_default().ok();
}

/// The start of every HTTP client in this crate. Plain `http` needs no certificates loaded.
pub(crate) fn http(scheme: &str) -> reqwest::ClientBuilder {
    install_tls();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("deepcode/", env!("CARGO_PKG_VERSION")))
        // A redirect would take the key elsewhere.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(20));
    if scheme == "http" { builder.tls_certs_only([]) } else { builder }
}

impl Client {
    /// Reads the system's certificates, so it blocks.
    pub fn new(endpoint: Endpoint) -> Result<Self, String> {
        let mut builder = http(endpoint.url.scheme()).read_timeout(endpoint.timeout);
        if endpoint.is_local() {
            builder = builder.no_proxy();
        }
        let unusable = |error: &dyn std::error::Error| {
            format!("cannot make an HTTP client: {}", error.source().unwrap_or(error))
        };
        let http = builder.build().map_err(|error| unusable(&error))?;
        let genai = genai::Client::builder().with_reqwest(http.clone()).build();
        let genai = genai.map_err(|error| unusable(&error))?;
        Ok(Self { endpoint, http, genai, overlay: Overlay::default() })
    }

    /// Makes one attempt. Dropping the future hangs up.
    pub async fn reply(
        &mut self,
        request: Request<'_>,
        emit: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> Result<Reply, Failure> {
        let (endpoint, frames) = (&self.endpoint, Arc::new(Frames::default()));
        let failure = |error| match frames.with(|extras| extras.error.take()) {
            Some(error) => Failure::in_stream(&error, endpoint),
            None => Failure::of(&error, endpoint),
        };
        let broken = |what: &str| {
            Failure::new(FailureKind::Transient, format!("{} {what}", endpoint.server()))
        };
        let mut headers =
            Vec::from_iter(endpoint.key.as_ref().map(|key| (key.header, key.value.as_str())));
        if endpoint.wire.api == Api::Anthropic {
            headers.push(("anthropic-version", "2023-06-01"));
        }
        let url = endpoint.url.as_str();
        let opened = open(&self.genai, url, headers, request, &mut self.overlay, frames.clone());
        let mut stream = opened.await.map_err(failure)?;
        let mut spent = Usage::default();
        let end = loop {
            let event = stream.next().await;
            let (early, bytes) = frames.with(|extras| (extras.early_usage.take(), extras.bytes));
            if let Some(usage) = early {
                spent += usage;
                emit(Delta::Spent(usage));
            }
            match event.transpose().map_err(failure)? {
                Some(ChatStreamEvent::End(end)) => break end,
                None if bytes == 0 => return Err(broken("answered with no event stream")),
                None => return Err(broken("hung up in the middle of a reply")),
                Some(_) if bytes > LARGEST_STREAM => {
                    return Err(broken("sent a reply without end"));
                }
                Some(ChatStreamEvent::Chunk(chunk)) => emit(Delta::Text(&chunk.content)),
                Some(ChatStreamEvent::ReasoningChunk(chunk)) => {
                    emit(Delta::Reasoning(&chunk.content))
                }
                Some(_) => emit(Delta::Alive),
            }
        };
        let finish = finish(end.captured_stop_reason.as_ref(), endpoint.wire.api);
        let extras = frames.with(std::mem::take);
        let finish = if extras.is_refused { Ok(Finish::Refused) } else { finish };
        let mut reply = decode(end, extras, request);
        emit(Delta::Spent(Usage {
            input_tokens: reply.usage.input_tokens.saturating_sub(spent.input_tokens),
            cached_tokens: reply.usage.cached_tokens.saturating_sub(spent.cached_tokens),
            ..reply.usage
        }));
        reply.finish = finish.map_err(|cause| broken(&format!("gave up on a reply: {cause}")))?;
        Ok(reply)
    }

    /// The window that the server has given the model, which Ollama tells after a first reply.
    /// It silently cuts a request that is longer.
    pub async fn window(&self) -> Option<u64> {
        if self.endpoint.wire.api != Api::Ollama {
            return None;
        }
        let url = self.endpoint.url.join("../../api/ps").ok()?;
        let response = self.http.get(url).timeout(Duration::from_secs(5)).send().await.ok()?;
        let loaded: Value = response.json().await.ok()?;
        let name = self.endpoint.wire.name();
        let is_ours = |it: &str| it == name || it.strip_suffix(":latest") == Some(name);
        let models = loaded["models"].as_array()?;
        let model = models.iter().find(|model| model["name"].as_str().is_some_and(is_ours))?;
        model["context_length"].as_u64().filter(|&tokens| tokens > 0)
    }
}

/// The one place where a request becomes bytes. They are sent when the stream is first polled.
pub(super) async fn open(
    genai: &genai::Client,
    url: &str,
    headers: Vec<(&str, &str)>,
    request: Request<'_>,
    overlay: &mut Overlay,
    frames: Arc<Frames>,
) -> Result<ChatStream, genai::Error> {
    let wire = &request.frame.wire;
    let target = ServiceTarget {
        endpoint: genai::resolver::Endpoint::from_owned(url),
        auth: AuthData::RequestOverride { url: url.into(), headers: headers.into() },
        model: ModelIden::new(encode::adapter(wire.api), "model"),
    };
    overlay.catch_up(request);
    // If this future is dropped, no edition is left either.
    let mut lent = std::mem::take(overlay);
    let options = ChatOptions::default()
        .with_capture_usage(true)
        .with_capture_content(true)
        .with_capture_tool_calls(true)
        // There it would also ask for summaries, which not every account may have.
        .with_capture_reasoning_content(wire.api != Api::Responses)
        .with_raw_frame_sink_arc(frames)
        .with_extra_body(lent.fields);
    let response =
        genai.exec_chat_stream(target, encode::chat(request.frame), Some(&options)).await;
    lent.fields = options.extra_body.unwrap_or_default();
    *overlay = lent;
    Ok(response?.stream)
}

fn finish(reason: Option<&StopReason>, api: Api) -> Result<Finish, String> {
    match reason {
        // For a Responses stream that is cut, genai makes up an end, with no reason.
        None if api == Api::Responses => Err("the stream ended early".into()),
        Some(StopReason::MaxTokens(_)) => Ok(Finish::CutOff),
        Some(StopReason::ContentFilter(_)) => Ok(Finish::Refused),
        Some(StopReason::Other(why)) => match why.as_str() {
            "refusal" => Ok(Finish::Refused),
            "error" | "aborted" | "insufficient_system_resource" => Err(why.clone()),
            _ => Ok(Finish::Whole),
        },
        _ => Ok(Finish::Whole),
    }
}

fn call_of(id: &str, tool: &str, arguments: Value) -> Call {
    let is_blank = arguments.is_null() || arguments == "";
    Call {
        id: id.into(),
        tool: tool.into(),
        arguments: if is_blank { json!({}) } else { arguments },
    }
}

fn decode(end: StreamEnd, extras: FrameExtras, request: Request<'_>) -> Reply {
    let wire = &request.frame.wire;
    let mut reply = Reply { model: wire.model.clone(), phase: extras.phase, ..Reply::default() };
    for part in end.captured_content.into_iter().flatten() {
        match part {
            ContentPart::Text(text) => reply.text += &text,
            ContentPart::ThoughtSignature(signature) => {
                reply.thoughts.push(Thought::Signed { text: String::new(), signature });
            }
            ContentPart::ReasoningContent(thinking) => {
                if let Some(Thought::Signed { text, .. }) = reply.thoughts.last_mut() {
                    *text = thinking;
                }
            }
            ContentPart::Custom(part) => reply.thoughts.push(Thought::Opaque { block: part.data }),
            ContentPart::ToolCall(call) if extras.calls.is_empty() => {
                reply.calls.push(call_of(&call.call_id, &call.fn_name, call.fn_arguments));
            }
            _ => {}
        }
    }
    for (call, mut piece) in extras.calls.into_iter().enumerate() {
        let arguments = match piece["function"]["arguments"].take() {
            Value::String(text) => serde_json::from_str(&text).unwrap_or(text.into()),
            arguments => arguments,
        };
        let [id, tool] =
            [&piece["id"], &piece["function"]["name"]].map(|it| it.as_str().unwrap_or_default());
        reply.calls.push(call_of(id, tool, arguments));
        let content = piece.get("extra_content").filter(|it| it.is_object()).cloned();
        reply.thoughts.extend(content.map(|content| Thought::OfCall { call, content }));
    }
    let texts = extras.order.iter().filter(|part| matches!(part, Part::Text(_)));
    if !extras.order.is_sorted() || texts.count() > 1 {
        reply.order = extras.order;
    }
    reply
        .thoughts
        .extend(extras.encrypted.into_iter().map(|content| Thought::Encrypted { content }));
    reply.thoughts.extend(extras.details.into_iter().map(|block| Thought::Opaque { block }));
    let keeps_plain = extras.has_reasoning_content || wire.api == Api::Ollama;
    let plain = end.captured_reasoning_content.filter(|_| keeps_plain);
    reply.thoughts.extend(plain.map(|text| Thought::Plain { text }));

    let usage = end.captured_usage.unwrap_or_default();
    let count = |tokens: Option<i32>| u64::try_from(tokens?).ok();
    let cached = count(usage.prompt_tokens_details.and_then(|details| details.cached_tokens));
    // A budget must hold even on a server that counts nothing.
    let sent = || request.frame.size() + request.items.iter().map(Item::size).sum::<usize>();
    reply.usage = Usage {
        input_tokens: count(usage.prompt_tokens).unwrap_or_else(|| sent() as u64 / 4),
        cached_tokens: cached.or(extras.cache_hits).unwrap_or(0),
        output_tokens: count(usage.completion_tokens).unwrap_or_else(|| reply.size() as u64 / 4),
        cost_usd: extras.cost,
    };
    let unlisted = extras.total_tokens.unwrap_or(0).saturating_sub(reply.usage.input_tokens);
    reply.usage.output_tokens = reply.usage.output_tokens.max(unlisted);
    reply
}
