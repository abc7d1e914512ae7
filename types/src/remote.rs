//! Where attempts and checks run, and the server that hands them to other machines.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::Host;

/// A worker's name or one of its labels. It is valid as a file name.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not one word of up to 64 letters, digits, `-`, `_` and `.`")]
pub struct InvalidLabel(String);

impl Label {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Label {
    type Error = InvalidLabel;

    fn try_from(text: String) -> Result<Self, InvalidLabel> {
        let is_valid = text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_valid { Ok(Self(text)) } else { Err(InvalidLabel(text)) }
    }
}

impl FromStr for Label {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        text.to_owned().try_into()
    }
}

/// Which machines may run a task or a check.
#[derive(Clone, Debug, Default, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum RunsOn {
    /// Any worker, or this machine if there is no `remote`.
    #[default]
    #[display("any")]
    Any,
    /// The machine that has the checkout.
    #[display("local")]
    Local,
    /// The workers that have this label or name.
    Label(Label),
}

impl FromStr for RunsOn {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        match text.to_ascii_lowercase().as_str() {
            "any" => Ok(Self::Any),
            "local" => Ok(Self::Local),
            _ => text.parse().map(Self::Label),
        }
    }
}

impl TryFrom<String> for RunsOn {
    type Error = InvalidLabel;

    fn try_from(text: String) -> Result<Self, InvalidLabel> {
        text.parse()
    }
}

impl From<RunsOn> for String {
    fn from(runs_on: RunsOn) -> Self {
        runs_on.to_string()
    }
}

/// The address of a NATS server. It is stored with runs, so it never holds a login.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ServerUrl {
    asks_for_tls: bool,
    name: String,
    port: u16,
}

/// Neither quotes the text, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidServerUrl {
    #[error("expected the address of a NATS server, such as nats://localhost:4222 or tls://HOST")]
    Malformed,
    #[error(
        "the address would be stored with the run, so it cannot hold a login; put that under \
         `[servers.\"HOST:PORT\"]` in your own config"
    )]
    HasLogin,
}

impl ServerUrl {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn is_loopback(&self) -> bool {
        let address = self.name.trim_matches(['[', ']']).parse::<IpAddr>();
        self.name == "localhost" || address.is_ok_and(|it| it.to_canonical().is_loopback())
    }

    /// Whatever the scheme, nothing leaves the machine without it.
    pub fn needs_tls(&self) -> bool {
        self.asks_for_tls || !self.is_loopback()
    }

    /// `HOST:PORT`, by which the user's config knows it.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }
}

impl FromStr for ServerUrl {
    type Err = InvalidServerUrl;

    fn from_str(text: &str) -> Result<Self, InvalidServerUrl> {
        const USUAL_PORT: u16 = 4222;
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let (scheme, authority) = text.split_once("://").unwrap_or(("nats", &text));
        if authority.contains('@') {
            return Err(InvalidServerUrl::HasLogin);
        }
        let host = authority.parse::<Host>().ok().filter(|host| !host.is_wildcard());
        let (Some(host), "nats" | "tls") = (host, scheme) else {
            return Err(InvalidServerUrl::Malformed);
        };
        // `Host` has one name for every loopback address.
        let name = host.port().and(authority.rsplit_once(':')).map_or(authority, |it| it.0);
        if name.contains(':') && !name.starts_with('[') {
            return Err(InvalidServerUrl::Malformed);
        }
        let port = host.port().unwrap_or(USUAL_PORT);
        Ok(Self { asks_for_tls: scheme == "tls", name: name.into(), port })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", if self.asks_for_tls { "tls" } else { "nats" }, self.authority())
    }
}

impl TryFrom<String> for ServerUrl {
    type Error = InvalidServerUrl;

    fn try_from(text: String) -> Result<Self, InvalidServerUrl> {
        text.parse()
    }
}

impl From<ServerUrl> for String {
    fn from(url: ServerUrl) -> Self {
        url.to_string()
    }
}

/// How to log in to a server, and to know it. This alone is never stored or sent on.
#[derive(Clone, Default)]
pub struct ServerLogin {
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// The authority that signed the server's certificate, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate, and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

impl ServerLogin {
    pub fn has_credentials(&self) -> bool {
        let has_secret = self.password.is_some() || self.token.is_some();
        has_secret || self.credentials.is_some() || self.certificate.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_server_goes_without_tls() {
        for (text, shown, needs_tls) in [
            ("localhost", "nats://localhost:4222", false),
            ("NATS://127.0.0.2:7/", "nats://127.0.0.2:7", false),
            ("nats://[::1]:7", "nats://[::1]:7", false),
            ("tls://localhost", "tls://localhost:4222", true),
            ("nats://ci.localhost", "nats://ci.localhost:4222", true),
            ("0.0.0.0", "nats://0.0.0.0:4222", true),
            ("nats://10.0.0.1:4222", "nats://10.0.0.1:4222", true),
        ] {
            let url: ServerUrl = text.parse().expect(text);
            assert_eq!((url.to_string().as_str(), url.needs_tls()), (shown, needs_tls));
        }
    }

    #[test]
    fn an_address_with_a_login_or_another_scheme_is_refused() {
        assert_eq!("nats://a:b@host".parse::<ServerUrl>(), Err(InvalidServerUrl::HasLogin));
        for text in ["", "ssh://host", "a,b", "*.example.com", "host:0", "host/path", "::1"] {
            assert_eq!(text.parse::<ServerUrl>(), Err(InvalidServerUrl::Malformed), "{text}");
        }
    }
}
