//! `init`, completions, the schema and `--help`.

use serde_json::{Value, json};

use crate::support::{World, task};

fn with_files(files: &[(&str, &str)]) -> World {
    let world = World::new();
    for (name, text) in files {
        let file = world.repo.join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    world
}

/// What `init` finds, having seen that the loader takes what it wrote.
fn init(files: &[(&str, &str)]) -> Value {
    let world = with_files(files);
    let project = world.json(&["init"]).exits(0).json()["project"].clone();
    world.run(&["swarm", "--dry-run", "--command", "true"]).exits(0);
    project
}

const TESTED: &str = r#"{"scripts": {"test": "node --test"}}"#;

#[test]
fn init_chooses_the_project_s_own_tools() {
    let check = |files: &[(&str, &str)]| init(files)["check"].clone();
    let test = ("tests/test_a.py", "");
    assert_eq!(
        check(&[("Cargo.toml", ""), ("go.mod", "")]),
        "cargo test --workspace &&\ngo test ./..."
    );
    assert_eq!(check(&[("package.json", &format!("\u{feff}{TESTED}"))]), "CI=true npm test");
    assert_eq!(check(&[("package.json", TESTED), ("pnpm-lock.yaml", "")]), "CI=true pnpm test");
    assert_eq!(
        check(&[("package.json", "{}"), ("pnpm-workspace.yaml", ""), ("a/package.json", TESTED)]),
        "CI=true pnpm -r run test"
    );
    assert_eq!(
        check(&[("uv.lock", ""), ("pyproject.toml", "[dependency-groups]\nqa = ['pytest']"), test]),
        "uv run --group qa python -m pytest"
    );
    assert_eq!(check(&[("uv.lock", ""), test]), "uv run --with pytest python -m pytest");
    let pip = init(&[("requirements-dev.txt", ""), ("requirements-docs.txt", ""), test]);
    assert_eq!(pip["found"], json!(["pytest"]));
    assert!(pip["setup"].as_str().unwrap().contains("pytest -r requirements-dev.txt &&"), "{pip}");
}

#[test]
fn init_writes_no_check_that_could_only_fail() {
    let placeholder = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
    for file in
        [("package.json", placeholder), ("package.json", "{"), ("uv.lock", ""), ("notes", "")]
    {
        assert_eq!(init(&[file])["check"], Value::Null, "{file:?}");
    }
    World::new().run(&["init"]).exits(0).says("lands unchecked");
}

#[test]
fn what_init_writes_guards_the_target_from_any_folder() {
    let world = with_files(&[("it's $(web)/package.json", TESTED), ("docs/page", "")]);
    world.install(
        "npm",
        "#!/bin/sh\ntest -e package.json && { [ $1 = install ] || ! test -e broken; }\n",
    );
    world.commit("");
    world.run(&["-C", "docs", "init"]).exits(0).says("Add it's $(web)/node_modules/ to .gitignore");
    let tasks = json!([task("good", "touch good"), task("bad", "cd it* && touch broken")]);
    world.swarm(json!({"repairs": 0, "tasks": tasks})).exits(1).ends("good=landed bad=rejected");
}

#[test]
fn init_never_overwrites() {
    let world =
        with_files(&[("Cargo.toml", ""), (".gitignore", "/target"), ("deepcode.toml", "mine")]);
    world.run(&["init"]).exits(2).says("already exists");
    world.run(&["init", "--print"]).exits(0).says("warm = [\"target\"]");
    assert_eq!(world.json(&["init", "--print"]).json()["project"]["unignored"], json!([]));
    assert_eq!(world.sh("cat deepcode.toml"), "mine");
    world.sh("ln -sf ../elsewhere deepcode.toml");
    world.run(&["init"]).exits(2).says("already exists");
    assert!(!world.root.join("elsewhere").exists());
    assert_eq!(world.sh("ls -A"), ".git\n.gitignore\nCargo.toml\nREADME\ndeepcode.toml");

    let world = World::empty();
    world.run(&["init"]).exits(2).says("repository");
    assert_eq!(world.sh("ls -A"), "");
    world.sh("git init -q . && touch go.mod");
    world.run(&["init"]).exits(0).says("go test");
}

#[test]
fn every_comment_that_init_offers_is_a_valid_setting() {
    let world = World::new();
    world.run(&["init"]).exits(0);
    world.sh("sed -E 's/^# ([a-z_]+ = )/\\1/' deepcode.toml >all && mv all deepcode.toml");
    world.run(&["swarm", "--dry-run", "--command", "true"]).exits(0).says("make test");
}

#[test]
fn bash_completes_commands_and_flags_and_no_hidden_command() {
    let world = World::empty();
    let complete = |words: &str| {
        world.sh(&format!(
            "bash -c 'eval \"$(deepcode completions bash)\"; COMP_WORDS=(deepcode {words})
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _deepcode deepcode ${{COMP_WORDS[COMP_CWORD]}} ${{COMP_WORDS[COMP_CWORD - 1]}}; echo ${{COMPREPLY[@]}}'"
        ))
    };
    assert_eq!(complete("wat"), "watch");
    assert_eq!(complete("swarm --dry"), "--dry-run");
    assert_eq!(complete("report --format h"), "html");
    assert_eq!(complete("_"), "");
    for shell in ["zsh", "fish"] {
        assert!(
            !world.run(&["completions", shell]).exits(0).says("swarm").stdout.contains("__parent")
        );
    }
}

#[test]
fn the_schema_needs_no_repository_and_catches_a_misspelt_key() {
    let schema = World::empty().run(&["schema"]).exits(0).json();
    assert!(jsonschema::meta::is_valid(&schema));
    assert!(jsonschema::is_valid(&schema, &json!({"check": "true", "tasks": [task("a", "true")]})));
    assert!(!jsonschema::is_valid(&schema, &json!({"tasks": [{"prompt": "a", "need": "b"}]})));
}

#[test]
fn every_command_s_help_has_examples() {
    let world = World::empty();
    let help = world.run(&["--help"]).exits(0).says("Examples:").stdout;
    let listed = help.lines().skip_while(|line| *line != "Everyday:");
    let lines = listed.take_while(|line| *line != "Options:");
    let lines = lines.filter(|line| line.starts_with("  ") && !line.starts_with("   "));
    let commands: Vec<_> = lines.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"swarm"));
    for command in commands.into_iter().filter(|command| *command != "help") {
        let help = world.run(&[command, "--help"]).exits(0).stdout;
        let shown = help.split_once("\nOptions:").unwrap().1;
        assert!(shown.contains(&format!(" deepcode {command}")), "{help}");
    }
}
