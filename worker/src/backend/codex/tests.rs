use std::time::Duration;

use serde_json::{Value, json};

use super::session::Session;
use super::thread::ThreadOptions;
use crate::backend::protocol::{Loose, Protocol};
use crate::backend::replay::{Replay, fixture, mail, recorded, turn};
use crate::backend::{Activity, Conversation, Mail, MailId, Turn, TurnEnd};

fn session(conversation: Option<Conversation>) -> Session {
    let turn = turn("work", conversation);
    Session::new(
        &turn,
        ThreadOptions::of(&turn).unwrap(),
        None,
        "/slot".as_ref(),
        None,
        "log in".into(),
    )
}

fn play(name: &str) -> Replay {
    resume(name, None)
}

fn resume(name: &str, conversation: Option<Conversation>) -> Replay {
    Replay::of(session(conversation), &recorded(&format!("codex/{name}")), |_, _, _| {})
}

fn sent<'a>(replay: &'a Replay, method: &str) -> Option<&'a Value> {
    replay.sent.iter().find(|message| message["method"] == method).map(|found| &found["params"])
}

#[test]
fn a_turn_is_recorded() {
    let replay = play("first");
    replay.assert_answer("greeted");
    replay.assert_responses(3);
    assert_eq!(replay.usage.cost_usd, None);
    let call = |summary: &str| Activity::ToolCall { tool: "shell".into(), summary: summary.into() };
    let result = |text: &str, failed| Activity::ToolResult { text: text.into(), failed };
    let expected = [
        call("echo hello | tee a.txt"),
        result("hello\n", false),
        call("false"),
        result("", true),
        Activity::Said { text: "greeted".into() },
    ];
    assert_eq!(replay.activities, expected);
}

#[test]
fn an_edit_names_its_files() {
    let summary = "/scratch/slots/one/.vscode/notes.txt".into();
    assert_eq!(play("edit").activities[0], Activity::ToolCall { tool: "edit".into(), summary });
}

#[test]
fn a_resumed_turn_moves_and_counts_only_itself() {
    let conversation = play("first").conversation.unwrap();
    let replay = resume("resumed", Some(conversation.clone()));
    replay.assert_answer("repaired");
    replay.assert_responses(2);
    let params = sent(&replay, "thread/resume").unwrap();
    let asked = ["threadId", "cwd", "sandbox"].map(|name| params[name].text());
    assert_eq!(asked, [conversation.id(), "/slot", "danger-full-access"]);
}

#[test]
fn a_stopped_turn_is_interrupted_and_counted() {
    let replay = Replay::of(session(None), &recorded("codex/stopped"), |session, message, out| {
        if message["params"]["item"]["command"].text().contains("sleep") {
            session.stop(out);
        }
    });
    assert_eq!(replay.end, Some(TurnEnd::Stopped));
    assert!(sent(&replay, "turn/interrupt").is_some());
    replay.assert_responses(2);
}

#[test]
fn a_stop_during_the_handshake_starts_no_turn() {
    let stream = recorded("codex/first");
    let replay = Replay::of(session(None), &stream, |session, _, out| session.stop(out));
    assert_eq!(replay.end, Some(TurnEnd::Stopped));
    assert!(replay.closed && sent(&replay, "turn/start").is_none());
}

#[test]
fn a_stream_that_breaks_off_has_no_verdict() {
    let stream = recorded("codex/first");
    let last = stream.iter().position(|message| message["method"] == "turn/completed").unwrap();
    for length in 0..=last {
        assert_eq!(Replay::of(session(None), &stream[..length], |_, _, _| {}).end, None);
    }
}

#[test]
fn a_rate_limit_takes_its_wait_from_the_log_however_late() {
    let stream = recorded("codex/rate-limit");
    let replay = Replay::of(session(None), &stream, |session, message, out| {
        if message["method"] == "turn/completed" {
            fixture("codex/rate-limit.log").lines().for_each(|line| session.log(line, out));
        }
    });
    let Some(TurnEnd::RateLimited { retry_after, .. }) = replay.end else { panic!("{replay:#?}") };
    assert_eq!(retry_after, Some(Duration::from_secs(40)));
    assert!(sent(&replay, "turn/interrupt").is_some() && replay.conversation.is_some());
}

#[test]
fn failures_are_told_apart() {
    assert!(matches!(play("bad-key").end, Some(TurnEnd::LoginFailed { .. })));
    assert!(matches!(play("no-login").end, Some(TurnEnd::LoginFailed { .. })));
    assert!(matches!(play("no-credit").end, Some(TurnEnd::OutOfQuota { .. })));
    assert!(matches!(play("bad-request").end, Some(TurnEnd::Failed { .. })));
    let lost = resume("lost", Some(Conversation::new("unknown")));
    assert_eq!(lost.end, Some(TurnEnd::ConversationLost));
}

#[test]
fn server_errors_are_left_to_the_cli() {
    let replay = play("retried");
    replay.assert_answer("worked");
    assert!(matches!(&replay.activities[0], Activity::Notice { text } if text.contains("502")));
}

#[test]
fn every_request_is_answered() {
    let methods = ["item/commandExecution/requestApproval", "not/invented/yet"];
    let requests = methods.map(|method| json!({ "id": 7, "method": method }));
    let sent = Replay::of(session(None), &requests, |_, _, _| {}).sent;
    assert_eq!(sent[1], json!({ "id": 7, "result": { "decision": "decline" } }));
    assert_eq!((&sent[2]["id"], &sent[2]["error"]["code"]), (&json!(7), &json!(-32601)));
}

#[test]
fn a_request_for_a_token_is_answered_when_the_renewal_is_over() {
    let stream = [json!({ "id": 7, "method": "account/chatgptAuthTokens/refresh" })];
    let renew = |credential: Option<Value>| {
        Replay::of(session(None), &stream, |session, _, out| {
            session.login_renewed(credential.clone(), out);
        })
    };
    let renewed = renew(Some(json!("new")));
    assert_eq!((renewed.renewals, renewed.end), (1, None));
    assert_eq!(renewed.sent[1], json!({ "id": 7, "result": "new" }));
    let failed = renew(None);
    assert!(failed.sent[1]["error"].is_object());
    assert!(matches!(failed.end, Some(TurnEnd::LoginFailed { .. })));
}

/// Plays `stream`, with `letters` arriving as soon as the prompt is on record.
fn with_mail(stream: &[Value], letters: Vec<Mail>) -> Replay {
    let mut letters = Some(letters);
    Replay::of(session(None), stream, |session, message, out| {
        let due = message["method"] == "item/completed";
        for letter in letters.take_if(|_| due).into_iter().flatten() {
            session.mail(letter, out);
        }
    })
}

/// Where Codex takes the first mail in.
fn taking(stream: &[Value]) -> usize {
    stream.iter().rposition(|one| one["params"]["item"]["clientId"] == "1").unwrap()
}

#[test]
fn mail_is_delivered_in_order_and_every_response_is_counted() {
    let letters = vec![mail(7, "/clear", true), mail(8, "turn left", true)];
    let replay = with_mail(&recorded("codex/steered"), letters);
    replay.assert_answer("turned");
    replay.assert_responses(2);
    assert_eq!(replay.delivered, [MailId(7), MailId(8)]);
    let late = with_mail(&recorded("codex/steered-late"), vec![mail(7, "wait", true)]);
    late.assert_answer("heeded");
    late.assert_responses(3);
}

#[test]
fn mail_that_misses_the_turn_is_not_delivered_and_fails_nothing() {
    let mut refused = recorded("codex/first");
    let end = refused.iter().position(|one| one["method"] == "turn/completed").unwrap();
    let completed = refused[end].clone();
    let error = json!({ "code": -32600, "message": "no active turn to steer" });
    refused.insert(end, json!({ "id": "turn/steer", "error": error }));
    let mut unheard = recorded("codex/steered-late");
    unheard.truncate(taking(&unheard) + 1);
    unheard.push(
        json!({ "method": "turn/completed", "params": { "turn": completed["params"]["turn"] } }),
    );
    for (stream, answer) in [(refused, "greeted"), (unheard, "too soon")] {
        let replay = with_mail(&stream, vec![mail(7, "wait", true)]);
        replay.assert_answer(answer);
        assert!(replay.delivered.is_empty());
    }
}

#[test]
fn quiet_mail_waits_for_a_tool_and_never_replaces_the_answer() {
    let note = || vec![mail(7, "a note", false)];
    assert_eq!(with_mail(&recorded("codex/informed"), note()).delivered, [MailId(7)]);
    assert!(sent(&with_mail(&recorded("codex/retried"), note()), "turn/steer").is_none());

    // Sent during a tool, it missed the step, and is taken in after the answer.
    let mut stream = recorded("codex/informed");
    let taken = stream.remove(taking(&stream));
    let end = stream.iter().position(|one| one["method"] == "turn/completed").unwrap();
    stream.insert(end, taken);
    let replay = with_mail(&stream, note());
    replay.assert_answer("toiled");
    assert!(sent(&replay, "turn/interrupt").is_some());
}

#[test]
fn a_command_that_outlasts_the_turn_is_named() {
    let named =
        |one: &Activity| matches!(one, Activity::Notice { text } if text.ends_with("sleep 600"));
    assert!(play("left-running").activities.iter().any(named));
}

#[test]
fn a_list_of_tools_switches_the_rest_off() {
    let turn = Turn { tools: Some(vec!["bash".into()]), ..turn("work", None) };
    let mut params = json!({});
    ThreadOptions::of(&turn).unwrap().apply(&mut params, &json!({ "mcp_servers": { "a.b": {} } }));
    let config = &params["config"];
    assert_eq!(config["mcp_servers"]["a.b"]["enabled"], false);
    assert_eq!([&config["web_search"], &params["approvalPolicy"]], ["disabled", "untrusted"]);
    assert!(config["features.shell_tool"].is_null());
}
