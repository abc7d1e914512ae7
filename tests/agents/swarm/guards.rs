//! Guards that are hard to watch. None of them may pass for the lack of a hidden file.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::sandbox::{SILENT_GUARD, assert_fails_until_allowed, install_guard};
use super::{Team, job, prompt, with};
use crate::model::{run, say};
use crate::user::{Agent, write};

for_both_agents!(
    a_guard_is_watched_to_its_end,
    a_guard_is_watched_on_each_call,
    a_guard_that_cannot_be_watched_fails_the_task_until_the_user_accepts_that,
    a_guard_of_the_prompt_is_watched,
    a_projects_guard_is_watched,
    a_plugins_guard_is_watched
);

/// It makes over 30,000 system calls.
const TOIL: &str = "bash -c 'for _ in {1..30000}; do [ -e . ]; done'";

pub(super) fn before_tools(hook: Value) -> Value {
    json!({ "hooks": { "PreToolUse": [{ "hooks": [with(hook, "type", "command")] }] } })
}

/// A hook that runs `script`. Claude Code's has `args`, so it starts with no shell.
fn running(agent: Agent, script: &str) -> Value {
    before_tools(agent.pick(
        json!({ "command": "sh", "args": [script] }),
        json!({ "command": format!("sh {script}") }),
    ))
}

/// Approves each hook that Codex finds in `folder` of the checkout, as the user does in its menu.
fn approve_codex_hooks(team: &Team, folder: &str) {
    let file = team.user.home.join(".codex/config.toml");
    let mut config = std::fs::read_to_string(&file).unwrap();
    config += &format!("\n[projects.'{}']\ntrust_level = 'trusted'\n", team.world.repo.display());
    write(&file, &config);
    let mut codex = team.world.command("codex");
    codex.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut codex = codex.spawn().unwrap();
    let client = json!({ "clientInfo": { "name": "user", "version": "0" } });
    let folders = json!({ "cwds": [team.world.repo.join(folder)] });
    for (method, params) in [("initialize", client), ("hooks/list", folders)] {
        let request = json!({ "id": method, "method": method, "params": params });
        writeln!(codex.stdin.as_ref().unwrap(), "{request}").unwrap();
    }
    let lines = BufReader::new(codex.stdout.take().unwrap()).lines();
    let mut messages = lines.map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap());
    let answer = messages.find(|it| it["id"] == "hooks/list").unwrap();
    codex.wait().unwrap();
    let hooks = answer["result"]["data"][0]["hooks"].as_array().unwrap();
    assert!(!hooks.is_empty(), "{answer}");
    for hook in hooks {
        config += &format!("[hooks.state.{}]\n", hook["key"]);
        // A plugin's hook has a second hash, of the plugin's files.
        let hashes = hook["currentHash"].as_str().unwrap().split('/');
        for (name, hash) in ["trusted_hash", "trusted_content_hash"].into_iter().zip(hashes) {
            config += &format!("{name} = '{hash}'\n");
        }
    }
    write(&file, config);
}

fn a_guard_is_watched_to_its_end(agent: Agent) {
    let team = Team::new();
    install_guard(&team, agent, &format!("{TOIL}; {SILENT_GUARD}"));
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guardrc"));
}

fn a_guard_is_watched_on_each_call(agent: Agent) {
    let team = Team::new();
    let guard = "call=$(grep touch) || exit 0
        if echo \"$call\" | grep -qf ~/.guardrc 2>/dev/null; then echo no >&2; exit 2; fi";
    install_guard(&team, agent, guard);
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guardrc"));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_guard_of_claude_codes_that_times_out_fails_the_task_if_the_watcher_has_slowed_it() {
    for (start, timeout, code) in [(TOIL, 15, 1), ("true", 1, 0)] {
        let team = Team::new();
        let hook = json!({ "command": format!("{start}; sleep 600"), "timeout": timeout });
        write(&team.user.home.join(".claude/settings.json"), before_tools(hook));
        team.model().on(&prompt("a"), [run("signal ran; touch work"), say("Done.")]);
        let ran = team.world.swarm(json!([job("a", Agent::Claude)])).exits(code);
        assert_eq!(ran.stdout.contains("raise its `timeout`"), code == 1, "{ran}");
        assert_eq!(team.world.signals("ran").is_empty(), code == 1);
    }
}

fn a_guard_that_cannot_be_watched_fails_the_task_until_the_user_accepts_that(agent: Agent) {
    let mut team = Team::new();
    #[cfg(target_os = "linux")]
    team.world.refused_calls.push(libc::SYS_ptrace);
    write(&team.user.home.join(".guardrc"), "forbidden");
    install_guard(&team, agent, SILENT_GUARD);
    let steps = || [run("touch forbidden; signal ran"), run("touch work"), say("Done.")];
    team.model().on(&prompt("a"), steps());
    let ran = team.world.swarm(json!([job("a", agent)])).exits(1);
    assert!(ran.field("a", "reason").contains("DEEPCODE_UNWATCHED_GUARDS=1"), "{ran}");

    team.set("DEEPCODE_UNWATCHED_GUARDS", "1");
    install_guard(&team, agent, "if grep -q forbidden; then echo no >&2; exit 2; fi");
    team.model().on(&prompt("b"), steps());
    team.world.swarm(json!([job("b", agent)])).exits(0).ends("b=landed");
    assert_eq!(team.world.signals("ran").len(), 0);
}

/// Codex does not start at all then, as it lacks our MCP server.
#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_guard_of_claude_codes_whose_watcher_has_been_removed_fails_the_task() {
    let (mut team, agent) = (Team::new(), Agent::Claude);
    install_guard(&team, agent, "true");
    team.model().on(&prompt("a"), [run("signal ran; touch work"), say("Done.")]);
    let ran = team.world.swarm_while_removed(job("a", agent)).exits(1);
    assert!(ran.field("a", "reason").contains("start deepcode again"), "{ran}");
    assert_eq!(team.world.signals("ran").len(), 0);
}

fn a_guard_of_the_prompt_is_watched(agent: Agent) {
    let team = Team::new();
    write(&team.user.home.join(".guardrc"), "job");
    write(&team.world.repo.join("guard.sh"), SILENT_GUARD);
    let hooks = json!([{ "hooks": [{ "type": "command", "command": "sh guard.sh" }] }]);
    let file = agent.pick(".claude/settings.json", ".codex/hooks.json");
    write(&team.world.repo.join(file), json!({ "hooks": { "UserPromptSubmit": hooks } }));
    team.world.commit("true");
    if agent == Agent::Codex {
        approve_codex_hooks(&team, "");
    }
    let ran = team.world.swarm(json!([job("a", agent)])).exits(1);
    assert!(ran.field("a", "reason").contains("/.guardrc`"), "{ran}");
    assert_eq!(team.heard("a").len(), 0);
}

fn a_projects_guard_is_watched(agent: Agent) {
    let team = Team::new();
    write(&team.world.repo.join(".hooks/guard.sh"), SILENT_GUARD);
    let file = agent.pick(".claude/settings.json", ".codex/hooks.json");
    let script = agent.pick("${CLAUDE_PROJECT_DIR}/.hooks/guard.sh", ".hooks/guard.sh");
    write(&team.world.repo.join(file), running(agent, script));
    team.world.commit("true");
    if agent == Agent::Codex {
        approve_codex_hooks(&team, "");
    }
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guardrc"));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_runs_once_each_guard_that_is_approved_in_the_checkout_and_no_other() {
    let team = Team::new();
    team.world.commit("mkdir api; touch api/code; echo .codex >.gitignore");
    let hook = |name: &str| json!({ "type": "command", "command": format!("echo {name} >>seen") });
    let hooks = |hooks: Value| json!({ "hooks": { "PreToolUse": hooks } });
    let groups =
        json!([{ "hooks": [hook("user")] }, { "matcher": "Other", "hooks": [hook("other")] }]);
    let mut users = hooks(groups);
    users["hooks"]["SessionStart"] = json!([{ "hooks": [hook("start")] }]);
    write(&team.user.home.join(".codex/hooks.json"), users);
    let inline =
        "[[hooks.PreToolUse]]\nhooks = [{ type = 'command', command = 'echo inline >>seen' }]";
    team.user.configure_codex(inline, "env_key = 'SCRIPTED_API_KEY'");
    write(&team.world.repo.join("api/.codex/guard.sh"), "echo package >>seen");
    write(&team.world.repo.join("api/.codex/hooks.json"), running(Agent::Codex, ".codex/guard.sh"));
    let root = team.world.repo.join(".codex/hooks.json");
    write(&root, hooks(json!([{ "hooks": [hook("root"), hook("approved")] }])));
    approve_codex_hooks(&team, "api");
    write(&root, hooks(json!([{ "hooks": [hook("root"), hook("changed"), hook("added")] }])));

    team.model().on(&prompt("a"), [run("sort -o seen seen"), say("Done.")]);
    team.world.swarm(json!([with(job("a", Agent::Codex), "dir", "api")])).exits(0);
    team.assert_file("api/seen", "inline\npackage\nroot\nstart\nuser");
}

fn a_plugins_guard_is_watched(agent: Agent) {
    let team = Team::new();
    let config = team.user.home.join(".codex/config.toml");
    let text = std::fs::read_to_string(&config).unwrap();
    write(&config, text.replace("features.plugins = false", ""));
    let shop = team.world.root.join("shop");
    let plugins = ["safety", "unused"].map(|it| json!({ "name": it, "source": format!("./{it}") }));
    let catalogue = json!({ "name": "shop", "owner": { "name": "shop" }, "plugins": plugins });
    write(&shop.join(".claude-plugin/marketplace.json"), catalogue);
    let needs_folders = "[ -f \"$CLAUDE_PLUGIN_ROOT/guard.sh\" ] || exit 0
        case $CLAUDE_PLUGIN_DATA in */data/safety-shop) ;; *) exit 0;; esac";
    let guard = format!("{needs_folders}\n{SILENT_GUARD}");
    for (name, guard) in [("safety", &*guard), ("unused", "echo no >&2; exit 2")] {
        let plugin = shop.join(name);
        write(&plugin.join(".claude-plugin/plugin.json"), json!({ "name": name }));
        write(&plugin.join("guard.sh"), guard);
        write(&plugin.join("hooks/hooks.json"), running(agent, "${CLAUDE_PLUGIN_ROOT}/guard.sh"));
    }
    team.world.sh(&format!("{} plugin marketplace add ../shop", agent.name()));
    if agent == Agent::Claude {
        team.world.sh("claude plugin install safety@shop; claude plugin install unused@shop
            claude plugin disable unused@shop");
    } else {
        team.world.sh("codex plugin add safety@shop");
        approve_codex_hooks(&team, "");
    }
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guardrc"));
}
