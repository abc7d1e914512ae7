//! Snapshots of what users read: help, summaries and errors.

use std::fmt::Write;

use serde_json::json;

use crate::support::{World, task};

/// Compares `text` with its snapshot, apart from what differs between runs.
fn assert_reads(name: &str, text: &str) {
    let filters = vec![
        (r"\b\d{6}-[a-z0-9]{6}\b", "RUN"),
        (r"\b[0-9a-f]{8}\b", "COMMIT"),
        (r" *\b\d+(\.\d)?s\b", " TIME"),
    ];
    insta::with_settings!({ filters => filters, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Each command with its exit code and its result, or if it was refused, its error.
fn transcript(world: &World, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let ran = world.run(&command.split_whitespace().collect::<Vec<_>>());
        let said = if ran.code == 2 { &ran.stderr } else { &ran.stdout };
        writeln!(text, "$ deepcode {command}\n{said}[exit {}]\n", ran.code).unwrap();
    }
    text.replace(world.root.to_str().unwrap(), "ROOT")
}

#[test]
fn help() {
    let world = World::new();
    let subcommands = |of: &str| -> Vec<String> {
        let help = transcript(&world, &[&format!("{of} --help")]);
        let rows =
            help.split_once("Usage:").unwrap().1.lines().take_while(|row| *row != "Options:");
        let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        names.map(|name| format!("{of} {name} --help").trim().into()).collect()
    };
    let all = [vec!["--help".into()], subcommands(""), subcommands("schedule")].concat();
    assert_reads("help", &transcript(&world, &all.iter().map(String::as_str).collect::<Vec<_>>()));
}

#[test]
fn summaries() {
    let world = World::new();
    let mut tasks = json!([
        task("lands", "touch good"),
        task("idle", "true"),
        task("fails", "echo no such table >&2; exit 3"),
        task("breaks", "touch broken"),
        task("waits", "touch later"),
    ]);
    tasks[4]["needs"] = json!("fails");
    let check = "test ! -e broken || { echo error: 1 test failed; false; }";
    world.swarm(json!({"check": check, "repairs": 0, "tasks": tasks})).exits(1);
    let mut text = transcript(&world, &["status", "undo lands"]);
    let tasks = json!([task("a", "touch a"), task("b", "touch b"), task("c", "touch c")]);
    world.swarm(json!({"review": true, "check": "true", "tasks": tasks})).exits(3);
    text += &transcript(&world, &["status", "drop c"]);
    world.sh("echo mine >a");
    assert_reads("summaries", &(text + &transcript(&world, &["land a"])));
}

#[test]
fn dry_run() {
    let world = World::new();
    world.configure("agent = 'mine'\nagents.mine.command = ['true']");
    let long = "a-name-that-is-wider-than-most-columns";
    let tasks = json!([
        {"name": long, "prompt": "Add a store\n\nKeep it in one file."},
        {"name": "format", "command": "cargo fmt\ncargo clippy --fix"},
        {"name": "docs", "prompt": "Describe the store. ".repeat(9), "needs": [long, "format"]},
        {"name": "tag", "command": "date >VERSION", "needs": "docs"},
    ]);
    std::fs::write(world.root.join("plan.json"), tasks.to_string()).unwrap();
    assert_reads("dry_run", &transcript(&world, &["swarm ../plan.json --dry-run --check true"]));
}

#[test]
fn one_cause_has_one_entry() {
    let world = World::new();
    let many = |count: usize, command: &str| -> Vec<_> {
        (1..=count).map(|number| task(&format!("t{number}"), command)).collect()
    };
    let setup = "echo no registry for $PWD/x, after 0.$$s; echo giving up; false";
    let ran = world.swarm(json!({"setup": setup, "tasks": many(7, "touch a")})).exits(1);
    assert_eq!(ran.stderr.matches("no registry for /").count(), 1, "{ran}");
    let mut text = transcript(&world, &["status"]);
    text = text.lines().filter(|line| !line.contains("for ROOT")).collect::<Vec<_>>().join("\n");

    let mut tasks = many(6, "echo $DEEPCODE_TASK: not logged in; exit 4");
    tasks.extend([task("x", "exit 5"), task("y", "exit 5"), task("z", "exit 6")]);
    tasks.extend(["x", "z"].map(|need| json!({"command": format!("cat {need}"), "needs": need})));
    world.swarm(json!(tasks)).exits(1);
    text += &format!("\n{}", transcript(&world, &["status"]));

    let tasks = many(6, "touch $DEEPCODE_TASK");
    world.swarm(json!({"check": "echo 1 failing; false", "repairs": 0, "tasks": tasks}));
    assert_reads("causes", &(text + &transcript(&world, &["status"])));
}

#[test]
fn a_reviewed_run_is_ready_for_review() {
    let world = World::new();
    world.swarm(json!({"review": true, "tasks": [task("a", "touch a"), task("b", "touch b")]}));
    world.run(&["report", "--format", "markdown"]).exits(0).says("2 tasks ready for review");
    world.run(&["land", "a"]).exits(0).says("1 landed, 1 ready for review");
    world
        .run(&["report", "--format", "markdown"])
        .says("1 of 2 tasks landed on main, 1 ready for review");
}

#[test]
fn a_commands_commit_says_what_ran_and_has_none_of_its_arguments() {
    let world = World::new();
    world.commit("mkdir src; echo a | tee src/x.txt >src/y.txt");
    let subjects = |args: &[&str], count: usize| {
        world.run(&[&["swarm"], args].concat()).exits(0);
        world.sh(&format!("git log -{count} --format=%s | sort"))
    };
    let secret = "DB_PASSWORD=hunter2 sed -i 's/hello/a much longer greeting/' README";
    assert_eq!(subjects(&["--command", secret], 1), "Run sed on README");
    assert!(!world.sh("git log").contains("hunter2"));
    let each = ["--foreach", "src/*", "--command", "sed -i s/a/b/ \"$DEEPCODE_ITEM\""];
    assert_eq!(subjects(&each, 2), "Run sed on src/x.txt\nRun sed on src/y.txt");
    assert_eq!(subjects(&["--command", "cd src\ntouch 1 2 3 4"], 1), "Update 4 files");
}

#[test]
fn errors() {
    let world = World::new();
    world.sh(r#"printf 'chek = "true"\n' >typo.toml
        printf '[[tasks]]\nname = "a"\ncommand = "true"\nneeds = ["a"]\n' >cycle.toml"#);
    let mut text = transcript(
        &world,
        &[
            "status",
            "swarm",
            "swarm typo.toml",
            "swarm cycle.toml",
            "swarm missing.toml",
            "swarm -p work --agent claud",
            "swarm --command true --base nowhere",
            "swarm --command true --jobs 9",
            "swarm --command true --push",
            "exec --resume",
            "schedule add nightly --cron never typo.toml",
            "schedule run nightly",
        ],
    );
    world.swarm(json!([task("retries", "touch a")])).exits(0);
    text += &transcript(
        &world,
        &[
            "logs retrys",
            "retry retries",
            "drop retries",
            "send retries more",
            "deliver",
            "deliver --follow",
        ],
    );
    assert_reads("errors", &text);
}
