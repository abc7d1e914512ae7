//! One type for every way to reach an MCP server. rmcp's client is compiled anew for each type.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, OAuthHttpClient, OAuthHttpClientFuture,
    OAuthHttpRequest,
};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use tokio::process::{ChildStdin, ChildStdout};

pub(super) enum ServerTransport {
    Pipes(Box<AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>>),
    Http(StreamableHttpClientTransport<AuthClient<reqwest::Client>>),
}

impl ServerTransport {
    pub fn pipes(stdout: ChildStdout, stdin: ChildStdin) -> Self {
        Self::Pipes(AsyncRwTransport::new(stdout, stdin).into())
    }

    /// With no `login`, requests carry only the headers in `config`.
    pub async fn http(
        client: reqwest::Client,
        login: Option<AuthorizationManager>,
        config: StreamableHttpClientTransportConfig,
    ) -> Result<Self, AuthError> {
        let login = match login {
            Some(login) => login,
            None => {
                AuthorizationManager::new_with_oauth_http_client(&*config.uri, Arc::new(NoLogin))
                    .await?
            }
        };
        let client = AuthClient::new(client, login);
        Ok(Self::Http(StreamableHttpClientTransport::with_client(client, config)))
    }
}

struct NoLogin;

impl OAuthHttpClient for NoLogin {
    fn execute(&self, _: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        async { Err("there is no login to renew".into()) }.boxed()
    }
}

impl Transport<RoleClient> for ServerTransport {
    type Error = StreamableHttpError<reqwest::Error>;

    fn name() -> std::borrow::Cow<'static, str> {
        "MCP".into()
    }

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        match self {
            Self::Pipes(pipes) => pipes.send(message).err_into().boxed(),
            Self::Http(http) => http.send(message).boxed(),
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        match self {
            Self::Pipes(pipes) => pipes.receive().await,
            Self::Http(http) => http.receive().await,
        }
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        match self {
            Self::Pipes(pipes) => Ok(pipes.close().await?),
            Self::Http(http) => http.close().await,
        }
    }
}
