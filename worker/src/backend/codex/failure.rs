//! What an error from Codex means for the turn.

use std::time::Duration;

use deepcode_text::clip;
use serde_json::Value;

use crate::backend::TurnEnd;
use crate::backend::limits::REASON;
use crate::backend::protocol::{Loose, time_until};

/// The words of an error. While Codex is retrying, the message is only a count of attempts.
pub(super) fn cause(error: &Value) -> String {
    let text = match error["additionalDetails"].text() {
        "" => error["message"].text().to_owned(),
        details => format!("{details} ({})", error["message"].text()),
    };
    clip(&text, REASON)
}

/// The waits are left empty, since other messages carry them.
pub(super) fn classify(error: &Value, how_to_log_in: &str) -> TurnEnd {
    let reason = match error["additionalDetails"].text() {
        details if error["message"].text().starts_with("Reconnecting") => clip(details, REASON),
        _ => cause(error),
    };
    // Either a name, or an object with the name as its only key.
    let info = &error["codexErrorInfo"];
    let details = info.as_object().and_then(|info| info.values().next());
    let status = details.and_then(|details| details["httpStatusCode"].as_u64());
    let kind = info.text();
    if status == Some(401)
        || kind == "unauthorized"
        || reason.starts_with("Missing environment variable")
    {
        login_failed(&reason, how_to_log_in)
    } else if status == Some(402) || kind == "usageLimitExceeded" || kind.contains("SpendLimit") {
        TurnEnd::OutOfQuota { resets_after: None, reason }
    } else if matches!(status, Some(429 | 529))
        || matches!(kind, "rateLimitExceeded" | "serverOverloaded" | "flexUnavailable")
    {
        TurnEnd::RateLimited { retry_after: None, reason }
    } else {
        TurnEnd::Failed { reason }
    }
}

pub(super) fn login_failed(cause: &str, how_to_log_in: &str) -> TurnEnd {
    let cause = cause.trim_end_matches('.');
    TurnEnd::LoginFailed { reason: format!("Codex cannot log in: {cause}; {how_to_log_in}") }
}

/// The time until every allowance that is used up has come back.
pub(super) fn quota_reset(limits: &Value) -> Option<Duration> {
    let windows = [&limits["primary"], &limits["secondary"]].into_iter();
    let full = windows.filter(|window| window["usedPercent"].count() >= 100);
    full.filter_map(|window| time_until(window["resetsAt"].count())).max()
}

/// Reads a wait as the retry log prints it, such as `29.99s` or `998.2ms`.
pub(super) fn logged_wait(delay: &str) -> Option<Duration> {
    let seconds = match delay.strip_suffix("ms") {
        Some(milliseconds) => milliseconds.parse::<f64>().ok()? / 1000.0,
        None => delay.strip_suffix('s')?.parse().ok()?,
    };
    Duration::try_from_secs_f64(seconds).ok()
}
