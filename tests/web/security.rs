//! One test for each of the page's security rules.

use std::net::TcpStream;

use serde_json::json;

use crate::model::{run, say};
use crate::site::{Page, Site, with_agent};
use crate::support::{World, eventually, task};

const PRIVATE: [&str; 4] = ["GET /live", "GET /rows", "GET /earlier", "POST /action"];

#[test]
fn it_listens_on_one_loopback_address_only() {
    let world = World::new();
    let site = Site::start(&world);
    assert!(TcpStream::connect(("127.0.0.1", site.port)).is_ok());
    // On Linux this is loopback too, and reaches whatever listens on every address.
    let other = ([127, 0, 0, 2], site.port).into();
    assert!(TcpStream::connect_timeout(&other, std::time::Duration::from_secs(2)).is_err());
    let again = world.run(&["web", "--no-open", "--port", &site.port.to_string()]);
    again.exits(2).says("cannot listen on port").says("--port");
}

#[test]
fn every_read_and_action_needs_the_token_in_its_header() {
    let world = World::new();
    let site = Site::start(&world);
    let (token, other) = (&site.token, Site::start(&world));
    for request in PRIVATE.into_iter().chain(["POST /token"]) {
        for header in [
            "accept: */*".into(),
            "authorization: Bearer ".into(),
            other.bearer(),
            format!("authorization: Bearer {}", &token[1..]),
            format!("cookie: token={token}"),
        ] {
            let (status, _) =
                site.raw(&format!("{request}?token={token}"), &[site.host(), header], "");
            assert_eq!(status, 401, "{request}");
        }
    }
    assert_eq!(site.raw("GET /live", &[site.host(), site.bearer()], "").0, 200);
    let (status, page) = site.raw("GET /", &[site.host()], "");
    assert!(status == 200 && !page.contains(token) && !page.contains("set-cookie"), "{page}");
}

#[test]
fn host_and_origin_must_be_exactly_its_own() {
    let world = World::new();
    let site = Site::start(&world);
    let port = site.port;
    let status = |request, host: &str, origin: &str| {
        let given = [("host", host), ("origin", origin)].into_iter().filter(|it| !it.1.is_empty());
        let headers: Vec<_> =
            given.map(|(name, it)| format!("{name}: {it}")).chain([site.bearer()]).collect();
        site.raw(request, &headers, "").0
    };
    let own = format!("127.0.0.1:{port}");
    for request in PRIVATE.into_iter().chain(["GET /", "POST /token"]) {
        for host in [
            "",
            "127.0.0.1",
            "127.0.0.1:1",
            &format!("a.test:{port}"),
            &format!("localhost.a.test:{port}"),
        ] {
            assert_eq!(status(request, host, ""), 403, "{request} {host}");
        }
        for origin in [
            "null",
            "http://127.0.0.1:1",
            &format!("https://{own}"),
            &format!("http://{own}.a.test"),
        ] {
            assert_eq!(status(request, &own, origin), 403, "{request} {origin}");
        }
    }
    for host in [own.clone(), format!("localhost:{port}")] {
        assert_eq!(status("GET /live", &host, &format!("http://{host}")), 200);
    }
}

#[test]
fn a_browser_is_started_with_a_code_that_works_once() {
    let world = World::new();
    for opener in ["xdg-open", "open"] {
        world.install(opener, "#!/bin/sh\necho \"$1\" >>$SIGNALS/opened\n");
    }
    let site = Site::with(&world, &[]);
    world.await_signals("opened", 1);
    let link = &world.signals("opened")[0];
    assert!(!link.contains(&site.token));
    let headers =
        [site.host(), format!("authorization: Bearer {}", link.split_once("#code=").unwrap().1)];
    assert_eq!(site.raw("GET /live", &headers, "").0, 401);
    assert!(site.raw("POST /token", &headers, "").1.ends_with(&site.token));
    assert_eq!(site.raw("POST /token", &headers, "").0, 401);
}

#[cfg(target_os = "linux")]
#[test]
fn the_token_is_in_no_file_argument_or_variable() {
    let (world, model) = with_agent("");
    let site = Site::start(&world);
    model.on("go", [run("pause")]);
    let start =
        json!({"do": "start", "prompts": [{"prompt": "go"}], "agent": "native", "review": false});
    assert_eq!(site.post(start).0, 200);
    world.await_signals("paused", 1);
    for (id, _) in world.running() {
        for file in ["cmdline", "environ"] {
            let bytes = std::fs::read(format!("/proc/{id}/{file}")).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(&site.token));
        }
    }
    world.sh(&format!("! grep -rs {} . ../home", site.token));
    world.signal("unpaused");
    world.run(&["wait"]).exits(0);
}

#[test]
fn a_task_cannot_reach_the_server_even_with_its_token_and_an_open_network() {
    let (mut world, model) = with_agent("network = 'open'");
    let site = Site::start(&world);
    world.set("XDG_DATA_HOME", world.root.join("elsewhere"));
    let curl = |port| format!("git ls-remote http://127.0.0.1:{port}/probe 2>&1");
    // git is the one client that every machine has.
    let ran = world.solo(&format!(
        "{}; {}; deepcode web --no-open; true",
        curl(model.port()),
        curl(site.port)
    ));
    assert_eq!(model.requests_to("/probe/info/refs").len(), 1, "another port is open: {ran}");
    assert_eq!(ran.task("a")["refused"][0]["kind"], "reserved", "{ran}");
    assert!(!ran.field("a", "answer").contains("#token="), "{ran}");
}

#[test]
fn the_page_cannot_widen_the_sandbox_beyond_a_refusal() {
    let (world, model) = with_agent("");
    let site = Site::start(&world);
    let config = || world.sh("cat ../home/.config/deepcode/*");
    let (before, run) = (config(), world.solo("true").run_id());
    for denial in [
        json!({"kind": "write", "target": world.root}),
        json!({"kind": "host", "target": "a.test"}),
    ] {
        let (status, answer) =
            site.post(json!({"do": "on_run", "run": run, "action": {"allow": denial}}));
        assert_eq!(status, 409, "{answer}");
    }
    assert_eq!(config(), before);

    model.on("go", [crate::model::run(format!("touch {}/outside", world.repo.display()))]);
    let wider = json!({
        "do": "start", "prompts": [{"prompt": "go", "isolate": false}], "agent": "native", "review": false,
        "sandbox": "danger-full-access", "writable": [world.repo],
    });
    assert_eq!(site.post(wider).0, 200);
    world.run(&["wait"]);
    assert!(model.requests().len() > 1 && !world.repo.join("outside").exists());
}

#[test]
#[ignore = "needs Chromium"]
fn whatever_an_agent_or_a_file_wrote_stays_text() {
    let (world, model) = with_agent("");
    let markup = "<img src=x id=injected><script>window.ran=1</script>";
    model.on(
        "injected",
        [
            run(format!("echo '{markup}' | tee '<img id=injected>.html'")),
            say(format!("{markup}\n\n[link](javascript:ran=1) ![i](http://a.test/i.png)\n\n```html\n{markup}\n```")),
        ],
    );
    let tasks =
        [json!({"name": "a", "prompt": markup}), task("b", &format!("echo '{markup}'; false"))];
    let run = world
        .swarm(json!({"review": true, "check": format!("echo '{markup}'"), "tasks": tasks}))
        .run_id();
    let site = Site::start(&world);
    let page = site.open("");
    page.call("Network.enable", json!({}));
    for (address, selector) in [
        (String::new(), ".origin"),
        (format!("run={run}"), ".need.bad"),
        (format!("run={run}&check=1"), ".stream"),
        (format!("run={run}&task=a"), "#blocks .markdown"),
        (format!("run={run}&task=a&view=review"), ".line"),
    ] {
        page.until("!!localStorage.token");
        page.visit(&address);
        page.sees(selector, "<img src=x id=injected>");
        let found = "[!!window.ran, document.querySelectorAll('#injected, main :is(img, script, [href^=javascript])').length]";
        assert_eq!(page.eval(found), json!([false, 0]), "{address}");
    }
    page.sees(".tree", "<img id=injected>.html");
    let requests = page.events("Network.requestWillBeSent");
    let urls: Vec<_> = requests.iter().filter_map(|it| it["request"]["url"].as_str()).collect();
    assert!(
        urls.len() > 3 && urls.iter().all(|url| url.starts_with("http://127.0.0.1:")),
        "{urls:?}"
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_content_policy_stops_other_code_and_other_servers() {
    let (world, model) = with_agent("");
    let (site, browser) = (Site::start(&world), crate::browser::Browser::start());
    browser.go(&site.url);
    browser.sees("h1", "No runs");
    let fails = |code: &str| {
        browser.eval(&format!("(async () => {{ {code} }})().then(() => false, () => true)"))
    };
    assert_eq!(fails("await fetch('/icon.svg')"), false);
    assert_eq!(fails("document.body.innerHTML = '<b>'"), true);
    assert_eq!(fails("document.createElement('script').text = '1'"), true);
    assert_eq!(fails(&format!("await fetch('{}/out', {{mode: 'no-cors'}})", model.url())), true);
    assert!(model.requests_to("/out").is_empty());
    assert!(site.raw("GET /", &[site.host()], "").1.contains("frame-ancestors 'none'"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_server_on_another_port_is_sent_no_token_and_can_read_none() {
    let (world, model) = with_agent("");
    let site = Site::start(&world);
    let page = Page::open(&site.url);
    page.sees("h1", "No runs");
    assert_eq!(page.eval("location.href.includes('token') || document.cookie"), "");
    model.route("/other", json!("theirs"));
    page.eval(&format!("location.href = '{}/other'", model.url()));
    eventually("the other server is asked", || !model.requests_to("/other").is_empty());
    page.sees("body", "theirs");
    assert_eq!(page.eval("localStorage.length + document.cookie + document.referrer"), "0");
    assert!(!format!("{:?}", model.requests_to("/other")[0].headers).contains(&site.token));
}
