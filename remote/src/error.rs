//! What can go wrong with a server.

use deepcode_types::ServerUrl;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the server {url}: {cause}")]
    Unreachable { url: ServerUrl, cause: String },
    #[error(
        "the server {0} is not on loopback, so it needs a login, and your config has none for it"
    )]
    NoLogin(ServerUrl),
    #[error("the server {0} is not on loopback, and lets anyone in without a login")]
    OpenToAll(ServerUrl),
    #[error("the server {0} has refused the login")]
    LoginRefused(ServerUrl),
    #[error("cannot set up TLS with the server {url}: {cause}")]
    Tls { url: ServerUrl, cause: String },
    #[error("cannot read the credentials for the server {url}: {cause}")]
    Credentials { url: ServerUrl, cause: std::io::Error },
    #[error("the server {0} runs without JetStream")]
    NoJetStream(ServerUrl),
    #[error("the server {url} is version {version}, and deepcode needs 2.9 or later")]
    TooOld { url: ServerUrl, version: String },
    #[error("the server {url} has `{limit}` at {has}, and deepcode needs {needs}")]
    Limit { url: ServerUrl, limit: &'static str, has: usize, needs: usize },
    #[error("the server {url} did not {action}: {cause}")]
    Failed { url: ServerUrl, action: &'static str, cause: String },
}
