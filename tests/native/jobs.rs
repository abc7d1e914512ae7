//! Commands in the background.

use serde_json::{Value, json};

use crate::model::{Step, run, say};
use crate::rig::{Rig, assert_has};
use crate::server::bash;
use crate::support::{Terminal, eventually};
use crate::tasks::{MODEL, call, last_request, world};

fn background(command: &str) -> (&'static str, Value) {
    ("bash", json!({"command": command, "background": true}))
}

fn output(arguments: Value) -> (&'static str, Value) {
    ("bash_output", arguments)
}

#[tokio::test]
async fn output_is_read_once_and_a_job_is_stopped_or_ends_with_its_turn() {
    let mut rig = Rig::offline();
    let results = rig
        .call(&[
            background(
                "echo one; touch began; until [ -e go ]; do sleep 0.02; done; echo two; sleep 600",
            ),
            bash("until [ -e began ]; do sleep 0.02; done"),
            background("sleep 600"),
            bash("touch go"),
            output(json!({"job": 1, "wait_seconds": 120})),
            output(json!({"job": 1, "stop": true})),
            output(json!({"job": 3})),
        ])
        .await;
    assert_has(&results[0], "[job 1 is running]");
    assert_eq!(results.concat().matches("one\n").count(), 1);
    assert_has(&results[5], "[job 1 has ended: stopped]");
    assert_has(&results[6], "no such job");
    let results =
        rig.call(&[background("exit 7"), output(json!({"job": 1, "wait_seconds": 120}))]).await;
    assert_has(&results[1], "has ended: exit code 7");
}

/// It listens on a free port, writes that to the file `port`, and answers with its folder's files.
const SERVER: &str = r#"python3 -uc '
import http.server as h, os
s = h.HTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
open("new", "w").write(str(s.server_port)); os.rename("new", "port"); s.serve_forever()'"#;

fn fetch(port: &str) -> Step {
    run(format!(
        "python3 -c \"import urllib.request as r; print('got', r.urlopen('http://localhost:{port}/README').read())\""
    ))
}

#[test]
#[ignore = "needs python3"]
fn an_agents_commands_reach_its_server_and_no_other_and_nothing_outlives_it() {
    let (world, model) = world();
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let other_port = other.local_addr().unwrap().port().to_string();
    let ready = run("until [ -e port ]; do sleep 0.02; done; cp port $SIGNALS");
    model.on(
        "serve",
        [call(background(SERVER)), ready, fetch("$(cat port)"), fetch(&other_port), run("pause")],
    );
    model.on("peek", [fetch("$(cat $SIGNALS/port)")]);
    let swarm = world.start(&["swarm", "--json", "-a", "native", "-m", MODEL, "-p", "serve"]);
    world.await_signals("paused", 1);
    world.run(&["swarm", "-a", "native", "-m", MODEL, "-p", "peek"]).exits(0);
    assert!(!last_request(&model, "peek").contains("got b'hello"));
    world.signal("unpaused");
    let ran = swarm.wait().exits(0);
    assert_has(&last_request(&model, "serve"), "got b'hello");
    assert_has(&ran.json()["refused"].to_string(), &other_port);
    world.assert_clean();
}

#[test]
fn in_a_chat_a_job_outlasts_its_turn_and_ends_with_the_chat() {
    let (world, model) = world();
    model.on("start", [call(background("await go; signal alive; sleep 600")), say("Started.")]);
    let mut terminal =
        Terminal::open(&world, &["chat", "start", "-m", MODEL, "--permission-mode", "full-auto"]);
    terminal.shows("Started.");
    eventually("the turn ends", || !terminal.screen().contents().contains("Esc interrupts"));
    world.signal("go");
    world.await_signals("alive", 1);
    terminal.press("\x04");
    terminal.exits(0);
    world.assert_clean();
}
