//! The built-in agent on tasks, through the real binary.

use std::fs;

use serde_json::{Value, json};

use crate::model::{Gate, Model, Step, say};
use crate::rig::{KEY, assert_has};
use crate::server::{bash, write};
use crate::support::{World, eventually};

pub const MODEL: &str = "openai/gpt-test";

pub fn world() -> (World, Model) {
    let (mut world, model) = (World::new(), Model::start());
    for provider in ["ANTHROPIC", "OPENAI"] {
        world.env.push((format!("{provider}_BASE_URL").into(), model.url().into()));
        world.env.push((format!("{provider}_API_KEY").into(), KEY.into()));
    }
    (world, model)
}

pub fn call((name, arguments): (&str, Value)) -> Step {
    Step::Call(name.into(), arguments)
}

/// The newest request of the conversation in which the user wrote `words`.
pub fn last_request(model: &Model, words: &str) -> String {
    let mut requests = model.requests().into_iter();
    requests.rfind(|it| it.user_messages().iter().any(|text| text.contains(words))).unwrap().body
}

fn plan(task: Value) -> Value {
    json!({ "agent": "native", "model": MODEL, "tasks": [task] })
}

#[test]
fn a_tasks_check_is_its_goal_and_what_the_check_writes_does_not_land() {
    let (world, model) = world();
    let complete = || call(("update_goal", json!({ "status": "complete", "reason": "written" })));
    model.on(
        "make a file",
        [
            call(write("early", "mine")),
            complete(),
            call(write("file", "")),
            complete(),
            say("made"),
        ],
    );
    let check =
        "echo x >report; echo x >>README; rm early; test -e file || { echo NO-$((1+1)); exit 1; }";
    let ran =
        world.swarm(plan(json!({ "name": "a", "prompt": "make a file", "check": check }))).exits(0);
    assert_eq!(ran.task("a")["attempts"], 1);
    assert_has(&model.requests()[2].body, "NO-2\\n[exit code 1]");
    assert_eq!(world.sh("git diff --name-only HEAD~"), "early\nfile");
    world.assert_clean();
}

#[test]
fn a_blocked_task_fails_with_its_reason_and_its_work_is_saved() {
    let (world, model) = world();
    model.on(
        "try",
        [
            call(write("half", "")),
            call(("update_goal", json!({ "status": "blocked", "reason": "no database" }))),
        ],
    );
    let ran = world.swarm(plan(json!({ "name": "a", "prompt": "try", "check": "true" }))).exits(1);
    assert_eq!(
        [ran.field("a", "state"), ran.field("a", "reason")],
        ["failed", "blocked: no database"]
    );
    assert!(world.file(&ran.field("a", "saved"), "half").is_some());
}

#[test]
fn what_is_missing_or_not_allowed_is_refused_before_anything_starts() {
    let world = World::new();
    let swarm =
        |more: &[&str]| world.run(&[&["swarm", "-p", "x", "-a", "native"], more].concat()).exits(2);
    swarm(&[]).says("--model provider/name");
    swarm(&["-m", "deepseek/deepseek-flash"]).says("set DEEPSEEK_API_KEY");
    swarm(&["-m", "ollama/x", "--rule", "deny Bash(rm *)"]).says("did you mean `bash`?");
    world.run(&["exec", "x", "-m", "gpt"]).exits(2).says("names no provider");
    world.configure("agent = 'native'\nmodel = 'openrouter/a/b'");
    assert_has(&world.json(&["doctor"]).exits(2).json().to_string(), "set OPENROUTER_API_KEY");
    for (toml, cause) in [
        ("providers.openai.base_url = 'http://127.0.0.1'", "only your own config"),
        ("rules = ['allow bash']", "only add `deny` rules"),
        ("permission_mode = 'full-auto'", "only narrow"),
    ] {
        fs::write(world.repo.join("deepcode.toml"), toml).unwrap();
        swarm(&[]).says(cause);
    }
    world.configure(&format!("providers.lab.api_key = '{KEY}'"));
    assert!(!swarm(&[]).says("key_env").stderr.contains(KEY));
    assert!(!world.repo.join(".git/deepcode").exists());
}

#[test]
fn with_no_cli_it_is_the_default_and_takes_the_users_own_provider() {
    let (mut world, model) = world();
    model.require_key("lab-key");
    model.on("go", [call(write("file", ""))]);
    world.configure(&format!(
        "model = 'lab/big'\n[providers.lab]\nbase_url = '{}'\nkey_env = 'LAB_KEY'\nbody.top_k = 7",
        model.url()
    ));
    world
        .env
        .extend([("LAB_KEY".into(), "lab-key".into()), ("PATH".into(), "/usr/bin:/bin".into())]);
    world.run(&["swarm", "-p", "go"]).exits(0);
    assert!(world.file("main", "file").is_some());
    assert_eq!(model.requests()[0].json()["top_k"], 7);
}

#[test]
fn an_approval_goes_through_the_parents_mailbox_or_is_unavailable() {
    let (world, model) = world();
    world.configure(&format!("agent = 'native'\nmodel = '{MODEL}'\npermission_mode = 'default'"));
    model.on("alone", [call(write("never", ""))]);
    world.json(&["swarm", "-p", "alone"]).exits(0);
    assert_has(&last_request(&model, "alone"), "which is unavailable");

    model.on("watched", [call(write("first", "")), call(write("second", ""))]);
    world.run(&["spawn", "a", "-p", "watched", "--notify", "signal $DEEPCODE_NOTICE"]).exits(0);
    for (file, answer) in [("first", "allow"), ("second", "deny: one is enough")] {
        assert_has(&world.json(&["wait", "a", "--mail"]).json()["mail"].to_string(), file);
        world.run(&["send", "a", answer]).exits(0);
    }
    world.run(&["wait", "a"]).exits(0);
    assert_eq!(world.sh("git ls-files"), "README\nfirst");
    assert_has(&last_request(&model, "watched"), "rejected: one is enough");
    world.await_signals("ended", 1);
    assert_eq!(world.signals("approval").len(), 2);
}

#[test]
fn killed_in_mid_call_it_resumes_without_running_the_call_again() {
    let (world, model) = world();
    model.on("slow", [call(bash("echo ran >>count; touch $SIGNALS/started; sleep 600"))]);
    let running = world.start_swarm(plan(json!({ "name": "a", "prompt": "slow" })));
    eventually("the call has started", || world.root.join("signals/started").exists());
    running.kill();
    world.run(&["resume"]).exits(0);
    assert_eq!(world.sh("cat count"), "ran");
    assert_has(&last_request(&model, "slow"), "This call was interrupted");
}

#[test]
fn a_task_can_be_replayed_exported_and_forked_at_any_turn() {
    let (world, model) = world();
    let gate = Gate::default();
    model.on("first part", [Step::Wait(gate.clone()), call(write("one", ""))]);
    model.on("second part", [call(write("two", ""))]);
    model.on("MISSING", [call(write("three", ""))]);
    model.on("other way", [call(bash("ls >seen"))]);
    let check = "test ! -e two || test -e three || { echo MISS''ING; exit 1; }";
    world
        .run(&["spawn", "a", "-p", "first part", "-a", "native", "-m", MODEL, "--check", check])
        .exits(0);
    gate.await_arrivals(1);
    world.run(&["send", "a", "second part", "--mode", "followup"]).exits(0);
    gate.open();
    world.run(&["wait", "a"]).exits(0);

    let sent = model.requests();
    assert_eq!(world.run(&["replay", "a", "--step", "2"]).exits(0).stdout, sent[1].body);
    assert_eq!(world.run(&["replay", "a"]).exits(0).stdout, sent[5].body);
    world.run(&["replay", "a", "--step", "7"]).exits(2).says("the last is step 6");
    let trajectory = world.run(&["export"]).exits(0).json();
    let verdicts = trajectory["turns"].as_array().unwrap().iter().map(|turn| {
        Vec::from_iter(
            turn["verdicts"].as_array().unwrap().iter().map(|it| it["verdict"].as_str().unwrap()),
        )
        .join(" ")
    });
    assert_eq!(Vec::from_iter(verdicts), ["", "passed refused", "passed"]);
    assert_eq!(trajectory["result"]["state"], "landed");

    let main = world.sh("git rev-parse main");
    world.run(&["fork", "a", "--turn", "1", "-p", "other way", "-m", "anthropic/other"]).exits(0);
    assert_eq!(world.sh("git show a-fork-1:seen"), "README\none\nseen");
    let request = last_request(&model, "other way");
    assert!(
        request.contains("first part")
            && !request.contains("second part")
            && request.contains("tool_use")
    );
    world
        .run(&["fork", "a", "--turn", "2", "-p", "MISSING?", "--into", "main"])
        .exits(2)
        .says("needs a new one");
    world.run(&["fork", "a"]).exits(0);
    assert_eq!(world.sh("git ls-tree --name-only a-fork-2"), "README\none\nthree\ntwo");
    assert_eq!(world.sh("git rev-parse main"), main);
}

#[test]
fn a_repair_can_write_to_the_parent_and_be_answered_during_land_with_another_check() {
    let (world, model) = world();
    model.on("make a file", [call(write("file", ""))]);
    let gate = "test ! -e file || { signal checking; await never; }";
    let mut plan = plan(json!({ "name": "a", "prompt": "make a file" }));
    plan["check"] = gate.into();
    let swarm = world.start_swarm(plan);
    world.await_signals("checking", 1);
    world.run(&["stop"]).exits(0);
    swarm.wait();

    let report = call(("report_progress", json!({ "message": "on it" })));
    let ask = call(("ask_parent", json!({ "question": "which name?", "timeout": 600 })));
    model.on("has not landed", [report, ask]);
    model.on("call it fixed", [call(write("fixed", ""))]);
    let land = world.start(&["land", "--json", "--check", "test ! -e file || test -e fixed"]);
    eventually("it asks", || world.run(&["inbox", "--all"]).stdout.contains("which name?"));
    world.run(&["send", "a", "call it fixed"]).exits(0);
    land.wait().exits(0).ends("a=landed").says("on it");
}

#[test]
fn the_timeout_is_for_all_the_turns_of_an_attempt() {
    let (world, model) = world();
    let nap = || [call(bash("signal began; sleep 1")), say("rested")];
    model.on("take a nap", [call(bash("signal began; await go")), say("rested")]);
    let swarm =
        world.start_swarm(plan(json!({ "name": "a", "prompt": "take a nap", "timeout": "8s" })));
    world.await_signals("began", 1);
    for number in 0..12 {
        model.on(&format!("nap <{number}>"), nap());
        world.run(&["send", "a", &format!("nap <{number}>"), "--mode", "followup"]);
    }
    world.signal("go");
    swarm.wait().exits(1).ends("a=failed").says("timed out after 8s").says("undeliverable");
}

#[test]
fn a_final_answer_that_crosses_a_budget_is_kept() {
    let (world, model) = world();
    model.on("make a file", [call(write("file", "")), say("made")]);
    let task = json!({ "name": "a", "prompt": "make a file", "max_tokens": 1500 });
    assert_eq!(world.swarm(plan(task)).exits(0).ends("a=landed").field("a", "answer"), "made");
}

#[test]
fn the_built_in_agent_reviews_a_commands_work() {
    let (world, model) = world();
    world.configure(&format!("native_model = '{MODEL}'"));
    let verdict = json!({"verdict": "hold", "comments": "Ask first."});
    model.on("You are reviewing", [call(write("mine", "")), call(("submit_result", verdict))]);
    let ran = world.json(&["swarm", "--command", "touch a", "--reviewer", "native"]).exits(3);
    let task = &ran.json()["tasks"][0];
    assert_eq!(
        (&task["review"]["comments"], &task["files"]),
        (&json!("Ask first."), &json!(["a"]))
    );
    assert!(task["usage"]["input_tokens"].as_u64() > Some(0));
}
