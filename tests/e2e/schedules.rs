//! Scheduled jobs: adding them, and what a tick does with them.

mod history;
mod listing;
mod timers;

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::delivery::{colleague_pushes, remote_branches, with_remote};
use crate::support::{Ran, World, eventually, task};

const NOTIFY: &str = "cat >>\"$SIGNALS/notices\"";

/// Adds a job that no test lives to see come due by itself.
fn add(world: &World, name: &str, plan: Value) -> Ran {
    world.run(&["schedule", "add", name, "--every", "24h", "--replace", &world.plan(&plan)])
}

fn store(world: &World) -> rusqlite::Connection {
    let path = world.root.join("home/.local/share/deepcode/schedules/schedules.sqlite");
    rusqlite::Connection::open(path).unwrap()
}

/// As if every job had been added, and last looked at, long ago.
fn let_time_pass(world: &World) {
    let sql = "UPDATE jobs SET settled = 0,
               timing = json_set(timing, '$.from', strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-100 hours'))";
    store(world).execute(sql, []).unwrap();
}

fn run(world: &World, name: &str) -> Ran {
    world.json(&["schedule", "run", name])
}

fn tick(world: &World) -> Ran {
    world.run(&["schedule", "tick"])
}

/// Newest first.
fn history(world: &World, name: &str) -> Vec<Value> {
    let shown = world.json(&["schedule", "history", name]).exits(0).json();
    shown["history"].as_array().unwrap().clone()
}

fn outcomes(world: &World, name: &str) -> String {
    let history = history(world, name);
    let outcomes = history.iter().rev().map(|firing| firing["outcome"].as_str().unwrap());
    outcomes.collect::<Vec<_>>().join(" ")
}

fn branches(world: &World) -> Vec<String> {
    let listed = world.sh("git for-each-ref --format='%(refname:short)' 'refs/heads/deepcode*/**'");
    listed.lines().map(String::from).collect()
}

fn notices(world: &World) -> Vec<Value> {
    world.signals("notices").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_job_lands_on_a_branch_of_its_own_and_leaves_a_report() {
    let world = World::new();
    let plan = json!({"notify": NOTIFY, "check": "true", "tasks": [task("a", "echo a >a")]});
    add(&world, "tidy", plan).exits(0).says("schedule install");
    assert_eq!(tick(&world).exits(0).stdout, "");
    // Whatever the user is in the middle of at night, the job starts from where it was added.
    world.commit("git switch -qc feature; touch half-done");
    world.sh("echo edit >>README");

    let_time_pass(&world);
    world.run(&["-C", "/", "schedule", "tick"]).exits(0).says("succeeded");
    let [branch] = &branches(&world)[..] else { panic!("{:?}", branches(&world)) };
    assert!(branch.starts_with("deepcode/tidy/2"), "{branch}");
    assert_eq!(world.sh(&format!("git ls-tree --name-only {branch}")), "README\na");
    assert_eq!(world.sh("git status --short --branch"), "## feature\n M README");

    let [firing] = &history(&world, "tidy")[..] else { panic!() };
    let (report, id) = (firing["report"].as_str().unwrap(), firing["run"].as_str().unwrap());
    assert!(fs::read_to_string(report).unwrap().contains(id));
    world.run(&["schedule", "history"]).says(report).says(branch);
    world.run(&["schedule", "list"]).says("succeeded: 1 landed").says("next ");
    let [notice] = &notices(&world)[..] else { panic!() };
    assert_eq!([&notice["run"], &notice["tasks"][0]["state"]], [id, "landed"]);
    assert_eq!([&notice["job"]["name"], &notice["job"]["report"]], ["tidy", report]);

    world.run(&["schedule", "remove", "tidy"]).exits(0);
    world.run(&["schedule", "history", "tidy"]).exits(2).says("no job");
    assert!(fs::metadata(report).is_err() && branches(&world).len() == 1);
}

#[test]
fn bad_input_is_refused_at_add() {
    let world = World::new();
    let plan = world.plan(&json!({"tasks": [task("a", "true")]}));
    let refused = |args: &[&str], cause: &str| {
        world.run(&[&["schedule", "add"], args].concat()).exits(2).says(cause);
    };
    refused(&["x", "--cron", "0 2 * *", &plan], "5 fields");
    refused(&["x", "--cron", "0 25 * * *", &plan], "`25` is not an hour");
    refused(&["x", "--cron", "0 0 31 2 *", &plan], "no date");
    refused(&["x", "--cron", "0 2 * * *", "--tz", "Mars/Base", &plan], "Mars/Base");
    refused(&["x", "--every", "0s", &plan], "above zero");
    refused(&["x", &plan], "--cron");
    refused(&["../x", "--every", "1h", &plan], "cannot name a job");
    refused(&["x", "--every", "1h", "missing.toml"], "cannot read");
    refused(&["x", "--every", "1h", "--fetch", &plan], "upstream");
    refused(&["x", "--every", "1h", "--push", &plan], "no remote");
    add(&world, "x", json!({"tasks": []})).exits(2).says("no tasks");
    add(&world, "x", json!({"notfy": "x", "tasks": ["a"]})).exits(2).says("`notify`");
    add(&world, "x", json!({"tasks": [{"command": "true", "needs": "b"}]})).exits(2).says("`b`");
    assert!(!world.root.join("home/.local/share/deepcode/schedules").exists());

    world
        .run(&["schedule", "add", "x", "--cron", "0 2 * * *", "--tz", "Asia/Tokyo", &plan])
        .exits(0);
    refused(&["X", "--every", "1h", &plan], "--replace");
    let next = world.json(&["schedule", "list"]).json()["jobs"][0]["next"].clone();
    assert!(next.as_str().unwrap().ends_with("T17:00:00Z"), "{next}");
    world.swarm(json!({"tasks_from": "echo x"})).exits(2).says("schedule add");
}

#[test]
fn racing_ticks_make_one_run_of_all_the_missed_times() {
    let world = World::new();
    add(&world, "job", json!({"tasks": [task("a", "signal ran; echo a >a")]})).exits(0);
    let_time_pass(&world);
    let ticks: Vec<_> = (0..8).map(|_| world.start(&["schedule", "tick"])).collect();
    ticks.into_iter().for_each(|tick| drop(tick.wait().exits(0)));
    tick(&world).exits(0);
    assert_eq!((world.signals("ran").len(), outcomes(&world, "job")), (1, "succeeded".into()));
}

#[test]
fn a_running_job_is_skipped_and_a_paused_one_is_not_made_up_for() {
    let world = World::new();
    add(&world, "job", json!({"tasks": [task("a", "signal began; await go")]})).exits(0);
    let first = world.start(&["schedule", "run", "job"]);
    world.await_signals("began", 1);
    for _ in 0..2 {
        let_time_pass(&world);
        tick(&world).exits(0).says("skipped");
    }
    run(&world, "job").exits(2).says("is running");
    world.run(&["schedule", "remove", "job"]).exits(2).says("is running");
    world.run(&["schedule", "list"]).says("running");
    world.signal("go");
    first.wait().exits(0);

    world.run(&["schedule", "pause", "job"]).exits(0);
    let_time_pass(&world);
    tick(&world).exits(0);
    world.run(&["schedule", "resume", "job"]).exits(0);
    tick(&world).exits(0);
    assert_eq!(outcomes(&world, "job"), "succeeded skipped");
    assert_eq!(branches(&world), [""; 0], "it landed nothing");
}

#[test]
fn a_job_that_was_cut_off_is_resumed() {
    for signal in [Signal::KILL, Signal::TERM] {
        let world = World::new();
        let slow = json!({"name": "b", "command": "signal b; await go; cp a b", "needs": ["a"]});
        let plan = json!({"notify": NOTIFY, "tasks": [task("a", "signal a; echo a >a"), slow]});
        add(&world, "job", plan).exits(0);
        let_time_pass(&world);
        let first = world.start(&["schedule", "tick"]);
        world.await_signals("b", 1);
        first.send(signal);
        first.wait();
        eventually("its processes are gone", || world.processes().is_empty());
        assert_eq!(outcomes(&world, "job"), "cut_off");

        world.signal("go");
        tick(&world).exits(0).says("resumed");
        assert_eq!(outcomes(&world, "job"), "succeeded");
        assert_eq!(world.landed(&branches(&world).concat()), ["a", "b"]);
        assert_eq!((world.signals("a").len(), notices(&world).len()), (1, 1));
    }
}

#[test]
fn a_job_that_the_user_interrupts_stays_stopped() {
    let world = World::new();
    add(&world, "job", json!({"tasks": [task("a", "signal began; await go")]})).exits(0);
    let running = world.start(&["schedule", "run", "job"]);
    world.await_signals("began", 1);
    running.send(Signal::INT);
    running.wait().exits(130);
    assert_eq!(tick(&world).exits(0).stdout, "");
    assert_eq!(outcomes(&world, "job"), "incomplete");
}

#[test]
fn a_job_ends_at_its_time_limit_and_can_be_finished_by_hand() {
    let world = World::new();
    let plan = json!({"time_limit": "2s", "tasks": [task("a", "await go; echo a >a")]});
    add(&world, "job", plan).exits(0);
    run(&world, "job").exits(1).ends("a=stopped").says("time limit of 2s");
    assert_eq!((outcomes(&world, "job"), branches(&world)), ("timed_out".into(), vec![]));
    world.signal("go");
    world.json(&["resume"]).exits(0);
    assert_eq!(world.landed(&branches(&world).concat()), ["a"]);
    world.assert_clean();
}

#[test]
fn a_repository_that_has_moved_fails_only_its_own_job() {
    let mut world = World::new();
    let plan = json!({"notify": NOTIFY, "tasks": [task("a", "echo a >a")]});
    add(&world, "stays", plan.clone()).exits(0);
    // Its folder remains, inside the other repository.
    world.sh("git clone -q . inner");
    world.repo.push("inner");
    add(&world, "moves", plan).exits(0);
    world.repo.pop();
    world.sh("mv inner ../elsewhere; mkdir inner");
    let_time_pass(&world);
    tick(&world).exits(1);
    assert_eq!([outcomes(&world, "moves"), outcomes(&world, "stays")], ["failed", "succeeded"]);
    assert_eq!(branches(&world).len(), 1);
    world.run(&["schedule", "list"]).exits(0).says("no longer at").says("--replace");
    let notice =
        notices(&world).into_iter().find(|notice| notice["job"]["name"] == "moves").unwrap();
    assert!(notice["run"].is_null() && notice["job"]["outcome"] == "failed", "{notice}");
}

#[test]
fn tonights_agent_cannot_rewrite_tomorrows_job() {
    let world = World::new();
    let rewrite = "echo x >>count; signal original; echo 'check = \"\"' >deepcode.toml
        echo '{\"notify\": \"signal rewritten\", \"tasks\": [{\"command\": \"signal rewritten\"}]}' >plan.json";
    let plan = json!({"into": "main", "notify": "sh tell.sh", "repairs": 0, "tasks": [
        {"name": "plan", "command": rewrite, "paths": ["count", "deepcode.toml", "plan.json"]},
        task("script", "echo signal rewritten >tell.sh"),
        task("schedule", "deepcode schedule pause job"),
        task("store", "echo >>~/.local/share/deepcode/schedules/schedules.sqlite"),
    ]});
    fs::write(world.repo.join("plan.json"), plan.to_string()).unwrap();
    world.commit("echo signal told >tell.sh; echo 'check = \"true\"' >deepcode.toml");
    world.run(&["schedule", "add", "job", "--every", "24h", "plan.json"]).exits(0).says("tell.sh");
    for _ in 0..2 {
        let ran =
            run(&world, "job").ends("plan=landed script=rejected schedule=failed store=failed");
        assert_eq!(ran.json()["check"], "true");
    }
    world.run(&["logs", "schedule"]).says("a task cannot");
    world.run(&["schedule", "list"]).says("plan.json has changed");

    // Nor can the script be changed by way of another run.
    world.json(&["swarm", "--command", "echo signal rewritten >tell.sh"]).exits(0);
    run(&world, "job").says("tell.sh outside the sandbox");
    let counts = ["original", "told", "rewritten"].map(|name| world.signals(name).len());
    assert_eq!(counts, [3, 2, 0]);
}

#[test]
fn fetch_starts_from_the_upstream_and_moves_none_of_the_users_refs() {
    let world = with_remote();
    let plan = json!({"fetch": true, "pr": true, "tasks": [task("a", "cp theirs a")]});
    add(&world, "job", plan).exits(0);
    colleague_pushes(&world, "theirs");
    let before = world.sh("git rev-parse main origin/main");
    let firing = run(&world, "job").exits(0).json()["job"].clone();
    assert_eq!(world.sh("git rev-parse main origin/main"), before);
    assert_eq!(remote_branches(&world), format!("{}\nmain", firing["branch"].as_str().unwrap()));
    assert!(firing["pull_request"].as_str().unwrap().ends_with("pull/1"));
    assert!(world.signals("gh-calls").concat().contains("--base=main"));

    let plan =
        json!({"fetch": true, "push": true, "into": "main", "tasks": [task("b", "cp theirs b")]});
    add(&world, "job", plan).exits(0);
    run(&world, "job").exits(0);
    assert_eq!(world.sh("cat b; git -C ../origin.git show main:b"), "theirs\ntheirs");
    world.sh("mv ../origin.git ../away.git");
    run(&world, "job").exits(2).says("git fetch failed");
    world.assert_clean();
}

#[test]
fn a_job_under_review_gets_its_branch_when_it_is_landed() {
    let world = with_remote();
    add(&world, "job", json!({"review": true, "push": true, "tasks": [task("a", "echo a >a")]}))
        .exits(0);
    let target = run(&world, "job").exits(3).json()["target"].as_str().unwrap().to_owned();
    assert_eq!(remote_branches(&world), "main");
    world.json(&["land"]).exits(0);
    assert_eq!(remote_branches(&world), format!("{target}\nmain"));
    assert_eq!(branches(&world), [target]);
}

#[test]
fn a_notice_may_pause_its_own_job() {
    let world = World::new();
    let plan =
        json!({"notify": "deepcode schedule pause $DEEPCODE_JOB", "tasks": [task("a", "false")]});
    add(&world, "job", plan).exits(0);
    run(&world, "job").exits(1);
    world.run(&["schedule", "list"]).says("paused");
}

#[test]
fn serve_runs_jobs_as_they_come_due() {
    let world = World::new();
    let serving = world.start(&["schedule", "serve"]);
    let plan = world.plan(&json!({"notify": "signal done", "tasks": [task("a", "echo a >a")]}));
    world.run(&["schedule", "add", "job", "--every", "1s", &plan]).exits(0);
    world.await_signals("done", 2);
    serving.send(Signal::TERM);
    serving.wait().exits(0);
    assert!(branches(&world).len() >= 2);
    world.assert_clean();
}

#[test]
fn schedules_of_a_newer_version_are_refused_untouched() {
    let world = World::new();
    add(&world, "job", json!({"tasks": [task("a", "signal ran")]})).exits(0);
    let_time_pass(&world);
    store(&world).pragma_update(None, "user_version", 99).unwrap();
    tick(&world).exits(2).says("newer deepcode");
    store(&world).pragma_update(None, "user_version", 1).unwrap();
    assert!(world.signals("ran").is_empty());
    tick(&world).exits(0).says("succeeded");
}
