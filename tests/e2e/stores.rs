//! What a released version stored opens whole in this one.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::World;

/// The newest format that a release has written.
const RELEASED: u32 = 1;

fn releases() -> impl Iterator<Item = PathBuf> {
    let stores = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stores");
    (1..=RELEASED).map(move |version| stores.join(version.to_string()))
}

fn recorded(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// Each folder has a store, the repository's refs, and what that version's `status` said of them.
#[test]
fn a_store_of_each_released_version_opens_whole_and_can_be_gone_on_with() {
    for folder in releases() {
        let world = World::empty();
        world.sh(&format!(
            "git init -q -b main; git fetch -q --update-head-ok '{0}/refs.bundle' 'refs/*:refs/*'
             git reset -q --hard; mkdir .git/deepcode; cp '{0}/store.sqlite' .git/deepcode",
            folder.display()
        ));
        let expected = recorded(&folder.join("status.json"));
        assert_includes(&world.json(&["status"]).exits(0).json(), &expected);
        world.run(&["logs", "broken"]).says("half way");
        world.run(&["inbox", "--all"]).says("all well");
        world.run(&["diff", "broken"]).says("+half");
        let resumed = world.json(&["resume"]).exits(1);
        assert_eq!([resumed.field("held", "state"), resumed.field("cut", "state")], ["landed"; 2]);
    }
}

#[test]
fn a_conversation_of_each_released_version_replays_byte_for_byte() {
    for folder in releases() {
        let world = World::new();
        world.sh(&format!(
            "mkdir -p .git/deepcode/exec/1/native; printf %s \"$(pwd -P)\" >.git/deepcode/exec/1/checkout
             cp '{}/conversation.sqlite' .git/deepcode/exec/1/native/store.sqlite",
            folder.display()
        ));
        let sent = fs::read_to_string(folder.join("request.json")).unwrap();
        assert_eq!(world.run(&["replay", "parent"]).exits(0).says("hello").stdout, sent);
    }
}

#[test]
fn a_schedule_of_each_released_version_keeps_its_history_and_can_run() {
    for folder in releases() {
        let world = World::new();
        let home = world.root.join("home/.local/share/deepcode/schedules");
        fs::create_dir_all(&home).unwrap();
        let store = home.join("schedules.sqlite");
        fs::write(&store, fs::read(folder.join("schedules.sqlite")).unwrap()).unwrap();
        let history = world.json(&["schedule", "history"]).exits(0).json();
        assert_includes(&history, &recorded(&folder.join("history.json")));
        // The repository that it was recorded in is gone.
        let moved = "UPDATE jobs SET body = json_set(body, '$.root', ?)";
        let store = rusqlite::Connection::open(store).unwrap();
        store.execute(moved, [world.repo.to_str().unwrap()]).unwrap();
        world.run(&["schedule", "run", "tidy"]).exits(0).says("landed");
    }
}

/// Later versions may add fields.
#[track_caller]
fn assert_includes(found: &Value, expected: &Value) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_includes(&found[key], value))
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().unwrap().len(), items.len());
            items.iter().enumerate().for_each(|(at, item)| assert_includes(&found[at], item));
        }
        _ => assert_eq!(found, expected),
    }
}
