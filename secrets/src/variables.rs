//! Telling which variables look secret.

const WORDS: &[&str] = &[
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "CREDENTIAL",
    "CREDS",
    "DSN",
    "JWT",
    "KEY",
    "KEYS",
    "MNEMONIC",
    "PASS",
    "PAT",
    "PW",
    "PWD",
    "SSHPASS",
    "WEBHOOK",
];
/// These count at the end of a word too, as in `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "ACCESSKEY",
    "APIKEY",
    "AUTHKEY",
    "CREDENTIALS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "SECRETS",
    "TOKEN",
];
const SECRET_NAMES: &[&str] = &["BW_SESSION", "OP_SESSION_*", "GPG_AGENT_INFO", "SSH_AGENT_PID"];
/// Public keys and switches that builds need.
const HARMLESS_NAMES: &[&str] = &[
    "COREPACK_INTEGRITY_KEYS",
    "NPM_CONFIG_ALWAYS_AUTH",
    "CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS",
];
/// Their variables say where packages come from.
const PACKAGE_TOOLS: &[&str] = &[
    "BUN_*",
    "CARGO_*",
    "CONDA_*",
    "COREPACK_*",
    "GOPROXY",
    "GOSUMDB",
    "MVNW_*",
    "NPM_CONFIG_*",
    "PDM_*",
    "PIPENV_*",
    "PIP_*",
    "PNPM_*",
    "POETRY_*",
    "RUSTUP_*",
    "UV_*",
    "YARN_*",
];

/// Whether `name` is one of `patterns`, in which a last `*` stands for any ending.
pub fn matches(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().map(AsRef::as_ref).any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

/// Whether a variable looks secret, by its name or its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    if matches(HARMLESS_NAMES, &upper) {
        return false;
    }
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    // The sandbox puts its own proxy in their place.
    let is_proxy = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].contains(&&*upper);
    upper.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret_word)
        || matches(SECRET_NAMES, &upper)
        || value.contains("PRIVATE KEY-----")
        || has_password(value) && !is_proxy
}

/// A package tool's variable without the logins in its addresses. If it were withheld, the tool
/// would turn to a public registry.
pub fn index_without_logins(name: &str, value: &str) -> Option<String> {
    let plain = matches(PACKAGE_TOOLS, &name.to_ascii_uppercase())
        .then(|| crate::settings::without_url_logins(value))?;
    (!is_secret(name, &plain)).then_some(plain)
}

/// Whether a setting given to git through `GIT_CONFIG_KEY_<n>` carries a credential.
pub fn is_secret_git_setting(key: &str, value: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let token_as_user = key.starts_with("url.http") && key.contains('@');
    token_as_user
        || key.ends_with(".extraheader")
        || key.starts_with("credential.")
        || has_password(value)
}

/// Finds `scheme://user:password@host`, and `password=…` as in connection strings.
fn has_password(value: &str) -> bool {
    let in_address = value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        let user = authority.rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
        user.is_some_and(|(_, password)| !password.is_empty())
    });
    let lower = value.to_ascii_lowercase();
    in_address || ["password=", "accountkey="].iter().any(|field| lower.contains(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_whole_words() {
        let secret = "GITHUB_TOKEN OPENAI_API_KEY AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID PGPASSWORD \
            MYSQL_PWD SSH_AUTH_SOCK db_pass npm_config__authToken API_KEY2 OP_SESSION_me GH_PAT \
            GOOGLE_APPLICATION_CREDENTIALS CARGO_REGISTRY_TOKEN stripeApiKey";
        for name in secret.split_whitespace() {
            assert!(is_secret(name, "x"), "{name}");
        }
        let plain = "GIT_AUTHOR_NAME KEYBOARD_LAYOUT TOKENIZERS_PARALLELISM PATH GOPRIVATE MONKEY \
            MAX_THINKING_TOKENS XDG_SESSION_TYPE COREPACK_INTEGRITY_KEYS SSL_CERT_FILE COMPASS";
        for name in plain.split_whitespace() {
            assert!(!is_secret(name, "x"), "{name}");
        }
    }

    #[test]
    fn a_password_in_an_address_is_secret() {
        assert!(is_secret("DATABASE_URL", "postgres://app:hunter2@db/app"));
        assert!(is_secret("CACHE", "redis://:hunter2@cache"));
        assert!(is_secret("DB", "Server=db;Password=hunter2"));
        assert!(!is_secret("DATABASE_URL", "postgres://app@db:5432/a:b@c"));
        for name in ["PIP_INDEX_URL", "npm_config_registry", "GOPROXY", "CARGO_HTTP_PROXY"] {
            let plain = index_without_logins(name, "https://me:hunter2@mirror.example/");
            assert_eq!(plain.as_deref(), Some("https://mirror.example/"), "{name}");
        }
        assert_eq!(index_without_logins("UV_PUBLISH_TOKEN", "dummy"), None);
    }
}
