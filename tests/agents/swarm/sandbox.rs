//! The real CLIs in the sandbox: what they are refused, what they are told, and the user's guards.

use std::path::Path;

use serde_json::json;

use super::{Team, job, prompt};
use crate::model::{run, say};
use crate::user::{Agent, write};

for_both_agents!(
    an_agent_is_refused_nothing_of_its_own_and_is_told_what_its_commands_were,
    an_agent_is_told_of_a_file_that_its_command_failed_on_in_silence,
    a_link_among_its_conversations_shows_an_agent_nothing,
    a_guard_that_the_sandbox_breaks_fails_the_task,
    a_guard_that_passes_in_silence_without_its_rules_fails_the_task,
    a_call_that_leads_a_guard_to_a_hidden_file_is_blocked_and_the_task_goes_on,
    ordinary_guards_work_in_a_home_full_of_settings
);

fn an_agent_is_refused_nothing_of_its_own_and_is_told_what_its_commands_were(agent: Agent) {
    let mut team = Team::new();
    // As a user has it: no proxy, and nothing switched off.
    team.world.env.retain(|(name, _)| {
        !name.to_string_lossy().contains("PROXY") && !name.to_string_lossy().contains("DISABLE")
    });
    let logins =
        [".claude/.credentials.json", ".codex/auth.json"].map(|it| team.user.home.join(it));
    let (own, others) = agent.pick((0, 1), (1, 0));
    write(&logins[others], json!({ "kept": "dummy-login" }));
    write(&logins[own].with_file_name("history.jsonl"), "dummy-history");
    let look = format!(
        "cat {} {} >seen 2>/dev/null; curl -s https://a.example/; true",
        logins[others].display(),
        logins[own].with_file_name("history.jsonl").display()
    );
    team.model().on(&prompt("a"), [run(look), run("echo done >>seen"), say("Done.")]);
    let ran = team.world.swarm(json!([job("a", agent)])).exits(0);
    team.assert_file("seen", "done");
    let refused =
        json!([{ "kind": "host", "target": "a.example", "allow": "deepcode allow a.example" }]);
    assert_eq!(ran.json()["refused"], refused);
    assert!(team.model().requests().pop().unwrap().body.contains("`deepcode allow a.example`"));
}

fn an_agent_is_told_of_a_file_that_its_command_failed_on_in_silence(agent: Agent) {
    let team = Team::new();
    let routine = ".bashrc .bash_profile .profile .netrc .inputrc .ssh/config .aws/config \
        .config/gh/hosts.yml .config/git/ignore .claude/history.jsonl .codex/history.jsonl package.json";
    for file in routine.split(' ').chain([".toolrc"]) {
        write(&team.user.home.join(file), "");
    }
    let fails = "git status; bash -lc 'curl -n file:///'; cat ~/.toolrc 2>/dev/null";
    team.model().on(&prompt("a"), [run(fails), run("touch a"), say("Done.")]);
    let ran = team.world.swarm(json!([job("a", agent)])).exits(0);
    let file = team.user.home.join(".toolrc");
    let allow = format!("deepcode allow {}", file.display());
    assert_eq!(ran.json()["refused"], json!([{ "kind": "read", "target": file, "allow": allow }]));
    assert!(team.model().requests().pop().unwrap().body.contains(&allow));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_checkouts_ignored_settings_reach_claude_code_with_their_hooks_and_variables() {
    let team = Team::new();
    team.world.commit("echo .claude >.gitignore; mkdir .claude");
    let guard = "if grep -q forbidden; then echo GUARDED >&2; exit 2; fi";
    write(&team.world.repo.join(".claude/guard.sh"), guard);
    let hook =
        json!({ "type": "command", "command": "sh \"$CLAUDE_PROJECT_DIR\"/.claude/guard.sh" });
    let settings =
        json!({ "env": { "WORD": "local" }, "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    write(&team.world.repo.join(".claude/settings.local.json"), settings);
    team.model().on(&prompt("a"), [run("touch forbidden"), run("echo $WORD >word"), say("Done.")]);
    team.world.swarm(json!([job("a", Agent::Claude)])).exits(0);
    assert_eq!(team.world.sh("ls | xargs; cat word"), "README word\nlocal");
}

/// Makes `guard` the script of the user's only hook.
pub(super) fn install_guard(team: &Team, agent: Agent, guard: &str) {
    let folder = team.user.home.join(format!(".{}", agent.name()));
    write(&folder.join("hooks/guard.sh"), guard);
    let hook =
        json!({ "type": "command", "command": format!("sh ~/.{}/hooks/guard.sh", agent.name()) });
    let file = folder.join(agent.pick("settings.json", "hooks.json"));
    let mut settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    if agent == Agent::Claude {
        // It then runs a command without asking us first.
        settings["permissions"] = json!({ "allow": ["Bash"] });
    }
    write(&file, settings);
    // As Codex saves it when the user approves the hook.
    let hash = "a5159540146650a0b2fc6467f1b8ef7bada7eecc328fd2fe06e6e055c29b54b0";
    let approval = format!(
        "[hooks.state.'{}:pre_tool_use:0:0']\ntrusted_hash = 'sha256:{hash}'",
        file.display()
    );
    team.user.configure_codex(&approval, "env_key = 'SCRIPTED_API_KEY'");
}

fn a_guard_that_the_sandbox_breaks_fails_the_task(agent: Agent) {
    let team = Team::new();
    let words = team.world.root.join("policy/words");
    let guard = format!(
        "set -e; word=$(cat {}); if grep -q $word; then echo no >&2; exit 2; fi",
        words.display()
    );
    install_guard(&team, agent, &guard);
    assert_fails_until_allowed(&team, agent, &words);
}

pub(super) const SILENT_GUARD: &str =
    "[ -f ~/.guardrc ] || exit 0; if grep -qf ~/.guardrc; then echo no >&2; exit 2; fi";

fn a_guard_that_passes_in_silence_without_its_rules_fails_the_task(agent: Agent) {
    let team = Team::new();
    install_guard(&team, agent, SILENT_GUARD);
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guardrc"));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_codes_guards_are_watched_in_the_project_and_with_args_and_its_commands_are_not() {
    for is_projects in [true, false] {
        let mut team = Team::new();
        let hooks = |hook| json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
        let script = team.user.home.join(".claude/hooks/guard.sh");
        write(&script, SILENT_GUARD);
        if is_projects {
            let hook = json!({ "type": "command", "command": SILENT_GUARD });
            write(&team.world.repo.join(".claude/settings.json"), hooks(hook));
            team.world.commit("true");
        } else {
            let hook = json!({ "type": "command", "command": "sh", "args": [script] });
            write(&team.user.home.join(".claude/settings.json"), hooks(hook));
            team.world.install("prefix", "#!/bin/sh\nPREFIXED=yes exec bash -c \"$1\"\n");
            team.set("CLAUDE_CODE_SHELL_PREFIX", "prefix");
        }
        // As when Claude Code has started deepcode.
        team.set("CLAUDE_PROJECT_DIR", "/elsewhere");
        assert_fails_until_allowed(&team, Agent::Claude, &team.user.home.join(".guardrc"));

        let look = "echo $(grep TracerPid /proc/$$/status) ${BASH_VERSION:+bash} $PREFIXED >seen";
        team.model().on(&prompt("c"), [run(look), say("Done.")]);
        team.world.swarm(json!([job("c", Agent::Claude)])).exits(0);
        team.assert_file(
            "seen",
            &format!("TracerPid: 0 bash{}", if is_projects { "" } else { " yes" }),
        );
    }
}

fn a_call_that_leads_a_guard_to_a_hidden_file_is_blocked_and_the_task_goes_on(agent: Agent) {
    let team = Team::new();
    write(&team.user.home.join(".private"), "");
    let guard = "grep -q '[.]private' && test -e ~/.private && exit 2; exit 0";
    install_guard(&team, agent, guard);
    team.model()
        .on(&prompt("a"), [run("touch ran; ls ~/.private"), run("touch work"), say("Done.")]);
    let ran = team.world.swarm(json!([job("a", agent)])).exits(0).ends("a=landed");
    assert_eq!(team.world.sh("ls | xargs"), "README work");
    assert!(ran.json()["refused"].to_string().contains("/.private"), "{ran}");
}

fn ordinary_guards_work_in_a_home_full_of_settings(agent: Agent) {
    let team = Team::new();
    let files = ".bashrc .bash_profile .profile .inputrc .netrc .curlrc .ssh/config .aws/config .npmrc \
        .config/git/ignore .config/gh/hosts.yml .node_modules/a.js .python_history .terminfo/x/xterm \
        .local/share/app/data .cache/app/data node_modules/a/index.js .git/HEAD .python-version";
    files.split(' ').for_each(|file| write(&team.user.home.join(file), ""));
    write(&team.user.home.join("package.json"), "{}");
    let hooks = team.user.home.join(format!(".{}/hooks", agent.name()));
    write(&hooks.join("a.js"), "try { require('optional') } catch {}; require('os').userInfo()");
    write(&hooks.join("a.py"), "import getpass, json, re, ssl, subprocess; getpass.getuser()");
    let guard = "cd=$(dirname $0); node $cd/a.js && python3 $cd/a.py && git status >/dev/null &&
        bash -lc 'curl -s file:///dev/null' && ! grep -q forbidden || { echo no >&2; exit 2; }";
    install_guard(&team, agent, guard);
    team.model().on(&prompt("a"), [run("touch forbidden"), run("touch work"), say("Done.")]);
    let ran = team.world.swarm(json!([job("a", agent)])).exits(0).ends("a=landed");
    assert_eq!(team.world.sh("ls | xargs"), "README work");
    assert_eq!(ran.json()["refused"], json!([]));
}

/// The guard needs `words`, which is hidden.
#[track_caller]
pub(super) fn assert_fails_until_allowed(team: &Team, agent: Agent, words: &Path) {
    write(words, "forbidden");
    let script = |name| {
        team.model().on(
            &prompt(name),
            [run("touch forbidden; signal ran"), run("touch work"), say("Done.")],
        )
    };
    script("a");
    let ran = team.world.swarm(json!([job("a", agent)])).exits(1).ends("a=failed");
    let remedy = format!("deepcode allow {}", words.display());
    assert!(ran.field("a", "reason").contains(&remedy), "{ran}");

    team.world.run(&["allow", words.to_str().unwrap()]).exits(0);
    script("b");
    team.world.swarm(json!([job("b", agent)])).exits(0).ends("b=landed");
    assert_eq!(team.world.sh("ls | xargs"), "README work");
    assert_eq!(team.world.signals("ran").len(), 0);
}

fn a_link_among_its_conversations_shows_an_agent_nothing(agent: Agent) {
    let (team, folder) =
        (Team::new(), agent.pick("$CLAUDE_CONFIG_DIR/projects", "$CODEX_HOME/sessions"));
    let other = team.world.root.join("other");
    write(&other.join("notes"), "private");
    let plant = format!("ln -s {} {folder}/planted && touch one", other.display());
    team.model().on(&prompt("a"), [run(plant), say("Done.")]);
    team.world.swarm(json!([job("a", agent)])).exits(0).ends("a=landed");
    team.model().on(
        "Look again",
        [run(format!("cat {}/notes >two; echo seen >>two", other.display())), say("Done.")],
    );
    team.world.run(&["send", "a", "Look again"]).exits(0);
    team.world.run(&["wait", "a"]).exits(0);
    team.assert_file("two", "seen");
}
