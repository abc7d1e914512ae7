use std::collections::BTreeSet;

use agent_client_protocol_schema::v1 as acp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Kind;
use super::session::Session;
use crate::backend::protocol::{Loose, Protocol};
use crate::backend::replay::{Replay, mail, recorded, turn};
use crate::backend::{Activity, Conversation, MailId, McpServer, Turn, TurnEnd};

const AGENTS: [(Kind, &str); 2] = [(Kind::Opencode, "opencode"), (Kind::Gemini, "gemini")];
const FIRST: &str = "/scratch/slots/one";
const SECOND: &str = "/scratch/slots/two";

fn play(kind: Kind, turn: &Turn, dir: &str, stream: &[Value]) -> Replay {
    Replay::of(Session::new(kind, "agent", turn, dir.as_ref()), stream, |_, _, _| {})
}

fn fresh(kind: Kind, name: &str) -> Replay {
    play(kind, &turn("work", None), FIRST, &recorded(name))
}

fn sent<'a>(replay: &'a Replay, method: &str) -> Vec<&'a Value> {
    replay.sent.iter().filter(|one| one["method"] == method).map(|one| &one["params"]).collect()
}

#[test]
fn a_turn_is_recorded_and_only_geminis_requests_are_allowed() {
    for (kind, name) in AGENTS {
        let mut replay = fresh(kind, &format!("{name}/first"));
        replay.assert_answer("greeted");
        replay.activities.retain(|it| !matches!(it, Activity::Notice { .. }));
        let [
            Activity::ToolCall { summary, .. },
            Activity::ToolResult { text, failed: false },
            _,
            _,
            Activity::Said { .. },
        ] = &replay.activities[..]
        else {
            panic!("{replay:#?}");
        };
        assert!(summary.contains("echo hello") && text.contains("hello"), "{replay:#?}");
        let choices =
            replay.sent.iter().filter_map(|one| one["result"]["outcome"]["optionId"].as_str());
        let expected = if kind == Kind::Gemini { "proceed_once" } else { "reject" };
        let choices = Vec::from_iter(choices);
        assert!(choices.len() >= 2 && choices.iter().all(|it| *it == expected), "{choices:?}");
    }
}

#[test]
fn a_resumed_turn_logs_and_counts_only_itself() {
    for (kind, name) in AGENTS {
        let first = fresh(kind, &format!("{name}/first"));
        let next = turn("go on", first.conversation);
        let replay = play(kind, &next, SECOND, &recorded(&format!("{name}/resumed")));
        replay.assert_answer("repaired");
        let logged = replay.activities.iter().filter(|it| !matches!(it, Activity::Notice { .. }));
        assert_eq!(logged.count(), 3, "{replay:#?}");
        let thirds = |cost: Option<f64>, n: f64| cost.map(|cost| (cost * 1e6 / n).round());
        assert_eq!(thirds(replay.usage.cost_usd, 2.0), thirds(first.usage.cost_usd, 3.0));
    }
}

#[test]
fn a_conversation_that_stays_behind_or_cannot_be_loaded_is_lost() {
    let next = turn("go on", fresh(Kind::Opencode, "opencode/first").conversation);
    let behind = play(Kind::Other, &next, "/elsewhere", &recorded("opencode/resumed"));
    let unable = [json!({ "id": "initialize", "result": { "protocolVersion": 1 } })];
    let unknown = turn("go on", Some(Conversation::new("unknown")));
    for replay in [
        behind,
        play(Kind::Other, &next, FIRST, &unable),
        play(Kind::Opencode, &unknown, FIRST, &recorded("opencode/lost")),
        play(Kind::Gemini, &unknown, FIRST, &recorded("gemini/lost")),
    ] {
        assert_eq!(replay.end, Some(TurnEnd::ConversationLost));
        assert!(sent(&replay, "session/prompt").is_empty());
    }
}

/// Plays a stream, in which mail arrives while the first command runs.
fn steered(kind: Kind, name: &str) -> Replay {
    let session = Session::new(kind, name, &turn("toil", None), FIRST.as_ref());
    let mut letter = Some(mail(7, "/turn left", true));
    Replay::of(session, &recorded(&format!("{name}/steered")), |session, message, out| {
        if let Some(letter) = letter.take_if(|_| message["method"] == "session/request_permission")
        {
            let before = out.0.len();
            session.mail(letter, out);
            assert!(!format!("{:?}", &out.0[before..]).contains("session/cancel"));
        }
    })
}

#[test]
fn mail_is_a_second_prompt_and_cancels_only_between_steps() {
    for (kind, name, cancels, ending) in [
        (Kind::Opencode, "opencode", 0, "\n/turn left"),
        (Kind::Gemini, "gemini", 1, "\n/turn left"),
        (Kind::Other, "gemini", 1, "\n/turn left\n\nYour task was:\n\ntoil"),
    ] {
        let replay = steered(kind, name);
        replay.assert_answer("turned");
        assert_eq!(replay.delivered, [MailId(7)]);
        assert_eq!(sent(&replay, "session/cancel").len(), cancels);
        let text = sent(&replay, "session/prompt")[1]["prompt"][0]["text"].text();
        assert!(text.ends_with(ending), "{text}");
    }
}

#[test]
fn quiet_mail_prompts_nothing() {
    for (kind, name) in AGENTS {
        let session = Session::new(kind, name, &turn("work", None), FIRST.as_ref());
        let replay =
            Replay::of(session, &recorded(&format!("{name}/first")), |session, message, out| {
                if message["method"] == "session/request_permission" {
                    session.mail(mail(7, "a note", false), out);
                }
            });
        replay.assert_answer("greeted");
        assert!(replay.delivered.is_empty() && sent(&replay, "session/cancel").is_empty());
    }
}

#[test]
fn a_stream_that_breaks_off_has_no_verdict() {
    let stream = recorded("opencode/first");
    let last = stream.iter().position(|one| one["result"]["stopReason"].is_string()).unwrap();
    for length in 0..=last {
        assert_eq!(play(Kind::Opencode, &turn("work", None), FIRST, &stream[..length]).end, None);
    }
}

#[test]
fn failures_are_told_apart() {
    for (kind, name) in AGENTS {
        let end = |case| fresh(kind, &format!("{name}/{case}")).end;
        assert!(matches!(end("bad-key"), Some(TurnEnd::LoginFailed { .. })));
        assert!(matches!(end("bad-request"), Some(TurnEnd::Failed { .. })));
    }
    let end = |code: i32, words: &str| {
        let refusal = json!({ "id": "session/new", "error": { "code": code, "message": words } });
        play(Kind::Other, &turn("work", None), FIRST, &[refusal]).end.unwrap()
    };
    assert!(matches!(end(-32000, "No."), TurnEnd::LoginFailed { .. }));
    assert!(matches!(end(429, "No."), TurnEnd::RateLimited { .. }));
    assert!(matches!(end(-32603, "Insufficient Balance"), TurnEnd::OutOfQuota { .. }));
}

#[test]
fn a_model_that_cannot_be_chosen_is_not_ignored() {
    let stream = [
        json!({ "id": "initialize", "result": { "protocolVersion": 1 } }),
        json!({ "id": "session/new", "result": { "sessionId": "one" } }),
    ];
    let turn = Turn { model: Some("large".into()), ..turn("work", None) };
    let end = play(Kind::Other, &turn, FIRST, &stream).end;
    assert!(matches!(end, Some(TurnEnd::Failed { reason }) if reason.contains("choice of model")));
}

#[test]
fn every_request_is_answered_and_nothing_is_allowed_for_good() {
    let options = json!([{ "optionId": "ever", "kind": "allow_always" }]);
    let stream = [
        json!({ "id": 0, "method": "session/request_permission", "params": { "options": options } }),
        json!({ "id": 1, "method": "fs/read_text_file" }),
    ];
    let sent = play(Kind::Other, &turn("work", None), FIRST, &stream).sent;
    assert_eq!(sent[1]["result"], json!({ "outcome": { "outcome": "cancelled" } }));
    assert_eq!((&sent[2]["id"], &sent[2]["error"]["code"]), (&json!(1), &json!(-32601)));
}

/// The protocol's types skip a field that they cannot read, so each must also come back from them.
fn assert_is<T: Serialize + DeserializeOwned>(sent: &Value) {
    fn holds(whole: &Value, part: &Value) -> bool {
        match part.as_object() {
            Some(fields) => fields.iter().all(|(name, value)| holds(&whole[name], value)),
            None => whole == part,
        }
    }
    let read = json!(serde_json::from_value::<T>(sent.clone()).unwrap());
    assert!(holds(&read, sent), "{sent} was read as {read}");
}

#[test]
fn every_kind_of_message_that_is_sent_fits_the_protocols_own_type() {
    let server = McpServer {
        name: "mail".into(),
        program: "/bin/server".into(),
        args: vec!["--stdio".into()],
        env: vec![("NAME".into(), "value".into())],
    };
    let turn = |earlier| Turn {
        servers: vec![server.clone()],
        model: Some("large".into()),
        ..turn("work", earlier)
    };
    let opens = |method: &str, can: Value| {
        [
            json!({ "id": "initialize", "result": { "protocolVersion": 1, "agentCapabilities": can } }),
            json!({ "id": method, "result": { "configOptions": [{ "id": "model" }] } }),
            json!({ "id": 0, "method": "session/request_permission" }),
            json!({ "id": 1, "method": "fs/read_text_file" }),
        ]
    };
    let earlier = || Some(Conversation::new("one"));
    let resumes = json!({ "sessionCapabilities": { "resume": {}, "list": {} } });
    let loads = json!({ "loadSession": true });
    let replays = [
        play(Kind::Other, &turn(None), FIRST, &opens("session/new", json!({}))),
        play(Kind::Other, &turn(earlier()), FIRST, &opens("session/resume", resumes)),
        play(Kind::Other, &turn(earlier()), FIRST, &opens("session/load", loads)),
        steered(Kind::Gemini, "gemini"),
    ];
    let mut methods = BTreeSet::new();
    for message in replays.iter().flat_map(|it| &it.sent) {
        let (method, params) = (message["method"].text(), &message["params"]);
        methods.insert(method);
        match method {
            "initialize" => assert_is::<acp::InitializeRequest>(params),
            "session/new" => assert_is::<acp::NewSessionRequest>(params),
            "session/resume" => assert_is::<acp::ResumeSessionRequest>(params),
            "session/load" => assert_is::<acp::LoadSessionRequest>(params),
            "session/list" => assert_is::<acp::ListSessionsRequest>(params),
            "session/set_config_option" => assert_is::<acp::SetSessionConfigOptionRequest>(params),
            "session/prompt" => assert_is::<acp::PromptRequest>(params),
            "session/cancel" => assert_is::<acp::CancelNotification>(params),
            _ if message["error"].is_object() => assert_is::<acp::Error>(&message["error"]),
            _ => assert_is::<acp::RequestPermissionResponse>(&message["result"]),
        }
    }
    assert_eq!(methods.len(), 9, "{methods:?}");
}
