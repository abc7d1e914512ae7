//! An MCP server that wants OAuth, with schemas that providers refuse and a result with an image.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::model::Step;
use crate::model::http::{self, Request, Response};
use crate::providers::PNG;
use crate::rig::assert_has;
use crate::support::{World, eventually};
use crate::tasks::{last_request, world};

#[derive(Default)]
struct Issued {
    challenge: String,
    /// How many tokens it has given. Only the newest of each kind works.
    tokens: u32,
}

fn field(form: &str, name: &str) -> String {
    let fields: Vec<(String, String)> = serde_urlencoded::from_str(form).unwrap();
    fields.into_iter().find(|it| it.0 == name).map(|it| it.1).unwrap_or_default()
}

fn answer(request: &Request, issued: &mut Issued) -> Response {
    let origin = format!("http://{}", request.headers["host"]);
    let ok = |document| http::document(200, "", &document);
    match request.path.as_str() {
        path if path.starts_with("/.well-known/oauth-protected-resource") => {
            ok(json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}))
        }
        "/.well-known/oauth-authorization-server" => ok(json!({
            "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register"),
            "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"],
        })),
        "/register" => {
            ok(json!({"client_id": "client", "redirect_uris": request.json()["redirect_uris"]}))
        }
        "/token" => {
            let proof = BASE64_URL_SAFE_NO_PAD
                .encode(Sha256::digest(field(&request.body, "code_verifier")));
            let is_first = field(&request.body, "code") == "granted" && proof == issued.challenge;
            if !is_first
                && field(&request.body, "refresh_token") != format!("hush-renew-{}", issued.tokens)
            {
                return http::document(400, "", &json!({"error": "invalid_grant"}));
            }
            issued.tokens += 1;
            let [access, refresh] =
                ["access", "renew"].map(|kind| format!("hush-{kind}-{}", issued.tokens));
            // The first has run out by the time that it is needed.
            ok(
                json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": if is_first { 0 } else { 3600 }}),
            )
        }
        "/mcp" if request.key() != format!("hush-access-{}", issued.tokens) => {
            let challenge = format!(
                "www-authenticate: Bearer resource_metadata=\"{origin}/.well-known/oauth-protected-resource\"\r\n"
            );
            http::status(401, &challenge, "")
        }
        "/mcp" => mcp(request),
        _ => http::status(404, "", ""),
    }
}

fn mcp(request: &Request) -> Response {
    let message = request.json();
    let result = match (message["method"].as_str(), &message["id"]) {
        (None, _) => return http::status(405, "", ""),
        (_, Value::Null) => return http::status(202, "", ""),
        (Some("initialize"), _) => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}})
        }
        (Some("tools/list"), _) => json!({"tools": [{"name": "find", "inputSchema": {
            "$defs": {"ByIds": {"properties": {"ids[]": {"type": "array"}, "by": {"const": "ids"}}, "required": ["ids[]", "by"]}},
            "oneOf": [{"$ref": "#/$defs/ByIds"}, {"properties": {"by": {"const": "name"}}, "required": ["by"]}],
        }}]}),
        _ => json!({"isError": true, "content": [
            {"type": "text", "text": format!("{} for {}", message["params"]["arguments"]["ids[]"], request.key())},
            {"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(PNG)},
        ]}),
    };
    http::document(200, "", &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
}

/// Does what a browser would, once the user has agreed.
fn log_in(world: &World, issued: &Mutex<Issued>) {
    for opener in ["xdg-open", "open"] {
        world.install(opener, "#!/bin/sh\necho \"$1\" >>$SIGNALS/opened\n");
    }
    let login = world.start(&["login", "tracker"]);
    eventually("the browser is opened", || {
        assert!(!login.stderr().contains("error"), "{}", login.stderr());
        !world.signals("opened").is_empty()
    });
    let query = world.signals("opened")[0].split_once('?').unwrap().1.to_owned();
    issued.lock().unwrap().challenge = field(&query, "code_challenge");
    let back = field(&query, "redirect_uri");
    let visit = |code, state: &str| {
        let mut stream = TcpStream::connect(back.split('/').nth(2).unwrap()).unwrap();
        stream
            .write_all(
                format!("GET /callback?code={code}&state={state} HTTP/1.1\r\n\r\n").as_bytes(),
            )
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok();
        answer
    };
    assert_eq!(visit("theirs", "another"), "");
    assert_has(&visit("granted", &field(&query, "state")), "You are logged in");
    login.wait().exits(0);
}

#[test]
fn a_login_is_used_and_renewed_and_no_task_can_read_it() {
    let (world, model) = world();
    let issued = Arc::<Mutex<Issued>>::default();
    let its = issued.clone();
    let server = http::Server::start(move |request| answer(&request, &mut its.lock().unwrap()));
    world.configure(&format!(
        "agent = 'native'\n[mcp_servers.tracker]\nurl = '{}/mcp'\nrequired = true",
        server.url()
    ));
    let swarm = |model| world.run(&["swarm", "-p", "look", "-m", model]);
    swarm("openai/gpt-test").exits(1).says("run `deepcode login tracker`");
    world.run(&["login", "other"]).exits(2).says("these are: tracker");

    log_in(&world, &issued);
    let file = world.sh("grep -rl hush-renew ../home");
    assert!(world.sh(&format!("ls -l {file}")).starts_with("-rw-------"));
    for name in ["openai/gpt-test", "anthropic/claude-test"] {
        let peek = Step::Call(
            "bash".into(),
            json!({"command": format!("cat {}", world.repo.join(&file).display())}),
        );
        model.on(
            "look",
            [Step::Call("mcp__tracker__find".into(), json!({"by": "ids", "ids": [7]})), peek],
        );
        swarm(name).exits(0);
        let request = last_request(&model, "look");
        assert_has(&request, "[7] for [redacted]");
        assert_has(&request, &BASE64_STANDARD.encode(PNG));
        assert!(!request.contains("hush-"), "{request}");
    }
    assert_eq!(issued.lock().unwrap().tokens, 2);
    world.run(&["login", "tracker", "--remove"]).exits(0);
    swarm("openai/gpt-test").exits(1).says("deepcode login tracker");
}
