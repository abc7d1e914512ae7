//! Who serves a model: the built-in providers, the user's own, and their keys.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::time::Duration;

use deepcode_types::{Api, Provider};
use deepcode_worker::ExecEnv;
use itertools::Itertools;
use reqwest::Url;

use super::Wire;

/// The user's providers, by name. The built-in ones need no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Providers(pub BTreeMap<String, Provider>);

/// Why there is no model to ask.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProviderError {
    #[error("no model is set; give one as `--model provider/name`, where the provider is {known}")]
    NoModel { known: String },
    #[error(
        "model {model:?} names no provider; write `provider/name`, where the provider is {known}"
    )]
    Unknown { model: String, known: String },
    #[error("provider `{0}` has no `base_url` in your config")]
    NoAddress(String),
    #[error("{0} is not an http or https address")]
    BadAddress(String),
    #[error("no key for `{provider}`; set {variable}")]
    NoKey { provider: String, variable: String },
    #[error("{0} holds characters that no key has; set it again")]
    BadKey(String),
}

struct BuiltIn {
    name: &'static str,
    api: Api,
    address: &'static str,
    address_env: &'static str,
    key_env: &'static [&'static str],
}

/// Its key goes in `Authorization`, where Anthropic's other one goes in `x-api-key`.
const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

const BUILT_IN: [BuiltIn; 6] = [
    BuiltIn {
        name: "anthropic",
        api: Api::Anthropic,
        address: "https://api.anthropic.com",
        address_env: "ANTHROPIC_BASE_URL",
        key_env: &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN],
    },
    BuiltIn {
        name: "openai",
        api: Api::Openai,
        address: "https://api.openai.com/v1",
        address_env: "OPENAI_BASE_URL",
        key_env: &["OPENAI_API_KEY"],
    },
    BuiltIn {
        name: "deepseek",
        api: Api::Deepseek,
        address: "https://api.deepseek.com",
        address_env: "DEEPSEEK_BASE_URL",
        key_env: &["DEEPSEEK_API_KEY"],
    },
    BuiltIn {
        name: "openrouter",
        api: Api::Openrouter,
        address: "https://openrouter.ai/api/v1",
        address_env: "OPENROUTER_BASE_URL",
        key_env: &["OPENROUTER_API_KEY"],
    },
    BuiltIn {
        name: "ollama",
        api: Api::Ollama,
        address: "http://127.0.0.1:11434",
        address_env: "OLLAMA_HOST",
        key_env: &["OLLAMA_API_KEY"],
    },
    BuiltIn {
        name: "gemini",
        api: Api::Gemini,
        address: "https://generativelanguage.googleapis.com",
        address_env: "GEMINI_BASE_URL",
        key_env: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    },
];

/// Where one model is asked. It is never logged or printed.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub wire: Wire,
    pub url: Url,
    pub key: Option<Key>,
    /// The variable that holds the key, or would.
    pub key_env: Option<String>,
    pub window: u64,
    pub timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub header: &'static str,
    pub value: String,
}

impl Key {
    fn new(api: Api, variable: &str, value: String) -> Result<Self, ProviderError> {
        if !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err(ProviderError::BadKey(variable.into()))
        } else if api == Api::Anthropic && variable != ANTHROPIC_TOKEN {
            Ok(Self { header: "x-api-key", value })
        } else {
            Ok(Self { header: "authorization", value: format!("Bearer {value}") })
        }
    }
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Providers {
    /// Checks that `model` can be asked with this process's variables. Says where, and with what key.
    pub fn validate(&self, model: Option<&str>) -> Result<String, ProviderError> {
        self.find(model, &|name| std::env::var(name).ok()).map(|endpoint| endpoint.describe())
    }

    /// The providers that can be asked with this process's variables.
    pub fn usable(&self) -> Vec<&str> {
        self.names().filter(|name| self.validate(Some(&format!("{name}/model"))).is_ok()).collect()
    }

    /// The window of `model` in tokens, as far as is known before its first reply.
    pub fn window(&self, model: Option<&str>) -> Option<u64> {
        self.find(model, &|name| std::env::var(name).ok()).ok().map(|endpoint| endpoint.window)
    }

    /// The variables that hold keys.
    fn key_variables(&self) -> Vec<&str> {
        let built_in = BUILT_IN.iter().flat_map(|it| it.key_env).copied();
        built_in.chain(self.0.values().filter_map(|own| own.key_env.as_deref())).collect()
    }

    pub(crate) fn endpoint(
        &self,
        model: Option<&str>,
        exec_env: &ExecEnv,
    ) -> Result<Endpoint, ProviderError> {
        self.find(model, &|name| exec_env.var(name).and_then(OsStr::to_str).map(String::from))
    }

    fn find(&self, model: Option<&str>, variables: Variables) -> Result<Endpoint, ProviderError> {
        let var = |name: &str| Some(variables(name)?.trim().to_owned()).filter(|v| !v.is_empty());
        let model = model.ok_or_else(|| ProviderError::NoModel { known: self.known() })?;
        let name =
            model.split_once('/').filter(|(_, rest)| !rest.is_empty()).map_or("", |(name, _)| name);
        let built_in = BUILT_IN.iter().find(|provider| provider.name == name);
        let own = self.0.get(name).cloned().or(built_in.map(|_| Provider::default()));
        let own =
            own.ok_or_else(|| ProviderError::Unknown { model: model.into(), known: self.known() })?;

        let from_env =
            built_in.and_then(|it| Some((var(it.address_env)?, it.address_env.to_owned())));
        let from_config =
            own.base_url.map(|address| (address, format!("the `base_url` of `{name}`")));
        let usual = built_in.map(|it| (it.address.to_owned(), String::new()));
        let (address, origin) = from_env
            .or(from_config)
            .or(usual)
            .ok_or_else(|| ProviderError::NoAddress(name.into()))?;
        let api = own.api.or(built_in.map(|it| it.api)).unwrap_or(Api::Openai);
        let base = parse_address(&address, api).ok_or(ProviderError::BadAddress(origin))?;
        let is_official = built_in.is_some_and(|it| {
            it.api != Api::Ollama
                && Url::parse(it.address).is_ok_and(|url| url.host() == base.host())
        });
        // OpenAI's newer models take tools only through Responses, which few other servers have.
        let needs_responses = is_official && own.api.is_none() && api == Api::Openai;
        let api = if needs_responses { Api::Responses } else { api };

        let names = match (&own.key_env, built_in) {
            (Some(variable), _) => vec![variable.as_str()],
            (None, built_in) => built_in.map_or(Vec::new(), |it| it.key_env.into()),
        };
        let found = names.iter().find_map(|&variable| Some((variable, var(variable)?)));
        let key_env = found.as_ref().map(|(variable, _)| *variable).or(names.first().copied());
        if let (None, Some(variable)) = (&found, key_env)
            && (is_official || own.key_env.is_some())
        {
            return Err(ProviderError::NoKey { provider: name.into(), variable: variable.into() });
        }
        let key = found.map(|(variable, value)| Key::new(api, variable, value)).transpose()?;
        Ok(Endpoint {
            wire: Wire { api, model: model.into(), body: own.body, refused: Vec::new() },
            url: with_route(base, api),
            key,
            key_env: key_env.map(String::from),
            window: own.context.unwrap_or(match api {
                Api::Gemini => 1_000_000,
                Api::Anthropic => 200_000,
                _ => 128_000,
            }),
            timeout: own.timeout.unwrap_or(Duration::from_secs(300)),
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        BUILT_IN.iter().map(|it| it.name).chain(self.0.keys().map(String::as_str)).unique()
    }

    fn known(&self) -> String {
        format!("one of {}", self.names().join(", "))
    }

    /// Takes every provider's key out of `exec_env`, whatever `pass_env` says.
    pub(crate) fn withhold_keys(&self, exec_env: &mut ExecEnv) -> Secrets {
        let names = self.key_variables();
        let values = names.iter().filter_map(|name| exec_env.var(name)?.to_str()).map(str::trim);
        // Local servers are given words such as `none`, which are no secret and occur in files.
        let is_real = |key: &&str| {
            key.len() >= 13 && !key.contains("no-key")
                || key.len() >= 8 && key.contains(|c: char| c.is_ascii_digit())
        };
        let secrets = Secrets(values.filter(is_real).map(String::from).collect());
        for variables in [&mut exec_env.inherited, &mut exec_env.env] {
            variables.retain(|(name, value)| {
                let value = value.to_string_lossy();
                let has_key = secrets.0.iter().any(|key| value.contains(key));
                exec_env.provider_keys.extend(has_key.then(|| name.to_string_lossy().into()));
                !has_key && !names.iter().any(|key| name == key)
            });
        }
        secrets
    }
}

fn parse_address(address: &str, api: Api) -> Option<Url> {
    // `OLLAMA_HOST` is also where the server listens, and is often just a host.
    let is_bare = api == Api::Ollama && !address.contains("://");
    let parsed = match address.strip_prefix(':') {
        _ if !is_bare => Url::parse(address),
        Some(port) => Url::parse(&format!("http://127.0.0.1:{port}")),
        None => Url::parse(&format!("http://{address}")),
    };
    let mut url = parsed.ok()?;
    if is_bare && url.port().is_none() && !address.ends_with(":80") {
        url.set_port(Some(11434)).ok()?;
    }
    if url.host_str() == Some("0.0.0.0") {
        url.set_host(Some("127.0.0.1")).ok()?;
    }
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// Addresses are written with and without `/v1`, and with and without a last slash.
fn with_route(mut url: Url, api: Api) -> Url {
    let base = url.path().trim_end_matches('/');
    let (version_is_ours, route) = match api {
        Api::Anthropic => (true, "messages"),
        Api::Ollama => (true, "chat/completions"),
        Api::Responses => (base.is_empty(), "responses"),
        Api::Deepseek if url.host_str() == Some("api.deepseek.com") => (false, "chat/completions"),
        Api::Gemini if base.is_empty() => (false, "v1beta/openai/chat/completions"),
        Api::Openai | Api::Openrouter | Api::Deepseek | Api::Gemini => {
            (base.is_empty(), "chat/completions")
        }
    };
    let version = if version_is_ours && !base.ends_with("/v1") { "/v1" } else { "" };
    url.set_path(&format!("{base}{version}/{route}"));
    url
}

impl Endpoint {
    /// The address without its user, path or query, any of which may hold a secret.
    pub fn server(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn describe(&self) -> String {
        let key = self.key_env.as_ref().filter(|_| self.key.is_some());
        let key = key.map_or("no key", String::as_str);
        format!("{} at {}, with {key}", self.wire.model, self.server())
    }

    pub fn is_local(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The keys that must not be written anywhere.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn redact(&self, mut text: String) -> String {
        for key in &self.0 {
            if text.contains(key) {
                text = text.replace(key, "[key withheld]");
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(model: &str, variables: &[(&str, &str)]) -> Result<Endpoint, ProviderError> {
        let var =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string());
        Providers::default().find(Some(model), &var)
    }

    #[test]
    fn addresses_are_read_as_each_provider_writes_them() {
        let cases = [
            ("anthropic/m", "ANTHROPIC_API_KEY=k", "https://api.anthropic.com/v1/messages"),
            ("anthropic/m", "ANTHROPIC_BASE_URL=http://h/a/", "http://h/a/v1/messages"),
            ("anthropic/m", "ANTHROPIC_BASE_URL=http://h/v1", "http://h/v1/messages"),
            ("openai/m", "OPENAI_API_KEY=k\n", "https://api.openai.com/v1/responses"),
            ("openai/m", "OPENAI_BASE_URL=http://h:8080", "http://h:8080/v1/chat/completions"),
            ("openai/m", "OPENAI_BASE_URL=http://h/v4/?v=1", "http://h/v4/chat/completions?v=1"),
            ("deepseek/m", "DEEPSEEK_API_KEY=k", "https://api.deepseek.com/chat/completions"),
            (
                "openrouter/a/b",
                "OPENROUTER_API_KEY=k",
                "https://openrouter.ai/api/v1/chat/completions",
            ),
            (
                "gemini/m",
                "GEMINI_API_KEY=k",
                "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
            ),
            ("ollama/m:7b", "OLLAMA_HOST=", "http://127.0.0.1:11434/v1/chat/completions"),
            ("ollama/m", "OLLAMA_HOST=0.0.0.0", "http://127.0.0.1:11434/v1/chat/completions"),
            ("ollama/m", "OLLAMA_HOST=box:9", "http://box:9/v1/chat/completions"),
        ];
        for (model, variable, url) in cases {
            assert_eq!(
                find(model, &[variable.split_once('=').unwrap()]).unwrap().url.as_str(),
                url
            );
        }
    }

    #[test]
    fn what_is_missing_is_named() {
        let error = |model, variables| find(model, variables).err().unwrap().to_string();
        assert_eq!(error("deepseek/chat", &[]), "no key for `deepseek`; set DEEPSEEK_API_KEY");
        assert!(error("gpt-5", &[]).contains("anthropic, openai, deepseek, openrouter, ollama"));
        assert!(
            error("openai/m", &[("OPENAI_BASE_URL", "localhost:80")])
                .starts_with("OPENAI_BASE_URL is not")
        );
        assert!(
            error("openai/m", &[("OPENAI_API_KEY", "“sk”")]).starts_with("OPENAI_API_KEY holds")
        );
    }
}
