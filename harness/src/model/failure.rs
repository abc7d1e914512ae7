//! Why a request failed, and what that calls for.

use std::error::Error;
use std::time::Duration;

use deepcode_text::clip;
use jiff::fmt::rfc2822;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A cut or silent stream, or an error in the server.
    Transient,
    Unreachable,
    Throttled,
    OutOfQuota,
    BadKey,
    /// The request does not fit the model's window.
    TooLong,
    /// The server no longer accepts reasoning that it gave earlier.
    StaleReasoning,
    /// The server does not take a `cache_control` where it was.
    NoCache,
    /// The model takes no images, or not one of these.
    NoImages,
    /// The same request would fail again.
    Rejected,
}

/// How providers and local servers say that the window is full, in lower case.
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "context length",
    "context window",
    "context size",
    "context limit",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
];
const OUT_OF_QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "credit balance",
    "credit_balance_exhausted",
    "usage_limit_exceeded",
    "usage limits",
    "spend_limit",
    "spend limit",
    "token_limit_exceeded",
];
const NO_IMAGES: &[&str] = &[
    "image_url",
    "image input",
    "image.source",
    "images",
    "process image",
    "invalid image",
    "image exceeds",
    "multimodal",
];
const STALE_REASONING: &[&str] = &[
    "`signature`",
    "invalid_encrypted_content",
    "thought signature",
    "thought_signature",
    "blocks in the latest assistant message",
];

impl Failure {
    pub(super) fn new(kind: FailureKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), retry_after: None }
    }

    pub(super) fn of(error: &genai::Error, endpoint: &Endpoint) -> Self {
        let server = endpoint.server();
        let (kind, reason) = match error {
            genai::Error::HttpError { status, body, headers, .. } => {
                let mut failure =
                    Self::answered(Some(status.as_u16()), body, retry_after(headers), endpoint);
                let is_final = headers.get("x-should-retry").is_some_and(|it| it == "false");
                if is_final && failure.kind == FailureKind::Transient {
                    failure.kind = FailureKind::Rejected;
                }
                return failure;
            }
            genai::Error::ChatResponse { body, .. } => return Self::in_stream(body, endpoint),
            genai::Error::WebStream { error, .. } => {
                let cause = root(&**error);
                match error.downcast_ref::<genai::Error>() {
                    Some(error) => return Self::of(error, endpoint),
                    None if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                        (FailureKind::Unreachable, format!("cannot reach {server}: {cause}"))
                    }
                    None => (
                        FailureKind::Transient,
                        format!("the reply from {server} broke off: {cause}"),
                    ),
                }
            }
            genai::Error::StreamParse { .. } | genai::Error::JsonValueExt(_) => {
                (FailureKind::Transient, format!("{server} sent a reply that cannot be read"))
            }
            other => (FailureKind::Rejected, clip(&other.to_string(), 1000)),
        };
        Self::new(kind, reason)
    }

    /// An error that came after the status 200.
    pub(super) fn in_stream(body: &Value, endpoint: &Endpoint) -> Self {
        Self::answered(None, &body.to_string(), None, endpoint)
    }

    fn answered(
        status: Option<u16>,
        body: &str,
        retry_after: Option<Duration>,
        endpoint: &Endpoint,
    ) -> Self {
        let document: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini puts its error in a list.
        let document = document.get(0).unwrap_or(&document);
        let error = document.get("error").unwrap_or(document);
        let said = error.as_str().or(error["message"].as_str()).unwrap_or(body).trim();
        // OpenRouter keeps the words of the provider behind it apart.
        let behind = error["metadata"]["raw"].as_str().map(|raw| format!(" ({raw})"));
        let mut said = format!("{said}{}", behind.unwrap_or_default());
        let key = endpoint.key.as_ref().map(|key| key.value.trim_start_matches("Bearer "));
        if let Some(key) = key.filter(|key| key.len() >= 8) {
            said = said.replace(key, "[key withheld]");
        }
        let said = clip(&said, 1000);
        let code = status.or_else(|| implied_status(error)).unwrap_or(500);
        let kind = classify(code, &body.to_lowercase(), retry_after.is_some());
        let advice = match (kind, &endpoint.key_env, code) {
            (FailureKind::BadKey, Some(variable), _) => &format!("; check {variable}"),
            (FailureKind::BadKey, None, _) => "; give the provider a `key_env` in your config",
            (FailureKind::Rejected, _, 300..400 | 404 | 405) => {
                "; check the model's name and the base URL"
            }
            _ => "",
        };
        let (server, model) = (endpoint.server(), &endpoint.wire.model);
        let status = status.map_or("with an error".into(), |status| status.to_string());
        let reason = format!("{server} answered {status} for {model}: {said}{advice}");
        let retry_after =
            retry_after.or_else(|| wait_in(&said).filter(|_| kind == FailureKind::Throttled));
        Self { kind, reason, retry_after }
    }
}

fn classify(status: u16, body: &str, says_when: bool) -> FailureKind {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
    match status {
        401 => FailureKind::BadKey,
        400 if mentions(&["api key not valid", "api_key_invalid"]) => FailureKind::BadKey,
        // OpenRouter's budget for requests in flight.
        402 if says_when => FailureKind::Throttled,
        402 => FailureKind::OutOfQuota,
        400 | 403 | 429 if mentions(OUT_OF_QUOTA) => FailureKind::OutOfQuota,
        // It is over the allowance for a whole minute, so no wait would do.
        429 if body.contains("request too large for") => FailureKind::TooLong,
        429 | 503 | 529 => FailureKind::Throttled,
        413 => FailureKind::TooLong,
        _ if mentions(TOO_LONG) => FailureKind::TooLong,
        400 if mentions(STALE_REASONING) => FailureKind::StaleReasoning,
        400 | 422 if body.contains("cache_control") => FailureKind::NoCache,
        400 | 404 | 422 | 500 if mentions(NO_IMAGES) => FailureKind::NoImages,
        408 | 409 | 500 | 502 | 504.. => FailureKind::Transient,
        _ => FailureKind::Rejected,
    }
}

/// The status that an error would have had, had it come before the stream.
fn implied_status(error: &Value) -> Option<u16> {
    let named = |name: &Value| match name.as_str()? {
        "invalid_request_error" | "invalid_prompt" => Some(400),
        "authentication_error" | "invalid_api_key" => Some(401),
        name if OUT_OF_QUOTA.iter().any(|words| name.contains(words)) => Some(402),
        // OpenAI forbids retrying some of these.
        name if name.contains("_policy") => Some(403),
        "permission_error" | "data_residency_mismatch" => Some(403),
        "not_found_error" | "model_not_found" => Some(404),
        "rate_limit_error" | "rate_limit_exceeded" | "slow_down" => Some(429),
        "overloaded_error" | "server_is_overloaded" | "service_unavailable_error" => Some(529),
        _ => None,
    };
    let numbered = error["code"].as_u64().and_then(|code| code.try_into().ok());
    numbered.or_else(|| named(&error["code"])).or_else(|| named(&error["type"]))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    header("retry-after-ms").and_then(|text| seconds(text, 0.001)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            let date = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        })
    })
}

/// Inside a stream there are no headers, so OpenAI writes "try again in 1m6.5s".
fn wait_in(message: &str) -> Option<Duration> {
    let wait = ["try again in ", "retry in "].iter().find_map(|it| message.split_once(it))?;
    let wait = wait.1.split_whitespace().next()?;
    wait.trim_end_matches(['.', ',']).parse::<SignedDuration>().ok()?.try_into().ok()
}

/// The innermost cause. The outer ones repeat the address, which may hold a secret.
fn root(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    #[test]
    fn each_providers_errors_are_told_apart() {
        let cases = [
            (400, "prompt is too long: 210000 tokens > 200000 maximum", TooLong),
            (400, "your credit balance is too low to access the api", OutOfQuota),
            (400, "messages.1.content.0: invalid `signature` in `thinking` block", StaleReasoning),
            (529, "overloaded_error", Throttled),
            (413, "request_too_large", TooLong),
            (429, r#"{"code": "insufficient_quota"}"#, OutOfQuota),
            (429, r#"{"code": "credit_balance_exhausted"}"#, OutOfQuota),
            (429, "enforced_spend_limit_reached", OutOfQuota),
            (429, "rate limit reached for tokens per min", Throttled),
            (429, "request too large for a-model on tokens per min", TooLong),
            (400, r#"{"code": "context_length_exceeded"}"#, TooLong),
            (400, "this model's maximum context length is 131072 tokens", TooLong),
            (400, "the request exceeds the available context size", TooLong),
            (402, "insufficient balance", OutOfQuota),
            (400, "model not exist", Rejected),
            (422, "invalid parameters", Rejected),
            (403, "your input was flagged", Rejected),
            (408, "", Transient),
            (502, "", Transient),
        ];
        for (status, body, kind) in cases {
            assert_eq!(classify(status, body, false), kind, "{status} {body}");
        }
        assert_eq!(classify(402, "in-flight budget", true), Throttled);
    }

    #[test]
    fn retry_after_is_read_in_all_its_forms() {
        let read = |name: &'static str, value: &str| {
            retry_after(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(read("retry-after", "7"), Some(Duration::from_secs(7)));
        assert_eq!(read("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert_eq!(read("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(read("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").unwrap().as_secs() > 1 << 20);
        assert_eq!(read("retry-after", "-1"), None);
        for (wait, millis) in [("34.337s.", 34_337), ("20ms. Visit", 20), ("1m6.5s", 66_500)] {
            let said = wait_in(&format!("Please try again in {wait}"));
            assert_eq!(said, Some(Duration::from_millis(millis)));
        }
    }
}
