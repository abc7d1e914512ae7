//! What an error from an ACP agent means for the turn.
//!
//! The protocol has a code only for a missing login. Gemini CLI puts the HTTP status in the code,
//! and opencode passes on no more than the provider's words.

use deepcode_text::clip;
use serde_json::Value;

use super::Kind;
use crate::backend::TurnEnd;
use crate::backend::limits::REASON;
use crate::backend::protocol::Loose;

const AUTH_REQUIRED: i64 = -32000;

const LOGIN: [&str; 7] = [
    "api key",
    "api-key",
    "api_key",
    "unauthorized",
    "unauthenticated",
    "authentication",
    "providerautherror",
];
const QUOTA: [&str; 7] = [
    "insufficient_quota",
    "insufficient balance",
    "insufficient credits",
    "exceeded your current quota",
    "credit balance",
    "usage limit",
    "daily quota",
];
const THROTTLED: [&str; 5] =
    ["rate limit", "rate_limit", "too many requests", "overloaded", "resource_exhausted"];

pub(super) fn cause(error: &Value) -> String {
    let message = error["message"].text();
    let details = error["data"]["details"].as_str().or(error["data"].as_str());
    clip(&details.map_or(message.to_owned(), |details| format!("{message}: {details}")), REASON)
}

pub(super) fn classify(kind: Kind, name: &str, error: &Value) -> TurnEnd {
    let reason = cause(error);
    let words = format!("{reason} {}", error["data"]["errorName"].text()).to_lowercase();
    let says = |any: &[&str]| any.iter().any(|one| words.contains(one));
    let code = error["code"].as_i64().unwrap_or_default();
    if code == 402 || says(&QUOTA) {
        TurnEnd::OutOfQuota { resets_after: None, reason }
    } else if matches!(code, 429 | 529) || says(&THROTTLED) {
        TurnEnd::RateLimited { retry_after: None, reason }
    } else if matches!(code, AUTH_REQUIRED | 401) || says(&LOGIN) {
        let remedy = match kind {
            Kind::Gemini => "run `gemini` and sign in, or set GEMINI_API_KEY",
            Kind::Opencode => "run `opencode auth login`",
            Kind::Other => "log in with its own command, or list its key in its `pass_env`",
        };
        let cause = reason.trim_end_matches('.');
        TurnEnd::LoginFailed { reason: format!("{name} cannot log in: {cause}; {remedy}") }
    } else {
        TurnEnd::Failed { reason: format!("{name} failed: {reason}") }
    }
}
