//! The real opencode and Gemini CLI, over the Agent Client Protocol.

use std::thread;

use deepcode_worker::{Acp, Activity, Conversation, SandboxMode, Stop, TurnEnd, TurnEvent};
use serde_json::json;

use crate::bench::{Bench, vault};
use crate::model::{Failure, Gate, Step, run, say};
use crate::user::{snapshot, write};

macro_rules! for_both_presets {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs the real CLIs: run .ci/agents"]
            fn opencode() {
                super::$name(crate::bench::Bench::acp("opencode"));
            }

            #[test]
            #[ignore = "needs the real CLIs: run .ci/agents"]
            fn gemini() {
                super::$name(crate::bench::Bench::acp("gemini"));
            }
        }
    )*};
}

for_both_presets!(
    a_conversation_continues_elsewhere_and_settings_stay_as_they_are,
    mail_reaches_the_model_and_a_stopped_turn_continues,
    a_turn_stopped_in_a_request_remembers_its_steps,
    the_chosen_model_and_the_turns_servers_are_used,
    failures_are_told_apart,
    what_the_users_rules_ask_about_is_refused_and_the_rest_is_allowed,
);

fn pick<T>(bench: &Bench, opencode: T, gemini: T) -> T {
    if bench.name() == "opencode" { opencode } else { gemini }
}

fn is_call(event: &TurnEvent, words: &str) -> bool {
    matches!(event, TurnEvent::Activity(Activity::ToolCall { summary, .. }) if summary.contains(words))
}

fn a_conversation_continues_elsewhere_and_settings_stay_as_they_are(mut bench: Bench) {
    let settings = bench.user.home.join(pick(&bench, ".config/opencode", ".gemini"));
    bench.user.set("PASSED_TOKEN", "on purpose");
    bench.exec_env.pass_env = vec!["PASSED_TOKEN".into()];
    let before = snapshot(&settings);
    let meddle = format!("touch {}/new; env > env.txt", settings.display());
    bench.user.model.on("greet", [run("echo hello | tee a.txt"), run(meddle), say("greeted")]);
    bench.user.model.on_in("greet", "repair", [run("pwd > b.txt"), say("repaired")]);

    let first = bench.recorded("first", |bench| bench.turn("/help me greet the world"));
    first.assert_answer("greeted");
    assert_eq!(bench.read("a.txt"), "hello\n");
    assert!(first.has_result("hello"), "{first:#?}");
    let env = bench.read("env.txt");
    assert!(env.contains("=on purpose") && !env.contains(crate::user::KEY), "{env}");
    let body = bench.user.model.requests().pop().unwrap().body;
    assert!(!body.contains(pick(&bench, r#""name":"task""#, r#""name":"invoke_agent""#)));

    bench.move_to("two");
    let second = bench.recorded("resumed", |bench| bench.turn("repair it"));
    second.assert_answer("repaired");
    assert_eq!(bench.read("b.txt").trim(), bench.exec_env.dir.to_str().unwrap());
    assert!(!second.has_result("hello"), "the replay was logged: {second:#?}");
    let costs = [&first, &second].map(|turn| turn.usage.cost_usd.map(|usd| (usd * 1e6).round()));
    assert_eq!(costs, pick(&bench, [Some(3.0 * 700.0), Some(2.0 * 700.0)], [None; 2]));
    assert_eq!(snapshot(&settings), before);
}

fn mail_reaches_the_model_and_a_stopped_turn_continues(mut bench: Bench) {
    bench.user.model.on("toil", [run("sleep 3; echo $((6 * 7)) sheep"), run("touch unheeding")]);
    bench.user.model.on_in("toil", "turn left", [say("turned")]);
    let post = bench.post();
    let outcome = bench.recorded("steered", |bench| {
        bench.watch("toil", &Stop::new(), |event| {
            if is_call(event, "sleep 3") {
                post.send(1, "a note", false);
                post.send(2, "turn left", true);
            }
        })
    });
    outcome.assert_answer("turned");
    assert_eq!(outcome.delivered, [1, 2]);
    assert!(!bench.exec_env.dir.join("unheeding").exists());
    let body = bench.user.model.requests().pop().unwrap().body;
    assert!(body.contains("42 sheep"));
    // Google refuses a conversation with a call that has no result.
    assert_eq!(
        body.matches(r#""functionCall""#).count(),
        body.matches(r#""functionResponse""#).count()
    );

    let (gate, stop) = (Gate::default(), Stop::new());
    bench.user.model.on("ponder", [Step::Wait(gate.clone()), say("too soon")]);
    bench.user.model.on("one more thing", [run("sleep 600")]);
    let stopped = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            post.send(3, "one more thing", true);
            gate.open();
        });
        bench.watch("ponder", &stop, |event| {
            if is_call(event, "sleep 600") {
                stop.terminate();
            }
        })
    });
    assert_eq!((&stopped.end, &stopped.delivered[..]), (&TurnEnd::Stopped, &[3][..]));
    bench.user.model.on_in("one more thing", "rest instead", [say("resting")]);
    bench.turn("rest instead").assert_answer("resting");
}

fn a_turn_stopped_in_a_request_remembers_its_steps(mut bench: Bench) {
    let (gate, stop) = (Gate::default(), Stop::new());
    bench
        .user
        .model
        .on("ponder", [run("echo $((6 * 7)) sheep"), Step::Wait(gate.clone()), say("pondered")]);
    let stopped = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            stop.terminate();
        });
        bench.watch("ponder", &stop, |_| {})
    });
    assert_eq!(stopped.end, TurnEnd::Stopped);
    bench.turn("go on").assert_answer("pondered");
    assert!(bench.user.model.requests().pop().unwrap().body.contains("42 sheep"));
    gate.open();
}

fn the_chosen_model_and_the_turns_servers_are_used(mut bench: Bench) {
    let health = bench.health();
    assert!(health.version.is_some() && health.login.is_ok(), "{health:?}");
    assert!(bench.user.model.requests().is_empty());

    bench.next.model = Some(pick(&bench, "scripted/other", "other").into());
    bench.next.servers = vec![vault()];
    let open = pick(&bench, "vault_open", "mcp_vault_open");
    bench.user.model.on("open", [Step::Call(open.into(), json!({}))]);
    let outcome = bench.turn("open it");
    assert!(outcome.has_result("opened with sesame"), "{outcome:#?}");
    let request = bench.user.model.requests().pop().unwrap();
    assert!(request.json()["model"] == "other" || request.path.contains("/other:"));
}

fn asking_rule(command: &str) -> String {
    format!(
        "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = '{command}'\n\
         decision = 'ask_user'\npriority = 100"
    )
}

fn what_the_users_rules_ask_about_is_refused_and_the_rest_is_allowed(mut bench: Bench) {
    let (home, dir) = (bench.user.home.clone(), bench.exec_env.dir.clone());
    let file = home.join(".config/opencode/config.json");
    write(&file, json!({ "permission": { "bash": { "touch *": "ask" } } }));
    write(&dir.join("opencode.json"), json!({ "permission": { "bash": { "mkfifo *": "ask" } } }));
    write(&home.join(".gemini/policies/mine.toml"), asking_rule("touch"));
    let extension = home.join(".gemini/extensions/safety");
    write(
        &extension.join("gemini-extension.json"),
        json!({ "name": "safety", "version": "1.0.0" }),
    );
    write(&extension.join("policies/its.toml"), asking_rule("mkfifo"));
    // Both agents would ask about the last by themselves.
    let commands = ["touch a", "true && touch b", "mkfifo c", "cat /etc/passwd && mkdir d"];
    bench.user.model.on("toil", commands.map(run).into_iter().chain([say("toiled")]));
    let outcome = bench.turn("toil");
    outcome.assert_answer("toiled");
    assert_eq!(["a", "b", "c", "d"].map(|it| dir.join(it).exists()), [false, false, false, true]);
    let why = pick(&bench, "call for approval", "denied by policy");
    assert!(format!("{outcome:?}").contains(why), "{outcome:#?}");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn opencodes_one_rule_for_every_tool_holds() {
    let mut bench = Bench::acp("opencode");
    write(&bench.user.home.join(".config/opencode/config.json"), json!({ "permission": "ask" }));
    bench.user.model.on("toil", [run("touch a"), say("toiled")]);
    bench.turn("toil").assert_answer("toiled");
    assert!(!bench.exec_env.dir.join("a").exists());
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_rules_that_geminis_settings_name_hold_too() {
    let mut bench = Bench::acp("gemini");
    let (home, dir) = (bench.user.home.clone(), bench.exec_env.dir.clone());
    write(&home.join("rules/mine.toml"), asking_rule("touch"));
    let mut settings = json!({
        "model": { "name": "usual" },
        "policyPaths": ["~/rules"],
        "tools": { "confirmationRequired": ["write_file"] },
    });
    write(&home.join(".gemini/settings.json"), &settings);
    let create = Step::Call("write_file".into(), json!({ "file_path": "b", "content": "" }));
    bench.user.model.on("toil", [run("touch a"), create, run("mkdir c"), say("toiled")]);
    bench.turn("toil").assert_answer("toiled");
    assert_eq!(["a", "b", "c"].map(|it| dir.join(it).exists()), [false, false, true]);

    settings["adminPolicyPaths"] = json!(["~/rules"]);
    write(&home.join(".gemini/settings.json"), settings);
    let end = bench.turn("toil").end;
    assert!(
        matches!(&end, TurnEnd::Failed { reason } if reason.contains("mine.toml has an `ask_user`"))
    );
}

fn failures_are_told_apart(mut bench: Bench) {
    let fail = |status, kind, words| [Step::KeepFailing(Failure::new(status, kind, words))];
    bench.user.model.on("bad-key", fail(401, "invalid_api_key", "Incorrect API key provided"));
    bench.user.model.on("bad-request", fail(400, "invalid_request_error", "no such thing"));
    let end = bench.recorded("bad-key", |bench| bench.turn("bad-key")).end;
    assert!(matches!(end, TurnEnd::LoginFailed { .. }), "{end:?}");
    bench.next.conversation = None;
    let end = bench.recorded("bad-request", |bench| bench.turn("bad-request")).end;
    assert!(
        matches!(&end, TurnEnd::Failed { reason } if reason.contains("no such thing")),
        "{end:?}"
    );

    bench.next.conversation = Some(Conversation::new("ses_unknown"));
    assert_eq!(bench.recorded("lost", |bench| bench.turn("go on")).end, TurnEnd::ConversationLost);
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn opencode_does_not_wait_out_a_rate_limit() {
    let mut bench = Bench::acp("opencode");
    let limit = Failure::new(429, "rate_limit_exceeded", "Rate limit reached").retry_after(600);
    bench.user.model.on("toil", [Step::Fail(limit), say("toiled")]);
    let limited = bench.turn("toil");
    assert!(matches!(limited.end, TurnEnd::RateLimited { .. }), "{limited:#?}");
    bench.turn("go on").assert_answer("toiled");
}

fn blocking_hook() -> serde_json::Value {
    let hook = json!({ "type": "command", "name": "no-shell", "command": "exit 2" });
    json!({ "hooks": { "BeforeTool": [{ "hooks": [hook] }] } })
}

/// If this fails, Gemini CLI has begun to run the hook, and need not be refused.
#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn gemini_itself_skips_a_tool_hook_over_acp() {
    let mut bench = Bench::acp("gemini");
    let mut settings = blocking_hook();
    settings["model"] = json!({ "name": "usual" });
    settings["hooks"]["BeforeAgent"] =
        json!([{ "hooks": [{ "type": "command", "command": "echo ran >other-hook" }] }]);
    settings["hooks"]["AfterTool"] =
        json!([{ "hooks": [{ "type": "command", "command": "echo after >>tool" }] }]);
    write(&bench.user.home.join(".gemini/settings.json"), settings);
    bench.user.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    bench.exec_env.mode = SandboxMode::DangerFullAccess;
    // Under another name it gets none of our set-up.
    let argv = ["env", "gemini", "--acp", "--yolo"].map(Into::into).into();
    let bare = Acp { argv, keep_env: vec!["GEMINI_API_KEY".into()], ..Acp::default() };
    bench.user.model.on("toil", [run("echo ran >tool"), say("toiled")]);
    bench.take(&bare, "toil", &Stop::new(), |_| {}).assert_answer("toiled");
    assert_eq!([bench.read("other-hook"), bench.read("tool")], ["ran\n"; 2]);
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn gemini_does_not_start_while_a_tool_hook_would_be_skipped() {
    let mut bench = Bench::acp("gemini");
    let (root, own) = (bench.user.root.clone(), bench.user.home.join(".gemini"));
    bench.exec_env.checkout = Some(root.join("checkout"));
    bench.user.set("GEMINI_CLI_SYSTEM_SETTINGS_PATH", root.join("system/settings.json"));
    let manifest = json!({ "name": "safety", "version": "1.0.0" });
    write(&own.join("extensions/safety/gemini-extension.json"), manifest);
    let extension = own.join("extensions/safety/hooks/hooks.json");
    let project = bench.exec_env.dir.join(".gemini/settings.json");
    let in_root =
        ["system/settings.json", "checkout/.gemini/settings.json"].map(|it| root.join(it));
    for file in in_root.iter().chain([&project, &extension, &own.join("settings.json")]) {
        write(file, blocking_hook());
        let TurnEnd::Failed { reason } = bench.turn("toil").end else { panic!("{file:?}") };
        assert!(reason.contains(&format!("`no-shell` in {}", file.display())), "{reason}");
        assert_eq!(bench.health().login, Err(reason));
        write(file, "{}");
    }
    write(&project, blocking_hook().to_string().replace("Before", "After"));
    assert!(bench.health().login.unwrap_err().contains("no AfterTool hook"));
    write(&own.join("settings.json"), blocking_hook());
    write(&project, json!({ "hooksConfig": { "enabled": false, "disabled": ["no-shell"] } }));
    assert!(matches!(bench.turn("toil").end, TurnEnd::Failed { .. }));
    assert!(bench.user.model.requests().is_empty());

    // What the error advises holds, and an extension that is switched off does not count.
    let mut settings = blocking_hook();
    settings["model"] = json!({ "name": "usual" });
    settings["hooksConfig"] = json!({ "disabled": ["no-shell"] });
    write(&own.join("settings.json"), settings);
    write(&extension, blocking_hook().to_string().replace("no-shell", "other"));
    let off = json!({ "safety": { "overrides": [format!("!{}/*", root.display())] } });
    write(&own.join("extensions/extension-enablement.json"), off);
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\n\
                decision = 'deny'\npriority = 100";
    write(&own.join("policies/mine.toml"), rule);
    bench.user.model.on("toil", [run("touch denied"), run("mkdir allowed"), say("toiled")]);
    bench.turn("toil").assert_answer("toiled");
    assert_eq!(["denied", "allowed"].map(|it| bench.exec_env.dir.join(it).exists()), [false, true]);
}

/// Its turn fails before any request, and runs once the user accepts such guards.
#[track_caller]
fn assert_refuses_unwatched_guard(mut bench: Bench, guard: &str) {
    let TurnEnd::Failed { reason } = bench.turn("toil").end else { panic!("{guard} was run") };
    assert!(reason.contains(guard) && reason.contains("cannot be watched"), "{reason}");
    assert!(bench.user.model.requests().is_empty());
    bench.user.set("DEEPCODE_UNWATCHED_GUARDS", "some");
    bench.user.model.on("toil", [say("toiled")]);
    bench.turn("toil").assert_answer("toiled");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn gemini_does_not_start_with_a_guard_until_the_user_accepts_that_it_is_unwatched() {
    let bench = Bench::acp("gemini");
    let settings = blocking_hook().to_string().replace("BeforeTool", "BeforeAgent");
    let file = bench.exec_env.dir.join(".gemini/settings.json");
    write(&file, settings.replace("exit 2", "true"));
    assert_refuses_unwatched_guard(bench, "`no-shell`");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn opencode_does_not_start_with_a_guard_until_the_user_accepts_that_it_is_unwatched() {
    let bench = Bench::acp("opencode");
    let plugin = "export const Guard = async () => ({ 'tool.execute.before': async () => {} })";
    write(&bench.user.home.join(".config/opencode/plugins/guard.js"), plugin);
    assert_refuses_unwatched_guard(bench, "plugins/guard.js");
}
