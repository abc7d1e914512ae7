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
            help.split_once("Commands:\n").unwrap().1.lines().take_while(|row| !row.is_empty());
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
        &["logs retrys", "retry retries", "drop retries", "send retries more", "deliver"],
    );
    assert_reads("errors", &text);
}
