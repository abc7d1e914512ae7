//! The loop: steps, mail, context, guards, and going on after an interruption.

use deepcode_worker::{Inbox, Mail, MailId, Stop, Turn, TurnEnd, TurnEvent, Usage};
use serde_json::json;

use crate::model::{CACHED_TOKENS, INPUT_TOKENS, Model, OUTPUT_TOKENS, Step, say};
use crate::rig::{DIALECTS, KEY, Rig, assert_has, done, failure, playing, until};
use crate::server::{Server, bash, calls, read, text, write};

const MODEL: &str = "openai/gpt-test";

#[tokio::test]
async fn a_task_is_done_and_continued_in_both_dialects() {
    for name in DIALECTS {
        let model = Model::start();
        let edit = json!({ "file_path": "a/b.txt", "old_string": "one", "new_string": "two" });
        model.require_key(KEY);
        model.on(
            "make it",
            [
                Step::Call("write_file".into(), write("a/b.txt", "one\n").1),
                Step::Call("edit_file".into(), edit),
                Step::Call("bash".into(), bash("tr a-z A-Z < a/b.txt").1),
                say("made"),
            ],
        );
        model.on("and now", [say("again")]);
        let mut rig = Rig::new(&model.url(), name);

        assert_eq!(rig.turn("make it").await, done("made"), "{name}");
        assert_eq!(rig.read("a/b.txt"), "two\n");
        let usage = Usage {
            input_tokens: 4 * INPUT_TOKENS,
            cached_tokens: 4 * CACHED_TOKENS,
            output_tokens: 4 * OUTPUT_TOKENS,
            cost_usd: None,
        };
        assert_eq!(rig.usage(), usage, "{name}");
        assert_eq!(rig.turn("and now?").await, done("again"));
        let last = model.requests().pop().unwrap();
        assert_eq!(last.json()["model"], name.split_once('/').unwrap().1);
        assert_has(&last.body, "TWO");
        assert_eq!(rig.thread().request(5).await.unwrap(), last.body);
    }
}

#[tokio::test]
async fn bad_calls_go_back_to_the_model_as_errors() {
    let mut rig = Rig::offline();
    let results = rig
        .call(&[
            ("no such.tool", json!({})),
            ("bash", json!("{\"command\": \"touch x")),
            ("bash", json!({ "cmd": "touch x" })),
            ("read_file", json!({ "file_path": 3 })),
            ("get_goal", json!("")),
            bash("echo out; echo err >&2; exit 3"),
            ("bash", json!({ "command": "sleep 600", "timeout_seconds": 1 })),
        ])
        .await;
    let expected = [
        "The tools are: read_file, write_file, edit_file, glob, grep, bash, bash_output.",
        "not valid JSON",
        "\"command\" is a required property",
        "/file_path: 3 is not of type",
        "no tool named \"get_goal\"",
        "out\nerr\n[exit code 3]",
        "timed out",
    ];
    results.iter().zip(expected).for_each(|(result, part)| assert_has(result, part));
    assert!(rig.results().iter().all(|result| result.failed) && !rig.path("x").exists());
}

#[tokio::test]
async fn safe_calls_run_together_and_results_keep_the_models_order() {
    let mut rig = Rig::offline();
    // The first ends only once the second has read the pipe's other writer.
    let results = rig.call(&[bash("mkfifo first second")]).await;
    assert_eq!(results, ["[no output]"]);
    let (first, second) = (rig.path("first"), rig.path("second"));
    let feeder = std::thread::spawn(move || {
        std::fs::write(second, "2").unwrap();
        std::fs::write(first, "1").unwrap();
    });
    let results =
        rig.call(&[bash("cat first"), bash("cat second"), write("f", "3"), read("f")]).await;
    feeder.join().unwrap();
    assert_eq!(results, ["1", "2", "Wrote 1 bytes to f.", "1\t3\n"]);
}

#[tokio::test]
async fn mail_joins_the_next_step_and_only_waking_mail_makes_one() {
    let (sender, mail) = Inbox::channel();
    let mut script = [
        (calls(&[read("x")]), "rides along", false),
        (text("first"), "wakes", true),
        (text("second"), "too late", false),
    ]
    .into_iter()
    .zip(1..);
    let server = Server::answering(move |_| {
        let ((answer, text, wakes), id) = script.next().unwrap();
        sender.send(Mail { id: MailId(id), text: text.into(), wakes }).unwrap();
        answer
    });
    let mut rig = Rig::new(&server.url(), MODEL);
    assert_eq!(rig.take(Turn { mail, ..rig.request("go") }).await, done("second"));
    assert_eq!([server.last_told(1), server.last_told(2)], ["rides along", "wakes"]);
    let delivered = |rig: &Rig| {
        Vec::from_iter(rig.events.iter().filter_map(|event| match event {
            TurnEvent::Delivered(MailId(id)) => Some(*id),
            _ => None,
        }))
    };
    assert_eq!(delivered(&rig), [1, 2]);

    // A caller that died before it noted a delivery offers the mail again.
    let (server, (sender, mail)) = (Server::playing([]), Inbox::channel());
    sender.send(Mail { id: MailId(2), text: "wakes".into(), wakes: true }).unwrap();
    rig.talk_to(&server);
    rig.take(Turn { mail, ..rig.request("more") }).await;
    assert_eq!((delivered(&rig), server.last_told(0)), (vec![2], "more".into()));
}

#[tokio::test]
async fn context_is_told_again_only_when_it_changes() {
    let (server, mut rig) =
        playing(MODEL, [calls(&[write("x", "")]), calls(&[write("AGENTS.md", "Use spaces.")])]);
    rig.write("CLAUDE.md", "\u{feff}Use tabs.\n@docs/more.md\n@../../home/private.md\n");
    rig.write("docs/more.md", "Be kind.");
    rig.write("../../home/private.md", "Not for providers.");
    rig.take(Turn { persona: Some("You review.".into()), ..rig.request("go") }).await;
    let count = |request: usize, part: &str| server.bodies()[request].matches(part).count();
    assert_eq!(
        [count(1, "Use tabs."), count(1, "Be kind."), count(1, "Not for providers")],
        [1, 1, 0]
    );
    assert_eq!(count(2, "Working folder"), 1);
    assert_has(&server.last_told(2), "Use spaces.");
    assert!(server.texts(0, "system")[0].ends_with("You review."));
}

#[tokio::test]
async fn a_looping_model_is_reminded_and_then_stopped_as_a_failure() {
    let server = Server::answering(|_| calls(&[read("x")]));
    let mut rig = Rig::new(&server.url(), MODEL);
    rig.agent.max_steps = 10;
    assert_has(&failure(rig.turn("go").await), "after 10 steps (max_steps)");
    assert_eq!((server.bodies().len(), rig.results().len()), (10, 10));
    let told = server.texts(9, "user");
    assert_eq!(told.len(), 4);
    for (text, times) in told[1..].iter().zip([3, 5, 8]) {
        assert_has(text, &format!("{times} times in a row"));
    }
}

#[tokio::test]
async fn a_call_that_was_cut_short_is_not_run_again() {
    for crashes in [true, false] {
        let (server, mut rig) =
            playing(MODEL, [calls(&[bash("echo ran >> count; sleep 600"), write("later", "")])]);
        let (count, stop) = (rig.path("count"), rig.stop.clone());
        let started = until(|| std::fs::read(&count).is_ok_and(|text| !text.is_empty()));
        if crashes {
            tokio::select! { end = rig.turn("go") => panic!("{end:?}"), () = started => {} }
            rig.conversation = Some(deepcode_harness::conversation());
        } else {
            let stopping = async {
                started.await;
                stop.terminate();
            };
            assert_eq!(tokio::join!(rig.turn("go"), stopping).0, TurnEnd::Stopped);
        }
        rig.stop = Stop::new();
        assert_eq!(rig.turn("go on").await, done("done"));
        assert_eq!(server.results(1).len(), 2);
        server.results(1).iter().for_each(|result| assert_has(result, "interrupted"));
        assert!(rig.read("count") == "ran\n" && !rig.path("later").exists());
    }
}

#[tokio::test]
async fn a_conversation_whose_log_is_gone_is_reported_as_lost() {
    let (server, mut rig) = playing(MODEL, []);
    rig.turn("go").await;
    std::fs::remove_dir_all(rig.state_dir()).unwrap();
    assert_eq!(rig.turn("more").await, TurnEnd::ConversationLost);
    assert_eq!(server.bodies().len(), 1);
}

#[tokio::test]
async fn a_result_is_held_to_its_schema_and_tools_can_be_narrowed() {
    let submit = |result| calls(&[("submit_result", json!({ "result": result }))]);
    let (server, mut rig) = playing(
        MODEL,
        [text("1 and 2"), submit(json!(["1"])), calls(&[bash("touch x")]), submit(json!([1, 2]))],
    );
    let schema =
        json!({ "items": { "$ref": "#/$defs/n" }, "$defs": { "n": { "type": "integer" } } });
    let turn =
        Turn { output_schema: Some(schema), tools: Some(vec!["grep".into()]), ..rig.request("go") };
    assert_eq!(rig.take(turn).await, done("[1,2]"));
    assert_eq!(server.tools(0), ["grep", "submit_result"]);
    assert_has(&server.last_told(1), "submit_result");
    assert_has(&server.results(3)[0], "is not of type \"integer\"");
    assert_has(&server.results(3)[1], "no tool named \"bash\"");
}
