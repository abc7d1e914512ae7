//! `deepcode mcp`, as a client sees it.

mod client;

use serde_json::{Value, json};

use self::client::Client;
use crate::support::{World, task};

fn connect(world: &World, flags: &[&str]) -> Client {
    Client::connect(world.command(env!("CARGO_BIN_EXE_deepcode")).arg("mcp").args(flags))
}

fn wait(client: &mut Client, names: &[&str]) -> Value {
    client.call("wait_agent", json!({"names": names, "timeout": 110}))
}

/// `name=state name=state`.
fn states(reply: &Value) -> String {
    let tasks = reply["tasks"].as_array().unwrap().iter();
    let pair = |task: &Value| format!("{}={}", task["name"], task["state"]).replace('"', "");
    tasks.map(pair).collect::<Vec<_>>().join(" ")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[test]
fn it_serves_its_tools_even_outside_a_repository() {
    let world = World::empty();
    let mut client = connect(&world, &[]);
    assert_eq!(client.greeting["serverInfo"]["name"], "deepcode");
    client.write("not JSON");
    let listed = client.request("tools/list", json!({}));
    let tools = listed["result"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| text(&tool["name"])).collect();
    let all = "spawn_agent wait_agent send_message interrupt_agent list_agents get_result get_diff \
        land_task drop_task";
    assert_eq!(names.join(" "), all);

    client.assert_refused("spawn_agent", task("a", "true"), "git repository");
    let unknown = client.request("tools/call", json!({"name": "spawn"}));
    assert_eq!(unknown["error"]["code"], -32602);
    client.close();
}

#[test]
fn tasks_are_spawned_awaited_and_reviewed() {
    let world = World::new();
    let mut client = connect(&world, &[]);
    assert_eq!(states(&client.call("list_agents", json!({}))), "");
    assert!(text(&client.call("wait_agent", json!({}))["next"]).contains("Nothing is running"));

    let spawned = client.call("spawn_agent", task("a", "echo one >a; echo wrote a"));
    assert_eq!((&spawned["name"], &spawned["warning"]), (&json!("a"), &Value::Null));
    world.sh("echo edited >README");
    let second =
        json!({"name": "b", "command": "cp a b", "needs": "a", "prompt": "", "model": null});
    assert!(text(&client.call("spawn_agent", second)["warning"]).contains("uncommitted"));

    assert_eq!(states(&wait(&mut client, &["a", "b"])), "a=landed b=landed");
    assert_eq!(world.file("main", "b").unwrap(), "one");
    assert_eq!(states(&client.call("list_agents", json!({}))), "a=landed b=landed");
    for spelling in [json!({"name": "a"}), json!({"task": "A"}), json!({"agent_id": ["a"]})] {
        let result = client.call("get_result", spelling);
        assert_eq!((&result["answer"], &result["files"]), (&json!("wrote a"), &json!(["a"])));
        assert!(text(&result["next"]).contains("on main"));
    }
    assert!(
        client
            .try_call("get_diff", json!({"name": "b"}))
            .unwrap()
            .contains("+++ b/b\n@@ -0,0 +1 @@\n+one")
    );
    client.assert_refused("spawn_agent", task("a", "true"), "landed");
}

#[test]
fn a_bare_wait_reports_each_task_once_and_blocks_no_other_call() {
    let world = World::new();
    let mut client = connect(&world, &[]);
    client.call("spawn_agent", task("slow", "await go; touch slow"));
    let waiting = client.begin("wait_agent", json!({"timeout": 110}));
    client.call("spawn_agent", task("quick", "exit 1"));
    let first: Value = serde_json::from_str(&client.finish(waiting).unwrap()).unwrap();
    assert_eq!((states(&first), &first["running"]), ("quick=failed".into(), &json!(["slow"])));

    let idle = client.call("wait_agent", json!({"timeout_ms": 20}));
    assert_eq!((states(&idle), &idle["timed_out"]), (String::new(), &json!(true)));

    // It comes to rest while nobody is waiting.
    world.signal("go");
    world.await_state("slow", "landed");
    assert_eq!(states(&wait(&mut client, &[])), "slow=landed");
    assert_eq!(states(&wait(&mut client, &[])), "");
}

#[test]
fn no_argument_reaches_past_the_users_settings() {
    let world = World::new();
    let mut client = connect(&world, &["--check", "test ! -e bad || { echo it is bad; exit 1; }"]);
    for (key, value) in [
        ("sandbox", json!("danger-full-access")),
        ("writable", json!([world.root])),
        ("pass_env", json!(["A_TOKEN"])),
        ("allow_secrets", json!(["*"])),
        ("no_check", json!(true)),
        ("no_verify", json!(true)),
        ("review", json!(false)),
        ("setup", json!("true")),
        ("into", json!("other")),
        ("agents", json!({"x": {"command": ["sh"]}})),
    ] {
        client.assert_refused(
            "spawn_agent",
            json!({"command": "true", key: value}),
            "only the user",
        );
    }
    assert_eq!(states(&client.call("list_agents", json!({}))), "");

    client.call(
        "spawn_agent",
        json!({"name": "a", "command": "touch bad", "check": "true", "repairs": 0}),
    );
    let rejected = wait(&mut client, &["a"]);
    assert_eq!(states(&rejected), "a=rejected");
    assert!(text(&rejected["tasks"][0]["check_output"]).contains("it is bad"), "{rejected}");
    assert_eq!(world.file("main", "bad"), None);
}

#[test]
fn work_held_for_review_is_left_to_the_user() {
    let world = World::new();
    let mut client = connect(&world, &["--review"]);
    client.call("spawn_agent", task("a", "touch a"));
    let held = wait(&mut client, &["a"]);
    assert_eq!(states(&held), "a=held");
    assert!(text(&held["tasks"][0]["next"]).contains("Do not land it yourself"), "{held}");
}

#[test]
fn a_bad_call_says_how_to_put_it_right() {
    let world = World::new();
    let mut client = connect(&world, &[]);
    client.call("spawn_agent", task("format", "await go"));
    for (tool, arguments, cause) in [
        ("spawn_agent", json!({}), "neither `prompt` nor `command`"),
        ("spawn_agent", json!({"promt": "x"}), "did you mean `prompt`?"),
        ("spawn_agent", json!({"command": "true", "needs": ["nothing"]}), "nothing"),
        ("spawn_agent", json!({"prompt": "x", "agent": "nobody"}), "no agent called `nobody`"),
        ("get_result", json!({}), "`name` is missing"),
        ("get_result", json!({"name": "fromat"}), "Did you mean `format`?"),
        ("get_result", json!({"name": "format", "task": "other"}), "differ"),
        ("get_diff", json!({"name": "format", "colour": true}), "no argument `colour`"),
        ("wait_agent", json!({"timeout": "soon"}), "a number of seconds"),
        ("wait_agent", json!({"names": ["fromat"]}), "Did you mean `format`?"),
        ("send_message", json!({"name": "format", "message": "x", "mode": "loud"}), "steer"),
        ("send_message", json!({"name": "format", "message": "x"}), "command"),
    ] {
        client.assert_refused(tool, arguments, cause);
    }
    client.call("interrupt_agent", json!({"name": "format"}));
    assert_eq!(states(&wait(&mut client, &["format"])), "format=stopped");
}

#[test]
fn long_outputs_come_in_pages_that_add_up() {
    let world = World::new();
    world.install(
        "talker",
        "#!/bin/sh\nseq 5000 | sed 's/$/é/' | tee big\nfor n in $(seq 300); do touch f$n; done\n",
    );
    world.configure("agents.talker.command = 'talker'");
    let mut client = connect(&world, &[]);
    client.call("spawn_agent", json!({"name": "a", "prompt": "talk", "agent": "talker"}));
    let waited = wait(&mut client, &["a"]);
    assert!(waited.to_string().len() < 10_000, "{waited}");
    assert_eq!(waited["tasks"][0]["file_count"], 301);

    let (mut answer, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page = client.call("get_result", json!({"name": "a", "offset": offset}));
        answer.push_str(text(&page["answer"]));
        offset = page["answer_continues_at"].take();
    }
    assert_eq!(answer, world.json(&["status"]).field("a", "answer"));

    let (mut diff, mut pages) = (String::new(), 0);
    loop {
        let page = client.try_call("get_diff", json!({"name": "a", "offset": diff.len()})).unwrap();
        assert!(page.len() < 25_000);
        let cut = page.rsplit_once("\n[");
        diff.push_str(cut.map_or(&page, |(shown, _)| shown));
        pages += 1;
        let Some((_, note)) = cut else { break };
        assert!(note.contains(&format!("offset {}", diff.len())), "{note}");
    }
    assert!(pages > 1);
    assert_eq!(diff, world.run(&["diff", "a"]).stdout);
}

#[test]
fn a_client_that_goes_away_loses_nothing() {
    let world = World::new();
    let mut first = connect(&world, &[]);
    first.call(
        "spawn_agent",
        task("a", "await write; deepcode send parent hello; signal sent; await go; touch a"),
    );
    let cancelled = first.begin("wait_agent", json!({"timeout": "1h"}));
    first.notify("notifications/cancelled", json!({"requestId": cancelled}));
    first.request("ping", json!({}));
    let mut second = connect(&world, &[]);
    second.begin("wait_agent", json!({"timeout": "1h"}));
    second.close();
    world.signal("write");
    world.await_signals("sent", 1);
    first.kill();

    let mut third = connect(&world, &[]);
    let mail = wait(&mut third, &[])["mail"].take();
    assert_eq!((&mail[0]["from"], &mail[0]["text"]), (&json!("a"), &json!("hello")));
    world.signal("go");
    let rest = wait(&mut third, &[]);
    assert_eq!((states(&rest), &rest["mail"]), ("a=landed".into(), &Value::Null));
    third.close();
    world.assert_clean();
}

#[test]
fn a_task_cannot_drive_the_swarm_that_it_is_in() {
    let world = World::new();
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let lines = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "spawn_agent", "arguments": task("b", "true")}}),
    ];
    let script = format!(
        "printf '%s\\n' '{}' '{}' '{}' | deepcode mcp | tail -n 1",
        lines[0], lines[1], lines[2]
    );
    let ran = world.swarm(json!([task("a", &script)])).ends("a=unchanged");
    assert!(ran.field("a", "answer").contains("a task cannot start"), "{ran}");
}

#[test]
fn a_controller_hands_over_its_edits_and_decides_on_its_own_held_work() {
    let world = World::new();
    let mut client = connect(&world, &[]);
    world.sh("echo draft >notes");
    for name in ["a", "b"] {
        world.sh("rm -f $SIGNALS/*paused; echo draft >notes");
        let command = format!("pause; cp notes {name}; echo {name} >notes");
        let spawned = client
            .call("spawn_agent", json!({"name": name, "command": command, "uncommitted": true}));
        assert_eq!(spawned["warning"], Value::Null);
        world.await_signals("paused", 1);
        world.sh("echo mine >notes; signal unpaused");
        assert!(text(&wait(&mut client, &[name])["tasks"][0]["next"]).contains("land_task"));
    }
    assert_eq!(states(&client.call("land_task", json!({"name": "a"}))), "a=held");
    world.sh("echo draft >notes");
    assert_eq!(states(&client.call("land_task", json!({"name": "a"}))), "a=landed");
    assert_eq!(states(&client.call("drop_task", json!({"name": "b"}))), "b=stopped");
    assert_eq!(world.sh("cat a notes; test ! -e b; git log --oneline | wc -l"), "draft\na\n1");
    client.close();
}

#[test]
fn a_controller_cannot_decide_what_is_held_for_a_person() {
    let world = World::new();
    let mut client = connect(&world, &[]);
    client.call("spawn_agent", task("hook", "touch .envrc"));
    client.call("spawn_agent", json!({"name": "next", "command": "touch next", "needs": "hook"}));
    assert_eq!(states(&wait(&mut client, &["hook", "next"])), "hook=held next=held");
    world.sh("echo mine >README");
    world.swarm(json!([task("users", "echo theirs >README")])).exits(3);
    for tool in ["land_task", "drop_task"] {
        for name in ["hook", "next"] {
            client.assert_refused(
                tool,
                json!({"name": name}),
                "`hook` waits for the user's approval",
            );
        }
        client.assert_refused(tool, json!({"name": "users"}), "not spawned by a controller");
    }

    // Landing its other work approves nothing.
    world.sh("git checkout README");
    client.call(
        "spawn_agent",
        json!({"name": "own", "command": "pause; echo own >README", "needs": []}),
    );
    world.await_signals("paused", 1);
    world.sh("echo mine >README; signal unpaused");
    assert!(states(&wait(&mut client, &["own"])).contains("own=held"));
    world.sh("git checkout README");
    assert!(states(&client.call("land_task", json!({"name": "own"}))).contains("own=landed"));
    assert_eq!(world.landed("main"), ["own"]);
    client.close();
}
