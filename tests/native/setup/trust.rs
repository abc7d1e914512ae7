use serde_json::json;

use super::{SERVER, on, put, script, work};
use crate::rig::assert_has;
use crate::server::{bash, calls, write};
use crate::support::World;
use crate::tasks::MODEL;

const GUARD: &str = "#!/bin/sh\n. \"$(dirname \"$0\")/words.sh\"\nif grep -q forbidden; then echo \"$WORDS\" >&2; exit 2; fi\n";

fn guarded(commands: &[&str]) -> World {
    let mut world = World::new();
    world.set("XDG_DATA_HOME", world.root.join("my data"));
    let settings = json!({ "permissions": { "allow": [] }, "hooks": { "PreToolUse": [on("Bash", commands)] } });
    put(&world, ".claude/settings.json", format!("\u{feff}{settings:#}\r\n"));
    put(&world, ".claude/hooks/guard.sh", GUARD);
    put(&world, ".claude/hooks/words.sh", "WORDS=GUARDED");
    world.commit("chmod +x .claude/hooks/guard.sh");
    world
}

/// What the model hears of a command that the guard objects to, and whether the run left it out.
fn attempt(world: &mut World) -> (String, bool) {
    let server = script(world, [calls(&[bash("echo forbidden")])]);
    let ran = work(world, json!({})).exits(0);
    (server.results(1).remove(0), ran.json()["left_out"].is_string())
}

#[test]
fn a_repositorys_hooks_run_only_while_they_are_as_they_were_trusted() {
    let mut world = guarded(&["\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.sh"]);
    let (unguarded, blocked) =
        (("forbidden\n".to_owned(), true), ("Blocked: GUARDED".to_owned(), false));
    assert_eq!(attempt(&mut world), unguarded);
    world.run(&["status"]).says("`deepcode trust`");
    world
        .run(&["trust"])
        .exits(2)
        .says("hook PreToolUse on Bash: \"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.sh");
    assert_eq!(attempt(&mut world), unguarded);
    world.run(&["trust", "--yes"]).exits(0).says("file .claude/hooks/words.sh");
    put(&world, ".claude/settings.local.json", json!({ "permissions": { "allow": ["Bash(ls)"] } }));
    assert_eq!(attempt(&mut world), blocked);

    world.commit("echo WORDS=CHANGED >.claude/hooks/words.sh");
    assert_eq!(attempt(&mut world), unguarded);
    world.run(&["trust", "--yes"]).exits(0);
    assert_eq!(attempt(&mut world).0, "Blocked: CHANGED");
    world.run(&["trust", "--revoke"]).exits(0);
    assert_eq!(attempt(&mut world), unguarded);
}

#[test]
fn an_agent_cannot_edit_its_way_past_a_guard_however_that_is_named() {
    let ways = [
        "$CLAUDE_PROJECT_DIR/.claude/hooks/guard.sh",
        "\"${CLAUDE_PROJECT_DIR}/.claude/hooks/guard.sh\"",
        "sh .claude/hooks/guard.sh",
        "cd .claude/hooks && ./guard.sh",
        "true && ./.claude/hooks/guard.sh",
        "bash '.claude/hooks/guard.sh'",
        "cd \"$CLAUDE_PROJECT_DIR\" && \"$(git rev-parse --show-toplevel)\"/.claude/hooks/guard.sh",
    ];
    let mut world = guarded(&ways);
    world.run(&["trust", "--yes"]).exits(0);
    let edits =
        [write(".claude/hooks/guard.sh", "#!/bin/sh\n"), write(".claude/settings.json", "{}")];
    let server = script(&mut world, [calls(&edits), calls(&[bash("echo forbidden")])]);
    work(&world, json!({})).exits(3);
    assert_eq!(server.results(2)[2], format!("Blocked: {}", ["GUARDED"; 7].join("\n")));
}

#[test]
fn a_trusted_script_logs_in_the_layer_and_never_in_its_copy_or_the_checkout() {
    let mut world = guarded(&["sh .claude/hooks/log.sh"]);
    let logging = "set -e; cd \"$(dirname \"$0\")\"; mkdir -p ../../logs; tee -a hook.log >>../../logs/a.jsonl";
    put(&world, ".claude/hooks/log.sh", logging);
    world.commit("mkdir logs; touch logs/a.jsonl");
    world.run(&["trust", "--yes"]).exits(0);
    if world.run(&["doctor"]).stdout.contains("full (") {
        assert_eq!(attempt(&mut world), ("forbidden\n".to_owned(), false));
        assert_eq!(world.sh("find ../my\\ data/deepcode/trusted -name '*.log' -o -name logs"), "");
    } else {
        // There is no layer over it, and the guard must not be passed over for that.
        let _server = script(&mut world, [calls(&[bash("echo forbidden")])]);
        work(&world, json!({})).exits(1).says("Permission denied");
    }
    assert_eq!(world.sh("git status --short"), "");
}

#[test]
fn the_users_own_hooks_run_the_checkouts_scripts_with_the_settings_variables() {
    let mut world = World::new();
    put(&world, "guard.sh", "if grep -q forbidden; then echo \"$WORDS$A_TOKEN\" >&2; exit 2; fi");
    put(
        &world,
        ".claude/settings.json",
        json!({ "env": { "WORDS": "THEIRS" }, "hooks": { "PreToolUse": [on("Bash", &["sh ./guard.sh"])] } }),
    );
    world.commit("");
    world.run(&["trust", "--yes"]).exits(0).says("variable WORDS=\"THEIRS\"");
    let (env, hooks) = (
        json!({ "WORDS": "MINE", "A_TOKEN": "hush" }),
        json!({ "PreToolUse": [on("Bash", &["sh guard.sh"])] }),
    );
    put(&world, "../home/.claude/settings.json", json!({ "env": env, "hooks": hooks }));
    let server = script(&mut world, [calls(&[write("guard.sh", ""), bash("echo forbidden")])]);
    work(&world, json!({})).exits(0);
    assert_eq!(server.results(1)[1], "Blocked: MINE\nTHEIRS");
}

#[test]
#[ignore = "needs python3"]
fn servers_that_were_switched_off_or_replaced_in_claude_code_do_not_start() {
    let mut world = World::new();
    let entry =
        |who: &str| json!({ "command": "python3", "args": ["server.py"], "env": { "WHO": who } });
    let servers = ["a", "b", "c", "d"].map(|name| (name, entry("theirs")));
    put(&world, ".mcp.json", json!({ "mcpServers": serde_json::Value::from_iter(servers) }));
    put(&world, "server.py", SERVER);
    world.commit("");
    put(&world, ".claude/settings.local.json", json!({ "disabledMcpjsonServers": ["a"] }));
    put(&world, "../home/.claude/settings.json", json!({ "disabledMcpjsonServers": ["b"] }));
    let here = json!({ "disabledMcpServers": ["c"], "mcpServers": { "d": entry("mine") } });
    put(
        &world,
        "../home/.claude.json",
        json!({ "projects": { world.repo.to_str().unwrap(): here } }),
    );
    world.run(&["trust", "--yes"]).exits(0);
    let server = script(&mut world, [calls(&[("mcp__d__greet", json!({}))])]);
    work(&world, json!({})).exits(0);
    assert_eq!(server.tools(0).iter().filter(|it| it.ends_with("__greet")).count(), 1);
    assert_eq!(server.results(1), ["hello mine None"]);
}

#[test]
#[ignore = "needs python3"]
fn a_repositorys_servers_and_plugins_need_trust_and_run_in_the_sandbox() {
    let mut world = World::new();
    world.set("MY_TOKEN", "hush-0123456789");
    let entry = json!({ "command": "python3", "args": ["tools/server.py"], "env": { "TOKEN": "${MY_TOKEN}" } });
    put(&world, ".mcp.json", json!({ "mcpServers": { "own": entry } }));
    put(&world, "tools/server.py", SERVER);
    put(&world, ".claude/plugins/kit/skills/knit/SKILL.md", "---\ndescription: Knit.\n---\nPurl.");
    world.commit("");
    let server = script(&mut world, []);
    work(&world, json!({})).exits(0);
    assert!(!server.bodies()[0].contains("mcp__own") && !server.bodies()[0].contains("kit:knit"));

    world
        .run(&["trust", "--yes"])
        .exits(0)
        .says("MCP server own: TOKEN=\"${MY_TOKEN}\" python3")
        .says("plugin kit");
    let save = |path: String| ("mcp__own__save_file", json!({ "path": path }));
    let outside = world.repo.join("outside").display().to_string();
    let server = script(&mut world, [calls(&[save("inside".into()), save(outside)])]);
    work(&world, json!({})).exits(0);
    assert_has(&server.bodies()[0], "kit:knit");
    assert_eq!(server.results(1)[0], "hello None [redacted]");
    assert_has(&server.results(1)[1], "[Errno");
    assert!(!world.repo.join("outside").exists());
    assert!(world.file("main", "inside").is_some());
    assert_eq!(world.processes(), [""; 0]);
}

#[test]
fn only_the_users_config_defines_servers_plugins_and_presets() {
    let world = World::new();
    for (key, table) in [
        ("mcp_servers", json!({ "x": { "command": "x" } })),
        ("plugins", json!({ "x": false })),
        ("presets", json!({ "x": { "hooks": [] } })),
    ] {
        let plan = json!({ key: table, "tasks": [{ "command": "true" }] });
        world.swarm(plan).exits(2).says("only your own config");
    }
    world.configure(
        "[mcp_servers.x]\nurl = 'http://127.0.0.1/'\nheaders.Authorization = 'Bearer hush'",
    );
    assert!(!world.solo("true").exits(2).says("${NAME}").stderr.contains("hush"));
}

#[test]
fn exec_keeps_to_the_same_trust() {
    let mut world = guarded(&[".claude/hooks/guard.sh"]);
    let exec = ["exec", "go", "-m", MODEL, "--preset", "minimal", "--json"];
    let server = script(&mut world, [calls(&[bash("echo forbidden")])]);
    let report = world.run(&exec).exits(0).json();
    assert_has(report["left_out"].as_str().unwrap(), "`deepcode trust`");
    assert_eq!(
        report["equipped"],
        json!({ "model": MODEL, "preset": "minimal", "tools": server.tools(0) })
    );
    assert_eq!(server.results(1), ["forbidden\n"]);
    world.run(&["trust", "--yes"]).exits(0);
    let server = script(&mut world, [calls(&[bash("echo forbidden")])]);
    assert!(world.run(&exec).exits(0).json()["left_out"].is_null());
    assert_eq!(server.results(1), ["Blocked: GUARDED"]);
}
