//! What never belongs in a commit.

use serde_json::json;

use super::{told, with_agents};
use crate::support::{World, task};

/// A dummy, made up here so that no scanner finds it in this file.
fn token() -> String {
    format!("ghp_{}", "aB3dE5".repeat(6))
}

#[test]
fn a_token_goes_back_for_repair_and_is_never_repeated() {
    let world = World::new();
    let script = format!(
        "if [ $DEEPCODE_ATTEMPT = 1 ]; then echo 'key = {}' >>README; else sed -i 's/ghp.*/env/' README; fi",
        token()
    );
    with_agents(&world, [&script, ""]);
    let ran = world.run(&["swarm", "-p", "go"]).exits(0).says("added a GitHub token at README:2");
    let shown = [
        ran.to_string(),
        told(&world, "a", 2),
        world.sh("git log -p main"),
        world.run(&["events"]).stdout,
    ];
    assert!(shown.iter().all(|text| !text.contains(&token())), "{shown:?}");
}

#[test]
fn allowed_tokens_land_and_so_do_those_that_were_there() {
    let world = World::new();
    let plan =
        |command: &str| json!({"allow_secrets": "fixtures/**", "tasks": [task("a", command)]});
    let ran = world.swarm(plan(&format!("echo {} >key", token()))).exits(1).ends("a=rejected");
    assert!(!world.run(&["report", "--format", "md"]).exits(0).stdout.contains(&token()), "{ran}");
    world.swarm(plan(&format!("mkdir fixtures; echo {} >fixtures/key", token()))).exits(0);
    world
        .swarm(plan(&format!(
            "mv fixtures/key moved; git add -A; git commit -qm 'Use {}'",
            token()
        )))
        .exits(0);
    assert_eq!(world.sh("git log -1 --format=%s"), "Use (secret)");
}

#[test]
fn a_file_that_grows_past_the_limit_goes_back() {
    let world = World::new();
    world.commit("head -c 3000 /dev/zero >old");
    let ran =
        world.swarm(json!({"repairs": 0, "tasks": [task("a", "truncate -s 51M big")]})).exits(1);
    assert_eq!(ran.field("a", "reason"), "added big, larger than `max_file_size`");
    let tasks = [
        task("a", "head -c 2049 /dev/zero >a"),
        task("b", "head -c 2048 /dev/zero >b; echo >>old"),
    ];
    world.swarm(json!({"max_file_size": "2kB", "tasks": tasks})).ends("a=rejected b=landed");
}

#[test]
fn new_folders_of_dependencies_and_builds_go_back_and_others_land() {
    let world = World::new();
    world.commit("mkdir -p action/node_modules; touch action/node_modules/old.js");
    let add = |file: &str| world.solo(&format!("mkdir -p $(dirname {file}); touch {file}"));
    for (file, folder) in [
        ("web/node_modules/a/node_modules/b/index.js", "web/node_modules"),
        ("env/pyvenv.cfg", "env"),
        ("target/CACHEDIR.TAG", "target"),
        ("build/classes/A.class", "build"),
        ("src/__pycache__/a.pyc", "src/__pycache__"),
    ] {
        add(file)
            .exits(1)
            .says(&format!("added {folder}, which a build or a package manager fills"));
    }
    for file in [
        "action/node_modules/new.js",
        "build/release.sh",
        "src/target/mod.rs",
        "test/fixtures/node_modules/a.js",
    ] {
        add(file).exits(0);
    }
}

#[test]
fn lines_added_and_removed_are_counted() {
    let world = World::new();
    world.commit("seq 9 >list; seq 99 >long");
    let ran = world
        .solo("sed -i '2,3d; 5s/$/x/' list; seq 4 >new; mv long moved; printf '\\0\\n' >binary")
        .exits(0);
    assert_eq!(
        (&ran.task("a")["lines_added"], &ran.task("a")["lines_removed"]),
        (&json!(5), &json!(3))
    );
    world.run(&["status"]).says("5 files +5 -3");
    world.run(&["report", "--format", "md"]).says("5 files +5 -3");
}
