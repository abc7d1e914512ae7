//! Which hosts a task may reach, and the gateway through which it reaches them.
//!
//! All of it runs in the parent process, outside the sandbox.

mod address;
mod dns;
mod gateway;
pub(crate) mod listeners;
mod proxy;
mod refusals;
mod registries;
mod resolver;
pub(crate) mod shared_ports;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use deepcode_types::{Denial, Host, NetworkMode};
use tokio::sync::{Mutex, watch};

use self::address::Reach;
pub(crate) use self::dns::RESOLVER;
pub(crate) use self::gateway::serve;
use self::proxy::UserProxies;
pub use self::proxy::UserProxy;
pub(crate) use self::proxy::{PROXY_VARIABLES, lead_to_gateway};
pub(crate) use self::refusals::Refusals;
use self::registries::Registries;
pub use self::registries::is_lock_file;
pub use self::shared_ports::SharedPorts;
use crate::environment::Environment;
use crate::{BoxFuture, ExecEnv, SandboxMode};

/// How long a connection waits for a check of the base, which may be about to use the same host.
const LEARNING_WAIT: Duration = Duration::from_secs(15);

/// What the network's policy needs from a repository and its user. All but `ask` may block.
pub trait Authority: Send + Sync {
    /// The hosts that the user has allowed, as of now.
    fn allowed(&self) -> Vec<Host>;

    /// The text of each of the base's files for which [`is_lock_file`] holds.
    fn lock_files(&self) -> Vec<String>;

    /// The hosts that were remembered, by any run.
    fn learned(&self) -> Vec<Host>;

    fn remember(&self, host: &Host);

    /// Whether no task may reach this loopback port, whatever is allowed.
    fn is_reserved(&self, port: u16) -> bool;

    /// Whether a person allows `host`. It is false at once if nobody is there.
    fn ask<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, bool>;
}

/// The policy of one run. Clones share what it has learned. The default one lists no host.
#[derive(Clone, Default)]
pub struct Network {
    shared: Arc<Shared>,
    learning: Option<Arc<Learning>>,
}

#[derive(Default)]
struct Shared {
    mode: NetworkMode,
    authority: Option<Arc<dyn Authority>>,
    registries: Registries,
    names: dns::Names,
    resolver: resolver::Resolver,
    learners: watch::Sender<usize>,
    /// What a person has said. Holding it keeps to one question at a time.
    answers: Mutex<HashMap<Host, bool>>,
}

/// While it lasts, unknown hosts are noted, and allowed if there is a `reach`.
struct Learning {
    reach: Option<Reach>,
    found: parking_lot::Mutex<Vec<Host>>,
    shared: Arc<Shared>,
}

impl Drop for Learning {
    fn drop(&mut self) {
        self.shared.learners.send_modify(|count| *count -= 1);
    }
}

impl Network {
    pub fn new(mode: NetworkMode, authority: Option<Arc<dyn Authority>>) -> Self {
        Self { shared: Arc::new(Shared { mode, authority, ..Shared::default() }), learning: None }
    }

    /// For the user's own code: it may reach any public host, which all tasks may from then on.
    pub fn learning(&self) -> Self {
        self.learning_up_to(Some(Reach::Public))
    }

    /// For finding out whether [`Self::learning`] would learn anything. It allows no more than `self`.
    pub fn watching(&self) -> Self {
        self.learning_up_to(None)
    }

    pub fn has_found_hosts(&self) -> bool {
        self.learning.as_ref().is_some_and(|learning| !learning.found.lock().is_empty())
    }

    fn reach_to_learn(&self) -> Option<Reach> {
        self.learning.as_ref()?.reach
    }

    fn learning_up_to(&self, reach: Option<Reach>) -> Self {
        self.shared.learners.send_modify(|count| *count += 1);
        let learning =
            Learning { reach, found: Default::default(), shared: Arc::clone(&self.shared) };
        Self { shared: Arc::clone(&self.shared), learning: Some(Arc::new(learning)) }
    }

    /// The hosts that the settings list.
    fn listed(&self) -> &[Host] {
        match &self.shared.mode {
            NetworkMode::Hosts(hosts) => hosts,
            NetworkMode::Off | NetworkMode::Open => &[],
        }
    }

    /// The hosts that the user has listed or allowed so far. It blocks.
    pub(crate) fn given(&self) -> Vec<Host> {
        let authority =
            self.shared.authority.iter().filter(|_| self.shared.mode != NetworkMode::Off);
        self.listed().iter().cloned().chain(authority.flat_map(|it| it.allowed())).collect()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.mode == NetworkMode::Open
    }

    async fn consult<T: Default + Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Authority) -> T + Send + 'static,
    ) -> T {
        let Some(authority) = self.shared.authority.clone() else { return T::default() };
        crate::spawn_blocking(move || question(&*authority)).await.unwrap_or_default()
    }

    async fn is_listed(&self, host: &Host) -> bool {
        covers(self.listed(), host) || covers(&self.consult(|it| it.allowed()).await, host)
    }

    async fn learn(&self, host: &Host) {
        let Some(learning) = &self.learning else { return };
        if !learning.found.lock().contains(host) {
            learning.found.lock().push(host.clone());
            let host = host.clone();
            if learning.reach.is_some() {
                self.consult(move |it| it.remember(&host)).await;
            }
        }
    }
}

/// A host with no port is covered if it is on any port.
fn covers(patterns: &[Host], host: &Host) -> bool {
    patterns
        .iter()
        .any(|it| it.covers(host) || host.port().is_none() && it.with_port(None).covers(host))
}

/// How to connect to a host that is allowed.
pub enum Route {
    /// Only these addresses were judged, so the name must not be resolved again.
    Direct(Vec<SocketAddr>),
    Proxied(UserProxy),
}

#[derive(Debug, thiserror::Error)]
pub enum NoRoute {
    #[error("{}", .0.explained())]
    Denied(Denial),
    #[error(transparent)]
    Unreachable(#[from] io::Error),
}

/// The policy as it holds for one program.
struct Client {
    env: ExecEnv,
    /// See [`Program::hosts`](crate::Program::hosts).
    own: Vec<Host>,
    proxies: UserProxies,
    /// The id of its supervisor's process.
    supervisor: Option<u32>,
    refusals: Refusals,
}

impl ExecEnv {
    /// Judges a connection that this process makes for a task, and notes it if it is refused.
    pub async fn route(&self, host: &Host, is_tls: bool) -> Result<Route, NoRoute> {
        let variables: Environment = self.inherited.iter().chain(&self.env).cloned().collect();
        let proxies = UserProxies::of(&variables);
        let proxy = proxies.for_host(host, is_tls);
        let refusals = Refusals::new(&self.network);
        Client { env: self.clone(), own: Vec::new(), proxies, supervisor: None, refusals }
            .route(host, proxy)
            .await
    }
}

impl Client {
    fn network(&self) -> &Network {
        &self.env.network
    }

    /// `proxy` is the user's own for that host, if they have one.
    async fn route(&self, host: &Host, proxy: Option<UserProxy>) -> Result<Route, NoRoute> {
        let route = self.find_route(host, proxy).await;
        let denial = if let Err(NoRoute::Denied(it)) = &route { Some(it.clone()) } else { None };
        self.refusals.set(host, denial);
        route
    }

    /// A guard may give up before a person has answered, and has then gone without the host.
    fn refuse_for_now(&self, host: &Host, to_allow: &Host) {
        self.refusals.set(host, Some(Denial::Host(named(to_allow))));
    }

    async fn find_route(&self, host: &Host, proxy: Option<UserProxy>) -> Result<Route, NoRoute> {
        let port = host.port().unwrap_or_default();
        // Before anyone is asked, and again for a name that turns out to lead here.
        if host.is_local() {
            self.refuse_reserved(host, port).await?;
        }
        let mut reach = self.known_reach(host).await;
        if reach < Some(Reach::Any) && host.is_local() && listeners::is_closed(port) {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        } else if reach.is_none() && self.network().shared.mode == NetworkMode::Off {
            return Err(self.deny(Denial::Offline(named(host))));
        }
        // A name that is not allowed is never resolved, since the query would carry it out.
        let is_new = reach.is_none() && self.network().reach_to_learn().is_some();
        reach = reach.or(self.network().reach_to_learn());
        let mut reach = match reach {
            Some(reach) => reach,
            None => {
                self.refuse_for_now(host, host);
                self.find_reach(host).await?
            }
        };
        let addresses = match self.network().shared.resolver.resolve(host).await {
            // Where a proxy is the only way out, it alone can resolve names.
            Err(_) if proxy.is_some() => Vec::new(),
            addresses => addresses?,
        };
        if addresses
            .iter()
            .map(|it| it.ip().to_canonical())
            .any(|it| it.is_loopback() || it.is_unspecified())
        {
            self.refuse_reserved(host, port).await?;
        }
        // A host that was remembered is public only. The tool that uses it may vouch for more.
        if addresses.iter().any(|it| Reach::needed_for(it.ip()) > reach) {
            self.network().shared.registries.ask_running_tools(self).await;
            reach = self.known_reach(host).await.map_or(reach, |known| known.max(reach));
        }
        if is_new && (reach == Reach::Any || !host.is_local()) {
            self.network().learn(host).await;
        }
        for address in &addresses {
            let to_allow = match Reach::needed_for(address.ip()) {
                needed if needed <= reach => continue,
                Reach::Any => Host::at(address.ip(), port),
                _ => host.clone(),
            };
            if !self.network().is_listed(&to_allow).await {
                self.refuse_for_now(host, &to_allow);
                self.require(&to_allow).await?;
            }
        }
        Ok(proxy.map_or(Route::Direct(addresses), Route::Proxied))
    }

    async fn refuse_reserved(&self, host: &Host, port: u16) -> Result<(), NoRoute> {
        match self.network().consult(move |it| it.is_reserved(port)).await {
            true => Err(self.deny(Denial::Reserved(host.clone()))),
            false => Ok(()),
        }
    }

    /// What is allowed without running or asking anything.
    async fn known_reach(&self, host: &Host) -> Option<Reach> {
        let network = self.network();
        match network.shared.mode {
            _ if covers(&self.own, host) => return Some(Reach::Any),
            NetworkMode::Open => return Some(Reach::Any),
            NetworkMode::Off => return None,
            NetworkMode::Hosts(_) => {}
        }
        let listed = network.is_listed(host).await.then(|| Reach::of_listed(host));
        if listed.is_some() && host.is_local() {
            return listed;
        }
        let mut reach = listed.max(network.shared.registries.reach(host, &self.env).await);
        if reach.is_none() {
            let is_unconfined = self.env.mode == SandboxMode::DangerFullAccess;
            let is_learned =
                is_unconfined || covers(&network.consult(|it| it.learned()).await, host);
            reach = is_learned.then_some(Reach::Public);
        }
        reach
    }

    /// Asks the package tools that are running, waits for the base's check, and asks a person.
    async fn find_reach(&self, host: &Host) -> Result<Reach, NoRoute> {
        let shared = &self.network().shared;
        if !self.env.denials.all().contains(&Denial::Host(named(host))) {
            shared.registries.ask_running_tools(self).await;
            if self.network().learning.is_some()
                && !host.is_local()
                && self.known_reach(host).await.is_none()
            {
                self.network().learn(host).await;
                return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            }
            let mut learners = shared.learners.subscribe();
            let deadline = tokio::time::Instant::now() + LEARNING_WAIT;
            loop {
                let may_be_learned = *learners.borrow_and_update() > 0 && !host.is_local();
                if let Some(reach) = self.known_reach(host).await {
                    return Ok(reach);
                } else if !may_be_learned || tokio::time::Instant::now() > deadline {
                    break;
                }
                tokio::time::timeout(Duration::from_millis(200), learners.changed()).await.ok();
            }
        }
        self.require(host).await.map(|()| Reach::of_listed(host))
    }

    /// Passes if the user has listed `host`, or allows it now.
    async fn require(&self, host: &Host) -> Result<(), NoRoute> {
        let (network, named) = (self.network(), named(host));
        if network.is_listed(host).await {
            return Ok(());
        }
        let mut answers = network.shared.answers.lock().await;
        let is_allowed = match (answers.get(&named), &network.shared.authority) {
            (Some(answer), _) => *answer,
            (None, Some(authority)) => authority.ask(&named).await,
            (None, None) => false,
        };
        answers.insert(named.clone(), is_allowed);
        if is_allowed { Ok(()) } else { Err(self.deny(Denial::Host(named))) }
    }

    fn deny(&self, denial: Denial) -> NoRoute {
        self.env.denials.note(denial.clone());
        NoRoute::Denied(denial)
    }
}

/// As a person would list it: a web site by its name alone.
fn named(host: &Host) -> Host {
    let is_site = Reach::of_listed(host) != Reach::Any && matches!(host.port(), Some(80 | 443));
    host.with_port(host.port().filter(|_| !is_site))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct AllowsOnePort;

    impl Authority for AllowsOnePort {
        fn allowed(&self) -> Vec<Host> {
            vec!["localhost:2".parse().unwrap()]
        }

        fn lock_files(&self) -> Vec<String> {
            Vec::new()
        }

        fn learned(&self) -> Vec<Host> {
            vec!["localhost:3".parse().unwrap()]
        }

        fn remember(&self, _: &Host) {}

        fn is_reserved(&self, _: u16) -> bool {
            false
        }

        fn ask<'a>(&'a self, _: &'a Host) -> BoxFuture<'a, bool> {
            Box::pin(async { false })
        }
    }

    #[test]
    fn what_is_listed_or_allowed_is_given_unless_the_network_is_off() {
        let ports = |mode| {
            let given = Network::new(mode, Some(Arc::new(AllowsOnePort))).given();
            Vec::from_iter(given.iter().filter_map(Host::port))
        };
        assert_eq!(ports(NetworkMode::Hosts(vec!["localhost:1".parse().unwrap()])), [1, 2]);
        assert!(ports(NetworkMode::Off).is_empty());
    }
}
