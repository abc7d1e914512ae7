//! Proxy variables: the user's own, which the gateway honours, and those that lead to the gateway.

use std::io;

use deepcode_types::Host;
use hyper_util::client::proxy::matcher::Matcher;

use crate::environment::Environment;

pub const PROXY_VARIABLES: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

#[derive(Clone)]
pub struct UserProxy {
    /// Without its login.
    pub url: String,
    /// The value for `Proxy-Authorization`.
    pub login: Option<String>,
}

impl UserProxy {
    pub(super) fn is_socks(&self) -> bool {
        self.url.starts_with("socks5")
    }

    pub(super) fn host(&self) -> io::Result<Host> {
        let parts =
            self.url.split_once("://").filter(|(scheme, _)| *scheme == "http" || self.is_socks());
        let host = parts.and_then(|(_, rest)| Host::of_url(&format!("http://{rest}")));
        host.ok_or_else(|| {
            io::Error::other(format!("your proxy {} is neither http:// nor socks5://", self.url))
        })
    }
}

pub struct UserProxies(Matcher);

impl UserProxies {
    pub fn of(env: &Environment) -> Self {
        let value = |name: &str| {
            let set =
                [name.to_owned(), name.to_uppercase()].into_iter().find_map(|it| env.get(&it));
            set.unwrap_or_default().to_string_lossy().into_owned()
        };
        let builder = Matcher::builder().all(value("all_proxy")).no(value("no_proxy"));
        Self(builder.http(value("http_proxy")).https(value("https_proxy")).build_lossy())
    }

    pub fn for_host(&self, host: &Host, is_tls: bool) -> Option<UserProxy> {
        let url = format!("{}://{host}", if is_tls { "https" } else { "http" }).parse().ok()?;
        let found = self.0.intercept(&url).filter(|_| !host.is_local())?;
        let login = found.basic_auth().and_then(|value| value.to_str().ok());
        Some(UserProxy { url: found.uri().to_string(), login: login.map(String::from) })
    }
}

/// Has programs use the gateway on `port` as their proxy.
pub fn lead_to_gateway(env: &mut Environment, port: u16, uses_java: bool) {
    for name in PROXY_VARIABLES {
        if name.eq_ignore_ascii_case("all_proxy") {
            env.remove(name);
        } else {
            env.set(name, format!("http://127.0.0.1:{port}"));
        }
    }
    // Only the program's own side knows whether a local server is its own.
    for name in ["no_proxy", "NO_PROXY"] {
        env.set(name, "localhost,127.0.0.1,::1,0.0.0.0");
    }
    if uses_java {
        let options = ["http", "https"]
            .map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={port}"));
        env.add_option("JAVA_TOOL_OPTIONS", &options.join(" "));
    }
}
