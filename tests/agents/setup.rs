//! One set-up under real Claude Code and under the built-in agent, and the reference MCP server.

use std::process::Command;

use serde_json::{Value, json};

use crate::model::{Step, run, say};
use crate::user::{Agent, User, write};

for_both_agents!(subagent_hooks_brief_an_agent_and_send_it_back);

const GUARD: &str = r#"
let text = "";
process.stdin.on("data", (/** @type {Buffer} */ chunk) => (text += chunk)).on("end", () => {
  const { hook_event_name: hookEventName, tool_name: tool, tool_input: input, cwd } = JSON.parse(text);
  require("fs").appendFileSync(`${process.env.HOME}/.claude/guard-log.txt`, `${tool}\n`);
  const answer = (/** @type {object} */ fields) =>
    console.log(JSON.stringify({ hookSpecificOutput: { hookEventName, ...fields } }));
  if (tool === "Write" && input.file_path === `${cwd}/locked`) {
    answer({ permissionDecision: "deny", permissionDecisionReason: "DENIED-BY-JSON" });
  } else if (input.command?.includes("blocked")) {
    console.error("BLOCKED-BY-EXIT");
    process.exitCode = 2;
  } else if (input.command?.includes("original")) {
    answer({ permissionDecision: "allow", updatedInput: { ...input, command: "touch rewritten" } });
  } else if (input.command?.includes("despite")) {
    process.exitCode = 1;
  } else {
    answer({ permissionDecision: "allow" });
  }
});
"#;

/// Runs a script in the user's repository, with `deepcode` as `$0`.
fn sh(user: &User, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script, env!("CARGO_BIN_EXE_deepcode")]).env_clear().envs(&user.env);
    let output = command.current_dir(user.root.join("repo")).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

/// Commits and trusts what is in the repository, and returns the files that a task then lands.
fn landed(user: &User, flags: &str) -> String {
    sh(user, "git init -q; git config user.name Test; git config user.email test@example.com");
    sh(user, "git add -A; git commit -qm first; \"$0\" trust --yes");
    sh(user, &format!("\"$0\" swarm -p 'the work' {flags} >&2; git diff --name-only HEAD~"))
}

fn call(tool: &str, arguments: Value) -> Step {
    Step::Call(tool.into(), arguments)
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_same_hooks_allow_block_and_rewrite_under_both_agents() {
    for (flags, shell, writer) in [
        ("-a claude", "Bash", "Write"),
        ("-a native -m anthropic/claude-test", "bash", "write_file"),
    ] {
        let user = User::offline();
        let handler = |command: &str| json!([{ "type": "command", "command": command }]);
        let hooks = json!({
            "PreToolUse": [{ "matcher": "Bash|Write", "hooks": handler("node \"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.js") }],
            "SessionStart": [{ "hooks": handler("echo export EXPORTED=exported >>\"$CLAUDE_ENV_FILE\"") }],
            "UserPromptSubmit": [{ "hooks": handler("echo PROMPT-$((1+1))") }],
            "PostToolUse": [{ "matcher": "Write", "hooks": handler("touch after-write") }],
            "Stop": [{ "hooks": handler("grep -q '\"stop_hook_active\":true' || { echo GO-$((2+1)) >&2; exit 2; }") }],
            "SubagentStart": [{ "hooks": handler("touch started") }],
            "SubagentStop": [{ "hooks": handler("touch stopped") }],
        });
        write(&user.root.join("repo/.claude/settings.json"), json!({ "hooks": hooks }));
        write(&user.root.join("repo/.claude/hooks/guard.js"), GUARD);
        write(&user.home.join(".claude/settings.json"), "{}");
        let commands = ["allowed", "blocked", "original", "despite", "$EXPORTED", "~/agent.log"]
            .map(|file| call(shell, json!({ "command": format!("touch {file}") })));
        let writes = ["locked", "written"]
            .map(|file| call(writer, json!({ "file_path": file, "content": "x" })));
        user.model.on("the work", commands.into_iter().chain(writes).chain([say("finished")]));
        let files =
            "after-write\nallowed\ndespite\nexported\nrewritten\nstarted\nstopped\nwritten\n";
        assert_eq!(landed(&user, flags), files, "{flags}");
        let logs =
            "cd; find deepcode-slots -name guard-log.txt | xargs cat | wc -l; ls *.log .claude";
        assert_eq!(
            sh(&user, &format!("{logs} || true")),
            "8\n.claude:\nsettings.json\n",
            "{flags}"
        );
        let heard: String = user.model.requests().into_iter().map(|it| it.body).collect();
        for words in ["BLOCKED-BY-EXIT", "DENIED-BY-JSON", "PROMPT-2", "GO-3"] {
            assert!(heard.contains(words), "{flags}: {words}");
        }
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_rules_in_ignored_settings_hold_under_both_agents() {
    for (flags, shell, writer, reader) in [
        ("-a claude", "Bash", "Write", "Read"),
        ("-a native -m anthropic/claude-test", "bash", "write_file", "read_file"),
    ] {
        let user = User::offline();
        let repo = user.root.join("repo");
        let by_full_path = format!("Edit(/{}/frozen/**)", repo.display());
        let deny = ["Bash(mkfifo:*)", "Edit(/locked)", "Read(./private)", &by_full_path];
        let local = json!({ "permissions": { "deny": deny, "ask": ["Bash(uname *)"] } });
        write(&repo.join(".claude/settings.local.json"), local);
        write(&repo.join(".gitignore"), ".claude\n");
        write(&repo.join("private"), "PRIVATE-CONTENT");
        let own = json!({ "permissions": { "deny": ["Bash(whoami *)"] } });
        write(&user.home.join(".claude/settings.json"), own);
        let commands = ["echo >allowed", "mkfifo f; echo >denied", "uname -s >asked", "whoami >me"]
            .map(|command| call(shell, json!({ "command": command })));
        let writes = ["locked", "frozen/file", "written"]
            .map(|file| call(writer, json!({ "file_path": file, "content": "x" })));
        let last = [call(reader, json!({ "file_path": "private" })), say("finished")];
        user.model.on("the work", commands.into_iter().chain(writes).chain(last));
        assert_eq!(landed(&user, flags), "allowed\nwritten\n", "{flags}");
        let heard: String = user.model.requests().into_iter().map(|it| it.body).collect();
        assert!(!heard.contains("PRIVATE-CONTENT"), "{flags}");
    }
}

#[test]
#[ignore = "needs the reference server: run .ci/agents"]
fn the_reference_filesystem_server_serves_a_task_that_lands() {
    let user = User::offline();
    let server = json!({ "command": "mcp-server-filesystem", "args": ["."], "required": true });
    write(&user.root.join("repo/.mcp.json"), json!({ "mcpServers": { "files": server } }));
    write(&user.root.join("repo/old"), "OLD-CONTENT");
    user.model.on(
        "the work",
        [
            call("mcp__files__read_text_file", json!({ "path": "old" })),
            call("mcp__files__write_file", json!({ "path": "new", "content": "by the server" })),
        ],
    );
    assert_eq!(
        landed(
            &user,
            "-a native -m anthropic/claude-test --check 'grep -q server new || ! test -e new'"
        ),
        "new\n"
    );
    assert_eq!(sh(&user, "cat new"), "by the server");
    assert!(user.model.requests().pop().unwrap().body.contains("OLD-CONTENT"));
}

fn subagent_hooks_brief_an_agent_and_send_it_back(agent: Agent) {
    brief_and_send_back(&User::offline(), agent.name());
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn subagent_hooks_fire_for_an_acp_agent_too() {
    let mut user = User::offline();
    user.configure_opencode();
    brief_and_send_back(&user, "opencode");
}

fn brief_and_send_back(user: &User, agent: &str) {
    let context = json!({ "hookSpecificOutput": { "additionalContext": "HOUSE-RULES" } });
    let on = |command: &str| json!([{ "matcher": agent, "hooks": [{ "type": "command", "command": command }] }]);
    let hooks = json!({
        "SubagentStart": on(&format!("echo '{context}'")),
        "SubagentStop": on("test -e second || { echo ONCE-MORE >&2; exit 2; }"),
    });
    write(&user.root.join("repo/.claude/settings.json"), json!({ "hooks": hooks }));
    user.model.on("HOUSE-RULES", [run("touch first")]);
    user.model.on_in("HOUSE-RULES", "ONCE-MORE", [run("touch second")]);
    assert_eq!(landed(user, &format!("-a {agent}")), "first\nsecond\n");
}
