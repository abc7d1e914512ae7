//! The loopback HTTP server behind every scripted model, in the tests and in the benchmarks.
#![allow(dead_code, reason = "each test program uses a part of it")]

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::Value;

/// Serves until it is dropped.
pub struct Server {
    address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Server {
    /// Gives each request to `answer`, on a thread for each connection.
    pub fn start(answer: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), closed: Arc::default() };
        let (closed, answer) = (server.closed.clone(), Arc::new(answer));
        thread::spawn(move || {
            let open = listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst));
            for stream in open.flatten() {
                let answer = answer.clone();
                // Tests stop clients in mid-request, so neither direction has to succeed.
                thread::spawn(move || serve(&stream, &*answer));
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: &TcpStream, answer: &dyn Fn(Request) -> Response) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        match answer(Request::read(&mut reader)?) {
            Response::Raw(bytes) => return stream.write_all(bytes.as_bytes()),
            Response::KeepAlive(bytes) => stream.write_all(bytes.as_bytes())?,
            Response::Silence => return reader.read(&mut [0]).map(drop),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Without the query.
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = reader.lines().map_while(Result::ok);
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut words = first.split([' ', '?']).map(str::to_owned);
        let (method, path) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
        let headers: HashMap<_, _> = lines
            .map_while(|line| {
                let (name, value) = line.split_once(':')?;
                Some((name.to_lowercase(), value.trim().to_owned()))
            })
            .collect();
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self { method, path, headers, body: String::from_utf8(body).map_err(io::Error::other)? })
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The API key or the bearer token.
    pub fn key(&self) -> &str {
        let header = self.headers.get("x-api-key").or(self.headers.get("authorization"));
        header.map_or("", |value| value.trim_start_matches("Bearer "))
    }
}

#[derive(Clone)]
pub enum Response {
    /// All of an HTTP response, after which the connection is closed.
    Raw(String),
    /// All of a response that gives its length, after which the connection stays open.
    KeepAlive(String),
    /// Nothing, until the client hangs up.
    Silence,
}

/// Each of `headers` ends in CRLF.
pub fn status(code: u16, headers: &str, body: &str) -> Response {
    Response::Raw(format!("HTTP/1.1 {code} X\r\nconnection: close\r\n{headers}\r\n{body}"))
}

pub fn document(code: u16, headers: &str, document: &Value) -> Response {
    status(code, &format!("content-type: application/json\r\n{headers}"), &document.to_string())
}

pub fn events(events: impl IntoIterator<Item = Value>) -> Response {
    status(200, "content-type: text/event-stream\r\n", &frames(events))
}

/// Server-sent events, each named after its `type` if it has one. A string is sent as it is.
pub fn frames(events: impl IntoIterator<Item = Value>) -> String {
    let frame = |event: Value| match (event.as_str(), event["type"].as_str()) {
        (Some(raw), _) => format!("data: {raw}\n\n"),
        (None, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        (None, None) => format!("data: {event}\n\n"),
    };
    events.into_iter().map(frame).collect()
}
