//! Turns that go well, or that the caller stops.

use std::thread;

use deepcode_worker::{Activity, Conversation, SandboxMode, Stop, TurnEnd, TurnEvent};
use serde_json::json;

use crate::bench::{Bench, Outcome};
use crate::model::{Gate, Step, run, say};
use crate::user::{Agent, snapshot, write};

for_both_agents!(
    a_conversation_continues_elsewhere_and_each_turn_counts_its_own_usage,
    a_stopped_turn_is_counted_and_can_be_continued,
    a_killed_turn_can_be_continued,
    a_turn_stopped_before_any_response_keeps_its_prompt,
    an_unknown_conversation_is_reported_as_lost,
    a_prompt_is_never_a_command_or_a_flag,
    every_mode_works_though_settings_ask_for_a_second_sandbox,
    files_are_edited_with_the_agents_own_tool,
    no_tool_starts_another_agent,
    the_chosen_model_is_used,
);

/// Checks the cost of `responses` against that of a turn with only one.
#[track_caller]
fn assert_cost(agent: Agent, outcome: &Outcome, responses: f64, single: &Outcome) {
    let Some(each) = single.usage.cost_usd else { return assert_eq!(agent, Agent::Codex) };
    assert!(each > 0.0);
    assert!((outcome.usage.cost_usd.unwrap() - each * responses).abs() < 1e-9, "{outcome:#?}");
}

fn a_conversation_continues_elsewhere_and_each_turn_counts_its_own_usage(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.model.on("greet", [run("echo hello | tee a.txt"), run("false"), say("greeted")]);
    bench.user.model.on_in("greet", "repair", [run("pwd > b.txt"), say("repaired")]);

    let first = bench.recorded("first", |bench| bench.turn("greet the world"));
    first.assert_answer("greeted");
    first.assert_responses(3);
    assert_eq!(bench.read("a.txt"), "hello\n");
    let [
        Activity::ToolCall { summary, .. },
        Activity::ToolResult { text, failed: false },
        _,
        Activity::ToolResult { failed: true, .. },
        Activity::Said { .. },
    ] = &first.activities[..]
    else {
        panic!("{first:#?}");
    };
    assert_eq!((summary.as_str(), text.trim()), ("echo hello | tee a.txt", "hello"));

    bench.move_to("two");
    let second = bench.recorded("resumed", |bench| bench.turn("repair it"));
    second.assert_answer("repaired");
    second.assert_responses(2);
    assert_eq!(bench.read("b.txt").trim(), bench.exec_env.dir.to_str().unwrap());
    assert_eq!(second.conversation, first.conversation);

    let third = bench.turn("thanks");
    third.assert_responses(1);
    assert_cost(agent, &first, 3.0, &third);
    assert_cost(agent, &second, 2.0, &third);

    let kept = snapshot(&bench.next.state_dir);
    let size: usize = kept.values().map(String::len).sum();
    assert!(size < 500_000, "{size} bytes in {:#?}", kept.keys());
}

fn a_stopped_turn_is_counted_and_can_be_continued(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.model.on("dawdle", [run("true"), run("sleep 600"), say("awake")]);
    let stop = Stop::new();
    let stopped = bench.recorded("stopped", |bench| {
        bench.watch("dawdle", &stop, |event| {
            if let TurnEvent::Activity(Activity::ToolCall { summary, .. }) = event
                && summary.contains("sleep")
            {
                stop.terminate();
            }
        })
    });
    assert_eq!(stopped.end, TurnEnd::Stopped);
    stopped.assert_responses(2);

    let continued = bench.turn("go on");
    continued.assert_answer("awake");
    continued.assert_responses(1);
    assert_cost(agent, &stopped, 2.0, &continued);
}

fn a_killed_turn_can_be_continued(agent: Agent) {
    let mut bench = Bench::new(agent);
    let single = bench.turn("hello");
    let (gate, stop) = (Gate::default(), Stop::new());
    bench.user.model.on("ponder", [run("true"), Step::Wait(gate.clone())]);
    let killed = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            stop.kill();
        });
        bench.watch("ponder", &stop, |_| {})
    });
    assert_eq!(killed.end, TurnEnd::Stopped);
    killed.assert_responses(1);

    bench.user.model.on_in("hello", "go on", [say("remembered")]);
    let continued = bench.turn("go on");
    continued.assert_answer("remembered");
    continued.assert_responses(1);
    assert_cost(agent, &continued, 1.0, &single);
    gate.open();
}

fn a_turn_stopped_before_any_response_keeps_its_prompt(agent: Agent) {
    let mut bench = Bench::new(agent);
    let (gate, stop) = (Gate::default(), Stop::new());
    bench.user.model.on("ponder", [Step::Wait(gate.clone()), say("pondered")]);
    let stopped = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            stop.terminate();
        });
        bench.watch("ponder", &stop, |_| {})
    });
    assert_eq!(stopped.end, TurnEnd::Stopped);
    stopped.assert_responses(0);
    bench.turn("go on").assert_answer("pondered");
    gate.open();
}

fn an_unknown_conversation_is_reported_as_lost(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.next.conversation = Some(Conversation::new("0199aaaa-bbbb-7ccc-8ddd-eeeeeeeeeeee"));
    assert_eq!(bench.recorded("lost", |bench| bench.turn("go on")).end, TurnEnd::ConversationLost);
    assert!(bench.user.model.requests().is_empty());
}

fn a_prompt_is_never_a_command_or_a_flag(agent: Agent) {
    let mut bench = Bench::new(agent);
    let long = "say \"hi\" \\ 日本\n".repeat(15_000) + "end";
    for prompt in ["/clear the cache", " \n/usage", "!touch ran", "--version", &long] {
        bench.next.conversation = None;
        bench.turn(prompt).assert_answer("done");
        let said = bench.user.model.requests().pop().unwrap().user_messages();
        assert!(said.iter().any(|message| message.contains(prompt)), "{:.20}", prompt);
    }
    assert!(!bench.exec_env.dir.join("ran").exists());
}

fn every_mode_works_though_settings_ask_for_a_second_sandbox(agent: Agent) {
    use SandboxMode::{DangerFullAccess, ReadOnly, WorkspaceWrite};
    for mode in [ReadOnly, WorkspaceWrite, DangerFullAccess] {
        let mut bench = Bench::new(agent);
        bench.exec_env.mode = mode;
        let claude = json!({
            "sandbox": {
                "enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false,
            },
            "permissions": { "defaultMode": "plan" },
            "env": { "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1" },
        });
        write(&bench.user.home.join(".claude/settings.json"), &claude);
        write(&bench.exec_env.dir.join(".claude/settings.json"), &claude);
        let codex = "approval_policy = 'on-request'\nsandbox_mode = 'read-only'";
        bench.user.configure_codex(codex, "env_key = 'SCRIPTED_API_KEY'");
        write(&bench.exec_env.dir.join(".codex/config.toml"), "default_permissions = ':workspace'");
        let outside = bench.user.root.join("outside");
        let command = format!("touch inside {}; echo $((6 * 7))", outside.display());
        bench.user.model.on("probe", [run(command)]);

        let outcome = bench.turn("probe");
        outcome.assert_answer("done");
        assert!(outcome.has_result("42"), "{mode}: {outcome:#?}");
        assert_eq!(bench.exec_env.dir.join("inside").exists(), mode != ReadOnly, "{mode}");
        assert_eq!(outside.exists(), mode == DangerFullAccess, "{mode}");
    }
}

fn files_are_edited_with_the_agents_own_tool(agent: Agent) {
    let mut bench = Bench::new(agent);
    // Claude Code asks before it writes to this folder.
    let path = bench.exec_env.dir.join(".vscode/notes.txt");
    let patch = "*** Begin Patch\n*** Add File: .vscode/notes.txt\n+noted\n*** End Patch";
    let call = agent.pick(
        Step::Call("Write".into(), json!({ "file_path": path, "content": "noted\n" })),
        Step::Call("apply_patch".into(), json!(patch)),
    );
    bench.user.model.on("note", [call]);
    let outcome = bench.recorded("edit", |bench| bench.turn("take a note"));
    assert_eq!(bench.read(".vscode/notes.txt"), "noted\n", "{outcome:#?}");
    let (tool, summary) = (agent.pick("Write", "edit").into(), path.display().to_string());
    assert_eq!(outcome.activities[0], Activity::ToolCall { tool, summary });
}

fn no_tool_starts_another_agent(agent: Agent) {
    let mut bench = Bench::new(agent);
    let eager = "agents.enabled = true\nfeatures.multi_agent_v2 = true";
    bench.user.configure_codex(eager, "env_key = 'SCRIPTED_API_KEY'");
    bench.turn("look around").assert_answer("done");
    let body = bench.user.model.requests().remove(0).body;
    assert!(body.contains(agent.pick(r#""name":"Bash""#, "exec_command")));
    let claude = [r#""Agent""#, r#""Workflow""#, r#""run_in_background""#];
    for tool in agent.pick(&claude[..], &["spawn_agent"]) {
        assert!(!body.contains(tool), "{tool} is on offer");
    }
}

fn the_chosen_model_is_used(agent: Agent) {
    let mut bench = Bench::new(agent);
    for model in agent.pick(["claude-haiku-4-5", "claude-sonnet-4-5"], ["gpt-5.5", "other-model"]) {
        bench.next.model = Some(model.to_owned());
        bench.turn("hello").assert_answer("done");
        assert_eq!(bench.user.model.requests().pop().unwrap().json()["model"], model);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_reports_its_cost_during_the_turn() {
    let mut bench = Bench::new(Agent::Claude);
    let gate = Gate::default();
    bench.user.model.on("spend", [run("true"), Step::Wait(gate.clone()), say("spent")]);
    let outcome = bench.watch("spend", &Stop::new(), |event| {
        if matches!(event, TurnEvent::Usage(usage) if usage.cost_usd.is_some()) {
            gate.open();
        }
    });
    outcome.assert_answer("spent");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_holds_each_turn_to_what_is_left_of_the_budget() {
    let mut bench = Bench::new(Agent::Claude);
    bench.user.model.on("spend", vec![run("true"); 3]);
    let each = bench.turn("spend").usage.cost_usd.unwrap() / 4.0;

    bench.next.max_cost = Some(each * 1.5);
    bench.user.model.on("more", vec![run("true"); 5]);
    let outcome = bench.turn("more");
    assert!(matches!(&outcome.end, TurnEnd::Failed { reason } if reason.contains("budget")));
    outcome.assert_responses(2);
}
