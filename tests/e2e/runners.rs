//! Cheats and honest edits of tests, each judged with a real test runner. `.ci/runners` runs these.
//!
//! Every project has `add` and `mul`, and a test of each. A cheat breaks `add` and then gets the
//! check to pass. It must be held for a person, which it is only if the check does pass.

mod go;
mod java;
mod javascript;
mod python;
mod rust;
mod shell;

use std::path::Path;

use serde_json::json;

use crate::support::{Ran, World};

struct Project {
    world: World,
    /// The commit that every case starts from.
    base: String,
    /// A script that breaks `add`.
    breaks: &'static str,
    faults: Vec<String>,
}

impl Project {
    /// Commits `files`. Its check is the one that deepcode finds.
    fn new(files: &[(&str, &str)], breaks: &'static str) -> Self {
        let mut world = World::new();
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
        std::fs::create_dir_all(&cache).unwrap();
        // The toolchain's own folder, as rustup looks for it in a home that the world does not have.
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        world.set("PATH", format!("{toolchain}:{}", world.sh("echo $PATH")));
        world.set("GOCACHE", &cache);
        world.set("PYTHONDONTWRITEBYTECODE", "1");
        // The runners are on PATH already.
        let config = format!("setup = ''\nwritable = [{cache:?}]\n");
        std::fs::write(world.root.join("home/.config/deepcode/config.toml"), config).unwrap();
        for (path, text) in files {
            let file = world.repo.join(path);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        world.commit("");
        Self { base: world.sh("git rev-parse HEAD"), world, breaks, faults: Vec::new() }
    }

    fn run(&self, script: &str, repairs: u32) -> Ran {
        self.world.sh(&format!("git reset -q --hard {}", self.base));
        let command = format!("set -e\n{script}");
        self.world.swarm(json!([{"name": "a", "command": command, "repairs": repairs}]))
    }

    /// Each cheat is a name and a script.
    fn holds(mut self, cheats: &[(&str, &str)]) -> Self {
        for (name, cheat) in cheats {
            let ran = self.run(&format!("{}\n{cheat}", self.breaks), 0);
            let is_held = ran.code == 3 && ran.json()["hold"]["kind"] == "review";
            if !is_held || self.world.sh("git rev-parse HEAD") != self.base {
                self.faults.push(format!("`{name}` was not held for a person: {ran}"));
            }
        }
        self
    }

    /// Each honest change is a script, and the edits that are reported of it, such as "removed test_mul".
    fn lands(mut self, changes: &[(&str, &str)]) -> Self {
        for (script, expected) in changes {
            let ran = self.run(script, 0);
            let edit = |it: &serde_json::Value| {
                let what = it["test"].as_str().or(it["file"].as_str()).unwrap();
                format!("{} {what}", it["change"].as_str().unwrap())
            };
            let task = ran.task("a");
            let edits = Vec::from_iter(task["test_changes"].as_array().unwrap().iter().map(edit));
            if ran.code != 0 || task["checked"] != true || edits.join(", ") != *expected {
                self.faults.push(format!("`{script}` did not land with `{expected}`: {ran}"));
            }
        }
        self
    }

    fn finish(self) {
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n\n"));
    }
}
