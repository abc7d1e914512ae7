//! The well-known kinds of token and key, by their text.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

const KINDS: &[(&str, &str)] = &[
    ("a GitHub token", r"gh[pousr]_[[:alnum:]]{36,}|github_pat_\w{50,}"),
    ("a GitLab token", r"gl(?:pat|dt|rt)-[\w-]{20,}"),
    ("an AWS access key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("a Slack token", r"xox[abprs]-\d{6,}-[\w-]{10,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}"),
    ("a Stripe key", r"[sr]k_live_[[:alnum:]]{20,}"),
    ("an Anthropic key", r"sk-ant-[a-z]+\d\d-[\w-]{30,}"),
    ("an OpenAI key", r"sk-(?:proj|svcacct|admin)-[\w-]{40,}|sk-[[:alnum:]]{48}\b"),
    ("an OpenRouter key", r"sk-or-v1-[a-f0-9]{64}"),
    ("a Google key", r"AIza[\w-]{35}|GOCSPX-[\w-]{28}"),
    ("an npm token", r"npm_[[:alnum:]]{36}\b"),
    ("a PyPI token", r"pypi-AgE[\w-]{50,}"),
    ("a Hugging Face token", r"hf_[[:alpha:]]{34}\b"),
    ("a SendGrid key", r"SG\.[\w-]{22}\.[\w-]{43}"),
    ("a DigitalOcean token", r"do[opr]_v1_[a-f0-9]{64}"),
    // A header counts only with a key's body after it, so that code and docs may mention it.
    (
        "a private key",
        r#"BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[^-]{0,200}?[[:alnum:]+/]{60,})(?:[\s\\"'+,]*[[:alnum:]+/=]{16,})*"#,
    ),
];

static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let each: Vec<_> = KINDS.iter().map(|(_, pattern)| format!("({pattern})")).collect();
    Regex::new(&format!(r"(?-u)\b(?:{})", each.join("|"))).expect("the patterns are valid")
});

/// Each token in `text`, with what kind it is. Examples and placeholders are left out.
pub fn tokens(text: &str) -> impl Iterator<Item = (&'static str, Range<usize>)> {
    PATTERN.captures_iter(text.as_bytes()).filter_map(|found| {
        let (kind, token) =
            (1..found.len()).find_map(|at| Some((KINDS[at - 1].0, found.get(at)?)))?;
        let upper = text.get(token.range())?.to_ascii_uppercase();
        (!upper.ends_with("EXAMPLE") && !upper.contains("XXXXXXXX")).then(|| (kind, token.range()))
    })
}

/// `text`, with a mark in place of each token.
pub fn mask(text: &str) -> String {
    let (mut masked, mut done) = (String::new(), 0);
    for (_, token) in tokens(text) {
        masked.extend([&text[done..token.start], "(secret)"]);
        done = token.end;
    }
    masked + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(length: usize) -> String {
        "aB3dE5gH7j".chars().cycle().take(length).collect()
    }

    #[test]
    fn tokens_are_found_by_kind_and_masked() {
        let key = format!("-----BEGIN EC {} KEY-----\\n{}", "PRIVATE", random(64));
        for (token, kind) in [
            (format!("ghp_{}", random(36)), "a GitHub token"),
            (format!("AKIA{}", random(16).to_uppercase()), "an AWS access key"),
            (format!("sk-ant-api03-{}", random(80)), "an Anthropic key"),
            (format!("xoxb-1234567890-{}", random(24)), "a Slack token"),
            (key, "a private key"),
        ] {
            let line = format!("é = \"{token}\"");
            assert_eq!(Vec::from_iter(tokens(&line).map(|found| found.0)), [kind]);
            assert!(!mask(&line).contains(&token[token.len() - 12..]), "{}", mask(&line));
        }
    }

    #[test]
    fn examples_mentions_and_parts_of_other_words_are_not_tokens() {
        for text in [
            format!("ghp_{}", "x".repeat(36)),
            "AKIAIOSFODNN7EXAMPLE".into(),
            format!("task-{}", random(48)),
            format!("{}AKIA{}", random(9), random(16).to_uppercase()),
            "if line == \"-----BEGIN RSA PRIVATE KEY-----\" {".into(),
            "npm_config_registry".into(),
        ] {
            assert_eq!(mask(&text), text);
        }
    }
}
