//! The MCP client. Servers are started for a turn, and go on until they are closed.

mod connection;
mod login;
mod tool;
mod transport;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use deepcode_text::head_chars;
pub use deepcode_types::Server;
use deepcode_worker::{ExecEnv, Stop};
use futures::future::join_all;
use tokio::sync::Mutex;

use self::connection::Connection;
pub use self::login::{Login, Logins};
use self::tool::{Link, Remote, redact};
use crate::extensions::Variables;
use crate::{Equipment, Tool};

const STARTUP_SECONDS: u32 = 60;
const CALL_SECONDS: u32 = 600;
const MOST_PAGES: usize = 200;

/// The `url` of `server`, with this process's variables filled in.
pub fn address_of(server: &Server) -> Result<String, String> {
    let env = ExecEnv { inherited: std::env::vars_os().collect(), ..ExecEnv::default() };
    Variables::new(&env, &server.folders, &server.variables)
        .expand(server.url.as_deref().unwrap_or_default())
}

pub(crate) struct Servers {
    servers: BTreeMap<String, Server>,
    logins: Logins,
    open: Mutex<Vec<Connection>>,
    /// What those have brought, unless their start was cut short.
    started: Mutex<Option<Equipment>>,
}

impl Servers {
    pub fn new(servers: BTreeMap<String, Server>, logins: Logins) -> Self {
        Self { servers, logins, open: Mutex::default(), started: Mutex::default() }
    }

    /// Starts them, unless all that were started are still there. Only one that is `required` makes this fail.
    pub async fn start(&self, env: &ExecEnv, stop: &Stop) -> Result<Equipment, String> {
        let are_alive = self.open.lock().await.iter().all(Connection::is_alive);
        if let Some(equipment) = self.started.lock().await.clone().filter(|_| are_alive) {
            return Ok(equipment);
        }
        self.close().await;
        let equipment = self.start_all(env, stop).await?;
        *self.started.lock().await = (!stop.is_requested()).then(|| equipment.clone());
        Ok(equipment)
    }

    async fn start_all(&self, env: &ExecEnv, stop: &Stop) -> Result<Equipment, String> {
        let starting = self.servers.iter().map(|(name, it)| self.start_one(name, it, env, stop));
        let (mut all, mut names) = (Equipment::default(), HashSet::new());
        for ((name, server), started) in self.servers.iter().zip(join_all(starting).await) {
            let Equipment { tools, context, notices, .. } = match started {
                Ok(equipment) => equipment,
                Err(cause) if server.required => {
                    return Err(format!("the required MCP server `{name}` failed: {cause}"));
                }
                Err(cause) => {
                    all.notices.push(format!("the MCP server `{name}` is left out: {cause}"));
                    continue;
                }
            };
            all.context.extend(context);
            all.notices.extend(notices);
            for tool in tools {
                match names.replace(tool.spec().name) {
                    None => all.tools.push(tool),
                    Some(name) => {
                        all.notices.push(format!("a second tool named `{name}` is left out"))
                    }
                }
            }
        }
        Ok(all)
    }

    async fn start_one(
        &self,
        name: &str,
        server: &Server,
        env: &ExecEnv,
        stop: &Stop,
    ) -> Result<Equipment, String> {
        let mut connection = Connection::default();
        let mut variables = Variables::new(env, &server.folders, &server.variables);
        let seconds = server.startup_timeout_sec.unwrap_or(STARTUP_SECONDS);
        let opening = async {
            let peer = connection.open((name, server), env, &self.logins, &mut variables).await?;
            if peer.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
                return Ok((peer, Vec::new()));
            }
            let listed = peer.list_all_tools_with_max_pages(MOST_PAGES).await;
            Ok((peer, listed.map_err(|error| error.to_string())?.items))
        };
        let opened: Result<_, String> = tokio::select! {
            opened = opening => opened,
            () = stop.requested() => Err("it was interrupted".into()),
            () = tokio::time::sleep(Duration::from_secs(seconds.into())) => {
                Err(format!("it was not ready after {seconds} seconds (startup_timeout_sec)"))
            }
        };
        let (peer, tools) = match opened {
            Ok(opened) => opened,
            Err(cause) => {
                let said = connection.close().await;
                let cause =
                    if said.is_empty() { cause } else { format!("{cause}; it said: {said}") };
                return Err(redact(&variables.secrets, cause));
            }
        };
        self.open.lock().await.push(connection);

        let mut equipment = Equipment::default();
        if let Some(text) = peer.peer_info().and_then(|info| info.instructions.clone()) {
            let text = redact(&variables.secrets, text);
            equipment.context.push((format!("mcp__{name}"), head_chars(&text, 2048).into()));
        }
        let timeout = Duration::from_secs(server.tool_timeout_sec.unwrap_or(CALL_SECONDS).into());
        let link = Arc::new(Link { peer, timeout, secrets: variables.secrets });
        for tool in tools {
            match Remote::new(name, tool, link.clone()) {
                Ok(tool) => equipment.tools.push(Arc::new(tool) as Arc<dyn Tool>),
                Err(cause) => equipment.notices.push(format!("a tool is left out: {cause}")),
            }
        }
        Ok(equipment)
    }

    pub async fn close(&self) {
        *self.started.lock().await = None;
        let open = std::mem::take(&mut *self.open.lock().await);
        join_all(open.into_iter().map(Connection::close)).await;
    }
}
