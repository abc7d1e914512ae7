//! The connection to one MCP server: a process in the agent's sandbox, or an address.

use std::collections::HashMap;
use std::time::Duration;

use deepcode_worker::{ExecEnv, Process, Program, Stop};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::service::RunningService;

use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{Peer, RoleClient, ServiceExt};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::task::JoinHandle;

use super::transport::ServerTransport;
use super::{Logins, Server};
use crate::extensions::Variables;

const KEPT_STDERR: usize = 1000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Filled in as it opens, so that whatever has been started can be closed.
#[derive(Default)]
pub(super) struct Connection {
    service: Option<RunningService<RoleClient, ()>>,
    process: Option<Process>,
    stderr: Option<JoinHandle<Vec<u8>>>,
}

impl Connection {
    pub async fn open(
        &mut self,
        (name, server): (&str, &Server),
        env: &ExecEnv,
        logins: &Logins,
        variables: &mut Variables<'_>,
    ) -> Result<Peer<RoleClient>, String> {
        let service = if let Some(url) = &server.url {
            let url = variables.expand(url)?;
            let headers = headers(server, variables)?;
            let has_own_token = headers.contains_key(&reqwest::header::AUTHORIZATION);
            let advice = |error: String| {
                format!("{error}; if it needs a login, run `deepcode login {name}`")
            };
            let login = match has_own_token {
                true => None,
                false => logins.open(&url).await.map_err(|it| advice(it.to_string()))?,
            };
            let config =
                StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
            let client = deepcode_worker::spawn_blocking(move || client(&url)).await;
            let client = client.map_err(|error| error.to_string())??;
            if let Some(login) = &login {
                let token = login.get_access_token().await.map_err(|it| advice(it.to_string()))?;
                variables.secrets.push(token);
            }
            let transport = ServerTransport::http(client, login, config).await;
            ().serve(transport.map_err(|error| error.to_string())?).await.map_err(|error| {
                if has_own_token { error.to_string() } else { advice(error.to_string()) }
            })?
        } else {
            let process = env.for_hooks().spawn(program(server, variables)?).await;
            let process = self.process.insert(process.map_err(|error| error.to_string())?);
            self.stderr = process.stderr.take().map(|stderr| tokio::spawn(tail(stderr)));
            let pipes = process.stdout.take().zip(process.stdin.take());
            let (stdout, stdin) = pipes.ok_or("it has no pipes")?;
            ().serve(ServerTransport::pipes(stdout, stdin))
                .await
                .map_err(|error| error.to_string())?
        };
        Ok(self.service.insert(service).peer().clone())
    }

    pub fn is_alive(&self) -> bool {
        self.service.as_ref().is_some_and(|it| !it.peer().is_transport_closed())
    }

    /// Returns, once its processes are dead, the last that they wrote to stderr.
    pub async fn close(mut self) -> String {
        if let Some(service) = &mut self.service {
            service.close_with_timeout(CLOSE_TIMEOUT).await.ok();
        }
        if let Some(process) = &mut self.process {
            let stop = Stop::new();
            stop.terminate();
            process.wait(&stop).await.ok();
        }
        let Some(stderr) = self.stderr else { return String::new() };
        let said = tokio::time::timeout(CLOSE_TIMEOUT, stderr).await.ok().and_then(Result::ok);
        String::from_utf8_lossy(&said.unwrap_or_default()).trim().into()
    }
}

fn program(server: &Server, variables: &mut Variables) -> Result<Program, String> {
    let argv = server.command.iter().chain(&server.args).map(|word| variables.expand(word));
    let mut program = Program::new(argv.collect::<Result<Vec<_>, _>>()?);
    variables.provide(&mut program);
    for (name, value) in &server.env {
        let value = variables.expand(value)?;
        program.hosts.extend(deepcode_worker::Host::of_url(&value));
        program.configured_env.push((name.into(), value.into()));
    }
    Ok(program)
}

fn headers(
    server: &Server,
    variables: &mut Variables,
) -> Result<HashMap<HeaderName, HeaderValue>, String> {
    let bearer = server.bearer_token_env_var.iter();
    let bearer = bearer.map(|name| ("authorization".into(), format!("Bearer ${{{name}}}")));
    let mut headers = HashMap::new();
    for (name, value) in server.headers.clone().into_iter().chain(bearer) {
        let invalid = || format!("the header `{name}` is not valid");
        let mut value: HeaderValue =
            variables.expand(&value)?.trim().parse().map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers.insert(name.parse().map_err(|_| invalid())?, value);
    }
    Ok(headers)
}

/// Reads the system's certificates, so it blocks. It follows no redirect, which would take the headers along.
fn client(url: &str) -> Result<reqwest::Client, String> {
    let url =
        reqwest::Url::parse(url).map_err(|error| format!("its `url` is not valid: {error}"))?;
    let mut builder = crate::model::http(url.scheme());
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| error.to_string())
}

/// Keeps reading, so that a talkative server never blocks.
async fn tail(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(KEPT_STDERR));
        kept.reserve(8192);
    }
    kept
}
