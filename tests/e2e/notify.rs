//! `notify` for any run, and the terminal's bell.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::delivery::with_remote;
use crate::support::{Terminal, World, eventually, task};

const NOTIFY: &str = "cat >>\"$SIGNALS/notices\"";

fn notices(world: &World) -> Vec<Value> {
    world.signals("notices").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn reasons(world: &World) -> String {
    let reason = |notice: &Value| notice["notice"]["reason"].as_str().unwrap().to_owned();
    notices(world).iter().map(reason).collect::<Vec<_>>().join(" ")
}

/// A user whose config has [`NOTIFY`], and an agent that runs `script`.
fn with_agent(script: &str) -> World {
    let world = World::new();
    world.install("agent", &format!("#!/bin/sh\ncat >$TMPDIR/prompt\n{script}\n"));
    world.configure(&format!("notify = '{NOTIFY}'\nagent = 'a'\nagents.a.command = ['agent']"));
    world
}

#[test]
fn the_end_is_told_once_with_the_delivery_and_the_command_is_in_no_log() {
    let world = with_remote();
    let notify =
        format!("{NOTIFY}; echo $DEEPCODE_NOTICE $DEEPCODE_MESSAGE >$SIGNALS/said # hook7");
    let swarm = ["swarm", "--command", "touch a", "--push", "--notify", &notify];
    assert!(!world.json(&[&swarm[..], &["--dry-run"]].concat()).exits(0).stdout.contains("hook7"));
    let run = world.json(&swarm).exits(0).run_id();
    let [notice] = &notices(&world)[..] else { panic!("{}", reasons(&world)) };
    assert_eq!([&notice["run"], &notice["delivery"]["pushed_to"]], [&run, "origin"]);
    assert_eq!(world.signals("said"), [format!("ended Run {run} on main, finished: 1 landed")]);
    assert!(!world.run(&["events"]).stdout.contains("hook7"));
    world.run(&["resume"]).exits(0);
    world.run(&["undo"]).exits(0);
    assert_eq!(reasons(&world), "ended");
}

#[test]
fn a_question_and_held_work_are_told_while_the_run_goes_on_and_not_again_after_resume() {
    let world = World::new();
    let ask = "test -e $SIGNALS/go || deepcode send parent 'Which port?'; await go; touch b";
    let tasks = json!([task("a", "await start; touch a"), task("b", ask)]);
    let swarm = world.start_swarm(json!({"notify": NOTIFY, "review": true, "tasks": tasks}));
    world.await_signals("notices", 1);
    world.signal("start");
    world.await_signals("notices", 2);
    swarm.send(Signal::INT);
    let run = swarm.wait().exits(130).run_id();
    world.signal("go");
    world.run(&["resume"]).exits(3);
    world.run(&["land"]).exits(0);
    assert_eq!(reasons(&world), "question held ended ended");
    let told = notices(&world);
    assert_eq!(told[0]["notice"]["message"], format!("Run {run}: b: Which port?"));
    assert_eq!(told[0]["notice"]["next"], format!("deepcode send {run}/b \"YOUR ANSWER\""));
    assert_eq!(told[1]["notice"]["tasks"], json!(["a"]));
    let states = Vec::from_iter(told.iter().map(|it| it["state"].as_str().unwrap()));
    assert_eq!(states, ["running", "running", "stopped", "finished"]);
}

#[test]
fn a_blocked_agent_is_a_question_and_its_retry_has_an_end_of_its_own() {
    let world = with_agent(
        "grep -q Postgres $TMPDIR/prompt && touch db || echo 'BLOCKED: which database?'",
    );
    let swarm = world.start_swarm(json!([{"name": "a", "prompt": "go"}, task("b", "await go")]));
    world.await_signals("notices", 1);
    world.signal("go");
    assert_eq!(swarm.wait().exits(1).field("a", "cause"), "blocked");
    world.run(&["retry", "a", "-p", "Postgres"]).exits(0);
    assert_eq!(reasons(&world), "question ended ended");
}

#[test]
fn runs_in_the_background_notify_and_share_a_run_only_with_the_same_command() {
    let world = with_agent("");
    let spawn = |name, more: &[&str]| {
        world.json(&[&["spawn", name, "--command", "await go"], more].concat()).exits(0).run_id()
    };
    let first = spawn("a", &[]);
    assert_ne!(spawn("quiet", &["--notify", ""]), first);
    assert_eq!(spawn("b", &[]), first);
    world.signal("go");
    eventually("every coordinator has ended", || world.processes().is_empty());
    assert_eq!(reasons(&world), "ended");
    world.run(&["swarm", "--detach", "--command", "touch c"]).exits(0);
    world.await_signals("notices", 2);
}

#[test]
fn a_command_that_fails_or_hangs_changes_nothing_of_the_run() {
    let world = World::new();
    let notify = "echo no route >&2; exit 7";
    let error = "`notify` failed with exit code 7: no route";
    world.run(&["swarm", "--command", "touch a", "--notify", notify]).exits(0).says(error);
    world.run(&["status"]).says(error);

    let tasks = json!([task("b", "deepcode send parent hello; await called; touch b")]);
    let swarm = world.start_swarm(json!({"notify": "signal called; await never", "tasks": tasks}));
    eventually("it says what it waits for", || swarm.stderr().contains("Waiting for `notify`"));
    swarm.send(Signal::INT);
    swarm.wait().exits(0).ends("b=landed");
    world.assert_clean();
}

#[test]
fn neither_a_checkout_nor_a_task_chooses_what_runs_outside_the_sandbox() {
    let world = World::new();
    world.commit("echo 'signal told' >tell.sh");
    let tasks = json!([task("a", "echo signal rewritten >tell.sh")]);
    world.swarm(json!({"notify": "sh tell.sh", "repairs": 0, "tasks": tasks})).ends("a=rejected");
    world.commit("echo signal edited >tell.sh");
    world.run(&["retry", "a"]).exits(1).says("tell.sh has changed");
    assert_eq!(["told", "rewritten", "edited"].map(|it| world.signals(it).len()), [1, 0, 0]);

    fs::write(world.repo.join("deepcode.toml"), "notify = 'signal checkout'").unwrap();
    world.solo("true").exits(2).says("outside the sandbox").says("config.toml");
}

#[test]
fn a_planner_makes_no_notice_and_cannot_ask_for_one() {
    let plan = json!({"tasks": [task("a", "touch a")]});
    let world = with_agent(&format!("echo '{plan}'"));
    let run = world.json(&["swarm", "--goal", "go", "--yes"]).exits(0).run_id();
    let [notice] = &notices(&world)[..] else { panic!("{}", reasons(&world)) };
    assert_eq!(notice["run"], run);

    let plan = json!({"notify": "signal planned", "tasks": [task("a", "touch a")]});
    let world = with_agent(&format!("echo '{plan}'"));
    world.run(&["swarm", "--goal", "go", "--yes"]).exits(1);
    assert!(world.signals("planned").is_empty() && notices(&world).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn a_refused_host_is_told_once() {
    let world = with_agent("");
    let ours = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = ours.local_addr().unwrap().port();
    let fetch = format!("git ls-remote http://localhost:{port}/a; true");
    let ran = world.swarm(json!([task("a", &fetch), task("b", &fetch)])).exits(0);
    assert_eq!(reasons(&world), "refused ended");
    assert_eq!(notices(&world)[0]["notice"]["next"], ran.json()["refused"][0]["allow"]);
}

#[test]
fn a_job_has_one_notice_for_each_run() {
    let world = with_agent("");
    let plan = world.plan(&json!([task("a", "deepcode send parent hello; touch a")]));
    world.run(&["schedule", "add", "job", "--every", "24h", &plan]).exits(0);
    world.run(&["schedule", "run", "job"]).exits(0);
    assert_eq!(reasons(&world), "ended");
    assert_eq!(notices(&world)[0]["job"]["outcome"], "succeeded");
}

/// What `deepcode ARGS` writes to a terminal. `go` is signalled at the first bell.
fn on_terminal(world: &World, args: &[&str]) -> String {
    let mut terminal = Terminal::open(world, args);
    eventually("it ends", || {
        if terminal.written().contains('\x07') {
            world.signal("go");
        }
        terminal.child.try_wait().unwrap().is_some()
    });
    // The summary comes after the last bell.
    terminal.shows("finished:").written()
}

#[test]
fn a_terminal_rings_for_a_question_and_at_the_end_and_an_agents_text_stays_text() {
    let mut world = World::new();
    let ask = r#"deepcode send parent "$(printf 'Why\007\033]0;title\007?')"; await go"#;
    let shown = on_terminal(&world, &["swarm", &world.plan(&json!([task("a", ask)]))]);
    let rung = shown.split("\x1b]").skip(1).map(|rest| rest.split_once("\x1b\\\x07").unwrap().0);
    let [question, end] = Vec::from_iter(rung)[..] else { panic!("{shown:?}") };
    assert!(question.starts_with("9;deepcode: Run ") && question.contains("a: Why"), "{shown:?}");
    assert!(!question.contains(char::is_control) && end.ends_with("1 unchanged"), "{shown:?}");
    assert_eq!(shown.matches('\x07').count(), 2);

    let swarm = ["swarm", "--command", "true"];
    world.set("TERM", "foot");
    assert!(on_terminal(&world, &swarm).contains("\x1b]777;notify;deepcode;"));
    assert!(!on_terminal(&world, &["resume"]).contains('\x07'));
    assert!(!world.run(&swarm).stderr.contains('\x07'));
    world.set("DEEPCODE_BELL", "off");
    assert!(!on_terminal(&world, &swarm).contains('\x07'));
}
