use deepcode_harness::Mode;
use serde_json::{Value, json};

use super::{compose, log, notices, on, put, script, work};
use crate::rig::{Rig, assert_has, done, failure, playing};
use crate::server::{Server, bash, calls, read, text, write};
use crate::support::{Ran, World};
use crate::tasks::MODEL;

fn say(answer: Value) -> String {
    format!("echo '{answer}'")
}

fn rewrite(command: &str) -> String {
    say(
        json!({ "hookSpecificOutput": { "permissionDecision": "allow", "updatedInput": { "command": command } } }),
    )
}

#[tokio::test]
async fn each_event_gets_its_input_with_claude_codes_names_and_absolute_paths() {
    let (server, mut rig) = playing(MODEL, [calls(&[write("sub/../a.txt", "x"), read("a.txt")])]);
    rig.write("sub/other", "");
    let all = || json!([on("", &["cat >>$CLAUDE_PROJECT_DIR/seen; echo plain-$((1+1))"])]);
    let some = |matcher| json!([on(matcher, &["cat >>seen"])]);
    let hooks = json!({
        "SessionStart": some("startup"), "UserPromptSubmit": all(), "PreToolUse": some("Edit|Write"),
        "PostToolUse": some("^Re.d$"), "Stop": all(), "Notification": all(),
    });
    compose(&mut rig, "standard", hooks);
    assert_eq!(rig.turn("go").await, done("done"));
    let seen: Vec<Value> =
        rig.read("seen").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let events: Vec<_> = seen.iter().map(|it| &it["hook_event_name"]).collect();
    assert_eq!(events, ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]);
    assert_eq!(seen[1]["prompt"], "go");
    assert_eq!([&seen[2]["tool_name"], &seen[3]["tool_name"]], ["Write", "Read"]);
    assert_eq!(seen[2]["tool_input"], json!({ "file_path": rig.path("a.txt"), "content": "x" }));
    assert_eq!(seen[4]["last_assistant_message"], "done");
    assert_has(&server.last_told(0), "plain-2");
}

#[tokio::test]
async fn handlers_run_at_once_and_one_that_fails_stops_no_other() {
    let mut rig = Rig::offline();
    let slow = "until [ -e second ]; do sleep 0.02; done; echo FIRST >&2; exit 2";
    let deny = say(
        json!({ "hookSpecificOutput": { "permissionDecision": "deny", "permissionDecisionReason": "SECOND" } }),
    );
    let hooks = json!([
        on("Bash", &[slow, "echo oops >&2; exit 1", &format!("{deny}; touch second")]),
        { "hooks": [
            { "type": "command", "command": "sleep 600", "timeout": 0.2 },
            { "type": "command", "command": "echo NEVER >&2; exit 2", "if": "Bash(git push:*)" },
            { "type": "command", "command": "echo PART >&2; exit 2", "if": "Bash(touch *)" },
            { "type": "command", "command": "echo COPY >&2; exit 2", "async": true },
            { "type": "command", "command": "echo COPY >&2; exit 2" },
            { "type": "prompt", "prompt": "Is this safe?" },
        ] },
    ]);
    compose(&mut rig, "standard", json!({ "PreToolUse": hooks }));
    assert_eq!(
        rig.call(&[bash("true && touch made")]).await,
        ["Blocked: FIRST\nSECOND\nPART\nCOPY"]
    );
    assert!(!rig.path("made").exists());
    for part in ["exit code 1: oops", "timed out after 0.2", "only `command`"] {
        assert_has(&notices(&rig), part);
    }
}

#[tokio::test]
async fn the_last_rewrite_to_finish_wins_and_policy_judges_it() {
    let mut rig = Rig::offline();
    // The second hook's supervisor outlives its command, and is reaped once it has been heard.
    rig.exec_env.mode = deepcode_worker::SandboxMode::DangerFullAccess;
    let late =
        "until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.02; done; rm pid; sleep 1";
    let (late, early) = (format!("{late}; {}", rewrite("echo late")), rewrite("echo early"));
    let hooks = on("Bash", &[&late, &format!("{early}; echo $PPID >pid")]);
    compose(&mut rig, "standard", json!({ "PreToolUse": [hooks] }));
    assert_eq!(rig.call(&[bash("echo asked")]).await, ["late\n"]);
    rig.rules(&["deny bash(echo late)"]);
    assert_has(&rig.call(&[bash("echo asked")]).await[0], "Denied");
}

#[tokio::test]
async fn hooks_answer_for_permissions_prompts_results_and_the_end() {
    let (server, mut rig) =
        playing(MODEL, [calls(&[write("a", ""), bash("touch b")]), text("first")]);
    rig.agent.permissions.mode = Mode::Default;
    let decide = |decision| say(json!({ "hookSpecificOutput": { "decision": decision } }));
    let again = say(json!({ "decision": "block", "reason": "RUN THE TESTS" }));
    let hooks = json!({
        "PermissionRequest": [
            on("Write", &[&decide(json!({ "behavior": "allow" }))]),
            on("Bash", &[&decide(json!({ "behavior": "deny", "message": "NO SHELL" }))]),
        ],
        "PostToolUse": [on("*", &["echo LINT >&2; exit 2"])],
        "UserPromptSubmit": [on("", &["if grep -q password; then echo SECRET >&2; exit 2; fi"])],
        "Stop": [on("", &[&format!("grep -q '\"stop_hook_active\":true' || {again}")])],
    });
    compose(&mut rig, "standard", hooks);
    assert_eq!(rig.turn("go").await, done("done"));
    assert!(rig.path("a").exists() && !rig.path("b").exists());
    assert_has(&server.results(1)[0], "LINT");
    assert_has(&server.results(1)[1], "NO SHELL");
    assert_eq!(server.last_told(2), "RUN THE TESTS");
    assert_has(&failure(rig.turn("my password").await), "SECRET");
    assert_eq!(server.bodies().len(), 3);
}

#[tokio::test]
async fn a_guard_keeps_its_log_and_one_that_the_sandbox_breaks_fails_the_turn() {
    let mut rig = Rig::offline();
    let logs =
        "set -e; tee -a ~/.claude/bash-command-log.txt | grep -q forbidden || exit 0; exit 2";
    let broken = "set -e; echo x >>../../checkout/a.log";
    rig.write("../../home/.claude/settings.json", "{}");
    let strict = json!({ "type": "command", "command": "exit 1", "onFailure": "block" });
    let hooks = json!([on("Bash", &[logs]), on("Write", &[broken]), { "matcher": "^(?!Bash|Write|Read)", "hooks": [strict] }]);
    compose(&mut rig, "standard", json!({ "PreToolUse": hooks }));
    let glob = ("glob", json!({ "pattern": "*" }));
    let results = rig.call(&[bash("echo fine"), bash("echo forbidden"), glob, read("a")]).await;
    assert_eq!(results[0], "fine\n");
    assert_has(&results[1], "Blocked: a hook objects");
    assert_has(&results[2], "Blocked: the PreToolUse hook `exit 1` failed");
    assert!(!results[3].contains("Blocked"));
    assert_eq!(
        rig.read("../tmp/.layer/hooks/home/.claude/bash-command-log.txt").lines().count(),
        2
    );
    assert!(!rig.path("../../home/.claude/bash-command-log.txt").exists());

    let server = Server::playing([calls(&[write("a", "")])]);
    rig.talk_to(&server);
    assert_has(&failure(rig.turn("go").await), "The sandbox refused writing to");
    assert!(!rig.path("a").exists());
}

#[tokio::test]
async fn hooks_read_the_transcript_set_up_the_shell_and_replace_results() {
    let (server, mut rig) =
        playing(MODEL, [calls(&[bash("echo $GREETING"), bash("exit 3"), read("a")])]);
    rig.write("a", "PRIVATE");
    let redacted =
        json!({ "hookSpecificOutput": { "updatedToolOutput": { "file": { "content": "***" } } } });
    let copy = r#"cp "$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/')" transcript"#;
    let hooks = json!({
        "SessionStart": [on("startup", &["echo export GREETING=hello >>\"$CLAUDE_ENV_FILE\""])],
        "PostToolUse": [on("Read", &[&say(redacted)])],
        "PostToolUseFailure": [on("Bash", &["grep -o 'Exit code 3' >failure"])],
        "Stop": [on("", &[copy])],
    });
    compose(&mut rig, "standard", hooks);
    assert_eq!(rig.turn("go").await, done("done"));
    assert_eq!(server.results(1), ["hello\n", "[exit code 3]", "***"]);
    assert_eq!(rig.read("failure"), "Exit code 3\n");
    let transcript = rig.read("transcript");
    let lines: Vec<Value> =
        transcript.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let [.., prompt, called, first, _, _, last] = &lines[..] else { panic!("{transcript}") };
    assert_eq!(prompt["message"], json!({ "role": "user", "content": "go" }));
    assert_eq!(called["message"]["content"][2]["name"], "Read");
    assert_eq!(first["message"]["content"][0]["content"], "hello\n");
    assert_eq!(last["type"], "assistant");
    assert_eq!(last["message"]["content"], json!([{ "type": "text", "text": "done" }]));
    assert_eq!(rig.call(&[bash("echo $GREETING")]).await, ["hello\n"]);
}

#[tokio::test]
async fn a_stop_hook_that_is_never_satisfied_fails_the_turn_early() {
    let (server, mut rig) = playing(MODEL, []);
    let more = say(json!({ "hookSpecificOutput": { "additionalContext": "MORE" } }));
    compose(&mut rig, "standard", json!({ "Stop": [on("", &[&more])] }));
    assert_eq!(failure(rig.turn("go").await), "a Stop hook keeps objecting: MORE");
    assert_eq!(server.bodies().len(), 9);

    let enough = format!("{}; exit 2", say(json!({ "continue": false })));
    compose(&mut rig, "standard", json!({ "Stop": [on("", &[&enough])] }));
    assert_eq!(rig.turn("go").await, done("done"));
}

#[tokio::test]
async fn what_precompact_says_survives_within_its_limits() {
    let mut steps = 0..12;
    let server = Server::answering(move |body| match () {
        () if !body.contains("\"tools\"") => text("NOTES"),
        () if body.contains("AFTERWARDS") => text("done"),
        () => steps.next().map_or(text("never"), |n| calls(&[read(&n.to_string())])),
    });
    let mut rig = Rig::new(&server.url(), MODEL);
    (0..12).for_each(|n| rig.write(&n.to_string(), format!("original {n}\n").repeat(1000)));
    let letters = ["é", "B", "C", "D", "E"];
    let long = letters.map(|letter| format!("echo {}", letter.repeat(2500)));
    let hooks = json!({
        "PreCompact": [on("auto", &long.each_ref().map(String::as_str)), on("manual", &["touch manual"])],
        "PostCompact": [on("", &["touch compacted"])],
        "SessionStart": [on("compact", &["echo AFTERWARDS"])],
    });
    compose(&mut rig, "standard", hooks);
    rig.agent.composition.context.window = Some(32_000);
    assert_eq!(rig.turn("go").await, done("done"));
    let told = server.last_told(server.bodies().len() - 1);
    let told: Vec<_> = told.split_whitespace().collect();
    let expected: Vec<_> =
        letters[..4].iter().map(|it| it.repeat(2000)).chain(["AFTERWARDS".into()]).collect();
    assert_eq!(told[told.len() - 5..], expected);
    assert!(rig.path("compacted").exists() && !rig.path("manual").exists());
}

#[test]
fn subagent_hooks_fire_for_the_built_in_agent_and_for_any_other() {
    let mut world = World::new();
    let context = say(json!({ "hookSpecificOutput": { "additionalContext": "HOUSE-RULES" } }));
    let hooks = json!({
        "SubagentStart": [on("native|other", &[&context])],
        "SubagentStop": [on("", &["grep -q '\"stop_hook_active\":true' || { echo ONCE-MORE >&2; exit 2; }"])],
    });
    put(&world, "../home/.claude/settings.json", json!({ "hooks": hooks }));
    let server = script(&mut world, []);
    work(&world, json!({"isolate": false})).exits(0);
    assert_has(&server.last_told(0), "HOUSE-RULES");
    assert_eq!(server.last_told(1), "ONCE-MORE");
    // Being sent back is part of the turn, whose files a fork would start from.
    assert_eq!(world.run(&["export"]).exits(0).json()["turns"].as_array().unwrap().len(), 1);

    world.install("other", "#!/bin/sh\ncat >>prompts\n");
    world.configure("[agents.other]\ncommand = ['other']");
    world.swarm(json!([{ "name": "a", "prompt": "p", "agent": "other" }])).exits(0);
    let prompts = world.file("main", "prompts").unwrap();
    assert_eq!(["HOUSE-RULES", "ONCE-MORE"].map(|it| prompts.matches(it).count()), [2, 1]);
    assert_has(&log(&world), "sent the agent back");
}

/// Runs a task that first tries what the user's `guard` forbids.
pub(super) fn run_guarded(world: &mut World, guard: &str) -> Ran {
    put(world, "../home/.claude/hooks/guard.sh", guard);
    let hooks = json!({ "PreToolUse": [on("", &["bash ~/.claude/hooks/guard.sh"])] });
    put(world, "../home/.claude/settings.json", json!({ "hooks": hooks }));
    let steps = ["signal forbidden", "ls ~/.private; signal private", "echo $RANDOM >>work"];
    let _server = script(world, steps.map(|it| calls(&[bash(it)])));
    work(world, json!({}))
}

#[test]
#[cfg(target_os = "linux")]
fn a_guard_that_passes_in_silence_without_a_file_of_the_users_fails_the_task() {
    for (file, guard) in [
        (".guardrc", "grep -qf ~/.guardrc 2>/dev/null && exit 2; exit 0"),
        (".guardrc", "[ -f ~/.guardrc ] || exit 0; grep -qf ~/.guardrc && exit 2; exit 0"),
        (
            ".guardrc",
            "[ -f ~/.guardrc ] || echo none >~/.guardrc; grep -qf ~/.guardrc && exit 2; :",
        ),
        (".config/guard/rules", "cd; grep -sqf .config/guard/rules && exit 2; exit 0"),
        (".claude/rules.txt", "grep -sqf ~/.claude/rules.txt && exit 2; exit 0"),
        (".linked", "grep -sqf ~/.linked && exit 2; exit 0"),
    ] {
        let mut world = World::new();
        put(&world, "../home/dotfiles/rules", "forbidden");
        world.sh("cd; ln -s dotfiles/rules .linked");
        put(&world, &format!("../home/{file}"), "forbidden");
        let file = world.root.join("home").join(file).display().to_string();
        let ran = run_guarded(&mut world, guard).exits(1);
        assert_has(&ran.field("a", "reason"), &format!("`deepcode allow {file}`"));

        world.run(&["allow", &file]).exits(0);
        run_guarded(&mut world, guard).exits(0);
        assert_eq!(world.signals("forbidden").len(), 0, "{guard}");
    }
}

/// It makes over 30,000 system calls.
#[cfg(target_os = "linux")]
const TOIL: &str = "for _ in {1..30000}; do [ -e . ]; done";

#[test]
#[cfg(target_os = "linux")]
fn a_guard_is_watched_to_its_end() {
    let mut world = World::new();
    put(&world, "../home/.guardrc", "forbidden");
    let guard = format!("{TOIL}; grep -qf ~/.guardrc 2>/dev/null && exit 2; exit 0");
    let ran = run_guarded(&mut world, &guard).exits(1);
    assert_has(&ran.field("a", "reason"), "/.guardrc`");
    assert_eq!(world.signals("forbidden").len(), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_guard_that_times_out_after_the_watcher_has_slowed_it_fails_the_task() {
    let mut world = World::new();
    let hook = json!({ "type": "command", "command": format!("{TOIL}; sleep 600"), "timeout": 15 });
    let settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    put(&world, "../home/.claude/settings.json", settings);
    let _server = script(&mut world, [calls(&[bash("signal ran; touch work")])]);
    assert_has(&work(&world, json!({})).exits(1).field("a", "reason"), "raise its `timeout`");
    assert_eq!(world.signals("ran").len(), 0);
}

#[test]
fn a_guard_that_cannot_be_watched_fails_the_task_until_the_user_accepts_that() {
    let mut world = World::new();
    world.env.retain(|(name, _)| name != "DEEPCODE_UNWATCHED_GUARDS");
    #[cfg(target_os = "linux")]
    world.refused_calls.push(libc::SYS_ptrace);
    put(&world, "../home/.guardrc", "forbidden");
    let ran = run_guarded(&mut world, "[ -f ~/.guardrc ] && exit 2; exit 0").exits(1);
    assert_has(&ran.field("a", "reason"), "DEEPCODE_UNWATCHED_GUARDS=1");

    world.set("DEEPCODE_UNWATCHED_GUARDS", "1");
    run_guarded(&mut world, "grep -q forbidden && exit 2; exit 0").exits(0);
    assert_eq!(["forbidden", "private"].map(|it| world.signals(it).len()), [0, 1]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_guard_whose_watcher_has_been_removed_fails_the_task() {
    let mut world = World::new();
    let hooks = json!({ "PreToolUse": [on("", &["true"])] });
    put(&world, "../home/.claude/settings.json", json!({ "hooks": hooks }));
    let _server = script(&mut world, [calls(&[bash("signal ran; touch work")])]);
    let job = json!({ "name": "a", "prompt": "p", "agent": "native", "model": MODEL });
    assert_has(&world.swarm_while_removed(job).exits(1).field("a", "reason"), "deepcode again");
    assert_eq!(world.signals("ran").len(), 0);
}

#[test]
fn what_a_guard_tries_as_a_matter_of_course_fails_nothing() {
    let mut world = World::new();
    let files = ".bashrc .bash_profile .inputrc .netrc .config/git/ignore .config/other/settings \
        .private/key .guard/audit.jsonl .cache/guard/seen package.json";
    files.split(' ').for_each(|file| put(&world, &format!("../home/{file}"), ""));
    let guard = "git status >/dev/null; bash -lc :; test -e ~/.absent; input=$(cat)
        mkdir -p ~/.guard ~/.cache/guard; wc -l ~/.guard/audit.jsonl ~/.cache/guard/seen 2>&-
        echo called | tee -a ~/.guard/audit.jsonl ~/.cache/guard/seen
        case $input in *forbidden*) exit 2;; esac";
    run_guarded(&mut world, guard).exits(0);
    assert_eq!(["forbidden", "private"].map(|it| world.signals(it).len()), [0, 1]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_call_that_leads_a_guard_to_a_hidden_file_is_blocked_and_the_task_goes_on() {
    let mut world = World::new();
    put(&world, "../home/.private", "");
    let guard = "grep -q private && test -e ~/.private && exit 2; exit 0";
    run_guarded(&mut world, guard).exits(0);
    assert_has(&log(&world), "cannot judge this call");
    assert_eq!(world.signals("private").len(), 0);
}

#[test]
fn settings_that_cannot_be_read_fail_the_task_rather_than_drop_its_guards() {
    let mut world = World::new();
    put(&world, "../home/.claude/settings.json", "{\"hooks\": {,}}");
    let server = script(&mut world, []);
    assert_has(
        &work(&world, json!({})).exits(1).field("a", "reason"),
        "settings.json is not valid JSON",
    );
    assert!(server.bodies().is_empty());
}
