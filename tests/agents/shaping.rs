//! A task's persona, tools, output schema and MCP servers, on Claude Code and Codex.

use deepcode_worker::{Backend, Claude, Codex, TurnEnd};
use serde_json::{Value, json};

use crate::bench::{Bench, vault};
use crate::model::{Step, run, say};
use crate::user::{Agent, KEY, support_file, write};

for_both_agents!(
    a_persona_is_added_to_the_instructions_on_every_turn,
    a_list_takes_every_other_tool_away_but_the_turns_servers,
    a_list_without_the_shell_can_still_edit,
    a_list_does_not_lift_the_users_rules,
    json_as_plain_text_is_the_answer_whatever_the_schema,
);

const PROVIDER: &str = "env_key = 'SCRIPTED_API_KEY'";

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn create(bench: &Bench, file: &str) -> Step {
    let patch = format!("*** Begin Patch\n*** Add File: {file}\n+new\n*** End Patch");
    let path = bench.exec_env.dir.join(file);
    bench.agent.pick(
        Step::Call("Write".into(), json!({ "file_path": path, "content": "new\n" })),
        Step::Call("apply_patch".into(), json!(patch)),
    )
}

fn closed_schema() -> Value {
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": { "count": { "type": "integer" } },
        "required": ["count"],
        "additionalProperties": false,
    })
}

#[test]
fn a_list_that_cannot_be_held_to_is_refused() {
    let (claude, codex) = (Claude { program: "claude".into() }, Codex { program: "codex".into() });
    for backend in [&claude as &dyn Backend, &codex] {
        assert_eq!(backend.validate_tools(&names(&["BASH", "read", "WebSearch"])), Ok(()));
        assert_eq!(backend.validate_tools(&[]), Ok(()));
        for unknown in ["Agent", "Bash(git *)", "mcp__vault", "Read,Bash", ""] {
            let cause = backend.validate_tools(&names(&["Bash", unknown])).unwrap_err();
            assert!(cause.contains(unknown) && cause.contains("Bash, Read, Edit"), "{cause}");
        }
    }
    assert_eq!(claude.validate_tools(&names(&["Read", "Grep"])), Ok(()));
    assert!(codex.validate_tools(&names(&["Read", "Grep"])).unwrap_err().contains("add Bash"));
}

fn a_persona_is_added_to_the_instructions_on_every_turn(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.configure_codex("developer_instructions = 'Be brief.'", PROVIDER);
    bench.next.persona = Some(format!("--You are a pirate.{}", " Arr.".repeat(30_000)));
    for prompt in ["hello", "again"] {
        bench.turn(prompt).assert_answer("done");
        let request = bench.user.model.requests().pop().unwrap();
        assert_eq!(request.body.matches("--You are a pirate.").count(), 1);
        // The CLI's own instructions, and the user's, are still there.
        assert!(request.body.contains(agent.pick("# Environment", "Be brief.")));
        assert!(!request.user_messages().concat().contains("pirate"));
        bench.move_to("two");
    }
}

fn a_list_takes_every_other_tool_away_but_the_turns_servers(agent: Agent) {
    let mut bench = Bench::new(agent);
    let args = json!([support_file("mcp_server.mjs")]);
    let servers = json!({ "mcpServers": { "theirs": { "command": "node", "args": args } } });
    write(&bench.user.home.join(".claude.json"), servers);
    let server =
        |name| format!("[mcp_servers.{name}]\ncommand = 'node'\nargs = {args}\nrequired = true");
    bench.user.configure_codex(&server("theirs"), PROVIDER);
    bench.next.tools = Some(names(&["bash", "READ"]));
    bench.next.servers = vec![vault()];
    for slot in ["first", "resumed"] {
        bench.move_to(slot);
        write(&bench.exec_env.dir.join(".codex/config.toml"), server("projects"));
        let open = |server| Step::Call(format!("mcp__{server}__open"), json!({}));
        let steps = [
            create(&bench, "patched"),
            open("theirs"),
            open("projects"),
            open("vault"),
            run("touch ran"),
        ];
        bench.user.model.on(slot, steps);
        let outcome = bench.turn(slot);
        outcome.assert_answer("done");
        assert!(!bench.exec_env.dir.join("patched").exists(), "{outcome:#?}");
        assert!(bench.exec_env.dir.join("ran").exists(), "{outcome:#?}");
        assert!(outcome.has_result("opened with sesame"), "{outcome:#?}");
        assert!(!outcome.has_result("opened with undefined"), "{outcome:#?}");
    }
}

fn a_list_without_the_shell_can_still_edit(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.next.tools = Some(names(&["write"]));
    bench.user.model.on("work", [run("touch ran"), create(&bench, "patched")]);
    let outcome = bench.turn("work");
    assert_eq!(bench.read("patched"), "new\n", "{outcome:#?}");
    assert!(!bench.exec_env.dir.join("ran").exists());

    // This model of Codex's is the one that has a search tool.
    bench.next.model = agent.pick(None, Some("gpt-5.5".into()));
    bench.next.conversation = None;
    for (tools, offered) in [(&["WebSearch"][..], true), (&[], false)] {
        bench.next.tools = Some(names(tools));
        bench.turn("search");
        let tools = bench.user.model.requests().pop().unwrap().json()["tools"].to_string();
        assert_eq!(tools.contains(agent.pick("WebSearch", "web_search")), offered, "{tools}");
        bench.next.conversation = None;
    }
}

fn a_list_does_not_lift_the_users_rules(agent: Agent) {
    let mut bench = Bench::new(agent);
    let ask = json!({ "permissions": { "ask": ["Bash(touch *)"] } });
    write(&bench.user.home.join(".claude/settings.json"), ask);
    let ask = r#"prefix_rule(pattern=["touch"], decision="prompt")"#;
    write(&bench.user.home.join(".codex/rules/default.rules"), ask);
    bench.next.tools = Some(names(&["Bash"]));
    bench.user.model.on("work", [run("touch one"), run("mkdir two three && rm -rf three")]);
    let outcome = bench.turn("work");
    let made = ["one", "two"].map(|name| bench.exec_env.dir.join(name).exists());
    assert_eq!(made, [false, true], "{outcome:#?}");
}

fn json_as_plain_text_is_the_answer_whatever_the_schema(agent: Agent) {
    let mut bench = Bench::new(agent);
    let odd = json!({ "type": "object", "x-note": "unknown to validators" });
    for (name, schema) in [("odd", odd), ("plain-json", closed_schema())] {
        bench.next.conversation = None;
        bench.next.output_schema = Some(schema);
        bench.user.model.on("count", [run("true"), say("Here:\n```json\n{\"count\":3}\n```")]);
        let turn = |bench: &mut Bench| bench.turn("count");
        let outcome = if name == "odd" || agent == Agent::Codex {
            turn(&mut bench)
        } else {
            bench.recorded(name, turn)
        };
        outcome.assert_answer(r#"{"count":3}"#);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_answers_through_its_tool_even_with_no_others() {
    let mut bench = Bench::new(Agent::Claude);
    bench.next.output_schema = Some(closed_schema());
    bench.next.tools = Some(Vec::new());
    let give = |count: Value| Step::Call("StructuredOutput".into(), json!({ "count": count }));
    bench.user.model.on("count", [give(json!("three")), give(json!(3))]);
    bench.recorded("structured", |bench| bench.turn("count")).assert_answer(r#"{"count":3}"#);

    // A miss is for the caller to judge, and to hand back.
    bench.user.model.on("insist", vec![give(json!("three")); 20]);
    bench.turn("insist").assert_answer(r#"{"count":"three"}"#);
    assert!(matches!(bench.turn("ramble").end, TurnEnd::Done { .. }));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_sends_only_a_strict_schema_and_only_to_openai() {
    let open = json!({ "type": "object", "properties": { "count": { "type": "integer" } } });
    let openai = "requires_openai_auth = true";
    for (schema, provider, sent) in
        [(closed_schema(), openai, true), (open, openai, false), (closed_schema(), PROVIDER, false)]
    {
        let mut bench = Bench::new(Agent::Codex);
        bench.user.configure_codex("", provider);
        bench.user.set("CODEX_API_KEY", KEY);
        bench.next.output_schema = Some(schema);
        bench.turn("count").assert_answer("done");
        let format = &bench.user.model.requests()[0].json()["text"]["format"];
        assert_eq!(format["strict"] == true, sent, "{format}");
    }
}
