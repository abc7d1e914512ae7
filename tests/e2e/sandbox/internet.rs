//! A name server and web servers, which stand for everything outside the machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::sync::{Arc, Mutex, Once};
use std::thread;

/// `.ci/sandbox` puts these addresses on the loopback interface.
const ZONES: [(&str, [u8; 4]); 3] = [
    (".public.test", [203, 0, 113, 7]),
    (".private.test", [10, 9, 9, 9]),
    (".loop.test", [127, 0, 0, 1]),
];

static LOOKED_UP: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn was_looked_up(name: &str) -> bool {
    LOOKED_UP.lock().unwrap().iter().any(|known| known == name)
}

pub fn start() {
    static STARTED: Once = Once::new();
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let is_alone = devices.matches(':').count() == 1 && UdpSocket::bind("203.0.113.7:0").is_ok();
    assert!(is_alone, "these tests need a network of their own: run .ci/sandbox");
    STARTED.call_once(|| {
        let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((_, from)) = socket.recv_from(&mut query) {
                socket.send_to(&answer(&query), from).ok();
            }
        });
    });
}

fn answer(query: &[u8]) -> Vec<u8> {
    let end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap();
    let name: String =
        query[13..end].iter().map(|byte| if *byte < 32 { '.' } else { *byte as char }).collect();
    let zone = ZONES.iter().find(|(ending, _)| name.ends_with(ending));
    LOOKED_UP.lock().unwrap().push(name);
    let address = zone.filter(|_| query[end + 2] == 1).map(|(_, address)| address);
    let head = [
        0x81,
        if zone.is_some() { 0x80 } else { 0x83 },
        0,
        1,
        0,
        address.is_some().into(),
        0,
        0,
        0,
        0,
    ];
    let record =
        address.map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4], &address[..]].concat());
    [&query[..2], &head, &query[12..end + 5], &record.unwrap_or_default()].concat()
}

/// Listens at every address, and gives one answer to every request.
pub struct Site {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn new() -> Self {
        Self::saying("hello")
    }

    /// `{path}` in `body` is the path that was asked for, without its slashes.
    pub fn saying(body: &str) -> Self {
        let (listener, body) = (TcpListener::bind("0.0.0.0:0").unwrap(), body.to_owned());
        let site = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = Arc::clone(&site.requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                let body = body.replace("{path}", path.trim_matches('/'));
                requests.lock().unwrap().extend((!head.is_empty()).then(|| head.join("\n")));
                let length = body.len();
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}").ok();
            }
        });
        site
    }

    /// The head of each.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
