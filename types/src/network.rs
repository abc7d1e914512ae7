//! Which hosts a task may reach.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The `network` setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkMode {
    /// Only an agent's own model and MCP servers.
    Off,
    /// Those, the hosts that the project is known to use, and these.
    Hosts(Vec<Host>),
    Open,
}

impl Default for NetworkMode {
    fn default() -> Self {
        Self::Hosts(Vec::new())
    }
}

impl NetworkMode {
    /// From one word for a mode, or from any number of hosts.
    pub fn parse(words: &[impl AsRef<str>]) -> Result<Self, InvalidHost> {
        match words {
            [word] if word.as_ref().trim().eq_ignore_ascii_case("off") => Ok(Self::Off),
            [word] if word.as_ref().trim().eq_ignore_ascii_case("open") => Ok(Self::Open),
            _ => words
                .iter()
                .map(|word| word.as_ref().parse())
                .collect::<Result<_, _>>()
                .map(Self::Hosts),
        }
    }

    /// Whether it allows nothing that `other` does not.
    pub fn is_within(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Off, _) | (_, Self::Open) => true,
            (Self::Hosts(ours), Self::Hosts(theirs)) => ours.iter().all(|it| theirs.contains(it)),
            _ => false,
        }
    }
}

/// A name, `*.name` or an address, with or without a port. Every loopback address is `localhost`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Host {
    name: String,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a host; write it as example.com, *.example.com or localhost:5432")]
pub struct InvalidHost(String);

impl Host {
    pub fn at(address: IpAddr, port: u16) -> Self {
        Self { name: address_name(address), port: Some(port) }
    }

    /// The host and port that a URL leads to.
    pub fn of_url(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://")?;
        let usual = match scheme.rsplit('+').next()? {
            "https" | "wss" => 443,
            "http" | "ws" => 80,
            _ => return None,
        };
        let authority = rest.split(['/', '?', '#', '\\']).next()?.rsplit('@').next()?;
        let host = authority.parse::<Self>().ok().filter(|host| !host.is_wildcard())?;
        Some(Self { port: host.port.or(Some(usual)), ..host })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn with_port(&self, port: Option<u16>) -> Self {
        Self { name: self.name.clone(), port }
    }

    pub fn is_local(&self) -> bool {
        self.name == LOCAL
    }

    pub fn is_wildcard(&self) -> bool {
        self.name.starts_with('*')
    }

    /// Whether `other` is one of the hosts that this one stands for.
    pub fn covers(&self, other: &Self) -> bool {
        let is_named = match self.name.strip_prefix('*') {
            Some(ending) => other.name.ends_with(ending) && other.name.parse::<IpAddr>().is_err(),
            None => self.name == other.name,
        };
        is_named && (self.port.is_none() || self.port == other.port)
    }
}

const LOCAL: &str = "localhost";

fn address_name(address: IpAddr) -> String {
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => LOCAL.into(),
        address => address.to_string(),
    }
}

impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let (lower, invalid) = (text.trim().to_ascii_lowercase(), || InvalidHost(text.into()));
        let (name, port) = match lower.rsplit_once(':') {
            Some((name, port)) if !lower.ends_with(']') && lower.parse::<Ipv6Addr>().is_err() => {
                (name, Some(port.parse().ok().filter(|port| *port > 0).ok_or_else(invalid)?))
            }
            _ => (lower.as_str(), None),
        };
        if let Ok(address) = name.trim_start_matches('[').trim_end_matches(']').parse() {
            return Ok(Self { name: address_name(address), port });
        }
        let name = name.strip_suffix('.').unwrap_or(name);
        let is_label = |label: &str| {
            !label.is_empty()
                && !label.starts_with('-')
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-' || it == b'_')
        };
        let is_name = name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label);
        if !is_name || name.len() > 253 || matches!(name, "open" | "off") {
            return Err(invalid());
        }
        Ok(Self { name: if name.ends_with(".localhost") { LOCAL } else { name }.into(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.name.contains(':') => write!(out, "[{}]:{port}", self.name),
            Some(port) => write!(out, "{}:{port}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl TryFrom<String> for Host {
    type Error = InvalidHost;

    fn try_from(text: String) -> Result<Self, InvalidHost> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, host: &str) -> bool {
        pattern.parse::<Host>().unwrap().covers(&host.parse().unwrap())
    }

    #[test]
    fn a_pattern_covers_whole_labels_and_its_own_port() {
        assert!(covers("Example.com.", "example.com:22"));
        assert!(covers("*.example.com", "a.b.example.com:443"));
        assert!(covers("127.0.0.1:5432", "[::1]:5432"));
        assert!(!covers("*.example.com", "badexample.com:443"));
        assert!(!covers("*.example.com", "example.com:443"));
        assert!(!covers("*.0.1", "10.0.0.1:443"));
        assert!(!covers("localhost:5432", "localhost:5433"));
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in ["", "*", "a b", "a:0", "a:99999", "https://a.com", "a.com/b", "-a", "a..b"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
        assert!(NetworkMode::parse(&["open", "a.com"]).is_err());
    }

    #[test]
    fn a_url_names_its_host_and_not_its_login() {
        let host = |url| Host::of_url(url).map(String::from);
        assert_eq!(host("sparse+https://a.com@b.com/c@d.com").unwrap(), "b.com:443");
        assert_eq!(host("http://[fd00::1]:81/").unwrap(), "[fd00::1]:81");
        assert_eq!(host("https://*.com/"), None);
    }
}
