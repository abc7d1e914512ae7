//! The listener and its routes. Whatever blocks runs on another thread.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::Listener;
use axum::{Json, Router};
use deepcode_orchestrator::{ReservedPort, Workspace};
use deepcode_report::markup::STYLE;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;

use crate::access::{self, Access};
use crate::action::Action;
use crate::address::{Address, query};
use crate::app::App;
use crate::conversation::Earlier;
use crate::diff::RowsRequest;
use crate::error::{Error, Explain, Result};
use crate::live;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("../page/", $name)))),*]
    };
}

const FILES: [(&str, &str); 13] = files![
    "actions.js",
    "app.css",
    "comments.js",
    "connection.js",
    "diff.css",
    "dom.js",
    "forms.js",
    "icon.svg",
    "index.html",
    "keys.js",
    "main.js",
    "screen.js",
    "waiting.js",
];

/// It serves until the process ends. Runs have processes of their own.
pub struct Server {
    access: Arc<Access>,
    app: Arc<App>,
    _reserved: ReservedPort,
}

impl Server {
    /// With `port` 0, the system chooses one.
    pub fn start(workspace: Workspace, port: u16, explain: Explain) -> Result<Self> {
        workspace.refuse_nesting()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|cause| Error::Listen { port, cause })?;
        let access = Arc::new(Access::new(listener.local_addr()?.port())?);
        let reserved = ReservedPort::new(access.port)?;
        let app = Arc::new(App::new(workspace, explain)?);
        let routes = routes(&access, Arc::clone(&app));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        thread::Builder::new()
            .name("web".into())
            .spawn(move || runtime.block_on(serve(listener, routes)))?;
        Ok(Self { access, app, _reserved: reserved })
    }

    /// The link for a person. Its token is in the fragment, which no request carries.
    pub fn url(&self, address: &Address) -> String {
        self.link(&format!("token={}", self.access.token), address)
    }

    /// A link that works once, for the command line of a browser.
    pub fn url_for_one_use(&self, address: &Address) -> Result<String> {
        Ok(self.link(&format!("code={}", self.access.new_code()?), address))
    }

    /// Whether any page is connected.
    pub fn is_watched(&self) -> bool {
        self.app.streams.load(Ordering::Relaxed) > 0
    }

    fn link(&self, key: &str, address: &Address) -> String {
        let fragment = format!("{key}&{}", query(address));
        format!("http://127.0.0.1:{}/#{}", self.access.port, fragment.trim_end_matches('&'))
    }
}

fn routes(access: &Arc<Access>, app: Arc<App>) -> Router {
    let mut routes = Router::new()
        .route("/live", get(live::stream))
        .route("/rows", get(rows))
        .route("/earlier", get(earlier))
        .route("/action", post(act))
        .route_layer(from_fn_with_state(Arc::clone(access), access::check_token))
        .with_state(app)
        .route("/token", post(access::redeem_code).with_state(Arc::clone(access)));
    for (path, text) in FILES.into_iter().chain([("/report.css", STYLE)]) {
        let (path, kind) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            Some("svg") => (path, "image/svg+xml"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        routes = routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    routes.layer(from_fn_with_state(Arc::clone(access), access::check_origin))
}

/// `axum::serve` would also speak HTTP/2, which no browser uses without TLS.
async fn serve(mut listener: tokio::net::TcpListener, routes: Router) {
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        stream.set_nodelay(true).ok();
        let service = TowerToHyperService::new(routes.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn rows(State(app): State<Arc<App>>, Query(request): Query<RowsRequest>) -> Response {
    answer(app, move |app| Ok(request.render(&app.workspace_of(&request.run)?)?.into_string()))
        .await
}

async fn earlier(State(app): State<Arc<App>>, Query(request): Query<Earlier>) -> Response {
    answer(app, move |app| request.blocks(app)).await
}

async fn act(State(app): State<Arc<App>>, Json(action): Json<Action>) -> Response {
    answer(app, move |app| {
        let outcome = action.carry_out(app);
        app.actions.fetch_add(1, Ordering::Relaxed);
        outcome
    })
    .await
}

async fn answer<T: Serialize + Send + 'static>(
    app: Arc<App>,
    work: impl FnOnce(&App) -> Result<T> + Send + 'static,
) -> Response {
    match deepcode_orchestrator::spawn_blocking(move || work(&app).map_err(app.explain)).await {
        Ok(Ok(body)) => Json(body).into_response(),
        Ok(Err(problem)) => (StatusCode::CONFLICT, Json(problem)).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
