//! The connection to a server, and the rules for making one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, jetstream};
use deepcode_types::{ServerLogin, ServerUrl};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::streams::LARGEST_PAYLOAD;
use crate::{Error, Result};

/// A connection that is made again whenever it breaks.
pub struct Server {
    pub(crate) connection: Arc<Connection>,
    runtime: Runtime,
}

/// The part of a [`Server`] that its tasks share.
pub(crate) struct Connection {
    pub url: ServerUrl,
    pub client: Client,
    pub jetstream: jetstream::Context,
    /// Every other interval is a multiple or a part of this.
    pub lease: Duration,
    /// The links, which may have last messages to send.
    pub links: TaskTracker,
}

impl Server {
    /// An end of a link that is not heard from for `lease` is taken to be gone.
    pub fn connect(url: &ServerUrl, login: ServerLogin, lease: Duration) -> Result<Self> {
        if !url.is_loopback() && !login.has_credentials() {
            return Err(Error::NoLogin(url.clone()));
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|it| unreachable(url, it))?;
        let has_certificate = login.certificate.is_some();
        let client = runtime.block_on(open(url, login, lease))?;
        let info = client.server_info();
        if !url.is_loopback() && !info.auth_required && !has_certificate {
            return Err(Error::OpenToAll(url.clone()));
        } else if !info.jetstream {
            return Err(Error::NoJetStream(url.clone()));
        }
        let mut numbers = info.version.split('.').map(|it| it.parse().unwrap_or(0));
        if (numbers.next(), numbers.next()) < (Some(2), Some(9)) {
            return Err(Error::TooOld { url: url.clone(), version: info.version });
        }
        let (has, needs) = (info.max_payload, LARGEST_PAYLOAD);
        if has < needs {
            return Err(Error::Limit { url: url.clone(), limit: "max_payload", has, needs });
        }
        let mut jetstream = runtime.block_on(async { jetstream::new(client.clone()) });
        jetstream.set_timeout(answer_time(lease));
        let links = TaskTracker::new();
        let connection = Connection { url: url.clone(), client, jetstream, lease, links };
        Ok(Self { connection: Arc::new(connection), runtime })
    }

    pub fn url(&self) -> &ServerUrl {
        &self.connection.url
    }

    pub fn version(&self) -> String {
        self.connection.client.server_info().version
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_connected()
    }

    /// For work that goes with this connection, and ends with it.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// With the task boxed, tokio's code for it is compiled only once.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(futures::FutureExt::boxed(task));
    }

    /// Gives the links that were dropped a moment to send their last messages.
    pub fn finish(&self) {
        let Connection { links, lease, .. } = &*self.connection;
        links.close();
        if self.is_connected() {
            self.runtime.block_on(async { timeout(*lease, links.wait()).await.ok() });
        }
    }
}

async fn open(url: &ServerUrl, login: ServerLogin, lease: Duration) -> Result<Client> {
    // A server could name others, which these rules have not been applied to.
    let mut options = ConnectOptions::new()
        .name("deepcode")
        .require_tls(url.needs_tls())
        .ignore_discovered_servers()
        .ping_interval(answer_time(lease))
        .request_timeout(Some(answer_time(lease)))
        .reconnect_delay_callback(move |tries| if tries > 1 { lease / 30 } else { Duration::ZERO });
    if let Some((user, password)) = login.user.zip(login.password) {
        options = options.user_and_password(user, password);
    }
    if let Some(token) = login.token {
        options = options.token(token);
    }
    if let Some(file) = login.credentials {
        let read = options.credentials_file(file).await;
        options = read.map_err(|cause| Error::Credentials { url: url.clone(), cause })?;
    }
    if let Some(file) = login.ca {
        options = options.add_root_certificates(file);
    }
    if let Some((certificate, key)) = login.certificate {
        options = options.add_client_certificate(certificate, key);
    }
    options.connect(url.to_string()).await.map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            Error::LoginRefused(url.clone())
        }
        kind if kind == ConnectErrorKind::Tls || (url.needs_tls() && is_bad_handshake(&error)) => {
            Error::Tls { url: url.clone(), cause: error.to_string().replace("IO error: ", "") }
        }
        _ => unreachable(url, error),
    })
}

/// That is how rustls reports a certificate that it refuses.
fn is_bad_handshake(error: &dyn std::error::Error) -> bool {
    let cause = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
    cause.is_some_and(|it| it.kind() == std::io::ErrorKind::InvalidData)
}

fn unreachable(url: &ServerUrl, cause: impl Display) -> Error {
    Error::Unreachable { url: url.clone(), cause: cause.to_string() }
}

fn answer_time(lease: Duration) -> Duration {
    (lease / 3).max(Duration::from_secs(2))
}

impl Connection {
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// How long a server that does not answer is waited for. By then it has ended our leases.
    pub fn patience(&self) -> Duration {
        2 * self.lease
    }

    /// For `map_err`.
    pub fn failed<E: Display>(&self, action: &'static str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Failed { url: self.url.clone(), action, cause: cause.to_string() }
    }

    /// Fails at once without a connection, where a request would wait for one.
    pub fn require_connection(&self) -> Result<()> {
        self.is_connected().then_some(()).ok_or_else(|| unreachable(&self.url, "it has gone away"))
    }

    /// Tries again, through a restart of the server.
    pub async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut failing_since = None;
        loop {
            match attempt().await {
                Err(_)
                    if failing_since.get_or_insert(Instant::now()).elapsed() < self.patience() =>
                {
                    sleep(self.lease / 30).await;
                }
                outcome => return outcome,
            }
        }
    }
}
