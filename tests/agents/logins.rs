//! Finding a login, keeping it alive, and keeping it from the model's commands.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use deepcode_worker::TurnEnd;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::model::{Gate, Step, run, say};
use crate::user::{Agent, KEY, snapshot, support_file, write};

for_both_agents!(
    the_key_reaches_the_service_but_not_the_commands,
    a_missing_login_is_found_before_any_request,
    health_names_the_version_and_the_login,
    the_login_to_an_mcp_server_is_renewed,
);

/// A ChatGPT access token for the account "one", which its last part tells from others.
fn token(name: &str, expired: bool) -> String {
    let claims = json!({
        "exp": if expired { 1000_u64 } else { 9_000_000_000 },
        "https://api.openai.com/auth": { "chatgpt_account_id": "one", "chatgpt_user_id": "me" },
    });
    format!("e30.{}.{name}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// Leads Claude Code's HTTPS requests to the scripted model, until it is dropped.
pub struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Bench {
    /// Replaces Claude Code's key with a subscription, whose token "old" is renewed as "new".
    pub fn subscribe_to_claude(&mut self, expired: bool) -> Proxy {
        let [key, certificate] = ["key.pem", "certificate.pem"].map(|f| self.user.root.join(f));
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
        openssl.args(["-subj", "/CN=scripted", "-addext"]);
        openssl.arg("subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com");
        openssl.arg("-keyout").arg(&key).arg("-out").arg(&certificate);
        assert!(openssl.output().unwrap().status.success());

        let mut node = Command::new("node");
        node.arg(support_file("https_proxy.mjs")).arg(self.user.model.port().to_string());
        let mut proxy =
            Proxy(node.args([&key, &certificate]).stdout(Stdio::piped()).spawn().unwrap());
        let port = BufReader::new(proxy.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        self.user.set("HTTPS_PROXY", format!("http://127.0.0.1:{port}"));
        self.user.set("NODE_EXTRA_CA_CERTS", certificate);
        self.user.unset("ANTHROPIC_API_KEY");

        let renewed = json!({
            "access_token": "new",
            "refresh_token": "second",
            "expires_in": 28_800,
            "scope": "user:inference user:profile",
        });
        self.user.model.route("/v1/oauth/token", renewed);
        self.store_claude_login(expired);
        proxy
    }

    fn store_claude_login(&self, expired: bool) {
        let tomorrow = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 86_400) * 1000;
        let login = json!({ "claudeAiOauth": {
            "accessToken": "old",
            "refreshToken": "first",
            "expiresAt": if expired { 1000 } else { tomorrow },
            "scopes": ["user:inference", "user:profile"],
            "subscriptionType": "max",
        }});
        write(&self.user.home.join(".claude/.credentials.json"), login);
    }

    /// Replaces Codex's key with a subscription, whose token "old" is renewed as "new".
    fn subscribe_to_codex(&mut self, store: &str, expired: bool) {
        let url = self.user.model.url();
        let top = format!("cli_auth_credentials_store = '{store}'\nchatgpt_base_url = '{url}'");
        self.user.configure_codex(&top, "requires_openai_auth = true");
        let tokens = json!({
            "id_token": token("identity", false),
            "access_token": token("old", expired),
            "refresh_token": "first",
            "account_id": "one",
        });
        let login = json!({ "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
        write(&self.user.home.join(".codex/auth.json"), login);

        self.user.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{url}/token"));
        self.exec_env.pass_env.push("CODEX_REFRESH_TOKEN_URL_OVERRIDE".to_owned());
        let renewed = json!({ "access_token": token("new", false), "refresh_token": "second" });
        self.user.model.route("/token", renewed);
        let account = json!({
            "id": "one",
            "workspace_backend_origin": "NO_CONSTRAINT",
            "account_routing_override": "NO_CONSTRAINT",
        });
        self.user.model.route("/api/codex/accounts/check", json!({ "accounts": [account] }));
    }

    fn stored(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.user.home.join(file)).unwrap()).unwrap()
    }
}

fn the_key_reaches_the_service_but_not_the_commands(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.set("TENANT_TOKEN", "dummy-tenant");
    bench.user.set("PASSED_TOKEN", "passed");
    bench.user.set("PRIVATE", "dummy-private");
    bench.user.set("RUST_LOG", "mine");
    bench.exec_env.pass_env = vec!["PASSED_TOKEN".to_owned()];
    let provider = "env_key = 'SCRIPTED_API_KEY'\nenv_http_headers.x-tenant = 'TENANT_TOKEN'";
    let policies = ["exclude = ['PRIVATE']", "filters.PRIVATE = 'exclude'"];
    for policy in policies {
        bench.user.configure_codex(&format!("shell_environment_policy.{policy}"), provider);
        write(&bench.user.root.join("before.sh"), "unset PRIVATE");
        bench.user.set("CLAUDE_ENV_FILE", bench.user.root.join("before.sh"));
        bench.user.model.require_key(KEY);
        bench.user.model.on("look", [run("env > seen")]);

        bench.turn("look").assert_answer("done");
        let seen = bench.read("seen");
        assert!(seen.contains("PASSED_TOKEN=passed") && seen.contains("RUST_LOG=mine"), "{seen}");
        assert!(!seen.contains("dummy-") && !seen.contains("LOG_FORMAT"), "{seen}");
    }
    if agent == Agent::Codex {
        assert_eq!(bench.user.model.requests()[0].headers["x-tenant"], "dummy-tenant");
    }
    assert!(snapshot(&bench.next.state_dir).values().all(|content| !content.contains(KEY)));
}

fn a_missing_login_is_found_before_any_request(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.unset(agent.key_variable());
    let providers = [
        ("env_key = 'SCRIPTED_API_KEY'", "set SCRIPTED_API_KEY"),
        ("requires_openai_auth = true", "codex login"),
    ];
    for (provider, remedy) in providers {
        bench.user.configure_codex("", provider);
        bench.next.conversation = None;
        let remedy = agent.pick("claude auth login", remedy);
        let outcome = bench.recorded("no-login", |bench| bench.turn("work"));
        let TurnEnd::LoginFailed { reason } = &outcome.end else { panic!("{outcome:#?}") };
        assert!(reason.contains(remedy), "{reason}");
        let cause = bench.health().login.unwrap_err();
        assert!(cause.contains(remedy), "{cause}");
    }
    assert!(bench.user.model.requests().is_empty());
}

fn health_names_the_version_and_the_login(agent: Agent) {
    let bench = Bench::new(agent);
    let before = snapshot(&bench.user.home.join(".codex"));
    let health = bench.health();
    let documented = include_str!("../../docs/agents.md");
    assert!(documented.contains(&format!("| {} |", health.version.unwrap())));
    assert!(health.login.unwrap().contains(agent.key_variable()));
    assert!(bench.user.model.requests().is_empty());
    assert_eq!(snapshot(&bench.user.home.join(".codex")), before);
    assert!(!bench.user.home.join(".claude.json").exists());
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_renews_an_expired_login_once_for_all_agents() {
    let mut bench = Bench::new(Agent::Claude);
    let _proxy = bench.subscribe_to_claude(true);
    bench.user.model.require_key("new");
    let mut others = [(); 2].map(|()| Bench::new(Agent::Claude));
    others.iter_mut().for_each(|other| other.user.env = bench.user.env.clone());
    std::thread::scope(|scope| {
        for one in others.iter_mut().chain([&mut bench]) {
            scope.spawn(|| one.turn("work").assert_answer("done"));
        }
    });
    assert_eq!(bench.user.model.requests_to("/v1/oauth/token").len(), 1);
    assert_eq!(
        bench.stored(".claude/.credentials.json")["claudeAiOauth"]["refreshToken"],
        "second"
    );
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_renews_a_login_that_expires_during_the_turn() {
    let mut bench = Bench::new(Agent::Claude);
    let _proxy = bench.subscribe_to_claude(false);
    let gate = Gate::default();
    let spoil = run("echo spoilt > ~/.claude/.credentials.json");
    bench.user.model.on("work", [Step::Wait(gate.clone()), spoil, say("worked")]);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            bench.store_claude_login(true);
            bench.user.model.require_key("new");
            gate.open();
        });
        let claude = deepcode_worker::Claude { program: bench.program.clone() };
        bench.take(&claude, "work", &deepcode_worker::Stop::new(), |_| {})
    });
    outcome.assert_answer("worked");
    outcome.assert_responses(2);
    assert_eq!(
        bench.stored(".claude/.credentials.json")["claudeAiOauth"]["refreshToken"],
        "second"
    );
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_gives_up_on_a_revoked_login() {
    let mut bench = Bench::new(Agent::Claude);
    let _proxy = bench.subscribe_to_claude(false);
    bench.user.model.require_key("none of them");
    let outcome = bench.turn("work");
    assert!(matches!(outcome.end, TurnEnd::LoginFailed { .. }), "{outcome:#?}");
}

fn the_login_to_an_mcp_server_is_renewed(agent: Agent) {
    let mut bench = Bench::new(agent);
    let base = bench.user.model.url();
    let url = format!("{base}/mcp");
    let server = format!(r#"{{"type":"http","url":"{url}","headers":{{}}}}"#);
    let profile = format!(r#"{{"mcpServers":{{"wiki":{server}}}}}"#);
    write(&bench.user.home.join(".claude.json"), profile);
    let top = format!("mcp_oauth_credentials_store = 'file'\nmcp_servers.wiki.url = '{url}'");
    bench.user.configure_codex(&top, "env_key = 'SCRIPTED_API_KEY'");

    // Both CLIs file a server's tokens under a digest of its settings.
    write(&bench.user.root.join("server"), server);
    let digest = Command::new("sha256sum").arg(bench.user.root.join("server")).output().unwrap();
    let name = format!("wiki|{}", String::from_utf8_lossy(&digest.stdout[..16]));
    let claude = json!({ "mcpOAuth": { &name: {
        "serverName": "wiki", "serverUrl": url, "clientId": "client",
        "accessToken": "old", "refreshToken": "first", "expiresAt": 1000,
    }}});
    let codex = json!({ &name: {
        "server_name": "wiki", "server_url": url, "client_id": "client", "issuer": base,
        "access_token": "old", "refresh_token": "first", "expires_at": 1000,
    }});
    let file = format!(".{}/.credentials.json", agent.name());
    write(&bench.user.home.join(&file), agent.pick(claude, codex));

    let endpoints = json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}/authorize"),
        "token_endpoint": format!("{base}/token"),
        "response_types_supported": ["code"],
    });
    let resource = json!({ "resource": url, "authorization_servers": [base] });
    let renewed = json!({
        "access_token": "new", "refresh_token": "second",
        "token_type": "Bearer", "expires_in": 3600,
    });
    bench.user.model.route("/.well-known/oauth-authorization-server", endpoints);
    bench.user.model.route("/.well-known/oauth-protected-resource/mcp", resource);
    bench.user.model.route("/token", renewed);

    bench.turn("work").assert_answer("done");
    assert!(bench.stored(&file).to_string().contains(r#""second""#));
    let posts = bench.user.model.requests_to("/mcp").into_iter().rfind(|r| r.method == "POST");
    assert_eq!(posts.unwrap().key(), "new");
    assert_eq!(bench.user.model.requests_to("/token").len(), 1);
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_gets_cloud_credentials_only_when_that_cloud_is_switched_on() {
    let mut bench = Bench::new(Agent::Claude);
    bench.user.set("AWS_BEARER_TOKEN_BEDROCK", "dummy-cloud");
    bench.user.model.on("look", [run("cat /proc/$PPID/environ > seen")]);
    bench.turn("look").assert_answer("done");
    assert!(bench.read("seen").contains(KEY) && !bench.read("seen").contains("dummy-cloud"));

    let env = json!({
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": bench.user.model.url(),
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    });
    write(&bench.user.home.join(".claude/settings.json"), json!({ "env": env }));
    (bench.next.conversation, bench.next.model) = (None, Some("cloud".to_owned()));
    bench.turn("look");
    let requests = bench.user.model.requests_to("/model/cloud/invoke-with-response-stream");
    assert_eq!(requests[0].key(), "dummy-cloud");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_renews_a_login_that_has_expired_or_is_refused() {
    // With no keyring to be had, `auto` falls back on the file, but is read as a keyring is.
    for (store, expired) in [("file", true), ("file", false), ("auto", true), ("auto", false)] {
        let mut bench = Bench::new(Agent::Codex);
        bench.subscribe_to_codex(store, expired);
        bench.user.model.require_key(&token("new", false));
        bench.user.model.on("work", [run("echo spoilt > ~/.codex/auth.json"), say("worked")]);
        let config = fs::read(bench.user.home.join(".codex/config.toml")).unwrap();

        bench.turn("work").assert_answer("worked");
        assert_eq!(bench.user.model.requests().pop().unwrap().headers["chatgpt-account-id"], "one");
        assert_eq!(bench.stored(".codex/auth.json")["tokens"]["refresh_token"], "second");
        assert_eq!(bench.health().login.unwrap(), "logged in with ChatGPT");
        bench.turn("go on").assert_answer("done");
        assert_eq!(bench.user.model.requests_to("/token").len(), 1, "{store}, {expired}");
        assert_eq!(fs::read(bench.user.home.join(".codex/config.toml")).unwrap(), config);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_gives_up_on_a_revoked_login() {
    let mut bench = Bench::new(Agent::Codex);
    bench.subscribe_to_codex("file", false);
    bench.user.model.require_key("none of them");
    let outcome = bench.turn("work");
    assert!(matches!(outcome.end, TurnEnd::LoginFailed { .. }), "{outcome:#?}");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_uses_a_stored_api_key() {
    for store in ["file", "auto"] {
        let mut bench = Bench::new(Agent::Codex);
        let top = format!("cli_auth_credentials_store = '{store}'");
        bench.user.configure_codex(&top, "requires_openai_auth = true");
        let login = json!({ "auth_mode": "apikey", "OPENAI_API_KEY": "stored" });
        write(&bench.user.home.join(".codex/auth.json"), login);
        bench.user.model.require_key("stored");
        bench.turn("work").assert_answer("done");
    }
}
