//! `deepcode exec`: the built-in agent as a parent, in the checkout.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::model::{Failure, Gate, Step, say};
use crate::rig::{DIALECTS, KEY, assert_has};
use crate::server::{bash, write};
use crate::support::{Running, eventually};
use crate::tasks::{MODEL, call, last_request, world};

#[test]
fn a_parent_spawns_without_blocking_and_gets_questions_and_results_as_mail() {
    for name in DIALECTS {
        let (world, model) = world();
        let gate = Gate::default();
        let spawn = |name, prompt, turns| {
            let task =
                json!({ "name": name, "prompt": prompt, "agent": "native", "fork_turns": turns });
            call(("spawn_agent", task))
        };
        let (heir, fresh) = (spawn("heir", "part one", "all"), spawn("fresh", "part two", "none"));
        model.on("the whole job", [heir, fresh, Step::Wait(gate.clone()), say("waiting")]);
        model.on("part one", [call(write("one", "")), say("ONE-DONE")]);
        model.on(
            "part two",
            [call(("ask_parent", json!({ "question": "WHICH-NAME?", "timeout": 300 })))],
        );
        model.on(
            "WHICH-NAME",
            [call(("send_message", json!({ "name": "fresh", "message": "call it two" })))],
        );
        model.on_in("part two", "call it two", [call(write("two", "")), say("TWO-DONE")]);
        let running = world.start(&["exec", "the whole job", "-m", name, "--json"]);
        gate.await_arrivals(1);
        gate.open();
        let ran = running.wait().exits(0);
        assert_eq!(ran.states().iter().filter(|(_, state)| state == "landed").count(), 2);
        assert_eq!(world.sh("ls"), "README\none\ntwo");

        let parent = last_request(&model, "WHICH-NAME");
        ["ONE-DONE", "TWO-DONE"].iter().for_each(|answer| assert_has(&parent, answer));
        assert_eq!(world.run(&["replay", "parent"]).exits(0).stdout, parent);
        let (heir, fresh) = (last_request(&model, "part one"), last_request(&model, "part two"));
        assert!(heir.contains("the whole job") && !fresh.contains("the whole job"));
        assert!(!heir.contains("spawn_agent") && !fresh.contains("spawn_agent"));
    }
}

#[test]
fn unattended_it_writes_only_when_allowed_and_never_to_the_git_folder() {
    let (world, model) = world();
    world.run(&["exec", "--resume", "-m", MODEL]).exits(2).says("no conversation to resume");
    model.on("first", [call(write("file", "")), say("could not")]);
    let ran = world.run(&["exec", "first", "-m", MODEL]).exits(0).says("no terminal to ask at");
    assert!(ran.stdout == "could not\n" && !world.repo.join("file").exists());

    let config = world.sh("cat .git/config");
    model.on(
        "second",
        [
            call(write("src/file", "")),
            call(bash("echo x >>src/file")),
            call(write(".git/config", "")),
            call(bash("git config a.b c")),
        ],
    );
    world.run(&["exec", "--resume", "second", "--permission-mode", "full-auto"]).exits(0);
    assert_has(&last_request(&model, "second"), "could not");
    assert_eq!([world.sh("cat src/file"), world.sh("cat .git/config")], ["x".into(), config]);

    model.on("third", [call(("spawn_agent", json!({ "command": "touch x" })))]);
    world.run(&["exec", "third", "-m", MODEL, "--permission-mode", "plan"]).exits(0);
    assert_has(&last_request(&model, "third"), "nothing may be changed in plan mode");
}

#[test]
fn a_resumed_parent_still_gets_the_results_that_it_was_owed() {
    let (world, model) = world();
    let command = "touch $SIGNALS/started; until test -e $SIGNALS/go; do sleep 0.05; done; echo LATE-$((1+1))";
    model.on("job", [call(("spawn_agent", json!({ "name": "slow", "command": command })))]);
    let running = world.start(&["exec", "job", "-m", MODEL]);
    eventually("the parent waits", || {
        model.requests().len() == 2 && world.root.join("signals/started").exists()
    });
    running.kill();
    world.sh("touch $SIGNALS/go");
    assert_eq!(world.json(&["exec", "--resume"]).exits(0).field("slow", "state"), "unchanged");
    assert_has(&last_request(&model, "job"), "LATE-2");
}

#[test]
fn at_a_terminal_the_user_is_asked_about_each_write() {
    let (world, model) = world();
    model.on("go", [call(write("yes", "")), call(write("no", "\u{1b}[2J"))]);
    let (keys, mut typist) = std::io::pipe().unwrap();
    let mut script = world.command("script");
    script
        .args(["-qefc", &format!("deepcode exec go -m {MODEL}"), "../screen"])
        .stdin(Stdio::from(keys));
    let running = Running::start(&mut script, &world.root);
    let screen = || std::fs::read_to_string(world.root.join("screen")).unwrap_or_default();
    for (number, answer) in [(1, "y\n"), (2, "leave it\n")] {
        eventually("it asks", || screen().matches("Allow this once?").count() == number);
        typist.write_all(answer.as_bytes()).unwrap();
    }
    running.wait().exits(0);
    assert_eq!(world.sh("ls"), "README\nyes");
    assert_has(&last_request(&model, "go"), "rejected: leave it");
    assert!(!screen().contains("\u{1b}[2J"));
}

#[test]
fn a_key_that_the_server_quotes_is_not_printed() {
    let (world, model) = world();
    model.on(
        "go",
        [Step::Fail(Failure::new(401, "authentication_error", &format!("bad key {KEY}")))],
    );
    let ran = world.run(&["exec", "go", "-m", MODEL]).exits(1).says("check OPENAI_API_KEY");
    assert!(!ran.stderr.contains(KEY), "{}", ran.stderr);
}

#[test]
fn a_command_that_is_handed_to_a_task_is_judged_by_the_rules_for_bash() {
    let (world, model) = world();
    model.on(
        "tidy",
        [call(("spawn_agent", json!({ "name": "a", "command": "true && rm README" })))],
    );
    world.run(&["exec", "tidy", "-m", MODEL, "--rule", "deny bash(rm *)"]).exits(0);
    assert_has(&last_request(&model, "tidy"), "Denied");
    assert_eq!(world.sh("ls"), "README");
}

#[test]
fn a_model_that_never_says_or_does_anything_has_failed() {
    let (world, model) = world();
    model.on("anything", [say(""), say("")]);
    world
        .run(&["swarm", "-p", "anything", "-a", "native", "-m", MODEL])
        .exits(1)
        .says("replies are empty");
}

#[test]
fn commands_create_files_at_the_top_of_the_checkout_and_gc_frees_the_conversation() {
    let (world, model) = world();
    let gate = Gate::default();
    let command = "mkdir out && echo built >out/a && echo hi >hello; echo x >.git/config";
    model.on("build it", [call(bash(command)), Step::Wait(gate.clone()), say("built")]);
    let running = world.start(&["exec", "build it", "-m", MODEL, "--permission-mode", "full-auto"]);
    gate.await_arrivals(1);
    world.run(&["gc", "--older-than", "0"]).exits(0).says("in use");
    gate.open();
    running.wait().exits(0);
    assert_eq!(world.sh("cat out/a hello; git status --short"), "built\nhi\n?? hello\n?? out/");
    world.run(&["gc"]).exits(0).says("recent");
    world.run(&["replay", "parent"]).exits(0).says(".git/config: ");
    world.run(&["gc", "--older-than", "0"]).exits(0);
    assert_eq!(world.sh("ls .git/deepcode/exec"), "");
}

/// The library takes its settings from its process, so the test runs itself in the scratch world.
#[test]
fn a_session_takes_several_prompts_in_one_conversation() {
    use deepcode_orchestrator::session::SessionOptions;
    use deepcode_orchestrator::settings::Layer;
    use deepcode_orchestrator::{Stop, Workspace};

    if std::env::var_os("IN_SCRATCH_WORLD").is_some() {
        let workspace = Workspace::open(".".as_ref(), env!("CARGO_BIN_EXE_deepcode").into());
        let flags = Layer { model: Some(MODEL.into()), ..Layer::default() };
        let session = workspace
            .unwrap()
            .open_session(SessionOptions { flags, ..Default::default() })
            .unwrap();
        for (prompt, answer) in [("first", "one"), ("second", "two")] {
            session.send(prompt);
            let report = session.listen(&Stop::new(), &mut drop).unwrap();
            assert_eq!(report.answer.as_deref(), Some(answer));
        }
        return;
    }
    let (world, model) = world();
    model.on("first", [say("one")]);
    model.on_in("first", "second", [say("two")]);
    let mut inner = world.command(std::env::current_exe().unwrap());
    let ran = inner.arg("a_session_takes_several").env("IN_SCRATCH_WORLD", "1").output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
    assert_eq!(model.requests().len(), 2);
}
