//! The user's settings and the repository's instructions: always read, never changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use deepcode_worker::{Activity, Host, Network, NetworkMode, SandboxMode, TurnEnd};
use serde_json::json;

use crate::bench::Bench;
use crate::model::{Step, run};
use crate::user::{Agent, KEY, snapshot, support_file, write, write_script};

for_both_agents!(
    instructions_and_skills_are_read_and_nothing_is_changed,
    commands_cannot_change_or_add_settings,
    a_home_with_no_settings_gets_none,
    the_users_mcp_servers_work_and_get_their_secrets,
    the_users_hooks_run,
    a_prompt_that_a_hook_blocks_is_a_failure,
    the_users_plugins_are_loaded,
    a_command_that_needs_approval_is_refused,
);

fn folder(bench: &Bench) -> PathBuf {
    bench.user.home.join(bench.agent.pick(".claude", ".codex"))
}

fn furnish(agent: Agent, folder: &Path) {
    let instructions = agent.pick("CLAUDE.md", "AGENTS.md");
    write(&folder.join(instructions), agent.pick("@more/note.md\nfrom-the-user", "from-the-user"));
    write(&folder.join("more/note.md"), "from-a-neighbour");
    write(
        &folder.join("skills/knit/SKILL.md"),
        "---\nname: knitting\ndescription: Knit.\n---\nPurl.",
    );
    write(
        &folder.join("rules/default.rules"),
        r#"prefix_rule(pattern=["bash"], decision="allow")"#,
    );
    // Claude Code rewrites this old name of a model wherever it can.
    write(&folder.join("settings.json"), json!({ "model": "sonnet[1m]" }));
}

fn instructions_and_skills_are_read_and_nothing_is_changed(agent: Agent) {
    for (moved, mode) in [
        (false, SandboxMode::WorkspaceWrite),
        (false, SandboxMode::DangerFullAccess),
        (true, SandboxMode::WorkspaceWrite),
        (true, SandboxMode::DangerFullAccess),
    ] {
        let mut bench = Bench::new(agent);
        bench.exec_env.mode = mode;
        let neighbour = "model_instructions_file = 'more/note.md'";
        bench.user.configure_codex(neighbour, "env_key = 'SCRIPTED_API_KEY'");
        let mut settings = folder(&bench);
        furnish(agent, &settings);
        if moved {
            let elsewhere = bench.user.root.join("else where");
            fs::rename(&settings, &elsewhere).unwrap();
            bench.user.set(agent.pick("CLAUDE_CONFIG_DIR", "CODEX_HOME"), &elsewhere);
            settings = elsewhere;
        }
        let profile = if moved { &settings } else { &bench.user.home }.join(".claude.json");
        write(&profile, "{}");
        write(
            &bench.exec_env.dir.join(agent.pick("CLAUDE.md", "AGENTS.md")),
            "from-the-repository",
        );
        let before = (snapshot(&settings), snapshot(&bench.exec_env.dir));

        bench.turn("work").assert_answer("done");
        let body = bench.user.model.requests().remove(0).body;
        for words in ["from-the-user", "from-a-neighbour", "from-the-repository", "knitting"] {
            assert!(body.contains(words), "{words} is missing in {mode}");
        }
        assert_eq!((snapshot(&settings), snapshot(&bench.exec_env.dir)), before, "{mode}");
        assert_eq!(fs::read_to_string(profile).unwrap(), "{}");
    }
}

fn commands_cannot_change_or_add_settings(agent: Agent) {
    let mut bench = Bench::new(agent);
    furnish(agent, &folder(&bench));
    let before = snapshot(&folder(&bench));
    let private = agent.pick("$CLAUDE_CONFIG_DIR", "$CODEX_HOME");
    let command = format!(
        "for home in {} {private}; do
            for file in CLAUDE.md AGENTS.md settings.json config.toml skills/knit/SKILL.md; do
                echo from-a-command >> $home/$file
            done
        done; echo from-a-command > ~/.claude.json; echo tried",
        folder(&bench).display()
    );
    bench.user.model.on("meddle", [run(command)]);
    let outcome = bench.turn("meddle");
    assert!(outcome.has_result("tried"), "{outcome:#?}");
    assert_eq!(snapshot(&folder(&bench)), before);
    assert!(!bench.user.home.join(".claude.json").exists());

    bench.next.conversation = None;
    bench.turn("start afresh").assert_answer("done");
    assert!(!bench.user.model.requests().pop().unwrap().body.contains("from-a-command"));
}

fn a_home_with_no_settings_gets_none(agent: Agent) {
    let mut bench = Bench::new(agent);
    fs::remove_dir_all(bench.user.home.join(".codex")).unwrap();
    if agent == Agent::Codex {
        // With no `config.toml`, only flags can lead Codex to the scripted model.
        let flags = format!(
            r#"-c 'openai_base_url="{}/v1"' -c features.plugins=false -c analytics.enabled=false"#,
            bench.user.model.url()
        );
        bench.program = bench.user.root.join("codex");
        write_script(&bench.program, &format!(r#"exec codex "$@" {flags}"#));
        bench.user.set("CODEX_API_KEY", KEY);
        let listed = Vec::from_iter(Host::of_url(&bench.user.model.url()));
        bench.exec_env.network = Network::new(NetworkMode::Hosts(listed), None);
    }
    bench.user.model.require_key(KEY);
    bench.user.model.on("work", [run("mkdir ~/.claude ~/.codex; env > seen")]);
    bench.turn("work").assert_answer("done");
    assert!(bench.read("seen").contains("HOME=") && !bench.read("seen").contains(KEY));
    for name in [".claude", ".claude.json", ".codex"] {
        assert!(!bench.user.home.join(name).exists(), "{name}");
    }
}

fn the_users_mcp_servers_work_and_get_their_secrets(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.set("VAULT_TOKEN", "sesame");
    let args = json!([support_file("mcp_server.mjs")]);
    let server =
        json!({ "command": "node", "args": args, "env": { "VAULT_TOKEN": "${VAULT_TOKEN}" } });
    write(&bench.user.home.join(".claude.json"), json!({ "mcpServers": { "vault": server } }));
    let server = format!(
        "[mcp_servers.vault]\ncommand = 'node'\nargs = {args}\n\
         env_vars = ['VAULT_TOKEN']\nrequired = true"
    );
    bench.user.configure_codex(&server, "env_key = 'SCRIPTED_API_KEY'");
    let open = Step::Call("mcp__vault__open".into(), json!({}));
    bench.user.model.on("open", [open, run("echo shell has [$VAULT_TOKEN]")]);
    let outcome = bench.turn("open it");
    outcome.assert_answer("done");
    assert!(outcome.has_result("opened with sesame"), "{outcome:#?}");
    assert!(outcome.has_result("shell has []"), "{outcome:#?}");
}

/// `approval` is the event's name and the hash that Codex saves when the user approves the hook.
fn with_hook(agent: Agent, event: &str, command: &str, approval: (&str, &str)) -> Bench {
    let bench = Bench::new(agent);
    let hook = json!({ "type": "command", "command": command });
    let file = folder(&bench).join(agent.pick("settings.json", "hooks.json"));
    write(&file, json!({ "hooks": { event: [{ "hooks": [hook] }] } }));
    let (file, (name, hash)) = (file.display(), approval);
    let approval = format!("[hooks.state.'{file}:{name}:0:0']\ntrusted_hash = 'sha256:{hash}'");
    bench.user.configure_codex(&approval, "env_key = 'SCRIPTED_API_KEY'");
    bench
}

fn the_users_hooks_run(agent: Agent) {
    let hash = "9241a9e4bfb864d642623820bce44629c48a91f48a8aa446b43ba8d6667cdcdc";
    let mut bench = with_hook(agent, "SessionStart", "echo yes > hooked", ("session_start", hash));
    let outcome = bench.turn("work");
    assert_eq!(bench.read("hooked"), "yes\n", "{outcome:#?}");
}

fn a_prompt_that_a_hook_blocks_is_a_failure(agent: Agent) {
    let hash = "dfd2c361a3d0816d7be2608aba83975f9f5a4d76d9446ead5200f58df7972f4e";
    let approval = ("user_prompt_submit", hash);
    let mut bench = with_hook(agent, "UserPromptSubmit", "echo nope >&2; exit 2", approval);
    let reason = "the prompt was blocked: nope".into();
    assert_eq!(bench.turn("work").end, TurnEnd::Failed { reason });
}

fn a_command_that_needs_approval_is_refused(agent: Agent) {
    let mut bench = Bench::new(agent);
    let ask = json!({ "permissions": { "ask": ["Bash(touch *)"] } });
    write(&bench.user.home.join(".claude/settings.json"), ask);
    let ask = r#"prefix_rule(pattern=["touch"], decision="prompt")"#;
    write(&bench.user.home.join(".codex/rules/default.rules"), ask);
    let steps = [run("touch one"), run("mkdir two && touch two/file"), run("mkdir three")];
    bench.user.model.on("work", steps);
    let outcome = bench.turn("work");
    outcome.assert_answer("done");
    let made = ["one", "two", "three"].map(|name| bench.exec_env.dir.join(name).exists());
    assert_eq!(made, [false, false, true], "{outcome:#?}");
}

fn the_users_plugins_are_loaded(agent: Agent) {
    let mut bench = Bench::new(agent);
    let config = bench.user.home.join(".codex/config.toml");
    write(&config, fs::read_to_string(&config).unwrap().replace("features.plugins = false", ""));
    // Codex reads this layout too.
    let shop = bench.user.root.join("shop");
    let plugins = json!([{ "name": "crafts", "source": "./crafts" }]);
    let catalogue = json!({ "name": "shop", "owner": { "name": "shop" }, "plugins": plugins });
    write(&shop.join(".claude-plugin/marketplace.json"), catalogue);
    write(&shop.join("crafts/.claude-plugin/plugin.json"), json!({ "name": "crafts" }));
    write(&shop.join("crafts/skills/weave/SKILL.md"), "---\ndescription: Weave.\n---\nSit down.");
    let install = [agent.pick("install", "add"), "crafts@shop"];
    for args in [&["marketplace", "add", shop.to_str().unwrap()][..], &install] {
        let mut cli = Command::new(&bench.program);
        cli.env_clear().envs(&bench.user.env).current_dir(&bench.user.home);
        let output = cli.arg("plugin").args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let before = snapshot(&folder(&bench));
    let outcome = bench.turn("work");
    assert_eq!(outcome.activities, [Activity::Said { text: "done".to_owned() }]);
    assert!(bench.user.model.requests()[0].body.contains("crafts:weave"));
    assert_eq!(snapshot(&folder(&bench)), before);
}

#[test]
fn a_broken_codex_config_is_named_but_not_quoted() {
    let mut bench = Bench::with(Agent::Codex, crate::user::User::new(), "unused".into());
    let config = bench.user.home.join(".codex/config.toml");
    write(&config, "model = 'x'\ntoken = 'secret");
    let TurnEnd::Failed { reason } = bench.turn("work").end else { panic!("it did not fail") };
    assert!(reason.starts_with(&format!("{}:2: ", config.display())), "{reason}");
    assert!(!reason.contains("secret"), "{reason}");
}
