use serde_json::json;

use super::{SERVER, on, put, script, work};
use crate::rig::assert_has;
use crate::server::{bash, calls};
use crate::support::World;
use crate::tasks::MODEL;

#[test]
fn a_preset_is_a_task_setting_and_the_report_discloses_it() {
    let mut world = World::new();
    put(
        &world,
        "../home/.claude/settings.json",
        json!({ "hooks": { "PreToolUse": [on("Bash", &["exit 2"])] } }),
    );
    world.configure("[presets.mine]\nextends = 'minimal'\ntools = ['bash', 'web_fetch']\nhooks = []\nprompt = 'Be brief.'");
    for (task, tools, is_guarded) in [
        (
            json!({}),
            "read_file write_file edit_file glob grep bash bash_output web_fetch memory",
            true,
        ),
        (json!({ "preset": "minimal" }), "read_file write_file edit_file bash", true),
        (json!({ "tools": ["bash", "memory"] }), "bash memory", true),
        (json!({ "preset": "mine" }), "bash web_fetch", false),
    ] {
        let server = script(&mut world, [calls(&[bash("true")])]);
        let ran = work(&world, task.clone()).exits(0);
        let offered = server.tools(0);
        assert_eq!(
            offered[..offered.iter().position(|it| it == "report_progress").unwrap()].join(" "),
            tools,
            "{offered:?}"
        );
        assert_eq!(server.results(1)[0].starts_with("Blocked"), is_guarded);
        assert_eq!(server.texts(0, "system")[0] == "Be brief.", !is_guarded);
        let preset = task["preset"].as_str().unwrap_or("standard");
        assert_eq!(
            ran.task("a")["equipped"],
            json!({ "model": MODEL, "preset": preset, "tools": offered })
        );
    }
    world.run(&["report", "-o", "../report.html"]).exits(0);
    [MODEL, "mine", "bash, web_fetch"]
        .iter()
        .for_each(|it| assert_has(&world.sh("cat ../report.html"), it));
    work(&world, json!({ "preset": "mien" })).exits(2).says("standard, minimal, code, dream, mine");
}

#[test]
#[ignore = "needs python3"]
fn a_plugin_brings_skills_hooks_and_servers_and_disabling_it_removes_them_all() {
    let mut world = World::new();
    let folder = "../home/.claude/plugins/cache/market/kit/1.0.0";
    let root = world.repo.join(folder);
    let hooks = json!({ "SessionStart": [on("", &["cat \"${CLAUDE_PLUGIN_ROOT}/words\""])] });
    for (file, content) in [
        (
            ".claude-plugin/plugin.json",
            json!({ "name": "kit", "hooks": "./hooks/hooks.json" }).to_string(),
        ),
        ("hooks/hooks.json", json!({ "description": "Greets", "hooks": hooks }).to_string()),
        (
            ".mcp.json",
            json!({ "db": { "command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"] } })
                .to_string(),
        ),
        ("skills/knit/SKILL.md", "---\nname: knit\ndescription: Knit.\n---\nPurl.".into()),
        ("server.py", SERVER.into()),
        ("words", "FROM-THE-HOOK".into()),
    ] {
        put(&world, &format!("{folder}/{file}"), content);
    }
    let installed = json!({ "version": 2, "plugins": { "kit@market": [{ "scope": "user", "installPath": root }] } });
    put(&world, "../home/.claude/plugins/installed_plugins.json", installed);
    for (is_enabled, config, expected) in [
        (true, String::new(), 1),
        (true, "plugins.kit = false".into(), 0),
        (false, String::new(), 0),
        (false, format!("plugins.kit = {root:?}"), 1),
    ] {
        put(
            &world,
            "../home/.claude/settings.json",
            json!({ "enabledPlugins": { "kit@market": is_enabled } }),
        );
        world.configure(&config);
        let server = script(&mut world, []);
        work(&world, json!({})).exits(0);
        let parts = ["kit:knit", "FROM-THE-HOOK", "mcp__plugin_kit_db__greet"];
        assert_eq!(
            parts.map(|it| server.bodies()[0].matches(it).count()),
            [expected; 3],
            "{config}"
        );
    }
}

#[test]
#[ignore = "needs python3"]
fn a_plugin_gets_its_options_its_data_folder_and_only_its_own_skills() {
    let mut world = World::new();
    let root = world.root.join("market");
    let count =
        "echo x >>\"$CLAUDE_PLUGIN_DATA/runs\"; echo RUN-$(wc -l <\"$CLAUDE_PLUGIN_DATA/runs\")";
    let entry = json!({
        "name": "kit", "source": "./", "skills": ["./skills/knit"],
        "userConfig": { "who": { "default": "nobody" }, "yarn": { "default": "wool" } },
        "hooks": {
            "SessionStart": [on("", &[count])],
            "PreToolUse": [{ "hooks": [{
                "type": "command", "if": "Skill(kit:knit)", "command": "grep -o '\"skill\":\"[a-z:]*' >$CLAUDE_PLUGIN_OPTION_YARN",
            }] }],
        },
        "mcpServers": { "db": {
            "command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"], "env": { "WHO": "${user_config.who}" },
        } },
    });
    put(&world, "../market/.claude-plugin/marketplace.json", json!({ "plugins": [entry] }));
    put(&world, "../market/server.py", SERVER);
    put(&world, "../market/skills/knit/SKILL.md", "Run ${CLAUDE_PLUGIN_ROOT}/needles.");
    put(&world, "../market/skills/weave/SKILL.md", "Another plugin's.");
    let installed = json!({ "plugins": { "kit@market": [{ "installPath": root }] } });
    put(&world, "../home/.claude/plugins/installed_plugins.json", installed);
    let settings = json!({
        "enabledPlugins": { "kit@market": true },
        "pluginConfigs": { "kit@market": { "options": { "who": "me" } } },
    });
    put(&world, "../home/.claude/settings.json", settings);
    let skills = world.run(&["skills", "--json"]).exits(0).json()["skills"].take();
    assert_eq!(skills.as_array().unwrap().len(), 1, "{skills}");

    for run in ["RUN-1", "RUN-2"] {
        let step =
            [("skill", json!({ "id": skills[0]["id"] })), ("mcp__plugin_kit_db__greet", json!({}))];
        let server = script(&mut world, [calls(&step)]);
        work(&world, json!({})).exits(0);
        assert_has(&server.last_told(0), run);
        assert_has(&server.results(1)[0], &format!("Run {}/needles.", root.display()));
        assert_eq!(server.results(1)[1], "hello me None");
    }
    assert_has(&world.file("main", "wool").unwrap(), "\"skill\":\"kit:knit");
}

#[test]
fn spawns_with_different_presets_share_a_run() {
    let mut world = World::new();
    let _server = script(&mut world, []);
    let runs = ["minimal", "code"].map(|preset| {
        let spawn = [
            "spawn", preset, "-p", "work", "-a", "native", "-m", MODEL, "--preset", preset,
            "--json",
        ];
        world.run(&spawn).exits(0).json()["run"].take()
    });
    assert!(runs[0].is_string() && runs[0] == runs[1]);
    let ran = world.run(&["wait", "minimal", "code", "--json"]).exits(0);
    for preset in ["minimal", "code"] {
        assert_eq!(ran.task(preset)["equipped"]["preset"], preset);
    }
}
