//! A job's history, after the user has acted on its run.

use std::fs;

use serde_json::json;

use super::{add, branches, history, outcomes, run};
use crate::support::{World, task};

#[test]
fn it_follows_retry_land_drop_and_undo() {
    let world = World::new();
    let tasks = json!([task("a", "touch a"), task("b", "test -e $SIGNALS/fixed && touch b")]);
    add(&world, "job", json!({"review": true, "tasks": tasks})).exits(0);
    run(&world, "job").exits(1);
    world.signal("fixed");
    for (command, expected) in [
        (&["retry", "--failed"][..], "held: 2 ready for review"),
        (&["drop", "b"], "incomplete: 1 ready for review, 1 stopped"),
        (&["retry", "b"], "held: 2 ready for review"),
        (&["land"], "succeeded: 2 landed"),
        (&["undo", "a"], "incomplete: 1 landed, 1 undone"),
    ] {
        world.run(command);
        world.run(&["schedule", "history"]).says(expected);
        world.run(&["schedule", "list"]).says(expected);
    }
    let [firing] = &history(&world, "job")[..] else { panic!() };
    assert_eq!(branches(&world), [firing["branch"].as_str().unwrap()]);
    let page = fs::read_to_string(firing["report"].as_str().unwrap()).unwrap();
    assert!(page.contains("1 of 2 tasks landed"));
}

#[test]
fn a_job_stays_a_success_when_its_branch_or_its_repository_is_gone() {
    let mut world = World::new();
    add(&world, "job", json!([task("a", "touch a")])).exits(0);
    run(&world, "job").exits(0);
    world.sh(&format!("git branch -D {}", branches(&world)[0]));
    assert_eq!(outcomes(&world, "job"), "succeeded");
    world.sh("mv ../repo ../moved");
    world.repo = world.root.join("moved");
    assert_eq!(outcomes(&world, "job"), "succeeded");
}
