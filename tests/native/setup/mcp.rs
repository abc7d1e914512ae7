use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{SERVER, compose, notices};
use crate::rig::{Rig, assert_has, failure, playing};
use crate::tasks::MODEL;

fn with_servers(rig: &mut Rig, servers: Value) {
    rig.write("server.py", SERVER);
    rig.write(
        "../../home/.claude.json",
        json!({ "numStartups": 3, "mcpServers": servers }).to_string(),
    );
    compose(rig, "standard", json!({}));
}

#[tokio::test]
#[ignore = "needs python3"]
async fn every_page_is_listed_and_servers_that_fail_are_reported() {
    let mut rig = Rig::offline();
    with_servers(
        &mut rig,
        json!({
            "good": {
                "type": "stdio", "command": "python3", "args": ["server.py"],
                "env": { "WHO": "${NOBODY:-world}", "TOKEN": 7 }, "tool_timeout_sec": 5,
            },
            "dies": { "command": "sh", "args": ["-c", "echo no licence >&2"] },
            "mute": { "command": "sh", "args": ["-c", "exec flock mute sleep 600"], "startup_timeout_sec": 3 },
            "absent": { "command": "no-such-program" },
            "unset": { "command": "true", "args": ["${NOT_SET}"] },
            "old": { "type": "sse", "url": "http://127.0.0.1/sse" },
        }),
    );
    let tools = ["mcp__good__greet", "mcp__good__hang", "mcp__good__crash", "mcp__good__greet"];
    let results = rig.call(&tools.map(|tool| (tool, json!({})))).await;
    assert_eq!(results[0], "hello world 7");
    results[1..].iter().for_each(|result| assert_has(result, "The MCP server failed"));
    for cause in
        ["no licence", "not ready after 3", "was not found", "NOT_SET is not set", "type is `sse`"]
    {
        assert_has(&notices(&rig), cause);
    }
    // Its lock is free only if it has been ended.
    std::fs::File::open(rig.path("mute")).unwrap().try_lock().unwrap();
}

#[tokio::test]
async fn a_required_server_that_fails_ends_the_turn_before_the_first_request() {
    let (server, mut rig) = playing(MODEL, []);
    with_servers(&mut rig, json!({ "db": { "command": "false", "required": true } }));
    assert_has(&failure(rig.turn("go").await), "the required MCP server `db` failed");
    assert!(server.bodies().is_empty());
}

/// A streamable HTTP server whose one tool tells the headers of its call, as an event.
fn http_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let length =
                head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let message: Value =
                serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
            let result = match message["method"].as_str() {
                Some("initialize") => json!({
                    "protocolVersion": "2025-06-18", "capabilities": { "tools": {} },
                    "serverInfo": { "name": "test", "version": "1" },
                }),
                Some("tools/list") => {
                    json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object" } }] })
                }
                _ => json!({ "content": [{ "type": "text", "text": head.join("\n") }] }),
            };
            let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
            let (status, body) = match (&message["method"], &message["id"]) {
                _ if !head.iter().any(|it| it == "authorization: Bearer hush-0123456789") => {
                    (401, String::new())
                }
                (Value::Null, _) => (405, String::new()),
                (_, Value::Null) => (202, String::new()),
                _ => (200, format!("event: message\ndata: {answer}\n\n")),
            };
            let headers =
                "connection: close\r\nmcp-session-id: s1\r\ncontent-type: text/event-stream";
            write!(stream, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").ok();
        }
    });
    url
}

#[tokio::test]
async fn an_http_server_gets_headers_and_a_token_from_the_environment() {
    let (mut rig, url) = (Rig::offline(), http_server());
    rig.exec_env.inherited.push(("WEB_TOKEN".into(), "hush-0123456789".into()));
    with_servers(
        &mut rig,
        json!({
            "a": { "type": "http", "url": url, "bearer_token_env_var": "WEB_TOKEN", "headers": { "X-Team": "blue" } },
            "b": { "url": url, "headers": { "Authorization": "Bearer ${WEB_TOKEN}" } },
            "stranger": { "url": url },
        }),
    );
    let results = rig.call(&[("mcp__a__echo", json!({})), ("mcp__b__echo", json!({}))]).await;
    assert_has(&results[0], "x-team: blue");
    results.iter().for_each(|result| assert_has(result, "authorization: Bearer [redacted]"));
    assert_has(&notices(&rig), "`stranger` is left out");
}
