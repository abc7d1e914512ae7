//! Who may talk to the server, and what the browser may do with its answers.
//!
//! The token is only ever in memory and in the link that is printed. It travels in a header, as a
//! cookie would also go to a task's own server on another port.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

/// How long a browser has to start.
const CODE_LIFETIME: Duration = Duration::from_mins(2);

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types server",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub struct Access {
    pub port: u16,
    pub token: String,
    code: Mutex<Option<(String, Instant)>>,
}

fn secret() -> io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn bears(headers: &HeaderMap, secret: &str) -> bool {
    let given = headers.get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    given.ct_eq(format!("Bearer {secret}").as_bytes()).into()
}

impl Access {
    pub fn new(port: u16) -> io::Result<Self> {
        Ok(Self { port, token: secret()?, code: Mutex::default() })
    }

    /// What a browser is started with, since any process can read its arguments. It gets the token once.
    pub fn new_code(&self) -> io::Result<String> {
        let code = secret()?;
        *self.code.lock() = Some((code.clone(), Instant::now()));
        Ok(code)
    }

    /// A name that was made to resolve to loopback, or a page from another port, fails this.
    fn is_own(&self, headers: &HeaderMap) -> bool {
        let port = if self.port == 80 { String::new() } else { format!(":{}", self.port) };
        let is_all = |name, value: String| headers.get_all(name).iter().all(|it| *it == value);
        headers.contains_key(header::HOST)
            && ["127.0.0.1", "localhost"].iter().any(|name| {
                is_all(header::HOST, format!("{name}{port}"))
                    && is_all(header::ORIGIN, format!("http://{name}{port}"))
            })
    }
}

/// For every request.
pub async fn check_origin(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match access.is_own(request.headers()) {
        true => next.run(request).await,
        false => {
            let port = access.port;
            let text = format!(
                "deepcode answers only its own page, at http://127.0.0.1:{port}.\n\
                 Through SSH, use the same port at both ends: ssh -L {port}:127.0.0.1:{port} HOST\n"
            );
            (StatusCode::FORBIDDEN, text).into_response()
        }
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

/// For every request but those for the page's own files, which say nothing of the repository.
pub async fn check_token(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    match bears(request.headers(), &access.token) {
        true => next.run(request).await,
        false => StatusCode::UNAUTHORIZED.into_response(),
    }
}

/// The token is taken too, so that a page can tell an old link from the present one.
pub async fn redeem_code(State(access): State<Arc<Access>>, headers: HeaderMap) -> Response {
    let code = access.code.lock().take_if(|(code, _)| bears(&headers, code));
    match code.is_some_and(|(_, made)| made.elapsed() < CODE_LIFETIME)
        || bears(&headers, &access.token)
    {
        true => access.token.clone().into_response(),
        false => StatusCode::UNAUTHORIZED.into_response(),
    }
}
