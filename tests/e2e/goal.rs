//! `deepcode swarm --goal`, with a script as the planner.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Terminal, World, task};

/// Keeps each prompt, and answers with the next of the plans that the test left.
const PLANNER: &str = r#"#!/bin/sh
signal asked
turn=$(($(wc -l <"$SIGNALS/asked")))
cat >"$SIGNALS/prompt-$turn"
echo 'Here is the plan.'
cat "$SIGNALS/plan-$turn"
"#;

fn planning(plans: &[Value]) -> World {
    let mut world = World::new();
    world.install("planner", PLANNER);
    let signals = world.root.join("signals");
    world.configure(&format!(
        "agent = 'p'\n[agents.p]\ncommand = ['planner']\nwritable = [{signals:?}]"
    ));
    for (index, plan) in plans.iter().enumerate() {
        fs::write(signals.join(format!("plan-{}", index + 1)), plan.to_string()).unwrap();
    }
    world.env.push(("TMPDIR".into(), world.root.clone().into()));
    world
}

fn prompt(world: &World, turn: usize) -> String {
    world.signals(&format!("prompt-{turn}")).join("\n")
}

fn two_steps() -> Value {
    json!({"tasks": [
        {"name": "first", "command": "echo 'a \"b\"' >a\necho '\\' >>a", "paths": ["a"]},
        {"name": "second", "command": "cp a b", "needs": ["first"], "check": null},
    ]})
}

#[test]
fn the_plan_runs_under_the_users_check() {
    let world = planning(&[two_steps()]);
    let goal = "Write $(a)\n  and {{item}} \"b\"";
    let ran = world.json(&["swarm", "--goal", goal, "--yes", "--check", "test ! -e b"]).exits(1);
    ran.ends("first=landed second=rejected").says("name = \"second\"");
    assert!(prompt(&world, 1).contains(&format!("\n{goal}\n")), "{}", prompt(&world, 1));
    world.assert_clean();
}

#[test]
fn a_dry_run_prints_a_plan_file_and_changes_nothing() {
    for format in [&[][..], &["--json"]] {
        let world = planning(&[two_steps()]);
        let args = ["swarm", "--goal", "g", "--dry-run", "--check", "true", "--into", "new"];
        let printed = world.run(&[&args, format].concat()).exits(0).stdout;
        assert_eq!(world.sh("git branch --format='%(refname:short)'"), "main");
        assert_eq!(world.landed("main"), [""; 0]);

        fs::write(world.root.join("plan"), printed).unwrap();
        let ran = world.json(&["swarm", "../plan"]).exits(0).ends("first=landed second=landed");
        assert_eq!(ran.json()["check"], "true");
        assert_eq!(world.file("new", "b").unwrap(), "a \"b\"\n\\");
    }
}

#[test]
fn an_invalid_plan_goes_back_to_the_planner() {
    let cycle = json!({"tasks": [{"name": "a", "command": "true", "needs": ["a"]}]});
    let stranger = json!({"tasks": [{"prompt": "x", "agent": "nobody"}]});
    let world = planning(&[cycle, stranger, two_steps()]);
    world.json(&["swarm", "--goal", "g", "--yes"]).exits(0).ends("first=landed second=landed");
    assert!(prompt(&world, 2).contains("tasks form a cycle: a -> a"), "{}", prompt(&world, 2));
    assert!(prompt(&world, 3).contains("no agent called `nobody`"), "{}", prompt(&world, 3));
}

#[test]
fn a_planner_cannot_change_the_settings() {
    for (key, value) in [
        ("sandbox", json!("danger-full-access")),
        ("pass_env", json!(["A_TOKEN"])),
        ("writable", json!(["~"])),
        ("check", json!("true")),
    ] {
        let mut plans = vec![json!({"tasks": [task("a", "signal ran")], key: value})];
        if key != "check" {
            plans.push(json!({"tasks": [{"command": "signal ran", key: value}]}));
        }
        for plan in plans {
            let world = planning(&[plan]);
            let args = ["swarm", "--goal", "g", "--yes", "--repairs", "0", "--check", "false"];
            world.run(&args).exits(1).says("there is no plan").says(key);
            assert_eq!(world.signals("ran"), [""; 0]);
        }
    }
}

#[test]
fn nothing_is_spent_on_a_goal_that_cannot_run() {
    let world = planning(&[two_steps()]);
    world.run(&["swarm", "--goal", "g"]).exits(2).says("no terminal").says("--yes");
    world.run(&["swarm", "--goal", " ", "--yes"]).exits(2).says("the goal is empty");
    world.run(&["swarm", "--goal", "g", "--yes", "--base", "nowhere"]).exits(2).says("nowhere");
    world.run(&["swarm", "--goal", "g", "--yes", "-p", "more"]).exits(2).says("cannot be used");
    assert_eq!(world.signals("asked"), [""; 0]);
    assert!(!world.repo.join(".git/deepcode").exists());
}

#[test]
fn on_a_terminal_the_user_decides() {
    for (answer, code) in [(Some("y\n"), 0), (Some("\n"), 2), (None, 130)] {
        let world = planning(&[json!({"tasks": [task("a", "touch a # \u{1b}]0;x \u{202e}")]})]);
        let mut terminal = Terminal::open(&world, &["swarm", "--goal", "g"]);
        let shown = terminal.shows("[y/N]").written();
        assert!(
            shown.contains("touch a") && !shown.contains("\u{1b}]0") && !shown.contains('\u{202e}')
        );
        world.commit("touch meanwhile");
        match answer {
            Some(keys) => _ = terminal.press(keys),
            None => kill_process(Pid::from_child(&terminal.child), Signal::INT).unwrap(),
        }
        terminal.exits(code);
        if code != 0 {
            assert_eq!(world.landed("main"), [""; 0]);
            world.sh("deepcode swarm ../plan-*.toml");
        }
        assert_eq!(world.landed("main"), ["a"]);
    }
}
