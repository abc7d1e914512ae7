//! Projects with a `package.json`.

use serde_json::Value;

use super::{Folder, Recipe};

/// Each install is quick when nothing has changed, and fixes what an earlier task did to the
/// folder. `npm ci` would start by deleting it.
const MANAGERS: [(&str, &[&str], &str); 4] = [
    (
        "npm",
        &["package-lock.json", "npm-shrinkwrap.json"],
        "npm install --no-save --no-audit --no-fund",
    ),
    ("pnpm", &["pnpm-lock.yaml", "pnpm-workspace.yaml"], "pnpm install"),
    ("yarn", &["yarn.lock"], "yarn install"),
    ("bun", &["bun.lock", "bun.lockb"], "bun install"),
];

pub(super) fn recipe(folder: &Folder) -> Option<Recipe> {
    let own_runner = || {
        let mut tests = folder.files.iter().filter(|it| it.contains("test") && it.ends_with("js"));
        let is_used = tests.any(|file| {
            let text = folder.read(file);
            // A script that only asserts needs no other runner.
            let is_plain = file.contains(".test.")
                && text.contains("assert")
                && !["it(", "test("].iter().any(|call| text.contains(call));
            text.contains("node:test") || is_plain
        });
        is_used.then(|| "node --test".to_owned())
    };
    if !folder.has("package.json") {
        // With a manifest further down, these are that package's tests.
        let is_alone = !folder.files.iter().any(|file| file.ends_with("/package.json"));
        let check = Some(is_alone.then(own_runner)??);
        return Some(Recipe { name: "Node.js", check, ..Recipe::default() });
    }
    let read = |file| serde_json::from_str::<Value>(&folder.read(file)).unwrap_or_default();
    let package = read("package.json");
    let declared = package["packageManager"].as_str().and_then(|named| named.split('@').next());
    let (name, _, install) = (MANAGERS.iter().find(|(name, ..)| Some(*name) == declared))
        .or_else(|| MANAGERS.iter().rfind(|(_, locks, _)| locks.iter().any(|it| folder.has(it))))
        .unwrap_or(&MANAGERS[0]);
    let members_have_tests = || {
        let mut members = folder.files.iter().filter(|file| file.ends_with("/package.json"));
        members.any(|file| has_tests(&read(file)))
    };
    let test = match *name {
        _ if has_tests(&package) => Some("run test"),
        "npm" if !package["workspaces"].is_null() && members_have_tests() => {
            Some("run test --workspaces --if-present")
        }
        "pnpm" if folder.has("pnpm-workspace.yaml") && members_have_tests() => Some("-r run test"),
        _ => None,
    };
    // Without `CI`, some test runners wait for changes, and pnpm asks before it replaces a folder.
    // `bun test` is Bun's own runner, whatever the script says.
    let test = test.map(|test| if *name == "bun" { test } else { test.trim_start_matches("run ") });
    Some(Recipe {
        name,
        check: test.map(|test| format!("CI=true {name} {test}")).or_else(own_runner),
        setup: Some(if *name == "pnpm" { format!("CI=true {install}") } else { (*install).into() }),
        warm: Some("node_modules"),
        artifacts: Some("node_modules"),
    })
}

/// `npm init` writes a script that only fails.
fn has_tests(package: &Value) -> bool {
    let script = package["scripts"]["test"].as_str().unwrap_or_default();
    !script.trim().is_empty() && !script.contains("no test specified")
}
