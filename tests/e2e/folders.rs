//! Tasks that start in a folder of a monorepo.

use serde_json::json;

use crate::support::World;

fn monorepo() -> World {
    let world = World::new();
    world.commit("mkdir -p packages/api packages/web; echo api >packages/api/name; echo web >packages/web/name");
    world
}

#[test]
fn a_task_starts_where_it_was_typed_and_the_check_in_the_root() {
    let world = monorepo();
    let inside = |args: &[&str]| {
        world.json(&[&["-C", "packages/api"], args, &["--check=test -e README"]].concat())
    };
    inside(&["swarm", "--command", "cp name a; echo ${PWD##*/} >../../b"]).exits(0);
    inside(&["spawn", "s", "--command", "cp name c", "--task-check", "test -e c"]).exits(0);
    world.json(&["wait"]).exits(0);
    inside(&["swarm", "--foreach", "name", "--command", "cp $DEEPCODE_ITEM d"]).exits(0);
    assert_eq!(world.sh("cat packages/api/a b packages/api/c d | xargs"), "api api api api");
    world.assert_clean();
}

#[test]
fn a_task_of_a_plan_starts_in_its_dir() {
    let world = monorepo();
    let tasks = json!([
        {"name": "root", "command": "mkdir made; cp README made/name"},
        {"name": "later", "command": "cp name copy", "dir": "./made/", "needs": "root"},
        {"name": "each", "command": "cp name copy", "dir": "{{item}}", "foreach": "/packages/*/", "check": "test -e copy"},
        {"name": "lost", "command": "touch wrong", "dir": "never", "needs": "root"},
    ]);
    world.json(&["-C", "packages", "swarm", &world.plan(&tasks)]).exits(1).says("no such folder");
    assert_eq!(world.sh("cat made/copy packages/*/copy | xargs; test ! -e wrong"), "hello api web");
}

#[test]
fn a_folder_that_the_base_lacks_is_refused() {
    let world = monorepo();
    world.sh("mkdir fresh; echo fresh >fresh/name");
    let swarm = ["-C", "fresh", "swarm", "--command", "cp name copy"];
    world.run(&swarm).exits(2).says("is to start in fresh").says("--uncommitted");
    world.run(&[&swarm[..], &["--uncommitted"]].concat()).exits(0);
    assert_eq!(world.sh("cat fresh/copy"), "fresh");
    for dir in ["..", "/etc", "a/../..", ".git"] {
        world
            .swarm(json!([{"command": "true", "dir": dir}]))
            .exits(2)
            .says("not a folder of the repository");
    }
}
