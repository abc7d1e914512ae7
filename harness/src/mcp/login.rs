//! OAuth for MCP servers. Tokens are kept by the server's address, so no other is ever sent them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::digest::digest;

/// The folder of the user's logins. It must be one that the sandbox hides.
#[derive(Clone)]
pub struct Logins(pub PathBuf);

/// A login that waits for the user's browser.
pub struct Login {
    session: AuthorizationSession,
    listener: TcpListener,
}

impl Logins {
    fn file(&self, url: &str) -> TokenFile {
        TokenFile(self.0.join(format!("{}.json", digest(url))))
    }

    async fn manager(&self, url: &str) -> Result<AuthorizationManager, AuthError> {
        crate::model::install_tls();
        // A company's own authorization server often has a private address.
        let mut manager = AuthorizationManager::new_allowing_private_addresses(url).await?;
        manager.set_credential_store(self.file(url));
        Ok(manager)
    }

    /// What gives and renews the token for `url`, if the user has logged in there.
    pub(super) async fn open(&self, url: &str) -> Result<Option<AuthorizationManager>, AuthError> {
        if self.file(url).load().await?.is_none() {
            return Ok(None);
        }
        let mut manager = self.manager(url).await?;
        Ok(manager.initialize_from_store().await?.then_some(manager))
    }

    /// With no `client_id`, one is registered. With `port` 0, the system chooses one.
    pub async fn begin(
        &self,
        url: &str,
        client_id: Option<String>,
        port: u16,
    ) -> Result<Login, String> {
        let unable = |error| format!("cannot listen on port {port}: {error}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(unable)?;
        let callback = format!("http://{}/callback", listener.local_addr().map_err(unable)?);
        let request = AuthorizationRequest::new(callback).with_client_name("deepcode");
        let request =
            client_id.into_iter().fold(request, AuthorizationRequest::with_preregistered_client);
        let session = async {
            let mut manager = self.manager(url).await?;
            manager.set_metadata(manager.resolve_metadata().await?.metadata);
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)
        };
        let login = Login { session: session.await.map_err(|error| error.to_string())?, listener };
        // A browser would hand any other scheme to a program.
        match login.url().starts_with("https://") || login.url().starts_with("http://") {
            true => Ok(login),
            false => Err("its authorization endpoint is not a web address".into()),
        }
    }

    pub async fn remove(&self, url: &str) -> Result<(), String> {
        self.file(url).clear().await.map_err(|error| error.to_string())
    }
}

impl Login {
    /// Where the user is to go.
    pub fn url(&self) -> &str {
        self.session.get_authorization_url()
    }

    /// Waits until the browser comes back from this very login, and stores the tokens.
    pub async fn finish(self) -> Result<(), String> {
        let parameter = |url: &str, name: &str| {
            let url = reqwest::Url::parse(url).ok()?;
            url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        loop {
            let (mut stream, _) =
                self.listener.accept().await.map_err(|error| error.to_string())?;
            // A browser also opens connections on which it sends nothing.
            let (mut line, mut head) =
                (String::new(), BufReader::new((&mut stream).take(64 << 10)));
            tokio::time::timeout(Duration::from_secs(2), head.read_line(&mut line)).await.ok();
            let url = format!("http://127.0.0.1{}", line.split(' ').nth(1).unwrap_or_default());
            if parameter(&url, "state").is_none_or(|it| Some(it) != parameter(self.url(), "state"))
            {
                continue;
            }
            let outcome = match parameter(&url, "error") {
                Some(error) => Err(format!("the server answered `{error}`")),
                None => self
                    .session
                    .handle_callback_url(&url)
                    .await
                    .map(drop)
                    .map_err(|it| it.to_string()),
            };
            let text = if outcome.is_ok() { "You are logged in." } else { "The login has failed." };
            let answer = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/plain\r\n\r\n{text} Go back to deepcode.\n"
            );
            stream.write_all(answer.as_bytes()).await.ok();
            return outcome;
        }
    }
}

struct TokenFile(PathBuf);

impl TokenFile {
    /// `work` is given the file and its folder, off the runtime's threads.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, AuthError> {
        let file = self.0.clone();
        let done =
            deepcode_worker::spawn_blocking(move || work(&file, file.parent().unwrap_or(&file)));
        let done = done.await.unwrap_or_else(|error| Err(io::Error::other(error)));
        done.map_err(|error| {
            AuthError::CredentialStoreError(format!("{}: {error}", self.0.display()))
        })
    }
}

#[async_trait::async_trait]
impl CredentialStore for TokenFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        self.with(|file, _| match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(serde_json::from_slice(&read?)?)),
        })
        .await
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.with(move |file, dir| {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            let mut new = tempfile::NamedTempFile::new_in(dir)?;
            new.write_all(&serde_json::to_vec(&credentials)?)?;
            new.as_file().sync_all()?;
            new.persist(file).map(drop).map_err(Into::into)
        })
        .await
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.with(|file, _| if file.exists() { fs::remove_file(file) } else { Ok(()) }).await
    }

    /// Tasks renew side by side, and a refresh token may work only once.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let lock = self.with(|file, _| {
            let lock = File::create(file.with_extension("lock"))?;
            lock.lock().map(|()| lock)
        });
        Ok(Some(CredentialRefreshGuard::new(lock.await?)))
    }
}
